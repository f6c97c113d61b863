//! The result of an analysis: the JSON that `analyze` prints and `patch --advice` reads.

use super::bound::Bound;
use super::change::Change;
use super::kind::WorkloadKind;
use super::measured::Measured;
use super::runtime::Runtime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::finding::{Finding, FindingId, Severity};
use super::inventory::{Probes, Status};
use super::profile::{Basis, ContainerKey, Jvm, Kill, Leak, Release, Startup, Steady};
use super::resources::{Field, Qos, Resource, Resources, Role, pod_total, whole};
use super::time::Window;

/// The `schema` of every JSON output.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Analysis {
    pub schema: u32,
    pub window: Option<Window>,
    /// Worst first.
    pub containers: Vec<Advice>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    #[default]
    Low,
    Medium,
    High,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Advice {
    pub cluster: Option<String>,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub workload: String,
    pub container: String,
    #[serde(default)]
    pub role: Role,
    /// A job or a one-shot init container.
    #[serde(default)]
    pub one_phase: bool,
    pub image: Option<String>,
    #[serde(default)]
    pub status: Status,
    /// Pods at the end of the window.
    #[serde(default)]
    pub replicas: u32,
    /// Extra pods during a rollout.
    #[serde(default)]
    pub max_surge: u32,
    /// Starts inside the window.
    #[serde(default)]
    pub starts: usize,
    #[serde(default)]
    pub restarts: usize,
    pub confidence: Confidence,
    /// Why the confidence is not higher.
    #[serde(default)]
    pub confidence_reasons: Vec<String>,
    /// `null` when no start was seen.
    pub startup: Option<Startup>,
    /// `null` when none was reached.
    pub steady: Option<Steady>,
    /// The kernel's peak, page cache included.
    #[serde(default, serialize_with = "whole")]
    pub memory_high_water_bytes: Option<f64>,
    /// What the newest pod was created with.
    #[serde(default)]
    pub current: Resources,
    /// What that pod has been resized to since.
    pub resized: Option<Resources>,
    /// The whole single-phase setting, kept values included; `null` when there is no basis for advice.
    pub recommended: Option<Resources>,
    /// How far the memory limit could come down. `null` when nothing was measured.
    #[serde(default, serialize_with = "whole")]
    pub least_memory_limit_bytes: Option<f64>,
    /// The boot on a busy node, with only the advised CPU request.
    pub busy_boot_seconds: Option<f64>,
    /// What a startup probe, or without one a liveness probe, must allow: that boot, and a quarter more.
    pub startup_probe_seconds: Option<f64>,
    /// `null` when the kubelet's probe counts are not scraped.
    pub probes: Option<Probes>,
    /// `null` for an unknown program.
    pub runtime: Option<Runtime>,
    /// The pod's class once the advice is followed.
    pub qos: Option<Qos>,
    /// What the rules demanded. `patch` adds its own, and solves them again.
    #[serde(default)]
    pub bounds: Vec<Bound>,
    /// Requests for the boot; `null` unless two phases are worth it and fit the quota.
    pub two_phase: Option<TwoPhase>,
    /// Raises that fit the quota only once the namespace's reductions have rolled out.
    #[serde(default)]
    pub awaiting_quota: Vec<Field>,
    #[serde(default)]
    pub hpa: Vec<HpaRetune>,
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub arithmetic: Vec<Step>,
    #[serde(default)]
    pub kills: Vec<Kill>,
    pub leak: Option<Leak>,
    pub jvm: Option<Jvm>,
    #[serde(default)]
    pub releases: Vec<Release>,
    #[serde(default)]
    pub basis: Basis,
    /// The change that the advice undoes.
    pub harmful_change: Option<Change>,
}

/// One step on the way to an advised value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub field: Field,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HpaRetune {
    pub name: String,
    pub resource: Resource,
    /// Set for a `ContainerResource` metric.
    pub container: Option<String>,
    pub current_percent: f64,
    /// The target that scales at the same usage under the advised requests.
    pub recommended_percent: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TwoPhase {
    pub cpu_request_cores: f64,
    pub memory_request_bytes: u64,
    /// The advised request, except in a Guaranteed pod, whose single-phase advice must cover the boot too.
    pub steady_cpu_request_cores: f64,
    /// From the container's start until the slowest boot has settled.
    pub seconds: f64,
    /// The same, counted from Ready.
    pub seconds_after_ready: f64,
    /// Over all replicas, against holding the startup requests all day.
    pub saved_cpu_cores: f64,
    pub saved_memory_bytes: u64,
    /// Over all replicas, against the single-phase advice.
    #[serde(default)]
    pub freed_cpu_cores: f64,
    /// A rollout at this size fits the quota only once the namespace's reductions have rolled out.
    #[serde(default)]
    pub awaiting_quota: bool,
}

impl Advice {
    pub fn workload_path(&self) -> String {
        workload_path(self.cluster.as_deref(), &self.namespace, &self.workload)
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.workload_path(), self.container)
    }

    /// Equal for the containers of one workload.
    pub fn workload_key(&self) -> (Option<&str>, &str, &str, &str) {
        (
            self.cluster.as_deref(),
            &self.namespace,
            &self.workload,
            self.kind.as_str(),
        )
    }

    pub fn key(&self) -> ContainerKey {
        ContainerKey {
            cluster: self.cluster.clone(),
            namespace: self.namespace.clone(),
            kind: self.kind.clone(),
            workload: self.workload.clone(),
            container: self.container.clone(),
        }
    }

    pub fn measured(&self) -> Measured {
        Measured {
            startup: self.startup,
            steady: self.steady,
            jvm: self.jvm,
            one_phase: self.one_phase,
            current: self.current,
        }
    }

    pub fn has(&self, id: FindingId) -> bool {
        self.findings.iter().any(|finding| finding.id == id)
    }

    pub fn severity(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }

    /// What its pods hold once they have settled.
    pub fn held(&self) -> Resources {
        self.resized.unwrap_or(self.current)
    }

    /// What the container has once the advice is followed.
    pub fn outcome(&self) -> Resources {
        self.recommended.unwrap_or(self.current)
    }

    /// What its pods hold once the advice is followed.
    pub fn held_with_advice(&self) -> Resources {
        held_with_advice(
            self.current,
            self.resized,
            self.recommended,
            self.startup_size(),
        )
    }

    /// What a probe must allow, where the advice makes a boot slower and there may be a probe.
    pub fn probe_to_check(&self) -> Option<f64> {
        let is_lowered = self.outcome().cpu_request_cores < self.current.cpu_request_cores;
        self.startup_probe_seconds
            .filter(|_| is_lowered && self.probes.is_none_or(|probes| probes.can_kill))
    }

    /// The two-phase size, if it can be applied today.
    pub fn startup_size(&self) -> Option<TwoPhase> {
        self.two_phase.filter(|size| !size.awaiting_quota)
    }

    /// What it is shrunk to under two-phase sizing.
    pub fn after_boot(&self, guaranteed: bool) -> Resources {
        let shrunk = |size: TwoPhase| {
            self.outcome()
                .with_cpu(size.steady_cpu_request_cores, guaranteed)
        };
        self.startup_size().map_or(self.outcome(), shrunk)
    }
}

impl TwoPhase {
    /// What a container with this single-phase advice boots with.
    pub fn at_boot(self, advised: Resources, guaranteed: bool) -> Resources {
        Resources {
            memory_request_bytes: Some(self.memory_request_bytes as f64),
            ..advised.with_cpu(self.cpu_request_cores, guaranteed)
        }
    }
}

/// What a container's pods hold once its advice is followed: a pod that is shrunk after its boot will be again.
pub fn held_with_advice(
    current: Resources,
    resized: Option<Resources>,
    advised: Option<Resources>,
    startup_size: Option<TwoPhase>,
) -> Resources {
    let (Some(advised), Some(resized)) = (advised, resized) else {
        return advised.or(resized).unwrap_or(current);
    };
    // With no boot in the window, a Guaranteed pod's advice keeps the boot's CPU, and says nothing of the rest.
    match startup_size
        .map(|size| size.steady_cpu_request_cores)
        .or(resized.cpu_request_cores)
    {
        Some(cores) if advised.is_guaranteed() => advised.with_cpu(cores, true),
        Some(cores)
            if startup_size.is_some() && resized.cpu_request_cores < current.cpu_request_cores =>
        {
            advised.with_cpu(cores, false)
        }
        _ => advised,
    }
}

/// What a pod of these containers is charged. Metrics do not show the order of init containers, so
/// sidecars are taken to come first, which charges the most.
pub fn pod_charge<'a>(
    containers: impl IntoIterator<Item = &'a Advice>,
    value: impl Fn(&Advice) -> Option<f64>,
) -> f64 {
    let mut values: Vec<_> = containers
        .into_iter()
        .filter(|advice| advice.status != Status::Deleted)
        .map(|advice| (advice.role, value(advice)))
        .collect();
    values.sort_by_key(|(role, _)| *role);
    pod_total(values)
}

/// `namespace/workload`, led by the cluster when there is one.
pub fn workload_path(cluster: Option<&str>, namespace: &str, workload: &str) -> String {
    format!(
        "{}{namespace}/{workload}",
        cluster.map_or_default(|cluster| format!("{cluster}:"))
    )
}

/// Requests over all running pods: now, and with the advice.
pub fn request_totals<'a>(
    containers: impl IntoIterator<Item = &'a Advice>,
    resource: Resource,
) -> (f64, f64) {
    let field = resource.request();
    by_workload(containers)
        .into_iter()
        .fold((0.0, 0.0), |(now, advised), containers| {
            let replicas = f64::from(
                containers
                    .iter()
                    .map(|advice| advice.replicas)
                    .max()
                    .unwrap_or(0),
            );
            let charge = |value: &dyn Fn(&Advice) -> Option<f64>| {
                replicas * pod_charge(containers.iter().copied(), value)
            };
            (
                now + charge(&|advice| advice.held()[field]),
                advised + charge(&|advice| advice.held_with_advice()[field]),
            )
        })
}

/// The containers of each workload, in order of name.
pub fn by_workload<'a>(containers: impl IntoIterator<Item = &'a Advice>) -> Vec<Vec<&'a Advice>> {
    let mut sorted: Vec<&Advice> = containers.into_iter().collect();
    sorted.sort_by(|a, b| (a.workload_key(), &a.container).cmp(&(b.workload_key(), &b.container)));
    sorted
        .chunk_by(|a, b| a.workload_key() == b.workload_key())
        .map(<[_]>::to_vec)
        .collect()
}
