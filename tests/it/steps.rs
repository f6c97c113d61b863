//! Taking a part of the advice, leaving workloads alone, and the text of a pull request.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, namespace};
use crate::support::scenario::resources;
use crate::support::tree::*;
use crate::support::*;

const NOW: &str = "500m 1 1Gi 2Gi";
const MIXED: &str = "100m - 1536Mi 4Gi";

fn web() -> [Value; 1] {
    [advice("Deployment shop/web/app", NOW, MIXED)]
}

fn changed(report: &Value) -> Vec<&str> {
    items(&report["changes"])
        .iter()
        .map(|change| change["workload"].as_str().unwrap())
        .collect()
}

#[test]
fn a_step_takes_one_resource_one_direction_or_a_share() {
    for (flags, expected) in [
        ("--resource cpu", "100m - 1Gi 2Gi"),
        ("--resource memory", "500m 1 1536Mi 4Gi"),
        ("--direction up", "500m - 1536Mi 4Gi"),
        ("--direction down", "100m 1 1Gi 2Gi"),
        ("--max-step 25%", "375m 1 1280Mi 2560Mi"),
        ("--max-step 5", "475m 1 1075Mi 2150Mi"),
    ] {
        let tree = Tree::of([("web.yaml", &*deployment("web", NOW, ""))]);
        tree.apply(&web(), &format!("tree --remove-cpu-limits {flags}"));
        assert_eq!(
            resources_of(&tree.objects("web.yaml"), "app"),
            resources(expected),
            "{flags}"
        );
    }
}

#[test]
fn workloads_are_chosen_by_label_by_rank_and_by_name() {
    let killed =
        json!({"findings": [{"id": "startup-oom", "severity": "critical", "message": "killed"}]});
    let advised = [
        advice("Deployment shop/small/app", NOW, "400m 1 1Gi 2Gi"),
        advice("Deployment shop/large/app", NOW, "10m 1 64Mi 2Gi"),
        merged(
            advice("Deployment shop/killed/app", NOW, "500m 1 1Gi 3Gi"),
            killed,
        ),
    ];
    let tree = || {
        Tree::of([(
            "all.yaml",
            &*["small", "large", "killed"]
                .map(|name| deployment(name, NOW, ""))
                .join("---\n"),
        )])
    };
    for (flags, expected) in [
        ("--top 2", &["killed", "large"][..]),
        ("-l app=small", &["small"]),
        ("-l app!=small,app!=large", &["killed"]),
        ("--exclude shop/*l*e* --exclude other", &["small"]),
        ("--exclude sh*", &[]),
    ] {
        assert_eq!(
            changed(&tree().apply(&advised, &format!("tree {flags}"))),
            expected,
            "{flags}"
        );
    }
    tree()
        .patch(&advised, "tree --exclude large")
        .fails(2, "write shop/large");
    tree()
        .patch(&advised, "tree -l =")
        .fails(2, "no label selector");
}

#[test]
fn every_command_with_a_source_leaves_out_what_is_excluded() {
    let all = bootfit("analyze --sample -o json").json();
    let mut expected = items(&all["containers"]).to_vec();
    expected.retain(|row| row["namespace"] != "batch" && row["workload"] != "checkout");
    let flags = "--sample --exclude batch --exclude shop/check* -o json";
    assert!(expected.len() + 2 <= items(&all["containers"]).len());
    assert_eq!(
        items(&bootfit(&format!("analyze {flags}")).json()["containers"]),
        expected
    );
    for command in ["report", "backtest", "audit"] {
        let ran = bootfit(&format!("{command} {flags}"));
        assert!(
            ran.stdout.len() > 100 && !ran.stdout.contains("\"checkout\""),
            "{command}: {ran:?}"
        );
    }
}

fn vpa(spec: Value) -> Value {
    let spec = merged(
        json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}),
        spec,
    );
    json!({"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": {"name": "mine", "namespace": "shop"}, "spec": spec})
}

#[test]
fn a_workload_is_left_to_an_active_vpa() {
    let off_for_it =
        json!({"resourcePolicy": {"containerPolicies": [{"containerName": "app", "mode": "Off"}]}});
    for (spec, is_active) in [
        (json!({}), true),
        (json!({"updatePolicy": {"updateMode": "Initial"}}), true),
        (json!({"updatePolicy": {"updateMode": "Off"}}), false),
        (off_for_it, false),
    ] {
        let report = Tree::of([
            ("web.yaml", &*deployment("web", NOW, "")),
            ("vpa.json", &vpa(spec).to_string()),
        ])
        .apply(&web(), "tree");
        assert_eq!(
            (
                changed(&report).is_empty(),
                report["skipped"]
                    .to_string()
                    .contains("VerticalPodAutoscaler mine")
            ),
            (is_active, is_active)
        );
    }
}

#[test]
#[ignore = "needs kube-apiserver"]
fn a_live_cluster_must_be_the_measured_one_and_its_vpas_count() {
    let (cluster, tree) = (
        Cluster::start(),
        Tree::of([("web.yaml", &*deployment("web", NOW, ""))]),
    );
    let live = format!("tree --live --kubeconfig {} -o json", cluster.kubeconfig());
    cluster.create(&namespace("shop"));
    let context = cluster.kubectl("config current-context");
    tree.patch(&web(), &live).fails(
        3,
        &format!(
            "context \"{}\" has none of the measured workloads",
            context.trim()
        ),
    );
    cluster.kubectl(&format!(
        "apply -n shop -f {}/tree/web.yaml",
        tree.path().display()
    ));
    assert_eq!(
        tree.patch(&web(), &live).json()["changes"][0]["to"],
        json!(resources(MIXED))
    );

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "verticalpodautoscalers.autoscaling.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {"group": "autoscaling.k8s.io", "scope": "Namespaced", "names": {"kind": "VerticalPodAutoscaler", "plural": "verticalpodautoscalers"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}});
    cluster
        .call(
            "POST",
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            &definition,
        )
        .unwrap();
    let path = "/apis/autoscaling.k8s.io/v1/namespaces/shop/verticalpodautoscalers";
    servers::wait_until("the kind is served", || {
        cluster.call("POST", path, &vpa(json!({}))).is_ok()
    });
    servers::wait_until("the VPA is seen", || {
        tree.patch(&web(), &live)
            .ok()
            .contains("VerticalPodAutoscaler mine")
    });
}

#[test]
fn a_policy_that_cannot_be_read_stops_only_its_namespace() {
    let broken = "kind: LimitRange\nmetadata:\n  name: a\n  name: b\n  namespace: other\n";
    let with = |policy: &str| {
        Tree::of([
            ("web.yaml", &*deployment("web", NOW, "")),
            ("range.yaml", policy),
        ])
    };
    assert_eq!(changed(&with(broken).apply(&web(), "tree")), ["web"]);
    with(&broken.replace("  namespace: other\n", "")).refuses(&web(), "tree", "cannot be read");
}

#[test]
#[ignore = "needs root"]
fn a_file_keeps_its_owner_and_mode() {
    let tree = Tree::of([("web.yaml", &*deployment("web", NOW, ""))]);
    let path = tree.path().join("tree/web.yaml");
    std::os::unix::fs::chown(&path, Some(1234), Some(4321)).unwrap();
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o640)).unwrap();
    assert_eq!(changed(&tree.apply(&web(), "tree")), ["web"]);
    let after = path.metadata().unwrap();
    assert_eq!(
        (after.uid(), after.gid(), after.mode() & 0o777),
        (1234, 4321, 0o640)
    );
}

#[test]
fn a_description_leads_with_what_matters_and_fits_a_pull_request() {
    let tree = Tree::copy_of(&repository("sample-data/manifests"));
    let text = tree
        .run("patch tree --sample --min-confidence low -o markdown")
        .ok();
    let parts = [
        "Measured from",
        "### Fixed",
        "### Freed",
        "### Held back",
        "### Workloads that will restart",
        "### Changes",
    ];
    assert!(
        parts.map(|part| text.find(part).expect(part)).is_sorted(),
        "{text}"
    );

    let names = Vec::from_iter((0..900).map(|number| format!("service-with-a-long-name-{number}")));
    let tree = Tree::of([(
        "all.yaml",
        &*Vec::from_iter(names.iter().map(|name| deployment(name, NOW, ""))).join("---\n"),
    )]);
    let advised = Vec::from_iter(
        names
            .iter()
            .map(|name| advice(&format!("Deployment shop/{name}/app"), NOW, MIXED)),
    );
    let text = tree.patch(&advised, "tree -o markdown").ok();
    assert!(
        (20_000..=60_000).contains(&text.len())
            && text.contains("of 900 changes")
            && text.contains("360 freed"),
        "{:.600}",
        text
    );
}

#[test]
#[ignore = "needs Git"]
fn the_documented_workflow_keeps_a_reviewers_commits() {
    let page = std::fs::read_to_string(repository("docs/gitops.md")).unwrap();
    let workflow = &page[page.find("name: bootfit\non:").unwrap()..];
    let workflow = documents(workflow.split("```").next().unwrap()).remove(0);
    let propose = items(&workflow["jobs"]["resize"]["steps"]).last().unwrap()["run"]
        .as_str()
        .unwrap();
    // This `gh` says that a pull request is open once the branch exists.
    let gh = "gh() { [ $2 != list ] || git ls-remote origin bootfit/resize | wc -l; }";
    let tree = Tree::of([
        ("propose", &*format!("{gh}\n{propose}")),
        ("main/clusters/production/web.yaml", "0"),
    ]);
    let git = "git -c user.name=reviewer -c user.email=reviewer@example.com";
    let run = |line: &str| {
        shell(
            tree.path().join("tree"),
            &format!(
                "export RUNNER_TEMP=/tmp; ({line}) >&2; git -C main log --format=%an bootfit/resize"
            ),
        )
    };
    let week = |number: u32| {
        format!(
            "git clone -q main {number} && cd {number} && echo {number} > clusters/production/web.yaml && bash -e ../propose"
        )
    };
    assert_eq!(
        run(&format!(
            "(cd main && git init -qb main && git add . && {git} commit -m start) && {}",
            week(1)
        )),
        "bootfit\nreviewer\n"
    );
    assert_eq!(
        run(&format!(
            "{} && git -C ../main show bootfit/resize | grep -x +2",
            week(2)
        )),
        "bootfit\nreviewer\n"
    );
    run(&format!(
        "cd 2 && {git} commit --allow-empty -m mine && git push origin bootfit/resize"
    ));
    assert_eq!(run(&week(3)), "reviewer\nbootfit\nreviewer\n");
}
