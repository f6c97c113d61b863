//! What to write for one container: its advice, solved again with what only `patch` knows.

use super::boot::{self, Probe};
use super::{Options, evidence, runtime};
use crate::manifest::program::Program;
use crate::model::advice::Advice;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::change::Change;
use crate::model::quantity::MI;
use crate::model::resources::{Field, Resource, Resources};
use crate::model::units::Size;
use crate::policy::constraints::Constraints;
use crate::sizing::solve::{Solution, solve};
use crate::sizing::{AWAITING_QUOTA, explain, rules, stored};

/// By [`Resource`]: a change must also be this large to be worth a rollout.
const SMALLEST_CHANGE: [f64; 2] = [0.01, 16.0 * MI];

/// What the namespace's policies demand of a pod.
pub struct Rules {
    pub constraints: Constraints,
    /// The quotas that cover it.
    pub quotas: Vec<String>,
    /// Admission rules, which metrics never show, were read too.
    pub are_whole: bool,
}

pub struct Situation<'a> {
    pub advice: &'a Advice,
    pub wanted: Resources,
    pub written: Resources,
    /// It boots with a size of its own, and `wanted` is what it is shrunk to.
    pub has_startup_size: bool,
    pub program: Program,
    pub probe: Probe,
    /// Why the advice may be about something else than this manifest.
    pub mismatch: Option<String>,
    /// Why a CPU limit cannot be taken out of this place.
    pub removal_obstacle: Option<&'a str>,
    /// What the rest of the tree demands: autoscalers, quotas, a schedule.
    pub bounds: Vec<Bound>,
}

#[derive(Default)]
pub struct Decision {
    pub to: Resources,
    /// Advice that was not followed, and why.
    pub held: Vec<String>,
    /// It has the values from before a harmful change.
    pub is_undoing: bool,
}

impl<'a> Situation<'a> {
    /// For a container whose manifest is not at hand.
    pub fn unseen(advice: &'a Advice) -> Self {
        Self {
            advice,
            wanted: advice.outcome(),
            written: advice.current,
            has_startup_size: false,
            program: Program::default(),
            probe: Probe::Unseen,
            mismatch: None,
            removal_obstacle: None,
            bounds: Vec::new(),
        }
    }

    /// What a pod gets: the manifest's values, and the defaults that stand in for the rest.
    pub fn effective(&self, written: Resources) -> Resources {
        Resources::from_fn(|field| {
            let limit = written[field.resource().limit()];
            // Where the advice is to have no CPU limit, nothing injects one.
            let is_injected = field != Field::CpuLimit || self.wanted.cpu_limit_cores.is_some();
            written[field]
                .or(limit)
                .or(self.advice.current[field].filter(|_| is_injected))
        })
    }

    pub fn today(&self) -> Size {
        self.effective(self.written).into()
    }

    pub fn decide(&self, options: &Options, policy: &Rules) -> Decision {
        if let Some(change) = &self.advice.harmful_change {
            return self.undo(change, options, policy);
        }
        let sizing = options.settings.of(self.advice);
        let mut bounds = stored::bounds(self.advice, self.wanted, self.has_startup_size, sizing);
        let was_killed = bounds.iter().any(|bound| bound.cause == Cause::Kill);
        // A manifest that has left the Guaranteed class is not brought back to it.
        if self.advice.current.is_guaranteed() && !self.effective(self.written).is_guaranteed() {
            bounds.retain(|bound| bound.cause != Cause::Qos);
        }
        bounds.retain(|bound| !(options.feed_leaks && bound.cause == Cause::Leak));
        bounds.extend(rules::admission::of(&policy.constraints, self.today()));
        bounds.extend(evidence::bounds(self, options, policy));
        bounds.extend(runtime::bounds(self, sizing, was_killed));
        bounds.extend(boot::probe_bound(self, options.keep_probes));
        bounds.extend(options.steps.bounds(self));
        bounds.extend(self.bounds.iter().cloned());
        bounds.retain(|bound| !(self.has_startup_size && bound.cause == Cause::Boot));

        let solution = solve(self.today(), &bounds);
        let to = if self.is_worth_it(solution.size, options.threshold, was_killed) {
            self.spelled(&solution)
        } else {
            self.written
        };
        let is_news =
            |bound: &Bound| bound.cause != Cause::Usage && !self.advice.bounds.contains(bound);
        let held = explain::held_back(
            self.wanted.into(),
            self.effective(to).into(),
            &solution,
            is_news,
        );
        Decision {
            to,
            held,
            is_undoing: false,
        }
    }

    /// Values that worked need no evidence, and no change is too small. Only what would refuse them stands in the way.
    fn undo(&self, change: &Change, options: &Options, policy: &Rules) -> Decision {
        let (today, [from, to]) = (self.today(), [change.from, change.to].map(Size::from));
        let changed = || {
            Field::ALL
                .into_iter()
                .filter(|field| from[*field] != to[*field])
        };
        let mut bounds = rules::harm::undoing(change);
        bounds.retain(|bound| changed().any(|field| field == bound.field));
        if changed().any(|field| ![from[field], to[field]].contains(&today[field])) {
            bounds.extend(changed().map(|field| {
                Cause::Manifest.pin(
                    field,
                    "the manifest has changed again since the harmful change",
                )
            }));
        }
        let moves_a_target = self
            .advice
            .hpa
            .iter()
            .any(|own| own.recommended_percent != own.current_percent);
        let stands = |bound: &&Bound| match bound.cause {
            Cause::Autoscaler => bound.demand == Demand::Pin && moves_a_target,
            cause => cause != Cause::Boot,
        };
        bounds.extend(self.bounds.iter().filter(stands).cloned());
        bounds.extend(rules::admission::of(&policy.constraints, today));
        bounds.extend(options.steps.bounds(self));
        bounds.extend(
            self.advice
                .awaiting_quota
                .iter()
                .map(|field| Cause::Quota.no_raise(*field, AWAITING_QUOTA)),
        );
        bounds.extend(
            self.removal_obstacle
                .filter(|_| self.written.cpu_limit_cores.is_some())
                .map(|reason| Cause::Manifest.demands(Field::CpuLimit, Demand::Required, reason)),
        );
        let solution = solve(today, &bounds);
        let size = solution.size;
        Decision {
            to: Resources::from_fn(|field| {
                if size == today {
                    self.written[field]
                } else {
                    size[field].figure()
                }
            }),
            held: explain::held_back(from, size, &solution, |bound| bound.cause != Cause::Harm),
            is_undoing: changed().all(|field| size[field] == from[field]),
        }
    }

    /// The solution as a manifest gives it: where advice is held back, a default is left to be the default.
    fn spelled(&self, solution: &Solution) -> Resources {
        let (today, size) = (self.today(), solution.size);
        Resources::from_fn(|field| {
            let limit = field.resource().limit();
            // A missing request defaults to the limit, and would move with it.
            if size[field] != today[field]
                || size[limit] != today[limit]
                || size[field].figure() == self.wanted[field]
            {
                size[field].figure()
            } else {
                self.written[field]
            }
        })
    }

    fn is_worth_it(&self, size: Size, threshold: f64, was_killed: bool) -> bool {
        let today = self.today();
        let matters = |field: Field| {
            let Some((old, new)) = today[field].figure().zip(size[field].figure()) else {
                return today[field] != size[field];
            };
            differs(field.resource(), old, new, threshold)
                || (was_killed && field == Field::MemoryLimit && new > old)
        };
        Field::ALL.into_iter().any(matters)
    }
}

/// Whether a change passes the threshold. At zero, any does.
pub fn differs(resource: Resource, old: f64, new: f64, threshold: f64) -> bool {
    let smallest = if threshold > 0.0 {
        SMALLEST_CHANGE[resource as usize]
    } else {
        0.0
    };
    new != old && (new - old).abs() + 1e-9 >= (threshold * old).max(smallest)
}
