//! What happened on one side of a change.

use std::collections::{BTreeSet, HashMap};

use super::history::{History, Step, Stint};
use crate::model::change::Period;
use crate::model::inventory::{ExitReason, Life, Readiness};
use crate::model::profile::{Profile, Start};
use crate::model::resources::Field;
use crate::model::stats::{self, rounded};
use crate::model::time::{DAY, MINUTE, Window};
use crate::profile::frame::Record;
use crate::profile::lives::{SURVIVAL_SECONDS, Subject};

/// A Deployment's default progress deadline.
const PATIENCE_SECONDS: f64 = 10.0 * MINUTE;
/// A new node takes a few minutes to join, so a pod that still waits after this long may wait for good.
const PENDING_SECONDS: f64 = 5.0 * MINUTE;
/// A pod that comes up after this many failed boots in a row was in trouble all the same.
const FAILED_BOOTS: usize = 3;

/// What is known of a container over the whole window.
pub struct Evidence<'a> {
    pub subject: &'a Subject<'a>,
    /// By life.
    starts: HashMap<u32, Start>,
    steady_rows: &'a [Vec<Record<'a>>],
    kills_are_visible: bool,
    /// How long a pod may take to turn Ready.
    patience: f64,
    pub end: f64,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub time: f64,
    /// Of the container, as far as it is known.
    pub age: f64,
}

#[derive(Default)]
pub struct Side<'a> {
    pub period: Period,
    /// Each oldest first.
    pub kills: Vec<Event>,
    pub exits: Vec<Event>,
    pub evictions: Vec<Event>,
    /// For each life, the ages between which it had these values.
    pub ages: Vec<Window>,
    pub boots: Vec<&'a Start>,
    /// In steady state, in the hours that are compared.
    pub steady_seconds: f64,
    pub seconds_at_cpu_limit: f64,
    /// When it ended, some pod's last lives had all died young.
    pub ended_looping: bool,
    /// Some pod that is still there is neither up nor given up on.
    pub is_booting: bool,
    /// Another container of one of its pods has died, and may be what holds the rollout up.
    pub has_dying_sibling: bool,
    pub images: BTreeSet<&'a str>,
}

impl<'a> Evidence<'a> {
    pub fn new(
        subject: &'a Subject<'a>,
        profile: &Profile,
        steady_rows: &'a [Vec<Record<'a>>],
        end: f64,
    ) -> Self {
        let started = subject
            .runs
            .iter()
            .filter(|run| run.is_start)
            .map(|run| run.life.id);
        let slowest =
            stats::max_known(profile.starts.iter().map(|start| start.ready_seconds)).unwrap_or(0.0);
        Self {
            subject,
            starts: started.zip(profile.starts.iter().cloned()).collect(),
            steady_rows,
            kills_are_visible: !profile.kills_hidden,
            patience: PATIENCE_SECONDS.max(2.0 * slowest),
            end,
        }
    }
}

fn lifetime(life: &Life) -> f64 {
    life.seen.end - life.began()
}

impl<'a> Side<'a> {
    /// Old pods that run beside the new ones, or come back after them, count as before.
    pub fn both(evidence: &'a Evidence<'a>, history: &'a History<'a>, step: &Step) -> [Self; 2] {
        let before = Vec::from_iter(history.stints.iter().filter(|own| own.size == step.from));
        let after = Vec::from_iter(
            history
                .stints
                .iter()
                .filter(|own| own.size == step.to && own.span.start >= step.time),
        );
        let seen = |stints: &[&Stint]| {
            let spans = stints
                .iter()
                .map(|own| Window::new(own.span.start.max(own.pod.active.start), own.span.end));
            spans.reduce(Window::hull).unwrap_or_default()
        };
        let (earlier, later) = (Window::new(seen(&before).start, step.time), seen(&after));
        // With a day of history and less than a day since, only the same hours are alike.
        let days = if later.seconds() < DAY {
            ((later.start - earlier.start) / DAY).floor() as u32
        } else {
            0
        };
        let same_hours = (1..=days).map(|day| {
            Window::new(
                later.start - f64::from(day) * DAY,
                later.end - f64::from(day) * DAY,
            )
        });
        let hours = if days > 0 {
            same_hours.collect()
        } else {
            vec![earlier]
        };
        [
            Self::of(evidence, &before, earlier, &hours),
            Self::of(evidence, &after, later, &[later]),
        ]
    }

    fn of(
        evidence: &'a Evidence<'a>,
        stints: &[&'a Stint<'a>],
        span: Window,
        hours: &[Window],
    ) -> Self {
        let mut side = Self::default();
        for stint in stints {
            side.add_lives(evidence, stint);
            side.add_pod(
                evidence,
                stint,
                stint.span.end >= span.end - PATIENCE_SECONDS,
            );
        }
        for events in [&mut side.kills, &mut side.exits, &mut side.evictions] {
            events.sort_by(|a, b| a.time.total_cmp(&b.time));
        }
        side.add_usage(evidence, stints, hours);
        let probes = stints
            .iter()
            .filter_map(|own| own.container.probes)
            .map(|probes| probes.have_failed);
        side.period = Period {
            seconds: span.seconds().max(0.0).round(),
            pods: stints.len(),
            oom_kills: Some(side.kills.len())
                .filter(|count| evidence.kills_are_visible || *count > 0),
            other_exits: side.exits.len(),
            evictions: side.evictions.len(),
            probes_failed: probes.max(),
            boot_seconds: stats::median(side.boots.iter().filter_map(|start| start.seconds))
                .map(|seconds| rounded(seconds, 1)),
            ..side.period
        };
        side
    }

    fn add_lives(&mut self, evidence: &'a Evidence<'a>, stint: &'a Stint<'a>) {
        for life in stint.lives() {
            let event = |time: f64| Event {
                time,
                age: time - life.began(),
            };
            let is_last = stint
                .container
                .lives
                .last()
                .is_some_and(|last| last.id == life.id);
            self.images.extend(life.image.as_deref());
            self.ages.extend(
                life.seen
                    .overlap(stint.span)
                    .map(|own| Window::new(event(own.start).age, event(own.end).age)),
            );
            self.boots.extend(
                evidence
                    .starts
                    .get(&life.id)
                    .filter(|start| start.finished && stint.covers(start.time)),
            );
            self.kills.extend(
                life.child_kills
                    .iter()
                    .filter(|time| {
                        stint.covers(**time)
                            && life.exit.is_none_or(|exit| exit.time - **time > 30.0)
                    })
                    .map(|time| event(*time)),
            );
            if is_last && stint.is_last && stint.pod.evicted {
                self.evictions.push(event(life.seen.end));
            } else if let Some(exit) = life.exit.filter(|exit| stint.covers(exit.time)) {
                // A pod that is deleted ends its container in any way. A service that a probe stops may exit cleanly.
                let was_deleted = is_last
                    && !evidence.subject.one_phase
                    && !stint.pod.is_active_at(evidence.end)
                    && stint.pod.active.end - exit.time < 2.0 * MINUTE;
                match exit.reason {
                    ExitReason::OomKilled => self.kills.push(event(exit.time)),
                    ExitReason::Completed if is_last || evidence.subject.one_phase => {}
                    _ if was_deleted => {}
                    _ => self.exits.push(event(exit.time)),
                }
            }
        }
    }

    /// `is_final` says that it was there when this side ended.
    fn add_pod(&mut self, evidence: &Evidence, stint: &Stint, is_final: bool) {
        let (pod, one_phase, age) = (stint.pod, evidence.subject.one_phase, stint.span.seconds());
        let is_there = stint.is_last && pod.is_active_at(evidence.end);
        if !pod.scheduled {
            let has_waited = age
                >= if is_there {
                    PENDING_SECONDS
                } else {
                    PATIENCE_SECONDS
                };
            self.period.pods_never_scheduled += usize::from(has_waited);
            self.is_booting |= is_there && !has_waited;
            return;
        }
        let has_failed = |life: &Life| {
            life.exit
                .is_some_and(|exit| !one_phase || exit.reason != ExitReason::Completed)
        };
        let siblings = pod
            .containers
            .iter()
            .filter(|other| other.name != stint.container.name);
        let has_dying_sibling = siblings.flat_map(|other| &other.lives).any(|life| {
            life.exit
                .is_some_and(|exit| exit.reason != ExitReason::Completed)
        });
        self.has_dying_sibling |= has_dying_sibling;

        let lives = Vec::from_iter(
            stint
                .lives()
                .filter(|life| stint.covers(life.began() + 1.0)),
        );
        let died_young = |life: &&&Life| {
            has_failed(life)
                && (lifetime(life) < SURVIVAL_SECONDS || life.readiness == Readiness::Never)
        };
        let is_up = |life: &Life| match life.readiness {
            _ if has_failed(life) => {
                lifetime(life) >= SURVIVAL_SECONDS && life.readiness != Readiness::Never
            }
            _ if one_phase => true,
            Readiness::Unknown => lifetime(life) >= evidence.subject.settled_after,
            readiness => readiness != Readiness::Never,
        };
        let came_up = stint.lives().any(is_up);
        // The life that a resize met goes on, and what follows it is the first boot with the new values.
        let is_new = stint.span.start >= pod.active.start - 1.0;
        let failed_boots = if is_new {
            lives.iter().take_while(died_young).count()
        } else {
            0
        };
        let is_given_up =
            failed_boots >= 2 || (age >= evidence.patience && !has_dying_sibling && !one_phase);
        self.period.pods_that_did_not_come_up +=
            usize::from(failed_boots >= FAILED_BOOTS || (is_given_up && !came_up));
        self.is_booting |= is_there && !came_up && !is_given_up;
        self.ended_looping |= is_final
            && lives
                .iter()
                .rev()
                .skip_while(|life| life.exit.is_none() && !is_up(life))
                .take_while(died_young)
                .count()
                >= 2;
    }

    fn add_usage(&mut self, evidence: &Evidence, stints: &[&Stint], hours: &[Window]) {
        let (mut work, mut periods, mut throttled, mut held, mut covered) =
            (0.0, 0.0, 0.0, [0.0; 2], vec![None; hours.len()]);
        for stint in stints {
            for row in stint
                .lives()
                .flat_map(|life| &evidence.steady_rows[life.id as usize])
            {
                let (time, seconds) = (row.value("time"), row.value("seconds"));
                let middle = time - seconds / 2.0;
                let Some(slot) = hours
                    .iter()
                    .position(|own| own.contains(middle))
                    .filter(|_| stint.covers(middle))
                else {
                    continue;
                };
                let interval = Window::new(time - seconds, time);
                covered[slot] = Some(covered[slot].map_or(interval, |own| interval.hull(own)));
                self.steady_seconds += seconds;
                work += row.value("cpu") * seconds;
                (periods, throttled) = (
                    periods + row.value("periods"),
                    throttled + row.value("throttled"),
                );
                let size = stint.container.spec_at(middle).unwrap_or(stint.size);
                if size
                    .cpu_limit_cores
                    .is_some_and(|limit| row.value("cpu") >= 0.97 * limit)
                {
                    self.seconds_at_cpu_limit += seconds;
                }
                held[0] += size[Field::CpuRequest].unwrap_or(0.0) * seconds;
                held[1] += size[Field::MemoryRequest].unwrap_or(0.0) * seconds;
            }
        }
        let clock: f64 = covered.into_iter().flatten().map(Window::seconds).sum();
        let mean =
            |sum: f64, decimals| stats::ratio(sum, clock).map(|mean| rounded(mean, decimals));
        let is_unlimited = self.steady_seconds > 0.0 && stints[0].size.cpu_limit_cores.is_none();
        self.period = Period {
            throttled_ratio: stats::ratio(throttled, periods)
                .map(|ratio| rounded(ratio.min(1.0), 3))
                .or(is_unlimited.then_some(0.0)),
            replicas: mean(self.steady_seconds, 2),
            cpu_used_cores: mean(work, 4),
            cpu_requested_cores: mean(held[0], 3),
            memory_requested_bytes: mean(held[1], 0),
            ..self.period
        };
    }
}
