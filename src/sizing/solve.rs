//! The only code that chooses a value.
//!
//! Each resource has a range of requests and a range of limits. The bounds narrow them in three rounds:
//! what no change may break, then what policy demands, then what the container needs. Today's values
//! always pass the first round, so there is always an answer.

use crate::model::bound::{Bound, Demand, Rank};
use crate::model::resources::{Field, Resource};
use crate::model::units::{Amount, Size, Value};

/// Why a value is what it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decided {
    /// `None` when no bound speaks of the value, and today's stays.
    pub by: Option<Bound>,
    /// Set when `by` bounds the resource's other value.
    pub through: Option<Link>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    RequestAtMostLimit,
    Ratio(Bound),
}

/// A bound that could not be met, and what stood in its way.
#[derive(Clone, Debug, PartialEq)]
pub struct Conflict {
    pub unmet: Bound,
    pub obstacle: Decided,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Solution {
    pub size: Size,
    decided: [Decided; 4],
    pub conflicts: Vec<Conflict>,
}

impl Solution {
    pub fn decided(&self, field: Field) -> &Decided {
        &self.decided[field as usize]
    }
}

/// The order of `bounds` does not matter.
pub fn solve(today: Size, bounds: &[Bound]) -> Solution {
    let mut solution = Solution {
        size: today,
        decided: Default::default(),
        conflicts: Vec::new(),
    };
    for resource in Resource::ALL {
        let mut own: Vec<&Bound> = bounds
            .iter()
            .filter(|bound| bound.field.resource() == resource)
            .collect();
        own.sort_unstable();
        own.dedup();
        let mut problem = Problem {
            resource,
            today,
            bounds: own,
            kept: Vec::new(),
            conflicts: Vec::new(),
        };
        let edges = loop {
            match problem.attempt() {
                Ok(edges) => break edges,
                Err(clash) => problem.keep_today(clash),
            }
        };
        for (field, edge) in [resource.request(), resource.limit()]
            .into_iter()
            .zip(edges)
        {
            solution.size[field] = edge.value;
            solution.decided[field as usize] = edge.decided();
        }
        solution.conflicts.extend(problem.conflicts);
    }
    solution
}

/// One end of a range, and the bound that put it there.
#[derive(Clone, Copy)]
struct Edge<'a> {
    value: Value,
    by: Option<&'a Bound>,
    /// `Some(None)` is the link that keeps a request under its limit.
    through: Option<Option<&'a Bound>>,
}

impl<'a> Edge<'a> {
    fn new(value: Value, by: Option<&'a Bound>) -> Self {
        Self {
            value,
            by,
            through: None,
        }
    }

    fn carried(self, value: Value, ratio: Option<&'a Bound>) -> Self {
        Self {
            value,
            by: self.by,
            through: Some(ratio),
        }
    }

    fn decided(self) -> Decided {
        Decided {
            by: self.by.cloned(),
            through: self
                .through
                .map(|ratio| ratio.cloned().map_or(Link::RequestAtMostLimit, Link::Ratio)),
        }
    }

    fn max(self, other: Self) -> Self {
        if other.value > self.value {
            other
        } else {
            self
        }
    }

    fn min(self, other: Self) -> Self {
        if other.value < self.value {
            other
        } else {
            self
        }
    }
}

#[derive(Clone, Copy)]
struct Range<'a> {
    low: Edge<'a>,
    high: Edge<'a>,
}

/// The requests and limits that are still possible.
#[derive(Clone, Copy)]
struct Space<'a> {
    request: Range<'a>,
    limit: Range<'a>,
    ratio: Option<(u64, &'a Bound)>,
}

impl<'a> Space<'a> {
    fn range(&mut self, field: Field) -> &mut Range<'a> {
        if field.is_limit() {
            &mut self.limit
        } else {
            &mut self.request
        }
    }

    fn raise(&mut self, field: Field, edge: Edge<'a>) {
        let range = self.range(field);
        range.low = range.low.max(edge);
        self.carry_across_links();
    }

    fn cap(&mut self, field: Field, edge: Edge<'a>) {
        let range = self.range(field);
        range.high = range.high.min(edge);
        self.carry_across_links();
    }

    fn carry_across_links(&mut self) {
        let Self {
            request,
            limit,
            ratio,
        } = self;
        let equal = ratio
            .filter(|(thousandths, _)| *thousandths == 1000)
            .map(|(_, link)| link);
        limit.low = limit.low.max(request.low.carried(request.low.value, equal));
        request.high = request
            .high
            .min(limit.high.carried(limit.high.value, equal));
        let Some((thousandths, link)) = *ratio else {
            return;
        };
        let at = |like: Amount, units| Value::At(Amount::new(like.resource(), units));
        if let Some(least) = limit.low.value.amount() {
            let needed = least.units().saturating_mul(1000).div_ceil(thousandths);
            request.low = request
                .low
                .max(limit.low.carried(at(least, needed), Some(link)));
        }
        if let Some(most) = request.high.value.amount() {
            let allowed = most.units().saturating_mul(thousandths) / 1000;
            limit.high = limit
                .high
                .min(request.high.carried(at(most, allowed), Some(link)));
        }
    }

    fn is_empty(&self) -> bool {
        [self.request, self.limit]
            .iter()
            .any(|range| range.low.value > range.high.value)
    }

    /// Fixes a value as near to `wanted` as its range allows.
    fn choose(&mut self, field: Field, wanted: Edge<'a>) -> Edge<'a> {
        let Range { low, high } = *self.range(field);
        let mut chosen = wanted.max(low).min(high);
        // A ratio leaves odd bytes.
        if let (Some(Some(_)), Some(figure)) = (chosen.through, chosen.value.figure()) {
            let whole = if field.is_limit() {
                Value::at_most
            } else {
                Value::at_least
            };
            let whole = whole(field.resource(), figure);
            let is_equal = self.ratio.is_some_and(|ratio| ratio.0 == 1000);
            if !is_equal && (low.value..=high.value).contains(&whole) {
                chosen.value = whole;
            }
        }
        self.raise(field, chosen);
        self.cap(field, chosen);
        chosen
    }
}

/// A bound that no safe value meets.
struct Clash<'a> {
    bound: &'a Bound,
    obstacle: Edge<'a>,
}

/// One resource of one container.
struct Problem<'a> {
    resource: Resource,
    today: Size,
    bounds: Vec<&'a Bound>,
    /// Values that stay as they are, each with the bound that clashed over it.
    kept: Vec<(Field, &'a Bound)>,
    conflicts: Vec<Conflict>,
}

impl<'a> Problem<'a> {
    fn of(&self, field: Field) -> impl Iterator<Item = &'a Bound> {
        self.bounds
            .iter()
            .copied()
            .filter(move |bound| bound.field == field)
    }

    /// Where policy and safety clash, today's value stays.
    fn keep_today(&mut self, Clash { bound, obstacle }: Clash<'a>) {
        self.conflicts.push(Conflict {
            unmet: bound.clone(),
            obstacle: obstacle.decided(),
        });
        self.bounds.retain(|other| *other != bound);
        self.kept.push((bound.field, bound));
        // With no limit today, keeping that is enough to meet any ratio.
        if matches!(bound.demand, Demand::Ratio(_)) && self.today[bound.field] != Value::Unlimited {
            self.kept.push((self.resource.request(), bound));
        }
    }

    /// The highest target, or else today's value with a reason for it.
    fn wanted(&self, field: Field, must_be_set: bool) -> Edge<'a> {
        let targets = self.of(field).filter_map(|bound| match bound.demand {
            Demand::Target(Value::Unlimited) if must_be_set => None,
            Demand::Target(value) => Some(Edge::new(value, Some(bound))),
            _ => None,
        });
        targets.reduce(Edge::max).unwrap_or_else(|| {
            let today = self.today[field];
            let removal = self
                .of(field)
                .any(|bound| bound.demand == Demand::Target(Value::Unlimited));
            let keeps = |bound: &&Bound| match bound.demand {
                Demand::Required => removal,
                Demand::Hold(value) => value >= today && !removal,
                demand => demand == Demand::Pin,
            };
            Edge::new(today, self.of(field).find(keeps))
        })
    }

    /// The first round: what no change may break.
    fn safe_space(&self) -> Space<'a> {
        let range = |field: Field| {
            let today = self.today[field];
            let (mut low, mut high) = (
                Edge::new(Value::Unset, None),
                Edge::new(Value::Unlimited, None),
            );
            for (_, bound) in self.kept.iter().filter(|kept| kept.0 == field) {
                (low, high) = (
                    Edge::new(today, Some(*bound)),
                    Edge::new(today, Some(*bound)),
                );
            }
            for bound in self.of(field).filter(|bound| bound.rank == Rank::Safety) {
                let edge = |value| Edge::new(value, Some(bound));
                match bound.demand {
                    Demand::Target(Value::Unlimited) | Demand::Required | Demand::Ratio(_) => {}
                    Demand::Target(value) | Demand::Floor(value) | Demand::Hold(value) => {
                        low = low.max(edge(value.min(today)));
                    }
                    Demand::Ceiling(value) => high = high.min(edge(value.max(today))),
                    Demand::Pin => (low, high) = (low.max(edge(today)), high.min(edge(today))),
                }
            }
            Range { low, high }
        };
        let mut space = Space {
            request: range(self.resource.request()),
            limit: range(self.resource.limit()),
            ratio: None,
        };
        space.carry_across_links();
        space
    }

    /// The request and the limit.
    fn attempt(&mut self) -> Result<[Edge<'a>; 2], Clash<'a>> {
        let (request, limit) = (self.resource.request(), self.resource.limit());
        let mut space = self.safe_space();
        if space.is_empty() {
            // Today's request is above today's limit, so the pod is not valid as it stands.
            return Ok([request, limit].map(|field| Edge::new(self.today[field], None)));
        }
        let required = self
            .of(limit)
            .find(|bound| bound.demand == Demand::Required);
        let mut wanted_limit = self.wanted(limit, required.is_some());
        if let (Some(required), Value::Unlimited) = (required, wanted_limit.value) {
            // A first limit: the least that will do.
            wanted_limit = space.limit.low;
            let is_sized = |bound: &Bound| {
                matches!(bound.demand, Demand::Hold(_) | Demand::Floor(_))
                    && bound.rank == Rank::Safety
            };
            if wanted_limit.value.amount().is_none() || !self.of(limit).any(is_sized) {
                return Err(Clash {
                    bound: required,
                    obstacle: wanted_limit,
                });
            }
        }
        let is_limited = wanted_limit
            .max(space.limit.low)
            .min(space.limit.high)
            .value
            != Value::Unlimited;
        let wanted_request = self.wanted(request, false);
        self.admit(&mut space, is_limited, wanted_request.value != Value::Unset)?;

        // The limit comes first: a request that wants more than the limit allows does not push it up.
        self.meet_needs(&mut space, limit);
        let most = wanted_limit.max(space.limit.low).min(space.limit.high);
        space.cap(limit, most);
        self.meet_needs(&mut space, request);
        let follows_limit = wanted_request.value == Value::Unset && space.ratio.is_some();
        let wanted_request = if follows_limit {
            most.carried(most.value, None)
        } else {
            wanted_request
        };
        let chosen_request = space.choose(request, wanted_request);
        Ok([chosen_request, space.choose(limit, most)])
    }

    /// The second round: what policy demands of the values that are set.
    fn admit(
        &self,
        space: &mut Space<'a>,
        is_limited: bool,
        has_request: bool,
    ) -> Result<(), Clash<'a>> {
        for &bound in &self.bounds {
            let is_set = if bound.field.is_limit() {
                is_limited
            } else {
                has_request
            };
            let before = *space.range(bound.field);
            let obstacle = match (bound.demand, bound.rank) {
                _ if !is_set => continue,
                (Demand::Ratio(thousandths), _) => {
                    if space
                        .ratio
                        .is_none_or(|(tightest, _)| thousandths < tightest)
                    {
                        space.ratio = Some((thousandths, bound));
                        space.carry_across_links();
                    }
                    before.low
                }
                (Demand::Floor(value), Rank::Policy) => {
                    space.raise(bound.field, Edge::new(value, Some(bound)));
                    before.high
                }
                (Demand::Ceiling(value), Rank::Policy) => {
                    space.cap(bound.field, Edge::new(value, Some(bound)));
                    before.low
                }
                _ => continue,
            };
            if space.is_empty() {
                return Err(Clash { bound, obstacle });
            }
        }
        Ok(())
    }

    /// The third round: raises, as far as the first two allow.
    fn meet_needs(&mut self, space: &mut Space<'a>, field: Field) {
        let needs = self
            .of(field)
            .filter_map(|bound| match (bound.demand, bound.rank) {
                (Demand::Target(Value::Unlimited), _) => None,
                (Demand::Target(value) | Demand::Floor(value), Rank::Safety) => {
                    Some(Edge::new(value, Some(bound)))
                }
                _ => None,
            });
        let Some(need) = needs.reduce(Edge::max) else {
            return;
        };
        let Range { low, high } = *space.range(field);
        if let Some(unmet) = need.by.filter(|_| need.value > high.value) {
            self.conflicts.push(Conflict {
                unmet: unmet.clone(),
                obstacle: high.decided(),
            });
        }
        // Rounded, where a ratio caps it at odd bytes.
        let whole = high
            .value
            .figure()
            .map_or(high.value, |most| Value::at_most(self.resource, most));
        let is_odd = high.through.is_some() && space.ratio.is_some_and(|ratio| ratio.0 > 1000);
        let reach = if is_odd {
            Edge {
                value: whole.max(low.value),
                ..high
            }
        } else {
            high
        };
        space.raise(field, need.min(reach));
    }
}
