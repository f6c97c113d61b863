//! `backtest`, and boots by release.

use bootfit::backtest::peers;
use bootfit::model::finding::FindingId;
use bootfit::model::inventory::ExitReason;
use bootfit::model::quantity::GI;
use bootfit::source::snapshot::Snapshot;
use serde_json::Value;

use crate::support::scenario::*;
use crate::support::servers::{Data, FLEET_END, Server};
use crate::support::*;

const HALF: f64 = 4.0 * 3600.0;

fn strategy<'a>(result: &'a Value, name: &str) -> &'a Value {
    items(&result["strategies"])
        .iter()
        .find(|score| score["name"] == name)
        .unwrap()
}

fn replayed(spec: &str, runs: impl IntoIterator<Item = Run>) -> Value {
    bootfit_in(
        saved(shard(&[scenario(spec, runs)], Default::default())),
        "backtest --from data -o json",
    )
    .json()
}

fn each(result: &Value, field: &str) -> [Option<f64>; 4] {
    ["current", "bootfit", "krr", "vpa"].map(|name| strategy(result, name)[field].as_f64())
}

#[test]
fn no_later_data_reaches_the_advice() {
    let result = replayed(
        "1 - 2Gi 4Gi",
        [
            run(0.0, &[(HALF, 0.1, 500.0)]),
            run(HALF, &[(HALF, 0.9, 3000.0)]),
        ],
    );
    // Four hours at 100m and 500Mi × 1.1, under the limit of 4Gi, which stays. The later 900m is above that request.
    let ours = strategy(&result, "bootfit");
    assert_eq!(
        (
            number(ours, "cpu_request_core_hours"),
            number(ours, "memory_request_gib_hours")
        ),
        (Some(0.4), Some(2.1484))
    );
    assert_eq!(each(&result, "oom_kills"), [0.0, 0.0, 1.0, 1.0].map(Some));
    assert_eq!(
        each(&result, "hours_above_cpu_request"),
        [0.0, 4.0, 4.0, 4.0].map(Some)
    );
    assert_eq!(
        items(&result["strategies"])
            .iter()
            .map(|score| score["emulated"] == true)
            .collect::<Vec<_>>(),
        [false, false, true, true]
    );
}

#[test]
fn a_recorded_boot_kill_counts_against_any_limit_no_higher() {
    let boot = |at, length| run(at, &[(30.0, 1.0, 950.0), (length, 0.1, 300.0)]);
    let killed = Run {
        ready: None,
        exit: Some(ExitReason::OomKilled),
        ..run(HALF + 60.0, &[(20.0, 1.0, 500.0)])
    };
    let result = replayed(
        "1 - 1000Mi 1000Mi",
        [
            boot(0.0, HALF + 60.0),
            killed,
            boot(HALF + 90.0, HALF - 90.0),
        ],
    );
    assert_eq!(each(&result, "oom_kills")[..2], [Some(1.0), Some(0.0)]);
}

#[test]
fn too_little_to_replay_is_no_perfect_score() {
    let result = replayed("1 1 2Gi 4Gi", [run(0.0, &[(2.0 * HALF, 0.1, 500.0)])]);
    assert_eq!(each(&result, "throttled_starts"), [None; 4]);
    assert!(
        result["limits"][0]
            .as_str()
            .unwrap()
            .starts_with("No container started in the replay")
    );
    bootfit("backtest --sample --window 15m").fails(3, "too short to split");
}

#[test]
fn the_recordings_leak_counts_against_every_strategy_and_is_charted() {
    let folder = tempfile::tempdir().unwrap();
    let result = bootfit_in(&folder, "backtest --sample -o json --out out").json();
    let notifier = items(&result["workloads"])
        .iter()
        .find(|row| row["workload"] == "notifier")
        .unwrap();
    assert_eq!(each(notifier, "oom_kills"), [Some(1.0); 4]);
    assert!(
        strategy(&result, "bootfit")["throttled_starts"].as_u64()
            < strategy(&result, "current")["throttled_starts"].as_u64()
    );
    assert!(
        std::fs::read_to_string(folder.path().join("out/index.html"))
            .unwrap()
            .contains("<svg")
    );
}

#[test]
fn a_release_with_40_percent_more_boot_memory_is_flagged_and_noise_is_not() {
    let releases = |last: f64| {
        let peaks = [
            ("app:1", 500.0),
            ("app:1", 540.0),
            ("app:1", 470.0),
            ("app:2", last),
        ];
        let start = |(index, (image, peak)): (usize, (&'static str, f64))| Run {
            image,
            ..run(
                1800.0 * index as f64,
                &[(45.0, 1.0, peak), (1800.0, 0.1, 300.0)],
            )
        };
        scenario("1 - 1Gi 1Gi", peaks.into_iter().enumerate().map(start))
    };
    assert!(!releases(560.0).advice().has(FindingId::StartupRegression));
    let folder = saved(shard(&[releases(700.0)], Default::default()));
    assert_eq!(
        bootfit_in(&folder, "analyze --from data --fail-on warning").status,
        1
    );
    let text = bootfit_in(&folder, "explain test/app --from data")
        .ok()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        text.contains(
            "memory peak 700Mi against 500Mi (+40%). That leaves 324Mi under the 1Gi memory limit"
        ),
        "{text}"
    );
}

#[test]
#[ignore = "needs Prometheus and numpy"]
fn the_krr_emulation_gives_real_krrs_totals() {
    let data = Data::fleet("--seed 1 --workloads 200");
    let server = Server::prometheus(&data, &[]);
    bootfit_in(
        data.path(),
        &format!(
            "snapshot saved --end {FLEET_END} --prometheus {}",
            server.url()
        ),
    )
    .ok();
    let (mut cores, mut bytes) = (0.0, 0.0);
    let mut source = bootfit::source::Source::Snapshot(Box::new(
        Snapshot::open(&data.path().join("saved")).unwrap(),
    ));
    let add = |shard: bootfit::model::shard::Shard, _| {
        let workloads = bootfit::profile::profile(&shard, &Default::default(), false)?;
        let containers = workloads.iter().flat_map(|workload| {
            workload
                .containers
                .iter()
                .map(move |profile| (workload, profile))
        });
        let moments = bootfit::profile::usage::moments(&shard)?;
        for (workload, profile) in containers {
            let key = bootfit::model::profile::ContainerKey::new(
                &shard.namespace,
                &workload.owner,
                &profile.name,
            );
            let advised = peers::krr(&moments[&key], profile, workload).unwrap();
            cores += f64::from(workload.replicas) * advised.cpu_request_cores.unwrap();
            bytes += f64::from(workload.replicas) * advised.memory_request_bytes.unwrap();
        }
        Ok(())
    };
    source.read(&[], add).unwrap();
    println!("{cores:.1} cores and {:.0} GiB", bytes / GI);
    assert!((cores / 144.7 - 1.0).abs() <= 0.04 && (bytes / GI / 489.0 - 1.0).abs() <= 0.03);
}

#[test]
#[ignore = "needs Prometheus and numpy"]
fn bootfit_reserves_less_than_krr_with_no_more_kills() {
    for options in ["--seed 106 --high-water", "--seed 107"] {
        let data = Data::fleet(&format!("--workloads 48 {options}"));
        let result = Server::prometheus(&data, &[]).json(&format!("backtest --end {FLEET_END}"));
        let ([current, ours, krr, _], memory) = (
            each(&result, "oom_kills"),
            each(&result, "memory_request_gib_hours"),
        );
        assert!(
            ours <= krr && ours <= current && memory[1] <= memory[2].map(|krr| 0.85 * krr),
            "{}",
            result["strategies"]
        );
    }
}

#[test]
fn a_request_that_a_boot_does_not_fit_is_charged_for_it() {
    let life = |at| run(at, &[(60.0, 2.0, 500.0), (HALF, 0.05, 500.0)]);
    let result = replayed("2 - 2Gi 4Gi", [life(0.0), life(HALF)]);
    // 120 CPU-seconds take 40 minutes at 50m.
    assert_eq!(
        each(&result, "boots_past_budget"),
        [0.0, 0.0, 1.0, 1.0].map(Some)
    );
}

#[test]
fn the_advice_takes_the_autoscaler_as_it_was_at_the_split() {
    use bootfit::model::{inventory::HpaTarget, resources::Resource};
    let mut data = shard(
        &[scenario(
            "1 - 2Gi 4Gi",
            [run(0.0, &[(2.0 * HALF, 0.1, 500.0)])],
        )],
        Default::default(),
    );
    let then = HpaTarget {
        name: "app".into(),
        resource: Resource::Cpu,
        container: None,
        percent: 45.0,
    };
    data.workloads[0].earlier_targets = vec![(data.window.halves()[0].end, vec![then])];
    let result = bootfit_in(saved(data), "backtest --from data -o json").json();
    // 45% of one core is 90% of 500m.
    assert_eq!(strategy(&result, "bootfit")["cpu_request_cores"], 0.5);
}
