//! A JVM sizes its heap from its memory limit, so the limit is not free to move.

use super::facts::Facts;
use crate::model::finding::{Finding, FindingId, Severity};
use crate::model::measured::Measured;
use crate::model::quantity::{MI, readable_memory as show};
use crate::model::resources::{Resource, Resources};
use crate::model::runtime::Runtime;
use crate::model::settings::Sizing;
use crate::model::stats;

/// Thread stacks, direct buffers and the collector's own tables, which no JVM series counts.
const NATIVE_SHARE_OF_HEAP: f64 = 0.1;
const NATIVE_BYTES: f64 = 64.0 * MI;
/// Metaspace and the code cache, where no series gives them.
const USUAL_NON_HEAP_BYTES: f64 = 128.0 * MI;
/// The heap's share of the limit when no option sets it.
pub const DEFAULT_HEAP_SHARE: f64 = 0.25;

/// What lives outside a heap of this size.
pub fn outside_heap(measured: &Measured, heap: f64) -> f64 {
    let seen = measured.jvm.and_then(|jvm| {
        stats::max_known([
            jvm.startup.non_heap_peak_bytes,
            jvm.steady.non_heap_peak_bytes,
        ])
    });
    seen.unwrap_or(USUAL_NON_HEAP_BYTES) + NATIVE_BYTES.max(NATIVE_SHARE_OF_HEAP * heap)
}

/// The least limit that holds a heap of this size.
pub fn limit_for_heap(measured: &Measured, heap: f64) -> f64 {
    Resource::Memory.round_up(heap + outside_heap(measured, heap))
}

/// The heap that is known to be enough.
pub fn enough_heap(measured: &Measured, margin: f64) -> Option<f64> {
    let jvm = measured.jvm?;
    Some(
        jvm.steady
            .heap_peak_bytes?
            .max(jvm.startup.heap_peak_bytes.unwrap_or(0.0))
            * margin,
    )
}

/// How far a limit may come down and why, where series show the heap. They do not show whether its ceiling
/// is a fixed `-Xmx` or a share of the limit, so this holds for both.
pub(super) fn lowest_limit(measured: &Measured, sizing: &Sizing) -> Option<(f64, String)> {
    let (ceiling, limit) = (
        measured.jvm?.heap_max_bytes?,
        measured.current.memory_limit_bytes?,
    );
    let enough = enough_heap(measured, sizing.memory_limit_margin)?;
    let (fixed, scaled) = (limit_for_heap(measured, ceiling), enough * limit / ceiling);
    Some(if fixed >= scaled {
        (
            fixed,
            format!(
                "the heap ceiling {} + {} outside it",
                show(ceiling),
                show(fixed - ceiling)
            ),
        )
    } else {
        (
            scaled,
            format!("a heap of {} at today's share of the limit", show(enough)),
        )
    })
}

/// Its heap cannot outgrow the limit, however full that looks.
pub(super) fn heap_fits(measured: &Measured) -> bool {
    let heap = measured.jvm.and_then(|jvm| jvm.heap_max_bytes);
    heap.zip(measured.current.memory_limit_bytes)
        .is_some_and(|(heap, limit)| limit_for_heap(measured, heap) <= limit)
}

pub fn heap_exceeds_limit(measured: &Measured, heap: f64, limit: f64) -> Option<Finding> {
    let needed = limit_for_heap(measured, heap);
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

pub(super) fn findings(facts: &Facts, advised: Resources) -> Vec<Finding> {
    let (current, mut findings) = (facts.current(), Vec::new());
    if facts.runtime != Some(Runtime::Jvm) {
        return findings;
    }
    if let (Some(old), None) = (current.cpu_limit_cores, advised.cpu_limit_cores) {
        findings.push(needs_processor_count(old));
    }
    let heap = facts.profile.jvm.and_then(|jvm| jvm.heap_max_bytes);
    if let Some((heap, limit)) = heap.zip(current.memory_limit_bytes) {
        // The serial collector reports a little less than its ceiling.
        if (0.94..=1.02).contains(&(heap / limit / DEFAULT_HEAP_SHARE)) {
            findings.push(heap_is_implicit(limit));
        } else {
            findings.extend(heap_exceeds_limit(&facts.measured(), heap, limit));
        }
    }
    findings
}
