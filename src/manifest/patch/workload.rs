//! Patching one workload: its containers, its autoscaler and its boost change together or not at all.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::boot::{self, Probe};
use super::chart::Levelling::{KeepAllThatAreShared, KeepThose, ToTheLargest};
use super::decision::{Decision, Rules, Situation};
use super::floor::Floors;
use super::room::Room;
use super::slot::{Home, Slot, Written};
use super::two_phase::{self, Boost, Mode};
use super::{Options, Outcome, chart, evidence, pod_level, runtime};
use crate::manifest::environment::{self, ConfigMaps};
use crate::manifest::object::Obstacle;
use crate::manifest::path::{self, Change, Path};
use crate::manifest::pod::Template;
use crate::manifest::program::Program;
use crate::manifest::transaction::Tree;
use crate::model::json::word;

use crate::model::advice::Advice;
use crate::model::bound::{Cause, Demand};
use crate::model::resources::{Field, Resource, Resources};
use crate::model::schedule::Schedule;
use crate::sizing::{AWAITING_QUOTA, stored};

pub struct Workload<'a> {
    pub options: &'a Options<'a>,
    pub config_maps: &'a ConfigMaps,
    pub unread_policy: Option<&'a Obstacle>,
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
    pub slot: &'a Slot,
    pub situation: Situation<'a>,
    /// Why it must stay as it is, which is a refusal if the advice would change it.
    pub doubt: Option<String>,
    /// What the file says, which under a schedule is the startup size.
    pub in_file: Resources,
    schedule: Option<Schedule>,
    /// It has a schedule, or may get one.
    is_scheduled: bool,
    /// Whether `null` is the way to remove a CPU limit here.
    needs_null: bool,
    /// The container, or the values around its block.
    around: Value,
    /// The boots in a row that a rollout takes.
    waves: f64,
    pub decision: Decision,
}

type Changes = BTreeMap<usize, Vec<Change>>;

fn floors(tree: &Tree, slot: &Slot) -> anyhow::Result<Floors> {
    let (object, path) = &slot.floor;
    Floors::parse(word(path.of(&tree.object(*object).value(tree.workspace))))
}

fn floor_name(advice: &Advice, slot: &Slot) -> String {
    if slot.declared.is_some() {
        format!("{}/{}", advice.workload, advice.container)
    } else {
        advice.container.clone()
    }
}

impl Item<'_> {
    /// Where its heap options are, as far as that shows.
    pub fn options_path(&self, object: &Value) -> Path {
        let (container, mut found) = (self.slot.block.parent(), None);
        path::walk(container.of(object), &mut |place, value| {
            let is_option = [
                "-Xmx",
                "MaxHeapSize",
                "MaxRAMPercentage",
                "max-old-space-size",
            ]
            .iter()
            .any(|option| word(value).contains(option));
            found = found.take().or(is_option.then(|| place.clone()));
            true
        });
        container.append(&found.unwrap_or_default())
    }
}

impl<'a> Workload<'a> {
    pub fn patch(&'a self, tree: &mut Tree, room: &mut Room<'a>) -> Result<Vec<Outcome>, Obstacle> {
        let first = &self.slots[0].1;
        let values = self.values(tree);
        let template =
            Template::of(&values[&first.object]).filter(|_| first.home == Home::Template);
        let template = template.as_ref();
        let guaranteed = template.is_some_and(Template::is_guaranteed);
        let targets = self.targets(tree, &values);
        let shape = template.and_then(|template| template.shape().ok());
        let mut pod_level = [shape.as_ref().map_or_default(|shape| shape.pod_level); 2];
        let mut items = self.items(tree, &values, template)?;
        for item in &mut items {
            let bounds = self.autoscaler_bounds(&targets, &item.situation, pod_level[0]);
            item.situation.bounds.extend(bounds);
            self.fit_to_chart(tree, item);
        }
        let rules = room.rules(&self.siblings, shape, self.options);
        self.decide(tree, room, &rules, &mut items);
        // A chart's template takes only the changes that its values lead to.
        let editable = template.filter(|_| tree.object(first.object).release.is_none());
        let (mut changes, mut outcomes) = (Changes::new(), Vec::new());
        for item in &mut items {
            let location = tree.locate(item.slot.object, &item.slot.block);
            let outcome =
                outcomes.push_mut(Outcome::new(item.situation.advice, location, item.in_file));
            outcome.refusal = item.doubt.clone();
            changes
                .entry(item.slot.object)
                .or_default()
                .extend(self.changes(item, editable, guaranteed, outcome));
        }
        self.note_floors(tree, &items, &mut outcomes, &mut changes);
        let first_changed = outcomes
            .iter()
            .position(Outcome::changes_something)
            .unwrap_or(0);
        let also = &mut outcomes[first_changed].also;
        if let Some(template) = template {
            let own = changes.entry(first.object).or_default();
            let checked = pod_level::check(
                &room.policy,
                template,
                &values[&first.object],
                own,
                &mut pod_level[1],
            );
            also.extend(checked.map_err(|reason| {
                tree.object(first.object)
                    .obstacle(tree.workspace, &first.block, reason)
            })?);
        }
        for target in &targets.in_tree {
            if let Some(percent) = self.retuned(target, &items, template, pod_level) {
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
        if let Some(obstacle) = self
            .unread_policy
            .filter(|_| outcomes.iter().any(Outcome::changes_something))
        {
            return Err(obstacle.clone());
        }
        for (object, changes) in &changes {
            tree.change(*object, changes)?;
        }
        if let Some(template) = editable {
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
            outcome.location = tree.locate(item.slot.object, &item.slot.block);
        }
        Ok(outcomes)
    }

    /// The objects that hold its containers.
    pub fn values(&self, tree: &Tree) -> BTreeMap<usize, Value> {
        self.slots
            .iter()
            .map(|(_, slot)| {
                (
                    slot.object,
                    tree.object(slot.object).value(tree.workspace).into_owned(),
                )
            })
            .collect()
    }

    pub fn items(
        &'a self,
        tree: &Tree,
        values: &BTreeMap<usize, Value>,
        template: Option<&Template>,
    ) -> Result<Vec<Item<'a>>, Obstacle> {
        let item = |(advice, slot): &'a (&'a Advice, Slot)| {
            let obstacle = |error| Obstacle {
                location: tree.locate(slot.object, &slot.block),
                reason: format!("{error:#}"),
            };
            self.item(tree, advice, slot, &values[&slot.object], template)
                .map_err(obstacle)
        };
        self.slots.iter().map(item).collect()
    }

    fn note_floors(
        &self,
        tree: &Tree,
        items: &[Item],
        outcomes: &mut [Outcome],
        changes: &mut Changes,
    ) {
        let mut learned: HashMap<&(usize, Path), Floors> = HashMap::new();
        for (item, outcome) in items
            .iter()
            .zip(outcomes)
            .filter(|(item, _)| item.doubt.is_none())
        {
            let (advice, home) = (item.situation.advice, &item.slot.floor);
            let floors = learned
                .entry(home)
                .or_insert_with(|| floors(tree, item.slot).expect("its item has read them"));
            if let Some(line) = floors.learn(
                &floor_name(advice, item.slot),
                advice,
                item.situation.written,
                item.decision.to,
            ) {
                changes
                    .entry(home.0)
                    .or_default()
                    .push((home.1.clone(), Some(floors.to_string().into())));
                outcome.also.push(line);
            }
        }
    }

    fn decide(&self, tree: &Tree, room: &mut Room<'a>, rules: &Rules, items: &mut [Item]) {
        for Item {
            situation, doubt, ..
        } in items.iter_mut()
        {
            let Some(reason) = doubt.take() else { continue };
            let would_change = situation.decide(self.options, rules).to != situation.written;
            situation
                .bounds
                .extend(Field::ALL.map(|field| Cause::Manifest.pin(field, &reason)));
            *doubt = would_change.then_some(reason);
        }
        // The last round only decides, with all that is shared kept as it is.
        for levelling in [
            ToTheLargest,
            ToTheLargest,
            ToTheLargest,
            KeepThose,
            KeepAllThatAreShared,
            KeepAllThatAreShared,
        ] {
            let situations = items.iter_mut().map(|item| &mut item.situation).collect();
            let decisions = room.decide(&self.siblings, situations, self.options, rules);
            items
                .iter_mut()
                .zip(decisions)
                .for_each(|(item, decision)| item.decision = decision);
            if !chart::level(tree, items, levelling) {
                break;
            }
        }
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
        let Some(mode @ (Mode::Vpa | Mode::CpuBoost)) = self
            .options
            .two_phase
            .filter(|_| !template.is_bound_to_its_node())
        else {
            return Ok(());
        };
        let is_forced = |advice: &&Advice| {
            let bounds = stored::bounds(
                advice,
                advice.outcome(),
                false,
                self.options.settings.of(advice),
            );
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
                Some(Ok(_))
                    if mode == Mode::Vpa
                        && self.scalers.iter().any(|scaler| {
                            two_phase::is_turned_off(
                                &tree.object(*scaler).value(tree.workspace),
                                &item.situation.advice.container,
                            )
                        }) =>
                {
                    outcome.held.push(
                        "no startup boost: its VerticalPodAutoscaler's policy for it has mode Off"
                            .to_owned(),
                    );
                }
                Some(Ok(boost)) => {
                    boosted.push((outcome, boost.startup_cores));
                    boosts.push(boost);
                }
                Some(Err(reason)) => outcome.held.push(format!("no startup boost: {reason}")),
                None => {}
            }
        }
        if !boosts.is_empty() && self.write_boost(tree, mode, template, workload, &boosts)? {
            for (outcome, cores) in boosted {
                outcome.also.push(format!(
                    "startup boost to {} of CPU",
                    Resource::Cpu.readable(cores)
                ));
            }
        }
        Ok(())
    }

    fn item(
        &self,
        tree: &Tree,
        advice: &'a Advice,
        slot: &'a Slot,
        value: &Value,
        template: Option<&Template>,
    ) -> anyhow::Result<Item<'a>> {
        let (workspace, object) = (&*tree.workspace, tree.object(slot.object));
        let mut around = slot.surroundings(value);
        self.config_maps.fill_in(workspace, object, &mut around);
        let Written {
            resources: in_file,
            needs_null,
            removal_obstacle,
        } = slot.written(value, advice)?;
        let schedule = template
            .map(|template| template.schedule(&advice.container))
            .transpose()?
            .flatten();
        let guaranteed = template.is_some_and(Template::is_guaranteed);
        let program = Program::of(
            &around,
            environment::image(workspace, object, &around),
            &advice.container,
            template.map_or(&Value::Null, Template::spec),
        );
        // A program that reads its CPU would see the startup size.
        let reads_cpu = program.reads.iter().any(|(field, _)| {
            field.resource() == Resource::Cpu && (guaranteed || !field.is_limit())
        });
        let is_wanted = self.options.two_phase == Some(Mode::Controller)
            && !reads_cpu
            && !two_phase::restarts_on_resize(&around, Resource::Cpu);
        let is_scheduled = (schedule.is_some() || is_wanted)
            && object.release.is_none()
            && advice.harmful_change.is_none()
            && template.is_some_and(|template| !template.is_bound_to_its_node());
        let has_startup_size = is_scheduled
            && advice
                .startup_size()
                .is_some_and(|size| size.cpu_request_cores > size.steady_cpu_request_cores);
        let is_scaled = self
            .scalers
            .iter()
            .any(|scaler| tree.object(*scaler).kind != "VerticalPodAutoscaler");
        let release = slot
            .declared
            .map(|declared| tree.object(declared).value(workspace));
        let deadlines = [value]
            .into_iter()
            .chain(release.as_deref())
            .filter_map(|own| boot::deadline_bound(own, advice));
        let image = program.image.as_deref().filter(|image| {
            object
                .release
                .is_none_or(|release| tree.rendered[release].vouches_for(image))
        });
        let mut situation = Situation {
            advice,
            wanted: if has_startup_size {
                advice.after_boot(guaranteed)
            } else {
                advice.outcome()
            },
            written: template
                .filter(|_| is_scheduled)
                .map_or(in_file, |template| {
                    template.settled(&advice.container, in_file)
                }),
            has_startup_size,
            mismatch: evidence::mismatch(advice, image, value, is_scaled),
            program,
            probe: Probe::of(&slot.home, &around),
            removal_obstacle,
            bounds: deadlines
                .chain(floors(tree, slot)?.bounds(&floor_name(advice, slot)))
                .collect(),
        };
        if guaranteed && is_scheduled && schedule.is_some() && advice.startup_size().is_none() {
            situation.bounds.push(Cause::Manifest.pin(
                Field::CpuRequest,
                "it has two phases, and this advice has no startup size",
            ));
        }
        let waves = boot::waves(value, advice);
        Ok(Item {
            slot,
            doubt: slot.doubt.clone(),
            situation,
            in_file,
            schedule,
            is_scheduled,
            needs_null,
            around,
            waves,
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
        if let Some(template) = template.filter(|_| item.is_scheduled || item.schedule.is_some()) {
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
            )
            .filter(|_| item.is_scheduled);
            to = schedule.map_or(to, |schedule| schedule.apply(to, true, guaranteed));
            if schedule != item.schedule {
                changes = two_phase::for_controller(template, &container, schedule);
                outcome.also.push(match schedule {
    Some(schedule) => format!("two phases ({schedule}); without bootfit controller its pods stay at the startup size"),
    None => "back to one phase".to_owned(),
});
            }
            item.schedule = schedule;
        }
        if let (Some(mode), Some(size), None) =
            (self.options.two_phase, advice.two_phase, item.schedule)
        {
            let obstacle = match template {
                None => Some("two phases need a pod template to edit"),
                Some(template) if template.is_bound_to_its_node() => Some(
                    "its pods are bound to their node, where others would take the room that a boot needs",
                ),
                _ if size.awaiting_quota => Some(AWAITING_QUOTA),
                _ => (mode == Mode::Controller && !item.is_scheduled).then_some(
                    "its resizePolicy restarts it on a resize, or its program reads its CPU",
                ),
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
        let requests =
            [item.in_file, to].map(|own| item.situation.effective(own).cpu_request_cores);
        let probe = boot::widened_probe(&item.situation, &item.around, requests)
            .filter(|_| !self.options.keep_probes);
        if let Some(((path, value), line)) = probe {
            changes.push((Path([item.slot.block.parent().0, path.0].concat()), value));
            outcome.also.push(line);
        }
        outcome.on_busy_nodes = boot::busy_times(advice, requests, item.waves);
        // A mapping that is about to be filled must not be dropped as empty first.
        changes.sort_by_key(|change| change.1.is_none());
        outcome.to = to;
        let [before, after] =
            [item.situation.written, item.decision.to].map(|own| item.situation.effective(own));
        outcome.note_effect(before, after);
        outcome.held.append(&mut item.decision.held);
        if outcome.changes_something() {
            outcome.findings =
                runtime::findings(&item.situation, &to, self.options.settings.of(advice));
        }
        changes
    }
}
