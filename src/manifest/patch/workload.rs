//! Patching one workload: its containers, its autoscaler and its boost change together or not at all.

use std::collections::BTreeMap;

use serde_json::Value;

use super::decision::{Decision, Rules, Situation};
use super::room::Room;
use super::slot::{Home, Slot, Written};
use super::two_phase::{self, Boost, Mode};
use super::{Options, Outcome, pod_level, runtime};
use crate::manifest::object::Obstacle;
use crate::manifest::path::Change;
use crate::manifest::pod::{BootProbe, JvmOptions, Template};
use crate::manifest::transaction::Tree;
use crate::manifest::workspace::Workspace;
use crate::model::advice::Advice;
use crate::model::bound::{Cause, Demand};
use crate::model::resources::{Field, Resource, Resources};
use crate::model::schedule::Schedule;
use crate::sizing::{AWAITING_QUOTA, jvm, stored};

pub struct Workload<'a> {
    pub options: &'a Options<'a>,
    /// All its containers, found in the tree or not.
    pub siblings: Vec<&'a Advice>,
    pub slots: Vec<(&'a Advice, Slot)>,
    /// The autoscalers of every sort that name it.
    pub scalers: Vec<usize>,
    /// Its StartupCPUBoost.
    pub cpu_boost: Option<usize>,
}

/// One container, from its manifest to its decision.
pub struct Item<'a> {
    slot: &'a Slot,
    pub situation: Situation<'a>,
    /// What the file says, which under a schedule is the startup size.
    in_file: Resources,
    schedule: Option<Schedule>,
    /// It has a schedule, or may get one.
    is_scheduled: bool,
    /// Whether `null` is the way to remove a CPU limit here.
    needs_null: bool,
    pub decision: Decision,
}

type Changes = BTreeMap<usize, Vec<Change>>;

impl<'a> Workload<'a> {
    pub fn patch(&'a self, tree: &mut Tree, room: &mut Room<'a>) -> Result<Vec<Outcome>, Obstacle> {
        let first = &self.slots[0].1;
        let value = |(_, slot): &(&Advice, Slot)| {
            (
                slot.object,
                tree.object(slot.object).value(tree.workspace).into_owned(),
            )
        };
        let values: BTreeMap<usize, Value> = self.slots.iter().map(value).collect();
        let template =
            Template::of(&values[&first.object]).filter(|_| first.home == Home::Template);
        let template = template.as_ref();
        let guaranteed = template.is_some_and(Template::is_guaranteed);
        let targets = self.targets(tree, &values);
        let mut items = Vec::new();
        for (advice, slot) in &self.slots {
            let item = self.item(
                tree.workspace,
                advice,
                slot,
                &values[&slot.object],
                template,
                guaranteed,
            );
            let obstacle = |error| {
                tree.object(slot.object)
                    .obstacle(tree.workspace, &slot.block, format!("{error:#}"))
            };
            let item = items.push_mut(item.map_err(obstacle)?);
            item.situation
                .bounds
                .extend(self.autoscaler_bounds(&targets, advice));
        }
        let rules = room.rules(
            &self.siblings,
            template.and_then(|template| template.shape().ok()),
            self.options,
        );
        let situations = items.iter_mut().map(|item| &mut item.situation).collect();
        let decisions = room.decide(&self.siblings, situations, self.options, &rules);

        let (mut changes, mut outcomes) = (Changes::new(), Vec::new());
        for (item, decision) in items.iter_mut().zip(decisions) {
            item.decision = decision;
            let location = tree
                .object(item.slot.object)
                .locate(tree.workspace, &item.slot.block);
            let outcome =
                outcomes.push_mut(Outcome::new(item.situation.advice, location, item.in_file));
            changes
                .entry(item.slot.object)
                .or_default()
                .extend(self.changes(item, template, guaranteed, outcome));
        }
        let first_changed = outcomes
            .iter()
            .position(Outcome::changes_something)
            .unwrap_or(0);
        let also = &mut outcomes[first_changed].also;
        for target in &targets.in_tree {
            if let Some(percent) = self.retuned(target, &items, template) {
                changes
                    .entry(target.object)
                    .or_default()
                    .push(target.change(percent));
                also.push(format!(
                    "autoscaler target for {}: {}% → {percent}%, to scale at the same load",
                    target.resource.title(),
                    target.percent
                ));
            }
        }
        if let Some(template) = template {
            let own = changes.entry(first.object).or_default();
            let checked = pod_level::check(&room.policy, template, &values[&first.object], own);
            also.extend(checked.map_err(|reason| {
                tree.object(first.object)
                    .obstacle(tree.workspace, &first.block, reason)
            })?);
        }
        for (object, changes) in &changes {
            tree.change(*object, changes)?;
        }
        if let Some(template) = template {
            self.boost(
                tree,
                template,
                &values[&first.object],
                &rules,
                &items,
                &mut outcomes,
            )?;
        }
        for (outcome, item) in outcomes
            .iter_mut()
            .zip(&items)
            .filter(|(outcome, _)| outcome.changes_something())
        {
            outcome.location = tree
                .object(item.slot.object)
                .locate(tree.workspace, &item.slot.block);
        }
        Ok(outcomes)
    }

    /// In the modes that leave the startup size to another object.
    fn boost(
        &self,
        tree: &mut Tree,
        template: &Template,
        workload: &Value,
        rules: &Rules,
        items: &[Item],
        outcomes: &mut [Outcome],
    ) -> Result<(), Obstacle> {
        let Some(mode @ (Mode::Vpa | Mode::CpuBoost)) = self.options.two_phase else {
            return Ok(());
        };
        let is_forced = |advice: &&Advice| {
            let bounds = stored::bounds(advice, advice.outcome(), self.options.settings.of(advice));
            bounds
                .iter()
                .any(|bound| bound.demand == Demand::Required && bound.cause == Cause::Admission)
        };
        let forced = rules.constraints.forces_cpu_limit() || self.siblings.iter().any(is_forced);
        let (mut boosts, mut boosted) = (Vec::new(), Vec::new());
        for (item, outcome) in items
            .iter()
            .zip(outcomes)
            .filter(|(item, _)| item.schedule.is_none())
        {
            match Boost::new(
                item.situation.advice,
                &item.decision.to,
                mode,
                template.is_guaranteed(),
                forced,
            ) {
                Some(Ok(boost)) => {
                    boosted.push((item, outcome, boost.startup_cores));
                    boosts.push(boost);
                }
                Some(Err(reason)) => outcome.held.push(format!("no startup boost: {reason}")),
                None => {}
            }
        }
        if !boosts.is_empty() && self.write_boost(tree, mode, template, workload, &boosts)? {
            for (item, outcome, cores) in boosted {
                outcome.also.push(format!(
                    "startup boost to {} of CPU",
                    Resource::Cpu.readable(cores)
                ));
                outcome.findings =
                    runtime::findings(&item.situation, &item.decision.to.with_cpu(cores, false));
            }
        }
        Ok(())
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
            bounds: Vec::new(),
        };
        if self.options.settings.of(advice).jvm == Some(false) {
            situation.jvm = None;
        }
        if guaranteed && schedule.is_some() && advice.startup_size().is_none() {
            situation.bounds.push(Cause::Manifest.pin(
                Field::CpuRequest,
                "it has two phases, and this advice has no startup size",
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

    fn changes(
        &self,
        item: &mut Item,
        template: Option<&Template>,
        guaranteed: bool,
        outcome: &mut Outcome,
    ) -> Vec<Change> {
        let (advice, mut to, mut changes) = (item.situation.advice, item.decision.to, Vec::new());
        if let Some(template) = template.filter(|_| item.is_scheduled) {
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
        if let (Some(mode), Some(size), None) =
            (self.options.two_phase, advice.two_phase, item.schedule)
        {
            let obstacle = match template {
                None => Some("two phases need a pod template to edit"),
                _ if size.awaiting_quota => Some(AWAITING_QUOTA),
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
            outcome.findings = runtime::findings(&item.situation, &to);
        }
        changes
    }
}
