//! A shard's lives, grouped by the container that they are lives of.

use std::collections::BTreeMap;

use anyhow::Result;
use polars::prelude::*;

use crate::model::inventory::{Container, ExitReason, Life, Pod, Readiness, Workload};
use crate::model::resources::{Resources, Role};
use crate::model::settings::{Settings, Sizing};
use crate::model::shard::{Shard, YOUNG_SECONDS};
use crate::model::stats;

/// A life that exits sooner than this died young. The kubelet resets its back-off at the same age.
pub const SURVIVAL_SECONDS: f64 = 600.0;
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

    /// An age at which it was still not Ready, for a boot too long to be followed to its end.
    pub fn long_unready(&self) -> Option<f64> {
        let Readiness::Within(ready) = self.life.readiness else {
            return None;
        };
        Some(ready.start - self.life.start?).filter(|age| self.is_start && *age >= YOUNG_SECONDS)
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
    pub removed: bool,
    pub one_phase: bool,
    /// Oldest first.
    pub runs: Vec<Run<'a>>,
    /// The image of the latest life that names one.
    pub image: Option<&'a str>,
    /// The lifetime that shows a life got through its boot.
    settled_after: f64,
}

impl<'a> Subject<'a> {
    pub fn all(shard: &'a Shard, settings: &'a Settings) -> Vec<Self> {
        let mut subjects = Vec::new();
        for (index, workload) in shard.workloads.iter().enumerate() {
            let mut by_name: BTreeMap<&str, Vec<(&Pod, &Container)>> = BTreeMap::new();
            for pod in &workload.pods {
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
        let rank = |(pod, container): &&(&Pod, &Container)| {
            (!container.specs.is_empty(), pod.scheduled, pod.created)
        };
        let newest = *instances
            .iter()
            .max_by(|a, b| rank(a).partial_cmp(&rank(b)).expect("times are finite"))
            .expect("a name comes from an instance");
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
            removed: workload.newest_pod().is_some_and(is_replaced)
                && !newest.0.is_active_at(shard.window.end),
            one_phase: newest.1.role == Role::Init || (in_job && newest.1.role == Role::App),
            image: runs.iter().rev().find_map(|run| run.life.image.as_deref()),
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

    pub fn has_steady_state(&self) -> bool {
        self.runs.iter().any(|run| self.has_settled(run))
    }

    pub fn is_current_release(&self, run: &Run) -> bool {
        run.life.image.as_deref() == self.image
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
pub fn frame(subjects: &[Subject]) -> Result<DataFrame> {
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
        "is_start" => runs().map(|(_, _, run)| run.is_start).collect::<Vec<_>>(),
        "settled" => runs().map(|(_, subject, run)| subject.has_settled(run)).collect::<Vec<_>>(),
        "current" => runs().map(|(_, subject, run)| subject.is_current_release(run)).collect::<Vec<_>>(),
    )?)
}
