//! A Kubernetes object as it would be deployed: its own document, with any kustomize patches on top.

use super::variables::Variables;
use crate::policy::inventory::Source;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::overlay;
use super::path::{Change, Path, Step};
use super::workspace::{Location, Place, Workspace};
use super::yaml::Style;
use crate::model::json::{list, pairs, text, word};

const OWN_FILE_PREFIX: &str = "bootfit-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Whole,
    StrategicMerge,
    JsonPatch,
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub place: Place,
    pub form: Form,
    /// The index of the stage that brings it in.
    pub stage: usize,
    /// Other objects, or other overlays, are built from it too.
    pub shared: bool,
}

/// A kustomization that an object passes through.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    pub file: usize,
    /// Tells apart the times that one kustomization is built.
    pub build: usize,
    /// It stands for a Flux Kustomization or an Argo CD Application.
    pub is_deployer: bool,
    /// The name that a patch here must target; `None` if another object would answer to it too.
    pub name: Option<String>,
    /// It makes a variant of the object, as against only listing it.
    pub is_overlay: bool,
    pub shared: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Object {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub original_name: String,
    pub namespace: Option<String>,
    pub original_namespace: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// The object's own document first.
    pub layers: Vec<Layer>,
    /// From the base up.
    pub stages: Vec<Stage>,
    /// Why its final form cannot be worked out.
    pub opaque: Option<String>,
    pub variables: Option<Arc<Variables>>,
    /// The Helm release that rendered its own document.
    pub release: Option<usize>,
}

/// A reason not to make a change, and where it lies.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub location: Location,
    pub reason: String,
}

impl Object {
    pub fn new(place: Place, value: &Value) -> Self {
        let metadata = &value["metadata"];
        let name = text(&metadata["name"]).unwrap_or_default();
        // Flux fills in a ${VARIABLE} later, so it could be any namespace.
        let namespace = text(&metadata["namespace"])
            .filter(|namespace| !namespace.is_empty() && !namespace.contains("${"));
        Self {
            api_version: word(&value["apiVersion"]).to_owned(),
            kind: word(&value["kind"]).to_owned(),
            original_name: name.clone(),
            name,
            original_namespace: namespace.clone(),
            namespace,
            labels: pairs(&metadata["labels"]),
            annotations: pairs(&metadata["annotations"]),
            layers: vec![Layer {
                place,
                form: Form::Whole,
                stage: 0,
                shared: false,
            }],
            stages: Vec::new(),
            variables: None,
            release: None,
            opaque: value.get("sops").map(|_| {
                "it is encrypted with SOPS, whose checksum an edit would break".to_owned()
            }),
        }
    }

    /// The objects in a file, with those of a `List` taken out of it.
    pub fn all_in(workspace: &Workspace, file: usize) -> Vec<Self> {
        let mut objects = Vec::new();
        let mut pending: Vec<Place> = (0..workspace.files[file].count())
            .rev()
            .map(|document| Place::root(file, document))
            .collect();
        while let Some(place) = pending.pop() {
            let value = workspace.get(&place);
            if word(&value["kind"]).ends_with("List") && value["items"].is_array() {
                pending.extend(
                    (0..list(&value["items"]).len())
                        .rev()
                        .map(|index| place.at(&format!("/items/{index}"))),
                );
            } else if value["kind"].is_string() && value["metadata"].is_object() {
                objects.push(Self::new(place, value));
            }
        }
        objects
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }

    /// kustomize merges lists by name only for the kinds whose schema it knows.
    fn is_built_in(&self) -> bool {
        self.api_version.split_once('/').is_none_or(|(group, _)| {
            !group.contains('.') || group.ends_with(".k8s.io") && !group.starts_with("autoscaling.")
        })
    }

    pub fn value<'a>(&self, workspace: &'a Workspace) -> Cow<'a, Value> {
        match &self.variables {
            Some(variables) => Cow::Owned(variables.fill(workspace, &self.built(workspace))),
            None => self.built(workspace),
        }
    }

    /// With its variables as they are written.
    pub fn built<'a>(&self, workspace: &'a Workspace) -> Cow<'a, Value> {
        self.value_up_to(workspace, self.layers.len() - 1)
    }

    fn value_up_to<'a>(&self, workspace: &'a Workspace, top: usize) -> Cow<'a, Value> {
        let mut value = Cow::Borrowed(workspace.get(&self.layers[0].place));
        for layer in &self.layers[1..=top] {
            let patch = workspace.get(&layer.place);
            if layer.form == Form::StrategicMerge {
                // A patch names its target as that is called by then, and renames nothing.
                let name = value["metadata"]["name"].clone();
                overlay::merge(value.to_mut(), patch, self.is_built_in());
                value.to_mut()["metadata"]["name"] = name;
                continue;
            }
            // An operation that fails here is about something that the model leaves out, such as a generated label.
            for mut operation in list(patch).iter().cloned() {
                if operation["op"] == "replace" && value.pointer(word(&operation["path"])).is_none()
                {
                    operation["op"] = "add".into();
                }
                let _ = serde_json::from_value(operation)
                    .map(|operation| json_patch::patch(value.to_mut(), &[operation]));
            }
        }
        value
    }

    /// The topmost layer that says anything about the place.
    pub fn winner(&self, workspace: &Workspace, path: &Path, value: &Value) -> usize {
        let pointer = path.pointer(value) + "/";
        let touches = |layer: &Layer| match layer.form {
            Form::JsonPatch => list(workspace.get(&layer.place))
                .iter()
                .filter(|operation| operation["op"] != "test")
                .any(|operation| {
                    let own = format!("{}/", word(&operation["path"]));
                    own.starts_with(&pointer) || pointer.starts_with(&own)
                }),
            _ => {
                let list = path
                    .0
                    .iter()
                    .position(|step| !matches!(step, Step::Key(_)))
                    .filter(|_| !self.is_built_in());
                list.map_or(path.clone(), |depth| Path(path.0[..depth].to_vec()))
                    .find(workspace.get(&layer.place))
                    .is_some()
            }
        };
        self.layers.iter().rposition(touches).unwrap_or(0)
    }

    pub fn locate(&self, workspace: &Workspace, path: &Path) -> Location {
        let place = &self.layers[self.winner(workspace, path, &self.value(workspace))].place;
        workspace.locate(&place.at(&path.pointer(workspace.get(place))))
    }

    pub fn obstacle(
        &self,
        workspace: &Workspace,
        path: &Path,
        reason: impl Into<String>,
    ) -> Obstacle {
        Obstacle {
            location: self.locate(workspace, path),
            reason: reason.into(),
        }
    }

    /// Whether an edit to the layer reaches this object and no other variant of it.
    pub fn owns(&self, workspace: &Workspace, layer: &Layer) -> bool {
        let under = workspace.files[layer.place.file].under;
        let overlays_above = self
            .stages
            .iter()
            .skip(layer.stage + 1)
            .filter(|stage| stage.is_overlay && !stage.is_deployer)
            .count();
        under.is_some() && !layer.shared && overlays_above <= 1
    }

    /// Makes the changes in the layer that wins, or in a new patch where that layer is not this object's alone.
    pub fn change(
        &mut self,
        workspace: &mut Workspace,
        changes: &[Change],
    ) -> Result<(), Obstacle> {
        let Some((first, _)) = changes.first() else {
            return Ok(());
        };
        if let Some(reason) = &self.opaque {
            return Err(self.obstacle(workspace, first, reason));
        }
        let before = self.built(workspace).into_owned();
        let changes = &self.without_variables(workspace, changes, &before)?;
        if changes.is_empty() {
            return Ok(());
        }
        let mut desired = before.clone();
        changes
            .iter()
            .for_each(|(path, value)| path.apply(&mut desired, value.clone()));
        // A patch that sets any of a block's values is the place for the rest of them.
        let block = |path: &Path| {
            Path(
                path.0[..path
                    .0
                    .iter()
                    .rposition(|step| *step == Step::Key("resources".into()))
                    .map_or(path.0.len(), |depth| depth + 1)]
                    .to_vec(),
            )
        };
        let mut top = changes
            .iter()
            .map(|(path, _)| self.winner(workspace, &block(path), &before))
            .max()
            .unwrap_or(0);
        if !self.owns(workspace, &self.layers[top]) {
            let is_ours = |layer: &Layer| {
                let name = workspace.files[layer.place.file]
                    .path
                    .file_name()
                    .unwrap_or_default();
                self.owns(workspace, layer) && name.to_string_lossy().starts_with(OWN_FILE_PREFIX)
            };
            top = match self
                .layers
                .iter()
                .rposition(is_ours)
                .filter(|earlier_patch| *earlier_patch > top)
            {
                Some(earlier_patch) => earlier_patch,
                None => self
                    .add_patch(workspace, top, changes, &before)
                    .map_err(|reason| self.obstacle(workspace, first, reason))?,
            };
        }
        changes
            .iter()
            .for_each(|change| self.write(workspace, top, change));
        if pruned(self.built(workspace).into_owned()) != pruned(desired) {
            return Err(self.obstacle(
                workspace,
                first,
                "a later patch would undo the change, or it cannot be written as a patch: make it by hand",
            ));
        }
        Ok(())
    }

    /// Makes the changes that belong in a variable, and gives the others. Refuses any that would destroy a value.
    fn without_variables(
        &self,
        workspace: &mut Workspace,
        changes: &[Change],
        built: &Value,
    ) -> Result<Vec<Change>, Obstacle> {
        let mut rest = Vec::new();
        for (path, value) in changes {
            let variables = self.variables.as_ref();
            let path = variables.map_or(path.clone(), |own| own.spelled(workspace, path, built));
            if let Some(clash) = path.clash(built) {
                let reason = format!(
                    "{clash} holds a value of another shape than {path} needs: correct the path"
                );
                return Err(self.obstacle(workspace, &clash, reason));
            }
            let written = word(path.of(built));
            if !written.contains("${") && !written.contains("{{") {
                rest.push((path, value.clone()));
                continue;
            }
            match (
                variables.and_then(|own| own.place_of(written)),
                value.as_ref().and_then(text),
            ) {
                (Some(place), Some(text)) => workspace.set(place, text.into()),
                _ => {
                    let reason = format!(
                        "its value is {written}, which is not in the given paths or not its alone: change it by hand"
                    );
                    return Err(self.obstacle(workspace, &path, reason));
                }
            }
        }
        Ok(rest)
    }

    /// Whether a change at `path` would go into its own document, and not into a patch.
    pub fn is_written_whole(&self, workspace: &Workspace, path: &Path) -> bool {
        self.winner(workspace, path, &self.built(workspace)) == 0
            && self.owns(workspace, &self.layers[0])
    }

    fn write(&self, workspace: &mut Workspace, layer: usize, (path, value): &Change) {
        let Layer { place, form, .. } = &self.layers[layer];
        let (built, mut own) = (
            self.built(workspace).into_owned(),
            workspace.get(place).clone(),
        );
        match form {
            Form::JsonPatch => overlay::write_operation(&mut own, &built, path, value),
            Form::StrategicMerge if path.0.iter().any(|step| matches!(step, Step::Index(_))) => {
                // A list with no names is replaced whole.
                let list = Path(
                    path.0
                        .iter()
                        .take_while(|step| !matches!(step, Step::Index(_)))
                        .cloned()
                        .collect(),
                );
                list.apply(&mut own, Some(list.of(&built).clone()));
                path.apply(&mut own, value.clone());
            }
            Form::StrategicMerge => {
                overlay::name_in_order(&mut own, &self.value_up_to(workspace, layer), path);
                path.apply(&mut own, value.clone());
            }
            Form::Whole => path.apply(&mut own, value.clone()),
        }
        workspace.set(place, own.clone());
        let built = self.built(workspace);
        // What a lower layer sets has to be taken away in so many words.
        if value.is_none() && *form != Form::Whole && (path.find(&built).is_some() || layer == 0) {
            match own.as_array_mut() {
                Some(operations) => {
                    operations.push(json!({"op": "remove", "path": path.pointer(&built)}))
                }
                None => path.apply(&mut own, Some(Value::Null)),
            }
            workspace.set(place, own);
        }
    }

    /// The stage for things of this object's own: the last overlay, or the first stage above it that nothing else uses.
    pub fn home(&self, workspace: &Workspace, lowest: usize) -> Option<usize> {
        let from = self
            .stages
            .iter()
            .rposition(|stage| stage.is_overlay && !stage.is_deployer)
            .unwrap_or(0)
            .max(lowest);
        (from..self.stages.len()).find(|index| {
            let stage = &self.stages[*index];
            !stage.shared && !stage.is_deployer && workspace.files[stage.file].under.is_some()
        })
    }

    /// Creates a file in a stage's folder and lists it under `key`; `entry` makes the list item from its name.
    pub fn add_file(
        &self,
        workspace: &mut Workspace,
        stage: usize,
        purpose: &str,
        content: Value,
        key: &str,
        entry: impl Fn(&str) -> Value,
    ) -> Result<Place, String> {
        let host = Place::root(self.stages[stage].file, 0);
        let name = format!(
            "{OWN_FILE_PREFIX}{}-{purpose}.yaml",
            self.name.replace(
                |letter: char| !letter.is_ascii_alphanumeric() && letter != '.',
                "-"
            )
        );
        let path = workspace.files[host.file].path.with_file_name(&name);
        let file = workspace.create(path, Style::Block).ok_or_else(|| {
            format!("it needs a new file {name} in its overlay, which exists already or is outside the given paths")
        })?;
        let mut kustomization = workspace.get(&host).clone();
        Path::dotted(key)
            .then(Step::Index(usize::MAX))
            .apply(&mut kustomization, Some(entry(&name)));
        workspace.set(&host, kustomization);
        Ok(workspace.append(file, content))
    }

    /// The stage of its Flux Kustomization, if that can take a patch of this object's own.
    fn flux_stage(&self, workspace: &Workspace) -> Option<usize> {
        let stage = self.stages.last().filter(|stage| !stage.shared)?;
        let spec = workspace.files[stage.file].origin.as_ref()?;
        let (file, written) = (&workspace.files[spec.file], workspace.get(spec));
        // A parent's patch may have replaced the list.
        let followed = list(&workspace.get(&Place::root(stage.file, 0))["patches"]);
        let is_its_own = list(&written["patches"]).starts_with(followed);
        (written["sourceRef"].is_object()
            && file.under.is_some()
            && file.origin.is_none()
            && is_its_own)
            .then(|| self.stages.len() - 1)
    }

    fn add_patch(
        &mut self,
        workspace: &mut Workspace,
        above: usize,
        changes: &[Change],
        built: &Value,
    ) -> Result<usize, String> {
        let stage = self
            .home(workspace, self.layers[above].stage)
            .or_else(|| self.flux_stage(workspace))
            .ok_or("it is shared by several namespaces or overlays, or lies outside the given paths: give the folder of its overlay, or of its Flux Kustomization")?;
        let name = self.stages[stage].name.clone().ok_or(
            "another object in its overlay has the same kind and name: write the patch by hand",
        )?;
        let items: indexmap::IndexSet<Path> = changes
            .iter()
            .filter_map(|(path, _)| {
                Some(Path(
                    path.0[..=path
                        .0
                        .iter()
                        .position(|step| matches!(step, Step::Named(_)))?]
                        .to_vec(),
                ))
            })
            .collect();
        let (form, content) = if self.is_built_in() || items.is_empty() {
            (
                Form::StrategicMerge,
                json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": {"name": name}}),
            )
        } else {
            // Operations go by position, so they first check that the container is still there.
            let check = |item: &Path| json!({"op": "test", "path": item.key("name").pointer(built), "value": item.of(built)["name"]});
            (Form::JsonPatch, items.iter().map(check).collect())
        };
        let target = json!({"kind": self.kind, "name": name.replace('.', "[.]")});
        let place = match workspace.files[self.stages[stage].file].origin.clone() {
            Some(spec) => add_inline_patch(workspace, &spec, target, content),
            None => {
                let entry = |file: &str| json!({"path": file, "target": target});
                self.add_file(
                    workspace,
                    stage,
                    &self.kind.to_lowercase(),
                    content,
                    "patches",
                    entry,
                )?
            }
        };
        let position = self
            .layers
            .iter()
            .rposition(|layer| {
                layer.stage < stage
                    || (layer.stage == stage && !is_late(workspace, layer, self.stages[stage].file))
            })
            .map_or(1, |last| last + 1);
        self.layers.insert(
            position,
            Layer {
                place,
                form,
                stage,
                shared: false,
            },
        );
        Ok(position)
    }
}

fn add_inline_patch(
    workspace: &mut Workspace,
    spec: &Place,
    target: Value,
    content: Value,
) -> Place {
    let mut own = workspace.get(spec).clone();
    let position = list(&own["patches"]).len();
    let entry = json!({"target": target, "patch": ""});
    Path::dotted("patches")
        .then(Step::Index(position))
        .apply(&mut own, Some(entry));
    workspace.set(spec, own);
    let file = workspace.create_inside(&spec.at(&format!("/patches/{position}/patch")));
    workspace.append(file, content)
}

/// kustomize applies `patchesJson6902` after `patches`.
fn is_late(workspace: &Workspace, layer: &Layer, kustomization: usize) -> bool {
    layer.form == Form::JsonPatch
        && !list(&workspace.get(&Place::root(kustomization, 0))["patchesJson6902"]).is_empty()
}

/// Without empty mappings, which mean the same as none.
fn pruned(value: Value) -> Value {
    match value {
        Value::Object(map) => map
            .into_iter()
            .map(|(key, value)| (key, pruned(value)))
            .filter(|(_, value)| *value != json!({}))
            .collect(),
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        other => other,
    }
}

/// The objects as they are built, to look for policies in.
pub fn sources<'a, 'b>(
    workspace: &'a Workspace,
    objects: impl IntoIterator<Item = &'b Object>,
) -> Vec<Source<'a>> {
    objects
        .into_iter()
        .map(|object| Source {
            name: object.name.clone(),
            namespace: object.namespace.clone(),
            value: object.value(workspace),
        })
        .collect()
}
