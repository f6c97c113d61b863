//! Real public manifests, values files and policies.

use bootfit::model::json::read_resources;
use serde_json::{Value, json};

use crate::overlays::{add_chart, assert_helm_renders};
use crate::support::scenario::resources;
use crate::support::tree::*;
use crate::support::*;

const WANTED: &str = "123m - 900Mi 1500Mi";

fn corpus(name: &str) -> String {
    std::fs::read_to_string(shared("gitops-corpus").join(name)).unwrap()
}

/// Every indent doubled. A dash gets the extra spaces after it, so that its item's keys stay aligned.
fn reindented(text: &str) -> String {
    let double = |line: &str| {
        let rest = line.trim_start_matches(' ');
        let item = rest.strip_prefix("- ").map(|item| format!("-   {item}"));
        format!(
            "{}{}\n",
            " ".repeat(2 * (line.len() - rest.len())),
            item.as_deref().unwrap_or(rest)
        )
    };
    text.lines().map(double).collect()
}

const SPELLINGS: [fn(&str) -> String; 4] = [
    str::to_owned,
    |text| text.replace('\n', "\r\n"),
    |text| format!("\u{feff}{text}"),
    reindented,
];

/// The value with the block at `pointer` taken out, and that block. A string on the way is read as YAML.
fn split(mut value: Value, pointer: &str) -> (Value, Value) {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    let steps = parent.split('/').skip(1);
    let holder = steps.fold(&mut value, |outer, step| {
        let inner = if let Ok(index) = step.parse::<usize>() {
            &mut outer[index]
        } else {
            &mut outer[step]
        };
        *inner = match inner.take() {
            Value::String(text) => documents(&text).remove(0),
            Value::Null => json!({}),
            other => other,
        };
        inner
    });
    let block = holder
        .as_object_mut()
        .unwrap()
        .remove(key)
        .unwrap_or_default();
    (value, block)
}

#[test]
#[ignore = "needs Helm and the corpus"]
fn every_manifest_and_values_file_is_edited_in_every_spelling() {
    let pod = "spec/template/spec";
    let cases = [
        (
            "manifests/argo-rollout.yaml",
            "Rollout n/istio-subset-split/istio-subset-split",
            format!("/3/{pod}/containers/0/resources"),
        ),
        (
            "manifests/cartservice.yaml",
            "Deployment n/cartservice/server",
            format!("/0/{pod}/containers/0/resources"),
        ),
        (
            "manifests/cartservice.yaml",
            "Deployment n/redis-cart/redis",
            format!("/3/{pod}/containers/0/resources"),
        ),
        (
            "manifests/cnpg-cluster.yaml",
            "Cluster n/gke-pg-cluster/postgres",
            "/0/spec/resources".into(),
        ),
        (
            "manifests/cnpg-storage-only.yaml",
            "Cluster n/postgresql-pvc-template/postgres",
            "/0/spec/resources".into(),
        ),
        (
            "manifests/cronjob.yaml",
            "CronJob n/backup-daily/backup",
            format!("/0/spec/jobTemplate/{pod}/containers/0/resources"),
        ),
        (
            "manifests/ledgerwriter-jvm.yaml",
            "Deployment n/ledgerwriter/ledgerwriter",
            format!("/0/{pod}/containers/0/resources"),
        ),
        (
            "manifests/loadgenerator.yaml",
            "Deployment n/loadgenerator/frontend-check",
            format!("/0/{pod}/initContainers/0/resources"),
        ),
        (
            "manifests/statefulset.yaml",
            "StatefulSet n/database-primary/database",
            format!("/0/{pod}/containers/0/resources"),
        ),
        (
            "helm/online-boutique-values.yaml",
            "Deployment n/cartservice/server",
            "/0/cartService/resources".into(),
        ),
        (
            "helm/podinfo-values-prod.yaml",
            "Deployment n/podinfo/podinfo",
            "/0/resources".into(),
        ),
        (
            "helm/prometheus-adapter-values.yaml",
            "Deployment n/prometheus-adapter/prometheus-adapter",
            "/0/resources".into(),
        ),
        (
            "helm/scaffold-values.yaml",
            "Deployment n/scaffold/app",
            "/0/resources".into(),
        ),
        (
            "helm/flux-helmreleases.yaml",
            "Deployment istio-system/istiod/discovery",
            "/2/spec/values/pilot/resources".into(),
        ),
        (
            "helm/argocd-values-string.yaml",
            "Deployment argo/argo-server/argo-server",
            "/0/spec/source/helm/values/server/resources".into(),
        ),
        (
            "helm/argocd-values-object.yaml",
            "Deployment guestbook/guestbook/app",
            "/0/spec/source/helm/valuesObject/resources".into(),
        ),
    ];
    for ((name, target, pointer), spell) in cases
        .iter()
        .flat_map(|case| SPELLINGS.map(|spell| (case, spell)))
    {
        let before = spell(&corpus(name));
        let tree = Tree::of([(*name, before.as_str())]);
        let in_values = pointer
            .split('/')
            .skip(2)
            .filter(|key| !["spec", "source", "helm"].contains(key) && !key.starts_with("values"));
        let in_values = in_values.collect::<Vec<_>>().join(".");
        if name.starts_with("helm") {
            let (workload, container) = target.split_once(' ').unwrap().1.rsplit_once('/').unwrap();
            let release = if name.contains("flux") {
                "release = 'istiod'"
            } else {
                ""
            };
            let entry = format!(
                "[[helm]]\nworkload = '{workload}'\ncontainer = '{container}'\nfile = 'tree/{name}'\npath = '{in_values}'\nchart_sets_cpu_limit = false\n{release}"
            );
            std::fs::write(tree.path().join("bootfit.toml"), entry).unwrap();
        }
        let report = tree.apply(
            &[advice(target, "- - - -", WANTED)],
            "tree --remove-cpu-limits",
        );

        let after = tree.read(name);
        let [(rest_before, _), (rest_after, mut block)] =
            [&before, &after].map(|text| split(documents(text).into(), pointer));
        assert!(rest_before == rest_after, "{name}: {after}");
        assert_eq!(
            read_resources(&block.take()).unwrap(),
            resources(WANTED),
            "{name}: {report}"
        );
        let marks = |text: &str| {
            (
                text.starts_with('\u{feff}'),
                text.contains("\r\n"),
                text.replace("\r\n", "").contains('\n'),
                text.matches('#').count(),
            )
        };
        assert_eq!(marks(&after), marks(&before), "{name}");
        let mut changed = similar::TextDiff::from_lines(&before, &after)
            .iter_all_changes()
            .filter(|line| line.tag() != similar::ChangeTag::Equal)
            .map(|line| line.value().to_owned())
            .collect::<Vec<_>>();
        changed.retain(|line| {
            !["resources:", "requests:", "limits:", "cpu:", "memory:"]
                .iter()
                .any(|key| line.trim_start().starts_with(key))
        });
        assert_eq!(changed, [""; 0], "{name}");

        if name.contains("-values.") || name.contains("-values-prod") {
            add_chart(&tree, &in_values, "{}");
            assert_helm_renders(&tree, &format!("-f {name}"), WANTED);
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn values_that_are_plainly_a_containers_need_no_mapping_and_the_others_are_refused() {
    let tree = Tree::copy_of(&shared("gitops-corpus/helm"));
    let targets = [
        "Deployment n/cartservice/server",
        "Deployment n/podinfo/podinfo",
        "Deployment n/prometheus-adapter/prometheus-adapter",
    ];
    let report = tree.apply(
        &targets.map(|target| advice(target, "- - - -", WANTED)),
        "tree",
    );
    let files: Vec<_> = items(&report["changes"])
        .iter()
        .map(|change| change["file"].as_str().unwrap())
        .collect();
    assert_eq!(
        files,
        [
            "tree/online-boutique-values.yaml",
            "tree/podinfo-values-prod.yaml",
            "tree/prometheus-adapter-values.yaml"
        ]
    );
    tree.refuses(
        &[advice(
            "Deployment istio-system/istiod/discovery",
            "100m - 128Mi -",
            WANTED,
        )],
        "tree",
        "helm is not on PATH",
    );
}

#[test]
#[ignore = "needs kustomize and the corpus"]
fn stacked_overlays_change_only_at_the_top() {
    let fargate = "modules/fundamentals/fargate";
    for spell in SPELLINGS {
        let tree = Tree::copy_of(&shared("gitops-corpus/manifests/kustomize"));
        tree.files()
            .iter()
            .for_each(|(name, text)| tree.write(name, &spell(text)));
        let before = tree.files();
        let targets = ["checkout/checkout", "checkout-redis/redis"];
        let advised = targets
            .map(|target| advice(&format!("Deployment checkout/{target}"), "- - - -", WANTED));
        tree.apply(&advised, &format!("tree/{fargate}/sizing"));
        let built = tree.render(&format!("kustomize build {fargate}/sizing"));
        assert_eq!(
            ["checkout", "redis"].map(|name| resources_of(&built, name)),
            [resources(WANTED); 2]
        );
        assert!(
            before
                .iter()
                .all(|(name, text)| name.contains("/sizing/") || tree.read(name) == *text)
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn every_policy_is_judged_rightly_in_every_spelling() {
    let all = json!(["cpu_request", "memory_request", "cpu_limit", "memory_limit"]);
    let bounds = "---\n{apiVersion: kubescape.io/v1, kind: ControlConfiguration, metadata: {name: bounds}, settings: {cpuRequestMin: 0.1, cpuRequestMax: 5, cpuLimitMin: 0.5, cpuLimitMax: 6}}\n\
        ---\n{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: b}, spec: \
        {policyName: kubescape-c-0050-deny-resources-with-cpu-limit-or-request-not-set, paramRef: {name: bounds}, validationActions: [Deny]}}\n";
    let cpu =
        |request: f64, limit: f64| json!({"cpu_request_cores": request, "cpu_limit_cores": limit});
    for (name, beside, findings, enforced, demands) in [
        (
            "gatekeeper-limits",
            "",
            "admission-requires-cpu-limit",
            true,
            json!({"required": ["cpu_limit", "memory_limit"], "max": {"cpu_limit_cores": 0.2, "memory_limit_bytes": 1 << 30}}),
        ),
        (
            "gatekeeper-ratios",
            "",
            "admission-requires-cpu-limit admission-requires-guaranteed",
            true,
            json!({"required": all, "max_cpu_ratio": 10.0, "max_memory_ratio": 1.0}),
        ),
        (
            "kyverno-cel-forbid-cpu-limits",
            "",
            "",
            false,
            json!({"forbids_cpu_limit": true}),
        ),
        (
            "kyverno-ratio",
            "",
            "admission-memory-ratio",
            false,
            json!({"max_memory_ratio": 2.5}),
        ),
        (
            "kyverno-require-requests-limits",
            "",
            "",
            false,
            json!({"required": ["cpu_request", "memory_request", "memory_limit"]}),
        ),
        (
            "limitrange",
            "",
            "limitrange-default-cpu-limit limitrange-max-cpu limitrange-max-cpu",
            true,
            Value::Null,
        ),
        ("resourcequota", "", "", true, Value::Null),
        ("resourcequota-scoped", "", "", true, Value::Null),
        (
            "vap-cpu-range",
            "",
            "policy-not-understood",
            false,
            Value::Null,
        ),
        (
            "vap-cpu-range",
            bounds,
            "admission-requires-cpu-limit",
            true,
            json!({"required": ["cpu_request", "cpu_limit"], "min": cpu(0.1, 0.5), "max": cpu(5.0, 6.0)}),
        ),
    ] {
        for spell in SPELLINGS {
            let tree = Tree::of([
                (
                    "policy.yaml",
                    spell(&corpus(&format!("policies/{name}.yaml"))).as_str(),
                ),
                ("beside.yaml", beside),
            ]);
            let audit = tree.run("audit tree -o json").json();
            let mut ids: Vec<_> = items(&audit["findings"])
                .iter()
                .map(|finding| finding["id"].as_str().unwrap())
                .collect();
            ids.sort();
            let policy = &audit["policies"][0];
            assert_eq!(
                (ids.join(" ").as_str(), &policy["enforced"]),
                (findings, &json!(enforced)),
                "{name}"
            );
            assert_eq!(
                merged(policy["demands"].clone(), demands.clone()),
                policy["demands"],
                "{name}"
            );
        }
    }
}
