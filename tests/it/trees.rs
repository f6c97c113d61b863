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
