//! `patch --two-phase`: the manifests for each mode.

use bootfit::model::schedule::Schedule;
use serde_json::{Value, json};

use crate::support::scenario::{resources, run, saved, scenario, shard};
use crate::support::tree::*;
use crate::support::*;

const NOW: &str = "1 - 1Gi 2Gi";
const STEADY: &str = "50m - 400Mi 1200Mi";

pub fn spiky(current: &str) -> Value {
    let size = json!({
        "cpu_request_cores": 0.8, "memory_request_bytes": 1000 << 20, "steady_cpu_request_cores": 0.05,
        "seconds": 40.0, "seconds_after_ready": 15.0, "saved_cpu_cores": 0.75, "saved_memory_bytes": 600 << 20,
    });
    merged(
        advice("Deployment shop/web/app", current, STEADY),
        json!({"two_phase": size}),
    )
}

fn patched(mode: &str, beside: &str) -> (Tree, Value) {
    let tree = Tree::of([(
        "web.yaml",
        format!("{}{beside}", deployment("web", NOW, "")).as_str(),
    )]);
    let report = tree.apply(&[spiky(NOW)], &format!("tree --two-phase {mode}"));
    (tree, report)
}

#[test]
fn a_vpa_adds_the_difference_and_counts_from_ready() {
    let objects = patched("vpa", "").0.objects("web.yaml");
    assert_eq!(resources_of(&objects, "app"), resources(STEADY));
    let boost = json!({"cpu": {"type": "Quantity", "quantity": "750m", "durationSeconds": 15}});
    let expected = json!({
        "apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {
            "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            "updatePolicy": {"updateMode": "Off"},
            "resourcePolicy": {"containerPolicies": [{"containerName": "app", "controlledValues": "RequestsOnly", "startupBoost": boost}]},
        },
    });
    assert_eq!(objects[1..], [expected]);

    let own = "---\n{apiVersion: autoscaling.k8s.io/v1, kind: VerticalPodAutoscaler, metadata: {name: mine}, spec: {targetRef: {kind: Deployment, name: web}, updatePolicy: {updateMode: 'Off'}, resourcePolicy: {containerPolicies: [{containerName: app}]}}}\n";
    let turned_off = patched(
        "vpa",
        &own.replace("containerName: app", "containerName: '*', mode: 'Off'"),
    );
    assert!(
        turned_off.1.to_string().contains("has mode Off")
            && !turned_off.0.read("web.yaml").contains("startupBoost")
    );
    let objects = patched("vpa", own).0.objects("web.yaml");
    assert_eq!(
        objects[1]["spec"]["resourcePolicy"]["containerPolicies"][0]["controlledValues"],
        "RequestsOnly"
    );
    assert_eq!(
        (
            objects.len(),
            &objects[1]["spec"]["resourcePolicy"]["containerPolicies"][0]["startupBoost"]
        ),
        (2, &boost)
    );
}

#[test]
fn a_startup_cpu_boost_is_absolute_and_counts_from_scheduling() {
    let objects = patched("cpu-boost", "").0.objects("web.yaml");
    assert_eq!(resources_of(&objects, "app"), resources(STEADY));
    let expected = json!({
        "apiVersion": "autoscaling.x-k8s.io/v1alpha1", "kind": "StartupCPUBoost", "metadata": {"name": "web"},
        "selector": {"matchLabels": {"app": "web"}},
        "spec": {
            "resourcePolicy": {"containerPolicies": [{"matchContainers": {"type": "ExactName", "value": "app"}, "fixedResources": {"requests": "800m"}}]},
            // The boot's 40 s, and 30 s for the image pull.
            "durationPolicy": {"fixedDuration": {"unit": "Seconds", "value": 70}},
        },
    });
    assert_eq!(objects[1..], [expected]);
}

#[test]
fn the_controllers_template_starts_large_and_does_not_flip_back() {
    let scaler = "---\n{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {scaleTargetRef: {kind: Deployment, name: web}, targetCPUUtilizationPercentage: 4}}\n";
    let (tree, report) = patched("controller", scaler);
    let objects = tree.objects("web.yaml");
    let template = &objects[0]["spec"]["template"];
    assert_eq!(
        resources_of(&objects, "app"),
        resources("800m - 1000Mi 1200Mi")
    );
    assert_eq!(template["metadata"]["labels"]["bootfit/two-phase"], "true");
    let schedule = Schedule::parse(
        template["metadata"]["annotations"]["two-phase.bootfit/app"]
            .as_str()
            .unwrap(),
    )
    .unwrap();
    assert_eq!(
        schedule,
        Schedule {
            settle: 40.0,
            requests: [Some((0.8, 0.05)), Some((1000.0 * MI, 400.0 * MI))],
            cpu_peak: None
        }
    );
    assert_eq!(
        template["spec"]["containers"][0]["resizePolicy"][1],
        json!({"resourceName": "memory", "restartPolicy": "NotRequired"})
    );
    // 4% of 1 core is 80% of the steady 50m.
    assert_eq!(objects[1]["spec"]["targetCPUUtilizationPercentage"], 80);
    assert!(
        report["changes"][0]["also"][0]
            .as_str()
            .unwrap()
            .contains("without bootfit controller its pods stay at the startup size")
    );

    // Next week the pods were created large, and may not have started at all.
    let next = spiky("800m - 1000Mi 1200Mi");
    for advised in [next.clone(), merged(next, json!({"two_phase": null}))] {
        assert_eq!(tree.patch(&[advised], "tree --check").ok(), "");
    }
}

#[test]
fn only_a_spike_that_is_worth_it_is_offered() {
    let analysis = bootfit("analyze --sample -o json").json();
    assert_between(
        container(&analysis, "reports"),
        "two_phase.cpu_request_cores",
        0.6,
        1.0,
    );
    assert_between(
        container(&analysis, "reports"),
        "two_phase.seconds",
        10.0,
        35.0,
    );
    assert!(
        ["api-gateway", "export", "ingest/migrate"]
            .iter()
            .all(|name| container(&analysis, name)["two_phase"].is_null())
    );
}

#[test]
fn a_resource_that_needs_a_restart_to_resize_gets_one_size() {
    for (resource, expected) in [("memory", "800m - 400Mi 1200Mi"), ("cpu", STEADY)] {
        let policy = json!([{"resourceName": resource, "restartPolicy": "RestartContainer"}]);
        let tree = Tree::of([(
            "web.yaml",
            deployment("web", NOW, &format!("resizePolicy: {policy}")).as_str(),
        )]);
        tree.apply(&[spiky(NOW)], "tree --two-phase controller");
        let objects = tree.objects("web.yaml");
        assert_eq!(resources_of(&objects, "app"), resources(expected));
        assert_eq!(
            objects[0]["spec"]["template"]["spec"]["containers"][0]["resizePolicy"],
            policy
        );
    }
}

#[test]
fn startup_sizes_never_count_on_reductions_that_have_not_happened() {
    for confidence in ["low", "medium"] {
        let tree = Tree::copy_of(&repository("sample-data/manifests"));
        let ran = tree.run(&format!(
            "patch tree --sample --two-phase controller --write --min-confidence {confidence}"
        ));
        assert!(
            ran.status == 0
                && ran
                    .stderr
                    .contains("shop/payments/tomcat: held back: no startup size"),
            "{ran:?}"
        );
        let audit = tree.run("audit tree -o json").json();
        assert!(
            items(&audit["headroom"])
                .iter()
                .all(|row| number(row, "rollout_peak") <= number(row, "hard")),
            "{}",
            audit["headroom"]
        );
    }
}

#[test]
fn an_autoscalers_target_follows_what_shrunk_pods_hold() {
    let scaler = "{kind: HorizontalPodAutoscaler, apiVersion: autoscaling/v1, metadata: {name: web}, spec: {scaleTargetRef: {name: web}, targetCPUUtilizationPercentage: 160}}";
    let tree = Tree::of([
        ("web.yaml", deployment("web", NOW, "").as_str()),
        ("hpa.yaml", scaler),
    ]);
    tree.apply(
        &[merged(
            spiky(NOW),
            json!({"resized": resources("25m - 400Mi 2Gi")}),
        )],
        "tree",
    );
    assert_eq!(
        tree.objects("hpa.yaml")[0]["spec"]["targetCPUUtilizationPercentage"],
        80
    );
}

#[test]
fn a_pod_that_is_still_booting_does_not_hide_that_its_kind_is_shrunk() {
    let (large, small) = ("1 1 1Gi 1Gi", "200m 200m 1Gi 1Gi");
    let runs = [
        run(0.0, &[(30.0, 0.9, 100.0), (7200.0, 0.1, 100.0)]),
        run(7190.0, &[(15.0, 0.9, 100.0)]),
    ];
    let mut data = shard(&[scenario(large, runs)], Default::default());
    let specs = &mut data.workloads[0].pods[0].containers[0].specs;
    specs.push((specs[0].0 + 40.0, resources(small)));
    let folder = saved(data);
    assert_between(
        &bootfit_in(&folder, "analyze --from data -o json").json()["containers"][0],
        "resized.cpu_request_cores",
        0.2,
        0.2,
    );
    assert_between(
        &bootfit_in(&folder, "report --from data -o json").json()["namespaces"][0],
        "advised_cpu_ratio",
        1.8,
        2.1,
    );
}
