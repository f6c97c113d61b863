//! `patch` asks a chart where its values go, and Helm judges the result.

use serde_json::{Value, json};

use crate::support::proxy::{Action, Proxy, reply};
use crate::support::scenario::resources;
use crate::support::tree::*;

const NOW: &str = "500m 1 1Gi 2Gi";
const WANTED: &str = "100m - 256Mi 512Mi";
const BLOCK: &str = "{requests: {cpu: 500m, memory: 1Gi}, limits: {cpu: 1, memory: 2Gi}}";
const ALL: &str = "tree/apps --charts tree/charts --remove-cpu-limits";
const WHOLE: &str = "resources: {{ toJson .Values.resources }}";

/// A Deployment `web` whose container `app` has these further lines.
fn template(lines: &str) -> String {
    let lines = lines.replace('\n', "\n        ");
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web}}\nspec:\n  template:\n    spec:\n      containers:\n      - name: app\n        image: app\n        {lines}\n"
    )
}

fn release(values: &str) -> String {
    format!(
        "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: shop, namespace: shop}}\nspec:\n  chart: {{spec: {{chart: store, version: 1.2.0, sourceRef: {{kind: HelmRepository, name: hub}}}}}}\n  values: {values}\n"
    )
}

/// The chart `store`, outside the given paths, and a release of it.
fn store(template: &str, defaults: &str, values: &str) -> Tree {
    Tree::of([
        (
            "charts/store/Chart.yaml",
            "{apiVersion: v2, name: store, version: 1.2.0}",
        ),
        ("charts/store/values.yaml", defaults),
        ("charts/store/templates/web.yaml", template),
        ("apps/release.yaml", &release(values)),
    ])
    .with_tools()
}

fn rendered(tree: &Tree) -> Vec<Value> {
    tree.write(
        "values.json",
        &tree.objects("apps/release.yaml")[0]["spec"]["values"].to_string(),
    );
    tree.render("helm template shop charts/store -f values.json")
}

fn web() -> [Value; 1] {
    [advice("Deployment shop/web/app", NOW, WANTED)]
}

/// Applies the advice, and checks what Helm makes of the result.
#[track_caller]
fn assert_becomes(tree: &Tree, expected: &str) -> Value {
    let report = tree.apply(&web(), ALL);
    let objects = rendered(tree);
    assert!(!json!(objects).to_string().contains("null"), "{objects:?}");
    assert_eq!(
        resources_of(&objects, "app"),
        resources(expected),
        "{report:#}"
    );
    report["changes"][0].clone()
}

#[test]
#[ignore = "needs Helm"]
fn the_chart_says_which_values_reach_a_container() {
    let fields = "resources:\n  requests: {cpu: {{ .Values.cpuRequest }}, memory: {{ .Values.memory.low }} }\n  limits: {memory: {{ .Values.memory.high }} }";
    let preset =
        format!("resources: {{{{ toJson (.Values.resources | default (fromYaml \"{BLOCK}\")) }}}}");
    let in_list = "resources: {{ toJson (index .Values.pods 0).resources }}";
    for (lines, defaults) in [
        (
            "resources: {{ toJson .Values.front.pod.sizing }}",
            format!("resources: {{}}\nfront: {{pod: {{sizing: {BLOCK}}}}}"),
        ),
        (
            "resources: {{ toJson (.Values.ui.resources | default .Values.resources) }}",
            format!("resources: {BLOCK}\nui: {{image: x}}"),
        ),
        (
            fields,
            "{cpuRequest: 500m, memory: {low: 1Gi, high: 2Gi}}".to_owned(),
        ),
        (&preset, "resources: {}".to_owned()),
        (in_list, format!("pods: [{{name: a, resources: {BLOCK}}}]")),
    ] {
        let change = assert_becomes(&store(&template(lines), &defaults, "{}"), WANTED);
        assert_eq!(
            (&change["proven"], &change["file"]),
            (&json!(true), &json!("tree/apps/release.yaml")),
            "{lines}"
        );
    }
}

#[test]
#[ignore = "needs Helm"]
fn a_packaged_subchart_is_reached_under_its_alias() {
    let tree = store("", "{}", "{}");
    tree.write("charts/store/Chart.yaml", "{apiVersion: v2, name: store, version: 1.2.0, dependencies: [{name: inner, alias: front, version: 2.x}, {name: db, version: 1.0.0, condition: db.enabled}]}");
    tree.write("charts/store/values.yaml", "db: {enabled: false}");
    tree.write(
        "inner/Chart.yaml",
        "{apiVersion: v2, name: inner, version: 2.1.0}",
    );
    tree.write("inner/templates/web.yaml", &template(WHOLE));
    tree.write("inner/values.yaml", "resources: {}");
    tree.render("helm package inner -d charts >&2");
    let report = tree.apply(&[advice("Deployment shop/web/app", "- - - -", WANTED)], ALL);
    let values = &tree.objects("apps/release.yaml")[0]["spec"]["values"];
    assert_eq!(
        (
            &values["front"]["resources"]["requests"]["cpu"],
            &report["changes"][0]["proven"]
        ),
        (&json!("100m"), &json!(true))
    );
}

#[test]
#[ignore = "needs Helm"]
fn a_cpu_limit_goes_only_where_none_takes_its_place() {
    let own = format!("{{resources: {BLOCK}}}");
    assert_becomes(&store(&template(WHOLE), "resources: {}", &own), WANTED);
    assert_becomes(
        &store(&template(WHOLE), "resources: {limits: {cpu: 200m}}", &own),
        WANTED,
    );
    let always = "resources:\n  requests: {{ toJson .Values.resources.requests }}\n  limits: {cpu: {{ .Values.resources.limits.cpu | default \"200m\" }}, memory: {{ .Values.resources.limits.memory }} }";
    let change = assert_becomes(&store(&template(always), "{}", &own), "100m 1 256Mi 512Mi");
    assert!(
        change["held"].to_string().contains("always sets one"),
        "{change}"
    );

    let tree = store(&template(WHOLE), "resources: {limits: {cpu: 200m}}", "{}");
    tree.write(
        "kustomization.yaml",
        &format!(
            "helmCharts: [{{name: store, releaseName: shop, namespace: shop, valuesInline: {own}}}]"
        ),
    );
    std::fs::remove_dir_all(tree.path().join("tree/apps")).unwrap();
    tree.apply(&web(), "tree --remove-cpu-limits");
    assert_eq!(
        resources_of(&tree.render("kustomize build --enable-helm ."), "app"),
        resources("100m 1 256Mi 512Mi")
    );
}

#[test]
#[ignore = "needs Helm"]
fn an_edit_that_changes_anything_else_is_undone() {
    let defaults = format!("resources: {BLOCK}");
    let derived = format!("{WHOLE}\nargs: [\"--cache={{{{ .Values.resources.limits.memory }}}}\"]");
    store(&template(&derived), &defaults, "{}").refuses(
        &web(),
        ALL,
        "containers.0.args.0 of Deployment web",
    );
    let twice = template(WHOLE) + "---\n" + &template(WHOLE).replace("name: web", "name: worker");
    store(&twice, &defaults, "{}").refuses(
        &web(),
        ALL,
        "also sets container app of Deployment worker",
    );
    store(&template(&format!("resources: {BLOCK}")), "{}", "{}").refuses(
        &web(),
        ALL,
        "no value of its chart",
    );
    let strict = store(
        &template(&format!(
            "resources: {{{{ toJson (.Values.resources | default (fromYaml \"{BLOCK}\")) }}}}"
        )),
        "{}",
        "{}",
    );
    strict.write(
        "charts/store/values.schema.json",
        r#"{"additionalProperties": false}"#,
    );
    strict.refuses(&web(), ALL, "the edit was undone");

    let random = template(WHOLE)
        + "---\n{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: x{{ randAlpha 20 }} } }";
    assert_eq!(
        assert_becomes(&store(&random, &defaults, "{}"), WANTED)["proven"],
        true
    );
}

#[test]
#[ignore = "needs Helm"]
fn containers_that_share_a_value_get_the_larger_advice() {
    let both = template(WHOLE)
        + &format!(
            "      initContainers:\n      - name: migrate\n        image: app\n        {WHOLE}\n"
        );
    let tree = store(&both, &format!("resources: {BLOCK}"), "{}");
    tree.refuses(&web(), ALL, "also sets container migrate");
    let migrate = merged(
        advice("Deployment shop/web/migrate", NOW, "50m - 700Mi 900Mi"),
        json!({"role": "init"}),
    );
    tree.apply(&[web()[0].clone(), migrate], ALL);
    assert_eq!(
        resources_of(&rendered(&tree), "app"),
        resources("100m - 700Mi 900Mi")
    );
}

#[test]
#[ignore = "needs Helm"]
fn a_charts_probe_heap_and_autoscaler_go_with_the_request() {
    let defaults = format!(
        "{{resources: {BLOCK}, startupProbe: {{failureThreshold: 6}}, scale: {{cpuTarget: 10}}, options: -Xmx800m}}"
    );
    let booting = [merged(
        web()[0].clone(),
        json!({"startup": {"seconds": 20, "cpu_seconds": 30}}),
    )];
    let patched = |lines: &str, more: &str| {
        let tree = store(
            &(template(&format!("{WHOLE}\n{lines}")) + more),
            &defaults,
            "{}",
        );
        tree.apply(&booting, ALL);
        let objects = rendered(&tree);
        let of_kind = |kind: &str| {
            objects
                .iter()
                .find(|own| own["kind"] == kind)
                .cloned()
                .unwrap_or_default()
        };
        (
            of_kind("Deployment")["spec"]["template"]["spec"]["containers"][0].take(),
            of_kind("HorizontalPodAutoscaler"),
        )
    };
    let probe = |threshold: &str| {
        format!("startupProbe: {{tcpSocket: {{port: 80}}, failureThreshold: {threshold} }}")
    };
    // The release's timeout of 5 minutes holds the request at 125m.
    let (app, _) = patched(&probe("{{ .Values.startupProbe.failureThreshold }}"), "");
    assert_eq!(
        (
            &app["resources"]["requests"]["cpu"],
            &app["startupProbe"]["failureThreshold"]
        ),
        (&json!("125m"), &json!(31))
    );
    // 30 CPU-seconds, with a quarter to spare, in a probe of 100 s that no value widens.
    assert_eq!(
        patched(&probe("10"), "").0["resources"]["requests"]["cpu"],
        "375m"
    );
    let added = "livenessProbe: {tcpSocket: {port: 80}}\n{{- with .Values.customStartupProbe }}\nstartupProbe: {{ toJson . }}\n{{- end }}";
    assert_eq!(
        patched(added, "").0["startupProbe"]["tcpSocket"]["port"],
        80
    );
    assert_eq!(
        patched(
            "env: [{name: JAVA_TOOL_OPTIONS, value: {{ .Values.options }} }]",
            ""
        )
        .0["resources"]["limits"]["memory"],
        "1008Mi"
    );

    let scaler = |target: &str| {
        format!(
            "---\napiVersion: autoscaling/v1\nkind: HorizontalPodAutoscaler\nmetadata: {{name: web}}\nspec:\n  scaleTargetRef: {{kind: Deployment, name: web}}\n  targetCPUUtilizationPercentage: {target}\n"
        )
    };
    assert_eq!(
        patched("", &scaler("{{ .Values.scale.cpuTarget }}")).1["spec"]["targetCPUUtilizationPercentage"],
        40
    );
    assert_eq!(
        patched("", &scaler("10")).0["resources"]["requests"]["cpu"],
        "500m"
    );
}

#[test]
#[ignore = "needs Helm"]
fn values_are_edited_where_they_win() {
    let own = format!("resources: {BLOCK}\n");
    let application = |sources: &str| {
        format!(
            "{{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {{name: shop}}, spec: {{destination: {{namespace: shop}}, sources: {sources}}}}}"
        )
    };
    let from_map = release("{}") + "  valuesFrom: [{kind: ConfigMap, name: sizes}]\n";
    let reference = "[{chart: store, targetRevision: 1.2.0, helm: {valueFiles: [$git/apps/sizes.yaml]}}, {ref: git}]";
    let by_reference = release("{}").replace(
        "chart: {spec:",
        "chartRef: {kind: OCIRepository, name: source}\n  x: {spec:",
    ) + "  valuesFrom: [{kind: ConfigMap, name: sizes}]\n---\n{apiVersion: source.toolkit.fluxcd.io/v1, kind: OCIRepository, metadata: {name: source}, spec: {url: 'oci://127.0.0.1/store', ref: {tag: 1.2.0}}}";
    let generator = "resources: [release.yaml]\nconfigMapGenerator: [{name: sizes, files: [values.yaml=sizes.yaml]}]";
    for declared in [from_map.clone(), by_reference, application(reference)] {
        let tree = store(&template(WHOLE), "{}", "{}");
        tree.write("apps/release.yaml", &declared);
        tree.write("apps/sizes.yaml", &own);
        tree.write("apps/kustomization.yaml", generator);
        tree.apply(&web(), ALL);
        assert_eq!(
            resources_of(
                &tree.render("helm template charts/store -f apps/sizes.yaml"),
                "app"
            ),
            resources(WANTED),
            "{declared}"
        );
        assert_eq!(tree.read("apps/release.yaml"), declared);
    }

    // What another release reads too stays, and this release's own values beat it.
    let tree = store(&template(WHOLE), "{}", "{}");
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "sizes"}, "data": {"values.yaml": own}}).to_string();
    tree.write("apps/release.yaml", &from_map);
    tree.write(
        "apps/other.yaml",
        &from_map.replace("namespace: shop", "namespace: test"),
    );
    tree.write("apps/map.json", &map);
    tree.apply(&web(), ALL);
    rendered(&tree);
    tree.write("shared.yaml", &own);
    let objects = tree.render("helm template charts/store -f shared.yaml -f values.json");
    assert_eq!(
        (tree.read("apps/map.json"), resources_of(&objects, "app")),
        (map, resources("100m 1 256Mi 512Mi"))
    );
}

#[test]
#[ignore = "needs Helm"]
fn a_bare_charts_values_file_is_chosen_by_what_the_pods_have() {
    let named = template(WHOLE).replace(
        "{name: web}",
        "{name: '{{ .Release.Name }}-{{ .Chart.Name }}'}",
    );
    let advised = [advice("Deployment shop/prod-store/app", NOW, WANTED)];
    let with_files = |staging: &str| {
        let tree = store(&named, "resources: {}", "{}");
        tree.write(
            "charts/store/values-prod.yaml",
            &format!("resources: {BLOCK}"),
        );
        tree.write(
            "charts/store/values-staging.yaml",
            &format!("resources: {staging}"),
        );
        tree
    };
    let tree = with_files("{requests: {cpu: 9}}");
    tree.apply(&advised, "tree/charts --remove-cpu-limits");
    assert_eq!(
        resources_of(
            &tree.render("helm template charts/store -f charts/store/values-prod.yaml"),
            "app"
        ),
        resources(WANTED)
    );

    let tree = with_files(BLOCK);
    let ran = tree.refuses(&advised, "tree/charts", "several places");
    let entry = ran
        .stderr
        .lines()
        .skip_while(|line| *line != "[[helm]]")
        .take_while(|line| !line.is_empty());
    std::fs::write(
        tree.path().join("bootfit.toml"),
        Vec::from_iter(entry).join("\n"),
    )
    .unwrap();
    assert_eq!(
        tree.apply(&advised, "tree/charts")["changes"][0]["proven"],
        true
    );
}

#[test]
#[ignore = "needs Helm"]
fn applications_that_a_chart_renders_are_followed() {
    let application = "\nkind: Application\napiVersion: argoproj.io/v1alpha1\nmetadata: {name: shop}\nspec: {destination: {namespace: shop}, source: {path: charts/store, helm: {valueFiles: [prod.yaml]}}}\n";
    let tree = store(&template(WHOLE), "resources: {}", "{}");
    for (name, text) in [
        ("apps/release.yaml", "{}"),
        (
            "root/Chart.yaml",
            "{apiVersion: v2, name: root, version: 1.0.0}",
        ),
        ("root/values.yaml", "a: 1"),
        ("root/templates/shop.yaml", application),
        ("charts/store/prod.yaml", &format!("resources: {BLOCK}")),
    ] {
        tree.write(name, text);
    }
    tree.apply(&web(), "tree --remove-cpu-limits");
    assert_eq!(
        resources_of(
            &tree.render("helm template charts/store -f charts/store/prod.yaml"),
            "app"
        ),
        resources(WANTED)
    );
}

#[test]
#[ignore = "needs Helm"]
fn a_chart_is_pulled_only_when_asked_and_only_once() {
    let tree = store(&template(WHOLE), &format!("resources: {BLOCK}"), "{}");
    tree.render("(helm package charts/store -d ../hub && helm repo index ../hub) >&2");
    let hub = tree.path().join("hub");
    let server = Proxy::start(None, move |request| {
        match std::fs::read(hub.join(request.path().trim_start_matches('/'))) {
            Ok(content) => Action::Reply(200, String::new(), content),
            Err(_) => reply(404, ""),
        }
    });
    let source = format!(
        "{{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {{name: hub}}, spec: {{url: '{}'}}}}",
        server.url
    );
    tree.write(
        "apps/hub.yaml",
        &source.replace("http://", "http://me:hunter2@"),
    );
    let command = format!("helm pull store --repo {} --version 1.2.0", server.url);
    let said = tree.patch(&web(), "tree/apps -o json").ok();
    assert!(
        said.matches(&command).count() == 2
            && !said.contains("hunter2")
            && server.requests().is_empty(),
        "{said}"
    );
    assert_eq!(
        tree.apply(&web(), "tree/apps --pull-charts --remove-cpu-limits")["changes"][0]["proven"],
        true
    );
    assert_eq!(
        (
            server.requests().len(),
            resources_of(&rendered(&tree), "app")
        ),
        (2, resources(WANTED))
    );
    assert_eq!(
        tree.patch(&web(), "tree/apps -o json").json()["unrendered"],
        json!([])
    );
}

#[test]
#[ignore = "needs Helm"]
fn another_version_of_a_chart_proves_nothing() {
    let tree = store(&template(WHOLE), &format!("resources: {BLOCK}"), "{}");
    tree.write(
        "charts/store/Chart.yaml",
        "{apiVersion: v2, name: store, version: 1.9.0}",
    );
    let change = assert_becomes(&tree, WANTED);
    assert_eq!(
        (&change["proven"], &change["proof"]),
        (&json!(false), &json!("store 1.9.0 stood in for 1.2.0"))
    );
    let tree = store(
        &template("resources: {{ toJson .Values.ui.resources }}"),
        &format!("ui: {{resources: {BLOCK}}}"),
        "{}",
    );
    tree.write(
        "charts/store/Chart.yaml",
        "{apiVersion: v2, name: store, version: 2.0.0}",
    );
    tree.refuses(&web(), ALL, "may take other values");
}

#[test]
#[ignore = "needs Helm"]
fn what_other_environments_read_is_not_edited_for_one() {
    let own = format!("resources: {BLOCK}");
    let generated = |generator: &str, rest: &str| {
        let tree = store(&template(WHOLE), &own, "{}");
        let source = "{path: charts/store, helm: {valueFiles: ['/envs/{{name}}/sizes.yaml']}}";
        let spec = format!(
            "{{generators: [{generator}], {rest} template: {{metadata: {{name: a}}, spec: {{destination: {{namespace: '{{{{name}}}}'}}, source: {source}}}}}}}"
        );
        tree.write("apps/release.yaml", &format!("{{apiVersion: argoproj.io/v1alpha1, kind: ApplicationSet, metadata: {{name: all}}, spec: {spec}}}"));
        for name in ["shop", "test"] {
            tree.write(&format!("envs/{name}/sizes.yaml"), "replicas: 1\n");
            tree.write(
                &format!("envs/{name}/config.json"),
                &json!({"name": name}).to_string(),
            );
        }
        tree
    };
    let by_file = "{git: {files: [{path: 'envs/*/config.json'}]}}";
    let tree = generated(by_file, "");
    tree.apply(&web(), "tree");
    let requested = |name: &str| {
        let objects = tree.render(&format!(
            "helm template charts/store -f envs/{name}/sizes.yaml"
        ));
        resources_of(&objects, "app").memory_request_bytes
    };
    assert_eq!(
        [requested("shop"), requested("test")],
        [WANTED, NOW].map(|size| resources(size).memory_request_bytes)
    );

    generated("{clusters: {}}", "").refuses(&web(), "tree", "a values file that is not here");
    generated(
        by_file,
        "templatePatch: 'spec: {source: {helm: {valueFiles: [other.yaml]}}}',",
    )
    .refuses(&web(), "tree", "templatePatch");
    let tree = generated(by_file, "");
    tree.write(
        "charts/store/.argocd-source.yaml",
        "helm: {parameters: [{name: resources.limits.memory, value: 2Gi}]}",
    );
    tree.refuses(&web(), "tree", ".argocd-source.yaml");

    // The pods have what another environment's file says, since their own file was changed and is not yet applied.
    let tree = store(&template(WHOLE), "resources: {}", "{}");
    tree.write(
        "charts/store/values-shop.yaml",
        "resources: {requests: {cpu: 3, memory: 3Gi}}",
    );
    tree.write("charts/store/values-test.yaml", &own);
    tree.patch(&web(), "tree/charts --write");
    assert_eq!(tree.read("charts/store/values-test.yaml"), own);
}
