//! How many nodes the advice frees, and whether the pods of a lost node can boot on the rest.

pub mod boots;
mod fleet;
mod loss;
pub mod packing;

use std::collections::{BTreeSet, HashMap};

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::fleet::{Pool, Requests, Workload, size_of, zone_of};
use self::loss::Packed;
pub use self::loss::{Loss, Risk};
use self::packing::{Item, Layout, Room, Sizes};
use crate::model::advice::{Advice, Confidence, SCHEMA, by_workload};
use crate::model::finding::count;
use crate::model::node::Node;
use crate::model::prices::{HOURS_A_MONTH, Prices};
use crate::model::profile::NamespaceProfile;
use crate::model::stats::{self, rounded};
use crate::model::time::Window;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!default, extend("required" = []))]
pub struct Options {
    /// The node label that names a pool.
    pub pool_label: Option<String>,
    /// The price of a node for an hour, in every pool that `pool_node_hour` does not name.
    pub node_hour: Option<f64>,
    pub pool_node_hour: HashMap<String, f64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Capacity {
    pub schema: u32,
    pub window: Window,
    pub pools: Vec<PoolPlan>,
    /// The worst of any pool.
    pub node_loss: Loss,
    pub currency: Option<String>,
    pub assumptions: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Binding {
    Cpu,
    Memory,
    Pods,
    /// A workload has that many replicas which run apart.
    Spread,
}

/// Each count of nodes leaves room for the loss of one.
#[derive(Serialize, JsonSchema)]
pub struct PoolPlan {
    pub cluster: Option<String>,
    pub name: String,
    pub nodes: usize,
    pub nodes_needed_today: usize,
    /// With the advice.
    pub nodes_needed: usize,
    pub nodes_needed_two_phase: usize,
    /// With the advice, if replicas may share a node.
    pub nodes_needed_sharing: usize,
    /// What `nodes_needed` runs out of.
    pub binds: Binding,
    /// Of the nodes that go; negative for nodes that must come. `null` without a price.
    pub monthly_saving: Option<f64>,
    /// This and the rest are on `nodes_needed` nodes.
    pub node_loss: Loss,
    /// `null` unless its nodes are in several zones.
    pub zone_loss: Option<Loss>,
    /// To drain each node in turn, without the time for new ones to join. `null` if a budget blocks that.
    pub replace_all_seconds: Option<f64>,
    pub blocks_drain: Vec<Risk>,
    /// By node, the shares of its CPU and memory that are requested.
    pub requested_today: Vec<[f64; 2]>,
    pub requested_after: Vec<[f64; 2]>,
    /// Their pods fit no node, and are left out.
    pub too_large: Vec<String>,
}

/// A pool's pods under one set of requests.
struct Demand {
    /// Less what DaemonSets take, largest first.
    sizes: Vec<Room>,
    items: Vec<Item>,
    tenants: Vec<usize>,
    surge: Vec<Item>,
    too_large: BTreeSet<usize>,
}

impl Demand {
    fn of(pool: &Pool, requests: Requests) -> Self {
        let overhead = pool.overhead(requests);
        let sizes = Vec::from_iter(pool.nodes.iter().map(|node| size_of(node) - overhead));
        let (fitting, too_large): (Vec<_>, Vec<_>) = pool
            .pods(requests)
            .into_iter()
            .partition(|(item, _)| sizes[0].holds(item.size));
        let (items, tenants) = fitting.into_iter().unzip();
        Self {
            surge: pool.surge(requests, sizes[0]),
            sizes,
            items,
            tenants,
            too_large: too_large.into_iter().map(|own| own.1).collect(),
        }
    }

    fn after_a_loss(&self) -> Sizes<'_> {
        Sizes {
            largest: self.sizes[0],
            nodes: &self.sizes[1..],
        }
    }

    fn with_surge(&self) -> Vec<Item> {
        [&self.items[..], &self.surge].concat()
    }

    fn packed(&self) -> Layout {
        packing::pack(&self.with_surge(), self.after_a_loss())
    }

    fn binding(&self) -> Binding {
        let items = self.with_surge();
        let [by_cpu, by_memory, by_pods, apart] =
            packing::lower_bounds(&items, self.after_a_loss());
        let total = items
            .iter()
            .fold(Room::default(), |sum, item| sum + item.size)
            .shares(self.sizes[0]);
        let fullest = (0..3)
            .max_by(|a, b| total[*a].total_cmp(&total[*b]))
            .unwrap_or(0);
        if apart > by_cpu.max(by_memory).max(by_pods) {
            Binding::Spread
        } else {
            [Binding::Cpu, Binding::Memory, Binding::Pods][fullest]
        }
    }

    /// On one node more than `packed`, spread as the scheduler would.
    fn at_rest(&self, packed: Layout) -> Layout {
        let whole = Sizes {
            largest: self.sizes[0],
            nodes: &self.sizes,
        };
        packing::spread(&self.items, whole, packed.sizes.len() + 1).unwrap_or_else(|| {
            let mut layout = Layout::default();
            [self.sizes[0]]
                .iter()
                .chain(&packed.sizes)
                .for_each(|size| layout.add_node(*size));
            for (node, items) in packed.items.iter().enumerate() {
                items
                    .iter()
                    .filter(|index| **index < self.items.len())
                    .for_each(|index| layout.put(node + 1, *index, &self.items));
            }
            layout
        })
    }
}

fn requested(used: Room, whole: Room) -> [f64; 2] {
    let [cpu, memory, _] = used.shares(whole);
    [rounded(cpu, 3), rounded(memory, 3)]
}

fn requested_today(pool: &Pool) -> Vec<[f64; 2]> {
    let mut used = vec![Room::default(); pool.nodes.len()];
    for tenant in &pool.tenants {
        let size = tenant.workload.sizes(Requests::Today)[1];
        tenant
            .nodes
            .iter()
            .flatten()
            .for_each(|node| used[*node] = used[*node] + size);
    }
    used.into_iter()
        .zip(&pool.nodes)
        .map(|(used, node)| requested(used, size_of(node)))
        .collect()
}

/// The smallest nodes go first, and new ones are like the largest.
fn monthly_saving(
    pool: &Pool,
    needed: usize,
    options: &Options,
    prices: Option<&Prices>,
) -> Option<f64> {
    let of_node = |node: &Node| {
        let by_node = options
            .pool_node_hour
            .get(&pool.name)
            .or(options.node_hour.as_ref())
            .map(|price| HOURS_A_MONTH * price);
        by_node.or_else(|| {
            Some(prices?.monthly(
                node.size.cpu_request_cores?,
                node.size.memory_request_bytes?,
            ))
        })
    };
    let gone: Option<f64> = pool
        .nodes
        .iter()
        .skip(needed)
        .map(|node| of_node(node))
        .sum();
    Some(
        rounded(
            gone? - needed.saturating_sub(pool.nodes.len()) as f64 * of_node(pool.nodes[0])?,
            2,
        ) + 0.0,
    )
}

fn plan_pool(pool: &Pool, options: &Options, prices: Option<&Prices>) -> PoolPlan {
    let demands = [Requests::Today, Requests::Advised, Requests::TwoPhase]
        .map(|requests| Demand::of(pool, requests));
    let [today, packed, two_phase] = demands.each_ref().map(Demand::packed);
    let (demand, nodes_needed) = (&demands[1], packed.sizes.len() + 1);
    let sharing = Vec::from_iter(demand.with_surge().into_iter().map(|item| Item {
        apart: None,
        ..item
    }));

    let (layout, overhead) = (demand.at_rest(packed), pool.overhead(Requests::Advised));
    let whole = |size: &Room| *size + overhead;
    let needs = Vec::from_iter(pool.tenants.iter().map(|tenant| tenant.workload.needs()));
    let requested_after = layout
        .sizes
        .iter()
        .zip(&layout.free)
        .map(|(size, free)| requested(whole(size) - *free, whole(size)))
        .collect();
    let mut packed = Packed {
        pool,
        wholes: layout
            .sizes
            .iter()
            .map(whole)
            .map(|size| [size.0[0] as f64 / 1000.0, size.0[1] as f64])
            .collect(),
        layout,
        items: demand.items.clone(),
        tenants: demand.tenants.clone(),
        daemons: pool
            .tenants
            .iter()
            .zip(&needs)
            .filter(|(tenant, _)| tenant.workload.is_on_every_node())
            .map(|own| *own.1)
            .collect(),
        needs,
    };
    let losses = Vec::from_iter((0..nodes_needed).map(|node| packed.lose(&[node])));
    // The nodes that stay are spread evenly over today's zones.
    let zones = BTreeSet::from_iter(pool.nodes.iter().filter_map(|node| zone_of(node))).len();
    let of_zones = (zones > 1).then(|| {
        Vec::from_iter(
            (0..zones)
                .map(|zone| packed.lose(&Vec::from_iter((zone..nodes_needed).step_by(zones)))),
        )
    });
    let (replace_all_seconds, blocks_drain) = packed.drain(&losses);
    PoolPlan {
        cluster: pool.nodes[0].cluster.clone(),
        name: pool.name.clone(),
        nodes: pool.nodes.len(),
        nodes_needed_today: today.sizes.len() + 1,
        nodes_needed,
        nodes_needed_two_phase: two_phase.sizes.len() + 1,
        nodes_needed_sharing: nodes_needed
            .min(packing::pack(&sharing, demand.after_a_loss()).sizes.len() + 1),
        binds: demand.binding(),
        monthly_saving: monthly_saving(pool, nodes_needed, options, prices),
        node_loss: packed.summary(&losses),
        zone_loss: of_zones.map(|losses| packed.summary(&losses)),
        replace_all_seconds,
        blocks_drain,
        requested_today: requested_today(pool),
        requested_after,
        too_large: demand
            .too_large
            .iter()
            .map(|tenant| pool.tenants[*tenant].workload.containers[0].workload_path())
            .collect(),
    }
}

fn assumptions(workloads: &[Workload], pools: &[Pool]) -> Vec<String> {
    let running = || {
        workloads
            .iter()
            .filter(|own| !own.profile.pod_nodes.is_empty())
    };
    let tenants = || {
        pools
            .iter()
            .flat_map(|pool| &pool.tenants)
            .filter(|tenant| !tenant.workload.is_bound())
    };
    let is_doubtful = |own: &&Workload| {
        own.takes_advice
            && own
                .containers
                .iter()
                .any(|advice| advice.confidence == Confidence::Low)
    };
    let is_unmeasured = |own: &&Workload| {
        !own.is_bound()
            && !own.profile.owner.kind.runs_to_completion()
            && own.needs().boot.is_none()
    };
    let counted = [
        (
            tenants().filter(|tenant| tenant.is_apart()).count(),
            "workload",
            "kept apart, since each replica has a node of its own today",
        ),
        (
            running().filter(is_doubtful).count(),
            "workload",
            "sized by advice of low confidence, which patch would not lower by",
        ),
        (
            running().filter(is_unmeasured).count(),
            "workload",
            "left out of the recovery, since no boot was measured",
        ),
        (
            tenants()
                .flat_map(|tenant| &tenant.nodes)
                .filter(|node| node.is_none())
                .count(),
            "pod",
            "on no known node, and put in the likeliest pool",
        ),
    ];
    counted
        .into_iter()
        .filter(|own| own.0 > 0)
        .map(|(number, noun, what)| format!("{}: {what}.", count(number, noun)))
        .collect()
}

pub struct Fleet<'a> {
    pub nodes: &'a [Node],
    pub profiles: &'a [NamespaceProfile],
    pub advised: &'a [Advice],
    /// Whether the advice is followed for a workload.
    pub takes_advice: &'a dyn Fn(&Advice) -> bool,
}

pub fn plan(fleet: &Fleet, window: Window, options: &Options, prices: Option<&Prices>) -> Capacity {
    let mut advice_of: HashMap<_, Vec<&Advice>> = by_workload(fleet.advised)
        .into_iter()
        .map(|own| (own[0].workload_key(), own))
        .collect();
    let mut notes = vec!["Pods stay in their pool. Affinity, taints, volumes and devices such as GPUs do not show in metrics, and may need more nodes.".to_owned()];
    let mut plans = Vec::new();
    for cluster in BTreeSet::from_iter(fleet.nodes.iter().map(|node| node.cluster.as_deref())) {
        let mut workloads = Vec::new();
        for own in fleet
            .profiles
            .iter()
            .filter(|own| own.namespace.cluster.as_deref() == cluster)
        {
            for profile in &own.workloads {
                let containers = advice_of.remove(&(
                    cluster,
                    &*own.namespace.name,
                    &*profile.owner.name,
                    profile.owner.kind.as_str(),
                ));
                workloads.extend(containers.map(|containers| Workload {
                    profile,
                    takes_advice: (fleet.takes_advice)(containers[0]),
                    containers,
                }));
            }
        }
        let nodes = Vec::from_iter(
            fleet
                .nodes
                .iter()
                .filter(|node| node.cluster.as_deref() == cluster),
        );
        let pools = fleet::pools(&nodes, &workloads, options.pool_label.as_deref());
        notes.extend(
            assumptions(&workloads, &pools)
                .into_iter()
                .map(|note| cluster.map_or(note.clone(), |name| format!("In {name}, {note}"))),
        );
        plans.par_extend(
            pools
                .par_iter()
                .map(|pool| plan_pool(pool, options, prices)),
        );
    }
    let recovery_seconds = stats::max_known(
        plans
            .iter()
            .map(|own: &PoolPlan| own.node_loss.recovery_seconds),
    );
    let slowest = plans
        .iter()
        .find(|own| own.node_loss.recovery_seconds == recovery_seconds);
    let node_loss = Loss {
        recovery_seconds,
        at_risk: plans
            .iter()
            .flat_map(|own| own.node_loss.at_risk.clone())
            .collect(),
        boots: slowest.map_or_default(|own| own.node_loss.boots.clone()),
    };
    Capacity {
        schema: SCHEMA,
        window,
        pools: plans,
        node_loss,
        currency: prices.map(|own| own.currency.clone()),
        assumptions: notes,
    }
}
