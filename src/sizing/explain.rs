//! Arithmetic, findings and "held back" lines, written from what the solver did.

use super::solve::{Conflict, Decided, Link, Solution};
use crate::model::advice::Step;
use crate::model::bound::{Bound, Cause, Demand, Rank};
use crate::model::finding::{Finding, FindingId, Severity};
use crate::model::resources::Field;
use crate::model::units::{Size, Value};

impl Decided {
    /// A clause that can follow a colon.
    pub fn reason(&self) -> Option<String> {
        let own = self.by.as_ref().map(|bound| bound.reason.clone());
        let other = self
            .by
            .as_ref()
            .map_or("other value".to_owned(), |bound| bound.field.title());
        let link = match &self.through {
            None => return own,
            Some(Link::RequestAtMostLimit) => "a request cannot pass its limit",
            Some(Link::Ratio(ratio)) => &ratio.reason,
        };
        Some(match own {
            Some(own) => format!("{link} ({other}: {own})"),
            None => link.to_owned(),
        })
    }

    /// The bound, and the ratio that carried it over.
    pub fn bounds(&self) -> impl Iterator<Item = &Bound> {
        let ratio = match &self.through {
            Some(Link::Ratio(ratio)) => Some(ratio),
            _ => None,
        };
        ratio.into_iter().chain(&self.by)
    }
}

/// The highest value that the container's own figures call for, if they call for any.
fn target(bounds: &[Bound], field: Field) -> Option<(Value, &Bound)> {
    let is_required = bounds
        .iter()
        .any(|bound| bound.field == field && bound.demand == Demand::Required);
    let targets = bounds.iter().filter_map(|bound| match bound.demand {
        Demand::Target(Value::Unlimited) if is_required => None,
        Demand::Target(value) if bound.field == field => Some((value, bound)),
        _ => None,
    });
    targets.max()
}

/// For each value: its target, then whatever overruled that.
pub fn arithmetic(today: Size, bounds: &[Bound], solution: &Solution) -> Vec<Step> {
    let mut steps = Vec::new();
    for field in Field::ALL {
        let (value, decided) = (solution.size[field], solution.decided(field));
        let unmet = solution
            .conflicts
            .iter()
            .map(|conflict| &conflict.unmet)
            .find_map(|unmet| match unmet.demand {
                Demand::Floor(needed) if unmet.field == field && unmet.rank == Rank::Safety => {
                    Some((needed, unmet))
                }
                _ => None,
            });
        let met = decided.by.as_ref().filter(|by| {
            by.field == field && by.rank == Rank::Safety && by.demand == Demand::Floor(value)
        });
        let aim = unmet
            .or(met.map(|floor| (value, floor)))
            .or(target(bounds, field));
        let mut step = |text| steps.push(Step { field, text });
        if let Some((_, bound)) = aim {
            step(bound.reason.clone());
        }
        let Some(reason) = decided
            .reason()
            .filter(|_| aim.is_none_or(|aim| aim.0 != value))
        else {
            continue;
        };
        let verb = match aim {
            _ if value == today[field] => "kept at",
            Some((aim, _)) if value < aim => "held to",
            _ if value > today[field] => "raised to",
            _ if today[field] == Value::Unlimited => "set to",
            _ => "lowered only to",
        };
        step(format!("{verb} {value}: {reason}"));
    }
    steps
}

/// What policy, a quota or a node kept the advice from.
pub fn findings(bounds: &[Bound], solution: &Solution) -> Vec<Finding> {
    let mut findings: Vec<Finding> = solution
        .conflicts
        .iter()
        .filter_map(|conflict| of_conflict(conflict, solution))
        .collect();
    for field in Field::ALL {
        let value = solution.size[field];
        if let Some(Link::Ratio(ratio)) = &solution.decided(field).through
            && ratio.rank == Rank::Policy
            && let Some((aim, _)) = target(bounds, field).filter(|aim| aim.0 < value)
        {
            let message = format!(
                "The {} could be {aim}, but {}.",
                field.title(),
                ratio.reason
            );
            findings.push(FindingId::AdviceConstrained.with(Severity::Warning, message));
        }
    }
    findings
}

fn of_conflict(Conflict { unmet, obstacle }: &Conflict, solution: &Solution) -> Option<Finding> {
    let (title, value) = (unmet.field.title(), solution.size[unmet.field]);
    if unmet.rank == Rank::Policy {
        let because = obstacle
            .reason()
            .map_or_default(|reason| format!(" ({reason})"));
        let message = format!(
            "The {title} stays at {value}: {}, and no safe value meets that{because}. Loosen that rule.",
            unmet.reason
        );
        return Some(FindingId::AdviceConstrained.with(Severity::Warning, message));
    }
    let (Demand::Target(needed) | Demand::Floor(needed)) = unmet.demand else {
        return None;
    };
    let (id, next_step) = match obstacle.by.as_ref()?.cause {
        Cause::Quota => (FindingId::QuotaRolloutHeadroom, "Raise that quota"),
        Cause::Admission => (FindingId::AdviceConstrained, "Loosen that rule"),
        Cause::Node => (
            FindingId::AdviceConstrained,
            "Add a larger node, or more replicas",
        ),
        _ => return None,
    };
    let message = format!(
        "The {title} should be {needed}, but {}. {next_step}.",
        obstacle.reason()?
    );
    Some(id.with(Severity::Warning, message))
}

/// Advice that `patch` does not follow, and why. `is_news` tells a bound that the advice did not know of.
pub fn held_back(
    advised: Size,
    written: Size,
    solution: &Solution,
    is_news: impl Fn(&Bound) -> bool,
) -> Vec<String> {
    let line = |field: Field| {
        let decided = solution.decided(field);
        let differs = solution.size[field] != advised[field] && written[field] != advised[field];
        let reason = decided
            .reason()
            .filter(|_| differs && decided.bounds().any(&is_news))?;
        Some(format!(
            "{} {} instead of {}: {reason}",
            field.title(),
            written[field],
            advised[field]
        ))
    };
    Field::ALL.into_iter().filter_map(line).collect()
}
