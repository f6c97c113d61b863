//! What ran, when, and with which resources: everything about a namespace that is not a usage sample.

use super::kind::WorkloadKind;
use super::runtime::Runtime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy::Policy;
use super::resources::{Resource, Resources, Role};
use super::time::Window;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub cluster: Option<String>,
    pub name: String,
    pub policy: Policy,
    /// The most of each resource that one node of its cluster can give, as requests.
    #[serde(default)]
    pub largest_node: Resources,
    /// The policy at the times where the window may be cut, oldest first.
    #[serde(default)]
    pub earlier_policies: Vec<(f64, Policy)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub kind: WorkloadKind,
    pub name: String,
    /// Taken from a generated name, because an owner series is missing.
    pub guessed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    #[default]
    Running,
    /// A CronJob between runs, or a finished Job.
    Idle,
    ScaledToZero,
    Deleted,
    /// It has no pods, and no series tells whether it still exists.
    NoPods,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub owner: Owner,
    pub status: Status,
    /// Extra pods during a rollout, when the server says.
    pub max_surge: Option<u32>,
    pub hpa_targets: Vec<HpaTarget>,
    /// The targets up to each time where one changed or the window may be cut, oldest first.
    #[serde(default)]
    pub earlier_targets: Vec<(f64, Vec<HpaTarget>)>,
    /// When the object that now has this name was made.
    pub created: Option<f64>,
    /// Its rollout has passed its progress deadline.
    #[serde(default)]
    pub stuck: bool,
    /// An autoscaler of any metric sets its replicas.
    #[serde(default)]
    pub is_scaled: bool,
    /// The pods that its PodDisruptionBudget lets go at once, when all are healthy.
    pub disruptions_allowed: Option<u32>,
    pub pods: Vec<Pod>,
}

/// A utilisation target of a HorizontalPodAutoscaler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HpaTarget {
    pub name: String,
    pub resource: Resource,
    /// Set for a `ContainerResource` metric.
    pub container: Option<String>,
    pub percent: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    pub name: String,
    pub node: Option<String>,
    /// What its node can give, as requests.
    #[serde(default)]
    pub node_size: Resources,
    /// The ReplicaSet that holds its template.
    pub revision: Option<String>,
    #[serde(default)]
    pub evicted: bool,
    pub scheduled: bool,
    pub created: f64,
    /// The part of the window in which the pod existed and had not finished.
    pub active: Window,
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub role: Role,
    /// Resources and the time they took effect, oldest first. Empty when unknown.
    pub specs: Vec<(f64, Resources)>,
    /// Restarts and OOM kills were visible.
    pub status_known: bool,
    /// Its last OOM kill was before the window.
    pub killed_earlier: bool,
    /// It may have exited, and no series gives the reason.
    #[serde(default)]
    pub kills_hidden: bool,
    /// Some of its history was thinned, so that a minute's burst does not show.
    #[serde(default)]
    pub coarse: bool,
    /// `None` when the kubelet's probe counts are not scraped.
    pub probes: Option<Probes>,
    /// What its own series show it to be.
    pub runtime: Option<Runtime>,
    /// Its runtime has been told how much memory to fill.
    #[serde(default)]
    pub fills_limit: bool,
    /// Bytes that an earlier container left behind, charged to the pod and beyond reclaim.
    pub left_in_pod: Option<f64>,
    pub lives: Vec<Life>,
}

/// A container's startup and liveness probes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probes {
    /// It has one.
    pub can_kill: bool,
    pub have_failed: bool,
}

impl Container {
    pub fn spec_at(&self, time: f64) -> Option<Resources> {
        let later = self.specs.partition_point(|(since, _)| *since <= time);
        self.specs
            .get(later.saturating_sub(1))
            .map(|(_, spec)| *spec)
    }
}

/// One run of a container, from a start to its exit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Life {
    /// The `life` column of its rows; unique in a shard.
    pub id: u32,
    pub image: Option<String>,
    pub start: Option<f64>,
    /// The start is estimated from a first sample, so it is off by up to one scrape.
    pub start_estimated: bool,
    pub restarted: bool,
    /// The first and last sign of it.
    pub seen: Window,
    pub readiness: Readiness,
    pub exit: Option<Exit>,
    /// OOM kills of a child process that the container survived.
    pub child_kills: Vec<f64>,
}

impl Life {
    pub fn began(&self) -> f64 {
        self.start.unwrap_or(self.seen.start)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readiness {
    #[default]
    Unknown,
    Never,
    /// It turned Ready at some time in this window.
    Within(Window),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub time: f64,
    pub reason: ExitReason,
    pub code: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ExitReason {
    OomKilled,
    Completed,
    /// A crash, a failed probe, or a restart whose reason is unknown.
    Failed,
}

impl Workload {
    /// The pod that shows today's template: one that is there at `end` and scheduled, if there is any.
    /// A pending pod may be a rollout that cannot go ahead, and one that is gone a rollout that was undone.
    pub fn newest_pod(&self, end: f64) -> Option<&Pod> {
        self.pods.iter().max_by_key(|pod| pod.rank(end))
    }

    /// The most pods of one revision that were there together. A pod that is going and its successor count once.
    pub fn peak_pods(&self) -> u32 {
        let lasting = self
            .pods
            .iter()
            .filter(|pod| pod.active.seconds() > Pod::GRACE_SECONDS);
        let mut events = Vec::from_iter(lasting.flat_map(|pod| {
            [
                (&pod.revision, pod.active.start, 1),
                (&pod.revision, pod.active.end - Pod::GRACE_SECONDS, -1),
            ]
        }));
        events.sort_by(|a, b| a.0.cmp(b.0).then(a.1.total_cmp(&b.1)));
        let counts = events.iter().scan(0, |count: &mut i32, event| {
            *count += event.2;
            Some(*count)
        });
        counts.max().unwrap_or(0) as u32
    }

    /// Forgets what happened outside `window`, as if it had been read alone.
    pub fn within(&self, window: Window) -> Option<Self> {
        let pods: Vec<Pod> = self
            .pods
            .iter()
            .filter_map(|pod| pod.within(window))
            .collect();
        let was_running = pods.iter().any(|pod| pod.is_active_at(window.end));
        (!pods.is_empty()).then(|| Self {
            owner: self.owner.clone(),
            status: match self.status {
                _ if was_running => Status::Running,
                Status::Running if self.owner.kind.runs_to_completion() => Status::Idle,
                Status::Running => Status::NoPods,
                status => status,
            },
            max_surge: self.max_surge,
            is_scaled: self.is_scaled,
            disruptions_allowed: self.disruptions_allowed,
            hpa_targets: as_of(&self.earlier_targets, window.end)
                .unwrap_or(&self.hpa_targets)
                .clone(),
            earlier_targets: self.earlier_targets.clone(),
            created: self.created.filter(|created| *created <= window.end),
            stuck: self.stuck && self.pods.iter().all(|pod| pod.active.end <= window.end),
            pods,
        })
    }
}

/// The first value that was recorded at `time` or later.
pub fn as_of<T>(recorded: &[(f64, T)], time: f64) -> Option<&T> {
    recorded
        .iter()
        .find(|(at, _)| *at >= time - 1.0)
        .map(|(_, value)| value)
}

impl Pod {
    /// A pod seen this recently is taken to be there still: the next scrape is not in yet.
    pub const GRACE_SECONDS: f64 = 100.0;

    /// The highest is the newest pod.
    pub fn rank(&self, end: f64) -> impl Ord + use<> {
        (
            self.scheduled,
            self.is_active_at(end),
            (self.created * 1000.0) as i64,
        )
    }

    pub fn is_active_at(&self, time: f64) -> bool {
        self.active.start <= time && time - Self::GRACE_SECONDS <= self.active.end
    }

    fn within(&self, window: Window) -> Option<Self> {
        let mut pod = Self {
            active: self.active.overlap(window)?,
            evicted: self.evicted && self.active.end <= window.end,
            ..self.clone()
        };
        for container in &mut pod.containers {
            let known = container
                .specs
                .partition_point(|(since, _)| *since <= window.end);
            container.specs.truncate(known.max(1));
            container.killed_earlier |= container
                .lives
                .iter()
                .filter_map(|life| life.exit)
                .any(|exit| exit.reason == ExitReason::OomKilled && exit.time < window.start);
            container.lives.retain_mut(|life| life.clip(window));
        }
        Some(pod)
    }
}

impl Life {
    /// False when nothing of the life is left.
    fn clip(&mut self, window: Window) -> bool {
        let Some(seen) = self.seen.overlap(window) else {
            return false;
        };
        self.seen = seen;
        self.exit = self.exit.filter(|exit| exit.time <= window.end);
        self.child_kills.retain(|time| window.contains(*time));
        if matches!(self.readiness, Readiness::Within(ready) if ready.end > window.end) {
            self.readiness = Readiness::Never;
        }
        true
    }
}
