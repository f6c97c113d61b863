//! `bootfit/floor`: values that were found necessary, kept after the evidence has left the window.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};

use crate::model::advice::Advice;
use crate::model::bound::{Bound, Cause};
use crate::model::finding::FindingId;
use crate::model::quantity;
use crate::model::resources::{Field, Resources};
use crate::model::units::Value;

pub const FLOOR: &str = "bootfit/floor";

/// By container, or in a Helm release by `workload/container`: `app: requests.cpu=300m limits.memory=2Gi; proxy: …`.
#[derive(Clone, Default, PartialEq)]
pub struct Floors(BTreeMap<String, BTreeMap<Field, Value>>);

impl Floors {
    pub fn parse(text: &str) -> Result<Self> {
        let setting = |word: &str| {
            let (key, figure) = word.split_once('=')?;
            let field = Field::ALL.into_iter().find(|field| field.key() == key)?;
            let figure = if figure == "none" {
                None
            } else {
                Some(quantity::parse(figure).ok()?)
            };
            Some((field, Value::of(field, figure)))
        };
        let entry = |entry: &str| {
            let (name, settings) = entry.split_once(':')?;
            let words = settings.split([' ', ',']).filter(|word| !word.is_empty());
            Some((
                name.trim().to_owned(),
                words.map(setting).collect::<Option<_>>()?,
            ))
        };
        let entries = text
            .split([';', '\n'])
            .map(str::trim)
            .filter(|entry| !entry.is_empty())
            .map(entry);
        let floors = entries.collect::<Option<_>>();
        floors.map(Self).with_context(|| format!("its {FLOOR} cannot be read: write it like \"app: requests.cpu=300m limits.memory=2Gi\""))
    }

    pub fn bounds(&self, name: &str) -> impl Iterator<Item = Bound> {
        self.0
            .get(name)
            .into_iter()
            .flatten()
            .map(|(field, value)| {
                let reason = format!("its {FLOOR} is {value}");
                if value.amount().is_some() {
                    Cause::Harm.floor(*field, *value, reason)
                } else {
                    Cause::Harm.hold(*field, *value, reason)
                }
            })
    }

    /// Notes what going from `from` to `to` has taught, and gives a line that says so if that is news.
    pub fn learn(
        &mut self,
        name: &str,
        advice: &Advice,
        from: Resources,
        to: Resources,
    ) -> Option<String> {
        let is_restored = |field: Field| {
            advice
                .harmful_change
                .as_ref()
                .is_some_and(|change| change.lowers(field) && to[field] == change.from[field])
        };
        let is_raised_after_eviction = |field: Field| {
            field == Field::MemoryRequest
                && advice.has(FindingId::Evicted)
                && to[field] > from[field]
        };
        let before = self.clone();
        for field in Field::ALL
            .into_iter()
            .filter(|field| is_restored(*field) || is_raised_after_eviction(*field))
        {
            let known = self
                .0
                .entry(name.to_owned())
                .or_default()
                .entry(field)
                .or_insert(Value::Unset);
            *known = Value::of(field, to[field]).max(*known);
        }
        (*self != before).then(|| {
            format!("{FLOOR} is now \"{self}\", and later runs keep to it until it is removed")
        })
    }
}

impl fmt::Display for Floors {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let setting = |(field, value): (&Field, &Value)| {
            format!(
                "{}={}",
                field.key(),
                value.figure().map_or("none".to_owned(), |figure| field
                    .resource()
                    .canonical(figure))
            )
        };
        let entry = |(name, settings): (&String, &BTreeMap<Field, Value>)| {
            format!(
                "{name}: {}",
                Vec::from_iter(settings.iter().map(setting)).join(" ")
            )
        };
        out.write_str(&Vec::from_iter(self.0.iter().map(entry)).join("; "))
    }
}
