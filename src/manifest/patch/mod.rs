//! Putting advice into a tree.

mod autoscaler;
mod boost;
pub mod boot;
mod by_name;
mod chart;
mod decision;
mod evidence;
mod exemption;
mod floor;
mod index;
mod locate;
mod operators;
mod outcome;
mod pod_level;
mod retune;
mod room;
mod runtime;
mod slot;
pub mod standalone;
pub mod steps;
pub mod survey;
mod two_phase;
mod workload;

use std::collections::HashMap;

use serde_json::Value;

pub use self::index::{Extent, Index};
pub use self::outcome::{Outcome, Plan, Problem, Skipped};
use self::slot::{Home, Slot};
use self::steps::Steps;
pub use self::two_phase::Mode;
use self::workload::Workload;
use super::environment::ConfigMaps;
use super::helm::Helm;
use super::object::Obstacle;
use super::proof::{Prover, Verdict};
use super::transaction::Tree;
use super::workspace::{Workspace, is_kustomization};
use crate::model::advice::{Advice, Confidence, by_workload};
use crate::model::exclusion::Exclusion;
use crate::model::inventory::Status;
use crate::model::policy::Policy;
use crate::model::settings::Settings;

/// Set to `true` on a workload, or on its pod template, to keep `patch` away.
pub const IGNORE_ANNOTATION: &str = "bootfit/ignore";

pub const DEFAULT_THRESHOLD: f64 = 0.1;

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
    /// Only undo the changes that did harm.
    pub revert: bool,
    pub steps: Steps,
    /// They stay as they are, and still count against quotas.
    pub excluded: Vec<Exclusion>,
    /// The cluster's VerticalPodAutoscalers.
    pub live_autoscalers: Vec<Value>,
    pub settings: &'a Settings,
}

impl<'a> Options<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            min_confidence: Confidence::Medium,
            remove_cpu_limits: false,
            policies_were_read: false,
            feed_leaks: false,
            keep_probes: false,
            too_old: None,
            threshold: DEFAULT_THRESHOLD,
            two_phase: None,
            revert: false,
            steps: Steps::default(),
            excluded: Vec::new(),
            live_autoscalers: Vec::new(),
            settings,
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

/// The files that cannot be read and look like policies, each with the namespaces that it may cover; none for all.
fn unread_policies(
    workspace: &Workspace,
    unreadable: &[usize],
    problems: &[Problem],
) -> Vec<(Vec<String>, Obstacle)> {
    const NAMESPACED: [&str; 4] = [
        "LimitRange",
        "ResourceQuota",
        "Policy",
        "NamespacedValidatingPolicy",
    ];
    const CLUSTER_WIDE: [&str; 4] = [
        "ClusterPolicy",
        "ValidatingPolicy",
        "ValidatingAdmissionPolicy",
        "ClusterResourceQuota",
    ];
    let of_file = |(file, problem): (&usize, &Problem)| {
        let text = workspace.files[*file]
            .text
            .replace(['"', '\'', ',', '\r'], "");
        let values = |key: &'static str| {
            text.lines().filter_map(move |line| {
                line.trim_start_matches([' ', '-'])
                    .strip_prefix(key)?
                    .split_whitespace()
                    .next()
            })
        };
        let is_cluster_wide =
            values("kind:").any(|kind| CLUSTER_WIDE.contains(&kind) || kind.starts_with("K8s"));
        let namespaced = values("kind:")
            .filter(|kind| NAMESPACED.contains(kind))
            .count();
        let namespaces = Vec::from_iter(values("namespace:").map(str::to_owned));
        // An overlay or a deployer may move it, and an object that names no namespace may go to any.
        let is_settled = !is_cluster_wide
            && namespaces.len() >= values("kind:").count()
            && !text.contains("${")
            && !workspace
                .files
                .iter()
                .any(|file| is_kustomization(&file.path) || file.origin.is_some());
        let reason = format!(
            "a policy that may refuse the change cannot be read: {}",
            problem.reason
        );
        let obstacle = Obstacle {
            location: problem.location.clone(),
            reason,
        };
        (is_cluster_wide || namespaced > 0)
            .then(|| (if is_settled { namespaces } else { Vec::new() }, obstacle))
    };
    unreadable
        .iter()
        .zip(problems)
        .filter_map(of_file)
        .collect()
}

/// Notes the reason where a container is not to be patched.
fn is_patchable(advice: &Advice, options: &Options, plan: &mut Plan) -> bool {
    let reason = match advice.recommended {
        _ if options
            .excluded
            .iter()
            .any(|own| own.covers(&advice.namespace, &advice.workload)) =>
        {
            return false;
        }
        _ if options.revert && advice.harmful_change.is_none() => return false,
        _ if options.settings.of(advice).ignore => "it is opted out, by bootfit.toml",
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
    helm: &Helm,
    advised: &'a [Advice],
    options: &'a Options,
    policy_of: &dyn Fn(&str) -> Policy,
) -> Plan {
    let (unreadable, problems): (Vec<usize>, Vec<Problem>) = problems(workspace).unzip();
    let mut plan = Plan {
        problems,
        unrendered: unrendered(workspace, index),
        ..Plan::default()
    };
    let mut located = locate_all(workspace, index, advised, options, &unreadable, &mut plan);
    if options.steps.top.is_some() {
        located.sort_by_cached_key(|(siblings, _)| std::cmp::Reverse(steps::rank(siblings)));
    }
    let config_maps = ConfigMaps::of(workspace, &index.objects);
    let unread_policies = unread_policies(workspace, &unreadable, &plan.problems);
    let workload = |(siblings, slots): Located<'a>| {
        let (advice, holder) = (slots[0].0, slots[0].1.object);
        let unread = unread_policies.iter().find(|(namespaces, _)| {
            namespaces.is_empty() || namespaces.contains(&advice.namespace)
        });
        Workload {
            options,
            config_maps: &config_maps,
            unread_policy: unread.map(|own| &own.1),
            scalers: index.scalers(advice, holder),
            cpu_boost: index.named("StartupCPUBoost", &index.objects[holder].name, holder),
            siblings,
            slots,
        }
    };
    let workloads: Vec<Workload> = located.into_iter().map(workload).collect();
    let rooms = room::rooms(advised, policy_of);
    let pass = |tree: &mut Tree| {
        let (mut rooms, mut results, mut left) = (
            rooms.clone(),
            Vec::new(),
            options.steps.top.unwrap_or(usize::MAX),
        );
        for workload in &workloads {
            if left == 0 {
                break;
            }
            let room = rooms
                .get_mut(&room::place(workload.siblings[0]))
                .expect("each namespace has one");
            let result = results.push_mut(tree.attempt(|tree| workload.patch(tree, room)));
            left -= usize::from(
                result
                    .as_ref()
                    .is_ok_and(|outcomes| steps::counts(&workload.slots, outcomes)),
            );
        }
        results
    };
    let mut prover = Prover::new(helm);
    let tree = Tree::new(workspace, &mut index.objects, &index.rendered);
    let (results, edits) = tree.edit(pass, |tree, edits| prover.check(tree, edits));
    let verdict = |slot: &Slot| match &slot.home {
        Home::Helm(values) => Verdict::Unproven(values.why_unrendered.clone()),
        _ => prover.verdict(slot.object, &index.objects[slot.object], slot.declared),
    };
    let mut results = results.into_iter();
    for Workload { slots, .. } in &workloads {
        match results.next() {
            Some(Ok(outcomes)) => plan.record(
                outcomes
                    .into_iter()
                    .zip(slots)
                    .map(|(outcome, (_, slot))| outcome.with(verdict(slot)))
                    .collect(),
            ),
            Some(Err(Obstacle { location, reason })) => {
                plan.skipped.extend(slots.iter().map(|(advice, _)| {
                    Skipped::new(advice, &reason, Some(location.clone()), true)
                }));
            }
            None => plan.skipped.extend(
                slots
                    .iter()
                    .map(|(advice, _)| Skipped::new(advice, steps::BEYOND_TOP, None, false)),
            ),
        }
    }
    Plan { edits, ..plan }
}

pub fn unrendered(workspace: &Workspace, index: &Index) -> Vec<Problem> {
    let declared = index
        .releases
        .iter()
        .zip(&index.failures)
        .filter(|(release, _)| release.chart.folder.is_some() || !release.is_bare);
    declared
        .filter_map(|(release, failure)| {
            Some(Problem {
                reason: failure.clone()?,
                location: workspace.locate(&index.objects[release.object].layers[0].place),
            })
        })
        .collect()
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
            if !is_patchable(advice, options, plan) {
                continue;
            }
            match index.locate(workspace, advice, &siblings) {
                Ok(slot) => match exemption::of(workspace, index, options, advice, &slot) {
                    Some(reason) => {
                        let location = index.objects[slot.object].locate(workspace, &slot.block);
                        plan.skipped
                            .push(Skipped::new(advice, reason, Some(location), false));
                    }
                    None => slots.push((advice, slot)),
                },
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
                                ..Skipped::new(advice, miss.reason, miss.location, miss.is_refusal)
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
    // One bare chart may have been rendered under several names, all from the same values.
    let claim = |slot: &Slot| match index
        .release_of(slot.object)
        .filter(|release| release.is_bare)
    {
        Some(release) => (
            release.object,
            index.objects[slot.object].layers[0].place.document,
            slot.block.clone(),
        ),
        None => (slot.object, 0, slot.block.clone()),
    };
    let mut claims: HashMap<_, Vec<&Advice>> = HashMap::new();
    for (advice, slot) in located.iter().flat_map(|(_, slots)| slots) {
        claims.entry(claim(slot)).or_default().push(advice);
    }
    for (_, slots) in located {
        slots.retain(|(advice, slot)| {
            let is_live = |advice: &Advice| matches!(advice.status, Status::Running | Status::Idle);
            let rivals = &claims[&claim(slot)];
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
