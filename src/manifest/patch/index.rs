//! A tree's objects and releases, and how they refer to each other.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::by_name::Names;
use super::floor::FLOOR;
use super::operators::operator;
use super::slot::Slot;
use crate::manifest::helm::{self, Helm, Mapping, Release, Rendered};
use crate::manifest::kustomize::HELM_CHART;
use crate::manifest::object::{Form, Object};
use crate::manifest::path::Path;
use crate::manifest::workspace::{Place, Workspace};
use crate::model::advice::Advice;
use crate::model::json::{text, word};

pub struct Index {
    pub objects: Vec<Object>,
    pub(super) releases: Vec<Release>,
    /// By release: why it could not be rendered in full.
    pub(super) failures: Vec<Option<String>>,
    pub(super) rendered: Vec<Rendered>,
    pub(super) names: Names,
    /// By the kind and name of the pods' owner: the object that says which namespace, and the one with the resources.
    pub(super) owners: HashMap<(String, String), Vec<(usize, usize)>>,
    /// Autoscalers of every sort, by the kind and name of their target.
    scalers: HashMap<(String, String), Vec<usize>>,
    /// By the kind and name that a base gives: its file, and that of an overlay which renames its object.
    pub(super) bases: HashMap<(String, String), (usize, usize)>,
    pub(super) mappings: Vec<(Mapping, Option<usize>)>,
}

/// Which releases to render.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    AdvisedNamespaces,
    EveryRelease,
}

impl Index {
    /// Adds to `objects` what the releases that the advice may be about render to.
    pub fn new(
        workspace: &mut Workspace,
        mut objects: Vec<Object>,
        (advised, extent): (&[Advice], Extent),
        helm: &Helm,
        mappings: &[Mapping],
    ) -> Self {
        let declared = objects.len();
        let mut releases = helm::releases(workspace, &mut objects, mappings);
        let applications = helm::applications(helm, workspace, &objects, &releases);
        if !applications.is_empty() {
            objects.splice(declared.., applications);
            releases = helm::releases(workspace, &mut objects, mappings);
        }
        let (rendered, failures) = helm::render_all(
            helm,
            workspace,
            &mut objects,
            &releases,
            advised,
            extent == Extent::EveryRelease,
            mappings,
        );
        let mut index = Self {
            names: Names::new(workspace, &objects, &releases, &failures),
            mappings: mappings
                .iter()
                .map(|mapping| (mapping.clone(), workspace.load(&mapping.file)))
                .collect(),
            objects,
            releases,
            failures,
            rendered,
            owners: HashMap::new(),
            scalers: HashMap::new(),
            bases: HashMap::new(),
        };
        index.link(workspace);
        index
    }

    fn link(&mut self, workspace: &Workspace) {
        let on_charts = self
            .objects
            .iter()
            .filter(|object| object.release.is_some())
            .flat_map(|object| &object.layers);
        let on_charts: HashSet<Place> = on_charts.map(|layer| layer.place.clone()).collect();
        // A patch stands for its object only until the chart that makes it is rendered.
        let is_deployed = |(_, object): &(usize, &Object)| {
            let own = &object.layers[0];
            !object.name.is_empty() && (own.form == Form::Whole || !on_charts.contains(&own.place))
        };
        let mut references = Vec::new();
        for (position, object) in self.objects.iter().enumerate().filter(is_deployed) {
            let (kind, name) = operator(object)
                .map_or((object.kind.clone(), object.name.clone()), |found| {
                    (found.0.to_owned(), found.1.replace("{}", &object.name))
                });
            let reference = match object.kind.as_str() {
                "Rollout" => "workloadRef",
                "HorizontalPodAutoscaler" | "ScaledObject" => "scaleTargetRef",
                "VerticalPodAutoscaler" => "targetRef",
                _ => "",
            };
            match Some(reference)
                .filter(|key| !key.is_empty())
                .map(|key| object.value(workspace)["spec"][key].clone())
                .filter(Value::is_object)
            {
                Some(target) => references.push((
                    position,
                    text(&target["kind"]).unwrap_or("Deployment".into()),
                    word(&target["name"]).to_owned(),
                )),
                None => self
                    .owners
                    .entry((kind, name))
                    .or_default()
                    .push((position, position)),
            }
        }
        // kustomize renames a reference along with its target, which it knows by any name that it has had.
        let mut earlier_names: HashMap<(&str, &str), Vec<usize>> = HashMap::new();
        for (position, object) in self.objects.iter().enumerate().filter(is_deployed) {
            for [base, overlay] in object
                .stages
                .array_windows()
                .filter(|[base, overlay]| base.is_overlay && !overlay.is_deployer)
            {
                self.bases.extend(
                    overlay
                        .name
                        .clone()
                        .map(|name| ((object.kind.clone(), name), (base.file, overlay.file))),
                );
            }
            for name in object
                .stages
                .iter()
                .filter_map(|stage| stage.name.as_deref())
            {
                earlier_names
                    .entry((&object.kind, name))
                    .or_default()
                    .push(position);
            }
        }
        for (position, kind, written) in references {
            let object = &self.objects[position];
            let mut renamed = earlier_names
                .get(&(kind.as_str(), written.as_str()))
                .into_iter()
                .flatten();
            let renamed = renamed.find(|target| {
                !object.stages.is_empty() && self.are_neighbours(position, **target)
            });
            let name = renamed
                .map_or(&written, |target| &self.objects[*target].name)
                .clone();
            if object.kind != "Rollout" {
                self.scalers.entry((kind, name)).or_default().push(position);
                continue;
            }
            let targets = self
                .owners
                .get(&(kind, name))
                .into_iter()
                .flatten()
                .filter(|(target, _)| self.are_neighbours(position, *target));
            let targets: Vec<(usize, usize)> =
                targets.map(|(_, holder)| (position, *holder)).collect();
            self.owners
                .entry((object.kind.clone(), object.name.clone()))
                .or_default()
                .extend(targets);
        }
    }

    /// What charts render, apart from those that nothing in the tree installs.
    pub fn deployed_by_charts(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| {
            object
                .release
                .is_some_and(|own| !self.rendered[own].release.is_bare)
        })
    }

    pub(super) fn release_of(&self, object: usize) -> Option<&Release> {
        Some(&self.rendered[self.objects[object].release?].release)
    }

    /// A release's floors are on the object that declares it. Where there is none to edit, they are among its values.
    pub(super) fn in_release(&self, workspace: &Workspace, release: &Release, slot: Slot) -> Slot {
        let declared = &self.objects[release.object];
        let is_object = !release.is_bare
            && declared.kind != HELM_CHART
            && workspace.files[declared.layers[0].place.file]
                .origin
                .is_none();
        // Few charts' schemas forbid anything under `global`.
        let key = Path::dotted("global").key(FLOOR);
        let layer = release
            .target(workspace, &self.objects, &key)
            .ok()
            .filter(|_| !is_object);
        let floor = layer.map_or((release.object, slot.floor.1.clone()), |layer| {
            release.layers[layer].holder(&key)
        });
        Slot {
            declared: Some(release.object),
            floor,
            ..slot
        }
    }

    pub(super) fn is_bare(&self, object: usize) -> bool {
        self.release_of(object)
            .is_some_and(|release| release.is_bare)
    }

    /// The object itself, or for a chart's output what declares the release.
    pub(super) fn declaring(&self, object: usize) -> &Object {
        &self.objects[self
            .release_of(object)
            .map_or(object, |release| release.object)]
    }

    /// Deployed together: in no different namespaces, and by no different overlays or bare charts.
    fn are_neighbours(&self, a: usize, b: usize) -> bool {
        let [own, other] = [a, b].map(|index| &self.objects[index]);
        let [top, other_top] = [a, b].map(|index| {
            self.declaring(index)
                .stages
                .iter()
                .rfind(|stage| !stage.is_deployer)
        });
        let is_apart = (self.is_bare(a) || self.is_bare(b)) && own.release != other.release;
        !is_apart
            && own
                .namespace
                .as_ref()
                .zip(other.namespace.as_ref())
                .is_none_or(|(a, b)| a == b)
            && top.zip(other_top).is_none_or(|(a, b)| a.file == b.file)
    }

    /// The autoscalers that target a workload.
    pub fn scalers(&self, advice: &Advice, beside: usize) -> Vec<usize> {
        let all = self
            .scalers
            .get(&(advice.kind.to_string(), advice.workload.clone()))
            .into_iter()
            .flatten()
            .copied();
        all.filter(|scaler| {
            self.are_neighbours(*scaler, beside)
                && self.objects[*scaler]
                    .namespace
                    .as_ref()
                    .is_none_or(|namespace| *namespace == advice.namespace)
        })
        .collect()
    }

    pub fn named(&self, kind: &str, name: &str, beside: usize) -> Option<usize> {
        self.owners
            .get(&(kind.to_owned(), name.to_owned()))?
            .iter()
            .map(|found| found.1)
            .find(|object| self.are_neighbours(*object, beside))
    }
}
