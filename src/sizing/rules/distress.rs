//! What a container uses while it is in trouble is not what it needs.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::resources::Field;

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    let Some(doubt) = facts.profile.doubt else {
        return Vec::new();
    };
    let reason = format!("nothing is lowered while {}", doubt.reason());
    Field::ALL.map(|field| Cause::Distress.no_lowering(field, &reason)).into()
}
