//! The operators whose resources say where a container's requests are.

use crate::manifest::object::Object;

/// Resources that make their own pods: group, kind, the kind and name of the pods' owner, the container, and its block.
const OPERATORS: [(&str, &str, &str, &str, &str, &str); 10] = [
    (
        "postgresql.cnpg.io",
        "Cluster",
        "Cluster",
        "{}",
        "postgres",
        "spec.resources",
    ),
    (
        "acid.zalan.do",
        "postgresql",
        "StatefulSet",
        "{}",
        "postgres",
        "spec.resources",
    ),
    (
        "monitoring.coreos.com",
        "Prometheus",
        "StatefulSet",
        "prometheus-{}",
        "prometheus",
        "spec.resources",
    ),
    (
        "monitoring.coreos.com",
        "Alertmanager",
        "StatefulSet",
        "alertmanager-{}",
        "alertmanager",
        "spec.resources",
    ),
    (
        "monitoring.coreos.com",
        "ThanosRuler",
        "StatefulSet",
        "thanos-ruler-{}",
        "thanos-ruler",
        "spec.resources",
    ),
    (
        "rabbitmq.com",
        "RabbitmqCluster",
        "StatefulSet",
        "{}-server",
        "rabbitmq",
        "spec.resources",
    ),
    (
        "kafka.strimzi.io",
        "Kafka",
        "StrimziPodSet",
        "{}-kafka",
        "kafka",
        "spec.kafka.resources",
    ),
    (
        "k8s.keycloak.org",
        "Keycloak",
        "StatefulSet",
        "{}",
        "keycloak",
        "spec.resources",
    ),
    (
        "operator.victoriametrics.com",
        "VMSingle",
        "Deployment",
        "vmsingle-{}",
        "vmsingle",
        "spec.resources",
    ),
    (
        "operator.victoriametrics.com",
        "VMAgent",
        "Deployment",
        "vmagent-{}",
        "vmagent",
        "spec.resources",
    ),
];

/// The kind and name of the pods' owner, the container, and its block.
pub fn operator(
    object: &Object,
) -> Option<(&'static str, &'static str, &'static str, &'static str)> {
    let known = OPERATORS
        .iter()
        .find(|known| object.kind == known.1 && object.api_version.starts_with(known.0))?;
    Some((known.2, known.3, known.4, known.5))
}
