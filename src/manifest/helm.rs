//! Helm values, wherever they live: a chart, a values file, a Flux HelmRelease or an Argo CD Application.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::object::Object;
use super::path::{Path, Step};
use super::workspace::{Place, Workspace, is_kustomization};
use crate::model::json::{list, text, word};

/// Says which values hold a container's resources.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mapping {
    /// `namespace/workload`.
    pub workload: String,
    pub container: String,
    pub file: PathBuf,
    /// The HelmRelease or Application, where the file holds several.
    pub release: Option<String>,
    /// The keys down to the `resources` block, joined by dots.
    pub path: String,
    /// Whether the chart's own defaults give this block a CPU limit. Needed to remove one where the chart is not in the tree.
    pub chart_sets_cpu_limit: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Defaults {
    /// These values are the chart's own, and nothing lies under them.
    None,
    At(Place),
    Unknown,
}

pub struct Values {
    /// The index of the object that holds them, and where in it.
    pub object: usize,
    pub root: Path,
    /// The HelmRelease or Application.
    pub release: Option<String>,
    pub namespace: Option<String>,
    /// What the workloads' names may begin with.
    pub prefixes: Vec<String>,
    pub chart: Option<String>,
    pub defaults: Defaults,
    /// Other values files of the same chart build on these.
    pub has_variants: bool,
    /// Every `resources` block, from `root`.
    pub blocks: Vec<Path>,
}

/// Finds all values. Those that are no Kubernetes object are added to `objects`.
pub fn all(workspace: &mut Workspace, objects: &mut Vec<Object>, mappings: &[Mapping]) -> Vec<Values> {
    let mut found = Vec::new();
    for index in 0..objects.len() {
        match objects[index].kind.as_str() {
            "HelmRelease" => found.push(flux(workspace, objects, index)),
            "Application" if objects[index].api_version.starts_with("argoproj.io") => {
                found.extend(argo(workspace, objects, index))
            }
            _ => {}
        }
    }
    let mapped: Vec<usize> = mappings.iter().filter_map(|mapping| workspace.load(&mapping.file)).collect();
    for index in 0..workspace.files.len() {
        let (file, place) = (&workspace.files[index], Place::root(index, 0));
        let value = workspace.get(&place);
        let is_named_so = file.path.to_string_lossy().rsplit('/').take(2).any(|part| part.contains("values"));
        let could_be = file.under.is_some()
            && file.parent.is_none()
            && file.count() == 1
            && value.is_object()
            && value.get("apiVersion").is_none();
        if could_be && (is_named_so || mapped.contains(&index)) && !is_kustomization(&file.path) {
            objects.push(Object::new(place, value));
            found.push(values_file(workspace, objects, index));
        } else if is_kustomization(&file.path) && file.under.is_some() {
            for (position, chart) in
                list(&value["helmCharts"]).iter().enumerate().filter(|(_, chart)| chart["valuesInline"].is_object())
            {
                objects.push(Object::new(place.at(&format!("/helmCharts/{position}")), chart));
                let (name, namespace) = (text(&chart["name"]), text(&chart["namespace"]).or(text(&value["namespace"])));
                let release = text(&chart["releaseName"]).or(name.clone());
                found.push(Values {
                    namespace,
                    ..Values::new(workspace, objects, objects.len() - 1, Path::dotted("valuesInline"), release, name)
                });
            }
        }
    }
    found
}

impl Values {
    fn new(
        workspace: &Workspace,
        objects: &[Object],
        object: usize,
        root: Path,
        release: Option<String>,
        chart: Option<String>,
    ) -> Self {
        let value = objects[object].value(workspace);
        let values = root.of(&value);
        let chart = chart.map(|chart| chart.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned());
        let joined = release.iter().flat_map(|release| {
            text(&values["nameOverride"]).or(chart.clone()).map(|name| format!("{release}-{name}"))
        });
        let prefixes = text(&values["fullnameOverride"])
            .into_iter()
            .chain(release.clone())
            .chain(joined)
            .filter(|prefix| !prefix.is_empty())
            .collect();
        let mut blocks = Vec::new();
        find_blocks(values, &mut Path::default(), &mut blocks);
        Self {
            object,
            root,
            release,
            namespace: None,
            prefixes,
            chart,
            defaults: Defaults::Unknown,
            has_variants: false,
            blocks,
        }
    }

    /// Whether `block` is plainly this container's. `is_main` says that it is the workload's only or main one.
    pub fn describes(&self, values: &Value, block: &Path, workload: &str, container: &str, is_main: bool) -> bool {
        let squash = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let is_filler = |key: &String| {
            ["controllers", "containers", "initcontainers", "main", "deployment", "statefulset"].contains(&key.as_str())
        };
        let keys: Vec<String> = block
            .parent()
            .to_string()
            .split('.')
            .filter(|key| !key.is_empty())
            .map(squash)
            .filter(|key| !is_filler(key))
            .collect();
        let own_name = text(&block.parent().of(values)["name"]).filter(|_| keys.len() == 1).map(|name| squash(&name));
        let after = |prefix: &String| {
            workload.strip_prefix(prefix.as_str()).filter(|rest| rest.is_empty() || rest.starts_with('-')).map(squash)
        };
        let mut components: Vec<String> = self.prefixes.iter().filter_map(after).collect();
        if self.release.is_none() {
            // The release's name is not known here: it may be anything before the chart's, or play no part.
            let after_chart = self
                .chart
                .iter()
                .filter_map(|chart| workload.rsplit_once(&format!("-{chart}")).map(|(_, rest)| rest))
                .filter(|rest| rest.is_empty() || rest.starts_with('-'));
            components.extend(after_chart.map(squash).chain([squash(workload)]));
        }
        let container = squash(container);
        components.iter().any(|component| match &keys[..] {
            [] => component.is_empty() && is_main,
            [key] if component.is_empty() => *key == container || (*key == squash(workload) && is_main),
            [key] => (key == component || own_name.as_ref() == Some(component)) && is_main,
            [first, second] => {
                (first == component || (component.is_empty() && *first == squash(workload))) && *second == container
            }
            _ => false,
        })
    }
}

/// A `resources` key that holds requests and limits, or nothing yet.
fn find_blocks(value: &Value, path: &mut Path, blocks: &mut Vec<Path>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        path.0.push(Step::Key(key.clone()));
        let is_block = inner
            .as_object()
            .is_some_and(|block| block.keys().all(|key| ["requests", "limits", "claims"].contains(&key.as_str())));
        let is_volume = !inner["requests"]["storage"].is_null();
        if key == "resources" && (is_block || inner.is_null()) && !is_volume {
            blocks.push(path.clone());
        } else {
            find_blocks(inner, path, blocks);
        }
        path.0.pop();
    }
}

fn flux(workspace: &Workspace, objects: &[Object], index: usize) -> Values {
    let (object, value) = (&objects[index], objects[index].value(workspace));
    let (spec, target) = (&value["spec"], text(&value["spec"]["targetNamespace"]));
    let name = text(&spec["releaseName"])
        .unwrap_or_else(|| target.iter().chain([&object.name]).cloned().collect::<Vec<_>>().join("-"));
    let chart = text(&spec["chart"]["spec"]["chart"]).or(text(&spec["chartRef"]["name"]));
    let values = Values::new(workspace, objects, index, Path::dotted("spec.values"), Some(name), chart);
    Values { namespace: target.or(object.namespace.clone()), release: Some(object.name.clone()), ..values }
}

fn argo(workspace: &Workspace, objects: &mut Vec<Object>, index: usize) -> Vec<Values> {
    let (application, value) = (objects[index].clone(), objects[index].value(workspace).into_owned());
    let several = (0..list(&value["spec"]["sources"]).len())
        .map(|position| Path::dotted("spec.sources").then(Step::Index(position)));
    let mut found = Vec::new();
    for path in several.chain([Path::dotted("spec.source")]) {
        let (source, helm) = (path.of(&value), &path.of(&value)["helm"]);
        if !helm.is_object() && !source["chart"].is_string() {
            continue;
        }
        // `valuesObject` replaces `values` when both are there.
        let string = workspace
            .inside(&application.layers[0].place.at(&path.join("helm.values").pointer(&value)))
            .filter(|_| !helm["valuesObject"].is_object());
        let (mut object, mut root) = (application.clone(), path.join("helm.valuesObject"));
        if let Some(file) = string {
            (object, root) = (Object::new(Place::root(file, 0), &Value::Null), Path::default());
            let is_editable = application.layers.len() == 1
                && application.owns(workspace, &application.layers[0])
                && workspace.files[file].refusal.is_none();
            object.opaque = (!is_editable).then(|| {
                "its values are a string that is patched, shared or does not parse: move them to valuesObject"
                    .to_owned()
            });
        }
        if list(&helm["parameters"]).iter().any(|parameter| word(&parameter["name"]).contains("resources.")) {
            object.opaque =
                Some("helm.parameters set resources, and beat any values: move them to valuesObject".to_owned());
        }
        objects.push(object);
        let name = text(&helm["releaseName"]).unwrap_or(application.name.clone());
        let values = Values::new(
            workspace,
            objects,
            objects.len() - 1,
            root,
            Some(name),
            text(&source["chart"]).or(text(&source["path"])),
        );
        found.push(Values {
            namespace: text(&value["spec"]["destination"]["namespace"]),
            release: Some(application.name.clone()),
            ..values
        });
    }
    found
}

fn values_file(workspace: &mut Workspace, objects: &[Object], file: usize) -> Values {
    let path = workspace.files[file].path.clone();
    let chart_folder = path.ancestors().skip(1).take(2).find(|folder| folder.join("Chart.yaml").is_file());
    let chart = chart_folder
        .and_then(|folder| workspace.load(&folder.join("Chart.yaml")))
        .and_then(|chart| text(&workspace.get(&Place::root(chart, 0))["name"]));
    let own = chart_folder.and_then(|folder| workspace.load(&folder.join("values.yaml")));
    // With no chart beside it, `podinfo-values.yaml`, or `values.yaml` in `podinfo/`, is taken to be podinfo's.
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let named = stem
        .split_once("values")
        .map(|(name, _)| name.trim_end_matches(['-', '.', '_']).to_owned())
        .filter(|name| !name.is_empty());
    let name =
        chart.or(named).or(path.parent().and_then(|folder| Some(folder.file_name()?.to_string_lossy().into_owned())));
    let mut values = Values::new(workspace, objects, objects.len() - 1, Path::default(), None, name.clone());
    values.prefixes.extend(name);
    match (own, chart_folder) {
        (Some(own), Some(folder)) if own == file => {
            values.defaults = Defaults::None;
            let siblings = std::fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name().to_string_lossy().into_owned());
            values.has_variants =
                siblings.filter(|name| name.contains("values") && !name.ends_with(".json")).count() > 1;
        }
        (Some(own), _) => {
            // These values can set a block that so far only the chart's own have.
            let defaults = Place::root(own, 0);
            find_blocks(workspace.get(&defaults), &mut Path::default(), &mut values.blocks);
            values.blocks = Vec::from_iter(indexmap::IndexSet::<Path>::from_iter(values.blocks));
            values.defaults = Defaults::At(defaults);
        }
        _ => {}
    }
    values
}
