//! Every series that bootfit asks for. `queries/reads.promql` is these in PromQL, and a test keeps it so.

use crate::source::prometheus::wire::selector::Operator::{self, Equal, Matches, NotEqual};
use crate::source::prometheus::wire::selector::Query;

type Matchers = &'static [(&'static str, Operator, &'static str)];

/// `container=""` is the pod as a whole, and `"POD"` is the pause container.
const CONTAINERS: Matchers = &[("container", NotEqual, ""), ("container", NotEqual, "POD")];
const ANY: Matchers = &[];

macro_rules! queries {
    ($($(#[doc = $about:literal])+ $query:ident($matchers:expr) = [$($name:literal),+ $(,)?];)*) => {
        $($(#[doc = $about])+ pub static $query: Query = Query { names: &[$($name),+], matchers: $matchers };)*

        /// Each with what it is for.
        pub static ALL: &[(&Query, &[&str])] = &[$((&$query, &[$($about),+])),*];
    };
}

queries! {
    /// Listed, to find the pods. Scanned in steps with deriv() over a minute and a scrape, since rate() reads low
    /// where samples carry their own, lagging timestamps; with resets() where series have no id; and with rate()
    /// over a whole step where a Guaranteed pod's CPU may come down. Its newest timestamp() ends the window.
    CPU(CONTAINERS) = ["container_cpu_usage_seconds_total"];

    /// Scanned with max_over_time(), and with last_over_time(), since a bare selector shows dead containers
    /// for five more minutes.
    MEMORY(CONTAINERS) = ["container_memory_working_set_bytes"];

    /// Raw, around each start and end.
    USAGE(CONTAINERS) = ["container_cpu_usage_seconds_total", "container_memory_working_set_bytes"];

    /// Raw, around each start and end. The counters and the mark only rise, so their last sample covers the time
    /// between. CFS series exist only under a CPU limit.
    DETAIL(CONTAINERS) = [
        "container_memory_rss",
        "container_memory_max_usage_bytes",
        "container_cpu_cfs_periods_total",
        "container_cpu_cfs_throttled_periods_total",
    ];

    /// Raw, around each start. It exists only on cgroup v2.
    PRESSURE(CONTAINERS) = ["container_pressure_cpu_waiting_seconds_total"];

    /// Raw, at each end, and whole where the count rose. It counts only kills that the container survived.
    CHILD_KILLS(CONTAINERS) = ["container_oom_events_total"];

    /// Raw, around starts that kube-state-metrics may not date.
    CGROUP_START(CONTAINERS) = ["container_start_time_seconds"];

    /// Raw, only when there is no kube-state-metrics to tell the limits.
    CGROUP_LIMITS(CONTAINERS) = ["container_spec_memory_limit_bytes", "container_spec_cpu_quota", "container_spec_cpu_period"];

    /// Scanned with max_over_time(), only where the working set is well above it or has an unexplained peak.
    RSS(CONTAINERS) = ["container_memory_rss"];

    /// Scanned with last_over_time(), in the same places. Cache that is on neither file list is tmpfs or shared memory.
    CACHE(CONTAINERS) = ["container_memory_cache"];

    /// Read with the cache.
    ACTIVE_FILE(CONTAINERS) = ["container_memory_total_active_file_bytes"];

    /// Read with the cache.
    INACTIVE_FILE(CONTAINERS) = ["container_memory_total_inactive_file_bytes"];

    /// Raw, at the end of the window, for pods in which an earlier container may have left memory behind.
    POD_MEMORY(&[("container", Equal, ""), ("image", Equal, "")]) = [
        "container_memory_working_set_bytes",
        "container_memory_cache",
        "container_memory_total_active_file_bytes",
        "container_memory_total_inactive_file_bytes",
    ];

    /// Raw, at the end of the window: which containers have a probe that can kill, and whether it has failed.
    PROBES(ANY) = ["prober_probe_total"];

    /// Listed: who owns each pod, which init containers are sidecars, and which pods have restarted or ended.
    OWNERSHIP(ANY) = [
        "kube_pod_owner",
        "kube_replicaset_owner",
        "kube_replicationcontroller_owner",
        "kube_job_owner",
        "kube_pod_init_container_info",
        "kube_pod_container_status_terminated_reason",
        "kube_pod_container_status_last_terminated_reason",
        "kube_pod_init_container_status_last_terminated_reason",
    ];

    /// Shows which namespaces kube-state-metrics covers, how its labels are named, and until when it reported.
    STATE_EXPORTER(ANY) = ["kube_pod_container_status_restarts_total"];

    /// The same, where restarts are not exported.
    THIN_STATE_EXPORTER(ANY) = ["kube_pod_container_resource_requests"];

    /// The same for the k8s_cluster receiver of the OpenTelemetry Collector.
    OTEL_EXPORTER(ANY) = ["k8s_container_restarts"];

    /// Scanned with max_over_time() for pods that have restarted or that cAdvisor never saw. Steps in which the
    /// count moves are then read raw.
    RESTARTS(ANY) = [
        "kube_pod_container_status_restarts_total",
        "kube_pod_init_container_status_restarts_total",
        "k8s_container_restarts",
    ];

    /// Raw, at each start; whole for a pod that was resized; and with max_over_time() at the creation of a pod
    /// that is older than the window.
    RESOURCES(ANY) = [
        "kube_pod_container_resource_requests",
        "kube_pod_container_resource_limits",
        "kube_pod_init_container_resource_requests",
        "kube_pod_init_container_resource_limits",
        "k8s_container_cpu_request",
        "k8s_container_cpu_limit",
        "k8s_container_memory_request",
        "k8s_container_memory_request_bytes",
        "k8s_container_memory_limit",
        "k8s_container_memory_limit_bytes",
    ];

    /// Raw, at each start, until the pod is Ready. Native sidecars are among the init containers.
    STARTS(ANY) = [
        "kube_pod_status_ready_time",
        "kube_pod_container_state_started",
        "kube_pod_container_status_ready",
        "kube_pod_init_container_state_started",
        "kube_pod_init_container_status_ready",
        "k8s_container_ready",
    ];

    /// Raw. Where series have no uid, it tells apart the pods that had one name.
    POD_START(ANY) = ["kube_pod_start_time"];

    /// Raw, around restarts and ends. The reason sticks at 1, so an exit is counted when the restarts or the
    /// timestamp advance.
    EXITS(ANY) = [
        "kube_pod_completion_time",
        "kube_pod_container_status_last_terminated_reason",
        "kube_pod_container_status_last_terminated_timestamp",
        "kube_pod_container_status_last_terminated_exitcode",
        "kube_pod_container_status_terminated_reason",
        "kube_pod_init_container_status_last_terminated_reason",
        "kube_pod_init_container_status_last_terminated_timestamp",
        "kube_pod_init_container_status_terminated_reason",
    ];

    /// Raw, at the end of pods that may have been evicted or refused by their node.
    FATE(&[("phase", Matches, "Failed|Succeeded|"), ("reason", Matches, "Evicted|")]) = ["kube_pod_status_phase", "kube_pod_status_reason"];

    /// Raw, at the end of the window and wherever it will be cut: policies, autoscalers, and which workloads exist.
    NAMESPACE_STATE(ANY) = [
        "kube_resourcequota",
        "kube_limitrange",
        "kube_horizontalpodautoscaler_info",
        "kube_horizontalpodautoscaler_spec_target_metric",
        "kube_poddisruptionbudget_status_expected_pods",
        "kube_poddisruptionbudget_status_desired_healthy",
        "kube_deployment_spec_replicas",
        "kube_deployment_spec_strategy_rollingupdate_max_surge",
        "kube_deployment_created",
        "kube_statefulset_replicas",
        "kube_statefulset_created",
        "kube_daemonset_status_desired_number_scheduled",
        "kube_daemonset_created",
        "kube_cronjob_info",
        "kube_cronjob_created",
        "kube_job_owner",
        "kube_replicaset_owner",
    ];

    /// Scanned in steps, in namespaces that have autoscalers: the targets that went with earlier requests.
    TARGET_HISTORY(&[("metric_target_type", Equal, "utilization")]) = ["kube_horizontalpodautoscaler_spec_target_metric"];

    /// Raw, at the end of the window: rollouts past their deadline.
    STUCK_ROLLOUTS(&[("condition", Equal, "Progressing"), ("status", Equal, "false")]) = ["kube_deployment_status_condition"];

    /// Raw, at the end of the window: what each node can give to pods.
    NODE_SIZE(&[("resource", Matches, "cpu|memory")]) = ["kube_node_status_allocatable"];

    /// Raw, at the end of the window, for `capacity` and snapshots: how many pods a node takes.
    NODE_POD_LIMIT(&[("resource", Equal, "pods")]) = ["kube_node_status_allocatable"];

    /// The same: each node's pool, zone and role.
    NODE_FACTS(ANY) = ["kube_node_labels", "kube_node_role"];

    /// Listed over the window, for `report` with a `team_label`.
    OBJECT_LABELS(ANY) = ["kube_namespace_labels", "kube_pod_labels"];

    /// Scanned with max_over_time(), in namespaces that have it. The pools' sum bounds the heap's peak from above.
    JVM_USED(ANY) = ["jvm_memory_used_bytes", "jvm_memory_bytes_used"];

    /// Raw, around each start and end, as Micrometer, the JMX exporter and OpenTelemetry name them.
    JVM_DETAIL(ANY) = [
        "jvm_memory_max_bytes",
        "jvm_memory_limit_bytes",
        "jvm_memory_bytes_max",
        "jvm_gc_pause_seconds_sum",
        "jvm_gc_collection_seconds_sum",
        "jvm_gc_duration_seconds_sum",
    ];

    /// The same from coroot-node-agent, which names a container /k8s/NAMESPACE/POD/CONTAINER.
    JVM_COROOT(ANY) = ["container_jvm_heap_used_bytes", "container_jvm_heap_max_size_bytes", "container_jvm_gc_time_seconds"];

    /// Raw, at the end of the window: series that only one runtime exports.
    RUNTIMES(ANY) = [
        "nodejs_heap_size_used_bytes",
        "v8js_memory_heap_used_bytes",
        "dotnet_total_memory_bytes",
        "dotnet_assembly_count",
        "process_runtime_dotnet_assemblies_count",
        "go_goroutines",
        "go_gc_gomemlimit_bytes",
    ];
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::prometheus::wire::selector::{Matcher, selector};

    #[test]
    fn the_file_of_queries_is_what_is_sent() {
        let mut expected = "# What bootfit asks for. It adds matchers for the cluster, namespaces and pods, and leaves out\n\
            # the metrics that the server does not have. `bootfit -v` shows each request.\n"
            .to_owned();
        for (query, about) in ALL {
            let name = Matcher::one_of("__name__", query.names.iter().copied());
            let matchers: Vec<Matcher> = name.into_iter().chain(query.matchers()).collect();
            expected += &format!("\n#{}\n{}\n", about.join("\n#"), selector(&matchers));
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/queries/reads.promql");
        if std::env::var_os("UPDATE_QUERIES").is_some() {
            std::fs::write(path, &expected).unwrap();
        }
        assert_eq!(
            std::fs::read_to_string(path).unwrap(),
            expected,
            "run this test with UPDATE_QUERIES=1"
        );
    }
}
