//! How far advice can be trusted. Each weakness caps it, and says so.

use super::draft::Draft;
use crate::model::advice::Confidence::{self, Low, Medium};
use crate::model::finding::count;
use crate::model::profile::Doubt;
use crate::model::time::{DAY, HOUR, readable_duration};

/// Enough to have seen weekdays and a weekend.
const FULL_HISTORY: f64 = 5.0 * DAY;

/// The level, and why it is not higher.
pub fn judge(draft: &Draft) -> (Confidence, Vec<String>) {
    let (profile, workload) = (draft.facts.profile, draft.facts.pod.workload);
    let finished = profile.finished_starts().count();
    let mut caps: Vec<(Confidence, String)> = Vec::new();
    let mut cap = |applies: bool, level, reason: &str| {
        caps.extend(applies.then(|| (level, reason.to_owned())))
    };
    if profile.one_phase {
        let span = profile
            .starts
            .last()
            .zip(profile.starts.first())
            .map_or(0.0, |(last, first)| last.time - first.time);
        let history = format!(
            "only {} sampled, over {}",
            count(finished, "run"),
            readable_duration(span)
        );
        cap(
            finished < 10 || span < FULL_HISTORY,
            if finished < 3 || span < DAY {
                Low
            } else {
                Medium
            },
            &history,
        );
    } else {
        let seconds = profile.steady.map_or(0.0, |steady| {
            steady
                .measured_seconds
                .unwrap_or(steady.seconds)
                .min(steady.span_seconds)
        });
        let history = if seconds > 0.0 {
            format!("only {} of steady state", readable_duration(seconds))
        } else {
            "no steady state".to_owned()
        };
        cap(
            seconds < FULL_HISTORY,
            if seconds < DAY { Low } else { Medium },
            &history,
        );
        cap(finished == 0, Medium, "no whole boot was measured");
        cap(
            !profile.memory.high_water_complete,
            Medium,
            "no high-water mark",
        );
    }
    cap(
        profile.doubt.is_some(),
        Low,
        profile.doubt.map_or_default(Doubt::reason),
    );
    let is_fresh = profile.doubt.is_none()
        && profile
            .new_release_seconds
            .is_some_and(|seconds| seconds < HOUR);
    cap(
        is_fresh,
        Low,
        "its current release has under an hour of steady state",
    );
    cap(!profile.status_known, Low, "no kube-state-metrics");
    cap(
        draft.has_unproven_limit(),
        Low,
        "a first memory limit from samples alone",
    );
    cap(
        workload.owner.guessed,
        Medium,
        "the workload is inferred from generated names",
    );
    cap(
        profile.finished_starts().any(|start| start.estimated),
        Medium,
        "start times are estimated from first samples",
    );
    cap(profile.coarse, Medium, "some of its history is downsampled");
    cap(
        profile.kills_hidden,
        Medium,
        "no series gives the reasons for its exits",
    );
    cap(profile.leak.is_some(), Medium, "it leaks");
    caps.sort_by_key(|cap| cap.0);
    let level = caps.first().map_or(Confidence::High, |cap| cap.0);
    (level, caps.into_iter().map(|cap| cap.1).collect())
}
