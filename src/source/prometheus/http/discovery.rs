//! Finding Prometheus among a cluster's Services, to reach it through the API server's proxy.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt};

use super::connection::Connection;
use crate::source::prometheus::Options;

/// A label that marks a query service, its usual port and its path prefix. Query layers come before
/// the servers behind them, since they hold more history.
const KNOWN: [(&str, &str, i32, &str); 9] = [
    ("app.kubernetes.io/name", "thanos-query", 9090, ""),
    ("app.kubernetes.io/name", "vmsingle", 8429, ""),
    (
        "app.kubernetes.io/name",
        "victoria-metrics-single",
        8428,
        "",
    ),
    (
        "app.kubernetes.io/name",
        "vmselect",
        8481,
        "/select/0/prometheus",
    ),
    ("app", "kube-prometheus-stack-prometheus", 9090, ""),
    ("app.kubernetes.io/name", "prometheus", 9090, ""),
    ("app", "prometheus", 9090, ""),
    ("app", "prometheus-server", 9090, ""),
    ("operated-prometheus", "true", 9090, ""),
];

pub async fn connect(options: &Options) -> Result<Connection> {
    let client = options
        .kubeconfig
        .client()
        .await
        .context("no source was given: pass --prometheus URL, --from SNAPSHOT or --sample")?;
    let service = match &options.service {
        Some(service) => service.trim().to_owned(),
        None => {
            let services = Api::<Service>::all(client.clone())
                .list(&Default::default())
                .await;
            let found = choose(&services.context("cannot list Services to find Prometheus: pass --prometheus URL or --service NAMESPACE/NAME:PORT")?.items)?;
            crate::console::say(&format!("reading from Service {found}"));
            found
        }
    };
    let mut parts = service.splitn(3, '/');
    let (Some(namespace), Some(name)) = (parts.next(), parts.next()) else {
        bail!("{service:?} does not name a Service: write it like monitoring/prometheus:9090");
    };
    let prefix = parts
        .next()
        .map_or_default(|prefix| format!("/{}", prefix.trim_end_matches('/')));
    let path = format!("/api/v1/namespaces/{namespace}/services/{name}/proxy{prefix}");
    Connection::through_cluster(
        client,
        path,
        format!("Service {service}"),
        &options.access,
        options.timeout,
    )
    .await
}

fn choose(services: &[Service]) -> Result<String> {
    for (label, value, usual_port, prefix) in KNOWN {
        let address = |service: &Service| {
            let ports = service.spec.as_ref()?.ports.as_ref()?;
            let is_web = |name: &str| name.starts_with("http") || name.ends_with("web");
            let port = ports.iter().find(|port| port.port == usual_port).or(ports
                .iter()
                .find(|port| port.name.as_deref().is_some_and(is_web)));
            Some(format!(
                "{}/{}:{}{prefix}",
                service.namespace()?,
                service.name_any(),
                port.or(ports.first())?.port
            ))
        };
        let is_server = |service: &&Service| {
            let component = service
                .labels()
                .get("app.kubernetes.io/component")
                .or(service.labels().get("component"));
            service
                .labels()
                .get(label)
                .is_some_and(|found| found == value)
                && component.is_none_or(|component| {
                    ![
                        "alertmanager",
                        "exporter",
                        "pushgateway",
                        "sidecar",
                        "state-metrics",
                    ]
                    .iter()
                    .any(|other| component.contains(other))
                })
                && !service.name_any().ends_with("-headless")
        };
        match services
            .iter()
            .filter(is_server)
            .filter_map(address)
            .collect::<Vec<_>>()
            .as_slice()
        {
            [] => {}
            [only] if only.starts_with("openshift-monitoring/") => bail!(
                "found {only}, which needs TLS and a token that the API server's proxy cannot pass on: give its route with --prometheus URL and --token-file <(oc whoami -t)"
            ),
            [only] => return Ok(only.clone()),
            several => bail!(
                "found several servers ({}): choose one with --service",
                several.join(", ")
            ),
        }
    }
    bail!(
        "found no Prometheus, Thanos or VictoriaMetrics Service in the cluster: pass --prometheus URL or --service NAMESPACE/NAME:PORT"
    )
}
