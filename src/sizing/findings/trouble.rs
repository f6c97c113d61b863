//! Kills, exits, evictions and leaks.

use crate::model::finding::Severity::{Critical, Info, Warning};
use crate::model::finding::{Finding, FindingId, count};
use crate::model::profile::{Doubt, Kill, Phase};
use crate::model::quantity::{self, readable_memory};
use crate::model::resources::Field;
use crate::model::time::timestamp;
use crate::model::time::{DAY, HOUR, readable_duration};
use crate::model::units::Value;
use crate::sizing::draft::Draft;
use crate::sizing::rules::distress;
use crate::sizing::rules::harm;

/// A boot peak this many times the request, and this much above it, is worth naming.
const ABOVE_REQUEST: (f64, f64) = (1.25, 64.0 * quantity::MI);

pub fn kills(draft: &Draft, phase: Phase) -> Option<Finding> {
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

pub fn leak(draft: &Draft) -> Option<Finding> {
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

pub fn doubt(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    match profile.doubt? {
        Doubt::NeverReady => {
            let message = "It runs, but has not turned Ready, so its usage is not that of a working container. Nothing is lowered until it has.";
            Some(FindingId::NeverReady.with(Warning, message))
        }
        Doubt::CrashLoop => {
            let restarts = count(profile.restarts, "restart");
            let message = format!(
                "It keeps exiting before it settles ({restarts}).{} Nothing is lowered until it stays up.",
                cause_of_exits(draft)
            );
            Some(FindingId::CrashLoop.with(Critical, message))
        }
        Doubt::NewRelease => None,
    }
}

/// A sentence on why it exits, where its exit codes and probes tell.
fn cause_of_exits(draft: &Draft) -> String {
    let profile = draft.facts.profile;
    let probes_fail = profile.probes.map(|probes| probes.have_failed);
    let code = profile.exits.as_ref().and_then(|exits| exits.code);
    let meaning = match (code, probes_fail) {
        (None | Some(0 | 137 | 143), Some(true)) => {
            "its startup or liveness probe fails, and kills it"
        }
        (Some(137 | 143), None) => "a signal ends it, as a failed probe does",
        (Some(134), _) => "it aborts, as Node.js does when its heap is full",
        (Some(139), _) => "a segmentation fault",
        _ => return code.map_or_default(|code| format!(" The usual exit code is {code}.")),
    };
    match code {
        Some(code) => format!(" The usual exit code is {code}: {meaning}."),
        None => format!(" The likely cause: {meaning}."),
    }
}

pub fn restarting(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    let exits = profile
        .exits
        .as_ref()
        .filter(|_| profile.doubt != Some(Doubt::CrashLoop))?;
    let message = format!(
        "It exited {} under today's values, other than by an OOM kill.{} Nothing is lowered until that stops.",
        count(exits.count, "time"),
        cause_of_exits(draft)
    );
    Some(FindingId::Restarting.with(Warning, message))
}

pub fn evicted(draft: &Draft) -> Option<Finding> {
    let evictions = Some(draft.facts.profile.evictions.len()).filter(|count| *count > 0)?;
    let cause = match distress::evicted_at(&draft.facts) {
        Some(used) => format!("It was using {}, above its request, and a node short of memory evicts such pods first.", readable_memory(used)),
        None => "Its memory was within its request, so look at the pod's other containers and at the node's disk.".to_owned(),
    };
    Some(FindingId::Evicted.with(
        Warning,
        format!("{} in the window. {cause}", count(evictions, "eviction")),
    ))
}

pub fn stuck(draft: &Draft) -> Option<Finding> {
    let message = "Its rollout has passed its progress deadline. Nothing is lowered until it completes or is undone.";
    draft
        .facts
        .pod
        .workload
        .stuck
        .then(|| FindingId::RolloutStuck.with(Warning, message))
}

pub fn boot_above_request(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    let peak = profile
        .startup
        .filter(|_| draft.is_advised() && !profile.one_phase)?
        .memory_peak_bytes?;
    let request = draft.outcome().memory_request_bytes?;
    let message = format!(
        "Its boot peaks at {}, above the request of {}. Many such boots on one full node can be evicted: spread its pods, or give the boot its own size with patch --two-phase controller.",
        readable_memory(peak),
        readable_memory(request)
    );
    (peak >= (ABOVE_REQUEST.0 * request).max(request + ABOVE_REQUEST.1))
        .then(|| FindingId::BootAboveRequest.with(Info, message))
}

pub fn harmful_change(draft: &Draft) -> Option<Finding> {
    let change = harm::to_undo(draft.facts.profile)?;
    let message = format!(
        "The change at {} ({}) made it worse: {}. The advice is what worked before: patch --revert writes it.",
        timestamp(change.time),
        change.summary(),
        change.reasons.join("; ")
    );
    Some(FindingId::ChangeMadeItWorse.with(Critical, message))
}
