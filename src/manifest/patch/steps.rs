//! Rolling advice out in steps: the options that take only a part of it.

use super::Outcome;
use super::decision::Situation;
use super::slot::{Slot, holds_todays_values};
use crate::model::advice::Advice;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::finding::Severity;
use crate::model::quantity::MI;
use crate::model::resources::{Field, Resource};
use crate::model::units::Value;

pub const BEYOND_TOP: &str = "it is not among the first, by --top";
/// For ranking only: general-purpose machines cost about as much for a core as for this much memory.
const BYTES_LIKE_A_CORE: f64 = 8192.0 * MI;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Direction {
    Up,
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Only {
    Cpu,
    Memory,
}

#[derive(Default)]
pub struct Steps {
    pub resource: Option<Only>,
    pub direction: Option<Direction>,
    /// A label selector for workloads.
    pub selector: Option<String>,
    /// How many workloads.
    pub top: Option<usize>,
    /// The share by which a value may differ from what the measured pods had.
    pub max_step: Option<f64>,
}

impl Steps {
    pub fn bounds(&self, situation: &Situation) -> Vec<Bound> {
        let mut bounds = Vec::new();
        for field in Field::ALL {
            let resource = field.resource();
            if self
                .resource
                .is_some_and(|only| (only == Only::Cpu) != (resource == Resource::Cpu))
            {
                bounds.push(Cause::Manifest.pin(field, "--resource leaves it out"));
            }
            bounds.extend(self.direction.map(|direction| match direction {
                Direction::Up => Cause::Manifest.no_lowering(field, "--direction is up"),
                Direction::Down => Cause::Manifest.no_raise(field, "--direction is down"),
            }));
            // From what the pods had, so that a second run with the same advice takes no second step.
            let Some((step, from)) = self
                .max_step
                .zip(situation.advice.current[field].or(situation.today()[field].figure()))
            else {
                continue;
            };
            let reason = format!("--max-step is {:.0}%", step * 100.0);
            bounds.push(Cause::Manifest.hold(
                field,
                Value::at_least(resource, from * (1.0 - step)),
                &reason,
            ));
            bounds.push(Cause::Manifest.ceiling(
                field,
                Value::at_most(resource, from * (1.0 + step)),
                &reason,
            ));
        }
        // Removing a limit raises it without end.
        if (self.direction == Some(Direction::Down) || self.max_step.is_some())
            && situation.written.cpu_limit_cores.is_some()
        {
            let reason = if self.max_step.is_some() {
                "removing it is more than --max-step"
            } else {
                "--direction is down"
            };
            bounds.push(Cause::Manifest.demands(Field::CpuLimit, Demand::Required, reason));
        }
        bounds
    }
}

/// Higher comes first: the worst trouble that a raise would mend, then what its requests move by over all its pods.
pub fn rank(containers: &[&Advice]) -> (Option<Severity>, u64) {
    let is_raised = |advice: &&&Advice| {
        Field::ALL.into_iter().any(|field| {
            Value::of(field, advice.outcome()[field]) > Value::of(field, advice.current[field])
        })
    };
    let trouble = containers
        .iter()
        .filter(is_raised)
        .flat_map(|advice| &advice.findings)
        .map(|finding| finding.severity);
    let moved = |advice: &&Advice| {
        let by = |field: Field| {
            (advice.outcome()[field].unwrap_or(0.0) - advice.current[field].unwrap_or(0.0)).abs()
        };
        f64::from(advice.replicas.max(1))
            * (by(Field::CpuRequest) * BYTES_LIKE_A_CORE + by(Field::MemoryRequest))
    };
    (
        trouble.filter(|severity| *severity > Severity::Info).max(),
        containers.iter().map(moved).sum::<f64>() as u64,
    )
}

/// Whether a workload takes one of the places of `--top`. One that an earlier run changed keeps its place, so that a
/// second run with the same advice adds nothing.
pub fn counts(slots: &[(&Advice, Slot)], outcomes: &[Outcome]) -> bool {
    let is_taken = |((advice, _), outcome): (&(&Advice, Slot), &Outcome)| {
        let was_removed =
            outcome.from.cpu_limit_cores.is_none() && advice.current.cpu_limit_cores.is_some();
        outcome.changes_something()
            || was_removed
            || !holds_todays_values(outcome.from, advice, false)
    };
    slots.iter().zip(outcomes).any(is_taken)
}
