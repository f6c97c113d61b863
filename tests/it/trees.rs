//! What a tree knows and the advice does not: its policies, and the rest of each manifest.

use bootfit::model::resources::Resources;
use serde_json::{Value, json};

use crate::support::scenario::resources;
use crate::support::tree::{Tree, advice, deployment, merged, resources_of};

const WEB: &str = "Deployment shop/web/app";

fn policy(kind: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: {kind}, metadata: {{name: team, namespace: shop}}, spec: {spec}}}"
    )
}

/// What the manifest has after the patch, and the patch's report as text.
fn patched(values: &str, beside: &str, advised: Value) -> (Resources, String) {
    let tree = Tree::of([
        ("web.yaml", deployment("web", values, "").as_str()),
        ("other.yaml", beside),
    ]);
    let report = tree.apply(&[advised], "tree");
    (
        resources_of(&tree.objects("web.yaml"), "app"),
        report.to_string(),
    )
}

#[test]
fn what_is_held_back_is_not_written() {
    let waiting = merged(
        advice(WEB, "1 1 1Gi 1Gi", "1 1 2Gi 2Gi"),
        json!({"awaiting_quota": ["memory_request"]}),
    );
    let (written, report) = patched("1 1 1Gi 1Gi", "", waiting);
    assert_eq!(written, resources("1 1 1Gi 1Gi"));
    assert!(
        report.contains("memory limit 1Gi instead of 2Gi"),
        "{report}"
    );
}

#[test]
fn a_policy_sets_no_first_limit_under_the_advice() {
    let cap = r#"{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: cap}, spec: {validationFailureAction: Enforce, rules: [
        {name: cap, match: {any: [{resources: {kinds: [Pod]}}]},
         validate: {pattern: {spec: {containers: [{"=(resources)": {"=(limits)": {"=(memory)": "<=512Mi"}}}]}}}}]}}"#;
    let (written, report) = patched(
        "100m - 1Gi -",
        cap,
        advice(WEB, "100m - 1Gi -", "100m - 800Mi 1200Mi"),
    );
    assert_eq!(written, resources("100m - 800Mi -"));
    assert!(
        report.contains("ClusterPolicy cap allows at most 512Mi"),
        "{report}"
    );
}

#[test]
fn an_oom_fix_that_a_policy_blocks_is_reported() {
    let cap = policy(
        "LimitRange",
        "{limits: [{type: Container, max: {memory: 512Mi}}]}",
    );
    let (written, report) = patched(
        "100m - 256Mi 512Mi",
        &cap,
        advice(WEB, "100m - 256Mi 512Mi", "100m - 256Mi 640Mi"),
    );
    assert_eq!(written, resources("100m - 256Mi 512Mi"));
    assert!(
        report.contains("512Mi instead of 640Mi: LimitRange team"),
        "{report}"
    );
}

#[test]
fn a_raise_fits_the_quota_in_the_tree_through_a_rollout() {
    let throttled = merged(
        advice(WEB, "100m 200m 256Mi 512Mi", "100m - 256Mi 512Mi"),
        json!({"replicas": 4, "max_surge": 1, "startup": {"seconds": 60, "cpu_seconds": 12, "throttled_ratio": 0.9}}),
    );
    let quota = policy("ResourceQuota", "{hard: {limits.cpu: 2}}");
    // 2 cores ÷ (4 + 1) pods, where the boot wants 12 CPU-seconds ÷ 15 s = 800m.
    assert_eq!(
        patched("100m 200m 256Mi 512Mi", &quota, throttled)
            .0
            .cpu_limit_cores,
        Some(0.4)
    );
}

fn thumbnailer(tree: &Tree, arguments: &str) -> Value {
    let analysis = tree
        .run(&format!("analyze --sample -n batch -o json {arguments}"))
        .json();
    let mut containers = analysis["containers"].as_array().unwrap().iter();
    containers
        .find(|advice| advice["workload"] == "thumbnailer")
        .unwrap()["recommended"]
        .clone()
}

#[test]
fn a_scoped_quota_binds_only_its_pods() {
    let quota = policy(
        "ResourceQuota",
        "{scopes: [Terminating], hard: {limits.memory: 100Mi, limits.cpu: 1}}",
    );
    let tree = Tree::of([("quota.yaml", quota.replace("shop", "batch").as_str())]);
    assert_eq!(
        thumbnailer(&tree, "--policies tree"),
        thumbnailer(&tree, "")
    );
}

#[test]
fn a_refused_edit_leaves_nothing_behind_for_the_next() {
    let block = "{resources: {requests: {cpu: 500m, memory: 1Gi}}}";
    let release = format!(
        "{{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {{name: store}}, spec: {{chart: {{spec: {{chart: store}}}}, values: {{api: {block}, worker: {block}}}}}}}"
    );
    let encrypted = "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: api}, sops: {version: '3'}, spec: {scaleTargetRef: {kind: Deployment, name: store-api}, targetCPUUtilizationPercentage: 60}}";
    let tree = Tree::of([
        (".git/HEAD", ""),
        ("base/store.yaml", release.as_str()),
        ("base/hpa.yaml", encrypted),
        (
            "base/kustomization.yaml",
            "resources: [store.yaml, hpa.yaml]",
        ),
        (
            "shop/kustomization.yaml",
            "namespace: shop\nresources: [../base]\n",
        ),
        (
            "staging/kustomization.yaml",
            "namespace: staging\nresources: [../base]\n",
        ),
    ]);
    let both = ["api", "worker"].map(|name| {
        advice(
            &format!("Deployment shop/store-{name}/app"),
            "500m - 1Gi -",
            "450m - 256Mi -",
        )
    });
    let ran = tree.patch(&both, "tree/shop --write");
    assert_eq!(ran.status, 3, "{ran:?}");
    let name = tree
        .files()
        .into_keys()
        .find(|name| name.starts_with("shop/bootfit"))
        .unwrap();
    let patch = tree.objects(&name).remove(0);
    assert_eq!(
        patch["spec"]["values"],
        json!({"worker": {"resources": {"requests": {"cpu": "450m", "memory": "256Mi"}}}})
    );
}

const LARGE: &str = "500m - 1Gi 2Gi";

/// Advice to go to 100m and 256Mi, for a boot of 30 CPU-seconds.
fn cut() -> Value {
    let boot = json!({"startup": {"seconds": 20, "slowest_seconds": 22, "cpu_seconds": 30}});
    merged(advice(WEB, LARGE, "100m - 256Mi 2Gi"), boot)
}

/// The container after the patch, and the report.
fn container(manifest: &str, advised: Value, flags: &str) -> (Value, Value) {
    let tree = Tree::of([("web.yaml", manifest)]);
    let report = tree.apply(&[advised], &format!("tree {flags}"));
    (
        tree.objects("web.yaml")[0]["spec"]["template"]["spec"]["containers"][0].clone(),
        report,
    )
}

fn cpu(container: &Value) -> &Value {
    &container["resources"]["requests"]["cpu"]
}

#[test]
fn the_probe_moves_with_the_request_or_neither_does() {
    let startup = |failures| {
        deployment(
            "web",
            LARGE,
            &format!("startupProbe: {{periodSeconds: 5, failureThreshold: {failures}}}"),
        )
    };
    // 30 CPU-seconds ÷ 100m × 1.25 is 375 s.
    let (widened, report) = container(&startup(20), cut(), "");
    assert_eq!(
        (cpu(&widened), &widened["startupProbe"]["failureThreshold"]),
        (&json!("100m"), &json!(76))
    );
    assert_eq!(
        report["changes"][0]["on_busy_nodes"]["boot_seconds"],
        json!([60.0, 300.0])
    );
    assert_eq!(
        container(&startup(200), cut(), "").0["startupProbe"]["failureThreshold"],
        200
    );
    let (kept, _) = container(&startup(20), cut(), "--keep-probes");
    assert_eq!(
        (cpu(&kept), &kept["startupProbe"]["failureThreshold"]),
        (&json!("375m"), &json!(20))
    );

    let (added, _) = container(
        &deployment(
            "web",
            LARGE,
            "livenessProbe: {httpGet: {port: 80}, successThreshold: 1}",
        ),
        cut(),
        "",
    );
    assert_eq!(
        added["startupProbe"],
        json!({"httpGet": {"port": 80}, "periodSeconds": 10, "failureThreshold": 39})
    );
}

#[test]
fn with_no_boot_measured_the_probe_widens_in_proportion_and_only_so_far() {
    let quiet = merged(
        advice(WEB, LARGE, "250m - 1Gi 2Gi"),
        json!({"steady": {"cpu_p95_cores": 0.05}}),
    );
    let probe = |failures| {
        deployment(
            "web",
            LARGE,
            &format!("startupProbe: {{periodSeconds: 5, failureThreshold: {failures}}}"),
        )
    };
    let (halved, _) = container(&probe(12), quiet.clone(), "");
    assert_eq!(
        (cpu(&halved), &halved["startupProbe"]["failureThreshold"]),
        (&json!("250m"), &json!(25))
    );
    assert_eq!(cpu(&container(&probe(76), quiet, "").0), "500m");
}

#[test]
fn an_unseen_probe_or_a_deadline_holds_the_request() {
    let slow = merged(cut(), json!({"startup": {"slowest_seconds": 100}}));
    let patch = |advised: Value| {
        let report = Tree::of([])
            .patch(&[advised], "--patches out -o json")
            .json();
        report["changes"][0]["to"]["cpu_request_cores"].clone()
    };
    assert_eq!(patch(slow.clone()), 0.3);
    assert_eq!(
        patch(merged(
            slow,
            json!({"probes": {"can_kill": false, "have_failed": false}})
        )),
        0.1
    );

    let hurried = deployment("web", LARGE, "").replacen(
        "spec:\n",
        "spec:\n  progressDeadlineSeconds: 150\n",
        1,
    );
    assert_eq!(cpu(&container(&hurried, cut(), "").0), "250m");
}

#[test]
fn a_heap_or_a_runtime_in_the_manifest_holds_the_limit() {
    let options = |data: &str| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: options}}, data: {{{data}}}}}"
        )
    };
    for (data, limit) in [
        ("JAVA_TOOL_OPTIONS: -Xmx768m", "973Mi"),
        ("NODE_OPTIONS: --max-old-space-size=640", "800Mi"),
        ("LOG: info", "590Mi"),
    ] {
        let web = deployment(
            "web",
            "1 1 1Gi 1Gi",
            "envFrom: [{configMapRef: {name: options}}]",
        );
        let (after, _) = container(
            &format!("{web}---\n{}", options(data)),
            advice(WEB, "1 1 1Gi 1Gi", "1 1 590Mi 590Mi"),
            "--threshold 0",
        );
        assert_eq!(after["resources"]["limits"]["memory"], limit);
    }
}

#[test]
fn a_value_that_the_program_reads_keeps_its_number() {
    let web = deployment(
        "web",
        "3 - 1Gi 2Gi",
        "env: [{name: WORKERS, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}]",
    );
    assert_eq!(
        cpu(&container(&web, advice(WEB, "3 - 1Gi 2Gi", "100m - 256Mi 2Gi"), "").0),
        "2001m"
    );
}

#[test]
fn evidence_about_something_else_lowers_nothing() {
    let web = deployment("web", LARGE, "image: 'example.com/app:2'");
    let two = web.replacen("spec:\n", "spec:\n  replicas: 2\n", 1);
    for (manifest, measured, request) in [
        (&web, json!({"image": "mirror.example.com/app:2"}), "100m"),
        (&web, json!({"image": "example.com/app:1"}), "500m"),
        (&two, json!({"replicas": 6}), "500m"),
    ] {
        assert_eq!(
            cpu(&container(manifest, merged(cut(), measured), "").0),
            request
        );
    }
    let overlay = "resources: [web.yaml]\nimages: [{name: example.com/app, newTag: '1'}]\n";
    let tree = Tree::of([("web.yaml", web.as_str()), ("kustomization.yaml", overlay)]);
    let old = json!({"schema": 1, "window": {"start": 1600000000, "end": 1600604800}, "containers": [cut()]});
    std::fs::write(tree.path().join("old.json"), old.to_string()).unwrap();
    assert!(
        tree.run("patch tree --advice old.json --check")
            .stderr
            .contains("days old")
    );
    let report = tree.apply(
        &[merged(cut(), json!({"image": "example.com/app:1"}))],
        "tree",
    );
    assert_eq!(report["changes"][0]["to"]["cpu_request_cores"], 0.1);
}

#[test]
fn a_pod_bound_to_its_node_gets_one_phase() {
    let agent = deployment("web", "1 - 1Gi 2Gi", "").replace("Deployment", "DaemonSet");
    let advised = merged(
        crate::two_phase::spiky("1 - 1Gi 2Gi"),
        json!({"kind": "DaemonSet"}),
    );
    let (after, report) = container(&agent, advised, "--two-phase controller");
    assert_eq!(cpu(&after), "50m");
    assert!(
        report.to_string().contains("bound to their node"),
        "{report}"
    );
}

#[test]
fn an_autoscaler_divides_by_the_pod_level_request() {
    let mut web = crate::support::tree::documents(&deployment("web", LARGE, "")).remove(0);
    web["spec"]["template"]["spec"]["resources"] = json!({"requests": {"cpu": "500m"}});
    let scaler = "{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {scaleTargetRef: {name: web}, targetCPUUtilizationPercentage: 70}}";
    let tree = Tree::of([("web.yaml", web.to_string().as_str()), ("hpa.yaml", scaler)]);
    tree.apply(&[cut()], "tree");
    assert_eq!(
        (
            tree.read("hpa.yaml").as_str(),
            resources_of(&tree.objects("web.yaml"), "app").cpu_request_cores
        ),
        (scaler, Some(0.1))
    );
}

#[test]
fn a_policy_that_cannot_be_read_is_no_pass() {
    let twice = "apiVersion: v1\nkind: LimitRange\nmetadata: {name: a}\nmetadata: {name: b}\n";
    let tree = Tree::of([
        ("web.yaml", deployment("web", LARGE, "").as_str()),
        ("floor.yaml", twice),
    ]);
    tree.refuses(
        &[cut()],
        "tree",
        "a policy that may refuse the change cannot be read",
    );
}
