//! Advice stays inside the LimitRanges and admission rules.

use crate::model::bound::{Bound, Cause, Demand};
use crate::model::resources::{Field, Resource};
use crate::model::units::{Size, Value};
use crate::policy::constraints::Constraints;
use crate::sizing::facts::Facts;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    of(&facts.pod.constraints, facts.today())
}

pub fn of(constraints: &Constraints, today: Size) -> Vec<Bound> {
    let mut bounds = Vec::new();
    for field in Field::ALL {
        if let Some((min, object)) = constraints.min(field) {
            let min = Value::of(field, Some(*min));
            bounds.push(Cause::Admission.floor(field, min, format!("{object} requires at least {min}")));
        }
        if let Some((max, object)) = constraints.max(field) {
            let max = Value::of(field, Some(*max));
            bounds.push(Cause::Admission.ceiling(field, max, format!("{object} allows at most {max}")));
        }
    }
    for resource in Resource::ALL {
        if let Some((ratio, object)) = constraints.max_ratio(resource) {
            let reason = format!("{object} allows a limit of only {ratio} times the request");
            bounds.push(Cause::Admission.ratio(resource, *ratio, reason));
        }
    }
    // Pods older than a LimitRange lack the limit that their successors will be given.
if let (Value::Unlimited, Some((limit, object))) = (today[Field::MemoryLimit], constraints.default_limit(Resource::Memory)) {
    let reason = format!("{object} gives new pods a limit of {}", Resource::Memory.readable(*limit));
    bounds.push(Cause::Admission.ceiling(Field::MemoryRequest, Value::at_most(Resource::Memory, *limit), &reason));
    if let Some((ratio, _)) = constraints.max_ratio(Resource::Memory) {
        bounds.push(Cause::Admission.floor(Field::MemoryRequest, Value::at_least(Resource::Memory, limit / ratio), reason));
    }
}
if constraints.forces_cpu_limit() {
        let reason = constraints.cpu_limit_reasons.join(", and ");
        bounds.push(Cause::Admission.demands(Field::CpuLimit, Demand::Required, reason));
    }
    bounds
}
