//! What was not measured.

use crate::model::finding::Severity::{Info, Warning};
use crate::model::finding::{Finding, FindingId};
use crate::sizing::draft::Draft;

pub fn memory_limit_unproven(draft: &Draft) -> Option<Finding> {
    let message = "This first memory limit rests on samples alone, which can miss a short spike. Try it on one replica first.";
    draft
        .has_unproven_limit()
        .then(|| FindingId::MemoryLimitUnproven.with(Warning, message))
}

pub fn unmeasured(draft: &Draft) -> Option<Finding> {
    let profile = draft.facts.profile;
    if profile.sampled_peak().is_none() && profile.steady.is_none() {
        let message = "Its usage is unknown: no scrape caught it running, or its series read zero, as they do in a sandbox. A shorter scrape interval would see shorter runs.";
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

pub fn no_status(draft: &Draft) -> Option<Finding> {
    let message = "kube-state-metrics does not cover it, so its requests, restarts and OOM kills are unknown. bootfit doctor says more.";
    (!draft.facts.profile.status_known).then(|| FindingId::SignalMissing.with(Warning, message))
}
