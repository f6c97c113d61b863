//! What the rules know about a container and its pod.

use crate::model::inventory::Namespace;
use crate::model::measured::Measured;
use crate::model::profile::{Profile, WorkloadProfile};
use crate::model::resources::{Qos, Resources};
use crate::model::runtime::Runtime;
use crate::model::settings::{QosChoice, Settings, Sizing};
use crate::model::units::{Size, Value};
use crate::policy::admission::{self, PodShape};
use crate::policy::constraints::Constraints;

pub struct PodFacts<'a> {
    pub namespace: &'a Namespace,
    pub workload: &'a WorkloadProfile,
    /// Of the policies that cover this pod.
    pub constraints: Constraints,
    /// It is Guaranteed and stays so, or its settings ask for that class.
    pub guaranteed: bool,
}

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub pod: &'a PodFacts<'a>,
    pub profile: &'a Profile,
    pub sizing: &'a Sizing,
    /// `None` for an unknown program.
    pub runtime: Option<Runtime>,
}

impl<'a> PodFacts<'a> {
    pub fn new(
        namespace: &'a Namespace,
        workload: &'a WorkloadProfile,
        settings: &Settings,
    ) -> Self {
        let live = || {
            workload
                .containers
                .iter()
                .filter(|profile| !profile.removed)
        };
        let known = || live().filter(|profile| profile.current.is_some());
        // The class is the pod's, so any of its containers can ask.
        let choice = known()
            .map(|profile| {
                settings
                    .sizing(&namespace.name, &workload.owner.name, &profile.name)
                    .qos
            })
            .find(|qos| *qos != QosChoice::Keep);
        let containers = live().map(|profile| (profile.role, profile.current.unwrap_or_default()));
        let shape = PodShape::measured(&workload.owner.kind, containers);
        Self {
            namespace,
            workload,
            constraints: Constraints::of(&admission::for_pod(&namespace.policy, &shape)),
            guaranteed: match choice {
                Some(choice) => choice == QosChoice::Guaranteed,
                None => Qos::of(known().filter_map(|profile| profile.current)) == Qos::Guaranteed,
            },
        }
    }
}

impl<'a> Facts<'a> {
    pub fn new(pod: &'a PodFacts<'a>, profile: &'a Profile, sizing: &'a Sizing) -> Self {
        let signs = [
            profile.jvm.map(|_| Runtime::Jvm),
            profile.runtime,
            Runtime::named(profile.image.as_deref(), &profile.name),
        ];
        Self {
            pod,
            profile,
            sizing,
            runtime: sizing.runtime(signs.into_iter().flatten()),
        }
    }

    pub fn least_limit(&self) -> Option<(Value, String)> {
        super::least::limit(
            &self.measured(),
            self.profile.memory.high_water,
            self.runtime,
            self.sizing,
        )
    }

    pub fn measured(&self) -> Measured {
        self.profile.measured()
    }

    /// What the newest pod was created with. Where that is unknown, nothing counts as set.
    pub fn current(&self) -> Resources {
        self.profile.current.unwrap_or_default()
    }

    pub fn today(&self) -> Size {
        self.current().into()
    }
}
