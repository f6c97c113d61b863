//! From a container's series to its lives: when each began, turned Ready and ended, and why.
//!
//! No one series tells it. cAdvisor misses short lives, and kube-state-metrics sees only the
//! latest start and the latest exit at each scrape.

use std::borrow::Cow;

use super::pods::Assembler;
use super::series::{Sample, Timeline};
use super::store::{ContainerSeries, Family, Track};
use crate::model::inventory::{Exit, ExitReason, Life, Readiness};
use crate::model::stats;
use crate::model::time::Window;

/// Start times are whole seconds, and come from two clocks.
const CLOCK_SLACK: f64 = 2.0;
/// How far a pod's status can trail what happened.
const STATUS_LAG: f64 = 30.0;

/// What kube-state-metrics says of one container of one pod.
pub struct StatusSeries<'a> {
    pub track: Option<&'a Track>,
    pub share: Window,
}

impl<'a> StatusSeries<'a> {
    pub fn get(&self, family: Family) -> Cow<'a, [Sample]> {
        match self.track.map_or_default(|track| track.get(family)) {
            Cow::Borrowed(samples) => Cow::Borrowed(samples.inside(self.share)),
            Cow::Owned(samples) => Cow::Owned(samples.inside(self.share).to_vec()),
        }
    }

    pub fn listed(&self) -> Option<Window> {
        let families = crate::model::resources::Resource::ALL.map(Family::Request);
        families
            .into_iter()
            .chain([Family::Restarts, Family::Started])
            .filter_map(|family| self.get(family).span())
            .reduce(Window::hull)
    }

    /// When a whole pod finished. The series also flickers on while a lone container restarts, so it
    /// counts only if it lasts as long as the pod's other series.
    pub fn completion(&self) -> Option<f64> {
        let (shown, time) = *self.get(Family::PodCompletion).last()?;
        self.get(Family::PodStart)
            .last()
            .is_none_or(|listed| shown >= listed.0 - STATUS_LAG)
            .then_some(time)
    }

    /// When it was first shown as terminated.
    pub fn terminated_since(&self) -> Option<f64> {
        self.reason(Family::ExitReason, self.share)
            .map(|exit| exit.time)
    }

    /// The reason that a family shows first in `window`, and when.
    fn reason(&self, family: Family, window: Window) -> Option<Exit> {
        let window = window.overlap(self.share)?;
        let shown = self
            .track?
            .each(family)
            .filter_map(|(reason, samples)| Some((samples.inside(window).first()?.0, reason)));
        let (time, reason) = shown.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let reason = match reason {
            "OOMKilled" => ExitReason::OomKilled,
            "Completed" => ExitReason::Completed,
            _ => ExitReason::Failed,
        };
        Some(Exit {
            code: None,
            time,
            reason,
        })
    }
}

/// The stretch of a cgroup's series that is one life.
pub struct Segment<'a> {
    pub track: &'a Track,
    pub seen: Window,
    /// Where the track's other series belong to this life too.
    pub reach: Window,
    /// It follows a counter reset, so it began just now for sure.
    pub after_reset: bool,
}

pub fn segments<'a>(
    container: &'a ContainerSeries,
    status: &StatusSeries,
    spacing: f64,
) -> Vec<Segment<'a>> {
    let mut segments = Vec::new();
    for (has_id, track) in container.cgroups() {
        let cpu = track.get(Family::Cpu);
        let samples = if cpu.is_empty() {
            track.get(Family::Memory)
        } else {
            cpu.clone()
        };
        if has_id || cpu.is_empty() {
            segments.extend(samples.span().map(|seen| Segment {
                track,
                seen,
                reach: Window::new(f64::MIN, f64::MAX),
                after_reset: false,
            }));
            continue;
        }
        let mut breaks: Vec<f64> = cpu
            .windows(2)
            .filter(|pair| pair[1].1 < pair[0].1 * 0.98)
            .map(|pair| pair[1].0)
            .collect();
        // A new container that has already outrun the old one's count makes no reset.
        for (_, start) in status.get(Family::Started).changes() {
            let next = cpu
                .inside(Window::new(start, f64::MAX))
                .first()
                .map(|sample| sample.0);
            let has_reset = |next: &f64| {
                breaks
                    .iter()
                    .any(|time| Window::new(start, next + 2.0 * spacing).contains(*time))
            };
            breaks.extend(next.filter(|next| *next > cpu[0].0 && !has_reset(next)));
        }
        let runs = cpu
            .chunk_by(|_, next| !breaks.contains(&next.0))
            .filter_map(Timeline::span);
        let mut previous_end = None;
        for seen in runs {
            let after_reset = previous_end
                .replace(seen.end)
                .is_some_and(|end: f64| seen.start - end < 4.0 * spacing);
            segments.push(Segment {
                track,
                seen,
                reach: seen,
                after_reset,
            });
        }
    }
    segments.sort_by(|a, b| a.seen.start.total_cmp(&b.seen.start));
    segments
}

/// Oldest first, each with the index of its segment if cAdvisor saw it.
pub fn lives(
    assembler: &Assembler,
    segments: &[Segment],
    status: &StatusSeries,
    pod: &StatusSeries,
    created: Option<f64>,
) -> Vec<(Life, Option<usize>)> {
    let started = status.get(Family::Started);
    // Each start that kube-state-metrics reported, and until when it did.
    let mut reported: Vec<Window> = started
        .chunk_by(|a, b| a.1 == b.1)
        .map(|run| Window::new(run[0].1, run[run.len() - 1].0))
        .collect();
    reported.sort_by(|a, b| a.start.total_cmp(&b.start).then(b.end.total_cmp(&a.end)));
    reported.dedup_by_key(|report| report.start);

    let mut lives = Vec::new();
    for (index, segment) in segments.iter().enumerate() {
        let previous = index.checked_sub(1).map(|index| segments[index].seen.start);
        let mut life = Life {
            image: segment.track.image.clone(),
            seen: segment.seen,
            ..Life::default()
        };
        // The least, because the value drifts forward. Without ids, the latest is this life's.
        let own = segment.track.get(Family::CgroupStart);
        let own = own
            .inside(Window::new(
                segment.reach.start,
                segment.reach.end + assembler.spacing,
            ))
            .iter()
            .map(|sample| sample.1);
        let own = stats::min(own.filter(|start| {
            segment.reach.start == f64::MIN || previous.is_none_or(|previous| *start > previous)
        }));
        let own = own.filter(|start| *start <= segment.seen.start + CLOCK_SLACK);
        let report = reported.iter().rposition(|report| {
            let is_other_life = own.is_some_and(|own| {
                own - report.start > 10.0 && report.end < own + assembler.spacing
            });
            report.start <= segment.seen.start + CLOCK_SLACK
                && previous.is_none_or(|previous| report.start > previous - CLOCK_SLACK)
                && !is_other_life
        });
        if let Some(report) = report.map(|index| reported.remove(index)) {
            life.start = Some(report.start);
        } else if own.is_some() {
            life.start = own;
        } else {
            let first = segment.seen.start;
            let newly_created = created.is_some_and(|created| {
                created >= assembler.window.start
                    && first - created < 4.0 * assembler.spacing + 60.0
            });
            if segment.after_reset || newly_created || assembler.was_scraping_before(first) {
                life.start = Some(
                    (first - assembler.spacing / 2.0)
                        .max(created.unwrap_or(f64::MIN))
                        .min(first),
                );
                life.start_estimated = true;
            }
        }
        life.child_kills = child_kills(
            segment,
            life.start
                .is_some_and(|start| start >= assembler.window.start),
        );
        lives.push((life, Some(index)));
    }
    for report in reported {
        let seen = Window::new(report.start.max(assembler.window.start), report.end);
        lives.push((
            Life {
                start: Some(report.start),
                seen,
                ..Life::default()
            },
            None,
        ));
    }
    lives.sort_by(|a, b| a.0.began().total_cmp(&b.0.began()));
    add_unseen(
        &mut lives,
        status,
        created.filter(|created| *created >= assembler.window.start),
    );

    let begins: Vec<f64> = lives.iter().map(|(life, _)| life.began()).collect();
    for (index, (life, _)) in lives.iter_mut().enumerate() {
        let next = begins.get(index + 1).copied();
        life.restarted = index > 0;
        life.seen.start = life
            .seen
            .start
            .min(life.began().max(assembler.window.start));
        life.readiness = readiness(life, next, status, pod);
        life.exit = exit(life, next, status, pod, assembler);
        life.seen.end = life
            .exit
            .map_or(life.seen.end, |exit| exit.time.max(life.seen.start));
    }
    lives.retain(|(life, _)| {
        life.exit
            .is_none_or(|exit| exit.time >= assembler.window.start)
    });
    lives
}

/// Adds the lives that only the restart count, or an exit reason, betrays.
fn add_unseen(lives: &mut Vec<(Life, Option<usize>)>, status: &StatusSeries, created: Option<f64>) {
    let unseen = |time: f64| {
        (
            Life {
                start: Some(time),
                start_estimated: true,
                seen: Window::new(time, time),
                ..Life::default()
            },
            None,
        )
    };
    let restarts = status.get(Family::Restarts);
    let Some(&(first_time, first_count)) = restarts.first() else {
        return;
    };
    let begun_by = |lives: &[(Life, Option<usize>)], time: f64| {
        lives.partition_point(|(life, _)| life.began() <= time + CLOCK_SLACK)
    };
    // Lives before the window are in the count, but are not ours to add.
    let was_waiting = first_count > 0.0 && begun_by(lives, first_time) == 0;
    let earlier = if created.is_some() {
        0.0
    } else {
        first_count + f64::from(was_waiting)
    };
    for (time, count) in restarts.changes().filter(|change| change.1 > 0.0) {
        let begun = begun_by(lives, time);
        let missing = (count + 1.0 - earlier - begun as f64).clamp(0.0, 1000.0) as usize;
        let (position, at) = match begun.checked_sub(1).map(|index| &lives[index].0) {
            Some(latest) if latest.seen.end >= time - STATUS_LAG => {
                (begun - 1, latest.began() - 1.0)
            }
            // A second finish time after the latest known start is the unseen life's own.
            latest => {
                let finishes = status.get(Family::LastExitTime);
                let later = finishes.changes().filter(|(shown, finish)| {
                    *shown <= time && latest.is_some_and(|life| *finish > life.began())
                });
                (
                    begun,
                    later.skip(1).last().map_or(time, |change| change.1) - 1.0,
                )
            }
        };
        lives.splice(position..position, (0..missing).map(|_| unseen(at)));
    }
    if let (true, Some(created)) = (lives.is_empty(), created) {
        lives.extend(
            status
                .reason(Family::ExitReason, status.share)
                .map(|_| unseen(created)),
        );
    }
}

fn readiness(
    life: &Life,
    next: Option<f64>,
    status: &StatusSeries,
    pod: &StatusSeries,
) -> Readiness {
    let Some(start) = life.start else {
        return Readiness::Unknown;
    };
    let until = next.unwrap_or(f64::MAX);
    // Just after a restart, the status still describes the life before.
    let restarts = status.get(Family::Restarts);
    let noticed = restarts
        .changes()
        .skip(1)
        .map(|change| change.0)
        .find(|time| life.restarted && *time >= start - CLOCK_SLACK);
    let ready = status.get(Family::Ready);
    let samples = ready.inside(Window::new(noticed.unwrap_or(start).min(until), until));
    let bounds = match samples.iter().position(|sample| sample.1 == 1.0) {
        Some(index) => Window::new(
            index.checked_sub(1).map_or(start, |index| samples[index].0),
            samples[index].0,
        ),
        None if !samples.is_empty() => return Readiness::Never,
        None => Window::new(start, until.min(life.seen.end)),
    };
    let mut exact = pod
        .get(Family::PodReadyTime)
        .changes()
        .map(|change| change.1)
        .collect::<Vec<_>>()
        .into_iter();
    match exact.find(|time| *time >= start.max(bounds.start - STATUS_LAG) && *time <= bounds.end) {
        Some(time) => Readiness::Within(Window::new(time, time)),
        None if samples.is_empty() => Readiness::Unknown,
        None => Readiness::Within(bounds),
    }
}

fn exit(
    life: &Life,
    next: Option<f64>,
    status: &StatusSeries,
    pod: &StatusSeries,
    assembler: &Assembler,
) -> Option<Exit> {
    let (spacing, began, until) = (
        assembler.spacing,
        life.began(),
        next.map_or(f64::MAX, |next| next + 1.0),
    );
    let (started, restarts) = (status.get(Family::Started), status.get(Family::Restarts));
    let running = started
        .iter()
        .rev()
        .find(|sample| Some(sample.1) == life.start)
        .map(|sample| sample.0);
    let last_sign = life.seen.end.max(running.unwrap_or(f64::MIN));
    let estimate = (last_sign + spacing / 2.0).min(next.unwrap_or(assembler.window.end));
    let last_reason = |from: f64| {
        status
            .reason(Family::LastExitReason, Window::new(from, f64::MAX))
            .map(|exit| exit.reason)
    };

    // Just after a restart the status still describes the life before, but this one is then seen long after.
    let is_shown_dead =
        |exit: &Exit| life.start.is_some() && started.value_at(exit.time) == life.start;
    let dead_by = status
        .reason(Family::ExitReason, Window::new(began, until))
        .filter(is_shown_dead)
        .map_or(until, |exit| exit.time);
    let is_this_life = |time: f64| {
        time > began && time <= dead_by && time >= life.seen.end.min(dead_by) - STATUS_LAG
    };
    if let Some((noticed, time)) = status
        .get(Family::LastExitTime)
        .changes()
        .filter(|change| is_this_life(change.1))
        .last()
    {
        return Some(Exit {
            code: None,
            time,
            reason: last_reason(noticed).unwrap_or(ExitReason::Failed),
        });
    }
    if let Some(next) = next {
        let noticed = restarts
            .changes()
            .map(|change| change.0)
            .find(|time| *time >= next - CLOCK_SLACK);
        return Some(Exit {
            code: None,
            time: estimate.min(dead_by),
            reason: last_reason(noticed.unwrap_or(next)).unwrap_or(ExitReason::Failed),
        });
    }
    let listed_until = restarts.last()?.0;
    if let Some(terminal) = status.reason(
        Family::ExitReason,
        Window::new(
            listed_until - 0.9 * restarts.spacing().unwrap_or(0.0),
            f64::MAX,
        ),
    ) {
        let shown = status
            .reason(Family::ExitReason, Window::new(began, f64::MAX))?
            .time;
        let completed = pod
            .completion()
            .filter(|time| *time >= began && *time <= shown);
        let time = completed.unwrap_or(estimate.min(terminal.time));
        let is_current = started
            .value_at(terminal.time)
            .is_none_or(|start| Some(start) == life.start);
        // Deleting a pod ends its containers too, and is no failure of theirs.
        let was_deleted = listed_until - time < 2.0 * STATUS_LAG
            && listed_until < assembler.window.end - 4.0 * STATUS_LAG;
        return (is_current && (terminal.reason == ExitReason::OomKilled || !was_deleted))
            .then_some(Exit {
                code: None,
                time,
                reason: terminal.reason,
            });
    }
    // Waiting to be restarted: the pod is still listed after the container's series have ended.
    let margin = if running.is_some() {
        0.9 * restarts.spacing()?
    } else {
        2.0 * spacing + 2.0 * STATUS_LAG
    };
    let reason = last_reason(listed_until).filter(|_| listed_until > last_sign + margin)?;
    Some(Exit {
        code: None,
        time: estimate,
        reason,
    })
}

fn child_kills(segment: &Segment, from_zero: bool) -> Vec<f64> {
    let counts = segment.track.get(Family::ChildKills);
    let counts = counts.inside(segment.reach);
    let mut before = if from_zero {
        0.0
    } else {
        counts.first().map_or(0.0, |sample| sample.1)
    };
    let mut kills = Vec::new();
    for &(time, count) in counts {
        kills.extend(std::iter::repeat_n(
            time,
            (count - before).clamp(0.0, 1000.0) as usize,
        ));
        before = before.max(count);
    }
    kills
}

/// The sticky reason says OOMKilled, and no exit inside the window accounts for it.
pub fn was_killed_earlier(status: &StatusSeries, lives: &[(Life, Option<usize>)]) -> bool {
    let first_exit = lives
        .iter()
        .find_map(|(life, _)| life.exit)
        .map_or(f64::MAX, |exit| exit.time);
    status
        .reason(
            Family::LastExitReason,
            Window::new(f64::MIN, first_exit - 1.0),
        )
        .is_some_and(|exit| exit.reason == ExitReason::OomKilled)
}
