//! Building one kustomization: what it includes, and what it does to that.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::selector::Selector;
use crate::manifest::object::{Form, Layer, Object, Stage};
use crate::manifest::workspace::{Place, Workspace};
use crate::manifest::yaml::Refusal;
use crate::model::json::{list, pairs, text, word};

const MAX_DEPTH: usize = 32;
/// Overlays that include each other several times over multiply objects without bound.
const MAX_BUILDS: usize = 200_000;
/// The kind given to an entry of `helmCharts`, which passes through overlays as the chart's objects do.
pub const HELM_CHART: &str = "helmCharts";

pub struct Builder<'a> {
    pub workspace: &'a mut Workspace,
    /// Files that a kustomization uses, and that are therefore not deployed alone.
    pub used: HashSet<usize>,
    builds: usize,
}

pub fn folder(workspace: &Workspace, file: usize) -> PathBuf {
    workspace.files[file].path.with_file_name("")
}

pub fn kustomization_in(workspace: &mut Workspace, folder: &Path) -> Option<usize> {
    folder.is_dir().then(|| {
        ["kustomization.yaml", "kustomization.yml", "Kustomization"]
            .iter()
            .find_map(|name| workspace.load(&folder.join(name)))
    })?
}

impl<'a> Builder<'a> {
    pub fn new(workspace: &'a mut Workspace) -> Self {
        Self {
            workspace,
            used: HashSet::new(),
            builds: 0,
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.builds >= MAX_BUILDS
    }

    /// A component gets the `objects` of the kustomization that includes it.
    pub fn build(&mut self, file: usize, mut objects: Vec<Object>, depth: usize) -> Vec<Object> {
        self.builds += 1;
        if depth > MAX_DEPTH || self.is_exhausted() {
            let reason = format!(
                "it is included more than {MAX_DEPTH} levels deep, or after {MAX_BUILDS} other inclusions: look for a cycle"
            );
            self.workspace.files[file].refusal = Some(Refusal { line: 1, reason });
            return objects;
        }
        let (root, build) = (Place::root(file, 0), self.builds);
        let (own, folder) = (
            self.workspace.get(&root).clone(),
            folder(self.workspace, file),
        );
        let mut has_unseen = false;
        for (position, chart) in list(&own["helmCharts"]).iter().enumerate() {
            has_unseen = true;
            objects.push(Object {
                kind: HELM_CHART.to_owned(),
                namespace: text(&chart["namespace"]),
                ..Object::new(root.at(&format!("/helmCharts/{position}")), chart)
            });
        }
        for entry in list(&own["resources"]).iter().chain(list(&own["bases"])) {
            let path = folder.join(word(entry));
            if let Some(included) = self.workspace.load(&path) {
                self.used.insert(included);
                objects.extend(Object::all_in(self.workspace, included));
            } else if let Some(base) = kustomization_in(self.workspace, &path) {
                self.used.insert(base);
                objects.extend(self.build(base, Vec::new(), depth + 1));
            } else {
                has_unseen = true;
            }
        }
        for entry in list(&own["components"]) {
            if let Some(component) = kustomization_in(self.workspace, &folder.join(word(entry))) {
                objects = self.build(component, objects, depth + 1);
            }
        }
        let is_deployer = self.workspace.files[file].origin.is_some();
        self.transform(
            &Stage {
                file,
                build,
                is_deployer,
                ..Stage::default()
            },
            &mut objects,
            has_unseen,
        );
        objects
    }

    /// Takes objects through a kustomization's patches and names.
    pub fn transform(&mut self, stage: &Stage, objects: &mut Vec<Object>, has_unseen: bool) {
        let own = self.workspace.get(&Place::root(stage.file, 0)).clone();
        let mut answers_to: HashMap<(String, String), usize> = HashMap::new();
        for object in objects.iter() {
            for name in HashSet::from([&object.name, &object.original_name]) {
                *answers_to
                    .entry((object.kind.clone(), name.clone()))
                    .or_default() += 1;
            }
        }
        let variant_keys = [
            "namespace",
            "namePrefix",
            "nameSuffix",
            "images",
            "replicas",
        ];
        let is_overlay = variant_keys.iter().any(|key| !own[key].is_null());
        for object in objects.iter_mut() {
            let name = Some(object.name.clone())
                .filter(|name| answers_to[&(object.kind.clone(), name.clone())] == 1);
            object.stages.push(Stage {
                name,
                is_overlay,
                ..stage.clone()
            });
        }
        for key in ["patchesStrategicMerge", "patches"] {
            self.patches(stage, key, objects, has_unseen);
        }
        objects.iter_mut().for_each(|object| rename(object, &own));
        self.patches(stage, "patchesJson6902", objects, has_unseen);
        self.mark_opaque(objects, &own, &folder(self.workspace, stage.file));
    }

    fn patches(&mut self, stage: &Stage, key: &str, objects: &mut Vec<Object>, has_unseen: bool) {
        let root = Place::root(stage.file, 0);
        let entries = list(&self.workspace.get(&root)[key]).to_vec();
        for (index, entry) in entries.iter().enumerate() {
            // A deployer's patch is edited in the deployer, unless a parent put it there.
            let pointer = format!("/{key}/{index}");
            let written = self.workspace.files[stage.file]
                .origin
                .as_ref()
                .map(|spec| spec.at(&pointer));
            let place = written
                .filter(|place| self.workspace.get(place) == entry)
                .unwrap_or(root.at(&pointer));
            let inline = self
                .workspace
                .inside(&place)
                .or(self.workspace.inside(&place.at("/patch")));
            let folder = folder(self.workspace, stage.file);
            let patch = inline.or_else(|| {
                self.workspace
                    .load(&folder.join(entry.as_str().or(entry["path"].as_str())?))
            });
            self.patch(objects, stage, patch, &entry["target"], has_unseen);
        }
    }

    fn patch(
        &mut self,
        objects: &mut Vec<Object>,
        own: &Stage,
        patch: Option<usize>,
        target: &Value,
        has_unseen: bool,
    ) {
        self.used.extend(patch);
        let Some(patch) = patch.filter(|patch| self.workspace.files[*patch].refusal.is_none())
        else {
            let name = patch.map_or_else(
                || format!("in {}", self.workspace.name(own.file)),
                |patch| self.workspace.name(patch),
            );
            return objects.iter_mut().for_each(|object| {
                object.opaque = Some(format!(
                    "the patch {name} is missing or does not parse: fix it first"
                ))
            });
        };
        for place in
            (0..self.workspace.files[patch].count()).map(|document| Place::root(patch, document))
        {
            let content = self.workspace.get(&place);
            let form = if content.is_array() {
                Form::JsonPatch
            } else {
                Form::StrategicMerge
            };
            let own_identity = serde_json::json!({"kind": content["kind"], "name": regex::escape(&text(&content["metadata"]["name"]).unwrap_or_default()), "namespace": content["metadata"]["namespace"]});
            let selector = Selector::new(
                if target.is_object() {
                    target
                } else {
                    &own_identity
                },
                !target.is_object(),
            );
            let mut matched = false;
            objects.retain_mut(|object| {
                if content.is_null() || object.kind == HELM_CHART || !selector.matches(object) {
                    return true;
                }
                matched = true;
                let stage = object.stages.len() - 1;
                object.stages[stage].is_overlay = true;
                object.layers.push(Layer {
                    place: place.clone(),
                    form,
                    stage,
                    shared: false,
                });
                let renames = list(content).iter().filter(|operation| {
                    operation["path"] == "/metadata/name" && operation["op"] != "test"
                });
                object.name = renames
                    .filter_map(|operation| text(&operation["value"]))
                    .next_back()
                    .unwrap_or(object.name.clone());
                content["$patch"] != "delete"
            });
            // A patch to a remote base or a chart is all that can be seen of its object.
            if !matched && has_unseen && content["kind"].is_string() {
                let mut object = Object::new(place.clone(), content);
                object.layers[0].form = Form::StrategicMerge;
                object.stages.push(Stage {
                    name: Some(object.name.clone()),
                    is_overlay: true,
                    ..own.clone()
                });
                objects.push(object);
            }
        }
    }

    /// Replacements and transformer plug-ins are not followed, so one that mentions resources stops edits.
    fn mark_opaque(&mut self, objects: &mut [Object], own: &Value, folder: &Path) {
        for entry in list(&own["replacements"])
            .iter()
            .chain(list(&own["transformers"]))
        {
            let file = entry
                .as_str()
                .or(entry["path"].as_str())
                .and_then(|path| self.workspace.load(&folder.join(path)));
            self.used.extend(file);
            let written = file.map_or(entry, |file| self.workspace.get(&Place::root(file, 0)));
            // A replacement's source is only read.
            let targets: Vec<&Value> = list(written)
                .iter()
                .chain([written])
                .filter_map(|each| each.get("targets"))
                .collect();
            let content = match file {
                _ if !targets.is_empty() => serde_json::json!(targets).to_string(),
                Some(file) => self.workspace.files[file].text.clone(),
                None => entry.to_string(),
            };
            if content.contains("resources")
                && (content.contains("limits") || content.contains("requests"))
            {
                objects.iter_mut().for_each(|object| object.opaque = Some("a kustomize replacement or transformer sets resources, and those are not followed: edit it by hand".to_owned()));
            }
        }
    }
}

fn rename(object: &mut Object, kustomization: &Value) {
    let namespace = text(&kustomization["namespace"]);
    // A base that names a namespace of its own may be deployed there by itself.
    let is_moved =
        namespace.is_some() && object.namespace.is_some() && namespace != object.namespace;
    if let (true, [below @ .., last]) = (is_moved, &mut object.stages[..])
        && !last.is_deployer
        && object.namespace.as_deref() != Some("default")
    {
        below.iter_mut().for_each(|stage| stage.shared = true);
        object
            .layers
            .iter_mut()
            .for_each(|layer| layer.shared |= layer.stage < below.len());
    }
    object.namespace = namespace.or(object.namespace.take());
    if !matches!(
        object.kind.as_str(),
        "Namespace" | "CustomResourceDefinition" | "APIService"
    ) {
        object.name = format!(
            "{}{}{}",
            word(&kustomization["namePrefix"]),
            object.name,
            word(&kustomization["nameSuffix"])
        );
    }
    let labels = list(&kustomization["labels"])
        .iter()
        .map(|labels| &labels["pairs"])
        .chain([&kustomization["commonLabels"]]);
    object.labels.extend(labels.flat_map(pairs));
}

/// The labels that an object's kustomizations put on its pods, lowest first.
pub fn pod_labels(workspace: &Workspace, object: &Object) -> Vec<(String, String)> {
    let of_stage = |stage: &Stage| {
        let own = workspace.get(&Place::root(stage.file, 0));
        let reaching = list(&own["labels"])
            .iter()
            .filter(|set| set["includeSelectors"] == true || set["includeTemplates"] == true);
        reaching
            .map(|set| &set["pairs"])
            .chain([&own["commonLabels"]])
            .flat_map(pairs)
    };
    object.stages.iter().flat_map(of_stage).collect()
}
