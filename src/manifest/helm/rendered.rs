//! A release's output as objects of the tree. A change to one of them is made in the release's values.

use std::collections::{BTreeSet, HashSet};

use rayon::prelude::*;
use serde_json::Value;

use super::Mapping;
use super::charts::StandIn;
use super::markers::Form;
use super::release::{Release, enclosing_list};
use super::render::{ANY_NAMESPACE, Helm, Input, Output};
use super::wiring::{Spot, Wire, Wiring, Without};
use crate::manifest::difference::identity;
use crate::manifest::kustomize::{self, HELM_CHART};
use crate::manifest::object::Object;
use crate::manifest::path::{Change, Path};
use crate::manifest::workspace::{Place, Workspace};
use crate::model::advice::Advice;
use crate::model::json::word;
use crate::model::runtime::Image;

/// For a chart whose release the tree does not name.
const MAX_NAMES_TRIED: usize = 4;

pub struct Rendered {
    pub release: Release,
    /// The workspace's file that holds its objects.
    pub file: usize,
    /// What it was rendered with, and to.
    pub input: Input,
    pub objects: Vec<Value>,
    /// What its templates saw.
    values: Value,
    pub stand_ins: Vec<StandIn>,
    /// Some subchart is turned on and not at hand.
    pub is_partial: bool,
    pub wiring: Wiring,
}

/// The names that a bare chart may be installed under, judging by the workloads' names.
fn likely_names(release: &Release, workloads: &BTreeSet<&str>) -> Vec<String> {
    let (chart, infix) = (&release.chart.name, format!("-{}", release.chart.name));
    let folder = release
        .chart
        .folder
        .as_ref()
        .and_then(|folder| folder.file_name()?.to_str());
    let folder = folder.filter(|name| workloads.iter().any(|workload| workload.starts_with(name)));
    let before_chart = workloads.iter().filter_map(|workload| {
        workload
            .split_once(&infix)
            .filter(|(_, rest)| rest.is_empty() || rest.starts_with('-'))
            .map(|parts| parts.0)
    });
    let names: indexmap::IndexSet<&str> = [chart.as_str()]
        .into_iter()
        .chain(folder)
        .chain(before_chart)
        .collect();
    names
        .into_iter()
        .take(MAX_NAMES_TRIED)
        .map(|name| name.to_lowercase().replace('_', "-"))
        .collect()
}

/// Renders the releases that the advice may be about, and adds their objects. Also gives, for each release, why
/// that could not be done in full.
pub fn render_all(
    helm: &Helm,
    workspace: &mut Workspace,
    objects: &mut Vec<Object>,
    releases: &[Release],
    advised: &[Advice],
    renders_all: bool,
    mappings: &[Mapping],
) -> (Vec<Rendered>, Vec<Option<String>>) {
    let namespaces: HashSet<&str> = advised.iter().map(|advice| &*advice.namespace).collect();
    let workloads: BTreeSet<&str> = advised.iter().map(|advice| &*advice.workload).collect();
    let mut jobs = Vec::new();
    for (index, release) in releases.iter().enumerate() {
        let is_given = |object: usize| {
            objects[object]
                .layers
                .iter()
                .any(|layer| workspace.files[layer.place.file].under.is_some())
        };
        if !release
            .layers
            .iter()
            .any(|layer| !layer.is_read_only || is_given(layer.object))
            && objects[release.object].kind != HELM_CHART
        {
            continue;
        }
        let input = Input::of(release, workspace, objects);
        let could_move = || input.values.to_string().contains("amespaceOverride");
        if release
            .namespace
            .as_deref()
            .is_none_or(|own| namespaces.contains(own))
            || renders_all
            || could_move()
        {
            let names = if release.is_bare {
                likely_names(release, &workloads)
            } else {
                vec![release.name.clone()]
            };
            jobs.extend(names.into_iter().map(|name| {
                (
                    index,
                    Release {
                        name,
                        ..release.clone()
                    },
                    input.clone(),
                )
            }));
        }
    }
    let render = |(index, release, input): (usize, Release, Input)| {
        let result = helm.render(&release, &input, false).map(|today| {
            let is_advised = |object: &Value| {
                let name = word(&object["metadata"]["name"]);
                // An operator or an overlay adds to the name.
                object["spec"].is_object()
                    && !name.is_empty()
                    && (workloads.contains(name) || workloads.iter().any(|own| own.contains(name)))
            };
            let is_its_own = |mapping: &&Mapping| {
                today.objects.iter().any(|own| {
                    mapping.workload.rsplit('/').next() == own["metadata"]["name"].as_str()
                })
            };
            let mapped: Vec<Path> = mappings
                .iter()
                .filter(is_its_own)
                .map(|mapping| Path::dotted(&mapping.path))
                .collect();
            let is_needed = today.objects.iter().any(is_advised);
            let wiring = if is_needed {
                Wiring::find(helm, &release, &input, &today, &mapped)
            } else {
                Wiring::default()
            };
            (today, wiring)
        });
        (index, release, input, result)
    };
    let (mut all, mut failures, mut seen) =
        (Vec::new(), vec![None; releases.len()], HashSet::new());
    for (index, release, input, result) in jobs.into_par_iter().map(render).collect::<Vec<_>>() {
        match result {
            Err(error) => failures[index] = Some(format!("{error:#}")),
            Ok((
                Output {
                    objects: output,
                    values,
                    stand_ins,
                    missing,
                },
                wiring,
            )) => {
                failures[index] = missing.first().cloned();
                let writable = release
                    .layers
                    .iter()
                    .rfind(|layer| !layer.is_read_only)
                    .map_or(release.object, |layer| layer.object);
                let file =
                    workspace.derive(&objects[writable].layers[0].place.clone(), output.clone());
                // A release that renders is the user's to edit, wherever its base lies.
                workspace.files[file].under.get_or_insert(0);
                let is_partial = !missing.is_empty();
                let rendered = Rendered {
                    release,
                    file,
                    input,
                    objects: output,
                    values,
                    stand_ins,
                    is_partial,
                    wiring,
                };
                let mut own = rendered.as_objects(workspace, objects, all.len());
                // Under several likely names, an object with a fixed name is still one object.
                own.retain(|object| {
                    seen.insert((index, identity(workspace.get(&object.layers[0].place))))
                });
                objects.append(&mut own);
                all.push(rendered);
            }
        }
    }
    (all, failures)
}

impl Rendered {
    fn as_objects(
        &self,
        workspace: &mut Workspace,
        objects: &[Object],
        index: usize,
    ) -> Vec<Object> {
        let mut own = Object::all_in(workspace, self.file);
        for object in &mut own {
            let written = object.namespace.take().filter(|name| name != ANY_NAMESPACE);
            object.namespace = written.or(self.release.namespace.clone());
            object.release = Some(index);
        }
        let declared = &objects[self.release.object];
        if declared.kind == HELM_CHART {
            kustomize::carry(workspace, declared, &mut own);
        }
        own
    }

    pub fn spot(&self, place: &Place, path: &Path) -> Spot {
        (
            place.document,
            path.by_position(&self.objects[place.document]),
        )
    }

    /// The wire to a place, or to the probe that it is part of, if that reaches nothing else.
    pub fn sole_wire(&self, (object, path): &Spot) -> Option<&Wire> {
        let probe = || {
            self.wiring
                .at(&(*object, path.parent()))
                .filter(|wire| matches!(wire.form, Form::Probe | Form::CustomProbe))
        };
        self.wiring
            .at(&(*object, path.clone()))
            .or_else(probe)
            .filter(|wire| self.wiring.spots(wire).len() == 1)
    }

    /// The key that sets a place, or the `resources` block at it.
    pub fn key_near(&self, (object, path): &Spot) -> Option<Path> {
        let inside = ["", "requests.cpu", "requests.memory", "limits.memory"];
        inside
            .into_iter()
            .find_map(|rest| self.wiring.at(&(*object, path.join(rest))))
            .map(|wire| wire.key.clone())
    }

    /// False for an image that may be only the default of a chart that stood in.
    pub fn vouches_for(&self, image: &str) -> bool {
        let tag = Image::parse(image).tag;
        let given = || format!("{}{:?}", self.input.values, self.input.defaults);
        (self.stand_ins.is_empty() && !self.release.has_hidden_values) || given().contains(tag)
    }

    /// The chart of another major version that a wire goes through.
    fn unlike_chart(&self, wire: &Wire) -> Option<&StandIn> {
        self.stand_ins
            .iter()
            .find(|own| !own.is_same_major && wire.key.starts_with(&own.scope))
    }

    /// Why a wire's value is not to be written.
    pub fn obstacle(
        &self,
        workspace: &Workspace,
        objects: &[Object],
        wire: &Wire,
    ) -> Option<String> {
        // Values move between major versions, so there the release's own must show that the chart still reads that place.
        let beside = wire.key.prefix(wire.key.0.len().saturating_sub(3));
        let is_in_use = self
            .release
            .layers
            .iter()
            .any(|layer| layer.get(workspace, objects, &beside).is_some());
        let unlike = self.unlike_chart(wire).filter(|_| !is_in_use);
        let reason = unlike.map(|own| format!("{}, and may take other values: pass --pull-charts, or give that version with --charts", own.description));
        reason.or(self.layer(workspace, objects, &wire.key).err())
    }

    /// The object and the place in it where a value is written.
    pub fn holder(
        &self,
        workspace: &Workspace,
        objects: &[Object],
        key: &Path,
    ) -> Result<(usize, Path), String> {
        Ok(self.release.layers[self.layer(workspace, objects, key)?].holder(key))
    }

    /// The fields of one block stay together.
    fn layer(
        &self,
        workspace: &Workspace,
        objects: &[Object],
        key: &Path,
    ) -> Result<usize, String> {
        let is_field = ["requests", "limits"].contains(&key.parent().last_key());
        self.release.target(
            workspace,
            objects,
            &if is_field {
                key.parent().parent()
            } else {
                key.clone()
            },
        )
    }

    /// Why the CPU limit that a wire sets cannot be removed.
    pub fn removal_obstacle(
        &self,
        workspace: &Workspace,
        objects: &[Object],
        wire: &Wire,
    ) -> Option<&'static str> {
        let (release, layer) = (
            &self.release,
            self.layer(workspace, objects, &wire.key).ok()?,
        );
        let is_set_below = release.layers[..layer]
            .iter()
            .any(|below| below.get(workspace, objects, &wire.key).is_some());
        match wire.without {
            _ if release.has_hidden_values || self.unlike_chart(wire).is_some() => Some(
                "values or a chart version that are not at hand may have a lower one in its place",
            ),
            Without::Nothing if !is_set_below => None,
            Without::Default if release.takes_null(workspace, objects, layer, &wire.key) => None,
            Without::Unknown => Some("its chart always sets one"),
            _ => Some("a default would take its place, and these values cannot remove that"),
        }
    }

    /// The changes to values, by the object that holds them, that turn one of its objects from `before` into `after`.
    pub fn translate(
        &self,
        workspace: &Workspace,
        objects: &[Object],
        place: &Place,
        before: &Value,
    ) -> Result<Vec<(usize, Change)>, String> {
        let (mut changes, mut copied) = (Vec::new(), HashSet::new());
        for (key, value) in
            self.wiring
                .changes(place.document, before, workspace.get(place), &self.values)?
        {
            let layer = &self.release.layers[self.layer(workspace, objects, &key)?];
            let lacks = |list: &Path| {
                layer.get(workspace, objects, list).is_none() && copied.insert(list.clone())
            };
            if let Some(list) = enclosing_list(&key).filter(lacks) {
                let (object, path) = layer.holder(&list);
                changes.push((object, (path, Some(list.of(&self.values).clone()))));
            }
            // A value that the user wrote as text stays text, for the chart's schema.
            let is_text = key.of(&self.values).is_string();
            let value = value.map(|value| {
                if is_text && value.is_number() {
                    value.to_string().into()
                } else {
                    value
                }
            });
            let (object, path) = layer.holder(&key);
            changes.push((object, (path, value)));
        }
        // A mapping that is about to be filled must not be dropped as empty first.
        changes.sort_by_key(|(_, change)| change.1.is_none());
        Ok(changes)
    }
}
