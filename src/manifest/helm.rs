//! Helm values, wherever they live: a chart, a values file, a Flux HelmRelease or an Argo CD Application.

use std::collections::{HashMap, HashSet};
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
    pub blocks: Vec<Block>,
    /// Top-level keys that are a subchart's values, with that chart's defaults under them.
    pub subcharts: Vec<String>,
    /// An object for each top-level key of a values file, so that an edit does not copy the whole of it.
    pub parts: HashMap<String, usize>,
}

#[derive(Clone)]
pub struct Block {
    pub path: Path,
    /// What the keys above it call the component and the container, as [`squash`] spells them.
    pub names: Vec<String>,
    /// The `name` beside it.
    pub own_name: Option<String>,
}

/// `cartService`, `cart-service` and `cart_service` are one name.
pub fn squash(name: &str) -> String {
    name.to_lowercase().replace(['-', '_'], "")
}

/// Finds all values. Those that are no Kubernetes object are added to `objects`.
pub fn all(
    workspace: &mut Workspace,
    objects: &mut Vec<Object>,
    mappings: &[Mapping],
) -> Vec<Values> {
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
    let mapped: HashSet<usize> = mappings
        .iter()
        .filter_map(|mapping| workspace.load(&mapping.file))
        .collect();
    for index in 0..workspace.files.len() {
        let (file, place) = (&workspace.files[index], Place::root(index, 0));
        let value = workspace.get(&place);
        let is_named_so = file
            .path
            .to_string_lossy()
            .rsplit('/')
            .take(2)
            .any(|part| part.contains("values"));
        let could_be = file.under.is_some()
            && file.parent.is_none()
            && file.count() == 1
            && value.is_object()
            && value.get("apiVersion").is_none();
        // A subchart is vendored, and its parent's values beat its own.
        let is_subchart = || {
            file.path.ancestors().nth(2).is_some_and(|folder| {
                folder.ends_with("charts") && folder.with_file_name("Chart.yaml").is_file()
            })
        };
        if could_be
            && ((is_named_so && !is_subchart()) || mapped.contains(&index))
            && !is_kustomization(&file.path)
        {
            objects.push(Object::new(place, value));
            found.push(values_file(workspace, objects, index));
        } else if is_kustomization(&file.path) && file.under.is_some() {
            for (position, chart) in list(&value["helmCharts"])
                .iter()
                .enumerate()
                .filter(|(_, chart)| chart["valuesInline"].is_object())
            {
                objects.push(Object::new(
                    place.at(&format!("/helmCharts/{position}")),
                    chart,
                ));
                let (name, namespace) = (
                    text(&chart["name"]),
                    text(&chart["namespace"]).or(text(&value["namespace"])),
                );
                let release = text(&chart["releaseName"]).or(name.clone());
                found.push(Values {
                    namespace,
                    ..Values::new(
                        workspace,
                        objects,
                        objects.len() - 1,
                        Path::dotted("valuesInline"),
                        release,
                        name,
                    )
                });
            }
        }
    }
    link_local_charts(workspace, objects, &mut found);
    found
}

/// A release of a chart in the tree builds on that chart's values, which are then not any one workload's.
fn link_local_charts(workspace: &Workspace, objects: &[Object], all: &mut [Values]) {
    let mut charts: HashMap<String, Vec<(usize, bool)>> = HashMap::new();
    for (index, values) in all
        .iter()
        .enumerate()
        .filter(|(_, values)| values.defaults == Defaults::None)
    {
        charts
            .entry(values.chart.clone().unwrap_or_default())
            .or_default()
            .push((index, values.has_variants));
    }
    for release in 0..all.len() {
        let own = all[release]
            .chart
            .as_ref()
            .filter(|_| all[release].release.is_some())
            .and_then(|chart| charts.get(chart));
        let Some(&[(chart, has_other_files)]) = own.map(Vec::as_slice) else {
            continue;
        };
        all[chart].has_variants = true;
        // Which of several values files a release takes is not followed.
        if !has_other_files {
            let (defaults, subcharts) = (
                objects[all[chart].object].layers[0].place.clone(),
                all[chart].subcharts.clone(),
            );
            all[release].build_on(workspace, defaults);
            all[release].subcharts = subcharts;
        }
    }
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
        let chart = chart.map(|chart| {
            chart
                .trim_end_matches('/')
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_owned()
        });
        let joined = release.iter().flat_map(|release| {
            text(&values["nameOverride"])
                .or(chart.clone())
                .map(|name| format!("{release}-{name}"))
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
            subcharts: Vec::new(),
            parts: HashMap::new(),
        }
    }

    /// Takes a chart's own values as the defaults. These can then set a block that so far only those have.
    fn build_on(&mut self, workspace: &Workspace, defaults: Place) {
        let (known, mut inherited) = (
            HashSet::<Path>::from_iter(self.blocks.iter().map(|block| block.path.clone())),
            Vec::new(),
        );
        find_blocks(
            workspace.get(&defaults),
            &mut Path::default(),
            &mut inherited,
        );
        self.blocks.extend(
            inherited
                .into_iter()
                .filter(|block| !known.contains(&block.path)),
        );
        self.defaults = Defaults::At(defaults);
    }

    /// What the workload's name says beyond the release's or the chart's, and whether that reading is a guess.
    pub fn components(&self, workload: &str) -> Vec<(String, bool)> {
        let is_rest = |rest: &&str| rest.is_empty() || rest.starts_with('-');
        let after = self
            .prefixes
            .iter()
            .filter_map(|prefix| workload.strip_prefix(prefix.as_str()))
            .filter(is_rest);
        let mut components: Vec<(String, bool)> = after.map(|rest| (squash(rest), false)).collect();
        if self.release.is_none() {
            // The release's name is not known here: it may be anything before the chart's, or play no part.
            let after_chart = self
                .chart
                .iter()
                .filter_map(|chart| Some(workload.rsplit_once(&format!("-{chart}"))?.1));
            components.extend(
                after_chart
                    .filter(is_rest)
                    .map(|rest| (squash(rest), true))
                    .chain([(squash(workload), false)]),
            );
        }
        components
    }
}

impl Block {
    /// Whether it is plainly this container's. All names are squashed; `is_main` says that it is the only or main one.
    pub fn describes(
        &self,
        component: &str,
        workload: &str,
        container: &str,
        is_main: bool,
    ) -> bool {
        match &self.names[..] {
            [] => component.is_empty() && is_main,
            [key] if component.is_empty() => key == container || (key == workload && is_main),
            [key] => (key == component || self.own_name.as_deref() == Some(component)) && is_main,
            [first, second] => {
                (first == component || (component.is_empty() && first == workload))
                    && second == container
            }
            _ => false,
        }
    }
}

/// A `resources` key that holds requests and limits, or nothing yet.
fn find_blocks(value: &Value, path: &mut Path, blocks: &mut Vec<Block>) {
    const FILLERS: [&str; 6] = [
        "controllers",
        "containers",
        "initcontainers",
        "main",
        "deployment",
        "statefulset",
    ];
    for (key, inner) in value.as_object().into_iter().flatten() {
        path.0.push(Step::Key(key.clone()));
        let is_block = inner.as_object().is_some_and(|block| {
            block
                .keys()
                .all(|key| ["requests", "limits", "claims"].contains(&key.as_str()))
        });
        let is_volume = !inner["requests"]["storage"].is_null();
        if key == "resources" && (is_block || inner.is_null()) && !is_volume {
            let above = path.parent().to_string();
            let names = above
                .split('.')
                .map(squash)
                .filter(|key| !key.is_empty() && !FILLERS.contains(&key.as_str()))
                .collect();
            blocks.push(Block {
                path: path.clone(),
                names,
                own_name: text(&value["name"]).map(|name| squash(&name)),
            });
        } else {
            find_blocks(inner, path, blocks);
        }
        path.0.pop();
    }
}

fn flux(workspace: &Workspace, objects: &mut [Object], index: usize) -> Values {
    let rendering = objects[index].value(workspace)["spec"]["postRenderers"].to_string();
    if rendering.contains("requests") || rendering.contains("limits") {
        objects[index].opaque = Some(
            "its postRenderers set resources, and beat any values: edit it by hand".to_owned(),
        );
    }
    let (object, value) = (&objects[index], objects[index].value(workspace));
    let (spec, target) = (&value["spec"], text(&value["spec"]["targetNamespace"]));
    let name = text(&spec["releaseName"]).unwrap_or_else(|| {
        target
            .iter()
            .chain([&object.name])
            .cloned()
            .collect::<Vec<_>>()
            .join("-")
    });
    let chart = text(&spec["chart"]["spec"]["chart"]).or(text(&spec["chartRef"]["name"]));
    let values = Values::new(
        workspace,
        objects,
        index,
        Path::dotted("spec.values"),
        Some(name),
        chart,
    );
    Values {
        namespace: target.or(object.namespace.clone()),
        release: Some(object.name.clone()),
        ..values
    }
}

fn argo(workspace: &Workspace, objects: &mut Vec<Object>, index: usize) -> Vec<Values> {
    let (application, value) = (
        objects[index].clone(),
        objects[index].value(workspace).into_owned(),
    );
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
            .inside(
                &application.layers[0]
                    .place
                    .at(&path.join("helm.values").pointer(&value)),
            )
            .filter(|_| !helm["valuesObject"].is_object());
        let (mut object, mut root) = (application.clone(), path.join("helm.valuesObject"));
        if let Some(file) = string {
            (object, root) = (
                Object::new(Place::root(file, 0), &Value::Null),
                Path::default(),
            );
            let is_editable = application.layers.len() == 1
                && application.owns(workspace, &application.layers[0])
                && workspace.files[file].refusal.is_none();
            object.opaque = (!is_editable).then(|| {
                "its values are a string that is patched, shared or does not parse: move them to valuesObject"
                    .to_owned()
            });
        }
        if list(&helm["parameters"])
            .iter()
            .any(|parameter| word(&parameter["name"]).contains("resources."))
        {
            object.opaque = Some(
                "helm.parameters set resources, and beat any values: move them to valuesObject"
                    .to_owned(),
            );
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

fn values_file(workspace: &mut Workspace, objects: &mut Vec<Object>, file: usize) -> Values {
    let path = workspace.files[file].path.clone();
    let chart_folder = path
        .ancestors()
        .skip(1)
        .take(2)
        .find(|folder| folder.join("Chart.yaml").is_file());
    let manifest = chart_folder.and_then(|folder| workspace.load(&folder.join("Chart.yaml")));
    let manifest = manifest.map_or_default(|file| workspace.get(&Place::root(file, 0)).clone());
    let chart = text(&manifest["name"]);
    let own = chart_folder.and_then(|folder| workspace.load(&folder.join("values.yaml")));
    // With no chart beside it, `podinfo-values.yaml`, or `values.yaml` in `podinfo/`, is taken to be podinfo's.
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let named = stem
        .split_once("values")
        .map(|(name, _)| name.trim_end_matches(['-', '.', '_']).to_owned())
        .filter(|name| !name.is_empty());
    let name = chart.or(named).or(path
        .parent()
        .and_then(|folder| Some(folder.file_name()?.to_string_lossy().into_owned())));
    let mut values = Values::new(
        workspace,
        objects,
        objects.len() - 1,
        Path::default(),
        None,
        name.clone(),
    );
    values.prefixes.extend(name);
    values.subcharts = list(&manifest["dependencies"])
        .iter()
        .filter_map(|own| text(&own["alias"]).or(text(&own["name"])))
        .collect();
    let root = Place::root(file, 0);
    for (key, part) in workspace
        .get(&root)
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, part)| part.is_object())
    {
        values.parts.insert(key.clone(), objects.len());
        objects.push(Object {
            opaque: objects[values.object].opaque.clone(),
            ..Object::new(
                root.at(&Path::default().key(key).pointer(part)),
                &Value::Null,
            )
        });
    }
    match (own, chart_folder) {
        (Some(own), Some(folder)) if own == file => {
            values.defaults = Defaults::None;
            let siblings = std::fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name().to_string_lossy().into_owned());
            values.has_variants = siblings
                .filter(|name| name.contains("values") && !name.ends_with(".json"))
                .count()
                > 1;
        }
        (Some(own), _) => values.build_on(workspace, Place::root(own, 0)),
        _ => {}
    }
    values
}
