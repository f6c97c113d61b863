//! A change of a container's requests or limits that was seen in the metrics, and what came of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::resources::{Field, Resource, Resources, whole};
use super::units::Value;

/// Worst first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Worse,
    /// The trouble was there before, and still is.
    NotFixed,
    TooEarly,
    Fine,
    Better,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// When the first pod got the new values.
    pub time: f64,
    /// When they were last taken up again, after a rollback. Otherwise the same as `time`.
    pub last_time: f64,
    pub from: Resources,
    pub to: Resources,
    /// Running pods were resized, and not replaced.
    pub in_place: bool,
    /// No later change has replaced it, and it was not rolled back.
    pub in_force: bool,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    /// The image changed too, or the trouble is of a kind that these values do not cause.
    pub cause_is_open: bool,
    /// For `too-early`: when there will be enough evidence.
    pub ask_again: Option<f64>,
    pub before: Period,
    pub after: Period,
    /// The utilisation targets that went with `from`.
    pub targets_before: Vec<EarlierTarget>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EarlierTarget {
    pub resource: Resource,
    pub container: Option<String>,
    pub percent: f64,
}

/// What happened under one set of values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Period {
    /// From the first sign of a pod to the last.
    pub seconds: f64,
    pub pods: usize,
    /// `null` when kills are not visible.
    pub oom_kills: Option<usize>,
    pub other_exits: usize,
    pub evictions: usize,
    /// They kept dying from the start, or never turned Ready.
    pub pods_that_did_not_come_up: usize,
    pub pods_never_scheduled: usize,
    /// A startup or liveness probe has failed. `null` when no pod that is still there has probe counts.
    pub probes_failed: Option<bool>,
    /// The median, of those that finished.
    pub boot_seconds: Option<f64>,
    /// In steady state. This and the rest are over the same hours of the day on both sides, where history allows.
    pub throttled_ratio: Option<f64>,
    /// The mean number of pods in steady state.
    pub replicas: Option<f64>,
    /// What those used together.
    pub cpu_used_cores: Option<f64>,
    /// What they held together.
    pub cpu_requested_cores: Option<f64>,
    #[serde(serialize_with = "whole")]
    pub memory_requested_bytes: Option<f64>,
}

/// A first limit is a lowering too.
pub fn is_lowered(field: Field, from: Resources, to: Resources) -> bool {
    Value::of(field, to[field]) < Value::of(field, from[field])
}

impl Change {
    pub fn lowers(&self, field: Field) -> bool {
        is_lowered(field, self.from, self.to)
    }

    /// It made things worse, and nothing else changed with it.
    pub fn did_harm(&self) -> bool {
        self.verdict == Verdict::Worse && !self.cause_is_open
    }

    pub fn target_before(&self, resource: Resource, container: Option<&str>) -> Option<f64> {
        let mut targets = self.targets_before.iter();
        Some(
            targets
                .find(|own| own.resource == resource && own.container.as_deref() == container)?
                .percent,
        )
    }

    /// `CPU request 300m → 10m, memory limit 2Gi → 486Mi`.
    pub fn summary(&self) -> String {
        let moved = Field::ALL
            .into_iter()
            .filter(|field| self.from[*field] != self.to[*field]);
        let line = |field: Field| {
            format!(
                "{} {} → {}",
                field.title(),
                field.readable(self.from[field]),
                field.readable(self.to[field])
            )
        };
        Vec::from_iter(moved.map(line)).join(", ")
    }
}
