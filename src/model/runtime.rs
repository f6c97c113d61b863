//! Programs that size themselves from their memory limit.

use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// In order of care: where signs disagree, the earlier one counts.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    Jvm,
    /// A broker, a cache or a database.
    Store,
    Node,
    Dotnet,
    Go,
}

/// Words in the names of images and containers.
const WORDS: [(Runtime, &str); 4] = [
    (
        Runtime::Jvm,
        "java|jvm|(open)?jdk|jre|temurin|corretto|zulu|tomcat|tomee|jetty|wildfly|jboss|payara|liberty|weblogic|\
         spring(boot)?|quarkus|micronaut|kotlin|scala|clojure|kafka|zookeeper|elasticsearch|opensearch|logstash|solr|\
         cassandra|keycloak|jenkins|sonarqube|nexus|artifactory|flink|spark|trino|presto|druid|pulsar|activemq|artemis|\
         hazelcast|neo4j|nifi|metabase",
    ),
    (
        Runtime::Store,
        "redis|valkey|keydb|dragonfly(db)?|memcached|varnish|rabbitmq|nats|redpanda|emqx|mongo(db|d)?|postgres(ql)?|spilo|\
         timescaledb|mysql|mariadb|percona|mssql|clickhouse|cockroach(db)?|scylla(db)?|couchbase|couchdb|etcd|influxdb|tikv",
    ),
    // Not `node` alone, which names the agents on a node too.
    (Runtime::Node, "node\\.?js|next\\.?js|nest\\.?js"),
    (Runtime::Dotnet, "dotnet|aspnet(core)?"),
];

impl Runtime {
    /// What an image, or a container's name, says. A registry's host says nothing.
    pub fn named(image: Option<&str>, container: &str) -> Option<Self> {
        static PATTERNS: LazyLock<[(Runtime, Regex); 4]> = LazyLock::new(|| {
            WORDS.map(|(runtime, words)| {
                let pattern = format!("(?i-u)(^|[[:punct:]0-9])({words})([[:punct:]0-9]|$)");
                (runtime, Regex::new(&pattern).expect("the pattern is valid"))
            })
        });
        let image = image.map(Image::parse);
        let names = [
            image.as_ref().map_or("", |image| image.path),
            image.as_ref().map_or("", |image| image.tag),
            container,
        ];
        let found = PATTERNS
            .iter()
            .find(|(_, pattern)| names.iter().any(|name| pattern.is_match(name)));
        let is_node = image
            .is_some_and(|image| ["node", "library/node", "bitnami/node"].contains(&image.path));
        found
            .map(|(runtime, _)| *runtime)
            .or(is_node.then_some(Self::Node))
    }

    /// The share of its limit that a program uses by default. An unknown program counts as a quarter.
    pub fn usable_share(runtime: Option<Self>) -> f64 {
        match runtime {
            None | Some(Self::Jvm | Self::Store) => 0.25,
            Some(Self::Node) => 0.5,
            Some(Self::Dotnet) => 0.75,
            // The usual GOMEMLIMIT.
            Some(Self::Go) => 0.9,
        }
    }

    pub fn title(runtime: Option<Self>) -> &'static str {
        match runtime {
            None => "an unknown program",
            Some(Self::Jvm) => "a JVM",
            Some(Self::Store) => "a broker, cache or database",
            Some(Self::Node) => "Node.js",
            Some(Self::Dotnet) => ".NET",
            Some(Self::Go) => "Go",
        }
    }
}

/// The parts of an image reference. Those that it lacks are empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image<'a> {
    /// Without the registry's host.
    pub path: &'a str,
    pub tag: &'a str,
    pub digest: &'a str,
}

impl<'a> Image<'a> {
    pub fn parse(reference: &'a str) -> Self {
        let (name, digest) = match reference.split_once('@') {
            Some(parts) => parts,
            None if reference.starts_with("sha256:") => ("", reference),
            None => (reference, ""),
        };
        let name = match name.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => rest,
            _ => name,
        };
        let (path, tag) = name.split_once(':').unwrap_or((name, ""));
        Self { path, tag, digest }
    }

    /// The last part of its path, which a mirror keeps.
    pub fn name(&self) -> &'a str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_show_the_runtime() {
        let named = |image| Runtime::named(Some(image), "app");
        assert_eq!(
            named("docker.io/library/node:22-alpine"),
            Some(Runtime::Node)
        );
        assert_eq!(named("quay.io/prometheus/node-exporter:v1"), None);
        assert_eq!(named("calico/node:v3"), None);
        assert_eq!(
            named("mcr.microsoft.com/dotnet/aspnet:9.0"),
            Some(Runtime::Dotnet)
        );
        assert_eq!(named("localhost:5000/orders:1-jre21"), Some(Runtime::Jvm));
        assert_eq!(named("bitnami/rabbitmq@sha256:ab"), Some(Runtime::Store));
        assert_eq!(named("nexus.example.com/shop/web:1"), None);
    }
}
