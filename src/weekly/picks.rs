//! The workloads that a report names.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Member, Options};
use crate::model::advice::Advice;
use crate::model::change;
use crate::model::finding::count;
use crate::model::kind::WorkloadKind;
use crate::model::profile::{Doubt, Profile, WorkloadProfile};
use crate::model::resources::{Resource, Resources};
use crate::model::stats::rounded;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Pick {
    pub cluster: Option<String>,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub workload: String,
    pub restarts: usize,
    pub oom_kills: usize,
    pub freed_cpu_cores: f64,
    pub freed_memory_bytes: f64,
    pub monthly_saving: Option<f64>,
    pub containers: Vec<PickedContainer>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct PickedContainer {
    pub container: String,
    pub current: Resources,
    pub recommended: Option<Resources>,
    /// What a startup probe must allow, where the advice lowers the CPU request.
    pub startup_probe_seconds: Option<f64>,
}

/// A workload that is killed, keeps dying, leaks, or was harmed by a change.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Trouble {
    pub cluster: Option<String>,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub workload: String,
    pub what: Vec<String>,
    /// `null` when the window before has too little data.
    pub got_worse: Option<bool>,
    #[serde(skip)]
    signs: Signs,
}

pub fn pick(containers: &[&Advice], options: &Options) -> Pick {
    let Advice {
        cluster,
        namespace,
        kind,
        workload,
        ..
    } = containers[0];
    let [cores, bytes] = Resource::ALL
        .map(|resource| crate::model::advice::request_totals(containers.iter().copied(), resource))
        .map(|(now, advised)| rounded(now - advised, 3));
    Pick {
        cluster: cluster.clone(),
        namespace: namespace.clone(),
        kind: kind.clone(),
        workload: workload.clone(),
        restarts: containers.iter().map(|advice| advice.restarts).sum(),
        oom_kills: containers.iter().map(|advice| advice.kills.len()).sum(),
        freed_cpu_cores: cores,
        freed_memory_bytes: bytes,
        monthly_saving: options
            .prices
            .as_ref()
            .map(|prices| rounded(prices.monthly(cores, bytes), 2)),
        containers: containers
            .iter()
            .map(|advice| PickedContainer {
                container: advice.container.clone(),
                current: advice.held(),
                recommended: advice.recommended,
                startup_probe_seconds: advice.probe_to_check(),
            })
            .collect(),
    }
}

/// Counts that can be held against another window's, gravest first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signs {
    harmful_changes: usize,
    crash_loops: usize,
    kills: usize,
    leaks: usize,
}

impl Signs {
    pub fn of(workload: &WorkloadProfile) -> Self {
        let sum = |of: fn(&Profile) -> usize| workload.containers.iter().map(of).sum();
        Self {
            kills: sum(|own| own.kills.len()),
            crash_loops: sum(|own| usize::from(own.doubt == Some(Doubt::CrashLoop))),
            harmful_changes: sum(|own| {
                own.changes
                    .iter()
                    .filter(|change| change.verdict == change::Verdict::Worse)
                    .count()
            }),
            leaks: sum(|own| usize::from(own.leak.is_some())),
        }
    }

    /// A leak that has killed nothing yet is named, and is no trouble.
    pub fn is_troubled(self) -> bool {
        self.kills + self.crash_loops + self.harmful_changes > 0
    }
}

pub fn worst_first(troubles: &mut [Trouble]) {
    troubles.sort_by_key(|own| std::cmp::Reverse((own.got_worse == Some(true), own.signs)));
}

/// `before` is `None` when the window before says too little.
pub fn trouble(member: &Member, before: Option<Signs>) -> Option<Trouble> {
    let now = Signs::of(member.profile);
    let earlier_kills =
        before.map_or_default(|before| format!(", against {} before", before.kills));
    let what = [
        (now.harmful_changes > 0).then(|| "a change made it worse".to_owned()),
        (now.crash_loops > 0).then(|| "it keeps dying".to_owned()),
        (now.leaks > 0).then(|| "it leaks memory".to_owned()),
        (now.kills > 0).then(|| count(now.kills, "OOM kill") + &earlier_kills),
    ];
    let got_worse = |before: Signs| {
        now.kills > before.kills || now.crash_loops > before.crash_loops || now.leaks > before.leaks
    };
    (now != Signs::default()).then(|| Trouble {
        cluster: member.namespace.cluster.clone(),
        namespace: member.namespace.name.clone(),
        kind: member.profile.owner.kind.clone(),
        workload: member.profile.owner.name.clone(),
        what: what.into_iter().flatten().collect(),
        signs: now,
        got_worse: if now.harmful_changes > 0 {
            Some(true)
        } else {
            before.map(got_worse)
        },
    })
}
