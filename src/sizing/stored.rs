//! The bounds behind advice that has been made already, for `patch` to add its own to.

use super::rules::{boot, cpu_limit, guaranteed, leak};
use super::solve::solve;
use super::{least, two_phase};
use crate::model::advice::Advice;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::finding::FindingId;
use crate::model::resources::{Field, Resources};
use crate::model::runtime::Runtime;
use crate::model::settings::Sizing;
use crate::model::units::{Size, Value};

/// Bounds that lead to `wanted`: the advice, or with `has_startup_size` the size after the boot.
/// A file may have none, or its values may have been edited: then they are derived from its figures.
pub fn bounds(
    advice: &Advice,
    wanted: Resources,
    has_startup_size: bool,
    sizing: &Sizing,
) -> Vec<Bound> {
    let for_phase = |bounds: &[Bound]| {
        if has_startup_size {
            two_phase::after_boot(bounds)
        } else {
            bounds.to_vec()
        }
    };
    let own = for_phase(&advice.bounds);
    if !own.is_empty() && solve(advice.current.into(), &own).size == wanted.into() {
        return own;
    }
    let mut bounds = derived(advice, wanted, sizing);
    // An edit or a second phase changes the targets, and none of the safeguards.
    let safeguards = advice
        .bounds
        .iter()
        .filter(|bound| matches!(bound.cause, Cause::Leak | Cause::Admission));
    bounds.extend(safeguards.cloned());
    if advice.bounds.is_empty() {
        bounds.extend(safeguards_from_figures(advice, wanted, sizing));
    }
    for_phase(&bounds)
}

/// What the rules would have demanded, as far as the file's figures show.
fn safeguards_from_figures(advice: &Advice, wanted: Resources, sizing: &Sizing) -> Vec<Bound> {
    let (measured, field, mut bounds) = (advice.measured(), Field::MemoryLimit, Vec::new());
    if advice.steady.is_some() || measured.boot_work().is_some() {
        bounds.extend(boot::hold(&measured, sizing));
    }
    if advice.steady.is_none() {
        return bounds;
    }
    let signs = [
        advice.jvm.map(|_| Runtime::Jvm),
        Runtime::named(advice.image.as_deref(), &advice.container),
    ];
    let runtime = sizing.runtime(signs.into_iter().flatten());
    if let Some((least, sum)) =
        least::limit(&measured, advice.memory_high_water_bytes, runtime, sizing)
    {
        bounds.push(Cause::Runtime.hold(field, least, format!("the least limit is {sum}")));
        if advice.current[field].is_some() && !wanted.is_guaranteed() && !sizing.tighten_limits {
            bounds.push(Cause::Runtime.no_lowering(field, "a lower limit would free nothing"));
        }
    }
    bounds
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
    if advice.bounds.is_empty() && (advice.leak.is_some() || advice.has(FindingId::MemoryLeak)) {
        bounds.extend(leak::no_raise());
    }
    if advice.hpa.is_empty() && advice.has(FindingId::HpaRetune) {
        let reason = "its autoscaler's target must change with it, and is not in the given paths";
        bounds.push(Cause::Autoscaler.pin(Field::CpuRequest, reason));
    }
    bounds
}
