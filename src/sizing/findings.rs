//! What is going wrong, in words. Nothing here changes a value.

use super::draft::Draft;
use super::solve::solve;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::finding::Severity::{Critical, Info, Warning};
use crate::model::finding::{Finding, FindingId, count};
use crate::model::profile::{Doubt, Kill, Phase};
use crate::model::quantity::{self, readable_memory};
use crate::model::resources::{Field, Resource};
use crate::model::time::{DAY, HOUR, readable_duration};
use crate::model::units::Value;

/// The share of a boot spent waiting for a CPU that shows a crowded node.
const CROWDED: f64 = 0.2;

pub const ALL: &[fn(&Draft) -> Option<Finding>] = &[
    |draft| kills(draft, Phase::Startup),
    |draft| kills(draft, Phase::Steady),
    leak,
    doubt,
    boot_throttled,
    boot_crowded,
    steady_throttled,
    forced_cpu_limit,
    guaranteed,
    memory_limit_kept,
    memory_limit_unproven,
    unmeasured,
    no_status,
    |draft| super::regression::check(draft.facts.profile),
];

fn percent(ratio: Option<f64>) -> f64 {
    (ratio.unwrap_or(0.0) * 100.0).round()
}

fn kills(draft: &Draft, phase: Phase) -> Option<Finding> {
    let (profile, field) = (draft.facts.profile, Field::MemoryLimit);
    let kills: Vec<&Kill> = profile
        .kills
        .iter()
        .filter(|kill| kill.phase == phase)
        .collect();
    let killed_at = Value::of(field, kills.last()?.memory_limit_bytes);
    let (today, advised) = (draft.facts.today()[field], draft.solution().size[field]);
    let (id, when) = match phase {
        Phase::Startup if profile.one_phase => (FindingId::StartupOom, "during its runs"),
        Phase::Startup => (FindingId::StartupOom, "during startup"),
        Phase::Steady => (FindingId::SteadyOom, "in steady state"),
    };
    let children = match kills.iter().filter(|kill| kill.child).count() {
        0 => String::new(),
        number => format!(" ({number} of a child process, which the container survived)"),
    };
    let step = if profile.leak.is_some() && phase == Phase::Steady {
        "The leak is the cause.".to_owned()
    } else if killed_at == Value::Unlimited {
        "It had no limit, so the node ran out of memory.".to_owned()
    } else if today > killed_at {
        format!("The limit has since been raised from {killed_at} to {today}.")
    } else if advised <= killed_at {
        format!("It needs more than {killed_at}, which its other findings stand in the way of.")
    } else {
        format!("A kill hides the demand, so the limit should go from {killed_at} to {advised}.")
    };
    let severity = if today > killed_at { Warning } else { Critical };
    Some(id.with(
        severity,
        format!(
            "{} {when}{children}. {step}",
            count(kills.len(), "OOM kill")
        ),
    ))
}

fn leak(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    let leak = profile.leak?;
    let reaches = draft
        .facts
        .current()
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
    let seen_for = profile
        .new_release_seconds
        .or(profile.steady.map(|steady| steady.span_seconds));
    let step = if profile.kills.is_empty() && seen_for < Some(DAY) {
        "It may be a daily cycle or a filling cache: check with a longer --window"
    } else {
        "Fix the leak: more memory only delays the kill"
    };
    let message =
        format!("Memory grows by {pace:.1}Mi an hour without levelling off{reaches}. {step}.");
    let severity = if profile.kills.is_empty() {
        Warning
    } else {
        Critical
    };
    Some(FindingId::MemoryLeak.with(severity, message))
}

fn doubt(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    match profile.doubt? {
        Doubt::NeverReady => {
            let message = "It runs, but has not turned Ready, so its usage is not that of a working container. Nothing is lowered until it has.";
            Some(FindingId::NeverReady.with(Warning, message))
        }
        Doubt::CrashLoop => {
            let restarts = count(profile.restarts, "restart");
            let message = format!(
                "It keeps exiting before it settles ({restarts}). Nothing is lowered until it stays up."
            );
            Some(FindingId::CrashLoop.with(Critical, message))
        }
        Doubt::NewRelease => None,
    }
}

fn boot_throttled(draft: &Draft) -> Option<Finding> {
    let measured = draft.facts.measured();
    let startup = measured.startup.filter(|_| measured.boot_is_throttled())?;
    let (limit, advised) = (
        measured.current.cpu_limit_cores,
        draft.outcome().cpu_limit_cores,
    );
    let times = startup.seconds.zip(measured.boot_seconds_under(advised));
    let outlook = times.map_or_default(|(now, then)| {
        let (now, then) = (readable_duration(now), readable_duration(then));
        match advised {
            _ if advised == limit => format!(" It takes {now} now, and the same with the advice, which keeps that limit."),
            Some(cores) => format!(" It takes {now} now, and would take about {then} with a limit of {}.", quantity::cpu(cores)),
            None => format!(" It takes {now} now, and would take about {then} with no limit, on a node with CPU to spare."),
        }
    });
    let message = format!(
        "The {} is throttled in {}% of periods by the CPU limit of {}.{outlook}",
        if measured.one_phase { "run" } else { "boot" },
        percent(startup.throttled_ratio),
        Field::CpuLimit.readable(limit)
    );
    Some(FindingId::StartupThrottled.with(Warning, message))
}

fn boot_crowded(draft: &Draft) -> Option<Finding> {
    let startup = draft.facts.profile.startup.filter(|startup| {
        startup.cpu_pressure_ratio >= Some(CROWDED)
            && startup.seconds >= Some(5.0)
            && startup.throttled_ratio < Some(0.1)
    })?;
    let message = format!(
        "The boot waited for a CPU {}% of the time with no limit holding it back: the node was crowded, and a boot there gets only its request. A startup request (patch --two-phase) would help.",
        percent(startup.cpu_pressure_ratio)
    );
    Some(FindingId::StartupCpuPressure.with(Warning, message))
}

fn steady_throttled(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    let steady = profile
        .steady
        .filter(|_| profile.measured().steady_is_throttled())?;
    let message = format!(
        "Steady state is throttled in {}% of periods by the CPU limit of {}.",
        percent(steady.throttled_ratio),
        Field::CpuLimit.readable(profile.held().cpu_limit_cores)
    );
    Some(FindingId::SteadyThrottled.with(Warning, message))
}

fn forced_cpu_limit(draft: &Draft) -> Option<Finding> {
    let forces =
        |bound: &&Bound| bound.demand == Demand::Required && bound.cause == Cause::Admission;
    let reason = &draft.bounds().iter().find(forces)?.reason;
    let message =
        format!("It must have a CPU limit: {reason}. bootfit audit shows how to lift that.");
    let severity = if draft.facts.measured().is_throttled() {
        Warning
    } else {
        Info
    };
    Some(FindingId::CpuLimitForced.with(severity, message))
}

fn guaranteed(draft: &Draft) -> Option<Finding> {
    if !draft.facts.pod.guaranteed || !draft.is_advised() {
        return None;
    }
    let mut unlinked = draft.bounds().to_vec();
    unlinked.retain(|bound| bound.cause != Cause::Qos);
    let burstable = solve(draft.facts.today(), &unlinked).size;
    let [cpu, memory] = Resource::ALL.map(|resource| {
        let [now, then] = [draft.solution().size, burstable]
            .map(|size| size[resource.request()].figure().unwrap_or(0.0));
        resource.readable((now - then).max(0.0))
    });
    let message = format!(
        "The pod is Guaranteed, so its requests equal its limits. As Burstable (qos = \"burstable\") each replica would reserve {cpu} less CPU and {memory} less memory."
    );
    Some(FindingId::GuaranteedKept.with(Info, message))
}

fn memory_limit_kept(draft: &Draft) -> Option<Finding> {
    let field = Field::MemoryLimit;
    let by = draft
        .solution()
        .decided(field)
        .by
        .as_ref()
        .filter(|by| by.cause == Cause::Unknown)?;
    let today = draft.facts.today()[field];
    let allowed = draft.bounds().iter().find_map(|bound| match bound.demand {
        Demand::Target(value) if bound.field == field && value < today => Some(value),
        _ => None,
    })?;
    let message = format!(
        "The memory limit stays at {today}, although samples would allow {allowed}: {}.",
        by.reason
    );
    Some(FindingId::MemoryLimitKept.with(Info, message))
}

fn memory_limit_unproven(draft: &Draft) -> Option<Finding> {
    let message = "This first memory limit rests on samples alone, which can miss a short spike. Try it on one replica first.";
    draft
        .has_unproven_limit()
        .then(|| FindingId::MemoryLimitUnproven.with(Warning, message))
}

fn unmeasured(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    if profile.sampled_peak().is_none() && profile.steady.is_none() {
        let message = "No scrape caught it running, so its usage is unknown. A shorter scrape interval would see shorter runs.";
        return Some(FindingId::NoUsageData.with(Info, message));
    }
    let peak = if profile.memory.high_water_complete {
        "The high-water mark still covers its memory peak"
    } else {
        "Its boot's memory peak is unknown"
    };
    let message = format!(
        "It did not start inside the window, so its boot was not measured. {peak}. A longer --window may include a start."
    );
    profile
        .starts
        .is_empty()
        .then(|| FindingId::NoStartSeen.with(Info, message))
}

fn no_status(draft: &Draft) -> Option<Finding> {
    let message = "kube-state-metrics does not cover it, so its requests, restarts and OOM kills are unknown. bootfit doctor says more.";
    (!draft.facts.profile.status_known).then(|| FindingId::SignalMissing.with(Warning, message))
}
