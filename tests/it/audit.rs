//! `audit`: what it names, what it rewrites, and in which order.

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, namespace, pod_of};
use crate::support::scenario::{resources, run, saved, scenario, shard};
use crate::support::servers::wait_until;
use crate::support::tree::*;
use crate::support::*;

const RANGE: &str = "apiVersion: v1\nkind: LimitRange\nmetadata: {name: defaults, namespace: shop}\nspec:\n  limits:\n  - type: Container\n    max:\n      cpu: 2 # generous\n      memory: 2Gi\n";

fn finding<'a>(audit: &'a Value, id: &str) -> &'a Value {
    items(&audit["findings"])
        .iter()
        .find(|finding| finding["id"] == id)
        .unwrap_or_else(|| panic!("no {id} in {audit:#}"))
}

fn kyverno(validate: &str) -> String {
    let rule = format!("{{name: r, match: {{resources: {{kinds: [Pod]}}}}, validate: {validate}}}");
    format!(
        "{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: harmless}}, spec: {{validationFailureAction: Enforce, rules: [{rule}]}}}}\n"
    )
}

/// A bound ValidatingAdmissionPolicy, in which `variables.all` is the pod's containers.
fn admission_policy(expression: &str) -> String {
    let version = "admissionregistration.k8s.io/v1";
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]);
    let spec = json!({"matchConstraints": {"resourceRules": rules}, "variables": [{"name": "all", "expression": "object.spec.containers"}], "validations": [{"expression": expression}]});
    let policy = json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "rule"}, "spec": spec});
    let binding = json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "rule"}, "spec": {"policyName": "rule", "validationActions": ["Deny"]}});
    format!("---\n{policy}\n---\n{binding}\n")
}

const NEEDS_CPU_LIMIT: &str =
    "variables.all.all(c, has(c.resources.limits) && 'cpu' in c.resources.limits)";

#[test]
fn the_recordings_policies_are_tied_to_checkouts_slow_boot() {
    let tree = Tree::copy_of(&repository("sample-data/manifests"));
    let (audit, text) = (
        tree.run("audit tree --sample -o json").json(),
        tree.read("00-namespaces.yaml"),
    );
    for (id, object, line) in [
        (
            "quota-cpu-limit",
            "ResourceQuota shop/compute",
            "limits.cpu: '7'",
        ),
        (
            "limitrange-default-cpu-limit",
            "LimitRange shop/defaults",
            "cpu: 250m",
        ),
        ("limitrange-max-cpu", "LimitRange shop/defaults", "cpu: '2'"),
    ] {
        let found = finding(&audit, id);
        assert_eq!(
            (&found["object"], &found["file"], &found["assumes"]),
            (
                &json!(object),
                &json!("tree/00-namespaces.yaml"),
                &json!("steady")
            )
        );
        assert_eq!(
            text.lines()
                .nth(found["line"].as_u64().unwrap() as usize - 1)
                .unwrap()
                .trim(),
            line
        );
        assert!(
            found["message"]
                .as_str()
                .unwrap()
                .contains("shop/checkout/tomcat (boots in 63s under a limit of 200m"),
            "{found}"
        );
    }
    let unlocked = items(&audit["advice_once_fixed"])
        .iter()
        .find(|row| row["container"] == "shop/checkout/tomcat")
        .unwrap();
    assert!(
        unlocked["now"]["cpu_limit_cores"].is_number()
            && unlocked["once_fixed"]["cpu_limit_cores"].is_null()
    );
    assert!(
        finding(&bootfit("audit --sample -o json").json(), "quota-cpu-limit")["file"].is_null()
    );

    assert_eq!(
        ["warning", "critical"]
            .map(|level| tree.run(&format!("audit tree --fail-on {level}")).status),
        [1, 0]
    );
    let sarif = tree.run("audit tree -o sarif").json();
    let result = items(&sarif["runs"][0]["results"])
        .iter()
        .find(|result| result["ruleId"] == "quota-cpu-limit")
        .unwrap();
    assert_eq!(
        result["locations"][0]["physicalLocation"]["region"]["startLine"],
        finding(&audit, "quota-cpu-limit")["line"]
    );
    assert_eq!(tree.read("00-namespaces.yaml"), text);
}

#[test]
#[ignore = "needs kube-apiserver"]
fn once_rewritten_the_api_server_admits_checkout_with_no_cpu_limit() {
    let (cluster, tree) = (
        Cluster::start(),
        Tree::copy_of(&repository("sample-data/manifests")),
    );
    let mut checkout = pod_of(&tree.objects("shop-checkout.yaml")[0], "checkout");
    checkout["spec"]["containers"][0]["resources"]["limits"] = json!({"memory": "512Mi"});
    let admitted_under_the_policies_as = |name: &str| {
        let placed =
            |object: &Value| merged(object.clone(), json!({"metadata": {"namespace": name}}));
        cluster.create(&namespace(name));
        tree.objects("00-namespaces.yaml")[3..]
            .iter()
            .for_each(|policy| drop(cluster.create(&placed(policy))));
        resources_of(&[cluster.admit(&placed(&checkout)).unwrap()], "tomcat")
    };
    assert_eq!(
        admitted_under_the_policies_as("before"),
        resources("100m 250m 384Mi 512Mi")
    );
    tree.run("audit tree --write").ok();
    assert_eq!(
        admitted_under_the_policies_as("after"),
        resources("100m - 384Mi 512Mi")
    );
    assert_eq!(
        tree.run("audit tree -o json --fail-on warning").json()["fixes"],
        json!([])
    );
}

#[test]
fn removing_a_maximum_keeps_a_modest_default_request() {
    let tree = Tree::of([("range.yaml", RANGE)]);
    assert_eq!(
        finding(
            &tree.run("audit tree --write -o json").json(),
            "limitrange-high-default-request"
        )["assumes"],
        "startup"
    );
    let expected =
        json!([{"type": "Container", "max": {"memory": "2Gi"}, "defaultRequest": {"cpu": "100m"}}]);
    assert!(
        tree.objects("range.yaml")[0]["spec"]["limits"] == expected
            && tree.read("range.yaml").contains("# generous")
    );
}

#[test]
fn the_default_request_meets_a_pods_minimum_and_stays_under_an_autoscaler() {
    let scaler = "{kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {scaleTargetRef: {name: web}}}";
    for (beside, expected) in [
        ("  - {type: Pod, min: {cpu: 300m}}\n".to_owned(), "300m"),
        (
            format!("---\n{scaler}\n---\n{}", deployment("web", "- - - -", "")),
            "2",
        ),
    ] {
        let tree = Tree::of([("range.yaml", format!("{RANGE}{beside}").as_str())]);
        tree.run("audit tree --write").ok();
        assert_eq!(
            tree.objects("range.yaml")[0]["spec"]["limits"][0]["defaultRequest"]["cpu"],
            expected
        );
    }
}

#[test]
fn piped_manifests_are_audited_and_csv_says_what_it_could_not_read() {
    let tree = Tree::of([("range.yaml", RANGE), ("broken.yaml", "a: [")]);
    assert!(
        shell(
            tree.path(),
            &format!("cat tree/range.yaml | {BINARY} audit -")
        )
        .contains("limitrange-max-cpu")
    );
    tree.run("audit -").fails(3, "piped input is empty");
    let ran = tree.run("audit tree -o csv");
    assert!(
        ran.status == 3 && ran.stderr.contains("tree/broken.yaml:1"),
        "{ran:?}"
    );
}

#[test]
fn rules_are_judged_by_content_and_a_rule_that_stays_holds_back_the_later_steps() {
    let pattern = kyverno(
        "{pattern: {spec: {containers: [{resources: {limits: {cpu: '?*', memory: '?*'}}}]}}}",
    );
    let deny = kyverno(
        "{foreach: [{list: request.object.spec.containers, deny: {conditions: [{key: \"{{ element.resources.limits.cpu || '' }}\", operator: Equals, value: ''}]}}]}",
    );
    let cel = kyverno(
        "{cel: {expressions: [{expression: 'object.spec.containers.all(c, c.?resources.?limits.?cpu.hasValue())'}]}}",
    );
    let gatekeeper = "{apiVersion: constraints.gatekeeper.sh/v1beta1, kind: K8sContainerLimits, metadata: {name: c}, spec: {parameters: {cpu: 1, memory: 1Gi}}}";
    for (rule, id, is_editable) in [
        (pattern, "admission-requires-cpu-limit", true),
        (gatekeeper.to_owned(), "admission-requires-cpu-limit", true),
        (deny, "admission-requires-cpu-limit", false),
        (cel, "admission-requires-cpu-limit", false),
        (
            admission_policy(NEEDS_CPU_LIMIT),
            "admission-requires-cpu-limit",
            false,
        ),
        (
            admission_policy(NEEDS_CPU_LIMIT).replace("pods", "*/*"),
            "admission-requires-cpu-limit",
            false,
        ),
        (
            admission_policy(NEEDS_CPU_LIMIT).replace("spec.containers", "spec.initContainers"),
            "admission-requires-cpu-limit",
            false,
        ),
        (
            admission_policy("variables.all.all(c, string(c.resources.limits.cpu) != '')"),
            "admission-requires-cpu-limit",
            false,
        ),
        (
            admission_policy(&format!(
                "has(variables.all[0].resources.limits.memory) && (request.namespace != 'shop' || {NEEDS_CPU_LIMIT})"
            )),
            "policy-not-understood",
            false,
        ),
        (
            admission_policy("variables.all.all(c, unheardOf(c.resources.limits))"),
            "policy-not-understood",
            false,
        ),
        (
            admission_policy("variables.all.all(c, c.resources.limits.cpu == ) ( '"),
            "policy-not-understood",
            false,
        ),
    ] {
        let tree = Tree::of([("rule.yaml", rule.as_str()), ("range.yaml", RANGE)]);
        let ran = tree.run("audit tree --write -o json");
        let audit: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(
            (ran.status, &finding(&audit, id)["file"]),
            (if is_editable { 0 } else { 3 }, &json!("tree/rule.yaml")),
            "{rule}"
        );
        assert!(
            ran.stderr
                .lines()
                .all(|line| line.contains("check with --live")),
            "{}",
            ran.stderr
        );
        assert_eq!(
            [
                tree.read("rule.yaml") != rule,
                tree.read("range.yaml") != RANGE
            ],
            [is_editable; 2],
            "{rule}"
        );
        if let Some(replacement) = audit["fixes"][0]["replacement"].as_str() {
            tree.write("rule.yaml", replacement);
        }
        if id != "policy-not-understood" {
            let after = tree.run("audit tree --write -o json").json();
            let rule = items(&after["policies"])
                .iter()
                .find(|policy| policy["file"] == "tree/rule.yaml")
                .unwrap();
            let required = items(&rule["demands"]["required"]);
            assert!(
                required.contains(&json!("memory_limit"))
                    && !required.contains(&json!("cpu_limit")),
                "{rule}"
            );
        }
    }
}

#[test]
fn a_known_rule_shapes_the_advice() {
    let tree = Tree::of([("rule.yaml", admission_policy(NEEDS_CPU_LIMIT).as_str())]);
    let limit = |flags| {
        number(
            container(
                &tree
                    .run(&format!("analyze --sample -o json {flags}"))
                    .json(),
                "ingest/app",
            ),
            "recommended.cpu_limit_cores",
        )
    };
    assert!(limit("").is_none() && limit("--policies tree") >= Some(0.3));
}

#[test]
fn headroom_gives_the_largest_safe_surge() {
    let quota = "{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.memory: 10Gi}}}";
    let strategy =
        "spec:\n  replicas: 8\n  strategy: {rollingUpdate: {maxSurge: 50%, maxUnavailable: 0}}\n";
    let web = deployment("web", "1 - 1Gi 1Gi", "").replacen("spec:\n", strategy, 1);
    let audit = Tree::of([("quota.yaml", quota), ("web.yaml", &web)])
        .run("audit tree -o json")
        .json();
    assert_eq!(
        (
            &audit["headroom"][0]["max_surge"],
            &audit["headroom"][0]["largest_safe_max_surge"]
        ),
        (&json!(4), &json!(2))
    );
    assert_eq!(
        finding(&audit, "quota-rollout-headroom")["file"],
        "tree/web.yaml"
    );
}

#[test]
fn a_liveness_probe_that_would_kill_the_boot_and_boots_that_share_a_node() {
    let boot = || crate::support::scenario::Run {
        ready: Some(90.0),
        ..run(0.0, &[(90.0, 1.0, 100.0), (1800.0, 0.1, 100.0)])
    };
    let data = saved(shard(
        &[scenario("1 - 1Gi 1Gi", [boot(), boot()])],
        Default::default(),
    ));
    let tree = Tree::of([
        (
            "app.yaml",
            deployment(
                "app",
                "1 - 1Gi 1Gi",
                "name: main, livenessProbe: {periodSeconds: 10}",
            )
            .as_str(),
        ),
        ("cache-values.yaml", "resources: {limits: {cpu: 100m}}"),
    ]);
    let audit = tree
        .run(&format!(
            "audit tree -o json --from {}/data",
            data.path().display()
        ))
        .json();
    // 90 s × 1.5, in periods of 10 s.
    assert_eq!(
        finding(&audit, "liveness-kills-boot")["next_step"],
        "Add a startupProbe with periodSeconds 10 and failureThreshold 14."
    );
    assert!(
        finding(&audit, "boots-on-one-node")["message"]
            .as_str()
            .unwrap()
            .starts_with("2 replicas")
    );
    assert_eq!(
        finding(&audit, "helm-default-cpu-limit")["file"],
        "tree/cache-values.yaml"
    );
}

#[test]
fn a_file_that_does_not_parse_holds_the_rewrite_back() {
    let tree = Tree::of([
        ("range.yaml", RANGE),
        ("rule.yaml", "kind: ClusterPolicy\nspec: ['{{ element }}'\n"),
    ]);
    let ran = tree.run("audit tree --write");
    assert!(
        ran.status == 3
            && ran.stdout.contains("tree/rule.yaml:2")
            && tree.read("range.yaml") == RANGE,
        "{ran:?}"
    );
}

#[test]
#[ignore = "needs kube-apiserver"]
fn a_live_cluster_is_read_under_the_shipped_role_and_missing_rights_are_named() {
    let cluster = Cluster::start();
    let tree = Tree::of([("rule.yaml", admission_policy(NEEDS_CPU_LIMIT).as_str())]);
    cluster.create(&namespace("shop"));
    cluster.kubectl(&format!(
        "apply -f {}/tree/rule.yaml -f {}",
        tree.path().display(),
        repository("deploy/auditor-role.yaml").display()
    ));
    cluster.kubectl("create serviceaccount auditor");
    cluster.kubectl("create deployment web -n shop --image app");
    let live = format!(
        "--kubeconfig {}",
        cluster.kubeconfig_of("default", "auditor")
    );
    let blind = tree.run(&format!("audit {live}"));
    assert!(
        blind.status == 3
            && blind
                .stdout
                .contains("forbids the verb list on limitranges"),
        "{blind:?}"
    );
    tree.run(&format!("patch tree --sample --live {live}"))
        .fails(3, "RBAC forbids listing");

    cluster.kubectl("create clusterrolebinding auditor --clusterrole bootfit-auditor --serviceaccount default:auditor");
    wait_until("the role is bound", || {
        tree.run(&format!("audit {live}")).status == 0
    });
    let audit = tree.run(&format!("audit -o json {live}")).json();
    assert_eq!(
        finding(&audit, "admission-requires-cpu-limit")["enforced"],
        true
    );
    let web = merged(
        documents(&deployment("web", "1 - 1Gi 1Gi", "")).remove(0),
        json!({"metadata": {"namespace": "shop"}}),
    );
    wait_until("the rule is enforced", || {
        cluster.admit(&pod_of(&web, "web")).is_err()
    });

    // The rule keeps the limit. Its replacement admits the pod, and lets `patch` remove it.
    let apps = Tree::of([("web.yaml", deployment("web", "1 2 1Gi 1Gi", "").as_str())]);
    let limit_after_patch = || {
        apps.apply(
            &[advice(
                "Deployment shop/web/app",
                "1 2 1Gi 1Gi",
                "1 - 1Gi 1Gi",
            )],
            &format!("tree --live {live}"),
        );
        resources_of(&apps.objects("web.yaml"), "app").cpu_limit_cores
    };
    assert_eq!(limit_after_patch(), Some(2.0));
    tree.write(
        "rule.yaml",
        audit["fixes"][0]["replacement"].as_str().unwrap(),
    );
    cluster.kubectl(&format!(
        "apply -f {}/tree/rule.yaml",
        tree.path().display()
    ));
    wait_until("the replacement is enforced", || {
        cluster.admit(&pod_of(&web, "web")).is_ok()
    });
    assert_eq!(limit_after_patch(), None);
}

#[test]
fn csv_names_an_unreadable_file_wherever_the_format_was_chosen() {
    let tree = Tree::of([(
        "range.yaml",
        "kind: LimitRange\napiVersion: v1\nspec: [oops\n",
    )]);
    let by_flag = tree.run("audit tree -o csv");
    std::fs::write(tree.path().join("bootfit.toml"), "output = 'csv'").unwrap();
    let by_file = tree.run("audit tree");
    assert!(
        by_file
            .stderr
            .contains("range.yaml:3: it is not valid YAML"),
        "{}",
        by_file.stderr
    );
    assert_eq!(
        (by_file.stdout, by_file.stderr),
        (by_flag.stdout, by_flag.stderr)
    );
}
