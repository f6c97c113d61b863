//! Every change of requests or limits in a window, with its verdict.

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::advice::SCHEMA;
use crate::model::change::{Change, Verdict};
use crate::model::inventory::Namespace;
use crate::model::profile::{ContainerKey, NamespaceProfile, WorkloadProfile};
use crate::model::resources::{Field, whole};
use crate::model::stats::rounded;
use crate::model::time::Window;

#[derive(Serialize, JsonSchema)]
pub struct Verification {
    pub schema: u32,
    pub window: Window,
    /// Earlier changes are left out.
    pub since: Option<f64>,
    /// Worst first.
    pub changes: Vec<Verified>,
}

#[derive(Serialize, JsonSchema)]
pub struct Verified {
    #[serde(flatten)]
    pub key: ContainerKey,
    #[serde(flatten)]
    pub change: Change,
    /// What its pods held together before, less what they hold after. Negative where they hold more, and `null`
    /// unless pods ran on both sides.
    pub freed_cpu_cores: Option<f64>,
    #[serde(serialize_with = "whole")]
    pub freed_memory_bytes: Option<f64>,
}

impl Verified {
    fn new(key: ContainerKey, change: &Change) -> Self {
        let (before, after) = (&change.before, &change.after);
        // Over a rollout the mean number of pods wavers, which frees nothing.
        let has_same_pods = before
            .replicas
            .zip(after.replicas)
            .is_some_and(|(old, new)| (old - new).abs() < 0.5);
        let freed = |field: Field, before: Option<f64>, after: Option<f64>| {
            let is_same = has_same_pods && change.from[field] == change.to[field];
            Some(if is_same {
                0.0
            } else {
                rounded(before? - after?, 3)
            })
        };
        Self {
            key,
            freed_cpu_cores: freed(
                Field::CpuRequest,
                before.cpu_requested_cores,
                after.cpu_requested_cores,
            ),
            freed_memory_bytes: freed(
                Field::MemoryRequest,
                before.memory_requested_bytes,
                after.memory_requested_bytes,
            ),
            change: change.clone(),
        }
    }

    pub fn all(namespace: &Namespace, workload: &WorkloadProfile) -> impl Iterator<Item = Self> {
        workload.containers.iter().flat_map(move |profile| {
            let key = ContainerKey::new(namespace, &workload.owner, &profile.name);
            profile
                .changes
                .iter()
                .map(move |change| Self::new(key.clone(), change))
        })
    }

    pub fn path(&self) -> String {
        self.key.path()
    }
}

impl Verification {
    pub fn new(profiles: &[NamespaceProfile], window: Window, since: Option<f64>) -> Self {
        let all = profiles.iter().flat_map(|own| {
            own.workloads
                .iter()
                .flat_map(|workload| Verified::all(&own.namespace, workload))
        });
        let mut changes = Vec::from_iter(
            all.filter(|own| since.is_none_or(|since| own.change.last_time >= since)),
        );
        changes.sort_by_cached_key(|own| (own.change.verdict, own.path()));
        Self {
            schema: SCHEMA,
            window,
            since,
            changes,
        }
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.changes
            .iter()
            .filter(|own| own.change.verdict == verdict)
            .count()
    }
}
