//! Simulated fleets, against their truth.

use serde_json::Value;

use crate::support::servers::{Data, FLEET_END, Server};
use crate::support::*;

fn share(hits: &[bool]) -> f64 {
    hits.iter().filter(|hit| **hit).count() as f64 / hits.len() as f64
}

/// With only the advised request, the true boot is done within its budget, or no slower than today.
fn assert_boot_fits(real: &Value, row: &Value) {
    let (Some(work), Some(length)) = (
        number(real, "boot_cpu_seconds"),
        number(real, "startup_seconds_max"),
    ) else {
        return;
    };
    let [today, advised] =
        ["current", "recommended"].map(|side| number(&row[side], "cpu_request_cores").unwrap());
    let budget = (2.0 * length).clamp(300.0, 480.0);
    assert!(
        advised >= today || work / advised <= 1.05 * budget,
        "{work} CPU-seconds: {row}"
    );
}

fn assert_accurate(truth: &Value, analysis: &Value) {
    let scrape = truth["interval"].as_f64().unwrap();
    let (mut requests, mut p95s) = (0.0, 0.0);
    let (mut cpu, mut boots, mut named) = (Vec::new(), Vec::new(), Vec::new());
    for real in items(&truth["containers"]) {
        let row = container(
            analysis,
            &format!(
                "{}/{}",
                real["workload"].as_str().unwrap(),
                real["container"].as_str().unwrap()
            ),
        );
        let (known, advised) = (
            |name| number(real, name).unwrap_or(0.0),
            |name| number(&row["recommended"], name).unwrap(),
        );
        let peak = known("boot_memory_peak").max(known("steady_memory_max")) / MI;
        assert_between(row, "recommended.memory_limit_bytes", peak, f64::MAX);
        let least = number(row, "least_memory_limit_bytes");
        assert!(least.is_none_or(|least| least >= peak), "{row}");
        assert_boot_fits(real, row);
        (requests, p95s) = (
            requests + advised("memory_request_bytes"),
            p95s + known("steady_memory_p95") / MI,
        );
        let (measured, true_p95) = (number(row, "steady.cpu_p95_cores"), known("steady_cpu_p95"));
        cpu.push((measured.unwrap() - true_p95).abs() <= (0.1 * true_p95).max(0.01));
        let (boot, seconds) = (
            known("startup_seconds_median"),
            number(row, "startup.seconds").unwrap_or(0.0),
        );
        match real["archetype"].as_str().unwrap() {
            "flat" | "sidecar" | "diurnal" => {
                assert!(
                    seconds <= boot + scrape,
                    "{} got a boot of {seconds} s",
                    real["workload"]
                )
            }
            _ => boots.push((seconds - boot).abs() <= (0.25 * boot).max(2.0 * scrape)),
        }
        named.push(
            has_finding(row, "startup-oom") == (known("boot_ooms") > 0.0)
                && has_finding(row, "memory-leak") == (real["archetype"] == "leak_oom"),
        );
    }
    assert!(
        (1.0..=1.15).contains(&(requests / p95s)),
        "requests are {} times the p95",
        requests / p95s
    );
    assert!(
        share(&cpu) >= 0.95 && share(&boots) >= 0.95 && share(&named) >= 0.97,
        "{:?}",
        [&cpu, &boots, &named].map(|hits| share(hits))
    );
}

#[test]
#[ignore = "needs Prometheus and numpy"]
fn both_protocols_are_accurate_at_each_scrape_interval() {
    for options in [
        "--seed 101 --high-water",
        "--seed 102",
        "--seed 103 --interval 60 --high-water",
        "--seed 104 --interval 60",
    ] {
        let data = Data::fleet(&format!("--workloads 48 {options}"));
        let server = Server::prometheus(&data, &[]);
        let [remote, promql] = ["remote", "promql"]
            .map(|protocol| server.json(&format!("analyze --end {FLEET_END} --read {protocol}")));
        for analysis in [&remote, &promql] {
            assert_accurate(&data.truth(), analysis);
        }
        assert_same_advice(&remote, &promql, 0.1);
    }
}

#[test]
#[ignore = "needs Prometheus 3, VictoriaMetrics and numpy"]
fn other_servers_a_small_sample_limit_and_a_snapshot_give_the_same_advice() {
    let data = Data::fleet("--workloads 16 --seed 105 --high-water");
    let analyze = format!("analyze --end {FLEET_END} --read promql");
    let expected = {
        let server = Server::prometheus(&data, &[]);
        bootfit_in(
            data.path(),
            &format!(
                "snapshot saved --end {FLEET_END} --read promql --prometheus {}",
                server.url()
            ),
        )
        .ok();
        server.json(&analyze)
    };
    assert_same_advice(
        &bootfit_in(data.path(), "analyze --from saved -o json").json(),
        &expected,
        0.01,
    );
    assert_eq!(
        Server::prometheus(&data, &["--query.max-samples=20000"]).json(&analyze),
        expected
    );
    assert_eq!(
        Server::prometheus(&data, &["--query.max-samples=2000"]).json(&analyze),
        expected
    );
    assert_same_advice(
        &Server::victoria_metrics(&data).json(&format!("analyze --end {FLEET_END}")),
        &expected,
        0.1,
    );
    let newer = Server::prometheus_3(&data);
    assert_same_advice(&newer.json(&analyze), &expected, 0.1);
    assert_same_advice(
        &newer.json(&format!("analyze --end {FLEET_END} --read remote")),
        &expected,
        0.1,
    );
}

#[test]
#[ignore = "needs Prometheus"]
fn a_burst_between_two_steps_keeps_a_guaranteed_pods_cpu() {
    let (start, pod) = (
        FLEET_END - 2 * 86400,
        r#"namespace="n",pod="db-0",container="db""#,
    );
    let series = |name: &str, labels: &str, value: &dyn Fn(u64) -> f64| -> String {
        (0..=2880)
            .map(|minute| {
                format!(
                    "{name}{{{pod}{labels}}} {} {}\n",
                    value(minute),
                    start + 60 * minute
                )
            })
            .collect()
    };
    // Three cores for three minutes, just after a step of the scan.
    let burst = ((start + 86400) / 337 * 337 - start) / 60 + 1;
    let mut samples = series(
        "container_cpu_usage_seconds_total",
        r#",id="a""#,
        &|minute| 1.2 * minute as f64 + 180.0 * minute.saturating_sub(burst).min(3) as f64,
    );
    samples += &series("container_memory_working_set_bytes", r#",id="a""#, &|_| {
        100.0 * MI
    });
    samples += &series("kube_pod_container_status_restarts_total", "", &|_| 0.0);
    samples += &series("kube_pod_container_state_started", "", &|_| start as f64);
    for (kind, (resource, value)) in ["requests", "limits"]
        .into_iter()
        .flat_map(|kind| [("cpu", 8.0), ("memory", 1024.0 * MI)].map(|own| (kind, own)))
    {
        samples += &series(
            &format!("kube_pod_container_resource_{kind}"),
            &format!(",resource=\"{resource}\""),
            &|_| value,
        );
    }
    let data = Data::open_metrics(&samples);
    let server = Server::prometheus(&data, &[]);
    for protocol in ["remote", "promql"] {
        let analysis = server.json(&format!(
            "analyze --end {FLEET_END} --window 49h --read {protocol}"
        ));
        assert_between(
            container(&analysis, "db"),
            "recommended.cpu_limit_cores",
            6.0,
            7.0,
        );
    }
}
