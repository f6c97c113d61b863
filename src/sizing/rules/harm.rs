//! A change that did harm is undone, and not made again.

use crate::model::bound::{Bound, Cause};
use crate::model::change::{Change, Verdict, is_lowered};
use crate::model::profile::Profile;
use crate::model::resources::{Field, Resources};
use crate::model::time::timestamp;
use crate::model::units::Value;
use crate::sizing::facts::Facts;

/// The change that is doing harm now. Where others followed and did not mend it, it leads from what last worked to
/// today's values.
pub fn to_undo(profile: &Profile) -> Option<Change> {
    let today = profile.changes.last().filter(|change| change.in_force)?.to;
    let troubled = profile.changes.iter().rev().take_while(|change| change.verdict <= Verdict::NotFixed);
    let mut undone: Option<Change> = None;
    for change in troubled.filter(|change| change.did_harm()) {
        let later = undone.as_ref().map_or(today, |own| own.from);
        let from = Resources::from_fn(|field| {
            let still_holds = later[field] == change.to[field] || (change.lowers(field) && is_lowered(field, change.from, later));
            if still_holds { change.from[field] } else { later[field] }
        });
        if from != later {
            undone = Some(Change { from, to: today, ..change.clone() });
        }
    }
    undone.filter(|change| change.from != today)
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
