//! On a busy node a boot gets only its CPU request, so that request is not lowered under what the boot needs.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::measured::Measured;
use crate::model::resources::{Field, Resource};
use crate::model::settings::{DEFAULT_BOOT_BUDGET, Sizing};
use crate::model::time::{MINUTE, readable_duration};
use crate::model::units::Value;

/// With a probe's margin, this is a Deployment's default progress deadline.
const LONGEST_BUDGET: f64 = 8.0 * MINUTE;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    Vec::from_iter(hold(&facts.measured(), facts.sizing))
}

/// How long a boot may take. A slow one gets longer, unless the settings ask for haste.
pub fn budget(measured: &Measured, sizing: &Sizing) -> f64 {
    let length = measured.startup.and_then(|startup| startup.seconds).unwrap_or(0.0);
    if sizing.boot_budget < DEFAULT_BOOT_BUDGET {
        sizing.boot_budget
    } else {
        sizing.boot_budget.max((2.0 * length).min(LONGEST_BUDGET))
    }
}

pub fn hold(measured: &Measured, sizing: &Sizing) -> Option<Bound> {
    let (cores, reason) = match measured.boot_work() {
        _ if measured.one_phase => return None,
        Some(work) => {
            let budget = budget(measured, sizing);
            (work / budget, format!("a boot of {work:.1} CPU-seconds must fit in {} on a busy node", readable_duration(budget)))
        }
        None => (measured.current.cpu_request_cores? / 2.0, "with no boot measured, it comes down by half at most".to_owned()),
    };
    Some(Cause::Boot.hold(Field::CpuRequest, Value::at_least(Resource::Cpu, cores), reason))
}
