//! `review` holds a change to a tree against the measurements.

use serde_json::{Value, json};

use crate::support::scenario::resources;
use crate::support::servers::{Data, Server};
use crate::support::tree::*;
use crate::support::*;

const NOW: &str = "500m 2 1Gi 2Gi";
const PROBE: &str =
    "startupProbe: {tcpSocket: {port: 80}, periodSeconds: 10, failureThreshold: 12}";

const PRICES: &str = "report.prices = {core_hour = 0.03, gib_hour = 0.004, currency = 'EUR'}";

/// Its boot takes 30 CPU-seconds and 450Mi, and it then uses 200m and 400Mi.
fn measured() -> Value {
    let phases = json!({
        "replicas": 4, "least_memory_limit_bytes": 1800.0 * MI,
        "startup": {"seconds": 20, "slowest_seconds": 22, "cpu_seconds": 30, "memory_peak_bytes": 450.0 * MI},
        "steady": {"cpu_p95_cores": 0.2, "cpu_peak_cores": 0.6, "memory_p95_bytes": 400.0 * MI, "memory_max_bytes": 420.0 * MI},
    });
    merged(
        advice("Deployment shop/web/app", NOW, "220m - 440Mi 2Gi"),
        phases,
    )
}

fn run(tree: &Tree, arguments: &str) -> Ran {
    std::fs::write(
        tree.path().join("advice.json"),
        json!({"schema": 1, "containers": [measured()]}).to_string(),
    )
    .unwrap();
    tree.run(&format!("review --advice advice.json {arguments}"))
}

/// The one change, with the text of the line that it points at as `text`.
#[track_caller]
fn reviewed(base: &str, head: &str) -> Value {
    let tree = Tree::of([
        ("base/web.yaml", base),
        ("head/web.yaml", head),
        ("../bootfit.toml", PRICES),
    ]);
    let ran = run(&tree, "tree/head --base tree/base -o json");
    let mut changes = serde_json::from_str::<Value>(&ran.stdout)
        .unwrap_or_else(|_| panic!("{ran:?}"))["changes"]
        .take();
    assert_eq!(
        (items(&changes).len(), ran.status),
        (1, i32::from(changes[0]["verdict"] == "unsafe")),
        "{changes:#}"
    );
    let text = head
        .lines()
        .nth(changes[0]["line"].as_u64().unwrap() as usize - 1)
        .unwrap()
        .trim();
    merged(changes[0].take(), json!({"text": text}))
}

#[track_caller]
fn assert_judged(base: &str, head: &str, [verdict, words, line]: [&str; 3]) -> Value {
    let change = reviewed(base, head);
    assert!(
        change["verdict"] == verdict
            && change["reasons"].to_string().contains(words)
            && change["text"].as_str().unwrap().contains(line),
        "{change:#}"
    );
    change
}

#[test]
fn an_edit_to_resources_is_held_against_the_bounds() {
    let judged = |from: &str, to: &str, expected| {
        assert_judged(
            &deployment("web", from, PROBE),
            &deployment("web", to, PROBE),
            expected,
        )
    };
    let change = judged(
        NOW,
        "500m 2 440Mi 440Mi",
        ["unsafe", "under the boot's peak of 450Mi", "memory: 440Mi"],
    );
    assert_eq!(
        change["nearest_safe"],
        json!(resources("500m 2 440Mi 1800Mi"))
    );
    judged(
        NOW,
        "150m 2 1Gi 2Gi",
        ["unsafe", "miss its probe of 2min", "cpu: 150m"],
    );
    judged(
        NOW,
        "500m 500m 1Gi 2Gi",
        ["unsafe", "throttled", "cpu: 500m"],
    );
    judged(
        NOW,
        "500m 2 300Mi 2Gi",
        ["unsafe", "evicted first", "memory: 300Mi"],
    );
    let change = judged(
        "500m - 1Gi 2Gi",
        "3500m - 1Gi 2Gi",
        [
            "wasteful",
            "12.0 cores more that was never used",
            "cpu: 3500m",
        ],
    );
    assert_eq!(
        (&change["added_cpu_cores"], &change["added_monthly_cost"]),
        (&json!(12.0), &json!(262.8))
    );
    judged(NOW, "300m - 512Mi 1900Mi", ["fine", "within", "cpu: 300m"]);
    // Both are too low, and the edit makes nothing worse.
    judged(
        "50m 2 128Mi 256Mi",
        "60m 2 128Mi 512Mi",
        ["fine", "within", "cpu: 60m"],
    );
}

#[test]
fn so_are_probes_heaps_replicas_and_autoscalers() {
    let with = |rest: &str| deployment("web", NOW, rest);
    assert_judged(
        &with(PROBE),
        &with(&PROBE.replace("12", "3")),
        ["unsafe", "miss its probe of 30s", "failureThreshold: 3"],
    );
    assert_judged(
        &with(""),
        &with("livenessProbe: {tcpSocket: {port: 80}}"),
        ["unsafe", "miss its probe", ""],
    );
    let heap = |size: &str| {
        with(&format!(
            "env: [{{name: JAVA_TOOL_OPTIONS, value: -Xmx{size}}}]"
        ))
    };
    assert_judged(&heap("1g"), &heap("2g"), ["unsafe", "heap", "-Xmx2g"]);
    assert_judged(
        &heap("1g"),
        &heap("200m"),
        ["unknown", "may be too small", "-Xmx200m"],
    );
    let replicas = |count: u32| {
        deployment("web", "500m 700m 1Gi 2Gi", "").replacen(
            "spec:\n",
            &format!("spec:\n  replicas: {count}\n"),
            1,
        )
    };
    assert_judged(
        &replicas(4),
        &replicas(1),
        ["unsafe", "each would need 800m", "replicas: 1"],
    );
    assert_judged(
        &replicas(4),
        &replicas(3),
        ["fine", "within", "replicas: 3"],
    );
    let scaled = |values: &str, percent: u32| {
        let scaler = format!(
            "apiVersion: autoscaling/v1\nkind: HorizontalPodAutoscaler\nmetadata: {{name: web}}\nspec:\n  scaleTargetRef: {{kind: Deployment, name: web}}\n  targetCPUUtilizationPercentage: {percent}\n"
        );
        deployment("web", values, "") + "---\n" + &scaler
    };
    assert_judged(
        &scaled(NOW, 40),
        &scaled("250m 2 1Gi 2Gi", 40),
        ["unsafe", "2.0 times the pods", "cpu: 250m"],
    );
    assert_judged(
        &scaled(NOW, 40),
        &scaled("250m 2 1Gi 2Gi", 80),
        ["fine", "within", "cpu: 250m"],
    );
    assert_judged(
        &scaled(NOW, 40),
        &scaled(NOW, 300),
        ["unsafe", "cannot reach", "Percentage: 300"],
    );
}

#[test]
fn policies_count_and_what_was_never_measured_is_unknown() {
    let beside = |policy: &str, values: &str| {
        format!(
            "{}---\n{{apiVersion: v1, metadata: {{name: rule}}, {policy}}}\n",
            deployment("web", values, "")
        )
    };
    let range = "kind: LimitRange, spec: {limits: [{type: Container, max: {memory: 2Gi}}]}";
    assert_judged(
        &beside(range, NOW),
        &beside(range, "500m 2 1Gi 3Gi"),
        ["unsafe", "rejected", "memory: 3Gi"],
    );
    let quota = "kind: ResourceQuota, spec: {hard: {limits.memory: 10Gi}}";
    assert_judged(
        &beside(quota, NOW),
        &beside(quota, "500m 2 1Gi 3Gi"),
        ["unsafe", "ResourceQuota rule", "memory: 3Gi"],
    );
    assert_judged(
        &deployment("other", NOW, ""),
        &deployment("other", "1m - 1Mi 1Mi", ""),
        ["unknown", "no metrics", "cpu: 1m"],
    );
    assert_judged(
        "{}",
        &deployment("other", NOW, ""),
        ["unknown", "it is new", ""],
    );
    let broken = Tree::of([
        ("base/web.yaml", &*deployment("web", NOW, "")),
        ("head/web.yaml", "a: ["),
    ]);
    let ran = run(&broken, "tree/head --base tree/base");
    assert!(
        ran.status == 3 && ran.stdout.contains("Not reviewed"),
        "{ran:?}"
    );
}

#[test]
#[ignore = "needs Git, Helm and kustomize"]
fn a_revision_gives_the_base_and_the_configuration_through_overlays_and_charts() {
    let block = "resources:\n  requests: {cpu: 500m, memory: 1Gi}\n  limits:\n    memory: 2Gi\n";
    let template = deployment("web", "- - - -", "resources: VALUES")
        .replace("VALUES", "{{ toJson .Values.front.resources }}");
    let release = format!(
        "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: store}}\nspec:\n  chart: {{spec: {{chart: store}}}}\n  values:\n    front:\n      {}",
        block.replace('\n', "\n      ")
    );
    let tree = Tree::of([
        (
            "charts/store/Chart.yaml",
            "{apiVersion: v2, name: store, version: 1.0.0}",
        ),
        ("charts/store/templates/web.yaml", &template),
        ("my apps/release.yaml", &release),
        (
            "my apps/kustomization.yaml",
            "namespace: shop\nresources: [release.yaml]",
        ),
        ("../bootfit.toml", PRICES),
    ])
    .with_tools();
    shell(
        tree.path(),
        "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm base",
    );
    assert!(run(&tree, "tree --base HEAD").ok().starts_with("No edit"));
    tree.write("my apps/release.yaml", &release.replace("2Gi", "1Gi"));
    tree.write("../bootfit.toml", "exclude = ['*']\nnonsense = 1");
    let status = shell(tree.path(), "git status --short -uno");

    let ran = run(&tree, "tree --base HEAD -o sarif");
    let result = &serde_json::from_str::<Value>(&ran.stdout).unwrap()["runs"][0]["results"][0];
    let expected = json!({"artifactLocation": {"uri": "tree/my%20apps/release.yaml"}, "region": {"startLine": 11}});
    assert_eq!(
        (
            ran.status,
            &result["level"],
            &result["locations"][0]["physicalLocation"]
        ),
        (1, &json!("error"), &expected)
    );
    assert!(
        run(&tree, "tree --base HEAD -o json")
            .stdout
            .contains("EUR")
            && shell(tree.path(), "git status --short -uno") == status
    );
    run(&tree, "tree --base=--help").fails(2, "neither a folder nor a revision");
}

#[test]
#[ignore = "needs Prometheus and the recording"]
fn the_change_that_broke_a_real_cluster_is_unsafe_before_its_merge() {
    let data = Data::after_change();
    let server = Server::prometheus(&data, &[]);
    let [head, base] = [
        "recording-after-change/manifests",
        "lab/cluster/closed-loop/manifests",
    ]
    .map(shared);
    let ran = bootfit(&format!(
        "review {} --base {} --prometheus {} --end 1799087560 --window 16m -o json",
        head.display(),
        base.display(),
        server.url()
    ));
    let result: Value = serde_json::from_str(&ran.stdout).unwrap();
    let verdict = |name: &str| {
        &items(&result["changes"])
            .iter()
            .find(|own| own["workload"] == name)
            .unwrap()["verdict"]
    };
    assert_eq!(
        (ran.status, ["lookup", "orders", "importer"].map(verdict)),
        (1, [&json!("unsafe"), &json!("unsafe"), &json!("fine")]),
        "{result:#}"
    );
}

#[test]
fn what_is_deleted_moved_or_lifted_is_judged_too() {
    let base = deployment("web", NOW, PROBE);
    assert_judged(
        &base,
        &deployment("web", "- - 1Gi 2Gi", PROBE),
        ["unsafe", "CPU request", ""],
    );
    let lower = deployment("web", "500m 2 440Mi 440Mi", PROBE);
    assert_judged("", &lower, ["unsafe", "boot's peak", "440Mi"]);
    let share = |percent: u32| {
        deployment(
            "web",
            NOW,
            &format!("env: [{{name: JAVA_TOOL_OPTIONS, value: '-XX:MaxRAMPercentage={percent}'}}]"),
        )
    };
    assert_judged(
        &share(60),
        &share(99),
        ["unsafe", "99% of the limit", "MaxRAMPercentage"],
    );
    let floored = base.replacen(
        "metadata:\n",
        "metadata:\n  annotations: {bootfit/floor: 'app: requests.cpu=500m'}\n",
        1,
    );
    assert_judged(&floored, &base, ["unknown", "once did harm", ""]);
    assert_judged(
        &floored,
        &deployment("web", "400m 2 1Gi 2Gi", PROBE),
        ["unsafe", "bootfit/floor is 500m", ""],
    );
}
