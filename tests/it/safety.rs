//! The rules that keep a running workload running, one simulated case for each kind of fault.

use bootfit::model::advice::Advice;
use bootfit::model::finding::FindingId::*;
use bootfit::model::inventory::{ExitReason, HpaTarget, Probes};
use bootfit::model::policy::{Bounds, LimitRange, Policy, Quota};
use bootfit::model::resources::Resource;
use bootfit::model::runtime::Runtime;
use bootfit::model::settings::Settings;
use bootfit::model::shard::Shard;

use crate::support::MI;
use crate::support::scenario::*;

const ROOMY: &str = "2 - 2Gi 4Gi";
const HOUR: f64 = 3600.0;
const DAY: f64 = 86400.0;

/// A boot of 120 CPU-seconds, then 50m and 400Mi.
fn heavy_boot() -> Run {
    run(0.0, &[(60.0, 2.0, 400.0), (2.0 * HOUR, 0.05, 400.0)])
}

fn changed(scenario: Scenario, change: impl FnOnce(&mut Shard)) -> Advice {
    let mut shard = shard(&[scenario], Policy::default());
    change(&mut shard);
    advise_on(shard, &Settings::default()).remove(0)
}

fn under(policy: Policy, scenario: Scenario) -> Advice {
    advise(&[scenario], policy, &Settings::default()).remove(0)
}

#[test]
fn the_boot_holds_the_request_and_two_phases_free_the_rest() {
    let advice = scenario(ROOMY, [heavy_boot()]).advice();
    assert_eq!(advice.recommended, Some(resources("400m - 440Mi 4Gi")));
    assert_eq!(
        (advice.busy_boot_seconds, advice.startup_probe_seconds),
        (Some(300.0), Some(375.0))
    );
    assert_eq!(advice.two_phase.unwrap().freed_cpu_cores, 0.35);
    assert!(advice.has(BootHoldsRequest));

    let mut settings = Settings::default();
    settings.sizing.boot_budget = 120.0;
    let hasty = advise(
        &[scenario(ROOMY, [heavy_boot()])],
        Policy::default(),
        &settings,
    )
    .remove(0);
    assert_eq!(hasty.outcome().cpu_request_cores, Some(1.0));
}

#[test]
fn a_boot_of_forty_minutes_is_a_boot_with_or_without_a_probe() {
    for ready in [2400.0, 1.0] {
        let life = Run {
            ready: Some(ready),
            ..run(0.0, &[(2400.0, 1.0, 100.0), (6.0 * HOUR, 0.1, 100.0)])
        };
        let seconds = scenario(ROOMY, [life])
            .advice()
            .startup
            .unwrap()
            .seconds
            .unwrap();
        assert!((2400.0..2415.0).contains(&seconds), "{seconds}");
    }
}

#[test]
fn usage_that_wanders_is_no_boot() {
    // Ten busy minutes in every four hours, the first of them at the start.
    let shape: Vec<_> = (0..6)
        .map(f64::from)
        .flat_map(|n| {
            [
                (4.0 * HOUR * n + 600.0, 0.8, 100.0),
                (4.0 * HOUR * (n + 1.0), 0.1, 100.0),
            ]
        })
        .collect();
    let seconds = scenario(ROOMY, [run(0.0, &shape)])
        .advice()
        .startup
        .unwrap()
        .seconds
        .unwrap();
    assert!(seconds <= 15.0, "{seconds}");
}

#[test]
fn a_limit_comes_down_only_where_that_frees_something_and_with_room_for_the_runtime() {
    let of = |image| {
        scenario(
            "100m - 1Gi 4Gi",
            [Run {
                image,
                ..run(0.0, &[(HOUR, 0.1, 400.0)])
            }],
        )
    };
    for (image, least) in [
        ("app:1", 1600.0),
        ("node:22", 800.0),
        ("dotnet/aspnet:9", 534.0),
        ("redis:7", 1600.0),
    ] {
        let advice = of(image).advice();
        assert_eq!(advice.least_memory_limit_bytes, Some(least * MI), "{image}");
        assert_eq!(advice.outcome().memory_limit_bytes, Some(4096.0 * MI));
    }
    let by_series = changed(of("app:1"), |shard| {
        shard.workloads[0].pods[0].containers[0].runtime = Some(Runtime::Go)
    });
    assert_eq!(by_series.least_memory_limit_bytes, Some(480.0 * MI));

    let short = Quota {
        name: "team".into(),
        hard: resources("- - - 5Gi"),
        ..Quota::default()
    };
    let advice = under(
        Policy {
            quotas: vec![short],
            ..Policy::default()
        },
        of("node:22"),
    );
    assert_eq!(advice.recommended, Some(resources("100m - 440Mi 800Mi")));
    let ratio = Bounds {
        max_ratio: Some(4.0),
        ..Bounds::new(Resource::Memory, false)
    };
    let limit_ranges = vec![LimitRange {
        name: "ratio".into(),
        bounds: vec![ratio],
    }];
    let advice = under(
        Policy {
            limit_ranges,
            ..Policy::default()
        },
        of("node:22"),
    );
    assert_eq!(advice.recommended, Some(resources("100m - 440Mi 1760Mi")));
}

#[test]
fn the_least_limit_grows_with_the_swing_above_the_median() {
    let life = run(
        0.0,
        &[
            (2.0 * HOUR, 0.1, 200.0),
            (2.0 * HOUR + 60.0, 0.1, 500.0),
            (3.0 * HOUR, 0.1, 200.0),
        ],
    );
    assert_eq!(
        scenario(ROOMY, [life])
            .tight_advice()
            .outcome()
            .memory_limit_bytes,
        Some(500.0 * 2.5 * MI)
    );
}

#[test]
fn a_runtime_that_fills_its_limit_earns_no_raise() {
    let full = || scenario("100m - 1Gi 1Gi", [run(0.0, &[(HOUR, 0.1, 920.0)])]);
    assert_eq!(
        full().advice().outcome().memory_limit_bytes,
        Some(1104.0 * MI)
    );
    let told = changed(full(), |shard| {
        shard.workloads[0].pods[0].containers[0].fills_limit = true
    });
    assert_eq!(told.outcome().memory_limit_bytes, Some(1024.0 * MI));

    let lives = [
        run(0.0, &[(HOUR, 0.1, 720.0)]),
        run(HOUR, &[(HOUR, 0.1, 920.0)]),
    ];
    let followed = changed(scenario("100m - 1Gi 1Gi", lives), |shard| {
        shard.workloads[0].pods[0].containers[0].specs[0].1 = resources("100m - 800Mi 800Mi");
    });
    assert_eq!(followed.outcome().memory_limit_bytes, Some(1024.0 * MI));
}

#[test]
fn repeated_exits_stop_reductions_and_are_named() {
    let life = |n: u32| Run {
        exit: (n < 3).then_some(ExitReason::Failed),
        ..run(HOUR * f64::from(n), &[(HOUR, 0.1, 100.0)])
    };
    let advice = changed(scenario(ROOMY, (0..4).map(life)), |shard| {
        shard.workloads[0].pods[0].containers[0].probes = Some(Probes {
            can_kill: true,
            have_failed: true,
        });
    });
    assert_eq!(advice.recommended, Some(resources(ROOMY)));
    let finding = advice
        .findings
        .iter()
        .find(|finding| finding.id == Restarting)
        .unwrap();
    assert!(
        finding.message.contains("3 times") && finding.message.contains("probe fails"),
        "{finding:?}"
    );

    let stuck = changed(scenario(ROOMY, [heavy_boot()]), |shard| {
        shard.workloads[0].stuck = true
    });
    assert!(stuck.has(RolloutStuck) && stuck.recommended == Some(resources(ROOMY)));
}

#[test]
fn an_eviction_or_a_steady_kill_raises_the_request_to_the_last_use() {
    let spike = run(0.0, &[(DAY, 0.1, 100.0), (DAY + 60.0, 0.1, 900.0)]);
    let after = run(DAY + 100.0, &[(HOUR, 0.1, 100.0)]);
    let evicted = changed(
        scenario("1 - 512Mi 2Gi", [spike.clone(), after.clone()]),
        |shard| shard.workloads[0].pods[0].evicted = true,
    );
    assert!(evicted.has(Evicted));
    assert_eq!(evicted.recommended, Some(resources("1 - 900Mi 2Gi")));

    let killed = scenario(
        "1 - 512Mi 1Gi",
        [
            Run {
                exit: Some(ExitReason::OomKilled),
                ..spike
            },
            after,
        ],
    )
    .advice();
    assert_eq!(killed.recommended, Some(resources("100m - 900Mi 1280Mi")));
}

#[test]
fn shared_memory_raises_a_limit_and_so_does_what_only_the_pod_shows() {
    let shared = Run {
        decorate: |row| (row.rss, row.shared) = (Some(200.0 * MI), Some(800.0 * MI)),
        ..run(0.0, &[(HOUR, 0.1, 1000.0)])
    };
    assert_eq!(
        scenario("100m - 512Mi 1Gi", [shared]).advice().recommended,
        Some(resources("100m - 1100Mi 1200Mi"))
    );

    let advice = changed(
        scenario("100m - 512Mi 1Gi", [run(0.0, &[(HOUR, 0.1, 200.0)])]),
        |shard| {
            shard.workloads[0].pods[0].containers[0].left_in_pod = Some(800.0 * MI);
        },
    );
    assert_eq!(advice.recommended, Some(resources("100m - 1100Mi 1200Mi")));
}

#[test]
fn no_replica_is_averaged_away_and_a_daemon_set_has_one_phase() {
    let agent = |n| {
        let (cores, mi) = if n == 0 { (0.6, 900.0) } else { (0.1, 150.0) };
        run(0.0, &[(60.0, 2.0, mi), (1.1 * DAY, cores, mi)])
    };
    let advice = Scenario {
        kind: "DaemonSet",
        ..scenario(ROOMY, (0..24).map(agent))
    }
    .advice();
    assert_eq!(
        (advice.recommended, advice.two_phase),
        (Some(resources("600m - 900Mi 4Gi")), None)
    );
    assert!(advice.has(UnevenReplicas));

    let hungry = Scenario {
        kind: "DaemonSet",
        ..scenario("100m - 256Mi 4Gi", [run(0.0, &[(HOUR, 0.1, 1700.0)])])
    };
    let advice = changed(hungry, |shard| {
        shard.workloads[0].pods[0].node_size = resources("2 - 1400Mi -")
    });
    assert_eq!(advice.outcome().memory_request_bytes, Some(700.0 * MI));
}

#[test]
fn boots_that_trip_an_autoscaler_are_named() {
    let hpa_targets = vec![HpaTarget {
        name: "app".into(),
        resource: Resource::Cpu,
        container: None,
        percent: 80.0,
    }];
    let trips = |spec| {
        Scenario {
            hpa_targets: hpa_targets.clone(),
            ..scenario(spec, [heavy_boot()])
        }
        .advice()
        .has(BootTripsHpa)
    };
    assert_eq!(
        [trips("100m - 1Gi 2Gi"), trips("4 - 1Gi 2Gi")],
        [true, false]
    );
}

#[test]
fn a_guaranteed_pod_keeps_whole_cores_and_reserves_no_more_for_a_slow_boot() {
    let pinned = scenario(
        "4 4 1Gi 1Gi",
        [run(0.0, &[(15.0, 2.0, 100.0), (HOUR, 1.1, 100.0)])],
    )
    .advice();
    assert_eq!(pinned.outcome().cpu_limit_cores, Some(3.0));
    let boot = |seconds| {
        scenario(
            "500m 500m 1Gi 1Gi",
            [run(
                0.0,
                &[(seconds, 0.5, 100.0), (2.0 * HOUR, 0.05, 100.0)],
            )],
        )
        .advice()
    };
    // 300 CPU-seconds, and a tenth for so long a boot, miss even the longest budget, of 480 s.
    assert_eq!(
        [60.0, 600.0].map(|seconds| boot(seconds).outcome().cpu_limit_cores),
        [Some(0.5), Some(0.688)]
    );
}

#[test]
fn a_new_template_is_a_new_revision_and_a_name_used_again_starts_afresh() {
    let lives = |first, second| {
        [
            run(0.0, &[(2.0 * DAY, 0.1, first)]),
            run(2.0 * DAY + 60.0, &[(HOUR, 0.1, second)]),
        ]
    };
    let heavier = changed(scenario(ROOMY, lives(300.0, 900.0)), |shard| {
        shard.workloads[0]
            .pods
            .iter_mut()
            .for_each(|pod| pod.revision = Some(pod.name.clone()));
    });
    assert_eq!(heavier.outcome().memory_request_bytes, Some(990.0 * MI));
    let again = changed(scenario(ROOMY, lives(900.0, 300.0)), |shard| {
        shard.workloads[0].created = Some(shard.workloads[0].pods[1].created)
    });
    assert_eq!(again.outcome().memory_request_bytes, Some(330.0 * MI));
}

#[test]
fn whether_growth_is_a_leak_does_not_depend_on_the_pods_age() {
    for (growth, leaks) in [(0.08, false), (0.6, true)] {
        for age in [0.0, 90.0 * DAY] {
            let shape: Vec<_> = (1..=96)
                .map(f64::from)
                .map(|hour| (hour * HOUR, 0.1, 1000.0 * (1.0 + growth * hour / 96.0)))
                .collect();
            let advice = changed(scenario(ROOMY, [run(0.0, &shape)]), |shard| {
                let life = &mut shard.workloads[0].pods[0].containers[0].lives[0];
                life.start = life.start.map(|start| start - age);
            });
            assert_eq!(advice.leak.is_some(), leaks, "{growth} at {age}");
        }
    }
}

#[test]
fn zeros_are_unknown_and_an_impossible_sample_is_dropped() {
    assert_eq!(
        scenario(ROOMY, [run(0.0, &[(HOUR, 0.0, 0.0)])])
            .advice()
            .recommended,
        None
    );
    let spoilt = run(
        0.0,
        &[
            (HOUR, 0.1, 300.0),
            (HOUR + 15.0, 0.1, 200.0 * 1024.0),
            (2.0 * HOUR, 0.1, 300.0),
        ],
    );
    assert_eq!(
        scenario("100m - 512Mi 1Gi", [spoilt]).advice().recommended,
        Some(resources("100m - 330Mi 1Gi"))
    );
}
