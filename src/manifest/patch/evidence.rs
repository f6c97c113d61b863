//! Bounds from how far the advice can be trusted, and from what the options allow.

use super::Options;
use super::decision::{Rules, Situation};
use crate::model::advice::{Advice, Confidence};
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::finding::word;
use crate::model::json::amount;
use crate::model::resources::Field;
use crate::model::runtime::Image;
use crate::sizing::AWAITING_QUOTA;
use serde_json::Value;

/// cAdvisor rounds limits down to whole pages.
pub const ROUNDING: f64 = 1.01;

pub fn bounds(situation: &Situation, options: &Options, policy: &Rules) -> Vec<Bound> {
    let advice = situation.advice;
    let mismatch = options.too_old.as_ref().or(situation.mismatch.as_ref());
    let doubt = match mismatch {
        Some(mismatch) if options.min_confidence > Confidence::Low => Some(format!(
            "confidence is low, since {mismatch} (see --min-confidence)"
        )),
        _ => (advice.confidence < options.min_confidence).then(|| {
            format!(
                "confidence is {} (see --min-confidence)",
                word(&advice.confidence)
            )
        }),
    };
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

/// Why the advice may be about something else than this manifest. `is_scaled` says that an autoscaler sets its replicas.
pub fn mismatch(
    advice: &Advice,
    image: Option<&str>,
    object: &Value,
    is_scaled: bool,
) -> Option<String> {
    let measured = || {
        advice
            .image
            .iter()
            .chain(advice.releases.iter().map(|release| &release.image))
    };
    if let Some(image) =
        image.filter(|image| advice.image.is_some() && measured().all(|own| is_another(image, own)))
    {
        return Some(format!("the image {image} was never measured"));
    }
    let replicas = amount(&object["spec"]["replicas"]).ok()?? as u32;
    (!is_scaled && advice.hpa.is_empty() && (1..advice.replicas).contains(&replicas)).then(|| {
        format!(
            "{} replicas were measured, and the manifest has {replicas}",
            advice.replicas
        )
    })
}

/// Only where both references say so: a pipeline may fill in the written one later.
fn is_another(written: &str, measured: &str) -> bool {
    let is_placeholder = written.contains(['$', '{', '<', '(']) || written.contains("PLACEHOLDER");
    let (written, measured) = (Image::parse(written), Image::parse(measured));
    let differ = |a: &str, b: &str| !a.is_empty() && !b.is_empty() && a != b;
    if is_placeholder
        || !(written.digest.is_empty() || measured.digest.is_empty() || measured.path.is_empty())
    {
        return !is_placeholder && written.digest != measured.digest;
    }
    !["", "latest"].contains(&written.tag)
        && (differ(written.tag, measured.tag) || differ(written.name(), measured.name()))
}
