//! Shapes that neither the recording nor the fleet has. Each row is `(until age, cores, Mi)`.

use bootfit::model::advice::{Advice, Confidence};
use bootfit::model::finding::FindingId::*;
use bootfit::model::inventory::{ExitReason, HpaTarget};
use bootfit::model::policy::{Bounds, LimitRange, Policy, Quota};
use bootfit::model::profile::Basis;
use bootfit::model::resources::Resource;
use bootfit::model::settings::{QosChoice, Settings, Sizing};
use bootfit::policy::admission::{PodShape, admit};
use proptest::prelude::*;

use crate::support::MI;
use crate::support::scenario::*;

const ROOMY: &str = "1 - 2Gi 4Gi";
const DAY: f64 = 86400.0;

fn boot_seconds(advice: &Advice) -> f64 {
    advice.startup.unwrap().seconds.unwrap()
}

fn with(sizing: Sizing) -> Settings {
    Settings {
        sizing,
        ..Settings::default()
    }
}

#[test]
fn a_boot_in_two_bursts_includes_the_pause() {
    let shape = [
        (30.0, 2.0, 300.0),
        (120.0, 0.1, 300.0),
        (180.0, 1.5, 300.0),
        (3600.0, 0.1, 300.0),
    ];
    let advice = scenario(ROOMY, [run(0.0, &shape)]).advice();
    assert_eq!(boot_seconds(&advice), 180.0);
    assert_eq!(
        advice.startup.unwrap().cpu_seconds,
        Some(30.0 * 2.0 + 90.0 * 0.1 + 60.0 * 1.5)
    );
    // 159 CPU-seconds, and a tenth more for a long boot, in twice the boot's 180 s, and 300Mi × 1.1.
    assert_eq!(advice.recommended, Some(resources("486m - 330Mi 4Gi")));
}

#[test]
fn warm_up_long_past_ready_is_startup() {
    let shape = [
        (15.0, 2.0, 300.0),
        (600.0, 0.4, 300.0),
        (3600.0, 0.1, 300.0),
    ];
    let advice = scenario(
        ROOMY,
        [Run {
            ready: Some(10.0),
            ..run(0.0, &shape)
        }],
    )
    .advice();
    assert_eq!(
        (boot_seconds(&advice), advice.startup.unwrap().ready_seconds),
        (600.0, Some(10.0))
    );
    assert_eq!(advice.steady.unwrap().cpu_p95_cores, Some(0.1));
}

#[test]
fn a_recurring_burst_is_steady_state() {
    let every_four_minutes = (1..15).flat_map(|cycle| {
        [
            (240.0 * f64::from(cycle), 0.1, 300.0),
            (240.0 * f64::from(cycle) + 60.0, 1.0, 300.0),
        ]
    });
    let shape: Vec<_> = [(30.0, 1.0, 300.0)]
        .into_iter()
        .chain(every_four_minutes)
        .collect();
    let advice = scenario(ROOMY, [run(0.0, &shape)]).advice();
    assert_eq!(boot_seconds(&advice), 30.0);
    assert_eq!(advice.recommended.unwrap().cpu_request_cores, Some(1.0));
}

#[test]
fn memory_that_loads_without_a_cpu_burst_is_startup() {
    let shape = [
        (15.0, 0.1, 200.0),
        (30.0, 0.1, 400.0),
        (45.0, 0.1, 600.0),
        (60.0, 0.1, 800.0),
        (3600.0, 0.1, 1000.0),
    ];
    assert_eq!(
        boot_seconds(&scenario(ROOMY, [run(0.0, &shape)]).advice()),
        67.5
    );
}

#[test]
fn a_flat_service_gets_no_invented_boot() {
    let advice = scenario(ROOMY, [run(0.0, &[(3600.0, 0.2, 100.0)])]).advice();
    assert_eq!((boot_seconds(&advice), advice.two_phase), (1.0, None));
}

#[test]
fn a_crash_loop_still_going_is_raised_once_and_never_shrunk() {
    let dies = |at| Run {
        ready: None,
        exit: Some(ExitReason::OomKilled),
        ..run(at, &[(20.0, 0.01, 30.0)])
    };
    let advice = scenario(
        "500m - 512Mi 800Mi",
        [0.0, 40.0, 100.0, 220.0, 400.0, 720.0].map(dies),
    )
    .advice();
    assert_eq!(
        (advice.steady, advice.startup.unwrap().oom_kills),
        (None, Some(6))
    );
    assert_eq!(advice.recommended, Some(resources("500m - 512Mi 1600Mi")));
    assert_eq!(
        (advice.startup.unwrap().seconds, advice.busy_boot_seconds),
        (None, None)
    );
    assert!(
        advice.has(StartupOom) && advice.has(CrashLoop) && advice.confidence == Confidence::Low
    );
}

#[test]
fn a_crash_loop_with_no_probe_has_no_steady_state_either() {
    let dies = |at| Run {
        exit: Some(ExitReason::Failed),
        ..run(at, &[(200.0, 0.01, 30.0)])
    };
    let advice = scenario(
        ROOMY,
        [
            dies(0.0),
            dies(300.0),
            dies(600.0),
            run(900.0, &[(150.0, 0.01, 30.0)]),
        ],
    )
    .advice();
    assert_eq!((advice.steady, advice.recommended), (None, None));
}

#[test]
fn a_release_that_crashes_keeps_the_old_ones_figures_from_shrinking_it() {
    let dies = |at| Run {
        image: "app:2",
        ready: None,
        exit: Some(ExitReason::Failed),
        ..run(at, &[(30.0, 0.01, 30.0)])
    };
    let advice = scenario(
        ROOMY,
        [
            run(0.0, &[(3600.0, 0.1, 100.0)]),
            dies(3600.0),
            dies(3700.0),
        ],
    )
    .advice();
    assert_eq!(advice.recommended, Some(resources(ROOMY)));
}

#[test]
fn a_boot_before_the_window_is_covered_by_the_high_water_mark() {
    let before = run(-600.0, &[(30.0, 2.0, 1000.0), (4200.0, 0.1, 200.0)]);
    let marked = scenario(ROOMY, [before.clone()]).tight_advice();
    assert_eq!(
        (marked.starts, marked.startup, marked.has(NoStartSeen)),
        (0, None, true)
    );
    assert_eq!(marked.recommended, Some(resources("500m - 220Mi 1200Mi")));

    let unmarked = scenario(
        ROOMY,
        [Run {
            hidden_peak: None,
            ..before
        }],
    )
    .tight_advice();
    assert_eq!(unmarked.recommended, Some(resources("500m - 220Mi 4Gi")));
    assert!(unmarked.has(MemoryLimitKept));
}

#[test]
fn a_first_limit_without_the_mark_is_wide_and_low_confidence() {
    let advice = scenario(
        "100m - 100Mi -",
        [Run {
            hidden_peak: None,
            ..run(0.0, &[(2.0 * DAY, 0.1, 400.0)])
        }],
    )
    .advice();
    assert_eq!(
        (
            advice.recommended.unwrap().memory_limit_bytes,
            advice.confidence
        ),
        // An unknown program may use only a quarter of it.
        (Some(1600.0 * MI), Confidence::Low)
    );
}

#[test]
fn page_cache_alone_raises_no_limit() {
    let full_of_cache = Run {
        hidden_peak: Some(1024.0),
        decorate: |row| row.rss = Some(200.0 * MI),
        ..run(0.0, &[(3600.0, 0.1, 1000.0)])
    };
    let advice = scenario("100m - 512Mi 1Gi", [full_of_cache]).advice();
    assert_eq!(advice.recommended, Some(resources("100m - 512Mi 1Gi")));
}

#[test]
fn memory_that_fills_up_and_stays_is_no_leak() {
    let climb = |ceiling: f64| {
        (1..=240)
            .map(|minute| {
                (
                    60.0 * f64::from(minute),
                    0.1,
                    (200.0 + f64::from(minute)).min(ceiling),
                )
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        scenario(ROOMY, [run(0.0, &climb(330.0))]).advice().leak,
        None
    );
    let leak = scenario(ROOMY, [run(0.0, &climb(4000.0))])
        .advice()
        .leak
        .unwrap();
    assert_eq!((leak.bytes_per_second * 60.0 / MI * 100.0).round(), 100.0);
}

#[test]
fn a_job_is_sized_from_its_runs_and_keeps_its_limit() {
    let runs = [0.0, 600.0, 1200.0].map(|at| Run {
        exit: Some(ExitReason::Completed),
        ..run(at, &[(30.0, 0.9, 100.0), (90.0, 0.3, 200.0)])
    });
    let advice = Scenario {
        kind: "CronJob",
        ..scenario(ROOMY, runs)
    }
    .advice();
    // The busy minute's (30 × 0.9 + 30 × 0.3) ÷ 60, and not the whole run's 500m; and 200Mi × 1.1.
    assert_eq!(
        (advice.steady, advice.recommended),
        (None, Some(resources("600m - 220Mi 4Gi")))
    );
}

#[test]
fn guaranteed_stays_guaranteed_unless_configured() {
    let pod = [scenario(
        "4 4 2Gi 2Gi",
        [run(
            0.0,
            &[(15.0, 1.0, 500.0), (30.0, 1.0, 400.0), (3600.0, 0.1, 400.0)],
        )],
    )];
    let advised = |qos| {
        advise(
            &pod,
            Policy::default(),
            &with(Sizing {
                qos,
                usable_share: Some(1.0),
                ..Sizing::default()
            }),
        )
        .remove(0)
        .recommended
    };
    // 30 CPU-seconds ÷ 15 s, and 500Mi × 1.2.
    assert_eq!(advised(QosChoice::Keep), Some(resources("2 2 600Mi 600Mi")));
    assert_eq!(
        advised(QosChoice::Burstable),
        Some(resources("100m - 440Mi 2Gi"))
    );
}

#[test]
fn a_startup_setting_replaces_detection() {
    let pod = [scenario(
        ROOMY,
        [run(0.0, &[(30.0, 1.0, 100.0), (3600.0, 0.1, 100.0)])],
    )];
    let advice = advise(
        &pod,
        Policy::default(),
        &with(Sizing {
            startup: Some(90.0),
            ..Sizing::default()
        }),
    )
    .remove(0);
    assert_eq!(
        (boot_seconds(&advice), advice.startup.unwrap().cpu_seconds),
        (90.0, Some(36.0))
    );
}

#[test]
fn a_heavier_release_counts_at_once_and_a_lighter_one_after_a_week() {
    let release = |image, at: f64, length, mi| Run {
        image,
        ..run(at, &[(length, 0.1, mi)])
    };
    let request = |runs: Vec<Run>| {
        let advice = scenario(ROOMY, runs).advice();
        (
            advice.basis,
            advice.recommended.unwrap().memory_request_bytes.unwrap() / MI,
        )
    };
    let old = release("app:1", 0.0, DAY, 500.0);
    let new = |length: f64, mi| {
        (0..3).map(move |index| release("app:2", DAY + f64::from(index) * length, length, mi))
    };
    assert_eq!(
        request(
            [old.clone()]
                .into_iter()
                .chain(new(300.0, 1000.0))
                .collect()
        ),
        (Basis::HeavierCurrentRelease, 1100.0)
    );
    assert_eq!(
        request([old.clone()].into_iter().chain(new(DAY, 100.0)).collect()),
        (Basis::AllReleases, 550.0)
    );
    assert_eq!(
        request([old].into_iter().chain(new(2.5 * DAY, 100.0)).collect()),
        (Basis::LighterCurrentRelease, 110.0)
    );
}

#[test]
fn a_new_request_retunes_the_hpa() {
    let hpa_targets = vec![HpaTarget {
        name: "app".into(),
        resource: Resource::Cpu,
        container: None,
        percent: 70.0,
    }];
    let advice = Scenario {
        hpa_targets,
        ..scenario(ROOMY, [run(0.0, &[(3600.0, 0.25, 100.0)])])
    }
    .advice();
    assert_eq!(
        (advice.hpa[0].recommended_percent, advice.has(HpaRetune)),
        // The request stops at 778m, where 700m is under 90% of it.
        (89.0, true)
    );
    assert_eq!(advice.outcome().cpu_request_cores, Some(0.778));
    assert!(advice.has(HpaHoldsRequest));
}

#[test]
fn quota_headroom_goes_to_the_slowest_boot_first() {
    let throttled = |name: &str, seconds| Scenario {
        name: name.into(),
        ..scenario(
            "100m 500m 1Gi 1Gi",
            [run(0.0, &[(seconds, 0.5, 100.0), (3600.0, 0.1, 100.0)])],
        )
    };
    let quota = Quota {
        name: "cpu".into(),
        hard: resources("- 4700m - -"),
        ..Quota::default()
    };
    let advised = advise(
        &[throttled("quick", 60.0), throttled("slow", 120.0)],
        Policy {
            quotas: vec![quota],
            ..Policy::default()
        },
        &Settings::default(),
    );
    // Both want four times 500m. The slow one takes 2 at rest and 2 more while it surges, which leaves 700m.
    assert_eq!(
        [0, 1].map(|index| advised[index].recommended.unwrap().cpu_limit_cores),
        [Some(0.7), Some(2.0)]
    );
    assert_eq!(
        [0, 1].map(|index| advised[index].has(QuotaRolloutHeadroom)),
        [true, false]
    );
}

#[test]
fn limits_leave_the_autoscalers_target_in_reach() {
    let target = |resource| {
        vec![HpaTarget {
            name: "app".into(),
            resource,
            container: None,
            percent: 60.0,
        }]
    };
    let idle = |spec, resource| {
        Scenario {
            hpa_targets: target(resource),
            ..scenario(spec, [run(0.0, &[(3600.0, 0.1, 100.0)])])
        }
        .tight_advice()
    };
    // 60% of the old request, × 1.25.
    assert_eq!(
        idle(ROOMY, Resource::Memory).recommended,
        Some(resources("100m - 110Mi 1536Mi"))
    );
    let guaranteed = idle("2400m 2400m 1Gi 1Gi", Resource::Cpu);
    assert_eq!(
        (
            guaranteed.recommended,
            guaranteed.hpa[0].recommended_percent
        ),
        (Some(resources("1800m 1800m 164Mi 164Mi")), 80.0)
    );
}

#[test]
fn nothing_is_lowered_for_a_release_that_is_still_booting_or_never_ready() {
    let week = run(0.0, &[(6.0 * DAY, 0.1, 300.0)]);
    let new = |ready, seconds| Run {
        image: "app:2",
        ready,
        ..run(6.0 * DAY, &[(seconds, 0.1, 300.0)])
    };
    for (runs, is_stuck) in [
        (vec![week.clone(), new(None, 200.0)], false),
        (
            vec![Run {
                ready: None,
                ..week.clone()
            }],
            true,
        ),
    ] {
        let advice = scenario(ROOMY, runs).advice();
        assert_eq!(
            (
                advice.recommended,
                advice.confidence,
                advice.has(NeverReady)
            ),
            (Some(resources(ROOMY)), Confidence::Low, is_stuck)
        );
    }
    let confidence = |seconds| {
        scenario(ROOMY, [week.clone(), new(Some(1.0), seconds)])
            .advice()
            .confidence
    };
    assert_eq!(
        [900.0, 7200.0].map(confidence),
        [Confidence::Low, Confidence::High]
    );
}

#[test]
fn a_leak_shows_through_noise_and_in_a_new_release_and_growth_keeps_the_limit() {
    let life = |at, hours: u32, mi: &dyn Fn(f64) -> f64| {
        let ages = (1..=6 * hours).map(|step| 600.0 * f64::from(step));
        run(
            at,
            &ages
                .map(|age| (age, 0.1, mi(age / 3600.0)))
                .collect::<Vec<_>>(),
        )
    };
    let daily = |hour: f64| 400.0 + 80.0 * (hour / 24.0 * std::f64::consts::TAU).sin();
    let new_release = Run {
        image: "app:2",
        ..life(DAY, 3, &|hour| 300.0 + 100.0 * hour)
    };
    for (runs, leaks, keeps_its_limit) in [
        (
            vec![life(0.0, 168, &|hour| daily(hour) + 2.5 * hour)],
            true,
            true,
        ),
        (vec![life(0.0, 168, &daily)], false, false),
        (
            vec![life(0.0, 168, &|hour| {
                if hour < 120.0 { 400.0 } else { 800.0 }
            })],
            false,
            true,
        ),
        (
            vec![life(0.0, 24, &|_| 300.0), new_release.clone()],
            true,
            true,
        ),
        (
            vec![
                life(0.0, 24, &|hour| if hour < 12.0 { 650.0 } else { 300.0 }),
                new_release,
            ],
            false,
            false,
        ),
        (vec![life(0.0, 10, &|hour| 400.0 + 8.0 * hour)], false, true),
    ] {
        let advice = scenario(ROOMY, runs).tight_advice();
        assert_eq!(
            (advice.has(MemoryLeak), advice.has(MemoryLimitKept)),
            (leaks, keeps_its_limit)
        );
    }
}

#[test]
fn pods_that_run_to_their_end_are_jobs_whoever_owns_them() {
    let once = Run {
        exit: Some(ExitReason::Completed),
        ..run(0.0, &[(900.0, 0.5, 200.0)])
    };
    let advice = Scenario {
        kind: "PyTorchJob",
        ..scenario(ROOMY, [once.clone()])
    }
    .advice();
    let serving = || run(0.0, &[(3600.0, 0.5, 200.0)]);
    assert!(
        !Scenario {
            kind: "Broker",
            ..scenario(ROOMY, [serving(), serving(), once])
        }
        .advice()
        .one_phase
    );
    assert_eq!(
        (advice.one_phase, advice.recommended),
        (true, Some(resources("500m - 220Mi 4Gi")))
    );
}

#[test]
fn a_guaranteed_pod_gets_no_cpu_that_its_boot_does_not_wait_for_or_that_no_node_has() {
    let free = scenario(
        "4 4 1Gi 1Gi",
        [run(0.0, &[(300.0, 1.5, 100.0), (3600.0, 0.1, 100.0)])],
    )
    .advice();
    assert_eq!(free.recommended.unwrap().cpu_limit_cores, Some(4.0));

    let mut busy = shard(
        &[scenario(
            "40 40 1Gi 1Gi",
            [run(0.0, &[(3600.0, 40.0, 100.0)])],
        )],
        Policy::default(),
    );
    busy.namespace.largest_node = resources("60 - 256Gi -");
    let analysis = crate::support::bootfit_in(saved(busy), "analyze --from data -o json").json();
    assert_eq!(
        analysis["containers"][0]["recommended"]["cpu_request_cores"],
        54.0
    );
}

proptest! {
    #![proptest_config(crate::support::seeded(40))]

    #[test]
    fn advice_is_admitted_and_holds_the_peak(
        boot in (1u32..20, 0.05f64..1.0, 50.0f64..900.0), steady in (0.0f64..0.5, 20.0f64..800.0),
        min in 0.0f64..0.2, ratio in prop::option::of(2u32..20), marked: bool,
    ) {
        let shape = [(15.0 * f64::from(boot.0), boot.1, boot.2), (1200.0, steady.0, steady.1)];
        let bounds = Bounds { min: Some(Resource::Cpu.round_up(min)), max: Some(2.0), max_ratio: ratio.map(f64::from), ..Bounds::new(Resource::Cpu, false) };
        let policy = Policy { limit_ranges: vec![LimitRange { name: "range".into(), bounds: vec![bounds] }], ..Policy::default() };
        let pod = scenario("500m 1 512Mi 1Gi", [Run { hidden_peak: marked.then_some(0.0), ..run(0.0, &shape) }]);
        let advice = advise(&[pod], policy.clone(), &Settings::default()).remove(0);
        let advised = advice.recommended.unwrap();
        prop_assert_eq!(admit(&policy, &PodShape::of([(advice.role, advised)])).map(|pod| pod.containers[0].1), Ok(advised));
        prop_assert!(advised.memory_limit_bytes.unwrap() >= 1.19 * boot.2.max(steady.1) * MI);
        prop_assert!(advised.cpu_limit_cores >= Some(1.0) && (marked || advised.memory_limit_bytes >= Some(1024.0 * MI)));
    }
}

#[test]
fn a_first_limit_for_a_guaranteed_pod_covers_the_steady_peak() {
    let mut settings = Settings::default();
    settings.sizing.qos = bootfit::model::settings::QosChoice::Guaranteed;
    settings.sizing.jvm = Some(true);
    let life = run(
        10.0,
        &[
            (30.0, 1.0, 40.0),
            (2400.0, 0.05, 40.0),
            (2430.0, 0.05, 192.0),
            (7200.0, 0.05, 40.0),
        ],
    );
    let advice = advise(
        &[scenario("100m - 64Mi -", [life])],
        Policy::default(),
        &settings,
    )
    .remove(0);
    assert!(advice.outcome().is_guaranteed());
    assert!(advice.outcome().memory_limit_bytes.unwrap() >= 1.2 * 192.0 * MI);
}
