//! The real recording, relabelled and thinned the way that each common stack would have stored it.

use serde_json::Value;

use crate::recording::{assert_safe, assert_trouble_is_found};
use crate::support::relabel::{START, Series, store};
use crate::support::servers::{RECORDING, Server};
use crate::support::*;

/// Read whole by remote read, and as a week in steps by PromQL. Both must be safe.
fn analyses<I: IntoIterator<Item = Series>>(change: impl Fn(Series) -> I) -> [Value; 2] {
    let data = store(change);
    let server = Server::prometheus(&data, &[]);
    let found = [RECORDING, "--end 1798906672 --read promql"]
        .map(|arguments| server.json(&format!("analyze {arguments}")));
    found.iter().for_each(assert_safe);
    found
}

fn sample() -> Value {
    bootfit("analyze --sample -o json").json()
}

/// Of the series that bootfit reads, those that each stack keeps by default. Names are matched as prefixes.
const EVERY_LIST: &str = "container_cpu_usage container_cpu_cfs container_memory_working_set \
    container_memory_rss container_memory_cache kube_daemonset_status_desired kube_deployment_spec_replicas \
    kube_node_status_allocatable kube_pod_container_resource kube_pod_container_status_last_terminated_reason \
    kube_pod_container_status_restarts kube_pod_owner kube_pod_status_phase kube_replicaset_owner \
    kube_resourcequota";
const GRAFANA: &str = "kube_cronjob kube_deployment_status_condition kube_job kube_pod_completion_time \
    kube_pod_container_info kube_pod_container_status_last_terminated_timestamp kube_pod_start_time \
    kube_pod_status_reason kube_pod_init kube_statefulset";
const AZURE: &str = "container_spec_cpu container_start_time kube_pod_container_info kube_pod_container_state_started \
    kube_pod_start_time kube_pod_container_status_ready kube_pod_status_reason kube_pod_init_container_info \
    kube_pod_init_container_resource kube_pod_init_container_status_terminated_reason \
    kube_pod_init_container_status_ready kube_pod_init_container_status_restarts";
const OPENSHIFT_MINIMAL: &str = "kube_statefulset_replicas";

#[test]
#[ignore = "needs Prometheus and the recording"]
fn kube_prometheus_stack() {
    analyses(|series| {
        series.unless_named(&["container_spec_"]).map(|series| {
            if series.is_state() {
                series.scraped(30.0, 3.0, false)
            } else {
                series
            }
        })
    })
    .iter()
    .for_each(assert_trouble_is_found);
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn kube_prometheus_and_openshift() {
    analyses(|series| [series.scraped(30.0, 7.0, false)])
        .iter()
        .for_each(assert_trouble_is_found);
    analyses(|series| {
        [if series.is_state() {
            series.scraped(60.0, 11.0, false)
        } else {
            series.scraped(30.0, 7.0, true)
        }]
    })
    .iter()
    .for_each(assert_trouble_is_found);
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn victoria_metrics_stack_has_no_ids_and_repeats_the_resource_endpoint() {
    let found = analyses(|series| {
        if series.is_state() {
            return vec![
                series
                    .without(&["uid", "container_id", "image_id"])
                    .scraped(20.0, 5.0, false),
            ];
        }
        let repeated = ["cpu_usage", "working_set", "start_time"]
            .iter()
            .any(|part| series.name.contains(part));
        let resource = series
            .clone()
            .without(&["id", "name", "image", "cpu"])
            .with("metrics_path", "/metrics/resource")
            .scraped(30.0, 19.0, false);
        [series.without(&["id", "name"]).scraped(30.0, 7.0, false)]
            .into_iter()
            .chain(repeated.then_some(resource))
            .collect()
    });
    for analysis in &found {
        assert_trouble_is_found(analysis);
        assert_eq!(
            ["postgres", "notifier", "queue-worker"]
                .map(|name| container(analysis, name)["starts"].as_u64().unwrap()),
            [3, 3, 4]
        );
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn what_an_allow_list_drops_is_unknown() {
    for (list, seconds) in [(GRAFANA, 60.0), (AZURE, 30.0), (OPENSHIFT_MINIMAL, 30.0)] {
        let kept = |series: Series| {
            let mut prefixes = EVERY_LIST.split_whitespace().chain(list.split_whitespace());
            let is_kept = prefixes.any(|prefix| series.name.starts_with(prefix));
            is_kept.then(|| series.scraped(seconds, 7.0, list == AZURE))
        };
        for analysis in analyses(kept) {
            assert_trouble_is_found(&analysis);
            let export = container(&analysis, "export");
            assert_eq!(export["kind"], "CronJob");
            assert!(export["steady"]["oom_kills"].is_null(), "{export}");
            let rows = items(&analysis["containers"]).iter();
            for row in rows.filter(|row| !row["recommended"].is_null()) {
                // No list has LimitRanges, and one may put its default in place of a removed CPU limit.
                for limit in ["memory_limit_bytes", "cpu_limit_cores"] {
                    if let Some(current) = number(&row["current"], limit) {
                        assert_between(row, &format!("recommended.{limit}"), current, f64::MAX);
                    }
                }
            }
        }
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn counters_that_lose_their_first_sample_shrink_no_boot() {
    let found = analyses(|series| {
        let dropped = [
            "max_usage",
            "start_time_seconds",
            "quota",
            "limitrange",
            "job_owner",
        ];
        let mut series = series.unless_named(&dropped)?.scraped(30.0, 7.0, true);
        // Google subtracts it from the later ones.
        if series.name.ends_with("_total") && !series.samples.is_empty() {
            let first = series.samples.remove(0).1;
            series
                .samples
                .iter_mut()
                .for_each(|sample| sample.1 -= first);
        }
        Some(series)
    });
    let whole = sample();
    for (analysis, name) in found
        .iter()
        .flat_map(|found| ["checkout", "catalog", "pricing"].map(|name| (found, name)))
    {
        let needed = number(container(&whole, name), "recommended.cpu_request_cores").unwrap();
        assert_between(
            container(analysis, name),
            "recommended.cpu_request_cores",
            0.9 * needed,
            2.0,
        );
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn doctor_takes_a_mark_that_is_always_zero_for_missing() {
    for factor in [1.0, 0.0] {
        let data = store(|mut series| {
            if series.name.contains("max_usage") {
                series
                    .samples
                    .iter_mut()
                    .for_each(|sample| sample.1 *= factor);
            }
            [series]
        });
        let doctor = Server::prometheus(&data, &[]).json(&format!("doctor {RECORDING}"));
        let is_mark = |signal: &&Value| signal["metric"] == "container_memory_max_usage_bytes";
        let mark = items(&doctor["signals"]).iter().find(is_mark).unwrap();
        assert_eq!(mark["present"], factor > 0.0);
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn exported_labels_change_nothing() {
    let found = analyses(|mut series| {
        let own_pod = series.name.starts_with("kube_pod_");
        let own_container = series.name.contains("_container_");
        for (label, target, is_own) in [
            ("namespace", "monitoring", true),
            ("pod", "ksm-0", own_pod),
            ("container", "ksm", own_container),
        ] {
            if series.is_state() {
                let real = series
                    .labels
                    .insert(label.into(), target.into())
                    .filter(|_| is_own);
                series
                    .labels
                    .extend(real.map(|real| (format!("exported_{label}"), real)));
            }
        }
        [series]
    });
    assert_same_advice(&found[0], &sample(), 0.0);
    assert!(has_finding(container(&found[0], "api"), "hpa-retune"));
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn replicas_and_a_second_kube_state_metrics_are_not_summed() {
    let found = analyses(|series| {
        let other = series.clone().scraped(15.0, 7.0, false);
        [
            series.with("prometheus_replica", "a"),
            other
                .with("prometheus_replica", "b")
                .with("instance", "other"),
        ]
    });
    for analysis in &found {
        assert_same_advice(analysis, &sample(), 0.2);
        assert_trouble_is_found(analysis);
        assert_eq!(container(analysis, "search")["startup"]["oom_kills"], 7);
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn without_kube_state_metrics_no_limit_is_lowered() {
    for dropped in [
        &["kube_"][..],
        &["kube_", "container_spec_", "container_start_time"],
    ] {
        for analysis in analyses(|series| series.unless_named(dropped)) {
            let gateway = container(&analysis, "api-gateway");
            assert!(
                has_finding(gateway, "signal-missing") && gateway["steady"]["oom_kills"].is_null()
            );
            assert_eq!(
                number(gateway, "recommended.memory_limit_bytes"),
                (dropped.len() == 1).then_some(1024.0)
            );
        }
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn a_gap_is_not_a_start() {
    for dropped in [&[][..], &["state_started", "start_time"]] {
        let found = analyses(|mut series| {
            series
                .samples
                .retain(|sample| !(START + 1900.0..START + 2260.0).contains(&sample.0));
            series.unless_named(dropped)
        });
        for analysis in &found {
            assert_eq!(
                ["checkout", "catalog"]
                    .map(|name| container(analysis, name)["starts"].as_u64().unwrap()),
                [3, 3]
            );
            assert_between(container(analysis, "banner"), "starts", 0.0, 1.0);
            // One of its starts fell in the gap, and must not become a boot of five minutes' work.
            assert_between(
                container(analysis, "pricing"),
                "startup.cpu_peak_cores",
                0.0,
                0.2,
            );
        }
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn a_debug_container_and_an_evicted_pod_change_nothing() {
    let found = analyses(|series| {
        let is_of = |prefix: &str| {
            series
                .labels
                .get("pod")
                .is_some_and(|pod| pod.starts_with(prefix))
        };
        let mut copy = series.clone();
        if is_of("postgres")
            && !series.is_state()
            && series
                .labels
                .get("container")
                .is_some_and(|name| name == "postgres")
        {
            copy = copy.with("container", "debugger");
            copy.samples.retain(|sample| sample.0 > START + 2200.0);
        } else if is_of("banner") && series.is_state() && !series.name.contains("state_started") {
            copy = copy.with("pod", "evicted").with("uid", "evicted");
            if series.name == "kube_pod_container_info" {
                copy.name = "kube_pod_container_status_terminated_reason".into();
                copy = copy.with("reason", "ContainerStatusUnknown");
            }
        } else {
            copy.samples.clear();
        }
        [series, copy]
    });
    for analysis in &found {
        assert_same_advice(analysis, &sample(), 0.1);
        assert_eq!(container(analysis, "banner")["replicas"], 1);
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn clusters_are_never_merged() {
    ["cluster", "clusterArn", "site"]
        .into_iter()
        .for_each(assert_clusters_are_apart);
}

fn assert_clusters_are_apart(label: &str) {
    let data = store(|series| {
        let mut doubled = series.clone().with(label, "west");
        doubled
            .samples
            .iter_mut()
            .filter(|_| series.name.contains("cpu_usage"))
            .for_each(|sample| sample.1 *= 2.0);
        [series.with(label, "east"), doubled]
    });
    let server = Server::prometheus(&data, &[]);
    assert_eq!(
        items(&server.json(&format!("analyze {RECORDING}"))["containers"]).len(),
        36
    );
    assert_same_advice(
        &server.json(&format!("analyze {RECORDING} --cluster east")),
        &sample(),
        0.0,
    );
    let west = server.json(&format!("explain west:shop/checkout {RECORDING}"));
    assert_between(
        container(&west, "checkout"),
        "steady.cpu_p95_cores",
        0.036,
        0.046,
    );
    bootfit(&format!("audit {RECORDING} --prometheus {}", server.url()))
        .fails(3, "holds several (east, west)");
    bootfit(&format!(
        "analyze {RECORDING} --cluster wets --prometheus {}",
        server.url()
    ))
    .fails(3, "did you mean west?");
}
