//! No CPU limit, unless a rule forces one. A forced limit is never lowered, and rises where it throttles.

use crate::model::bound::{Bound, Cause, Demand};
use crate::model::measured::{Measured, STEADY_THROTTLED};
use crate::model::quantity::cpu;
use crate::model::resources::{Field, Resource};
use crate::model::settings::Sizing;
use crate::model::units::Value;
use crate::sizing::facts::Facts;

const FIELD: Field = Field::CpuLimit;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    if facts.pod.guaranteed {
        return Vec::new();
    }
    let mut bounds = if_forced(&facts.measured(), facts.sizing);
    bounds.push(removal());
    let constraints = &facts.pod.constraints;
    let may_be_forced = facts.pod.namespace.policy.incomplete
        && facts.current().cpu_limit_cores.is_some()
        && !constraints.forbids_cpu_limit
        && !constraints.forces_cpu_limit();
    if may_be_forced {
        let reason = "treated as forced, because these metrics do not show quotas and LimitRanges";
        bounds.push(Cause::Unknown.demands(FIELD, Demand::Required, reason));
    }
    bounds
}

pub fn removal() -> Bound {
    Cause::Usage.target(FIELD, Value::Unlimited, "none: no rule that bootfit can see forces one")
}

/// What the limit must be, if there must be one.
pub fn if_forced(measured: &Measured, sizing: &Sizing) -> Vec<Bound> {
    let wanted = wanted(measured, sizing);
    let Some(current) = measured.current.cpu_limit_cores else {
        let peak = measured.startup.and_then(|startup| startup.cpu_peak_cores).unwrap_or(0.0);
        let first = |(cores, sum): (f64, String)| {
            let reason = format!("a first limit: {sum}, and at least the boot's peak of {}", cpu(Resource::Cpu.round_up(peak)));
            Cause::Usage.hold(FIELD, Value::at_least(Resource::Cpu, cores.max(peak)), reason)
        };
        return wanted.map(first).into_iter().collect();
    };
    let raise = wanted.filter(|(cores, _)| measured.is_throttled() && *cores > current);
    let raise = raise.map(|(cores, sum)| Cause::Usage.floor(FIELD, Value::at_least(Resource::Cpu, cores), sum));
    let hold = Cause::Usage.hold(FIELD, Value::of(FIELD, Some(current)), "a forced limit is never lowered");
    raise.into_iter().chain([hold]).collect()
}

/// The cores that a boot wants, and the sum. A job's run is no boot to hurry through.
fn for_boot(measured: &Measured, sizing: &Sizing) -> Option<(f64, String)> {
    let startup = measured.startup?;
    if measured.one_phase && measured.steady.is_none() {
        let peak = startup.cpu_peak_cores?;
        return Some((2.0 * peak, format!("2 × peak {}", cpu(peak))));
    }
    let work = startup.cpu_seconds?;
    let cores = work / sizing.boot_target;
    let is_free = startup.throttled_ratio.is_some_and(|ratio| ratio < STEADY_THROTTLED);
    Some(match measured.current.cpu_limit_cores {
        Some(limit) if is_free && limit < cores => (limit, format!("the {} under which the boot is not throttled", cpu(limit))),
        _ => (cores, format!("boot {work:.1} CPU-seconds ÷ {} s", sizing.boot_target)),
    })
}

/// The cores that steady state wants, and the sum.
pub fn for_steady_state(measured: &Measured) -> Option<(f64, String)> {
    let steady = measured.steady?;
    let peak = steady.cpu_peak_cores.or(steady.cpu_p95_cores)?;
    Some((2.0 * peak, format!("2 × steady peak {}", cpu(peak))))
}

/// The cores that both phases want, and the sum.
pub fn wanted(measured: &Measured, sizing: &Sizing) -> Option<(f64, String)> {
    let (cores, sum) = match (for_boot(measured, sizing), for_steady_state(measured)) {
        (Some(boot), Some(steady)) => (boot.0.max(steady.0), format!("the larger of {} and {}", boot.1, steady.1)),
        (boot, steady) => boot.or(steady)?,
    };
    Some(in_one_step(cores, &sum, measured, sizing))
}

/// Throttling hides the demand, so a limit rises only so far before it is measured again.
pub fn in_one_step(cores: f64, sum: &str, measured: &Measured, sizing: &Sizing) -> (f64, String) {
    let cores = Resource::Cpu.round_up(cores.max(sizing.cpu_request_floor));
    let (sum, step) = (format!("{sum} = {}", cpu(cores)), sizing.cpu_limit_max_step);
    match measured.current.cpu_limit_cores.map(|limit| Resource::Cpu.round_up(limit * step)) {
        Some(most) if most < cores => (most, format!("{sum}, held to {step} times the current limit = {}", cpu(most))),
        _ => (cores, sum),
    }
}
