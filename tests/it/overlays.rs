//! `patch` through kustomize and Helm, judged by those programs.

use serde_json::{Value, json};

use crate::support::scenario::resources;
use crate::support::tree::*;
use crate::support::*;

const NOW: &str = "500m 1 1Gi 2Gi";
const WANTED: &str = "100m - 256Mi 512Mi";
const ALL: &str = "tree --remove-cpu-limits";

fn overlays(production: &str, patch: &str) -> Tree {
    Tree::of([
        ("base/web.yaml", deployment("web", NOW, "").as_str()),
        ("base/kustomization.yaml", "resources: [web.yaml]\n"),
        (
            "staging/kustomization.yaml",
            "namespace: staging\nresources:\n- ../base\n",
        ),
        (
            "prod/kustomization.yaml",
            &format!("namespace: shop\nnamePrefix: prod-\nresources:\n- ../base\n{production}"),
        ),
        ("prod/size.yaml", patch),
    ])
}

#[test]
#[ignore = "needs kustomize"]
fn an_overlay_changes_and_its_sibling_does_not() {
    let merge = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {containers: [{name: app, resources: {requests: {cpu: 700m}, limits: {cpu: 2}}}]}}}}";
    let operations = "- {op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 700m}";
    let target = "  target: {kind: Deployment, name: web}\n";
    for (production, patch) in [
        (String::new(), ""),
        ("patches:\n- path: size.yaml\n".to_owned(), merge),
        ("patchesStrategicMerge: [size.yaml]\n".to_owned(), merge),
        (format!("patches:\n- patch: |-\n    {merge}\n"), ""),
        (format!("patches:\n- path: size.yaml\n{target}"), operations),
        (
            format!("patches:\n- patch: |-\n    {operations}\n{target}"),
            "",
        ),
    ] {
        for paths in ["tree", "tree/prod"] {
            let tree = overlays(&production, patch);
            let (base, staging) = (
                tree.read("base/web.yaml"),
                tree.render("kustomize build staging"),
            );
            tree.apply(
                &[advice("Deployment shop/prod-web/app", NOW, WANTED)],
                &format!("{paths} --remove-cpu-limits"),
            );
            assert_eq!(
                resources_of(&tree.render("kustomize build prod"), "app"),
                resources(WANTED),
                "{production}"
            );
            assert_eq!(
                (
                    tree.read("base/web.yaml"),
                    tree.render("kustomize build staging")
                ),
                (base, staging)
            );
        }
    }
}

#[test]
#[ignore = "needs kustomize"]
fn two_overlays_each_get_their_own_advice() {
    let tree = overlays("", "");
    tree.write(
        "base/kustomization.yaml",
        "resources: [web.yaml]\nnameSuffix: -v2",
    );
    let advised = [
        advice("Deployment shop/prod-web-v2/app", NOW, WANTED),
        advice("Deployment staging/web-v2/app", NOW, "10m - 64Mi 128Mi"),
    ];
    tree.apply(&advised, ALL);
    let built = ["prod", "staging"]
        .map(|name| resources_of(&tree.render(&format!("kustomize build {name}")), "app"));
    assert_eq!(built, [resources(WANTED), resources("10m - 64Mi 128Mi")]);
}

#[test]
#[ignore = "needs kustomize"]
fn stand_alone_patches_work_in_both_spellings() {
    for style in ["yaml", "kyaml"] {
        let tree = Tree::of([
            (
                "web.yaml",
                deployment("web", NOW, "")
                    .replacen("metadata:\n", "metadata:\n  namespace: shop\n", 1)
                    .as_str(),
            ),
            (
                "kustomization.yaml",
                "resources: [web.yaml]\npatches: [{path: out/shop_deployment_web.yaml}]\n",
            ),
        ]);
        tree.apply(
            &[advice("Deployment shop/web/app", NOW, WANTED)],
            &format!("--patches tree/out --patch-style {style} --remove-cpu-limits"),
        );
        assert_eq!(
            tree.read("out/shop_deployment_web.yaml")
                .starts_with("---\n{"),
            style == "kyaml"
        );
        assert_eq!(
            resources_of(&tree.render("kustomize build ."), "app"),
            resources(WANTED)
        );
    }
}

/// A chart named `web` whose one container takes its resources from `block` of the values.
pub fn add_chart(tree: &Tree, block: &str, defaults: &str) {
    tree.write(
        "web/Chart.yaml",
        "{apiVersion: v2, name: web, version: 1.0.0}",
    );
    tree.write("web/values.yaml", defaults);
    tree.write("web/templates/web.yaml", &format!("kind: Pod\napiVersion: v1\nspec:\n  containers:\n  - name: app\n    image: app\n    resources: {{{{ toJson .Values.{block} }}}}\n"));
}

/// What Helm renders, in which a `null` left standing would become a limit of zero.
#[track_caller]
pub fn assert_helm_renders(tree: &Tree, values: &str, expected: &str) {
    let rendered = tree.render(&format!("helm template web ./web {values}"));
    assert!(
        !json!(rendered).to_string().contains("null"),
        "{rendered:?}"
    );
    assert_eq!(resources_of(&rendered, "app"), resources(expected));
}

const LIMITED: &str =
    "resources:\n  requests: {cpu: 500m, memory: 1Gi}\n  limits: {cpu: 1, memory: 2Gi}\n";

fn mapping(tree: &Tree, entry: &str) {
    std::fs::write(tree.path().join("bootfit.toml"), entry).unwrap();
}

#[test]
#[ignore = "needs Helm"]
fn a_cpu_limit_leaves_helm_values_with_or_without_null() {
    let advised = [advice("Deployment shop/web/app", NOW, WANTED)];
    let tree = Tree::of([]);
    add_chart(&tree, "resources", LIMITED);
    tree.apply(&advised, ALL);
    assert_helm_renders(&tree, "", WANTED);

    for (defaults, own) in [
        (LIMITED, "replicas: 2\n"),
        (LIMITED, LIMITED),
        ("resources: {}\n", LIMITED),
    ] {
        let tree = Tree::of([("web/values-prod.yaml", own)]);
        add_chart(&tree, "resources", defaults);
        tree.apply(&advised, "tree/web/values-prod.yaml --remove-cpu-limits");
        assert_helm_renders(&tree, "-f web/values-prod.yaml", WANTED);
        assert_helm_renders(&tree, "", if defaults == LIMITED { NOW } else { "- - - -" });
    }
}

fn release(values: &str) -> String {
    let indented: String = values.lines().map(|line| format!("    {line}\n")).collect();
    format!(
        "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: web, namespace: shop}}\nspec:\n  chart: {{spec: {{chart: web}}}}\n  values:\n{indented}"
    )
}

fn values_of(tree: &Tree) -> Value {
    tree.objects("release.yaml").remove(0)["spec"]["values"].take()
}

#[test]
fn a_chart_that_cannot_be_seen_keeps_its_cpu_limit_until_told() {
    let (tree, advised) = (
        Tree::of([("release.yaml", release(LIMITED).as_str())]),
        [advice("Deployment shop/web/app", NOW, WANTED)],
    );
    tree.apply(&advised, ALL);
    assert_eq!(
        values_of(&tree)["resources"]["limits"],
        json!({"cpu": 1, "memory": "512Mi"})
    );
    mapping(
        &tree,
        "[[helm]]\nworkload = 'shop/web'\ncontainer = 'app'\nfile = 'tree/release.yaml'\npath = 'resources'\nchart_sets_cpu_limit = true",
    );
    tree.apply(&advised, ALL);
    assert_eq!(
        values_of(&tree)["resources"]["limits"],
        json!({"cpu": null, "memory": "512Mi"})
    );
}

#[test]
fn with_no_chart_only_a_block_that_holds_todays_values_is_edited() {
    let advised = [advice("Deployment shop/web/app", NOW, WANTED)];
    for values in [
        "replicas: 2",
        "resources: {}",
        "resources: {requests: {cpu: 9}}",
        "first:\n  resources: {requests: {cpu: 500m}}",
    ] {
        let ran = Tree::of([("release.yaml", release(values).as_str())]).refuses(
            &advised,
            ALL,
            "helm is not on PATH",
        );
        assert!(!ran.stderr.contains("[[helm]]"), "{ran:?}");
    }
    let report = Tree::of([("release.yaml", release(LIMITED).as_str())]).apply(&advised, ALL);
    assert_eq!(report["changes"][0]["proven"], false);
}

#[test]
fn a_mapping_never_replaces_a_value_of_another_shape() {
    let tree = Tree::of([(
        "release.yaml",
        release("monitoring: {enabled: true}\nports: [80]").as_str(),
    )]);
    for (path, words) in [
        ("0.resources", "begin with a key"),
        ("ports.resources", "another shape"),
        ("monitoring.enabled.resources", "another shape"),
    ] {
        mapping(
            &tree,
            &format!(
                "[[helm]]\nworkload = 'shop/web'\ncontainer = 'app'\nfile = 'tree/release.yaml'\npath = '{path}'"
            ),
        );
        tree.refuses(
            &[advice("Deployment shop/web/app", NOW, WANTED)],
            ALL,
            words,
        );
    }
}

#[test]
fn a_charts_autoscaler_follows_the_request() {
    let values =
        format!("{LIMITED}autoscaling: {{enabled: true, targetCPUUtilizationPercentage: 50}}");
    let tree = Tree::of([("release.yaml", release(&values).as_str())]);
    let report = tree.apply(&[advice("Deployment shop/web/app", NOW, WANTED)], ALL);
    assert_eq!(
        (
            values_of(&tree)["autoscaling"]["targetCPUUtilizationPercentage"].as_u64(),
            items(&report["changes"]).len()
        ),
        // 50% of 500m is 89% of 278m.
        (Some(89), 1)
    );
}

#[test]
#[ignore = "needs kustomize"]
fn a_patch_keeps_the_order_of_containers() {
    let tree = overlays("", "");
    let inits = "    spec:\n      initContainers: [{name: wait, image: i}, {name: migrate, image: i}, {name: warm, image: i}]\n";
    tree.write(
        "base/web.yaml",
        &deployment("web", NOW, "").replace("    spec:\n", inits),
    );
    let init = |name: &str| {
        merged(
            advice(
                &format!("Deployment shop/prod-web/{name}"),
                "- - - -",
                WANTED,
            ),
            json!({"role": "init"}),
        )
    };
    for name in ["migrate", "warm"] {
        tree.apply(&[init(name)], ALL);
        let built = tree.render("kustomize build prod");
        let order: Vec<&Value> = items(&built[0]["spec"]["template"]["spec"]["initContainers"])
            .iter()
            .map(|own| &own["name"])
            .collect();
        assert!(
            order == ["wait", "migrate", "warm"] && resources_of(&built, name) == resources(WANTED),
            "{order:?}"
        );
    }
    let alone = tree
        .patch(&[init("wait"), init("migrate")], "--patches out -o json")
        .json();
    assert_eq!(
        (
            items(&alone["changes"]).len(),
            items(&alone["skipped"]).len()
        ),
        (0, 2)
    );
}

#[test]
#[ignore = "needs kustomize"]
fn an_autoscaler_and_a_boost_follow_an_overlays_names_and_labels() {
    let tree = overlays("commonLabels: {app: renamed}\n", "");
    tree.write("base/kustomization.yaml", "resources: [web.yaml, hpa.yaml]");
    tree.write("base/hpa.yaml", "apiVersion: autoscaling/v1\nkind: HorizontalPodAutoscaler\nmetadata: {name: prod}\nspec: {scaleTargetRef: {kind: Deployment, name: web}, targetCPUUtilizationPercentage: 10}");
    let spiky = merged(
        crate::two_phase::spiky(NOW),
        json!({"workload": "prod-web"}),
    );
    tree.apply(&[spiky], "tree --remove-cpu-limits --two-phase cpu-boost");
    let built = tree.render("kustomize build prod");
    let of_kind = |kind: &str| built.iter().find(|object| object["kind"] == kind).unwrap();
    assert_between(
        of_kind("HorizontalPodAutoscaler"),
        "spec.targetCPUUtilizationPercentage",
        89.0,
        90.0,
    );
    assert_eq!(
        of_kind("StartupCPUBoost")["selector"]["matchLabels"],
        of_kind("Deployment")["spec"]["template"]["metadata"]["labels"]
    );
}

#[test]
fn what_several_deployments_share_is_not_edited_for_one() {
    let advised = [advice("Deployment shop/web/app", NOW, WANTED)];
    let tree = Tree::of([
        ("release.yaml", release("replicas: 1").as_str()),
        (
            "other.yaml",
            &release("replicas: 1").replace("shop", "staging"),
        ),
    ]);
    add_chart(&tree, "resources", LIMITED);
    tree.apply(&advised, ALL);
    assert_eq!(
        (
            tree.read("web/values.yaml").as_str(),
            &values_of(&tree)["resources"]["limits"]
        ),
        (LIMITED, &json!({"cpu": null, "memory": "512Mi"}))
    );

    let flux = |namespace| {
        format!(
            "---\n{{kind: Kustomization, metadata: {{name: {namespace}}}, spec: {{path: ./apps/web, targetNamespace: {namespace}}}}}\n"
        )
    };
    Tree::of([
        ("apps/web/web.yaml", deployment("web", NOW, "").as_str()),
        ("flux.yaml", &(flux("shop") + &flux("staging"))),
    ])
    .refuses(&advised, ALL, "several namespaces");

    let tree = Tree::of([]);
    add_chart(&tree, "resources", LIMITED);
    tree.apply(
        &[advice(
            "Deployment storage/longhorn-web/app",
            "20m - 40Mi -",
            WANTED,
        )],
        ALL,
    );
    assert_eq!(tree.read("web/values.yaml"), LIMITED);
}

#[test]
fn an_umbrella_charts_values_beat_its_subcharts() {
    let own = format!("web:\n  {}", LIMITED.replace('\n', "\n  "));
    let tree = Tree::of([
        (
            "shop/Chart.yaml",
            "{name: shop, dependencies: [{name: web}]}",
        ),
        ("shop/values.yaml", &own),
        ("shop/charts/web/Chart.yaml", "name: web"),
        ("shop/charts/web/values.yaml", LIMITED),
    ]);
    tree.apply(&[advice("Deployment shop/shop-web/app", NOW, WANTED)], ALL);
    assert_eq!(
        tree.objects("shop/values.yaml")[0]["web"]["resources"]["limits"],
        json!({"cpu": 1, "memory": "512Mi"})
    );
    assert_eq!(tree.read("shop/charts/web/values.yaml"), LIMITED);
}

#[test]
fn a_charts_defaults_count_only_where_the_pods_have_them() {
    let with_chart = |defaults: &str| {
        let tree = Tree::of([("release.yaml", release("replicas: 1").as_str())]);
        add_chart(&tree, "resources", &format!("{LIMITED}{defaults}"));
        tree
    };
    // The pods are larger than the defaults, so these values are reductions, and doubtful ones.
    let doubtful = merged(
        advice("Deployment shop/web/app", "2 - 4Gi 4Gi", "1 - 1500Mi 3Gi"),
        json!({"confidence": "low"}),
    );
    assert_eq!(with_chart("").patch(&[doubtful], "tree --check").ok(), "");

    let advised = [advice("Deployment shop/web/app", NOW, WANTED)];
    assert_eq!(
        with_chart("podAnnotations: {bootfit/ignore: 'true'}")
            .patch(&advised, "tree --check")
            .ok(),
        ""
    );
    let jvm = with_chart("javaOpts: -Xmx800m");
    jvm.apply(&advised, "tree");
    assert_eq!(values_of(&jvm)["resources"]["limits"]["memory"], "1008Mi");
}
