//! Sharing a namespace's quotas among the raises that its workloads need.

use super::rules::{harm, memory_limit};
use std::collections::HashSet;

use super::draft::{Draft, PodDraft};
use super::quota::Ledger;
use crate::model::policy::Policy;
use crate::model::resources::{Field, Resources};

/// The ledgers of every quota, with each workload as it is now.
pub fn ledgers(pods: &[PodDraft], policy: &Policy) -> Vec<Ledger> {
    if policy.quotas.is_empty() {
        return Vec::new();
    }
    let shapes: Vec<_> = pods
        .iter()
        .map(|pod| pod.shape(|draft| draft.facts.profile.held()))
        .collect();
    let workloads: Vec<_> = pods.iter().map(PodDraft::pods).zip(&shapes).collect();
    let mut ledgers: Vec<Ledger> = policy
        .quotas
        .iter()
        .flat_map(|quota| Ledger::of(quota, &workloads))
        .collect();
    ledgers.sort_by_key(|ledger| std::cmp::Reverse(ledger.field));
    ledgers
}

/// The ledger once every workload has these resources.
pub fn with<'a>(
    ledger: &Ledger,
    pods: &[PodDraft<'a>],
    resources: impl Fn(&Draft<'a>) -> Resources,
) -> Ledger {
    let mut ledger = ledger.clone();
    for (index, pod) in pods.iter().enumerate() {
        ledger.charge(index, &pod.shape(&resources));
    }
    ledger
}

/// Grants raises worst first, and cuts those that would leave no room for a rollout.
pub fn grant(pods: &mut [PodDraft], ledgers: &[Ledger]) {
    let order = worst_first(pods);
    for ledger in ledgers {
        if ledger.field == Field::MemoryLimit && !with(ledger, pods, Draft::outcome).fits() {
            tighten_limits(pods, ledger);
        }
        if !with(ledger, pods, Draft::outcome).fits() {
            cut(pods, &order, ledger);
        }
    }
    for ledger in ledgers {
        mark_waiting(pods, &order, ledger);
    }
}

/// Under a quota that is short of them, lower memory limits free something.
fn tighten_limits(pods: &mut [PodDraft], ledger: &Ledger) {
    let covered = pods
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| ledger.covers(*index));
    for draft in covered.flat_map(|(_, pod)| &mut pod.containers) {
        if let Some(target) = memory_limit::tightened(&draft.facts)
            .filter(|_| draft.is_advised() && harm::to_undo(draft.facts.profile).is_none())
        {
            draft.add(target);
        }
    }
}

/// Each container's workload and place in it.
fn worst_first(pods: &[PodDraft]) -> Vec<(usize, usize)> {
    let mut order = Vec::new();
    for (index, pod) in pods.iter().enumerate() {
        let live =
            (0..pod.containers.len()).filter(|own| !pod.containers[*own].facts.profile.removed);
        order.extend(live.map(|own| (index, own)));
    }
    let urgency = |&(pod, container): &(usize, usize)| {
        let profile = pods[pod].containers[container].facts.profile;
        let throttled_seconds = profile
            .startup
            .filter(|_| profile.measured().boot_is_throttled())
            .and_then(|startup| {
                let under_limit = startup
                    .cpu_seconds
                    .zip(profile.current?.cpu_limit_cores)
                    .map(|(work, limit)| work / limit);
                Some(startup.seconds.or(under_limit)? * startup.throttled_ratio?)
            });
        (
            profile.leak.is_none().then_some(profile.kills.len()),
            throttled_seconds,
            profile.steady.and_then(|steady| steady.throttled_ratio),
        )
    };
    order.sort_by(|a, b| {
        urgency(b)
            .partial_cmp(&urgency(a))
            .expect("figures are finite")
    });
    order
}

fn is_raise(field: Field, from: Resources, to: Resources) -> bool {
    to[field].unwrap_or(0.0) > from[field].unwrap_or(0.0)
}

fn cut<'a>(pods: &mut [PodDraft<'a>], order: &[(usize, usize)], ledger: &Ledger) {
    let field = ledger.field;
    let raises = |draft: &Draft| is_raise(field, draft.facts.current(), draft.outcome());
    let before_raise = |draft: &Draft<'a>| {
        if raises(draft) {
            draft.facts.current()
        } else {
            draft.outcome()
        }
    };
    let mut ledger = with(ledger, pods, before_raise);
    let mut served: HashSet<(usize, &str)> = HashSet::new();
    for &(index, container) in order {
        let facts = pods[index].containers[container].facts;
        if !raises(&pods[index].containers[container]) {
            continue;
        }
        let so_far = |pod: &PodDraft<'a>, served: &HashSet<(usize, &str)>| {
            pod.shape(|draft| {
                let is_served = served.contains(&(index, &draft.facts.profile.name));
                if is_served {
                    draft.outcome()
                } else {
                    before_raise(draft)
                }
            })
        };
        let ceiling = ledger.ceiling(index, &so_far(&pods[index], &served), facts.today()[field]);
        ceiling
            .into_iter()
            .for_each(|ceiling| pods[index].containers[container].add(ceiling));
        served.insert((index, &facts.profile.name));
        ledger.charge(index, &so_far(&pods[index], &served));
    }
}

/// Changes roll out in any order, so a raise that counts on another workload's reduction must wait for it.
fn mark_waiting<'a>(pods: &mut [PodDraft<'a>], order: &[(usize, usize)], ledger: &Ledger) {
    let field = ledger.field;
    let mut ledger = with(ledger, pods, Draft::after_a_rollout);
    let mut granted: HashSet<(usize, &str)> = HashSet::new();
    for &(index, container) in order {
        let draft = &pods[index].containers[container];
        if !ledger.covers(index) || !is_raise(field, draft.after_a_rollout(), draft.outcome()) {
            continue;
        }
        let so_far = |granted: &HashSet<(usize, &str)>| {
            pods[index].shape(|draft| {
                let is_granted = granted.contains(&(index, &draft.facts.profile.name));
                if is_granted {
                    draft.outcome()
                } else {
                    draft.after_a_rollout()
                }
            })
        };
        let key = (index, draft.facts.profile.name.as_str());
        granted.insert(key);
        ledger.charge(index, &so_far(&granted));
        if !ledger.fits() {
            granted.remove(&key);
            ledger.charge(index, &so_far(&granted));
            let waiting = &mut pods[index].containers[container].awaiting_quota;
            waiting.extend((!waiting.contains(&field)).then_some(field));
        }
    }
}
