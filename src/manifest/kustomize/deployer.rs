//! Flux Kustomizations and Argo CD Applications: each is one more kustomization, above the folder that it deploys.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::application_set;
use super::build::{Builder, kustomization_in};
use crate::manifest::object::Object;
use crate::manifest::path::Path as Keys;
use crate::manifest::variables::{self, Variable, Variables};
use crate::manifest::workspace::{Place, Workspace, is_manifest, repository};
use crate::model::json::{list, pairs, text, word};

/// Text that a file of Flux or Argo CD has.
pub const SIGNS: [&str; 2] = [".toolkit.fluxcd.io/", "argoproj.io/"];
const ARTIFACT_GENERATOR: &str = "ArtifactGenerator";

/// A folder, and what is done to it on its way to the cluster.
struct Deployment {
    folder: PathBuf,
    is_recursive: bool,
    /// The mapping that has its `patches`.
    place: Place,
    /// As a kustomization spells them.
    settings: Value,
    /// For objects that name none.
    default_namespace: Option<String>,
}

struct Follower<'a, 'b> {
    builder: &'a mut Builder<'b>,
    /// Git repositories, artifacts and ConfigMaps, as far as they are known before anything is followed.
    sources: Vec<Object>,
    followed: HashSet<Place>,
    deployed: Vec<Object>,
}

pub fn is_application(object: &Object) -> bool {
    object.kind == "Application" && object.api_version.starts_with("argoproj.io/")
}

fn is_deployer(object: &Object) -> bool {
    is_application(object)
        || (object.kind == "ApplicationSet" && object.api_version.starts_with("argoproj.io/"))
        || (object.kind == "Kustomization"
            && !object.api_version.starts_with("kustomize.config.k8s.io/"))
}

/// Each of an Application's sources, with the way to it.
pub fn sources_of(application: &Value) -> Vec<(Keys, &Value)> {
    let several = (0..list(&application["spec"]["sources"]).len())
        .map(|index| Keys::dotted(&format!("spec.sources.{index}")));
    let mut paths: Vec<Keys> = several.collect();
    // Argo CD ignores `source` where there are `sources`.
    paths.extend(paths.is_empty().then(|| Keys::dotted("spec.source")));
    paths
        .into_iter()
        .map(|path| (path.clone(), path.of(application)))
        .collect()
}

/// What `path`, from the top of a repository at `url`, is on disk, seen from a file in that repository.
pub fn in_repository(from: &Path, url: Option<&str>, path: &str) -> Option<PathBuf> {
    let path = path.trim_start_matches("./").trim_matches('/');
    let top = repository(from);
    let remotes = top.and_then(|top| std::fs::read_to_string(top.join(".git/config")).ok());
    let name = url.and_then(|url| {
        url.trim_end_matches('/')
            .trim_suffix(".git")
            .rsplit(['/', ':'])
            .next()
    });
    let is_this_repository = match (remotes.filter(|text| text.contains("[remote ")), name) {
        (Some(remotes), Some(name)) => Some(
            remotes
                .to_lowercase()
                .contains(&format!("/{}", name.to_lowercase())),
        ),
        _ => None,
    };
    if ["", "."].contains(&path) {
        // Every repository has a top folder, so its being here says nothing.
        return top
            .filter(|_| is_this_repository.unwrap_or(url.is_none()))
            .map(Path::to_owned);
    }
    let folders = top.into_iter().chain(from.ancestors().skip(1));
    let mut folders = folders.filter(|folder| {
        top.is_none_or(|top| folder.starts_with(top)) && folder.parent().is_some()
    });
    folders
        .find_map(|folder| folder.join(path).canonicalize().ok())
        .filter(|_| is_this_repository != Some(false))
}

/// Puts what each deployer makes of its folder in place of that folder's plain build.
pub(super) fn follow(builder: &mut Builder, mut plain: Vec<Object>) -> Vec<Object> {
    let deployers: Vec<&Object> = plain.iter().filter(|object| is_deployer(object)).collect();
    if deployers.is_empty() {
        return plain;
    }
    let is_source = |object: &&Object| {
        ["GitRepository", ARTIFACT_GENERATOR, "ConfigMap"].contains(&object.kind.as_str())
    };
    let sources = plain.iter().filter(is_source).cloned().collect();
    let mut follower = Follower {
        builder,
        sources,
        followed: HashSet::new(),
        deployed: Vec::new(),
    };

    // A deployer that another deploys gets its patches and variables from that one, so it waits.
    let mut deployed_by: HashMap<PathBuf, Vec<&Place>> = HashMap::new();
    for deployer in &deployers {
        for deployment in follower.deployments(deployer) {
            deployed_by
                .entry(deployment.folder)
                .or_default()
                .push(&deployer.layers[0].place);
        }
    }
    let (nested, top): (Vec<&Object>, Vec<&Object>) = deployers.iter().partition(|deployer| {
        let folders = follower.builder.workspace.files[top_file(deployer)]
            .path
            .ancestors();
        folders
            .filter_map(|folder| deployed_by.get(folder))
            .flatten()
            .any(|place| **place != deployer.layers[0].place)
    });
    for deployer in top {
        follower.deploy(deployer, &mut Vec::new());
    }
    for deployer in nested {
        if !follower.followed.contains(&deployer.layers[0].place) {
            follower.deploy(deployer, &mut Vec::new());
        }
    }
    let mut deployed = follower.deployed;
    plain.retain(|object| !builder.used.contains(&top_file(object)));
    plain.append(&mut deployed);
    plain
}

fn top_file(object: &Object) -> usize {
    object
        .stages
        .last()
        .map_or(object.layers[0].place.file, |stage| stage.file)
}

impl Follower<'_, '_> {
    /// `above` are the deployers that led here.
    fn deploy(&mut self, deployer: &Object, above: &mut Vec<Place>) {
        let place = &deployer.layers[0].place;
        if above.contains(place) || self.builder.is_exhausted() {
            return;
        }
        self.followed.insert(place.clone());
        above.push(place.clone());
        let mut objects = match deployer.kind.as_str() {
            "ApplicationSet" => application_set::applications(self.builder.workspace, deployer),
            _ => Vec::new(),
        };
        for deployment in self.deployments(deployer) {
            objects.extend(self.build(deployment, above.len()));
        }
        self.fill_variables(deployer, &mut objects);
        for child in objects.iter().filter(|object| is_deployer(object)) {
            self.deploy(child, above);
        }
        above.pop();
        self.deployed.extend(objects);
    }

    fn deployments(&self, deployer: &Object) -> Vec<Deployment> {
        let workspace = &*self.builder.workspace;
        let (value, place) = (deployer.value(workspace), &deployer.layers[0].place);
        let (spec, file) = (&value["spec"], &workspace.files[place.file].path);
        let settings = |from: &Value, namespace: &str| {
            let keys = [
                "namePrefix",
                "nameSuffix",
                "patches",
                "components",
                "images",
            ];
            let mut settings: Value = keys
                .into_iter()
                .map(|key| (key, from[key].clone()))
                .collect();
            settings["namespace"] = from[namespace].clone();
            settings
        };
        if deployer.kind == "Kustomization" {
            return Vec::from_iter(self.flux_folder(file, spec).map(|folder| Deployment {
                folder,
                is_recursive: true,
                place: place.at("/spec"),
                settings: settings(spec, "targetNamespace"),
                default_namespace: None,
            }));
        }
        let of_source = |(path, source): (Keys, &Value)| {
            let folder = in_repository(file, source["repoURL"].as_str(), source["path"].as_str()?)?;
            let mut settings = settings(&source["kustomize"], "namespace");
            settings["images"] = list(&settings["images"]).iter().map(image_rule).collect();
            (!folder.join("Chart.yaml").exists() && source["plugin"].is_null()).then(|| {
                Deployment {
                    folder,
                    is_recursive: source["directory"]["recurse"] == true,
                    place: place.at(&path.key("kustomize").pointer(&value)),
                    settings,
                    default_namespace: text(&spec["destination"]["namespace"])
                        .filter(|name| !name.contains("{{")),
                }
            })
        };
        sources_of(&value)
            .into_iter()
            .filter_map(of_source)
            .collect()
    }

    fn flux_folder(&self, file: &Path, spec: &Value) -> Option<PathBuf> {
        let (workspace, source) = (&*self.builder.workspace, &spec["sourceRef"]);
        let path = word(&spec["path"]).trim_start_matches("./");
        if source["kind"] != "ExternalArtifact" {
            let is_named =
                |object: &&Object| source["kind"] == *object.kind && source["name"] == *object.name;
            let url = self
                .sources
                .iter()
                .find(is_named)
                .and_then(|own| text(&own.value(workspace)["spec"]["url"]));
            // The source that `flux bootstrap` makes is this repository, whatever mirror it names.
            let url = url.filter(|_| source["name"] != "flux-system");
            return in_repository(file, url.as_deref(), path);
        }
        let mut generators = self
            .sources
            .iter()
            .filter(|object| object.kind == ARTIFACT_GENERATOR);
        generators.find_map(|generator| {
            let value = generator.value(workspace);
            let artifact = list(&value["spec"]["artifacts"])
                .iter()
                .find(|own| own["name"] == source["name"])?;
            list(&artifact["copy"]).iter().find_map(|copy| {
                let to = word(&copy["to"])
                    .trim_prefix("@artifact/")
                    .trim_end_matches('/');
                let from = word(&copy["from"]).split_once('/')?.1.trim_end_matches('*');
                in_repository(
                    file,
                    None,
                    Path::new(from)
                        .join(Path::new(path).strip_prefix(to).ok()?)
                        .to_str()?,
                )
            })
        })
    }

    fn build(&mut self, deployment: Deployment, depth: usize) -> Vec<Object> {
        let Deployment {
            folder,
            mut settings,
            ..
        } = deployment;
        let workspace = &mut *self.builder.workspace;
        settings["resources"] = json!(contents(workspace, &folder, deployment.is_recursive));
        settings["components"] = list(&settings["components"])
            .iter()
            .map(|entry| json!(folder.join(word(entry))))
            .collect();
        let file = workspace.derive(&deployment.place, vec![settings]);
        let mut objects = self.builder.build(file, Vec::new(), depth);
        for object in &mut objects {
            object.namespace = object
                .namespace
                .take()
                .or(deployment.default_namespace.clone());
        }
        objects
    }

    fn fill_variables(&self, deployer: &Object, objects: &mut [Object]) {
        let workspace = &*self.builder.workspace;
        let value = deployer.value(workspace);
        let post_build = &value["spec"]["postBuild"];
        if !post_build.is_object() {
            return;
        }
        let mut variables = Variables::default();
        for source in list(&post_build["substituteFrom"]) {
            let is_it = |own: &&Object| source["kind"] == *own.kind && source["name"] == *own.name;
            // Of several, as for several clusters, any could be the one.
            let [map] = Vec::from_iter(self.sources.iter().filter(is_it))[..] else {
                variables.are_partial = true;
                continue;
            };
            let data = pairs(&map.value(workspace)["data"]);
            variables.known.extend(
                data.into_iter()
                    .map(|(name, text)| (name, Variable { text, place: None })),
            );
        }
        let uses: Vec<String> = objects
            .iter()
            .flat_map(|own| variables::references(&own.built(workspace)))
            .collect();
        let is_editable = deployer.stages.iter().all(|stage| !stage.shared)
            && workspace.files[deployer.layers[0].place.file]
                .under
                .is_some();
        for (name, text) in pairs(&post_build["substitute"]) {
            let place = deployer.layers[0]
                .place
                .at(&format!("/spec/postBuild/substitute/{name}"));
            let is_its_alone = is_editable
                && *workspace.get(&place) == *text
                && uses.iter().filter(|own| **own == name).count() == 1;
            variables.known.insert(
                name,
                Variable {
                    text,
                    place: is_its_alone.then_some(place),
                },
            );
        }
        let variables = Arc::new(variables);
        for object in objects {
            let key = "kustomize.toolkit.fluxcd.io/substitute";
            if [&object.labels, &object.annotations]
                .iter()
                .all(|own| own.get(key).is_none_or(|value| value != "disabled"))
            {
                let namespace = object
                    .namespace
                    .take()
                    .or(text(&object.built(workspace)["metadata"]["namespace"]));
                object.namespace = namespace
                    .map(|name| variables.fill_text(workspace, &name))
                    .filter(|name| !name.contains("${"));
                object.name = variables.fill_text(workspace, &object.name);
                object.variables = Some(variables.clone());
            }
        }
    }
}

/// From Argo CD's `old=new:tag` or `name:tag` to kustomize's spelling.
fn image_rule(written: &Value) -> Value {
    let (old, new) = word(written)
        .split_once('=')
        .map_or((None, word(written)), |(old, new)| (Some(old), new));
    let (new, digest) = new
        .split_once('@')
        .map_or((new, None), |(new, digest)| (new, Some(digest)));
    let (name, tag) = new
        .rsplit_once(':')
        .filter(|parts| !parts.1.contains('/'))
        .map_or((new, None), |(name, tag)| (name, Some(tag)));
    json!({"name": old.unwrap_or(name), "newName": name, "newTag": tag, "digest": digest})
}

/// A folder with a kustomization stands for itself. Any other stands for its manifests.
fn contents(workspace: &mut Workspace, folder: &Path, is_recursive: bool) -> Vec<PathBuf> {
    if kustomization_in(workspace, folder).is_some() {
        return vec![folder.to_owned()];
    }
    let mut found = Vec::new();
    let entries = walkdir::WalkDir::new(folder)
        .min_depth(1)
        .max_depth(1)
        .sort_by_file_name();
    for entry in entries.into_iter().flatten() {
        let (path, is_hidden) = (
            entry.path(),
            entry.file_name().as_encoded_bytes().starts_with(b"."),
        );
        if entry.file_type().is_dir()
            && is_recursive
            && !is_hidden
            && !path.join("Chart.yaml").exists()
        {
            found.extend(contents(workspace, path, true));
        } else if is_manifest(path)
            && workspace
                .load(path)
                .is_some_and(|file| !Object::all_in(workspace, file).is_empty())
        {
            found.push(path.to_owned());
        }
    }
    found
}
