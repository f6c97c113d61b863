//! A leak is reported, and not fed.

use crate::model::bound::{Bound, Cause};
use crate::sizing::facts::Facts;
use crate::model::profile::Phase;
use crate::model::resources::Field;

const REASON: &str = "it leaks, and more memory only delays the kill (see patch --feed-leaks)";

pub fn bounds(facts: &Facts) -> Vec<Bound> {
    if facts.profile.leak.is_none() {
        return Vec::new();
    }
    let mut bounds = Vec::from(no_raise());
    // A kill at boot is not the leak's doing.
    if facts.profile.kills.iter().any(|kill| kill.phase == Phase::Startup) {
        bounds.retain(|bound| bound.field != Field::MemoryLimit);
    }
    bounds
}

pub fn no_raise() -> [Bound; 2] {
    [Field::MemoryRequest, Field::MemoryLimit].map(|field| Cause::Leak.no_raise(field, REASON))
}
