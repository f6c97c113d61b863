//! Bounds from how far the advice can be trusted, and from what the options allow.

use super::Options;
use super::decision::{Rules, Situation};
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::finding::word;
use crate::model::resources::Field;
use crate::sizing::{AWAITING_QUOTA, stored};

/// cAdvisor rounds limits down to whole pages.
const ROUNDING: f64 = 1.01;

pub fn bounds(situation: &Situation, options: &Options, policy: &Rules) -> Vec<Bound> {
    let advice = situation.advice;
    let doubt = (advice.confidence < options.min_confidence).then(|| {
        format!(
            "confidence is {} (see --min-confidence)",
            word(&advice.confidence)
        )
    });
    let mut bounds = Vec::new();
    for field in Field::ALL {
        bounds.extend(
            doubt
                .iter()
                .map(|doubt| Cause::Manifest.no_lowering(field, doubt)),
        );
        // Only advice with an image comes from pods.
        let measured = advice.current[field].filter(|_| advice.image.is_some());
        if situation.written[field]
            .zip(measured)
            .is_some_and(|(written, had)| written > ROUNDING * had)
        {
            let reason = "the manifest asks for more than the measured pods had, so the advice is older than it";
            bounds.push(Cause::Manifest.no_lowering(field, reason));
        }
    }
    bounds.extend(
        advice
            .awaiting_quota
            .iter()
            .map(|field| Cause::Quota.no_raise(*field, AWAITING_QUOTA)),
    );
    if advice.leak.is_some() && !options.feed_leaks {
        bounds.extend(
            [Field::MemoryRequest, Field::MemoryLimit]
                .map(|field| Cause::Leak.no_raise(field, stored::LEAK)),
        );
    }

    let removes_limit =
        situation.written.cpu_limit_cores.is_some() && situation.wanted.cpu_limit_cores.is_none();
    if removes_limit && !policy.constraints.forces_cpu_limit() {
        let obstacle = if options.remove_cpu_limits || policy.are_whole {
            doubt.as_deref().or(situation.removal_obstacle)
        } else {
            Some("metrics cannot show admission rules (pass --live or --remove-cpu-limits)")
        };
        bounds.extend(
            obstacle
                .map(|reason| Cause::Manifest.demands(Field::CpuLimit, Demand::Required, reason)),
        );
    }
    bounds
}
