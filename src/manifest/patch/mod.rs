//! Putting advice into a tree.

mod autoscaler;
mod boost;
pub mod boot;
mod decision;
mod evidence;
mod locate;
mod pod_level;
mod retune;
mod room;
mod runtime;
mod slot;
pub mod standalone;
mod two_phase;
mod workload;

use super::environment::ConfigMaps;
use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

pub use self::locate::Index;
use self::slot::Slot;
pub use self::two_phase::Mode;
use self::workload::Workload;
use super::object::Obstacle;
use super::pod::Template;
use super::transaction;
use super::workspace::{Edit, Location, Workspace};
use crate::model::advice::{Advice, Confidence, by_workload};
use crate::model::finding::{Finding, Severity};
use crate::model::inventory::Status;
use crate::model::json::text;
use crate::model::kind::WorkloadKind;
use crate::model::policy::Policy;
use crate::model::resources::Resources;
use crate::model::settings::Settings;

/// Set to `true` on a workload, or on its pod template, to keep `patch` away.
pub const IGNORE_ANNOTATION: &str = "bootfit/ignore";

pub struct Options<'a> {
    /// Advice below this lowers nothing.
    pub min_confidence: Confidence,
    pub remove_cpu_limits: bool,
    /// The cluster's admission rules are known.
    pub policies_were_read: bool,
    pub feed_leaks: bool,
    /// Hold a CPU request up, rather than widen a probe.
    pub keep_probes: bool,
    /// Set when the advice is too old to trust: a clause that says so.
    pub too_old: Option<String>,
    /// A container is left alone unless some value moves by this share.
    pub threshold: f64,
    pub two_phase: Option<Mode>,
    pub settings: &'a Settings,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Plan {
    pub changes: Vec<Outcome>,
    /// Containers left as they are although the advice differs.
    pub held_back: Vec<Outcome>,
    /// Advice that reached no file.
    pub skipped: Vec<Skipped>,
    /// Files that could not be read.
    pub problems: Vec<Problem>,
    #[serde(skip)]
    pub edits: Vec<Edit>,
}

#[derive(Serialize, JsonSchema)]
pub struct Subject {
    pub cluster: Option<String>,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub workload: String,
    pub container: String,
    #[serde(skip)]
    pub path: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Outcome {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub location: Location,
    pub confidence: Confidence,
    pub from: Resources,
    pub to: Resources,
    /// `null` unless the change moves the time of a boot on a busy node.
    pub on_busy_nodes: Option<boot::BusyTimes>,
    /// What else changes with it.
    pub also: Vec<String>,
    /// Advice that was not followed, and why.
    pub held: Vec<String>,
    pub evidence: Vec<String>,
    /// What the change calls for elsewhere in the manifest.
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct Skipped {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub location: Option<Location>,
    pub reason: String,
    /// It belongs in the tree and could not be put there, which makes the exit status 3.
    pub refused: bool,
    /// An entry for `bootfit.toml` that would settle it.
    pub mapping: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Problem {
    #[serde(flatten)]
    pub location: Location,
    pub reason: String,
}

impl Subject {
    fn new(advice: &Advice) -> Self {
        let Advice {
            cluster,
            namespace,
            kind,
            workload,
            container,
            ..
        } = advice;
        Self {
            cluster: cluster.clone(),
            namespace: namespace.clone(),
            kind: kind.clone(),
            workload: workload.clone(),
            container: container.clone(),
            path: advice.path(),
        }
    }
}

impl Outcome {
    fn new(advice: &Advice, location: Location, from: Resources) -> Self {
        let moved = advice
            .arithmetic
            .iter()
            .filter(|step| advice.outcome()[step.field] != from[step.field])
            .map(|step| format!("{}: {}", step.field.title(), step.text));
        let trouble = advice
            .findings
            .iter()
            .filter(|finding| finding.severity > Severity::Info)
            .map(|finding| finding.message.clone());
        let (also, held, findings) = Default::default();
        Self {
            subject: Subject::new(advice),
            location,
            confidence: advice.confidence,
            from,
            to: from,
            on_busy_nodes: None,
            also,
            held,
            evidence: moved.chain(trouble).collect(),
            findings,
        }
    }

    fn changes_something(&self) -> bool {
        self.from != self.to || !self.also.is_empty()
    }
}

impl Skipped {
    fn new(
        advice: &Advice,
        reason: impl Into<String>,
        location: Option<Location>,
        refused: bool,
    ) -> Self {
        Self {
            subject: Subject::new(advice),
            location,
            reason: reason.into(),
            refused,
            mapping: None,
        }
    }
}

impl Plan {
    fn record(&mut self, outcomes: Vec<Outcome>) {
        for outcome in outcomes {
            if outcome.changes_something() {
                self.changes.push(outcome);
            } else if !outcome.held.is_empty() {
                self.held_back.push(outcome);
            }
        }
    }
}

/// The files under the given paths that do not parse, templates aside.
pub fn problems(workspace: &Workspace) -> impl Iterator<Item = (usize, Problem)> {
    let files = workspace
        .files
        .iter()
        .enumerate()
        .filter(|(_, file)| file.under.is_some() && !file.is_template());
    files.filter_map(|(index, file)| {
        file.refusal.as_ref().map(|refusal| {
            (
                index,
                Problem {
                    location: workspace.locate_line(index, refusal.line),
                    reason: refusal.reason.clone(),
                },
            )
        })
    })
}

/// A file that cannot be read and looks like a policy, which might refuse any change.
fn unread_policy(
    workspace: &Workspace,
    unreadable: &[usize],
    problems: &[Problem],
) -> Option<Obstacle> {
    let is_policy = |line: &str| {
        let line = line.replace(['"', '\'', ','], "");
        let kind = line.trim().strip_prefix("kind:").map_or_default(str::trim);
        [
            "LimitRange",
            "ResourceQuota",
            "ClusterPolicy",
            "Policy",
            "ValidatingPolicy",
            "ValidatingAdmissionPolicy",
        ]
        .contains(&kind)
            || kind.starts_with("K8s")
    };
    let (_, problem) = unreadable
        .iter()
        .zip(problems)
        .find(|(file, _)| workspace.files[**file].text.lines().any(is_policy))?;
    Some(Obstacle {
        location: problem.location.clone(),
        reason: format!(
            "a policy that may refuse the change cannot be read: {}",
            problem.reason
        ),
    })
}

/// Notes the reason where a container is not to be patched.
fn is_patchable(advice: &Advice, settings: &Settings, plan: &mut Plan) -> bool {
    let reason = match advice.recommended {
        _ if settings.of(advice).ignore => "it is opted out, by bootfit.toml",
        None => "there is no advice for it",
        Some(_) => return true,
    };
    plan.skipped.push(Skipped::new(advice, reason, None, false));
    false
}

/// A workload's containers, and the places found for some of them.
type Located<'a> = (Vec<&'a Advice>, Vec<(&'a Advice, Slot)>);

pub fn plan<'a>(
    workspace: &mut Workspace,
    index: &mut Index,
    advised: &'a [Advice],
    options: &'a Options,
    policy_of: &dyn Fn(&str) -> Policy,
) -> Plan {
    let (unreadable, problems): (Vec<usize>, Vec<Problem>) = problems(workspace).unzip();
    let mut plan = Plan {
        problems,
        ..Plan::default()
    };
    let located = locate_all(workspace, index, advised, options, &unreadable, &mut plan);
    let config_maps = ConfigMaps::of(workspace, &index.objects);
    let unread_policy = unread_policy(workspace, &unreadable, &plan.problems);
    let workload = |(siblings, slots): Located<'a>| {
        let (advice, holder) = (slots[0].0, slots[0].1.object);
        Workload {
            options,
            config_maps: &config_maps,
            unread_policy: unread_policy.as_ref(),
            scalers: index.scalers(advice, holder),
            cpu_boost: index.named("StartupCPUBoost", &index.objects[holder].name, holder),
            siblings,
            slots,
        }
    };
    let workloads: Vec<Workload> = located.into_iter().map(workload).collect();
    let rooms = room::rooms(advised, policy_of);
    let (results, edits) = transaction::edit(workspace, &mut index.objects, |tree| {
        let mut rooms = rooms.clone();
        let mut results = Vec::new();
        for workload in &workloads {
            let room = rooms
                .get_mut(&room::place(workload.siblings[0]))
                .expect("each namespace has one");
            results.push((workload, tree.attempt(|tree| workload.patch(tree, room))));
        }
        results
    });
    for (workload, result) in results {
        match result {
            Ok(outcomes) => plan.record(outcomes),
            Err(Obstacle { location, reason }) => {
                let refuse = |(advice, _): &(&Advice, Slot)| {
                    Skipped::new(advice, &reason, Some(location.clone()), true)
                };
                plan.skipped.extend(workload.slots.iter().map(refuse));
            }
        }
    }
    Plan { edits, ..plan }
}

fn locate_all<'a>(
    workspace: &Workspace,
    index: &Index,
    advised: &'a [Advice],
    options: &Options,
    unreadable: &[usize],
    plan: &mut Plan,
) -> Vec<Located<'a>> {
    let mut located: Vec<Located> = Vec::new();
    for siblings in by_workload(
        advised
            .iter()
            .filter(|advice| advice.status != Status::Deleted),
    ) {
        let mut slots = Vec::new();
        for &advice in &siblings {
            if !is_patchable(advice, options.settings, plan) {
                continue;
            }
            match index.locate(workspace, advice, &siblings) {
                Ok(slot) if is_ignored(workspace, index, &slot) => {
                    let location = index.objects[slot.object].locate(workspace, &slot.block);
                    plan.skipped.push(Skipped::new(
                        advice,
                        format!("it is opted out, by {IGNORE_ANNOTATION}"),
                        Some(location),
                        false,
                    ));
                }
                Ok(slot) => slots.push((advice, slot)),
                Err(miss) => {
                    let could_hold_it = |file: &usize| {
                        workspace.files[*file].text.is_empty()
                            || workspace.files[*file].text.contains(&advice.workload)
                    };
                    plan.skipped.push(
                        match unreadable
                            .iter()
                            .position(could_hold_it)
                            .filter(|_| miss.location.is_none())
                            .map(|position| &plan.problems[position])
                        {
                            Some(problem) => Skipped::new(
                                advice,
                                format!(
                                    "it may be in a file that cannot be read: {}",
                                    problem.reason
                                ),
                                Some(problem.location.clone()),
                                true,
                            ),
                            None => Skipped {
                                mapping: miss.mapping,
                                ..Skipped::new(
                                    advice,
                                    miss.reason,
                                    miss.location,
                                    miss.is_ambiguous,
                                )
                            },
                        },
                    );
                }
            }
        }
        located.push((siblings, slots));
    }
    drop_rivals(workspace, index, &mut located, plan);
    located.retain(|(_, slots)| !slots.is_empty());
    located
}

/// Where several containers' advice meets in one place, only a sole running one is written.
fn drop_rivals(workspace: &Workspace, index: &Index, located: &mut [Located], plan: &mut Plan) {
    let mut claims: HashMap<(usize, super::path::Path), Vec<&Advice>> = HashMap::new();
    located
        .iter()
        .flat_map(|(_, slots)| slots)
        .for_each(|(advice, slot)| {
            claims
                .entry((slot.object, slot.block.clone()))
                .or_default()
                .push(advice)
        });
    for (_, slots) in located {
        slots.retain(|(advice, slot)| {
            let is_live = |advice: &Advice| matches!(advice.status, Status::Running | Status::Idle);
            let rivals = &claims[&(slot.object, slot.block.clone())];
            let Some(rival) =
                rivals.iter().find(|rival| rival.key() != advice.key() && (is_live(rival) || !is_live(advice)))
            else {
                return true;
            };
            let reason = format!(
                "{} matches the same place: choose one with -n or --cluster, or add a [[helm]] entry",
                rival.path()
            );
            plan.skipped.push(Skipped::new(
                advice,
                reason,
                Some(index.objects[slot.object].locate(workspace, &slot.block)),
                is_live(advice) || !is_live(rival),
            ));
            false
        });
    }
}

fn is_ignored(workspace: &Workspace, index: &Index, slot: &Slot) -> bool {
    let value = index.objects[slot.object].value(workspace);
    let in_template = Template::of(&value).map(|template| &template.metadata()["annotations"]);
    let around = slot.surroundings(workspace, &value);
    let all = [&value["metadata"]["annotations"], &around["podAnnotations"]]
        .into_iter()
        .chain(in_template);
    all.filter_map(|annotations| text(&annotations[IGNORE_ANNOTATION]))
        .any(|value| !value.eq_ignore_ascii_case("false"))
}
