//! A namespace's figures, in plain words.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Figures, NamespaceReport};
use crate::model::resources::Resource;
use crate::model::time::readable_duration;
use crate::model::usage::Usage;

/// A figure has moved when it has changed by this share.
const NOTICEABLE: f64 = 0.1;
/// Less throttling than this is none to speak of.
const NEGLIGIBLE_THROTTLING: f64 = 0.01;
/// A window with less data than this is called partly covered.
const FULL_COVERAGE: f64 = 0.95;

/// From least to most urgent.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Healthy,
    NoUsage,
    NoRequests,
    Loose,
    OverRequested,
    AtRisk,
}

/// Ratios of requests to usage.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!default, extend("required" = []))]
pub struct Thresholds {
    pub at_risk_below: f64,
    pub loose_above: f64,
    pub over_requested_above: f64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            at_risk_below: 1.0,
            loose_above: 2.0,
            over_requested_above: 3.0,
        }
    }
}

impl Thresholds {
    pub fn are_in_order(&self) -> bool {
        0.0 <= self.at_risk_below
            && self.at_risk_below <= self.loose_above
            && self.loose_above <= self.over_requested_above
    }

    fn of_ratio(&self, ratio: f64) -> Verdict {
        match ratio {
            _ if ratio < self.at_risk_below => Verdict::AtRisk,
            _ if ratio > self.over_requested_above => Verdict::OverRequested,
            _ if ratio > self.loose_above => Verdict::Loose,
            _ => Verdict::Healthy,
        }
    }

    /// The more urgent of the two resources' verdicts.
    pub(super) fn judge(&self, usage: &Usage, ratios: [Option<f64>; 2]) -> Verdict {
        let one = |index: usize| {
            ratios[index].map_or(
                if usage.used[index] > 0.0 {
                    Verdict::NoRequests
                } else {
                    Verdict::NoUsage
                },
                |ratio| self.of_ratio(ratio),
            )
        };
        one(0).max(one(1))
    }
}

impl Figures {
    pub fn is_partial(&self) -> bool {
        self.coverage < FULL_COVERAGE
    }
}

pub fn summary(report: &NamespaceReport, thresholds: &Thresholds) -> Vec<String> {
    let now = &report.figures;
    let ratios = [
        (Resource::Cpu, now.cpu_ratio, report.cpu_excess),
        (Resource::Memory, now.memory_ratio, report.memory_excess),
    ];
    let mut sentences = Vec::new();
    for (resource, ratio, excess) in ratios {
        let (name, show) = (resource.title(), |value| resource.readable_total(value));
        sentences.push(match ratio.map(|ratio| (ratio, thresholds.of_ratio(ratio))) {
            None if now.verdict == Verdict::NoUsage => format!("No {name} use was measured, so there is no ratio."),
            None => format!("No {name} requests are set or visible, so there is no ratio."),
            Some((ratio, Verdict::AtRisk)) => format!("Requests for {name} are only {ratio:.2} times the usage: pods depend on spare capacity that nothing reserves."),
            Some((ratio, Verdict::Healthy)) => format!("Requests for {name} are {ratio:.1} times the usage, which is healthy."),
            Some((ratio, _)) => format!("Requests for {name} are {ratio:.1} times the usage. Of the excess, {} is sized for boot and {} is plain over-request.", show(excess.sized_for_boot), show(excess.plain)),
        });
    }
    if matches!(now.verdict, Verdict::Loose | Verdict::OverRequested)
        && !report.over_requested_by.is_empty()
    {
        sentences.push(format!(
            "Most of the excess is in {}.",
            report.over_requested_by.join(", ")
        ));
    }
    if !report.throttled_boots.is_empty() {
        sentences.push(format!(
            "Boots are throttled in {}.",
            report.throttled_boots.join(", ")
        ));
    }
    if now.is_partial() && now.coverage > 0.0 {
        sentences.push(format!(
            "Only {:.0}% of this window has data.",
            100.0 * now.coverage
        ));
    }
    sentences.push(report.previous.as_ref().map_or(
        "The window before has no data, so there is no trend.".to_owned(),
        |before| trend(now, before),
    ));
    sentences
}

/// Success is the ratio and young containers' throttling falling together.
fn trend(now: &Figures, before: &Figures) -> String {
    let moved = |now: f64, before: f64| {
        if now < before * (1.0 - NOTICEABLE) {
            "fell"
        } else if now > before * (1.0 + NOTICEABLE) {
            "rose"
        } else {
            "held"
        }
    };
    let Some((ratio, earlier)) = now.worst_ratio().zip(before.worst_ratio()) else {
        return "There is no ratio to compare with the window before.".to_owned();
    };
    let ratio_moved = moved(ratio, earlier);
    let (boots_moved, boots) = match (
        now.young_throttled_ratio,
        before.young_throttled_ratio,
        now.ready_seconds.zip(before.ready_seconds),
    ) {
        (Some(now), Some(before), _) => {
            let change = moved(
                now.max(NEGLIGIBLE_THROTTLING),
                before.max(NEGLIGIBLE_THROTTLING),
            );
            (
                change,
                format!(
                    "throttling of young containers {change} ({:.0}% → {:.0}%)",
                    100.0 * before,
                    100.0 * now
                ),
            )
        }
        (throttled, _, Some((now, before))) => {
            let (change, lead) = (
                moved(now.max(5.0), before.max(5.0)),
                if throttled.is_none() {
                    "with no limit to throttle boots, "
                } else {
                    ""
                },
            );
            (
                change,
                format!(
                    "{lead}time to Ready {change} ({} → {})",
                    readable_duration(before),
                    readable_duration(now)
                ),
            )
        }
        _ => ("", "boots cannot be compared".to_owned()),
    };
    let judgement = match (ratio_moved, boots_moved) {
        ("fell", "fell") => " Both fell: the changes worked.",
        ("fell", "held" | "rose") => " Only the ratio improved: boots are no better off.",
        (_, "fell") => " Only boots improved: requests are no closer to usage.",
        _ => "",
    };
    let partial = if before.is_partial() {
        format!(", of which only {:.0}% has data", 100.0 * before.coverage)
    } else {
        String::new()
    };
    format!(
        "Against the window before{partial}, the higher ratio {ratio_moved} ({earlier:.1} → {ratio:.1}), and {boots}.{judgement}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(ratio: f64, throttled: Option<f64>, ready: f64) -> Figures {
        let json = serde_json::json!({"window": {"start": 0, "end": 1}, "coverage": 1, "verdict": "loose", "starts": 1, "cpu_ratio": ratio, "young_throttled_ratio": throttled, "ready_seconds": ready});
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn success_needs_both_to_fall() {
        let before = figures(4.0, Some(0.5), 60.0);
        for (now, words) in [
            (figures(2.0, Some(0.1), 20.0), "the changes worked"),
            (figures(2.0, Some(0.5), 60.0), "Only the ratio improved"),
            (figures(4.0, Some(0.1), 20.0), "Only boots improved"),
            (
                figures(2.0, None, 20.0),
                "with no limit to throttle boots, time to Ready fell (60s → 20s). Both fell",
            ),
        ] {
            assert!(
                trend(&now, &before).contains(words),
                "{}",
                trend(&now, &before)
            );
        }
    }

    #[test]
    fn verdicts_change_at_the_thresholds() {
        let verdicts =
            [0.99, 1.0, 2.0, 2.01, 3.0, 3.01].map(|ratio| Thresholds::default().of_ratio(ratio));
        assert_eq!(
            verdicts,
            [
                Verdict::AtRisk,
                Verdict::Healthy,
                Verdict::Healthy,
                Verdict::Loose,
                Verdict::Loose,
                Verdict::OverRequested
            ]
        );
    }
}
