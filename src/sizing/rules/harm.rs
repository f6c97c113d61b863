//! A change that did harm is undone, and not made again.

use crate::model::bound::{Bound, Cause};
use crate::model::change::Change;
use crate::model::profile::Profile;
use crate::model::resources::Field;
use crate::model::time::timestamp;
use crate::model::units::Value;
use crate::sizing::facts::Facts;

/// The change that is doing harm now.
pub fn to_undo(profile: &Profile) -> Option<&Change> {
    profile.changes.last().filter(|change| change.in_force && change.did_harm())
}

/// These take the place of every rule that goes by usage, since usage led to the harm.
pub fn undoing(change: &Change) -> Vec<Bound> {
    let back = |field: Field| {
        let value = Value::of(field, change.from[field]);
        Cause::Harm.target(field, value, format!("what worked before the change at {} = {value}", timestamp(change.time)))
    };
    Field::ALL.map(back).to_vec()
}

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let mut bounds = Vec::new();
    for change in facts.profile.changes.iter().filter(|change| change.did_harm()) {
        for field in Field::ALL.into_iter().filter(|field| change.lowers(*field)) {
            let reason = format!("a change to {} did harm at {}", field.readable(change.to[field]), timestamp(change.time));
            bounds.push(Cause::Harm.hold(field, Value::of(field, change.from[field]), reason));
        }
    }
    bounds
}
