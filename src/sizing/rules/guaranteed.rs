//! A Guaranteed pod stays Guaranteed, unless its settings ask for the other class.

use super::{boot, cpu_limit};
use crate::model::inventory::ExitReason;
use crate::model::profile::Doubt;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::resources::{Field, Resource};
use crate::model::units::Value;
use crate::sizing::facts::Facts;

const FIELD: Field = Field::CpuLimit;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    if !facts.pod.guaranteed {
        return Vec::new();
    }
    let mut bounds = links();
    bounds.extend(cpu(facts));
    bounds
}

pub fn links() -> Vec<Bound> {
    let link = |resource: Resource| {
        [
            Cause::Qos.ratio(resource, 1.0, "the pod is Guaranteed, so request and limit are equal"),
            Cause::Qos.demands(resource.limit(), Demand::Required, "a Guaranteed pod has both limits"),
        ]
    };
    Resource::ALL.into_iter().flat_map(link).collect()
}

fn cpu(facts: &Facts) -> Vec<Bound> {
    let (profile, measured, sizing) = (facts.profile, facts.measured(), facts.sizing);
    let Some((cores, sum)) = cpu_limit::wanted(&measured, sizing) else {
        return vec![Cause::Unknown.no_lowering(FIELD, "no CPU use was measured")];
    };
    let Some(today) = measured.current.cpu_limit_cores else {
        return vec![Cause::Usage.target(FIELD, Value::at_least(Resource::Cpu, cores), sum)];
    };
    let sized = |cores: f64, sum: String| {
        if may_be_pinned(facts) && cores.fract() > 0.0 {
            (Value::at_least(Resource::Cpu, cores.ceil()), format!("{sum}, in whole cores since its node may pin them = {}", cores.ceil()))
        } else {
            (Value::at_least(Resource::Cpu, cores), sum)
        }
    };
    let mut bounds = Vec::new();
    if cores < today {
        let (value, sum) = sized(cores, sum);
        bounds.push(Cause::Usage.target(FIELD, value, sum));
    } else {
        bounds.push(Cause::Boot.no_lowering(FIELD, format!("{sum}, but more would be reserved all day")));
    }
    for (cause, cores, sum) in raises(facts, today) {
        let (cores, sum) = cpu_limit::in_one_step(cores, &sum, &measured, sizing);
        let (value, sum) = sized(cores, sum);
        bounds.push(cause.floor(FIELD, value, sum));
    }
    bounds.extend(profile.coarse.then(|| Cause::Unknown.no_lowering(FIELD, "downsampled history hides its bursts")));
let reason_to_keep = if profile.one_phase {
        "a job's limits are never lowered"
    } else if profile.finished_starts().next().is_none() {
        "no whole boot was measured"
    } else if measured.is_throttled() {
        "it is throttled already"
    } else if facts.pod.constraints.forces_cpu_limit() {
        "a forced limit is never lowered"
    } else {
        return bounds;
    };
    bounds.push(Cause::Boot.no_lowering(FIELD, reason_to_keep));
    bounds
}

/// The static CPU manager gives a Guaranteed container with whole cores those cores to itself.
pub fn may_be_pinned(facts: &Facts) -> bool {
    facts.pod.guaranteed && facts.current().cpu_limit_cores.is_some_and(|cores| cores.fract() == 0.0)
}

/// More CPU is reserved all day, so only these call for it.
fn raises(facts: &Facts, today: f64) -> Vec<(Cause, f64, String)> {
    let (measured, mut raises) = (facts.measured(), Vec::new());
    if measured.steady_is_throttled() {
        raises.extend(cpu_limit::for_steady_state(&measured).map(|(cores, sum)| (Cause::Usage, cores, sum)));
    }
    if measured.boot_is_throttled() {
        let budget = boot::budget(&measured, facts.sizing);
        if let Some(work) = measured.boot_work() {
            raises.push((Cause::Boot, work / budget, format!("boot {work:.1} CPU-seconds ÷ its budget of {budget:.0} s")));
        }
        let profile = facts.profile;
        let dies_booting = profile.doubt == Some(Doubt::CrashLoop) || profile.exits.is_some();
        if dies_booting && profile.starts.iter().any(|start| !start.finished && start.exit.is_some_and(|exit| exit != ExitReason::OomKilled)) {
            raises.push((Cause::Boot, 2.0 * today, "its throttled boot does not finish, so twice the limit".to_owned()));
        }
    }
    raises.retain(|(_, cores, _)| *cores > today);
    raises
}
