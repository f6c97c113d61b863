//! Bounds and findings from what a manifest says about the program in a container.

use super::decision::Situation;
use crate::manifest::jvm::JvmOptions;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::finding::Finding;
use crate::model::quantity::{MI, readable_memory};
use crate::model::resources::{Field, Resource, Resources};
use crate::model::runtime::Runtime;
use crate::model::settings::Sizing;
use crate::model::stats;
use crate::model::units::Value;
use crate::sizing::{jvm, least};

/// What lives beside a heap or a cache of fixed size: this share of it, and this much at least.
const OVERHEAD: (f64, f64) = (0.25, 64.0 * MI);

pub fn bounds(situation: &Situation, sizing: &Sizing, was_killed: bool) -> Vec<Bound> {
    let (advice, program, field) = (situation.advice, &situation.program, Field::MemoryLimit);
    let mut bounds = Vec::new();
    let peak = stats::max_known([
        advice.memory_high_water_bytes,
        advice.startup.and_then(|startup| startup.memory_peak_bytes),
        advice.steady.and_then(|steady| steady.memory_max_bytes),
    ]);
    let runtime = sizing.runtime(program.runtimes.iter().copied());
    if let Some(options) = program.jvm.filter(|_| runtime == Some(Runtime::Jvm)) {
        bounds.push(for_heap(situation, options, sizing));
    } else if let Some(peak) = peak.filter(|_| runtime.is_some()) {
        let (bytes, sum) = least::for_runtime(&advice.measured(), peak, runtime, sizing);
        bounds.push(Cause::Runtime.hold(field, Value::at_least(Resource::Memory, bytes), sum));
    }
    if let Some((bytes, setting)) = program.fixed_size {
        let least = Value::at_least(Resource::Memory, bytes + OVERHEAD.1.max(OVERHEAD.0 * bytes));
        bounds.push(Cause::Runtime.hold(
            field,
            least,
            format!("its {setting} of {} must fit", readable_memory(bytes)),
        ));
    }
    if program.fills_limit && !was_killed {
        bounds.push(Cause::Runtime.no_raise(
            field,
            "GOMEMLIMIT follows the limit, so Go fills whatever it gets",
        ));
    }
    for &(field, divisor) in program
        .reads
        .iter()
        .filter(|read| read.0 != Field::MemoryLimit)
    {
        bounds.extend(same_reading(field, situation.today()[field], divisor));
    }
    bounds
}

/// A JVM's limit comes down only as far as its heap allows.
fn for_heap(situation: &Situation, options: JvmOptions, sizing: &Sizing) -> Bound {
    let (measured, field) = (situation.advice.measured(), Field::MemoryLimit);
    let least = match options.max_heap {
        _ if options.is_partial => None,
        Some(heap) => Some(jvm::limit_for_heap(&measured, heap)),
        None if situation.today()[field] == Value::Unlimited => None,
        // With no heap series, all that it uses may be heap.
        None => jvm::enough_heap(&measured, sizing.memory_limit_margin)
            .or(situation.advice.memory_high_water_bytes)
            .map(|heap| {
                let heap = heap.max(options.initial_heap.unwrap_or(0.0));
                let share = sizing
                    .usable_share
                    .or(options.max_share)
                    .unwrap_or(jvm::DEFAULT_HEAP_SHARE);
                (heap / share).max(jvm::limit_for_heap(&measured, heap))
            }),
    };
    match least {
        Some(least) => Cause::Runtime.hold(
            field,
            Value::at_least(Resource::Memory, least),
            "the JVM's heap, and what lives outside it, need that much",
        ),
        None => Cause::Runtime.no_lowering(
            field,
            "it is a JVM whose heap follows the limit, and nothing shows what heap is enough",
        ),
    }
}

/// The program reads the value divided and rounded up, and that number must not change.
fn same_reading(field: Field, today: Value, divisor: f64) -> Vec<Bound> {
    let (resource, reason) = (
        field.resource(),
        "the program reads this value through resourceFieldRef",
    );
    let Some(figure) = today.figure() else {
        return vec![Cause::Runtime.pin(field, reason)];
    };
    let reading = (figure / divisor - 1e-9).ceil();
    let above_the_last = resource.round_down((reading - 1.0) * divisor) + resource.unit();
    let mut bounds = vec![
        Cause::Runtime.hold(field, Value::at_least(resource, above_the_last), reason),
        Cause::Runtime.ceiling(field, Value::at_most(resource, reading * divisor), reason),
    ];
    bounds.extend(
        field
            .is_limit()
            .then(|| Cause::Runtime.demands(field, Demand::Required, reason)),
    );
    bounds
}

/// What the change calls for in a JVM's options. `boot` is what the container starts with.
pub fn findings(situation: &Situation, boot: &Resources, sizing: &Sizing) -> Vec<Finding> {
    let mut findings = Vec::new();
    let Some(options) = situation.program.jvm.filter(|_| sizing.jvm != Some(false)) else {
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
            Some(heap) => findings.extend(jvm::heap_exceeds_limit(
                &situation.advice.measured(),
                heap,
                limit,
            )),
            None => findings.push(jvm::heap_is_implicit(limit)),
        }
    }
    findings
}
