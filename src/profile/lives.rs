//! A shard's lives, grouped by the container that they are lives of.

use super::frame::{attach, only};
use std::collections::BTreeMap;

use anyhow::Result;
use polars::prelude::*;

use crate::model::inventory::{Container, ExitReason, Life, Pod, Readiness, Workload};
use crate::model::resources::{Resource, Resources, Role};
use crate::model::settings::{Settings, Sizing};
use crate::model::shard::{LONGEST_BOOT_SECONDS, Shard, YOUNG_SECONDS};
use crate::model::stats;

/// A life that exits sooner than this died young. The kubelet resets its back-off at the same age.
pub const SURVIVAL_SECONDS: f64 = 600.0;
/// A sample this many times a limit or a node is bad data. Nodes may have been larger earlier in the window.
const IMPOSSIBLE: f64 = 2.0;
/// A shorter life shows no steady state.
const SHORTEST_SETTLED_SECONDS: f64 = 120.0;

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub pod: &'a Pod,
    pub container: &'a Container,
    pub life: &'a Life,
    /// It started inside the window.
    pub is_start: bool,
}

impl Run<'_> {
    pub fn id(&self) -> usize {
        self.life.id as usize
    }

    /// Its age at the last sign of it.
    pub fn lifetime(&self) -> f64 {
        self.life.seen.end - self.life.began()
    }

    pub fn died_young(&self) -> bool {
        self.life.exit.is_some() && self.life.start.is_some() && self.lifetime() < SURVIVAL_SECONDS
    }

    pub fn never_came_up(&self) -> bool {
        self.life.readiness == Readiness::Never && self.lifetime() < YOUNG_SECONDS
    }

    /// The ages between which it turned Ready, if that was part of its boot.
    pub fn ready_ages(&self) -> Option<(f64, f64)> {
        let (Readiness::Within(ready), Some(start), true) =
            (self.life.readiness, self.life.start, self.is_start)
        else {
            return None;
        };
        (ready.end - start <= YOUNG_SECONDS).then_some((ready.start - start, ready.end - start))
    }

    /// Its age when it turned Ready, for a boot that outlasts the young period.
    pub fn long_unready(&self) -> Option<f64> {
        let Readiness::Within(ready) = self.life.readiness else {
            return None;
        };
        let age = ready.start - self.life.start?;
        (self.is_start && (YOUNG_SECONDS..=LONGEST_BOOT_SECONDS).contains(&age)).then_some(age)
    }

    /// What no true sample of this resource is above: far over every limit that it had, or over any node.
    fn impossible(&self, resource: Resource, largest_node: Resources) -> f32 {
        let limits = self
            .container
            .specs
            .iter()
            .map(|spec| spec.1[resource.limit()]);
        // A CPU limit is not enforced everywhere.
        let limit = limits
            .collect::<Option<Vec<f64>>>()
            .and_then(stats::max)
            .filter(|_| resource == Resource::Memory);
        let node = stats::max_known([
            largest_node[resource.request()],
            self.pod.node_size[resource.request()],
        ]);
        stats::min(limit.into_iter().chain(node))
            .map_or(f32::MAX, |most| (IMPOSSIBLE * most) as f32)
    }

    pub fn spec_at_start(&self) -> Option<Resources> {
        self.container.spec_at(self.life.began() + 1.0)
    }
}

/// One container of one workload, across all its pods.
pub struct Subject<'a> {
    pub workload: usize,
    pub sizing: &'a Sizing,
    /// In the newest pod that has it.
    pub newest: (&'a Pod, &'a Container),
    /// In every pod that has it, also where it never ran.
    pub instances: Vec<(&'a Pod, &'a Container)>,
    pub removed: bool,
    pub one_phase: bool,
    /// Oldest first.
    pub runs: Vec<Run<'a>>,
    /// The image of the latest life that names one.
    pub image: Option<&'a str>,
    /// The lifetime that shows a life got through its boot.
    pub settled_after: f64,
}

impl<'a> Subject<'a> {
    /// A workload that was deleted and made again starts afresh.
    pub fn all(shard: &'a Shard, settings: &'a Settings) -> Vec<Self> {
        Self::of_pods(shard, settings, |workload| {
            workload
                .created
                .filter(|created| workload.pods.iter().any(|pod| pod.active.end >= *created))
        })
    }

    /// With the pods of earlier workloads of the same name.
    pub fn with_namesakes(shard: &'a Shard, settings: &'a Settings) -> Vec<Self> {
        Self::of_pods(shard, settings, |_| None)
    }

    /// Leaves out the pods that ended before the time that `since` gives.
    fn of_pods(
        shard: &'a Shard,
        settings: &'a Settings,
        since: impl Fn(&Workload) -> Option<f64>,
    ) -> Vec<Self> {
        let mut subjects = Vec::new();
        for (index, workload) in shard.workloads.iter().enumerate() {
            let mut by_name: BTreeMap<&str, Vec<(&Pod, &Container)>> = BTreeMap::new();
            let since = since(workload).unwrap_or(f64::MIN);
            for pod in workload.pods.iter().filter(|pod| pod.active.end >= since) {
                pod.containers.iter().for_each(|container| {
                    by_name
                        .entry(&container.name)
                        .or_default()
                        .push((pod, container))
                });
            }
            let sizing = |name| settings.sizing(&shard.namespace.name, &workload.owner.name, name);
            subjects.extend(by_name.into_iter().map(|(name, instances)| {
                Self::new(shard, index, workload, sizing(name), &instances)
            }));
        }
        subjects
    }

    fn new(
        shard: &Shard,
        index: usize,
        workload: &Workload,
        sizing: &'a Sizing,
        instances: &[(&'a Pod, &'a Container)],
    ) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for &(pod, container) in instances {
            let is_start =
                |life: &Life| life.start.is_some_and(|start| shard.window.contains(start));
            runs.extend(container.lives.iter().map(|life| Run {
                pod,
                container,
                life,
                is_start: is_start(life),
            }));
        }
        runs.sort_by(|a, b| a.life.began().total_cmp(&b.life.began()));
        let end = shard.window.end;
        let newest = *instances
            .iter()
            .max_by_key(|(pod, container)| (!container.specs.is_empty(), pod.rank(end)))
            .expect("a name comes from an instance");
        let image = |life: &'a Life| life.image.as_deref();
        let is_replaced = |pod: &Pod| {
            pod.created > newest.0.created
                && pod
                    .containers
                    .iter()
                    .any(|container| container.status_known)
        };
        let longest_death = stats::max(
            runs.iter()
                .filter(|run| run.died_young())
                .map(Run::lifetime),
        )
        .unwrap_or(0.0);
        let in_job = workload.owner.kind.runs_to_completion()
            || (!workload.owner.kind.keeps_running() && complete(&runs));
        Self {
            workload: index,
            sizing,
            newest,
            instances: instances.to_vec(),
            removed: workload.newest_pod(end).is_some_and(is_replaced)
                && !newest.0.is_active_at(shard.window.end),
            one_phase: newest.1.role == Role::Init || (in_job && newest.1.role == Role::App),
            image: newest
                .1
                .lives
                .iter()
                .rev()
                .find_map(image)
                .or_else(|| runs.iter().rev().find_map(|run| image(run.life))),
            settled_after: (1.5 * longest_death).clamp(SHORTEST_SETTLED_SECONDS, SURVIVAL_SECONDS),
            runs,
        }
    }

    pub fn has_settled(&self, run: &Run) -> bool {
        !self.one_phase && run.lifetime() >= self.settled_after && !run.never_came_up()
    }

    /// What the newest pod has been resized to. While it is young, what the last pod like it was resized to.
    pub fn resized(&self, end: f64) -> Option<Resources> {
        let created = self.newest.1.specs.first()?.1;
        let changed = |container: &Container| {
            let (first, last) = (container.specs.first()?.1, container.specs.last()?.1);
            (first == created && last != created).then_some(last)
        };
        let is_young = end - self.newest.0.created < YOUNG_SECONDS;
        changed(self.newest.1).or_else(|| {
            self.runs
                .iter()
                .rev()
                .filter(|_| is_young)
                .find_map(|run| changed(run.container))
        })
    }

    /// For each run, the id of the first life with its pod's name.
    fn replicas(&self) -> Vec<u32> {
        let mut first: BTreeMap<&str, u32> = BTreeMap::new();
        self.runs
            .iter()
            .map(|run| *first.entry(&run.pod.name).or_insert(run.life.id))
            .collect()
    }

    pub fn has_steady_state(&self) -> bool {
        self.runs.iter().any(|run| self.has_settled(run))
    }

    /// Whether it ran today's pod template. Where no ReplicaSet names that, its image and resources stand in.
    pub fn is_current_release(&self, run: &Run) -> bool {
        let (pod, container) = self.newest;
        let created_with = |container: &Container| container.specs.first().map(|spec| spec.1);
        let has_template = match (&pod.revision, &run.pod.revision) {
            (Some(current), Some(own)) => current == own,
            _ => created_with(container) == created_with(run.container),
        };
        has_template
            && run
                .life
                .image
                .as_deref()
                .is_none_or(|image| Some(image) == self.image)
    }

    /// In some pod that is still there, the latest lives died young and none since has settled.
    pub fn is_crash_looping(&self, end: f64) -> bool {
        let mut deaths: BTreeMap<&str, usize> = BTreeMap::new();
        for run in self
            .runs
            .iter()
            .filter(|run| !self.one_phase && run.pod.is_active_at(end))
        {
            let count = deaths.entry(&run.pod.name).or_default();
            *count = if self.has_settled(run) {
                0
            } else {
                *count + usize::from(run.life.exit.is_some())
            };
        }
        deaths.values().any(|count| *count >= 2)
    }
}

/// Pods that mostly run once, to a clean end, are jobs, whoever owns them. A service's pod can end cleanly too,
/// when its node shuts down, but is then made again.
fn complete(runs: &[Run]) -> bool {
    let last_of_name: BTreeMap<&str, usize> = runs
        .iter()
        .map(|run| (run.pod.name.as_str(), run.id()))
        .collect();
    let ended_its_pod = |run: &&Run| {
        run.life
            .exit
            .is_some_and(|exit| exit.reason == ExitReason::Completed)
            && !run.life.restarted
            && last_of_name[run.pod.name.as_str()] == run.id()
            && run.pod.active.end <= run.life.seen.end + Pod::GRACE_SECONDS
    };
    let completed = runs.iter().filter(ended_its_pod).count();
    completed > 0 && 2 * completed >= runs.len()
}

/// One more than the highest life id.
pub fn life_count(subjects: &[Subject]) -> usize {
    subjects
        .iter()
        .flat_map(|subject| &subject.runs)
        .map(|run| run.id() + 1)
        .max()
        .unwrap_or(0)
}

/// A row for each life, to join to its samples.
fn frame(subjects: &[Subject], largest_node: Resources) -> Result<DataFrame> {
    let runs = || {
        subjects
            .iter()
            .enumerate()
            .flat_map(|(index, subject)| subject.runs.iter().map(move |run| (index, subject, run)))
    };
    Ok(df!(
        "life" => runs().map(|(_, _, run)| run.life.id).collect::<Vec<_>>(),
        "container" => runs().map(|(index, _, _)| index as u32).collect::<Vec<_>>(),
        "start" => runs().map(|(_, _, run)| run.life.began()).collect::<Vec<_>>(),
        "replica" => subjects.iter().flat_map(Subject::replicas).collect::<Vec<_>>(),
        "one_phase" => runs().map(|(_, subject, _)| subject.one_phase).collect::<Vec<_>>(),
        "most_cpu" => runs().map(|(_, _, run)| run.impossible(Resource::Cpu, largest_node)).collect::<Vec<_>>(),
        "most_memory" => runs().map(|(_, _, run)| run.impossible(Resource::Memory, largest_node)).collect::<Vec<_>>(),
        "is_start" => runs().map(|(_, _, run)| run.is_start).collect::<Vec<_>>(),
        "settled" => runs().map(|(_, subject, run)| subject.has_settled(run)).collect::<Vec<_>>(),
        "current" => runs().map(|(_, subject, run)| subject.is_current_release(run)).collect::<Vec<_>>(),
    )?)
}

/// The rows of the subjects' lives, each with its life's columns and its age. Samples that cannot be true are
/// dropped: impossible ones, and the zeros of a container whose cgroup is empty.
pub fn aged(shard: &Shard, subjects: &[Subject]) -> Result<DataFrame> {
    let lives = frame(subjects, shard.namespace.largest_node)?;
    let bytes = |name: &str| {
        only(
            col(name),
            col(name)
                .gt(lit(0.0f32))
                .and(col(name).lt(col("most_memory"))),
        )
        .alias(name)
    };
    let reads_zero = col("memory")
        .eq(lit(0.0f32))
        .and(col("cpu").fill_null(lit(0.0f32)).eq(lit(0.0f32)));
    let cleaned = [
        only(col("cpu"), col("cpu").lt(col("most_cpu"))).alias("cpu"),
        bytes("memory"),
        bytes("memory_max"),
        bytes("high_water"),
        bytes("rss"),
        (col("time") - col("start")).alias("age"),
    ];
    let rows = attach(shard.rows.clone().lazy(), lives.lazy(), "life");
    let rows = rows
        .filter(reads_zero.fill_null(lit(false)).not())
        .with_columns(cleaned);
    Ok(rows.drop(cols(["most_cpu", "most_memory"])).collect()?)
}
