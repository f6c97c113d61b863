//! What happens when nodes go, and their pods boot on the others.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::Serialize;

use super::boots::{self, Consumer};
use super::fleet::{Needs, Pool};
use super::packing::{Item, Layout};
use crate::model::quantity::{cpu, readable_memory};
use crate::model::resources::Resource;
use crate::model::stats;
use crate::model::time::readable_duration;

/// A boot that is late by less than a probe's default period is not missed.
const PROBE_PERIOD: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Danger {
    NoRoom,
    /// The boots on its new node need more memory than is free.
    Memory,
    Probe,
    /// Its PodDisruptionBudget allows no eviction.
    BlocksDrain,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cure {
    OneMoreNode,
    HigherRequest,
    TwoPhases,
    LooserBudget,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Risk {
    pub namespace: String,
    pub workload: String,
    pub danger: Danger,
    /// The most that one loss puts at risk.
    pub pods: usize,
    pub reason: String,
    pub cure: Cure,
    pub next_step: String,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Loss {
    /// The slowest boot afterwards. `null` if none of the pods' boots was measured.
    pub recovery_seconds: Option<f64>,
    pub at_risk: Vec<Risk>,
    /// The workloads of the slowest recovery, slowest first.
    pub boots: Vec<Recovery>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Recovery {
    pub workload: String,
    pub seconds: f64,
    /// On a node with CPU to spare.
    pub unhurried_seconds: f64,
}

/// A pool as it is once the advice is followed.
pub struct Packed<'a> {
    pub pool: &'a Pool<'a>,
    pub layout: Layout,
    pub items: Vec<Item>,
    /// By item.
    pub tenants: Vec<usize>,
    /// By tenant.
    pub needs: Vec<Needs>,
    /// What DaemonSets use on each node.
    pub daemons: Vec<Needs>,
    /// By node: its cores and bytes, before DaemonSets.
    pub wholes: Vec<[f64; 2]>,
}

/// What one loss does to one pod.
pub struct Fate {
    tenant: usize,
    seconds: Option<f64>,
    /// With how far it is past what is allowed: in seconds or bytes.
    danger: Option<(Danger, f64)>,
}

impl Packed<'_> {
    /// The fate of each pod on these nodes.
    pub fn lose(&mut self, lost: &[usize]) -> Vec<Fate> {
        let mut is_left = vec![true; self.layout.sizes.len()];
        lost.iter().for_each(|node| is_left[*node] = false);
        let mut loads = Vec::from_iter((0..is_left.len()).map(|node| self.layout.load(node)));
        let mut homeless = Vec::from_iter(
            lost.iter()
                .flat_map(|node| &self.layout.items[*node])
                .copied(),
        );
        homeless.sort_by_key(|index| std::cmp::Reverse(self.items[*index].size));
        let (mut fates, mut arrivals) = (Vec::new(), BTreeMap::<usize, usize>::new());
        for index in homeless {
            let mut best: Option<usize> = None;
            for node in (0..is_left.len()).filter(|node| is_left[*node]) {
                if best.is_none_or(|best| loads[node] < loads[best])
                    && self.layout.takes(node, &self.items[index], &self.items)
                {
                    best = Some(node);
                }
            }
            let Some(node) = best else {
                fates.push(Fate {
                    tenant: self.tenants[index],
                    seconds: None,
                    danger: Some((Danger::NoRoom, 0.0)),
                });
                continue;
            };
            self.layout.put(node, index, &self.items);
            loads[node] = self.layout.load(node);
            *arrivals.entry(node).or_default() += 1;
        }
        for (node, count) in arrivals {
            fates.extend(self.boot(node, count));
            (0..count).for_each(|_| self.layout.take_back(node, &self.items));
        }
        fates
    }

    /// The last `count` pods of a node boot together.
    fn boot(&self, node: usize, count: usize) -> Vec<Fate> {
        let all = &self.layout.items[node];
        let (old, new) = all.split_at(all.len() - count);
        let needs = |index: &usize| &self.needs[self.tenants[*index]];
        let running = || old.iter().map(needs).chain(&self.daemons);
        let unmeasured = new.iter().map(needs).filter(|own| own.boot.is_none());
        let consumers: Vec<Consumer> = running().chain(unmeasured).map(|own| own.running).collect();
        let [cores, bytes] = self.wholes[node];
        let mut times = boots::seconds(
            cores,
            &consumers,
            &Vec::from_iter(new.iter().filter_map(|index| needs(index).boot)),
        )
        .into_iter();
        let short = running().map(|own| own.bytes).sum::<f64>()
            + new.iter().map(|index| needs(index).boot_bytes).sum::<f64>()
            - bytes;
        let fate = |index: &usize| {
            let (own, seconds) = (needs(index), needs(index).boot.and_then(|_| times.next()));
            let is_late = seconds
                .zip(own.allowed_seconds)
                .is_some_and(|(seconds, allowed)| seconds > allowed + PROBE_PERIOD);
            let is_above_request = own.boot_bytes > self.items[*index].size.0[1] as f64;
            let danger = (short > 0.0 && is_above_request)
                .then_some((Danger::Memory, short))
                .or(is_late.then(|| (Danger::Probe, seconds.unwrap_or(0.0))));
            Fate {
                tenant: self.tenants[*index],
                seconds: seconds.map(|seconds| (seconds + own.init_seconds).ceil()),
                danger,
            }
        };
        new.iter().map(fate).collect()
    }

    fn risk(&self, tenant: usize, danger: Danger, pods: usize, figure: f64) -> Risk {
        let (workload, needs) = (self.pool.tenants[tenant].workload, &self.needs[tenant]);
        let has_two_phases = workload
            .containers
            .iter()
            .any(|advice| advice.startup_size().is_some());
        let allowed = needs.allowed_seconds.unwrap_or(1.0);
        let (reason, request) = match danger {
            Danger::NoRoom => ("no other node has room for it".to_owned(), String::new()),
            Danger::BlocksDrain => (
                "its PodDisruptionBudget allows no eviction".to_owned(),
                String::new(),
            ),
            Danger::Memory => (
                format!(
                    "the boots on its new node need {} more than is free",
                    readable_memory(figure)
                ),
                readable_memory(Resource::Memory.round_up(needs.boot_bytes)),
            ),
            Danger::Probe => (
                format!(
                    "it would boot in {}, and its probe is only known to allow {}",
                    readable_duration(figure),
                    readable_duration(allowed)
                ),
                cpu(Resource::Cpu
                    .round_up(needs.boot.map_or(0.0, |boot| boot.cpu_seconds / allowed))),
            ),
        };
        // Two phases reserve nothing for good, and a request reserves less than a node.
        let (cure, next_step) = match danger {
            Danger::NoRoom => (Cure::OneMoreNode, "keep one more node".to_owned()),
            Danger::BlocksDrain => (
                Cure::LooserBudget,
                "allow one disruption, or add a replica".to_owned(),
            ),
            _ if has_two_phases => (Cure::TwoPhases, "give it two phases".to_owned()),
            _ => (
                Cure::HigherRequest,
                format!("request {request} for its pod"),
            ),
        };
        let advice = workload.containers[0];
        Risk {
            namespace: advice.namespace.clone(),
            workload: advice.workload.clone(),
            danger,
            pods,
            reason,
            cure,
            next_step,
        }
    }

    /// The worst of several losses.
    pub fn summary(&self, losses: &[Vec<Fate>]) -> Loss {
        let mut worst: BTreeMap<(Danger, usize), (usize, f64)> = BTreeMap::new();
        for fates in losses {
            let mut counts: BTreeMap<(Danger, usize), usize> = BTreeMap::new();
            for (tenant, (danger, figure)) in fates
                .iter()
                .filter_map(|fate| Some((fate.tenant, fate.danger?)))
            {
                let (count, known) = (
                    counts.entry((danger, tenant)).or_default(),
                    worst.entry((danger, tenant)).or_default(),
                );
                *count += 1;
                *known = (known.0.max(*count), known.1.max(figure));
            }
        }
        let slowest = |fates: &[Fate]| stats::max_known(fates.iter().map(|fate| fate.seconds));
        let longest = losses.iter().max_by(|a, b| {
            slowest(a)
                .unwrap_or(0.0)
                .total_cmp(&slowest(b).unwrap_or(0.0))
        });
        let mut timed = Vec::from_iter(
            longest
                .into_iter()
                .flatten()
                .filter_map(|fate| Some((fate.seconds?, fate.tenant))),
        );
        timed.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut seen = std::collections::HashSet::new();
        timed.retain(|own| seen.insert(own.1));
        let recovery = |&(seconds, tenant): &(f64, usize)| {
            let needs = &self.needs[tenant];
            let alone = needs
                .boot
                .and_then(|boot| stats::ratio(boot.cpu_seconds, boot.consumer.cores))
                .unwrap_or(0.0);
            Recovery {
                workload: self.pool.tenants[tenant].workload.containers[0].workload_path(),
                seconds,
                unhurried_seconds: (alone + needs.init_seconds).ceil(),
            }
        };
        Loss {
            recovery_seconds: timed.first().map(|own| own.0),
            at_risk: worst
                .into_iter()
                .map(|((danger, tenant), (pods, figure))| self.risk(tenant, danger, pods, figure))
                .collect(),
            boots: timed.iter().map(recovery).collect(),
        }
    }

    /// The seconds to drain every node in turn, and the workloads that would stop that.
    /// A budget lets a few pods go at a time, and the next wait until those are Ready again.
    pub fn drain(&self, losses: &[Vec<Fate>]) -> (Option<f64>, Vec<Risk>) {
        let allowed = |tenant: usize| {
            self.pool.tenants[tenant]
                .workload
                .profile
                .disruptions_allowed
        };
        let of_node = |fates: &Vec<Fate>| {
            let mut by_tenant: HashMap<usize, (u32, f64)> = HashMap::new();
            for fate in fates {
                let (pods, seconds) = by_tenant.entry(fate.tenant).or_default();
                (*pods, *seconds) = (*pods + 1, seconds.max(fate.seconds.unwrap_or(0.0)));
            }
            let in_waves = |(tenant, (pods, seconds)): (usize, (u32, f64))| {
                f64::from(pods.div_ceil(allowed(tenant).unwrap_or(pods).max(1))) * seconds
            };
            stats::max(by_tenant.into_iter().map(in_waves)).unwrap_or(0.0)
        };
        let blocking = (0..self.pool.tenants.len()).filter(|tenant| {
            allowed(*tenant) == Some(0) && !self.pool.tenants[*tenant].workload.is_bound()
        });
        let blocking =
            Vec::from_iter(blocking.map(|tenant| self.risk(tenant, Danger::BlocksDrain, 1, 0.0)));
        let is_timed = losses.iter().flatten().any(|fate| fate.seconds.is_some());
        (
            (blocking.is_empty() && is_timed).then(|| losses.iter().map(of_node).sum()),
            blocking,
        )
    }
}
