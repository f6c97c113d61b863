//! Series filed by pod, container and meaning, with duplicates from other scrapers reconciled.

use crate::model::runtime::Runtime;
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hasher};

use crate::model::resources::Resource;
use crate::model::time::Window;
use crate::source::prometheus::wire::series::{Labels, PodKey, Sample, Series, Timeline, tidy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    // Raw cAdvisor samples.
    Cpu,
    Memory,
    Rss,
    HighWater,
    Periods,
    Throttled,
    Pressure,
    ChildKills,
    CgroupStart,
    CgroupMemoryLimit,
    CgroupQuota,
    CgroupPeriod,
    // The same, or rollups with the same meaning.
    Cache,
    ActiveFile,
    InactiveFile,
    // Rollups.
    CoarseCpuRate,
    CpuMean,
    RssPeak,
    CpuRate,
    CpuResets,
    MemorySample,
    MemoryPeak,
    RestartsByStep,
    JvmPeak,
    // kube-state-metrics.
    PodStart,
    PodCompletion,
    PodReadyTime,
    Request(Resource),
    Limit(Resource),
    Started,
    Ready,
    Restarts,
    LastExitReason,
    LastExitTime,
    LastExitCode,
    ExitReason,
    PodPhase,
    PodEvicted,
    // The kubelet, and the program itself.
    Probe,
    Runtime,
    // JVMs.
    JvmUsed,
    JvmMax,
    JvmGc,
}

impl Family {
    fn of(labels: &Labels) -> Option<Self> {
        let name = labels.name();
        let resource = || Resource::named(labels.get("resource"));
        Some(
            match name
                .strip_prefix("kube_pod_init_container_")
                .or(name.strip_prefix("kube_pod_container_"))
                .unwrap_or(name)
            {
                "container_cpu_usage_seconds_total" => Self::Cpu,
                "container_memory_working_set_bytes" => Self::Memory,
                "container_memory_rss" => Self::Rss,
                "container_memory_max_usage_bytes" => Self::HighWater,
                "container_cpu_cfs_periods_total" => Self::Periods,
                "container_cpu_cfs_throttled_periods_total" => Self::Throttled,
                "container_pressure_cpu_waiting_seconds_total" => Self::Pressure,
                "container_oom_events_total" => Self::ChildKills,
                "container_start_time_seconds" => Self::CgroupStart,
                "container_spec_memory_limit_bytes" => Self::CgroupMemoryLimit,
                "container_spec_cpu_quota" => Self::CgroupQuota,
                "container_spec_cpu_period" => Self::CgroupPeriod,
                "container_memory_cache" => Self::Cache,
                "container_memory_total_active_file_bytes" => Self::ActiveFile,
                "container_memory_total_inactive_file_bytes" => Self::InactiveFile,
                "prober_probe_total" => Self::Probe,
                "kube_pod_status_phase" => Self::PodPhase,
                "kube_pod_status_reason" if labels.is("reason", "Evicted") => Self::PodEvicted,
                "status_last_terminated_exitcode" => Self::LastExitCode,
                "k8s_container_cpu_request" => Self::Request(Resource::Cpu),
                "k8s_container_cpu_limit" => Self::Limit(Resource::Cpu),
                "k8s_container_memory_request" | "k8s_container_memory_request_bytes" => {
                    Self::Request(Resource::Memory)
                }
                "k8s_container_memory_limit" | "k8s_container_memory_limit_bytes" => {
                    Self::Limit(Resource::Memory)
                }
                "kube_pod_start_time" => Self::PodStart,
                "kube_pod_completion_time" => Self::PodCompletion,
                "kube_pod_status_ready_time" => Self::PodReadyTime,
                "resource_requests" => Self::Request(resource()?),
                "resource_limits" => Self::Limit(resource()?),
                "state_started" => Self::Started,
                "status_ready" | "k8s_container_ready" => Self::Ready,
                "status_restarts_total" | "k8s_container_restarts" => Self::Restarts,
                "status_last_terminated_reason" => Self::LastExitReason,
                "status_last_terminated_timestamp" => Self::LastExitTime,
                "status_terminated_reason" => Self::ExitReason,
                "jvm_memory_used_bytes"
                | "jvm_memory_bytes_used"
                | "container_jvm_heap_used_bytes" => Self::JvmUsed,
                "jvm_memory_max_bytes"
                | "jvm_memory_bytes_max"
                | "jvm_memory_limit_bytes"
                | "container_jvm_heap_max_size_bytes" => Self::JvmMax,
                "jvm_gc_pause_seconds_sum"
                | "jvm_gc_collection_seconds_sum"
                | "jvm_gc_duration_seconds_sum"
                | "container_jvm_gc_time_seconds" => Self::JvmGc,
                name if runtime_of(name).is_some() => Self::Runtime,
                _ => return None,
            },
        )
    }

    fn source(self) -> Source {
        use Family::*;
        match self {
            PodStart | PodCompletion | PodReadyTime | PodPhase | PodEvicted => Source::Pod,
            Request(_) | Limit(_) | Started | Ready | Restarts | RestartsByStep
            | LastExitReason | LastExitTime | LastExitCode | ExitReason => Source::Status,
            JvmUsed | JvmMax | JvmGc | JvmPeak | Probe | Runtime => Source::Program,
            _ => Source::Cgroup,
        }
    }
}

#[derive(PartialEq)]
enum Source {
    Cgroup,
    /// kube-state-metrics, about a pod.
    Pod,
    /// kube-state-metrics, about a container.
    Status,
    Program,
}

/// The runtime that alone exports a metric.
pub fn runtime_of(metric: &str) -> Option<Runtime> {
    match metric.trim_prefix("process_runtime_").split('_').next()? {
        "nodejs" | "v8js" => Some(Runtime::Node),
        "dotnet" => Some(Runtime::Dotnet),
        "go" => Some(Runtime::Go),
        _ => None,
    }
}

/// Copies of one series, by the hash of their labels: HA replicas, or two kube-state-metrics.
#[derive(Debug, Default)]
pub struct Copies(Vec<(u64, Vec<Sample>)>);

impl Copies {
    /// The fullest copy, with its gaps filled from the others. Interleaving them would jitter counters.
    pub fn samples(&self) -> Cow<'_, [Sample]> {
        // By distinct values first: a scraper that ignores cAdvisor's timestamps repeats stale ones.
        let fullness = |samples: &&Vec<Sample>| {
            if self.0.len() > 1 {
                (samples.changes().count(), samples.len())
            } else {
                (0, 0)
            }
        };
        let fullest = self.0.iter().map(|copy| &copy.1).max_by_key(fullness);
        let mut merged = Cow::Borrowed(fullest.map_or_default(Vec::as_slice));
        if self.0.len() > 1 {
            let near = merged.spacing().unwrap_or(0.0) * 1.5;
            for (_, copy) in &self.0 {
                let is_new = |sample: &&Sample| {
                    merged
                        .inside(Window::new(sample.0 - near, sample.0 + near))
                        .is_empty()
                };
                let missing: Vec<Sample> = copy.iter().filter(is_new).copied().collect();
                if !missing.is_empty() {
                    merged.to_mut().extend(missing);
                    tidy(merged.to_mut());
                }
            }
        }
        merged
    }
}

/// The series of one cgroup, of one pod UID, or of a JVM.
#[derive(Debug, Default)]
pub struct Track {
    /// By family, then by exit reason or JVM pool.
    series: BTreeMap<(Family, String), Copies>,
    pub image: Option<String>,
    pub node: Option<String>,
}

impl Track {
    pub fn get(&self, family: Family) -> Cow<'_, [Sample]> {
        self.series
            .get(&(family, String::new()))
            .map_or_default(Copies::samples)
    }

    pub fn each(&self, family: Family) -> impl Iterator<Item = (&str, Cow<'_, [Sample]>)> {
        let from = self.series.range((family, String::new())..);
        from.take_while(move |(key, _)| key.0 == family)
            .map(|(key, copies)| (key.1.as_str(), copies.samples()))
    }
}

#[derive(Debug, Default)]
pub struct ContainerSeries {
    pub is_init: bool,
    /// By `id`; without one by image; without either under the empty key.
    cgroups: BTreeMap<String, Track>,
    /// By pod UID.
    pub states: BTreeMap<String, Track>,
    /// The program's own series, and the kubelet's counts of its probes.
    pub program: Track,
}

impl ContainerSeries {
    /// Each with whether it is one container for sure. Series from `/metrics/resource`, which name
    /// neither id nor image, count only when there are no others.
    pub fn cgroups(&self) -> impl Iterator<Item = (bool, &Track)> {
        let named = self
            .cgroups
            .iter()
            .filter(|(key, _)| !key.is_empty() || self.cgroups.len() == 1);
        named.map(|(key, track)| (key.starts_with("id:"), track))
    }
}

/// By container. Series about the pod as a whole are under the empty name.
pub type PodSeries = BTreeMap<String, ContainerSeries>;

#[derive(Debug, Default)]
pub struct Store {
    pub pods: HashMap<PodKey, PodSeries>,
}

impl Store {
    pub fn add_raw(&mut self, found: Vec<Series>) {
        for series in found {
            if let Some(family) = Family::of(&series.labels) {
                self.add(family, series);
            }
        }
    }

    pub fn add(
        &mut self,
        family: Family,
        Series {
            labels,
            mut samples,
        }: Series,
    ) {
        let ([namespace, pod, container], source) = (labels.subject(), family.source());
        // Series about a pod carry the name of the container that exports them.
        let container = if source == Source::Pod { "" } else { container };
        if matches!(
            family,
            Family::LastExitReason | Family::ExitReason | Family::PodPhase | Family::PodEvicted
        ) {
            samples.retain(|sample| sample.1 == 1.0);
        }
        let detail = match family {
            Family::LastExitReason | Family::ExitReason => labels.get("reason").to_lowercase(),
            Family::PodPhase => labels.get("phase").to_lowercase(),
            Family::Probe => {
                format!("{}/{}", labels.get("probe_type"), labels.get("result")).to_lowercase()
            }
            Family::Runtime => labels.name().to_owned(),
            _ if source == Source::Program => jvm_pool(&labels),
            _ => String::new(),
        };
        if samples.is_empty() {
            return;
        }
        let container = self
            .pods
            .entry(PodKey::new(namespace, pod))
            .or_default()
            .entry(container.to_owned())
            .or_default();
        container.is_init |= labels.name().starts_with("kube_pod_init_");
        let present = |value: &str| (!value.is_empty()).then(|| value.to_owned());
        let track = match (labels.get("id"), labels.get("image")) {
            _ if source == Source::Program => &mut container.program,
            _ if source != Source::Cgroup => {
                let uid = Some(labels.exported("uid"))
                    .filter(|uid| !uid.is_empty())
                    .unwrap_or(labels.get("k8s_pod_uid"));
                container.states.entry(uid.to_owned()).or_default()
            }
            ("", image) => container.cgroups.entry(image.to_owned()).or_default(),
            (id, _) => container.cgroups.entry(format!("id:{id}")).or_default(),
        };
        track.image = track.image.take().or_else(|| present(labels.get("image")));
        track.node = track
            .node
            .take()
            .or_else(|| present(labels.exported("node")));

        // By sum, because servers order labels differently.
        let hash = |pair: (&str, &str)| {
            let mut hasher = foldhash::fast::FixedState::default().build_hasher();
            hasher.write(pair.0.as_bytes());
            hasher.write(pair.1.as_bytes());
            hasher.finish()
        };
        let identity = labels.iter().map(hash).fold(0, u64::wrapping_add);
        let Copies(copies) = track.series.entry((family, detail)).or_default();
        match copies.iter_mut().find(|copy| copy.0 == identity) {
            Some((_, earlier)) => {
                // Pieces mostly come in order, and then need no sorting.
                let is_later = earlier.last().is_some_and(|last| last.0 < samples[0].0);
                earlier.extend(samples);
                if !is_later {
                    tidy(earlier);
                }
            }
            None => copies.push((identity, samples)),
        }
    }
}

/// `heap/POOL` or `nonheap/POOL`. A series with no area is the heap's, or a collector's.
fn jvm_pool(labels: &Labels) -> String {
    let is_heap = [labels.get("area"), labels.get("jvm_memory_type")]
        .iter()
        .all(|area| !area.starts_with("non"));
    let pool = [
        "id",
        "jvm_memory_pool_name",
        "gc",
        "action",
        "cause",
        "jvm_gc_name",
        "jvm_gc_action",
    ]
    .map(|name| labels.get(name));
    format!(
        "{}/{}",
        if is_heap { "heap" } else { "nonheap" },
        pool.concat()
    )
}
