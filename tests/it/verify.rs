//! `verify`, the advice to undo harm, and `patch --revert`.

use bootfit::model::inventory::{ExitReason, HpaTarget, Pod, Workload};
use bootfit::model::resources::Resource;
use bootfit::model::shard::Shard;
use serde_json::{Value, json};

use crate::support::scenario::*;
use crate::support::servers::{Data, Server};
use crate::support::tree::*;
use crate::support::*;

const OLD: &str = "500m - 1Gi 2Gi";
const NEW: &str = "100m - 256Mi 300Mi";
const HOUR: f64 = 3600.0;
/// What a thin allow-list keeps.
const THIN: &str = "container_cpu_usage_seconds_total|container_cpu_cfs_(throttled_)?periods_total|container_memory_working_set_bytes|\
    kube_pod_owner|kube_replicaset_owner|kube_pod_info|kube_pod_container_resource_(requests|limits)|\
    kube_pod_container_status_(restarts_total|last_terminated_reason)";

fn healthy(at: f64, seconds: f64) -> Run {
    run(at, &[(30.0, 0.5, 250.0), (seconds, 0.05, 200.0)])
}

fn dying(at: f64, reason: ExitReason) -> impl Iterator<Item = Run> {
    (0..3).map(move |attempt| Run {
        exit: Some(reason),
        ready: None,
        ..run(at + 60.0 * f64::from(attempt), &[(45.0, 0.5, 290.0)])
    })
}

/// A container whose pods get `new` from the second on. `adjust` has the last word.
fn changed(
    runs: impl IntoIterator<Item = Run>,
    new: &str,
    adjust: impl FnOnce(&mut Workload),
) -> Shard {
    let mut shard = shard(&[scenario(OLD, runs)], Default::default());
    for pod in &mut shard.workloads[0].pods[1..] {
        pod.containers[0].specs[0].1 = resources(new);
    }
    adjust(&mut shard.workloads[0]);
    shard
}

fn crashing(adjust: impl FnOnce(&mut Workload)) -> Shard {
    changed(
        [healthy(0.0, 2.0 * HOUR)]
            .into_iter()
            .chain(dying(2.0 * HOUR - 200.0, ExitReason::Failed)),
        NEW,
        adjust,
    )
}

/// The exit status, and the changes.
fn verified(shard: Shard, flags: &str) -> (i32, Value) {
    let ran = bootfit_in(saved(shard), &format!("verify --from data -o json {flags}"));
    (
        ran.status,
        serde_json::from_str::<Value>(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))["changes"]
            .take(),
    )
}

#[track_caller]
fn assert_verdict(shard: Shard, verdict: &str, words: &str) -> Value {
    let (status, mut changes) = verified(shard, "");
    assert!(
        items(&changes).len() == 1
            && changes[0]["verdict"] == verdict
            && changes[0]["reasons"].to_string().contains(words),
        "{changes:#}"
    );
    assert_eq!(status, i32::from(verdict == "worse"));
    changes[0].take()
}

#[test]
fn a_quiet_change_is_too_early_and_then_fine() {
    let early = assert_verdict(
        changed([healthy(0.0, HOUR), healthy(HOUR, 900.0)], NEW, |_| {}),
        "too-early",
        "ask again at",
    );
    assert_eq!(
        early["ask_again"].as_f64().unwrap() - early["time"].as_f64().unwrap(),
        HOUR
    );
    let fine = assert_verdict(
        changed([healthy(0.0, HOUR), healthy(HOUR, 1.5 * HOUR)], NEW, |_| {}),
        "fine",
        "no trouble",
    );
    assert_eq!(
        (&fine["freed_cpu_cores"], &fine["freed_memory_bytes"]),
        (&json!(0.4), &json!(768 << 20))
    );
}

#[test]
fn a_rollout_that_cannot_finish_is_worse_while_the_old_pod_serves() {
    assert_verdict(crashing(|_| {}), "worse", "1 of 1 new pod did not come up");
    let pending = |workload: &mut Workload| {
        let pod = &mut workload.pods[1];
        (pod.scheduled, pod.containers[0].lives) = (false, Vec::new());
    };
    assert_verdict(
        changed(
            [healthy(0.0, 2.0 * HOUR), healthy(HOUR, HOUR)],
            "64 - 1Gi 2Gi",
            pending,
        ),
        "worse",
        "found no node",
    );
    let (since, shard) = ("--since 100s", crashing(|_| {}));
    assert_eq!(verified(shard, since), (0, json!([])));
}

#[test]
fn another_image_leaves_the_cause_open_and_nothing_is_undone() {
    let with_image = || {
        crashing(|workload| {
            workload.pods[1].containers[0]
                .lives
                .iter_mut()
                .for_each(|life| life.image = Some("app:2".into()))
        })
    };
    assert_verdict(with_image(), "worse", "the image changed too, to app:2");
    assert_eq!(
        advise_on(with_image(), &Default::default())[0].harmful_change,
        None
    );
}

#[test]
fn trouble_that_was_there_before_is_not_fixed_or_is_mended() {
    // The lives after the third are a new pod's.
    let split = |workload: &mut Workload| {
        let mut new = Pod {
            name: "new".into(),
            ..workload.pods[0].clone()
        };
        new.containers[0].lives = workload.pods[0].containers[0].lives.split_off(3);
        new.created = new.containers[0].lives[0].began();
        (new.active.start, workload.pods[0].active.end) = (new.created, new.created);
        new.containers[0].specs = vec![(new.created, resources("500m - 1Gi 3Gi"))];
        workload.pods.push(new);
    };
    let killed = |at| dying(at, ExitReason::OomKilled);
    assert_verdict(
        changed(killed(0.0).chain(killed(200.0)), NEW, split),
        "not-fixed",
        "as before",
    );
    assert_verdict(
        changed(killed(0.0).chain([healthy(200.0, HOUR)]), NEW, split),
        "better",
        "it comes up",
    );
}

#[test]
fn a_resize_in_place_is_a_change_and_a_shrink_after_each_boot_is_not() {
    let resized = |after: f64, to: &'static str| {
        let killed = Run {
            exit: Some(ExitReason::OomKilled),
            ..healthy(0.0, 2.0 * HOUR)
        };
        changed(
            [killed, healthy(2.0 * HOUR + 5.0, HOUR)],
            NEW,
            move |workload| {
                let pod = &mut workload.pods[0];
                pod.containers[0]
                    .specs
                    .push((pod.created + after, resources(to)));
            },
        )
    };
    assert_eq!(
        assert_verdict(resized(1.5 * HOUR, NEW), "worse", "1 OOM kill")["in_place"],
        true
    );
    assert_eq!(
        verified(resized(90.0, "100m - 256Mi 2Gi"), ""),
        (0, json!([]))
    );
}

#[test]
fn an_autoscaler_that_runs_more_pods_for_the_same_load_is_worse() {
    let with_pods = |cores: f64| {
        let later = (0..3).map(|pod| run(HOUR + f64::from(pod), &[(HOUR + 30.0, cores, 200.0)]));
        changed(
            [run(0.0, &[(HOUR, 0.3, 200.0)])].into_iter().chain(later),
            NEW,
            |workload| workload.hpa_targets = vec![target(60.0)],
        )
    };
    assert_verdict(with_pods(0.1), "worse", "3.0 replicas, against 1.0");
    assert_verdict(with_pods(0.3), "fine", "no trouble");
}

fn target(percent: f64) -> HpaTarget {
    HpaTarget {
        name: "app".into(),
        resource: Resource::Cpu,
        container: None,
        percent,
    }
}

#[test]
fn a_revert_restores_the_values_and_their_target_and_its_floor_outlasts_the_evidence() {
    let shard = crashing(|workload| {
        workload.hpa_targets = vec![target(85.0)];
        workload.earlier_targets = vec![(workload.pods[1].created, vec![target(40.0)])];
    });
    let advised = [
        json!(advise_on(shard, &Default::default())[0]),
        advice("Deployment test/other/main", OLD, NEW),
    ];
    assert!(
        has_finding(&advised[0], "change-made-it-worse")
            && advised[0]["recommended"] == json!(resources(OLD))
    );
    let manifest = |name: &str, values: &str| deployment(name, values, "name: main");
    let scaler = "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: app}, spec: {scaleTargetRef: {kind: Deployment, name: app}, targetCPUUtilizationPercentage: 85}}";
    let with = |values: &str| {
        Tree::of([
            ("app.yaml", &*manifest("app", values)),
            ("other.yaml", &manifest("other", OLD)),
            ("hpa.yaml", scaler),
        ])
    };

    let tree = with(NEW);
    tree.apply(&advised, "tree --revert");
    let (app, hpa) = (tree.objects("app.yaml"), tree.objects("hpa.yaml"));
    assert_eq!(
        (resources_of(&app, "main"), tree.read("other.yaml")),
        (resources(OLD), manifest("other", OLD))
    );
    assert_eq!(hpa[0]["spec"]["targetCPUUtilizationPercentage"], 40);
    assert_eq!(
        app[0]["metadata"]["annotations"]["bootfit/floor"],
        "main: requests.cpu=500m requests.memory=1Gi limits.memory=2Gi"
    );
    let next_month = [advice("Deployment test/app/main", OLD, NEW)];
    assert!(
        tree.patch(&next_month, "tree --check -o json")
            .ok()
            .contains("its bootfit/floor is 2Gi")
    );
    tree.write(
        "app.yaml",
        &tree
            .read("app.yaml")
            .replace("limits.memory=2Gi", "memory: lots"),
    );
    tree.refuses(&next_month, "tree", "bootfit/floor cannot be read");

    let mended = with("100m - 256Mi 900Mi");
    assert!(
        mended
            .patch(&advised, "tree --revert --check -o json")
            .ok()
            .contains("has changed again")
    );

    let values = json!({"resources": bootfit::model::json::resources_block(&resources(NEW))});
    let release = json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "app"}, "spec": {"values": values}});
    for (name, content) in [("release.json", release), ("app-values.json", values)] {
        let tree = Tree::of([(name, &*content.to_string()), ("hpa.yaml", scaler)]);
        tree.apply(&advised[..1], "tree --revert");
        assert!(
            tree.read(name).contains("app/main: requests.cpu=500m")
                && tree.patch(&next_month, "tree --check").status == 0,
            "{}",
            tree.read(name)
        );
    }
}

#[test]
fn a_change_that_was_rolled_back_is_not_advised_again() {
    let gone =
        |workload: &mut Workload| workload.pods[1].active.end = workload.pods[1].created + 200.0;
    let shard = changed(
        dying(HOUR, ExitReason::Failed).fold(vec![healthy(0.0, 3.0 * HOUR)], |runs, run| {
            [runs, vec![run]].concat()
        }),
        NEW,
        gone,
    );
    let advice = advise_on(shard.clone(), &Default::default()).remove(0);
    assert_eq!(
        (advice.recommended, advice.harmful_change),
        (Some(resources(OLD)), None)
    );
    assert_eq!(
        assert_verdict(shard, "worse", "did not come up")["in_force"],
        false
    );
}

#[test]
fn a_raise_after_an_eviction_leaves_a_floor() {
    let evicted =
        json!({"findings": [{"id": "evicted", "severity": "warning", "message": "evicted"}]});
    let tree = Tree::of([("web.yaml", &*deployment("web", OLD, ""))]);
    tree.apply(
        &[merged(
            advice("Deployment shop/web/app", OLD, "500m - 1500Mi 2Gi"),
            evicted,
        )],
        "tree",
    );
    assert_eq!(
        tree.objects("web.yaml")[0]["metadata"]["annotations"]["bootfit/floor"],
        "app: requests.memory=1500Mi"
    );
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn the_change_that_broke_a_real_cluster_is_named_and_undone_also_from_few_series() {
    let data = Data::after_change();
    let server = Server::prometheus(&data, &["--web.enable-admin-api"]);
    for is_thin in [false, true] {
        if is_thin {
            let others = url::form_urlencoded::byte_serialize(
                format!("{{__name__=~\".+\",__name__!~\"{THIN}\"}}").as_bytes(),
            )
            .collect::<String>();
            servers::request(
                server.port,
                &format!("POST /api/v1/admin/tsdb/delete_series?match[]={others}"),
                "text/plain",
                "",
            );
            servers::request(
                server.port,
                "POST /api/v1/admin/tsdb/clean_tombstones",
                "text/plain",
                "",
            );
        }
        let tree = Tree::copy_of(&shared("recording-after-change/manifests"));
        let source = format!(
            "--prometheus {} --end 1799087969 --window 23m",
            server.url()
        );
        let ran = tree.run(&format!("verify {source} -o json --out page"));
        let result: Value = serde_json::from_str(&ran.stdout).unwrap();
        let with = |verdict: &str| {
            Vec::from_iter(
                items(&result["changes"])
                    .iter()
                    .filter(|own| own["verdict"] == verdict)
                    .map(|own| own["workload"].as_str().unwrap()),
            )
        };
        assert_eq!(
            (ran.status, with("worse"), with("not-fixed")),
            (1, vec!["lookup", "orders"], vec!["importer"]),
            "{result:#}"
        );
        assert_eq!(
            (
                items(&result["changes"]).len(),
                tree.path().join("page/charts").read_dir().unwrap().count()
            ),
            (6, 6),
            "{result:#}"
        );
        assert_eq!(
            result["changes"][1]["after"]["probes_failed"].is_null(),
            is_thin
        );

        let before = tree.files();
        tree.run(&format!("patch tree --revert --write {source}"))
            .ok();
        let original = Tree::copy_of(&shared("lab/cluster/closed-loop/manifests"));
        for (name, text) in tree.files() {
            match &*name {
                "open-lookup.yaml" | "open-orders.yaml" => assert_eq!(
                    tree.objects(&name)[0]["spec"],
                    original.objects(&name)[0]["spec"]
                ),
                _ => assert_eq!(text, before[&name]),
            }
        }
    }
}

#[test]
#[ignore = "needs Prometheus, numpy and the cases"]
fn simulated_harm_is_told_from_daily_swings_and_unrelated_crashes() {
    let line = format!(
        "python3 tests/changes/simulate.py {BINARY} {} 200",
        shared("cases").display()
    );
    let counts: Value = serde_json::from_str(&shell(repository(""), &line)).unwrap();
    let [harmful, caught, harmless, blamed] = [
        "harmful.all",
        "harmful.worse",
        "harmless.all",
        "harmless.worse",
    ]
    .map(|path| number(&counts, path).unwrap_or(0.0));
    assert!(
        harmful >= 25.0
            && caught >= 0.95 * harmful
            && harmless >= 50.0
            && blamed <= 0.01 * harmless,
        "{counts}"
    );
}

#[test]
fn a_higher_request_is_not_blamed_for_oom_kills_and_does_not_hold_up_their_fix() {
    let shard = changed(
        [healthy(0.0, 2.0 * HOUR)]
            .into_iter()
            .chain(dying(2.0 * HOUR - 200.0, ExitReason::OomKilled)),
        "1 - 1Gi 2Gi",
        |_| {},
    );
    assert_verdict(shard.clone(), "worse", "the cause is open");
    assert!(
        advise_on(shard, &Default::default())[0]
            .outcome()
            .memory_limit_bytes
            > resources(OLD).memory_limit_bytes
    );
}

#[test]
fn harm_is_undone_past_later_changes_that_did_not_mend_it() {
    let later = "200m - 256Mi 300Mi";
    let first = dying(2.0 * HOUR, ExitReason::OomKilled);
    let runs = [healthy(0.0, 2.0 * HOUR + 3000.0)]
        .into_iter()
        .chain(first)
        .chain(dying(2.0 * HOUR + 2000.0, ExitReason::OomKilled));
    let shard = changed(runs, NEW, |workload| {
        workload.pods.last_mut().unwrap().containers[0].specs[0].1 = resources(later)
    });
    let undone = advise_on(shard, &Default::default())
        .remove(0)
        .harmful_change
        .unwrap();
    assert_eq!(
        [undone.from, undone.to],
        [resources("500m - 1Gi 2Gi"), resources(later)]
    );
}

#[test]
fn hours_at_a_lower_cpu_limit_are_worse_though_the_day_is_quiet() {
    let day = |at: f64, peak: f64| {
        run(
            at,
            &[
                (11.0 * HOUR, 0.1, 200.0),
                (13.0 * HOUR, peak, 200.0),
                (25.0 * HOUR, 0.1, 200.0),
            ],
        )
    };
    let with_peak = |peak: f64| {
        changed(
            [day(0.0, peak), day(25.0 * HOUR, peak.min(0.4))],
            "400m 400m 1Gi 2Gi",
            |_| {},
        )
    };
    assert_verdict(with_peak(1.2), "worse", "at its CPU limit");
    assert_verdict(with_peak(0.3), "fine", "no trouble");
}
