//! What one rule demands of one value. `sizing::solve` turns a container's bounds into its values.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::resources::{Field, Resource};
use super::units::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// Go to this value. Of several targets, the highest counts. With none, today's value stays.
    Target(Value),
    /// At least this, even if that is a raise.
    Floor(Value),
    /// Not lowered under this. It raises nothing.
    Hold(Value),
    /// At most this, if the value is set.
    Ceiling(Value),
    /// Today's value stays.
    Pin,
    /// The limit must be set.
    Required,
    /// The limit is at most this many thousandths of the request; 1000 makes them equal.
    Ratio(u64),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Rank {
    /// Gives way to every other bound.
    Preference,
    /// The cluster refuses a pod that breaks it.
    Policy,
    /// No change may break it. Where today's value does, policy decides how far that is mended.
    Safety,
}

/// What a bound is about.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Usage,
    /// A startup size takes its place.
    Boot,
    Kill,
    Leak,
    Distress,
    /// A change did harm.
    Harm,
    Runtime,
    /// Something that would allow a change is not known.
    Unknown,
    Replica,
    Autoscaler,
    Qos,
    Admission,
    Quota,
    Node,
    /// Known only to `patch`: a manifest, or an option.
    Manifest,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Bound {
    pub field: Field,
    pub demand: Demand,
    pub rank: Rank,
    pub cause: Cause,
    /// A clause that can follow a colon.
    pub reason: String,
}

impl Cause {
    /// A bound of the rank that goes with this cause.
    pub fn demands(self, field: Field, demand: Demand, reason: impl Into<String>) -> Bound {
        Bound {
            field,
            demand,
            rank: match self {
                Self::Admission => Rank::Policy,
                _ => Rank::Safety,
            },
            cause: self,
            reason: reason.into(),
        }
    }

    pub fn target(self, field: Field, value: Value, reason: impl Into<String>) -> Bound {
        self.demands(field, Demand::Target(value), reason)
    }

    pub fn floor(self, field: Field, value: Value, reason: impl Into<String>) -> Bound {
        self.demands(field, Demand::Floor(value), reason)
    }

    pub fn hold(self, field: Field, value: Value, reason: impl Into<String>) -> Bound {
        self.demands(field, Demand::Hold(value), reason)
    }

    pub fn ceiling(self, field: Field, value: Value, reason: impl Into<String>) -> Bound {
        self.demands(field, Demand::Ceiling(value), reason)
    }

    pub fn pin(self, field: Field, reason: impl Into<String>) -> Bound {
        self.demands(field, Demand::Pin, reason)
    }

    /// A first limit is a lowering too.
    pub fn no_lowering(self, field: Field, reason: impl Into<String>) -> Bound {
        self.hold(field, Value::Unlimited, reason)
    }

    pub fn no_raise(self, field: Field, reason: impl Into<String>) -> Bound {
        self.ceiling(field, Value::Unset, reason)
    }

    /// Today's value, unless another bound calls for a change.
    pub fn prefers_today(self, field: Field, reason: impl Into<String>) -> Bound {
        Bound {
            rank: Rank::Preference,
            ..self.pin(field, reason)
        }
    }

    pub fn ratio(self, resource: Resource, ratio: f64, reason: impl Into<String>) -> Bound {
        let thousandths = ((ratio * 1000.0 + 1e-6) as u64).max(1000);
        self.demands(resource.limit(), Demand::Ratio(thousandths), reason)
    }
}

/// A bound in an advice file.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Stored {
    field: Field,
    kind: Kind,
    /// Cores, bytes or a ratio. `null` in a target is no limit; in a hold or a ceiling, today's value.
    value: Option<f64>,
    rank: Rank,
    cause: Cause,
    reason: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Target,
    Floor,
    Hold,
    Ceiling,
    Pin,
    Required,
    Ratio,
}

impl From<Bound> for Stored {
    fn from(bound: Bound) -> Self {
        let (kind, value) = match bound.demand {
            Demand::Target(value) => (Kind::Target, value.figure()),
            Demand::Floor(value) => (Kind::Floor, value.figure()),
            Demand::Hold(value) => (Kind::Hold, value.figure()),
            Demand::Ceiling(value) => (Kind::Ceiling, value.figure()),
            Demand::Pin => (Kind::Pin, None),
            Demand::Required => (Kind::Required, None),
            Demand::Ratio(thousandths) => (Kind::Ratio, Some(thousandths as f64 / 1000.0)),
        };
        Self {
            field: bound.field,
            kind,
            value,
            rank: bound.rank,
            cause: bound.cause,
            reason: bound.reason,
        }
    }
}

impl TryFrom<Stored> for Bound {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        let value = Value::of(stored.field, stored.value);
        let demand = match (stored.kind, stored.value) {
            (_, Some(figure)) if !(0.0..1e15).contains(&figure) => {
                return Err(format!("a bound of {figure} is not in cores or bytes"));
            }
            (Kind::Target, _) => Demand::Target(value),
            (Kind::Floor, Some(_)) => Demand::Floor(value),
            (Kind::Hold, Some(_)) => Demand::Hold(value),
            (Kind::Hold, None) => Demand::Hold(Value::Unlimited),
            (Kind::Ceiling, Some(_)) => Demand::Ceiling(value),
            (Kind::Ceiling, None) => Demand::Ceiling(Value::Unset),
            (Kind::Pin, _) => Demand::Pin,
            (Kind::Required, _) => Demand::Required,
            (Kind::Ratio, Some(ratio @ 1.0..)) => Demand::Ratio((ratio * 1000.0).round() as u64),
            (Kind::Floor | Kind::Ratio, _) => {
                return Err("a floor needs a value, and a ratio one of at least 1".to_owned());
            }
        };
        Ok(Self {
            field: stored.field,
            demand,
            rank: stored.rank,
            cause: stored.cause,
            reason: stored.reason,
        })
    }
}
