//! Follows kustomizations, to know each object's final name and every patch that reaches it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::object::{Form, Layer, Object, Stage};
use super::workspace::{Place, Workspace, is_kustomization, walk};
use super::yaml::Refusal;
use crate::model::json::{list, pairs, text, word};

const MAX_DEPTH: usize = 32;
/// Overlays that include each other several times over multiply objects without bound.
const MAX_BUILDS: usize = 200_000;

struct Builder<'a> {
    workspace: &'a mut Workspace,
    /// Files that a kustomization uses, and that are therefore not deployed alone.
    used: HashSet<usize>,
    builds: HashMap<usize, usize>,
    budget: usize,
}

/// Every object that the workspace's files deploy.
pub fn objects(workspace: &mut Workspace) -> Vec<Object> {
    let given = workspace.files.len();
    let (roots, sees_all_overlays) = roots(workspace);
    let mut builder = Builder {
        workspace,
        used: HashSet::new(),
        builds: HashMap::new(),
        budget: MAX_BUILDS,
    };
    let mut objects: Vec<Object> = roots
        .into_iter()
        .flat_map(|root| builder.build(root, Vec::new(), 0))
        .collect();
    let Builder {
        workspace,
        used,
        builds,
        ..
    } = builder;

    let mut users: HashMap<Place, usize> = HashMap::new();
    objects
        .iter()
        .flat_map(|object| &object.layers)
        .for_each(|layer| *users.entry(layer.place.clone()).or_default() += 1);
    for object in &mut objects {
        let under = |file: usize| workspace.files[file].under;
        let top = object.stages.last().and_then(|stage| under(stage.file));
        // Given a base and one overlay by name, outside a repository, there may be other overlays unseen.
        let may_have_other_users = |file| !sees_all_overlays && under(file) != top;
        object.layers.iter_mut().for_each(|layer| {
            layer.shared = users[&layer.place] > 1 || may_have_other_users(layer.place.file)
        });
        object.stages.iter_mut().for_each(|stage| {
            stage.shared = builds[&stage.file] > 1 || may_have_other_users(stage.file)
        });
    }
    let is_given = |file: usize| workspace.files[file].under.is_some();
    // Overlays outside the given paths count as users, and stand in only where no given one deploys the object.
    let deployed: HashSet<Place> = objects
        .iter()
        .filter(|object| {
            object
                .stages
                .last()
                .is_some_and(|stage| is_given(stage.file))
        })
        .map(|object| object.layers[0].place.clone())
        .collect();
    objects.retain(|object| {
        let is_own = object
            .stages
            .last()
            .is_some_and(|stage| is_given(stage.file));
        is_own
            || (!deployed.contains(&object.layers[0].place)
                && object.layers.iter().any(|layer| is_given(layer.place.file)))
    });
    let alone = (0..given).filter(|file| {
        !used.contains(file)
            && workspace.files[*file].parent.is_none()
            && !is_kustomization(&workspace.files[*file].path)
    });
    objects.extend(alone.flat_map(|file| Object::all_in(workspace, file)));
    mark_deployed_twice(workspace, &mut objects);
    objects
}

/// Flux and Argo CD can deploy one folder to several namespaces, and an edit for one would reach them all.
fn mark_deployed_twice(workspace: &Workspace, objects: &mut [Object]) {
    let mut namespaces: HashMap<PathBuf, HashSet<String>> = HashMap::new();
    for object in objects
        .iter()
        .filter(|object| matches!(object.kind.as_str(), "Kustomization" | "Application"))
    {
        let spec = &object.value(workspace)["spec"];
        let path = text(&spec["path"]).or(text(&spec["source"]["path"]));
        if let Some((path, namespace)) =
            path.zip(text(&spec["targetNamespace"]).or(text(&spec["destination"]["namespace"])))
        {
            namespaces
                .entry(path.trim_start_matches("./").into())
                .or_default()
                .insert(namespace);
        }
    }
    namespaces.retain(|path, namespaces| namespaces.len() > 1 && path.file_name().is_some());
    for object in objects.iter_mut().filter(|_| !namespaces.is_empty()) {
        let home = folder(
            workspace,
            object
                .stages
                .last()
                .map_or(object.layers[0].place.file, |stage| stage.file),
        );
        let mut parts = home.components();
        let mut endings = std::iter::from_fn(|| parts.next().map(|_| parts.as_path().to_owned()));
        if endings.any(|ending| namespaces.contains_key(&ending)) {
            object.opaque = Some(
                "Flux or Argo CD deploys its folder to several namespaces: give each an overlay"
                    .to_owned(),
            );
        }
    }
}

/// The kustomizations that no other includes, anywhere in the repository, if they reach a given file.
fn roots(workspace: &mut Workspace) -> (Vec<usize>, bool) {
    let repositories: Vec<Option<PathBuf>> = workspace
        .roots
        .iter()
        .map(|root| {
            root.ancestors()
                .find(|folder| folder.join(".git").exists())
                .map(Path::to_owned)
        })
        .collect();
    for repository in repositories
        .iter()
        .flatten()
        .collect::<indexmap::IndexSet<_>>()
    {
        if workspace.root_of(repository).is_none() {
            walk(repository)
                .flatten()
                .filter(|path| is_kustomization(path))
                .for_each(|path| _ = workspace.load(&path));
        }
    }
    let (mut includers, mut reaching, mut all) =
        (HashMap::<usize, Vec<usize>>::new(), Vec::new(), Vec::new());
    let mut file = 0;
    while file < workspace.files.len() {
        if is_kustomization(&workspace.files[file].path) && workspace.files[file].parent.is_none() {
            let (own, folder) = (
                workspace.get(&Place::root(file, 0)).clone(),
                folder(workspace, file),
            );
            let patches = list(&own["patches"])
                .iter()
                .chain(list(&own["patchesJson6902"]))
                .map(|patch| &patch["path"])
                .chain(list(&own["patchesStrategicMerge"]));
            let entries = ["resources", "bases", "components"]
                .into_iter()
                .flat_map(|key| list(&own[key]))
                .chain(patches);
            let paths: Vec<PathBuf> = entries
                .filter_map(|entry| folder.join(entry.as_str()?).canonicalize().ok())
                .collect();
            if workspace.files[file].under.is_some()
                || paths.iter().any(|path| workspace.root_of(path).is_some())
            {
                reaching.push(file);
            }
            paths
                .iter()
                .filter_map(|path| kustomization_in(workspace, path))
                .for_each(|included| includers.entry(included).or_default().push(file));
            all.extend((own["kind"] != "Component").then_some(file));
        }
        file += 1;
    }
    let mut reached: HashSet<usize> = reaching.iter().copied().collect();
    while let Some(file) = reaching.pop() {
        reaching.extend(
            includers
                .get(&file)
                .into_iter()
                .flatten()
                .filter(|includer| reached.insert(**includer)),
        );
    }
    all.retain(|file| reached.contains(file) && !includers.contains_key(file));
    (all, repositories.iter().all(Option::is_some))
}

fn folder(workspace: &Workspace, file: usize) -> PathBuf {
    workspace.files[file].path.with_file_name("")
}

fn kustomization_in(workspace: &mut Workspace, folder: &Path) -> Option<usize> {
    folder.is_dir().then(|| {
        ["kustomization.yaml", "kustomization.yml", "Kustomization"]
            .iter()
            .find_map(|name| workspace.load(&folder.join(name)))
    })?
}

impl Builder<'_> {
    /// A component gets the `objects` of the kustomization that includes it.
    fn build(&mut self, file: usize, mut objects: Vec<Object>, depth: usize) -> Vec<Object> {
        *self.builds.entry(file).or_default() += 1;
        self.budget = self.budget.saturating_sub(1);
        if depth > MAX_DEPTH || self.budget == 0 {
            let reason = format!(
                "it is included more than {MAX_DEPTH} levels deep, or after {MAX_BUILDS} other inclusions: look for a cycle"
            );
            self.workspace.files[file].refusal = Some(Refusal { line: 1, reason });
            return objects;
        }
        let (own, folder) = (
            self.workspace.get(&Place::root(file, 0)).clone(),
            folder(self.workspace, file),
        );
        let mut has_unseen = !list(&own["helmCharts"]).is_empty();
        for entry in list(&own["resources"]).iter().chain(list(&own["bases"])) {
            let path = folder.join(word(entry));
            if let Some(included) = self.workspace.load(&path) {
                self.used.insert(included);
                objects.extend(Object::all_in(self.workspace, included));
            } else if let Some(base) = kustomization_in(self.workspace, &path) {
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
        let mut answers_to: HashMap<(String, String), usize> = HashMap::new();
        for object in &objects {
            HashSet::from([&object.name, &object.original_name])
                .into_iter()
                .for_each(|name| {
                    *answers_to
                        .entry((object.kind.clone(), name.clone()))
                        .or_default() += 1
                });
        }
        let is_overlay = [
            "namespace",
            "namePrefix",
            "nameSuffix",
            "images",
            "replicas",
        ]
        .iter()
        .any(|key| own.get(key).is_some());
        for object in &mut objects {
            let name = Some(object.name.clone())
                .filter(|name| answers_to[&(object.kind.clone(), name.clone())] == 1);
            object.stages.push(Stage {
                file,
                name,
                is_overlay,
                shared: false,
            });
        }
        for key in ["patchesStrategicMerge", "patches", "patchesJson6902"] {
            for (index, entry) in list(&own[key]).iter().enumerate() {
                let place = Place::root(file, 0).at(&format!("/{key}/{index}"));
                let inline = self
                    .workspace
                    .inside(&place)
                    .or(self.workspace.inside(&place.at("/patch")));
                let patch = inline.or_else(|| {
                    self.workspace
                        .load(&folder.join(entry.as_str().or(entry["path"].as_str())?))
                });
                self.patch(&mut objects, file, patch, &entry["target"], has_unseen);
            }
        }
        objects.iter_mut().for_each(|object| rename(object, &own));
        self.mark_opaque(&mut objects, &own, &folder);
        objects
    }

    fn patch(
        &mut self,
        objects: &mut Vec<Object>,
        kustomization: usize,
        patch: Option<usize>,
        target: &Value,
        has_unseen: bool,
    ) {
        self.used.extend(patch);
        let Some(patch) = patch.filter(|patch| self.workspace.files[*patch].refusal.is_none())
        else {
            let name = patch.map_or_else(
                || format!("in {}", self.workspace.name(kustomization)),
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
                if content.is_null() || !selector.matches(object) {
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
                    file: kustomization,
                    name: Some(object.name.clone()),
                    is_overlay: true,
                    shared: false,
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
    object.namespace = text(&kustomization["namespace"]).or(object.namespace.take());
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

/// A patch's `target`.
struct Selector<'a> {
    /// For the group, kind, name, namespace and version.
    patterns: [Option<Pattern>; 5],
    target: &'a Value,
    /// A patch that names itself reaches an object by any name that it has had.
    is_own_identity: bool,
}

enum Pattern {
    Exact(String),
    Regex(Regex),
}

impl<'a> Selector<'a> {
    fn new(target: &'a Value, is_own_identity: bool) -> Self {
        let pattern = |key: &str| {
            let pattern = text(&target[key])
                .filter(|pattern| !pattern.is_empty())?
                .replace(r"\-", "-");
            let is_plain = pattern
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
            let regex = (!is_plain)
                .then(|| Regex::new(&format!("^(?:{pattern})$")).ok())
                .flatten();
            Some(regex.map_or(Pattern::Exact(pattern), Pattern::Regex))
        };
        Self {
            patterns: ["group", "kind", "name", "namespace", "version"].map(pattern),
            target,
            is_own_identity,
        }
    }

    fn matches(&self, object: &Object) -> bool {
        let fits = |index: usize, value: &str| match &self.patterns[index] {
            None => true,
            Some(Pattern::Exact(exact)) => exact == value,
            Some(Pattern::Regex(regex)) => regex.is_match(value),
        };
        let unset = object.original_namespace.is_none().then_some("default");
        fits(1, &object.kind)
            && (fits(2, &object.name)
                || fits(2, &object.original_name)
                || object.stages.iter().any(|stage| {
                    self.is_own_identity && stage.name.as_ref().is_some_and(|name| fits(2, name))
                }))
            && fits(4, object.api_version.rsplit('/').next().unwrap_or_default())
            && fits(
                0,
                object
                    .api_version
                    .split_once('/')
                    .map_or_default(|(group, _)| group),
            )
            && object
                .namespace
                .iter()
                .chain(&object.original_namespace)
                .map(String::as_str)
                .chain(unset)
                .any(|namespace| fits(3, namespace))
            && selects(word(&self.target["annotationSelector"]), |key| {
                object.annotations.get(key).map(String::as_str)
            })
            && selects(word(&self.target["labelSelector"]), |key| {
                object.labels.get(key).map(String::as_str)
            })
    }
}

/// Evaluates a label selector such as `tier=web,env in (a,b),!canary`.
fn selects<'a>(selector: &str, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    static TERM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(!?)\s*([\w./-]+)\s*(?:(!=|==?)\s*([\w.-]*)|\s(in|notin)\s*\(([^)]*)\))?")
            .expect("the pattern is valid")
    });
    TERM.captures_iter(selector).all(|term| {
        let (value, part) = (label(&term[2]), |index| {
            term.get(index).map(|part| part.as_str())
        });
        let negated = &term[1] == "!" || part(3) == Some("!=") || part(5) == Some("notin");
        negated
            != value.is_some_and(|value| {
                part(4)
                    .or(part(6))
                    .is_none_or(|wanted| wanted.split(',').any(|wanted| wanted.trim() == value))
            })
    })
}
