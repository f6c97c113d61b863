//! From a container's series to its lives: when each began and turned Ready.
//!
//! No one series tells it. cAdvisor misses short lives, and kube-state-metrics sees only the
//! latest start and the latest exit at each scrape.

use super::Context;
use super::exits::Exits;
use super::status::{ALWAYS, STATUS_LAG, Status};
use super::store::{ContainerSeries, Family, Track};
use crate::model::inventory::{Life, Readiness};
use crate::model::stats;
use crate::model::time::Window;
use crate::source::prometheus::wire::series::{Sample, Timeline, tidy};
use std::collections::HashSet;

/// Start times are whole seconds, and come from two clocks.
pub const CLOCK_SLACK: f64 = 2.0;

/// A counter that falls under this share of its value was reset. A smaller fall is two scrapers out of step.
const RESET: f64 = 0.98;
/// A reported start this far from the cgroup's own is that of another life.
const SAME_START_SECONDS: f64 = 10.0;

/// The kubelet's longest back-off.
const LONGEST_RESTART_SECONDS: f64 = 300.0;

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
    status: &Status,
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
                reach: ALWAYS,
                after_reset: false,
            }));
            continue;
        }
        let mut breaks: Vec<Sample> = cpu
            .array_windows()
            .filter(|[before, after]| after.1 < before.1 * RESET)
            .map(|[_, after]| *after)
            .collect();
        // A new container that has already outrun the old one's count makes no reset.
        let outrun = status
            .changes(Family::Started)
            .into_iter()
            .filter_map(|(_, start)| {
                let next = *cpu
                    .inside(Window::new(start, f64::MAX))
                    .first()
                    .filter(|_| start - cpu[0].0 > SAME_START_SECONDS)?;
                breaks
                    .inside(Window::new(
                        start - SAME_START_SECONDS,
                        next.0 + 2.0 * spacing,
                    ))
                    .is_empty()
                    .then_some(next)
            });
        let outrun: Vec<Sample> = outrun.collect();
        breaks.extend(outrun);
        tidy(&mut breaks);
        let runs = cpu
            .chunk_by(|_, next| breaks.inside(Window::new(next.0, next.0)).is_empty())
            .filter_map(Timeline::span);
        let mut previous_end = None;
        for seen in runs {
            let after_reset = previous_end
                .replace(seen.end)
                .is_some_and(|end: f64| seen.start - end < LONGEST_RESTART_SECONDS + 4.0 * spacing);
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

/// A life, with the index of its segment if cAdvisor saw it.
pub type Found = (Life, Option<usize>);

/// Finds the lives of one container.
pub struct Finder<'a> {
    pub context: &'a Context<'a>,
    /// Times at which the server is known to have been scraping; kept only when start times are missing.
    pub scrapes: &'a [Sample],
    pub status: Status<'a>,
    pub pod: Status<'a>,
    /// When the pod was created, if that is known.
    pub created: Option<f64>,
}

impl Finder<'_> {
    /// Oldest first.
    pub fn lives(&self, segments: &[Segment], exits: &Exits) -> Vec<Found> {
        let window = self.context.window;
        let mut lives = self.with_starts(segments);
        lives.sort_by(|a, b| a.0.began().total_cmp(&b.0.began()));
        let mut lives = with_unseen(
            lives,
            self.status,
            self.created.filter(|created| *created >= window.start),
        );
        let begins: Vec<f64> = lives.iter().map(|(life, _)| life.began()).collect();
        let readiness = ReadySeries::new(self.status, self.pod);
        for (index, (life, _)) in lives.iter_mut().enumerate() {
            let next = begins.get(index + 1).copied();
            life.restarted = index > 0;
            life.seen.start = life.seen.start.min(life.began().max(window.start));
            life.readiness = readiness.of(life, next);
            life.exit = exits.of(life, next);
            life.seen.end = life
                .exit
                .map_or(life.seen.end, |exit| exit.time.max(life.seen.start));
        }
        lives.retain(|(life, _)| life.exit.is_none_or(|exit| exit.time >= window.start));
        lives
    }

    /// A life for each segment, and for each reported start that has none.
    fn with_starts(&self, segments: &[Segment]) -> Vec<Found> {
        let (window, spacing) = (self.context.window, self.context.spacing);
        // Each start that kube-state-metrics reported, and until when it did.
        let started = self.status.get(Family::Started);
        let mut reported: Vec<Sample> = started
            .chunk_by(|a, b| a.1 == b.1)
            .map(|run| (run[0].1, run[run.len() - 1].0))
            .collect();
        reported.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
        reported.dedup_by_key(|report| report.0);

        let (mut lives, mut taken) = (Vec::new(), HashSet::new());
        for (index, segment) in segments.iter().enumerate() {
            let previous = index.checked_sub(1).map(|index| segments[index].seen.start);
            let own = cgroup_start(segment, previous, spacing);
            let is_this_life = |&&(start, until): &&Sample| {
                let is_other_life = own
                    .is_some_and(|own| own - start > SAME_START_SECONDS && until < own + spacing);
                !is_other_life && !taken.contains(&start.to_bits())
            };
            let possible = Window::new(
                previous.map_or(f64::MIN, |previous| previous - CLOCK_SLACK + 1e-3),
                segment.seen.start + CLOCK_SLACK,
            );
            let report = reported
                .inside(possible)
                .iter()
                .rfind(is_this_life)
                .map(|report| report.0);
            taken.extend(report.map(f64::to_bits));
            let start = report.or(own).or_else(|| self.estimated_start(segment));
            let life = Life {
                image: segment.track.image.clone(),
                seen: segment.seen,
                start,
                start_estimated: start.is_some() && report.or(own).is_none(),
                child_kills: child_kills(segment, start >= Some(window.start)),
                ..Life::default()
            };
            lives.push((life, Some(index)));
        }
        for (start, until) in reported
            .into_iter()
            .filter(|report| !taken.contains(&report.0.to_bits()))
        {
            let seen = Window::new(start.max(window.start), until);
            lives.push((
                Life {
                    start: Some(start),
                    seen,
                    ..Life::default()
                },
                None,
            ));
        }
        lives
    }

    /// `None` where the series may begin because scraping did, and not because its container did.
    fn estimated_start(&self, segment: &Segment) -> Option<f64> {
        let (first, spacing) = (segment.seen.start, self.context.spacing);
        let recently = 4.0 * spacing + 60.0;
        let is_new_pod = self.created.is_some_and(|created| {
            created >= self.context.window.start && first - created < recently
        });
        let was_scraping = !self
            .scrapes
            .inside(Window::new(first - recently, first - spacing - 20.0))
            .is_empty();
        let start = (first - spacing / 2.0)
            .max(self.created.unwrap_or(f64::MIN))
            .min(first);
        (segment.after_reset || is_new_pod || was_scraping).then_some(start)
    }
}

/// The least start time that cAdvisor gave, because the value drifts forward.
fn cgroup_start(segment: &Segment, previous: Option<f64>, spacing: f64) -> Option<f64> {
    let starts = segment.track.get(Family::CgroupStart);
    let starts = starts
        .inside(Window::new(
            segment.reach.start,
            segment.reach.end + spacing,
        ))
        .iter()
        .map(|sample| sample.1);
    // Without ids, one series holds the starts of earlier lives too.
    let is_own =
        |start: &f64| segment.reach == ALWAYS || previous.is_none_or(|previous| *start > previous);
    stats::min(starts.filter(is_own)).filter(|start| *start <= segment.seen.start + CLOCK_SLACK)
}

/// With the lives that show only in the restart count, or in an exit reason.
fn with_unseen(seen: Vec<Found>, status: Status, created: Option<f64>) -> Vec<Found> {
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
    let (restarts, finishes) = (
        status.changes(Family::Restarts),
        status.changes(Family::LastExitTime),
    );
    let Some(&(first_time, first_count)) = restarts.first() else {
        return seen;
    };
    // Lives before the window are in the count, but are not ours to add.
    let was_waiting = first_count > 0.0
        && seen
            .first()
            .is_none_or(|(life, _)| life.began() > first_time + CLOCK_SLACK);
    let earlier = if created.is_some() {
        0.0
    } else {
        first_count + f64::from(was_waiting)
    };
    let (mut lives, mut rest) = (Vec::<Found>::new(), seen.into_iter().peekable());
    for &(time, count) in restarts.iter().filter(|change| change.1 > 0.0) {
        lives.extend(std::iter::from_fn(|| {
            rest.next_if(|(life, _)| life.began() <= time + CLOCK_SLACK)
        }));
        let missing = (count + 1.0 - earlier - lives.len() as f64).clamp(0.0, 1000.0) as usize;
        let (position, at) = match lives.last().map(|found| &found.0) {
            Some(latest) if latest.seen.end >= time - STATUS_LAG => {
                (lives.len() - 1, latest.began() - 1.0)
            }
            // A second finish time after the latest known start is the unseen life's own.
            latest => {
                let since = latest.map_or(f64::MAX, Life::began);
                let mut later = finishes
                    .inside(Window::new(since, time))
                    .iter()
                    .filter(|finish| finish.1 > since);
                let own = later.next().and(later.next_back());
                (lives.len(), own.map_or(time, |finish| finish.1) - 1.0)
            }
        };
        lives.splice(position..position, (0..missing).map(|_| unseen(at)));
    }
    lives.extend(rest);
    if let (true, Some(created)) = (lives.is_empty(), created) {
        lives.extend(
            status
                .reasons(Family::ExitReason)
                .first_in(ALWAYS)
                .map(|_| unseen(created)),
        );
    }
    lives
}

struct ReadySeries<'a> {
    ready: std::borrow::Cow<'a, [Sample]>,
    restarts: Vec<Sample>,
    /// The times at which the pod turned Ready, as the first of each pair.
    exact: Vec<Sample>,
}

impl<'a> ReadySeries<'a> {
    fn new(status: Status<'a>, pod: Status<'a>) -> Self {
        let mut exact: Vec<Sample> = pod
            .changes(Family::PodReadyTime)
            .into_iter()
            .map(|(shown, time)| (time, shown))
            .collect();
        tidy(&mut exact);
        Self {
            ready: status.get(Family::Ready),
            restarts: status.changes(Family::Restarts),
            exact,
        }
    }

    fn of(&self, life: &Life, next: Option<f64>) -> Readiness {
        let Some(start) = life.start else {
            return Readiness::Unknown;
        };
        let until = next.unwrap_or(f64::MAX);
        // Just after a restart, the status still describes the life before.
        let restarts = self
            .restarts
            .get(1..)
            .filter(|_| life.restarted)
            .unwrap_or_default();
        let noticed = restarts
            .inside(Window::new(start - CLOCK_SLACK, f64::MAX))
            .first()
            .map_or(start, |change| change.0);
        let samples = self.ready.inside(Window::new(noticed.min(until), until));
        let bounds = match samples.iter().position(|sample| sample.1 == 1.0) {
            Some(0) => Window::new(start, samples[0].0),
            Some(index) => Window::new(samples[index - 1].0, samples[index].0),
            None if !samples.is_empty() => return Readiness::Never,
            None => Window::new(start, until.min(life.seen.end)),
        };
        match self
            .exact
            .inside(Window::new(
                start.max(bounds.start - STATUS_LAG),
                bounds.end,
            ))
            .first()
        {
            Some(&(time, _)) => Readiness::Within(Window::new(time, time)),
            None if samples.is_empty() => Readiness::Unknown,
            None => Readiness::Within(bounds),
        }
    }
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
