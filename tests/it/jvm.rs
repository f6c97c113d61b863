//! JVM and CPU pressure series added to the real recording.
//!
//! These series are simulated: written from each exporter's documentation, not scraped from one.

use serde_json::Value;

use crate::support::relabel::{Series, store};
use crate::support::servers::{RECORDING, Server};
use crate::support::*;

/// The names of used memory, its ceiling and collection time; the label for the area, and its value outside the heap.
const NAMINGS: [([&str; 3], &str, &str); 5] = [
    (
        [
            "jvm_memory_used_bytes",
            "jvm_memory_max_bytes",
            "jvm_gc_pause_seconds_sum",
        ],
        "area",
        "nonheap",
    ),
    (
        [
            "jvm_memory_used_bytes",
            "jvm_memory_max_bytes",
            "jvm_gc_collection_seconds_sum",
        ],
        "area",
        "nonheap",
    ),
    (
        [
            "jvm_memory_bytes_used",
            "jvm_memory_bytes_max",
            "jvm_gc_collection_seconds_sum",
        ],
        "area",
        "nonheap",
    ),
    (
        [
            "jvm_memory_used_bytes",
            "jvm_memory_limit_bytes",
            "jvm_gc_duration_seconds_sum",
        ],
        "jvm_memory_type",
        "non_heap",
    ),
    (
        [
            "container_jvm_heap_used_bytes",
            "container_jvm_heap_max_size_bytes",
            "container_jvm_gc_time_seconds",
        ],
        "",
        "",
    ),
];

/// A heap that holds 60Mi, 70Mi outside it, and 1% of the time spent collecting.
fn jvm_beside(memory: &Series, naming: usize, ceiling: f64) -> Vec<Series> {
    let ([used, max, gc], area, outside) = NAMINGS[naming];
    let mut base = memory.clone();
    base.labels
        .retain(|label, _| ["namespace", "pod", "container"].contains(&label.as_str()));
    let series = |name: &str, value: &dyn Fn(f64) -> f64| {
        let samples = base
            .samples
            .iter()
            .map(|(time, _)| (*time, value(time - base.samples[0].0)))
            .collect();
        Series {
            name: name.into(),
            samples,
            ..base.clone()
        }
        .with("job", "app")
    };
    let flat = |name, mi: f64| series(name, &|_| if mi < 0.0 { -1.0 } else { mi * MI });
    let collecting = series(gc, &|age| 0.01 * age).with("gc", "young");
    if area.is_empty() {
        let id = format!(
            "/k8s/{}/{}/tomcat",
            base.labels["namespace"], base.labels["pod"]
        );
        let all = [flat(used, 60.0), flat(max, ceiling), collecting];
        return all
            .map(|series| {
                series
                    .without(&["namespace", "pod", "container"])
                    .with("container_id", &id)
            })
            .into();
    }
    // Micrometer and OpenTelemetry give each pool, and −1 for a ceiling that is not defined.
    let pool_label = ["id", "", "", "jvm_memory_pool_name"][naming];
    let pools = if pool_label.is_empty() {
        vec![("", 60.0, ceiling)]
    } else {
        vec![("eden", 20.0, -1.0), ("old", 40.0, ceiling)]
    };
    let heap = pools.into_iter().flat_map(|(pool, now, most)| {
        [flat(used, now), flat(max, most)].map(|series| {
            series
                .with(area, "heap")
                .with(pool_label, pool)
                .without(&[""])
        })
    });
    heap.chain([
        flat(used, 70.0).with(area, outside),
        flat(max, -1.0).with(area, outside),
        collecting,
    ])
    .collect()
}

fn analyses(naming: usize, ceilings: [f64; 2]) -> [Value; 2] {
    let data = store(|series| {
        let is_jvm = series.name.contains("working_set")
            && series
                .labels
                .get("container")
                .is_some_and(|name| name == "tomcat");
        let ceiling = || ceilings[usize::from(series.labels["namespace"] == "shop")];
        let added = if is_jvm {
            jvm_beside(&series, naming, ceiling())
        } else {
            Vec::new()
        };
        added.into_iter().chain([series])
    });
    let server = Server::prometheus(&data, &[]);
    [RECORDING, "--end 1798906672 --read promql"]
        .map(|arguments| server.json(&format!("analyze {arguments}")))
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn each_naming_gives_the_heap_by_phase_and_a_limit_above_it() {
    for (naming, (_, area, _)) in NAMINGS.iter().enumerate() {
        for analysis in analyses(naming, [200.0, 480.0]) {
            let reports = container(&analysis, "reports");
            assert_between(reports, "jvm.heap_max_bytes", 200.0, 200.0);
            assert_between(reports, "jvm.steady.heap_peak_bytes", 60.0, 60.0);
            assert_between(reports, "jvm.startup.heap_peak_bytes", 60.0, 60.0);
            assert_between(reports, "jvm.steady.gc_ratio", 0.009, 0.011);
            // The ceiling, what is measured outside it (128Mi where nothing is), and 64Mi that no series counts.
            let limit = 200.0 + if area.is_empty() { 128.0 } else { 70.0 } + 64.0;
            assert_between(reports, "least_memory_limit_bytes", limit, limit);
            let checkout = container(&analysis, "checkout");
            assert!(
                has_finding(checkout, "jvm-heap-exceeds-limit")
                    && !has_finding(reports, "jvm-heap-exceeds-limit")
            );
            assert_between(checkout, "recommended.memory_limit_bytes", 512.0, 700.0);
        }
    }
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn a_heap_of_a_quarter_of_the_limit_is_the_default() {
    let [analysis, _] = analyses(0, [128.0, 300.0]);
    assert_eq!(
        ["reports", "checkout"]
            .map(|name| has_finding(container(&analysis, name), "jvm-heap-implicit")),
        [true, false]
    );
}

#[test]
fn a_jvm_with_no_series_keeps_its_limit() {
    assert_between(
        container(&bootfit("analyze --sample -o json").json(), "reports"),
        "recommended.memory_limit_bytes",
        512.0,
        512.0,
    );
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn pressure_shows_a_boot_slowed_with_no_limit() {
    // Every container waited as long as it ran.
    let data = store(|series| {
        let waiting = Series {
            name: "container_pressure_cpu_waiting_seconds_total".into(),
            ..series.clone()
        };
        (series.name == "container_cpu_usage_seconds_total")
            .then_some(waiting)
            .into_iter()
            .chain([series])
    });
    let analysis = Server::prometheus(&data, &[]).json(&format!("analyze {RECORDING}"));
    assert_eq!(
        ["reports", "checkout", "api-gateway"]
            .map(|name| has_finding(container(&analysis, name), "startup-cpu-pressure")),
        [true, false, false]
    );
    assert_between(
        container(&analysis, "reports"),
        "startup.cpu_pressure_ratio",
        0.3,
        1.0,
    );
}
