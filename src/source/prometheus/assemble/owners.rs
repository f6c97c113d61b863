//! Which pods a namespace had, and which workload owns each. Built from label sets alone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use super::programs;
use crate::model::inventory::Owner;
use crate::model::kind::WorkloadKind;
use crate::source::prometheus::wire::series::{Labels, PodKey};

#[derive(Clone, Debug, Default)]
pub struct PodEntry {
    pub key: PodKey,
    /// The ReplicaSet that holds its template.
    pub revision: Option<String>,
    /// The image of each container that cAdvisor saw, init containers aside.
    pub images: BTreeMap<String, String>,
    /// A container was shown as ended other than cleanly.
    pub has_failed: bool,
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

/// From the label sets of a namespace's CPU series and of its ownership series.
pub fn group(namespace: &str, containers: &[Labels], ownership: &[Labels]) -> Workloads {
    let mut pods: BTreeMap<&str, PodEntry> = BTreeMap::new();
    let mut owners: Owners = HashMap::new();
    for labels in containers {
        let [_, name, container] = labels.subject();
        let pod = pods.entry(name).or_default();
        pod.lacks_ids = labels.get("id").is_empty() && (pod.lacks_ids || !pod.has_usage);
        pod.has_usage = true;
        let image = pod.images.entry(container.to_owned()).or_default();
        *image = labels.get("image").max(image).to_owned();
    }
    for labels in ownership {
        let owned = match labels.name() {
            "kube_replicaset_owner" => (WorkloadKind::ReplicaSet, labels.get("replicaset")),
            "kube_replicationcontroller_owner" => (
                WorkloadKind::ReplicationController,
                labels.get("replicationcontroller"),
            ),
            "kube_job_owner" => (WorkloadKind::Job, labels.get("job_name")),
            metric => {
                let [_, name, container] = labels.subject();
                pods.entry(name)
                    .or_default()
                    .note(metric, container, labels);
                if metric != "kube_pod_owner" {
                    continue;
                }
                (WorkloadKind::Pod, name)
            }
        };
        let owner = (labels.get("owner_kind"), labels.get("owner_name"));
        if labels.is("owner_is_controller", "true") {
            owners.insert(owned, owner);
        } else {
            owners.entry(owned).or_insert(owner);
        }
    }
    let mut workloads: BTreeMap<Owner, Vec<PodEntry>> = BTreeMap::new();
    for (name, pod) in pods.into_iter().filter(|(name, _)| !name.is_empty()) {
        let owner = top_owner(name, &owners);
        let holds_a_template = |(kind, _): &&(&str, &str)| {
            matches!(
                (*kind).into(),
                WorkloadKind::ReplicaSet | WorkloadKind::ReplicationController
            )
        };
        let revision = owners
            .get(&(WorkloadKind::Pod, name))
            .filter(holds_a_template)
            .map(|(_, name)| (*name).to_owned());
        let entry = PodEntry {
            key: PodKey::new(namespace, name),
            revision,
            may_complete: !owner.kind.keeps_running(),
            ..pod
        };
        workloads.entry(owner).or_default().push(entry);
    }
    programs::regroup(adopt_guesses(workloads))
        .into_iter()
        .collect()
}

impl PodEntry {
    fn note(&mut self, metric: &str, container: &str, labels: &Labels) {
        self.has_restarted |= metric.ends_with("last_terminated_reason");
        self.has_failed |= metric == "kube_pod_container_status_terminated_reason"
            && !labels.is("reason", "Completed");
        if metric.starts_with("kube_pod_init_") {
            self.has_init = true;
            self.images.remove(container);
        }
        if labels.is("restart_policy", "Always") {
            self.sidecars.insert(container.to_owned());
        }
    }
}

/// The kind and name of each object's owner.
type Owners<'a> = HashMap<(WorkloadKind, &'a str), (&'a str, &'a str)>;

fn top_owner<'a>(pod: &'a str, owners: &Owners<'a>) -> Owner {
    let mut current = (WorkloadKind::Pod, pod);
    // A pod, its ReplicaSet or Job, and their owner: no series goes higher.
    for _ in 0..2 {
        match owners.get(&current) {
            // A static pod's owner is its node, which is not a workload.
            Some((kind, _)) if ["", "<none>", "node"].contains(&kind.to_lowercase().as_str()) => {
                break;
            }
            Some(&(kind, name)) => current = (kind.into(), name),
            None if let Some(owner) = guess((current.0.as_str(), current.1)) => return owner,
            None => break,
        }
    }
    Owner {
        kind: current.0,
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
        let found: Vec<_> = group("shop", &unowned, &ownership)
            .into_iter()
            .map(|(o, _)| format!("{}/{}{}", o.kind, o.name, if o.guessed { "?" } else { "" }))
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
