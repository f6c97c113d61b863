//! The least limit: how far a memory limit can come down.

use super::jvm;
use crate::model::measured::Measured;
use crate::model::quantity::readable_memory as show;
use crate::model::resources::Resource;
use crate::model::runtime::Runtime;
use crate::model::settings::Sizing;
use crate::model::stats;
use crate::model::units::Value;

/// A steady peak far above its median can be outdone by as much again, but by no more than this.
const MOST_SWING: f64 = 4.0;

/// The limit, and the sum behind it. `high_water` is the kernel's mark, which samples can fall short of.
pub fn limit(
    measured: &Measured,
    high_water: Option<f64>,
    runtime: Option<Runtime>,
    sizing: &Sizing,
) -> Option<(Value, String)> {
    let (margin, headroom) = (sizing.memory_limit_margin, sizing.memory_limit_headroom);
    let boot = measured
        .startup
        .and_then(|startup| startup.memory_peak_bytes);
    let sampled = measured.steady.and_then(|steady| steady.memory_max_bytes);
    let peak = stats::max_known([boot, sampled, high_water])?;
    let mut needs = vec![
        (peak * margin, format!("peak {} × {margin}", show(peak))),
        (
            peak + headroom,
            format!("peak {} + {}", show(peak), show(headroom)),
        ),
    ];
    if let Some((sampled, steady)) = sampled.zip(measured.steady) {
        // A mark above every boot was reached in steady state.
        let top = sampled.max(high_water.filter(|mark| Some(*mark) > boot).unwrap_or(0.0));
        let median = steady
            .memory_median_bytes
            .or(steady.memory_p95_bytes)
            .unwrap_or(sampled);
        let swing = (sampled / median).min(MOST_SWING).max(margin);
        needs.push((
            top * swing,
            format!(
                "steady peak {} × {swing:.2}, its swing above the median",
                show(top)
            ),
        ));
    }
    needs.push(for_runtime(measured, peak, runtime, sizing));
    let (bytes, sum) = needs
        .into_iter()
        .reduce(|most, next| if next.0 > most.0 { next } else { most })?;
    let least = Value::at_least(Resource::Memory, bytes);
    Some((least, format!("{sum} = {least}")))
}

/// What a program that sizes itself from its limit needs, to hold `peak`.
pub fn for_runtime(
    measured: &Measured,
    peak: f64,
    runtime: Option<Runtime>,
    sizing: &Sizing,
) -> (f64, String) {
    if let Some(share) = sizing.usable_share {
        return (
            peak / share,
            format!("peak {} ÷ the usable share of {share}", show(peak)),
        );
    }
    let by_series = jvm::lowest_limit(measured, sizing).filter(|_| runtime == Some(Runtime::Jvm));
    by_series.unwrap_or_else(|| {
        let share = Runtime::usable_share(runtime);
        (
            peak / share,
            format!(
                "peak {} ÷ {share}, the share that {} may use",
                show(peak),
                Runtime::title(runtime)
            ),
        )
    })
}
