//! What was measured of each container, phase by phase.

use super::change::Change;
use super::kind::WorkloadKind;
use super::measured::Measured;
use super::runtime::Runtime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inventory::{ExitReason, HpaTarget, Namespace, Owner, Probes, Status};
use super::resources::{Resources, Role, whole};
use super::stats;

#[derive(Clone, Debug, Default)]
pub struct NamespaceProfile {
    pub namespace: Namespace,
    pub workloads: Vec<WorkloadProfile>,
}

/// Names one container of one workload, to pair results about it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct ContainerKey {
    pub cluster: Option<String>,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub workload: String,
    pub container: String,
}

impl ContainerKey {
    pub fn new(namespace: &Namespace, owner: &Owner, container: &str) -> Self {
        Self {
            cluster: namespace.cluster.clone(),
            namespace: namespace.name.clone(),
            kind: owner.kind.clone(),
            workload: owner.name.clone(),
            container: container.to_owned(),
        }
    }

    pub fn path(&self) -> String {
        let workload =
            super::advice::workload_path(self.cluster.as_deref(), &self.namespace, &self.workload);
        format!("{workload}/{}", self.container)
    }
}

impl NamespaceProfile {
    pub fn containers(&self) -> impl Iterator<Item = (ContainerKey, &Profile)> {
        self.workloads.iter().flat_map(|workload| {
            workload.containers.iter().map(|profile| {
                (
                    ContainerKey::new(&self.namespace, &workload.owner, &profile.name),
                    profile,
                )
            })
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct WorkloadProfile {
    pub owner: Owner,
    pub status: Status,
    /// Pods at the end of the window.
    pub replicas: u32,
    /// The node of each of those.
    pub pod_nodes: Vec<Option<String>>,
    /// The most that its autoscaler ran; zero without one.
    pub peak_replicas: u32,
    pub max_surge: u32,
    pub disruptions_allowed: Option<u32>,
    pub hpa_targets: Vec<HpaTarget>,
    /// Its rollout has passed its progress deadline.
    pub stuck: bool,
    /// The least that a node with one of its pods can give, as requests.
    pub smallest_node: Resources,
    /// Zero unless it was asked for.
    pub usage: super::usage::Usage,
    pub containers: Vec<Profile>,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub name: String,
    pub role: Role,
    pub image: Option<String>,
    /// It is in older pods only.
    pub removed: bool,
    /// A job or a one-shot init container: all of its life counts as startup.
    pub one_phase: bool,
    /// What the newest pod was created with; `None` when unknown.
    pub current: Option<Resources>,
    /// What that pod has been resized to since.
    pub resized: Option<Resources>,
    pub starts: Vec<Start>,
    pub restarts: usize,
    pub startup: Option<Startup>,
    pub steady: Option<Steady>,
    pub kills: Vec<Kill>,
    /// Of each life that was not OOM-killed.
    pub unkilled_peaks: Vec<LifePeak>,
    pub killed_earlier: bool,
    /// It may have exited, and no series gives the reason.
    pub kills_hidden: bool,
    /// Some of its history was thinned, so that a minute's burst does not show.
    pub coarse: bool,
    /// Exits other than OOM kills under today's values, if they are too many to be chance.
    pub exits: Option<Exits>,
    pub evictions: Vec<Eviction>,
    pub probes: Option<Probes>,
    /// What its own series show it to be.
    pub runtime: Option<Runtime>,
    /// The p95 of each replica that was in steady state for a day.
    pub replicas: Vec<Replica>,
    /// For one phase: the p95 of one-minute averages.
    pub run_cpu_p95: Option<f64>,
    pub doubt: Option<Doubt>,
    /// How long the current release has been in steady state, where an older one is in the window too.
    pub new_release_seconds: Option<f64>,
    pub leak: Option<Leak>,
    pub memory: MemoryEvidence,
    pub jvm: Option<Jvm>,
    pub releases: Vec<Release>,
    pub basis: Basis,
    /// Restarts and OOM kills were visible.
    pub status_known: bool,
    /// The median time between raw samples.
    pub spacing: Option<f64>,
    pub trace: Option<Trace>,
    /// Of its requests and limits, oldest first.
    pub changes: Vec<Change>,
}

impl Profile {
    pub fn measured(&self) -> Measured {
        Measured {
            startup: self.startup,
            steady: self.steady,
            jvm: self.jvm,
            one_phase: self.one_phase,
            current: self.current.unwrap_or_default(),
        }
    }

    /// What its pods hold once they have settled.
    pub fn held(&self) -> Resources {
        self.resized.or(self.current).unwrap_or_default()
    }

    /// Starts that ran to the end of their boot.
    pub fn finished_starts(&self) -> impl Iterator<Item = &Start> {
        self.starts.iter().filter(|start| start.finished)
    }

    /// The largest working set sampled in either phase.
    pub fn sampled_peak(&self) -> Option<f64> {
        stats::max_known([
            self.memory.startup_max,
            self.steady.and_then(|steady| steady.memory_max_bytes),
        ])
    }
}

/// Why the usage so far may be less than the container needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// Its latest lives all died young.
    CrashLoop,
    NeverReady,
    /// Only older revisions have reached steady state.
    NewRelease,
}

impl Doubt {
    pub fn reason(self) -> &'static str {
        match self {
            Self::CrashLoop => "it keeps dying",
            Self::NeverReady => "it has not turned Ready",
            Self::NewRelease => "its current release has not settled",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Exits {
    pub count: usize,
    /// The commonest exit code, where codes are known.
    pub code: Option<u16>,
}

#[derive(Clone, Copy, Debug)]
pub struct Eviction {
    /// The last working set seen, less what could be reclaimed.
    pub used: Option<f64>,
    /// What the container had then.
    pub resources: Resources,
}

#[derive(Clone, Debug)]
pub struct Replica {
    pub pod: String,
    pub is_running: bool,
    /// Cores and bytes, by `Resource`.
    pub p95: [Option<f64>; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct LifePeak {
    pub limit: Option<f64>,
    pub sampled: f64,
    pub high_water: Option<f64>,
}

/// One start inside the window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    pub time: f64,
    /// The time comes from a first sample, not from a start-time series.
    pub estimated: bool,
    pub pod: String,
    pub node: Option<String>,
    pub image: Option<String>,
    pub cpu_limit_cores: Option<f64>,
    /// It was sampled, and outlived its boot.
    pub finished: bool,
    pub seconds: Option<f64>,
    pub ready_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub cpu_peak_cores: Option<f64>,
    #[serde(default, serialize_with = "whole")]
    pub memory_peak_bytes: Option<f64>,
    pub throttled_ratio: Option<f64>,
    pub cpu_pressure_ratio: Option<f64>,
    pub exit: Option<ExitReason>,
    /// It ran the current pod template.
    #[serde(skip)]
    pub is_current: bool,
}

/// Lengths and CPU-seconds describe the typical start, peaks the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Startup {
    pub seconds: Option<f64>,
    pub slowest_seconds: Option<f64>,
    pub ready_seconds: Option<f64>,
    pub slowest_ready_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub most_cpu_seconds: Option<f64>,
    pub cpu_peak_cores: Option<f64>,
    #[serde(serialize_with = "whole")]
    pub memory_peak_bytes: Option<f64>,
    pub throttled_ratio: Option<f64>,
    /// The share of the boot spent waiting for a CPU.
    pub cpu_pressure_ratio: Option<f64>,
    /// `null` when kills are not visible.
    pub oom_kills: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Steady {
    /// Summed over replicas.
    pub seconds: f64,
    /// The part of that in which both CPU and memory were measured.
    pub measured_seconds: Option<f64>,
    /// From the first steady sample to the last.
    pub span_seconds: f64,
    pub cpu_p95_cores: Option<f64>,
    /// The largest one-minute average.
    pub cpu_peak_cores: Option<f64>,
    #[serde(serialize_with = "whole")]
    pub memory_median_bytes: Option<f64>,
    #[serde(serialize_with = "whole")]
    pub memory_p95_bytes: Option<f64>,
    #[serde(serialize_with = "whole")]
    pub memory_max_bytes: Option<f64>,
    pub throttled_ratio: Option<f64>,
    /// `null` when kills are not visible.
    pub oom_kills: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Startup,
    Steady,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kill {
    pub time: f64,
    pub age_seconds: Option<f64>,
    pub phase: Phase,
    #[serde(default, serialize_with = "whole")]
    pub memory_limit_bytes: Option<f64>,
    /// A child process was killed, and the container lived on.
    pub child: bool,
    /// The last working set seen, less what could be reclaimed.
    #[serde(default, serialize_with = "whole")]
    pub memory_used_bytes: Option<f64>,
    /// The container got through a boot afterwards, or a run of the job finished.
    #[serde(default)]
    pub came_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Leak {
    pub bytes_per_second: f64,
    /// The working set at the end of startup.
    pub initial_bytes: f64,
}

/// Memory that cannot be reclaimed: RSS, tmpfs and shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Resident {
    /// Of steady state.
    pub p95: Option<f64>,
    pub peak: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryEvidence {
    /// The largest working set sampled during any startup.
    pub startup_max: Option<f64>,
    /// The largest high-water mark seen.
    pub high_water: Option<f64>,
    /// The mark was read after the boot and at the end of nearly all the time that the container ran.
    pub high_water_complete: bool,
    /// Set where much of the working set can be reclaimed: the rest of it.
    pub resident: Option<Resident>,
    /// Its runtime fills whatever limit it gets.
    pub fills_limit: bool,
    /// The highest steady peak is that of a life whose memory is still climbing.
    pub still_growing: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Jvm {
    /// The heap ceiling of the newest life.
    #[serde(default, serialize_with = "whole")]
    pub heap_max_bytes: Option<f64>,
    pub startup: JvmPhase,
    pub steady: JvmPhase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JvmPhase {
    #[serde(serialize_with = "whole")]
    pub heap_peak_bytes: Option<f64>,
    #[serde(serialize_with = "whole")]
    pub non_heap_peak_bytes: Option<f64>,
    /// The share of time spent collecting garbage.
    pub gc_ratio: Option<f64>,
}

/// The typical boot of one image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    pub image: String,
    pub first_start: f64,
    pub starts: usize,
    pub seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    #[serde(default, serialize_with = "whole")]
    pub memory_peak_bytes: Option<f64>,
}

/// Which releases the figures come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    #[default]
    AllReleases,
    HeavierCurrentRelease,
    LighterCurrentRelease,
}

/// Samples thinned for a chart.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// The latest starts, by age.
    pub starts: Vec<Vec<Point>>,
    /// The busiest replica across the window, by time.
    pub timeline: Vec<Point>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub from: f64,
    pub to: f64,
    pub cpu: Option<f64>,
    pub memory: Option<f64>,
    pub throttled_ratio: Option<f64>,
}
