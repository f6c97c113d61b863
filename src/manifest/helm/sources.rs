//! The releases that Flux, Argo CD and kustomize declare.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::Value;

use super::Mapping;
use super::charts::ChartName;
use super::files::{self, Finder};
use super::release::{Release, Values};
use crate::manifest::kustomize::HELM_CHART;
use crate::manifest::kustomize::deployer::{in_repository, is_application, sources_of};
use crate::manifest::object::Object;
use crate::manifest::path::Path;
use crate::manifest::workspace::{Place, Workspace};
use crate::model::json::{list, text, word};

/// Every release in the tree. Values that are no Kubernetes object are added to `objects`.
pub fn releases(
    workspace: &mut Workspace,
    objects: &mut Vec<Object>,
    mappings: &[Mapping],
) -> Vec<Release> {
    let mut by_name: HashMap<(String, String), Vec<usize>> = HashMap::new();
    for (index, object) in objects.iter().enumerate() {
        if object.kind == "ConfigMap" || object.api_version.starts_with("source.toolkit.fluxcd.io/")
        {
            by_name
                .entry((object.kind.clone(), object.original_name.clone()))
                .or_default()
                .push(index);
        }
    }
    let mut finder = Finder::new(workspace, objects, by_name);
    let mut found = Vec::new();
    for index in 0..finder.objects.len() {
        match finder.objects[index].kind.as_str() {
            "HelmRelease" => found.push(finder.flux(index)),
            HELM_CHART => found.push(finder.kustomize(index)),
            _ if is_application(&finder.objects[index]) => {
                let is_mapped = mappings.iter().any(|mapping| {
                    finder.workspace.load(&mapping.file)
                        == Some(finder.objects[index].layers[0].place.file)
                });
                found.extend(finder.argo(index, is_mapped))
            }
            _ => {}
        }
    }
    files::complete(&mut finder, &mut found, mappings);
    found
}

fn last_part(path: &str) -> String {
    path.trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_owned()
}

fn if_chart(folder: PathBuf) -> Option<PathBuf> {
    folder
        .canonicalize()
        .ok()
        .filter(|folder| folder.join("Chart.yaml").is_file())
}

impl Finder<'_> {
    fn value(&self, index: usize) -> Value {
        self.objects[index].value(self.workspace).into_owned()
    }

    fn path_of(&self, index: usize) -> PathBuf {
        self.workspace.files[self.objects[index].layers[0].place.file]
            .path
            .clone()
    }

    /// The object that `user` refers to by kind and name.
    fn referred(&self, user: usize, reference: &Value) -> Option<usize> {
        let key = (text(&reference["kind"])?, text(&reference["name"])?);
        let user = &self.objects[user];
        let namespace = text(&reference["namespace"]).or(user.namespace.clone());
        let build = |object: &Object| object.stages.last().map(|stage| stage.build);
        let could_be = |index: &usize| {
            self.objects[*index]
                .namespace
                .as_ref()
                .zip(namespace.as_ref())
                .is_none_or(|(own, wanted)| own == wanted)
        };
        let candidates = self.by_name.get(&key)?.iter().copied().filter(could_be);
        candidates.min_by_key(|index| build(&self.objects[*index]) != build(user))
    }

    /// Values in the declaring object itself, which its overlays can patch.
    fn inline(&self, object: usize, root: Path, takes_null: bool) -> Values {
        let own = &self.objects[object];
        let mut files = own
            .layers
            .iter()
            .map(|layer| layer.place.file)
            .chain(own.stages.iter().map(|stage| stage.file));
        let is_generated = self.workspace.files[own.layers[0].place.file]
            .origin
            .is_some();
        let is_read_only =
            is_generated || !files.any(|file| self.workspace.files[file].under.is_some());
        Values {
            object,
            root,
            takes_null,
            is_read_only,
            ..Values::default()
        }
    }

    /// Values in a string of an object.
    fn in_string(&mut self, index: usize, path: &Path) -> Option<Values> {
        let object = self.objects[index].clone();
        let built = object.built(self.workspace).into_owned();
        let place = &object.layers[object.winner(self.workspace, path, &built)].place;
        let file = self
            .workspace
            .inside(&place.at(&path.pointer(self.workspace.get(place))))?;
        if self.workspace.files[file].refusal.is_some() || object.opaque.is_some() {
            return None;
        }
        let mut values = Values::at(self.workspace, self.objects, Place::root(file, 0));
        values.is_read_only |= !object.is_written_whole(self.workspace, path);
        Some(self.with_variables_of(index, values))
    }

    fn with_variables_of(&mut self, index: usize, values: Values) -> Values {
        for object in values.parts.values().chain([&values.object]) {
            self.objects[*object].variables = self.objects[index].variables.clone();
        }
        values
    }

    fn flux(&mut self, index: usize) -> Release {
        let (object, value) = (self.objects[index].clone(), self.value(index));
        let (spec, target) = (&value["spec"], text(&value["spec"]["targetNamespace"]));
        let default_name = target.as_ref().map_or(object.name.clone(), |target| {
            format!("{target}-{}", object.name)
        });
        let rendering = spec["postRenderers"].to_string();
        let mut release = Release {
            object: index,
            name: text(&spec["releaseName"]).unwrap_or(default_name),
            namespace: target
                .or(object.namespace)
                .filter(|name| !name.contains("${")),
            chart: self.flux_chart(index, spec),
            hides_probes: rendering.contains("Probe"),
            ..Release::default()
        };
        if rendering.contains("requests") || rendering.contains("limits") {
            release.opaque = Some(
                "its postRenderers set resources, and beat any values: edit it by hand".to_owned(),
            );
        }
        let file = self.path_of(index);
        for name in list(&spec["chart"]["spec"]["valuesFiles"]).iter().map(word) {
            let in_chart = release
                .chart
                .folder
                .as_ref()
                .map(|folder| folder.join(name));
            // Of a packaged chart they are files in the package, and `values.yaml` is there anyway.
            if last_part(name) != "values.yaml" {
                let path = in_repository(&file, None, name).or(in_chart);
                release.add_file(path.and_then(|path| self.file(&path)));
            }
        }
        for source in list(&spec["valuesFrom"]) {
            match source["targetPath"].as_str() {
                Some(path) if path.contains("resources") => {
                    release.opaque = Some(format!(
                        "valuesFrom sets {path}, and beats any values: edit it by hand"
                    ));
                }
                Some(_) => {}
                None => release.add(self.config_map(index, source)),
            }
        }
        release
            .layers
            .push(self.inline(index, Path::dotted("spec.values"), true));
        release
    }

    fn flux_chart(&self, index: usize, spec: &Value) -> ChartName {
        let referred = self
            .referred(index, &spec["chartRef"])
            .map_or_default(|source| self.value(source));
        let own = &referred["spec"];
        if let Some((repository, name)) = word(&own["url"]).trim_end_matches('/').rsplit_once('/') {
            let version = text(&own["ref"]["semver"])
                .or(text(&own["ref"]["tag"]))
                .filter(|tag| tag != "latest");
            return ChartName {
                name: name.to_owned(),
                version,
                repository: Some(repository.to_owned()),
                folder: None,
            };
        }
        let chart = if own.is_object() {
            own
        } else {
            &spec["chart"]["spec"]
        };
        let name = text(&chart["chart"])
            .or(text(&spec["chartRef"]["name"]))
            .unwrap_or_default();
        let url = self
            .referred(index, &chart["sourceRef"])
            .and_then(|source| text(&self.value(source)["spec"]["url"]));
        if chart["sourceRef"]["kind"] == "GitRepository" || name.starts_with("./") {
            let url = url.filter(|_| chart["sourceRef"]["name"] != "flux-system");
            let folder =
                in_repository(&self.path_of(index), url.as_deref(), &name).and_then(if_chart);
            return ChartName {
                name: last_part(&name),
                folder,
                ..ChartName::default()
            };
        }
        ChartName {
            name: last_part(&name),
            version: text(&chart["version"]),
            repository: url,
            folder: None,
        }
    }

    /// The values that an entry of `valuesFrom` names, from a ConfigMap or from the file that one is generated from.
    fn config_map(&mut self, user: usize, source: &Value) -> Option<Values> {
        let key = source["valuesKey"].as_str().unwrap_or("values.yaml");
        if source["kind"] != "ConfigMap" {
            return None;
        }
        for stage in self.objects[user].stages.clone().iter().rev() {
            let generators =
                list(&self.workspace.get(&Place::root(stage.file, 0))["configMapGenerator"]);
            let named = generators
                .iter()
                .filter(|generator| generator["name"] == source["name"]);
            let file = named
                .flat_map(|generator| list(&generator["files"]))
                .map(word)
                .find_map(|entry| {
                    let (name, path) = entry
                        .split_once('=')
                        .map_or((last_part(entry), entry), |(name, path)| {
                            (name.to_owned(), path)
                        });
                    (name == key)
                        .then(|| self.workspace.files[stage.file].path.with_file_name(path))
                });
            if let Some(file) = file {
                let mut values = self.file(&file)?;
                values.is_read_only |= stage.shared;
                return Some(self.with_variables_of(user, values));
            }
        }
        self.in_string(self.referred(user, source)?, &Path::dotted("data").key(key))
    }

    fn argo(&mut self, index: usize, is_mapped: bool) -> Vec<Release> {
        let (value, file) = (self.value(index), self.path_of(index));
        let mut sources = sources_of(&value);
        // A `[[helm]]` entry may mean the `source` that Argo CD would pass over.
        if is_mapped
            && sources
                .iter()
                .all(|(_, source)| source["chart"].is_null() && source["helm"].is_null())
            && !list(&value["spec"]["sources"]).is_empty()
        {
            sources.push((Path::dotted("spec.source"), &value["spec"]["source"]));
        }
        let mut found = Vec::new();
        for (path, source) in &sources {
            let (helm, url) = (&source["helm"], source["repoURL"].as_str());
            let folder = source["path"]
                .as_str()
                .and_then(|path| in_repository(&file, url, path))
                .and_then(if_chart);
            let chart = match text(&source["chart"]) {
                Some(name) => ChartName {
                    name,
                    version: text(&source["targetRevision"]),
                    // Argo CD spells an OCI registry with no scheme.
                    repository: url.map(|url| {
                        if url.contains("://") {
                            url.to_owned()
                        } else {
                            format!("oci://{url}")
                        }
                    }),
                    folder: None,
                },
                None if (folder.is_some() || helm.is_object()) && source["plugin"].is_null() => {
                    ChartName {
                        name: last_part(word(&source["path"])),
                        folder,
                        ..ChartName::default()
                    }
                }
                None => continue,
            };
            let mut release = Release {
                object: index,
                name: text(&helm["releaseName"]).unwrap_or(self.objects[index].name.clone()),
                namespace: text(&value["spec"]["destination"]["namespace"])
                    .filter(|name| !name.contains("{{")),
                chart,
                ..Release::default()
            };
            for name in list(&helm["valueFiles"]).iter().map(word) {
                let path = match name.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
                    Some((reference, rest)) => {
                        let other = sources.iter().find(|(_, other)| other["ref"] == reference);
                        other.and_then(|(_, other)| {
                            in_repository(&file, other["repoURL"].as_str(), rest)
                        })
                    }
                    None if name == "values.yaml" => continue,
                    None if name.starts_with('/') => in_repository(&file, url, name),
                    None => release
                        .chart
                        .folder
                        .as_ref()
                        .map(|folder| folder.join(name)),
                };
                let values = path.and_then(|path| self.file(&path));
                let may_be_absent = helm["ignoreMissingValueFiles"] == true && !name.contains("{{");
                if values.is_some() || !may_be_absent {
                    release.add_file(values);
                }
            }
            self.argo_inline(&mut release, &path.key("helm"), helm);
            release.add_parameters(&helm["parameters"], "helm.parameters");
            for name in [
                ".argocd-source.yaml".to_owned(),
                format!(".argocd-source-{}.yaml", self.objects[index].name),
            ] {
                if let Some(file) = release
                    .chart
                    .folder
                    .as_ref()
                    .and_then(|folder| self.workspace.load(&folder.join(&name)))
                {
                    release.add_parameters(
                        &self.workspace.get(&Place::root(file, 0))["helm"]["parameters"],
                        &format!("the parameters in {name}"),
                    );
                }
            }
            if ["resources", "valueFiles"]
                .iter()
                .any(|key| word(&value["templatePatch"]).contains(key))
            {
                release.opaque = Some(
                    "its ApplicationSet's templatePatch changes its values: edit it by hand"
                        .to_owned(),
                );
            }
            found.push(release);
        }
        found
    }

    fn argo_inline(&mut self, release: &mut Release, path: &Path, helm: &Value) {
        // `valuesObject` replaces `values` when both are there.
        if word(&helm["values"]).contains(':') && !helm["valuesObject"].is_object() {
            let values = self.in_string(release.object, &path.key("values"));
            if values.as_ref().is_none_or(|values| values.is_read_only) {
                let reason = "its values are a string that is patched, shared or does not parse: move them to valuesObject";
                release.opaque = Some(reason.to_owned());
            }
            release.add(values);
        } else {
            release
                .layers
                .push(self.inline(release.object, path.key("valuesObject"), false));
        }
    }

    /// A file outside a kustomization's folder is there to be shared, perhaps with overlays outside the given paths.
    fn beside(&mut self, kustomization: &std::path::Path, name: &str) -> Option<Values> {
        let mut values = self.file(&kustomization.with_file_name(name))?;
        values.is_read_only |= name.trim_start_matches("./").starts_with("..");
        Some(values)
    }

    fn kustomize(&mut self, index: usize) -> Release {
        let (object, entry, file) = (
            self.objects[index].clone(),
            self.value(index),
            self.path_of(index),
        );
        let place = &object.layers[0].place;
        let globals = &self.workspace.get(&Place::root(place.file, 0))["helmGlobals"];
        let home = file.with_file_name(globals["chartHome"].as_str().unwrap_or("charts"));
        let (name, version) = (word(&entry["name"]), text(&entry["version"]));
        let pulled = version
            .as_ref()
            .and_then(|version| if_chart(home.join(format!("{name}-{version}")).join(name)));
        let mut release = Release {
            object: index,
            name: text(&entry["releaseName"]).unwrap_or("release-name".to_owned()),
            namespace: object.namespace.clone(),
            chart: ChartName {
                name: name.to_owned(),
                version,
                repository: text(&entry["repo"]),
                folder: pulled.or(if_chart(home.join(name))),
            },
            ..Release::default()
        };
        if let Some(name) = entry["valuesFile"].as_str() {
            release.add_file(self.beside(&file, name));
        }
        let whole = Values::at(self.workspace, self.objects, place.clone());
        let inline = Values {
            root: Path::dotted("valuesInline"),
            parts: HashMap::new(),
            takes_null: false,
            ..whole
        };
        release.layers.push(inline);
        for name in list(&entry["additionalValuesFiles"]) {
            release.add_file(self.beside(&file, word(name)));
        }
        if !object.owns(self.workspace, &object.layers[0]) {
            release
                .layers
                .iter_mut()
                .for_each(|layer| layer.is_read_only = true);
        }
        release
    }
}

impl Release {
    /// `None` stands for values that cannot be read.
    fn add(&mut self, values: Option<Values>) {
        self.has_hidden_values |= values.is_none();
        self.layers.extend(values);
    }

    fn add_file(&mut self, values: Option<Values>) {
        if values.is_none() {
            self.has_hidden_file = true;
            self.layers
                .iter_mut()
                .for_each(|layer| layer.is_read_only = true);
        }
        self.add(values);
    }

    fn add_parameters(&mut self, parameters: &Value, place: &str) {
        for parameter in list(parameters) {
            let (name, value) = (
                word(&parameter["name"]),
                text(&parameter["value"]).unwrap_or_default(),
            );
            let flag = if parameter["forceString"] == true {
                "set-string"
            } else {
                "set"
            };
            self.parameters
                .push(format!("--{flag}={name}={}", value.replace(',', r"\,")));
            if name.contains("resources.") {
                self.opaque = Some(format!(
                    "{place} set resources, and beat any values: move them to valuesObject"
                ));
            }
        }
    }
}
