//! The memory request and limit.

use super::{Case, jvm};
use crate::model::finding::{FindingId, Severity};
use crate::model::profile::Profile;
use crate::model::quantity::readable_memory as show;
use crate::model::resources::{Field, Resource};
use crate::model::settings::Sizing;
use crate::model::stats;

/// For a first limit from sampled peaks alone, which can miss most of a short spike.
const UNPROVEN_MARGIN: f64 = 1.5;

pub fn request(case: &mut Case) {
    let Sizing {
        memory_request_margin: margin,
        memory_request_floor: floor,
        ..
    } = *case.sizing;
    let profile = case.profile;
    if let Some(p95) = profile.steady.and_then(|steady| steady.memory_p95_bytes) {
        return case.compute(
            Field::MemoryRequest,
            p95 * margin,
            floor,
            format!("steady p95 {} × {margin}", show(p95)),
        );
    }
    let Some(peak) = profile.sampled_peak().filter(|_| profile.one_phase) else {
        return case.keep(Field::MemoryRequest, "no steady memory use was measured");
    };
    case.compute(
        Field::MemoryRequest,
        peak * margin,
        floor,
        format!("worst peak {} × {margin}", show(peak)),
    );
    let (Some(current), Some(advised)) = (
        case.advice.current.memory_request_bytes,
        case.value(Field::MemoryRequest),
    ) else {
        return;
    };
    let sampled = stats::max_known(profile.finished_starts().map(|run| run.seconds)).unwrap_or(0.0);
    if advised >= current {
        return;
    }
    if !profile.kills.is_empty() {
        case.keep(Field::MemoryRequest, "a run was OOM-killed");
    } else if profile.spacing.is_none() || sampled < 20.0 {
        case.keep(
            Field::MemoryRequest,
            "its runs are too short to have been sampled twice",
        );
    } else if let Some(mark) = profile.memory.high_water.filter(|mark| *mark > peak) {
        let floor = Resource::Memory.round_up(mark * margin).min(current);
        case.set(
            Field::MemoryRequest,
            Some(floor.max(advised)),
            format!(
                "not lowered below the high-water mark {} × {margin}",
                show(mark)
            ),
        );
    }
}

/// The limit that a peak calls for, and the sum.
fn above(peak: f64, what: &str, sizing: &Sizing) -> (f64, String) {
    let (scaled, padded) = (
        peak * sizing.memory_limit_margin,
        peak + sizing.memory_limit_headroom,
    );
    let limit = Resource::Memory.round_up(scaled.max(padded));
    let rule = if scaled >= padded {
        format!("× {}", sizing.memory_limit_margin)
    } else {
        format!("+ {}", show(sizing.memory_limit_headroom))
    };
    (
        limit,
        format!("{what} {} {rule} = {}", show(peak), show(limit)),
    )
}

/// The sampled peak less the page cache in it, which the kernel would reclaim before it killed.
fn peak_without_cache(profile: &Profile) -> Option<f64> {
    let peak = profile.sampled_peak()?;
    match profile.memory.cache.zip(profile.memory.rss_max) {
        Some((cache, rss)) if cache > 0.1 * peak => Some((peak - cache).max(rss)),
        _ => Some(peak),
    }
}

/// Why the limit must not come down, whatever the samples say.
fn reason_to_keep(profile: &Profile) -> Option<&'static str> {
    if profile.one_phase {
        Some("the end of a run is not sampled")
    } else if !profile.status_known {
        Some("OOM kills are not visible without kube-state-metrics")
    } else if profile.killed_earlier {
        Some("it was OOM-killed before the window")
    } else if profile.leak.is_some() {
        Some("it leaks, so its peak so far says nothing")
    } else if profile.memory.still_growing {
        Some("its memory is still growing")
    } else if !profile.memory.high_water_complete {
        Some("there is no high-water mark, and samples can miss a spike")
    } else {
        None
    }
}

pub fn limit(case: &mut Case) {
    let profile = case.profile;
    let proven = stats::max_known([profile.memory.high_water, profile.sampled_peak()])
        .map(|peak| above(peak, "peak", case.sizing));
    match case.advice.current.memory_limit_bytes {
        Some(current) => adjust(case, current, proven),
        None => first_limit(case, proven),
    }
    let killed_at = stats::max_known(profile.kills.iter().map(|kill| kill.memory_limit_bytes));
    if let Some((killed_at, advised)) = killed_at.zip(case.value(Field::MemoryLimit)) {
        let floor = Resource::Memory.round_up(killed_at * case.sizing.oom_margin);
        if floor > advised {
            case.set(
                Field::MemoryLimit,
                Some(floor),
                format!(
                    "OOM-killed at {} × {} = {}",
                    show(killed_at),
                    case.sizing.oom_margin,
                    show(floor)
                ),
            );
        }
    }
    if profile.leak.is_some()
        && case.value(Field::MemoryLimit) > case.advice.current.memory_limit_bytes
    {
        case.advice.explain(
            Field::MemoryLimit,
            "more memory only delays a leak's next kill, so patch leaves it out",
        );
    }
}

fn adjust(case: &mut Case, current: f64, proven: Option<(f64, String)>) {
    let needed =
        peak_without_cache(case.profile).map(|peak| above(peak, "sampled peak", case.sizing));
    if let Some((limit, sum)) = needed.filter(|(limit, _)| *limit > current) {
        return case.set(Field::MemoryLimit, Some(limit), sum);
    }
    let Some((limit, sum)) = proven else {
        return case.keep(Field::MemoryLimit, "no memory use was measured");
    };
    if let Some(resized) = case
        .advice
        .held()
        .memory_limit_bytes
        .filter(|resized| limit > current && *resized > current)
    {
        let reason = format!(
            "{sum}, within the {} that its pod was resized to",
            show(resized)
        );
        return case.set(Field::MemoryLimit, Some(limit.min(resized)), reason);
    }
    if limit >= current {
        return case.keep(
            Field::MemoryLimit,
            &format!("{sum}, but that peak may be page cache, which is no reason to raise it"),
        );
    }
    let floor = match reason_to_keep(case.profile) {
        Some(reason) => Err(reason),
        None => jvm::lowest_limit(case, current),
    };
    match floor {
        Ok(Some((floor, reason))) if floor > limit => case.set(
            Field::MemoryLimit,
            Some(floor.min(current)),
            format!("{sum}, but {reason}"),
        ),
        Ok(_) => case.set(Field::MemoryLimit, Some(limit), sum),
        Err(reason) => {
            case.keep(Field::MemoryLimit, reason);
            let message = format!(
                "The memory limit stays at {}, although samples would allow {}: {reason}.",
                show(current),
                show(limit)
            );
            case.advice
                .note(FindingId::MemoryLimitKept, Severity::Info, message);
        }
    }
}

fn first_limit(case: &mut Case, proven: Option<(f64, String)>) {
    let profile = case.profile;
    let obstacle = if profile.one_phase || !profile.status_known {
        reason_to_keep(profile)
    } else if !profile.kills.is_empty() || profile.killed_earlier {
        Some("it was OOM-killed with no limit, so its demand is unknown")
    } else if profile.leak.is_some() {
        Some("it leaks, so any limit would be reached")
    } else if profile.memory.still_growing {
        Some("its memory is still growing")
    } else if jvm::is_jvm(case) {
        Some("a first limit would change the heap that a JVM chooses")
    } else {
        None
    };
    match (obstacle, proven, profile.sampled_peak()) {
        (Some(reason), ..) => case.keep(Field::MemoryLimit, reason),
        (None, Some((limit, sum)), _) if profile.memory.high_water_complete => {
            case.set(Field::MemoryLimit, Some(limit), sum)
        }
        (None, Some((limit, _)), Some(peak)) => {
            let sum = format!(
                "with no high-water mark, sampled peak {} × {UNPROVEN_MARGIN}",
                show(peak)
            );
            case.compute(Field::MemoryLimit, peak * UNPROVEN_MARGIN, limit, sum);
            let message = "This first memory limit rests on samples alone, which can miss a short spike. Try it on one replica first.";
            case.advice
                .note(FindingId::MemoryLimitUnproven, Severity::Warning, message);
        }
        _ => case.keep(Field::MemoryLimit, "no memory use was measured"),
    }
}
