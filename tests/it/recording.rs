//! The real recording, against what is known to have happened in it.

use serde_json::Value;

use crate::support::servers::{Data, RECORDING, Server};
use crate::support::*;

/// The true peak of each container in Mi, from cgroups read once a second.
const TRUE_PEAKS: [(&str, f64); 18] = [
    ("export", 210.0),
    ("queue-worker", 58.0),
    ("thumbnailer", 192.0),
    ("ingest/app", 75.0),
    ("ingest/cache", 5.0),
    ("ingest/migrate", 230.0),
    ("node-agent", 34.0),
    ("notifier", 256.0),
    ("postgres", 136.0),
    ("pricing", 611.0),
    ("reports", 176.0),
    ("api", 57.0),
    ("api-gateway", 3.0),
    ("banner", 30.0),
    ("catalog", 911.0),
    ("checkout", 172.0),
    ("payments", 176.0),
    ("search", 911.0),
];

/// What must hold however little of the recording is left.
pub fn assert_safe(analysis: &Value) {
    for row in items(&analysis["containers"]) {
        let (workload, name) = (
            row["workload"].as_str().unwrap(),
            row["container"].as_str().unwrap(),
        );
        let (_, peak) = TRUE_PEAKS
            .iter()
            .find(|(known, _)| *known == workload || *known == format!("{workload}/{name}"))
            .unwrap_or_else(|| panic!("{workload}/{name} is no real container"));
        assert_eq!(row["confidence"], "low", "{workload}");
        if number(row, "recommended.memory_limit_bytes").is_some() {
            assert_between(row, "recommended.memory_limit_bytes", *peak, f64::MAX);
        }
        if let (true, Some(current)) = (
            row["namespace"] == "shop" && !row["recommended"].is_null(),
            number(row, "current.cpu_limit_cores"),
        ) {
            assert_between(row, "recommended.cpu_limit_cores", current, 2.0);
        }
    }
    for workload in ["catalog", "search"] {
        assert_between(
            container(analysis, workload),
            "recommended.memory_request_bytes",
            411.0,
            500.0,
        );
    }
}

pub fn assert_trouble_is_found(analysis: &Value) {
    let row = |name| container(analysis, name);
    assert_eq!(items(&analysis["containers"]).len(), 18);
    assert!(has_finding(row("checkout"), "startup-throttled"));
    assert_between(row("checkout"), "recommended.cpu_limit_cores", 0.6, 2.0);
    assert!(
        has_finding(row("search"), "startup-oom") && has_finding(row("notifier"), "memory-leak")
    );
    assert_eq!(
        (
            &row("notifier")["steady"]["oom_kills"],
            &row("notifier")["startup"]["oom_kills"]
        ),
        (&2.into(), &0.into())
    );
    assert!(
        !has_finding(row("queue-worker"), "steady-oom")
            && !has_finding(row("queue-worker"), "startup-oom")
    );
}

fn assert_the_whole_story(analysis: &Value) {
    assert_safe(analysis);
    assert_trouble_is_found(analysis);
    let row = |name| container(analysis, name);
    assert_between(row("checkout"), "startup.seconds", 52.0, 70.0);
    assert_between(row("checkout"), "startup.cpu_seconds", 10.5, 12.5);
    // Its boot, in five minutes.
    assert_between(
        row("checkout"),
        "recommended.cpu_request_cores",
        10.5 / 300.0,
        14.0 / 300.0,
    );
    assert_between(row("checkout"), "steady.cpu_p95_cores", 0.016, 0.025);
    for row in items(&analysis["containers"]) {
        let keeps_one = row["namespace"] == "shop" || row["workload"] == "postgres";
        assert!(
            row["recommended"].is_null()
                || number(row, "recommended.cpu_limit_cores").is_some() == keeps_one,
            "{}",
            row["workload"]
        );
        assert!(
            !has_finding(row, "startup-regression"),
            "{}",
            row["workload"]
        );
    }
    assert!(has_finding(row("postgres"), "guaranteed-kept"));
    for name in ["catalog", "search"] {
        assert_between(row(name), "recommended.memory_limit_bytes", 960.0, 1280.0);
    }
    assert_eq!(
        (
            &row("search")["startup"]["oom_kills"],
            &row("search")["starts"]
        ),
        (&7.into(), &9.into())
    );
    assert_eq!(row("thumbnailer")["steady"]["oom_kills"], 3);
    assert_between(row("api-gateway"), "least_memory_limit_bytes", 64.0, 128.0);
    assert_between(row("api-gateway"), "recommended.cpu_limit_cores", 1.0, 1.0);
    assert!(
        has_finding(row("api"), "hpa-retune") && !has_finding(row("api-gateway"), "hpa-retune")
    );
    assert_between(row("payments"), "current.cpu_request_cores", 0.3, 0.3);
    assert_eq!(
        ["export", "postgres", "node-agent"].map(|name| row(name)["kind"].as_str().unwrap()),
        ["CronJob", "StatefulSet", "DaemonSet"]
    );
    assert_eq!(
        ["ingest/cache", "ingest/migrate"].map(|name| row(name)["role"].as_str().unwrap()),
        ["sidecar", "init"]
    );
    assert_eq!(
        items(&analysis["containers"])
            .iter()
            .map(|row| row["starts"].as_u64().unwrap())
            .sum::<u64>(),
        68
    );
}

#[test]
fn the_built_in_sample_tells_the_whole_story() {
    assert_the_whole_story(&bootfit("analyze --sample -o json").json());
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn prometheus_at_15_s_by_both_protocols_and_as_the_sample() {
    let data = Data::recording(15);
    let server = Server::prometheus(&data, &[]);
    let sample = bootfit("analyze --sample -o json").json();
    for protocol in ["remote", "promql"] {
        assert_eq!(
            server.json(&format!("analyze {RECORDING} --read {protocol}")),
            sample,
            "{protocol}"
        );
        // A week is scanned in steps, and its empty end is trimmed.
        let week = server.json(&format!("analyze --end 1799000000 --read {protocol}"));
        assert_the_whole_story(&week);
        assert_same_advice(&week, &sample, 0.1);
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn prometheus_at_60_s_is_as_safe() {
    let data = Data::recording(60);
    let analysis = Server::prometheus(&data, &[]).json(&format!("analyze {RECORDING}"));
    assert_the_whole_story(&analysis);
    let unseen = container(&analysis, "export");
    assert!(unseen["recommended"].is_null() && has_finding(unseen, "no-usage-data"));
}

#[test]
#[ignore = "needs Prometheus 3, VictoriaMetrics and the recording"]
fn three_servers_agree() {
    let sample = bootfit("analyze --sample -o json").json();
    let data = Data::recording(15);
    for start in [Server::victoria_metrics, Server::prometheus_3] {
        let server = start(&data);
        for arguments in [RECORDING, "--end 1798906672 --read promql"] {
            let analysis = server.json(&format!("analyze {arguments}"));
            assert_the_whole_story(&analysis);
            assert_same_advice(&analysis, &sample, 0.1);
        }
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn every_listed_selector_can_be_pasted_into_prometheus() {
    let data = Data::recording(15);
    let server = Server::prometheus(&data, &[]);
    let listed = std::fs::read_to_string(repository("queries/reads.promql")).unwrap();
    let mut with_data = 0;
    for selector in listed.lines().filter(|line| line.starts_with('{')) {
        let answer = server.query(selector, 1_798_906_672);
        assert_eq!(answer["status"], "success", "{selector}: {answer}");
        with_data += usize::from(!items(&answer["data"]["result"]).is_empty());
    }
    assert!(with_data >= 20, "{with_data}");
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn doctor_measures_the_server() {
    let data = Data::recording(60);
    let server = Server::prometheus(&data, &[]);
    let found = server.json(&format!("doctor {RECORDING}"));
    assert_between(&found, "spacing_seconds", 50.0, 70.0);
    assert_eq!(
        (
            &found["remote_read"],
            &found["retention"],
            &found["namespaces"]
        ),
        (&true.into(), &"100y".into(), &3.into())
    );
    let missing: Vec<_> = items(&found["signals"])
        .iter()
        .filter(|signal| signal["present"] == false)
        .map(|signal| &signal["metric"])
        .collect();
    assert!(
        missing.contains(&&"jvm_memory_used_bytes".into())
            && !missing.contains(&&"kube_pod_owner".into())
    );

    let empty = bootfit(&format!(
        "doctor --prometheus {} --end 1700000000",
        server.url()
    ));
    assert!(
        empty.status == 3
            && empty.stdout.contains("MISSING")
            && empty.stderr.contains("check --end"),
        "{empty:?}"
    );
    bootfit(&format!(
        "analyze --prometheus {} --end 1700000000",
        server.url()
    ))
    .fails(3, "check --end and --window");
    bootfit(&format!(
        "analyze --prometheus {} {RECORDING} -n shp",
        server.url()
    ))
    .fails(3, "did you mean shop?");
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn advice_that_broke_a_real_cluster_is_not_given() {
    let data = Data::after_change();
    let analysis = Server::prometheus(&data, &[]).json("analyze --end 1799087560 --window 16m");
    let row = |name| container(&analysis, name);
    // Node.js gives its heap half of the limit, and aborted at 486Mi.
    assert_between(
        row("lookup"),
        "recommended.memory_limit_bytes",
        2048.0,
        2048.0,
    );
    assert_between(
        row("importer"),
        "recommended.memory_limit_bytes",
        512.0,
        1024.0,
    );
    // Its probe killed it at 10m.
    let [work, request] = ["startup.cpu_seconds", "recommended.cpu_request_cores"]
        .map(|path| number(row("orders"), path).unwrap());
    assert!(
        work / request <= 300.0 && request >= 0.02,
        "{work} CPU-seconds at {request}"
    );
    assert_between(
        row("orders"),
        "startup_probe_seconds",
        1.2 * work / request,
        375.0,
    );
}
