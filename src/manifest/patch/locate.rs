//! Finding the place in the tree that sets each container's resources.

use crate::model::resources::INJECTED;
use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::slot::{Home, Slot};
use crate::manifest::helm::{self, Block, Defaults, Mapping, Values};
use crate::manifest::kustomize;
use crate::manifest::object::Object;
use crate::manifest::path::Path;
use crate::manifest::pod::Template;
use crate::manifest::workspace::{Location, Workspace};
use crate::model::advice::Advice;
use crate::model::json::{read_resources, text, word};
use crate::model::resources::{Field, Role};

/// Resources that make their own pods: group, kind, the kind and name of the pods' owner, the container, and its block.
const OPERATORS: [(&str, &str, &str, &str, &str, &str); 10] = [
    (
        "postgresql.cnpg.io",
        "Cluster",
        "Cluster",
        "{}",
        "postgres",
        "spec.resources",
    ),
    (
        "acid.zalan.do",
        "postgresql",
        "StatefulSet",
        "{}",
        "postgres",
        "spec.resources",
    ),
    (
        "monitoring.coreos.com",
        "Prometheus",
        "StatefulSet",
        "prometheus-{}",
        "prometheus",
        "spec.resources",
    ),
    (
        "monitoring.coreos.com",
        "Alertmanager",
        "StatefulSet",
        "alertmanager-{}",
        "alertmanager",
        "spec.resources",
    ),
    (
        "monitoring.coreos.com",
        "ThanosRuler",
        "StatefulSet",
        "thanos-ruler-{}",
        "thanos-ruler",
        "spec.resources",
    ),
    (
        "rabbitmq.com",
        "RabbitmqCluster",
        "StatefulSet",
        "{}-server",
        "rabbitmq",
        "spec.resources",
    ),
    (
        "kafka.strimzi.io",
        "Kafka",
        "StrimziPodSet",
        "{}-kafka",
        "kafka",
        "spec.kafka.resources",
    ),
    (
        "k8s.keycloak.org",
        "Keycloak",
        "StatefulSet",
        "{}",
        "keycloak",
        "spec.resources",
    ),
    (
        "operator.victoriametrics.com",
        "VMSingle",
        "Deployment",
        "vmsingle-{}",
        "vmsingle",
        "spec.resources",
    ),
    (
        "operator.victoriametrics.com",
        "VMAgent",
        "Deployment",
        "vmagent-{}",
        "vmagent",
        "spec.resources",
    ),
];

pub struct Miss {
    pub reason: String,
    pub location: Option<Location>,
    /// There is a place, but not one place.
    pub is_ambiguous: bool,
    /// A `[[helm]]` entry that would settle it.
    pub mapping: Option<String>,
}

pub struct Index {
    pub objects: Vec<Object>,
    /// By the kind and name of the pods' owner: the object that says which namespace, and the one with the resources.
    owners: HashMap<(String, String), Vec<(usize, usize)>>,
    /// Autoscalers of every sort, by the kind and name of their target.
    scalers: HashMap<(String, String), Vec<usize>>,
    values: Vec<Values>,
    /// By release, chart and component.
    values_by_name: HashMap<String, Vec<usize>>,
    mappings: Vec<(Mapping, Option<usize>)>,
}

fn miss(reason: impl Into<String>) -> Miss {
    Miss {
        reason: reason.into(),
        location: None,
        is_ambiguous: false,
        mapping: None,
    }
}

fn operator(object: &Object) -> Option<(&'static str, &'static str, &'static str, &'static str)> {
    let known = OPERATORS
        .iter()
        .find(|known| object.kind == known.1 && object.api_version.starts_with(known.0))?;
    Some((known.2, known.3, known.4, known.5))
}

impl Index {
    pub fn new(workspace: &mut Workspace, mappings: &[Mapping]) -> Self {
        let mut objects = kustomize::objects(workspace);
        let deployed = objects.len();
        let values = helm::all(workspace, &mut objects, mappings);
        let mappings = mappings
            .iter()
            .map(|mapping| (mapping.clone(), workspace.load(&mapping.file)))
            .collect();
        let mut values_by_name: HashMap<String, Vec<usize>> = HashMap::new();
        for (position, own) in values.iter().enumerate() {
            let components = own
                .blocks
                .iter()
                .filter(|_| own.release.is_none())
                .flat_map(|block| block.names.first().into_iter().chain(&block.own_name));
            for name in own.prefixes.iter().chain(&own.chart).chain(components) {
                values_by_name
                    .entry(helm::squash(name))
                    .or_default()
                    .push(position);
            }
        }
        let mut index = Self {
            objects,
            owners: HashMap::new(),
            scalers: HashMap::new(),
            values,
            values_by_name,
            mappings,
        };
        let mut references = Vec::new();
        for (position, object) in index.objects[..deployed].iter().enumerate() {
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
                None => index
                    .owners
                    .entry((kind, name))
                    .or_default()
                    .push((position, position)),
            }
        }
        // kustomize renames a reference along with its target, which it knows by any name that it has had.
        let mut earlier_names: HashMap<(&str, &str), Vec<usize>> = HashMap::new();
        for (position, object) in index.objects[..deployed].iter().enumerate() {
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
            let object = &index.objects[position];
            let mut renamed = earlier_names
                .get(&(kind.as_str(), written.as_str()))
                .into_iter()
                .flatten();
            let renamed = renamed.find(|target| {
                !object.stages.is_empty() && index.are_neighbours(position, **target)
            });
            let name = renamed
                .map_or(&written, |target| &index.objects[*target].name)
                .clone();
            if object.kind != "Rollout" {
                index
                    .scalers
                    .entry((kind, name))
                    .or_default()
                    .push(position);
                continue;
            }
            let targets = index
                .owners
                .get(&(kind, name))
                .into_iter()
                .flatten()
                .filter(|(target, _)| index.are_neighbours(position, *target));
            let targets: Vec<(usize, usize)> =
                targets.map(|(_, holder)| (position, *holder)).collect();
            index
                .owners
                .entry((object.kind.clone(), object.name.clone()))
                .or_default()
                .extend(targets);
        }
        index
    }

    /// Deployed together: in no different namespaces, and by no different overlays.
    fn are_neighbours(&self, a: usize, b: usize) -> bool {
        let [a, b] = [a, b].map(|index| &self.objects[index]);
        a.namespace
            .as_ref()
            .zip(b.namespace.as_ref())
            .is_none_or(|(a, b)| a == b)
            && a.stages
                .last()
                .zip(b.stages.last())
                .is_none_or(|(a, b)| a.file == b.file)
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

    /// `siblings` are the containers of the advice's workload.
    pub fn locate(
        &self,
        workspace: &Workspace,
        advice: &Advice,
        siblings: &[&Advice],
    ) -> Result<Slot, Miss> {
        let workload = format!("{}/{}", advice.namespace, advice.workload);
        if let Some((mapping, file)) = self.mappings.iter().find(|(mapping, _)| {
            mapping.workload == workload && mapping.container == advice.container
        }) {
            return self.mapped(workspace, mapping, *file);
        }
        let all = self
            .owners
            .get(&(advice.kind.to_string(), advice.workload.clone()))
            .map_or_default(Vec::as_slice);
        let within = |namespace: Option<&String>| {
            all.iter()
                .filter(|(named, _)| self.objects[*named].namespace.as_ref() == namespace)
                .map(|found| found.1)
                .collect::<Vec<_>>()
        };
        let exact = within(Some(&advice.namespace));
        let mut found = if exact.is_empty() {
            within(None)
        } else {
            exact
        };
        // A kustomization that was given by name comes before those in its subfolders.
        let is_named = |object: &usize| {
            let top = self.objects[*object]
                .stages
                .last()
                .map(|stage| &workspace.files[stage.file].path);
            top.is_some_and(|top| {
                workspace
                    .roots
                    .iter()
                    .any(|root| top.parent() == Some(root))
            })
        };
        if found.iter().any(is_named) {
            found.retain(is_named);
        }
        match found.as_slice() {
            [only] => self.in_object(workspace, *only, advice, siblings),
            [] => self
                .in_values(workspace, advice, siblings)
                .map_err(|found| match all.first() {
                    Some((other, _)) if !found.is_ambiguous => miss(format!(
                        "the {} of that name is in namespace {}",
                        advice.kind,
                        self.objects[*other]
                            .namespace
                            .as_deref()
                            .unwrap_or_default()
                    )),
                    _ => found,
                }),
            several => {
                let place = |object: &usize| {
                    self.objects[*object].stages.last().map_or_else(
                        || workspace.locate(&self.objects[*object].layers[0].place),
                        |stage| workspace.locate_line(stage.file, 1),
                    )
                };
                let names: Vec<String> = several
                    .iter()
                    .map(|object| place(object).to_string())
                    .collect();
                Err(Miss {
                    location: Some(place(&several[0])),
                    is_ambiguous: true,
                    ..miss(format!(
                        "it matches several places ({}): give only the path for this cluster",
                        names.join(", ")
                    ))
                })
            }
        }
    }

    fn in_object(
        &self,
        workspace: &Workspace,
        index: usize,
        advice: &Advice,
        siblings: &[&Advice],
    ) -> Result<Slot, Miss> {
        let (object, value) = (&self.objects[index], self.objects[index].value(workspace));
        let found = match (operator(object), Template::of(&value)) {
            (Some((_, _, container, block)), _) => {
                (advice.container == container).then(|| (Path::dotted(block), Home::Operator))
            }
            (None, Some(template)) => template
                .containers()
                .into_iter()
                .find(|container| container.name == advice.container)
                .map(|container| (container.path.key("resources"), Home::Template)),
            (None, None) => (value["spec"]["resources"].is_object()
                && is_only_app(advice, siblings))
            .then(|| (Path::dotted("spec.resources"), Home::Operator)),
        };
        let absent = || Miss {
            location: Some(workspace.locate(&object.layers[0].place)),
            ..miss(format!(
                "{} has no such container: it may be injected",
                object.title()
            ))
        };
        found
            .map(|(block, home)| Slot {
                object: index,
                block,
                home,
            })
            .ok_or_else(absent)
    }

    fn slot(values: &Values, block: &Path, chart_sets_cpu_limit: Option<bool>) -> Slot {
        let first = Path(block.0.iter().take(1).cloned().collect()).to_string();
        let defaults = if values.subcharts.contains(&first) {
            Defaults::Unknown
        } else {
            values.defaults.clone()
        };
        let home = Home::Helm {
            defaults,
            block_in_chart: block.clone(),
            chart_sets_cpu_limit,
        };
        match values.parts.get(&first).filter(|_| block.0.len() > 1) {
            Some(part) => Slot {
                object: *part,
                block: Path(block.0[1..].to_vec()),
                home,
            },
            None => Slot {
                object: values.object,
                block: Path([&values.root.0[..], &block.0].concat()),
                home,
            },
        }
    }

    /// The values that share a name with any run of the workload's dash-separated words.
    fn values_near(&self, workload: &str) -> impl Iterator<Item = &Values> {
        let words: Vec<&str> = workload.split('-').collect();
        let runs = (1..=words.len())
            .flat_map(|length| words.windows(length))
            .map(|run| helm::squash(&run.concat()));
        let found: BTreeSet<usize> = runs
            .filter_map(|name| self.values_by_name.get(&name))
            .flatten()
            .copied()
            .collect();
        found.into_iter().map(|index| &self.values[index])
    }

    fn mapped(
        &self,
        workspace: &Workspace,
        mapping: &Mapping,
        file: Option<usize>,
    ) -> Result<Slot, Miss> {
        let is_in_file = |values: &&Values| {
            self.objects[values.object]
                .layers
                .iter()
                .any(|layer| Some(workspace.on_disk(layer.place.file)) == file)
        };
        let found: Vec<&Values> = self
            .values
            .iter()
            .filter(is_in_file)
            .filter(|values| mapping.release.is_none() || mapping.release == values.release)
            .collect();
        let reason = match (&found[..], file) {
            ([only], _) => {
                return Ok(Self::slot(
                    only,
                    &Path::dotted(&mapping.path),
                    mapping.chart_sets_cpu_limit,
                ));
            }
            ([], Some(file)) if workspace.files[file].under.is_none() => {
                return Err(miss(
                    "its [[helm]] entry names a file outside the given paths",
                ));
            }
            ([], None) => "its [[helm]] entry names a file that does not exist",
            ([], _) => "its [[helm]] entry names a file, or a release, with no Helm values",
            _ => {
                "its [[helm]] entry fits several releases: add release = NAME, or name the overlay's patch as the file"
            }
        };
        Err(Miss {
            location: Some(Location {
                file: mapping.file.display().to_string(),
                line: 1,
            }),
            is_ambiguous: true,
            ..miss(reason)
        })
    }

    fn in_values(
        &self,
        workspace: &Workspace,
        advice: &Advice,
        siblings: &[&Advice],
    ) -> Result<Slot, Miss> {
        let (mut sure, mut likely) = (Vec::new(), Vec::new());
        let [workload, container] =
            [&advice.workload, &advice.container].map(|name| helm::squash(name));
        let in_namespace = |values: &&Values| {
            values
                .namespace
                .as_ref()
                .is_none_or(|namespace| *namespace == advice.namespace)
        };
        for values in self.values_near(&advice.workload).filter(in_namespace) {
            let value = self.objects[values.object].value(workspace);
            let written = |block: &Block| {
                read_resources(block.path.of(values.root.of(&value))).unwrap_or_default()
            };
            let fits_its_pods = |block: &Block| {
                let written = written(block);
                Field::ALL.iter().all(|field| {
                    written[*field].is_none() || written[*field] == advice.current[*field]
                })
            };
            let is_named = advice.role == Role::App
                && (advice.container == advice.workload
                    || Some(&advice.container) == values.chart.as_ref());
            let (is_main, components) = (
                is_only_app(advice, siblings) || is_named,
                values.components(&advice.workload),
            );
            let is_its_own = |block: &&Block| {
                let reads_so = |(component, is_guess): &(String, bool)| {
                    block.describes(component, &workload, &container, is_main)
                        && (!is_guess || fits_its_pods(block))
                };
                components.iter().any(reads_so)
            };
            let known = sure.len();
            sure.extend(
                values
                    .blocks
                    .iter()
                    .filter(is_its_own)
                    .map(|block| (values, block.path.clone())),
            );
            let after_prefix = components
                .iter()
                .find(|(component, is_guess)| !is_guess && *component != workload);
            if let Some((component, _)) = after_prefix.filter(|_| sure.len() == known) {
                // The shallowest block is the main workload's, and no guess for a component's.
                let holding = values
                    .blocks
                    .iter()
                    .find(|block| written(block) != Default::default() && fits_its_pods(block));
                let shallowest = values
                    .blocks
                    .iter()
                    .filter(|_| component.is_empty())
                    .min_by_key(|block| block.path.0.len());
                let fallback = || Path::dotted(component).key("resources");
                likely.push((
                    values,
                    holding
                        .or(shallowest)
                        .map_or_else(fallback, |block| block.path.clone()),
                ));
            }
        }
        // A chart's own values give way to the one release of it.
        if sure
            .iter()
            .filter(|(values, _)| values.release.is_some())
            .count()
            == 1
        {
            sure.retain(|(values, _)| values.release.is_some());
        }
        let reason = match &sure[..] {
            [(values, block)] if !values.has_variants => {
                return Ok(Self::slot(values, block, None));
            }
            [] if likely.is_empty() => return Err(miss("no file describes it")),
            [] => "Helm values for it exist, but which block is this container's is not certain",
            _ => "several Helm values files could hold it",
        };
        let (values, block) = sure
            .iter()
            .chain(&likely)
            .min_by_key(|(values, _)| values.has_variants)
            .expect("one of them has an entry");
        let slot = Self::slot(values, block, None);
        let location = self.objects[slot.object].locate(workspace, &slot.block);
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let release = values
            .release
            .as_ref()
            .map_or_default(|release| format!("release = {}\n", quoted(release)));
        let mapping = format!(
            "[[helm]]\nworkload = {}\ncontainer = {}\nfile = {}\n{release}path = {}\n",
            quoted(&format!("{}/{}", advice.namespace, advice.workload)),
            quoted(&advice.container),
            quoted(&location.file),
            quoted(&block.to_string())
        );
        let is_ambiguous = !is_injected(advice);
        Err(Miss {
            reason: format!("{reason}: check the [[helm]] entry, and add it to bootfit.toml"),
            location: Some(location),
            is_ambiguous,
            mapping: Some(mapping),
        })
    }
}

pub fn is_injected(advice: &Advice) -> bool {
    INJECTED.contains(&advice.container.as_str())
}

fn is_only_app(advice: &Advice, siblings: &[&Advice]) -> bool {
    let is_app = |advice: &Advice| advice.role == Role::App && !is_injected(advice);
    is_app(advice) && siblings.iter().filter(|sibling| is_app(sibling)).count() == 1
}
