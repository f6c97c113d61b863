//! What a chart's values can and cannot do to a container that the chart renders.

use std::collections::HashMap;

use super::boot::Probe;
use super::slot::Slot;
use super::workload::{Item, Workload};
use crate::manifest::helm::{Rendered, Spot};
use crate::manifest::path::Path;
use crate::manifest::pod::STARTUP_PROBE;
use crate::manifest::transaction::Tree;
use crate::model::bound::{Cause, Demand};
use crate::model::json::word;
use crate::model::resources::Field;
use crate::model::stats;
use crate::model::units::Value;

fn spot(tree: &Tree, rendered: &Rendered, slot: &Slot, path: &Path) -> Spot {
    rendered.spot(&tree.object(slot.object).layers[0].place, path)
}

fn field_spot(tree: &Tree, rendered: &Rendered, slot: &Slot, field: Field) -> Spot {
    spot(tree, rendered, slot, &slot.block.join(&field.key()))
}

fn describe(rendered: &Rendered, (object, path): &Spot) -> String {
    let object = &rendered.objects[*object];
    let container = word(&path.prefix(path.0.len().saturating_sub(3)).of(object)["name"]);
    let container = if container.is_empty() {
        String::new()
    } else {
        format!("container {container} of ")
    };
    format!(
        "{container}{} {}",
        word(&object["kind"]),
        word(&object["metadata"]["name"])
    )
}

/// Whether the place can be changed, and nothing else with it.
pub fn can_change(tree: &Tree, object: usize, path: &Path) -> bool {
    let is_wired = |rendered: &Rendered| {
        rendered
            .sole_wire(&rendered.spot(&tree.object(object).layers[0].place, path))
            .is_some()
    };
    tree.release_behind(object, path).is_none_or(is_wired)
}

impl Workload<'_> {
    /// Limits an item to what its chart's values can set.
    pub fn fit_to_chart(&self, tree: &Tree, item: &mut Item) {
        let slot = item.slot;
        let Some(rendered) = tree.release_behind(slot.object, &slot.block) else {
            return;
        };
        let situation = &mut item.situation;
        let own_spots = self
            .slots
            .iter()
            .filter(|(_, other)| other.object == slot.object);
        let own_spots = Vec::from_iter(own_spots.flat_map(|(_, other)| {
            Field::ALL.map(|field| field_spot(tree, rendered, other, field))
        }));
        let wires = Field::ALL.map(|field| {
            (
                field,
                rendered.wiring.at(&field_spot(tree, rendered, slot, field)),
            )
        });
        if wires.iter().all(|(_, wire)| wire.is_none()) {
            let reason = "no value of its chart sets its resources: change the chart, or name the value in a [[helm]] entry";
            item.doubt = Some(rendered.wiring.failure.clone().unwrap_or(reason.to_owned()));
            return;
        }
        for (field, wire) in wires {
            let Some(wire) = wire else {
                situation
                    .bounds
                    .push(Cause::Manifest.pin(field, "no value of its chart sets it"));
                continue;
            };
            if let Some(other) = rendered
                .wiring
                .spots(wire)
                .iter()
                .find(|spot| !own_spots.contains(spot))
            {
                let other = describe(rendered, other);
                item.doubt.get_or_insert(format!("the value {} also sets {other}: give them values of their own, or size them by hand", wire.key));
            }
            item.doubt = item
                .doubt
                .take()
                .or_else(|| rendered.obstacle(tree.workspace, tree.objects(), wire));
            if field == Field::CpuLimit {
                situation.removal_obstacle =
                    rendered.removal_obstacle(tree.workspace, tree.objects(), wire);
            }
        }
        let probe = slot.block.parent().key(STARTUP_PROBE);
        situation.probe = match situation.probe {
            _ if rendered.release.hides_probes => Probe::Unseen,
            Probe::Seen(own)
                if own.key == STARTUP_PROBE
                    && can_change(tree, slot.object, &probe.key("failureThreshold")) =>
            {
                Probe::Seen(own)
            }
            Probe::Seen(own) if can_change(tree, slot.object, &probe) => Probe::Seen(own),
            Probe::Seen(own) => Probe::Fixed(own),
            other => other,
        };
    }
}

/// What to do where one value sets several of a workload's fields, and they were decided differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Levelling {
    ToTheLargest,
    KeepThose,
    KeepAllThatAreShared,
}

/// Adds the bounds for that. False if all agree.
pub fn level(tree: &Tree, items: &mut [Item], levelling: Levelling) -> bool {
    let mut groups: HashMap<&Path, Vec<(usize, Field)>> = HashMap::new();
    for (position, Item { slot, .. }) in items.iter().enumerate() {
        let Some(rendered) = tree.release_behind(slot.object, &slot.block) else {
            continue;
        };
        for field in Field::ALL {
            if let Some(wire) = rendered.wiring.at(&field_spot(tree, rendered, slot, field)) {
                groups.entry(&wire.key).or_default().push((position, field));
            }
        }
    }
    let mut differs = false;
    for (key, group) in &groups {
        let decided = Vec::from_iter(
            group
                .iter()
                .map(|(position, field)| items[*position].decision.to[*field]),
        );
        let is_level = decided.iter().all(|own| *own == decided[0]);
        differs |= !is_level;
        let reason = format!("the chart's {key} also sets a value that needs this much");
        for &(position, field) in group.iter().filter(|_| {
            !is_level || (levelling == Levelling::KeepAllThatAreShared && group.len() > 1)
        }) {
            let situation = &mut items[position].situation;
            situation
                .bounds
                .push(match stats::max_known(decided.iter().copied()) {
                    _ if levelling != Levelling::ToTheLargest => Cause::Manifest.pin(
                        field,
                        format!("the chart's {key} also sets a value that cannot follow"),
                    ),
                    Some(largest) if !(field.is_limit() && decided.contains(&None)) => {
                        Cause::Manifest.floor(
                            field,
                            Value::at_least(field.resource(), largest),
                            &reason,
                        )
                    }
                    _ if situation.written[field].is_some() => {
                        Cause::Manifest.demands(field, Demand::Required, &reason)
                    }
                    _ => Cause::Manifest.no_lowering(field, &reason),
                });
        }
    }
    differs
}
