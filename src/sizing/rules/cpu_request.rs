//! The CPU request covers steady use.

use crate::model::units::Value;
use super::computed;
use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::resources::{Field, Resource};
use crate::model::stats;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let (profile, margin) = (facts.profile, facts.sizing.cpu_request_margin);
    let rates = profile.finished_starts().filter_map(|run| stats::ratio(run.cpu_seconds?, run.seconds?));
    let (cores, what) = if let Some(p95) = profile.steady.and_then(|steady| steady.cpu_p95_cores) {
        (p95, "steady p95")
    } else if let Some(rate) = stats::median(rates).filter(|_| profile.one_phase) {
        (rate, "median of CPU-seconds ÷ duration")
    } else {
        return vec![Cause::Unknown.no_lowering(Field::CpuRequest, "no steady CPU use was measured")];
    };
    let times = if margin == 1.0 { String::new() } else { format!(" × {margin}") };
    let sum = format!("{what} {:.1}m{times}", cores * 1000.0);
    let (value, sum) = computed(Resource::Cpu, cores * margin, facts.sizing.cpu_request_floor, &sum);
    let busy_minutes = profile.run_cpu_p95.map(|p95| {
    Cause::Usage.hold(Field::CpuRequest, Value::at_least(Resource::Cpu, p95), "the p95 of its runs' one-minute averages")
});
[Cause::Usage.target(Field::CpuRequest, value, sum)].into_iter().chain(busy_minutes).collect()
}
