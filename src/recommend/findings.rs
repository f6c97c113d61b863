//! What is going wrong, in words.

use super::{Case, cpu};
use crate::model::finding::{FindingId, Severity, count};
use crate::model::profile::{Doubt, Kill, Phase};
use crate::model::quantity::{self, readable_memory};
use crate::model::resources::Field;
use crate::model::time::{DAY, HOUR, readable_duration};
use crate::policy::constraints::Constraints;

/// The share of a boot spent waiting for a CPU that shows a crowded node.
const CROWDED: f64 = 0.2;

pub fn describe(case: &mut Case, constraints: &Constraints) {
    kills(case);
    leak(case);
    throttling(case);
    let (profile, advice) = (case.profile, &mut case.advice);
    if profile.doubt == Some(Doubt::NeverReady) {
        let message = "It runs, but has not turned Ready, so its usage is not that of a working container. Nothing is lowered until it has.";
        advice.note(FindingId::NeverReady, Severity::Warning, message);
    }
    if profile.doubt == Some(Doubt::CrashLoop) {
        let message = format!(
            "It keeps exiting before it settles ({}). Nothing is lowered until it stays up.",
            count(profile.restarts, "restart")
        );
        advice.note(FindingId::CrashLoop, Severity::Critical, message);
    }
    if constraints.forces_cpu_limit() && advice.recommended.is_some() {
        let hurts = cpu::boot_is_throttled(advice) || cpu::steady_is_throttled(advice);
        let message = format!(
            "It must have a CPU limit: {}. bootfit audit shows how to lift that.",
            constraints.cpu_limit_reasons.join(", and ")
        );
        advice.note(
            FindingId::CpuLimitForced,
            if hurts {
                Severity::Warning
            } else {
                Severity::Info
            },
            message,
        );
    }
    if profile.sampled_peak().is_none() && profile.steady.is_none() {
        advice.note(
            FindingId::NoUsageData,
            Severity::Info,
            "No scrape caught it running, so its usage is unknown. A shorter scrape interval would see shorter runs.",
        );
    } else if profile.starts.is_empty() {
        let peak = if profile.memory.high_water_complete {
            "The high-water mark still covers its memory peak"
        } else {
            "Its boot's memory peak is unknown"
        };
        advice.note(FindingId::NoStartSeen, Severity::Info, format!("It did not start inside the window, so its boot was not measured. {peak}. A longer --window may include a start."));
    }
    if !profile.status_known {
        advice.note(FindingId::SignalMissing, Severity::Warning, "kube-state-metrics does not cover it, so its requests, restarts and OOM kills are unknown. bootfit doctor says more.");
    }
}

fn kills(case: &mut Case) {
    for (phase, id, when) in [
        (Phase::Startup, FindingId::StartupOom, "during startup"),
        (Phase::Steady, FindingId::SteadyOom, "in steady state"),
    ] {
        let kills: Vec<&Kill> = case
            .profile
            .kills
            .iter()
            .filter(|kill| kill.phase == phase)
            .collect();
        let Some(last) = kills.last() else { continue };
        let limit = last.memory_limit_bytes;
        let when = if case.profile.one_phase {
            "during its runs"
        } else {
            when
        };
        let children = match kills.iter().filter(|kill| kill.child).count() {
            0 => String::new(),
            number => format!(" ({number} of a child process, which the container survived)"),
        };
        let is_fixed = limit.is_some()
            && case
                .advice
                .current
                .memory_limit_bytes
                .is_none_or(|current| Some(current) > limit);
        let step = match limit {
            None => "It had no limit, so the node ran out of memory.".to_owned(),
            Some(_) if is_fixed => format!(
                "The limit has since been raised from {} to {}.",
                Field::MemoryLimit.readable(limit),
                Field::MemoryLimit.readable(case.advice.current.memory_limit_bytes)
            ),
            Some(limit) if case.value(Field::MemoryLimit) <= Some(limit) => {
                format!(
                    "It needs more than {}, which its other findings stand in the way of.",
                    readable_memory(limit)
                )
            }
            Some(limit) => format!(
                "A kill hides the demand, so the limit should go from {} to {}.",
                readable_memory(limit),
                Field::MemoryLimit.readable(case.value(Field::MemoryLimit))
            ),
        };
        let step = if case.profile.leak.is_some() && phase == Phase::Steady {
            "The leak is the cause.".to_owned()
        } else {
            step
        };
        let severity = if is_fixed {
            Severity::Warning
        } else {
            Severity::Critical
        };
        case.advice.note(
            id,
            severity,
            format!(
                "{} {when}{children}. {step}",
                count(kills.len(), "OOM kill")
            ),
        );
    }
}

fn leak(case: &mut Case) {
    let Some(leak) = case.profile.leak else {
        return;
    };
    let reaches = case
        .advice
        .current
        .memory_limit_bytes
        .map_or_default(|limit| {
            let seconds = (limit - leak.initial_bytes).max(0.0) / leak.bytes_per_second;
            format!(
                ", and reaches the {} limit about {} after each start",
                readable_memory(limit),
                readable_duration(seconds)
            )
        });
    let pace = leak.bytes_per_second * HOUR / quantity::MI;
    let could_be_a_cycle = case.profile.kills.is_empty()
        && case
            .profile
            .new_release_seconds
            .or(case.profile.steady.map(|steady| steady.span_seconds))
            < Some(DAY);
    let step = if could_be_a_cycle {
        "It may be a daily cycle or a filling cache: check with a longer --window"
    } else {
        "Fix the leak: more memory only delays the kill"
    };
    let message =
        format!("Memory grows by {pace:.1}Mi an hour without levelling off{reaches}. {step}.");
    let severity = if case.profile.kills.is_empty() {
        Severity::Warning
    } else {
        Severity::Critical
    };
    case.advice.note(FindingId::MemoryLeak, severity, message);
}

fn throttling(case: &mut Case) {
    let advised = case.value(Field::CpuLimit);
    let advice = &mut case.advice;
    let limit = Field::CpuLimit.readable(advice.current.cpu_limit_cores);
    let percent = |ratio: Option<f64>| (ratio.unwrap_or(0.0) * 100.0).round();
    if let Some(startup) = advice.startup.filter(|_| cpu::boot_is_throttled(advice)) {
        let what = if advice.one_phase { "run" } else { "boot" };
        let outlook = match (
            startup
                .seconds
                .zip(cpu::boot_seconds_under(advice, advised)),
            advised,
        ) {
            (Some((now, _)), _) if advised == advice.current.cpu_limit_cores => format!(
                " It takes {} now, and the same with the advice, which keeps that limit.",
                readable_duration(now)
            ),
            (Some((now, then)), Some(cores)) => format!(
                " It takes {} now, and would take about {} with a limit of {}.",
                readable_duration(now),
                readable_duration(then),
                quantity::cpu(cores)
            ),
            (Some((now, then)), None) => format!(
                " It takes {} now, and would take about {} with no limit, on a node with CPU to spare.",
                readable_duration(now),
                readable_duration(then)
            ),
            (None, _) => String::new(),
        };
        let message = format!(
            "The {what} is throttled in {}% of periods by the CPU limit of {limit}.{outlook}",
            percent(startup.throttled_ratio)
        );
        advice.note(FindingId::StartupThrottled, Severity::Warning, message);
    } else if let Some(startup) = advice.startup.filter(|startup| {
        startup.cpu_pressure_ratio >= Some(CROWDED)
            && startup.seconds >= Some(5.0)
            && startup.throttled_ratio < Some(0.1)
    }) {
        let message = format!(
            "The boot waited for a CPU {}% of the time with no limit holding it back: the node was crowded, and a boot there gets only its request. A startup request (patch --two-phase) would help.",
            percent(startup.cpu_pressure_ratio)
        );
        advice.note(FindingId::StartupCpuPressure, Severity::Warning, message);
    }
    if cpu::steady_is_throttled(advice) {
        let ratio = advice.steady.and_then(|steady| steady.throttled_ratio);
        let message = format!(
            "Steady state is throttled in {}% of periods by the CPU limit of {}.",
            percent(ratio),
            Field::CpuLimit.readable(advice.held().cpu_limit_cores)
        );
        advice.note(FindingId::SteadyThrottled, Severity::Warning, message);
    }
}
