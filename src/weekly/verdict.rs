//! Verdicts, and the ratios that divide them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::stats::rounded;
use crate::model::usage::Usage;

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
    /// OOM kills, a crash loop or a harmful change, whatever the ratios.
    Troubled,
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

    /// By the ratio as it is printed, so that one figure never has two verdicts.
    pub(super) fn of_ratio(&self, ratio: f64) -> Verdict {
        let ratio = rounded(ratio, 2);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_change_at_the_thresholds() {
        let verdicts =
            [0.99, 1.0, 2.0, 2.01, 3.004, 3.01].map(|ratio| Thresholds::default().of_ratio(ratio));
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
