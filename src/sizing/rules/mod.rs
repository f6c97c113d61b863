//! The sizing rules. Each is a pure function from facts to bounds, and none knows of the others.

use super::facts::Facts;
use crate::model::bound::Bound;
use crate::model::resources::Resource;
use crate::model::units::Value;

macro_rules! rules {
    ($($rule:ident,)*) => {
        $(pub mod $rule;)*

        pub const ALL: &[fn(&Facts) -> Vec<Bound>] = &[$($rule::bounds),*];
    };
}

rules! {
    admission,
    autoscaler,
    boot,
    cpu_limit,
    cpu_request,
    distress,
    guaranteed,
    harm,
    kills,
    leak,
    memory_limit,
    memory_request,
    node,
    replicas,
}

/// Rounds up, applies a floor, and ends the sum with its result.
fn computed(resource: Resource, figure: f64, floor: f64, sum: &str) -> (Value, String) {
    let value = Value::at_least(resource, figure.max(floor));
    if figure < floor {
        (
            value,
            format!("{sum}, raised to the floor of {}", resource.readable(floor)),
        )
    } else {
        (value, format!("{sum} = {value}"))
    }
}
