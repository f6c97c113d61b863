//! A container as its pod gets it: with variables from ConfigMaps filled in, and its overlay's image.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::object::Object;
use super::workspace::{Place, Workspace};
use crate::model::json::{list, text, word};
use crate::model::runtime::Image;

/// The ConfigMaps of a tree, by the name that manifests refer to them by.
#[derive(Default)]
pub struct ConfigMaps(HashMap<String, Vec<ConfigMap>>);

struct ConfigMap {
    namespace: Option<String>,
    release: Option<usize>,
    data: Value,
}

impl ConfigMaps {
    pub fn of(workspace: &Workspace, objects: &[Object]) -> Self {
        let mut maps = Self::default();
        for object in objects.iter().filter(|object| object.kind == "ConfigMap") {
            let data = object.value(workspace)["data"].clone();
            maps.0
                .entry(object.original_name.clone())
                .or_default()
                .push(ConfigMap {
                    namespace: object.namespace.clone(),
                    release: object.release,
                    data,
                });
        }
        maps
    }

    /// `None` when some of its data is not in the tree.
    fn data(&self, workspace: &Workspace, user: &Object, name: &str) -> Option<Value> {
        let named = || self.0.get(name).into_iter().flatten();
        let beside = named()
            .filter(|own| own.namespace == user.namespace)
            .min_by_key(|own| own.release != user.release);
        let mut data = beside
            .or_else(|| named().find(|own| own.namespace.is_none() || user.namespace.is_none()))
            .map(|own| own.data.clone());
        for generator in in_kustomizations(workspace, user, "configMapGenerator")
            .filter(|own| own["name"] == name)
        {
            if !generator["envs"].is_null() || !generator["env"].is_null() {
                return None;
            }
            let data = data.get_or_insert(json!({}));
            for (key, value) in list(&generator["literals"])
                .iter()
                .filter_map(|literal| word(literal).split_once('='))
            {
                json_patch::merge(data, &json!({key: value}));
            }
        }
        data
    }

    /// Turns `envFrom` and `configMapKeyRef` into plain variables. What stays in `envFrom` is not in the tree.
    pub fn fill_in(&self, workspace: &Workspace, user: &Object, container: &mut Value) {
        if !container["envFrom"].is_array() && !container["env"].is_array() {
            return;
        }
        let data = |reference: &Value| self.data(workspace, user, reference["name"].as_str()?);
        let (mut variables, mut hidden) = (Vec::new(), Vec::new());
        for source in list(&container["envFrom"]) {
            match data(&source["configMapRef"]) {
                Some(data) => variables.extend(data.as_object().into_iter().flatten().map(|(name, value)| {
                    json!({"name": format!("{}{name}", word(&source["prefix"])), "value": value})
                })),
                None => hidden.push(source.clone()),
            }
        }
        for variable in list(&container["env"]) {
            let reference = &variable["valueFrom"]["configMapKeyRef"];
            let value = data(reference).and_then(|data| text(&data[word(&reference["key"])]));
            variables.retain(|earlier| earlier["name"] != variable["name"]);
            variables.push(value.map_or(
                variable.clone(),
                |value| json!({"name": variable["name"], "value": value}),
            ));
        }
        container["env"] = variables.into();
        container["envFrom"] = hidden.into();
    }
}

/// The items of a list in each kustomization that an object passes through, from the base up.
fn in_kustomizations<'a>(
    workspace: &'a Workspace,
    object: &'a Object,
    key: &'a str,
) -> impl Iterator<Item = &'a Value> {
    object
        .stages
        .iter()
        .flat_map(move |stage| list(&workspace.get(&Place::root(stage.file, 0))[key]))
}

/// The image of a container, or of the Helm values around a `resources` block.
pub fn image(workspace: &Workspace, object: &Object, container: &Value) -> Option<String> {
    let written = &container["image"];
    let mut image = text(written).or_else(|| {
        Some(format!(
            "{}:{}",
            text(&written["repository"])?,
            text(&written["tag"]).unwrap_or_default()
        ))
    })?;
    for rule in in_kustomizations(workspace, object, "images") {
        let Image { tag, digest, .. } = Image::parse(&image);
        let name = image
            .trim_suffix(digest)
            .trim_suffix('@')
            .trim_suffix(tag)
            .trim_suffix(':');
        if rule["name"] == name {
            let version = match (text(&rule["newTag"]), text(&rule["digest"])) {
                (None, None) => image[name.len()..].to_owned(),
                (tag, digest) => {
                    tag.map_or_default(|tag| format!(":{tag}"))
                        + &digest.map_or_default(|digest| format!("@{digest}"))
                }
            };
            image = format!("{}{version}", rule["newName"].as_str().unwrap_or(name));
        }
    }
    Some(image)
}
