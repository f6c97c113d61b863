//! A real kube-apiserver with no kubelet and no controllers: tests write status themselves.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::servers::{Process, free_port, get, request, wait_until};
use super::{items, repository, shell};

pub struct Cluster {
    /// `kubectl proxy`, through which tests act as the administrator.
    proxy: (u16, Process),
    server: Option<Process>,
    port: u16,
    folder: TempDir,
}

fn start_server(folder: &TempDir, port: u16) -> Process {
    let kubeconfig = folder.path().join("kubeconfig");
    let _ = std::fs::remove_file(&kubeconfig);
    let server = Process::start(
        Command::new(repository("tests/lab/apiserver"))
            .arg(folder.path())
            .arg(port.to_string()),
    );
    wait_until("the API server is ready", || kubeconfig.exists());
    server
}

/// The first of three ports in a row, below the range that the kernel hands out.
fn free_ports() -> u16 {
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let is_free = |port: u16| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    let next = || {
        20_000
            + (std::process::id() % 100) as u16 * 100
            + NEXT.fetch_add(3, std::sync::atomic::Ordering::Relaxed)
    };
    std::iter::repeat_with(next)
        .find(|port| (*port..port + 3).all(is_free))
        .unwrap()
}

impl Cluster {
    pub fn start() -> Self {
        let (folder, port, proxy_port) = (tempfile::tempdir().unwrap(), free_ports(), free_port());
        let server = start_server(&folder, port);
        let mut proxy = Command::new("kubectl");
        proxy.current_dir(&folder).args([
            "--kubeconfig=kubeconfig",
            "proxy",
            &format!("--port={proxy_port}"),
        ]);
        let proxy = Process::start(&mut proxy);
        wait_until("kubectl proxy answers", || {
            get(proxy_port, "/api/v1/namespaces/default").contains(" 200 ")
        });
        Self {
            proxy: (proxy_port, proxy),
            server: Some(server),
            port,
            folder,
        }
    }

    /// Kills the API server and etcd, and starts them again on the same data.
    pub fn restart(&mut self) {
        self.stop();
        self.server = Some(start_server(&self.folder, self.port));
    }

    fn stop(&mut self) {
        // The script passes a TERM on to both servers, which a KILL would orphan.
        self.server.take().map(Process::terminate);
    }

    pub fn kubectl(&self, arguments: &str) -> String {
        shell(
            &self.folder,
            &format!("kubectl --kubeconfig=kubeconfig --cache-dir=cache {arguments}"),
        )
    }

    pub fn kubeconfig(&self) -> String {
        self.folder.path().join("kubeconfig").display().to_string()
    }

    /// A kubeconfig with only the rights of this ServiceAccount.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> String {
        let token = self.kubectl(&format!("create token -n {namespace} {account}"));
        let path = format!("{}-{account}", self.kubeconfig());
        shell(
            &self.folder,
            &format!(
                "cp kubeconfig {path} && kubectl --kubeconfig={path} config set-credentials lab --token={token}"
            ),
        );
        path
    }

    /// The answer, or the server's reason for refusing.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let kind = if method == "PATCH" {
            "merge-patch+json"
        } else {
            "json"
        };
        let reply = request(
            self.proxy.0,
            &format!("{method} {path}"),
            &format!("application/{kind}"),
            &body.to_string(),
        );
        let answer: Value =
            serde_json::from_str(reply.split_once("\r\n\r\n").unwrap_or_default().1)
                .map_err(|_| reply)?;
        if answer["status"] == "Failure" {
            Err(answer["message"].to_string())
        } else {
            Ok(answer)
        }
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        items(&self.call("GET", path, &Value::Null).unwrap()["items"]).to_vec()
    }

    /// Creates an object of the core group. A quota gets the status that makes it enforce, with `used` at zero unless given.
    pub fn create(&self, object: &Value) -> Value {
        let plural = format!("{}s", object["kind"].as_str().unwrap().to_lowercase());
        let scope = object["metadata"]["namespace"]
            .as_str()
            .map(|name| format!("/namespaces/{name}"));
        let path = format!("/api/v1{}/{plural}", scope.unwrap_or_default());
        let created = self.call("POST", &path, object).unwrap();
        if let Some(hard) = created["spec"]["hard"].as_object() {
            let used: Value = hard
                .keys()
                .map(|key| {
                    (
                        key.clone(),
                        object["status"]["used"]
                            .get(key)
                            .cloned()
                            .unwrap_or("0".into()),
                    )
                })
                .collect();
            let path = format!(
                "{path}/{}/status",
                object["metadata"]["name"].as_str().unwrap()
            );
            self.call(
                "PATCH",
                &path,
                &json!({"status": {"hard": hard, "used": used}}),
            )
            .unwrap();
        }
        created
    }

    /// The pod as admission would store it.
    pub fn admit(&self, pod: &Value) -> Result<Value, String> {
        let namespace = pod["metadata"]["namespace"].as_str().unwrap();
        self.call(
            "POST",
            &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"),
            pod,
        )
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A pod from a workload's template.
pub fn pod_of(workload: &Value, name: &str) -> Value {
    let keys = bootfit::model::json::pod_template(workload["kind"].as_str().unwrap());
    let template = keys.iter().fold(workload, |value, key| &value[key]).clone();
    let metadata = json!({"name": name, "namespace": workload["metadata"]["namespace"]});
    super::tree::merged(
        template,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
    )
}
