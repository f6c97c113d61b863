//! A namespace's objects at the end of the window: policies, autoscalers, and which workloads exist.

use crate::model::kind::WorkloadKind;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::model::inventory::{HpaTarget, Owner, Pod, Status, Workload, as_of};
use crate::model::policy::{Bounds, LimitRange, Policy, Quota};
use crate::model::resources::Resource;
use crate::model::time::MINUTE;
use crate::source::prometheus::wire::series::Series;

/// A series that ended this long before the others belongs to an object that is gone.
const GONE_SECONDS: f64 = 3.0 * MINUTE;

/// A workload's kind and name.
type Key = (WorkloadKind, String);

#[derive(Debug, Default)]
pub struct State {
    pub policy: Policy,
    /// The state at earlier times, oldest first.
    pub earlier: Vec<(f64, State)>,
    /// The desired replicas, where a series gives them.
    existing: HashMap<Key, Option<f64>>,
    max_surge: HashMap<Key, u32>,
    created: HashMap<Key, f64>,
    stuck: HashSet<Key>,
    scaled: HashSet<Key>,
    /// By PodDisruptionBudget: the pods that it covers, and how many must stay.
    budgets: BTreeMap<String, [f64; 2]>,
    hpa_targets: HashMap<Key, Vec<HpaTarget>>,
    /// By autoscaler and resource: each earlier target with the time by which it was gone, oldest first.
    replaced_targets: HashMap<(String, Resource), Vec<(f64, f64)>>,
    /// Kinds whose objects all have a series, so that no series means deleted.
    listed_kinds: Vec<&'static str>,
}

/// The metric that lists each kind, and the label with its name.
const LISTINGS: [(&str, &str, &str); 5] = [
    ("Deployment", "kube_deployment_spec_replicas", "deployment"),
    ("StatefulSet", "kube_statefulset_replicas", "statefulset"),
    (
        "DaemonSet",
        "kube_daemonset_status_desired_number_scheduled",
        "daemonset",
    ),
    ("CronJob", "kube_cronjob_info", "cronjob"),
    ("Job", "kube_job_owner", "job_name"),
];

impl State {
    /// From the series of one namespace. `names` are the metrics that the store has.
    pub fn of(mut series: Vec<Series>, names: &BTreeSet<String>) -> Self {
        let mut state = Self::default();
        let last_seen = |series: &Series| series.samples.last().map_or(f64::MIN, |sample| sample.0);
        // Oldest first, so that the newest of duplicates is kept.
        series.sort_by(|a, b| last_seen(a).total_cmp(&last_seen(b)));
        let Some(newest) = series.last().map(last_seen) else {
            return state;
        };
        series.retain(|series| last_seen(series) >= newest - GONE_SECONDS);
        state.listed_kinds = LISTINGS
            .iter()
            .filter(|listing| names.contains(listing.1))
            .map(|listing| listing.0)
            .collect();
        if names.contains("kube_replicaset_owner") {
            state.listed_kinds.extend(["Deployment", "Rollout"]);
        }
        state.read_policy(&series);
        state.read_workloads(&series);
        state
    }

    pub fn read_target_history(&mut self, series: &[Series], step: f64) {
        for Series { labels, samples } in series {
            let Some(resource) = Resource::named(labels.get("metric_name")) else {
                continue;
            };
            let replaced = self
                .replaced_targets
                .entry((labels.get("horizontalpodautoscaler").to_owned(), resource))
                .or_default();
            replaced.extend(
                samples
                    .array_windows()
                    .filter(|[old, new]| old.1 != new.1)
                    .map(|[old, new]| (new.0, old.1)),
            );
            // One that differs from today's was replaced after the last step.
            let mut today = self.hpa_targets.values().flatten().filter(|own| {
                own.name == labels.get("horizontalpodautoscaler") && own.resource == resource
            });
            replaced.extend(
                samples
                    .last()
                    .filter(|last| today.all(|own| own.percent != last.1))
                    .map(|last| (last.0 + step, last.1)),
            );
            replaced.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
    }

    /// No series has a budget's selector, so it is known by its name: the workload's, with at most a word for a budget.
    fn disruptions_allowed(&self, workload: &str) -> Option<u32> {
        let names = [
            "{}",
            "{}-pdb",
            "pdb-{}",
            "{}-budget",
            "{}-disruption-budget",
        ]
        .map(|form| form.replace("{}", workload));
        let [expected, desired] = names
            .iter()
            .find_map(|name| self.budgets.get(name))
            .filter(|budget| budget[0] > 0.0)?;
        Some((expected - desired).max(0.0) as u32)
    }

    /// The targets up to each cut, and up to each time that one changed.
    fn earlier_targets(&self, key: &Key, pods: &[Pod]) -> Vec<(f64, Vec<HpaTarget>)> {
        let now = self.hpa_targets(key, pods);
        let replaced = |target: &HpaTarget| {
            self.replaced_targets
                .get(&(target.name.clone(), target.resource))
                .map_or_default(Vec::as_slice)
        };
        let until = |&(time, _): &(f64, f64)| {
            let then = |target: &HpaTarget| HpaTarget {
                percent: *as_of(replaced(target), time).unwrap_or(&target.percent),
                ..target.clone()
            };
            (time, now.iter().map(then).collect())
        };
        let at_cuts = self
            .earlier
            .iter()
            .map(|(time, then)| (*time, then.hpa_targets(key, pods)));
        let mut all = Vec::from_iter(at_cuts.chain(now.iter().flat_map(replaced).map(until)));
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        all
    }

    fn read_policy(&mut self, series: &[Series]) {
        let mut quotas: BTreeMap<&str, Quota> = BTreeMap::new();
        let mut ranges: BTreeMap<&str, BTreeMap<(bool, Resource), Bounds>> = BTreeMap::new();
        for Series { labels, samples } in series {
            let value = samples.last().map(|sample| sample.1);
            if let ("kube_resourcequota", Some(field)) =
                (labels.name(), Quota::field(labels.get("resource")))
            {
                let quota = quotas.entry(labels.get("resourcequota")).or_default();
                (if labels.get("type") == "hard" {
                    &mut quota.hard
                } else {
                    &mut quota.used
                })[field] = value;
            } else if let ("kube_limitrange", Some(resource)) =
                (labels.name(), Resource::named(labels.get("resource")))
            {
                let per_pod = labels.is("type", "Pod");
                let bounds = ranges
                    .entry(labels.get("limitrange"))
                    .or_default()
                    .entry((per_pod, resource));
                if let Some(constraint) = bounds
                    .or_insert(Bounds::new(resource, per_pod))
                    .constraint(labels.get("constraint"))
                {
                    *constraint = value;
                }
            }
        }
        self.policy.quotas = quotas
            .into_iter()
            .map(|(name, quota)| Quota {
                name: name.to_owned(),
                ..quota
            })
            .collect();
        let range = |(name, bounds): (&str, BTreeMap<_, _>)| LimitRange {
            name: name.to_owned(),
            bounds: bounds.into_values().collect(),
        };
        self.policy.limit_ranges = ranges.into_iter().map(range).collect();
    }

    fn read_workloads(&mut self, series: &[Series]) {
        let key = |kind: &str, name: &str| (WorkloadKind::from(kind), name.to_owned());
        let scaled: HashMap<&str, Key> = series
            .iter()
            .map(|series| &series.labels)
            .filter(|labels| labels.name() == "kube_horizontalpodautoscaler_info")
            .map(|labels| {
                (
                    labels.get("horizontalpodautoscaler"),
                    key(
                        labels.get("scaletargetref_kind"),
                        labels.get("scaletargetref_name"),
                    ),
                )
            })
            .collect();
        self.scaled = scaled.values().cloned().collect();
        for Series { labels, samples } in series {
            let Some(&(_, value)) = samples.last() else {
                continue;
            };
            match labels.name() {
                "kube_replicaset_owner" => {
                    self.existing
                        .entry(key(labels.get("owner_kind"), labels.get("owner_name")))
                        .or_default();
                }
                "kube_deployment_spec_strategy_rollingupdate_max_surge" => {
                    self.max_surge
                        .insert(key("Deployment", labels.get("deployment")), value as u32);
                }
                "kube_horizontalpodautoscaler_spec_target_metric"
                    if labels.get("metric_target_type") == "utilization" =>
                {
                    let name = labels.get("horizontalpodautoscaler");
                    if let (Some(workload), Some(resource)) =
                        (scaled.get(name), Resource::named(labels.get("metric_name")))
                    {
                        let container = Some(labels.exported("container").to_owned());
                        let targets = self.hpa_targets.entry(workload.clone()).or_default();
                        targets.push(HpaTarget {
                            name: name.to_owned(),
                            resource,
                            container,
                            percent: value,
                        });
                    }
                }
                metric
                    if let Some(figure) =
                        metric.strip_prefix("kube_poddisruptionbudget_status_") =>
                {
                    self.budgets
                        .entry(labels.get("poddisruptionbudget").to_owned())
                        .or_default()[usize::from(figure == "desired_healthy")] = value;
                }
                "kube_deployment_status_condition" if value == 1.0 => {
                    self.stuck
                        .insert(key("Deployment", labels.get("deployment")));
                }
                metric if let Some(kind) = metric.strip_circumfix("kube_", "_created") => {
                    self.created.insert(key(kind, labels.get(kind)), value);
                }
                metric => {
                    if let Some((kind, _, label)) =
                        LISTINGS.iter().find(|listing| listing.1 == metric)
                    {
                        self.existing
                            .insert(key(kind, labels.get(label)), Some(value));
                    }
                }
            }
        }
    }

    pub fn workload(&self, owner: Owner, pods: Vec<Pod>, end: f64) -> Workload {
        let key = (owner.kind.clone(), owner.name.clone());
        let status = match self.existing.get(&key) {
            _ if pods.iter().any(|pod| pod.is_active_at(end)) => Status::Running,
            Some(_) if owner.kind.runs_to_completion() => Status::Idle,
            Some(None | Some(0.0)) => Status::ScaledToZero,
            None if owner.guessed && owner.kind == WorkloadKind::Job => Status::Idle,
            None if owner.kind == WorkloadKind::Pod
                || self.listed_kinds.contains(&owner.kind.as_str()) =>
            {
                Status::Deleted
            }
            None if owner.kind.runs_to_completion() => Status::Idle,
            _ => Status::NoPods,
        };
        Workload {
            max_surge: self.max_surge.get(&key).copied(),
            hpa_targets: self.hpa_targets(&key, &pods),
            earlier_targets: self.earlier_targets(&key, &pods),
            created: self.created.get(&key).copied(),
            stuck: self.stuck.contains(&key),
            is_scaled: self.scaled.contains(&key),
            disruptions_allowed: self.disruptions_allowed(&owner.name),
            owner,
            status,
            pods,
        }
    }

    fn hpa_targets(&self, key: &Key, pods: &[Pod]) -> Vec<HpaTarget> {
        let mut hpa_targets: Vec<HpaTarget> = Vec::new();
        for mut target in self
            .hpa_targets
            .get(key)
            .into_iter()
            .flatten()
            .rev()
            .cloned()
        {
            // Unless it names one of these containers, the label is the scrape target's own.
            target.container.take_if(|name| {
                !pods
                    .iter()
                    .flat_map(|pod| &pod.containers)
                    .any(|container| container.name == *name)
            });
            if !hpa_targets.iter().any(|other| {
                HpaTarget {
                    percent: target.percent,
                    ..other.clone()
                } == target
            }) {
                hpa_targets.push(target);
            }
        }
        hpa_targets
    }
}
