//! What a tree says about each container, for holding one tree against another.

use std::collections::HashSet;

use super::autoscaler::Target;
pub use super::boot::Probe;
use super::index::Index;
use super::slot::{Home, Slot};
use super::workload::Workload;
use super::{Options, Problem, room, runtime};
use crate::manifest::environment::ConfigMaps;
use crate::manifest::object::Obstacle;
use crate::manifest::path::Path;
use crate::manifest::pod::{STARTUP_PROBE, Template};
use crate::manifest::program::Program;
use crate::manifest::transaction::Tree;
use crate::manifest::workspace::{Location, Workspace};
use crate::model::advice::{Advice, by_workload};
use crate::model::bound::Bound;
use crate::model::inventory::Status;
use crate::model::json::amount;
use crate::model::policy::Policy;
use crate::model::profile::ContainerKey;
use crate::model::resources::{Field, Resource, Resources};
use crate::policy::admission::{self, PodShape};
use crate::sizing::hpa;

#[derive(Default)]
pub struct Survey {
    pub said: Vec<Said>,
    /// Values that cannot be read.
    pub problems: Vec<Problem>,
}

/// One container's settings.
#[derive(Clone)]
pub struct Said {
    pub key: ContainerKey,
    /// Tells apart containers of one name that no metrics were matched to: the file that deploys it.
    pub variant: Option<String>,
    pub written: Resources,
    /// With the defaults that a pod gets.
    pub effective: Resources,
    /// With only those that LimitRanges are known to give.
    pub defaulted: Resources,
    pub program: Program,
    pub probe: Probe,
    /// `None` where an autoscaler or a default sets them.
    pub replicas: Option<u32>,
    pub targets: Vec<Scaling>,
    /// What its program, its deadlines, its floor and its quotas demand.
    pub bounds: Vec<Bound>,
    /// Why policies would refuse its pod.
    pub rejection: Option<String>,
    pub at: Places,
}

/// A utilisation target that counts the container.
#[derive(Clone, PartialEq)]
pub struct Scaling {
    pub resource: Resource,
    pub percent: f64,
    /// What that is a share of. `None` where the pod has a request of its own.
    pub requests: Option<f64>,
    pub location: Location,
}

#[derive(Clone)]
pub struct Places {
    /// By `Field`.
    pub fields: [Location; 4],
    pub probe: Location,
    pub replicas: Location,
    pub options: Location,
}

/// Every container that has advice and one place in the tree, then every other one in a pod template.
pub fn survey(
    workspace: &mut Workspace,
    index: &mut Index,
    advised: &[Advice],
    options: &Options,
    policy_of: &dyn Fn(&str) -> Policy,
) -> Survey {
    let mut located = Vec::new();
    for siblings in by_workload(
        advised
            .iter()
            .filter(|advice| advice.status != Status::Deleted),
    ) {
        let slots = Vec::from_iter(siblings.iter().filter_map(|advice| {
            Some((*advice, index.locate(workspace, advice, &siblings).ok()?))
        }));
        located.push((siblings, slots, None));
    }
    let taken: HashSet<(usize, Path)> = located
        .iter()
        .flat_map(|own| &own.1)
        .map(|(_, slot)| (slot.object, slot.block.clone()))
        .collect();
    let others = unmatched(workspace, index, &taken);
    for (variant, containers) in &others {
        let slots = Vec::from_iter(
            containers
                .iter()
                .map(|(advice, slot)| (advice, slot.clone())),
        );
        located.push((
            slots.iter().map(|own| own.0).collect(),
            slots,
            Some(variant.clone()),
        ));
    }
    let (config_maps, rooms) = (
        ConfigMaps::of(workspace, &index.objects),
        room::rooms(advised, policy_of),
    );
    let mut workloads = Vec::new();
    for (siblings, slots, variant) in located.into_iter().filter(|own| !own.1.is_empty()) {
        let scalers = index.scalers(slots[0].0, slots[0].1.object);
        workloads.push((
            Workload {
                options,
                config_maps: &config_maps,
                unread_policy: None,
                siblings,
                slots,
                scalers,
                cpu_boost: None,
            },
            variant,
        ));
    }
    let (tree, mut all) = (
        Tree::new(workspace, &mut index.objects, &index.rendered),
        Survey::default(),
    );
    for (workload, variant) in &workloads {
        let room = rooms
            .get(&room::place(workload.siblings[0]))
            .filter(|_| variant.is_none());
        match workload.say(&tree, room, variant) {
            Ok(said) => all.said.extend(said),
            Err(Obstacle { location, reason }) => all.problems.push(Problem { location, reason }),
        }
    }
    all
}

/// For each workload, the file that deploys it, and its containers with advice that says nothing.
fn unmatched(
    workspace: &Workspace,
    index: &Index,
    taken: &HashSet<(usize, Path)>,
) -> Vec<(String, Vec<(Advice, Slot)>)> {
    let mut found = Vec::new();
    for (position, object) in index
        .objects
        .iter()
        .enumerate()
        .filter(|(_, object)| !object.name.is_empty())
    {
        let value = object.value(workspace);
        let mut containers = Vec::new();
        for container in Template::of(&value).map_or_default(|template| template.containers()) {
            let slot = Slot::new(position, container.path.key("resources"), Home::Template);
            let (namespace, workload) = (
                object.namespace.clone().unwrap_or_default(),
                object.name.clone(),
            );
            let advice = Advice {
                namespace,
                workload,
                kind: object.kind.as_str().into(),
                container: container.name,
                role: container.role,
                ..Advice::default()
            };
            containers.extend(
                (!taken.contains(&(position, slot.block.clone()))).then_some((advice, slot)),
            );
        }
        let file = &workspace.files[object
            .stages
            .last()
            .map_or(object.layers[0].place.file, |stage| stage.file)];
        let within = file.under.map_or(&*file.path, |root| {
            file.path.trim_prefix(&workspace.roots[root])
        });
        found.extend((!containers.is_empty()).then(|| (within.display().to_string(), containers)));
    }
    found
}

impl<'a> Workload<'a> {
    fn say(
        &'a self,
        tree: &Tree,
        room: Option<&room::Room<'a>>,
        variant: &Option<String>,
    ) -> Result<Vec<Said>, Obstacle> {
        let (values, first) = (self.values(tree), &self.slots[0].1);
        let template =
            Template::of(&values[&first.object]).filter(|_| first.home == Home::Template);
        let shape = template.as_ref().and_then(|template| template.shape().ok());
        let targets = self.targets(tree, &values);
        let items = self.items(tree, &values, template.as_ref())?;
        let situations = Vec::from_iter(items.iter().map(|item| &item.situation));
        let settled = |advice: &Advice| {
            situations
                .iter()
                .find(|own| own.advice.container == advice.container)
                .map_or(advice.held(), |own| own.effective(own.written))
        };
        let scaling = |target: &Target| Scaling {
            resource: target.resource,
            percent: target.percent,
            requests: shape
                .as_ref()
                .is_none_or(|pod| pod.pod_level[target.resource.request()].is_none())
                .then(|| {
                    let pod = self
                        .siblings
                        .iter()
                        .map(|own| (own.container.as_str(), own.role, settled(own)));
                    hpa::requests(pod, target.container.as_deref(), target.resource)
                }),
            location: tree.locate(target.object, &target.path),
        };
        let rejection = room
            .zip(shape.as_ref())
            .and_then(|(room, pod)| admission::admit(&room.policy.with_empty_quotas(), pod).err());
        let mut all = Vec::new();
        for item in &items {
            let (situation, slot, advice) = (&item.situation, item.slot, item.situation.advice);
            let at = |path: Path| tree.locate(slot.object, &path);
            let container = slot.block.parent();
            let is_scaled = self
                .scalers
                .iter()
                .any(|scaler| tree.object(*scaler).kind != "VerticalPodAutoscaler")
                || !advice.hpa.is_empty();
            let replicas = if template.is_some() {
                Path::dotted("spec.replicas")
            } else {
                container.key("replicaCount")
            };
            let probe = if matches!(&situation.probe, Probe::Seen(own) if own.key != STARTUP_PROBE)
            {
                "livenessProbe"
            } else {
                STARTUP_PROBE
            };
            let mut bounds = [
                runtime::bounds(situation, self.options.settings.of(advice), true),
                situation.bounds.clone(),
            ]
            .concat();
            bounds.extend(room.into_iter().flat_map(|room| {
                room.ceilings(
                    &self.siblings,
                    &situations,
                    situation,
                    shape.clone(),
                    self.options,
                )
            }));
            all.push(Said {
                key: advice.key(),
                variant: variant.clone(),
                written: item.in_file,
                effective: situation.effective(item.in_file),
                defaulted: admission::with_defaults(
                    room.map_or(&Policy::default(), |room| &room.policy),
                    &PodShape::of([(advice.role, item.in_file)]),
                )
                .containers[0]
                    .1,
                program: situation.program.clone(),
                probe: situation.probe,
                replicas: amount(replicas.of(&values[&slot.object]))
                    .ok()
                    .flatten()
                    .filter(|_| !is_scaled)
                    .map(|count| count as u32),
                targets: targets
                    .all()
                    .filter(|own| {
                        hpa::counts(own.container.as_deref(), &advice.container, advice.role)
                    })
                    .map(scaling)
                    .collect(),
                bounds,
                rejection: rejection.as_ref().map(ToString::to_string),
                at: Places {
                    fields: Field::ALL.map(|field| at(slot.block.join(&field.key()))),
                    probe: at(container.key(probe).key("failureThreshold")),
                    replicas: at(replicas),
                    options: at(item.options_path(&values[&slot.object])),
                },
            });
        }
        Ok(all)
    }
}
