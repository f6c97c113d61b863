//! Which series a source has, what each missing one costs, and how to get it.

use schemars::JsonSchema;
use serde::Serialize;

use super::document::Document;
use super::{Output, Records};
use crate::model::advice::SCHEMA;
use crate::model::survey::Survey;
use crate::model::time::DAY;

const CADVISOR: &str =
    "Scrape the kubelet's /metrics/cadvisor, and keep this metric in any allow-list.";
const STATE: &str = "Run kube-state-metrics 2.12 or later, and keep this metric in any allow-list.";

/// Metrics of which any one will do, what is lost without them, and how to get them.
const SIGNALS: [(&[&str], &str, &str); 24] = [
    (
        &["container_cpu_usage_seconds_total"],
        "Nothing can be analysed.",
        CADVISOR,
    ),
    (
        &["container_memory_working_set_bytes"],
        "No memory advice.",
        CADVISOR,
    ),
    (
        &["container_memory_max_usage_bytes"],
        "No memory limit is lowered, not even to keep a pod Guaranteed.",
        "Keep it in any allow-list. On cgroup v2 it is always zero before Linux 5.19.",
    ),
    (
        &["container_memory_rss"],
        "Page cache in the working set can raise a limit.",
        CADVISOR,
    ),
    (
        &["container_memory_total_active_file_bytes"],
        "tmpfs and shared memory are not told from page cache.",
        "Keep it, container_memory_total_inactive_file_bytes and container_memory_cache.",
    ),
    (
        &["prober_probe_total"],
        "Probe kills are not told from crashes, and every container may have a probe.",
        "Scrape the kubelet's /metrics/probes.",
    ),
    (
        &["container_cpu_cfs_throttled_periods_total"],
        "Throttling is not seen.",
        "It exists only under a CPU limit. Keep it and container_cpu_cfs_periods_total.",
    ),
    (
        &["container_oom_events_total"],
        "OOM kills of child processes are not seen.",
        CADVISOR,
    ),
    (
        &["container_pressure_cpu_waiting_seconds_total"],
        "A boot slowed by a crowded node is not seen.",
        "It needs cgroup v2 and Kubernetes 1.34.",
    ),
    (
        &[
            "kube_pod_container_state_started",
            "container_start_time_seconds",
        ],
        "Start times are estimated, to within a scrape.",
        STATE,
    ),
    (
        &["kube_pod_owner"],
        "Workloads are inferred from pod names.",
        STATE,
    ),
    (
        &["kube_replicaset_owner"],
        "Deployments are inferred from ReplicaSet names.",
        STATE,
    ),
    (
        &["kube_job_owner"],
        "CronJobs are inferred from Job names.",
        "It exists only while there are Jobs. Keep it in any allow-list.",
    ),
    (
        &["kube_pod_container_resource_requests"],
        "Current requests are unknown.",
        STATE,
    ),
    (
        &["kube_pod_container_status_restarts_total"],
        "Restarts and OOM kills are not seen, so no limit is lowered.",
        STATE,
    ),
    (
        &["kube_pod_container_status_last_terminated_reason"],
        "OOM kills are not told from crashes.",
        "It exists only once a container has restarted. Keep it in any allow-list.",
    ),
    (
        &["kube_pod_container_status_terminated_reason"],
        "A Job's OOM kills are unknown.",
        "It exists only once a container has ended. Keep it in any allow-list.",
    ),
    (
        &["kube_pod_status_reason"],
        "Evictions are not seen.",
        STATE,
    ),
    (
        &[
            "kube_pod_container_status_ready",
            "kube_pod_status_ready_time",
        ],
        "Time to Ready is unknown.",
        STATE,
    ),
    (
        &["kube_node_status_allocatable"],
        "A request can be raised past what any node has, and capacity cannot run.",
        STATE,
    ),
    (
        &["kube_resourcequota"],
        "Advice cannot be fitted to quotas.",
        "It exists only where there are quotas. Keep it in any allow-list.",
    ),
    (
        &["kube_limitrange"],
        "Advice cannot be fitted to LimitRanges.",
        "It exists only where there are LimitRanges. Keep it in any allow-list.",
    ),
    (
        &["kube_horizontalpodautoscaler_spec_target_metric"],
        "No new HPA targets are given.",
        "It exists only where there are HPAs. Keep it and kube_horizontalpodautoscaler_info.",
    ),
    (
        &[
            "jvm_memory_used_bytes",
            "jvm_memory_bytes_used",
            "container_jvm_heap_used_bytes",
        ],
        "A JVM's heap is unknown, so it counts as a quarter of the limit.",
        "Scrape Micrometer, the JMX exporter or OpenTelemetry with namespace and pod labels.",
    ),
];

#[derive(Serialize, JsonSchema)]
pub struct Diagnosis {
    pub schema: u32,
    #[serde(flatten)]
    pub survey: Survey,
    pub signals: Vec<Signal>,
}

#[derive(Serialize, JsonSchema)]
pub struct Signal {
    pub metric: &'static str,
    pub present: bool,
    pub without_it: &'static str,
    pub how_to_get_it: &'static str,
}

impl Diagnosis {
    pub fn new(survey: Survey) -> Self {
        let signal = |(metrics, without_it, how_to_get_it): (&[&'static str], _, _)| {
            let found = metrics
                .iter()
                .find(|metric| survey.metrics.contains(**metric));
            Signal {
                metric: found.unwrap_or(&metrics[0]),
                present: found.is_some(),
                without_it,
                how_to_get_it,
            }
        };
        Self {
            schema: SCHEMA,
            signals: SIGNALS.map(signal).into(),
            survey,
        }
    }
}

impl Output for Diagnosis {
    fn document(&self) -> Document {
        let survey = &self.survey;
        let days = (survey.window.seconds() / DAY).ceil();
        let spacing = |seconds: f64| {
            let cost = if seconds > 35.0 {
                " Boots shorter than two samples are timed roughly; a 15 s scrape of cAdvisor does better."
            } else {
                ""
            };
            format!("Sample spacing: {seconds:.0} s.{cost}")
        };
        let facts = [
            Some(format!(
                "Server: {}{}",
                survey.server,
                survey
                    .version
                    .as_ref()
                    .map_or_default(|version| format!(", version {version}"))
            )),
            Some(format!(
                "Retention: {}",
                survey.retention.as_deref().unwrap_or("not stated")
            )),
            Some(format!(
                "Window: {}{}",
                survey.window,
                survey
                    .days_with_data
                    .map_or_default(|found| format!(", with data on {found} of its {days} days"))
            )),
            survey.spacing_seconds.map(|_| {
                format!(
                    "Read by: {}",
                    if survey.remote_read {
                        "streamed remote read"
                    } else {
                        "PromQL"
                    }
                )
            }),
            survey.spacing_seconds.map(spacing),
            survey
                .spacing_seconds
                .map(|_| format!("Namespaces: {}", survey.namespaces)),
            (!survey.clusters.is_empty()).then(|| {
                format!(
                    "Clusters: {}",
                    Vec::from_iter(survey.clusters.iter().cloned()).join(", ")
                )
            }),
            (survey.problem.is_none() && !survey.container_ids).then(|| {
                "cAdvisor series have no id label, so restarts are found from counter resets."
                    .to_owned()
            }),
            survey.exported_labels.then(|| {
                "kube-state-metrics is read through its exported_namespace labels.".to_owned()
            }),
        ];
        let mut document = Document::default();
        document.list(facts.into_iter().flatten());
        let row = |signal: &Signal| {
            let note = if signal.present {
                String::new()
            } else {
                format!("{} {}", signal.without_it, signal.how_to_get_it)
            };
            [
                signal.metric.to_owned(),
                if signal.present { "yes" } else { "MISSING" }.to_owned(),
                note,
            ]
        };
        document.table(
            ["Series", "Present", "What it costs, and how to get it"],
            self.signals.iter().map(row),
        );
        document
    }

    fn records(&self) -> Records {
        Records::of(&self.signals, "metric present without_it how_to_get_it")
    }
}
