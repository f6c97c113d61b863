//! `patch` follows Flux and Argo CD to where a value is decided.

use serde_json::{Value, json};

use crate::support::scenario::resources;
use crate::support::tree::*;

const NOW: &str = "500m - 1Gi 2Gi";
const WANTED: &str = "100m - 256Mi 512Mi";
const PIN: &str = r#"[{"op": "replace", "path": "/spec/template/spec/containers/0/resources/requests/memory", "value": "1Gi"}]"#;

fn flux(name: &str, spec: Value) -> String {
    let spec = merged(
        json!({"path": "./apps", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}, "targetNamespace": name}),
        spec,
    );
    let object = json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": name}, "spec": spec});
    format!("---\n{}", serde_saphyr::to_string(&object).unwrap())
}

fn tree(deployers: &str) -> Tree {
    Tree::of([
        ("apps/web.yaml", &*deployment("web", NOW, "")),
        ("apps/kustomization.yaml", "resources: [web.yaml]"),
        ("clusters/apps.yaml", deployers),
    ])
}

fn web(namespace: &str) -> [Value; 1] {
    [advice(
        &format!("Deployment {namespace}/web/app"),
        NOW,
        WANTED,
    )]
}

/// What Flux builds for the deployer at this position.
fn built(tree: &Tree, position: usize) -> Vec<Value> {
    let spec = &tree.objects("clusters/apps.yaml")[position]["spec"];
    tree.write(
        "built/kustomization.yaml",
        &json!({"resources": ["../apps"], "patches": spec["patches"]}).to_string(),
    );
    tree.render("kustomize build built; rm -r built")
}

#[test]
fn advice_for_another_namespace_leaves_a_deployers_folder_alone() {
    let tree = tree(&flux("production", json!({})));
    assert_eq!(tree.patch(&web("staging"), "tree --check").ok(), "");
    tree.apply(&web("production"), "tree");
    assert_eq!(
        resources_of(&tree.objects("apps/web.yaml"), "app"),
        resources(WANTED)
    );
}

#[test]
#[ignore = "needs kustomize"]
fn a_flux_patch_wins_and_a_shared_folder_gets_one() {
    let pinned =
        json!({"patches": [{"target": {"kind": "Deployment", "name": "web"}, "patch": PIN}]});
    for deployers in [
        flux("shop", pinned) + &flux("test", json!({})),
        flux("shop", json!({})) + &flux("test", json!({})),
    ] {
        let tree = tree(&deployers).with_tools();
        assert_eq!(
            tree.apply(&web("shop"), "tree")["changes"][0]["proof"],
            "kustomize build, before and after"
        );
        assert_eq!(
            [0, 1].map(|position| resources_of(&built(&tree, position), "app")),
            [WANTED, NOW].map(resources)
        );
    }
}

#[test]
fn a_variable_is_changed_where_flux_gets_it() {
    let tree = tree(&flux(
        "shop",
        json!({"postBuild": {"substitute": {"MEMORY": "1Gi"}}}),
    ));
    let with_variable = deployment("web", NOW, "").replace("memory: 1Gi", "memory: ${MEMORY}");
    tree.write("apps/web.yaml", &with_variable);
    tree.apply(&web("shop"), "tree");
    assert!(
        tree.read("apps/web.yaml").contains("${MEMORY}")
            && tree.read("clusters/apps.yaml").contains("MEMORY: 256Mi")
    );
}

#[test]
fn an_application_set_gives_each_folder_its_namespace() {
    for generator in [
        json!({"git": {"directories": [{"path": "apps/*"}]}}),
        json!({"list": {"elements": [{"path": "apps/shop", "path.basename": "shop"}, {"path": "apps/test", "path.basename": "test"}]}}),
    ] {
        let spec = json!({"source": {"path": "{{path}}"}, "destination": {"namespace": "{{path.basename}}"}});
        let set = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": {"name": "all"},
            "spec": {"generators": [generator], "template": {"metadata": {"name": "{{path.basename}}"}, "spec": spec}}});
        let web_now = deployment("web", NOW, "");
        let tree = Tree::of([
            ("apps/shop/web.yaml", &*web_now),
            ("apps/test/web.yaml", &web_now),
            ("set.json", &set.to_string()),
            (".git/HEAD", ""),
        ]);
        tree.apply(&web("shop"), "tree");
        assert_eq!(
            (
                resources_of(&tree.objects("apps/shop/web.yaml"), "app"),
                tree.read("apps/test/web.yaml")
            ),
            (resources(WANTED), web_now)
        );
    }
}

#[test]
#[ignore = "needs kustomize"]
fn a_json_patch_names_its_target_as_the_overlay_has_renamed_it() {
    let target = json!({"group": "apps", "version": "v1", "kind": "Deployment", "name": "web", "namespace": "shop"});
    let own = json!({"namespace": "shop", "resources": ["web.yaml"], "patchesJson6902": [{"target": target, "patch": PIN}]});
    let tree = Tree::of([
        ("web.yaml", &*deployment("web", NOW, "")),
        ("kustomization.yaml", &own.to_string()),
    ])
    .with_tools();
    assert_eq!(
        tree.apply(&web("shop"), "tree")["changes"][0]["proven"],
        true
    );
    assert_eq!(
        resources_of(&tree.render("kustomize build ."), "app"),
        resources(WANTED)
    );
}

#[test]
#[ignore = "needs kustomize"]
fn an_edit_that_kustomize_carries_elsewhere_is_undone() {
    let copy = json!({"source": {"kind": "Deployment", "fieldPath": "spec.template.spec.containers.0.resources.limits.memory"},
        "targets": [{"select": {"kind": "Deployment"}, "fieldPaths": ["spec.template.spec.containers.0.args.0"]}]});
    let own = json!({"resources": ["web.yaml"], "replacements": [copy]}).to_string();
    let tree = Tree::of([
        ("web.yaml", &*deployment("web", NOW, "args: [x]")),
        ("kustomization.yaml", &own),
    ]);
    assert_eq!(
        tree.patch(&web("shop"), "tree -o json").json()["changes"][0]["proof"],
        "kustomize is not on PATH"
    );
    tree.with_tools()
        .refuses(&web("shop"), "tree", "args.0 of Deployment web");
}

#[test]
fn a_base_that_is_deployed_by_itself_is_changed_neither_for_its_overlay_nor_under_it() {
    let with_base = |base: &str, overlay: &str| {
        Tree::of([
            ("base/web.yaml", &*deployment("web", NOW, "")),
            (
                "base/kustomization.yaml",
                &format!("resources: [web.yaml]\n{base}"),
            ),
            (
                "more/kustomization.yaml",
                &format!("resources: [../base]\n{overlay}"),
            ),
        ])
    };
    let tree = with_base("namespace: live", "namespace: shop");
    tree.apply(&web("shop"), "tree");
    assert_eq!(tree.read("base/web.yaml"), deployment("web", NOW, ""));
    with_base("namePrefix: a-", "namePrefix: b-").refuses(
        &[advice("Deployment shop/a-web/app", NOW, WANTED)],
        "tree",
        "builds on too",
    );
}
