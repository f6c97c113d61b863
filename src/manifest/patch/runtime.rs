//! What a manifest says about the program in a container.

use super::decision::Situation;
use crate::model::bound::{Bound, Cause};
use crate::model::finding::{Finding, FindingId, Severity};
use crate::model::quantity;
use crate::model::resources::{Field, Resource, Resources};
use crate::model::settings::Sizing;
use crate::model::time::readable_duration;
use crate::model::units::Value;
use crate::sizing::jvm;

/// A JVM's limit comes down only as far as its heap allows.
pub fn bounds(situation: &Situation, sizing: &Sizing) -> Vec<Bound> {
    let Some(options) = situation.jvm else {
        return Vec::new();
    };
    let (measured, field) = (situation.advice.measured(), Field::MemoryLimit);
    let least = match options.max_heap {
        _ if options.is_partial => None,
        Some(heap) => Some(jvm::limit_for_heap(&measured, heap)),
        None if situation.today()[field] == Value::Unlimited => None,
        None => jvm::enough_heap(&measured, sizing.memory_limit_margin).map(|heap| {
            let heap = heap.max(options.initial_heap.unwrap_or(0.0));
            (heap / options.max_share.unwrap_or(jvm::DEFAULT_HEAP_SHARE))
                .max(jvm::limit_for_heap(&measured, heap))
        }),
    };
    vec![match least {
        Some(least) => Cause::Runtime.hold(
            field,
            Value::at_least(Resource::Memory, least),
            "the JVM's heap, and what lives outside it, need that much",
        ),
        None => Cause::Runtime.no_lowering(
            field,
            "it is a JVM whose heap follows the limit, and nothing shows what heap is enough",
        ),
    }]
}

/// What the change calls for in the rest of the manifest. `boot` is what the container starts with.
pub fn findings(situation: &Situation, boot: &Resources) -> Vec<Finding> {
    let (advice, mut findings) = (situation.advice, Vec::new());
    let work = advice
        .startup
        .and_then(|startup| startup.cpu_seconds)
        .filter(|_| !advice.one_phase);
    if let (Some(probe), Some(work), Some(request)) =
        (&situation.probe, work, boot.cpu_request_cores)
    {
        let seconds = work / request;
        let message = format!(
            "On a full node the boot gets only its request: {work:.1} CPU-seconds ÷ {} is {}, and the {} allows {}. {}",
            quantity::cpu(request),
            readable_duration(seconds),
            probe.key,
            readable_duration(probe.budget()),
            probe.remedy(seconds)
        );
        findings.extend(
            (seconds > probe.budget())
                .then(|| FindingId::StartupProbeTight.with(Severity::Warning, message)),
        );
    }
    let Some(options) = situation.jvm else {
        return findings;
    };
    if let (Some(old), None, false) = (
        situation.written.cpu_limit_cores,
        boot.cpu_limit_cores,
        options.sets_processor_count,
    ) {
        findings.push(jvm::needs_processor_count(old));
    }
    if let Some(limit) = boot.memory_limit_bytes.filter(|_| !options.is_partial) {
        match options
            .max_heap
            .or(options.max_share.map(|share| share * limit))
        {
            Some(heap) => findings.extend(jvm::heap_exceeds_limit(&advice.measured(), heap, limit)),
            None => findings.push(jvm::heap_is_implicit(limit)),
        }
    }
    findings
}
