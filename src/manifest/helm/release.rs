//! A chart with the values that it is installed with.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::charts::{ChartName, manifest};
use crate::manifest::object::Object;
use crate::manifest::path::{Path, Step};
use crate::manifest::workspace::{Place, Workspace};
use crate::model::json::list;

#[derive(Clone, Default)]
pub struct Release {
    /// What declares it: a HelmRelease, an Application, an entry of `helmCharts`, or a values file.
    pub object: usize,
    /// It is only a chart or a values file, and nothing in the tree says how that is installed.
    pub is_bare: bool,
    pub name: String,
    pub namespace: Option<String>,
    pub chart: ChartName,
    /// Lowest first.
    pub layers: Vec<Values>,
    /// Arguments for `helm` that beat all values.
    pub parameters: Vec<String>,
    /// Some come from a Secret, or from a file that is not here.
    pub has_hidden_values: bool,
    /// A values file is not here or cannot be read, and beats the layers below it.
    pub has_hidden_file: bool,
    /// A post-renderer changes them.
    pub hides_probes: bool,
    /// Why no value decides its resources.
    pub opaque: Option<String>,
}

/// One source of a release's values.
#[derive(Clone, Default)]
pub struct Values {
    /// The index of the object that holds them, and where in it.
    pub object: usize,
    pub root: Path,
    /// An object for each top-level key of a file, so that an edit does not copy the whole of it.
    pub parts: HashMap<String, usize>,
    /// The chart's `values.yaml`.
    pub is_charts_own: bool,
    /// Other releases use them, or they lie outside the given paths.
    pub is_read_only: bool,
    /// A `null` in them reaches Helm, which then removes the chart's default.
    pub takes_null: bool,
}

impl Values {
    /// The values that make up a whole document, or a part of one that no patch reaches.
    pub fn at(workspace: &Workspace, objects: &mut Vec<Object>, place: Place) -> Self {
        let value = workspace.get(&place);
        let whole = Object::new(place.clone(), value);
        let mut parts = HashMap::new();
        for (key, part) in value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, part)| part.is_object())
        {
            parts.insert(key.clone(), objects.len());
            let own = place.at(&Path::default().key(key).pointer(part));
            objects.push(Object {
                opaque: whole.opaque.clone(),
                ..Object::new(own, &Value::Null)
            });
        }
        objects.push(whole);
        let file = &workspace.files[place.file];
        Self {
            object: objects.len() - 1,
            parts,
            is_read_only: file.under.is_none() || file.origin.is_some() || file.count() == 0,
            takes_null: true,
            ..Self::default()
        }
    }

    /// The object that holds a key, and the way to the key in it.
    pub fn holder(&self, key: &Path) -> (usize, Path) {
        match self
            .parts
            .get(key.prefix(key.0.len().min(1)).last_key())
            .filter(|_| key.0.len() > 1)
        {
            Some(part) => (*part, Path(key.0[1..].to_vec())),
            None => (self.object, self.root.append(key)),
        }
    }

    /// `None` where they say nothing.
    pub fn get(&self, workspace: &Workspace, objects: &[Object], key: &Path) -> Option<Value> {
        let (object, path) = self.holder(key);
        path.find(&objects[object].value(workspace)).cloned()
    }

    pub fn all(&self, workspace: &Workspace, objects: &[Object]) -> Value {
        self.get(workspace, objects, &Path::default())
            .filter(Value::is_object)
            .unwrap_or(json!({}))
    }
}

/// As Helm merges values files: mappings by key, and anything else, `null` too, by replacing it.
pub fn merge(below: &mut Value, above: Value) {
    match (below.as_object_mut(), above) {
        (Some(below), Value::Object(above)) => {
            for (key, value) in above {
                merge(below.entry(key).or_insert(Value::Null), value);
            }
        }
        (_, above) => *below = above,
    }
}

/// A list is replaced whole, so whatever sets an item must hold all of it.
pub fn enclosing_list(key: &Path) -> Option<Path> {
    Some(
        key.prefix(
            key.0
                .iter()
                .position(|step| !matches!(step, Step::Key(_)))?,
        ),
    )
}

impl Release {
    /// What its lowest `count` layers together say at `key`.
    pub fn merged(
        &self,
        workspace: &Workspace,
        objects: &[Object],
        key: &Path,
        count: usize,
    ) -> Value {
        let mut merged = Value::Null;
        let said = self.layers[..count]
            .iter()
            .filter_map(|layer| layer.get(workspace, objects, key));
        said.filter(|own| !own.is_null())
            .for_each(|own| merge(&mut merged, own));
        merged
    }

    /// The layer in which to set `key`: one of this release's own that nothing above it beats.
    pub fn target(
        &self,
        workspace: &Workspace,
        objects: &[Object],
        key: &Path,
    ) -> Result<usize, String> {
        if let Some(reason) = &self.opaque {
            return Err(reason.clone());
        }
        let key = enclosing_list(key).unwrap_or(key.clone());
        let says = |layer: &Values, key: &Path| layer.get(workspace, objects, key).is_some();
        let highest = self
            .layers
            .iter()
            .rposition(|layer| says(layer, &key))
            .unwrap_or(0);
        let mut writable =
            (highest..self.layers.len()).filter(|index| !self.layers[*index].is_read_only);
        // A release that has values of its own gets its resources there, and not in the chart's defaults.
        let is_in_use = |index: &usize| {
            !self.layers[*index].is_charts_own && says(&self.layers[*index], &Path::default())
        };
        let found = writable.clone().find(is_in_use).or(writable.next());
        found.ok_or_else(|| {
            if self.has_hidden_file {
    return format!("it has a values file that is not here or has several documents, and may set {key}: give that file's path, and name it in a [[helm]] entry");
}
format!("the values that set {key} serve other releases too, or lie outside the given paths: give this release a values file of its own")
        })
    }

    /// Whether the defaults under `key` are all among its layers.
    pub fn knows_defaults(&self, key: &Path) -> bool {
        let (Some(folder), first) = (&self.chart.folder, key.prefix(1).to_string()) else {
            return false;
        };
        let is_subchart = |own: &Value| own["alias"] == *first || own["name"] == *first;
        self.layers[0].is_charts_own
            && !self.has_hidden_values
            && !list(&manifest(folder)["dependencies"])
                .iter()
                .any(is_subchart)
            && !folder.join("charts").join(&first).exists()
    }

    /// Whether `null` at `key` in a layer would reach Helm.
    pub fn takes_null(
        &self,
        workspace: &Workspace,
        objects: &[Object],
        layer: usize,
        key: &Path,
    ) -> bool {
        let (object, path) = self.layers[layer].holder(key);
        // In a kustomize patch, `null` removes the key instead.
        self.layers[layer].takes_null && objects[object].is_written_whole(workspace, &path)
    }

    /// Whether any of its values are written in this file.
    pub fn uses_file(&self, workspace: &Workspace, objects: &[Object], file: usize) -> bool {
        let layers = self
            .layers
            .iter()
            .filter(|layer| !layer.is_charts_own || self.layers.len() == 1 || !self.is_bare);
        layers
            .flat_map(|layer| &objects[layer.object].layers)
            .any(|layer| workspace.on_disk(layer.place.file) == file)
    }
}
