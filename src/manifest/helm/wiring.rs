//! Which value reaches which place in a chart's output, found by rendering it with markers.

use std::collections::HashMap;

use serde_json::Value;

use super::markers::{self, Daring, Form, Marked, Marker};
use super::release::Release;
use super::render::{Helm, Input, Output};
use crate::manifest::difference::{identity, is_same_quantity, places};
use crate::manifest::path::{self, Path};
use crate::model::json::text;

/// An object of the output by its position, and a place in it with list items by theirs.
pub type Spot = (usize, Path);

#[derive(Clone, Debug)]
pub struct Wire {
    pub key: Path,
    pub form: Form,
    pub without: Without,
}

/// What a CPU limit becomes once the release's values no longer have it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Without {
    Nothing,
    /// The chart's default, which `null` removes.
    Default,
    Unknown,
}

#[derive(Default)]
pub struct Wiring {
    wires: HashMap<Spot, Wire>,
    spots: HashMap<Path, Vec<Spot>>,
    /// Why there are no wires.
    pub failure: Option<String>,
}

impl Wiring {
    pub fn find(
        helm: &Helm,
        release: &Release,
        input: &Input,
        today: &Output,
        mapped: &[Path],
    ) -> Self {
        let mut wiring = Self::default();
        for daring in [Daring::Everything, Daring::Resources, Daring::Declared] {
            let marked = Marked::new(input, &today.values, &today.objects, mapped, daring);
            match helm.render(release, &marked.input, false) {
                Ok(output) => return Self::read(&marked.markers, today, &output, daring),
                Err(error) => wiring.failure = Some(format!("{error:#}")),
            }
        }
        wiring
    }

    fn read(markers: &[Marker], today: &Output, marked: &Output, daring: Daring) -> Self {
        let by_text: HashMap<&str, &Marker> = markers
            .iter()
            .map(|marker| (&*marker.text, marker))
            .collect();
        let positions: HashMap<_, usize> = today.objects.iter().map(identity).zip(0..).collect();
        let mut wiring = Self::default();
        for object in &marked.objects {
            let Some(&position) = positions.get(&identity(object)) else {
                continue;
            };
            let mut blocks = indexmap::IndexMap::new();
            path::walk(object, &mut |place, value| {
                let Some(marker) = text(value).and_then(|text| by_text.get(&*text)) else {
                    return true;
                };
                let above = place.parent();
                let is_whole_probe = || places(above.of(object), &markers::probe(value)).is_empty();
                let spot = match marker.form {
                    Form::Scalar => place.clone(),
                    Form::Block => above.parent(),
                    Form::Probe | Form::CustomProbe if is_whole_probe() => above.clone(),
                    _ => return true,
                };
                blocks.extend(marker.block.as_ref().map(|block| (above.parent(), block)));
                wiring.add(
                    (position, spot),
                    Wire {
                        key: marker.key.clone(),
                        form: marker.form,
                        without: Without::Unknown,
                    },
                );
                true
            });
            for (place, block) in blocks {
                let (spot, key) = (place.join("limits.cpu"), block.join("limits.cpu"));
                let is_whole = wiring.at(&(position, place)).is_some();
                let [had, given] = [spot.of(&today.objects[position]), key.of(&today.values)];
                let without = match spot.find(object) {
                    _ if daring != Daring::Everything => Without::Unknown,
                    None => Without::Nothing,
                    Some(left)
                        if is_whole
                            && !left.is_null()
                            && is_same_quantity(left, key.of(&marked.values)) =>
                    {
                        Without::Default
                    }
                    Some(_) => Without::Unknown,
                };
                if is_whole || (!had.is_null() && is_same_quantity(had, given)) {
                    wiring.add(
                        (position, spot),
                        Wire {
                            key,
                            form: Form::Scalar,
                            without,
                        },
                    );
                }
            }
        }
        wiring
    }

    fn add(&mut self, spot: Spot, wire: Wire) {
        if !self.wires.contains_key(&spot) {
            self.spots
                .entry(wire.key.clone())
                .or_default()
                .push(spot.clone());
            self.wires.insert(spot, wire);
        }
    }

    pub fn at(&self, spot: &Spot) -> Option<&Wire> {
        self.wires.get(spot)
    }

    /// Every place that a wire's value reaches.
    pub fn spots(&self, wire: &Wire) -> &[Spot] {
        &self.spots[&wire.key]
    }

    /// The values that turn `before` into `after`, which are one rendered object. `values` are today's.
    pub fn changes(
        &self,
        position: usize,
        before: &Value,
        after: &Value,
        values: &Value,
    ) -> Result<Vec<path::Change>, String> {
        let wire = |place: &Path| self.at(&(position, place.clone()));
        let mut changes = indexmap::IndexMap::new();
        for place in places(before, after) {
            let above = (0..place.0.len())
                .rev()
                .map(|length| place.prefix(length))
                .find_map(|above| Some((wire(&above)?, above)));
            match (wire(&place), above) {
                (
                    _,
                    Some((
                        Wire {
                            key,
                            form: Form::Probe,
                            ..
                        },
                        probe,
                    )),
                ) => {
                    changes.insert(key.clone(), Some(probe.of(after).clone()));
                }
                (
                    _,
                    Some((
                        Wire {
                            key,
                            form: Form::CustomProbe,
                            ..
                        },
                        probe,
                    )),
                ) => {
                    changes.insert(
                        key.clone(),
                        Some(markers::custom_probe(probe.of(after).clone())),
                    );
                }
                (Some(wire), above) => {
                    let value = place.find(after).cloned();
                    let value = value.or((wire.without == Without::Default).then_some(Value::Null));
                    if changes
                        .insert(wire.key.clone(), value.clone())
                        .is_some_and(|other| other != value)
                    {
                        return Err(format!(
                            "{} sets two values that must differ: change it by hand",
                            wire.key
                        ));
                    }
                    // Once the block has anything in it, a chart may no longer fall back on a preset.
                    if let Some((block, place)) = above {
                        changes.extend(not_in_values(place.of(after), &block.key, values));
                    }
                }
                (None, _) => {
                    return Err(format!(
                        "no value of its chart sets {place}: change the chart"
                    ));
                }
            }
        }
        Ok(changes.into_iter().collect())
    }
}

/// What a rendered `resources` block has and the values at `key` lack.
fn not_in_values(block: &Value, key: &Path, values: &Value) -> Vec<path::Change> {
    let mut changes = Vec::new();
    for section in ["requests", "limits"] {
        for (name, value) in block[section].as_object().into_iter().flatten() {
            let key = key.key(section).key(name);
            if !is_same_quantity(key.of(values), value) {
                changes.push((key, Some(value.clone())));
            }
        }
    }
    changes
}
