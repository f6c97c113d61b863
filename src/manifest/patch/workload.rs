//! Patching one workload: its containers, its autoscaler and its boost change together or not at all.

use std::collections::BTreeMap;

use serde_json::Value;

use super::autoscaler::Target;
use super::guard::{Decision, Situation};
use super::locate::Index;
use super::slot::{Home, Slot, Written};
use super::two_phase::{self, Boost, Mode};
use super::{Options, Outcome};
use crate::manifest::kustomize;
use crate::manifest::object::{Object, Obstacle};
use crate::manifest::path::{Change, Path};
use crate::manifest::pod::{BootProbe, JvmOptions, Template};
use crate::manifest::workspace::Workspace;
use crate::model::advice::Advice;
use crate::model::finding::FindingId;
use crate::model::json::{read_resources, text};
use crate::model::policy::Policy;
use crate::model::resources::{Field, Resource, Resources, Role};
use crate::model::schedule::Schedule;
use crate::policy::admission::{self, PodShape};
use crate::policy::constraints::Constraints;
use crate::recommend::{hpa, jvm};

pub struct Job<'a> {
    pub options: &'a Options<'a>,
    pub policy: &'a Policy,
    /// All the workload's containers, found in the tree or not.
    pub siblings: &'a [&'a Advice],
    pub slots: &'a [(&'a Advice, Slot)],
}

/// One container, from its manifest to its decision.
struct Item<'a> {
    slot: &'a Slot,
    situation: Situation<'a>,
    /// What the file says, which under a schedule is the startup size.
    in_file: Resources,
    schedule: Option<Schedule>,
    /// It has a schedule, or may get one.
    is_scheduled: bool,
    /// Whether `null` is the way to remove a CPU limit here.
    needs_null: bool,
    decision: Decision,
}

type Changes = BTreeMap<usize, Vec<Change>>;

impl<'a> Job<'a> {
    pub fn run(
        &self,
        workspace: &mut Workspace,
        index: &mut Index,
    ) -> Result<Vec<Outcome>, Obstacle> {
        let holder = self.slots[0].1.object;
        let values: BTreeMap<usize, Value> = self
            .slots
            .iter()
            .map(|(_, slot)| {
                (
                    slot.object,
                    index.objects[slot.object].value(workspace).into_owned(),
                )
            })
            .collect();
        let template =
            Template::of(&values[&holder]).filter(|_| self.slots[0].1.home == Home::Template);
        let guaranteed = template.as_ref().is_some_and(Template::is_guaranteed);
        let item = |(advice, slot): &'a (&Advice, Slot)| {
            let read = self.item(
                workspace,
                advice,
                slot,
                &values[&slot.object],
                template.as_ref(),
                guaranteed,
            );
            read.map_err(|error| {
                index.objects[slot.object].obstacle(workspace, &slot.block, format!("{error:#}"))
            })
        };
        let mut items = self.slots.iter().map(item).collect::<Result<Vec<_>, _>>()?;

        let targets = self.targets(workspace, index, &values, &mut items);
        let constraints = Constraints::of(self.policy);
        for item in &mut items {
            item.decision = item.situation.decide(
                self.options,
                &constraints,
                self.options.policies_were_read && !self.policy.incomplete,
            );
        }
        let (mut changes, mut outcomes) = (Changes::new(), Vec::new());
        for item in &mut items {
            let location = index.objects[item.slot.object].locate(workspace, &item.slot.block);
            let mut outcome = Outcome::new(item.situation.advice, location, item.in_file);
            changes
                .entry(item.slot.object)
                .or_default()
                .extend(self.changes(item, template.as_ref(), guaranteed, &mut outcome));
            outcomes.push(outcome);
        }
        let first_changed = outcomes
            .iter()
            .position(Outcome::changes_something)
            .unwrap_or(0);
        for (target, percent) in targets
            .iter()
            .filter_map(|target| Some((target, self.retuned(target, &items, template.as_ref())?)))
        {
            changes
                .entry(target.object)
                .or_default()
                .push(target.change(percent));
            outcomes[first_changed].also.push(format!(
                "autoscaler target for {}: {}% → {percent}%, to scale at the same load",
                target.resource.title(),
                target.percent
            ));
        }
        if let Some(template) = &template {
            let checked = self.check_pod(
                template,
                &values[&holder],
                changes.entry(holder).or_default(),
            );
            outcomes[first_changed]
                .also
                .extend(checked.map_err(|reason| {
                    index.objects[holder].obstacle(workspace, &self.slots[0].1.block, reason)
                })?);
        }
        for (object, changes) in &changes {
            index.objects[*object].change(workspace, changes)?;
        }
        if let (Some(template), Some(mode @ (Mode::Vpa | Mode::CpuBoost))) =
            (&template, self.options.two_phase)
        {
            let forced = constraints.forces_cpu_limit()
                || self
                    .siblings
                    .iter()
                    .any(|advice| advice.has(FindingId::CpuLimitForced));
            let mut boosts = Vec::new();
            for (position, item) in items
                .iter()
                .enumerate()
                .filter(|(_, item)| item.schedule.is_none())
            {
                match Boost::new(
                    item.situation.advice,
                    &item.decision.to,
                    mode,
                    guaranteed,
                    forced,
                ) {
                    Some(Ok(boost)) => boosts.push((position, boost)),
                    Some(Err(reason)) => outcomes[position]
                        .held
                        .push(format!("no startup boost: {reason}")),
                    None => {}
                }
            }
            let (positions, boosts): (Vec<usize>, Vec<Boost>) = boosts.into_iter().unzip();
            if !boosts.is_empty()
                && self.boost(workspace, index, mode, template, &values[&holder], &boosts)?
            {
                for (position, boost) in positions.into_iter().zip(&boosts) {
                    outcomes[position].also.push(format!(
                        "startup boost to {} of CPU",
                        Resource::Cpu.readable(boost.startup_cores)
                    ));
                    outcomes[position].findings = items[position].situation.check(&Resources {
                        cpu_request_cores: Some(boost.startup_cores),
                        ..items[position].decision.to
                    });
                }
            }
        }
        for (outcome, item) in outcomes
            .iter_mut()
            .zip(&items)
            .filter(|(outcome, _)| outcome.changes_something())
        {
            outcome.location = index.objects[item.slot.object].locate(workspace, &item.slot.block);
        }
        Ok(outcomes)
    }

    fn item(
        &self,
        workspace: &Workspace,
        advice: &'a Advice,
        slot: &'a Slot,
        object: &Value,
        template: Option<&Template>,
        guaranteed: bool,
    ) -> anyhow::Result<Item<'a>> {
        let around = &slot.surroundings(workspace, object);
        let Written {
            resources: in_file,
            needs_null,
            removal_obstacle,
        } = slot.written(workspace, object, advice)?;
        let schedule = template
            .map(|template| template.schedule(&advice.container))
            .transpose()?
            .flatten();
        let is_wanted = self.options.two_phase == Some(Mode::Controller) && template.is_some();
        let is_scheduled = schedule.is_some()
            || (is_wanted && !two_phase::restarts_on_resize(around, Resource::Cpu));
        let mut situation = Situation {
            advice,
            wanted: if is_scheduled {
                advice.after_boot(guaranteed)
            } else {
                advice.outcome()
            },
            written: template.map_or(in_file, |template| {
                template.settled(&advice.container, in_file)
            }),
            jvm: JvmOptions::of(around).or_else(|| {
                jvm::is_named_like_one(around["image"].as_str(), "").then(JvmOptions::default)
            }),
            probe: BootProbe::of(around),
            removal_obstacle,
            frozen: Vec::new(),
        };
        if self.options.settings.of(advice).jvm == Some(false) {
            situation.jvm = None;
        }
        if guaranteed && schedule.is_some() && advice.startup_size().is_none() {
            situation.frozen.push((
                Resource::Cpu,
                "it has two phases, and this advice has no startup size".to_owned(),
            ));
        }
        Ok(Item {
            slot,
            situation,
            in_file,
            schedule,
            is_scheduled,
            needs_null,
            decision: Decision::default(),
        })
    }

    /// The autoscaler targets in the tree. A request whose target is elsewhere gets frozen.
    fn targets(
        &self,
        workspace: &Workspace,
        index: &Index,
        values: &BTreeMap<usize, Value>,
        items: &mut [Item],
    ) -> Vec<Target> {
        let (advice, slot) = &self.slots[0];
        let of_scaler =
            |scaler: usize| Target::of_autoscaler(scaler, &index.objects[scaler].value(workspace));
        let mut targets: Vec<Target> = index
            .scalers(advice, slot.object)
            .into_iter()
            .flat_map(of_scaler)
            .collect();
        let mut unseen: Vec<Resource> = Vec::new();
        for (_, slot) in self
            .slots
            .iter()
            .filter(|(_, slot)| matches!(slot.home, Home::Helm { .. }))
        {
            for found in Target::of_values(
                slot.object,
                &values[&slot.object],
                &slot.block,
                slot.chart_defaults(workspace),
            ) {
                found.map_or_else(
                    |resource| unseen.push(resource),
                    |target| targets.push(target),
                );
            }
        }
        for item in items {
            let advice = item.situation.advice;
            let counted = targets.iter().filter(|target| {
                hpa::counts(target.container.as_deref(), &advice.container, advice.role)
            });
            for target in counted {
                let requests = hpa::held_requests(
                    self.siblings.iter().copied(),
                    target.container.as_deref(),
                    target.resource,
                );
                item.situation
                    .keep_reachable(target.resource, target.percent, requests);
            }
            let unnamed = (advice.hpa.is_empty() && advice.has(FindingId::HpaRetune))
                .then_some(Resource::Cpu);
            for resource in advice
                .hpa
                .iter()
                .map(|retune| retune.resource)
                .chain(unnamed)
                .chain(unseen.clone())
            {
                if !targets.iter().any(|target| target.resource == resource) {
                    item.situation.frozen.push((
                        resource,
                        "its autoscaler's target must change with it, and is not in the given paths".to_owned(),
                    ));
                }
            }
        }
        targets
    }

    fn changes(
        &self,
        item: &mut Item,
        template: Option<&Template>,
        guaranteed: bool,
        outcome: &mut Outcome,
    ) -> Vec<Change> {
        let (advice, mut to, mut changes) = (item.situation.advice, item.decision.to, Vec::new());
        match template {
            Some(template) if item.is_scheduled => {
                let container = template
                    .containers()
                    .into_iter()
                    .find(|own| own.name == advice.container);
                let container = container.expect("its slot is in this template");
                let schedule = two_phase::schedule(
                    advice,
                    container.value,
                    &to,
                    item.schedule,
                    guaranteed,
                    self.options.threshold,
                );
                to = schedule.map_or(to, |schedule| schedule.apply(to, true, guaranteed));
                if schedule != item.schedule {
                    changes = two_phase::for_controller(template, &container, schedule);
                    outcome.also.extend(schedule.map(|schedule| {
                        format!("two phases ({schedule}); without bootfit controller its pods stay at the startup size")
                    }));
                }
                item.schedule = schedule;
            }
            _ => {}
        }
        if let (Some(mode), Some(size), None) =
            (self.options.two_phase, advice.two_phase, item.schedule)
        {
            let obstacle = match template {
                None => Some("two phases need a pod template to edit"),
                _ if size.awaiting_quota => {
                    Some("it fits the quota only once the namespace's reductions have rolled out")
                }
                _ => (mode == Mode::Controller && !item.is_scheduled)
                    .then_some("its resizePolicy restarts it on a resize"),
            };
            outcome
                .held
                .extend(obstacle.map(|reason| format!("no startup size: {reason}")));
        }
        for field in Field::ALL
            .into_iter()
            .filter(|field| to[*field] != item.in_file[*field])
        {
            let value = to[field]
                .map(|value| field.resource().canonical(value).into())
                .or(item.needs_null.then_some(Value::Null));
            changes.push((
                item.slot
                    .block
                    .key(field.section())
                    .key(field.resource().name()),
                value,
            ));
        }
        // A mapping that is about to be filled must not be dropped as empty first.
        changes.sort_by_key(|change| change.1.is_none());
        outcome.to = to;
        outcome.held.append(&mut item.decision.held);
        if outcome.changes_something() {
            outcome.findings = item.situation.check(&to);
        }
        changes
    }

    /// The target's new value, if the requests that it counts have changed.
    fn retuned(&self, target: &Target, items: &[Item], template: Option<&Template>) -> Option<f64> {
        let field = target.resource.request();
        let mut requests: BTreeMap<String, (Role, Option<f64>, Option<f64>)> = BTreeMap::new();
        for advice in self.siblings {
            requests.insert(
                advice.container.clone(),
                (advice.role, advice.held()[field], advice.held()[field]),
            );
        }
        for (template, container) in template.iter().flat_map(|template| {
            template
                .containers()
                .into_iter()
                .map(move |container| (template, container))
        }) {
            let written = template.settled(
                &container.name,
                read_resources(&container.value["resources"]).unwrap_or_default(),
            );
            if let Some(request) = written[field].or(written[target.resource.limit()]) {
                requests.insert(
                    container.name,
                    (container.role, Some(request), Some(request)),
                );
            }
        }
        for Item {
            situation,
            decision,
            ..
        } in items
        {
            let [old, new] = [&situation.written, &decision.to]
                .map(|resources| situation.effective(resources, field));
            // A target was set for what the pods hold, which is less if they are shrunk after their boot.
            let is_shrunk = new != old
                && old == situation.advice.current[field]
                && situation.advice.held()[field] < old;
            let old = if is_shrunk {
                situation.advice.held()[field]
            } else {
                old
            };
            requests
                .entry(situation.advice.container.clone())
                .and_modify(|request| (request.1, request.2) = (old, new));
        }
        let counted = || {
            requests
                .iter()
                .filter(|(name, request)| hpa::counts(target.container.as_deref(), name, request.0))
                .map(|(_, request)| request)
        };
        let (old, new): (f64, f64) = (
            counted().map(|request| request.1).sum::<Option<f64>>()?,
            counted().map(|request| request.2).sum::<Option<f64>>()?,
        );
        (old != new && old > 0.0 && new > 0.0)
            .then(|| hpa::same_scaling_point(target.percent, old, new))
            .filter(|percent| *percent != target.percent)
    }

    /// Raises pod-level resources to cover the containers, then puts the pod through admission.
    fn check_pod(
        &self,
        template: &Template,
        object: &Value,
        changes: &mut Vec<Change>,
    ) -> Result<Vec<String>, String> {
        let Some(before) = template.shape().ok().filter(|_| !changes.is_empty()) else {
            return Ok(Vec::new());
        };
        let mut patched = object.clone();
        changes
            .iter()
            .for_each(|(path, value)| path.apply(&mut patched, value.clone()));
        let mut after = Template::of(&patched)
            .and_then(|template| template.shape().ok())
            .unwrap_or(before.clone());
        let containers = admission::with_defaults(
            &Policy::default(),
            &PodShape {
                pod_level: Resources::default(),
                ..after.clone()
            },
        );
        let mut notes = Vec::new();
        for field in Field::ALL {
            let request = after.pod_level[field.resource().request()]
                .or(containers.total(field.resource().request()));
            let largest_limit = containers
                .containers
                .iter()
                .map(|container| container.1[field]);
            let needed = if field.is_limit() {
                crate::model::stats::max_known(largest_limit.chain([request]))
            } else {
                containers.total(field)
            };
            if let Some(needed) = needed
                .map(|needed| field.resource().round_up(needed))
                .filter(|needed| after.pod_level[field].is_some_and(|whole| whole < *needed))
            {
                after.pod_level[field] = Some(needed);
                changes.push((
                    template.path.join("spec.resources").join(&field.key()),
                    Some(field.resource().canonical(needed).into()),
                ));
                notes.push(format!(
                    "pod-level {} raised to {}, to cover its containers",
                    field.title(),
                    field.readable(Some(needed))
                ));
            }
        }
        // Room in the quota was judged with the advice; a pod that is refused today is not made worse.
        let policy = self.policy.with_empty_quotas();
        match admission::admit(&policy, &after) {
            Err(rejection) if admission::admit(&policy, &before).is_ok() => {
                Err(format!("the patched pod would be rejected: {rejection}"))
            }
            _ => Ok(notes),
        }
    }

    /// Creates or updates the workload's boosting object. False when it was right already.
    fn boost(
        &self,
        workspace: &mut Workspace,
        index: &mut Index,
        mode: Mode,
        template: &Template,
        workload: &Value,
        boosts: &[Boost],
    ) -> Result<bool, Obstacle> {
        let (advice, holder) = (self.slots[0].0, self.slots[0].1.object);
        let existing = match mode {
            Mode::Vpa => index
                .scalers(advice, holder)
                .into_iter()
                .find(|scaler| index.objects[*scaler].kind == "VerticalPodAutoscaler"),
            _ => index.named("StartupCPUBoost", &index.objects[holder].name, holder),
        };
        let before_start = self
            .siblings
            .iter()
            .filter(|advice| advice.role == Role::Init)
            .filter_map(|advice| advice.startup?.slowest_seconds)
            .sum();
        let fill = |object: &Value| {
            two_phase::fill(mode, object, boosts, before_start, self.options.threshold)
        };
        if let Some(existing) = existing {
            let changes = fill(&index.objects[existing].value(workspace));
            return index.objects[existing]
                .change(workspace, &changes)
                .map(|()| !changes.is_empty());
        }
        let object: &Object = &index.objects[holder];
        let mut boost = two_phase::skeleton(mode, workload, &advice.workload, template);
        for (key, value) in kustomize::pod_labels(workspace, object)
            .into_iter()
            .filter(|_| mode == Mode::CpuBoost)
        {
            boost["selector"]["matchLabels"][key] = value.into();
        }
        if advice.kind == "Rollout" && mode == Mode::Vpa {
            boost["spec"]["targetRef"] = serde_json::json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": advice.workload});
        }
        fill(&boost)
            .into_iter()
            .for_each(|(path, value)| path.apply(&mut boost, value));
        let (stage, file) = (object.home(workspace, 0), object.layers[0].place.file);
        boost["metadata"]["name"] = stage
            .and_then(|stage| object.stages[stage].name.clone())
            .unwrap_or(object.original_name.clone())
            .into();
        Path::dotted("metadata.namespace").apply(
            &mut boost,
            object
                .namespace
                .clone()
                .or(text(&workload["metadata"]["namespace"]))
                .map(Value::from),
        );
        let path = workspace.files[file].path.clone();
        let added = match stage {
            Some(stage) => object
                .add_file(workspace, stage, "boost", boost, "resources", |name| {
                    name.into()
                })
                .map(drop),
            None if !object.stages.is_empty() => {
                Err("it has no overlay of its own in the given paths to hold a boost".to_owned())
            }
            None if path.extension().is_some_and(|end| end == "json") => {
                let beside =
                    workspace.create(path.with_extension("boost.yaml"), Default::default());
                beside.map(|file| _ = workspace.append(file, boost)).ok_or(
                    "a JSON file holds one object: give its folder, so that the boost can go beside it".to_owned(),
                )
            }
            None => {
                workspace.append(file, boost);
                Ok(())
            }
        };
        added
            .map(|()| true)
            .map_err(|reason| object.obstacle(workspace, &Path::default(), reason))
    }
}
