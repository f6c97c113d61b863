//! The controller on a real API server, under the shipped RBAC. The tests play the kubelet's part.

use std::time::Duration;

use bootfit::model::resources::Resources;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, namespace, pod_of};
use crate::support::proxy::{Proxy, reply};
use crate::support::scenario::resources;
use crate::support::servers::{Process, free_port, get, wait_until};
use crate::support::tree::*;
use crate::support::*;

const PODS: &str = "/api/v1/namespaces/data/pods";
const SCHEDULE: &str =
    "settle=30s startup.cpu=1 steady.cpu=20m startup.memory=900Mi steady.memory=400Mi peak.cpu=25m";
const LARGE: &str = "1 - 900Mi 1Gi";
const SMALL: &str = "20m - 400Mi 1Gi";

struct Lab {
    cluster: Cluster,
    kubeconfig: String,
}

struct Controller {
    process: Process,
    port: u16,
}

impl Controller {
    fn resizes(&self, result: &str) -> u32 {
        let prefix = format!("bootfit_controller_resizes_total{{result=\"{result}\"}} ");
        get(self.port, "/metrics")
            .lines()
            .find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
            .unwrap()
    }
}

impl Lab {
    fn start() -> Self {
        let cluster = Cluster::start();
        let deploy = repository("deploy").display().to_string();
        cluster.kubectl(&format!(
            "apply --warnings-as-errors -f {deploy}/namespace.yaml -f {deploy}"
        ));
        cluster.create(&namespace("data"));
        Self {
            kubeconfig: cluster.kubeconfig_of("bootfit", "bootfit-controller"),
            cluster,
        }
    }

    fn controller(&self, flags: &str) -> Controller {
        let port = free_port();
        let arguments = format!(
            "controller --kubeconfig {} --listen 127.0.0.1:{port} {flags}",
            self.kubeconfig
        );
        let process = Process::start(&mut command(&repository("deploy"), &arguments));
        wait_until("the controller is ready", || {
            get(port, "/readyz").contains(" 200 ")
        });
        Controller { process, port }
    }

    fn add(&self, name: &str, values: &str, schedule: &str) {
        let metadata = json!({"namespace": "data", "labels": {"bootfit/two-phase": "true"}, "annotations": {"two-phase.bootfit/app": schedule}});
        self.cluster.create(&merged(
            pod_of(&documents(&deployment(name, values, ""))[0], name),
            json!({"metadata": metadata}),
        ));
    }

    /// Reports every container of the pod as started `age` seconds ago.
    fn report(&self, name: &str, age: i64, ready: bool, restarts: u32) {
        let started = (chrono::Utc::now() - chrono::Duration::seconds(age))
            .format("%FT%TZ")
            .to_string();
        let pod = self.pod(name);
        let statuses = |key: &str| -> Value {
            let status = |container: &Value| {
                let state = if key == "containers" || container["restartPolicy"] == "Always" {
                    json!({"running": {"startedAt": started}})
                } else {
                    json!({"terminated": {"exitCode": 0}})
                };
                json!({"name": container["name"], "image": "i", "imageID": "i", "ready": ready, "restartCount": restarts, "state": state, "resources": container["resources"]})
            };
            pod["spec"][key]
                .as_array()
                .into_iter()
                .flatten()
                .map(status)
                .collect()
        };
        let status = json!({"phase": "Running", "containerStatuses": statuses("containers"), "initContainerStatuses": statuses("initContainers")});
        self.cluster
            .call(
                "PATCH",
                &format!("{PODS}/{name}/status"),
                &json!({"status": status}),
            )
            .unwrap();
    }

    fn pod(&self, name: &str) -> Value {
        self.cluster
            .call("GET", &format!("{PODS}/{name}"), &Value::Null)
            .unwrap()
    }

    fn size(&self, name: &str, container: &str) -> Resources {
        resources_of(&[self.pod(name)["spec"].take()], container)
    }

    #[track_caller]
    fn wait_for(&self, name: &str, values: &str) {
        wait_until(&format!("{name} has {values}"), || {
            self.size(name, "app") == resources(values)
        });
    }

    fn events(&self, name: &str) -> Vec<String> {
        let all = self.cluster.list(&format!(
            "/api/v1/namespaces/data/events?fieldSelector=involvedObject.name%3D{name}"
        ));
        all.iter()
            .map(|event| event["reason"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Returns once the controller has acted on a later pod, and so has seen all the earlier ones.
    fn catch_up(&self, marker: &str) {
        self.add(marker, LARGE, SCHEDULE);
        self.report(marker, 100, true, 0);
        self.wait_for(marker, SMALL);
    }
}

#[test]
#[ignore = "needs kube-apiserver"]
fn reports_starts_large_shrinks_and_grows_again_after_a_restart() {
    let (lab, tree) = (
        Lab::start(),
        Tree::copy_of(&repository("sample-data/manifests")),
    );
    tree.run("patch tree --sample -n data --min-confidence low --two-phase controller --write")
        .ok();
    let controller = lab.controller("");
    lab.cluster
        .create(&pod_of(&tree.objects("data-reports.yaml")[0], "reports"));
    let large = lab.size("reports", "tomcat");
    assert!(large.cpu_request_cores > Some(0.6));

    for (marker, age, ready) in [("young", 0, true), ("unready", 100, false)] {
        lab.report("reports", age, ready, 0);
        lab.catch_up(marker);
        assert_eq!(lab.size("reports", "tomcat"), large, "{marker}");
    }
    lab.report("reports", 100, true, 0);
    wait_until("it shrinks", || lab.size("reports", "tomcat") != large);
    let small = lab.size("reports", "tomcat");
    assert!(
        (0.015..0.03).contains(&small.cpu_request_cores.unwrap())
            && small.memory_limit_bytes == large.memory_limit_bytes
    );

    lab.report("reports", 0, false, 1);
    wait_until("it grows", || lab.size("reports", "tomcat") == large);
    // No change to the pod announces the end of this boot: only the clock does.
    lab.report("reports", 10, true, 1);
    wait_until("it shrinks again", || {
        lab.size("reports", "tomcat") == small
    });
    wait_until("there are Events", || {
        ["Shrunk", "Grown"]
            .iter()
            .all(|reason| lab.events("reports").iter().any(|event| event == reason))
    });
    wait_until("each resize is counted", || {
        ["shrunk", "grown", "refused"].map(|result| controller.resizes(result)) == [4, 1, 0]
    });
    assert_eq!(controller.process.terminate(), Some(0));
}

#[test]
#[ignore = "needs kube-apiserver"]
fn guaranteed_pods_sidecars_refusals_and_malformed_annotations() {
    let lab = Lab::start();
    let controller = lab.controller("-n data");
    lab.add("guaranteed", "1 1 1Gi 1Gi", SCHEDULE);
    lab.add("malformed", LARGE, "settle=soon");
    let block = bootfit::model::json::resources_block(&resources(LARGE));
    let spec = json!({"containers": [{"name": "main", "image": "i"}], "initContainers": [{"name": "app", "image": "i", "restartPolicy": "Always", "resources": block}]});
    let metadata = json!({"name": "sidecar", "namespace": "data", "labels": {"bootfit/two-phase": "true"}, "annotations": {"two-phase.bootfit/app": SCHEDULE}});
    lab.cluster
        .create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    ["guaranteed", "malformed", "sidecar"]
        .iter()
        .for_each(|name| lab.report(name, 100, true, 0));
    // Twice the steady peak of 25m, with memory as it was.
    lab.wait_for("guaranteed", "50m 50m 1Gi 1Gi");
    lab.wait_for("sidecar", SMALL);
    wait_until("the annotation is reported", || {
        lab.events("malformed") == ["MalformedAnnotation"]
    });
    assert_eq!(
        (
            lab.size("malformed", "app"),
            &lab.pod("guaranteed")["status"]["qosClass"]
        ),
        (resources(LARGE), &json!("Guaranteed"))
    );

    let quota = json!({"kind": "ResourceQuota", "apiVersion": "v1", "metadata": {"name": "full", "namespace": "data"}, "spec": {"hard": {"requests.cpu": "100m"}}});
    lab.cluster.create(&quota);
    wait_until("the quota is enforced", || {
        lab.cluster
            .admit(&pod_of(
                &merged(
                    documents(&deployment("x", LARGE, "")).remove(0),
                    json!({"metadata": {"namespace": "data"}}),
                ),
                "x",
            ))
            .is_err()
    });
    lab.report("guaranteed", 0, false, 1);
    wait_until("the refusal is reported", || {
        lab.events("guaranteed")
            .contains(&"ResizeRefused".to_owned())
    });
    assert!(controller.resizes("refused") > 0);
    lab.cluster.kubectl("delete resourcequota -n data full");
    lab.wait_for("guaranteed", "1 1 1Gi 1Gi");
}

#[test]
#[ignore = "needs kube-apiserver"]
fn every_pod_ends_right_after_a_kill_an_api_server_restart_and_with_two_copies() {
    let mut lab = Lab::start();
    let names: Vec<String> = (0..40).map(|index| format!("pod-{index}")).collect();
    names.iter().for_each(|name| lab.add(name, LARGE, SCHEDULE));
    let dry = lab.controller("--dry-run");
    names[..10]
        .iter()
        .for_each(|name| lab.report(name, 100, true, 0));
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(
        (lab.size("pod-0", "app"), lab.events("pod-0")),
        (resources(LARGE), Vec::new())
    );
    drop(dry);

    let killed = lab.controller("");
    lab.wait_for("pod-0", SMALL);
    names[10..20]
        .iter()
        .for_each(|name| lab.report(name, 28, true, 0));
    drop(killed);
    let copies = [lab.controller(""), lab.controller("")];
    names[20..30]
        .iter()
        .for_each(|name| lab.report(name, 28, true, 0));
    lab.cluster.restart();
    wait_until("the API server answers", || {
        lab.cluster.call("GET", PODS, &Value::Null).is_ok()
    });
    names[30..]
        .iter()
        .for_each(|name| lab.report(name, 100, true, 0));
    lab.report("pod-0", 0, false, 1);
    lab.wait_for("pod-0", LARGE);
    names[1..].iter().for_each(|name| lab.wait_for(name, SMALL));
    // A resize is the only change to a spec, so the generation counts them: none was made twice.
    assert!(
        names[1..]
            .iter()
            .all(|name| lab.pod(name)["metadata"]["generation"] == 2)
    );
    assert!(
        copies
            .iter()
            .all(|copy| get(copy.port, "/healthz").contains(" 200 "))
    );

    lab.cluster.kubectl("create serviceaccount nobody");
    bootfit(&format!(
        "controller --kubeconfig {}",
        lab.cluster.kubeconfig_of("default", "nobody")
    ))
    .fails(3, "RBAC forbids list on pods");
}

#[test]
fn a_cluster_without_resize_is_one_clear_error() {
    let old = Proxy::start(None, |_| {
        reply(
            200,
            r#"{"kind": "APIResourceList", "groupVersion": "v1", "resources": []}"#,
        )
    });
    let config = format!(
        "{{current-context: c, contexts: [{{name: c, context: {{cluster: c}}}}], clusters: [{{name: c, cluster: {{server: '{}'}}}}]}}",
        old.url
    );
    Tree::of([("kubeconfig", config.as_str())])
        .run("controller --kubeconfig tree/kubeconfig")
        .fails(3, "needs Kubernetes 1.33");
}
