//! Which pods a namespace had, and which workload owns each. Built from label sets alone.

use crate::model::kind::WorkloadKind;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::client::Client;
use super::layout::Place;
use super::query;
use super::series::Labels;
use crate::model::inventory::Owner;
use crate::model::time::Window;

/// Enough to keep requests few, and small enough that a shard is some tens of megabytes.
const PODS_PER_SHARD: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct PodEntry {
    pub name: String,
    pub sidecars: BTreeSet<String>,
    pub has_usage: bool,
    /// Its cAdvisor series lack the `id` that tells one container from the next.
    pub lacks_ids: bool,
    pub has_restarted: bool,
    pub has_init: bool,
    /// Its owner may let it run to an end.
    pub may_complete: bool,
}

pub type Workloads = Vec<(Owner, Vec<PodEntry>)>;

/// The namespace's workloads, packed into shards.
pub async fn read(client: &Client, place: &Place, window: Window) -> Result<Vec<Workloads>> {
    let ownership = async {
        match &place.state {
            Some(scope) => {
                client
                    .label_sets(scope.read(&query::OWNERSHIP, &[], window))
                    .await
            }
            None => Ok(Vec::new()),
        }
    };
    let (containers, ownership) = tokio::try_join!(
        client.label_sets(place.cadvisor.read(&query::CPU_RATE, &[], window)),
        ownership
    )?;
    let workloads = group(&containers, &ownership);
    let pods: usize = workloads.values().map(Vec::len).sum();
    let even_share = pods.div_ceil(pods.div_ceil(PODS_PER_SHARD).max(1));
    let (mut shards, mut size) = (Vec::<Workloads>::new(), usize::MAX);
    for workload in workloads {
        if size >= even_share {
            shards.push(Vec::new());
            size = 0;
        }
        size += workload.1.len();
        shards.last_mut().expect("one was pushed").push(workload);
    }
    Ok(shards)
}

fn group(containers: &[Labels], ownership: &[Labels]) -> BTreeMap<Owner, Vec<PodEntry>> {
    let mut pods: BTreeMap<&str, PodEntry> = BTreeMap::new();
    let mut owners: HashMap<(&str, &str), (&str, &str)> = HashMap::new();
    for labels in containers {
        let pod = pods.entry(labels.exported("pod")).or_default();
        pod.lacks_ids = labels.get("id").is_empty() && (pod.lacks_ids || !pod.has_usage);
        pod.has_usage = true;
    }
    for labels in ownership {
        let owned = match labels.name() {
            "kube_replicaset_owner" => ("ReplicaSet", labels.get("replicaset")),
            "kube_replicationcontroller_owner" => {
                ("ReplicationController", labels.get("replicationcontroller"))
            }
            "kube_job_owner" => ("Job", labels.get("job_name")),
            name => {
                let pod = pods.entry(labels.exported("pod")).or_default();
                pod.has_restarted |= name.ends_with("last_terminated_reason");
                pod.has_init |= name.starts_with("kube_pod_init_");
                if labels.get("restart_policy") == "Always" {
                    pod.sidecars.insert(labels.exported("container").to_owned());
                }
                if name != "kube_pod_owner" {
                    continue;
                }
                ("Pod", labels.exported("pod"))
            }
        };
        let owner = (labels.get("owner_kind"), labels.get("owner_name"));
        if labels.get("owner_is_controller") == "true" {
            owners.insert(owned, owner);
        } else {
            owners.entry(owned).or_insert(owner);
        }
    }
    let mut workloads: BTreeMap<Owner, Vec<PodEntry>> = BTreeMap::new();
    for (name, pod) in pods.into_iter().filter(|(name, _)| !name.is_empty()) {
        let owner = top_owner(name, &owners);
        let may_complete = !owner.kind.keeps_running();
        workloads.entry(owner).or_default().push(PodEntry {
            name: name.to_owned(),
            may_complete,
            ..pod
        });
    }
    adopt_guesses(workloads)
}

fn top_owner(pod: &str, owners: &HashMap<(&str, &str), (&str, &str)>) -> Owner {
    let mut current = ("Pod", pod);
    // A pod, its ReplicaSet or Job, and their owner: no series goes higher.
    for _ in 0..2 {
        match owners.get(&current) {
            // A static pod's owner is its node, which is not a workload.
            Some(&("" | "<none>" | "Node", _)) => break,
            Some(&owner) => current = owner,
            None => match guess(current) {
                Some(owner) => return owner,
                None => break,
            },
        }
    }
    Owner {
        kind: current.0.into(),
        name: current.1.to_owned(),
        guessed: false,
    }
}

/// With no owner series, strips what Kubernetes appends to the names that it generates.
fn guess((kind, name): (&str, &str)) -> Option<Owner> {
    static SUFFIXES: LazyLock<[(&str, &str, Regex); 6]> = LazyLock::new(|| {
        let random = "[bcdfghjklmnpqrstvwxz2456789]";
        [
            ("Pod", "CronJob", format!("-[0-9]{{8}}-{random}{{5}}$")),
            (
                "Pod",
                "Deployment",
                format!("-[4-9bcdf]{{6,10}}-{random}{{5}}$"),
            ),
            ("Pod", "StatefulSet", "-[0-9]{1,3}$".to_owned()),
            ("Pod", "Unknown", format!("-{random}{{5}}$")),
            ("Job", "CronJob", "-[0-9]{8}$".to_owned()),
            ("ReplicaSet", "Deployment", "-[4-9bcdf]{6,10}$".to_owned()),
        ]
        .map(|(owned, owner, suffix)| {
            (
                owned,
                owner,
                Regex::new(&suffix).expect("the pattern is valid"),
            )
        })
    });
    let (owner, end) = SUFFIXES
        .iter()
        .filter(|rule| rule.0 == kind)
        .find_map(|rule| Some((rule.1, rule.2.find(name)?.start())))?;
    Some(Owner {
        kind: owner.into(),
        name: name[..end].to_owned(),
        guessed: true,
    })
}

/// A pod too brief for kube-state-metrics to see joins the known workload that its name points to.
fn adopt_guesses(mut workloads: BTreeMap<Owner, Vec<PodEntry>>) -> BTreeMap<Owner, Vec<PodEntry>> {
    let known: HashMap<String, Owner> = workloads
        .keys()
        .filter(|owner| !owner.guessed)
        .map(|owner| (owner.name.clone(), owner.clone()))
        .collect();
    for guessed in workloads
        .keys()
        .filter(|owner| owner.guessed)
        .cloned()
        .collect::<Vec<_>>()
    {
        let fits = |owner: &&Owner| {
            owner.kind == guessed.kind
                || guessed.kind == WorkloadKind::Unknown
                || owner.kind == WorkloadKind::Rollout
        };
        if let Some(owner) = known.get(&guessed.name).filter(fits) {
            let pods = workloads.remove(&guessed).unwrap_or_default();
            workloads.entry(owner.clone()).or_default().extend(pods);
        }
    }
    workloads
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(metric: &str, label: &str, name: &str, kind: &str, owner: &str) -> Labels {
        [
            ("__name__", metric),
            (label, name),
            ("owner_kind", kind),
            ("owner_name", owner),
        ]
        .into_iter()
        .collect()
    }

    #[test]
    fn ownership_follows_series_and_not_names() {
        let pod = |name, kind, parent| owner("kube_pod_owner", "pod", name, kind, parent);
        let ownership = [
            pod("api-gateway-x", "ReplicaSet", "rs-1"),
            owner(
                "kube_replicaset_owner",
                "replicaset",
                "rs-1",
                "Rollout",
                "api",
            ),
            pod("lone-x", "ReplicaSet", "lone-6b9c7d8f5d"),
            owner(
                "kube_replicaset_owner",
                "replicaset",
                "lone-6b9c7d8f5d",
                "<none>",
                "<none>",
            ),
            pod("run-x", "Job", "run"),
            owner("kube_job_owner", "job_name", "run", "CronJob", "nightly"),
            pod("db-1", "Cluster", "db"),
            pod("debug-0", "", ""),
            pod("etcd-node", "Node", "node"),
            pod("sync-x", "Job", "sync-29981740"),
        ];
        let unowned = [[("pod", "web-6b9c7d8f5d-x7k2p")].into_iter().collect()];
        let found: Vec<_> = group(&unowned, &ownership)
            .into_keys()
            .map(|o| format!("{}/{}{}", o.kind, o.name, if o.guessed { "?" } else { "" }))
            .collect();
        assert_eq!(
            found,
            [
                "Cluster/db",
                "CronJob/nightly",
                "CronJob/sync?",
                "Deployment/web?",
                "Pod/debug-0",
                "Pod/etcd-node",
                "ReplicaSet/lone-6b9c7d8f5d",
                "Rollout/api"
            ]
        );
    }
}
