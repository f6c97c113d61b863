//! A workload on its way to advice. Bounds are only ever added, and each addition is solved again.

use super::facts::{Facts, PodFacts};
use super::quota::Pods;
use super::solve::{Solution, solve};
use super::{rules, two_phase};
use crate::model::advice::TwoPhase;
use crate::model::bound::Bound;
use crate::model::profile::Doubt;
use crate::model::resources::{Field, Resources};
use crate::model::settings::Settings;
use crate::policy::admission::PodShape;

/// One container.
pub struct Draft<'a> {
    pub facts: Facts<'a>,
    /// Empty when there is no basis for advice.
    bounds: Vec<Bound>,
    solution: Solution,
    /// Raises that fit the quota only once the namespace's reductions have rolled out.
    pub awaiting_quota: Vec<Field>,
    pub two_phase: Option<TwoPhase>,
    /// The quota that a startup size would not fit, and its key.
    pub no_room_to_boot: Option<(String, Field)>,
}

pub struct PodDraft<'a> {
    pub facts: &'a PodFacts<'a>,
    pub containers: Vec<Draft<'a>>,
}

impl<'a> Draft<'a> {
    fn new(facts: Facts<'a>) -> Self {
        let profile = facts.profile;
        let is_measured =
            profile.steady.is_some() || (profile.one_phase && profile.sampled_peak().is_some());
        let is_in_trouble = profile
            .kills
            .iter()
            .any(|kill| kill.memory_limit_bytes.is_some())
            || (profile.doubt == Some(Doubt::CrashLoop) && facts.measured().boot_is_throttled());
        let mut bounds = Vec::new();
        if let Some(change) = rules::harm::to_undo(profile).filter(|_| !facts.sizing.ignore) {
            bounds = [
                rules::harm::undoing(&change),
                rules::admission::bounds(&facts),
            ]
            .concat();
        } else if (is_measured || is_in_trouble) && !facts.sizing.ignore {
            bounds.extend(rules::ALL.iter().flat_map(|rule| rule(&facts)));
        }
        Self {
            facts,
            solution: solve(facts.today(), &bounds),
            bounds,
            awaiting_quota: Vec::new(),
            two_phase: None,
            no_room_to_boot: None,
        }
    }

    pub fn add(&mut self, bound: Bound) {
        self.bounds.push(bound);
        self.solution = solve(self.facts.today(), &self.bounds);
    }

    pub fn bounds(&self) -> &[Bound] {
        &self.bounds
    }

    pub fn solution(&self) -> &Solution {
        &self.solution
    }

    pub fn is_advised(&self) -> bool {
        !self.bounds.is_empty()
    }

    /// What the container has once the advice is followed.
    pub fn outcome(&self) -> Resources {
        self.solution.size.into()
    }

    pub fn has_unproven_limit(&self) -> bool {
        let is_first = self.facts.current().memory_limit_bytes.is_none()
            && self.outcome().memory_limit_bytes.is_some();
        is_first && rules::memory_limit::is_unproven(&self.facts)
    }

    /// What new pods settle at if no advice is followed. Pods that were shrunk to about their steady size are taken
    /// to have two phases; any other resize is undone by a rollout.
    pub fn after_a_rollout(&self) -> Resources {
        let (created, Some(held)) = (self.facts.current(), self.facts.profile.resized) else {
            return self.facts.current();
        };
        let advised: Resources = solve(self.facts.today(), &two_phase::after_boot(&self.bounds))
            .size
            .into();
        Resources::from_fn(
            |field| match (created[field], held[field], advised[field]) {
                (Some(created), Some(held), Some(advised))
                    if held < created && held <= ABOUT * advised =>
                {
                    Some(held)
                }
                (created, ..) => created,
            },
        )
    }
}

/// A size within this multiple of another is about the same.
const ABOUT: f64 = 1.5;

impl<'a> PodDraft<'a> {
    pub fn new(pod: &'a PodFacts<'a>, settings: &'a Settings) -> Self {
        let containers = pod.workload.containers.iter().map(|profile| {
            let sizing =
                settings.sizing(&pod.namespace.name, &pod.workload.owner.name, &profile.name);
            Draft::new(Facts::new(pod, profile, sizing))
        });
        Self {
            facts: pod,
            containers: containers.collect(),
        }
    }

    /// The containers that its newest pods have.
    pub fn live(&self) -> impl Iterator<Item = &Draft<'a>> + Clone {
        self.containers
            .iter()
            .filter(|draft| !draft.facts.profile.removed)
    }

    pub fn shape(&self, resources: impl Fn(&Draft<'a>) -> Resources) -> PodShape {
        let containers = self
            .live()
            .map(|draft| (draft.facts.profile.role, resources(draft)));
        PodShape::measured(&self.facts.workload.owner.kind, containers)
    }

    pub fn pods(&self) -> Pods {
        let workload = self.facts.workload;
        Pods::measured(&workload.owner.kind, workload.replicas, workload.max_surge)
    }
}
