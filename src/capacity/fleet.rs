//! The pools of a cluster, and the pods that each must hold.

use std::collections::{BTreeMap, HashMap};

use super::boots::{Boot, Consumer};
use super::packing::{Item, Room};
use crate::model::advice::{Advice, pod_charge};
use crate::model::inventory::Status;
use crate::model::kind::WorkloadKind;
use crate::model::measured::{PROBE_MARGIN, SHORTEST_BOOT_SECONDS};
use crate::model::node::{Node, label_key};
use crate::model::profile::WorkloadProfile;
use crate::model::quantity::GI;
use crate::model::resources::{Field, Resources, Role};
use crate::model::stats;

/// The first of these that a node has names its pool.
const POOL_LABELS: [&str; 10] = [
    "karpenter_sh_nodepool",
    "eks_amazonaws_com_nodegroup",
    "alpha_eksctl_io_nodegroup_name",
    "cloud_google_com_gke_nodepool",
    "kubernetes_azure_com_agentpool",
    "agentpool",
    "doks_digitalocean_com_node_pool",
    "kops_k8s_io_instancegroup",
    "node_kubernetes_io_instance_type",
    "beta_kubernetes_io_instance_type",
];
const ZONE_LABELS: [&str; 2] = [
    "topology_kubernetes_io_zone",
    "failure_domain_beta_kubernetes_io_zone",
];
/// The kubelet's default.
const DEFAULT_MAX_PODS: u32 = 110;

#[derive(Clone, Copy, PartialEq)]
pub enum Requests {
    Today,
    Advised,
    TwoPhase,
}

pub struct Workload<'a> {
    pub profile: &'a WorkloadProfile,
    pub containers: Vec<&'a Advice>,
    pub takes_advice: bool,
}

/// A workload's pods in one pool.
pub struct Tenant<'a> {
    pub workload: &'a Workload<'a>,
    /// By today's pod: the index of its node in the pool, if it has one.
    pub nodes: Vec<Option<usize>>,
    /// More pods at its autoscaler's peak.
    pub extra: usize,
}

pub struct Pool<'a> {
    pub name: String,
    /// Largest first.
    pub nodes: Vec<&'a Node>,
    pub tenants: Vec<Tenant<'a>>,
}

/// One pod's needs once the advice is followed.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub running: Consumer,
    /// `None` where no boot was measured.
    pub boot: Option<Boot>,
    /// What its init containers take, before the boot.
    pub init_seconds: f64,
    pub bytes: f64,
    pub boot_bytes: f64,
    /// How long its probes are known to wait. `None` if it has none that kills.
    pub allowed_seconds: Option<f64>,
}

pub fn size_of(node: &Node) -> Room {
    let [cores, bytes] =
        [Field::CpuRequest, Field::MemoryRequest].map(|field| node.size[field].unwrap_or(0.0));
    Room([
        (1000.0 * cores).round() as i64,
        bytes as i64,
        node.max_pods.unwrap_or(DEFAULT_MAX_PODS).into(),
    ])
}

pub fn zone_of(node: &Node) -> Option<&String> {
    ZONE_LABELS.iter().find_map(|key| node.labels.get(*key))
}

fn pool_name(node: &Node, label: Option<&str>) -> String {
    let keys = label
        .map(label_key)
        .into_iter()
        .chain(POOL_LABELS.map(str::to_owned));
    let named = keys.into_iter().find_map(|key| {
        node.labels
            .get(&key)
            .filter(|name| !name.is_empty())
            .cloned()
    });
    // Nodes of one type differ by some megabytes.
    let [cores, gib] = [
        node.size.cpu_request_cores,
        node.size.memory_request_bytes.map(|bytes| bytes / GI),
    ]
    .map(|figure| figure.unwrap_or(0.0));
    let name = named.unwrap_or(format!("{} cores, {gib:.0}Gi", stats::rounded(cores, 1)));
    if node.is_control_plane {
        format!("{name} (control plane)")
    } else {
        name
    }
}

/// Of one cluster. A pod with no known node goes with its workload's others, or else to the largest pool.
pub fn pools<'a>(
    nodes: &[&'a Node],
    workloads: &'a [Workload<'a>],
    label: Option<&str>,
) -> Vec<Pool<'a>> {
    let mut named: BTreeMap<String, Vec<&Node>> = BTreeMap::new();
    nodes
        .iter()
        .for_each(|node| named.entry(pool_name(node, label)).or_default().push(node));
    let mut pools = Vec::from_iter(named.into_iter().map(|(name, nodes)| Pool {
        name,
        nodes,
        tenants: Vec::new(),
    }));
    pools.iter_mut().for_each(|pool| {
        pool.nodes
            .sort_by_key(|node| std::cmp::Reverse(size_of(node)))
    });
    let mut places: HashMap<&str, (usize, usize)> = HashMap::new();
    for (index, pool) in pools.iter().enumerate() {
        places.extend(
            pool.nodes
                .iter()
                .enumerate()
                .map(|(position, node)| (&*node.name, (index, position))),
        );
    }
    let largest = (0..pools.len())
        .max_by_key(|index| pools[*index].nodes.len())
        .unwrap_or(0);
    for workload in workloads {
        let placed = Vec::from_iter(
            workload
                .profile
                .pod_nodes
                .iter()
                .map(|name| places.get(name.as_deref()?).copied()),
        );
        let home = placed
            .iter()
            .flatten()
            .next()
            .map_or(largest, |place| place.0);
        let mut by_pool: BTreeMap<usize, Vec<Option<usize>>> = BTreeMap::from([(home, Vec::new())]);
        for place in &placed {
            by_pool
                .entry(place.map_or(home, |own| own.0))
                .or_default()
                .push(place.map(|own| own.1));
        }
        let extra = (workload.profile.peak_replicas as usize).saturating_sub(placed.len());
        for (pool, nodes) in by_pool {
            let extra = if placed.is_empty() {
                extra
            } else {
                (extra * nodes.len()).div_ceil(placed.len())
            };
            if nodes.len() + extra > 0 {
                pools[pool].tenants.push(Tenant {
                    workload,
                    nodes,
                    extra,
                });
            }
        }
    }
    pools
}

impl Workload<'_> {
    fn live(&self) -> impl Iterator<Item = &Advice> + Clone {
        self.containers
            .iter()
            .copied()
            .filter(|advice| advice.status != Status::Deleted)
    }

    pub fn is_on_every_node(&self) -> bool {
        self.profile.owner.kind == WorkloadKind::DaemonSet
    }

    /// A static pod is named after its node, and a new node gets its like.
    pub fn is_bound(&self) -> bool {
        let (owner, mut nodes) = (&self.profile.owner, self.profile.pod_nodes.iter().flatten());
        self.is_on_every_node()
            || (owner.kind == WorkloadKind::Pod
                && nodes.any(|node| owner.name.ends_with(&format!("-{node}"))))
    }

    /// What a container has while it boots, and afterwards.
    fn resources(&self, advice: &Advice, requests: Requests) -> [Resources; 2] {
        let guaranteed = advice.outcome().is_guaranteed();
        match (requests, advice.startup_size()) {
            _ if requests == Requests::Today || !self.takes_advice => {
                [advice.current, advice.held()]
            }
            (Requests::TwoPhase, Some(size)) => [
                size.at_boot(advice.outcome(), guaranteed),
                advice.after_boot(guaranteed),
            ],
            _ => [advice.outcome(), advice.held_with_advice()],
        }
    }

    /// What the scheduler charges a pod while it boots, and afterwards.
    pub fn sizes(&self, requests: Requests) -> [Room; 2] {
        [0, 1].map(|phase| {
            let charge = |field: Field| {
                pod_charge(self.live(), |advice| {
                    self.resources(advice, requests)[phase][field]
                })
            };
            Room([
                (1000.0 * charge(Field::CpuRequest)).round() as i64,
                charge(Field::MemoryRequest) as i64,
                1,
            ])
        })
    }

    pub fn needs(&self) -> Needs {
        let (mut needs, mut work, mut length) = (Needs::default(), None, 0.0f64);
        // How many times its usual length each container's probe lets its boot take.
        let mut stretches = Vec::new();
        for advice in self.live() {
            let (measured, startup, steady) = (
                advice.measured(),
                advice.startup.unwrap_or_default(),
                advice.steady.unwrap_or_default(),
            );
            let [at_boot, settled] = self.resources(advice, Requests::Advised);
            if advice.role == Role::Init {
                needs.init_seconds += startup.seconds.unwrap_or(0.0);
                continue;
            }
            // What was not measured is taken to use its request.
            let cores = steady
                .cpu_p95_cores
                .or(settled.cpu_request_cores)
                .unwrap_or(0.0);
            let bytes = steady
                .memory_p95_bytes
                .or(settled.memory_request_bytes)
                .unwrap_or(0.0);
            needs.running.cores += cores.min(settled.cpu_limit_cores.unwrap_or(f64::MAX));
            needs.bytes += bytes;
            needs.boot_bytes += bytes.max(startup.memory_peak_bytes.unwrap_or(0.0));
            let Some((own, pace)) = measured.boot_work().zip(measured.cores_until_ready()) else {
                continue;
            };
            let pace = pace.min(at_boot.cpu_limit_cores.unwrap_or(f64::MAX));
            let is_idle = pace <= 0.0;
            let seconds = if is_idle {
                startup.seconds.unwrap_or(0.0)
            } else {
                own / pace
            };
            length = length.max(seconds);
            work = Some(work.unwrap_or(0.0) + own);
            // `patch` widens a probe only where it lowers the request. Any other has let the slowest boot through.
            let widened = advice.probe_to_check().filter(|_| self.takes_advice);
            let allowed = widened.or(startup
                .slowest_seconds
                .map(|seconds| PROBE_MARGIN * seconds.max(SHORTEST_BOOT_SECONDS)));
            let can_kill = advice.probes.is_none_or(|probes| probes.can_kill);
            stretches.extend(
                allowed
                    .filter(|_| can_kill)
                    .map(|allowed| allowed / seconds.max(1.0)),
            );
        }
        needs.allowed_seconds = stats::min(stretches).map(|stretch| stretch * length.max(1.0));
        let [booting, settled] = self
            .sizes(Requests::Advised)
            .map(|size| size.0[0] as f64 / 1000.0);
        needs.running.request = settled;
        needs.boot = work.map(|cpu_seconds| Boot {
            consumer: Consumer {
                request: booting,
                cores: cpu_seconds / length.max(1.0),
            },
            cpu_seconds,
            then: needs.running.cores,
        });
        needs
    }
}

impl Tenant<'_> {
    /// Its replicas are each on a node of their own today.
    pub fn is_apart(&self) -> bool {
        let mut nodes = Vec::from_iter(self.nodes.iter().flatten());
        nodes.sort_unstable();
        nodes.len() > 1
            && nodes.array_windows().all(|[a, b]| a != b)
            && !self.workload.profile.owner.kind.runs_to_completion()
    }
}

impl Pool<'_> {
    /// What pods that are bound to a node take of each: every DaemonSet, and the most that one node's static pods do.
    pub fn overhead(&self, requests: Requests) -> Room {
        let (mut daemons, mut by_node) = (Room::default(), vec![Room::default(); self.nodes.len()]);
        for Tenant {
            workload, nodes, ..
        } in self
            .tenants
            .iter()
            .filter(|tenant| tenant.workload.is_bound())
        {
            let size = workload.sizes(requests)[1];
            if workload.is_on_every_node() {
                daemons = daemons + size;
            } else {
                nodes
                    .iter()
                    .flatten()
                    .for_each(|node| by_node[*node] = by_node[*node] + size);
            }
        }
        daemons + by_node.into_iter().max().unwrap_or_default()
    }

    /// The pods that can move, each with the index of its tenant. Those of a peak may share a node.
    pub fn pods(&self, requests: Requests) -> Vec<(Item, usize)> {
        let mut pods = Vec::new();
        for (index, tenant) in self
            .tenants
            .iter()
            .enumerate()
            .filter(|(_, tenant)| !tenant.workload.is_bound())
        {
            let (size, apart) = (
                tenant.workload.sizes(requests)[1],
                tenant.is_apart().then_some(index),
            );
            pods.extend(tenant.nodes.iter().map(|node| {
                (
                    Item {
                        size,
                        apart: node.and(apart),
                    },
                    index,
                )
            }));
            pods.extend(std::iter::repeat_n(
                (Item { size, apart: None }, index),
                tenant.extra,
            ));
        }
        pods
    }

    /// The extra pods of the rollout that takes most of `node`. A workload that does not surge boots one pod at a time.
    pub fn surge(&self, requests: Requests, node: Room) -> Vec<Item> {
        let of_tenant = |tenant: &Tenant| {
            let ([booting, settled], profile) =
                (tenant.workload.sizes(requests), tenant.workload.profile);
            let pods = (profile.max_surge as usize * tenant.nodes.len())
                .div_ceil(profile.pod_nodes.len().max(1));
            if pods == 0 && booting != settled {
                (1, booting - settled)
            } else {
                (pods, booting)
            }
        };
        let weight = |(pods, size): &(usize, Room)| {
            (1e6 * *pods as f64 * size.shares(node).into_iter().fold(0.0, f64::max)) as u64
        };
        let surges = self
            .tenants
            .iter()
            .filter(|tenant| !tenant.workload.is_bound())
            .map(of_tenant);
        let largest = surges
            .filter(|(_, size)| node.holds(*size))
            .max_by_key(weight);
        largest.map_or_default(|(pods, size)| vec![Item { size, apart: None }; pods])
    }
}
