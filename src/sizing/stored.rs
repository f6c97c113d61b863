//! The bounds behind advice that has been made already, for `patch` to add its own to.

use super::rules::{cpu_limit, guaranteed};
use super::solve::solve;
use super::two_phase;
use crate::model::advice::Advice;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::finding::FindingId;
use crate::model::resources::{Field, Resources};
use crate::model::settings::Sizing;
use crate::model::units::{Size, Value};

pub const LEAK: &str = "it leaks, and more memory only delays the kill (see --feed-leaks)";

/// Bounds that lead to `wanted`, which is the advice or the size after the boot.
/// A file may have none, or its values may have been edited: then they are derived from its figures.
pub fn bounds(advice: &Advice, wanted: Resources, sizing: &Sizing) -> Vec<Bound> {
    let own = if wanted == advice.outcome() {
        advice.bounds.clone()
    } else {
        two_phase::after_boot(&advice.bounds)
    };
    if !own.is_empty() && solve(advice.current.into(), &own).size == wanted.into() {
        own
    } else {
        derived(advice, wanted, sizing)
    }
}

fn derived(advice: &Advice, wanted: Resources, sizing: &Sizing) -> Vec<Bound> {
    let (current, size) = (Size::from(advice.current), Size::from(wanted));
    let mut bounds = if wanted.is_guaranteed() {
        guaranteed::links()
    } else {
        Vec::new()
    };
    let was_killed = advice.has(FindingId::StartupOom) || advice.has(FindingId::SteadyOom);
    for field in Field::ALL {
        let value = size[field];
        // A limit that the advice only keeps says nothing against a manifest that has another.
        let is_kept_limit = field.is_limit()
            && value == current[field]
            && value != size[field.resource().request()];
        if field == Field::CpuLimit && value == Value::Unlimited {
            bounds.push(cpu_limit::removal());
            bounds.extend(cpu_limit::if_forced(&advice.measured(), sizing));
        } else if is_kept_limit {
            bounds.push(Cause::Usage.no_lowering(field, "the advice keeps it"));
        } else if value.amount().is_some() {
            let cause = if was_killed && field == Field::MemoryLimit {
                Cause::Kill
            } else {
                Cause::Usage
            };
            bounds.push(cause.target(field, value, format!("the advice is {value}")));
        }
    }
    if advice.has(FindingId::CpuLimitForced) {
        bounds.push(Cause::Admission.demands(
            Field::CpuLimit,
            Demand::Required,
            "a policy forces a CPU limit",
        ));
    }
    if advice.has(FindingId::MemoryLeak) {
        bounds.extend(
            [Field::MemoryRequest, Field::MemoryLimit]
                .map(|field| Cause::Leak.no_raise(field, LEAK)),
        );
    }
    if advice.hpa.is_empty() && advice.has(FindingId::HpaRetune) {
        let reason = "its autoscaler's target must change with it, and is not in the given paths";
        bounds.push(Cause::Autoscaler.pin(Field::CpuRequest, reason));
    }
    bounds
}
