//! `patch` on plain manifests: where it writes, what it holds back, and what it refuses.

use serde_json::{Value, json};
use std::fs;

use crate::support::cluster::{Cluster, pod_of};
use crate::support::scenario::resources;
use crate::support::tree::*;
use crate::support::*;

const NOW: &str = "500m 1 1Gi 2Gi";
const WANTED: &str = "100m - 256Mi 512Mi";
const ALL: &str = "tree --remove-cpu-limits";

fn web(current: &str, recommended: &str) -> Value {
    advice("Deployment shop/web/app", current, recommended)
}

fn with_findings(advice: Value, ids: &[&str]) -> Value {
    let findings: Value = ids
        .iter()
        .map(|id| json!({"id": id, "severity": "critical", "message": id}))
        .collect();
    merged(advice, json!({"findings": findings}))
}

/// What `web` has after the patch, and the report.
fn patched(
    manifest: &str,
    advice: Value,
    arguments: &str,
) -> (bootfit::model::resources::Resources, Value) {
    let tree = Tree::of([("web.yaml", manifest)]);
    let report = tree.apply(&[advice], arguments);
    (resources_of(&tree.objects("web.yaml"), "app"), report)
}

fn patched_recording() -> (Tree, Value) {
    let tree = Tree::copy_of(&repository("sample-data/manifests"));
    let arguments = "patch tree --sample --min-confidence low --remove-cpu-limits";
    assert_eq!(tree.run(&format!("{arguments} --check")).status, 1);
    tree.run(&format!("{arguments} --write")).ok();
    assert_eq!(tree.run(&format!("{arguments} --check")).ok(), "");
    (tree, bootfit("analyze --sample -o json").json())
}

#[test]
fn the_recordings_manifests_get_the_advised_values() {
    let (tree, analysis) = patched_recording();
    for row in items(&analysis["containers"]) {
        let name = |key: &str| row[key].as_str().unwrap();
        let written = resources_of(
            &tree.objects(&format!("{}-{}.yaml", name("namespace"), name("workload"))),
            name("container"),
        );
        let mut expected: bootfit::model::resources::Resources =
            serde_json::from_value(row["recommended"].clone()).unwrap();
        if has_finding(row, "memory-leak") {
            expected.memory_request_bytes = row["current"]["memory_request_bytes"].as_f64();
            expected.memory_limit_bytes = row["current"]["memory_limit_bytes"].as_f64();
        }
        assert_eq!(written, expected, "{}", name("workload"));
    }
    let target = &tree.objects("shop-api.yaml")[1]["spec"]["metrics"][0]["resource"]["target"];
    assert_eq!(
        target["averageUtilization"].as_f64(),
        container(&analysis, "api")["hpa"][0]["recommended_percent"].as_f64()
    );
}

#[test]
#[ignore = "needs kube-apiserver"]
fn the_api_server_admits_every_patched_pod_under_the_quota() {
    let (cluster, (tree, _)) = (Cluster::start(), patched_recording());
    let (policies, workloads): (Vec<_>, Vec<_>) = tree
        .files()
        .into_iter()
        .partition(|(name, _)| name.starts_with("00-"));
    documents(&policies[0].1)
        .iter()
        .for_each(|object| drop(cluster.create(object)));
    let mut created = 0;
    for workload in workloads.iter().map(|(_, text)| documents(text).remove(0)) {
        for replica in 0..workload["spec"]["replicas"].as_u64().unwrap_or(1) {
            cluster.create(&pod_of(
                &workload,
                &format!(
                    "{}-{replica}",
                    workload["metadata"]["name"].as_str().unwrap()
                ),
            ));
            created += 1;
        }
    }
    let quota = cluster
        .list("/api/v1/namespaces/shop/resourcequotas")
        .remove(0);
    assert_eq!(
        (created, &quota["status"]["used"]["pods"]),
        (17, &json!("8"))
    );
    cluster.kubectl(&format!(
        "apply --dry-run=server -f {}/tree",
        tree.path().display()
    ));
}

#[test]
fn the_diff_is_one_that_git_applies_and_nothing_is_written() {
    let (manifest, tree) = (deployment("web", NOW, ""), Tree::of([]));
    tree.write("web.yaml", &manifest);
    let diff = tree.patch(&[web(NOW, WANTED)], ALL).ok();
    assert!(
        diff.starts_with("--- a/tree/web.yaml\n+++ b/tree/web.yaml\n@@")
            && diff.contains("+            cpu: 100m\n"),
        "{diff}"
    );
    assert_eq!(tree.read("web.yaml"), manifest);
    let evidence = json!({"arithmetic": [{"field": "cpu_request", "text": "steady p95 100m"}]});
    let summary = tree
        .patch(
            &[
                merged(web(NOW, WANTED), evidence),
                advice("Deployment shop/gone/app", NOW, WANTED),
            ],
            "tree -o markdown",
        )
        .ok();
    assert!(
        ["500m→100m", "steady p95 100m", "no file describes it"]
            .iter()
            .all(|part| summary.contains(part)),
        "{summary}"
    );
}

#[test]
fn every_kind_of_file_and_workload_is_found() {
    let pod = "{containers: [{name: app, image: i}], initContainers: [{name: side, image: i, restartPolicy: Always}]}";
    let template = format!("{{template: {{spec: {pod}}}}}");
    let object = |version: &str, kind: &str, spec: &str| {
        format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: web}}, spec: {spec}}}")
    };
    let stateful = object("apps/v1", "StatefulSet", &template);
    let rollout = object(
        "argoproj.io/v1alpha1",
        "Rollout",
        "{workloadRef: {kind: Deployment, name: web}}",
    );
    for (kind, name, text) in [
        ("Pod", "a.yml", object("v1", "Pod", pod)),
        (
            "DaemonSet",
            "a.kyaml",
            format!("---\n{}\n", object("apps/v1", "DaemonSet", &template)),
        ),
        (
            "Job",
            "a.yaml",
            format!(
                "---\n# none\n---\n{}\n...\n",
                object("batch/v1", "Job", &template)
            ),
        ),
        (
            "CronJob",
            "a.YAML",
            object(
                "batch/v1",
                "CronJob",
                &format!("{{jobTemplate: {{spec: {template}}}}}"),
            ),
        ),
        (
            "StatefulSet",
            "a.yaml",
            format!("apiVersion: v1\nkind: List\nitems:\n- {stateful}\n"),
        ),
        (
            "StatefulSet",
            "a.json",
            serde_json::to_string_pretty(&documents(&stateful)[0]).unwrap(),
        ),
        (
            "Rollout",
            "a.yaml",
            format!(
                "{rollout}\n---\n{}",
                object("apps/v1", "Deployment", &template)
            ),
        ),
        (
            "CloneSet",
            "a.yaml",
            object("apps.kruise.io/v1alpha1", "CloneSet", &template),
        ),
    ] {
        let tree = Tree::of([(name, text.as_str())]);
        let advised = [("app", WANTED), ("side", "10m - 16Mi 64Mi")];
        tree.apply(
            &advised.map(|(container, values)| {
                advice(&format!("{kind} shop/web/{container}"), "- - - -", values)
            }),
            "tree",
        );
        for (container, values) in advised {
            assert_eq!(
                resources_of(&tree.objects(name), container),
                resources(values),
                "{kind} in {name}"
            );
        }
        assert!(!name.ends_with("json") || serde_json::from_str::<Value>(&tree.read(name)).is_ok());
    }
}

#[test]
fn quantities_are_canonical_and_compared_by_value() {
    let manifest = deployment(
        "web",
        "- - - -",
        "resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {memory: '2147483648'}}",
    );
    let tree = Tree::of([("web.yaml", manifest.as_str())]);
    assert_eq!(
        tree.patch(&[web(NOW, "500m - 1Gi 2Gi")], "tree --threshold 0 --check")
            .ok(),
        ""
    );
    assert_eq!(
        tree.patch(&[web(NOW, "530m - 1Gi 2100Mi")], "tree --check")
            .ok(),
        ""
    );
    tree.apply(&[web(NOW, "2000m - 3072Mi 3073Mi")], "tree");
    let block =
        &tree.objects("web.yaml")[0]["spec"]["template"]["spec"]["containers"][0]["resources"];
    assert_eq!(
        *block,
        json!({"requests": {"cpu": "2", "memory": "3Gi"}, "limits": {"memory": "3073Mi"}})
    );
}

#[test]
fn doubtful_advice_only_raises_and_a_leak_is_not_fed() {
    let low = |advice| merged(advice, json!({"confidence": "low"}));
    let leak = || {
        with_findings(
            web(NOW, "500m 1 1500Mi 3Gi"),
            &["memory-leak", "steady-oom"],
        )
    };
    for (written, advice, arguments, expected) in [
        (NOW, low(web(NOW, WANTED)), ALL, NOW),
        (
            NOW,
            low(web(NOW, WANTED)),
            "tree --remove-cpu-limits --min-confidence low",
            WANTED,
        ),
        (
            NOW,
            with_findings(low(web(NOW, "100m - 256Mi 2100Mi")), &["startup-oom"]),
            ALL,
            "500m 1 1Gi 2100Mi",
        ),
        (
            "500m - 1Gi -",
            low(web("500m - 1Gi -", "500m - 1Gi 2Gi")),
            ALL,
            "500m - 1Gi -",
        ),
        (NOW, leak(), ALL, NOW),
        (NOW, leak(), "tree --feed-leaks", "500m 1 1500Mi 3Gi"),
        // Raised since the pods were measured.
        (
            "500m 1 3Gi 4Gi",
            merged(web(NOW, WANTED), json!({"image": "app:1"})),
            ALL,
            "100m - 3Gi 4Gi",
        ),
        (NOW, web(NOW, WANTED), "tree", "100m 1 256Mi 512Mi"),
    ] {
        assert_eq!(
            patched(&deployment("web", written, ""), advice, arguments).0,
            resources(expected),
            "{arguments}"
        );
    }
}

#[test]
fn a_policy_in_the_tree_keeps_the_cpu_limit() {
    let quota = "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: shop}, spec: {hard: {limits.cpu: 9}}}";
    let (after, report) = patched(
        &format!("{}---\n{quota}", deployment("web", NOW, "")),
        web(NOW, WANTED),
        ALL,
    );
    assert_eq!(after, resources("100m 1 256Mi 512Mi"));
    assert!(
        report["changes"][0]["held"][0]
            .as_str()
            .unwrap()
            .contains("ResourceQuota q counts limits.cpu")
    );
}

#[test]
fn a_request_and_its_autoscaler_move_together_or_not_at_all() {
    let retune = json!({"hpa": [{"name": "web", "resource": "cpu", "current_percent": 60, "recommended_percent": 300}]});
    let scaled = merged(web(NOW, WANTED), retune);
    let (alone, _) = patched(&deployment("web", NOW, ""), scaled.clone(), ALL);
    assert_eq!(alone, resources("500m - 256Mi 512Mi"));
    for (version, kind, spec, pointer, expected) in [
        (
            "autoscaling/v1",
            "HorizontalPodAutoscaler",
            "targetCPUUtilizationPercentage: 60",
            "/targetCPUUtilizationPercentage",
            json!(300),
        ),
        (
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "maxReplicas: 3",
            "/metrics/0/resource/target/averageUtilization",
            json!(400),
        ),
        (
            "keda.sh/v1alpha1",
            "ScaledObject",
            "triggers: [{type: cpu, metricType: Utilization, metadata: {value: '60'}}]",
            "/triggers/0/metadata/value",
            json!("300"),
        ),
    ] {
        let scaler = format!(
            "{{apiVersion: {version}, kind: {kind}, metadata: {{name: web}}, spec: {{scaleTargetRef: {{kind: Deployment, name: web}}, {spec}}}}}"
        );
        let tree = Tree::of([
            ("web.yaml", deployment("web", NOW, "").as_str()),
            ("hpa.yaml", &scaler),
        ]);
        fs::write(
            tree.path().join("bootfit.toml"),
            "sizing.hpa_max_target = \"400%\"",
        )
        .unwrap();
        tree.apply(std::slice::from_ref(&scaled), ALL);
        assert_eq!(
            resources_of(&tree.objects("web.yaml"), "app"),
            resources(WANTED)
        );
        assert_eq!(
            tree.objects("hpa.yaml")[0]["spec"].pointer(pointer),
            Some(&expected)
        );
    }
}

#[test]
fn a_limit_stays_above_the_autoscalers_scaling_point() {
    let metric = "{type: Resource, resource: {name: memory, target: {averageUtilization: 80}}}";
    let scaler = format!(
        "{{kind: HorizontalPodAutoscaler, metadata: {{name: web}}, spec: {{scaleTargetRef: {{name: web}}, metrics: [{metric}]}}}}"
    );
    // 80% of 1Gi, × 1.25.
    assert_eq!(
        patched(
            &format!("{}---\n{scaler}", deployment("web", NOW, "")),
            web(NOW, WANTED),
            ALL
        )
        .0,
        resources("100m - 256Mi 1Gi")
    );
}

#[test]
fn jvm_options_bound_the_memory_limit() {
    // A heap needs 128Mi of metaspace beside it, and a tenth of itself or 64Mi.
    for (options, limit, finding) in [
        (
            "env: [{name: JAVA_TOOL_OPTIONS, value: -Xmx1000m}]",
            1228.0,
            "jvm-processor-count",
        ),
        (
            "command: [java, -Xmx256m, -XX:ActiveProcessorCount=2, -jar, app.jar]",
            512.0,
            "",
        ),
        (
            "env: [{name: JAVA_OPTS, value: '-XX:MaxRAMPercentage=75.0'}]",
            2048.0,
            "jvm-processor-count",
        ),
        ("args: [-Xmx2g]", 2048.0, "jvm-heap-exceeds-limit"),
        ("image: 'eclipse-temurin:21'", 2048.0, "jvm-heap-implicit"),
    ] {
        let (after, report) = patched(&deployment("web", NOW, options), web(NOW, WANTED), ALL);
        let change = &report["changes"][0];
        assert_eq!(after.memory_limit_bytes, Some(limit * MI), "{options}");
        assert!(
            has_finding(change, finding)
                || (finding.is_empty() && items(&change["findings"]).is_empty()),
            "{change}"
        );
    }
}

#[test]
fn an_annotation_opts_out_and_pod_level_resources_keep_covering() {
    let ignored = deployment("web", NOW, "").replacen(
        "metadata:\n",
        "metadata:\n  annotations: {bootfit/ignore: 'true'}\n",
        1,
    );
    assert_eq!(patched(&ignored, web(NOW, WANTED), ALL).0, resources(NOW));

    let whole = "    spec:\n      resources: {requests: {cpu: 500m}, limits: {memory: 2Gi}}\n";
    let tree = Tree::of([(
        "web.yaml",
        deployment("web", NOW, "")
            .replace("    spec:\n", whole)
            .as_str(),
    )]);
    tree.apply(&[web(NOW, "800m 1 1Gi 3Gi")], "tree");
    let pod = &tree.objects("web.yaml")[0]["spec"]["template"]["spec"];
    assert_eq!(
        pod["resources"],
        json!({"requests": {"cpu": "800m"}, "limits": {"memory": "3Gi"}})
    );
}

#[test]
fn what_cannot_be_done_safely_is_refused_with_its_place() {
    let (manifest, advised) = (deployment("web", NOW, ""), [web(NOW, WANTED)]);
    Tree::of([("a.yaml", manifest.as_str()), ("b.yaml", &manifest)]).refuses(
        &advised,
        ALL,
        "several places (tree/a.yaml:1, tree/b.yaml:1)",
    );
    Tree::of([(
        "a.yaml",
        "kind: Deployment\nmetadata:\n  name: web\n spec: [\n",
    )])
    .refuses(&advised, ALL, "tree/a.yaml:4");
    Tree::of([("a.yaml", manifest.replace("1Gi", "1GB").as_str())]).refuses(
        &advised,
        ALL,
        "not a Kubernetes quantity",
    );
    Tree::of([(
        "a.yaml",
        format!("{manifest}#{}", " ".repeat(17 << 20)).as_str(),
    )])
    .refuses(&advised, ALL, "larger than 16 MiB");
    let levels =
        (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    Tree::of([(
        "a.yaml",
        format!("{manifest}a0: &a0 x\n{}", levels.collect::<String>()).as_str(),
    )])
    .refuses(&advised, ALL, "aliases expand");

    let tree = Tree::of([("a.yaml", manifest.as_str())]);
    tree.patch(
        &[merged(
            web(NOW, WANTED),
            json!({"recommended": {"memory_limit_bytes": 512}}),
        )],
        ALL,
    )
    .fails(3, "cores and bytes");
    std::fs::write(tree.path().join("newer.json"), r#"{"schema": 2}"#).unwrap();
    tree.run("patch tree --advice newer.json")
        .fails(3, "upgrade bootfit");
    std::fs::create_dir(tree.path().join("empty")).unwrap();
    for arguments in [
        "patch tre --sample",
        "patch empty --sample --check",
        "audit empty",
    ] {
        tree.run(arguments).fails(3, "check the path");
    }
    tree.write("kustomization.yaml", "resources: [a.yaml, inner]");
    tree.write("inner/kustomization.yaml", "resources: [../inner]");
    assert!(
        tree.run("audit tree")
            .stdout
            .contains("more than 32 levels deep")
    );
}

#[test]
fn unrelated_files_and_templates_are_passed_over() {
    let manifest = deployment("web", NOW, "");
    let tree = Tree::of([
        ("web.yaml", manifest.as_str()),
        ("other/broken.yaml", "a: [1"),
        ("other/list.json", "[1, 2]"),
        ("chart/Chart.yaml", "name: other"),
        ("chart/templates/web.yaml", &manifest),
        (
            "loose-template.yaml",
            "{{- if .Values.web }}\nname: web\n{{- end }}",
        ),
        (".git/web.yaml", &manifest),
    ]);
    let (before, latin) = (tree.files(), tree.path().join("tree/latin.yaml"));
    std::fs::write(&latin, b"name: caf\xe9").unwrap();
    tree.apply(
        &[
            web(NOW, WANTED),
            advice("Deployment shop/elsewhere/app", NOW, WANTED),
        ],
        ALL,
    );
    std::fs::remove_file(latin).unwrap();
    assert_eq!(
        Vec::from_iter(
            tree.files()
                .iter()
                .filter(|(name, text)| before[*name] != **text)
                .map(|file| file.0)
        ),
        ["web.yaml"]
    );
}

#[test]
fn nothing_outside_the_path_is_written() {
    let manifest = deployment("web", NOW, "");
    let tree = Tree::of([
        ("outside/web.yaml", manifest.as_str()),
        ("inside/other.yaml", ""),
    ]);
    shell(
        tree.path().join("tree/inside"),
        "ln -s ../outside/web.yaml web.yaml && ln -s ../outside folder",
    );
    tree.apply(&[web(NOW, WANTED)], "tree/inside");
    assert_eq!(tree.read("outside/web.yaml"), manifest);
}

#[test]
fn the_configuration_opts_out_everywhere_and_a_mistyped_name_is_reported() {
    let tree = Tree::of([("web.yaml", deployment("web", NOW, "").as_str())]);
    let configure = |name: &str| {
        std::fs::write(
            tree.path().join("bootfit.toml"),
            format!("[overrides.'{name}']\nignore = true"),
        )
        .unwrap()
    };
    configure("shop/web");
    for target in ["tree", "--patches out"] {
        assert_eq!(
            tree.patch(&[web(NOW, WANTED)], &format!("{target} --check"))
                .ok(),
            ""
        );
    }
    for (name, is_reported) in [
        ("shop/wbe", true),
        ("shpo/web", true),
        ("payments/web", false),
    ] {
        configure(name);
        assert_eq!(
            tree.patch(&[web(NOW, WANTED)], "tree")
                .stderr
                .contains("matches nothing"),
            is_reported,
            "{name}"
        );
    }
    configure("data");
    assert_eq!(
        tree.run("analyze --sample -n data --fail-on info").status,
        0
    );
}

#[test]
fn what_the_user_left_out_stays_out() {
    let manifest = deployment("web", NOW, "");
    let tree = Tree::of([("web.yaml", manifest.as_str())]);
    let configure = |text: &str| std::fs::write(tree.path().join("bootfit.toml"), text).unwrap();
    for flag in ["--namespace=", "-n ,", "-n shop --namespace="] {
        tree.patch(&[web(NOW, WANTED)], &format!("tree --write {flag}"))
            .fails(2, "namespace is empty");
        tree.run(&format!("controller {flag}"))
            .fails(2, "namespace is empty");
    }
    configure("namespaces = ['']");
    tree.patch(&[web(NOW, WANTED)], "tree --write")
        .fails(2, "namespace is empty");
    for key in [
        "web",
        "deployment/web",
        "shop/deploy/web",
        "Shop/Web",
        "shop.web",
        "web/app",
        "deployments.apps/web",
    ] {
        configure(&format!("[overrides.'{key}']\nignore = true"));
        tree.patch(&[web(NOW, WANTED)], "tree --write")
            .fails(2, "write \"shop/web");
    }
    assert_eq!(tree.read("web.yaml"), manifest);
    for key in ["staging/web", "webhooks", "shop/web-old"] {
        configure(&format!("[overrides.'{key}']\nignore = true"));
        assert!(
            tree.patch(&[web(NOW, WANTED)], "tree").ok().contains("+++"),
            "{key}"
        );
    }
}
