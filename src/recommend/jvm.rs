//! A JVM sizes its heap from its memory limit, so the limit is not free to move.

use std::sync::LazyLock;

use regex::Regex;

use super::Case;
use crate::model::advice::Advice;
use crate::model::finding::{Finding, FindingId, Severity};
use crate::model::quantity::{MI, readable_memory as show};
use crate::model::resources::{Field, Resource};
use crate::model::stats;

/// Thread stacks, direct buffers and the collector's own tables, which no JVM series counts.
const NATIVE_SHARE_OF_HEAP: f64 = 0.1;
const NATIVE_BYTES: f64 = 64.0 * MI;
/// Metaspace and the code cache, where no series gives them.
const USUAL_NON_HEAP_BYTES: f64 = 128.0 * MI;
/// The heap's share of the limit when no option sets it.
pub const DEFAULT_HEAP_SHARE: f64 = 0.25;

pub fn is_named_like_one(image: Option<&str>, container: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        let words = "java|jvm|(open)?jdk|jre|temurin|corretto|zulu|tomcat|tomee|jetty|wildfly|jboss|payara|liberty|weblogic|\
            spring(boot)?|quarkus|micronaut|kotlin|scala|clojure|kafka|zookeeper|elasticsearch|opensearch|logstash|solr|cassandra|\
            keycloak|jenkins|sonarqube|nexus|artifactory|flink|spark|trino|presto|druid|pulsar|activemq|artemis|hazelcast|neo4j|nifi|metabase";
        Regex::new(&format!("(?i)(^|[^a-z])({words})([^a-z]|$)")).expect("the pattern is valid")
    });
    image
        .into_iter()
        .chain([container])
        .any(|name| WORDS.is_match(name))
}

pub(super) fn is_jvm(case: &Case) -> bool {
    case.sizing.jvm.unwrap_or_else(|| {
        case.profile.jvm.is_some()
            || is_named_like_one(case.profile.image.as_deref(), &case.profile.name)
    })
}

/// What lives outside a heap of this size.
pub fn outside_heap(advice: &Advice, heap: f64) -> f64 {
    let measured = advice.jvm.and_then(|jvm| {
        stats::max_known([
            jvm.startup.non_heap_peak_bytes,
            jvm.steady.non_heap_peak_bytes,
        ])
    });
    measured.unwrap_or(USUAL_NON_HEAP_BYTES) + NATIVE_BYTES.max(NATIVE_SHARE_OF_HEAP * heap)
}

/// The least limit that holds a heap of this size.
pub fn limit_for_heap(advice: &Advice, heap: f64) -> f64 {
    Resource::Memory.round_up(heap + outside_heap(advice, heap))
}

/// The heap that is known to be enough.
pub fn enough_heap(advice: &Advice, margin: f64) -> Option<f64> {
    let jvm = advice.jvm?;
    Some(
        jvm.steady
            .heap_peak_bytes?
            .max(jvm.startup.heap_peak_bytes.unwrap_or(0.0))
            * margin,
    )
}

/// How far a limit may come down and why, or why it may not. Metrics do not show whether the ceiling
/// is a fixed `-Xmx` or a share of the limit, so the floor holds for both.
pub(super) fn lowest_limit(
    case: &Case,
    current: f64,
) -> Result<Option<(f64, String)>, &'static str> {
    if !is_jvm(case) {
        return Ok(None);
    }
    let ceiling = case.profile.jvm.and_then(|jvm| jvm.heap_max_bytes);
    let (ceiling, enough) = ceiling
        .zip(enough_heap(&case.advice, case.sizing.memory_limit_margin))
        .ok_or("it looks like a JVM, and no series shows what heap is enough")?;
    let (fixed, scaled) = (
        limit_for_heap(&case.advice, ceiling),
        Resource::Memory.round_up(enough * current / ceiling),
    );
    Ok(Some(match fixed >= scaled {
        true => (
            fixed,
            format!(
                "the heap ceiling {} + {} outside it needs {}",
                show(ceiling),
                show(fixed - ceiling),
                show(fixed)
            ),
        ),
        false => (
            scaled,
            format!(
                "a heap of {} at today's share of the limit needs {}",
                show(enough),
                show(scaled)
            ),
        ),
    }))
}

pub fn heap_exceeds_limit(advice: &Advice, heap: f64, limit: f64) -> Option<Finding> {
    let needed = limit_for_heap(advice, heap);
    let message = format!(
        "The heap may grow to {}, which with what lives outside it needs {}, but the limit is {}. Lower the heap or raise the limit.",
        show(heap),
        show(needed),
        show(limit)
    );
    (needed > limit).then(|| FindingId::JvmHeapExceedsLimit.with(Severity::Warning, message))
}

pub fn heap_is_implicit(limit: f64) -> Finding {
    let message = format!(
        "The heap is the JVM's default, a quarter of the {} limit, and moves with that limit. Set -XX:MaxRAMPercentage or -Xmx.",
        show(limit)
    );
    FindingId::JvmHeapImplicit.with(Severity::Info, message)
}

pub fn needs_processor_count(old_limit: f64) -> Finding {
    let message = format!(
        "With no CPU limit this JVM sizes its thread pools and collector for the whole node. Set -XX:ActiveProcessorCount={} with the change.",
        old_limit.ceil().max(2.0)
    );
    FindingId::JvmProcessorCount.with(Severity::Info, message)
}

pub(super) fn check(case: &mut Case) {
    if !is_jvm(case) {
        return;
    }
    if let (Some(old), None) = (
        case.advice.current.cpu_limit_cores,
        case.value(Field::CpuLimit),
    ) {
        case.advice.findings.push(needs_processor_count(old));
    }
    if let Some((heap, limit)) = case
        .profile
        .jvm
        .and_then(|jvm| jvm.heap_max_bytes)
        .zip(case.advice.current.memory_limit_bytes)
    {
        // The serial collector reports a little less than its ceiling.
        let is_default = (0.94..=1.02).contains(&(heap / limit / DEFAULT_HEAP_SHARE));
        let finding = if is_default {
            Some(heap_is_implicit(limit))
        } else {
            heap_exceeds_limit(&case.advice, heap, limit)
        };
        case.advice.findings.extend(finding);
    }
}
