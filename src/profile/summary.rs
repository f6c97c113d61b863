//! From the figures of each life to the profile of a container.

use super::frame::Record;
use super::lives::{Run, Subject};
use super::memory::unkilled_peak;
use super::settle::End;
use super::split::Split;
use super::starts::releases;

use crate::model::profile::*;
use crate::model::stats::{self, rounded};
use crate::model::time::DAY;

/// A release differs from the pool beyond the noise when its p95 is off by these factors.
pub const CPU_NOISE: f64 = 1.25;
pub const MEMORY_NOISE: f64 = 1.1;

/// What polars computed for one life.
#[derive(Clone, Copy)]
pub struct Figures<'a> {
    pub run: &'a Run<'a>,
    pub end: Option<End>,
    /// Sampled from its start.
    pub anchored: bool,
    pub baseline: f64,
    pub startup: Option<Record<'a>>,
    pub steady: Option<Record<'a>>,
    pub whole: Option<Record<'a>>,
    /// For the first life of each pod: the pod's p95 of CPU, and of memory.
    pub replica: [Option<Record<'a>>; 2],
}

pub struct Summary<'a> {
    pub subject: &'a Subject<'a>,
    pub split: &'a Split,
    pub lives: Vec<Figures<'a>>,
    pub cpu: Option<Record<'a>>,
    pub memory: Option<Record<'a>>,
    pub resident: Option<Record<'a>>,
    pub end: f64,
}

pub fn sum<'a>(records: impl IntoIterator<Item = Record<'a>>, name: &str) -> f64 {
    records.into_iter().map(|record| record.value(name)).sum()
}

pub fn max<'a>(records: impl IntoIterator<Item = Record<'a>>, name: &str) -> Option<f64> {
    stats::max_known(records.into_iter().map(|record| record.get(name)))
}

impl<'a> Summary<'a> {
    pub fn profile(mut self) -> Profile {
        let (subject, (_, container)) = (self.subject, self.subject.newest);
        let starts: Vec<Start> = self
            .lives
            .iter()
            .filter(|life| life.run.is_start)
            .map(|life| self.start(life))
            .collect();
        let basis = self.basis();
        if basis == Basis::LighterCurrentRelease {
            self.lives
                .retain(|life| subject.is_current_release(life.run));
        }
        let current = container.specs.first().map(|spec| spec.1);
        let kills = self.kills();
        let status_known = container.status_known;
        let kills_hidden = self
            .lives
            .iter()
            .any(|life| life.run.container.kills_hidden);
        let count = |phase| {
            Some(kills.iter().filter(|kill| kill.phase == phase).count())
                .filter(|count| (status_known && !kills_hidden) || *count > 0)
        };
        let pooled: Vec<&Start> = starts
            .iter()
            .filter(|start| basis != Basis::LighterCurrentRelease || start.is_current)
            .collect();
        let memory = self.memory_evidence();
        let steady = self.steady(basis).map(|steady| Steady {
            oom_kills: count(Phase::Steady),
            ..steady
        });
        let of_release: Vec<Record> = self
            .current_release()
            .filter_map(|life| life.steady)
            .collect();
        Profile {
            name: container.name.clone(),
            role: container.role,
            image: subject.image.map(str::to_owned),
            removed: subject.removed,
            one_phase: subject.one_phase,
            current,
            resized: subject.resized(self.end),
            restarts: subject
                .runs
                .iter()
                .filter(|run| run.is_start && run.life.restarted)
                .count(),
            startup: self.startup(&pooled).map(|startup| Startup {
                oom_kills: count(Phase::Startup),
                ..startup
            }),
            steady,
            unkilled_peaks: self.lives.iter().filter_map(unkilled_peak).collect(),
            killed_earlier: self
                .lives
                .iter()
                .any(|life| life.run.container.killed_earlier),
            kills_hidden,
            coarse: self.lives.iter().any(|life| life.run.container.coarse),
            doubt: self.doubt(),
            new_release_seconds: (of_release.len() < self.steady_records().count())
                .then(|| span(of_release.iter().copied())),
            exits: self.exits(),
            evictions: self.evictions(),
            probes: container.probes,
            runtime: container.runtime,
            replicas: self.replicas(),
            run_cpu_p95: self
                .cpu
                .and_then(|cpu| Some(rounded(cpu.get("p95")?, 5)))
                .filter(|_| subject.one_phase),
            leak: self.leak(&kills, &memory),
            kills,
            memory,
            jvm: self.jvm(),
            releases: releases(&starts),
            starts,
            basis,
            status_known,
            spacing: stats::median(
                self.lives
                    .iter()
                    .filter_map(|life| life.whole?.get("spacing")),
            ),
            trace: None,
            changes: Vec::new(),
        }
    }

    fn replicas(&self) -> Vec<Replica> {
        let pods = self.lives.iter().map(|life| life.run.pod);
        let running: std::collections::HashSet<&String> = pods
            .filter(|pod| pod.is_active_at(self.end))
            .map(|pod| &pod.name)
            .collect();
        let replica = |life: &Figures| {
            let p95 = life.replica.map(|record| {
                record
                    .filter(|own| own.value("seconds") >= DAY)?
                    .get("p95")
                    .map(|p95| rounded(p95, 5))
            });
            (p95 != [None; 2] && !self.subject.one_phase).then(|| Replica {
                pod: life.run.pod.name.clone(),
                is_running: running.contains(&life.run.pod.name),
                p95,
            })
        };
        self.lives.iter().filter_map(replica).collect()
    }

    pub fn current_release(&self) -> impl Iterator<Item = &Figures<'a>> + Clone {
        self.lives
            .iter()
            .filter(|life| self.subject.is_current_release(life.run))
    }

    pub fn startup_records(&self) -> impl Iterator<Item = Record<'a>> + Clone {
        self.lives.iter().filter_map(|life| life.startup)
    }

    pub fn steady_records(&self) -> impl Iterator<Item = Record<'a>> + Clone {
        self.lives.iter().filter_map(|life| life.steady)
    }

    fn basis(&self) -> Basis {
        let current: Vec<&Figures> = self.current_release().collect();
        let steady = || current.iter().filter_map(|life| life.steady);
        let change = |record: Option<Record>| {
            record
                .and_then(|record| record.ratio("p95_current", "p95"))
                .unwrap_or(1.0)
        };
        let (cpu, memory) = (change(self.cpu), change(self.memory));
        let has_week = span(steady()) >= 7.0 * DAY
            && current.iter().filter(|life| life.run.is_start).count() >= 3;
        if sum(steady(), "seconds") < 120.0 {
            Basis::AllReleases
        } else if cpu > CPU_NOISE || memory > MEMORY_NOISE {
            Basis::HeavierCurrentRelease
        } else if has_week && (cpu < 1.0 / CPU_NOISE || memory < 1.0 / MEMORY_NOISE) {
            Basis::LighterCurrentRelease
        } else {
            Basis::AllReleases
        }
    }

    fn steady(&self, basis: Basis) -> Option<Steady> {
        let records = self.steady_records();
        records.clone().next()?;
        let figure = |record: Option<Record>, name: &str| {
            let (all, current) = (record?.get(name), record?.get(&format!("{name}_current")));
            match basis {
                Basis::AllReleases => all,
                Basis::HeavierCurrentRelease => stats::max_known([all, current]),
                Basis::LighterCurrentRelease => current,
            }
        };
        let cpu_p95_cores = figure(self.cpu, "p95").map(|cores| rounded(cores, 5));
        // Throttling under an earlier limit says nothing about this one.
        let limit = self
            .subject
            .newest
            .1
            .specs
            .last()
            .and_then(|spec| spec.1.cpu_limit_cores);
        let limit_at_end = |life: &&Figures| {
            life.run
                .container
                .spec_at(life.run.life.seen.end)
                .and_then(|spec| spec.cpu_limit_cores)
                == limit
        };
        let limited = self
            .lives
            .iter()
            .filter(limit_at_end)
            .filter_map(|life| life.steady);
        let left = self.left_in_pod();
        let in_pod = |bytes: Option<f64>| Some(bytes? + left);
        Some(Steady {
            seconds: sum(records.clone(), "seconds").round(),
            measured_seconds: Some(
                sum(records.clone(), "w")
                    .min(sum(records.clone(), "cpu_known"))
                    .round(),
            ),
            span_seconds: span(records.clone()).round(),
            cpu_p95_cores,
            cpu_peak_cores: stats::max_known([
                figure(self.cpu, "peak").map(|cores| rounded(cores, 5)),
                cpu_p95_cores,
            ]),
            memory_median_bytes: in_pod(figure(self.memory, "median")),
            memory_p95_bytes: in_pod(figure(self.memory, "p95")),
            memory_max_bytes: in_pod(stats::max_known([
                max(records, "memory_max"),
                figure(self.memory, "p95"),
            ])),
            throttled_ratio: stats::ratio(
                sum(limited.clone(), "throttled"),
                sum(limited, "periods"),
            )
            .map(|ratio| rounded(ratio.min(1.0), 3)),
            oom_kills: None,
        })
    }

    fn jvm(&self) -> Option<Jvm> {
        fn phase<'a>(records: impl Iterator<Item = Record<'a>> + Clone) -> JvmPhase {
            JvmPhase {
                heap_peak_bytes: max(records.clone(), "heap_used"),
                non_heap_peak_bytes: max(records.clone(), "non_heap"),
                gc_ratio: stats::ratio(
                    sum(records.clone(), "gc_seconds"),
                    sum(records, "gc_known"),
                )
                .map(|ratio| rounded(ratio, 4)),
            }
        }
        let heap_max_bytes = self
            .lives
            .iter()
            .rev()
            .find_map(|life| life.whole?.get("heap_max"));
        let jvm = Jvm {
            heap_max_bytes,
            startup: phase(self.startup_records()),
            steady: phase(self.steady_records()),
        };
        (jvm != Jvm::default()).then_some(jvm)
    }
}

pub fn span<'a>(steady: impl Iterator<Item = Record<'a>> + Clone) -> f64 {
    let first = stats::min(steady.clone().map(|record| record.value("first")));
    max(steady, "last")
        .zip(first)
        .map_or(0.0, |(last, first)| last - first)
}
