//! From the figures of each life to the profile of a container.

use super::frame::Record;
use super::leak;
use super::lives::{Run, SURVIVAL_SECONDS, Subject};
use super::settle::End;
use super::split::Split;
use crate::model::inventory::{ExitReason, Readiness};
use crate::model::profile::*;
use crate::model::stats::{self, rounded};
use crate::model::time::DAY;

/// A release differs from the pool beyond the noise when its p95 is off by these factors.
const CPU_NOISE: f64 = 1.25;
const MEMORY_NOISE: f64 = 1.1;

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
}

pub struct Summary<'a> {
    pub subject: &'a Subject<'a>,
    pub split: &'a Split,
    pub lives: Vec<Figures<'a>>,
    pub cpu: Option<Record<'a>>,
    pub memory: Option<Record<'a>>,
    pub end: f64,
}

fn sum<'a>(records: impl IntoIterator<Item = Record<'a>>, name: &str) -> f64 {
    records.into_iter().map(|record| record.value(name)).sum()
}

fn max<'a>(records: impl IntoIterator<Item = Record<'a>>, name: &str) -> Option<f64> {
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
        let count = |phase| {
            Some(kills.iter().filter(|kill| kill.phase == phase).count())
                .filter(|count| status_known || *count > 0)
        };
        let pooled: Vec<&Start> = starts
            .iter()
            .filter(|start| {
                basis != Basis::LighterCurrentRelease || start.image.as_deref() == subject.image
            })
            .collect();
        let memory = self.memory_evidence();
        let steady = self.steady(basis).map(|steady| Steady {
            oom_kills: count(Phase::Steady),
            ..steady
        });
        let steady_lives: Vec<Record> = self.steady_records().collect();
        let of_release: Vec<Record> = self
            .current_release()
            .filter_map(|life| life.steady)
            .collect();
        let was_killed = kills
            .iter()
            .any(|kill| kill.phase == Phase::Steady && !kill.child);
        // A few hours of a release are no leak while earlier ones reached as high, as they do in a daily cycle.
        let earlier = self
            .lives
            .iter()
            .filter(|life| !subject.is_current_release(life.run))
            .filter_map(|life| life.steady);
        let is_higher = max(of_release.iter().copied(), "memory_max")
            > max(earlier, "memory_max").map(|peak| MEMORY_NOISE * peak);
        let of_this_release = || leak::find(&of_release, was_killed).filter(|_| is_higher);
        // Where RSS shows that most of the working set is page cache, its growth is no leak.
        let is_cache = memory
            .cache
            .zip(memory.rss_max)
            .is_some_and(|(cache, rss)| cache > rss / 2.0);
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
            doubt: self.doubt(),
            new_release_seconds: (of_release.len() < steady_lives.len())
                .then(|| span(of_release.iter().copied())),
            leak: leak::find(&steady_lives, was_killed)
                .or_else(of_this_release)
                .filter(|_| !is_cache),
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
        }
    }

    fn current_release(&self) -> impl Iterator<Item = &Figures<'a>> + Clone {
        self.lives
            .iter()
            .filter(|life| self.subject.is_current_release(life.run))
    }

    fn doubt(&self) -> Option<Doubt> {
        let current = self.current_release();
        let is_stuck = |life: &Figures| life.run.life.readiness == Readiness::Never;
        if self.subject.is_crash_looping(self.end) {
            Some(Doubt::CrashLoop)
        } else if self.steady_records().next().is_none() {
            None
        } else if current.clone().all(is_stuck)
            && current
                .clone()
                .any(|life| life.run.lifetime() >= SURVIVAL_SECONDS)
        {
            Some(Doubt::NeverReady)
        } else {
            current
                .clone()
                .all(|life| life.steady.is_none())
                .then_some(Doubt::NewRelease)
        }
    }

    fn startup_records(&self) -> impl Iterator<Item = Record<'a>> + Clone {
        self.lives.iter().filter_map(|life| life.startup)
    }

    fn steady_records(&self) -> impl Iterator<Item = Record<'a>> + Clone {
        self.lives.iter().filter_map(|life| life.steady)
    }

    fn start(&self, life: &Figures) -> Start {
        let Figures {
            run, end, startup, ..
        } = *life;
        let get = |name| startup.and_then(|record| record.get(name));
        let sampled = get("age").filter(|_| life.anchored);
        let exit = run.life.exit.map(|exit| exit.reason);
        // The last row of the boot runs on into steady state.
        let overrun = end.map_or(0.0, |end| {
            life.baseline * (sampled.unwrap_or(0.0) - end.seconds).max(0.0)
        });
        let cpu_seconds = get("cpu_peak")
            .and(sampled)
            .and(get("cpu_seconds"))
            .map(|total| (total - overrun).max(0.0));
        let whole_life = (end.is_none() && (exit.is_some() || self.subject.one_phase)).then(|| {
            sampled
                .filter(|_| self.subject.one_phase)
                .unwrap_or(run.lifetime())
        });
        Start {
            time: run.life.began(),
            estimated: run.life.start_estimated,
            pod: run.pod.name.clone(),
            node: run.pod.node.clone(),
            image: run.life.image.clone(),
            cpu_limit_cores: run.spec_at_start().and_then(|spec| spec.cpu_limit_cores),
            finished: end.is_some()
                || (self.subject.one_phase
                    && sampled.is_some()
                    && exit.is_none_or(|exit| exit == ExitReason::Completed)),
            seconds: end
                .map(|end| end.seconds)
                .or(whole_life.filter(|seconds| *seconds > 0.0))
                .map(|seconds| rounded(seconds, 1)),
            ready_seconds: run
                .ready_ages()
                .filter(|_| !self.subject.one_phase)
                .map(|(after, by)| rounded((after + by) / 2.0, 1)),
            cpu_seconds: cpu_seconds.map(|total| rounded(total, 2)),
            cpu_peak_cores: get("cpu_peak").map(|cores| rounded(cores, 4)),
            memory_peak_bytes: stats::max_known([get("memory_max"), get("high_water")]),
            throttled_ratio: startup
                .and_then(|record| record.ratio("throttled", "periods"))
                .map(|ratio| rounded(ratio.min(1.0), 3)),
            cpu_pressure_ratio: end
                .zip(startup)
                .filter(|(_, record)| record.value("pressure_known") > 0.0)
                .and_then(|(end, record)| stats::ratio(record.value("pressure"), end.seconds))
                .map(|ratio| rounded(ratio.min(1.0), 3)),
            exit,
        }
    }

    fn startup(&self, starts: &[&Start]) -> Option<Startup> {
        if starts.is_empty() {
            return None;
        }
        // Each filter applies only if some start passes it. Boots under another CPU limit ran at another speed.
        let limit = self
            .subject
            .newest
            .1
            .specs
            .first()
            .and_then(|spec| spec.1.cpu_limit_cores);
        let mut typical = starts.to_vec();
        narrow(&mut typical, |start| start.finished);
        narrow(&mut typical, |start| start.cpu_limit_cores == limit);
        let work =
            |starts: &[&Start]| stats::median(starts.iter().filter_map(|start| start.cpu_seconds));
        let mut latest = typical.clone();
        narrow(&mut latest, |start| {
            start.image.as_deref() == self.subject.image
        });
        if work(&latest)
            .zip(work(&typical))
            .is_some_and(|(latest, all)| latest > CPU_NOISE * all + 1.0)
        {
            typical = latest;
        }
        let median = |value: fn(&Start) -> Option<f64>, decimals| {
            stats::median(typical.iter().filter_map(|start| value(start)))
                .map(|value| rounded(value, decimals))
        };
        Some(Startup {
            seconds: median(|start| start.seconds, 1),
            slowest_seconds: stats::max_known(typical.iter().map(|start| start.seconds)),
            ready_seconds: median(|start| start.ready_seconds, 1),
            slowest_ready_seconds: stats::max_known(
                typical.iter().map(|start| start.ready_seconds),
            ),
            cpu_seconds: median(|start| start.cpu_seconds, 2),
            cpu_peak_cores: stats::max_known(starts.iter().map(|start| start.cpu_peak_cores)),
            memory_peak_bytes: stats::max_known(starts.iter().map(|start| start.memory_peak_bytes)),
            throttled_ratio: median(|start| start.throttled_ratio, 3),
            cpu_pressure_ratio: median(|start| start.cpu_pressure_ratio, 3),
            oom_kills: None,
        })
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
        Some(Steady {
            seconds: sum(records.clone(), "seconds").round(),
            span_seconds: span(records.clone()).round(),
            cpu_p95_cores,
            cpu_peak_cores: stats::max_known([
                figure(self.cpu, "peak").map(|cores| rounded(cores, 5)),
                cpu_p95_cores,
            ]),
            memory_p95_bytes: figure(self.memory, "p95"),
            memory_max_bytes: stats::max_known([
                max(records, "memory_max"),
                figure(self.memory, "p95"),
            ]),
            throttled_ratio: stats::ratio(
                sum(limited.clone(), "throttled"),
                sum(limited, "periods"),
            )
            .map(|ratio| rounded(ratio.min(1.0), 3)),
            oom_kills: None,
        })
    }

    fn kills(&self) -> Vec<Kill> {
        let mut kills = Vec::new();
        for Figures { run, .. } in &self.lives {
            let kill = |time: f64, child| Kill {
                time: time.round(),
                age_seconds: run.life.start.map(|start| (time - start).max(0.0).round()),
                phase: self.split.phase(run, time),
                memory_limit_bytes: run
                    .container
                    .spec_at(time)
                    .and_then(|spec| spec.memory_limit_bytes),
                child,
            };
            let fatal = run
                .life
                .exit
                .filter(|exit| exit.reason == ExitReason::OomKilled)
                .map(|exit| exit.time);
            // The kernel's counter can catch the fatal kill just before the series ends.
            let survived = run
                .life
                .child_kills
                .iter()
                .filter(|time| fatal.is_none_or(|fatal| fatal - **time > 30.0));
            kills.extend(
                survived
                    .map(|time| kill(*time, true))
                    .chain(fatal.map(|time| kill(time, false))),
            );
        }
        kills.sort_by(|a, b| a.time.total_cmp(&b.time));
        kills
    }

    fn memory_evidence(&self) -> MemoryEvidence {
        let whole = || self.lives.iter().filter_map(|life| life.whole);
        let is_marked = |life: &&Figures| {
            let read_at_end = life.whole.is_some_and(|whole| {
                whole
                    .get("marked")
                    .is_some_and(|marked| marked >= whole.value("time") - 120.0)
            });
            read_at_end && life.steady.is_some()
        };
        let marked = sum(
            self.lives
                .iter()
                .filter(is_marked)
                .filter_map(|life| life.whole),
            "seconds",
        );
        let settled = sum(
            self.lives
                .iter()
                .filter(|life| life.steady.is_some())
                .filter_map(|life| life.whole),
            "seconds",
        );
        let latest = self.lives.iter().rev().find(|life| life.steady.is_some());
        let peak = max(self.steady_records(), "memory_max").unwrap_or(0.0);
        let running = self
            .lives
            .iter()
            .filter(|life| life.run.pod.is_active_at(self.end) && life.run.life.exit.is_none());
        MemoryEvidence {
            still_growing: running
                .filter_map(|life| life.steady)
                .any(|life| life.value("memory_max") >= peak && leak::is_growing(&life)),
            startup_max: max(self.startup_records(), "memory_max"),
            high_water: max(whole(), "high_water"),
            high_water_complete: marked >= 0.9 * settled
                && latest.is_some_and(|life| is_marked(&life)),
            cache: max(whole(), "cache"),
            rss_max: max(whole(), "rss"),
        }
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

fn unkilled_peak(life: &Figures) -> Option<LifePeak> {
    let was_killed = life
        .run
        .life
        .exit
        .is_some_and(|exit| exit.reason == ExitReason::OomKilled)
        || !life.run.life.child_kills.is_empty();
    let sampled =
        max(life.startup.into_iter().chain(life.steady), "memory_max").filter(|_| !was_killed)?;
    // The mark of a life that began earlier may be from before the window.
    Some(LifePeak {
        sampled,
        high_water: life
            .whole
            .filter(|_| life.run.is_start)
            .and_then(|whole| whole.get("high_water")),
    })
}

fn narrow(starts: &mut Vec<&Start>, wanted: impl Fn(&Start) -> bool) {
    if starts.iter().any(|start| wanted(start)) {
        starts.retain(|start| wanted(start));
    }
}

fn span<'a>(steady: impl Iterator<Item = Record<'a>> + Clone) -> f64 {
    let first = stats::min(steady.clone().map(|record| record.value("first")));
    max(steady, "last")
        .zip(first)
        .map_or(0.0, |(last, first)| last - first)
}

/// In the order in which they were first started.
fn releases(starts: &[Start]) -> Vec<Release> {
    let mut by_image: indexmap::IndexMap<&str, Vec<&Start>> = indexmap::IndexMap::new();
    for start in starts {
        if let Some(image) = &start.image {
            by_image.entry(image).or_default().push(start);
        }
    }
    let release = |(image, starts): (&str, Vec<&Start>)| {
        let median = |value: fn(&Start) -> Option<f64>| {
            stats::median(
                starts
                    .iter()
                    .filter(|start| start.finished)
                    .filter_map(|start| value(start)),
            )
            .map(|value| rounded(value, 2))
        };
        Release {
            image: image.to_owned(),
            first_start: starts[0].time,
            starts: starts.len(),
            seconds: median(|start| start.seconds),
            cpu_seconds: median(|start| start.cpu_seconds),
            memory_peak_bytes: stats::max_known(starts.iter().map(|start| start.memory_peak_bytes)),
        }
    };
    by_image.into_iter().map(release).collect()
}
