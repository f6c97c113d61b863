//! The CPU request and limit.

use super::Case;
use crate::model::advice::Advice;
use crate::model::quantity::cpu;
use crate::model::resources::{Field, Resource};
use crate::model::settings::Sizing;
use crate::model::stats;
use crate::policy::constraints::Constraints;

/// The share of CFS periods from which a boot, or steady state, counts as throttled.
pub const BOOT_THROTTLED: f64 = 0.25;
const STEADY_THROTTLED: f64 = 0.1;
/// A boot whose work takes less than this under its limit is not held up by it.
pub const NOTICEABLE_SECONDS: f64 = 5.0;

/// Under this, a boot cannot be timed, and is over before a resize could follow.
pub const SHORTEST_BOOT_SECONDS: f64 = 3.0;

pub fn boot_is_throttled(advice: &Advice) -> bool {
    advice.startup.is_some_and(|startup| {
        let work_time = startup
            .cpu_seconds
            .zip(advice.current.cpu_limit_cores)
            .map(|(work, limit)| work / limit);
        let limit_is_gone =
            advice.current.cpu_limit_cores.is_none() && advice.current != Default::default();
        startup.throttled_ratio >= Some(BOOT_THROTTLED)
            && work_time.is_none_or(|seconds| seconds >= NOTICEABLE_SECONDS)
            && !limit_is_gone
    })
}

pub fn steady_is_throttled(advice: &Advice) -> bool {
    advice
        .steady
        .is_some_and(|steady| steady.throttled_ratio >= Some(STEADY_THROTTLED))
}

pub(super) fn request(case: &mut Case) {
    let Sizing {
        cpu_request_margin: margin,
        cpu_request_floor: floor,
        ..
    } = *case.sizing;
    let times = if margin == 1.0 {
        String::new()
    } else {
        format!(" × {margin}")
    };
    let rates = case
        .profile
        .finished_starts()
        .filter_map(|run| stats::ratio(run.cpu_seconds?, run.seconds?));
    if let Some(p95) = case.profile.steady.and_then(|steady| steady.cpu_p95_cores) {
        case.compute(
            Field::CpuRequest,
            p95 * margin,
            floor,
            format!("steady p95 {:.1}m{times}", p95 * 1000.0),
        );
    } else if let Some(rate) = stats::median(rates).filter(|_| case.profile.one_phase) {
        case.compute(
            Field::CpuRequest,
            rate * margin,
            floor,
            format!(
                "median of CPU-seconds ÷ duration {:.1}m{times}",
                rate * 1000.0
            ),
        );
    } else {
        case.keep(Field::CpuRequest, "no steady CPU use was measured");
    }
}

/// The cores that both phases want, and the sum behind it. A job's run is no boot to hurry through.
pub(super) fn wanted(advice: &Advice, sizing: &Sizing) -> Option<(f64, String)> {
    let boot = advice.startup.and_then(|startup| match advice.steady {
        None if advice.one_phase => startup
            .cpu_peak_cores
            .map(|peak| (2.0 * peak, format!("2 × peak {}", cpu(peak)))),
        _ => startup.cpu_seconds.map(|work| {
            let (cores, sum) = (
                work / sizing.boot_target,
                format!("boot {work:.1} CPU-seconds ÷ {} s", sizing.boot_target),
            );
            let is_free = startup
                .throttled_ratio
                .is_some_and(|ratio| ratio < STEADY_THROTTLED);
            match advice
                .current
                .cpu_limit_cores
                .filter(|limit| is_free && *limit < cores)
            {
                Some(limit) => (
                    limit,
                    format!("the {} under which the boot is not throttled", cpu(limit)),
                ),
                None => (cores, sum),
            }
        }),
    });
    let steady = advice
        .steady
        .and_then(|steady| steady.cpu_peak_cores.or(steady.cpu_p95_cores))
        .map(|peak| (2.0 * peak, format!("2 × steady peak {}", cpu(peak))));
    let (cores, sum) = match (boot, steady) {
        (Some(boot), Some(steady)) => (
            boot.0.max(steady.0),
            format!("the larger of {} and {}", boot.1, steady.1),
        ),
        (boot, steady) => boot.or(steady)?,
    };
    let cores = Resource::Cpu.round_up(cores.max(sizing.cpu_request_floor));
    Some(
        match advice
            .current
            .cpu_limit_cores
            .map(|limit| Resource::Cpu.round_up(limit * sizing.cpu_limit_max_step))
        {
            Some(cap) if cap < cores => (
                cap,
                format!(
                    "{sum} = {}, held to {} times the current limit = {}",
                    cpu(cores),
                    sizing.cpu_limit_max_step,
                    cpu(cap)
                ),
            ),
            _ => (cores, format!("{sum} = {}", cpu(cores))),
        },
    )
}

/// The limit for a container that must have one: never lower, and higher where it throttles.
pub fn forced_limit(advice: &Advice, sizing: &Sizing) -> (Option<f64>, String) {
    let throttled = boot_is_throttled(advice) || steady_is_throttled(advice);
    match (advice.current.cpu_limit_cores, wanted(advice, sizing)) {
        (Some(current), Some((cores, sum))) if throttled && cores > current => (Some(cores), sum),
        (Some(current), _) => (
            Some(current),
            format!("kept at {}: a forced limit is never lowered", cpu(current)),
        ),
        (None, Some((cores, sum))) => {
            let peak = advice
                .startup
                .and_then(|startup| startup.cpu_peak_cores)
                .map_or(0.0, |peak| Resource::Cpu.round_up(peak));
            (
                Some(cores.max(peak)),
                format!(
                    "a first limit: {sum}, and at least the boot's peak of {}",
                    cpu(peak)
                ),
            )
        }
        (None, None) => (None, "no CPU use was measured".to_owned()),
    }
}

pub(super) fn limit(case: &mut Case, constraints: &Constraints, policy_incomplete: bool) {
    let may_be_forced = policy_incomplete && case.advice.current.cpu_limit_cores.is_some();
    if !constraints.forces_cpu_limit() && (!may_be_forced || constraints.forbids_cpu_limit) {
        return case.set(
            Field::CpuLimit,
            None,
            "none: no rule that bootfit can see forces one",
        );
    }
    let (limit, sum) = forced_limit(&case.advice, case.sizing);
    case.set(Field::CpuLimit, limit, sum);
    if !constraints.forces_cpu_limit() {
        case.advice.explain(
            Field::CpuLimit,
            "treated as forced, because these metrics do not show quotas and LimitRanges",
        );
    }
}

/// The cores that a boot takes when nothing holds it back: its work over its unthrottled length.
pub fn boot_cores(advice: &Advice) -> Option<f64> {
    let startup = advice.startup?;
    let unthrottled = if boot_is_throttled(advice) {
        boot_seconds_under(advice, None)
    } else {
        startup.seconds
    };
    Some(startup.cpu_seconds? / unthrottled?.max(SHORTEST_BOOT_SECONDS))
}

/// How long the boot would take under another limit. Only the time spent at the old limit shrinks.
/// With no limit it is taken to get one core, or twice the old limit if that is more.
pub fn boot_seconds_under(advice: &Advice, limit: Option<f64>) -> Option<f64> {
    let startup = advice.startup?;
    let (now, work, old) = (
        startup.seconds?,
        startup.cpu_seconds?,
        advice.current.cpu_limit_cores?,
    );
    let at_limit = (work / old).min(now);
    Some(now - at_limit + at_limit * old / limit.unwrap_or((2.0 * old).max(1.0)))
}
