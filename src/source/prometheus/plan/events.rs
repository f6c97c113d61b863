//! The moments in a pod's scan that call for raw samples.

use crate::model::shard::YOUNG_SECONDS;
use crate::model::time::{MINUTE, Window};
use crate::source::prometheus::assemble::store::{Family, PodSeries};
use crate::source::prometheus::wire::series::{Sample, Timeline, tidy};

/// Room for scrapes that come late, and for kube-state-metrics to notice a change.
pub const SLACK: f64 = 2.0 * MINUTE;

#[derive(Clone, Copy)]
pub struct Event {
    pub window: Window,
    pub kind: Kind,
}

/// A server's cost is mostly per series, and the start and end of a plain service pod take few to describe.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Anything,
    Start,
    End,
}

/// The samples at the start and the end of each unbroken run, and those in `windows`.
pub fn edges(samples: &[Sample], step: f64, windows: &[Window]) -> Vec<Sample> {
    let runs = samples
        .chunk_by(|a, b| b.0 - a.0 < step)
        .filter_map(Timeline::span);
    let own = runs.flat_map(|run| {
        [
            Window::new(run.start, run.start + YOUNG_SECONDS),
            Window::ending(run.end, SLACK),
        ]
    });
    let mut kept: Vec<Sample> = own
        .chain(windows.iter().copied())
        .flat_map(|window| samples.inside(window))
        .copied()
        .collect();
    tidy(&mut kept);
    kept
}

/// When a pod's rollups show a start, a restart or an end, as disjoint windows in order.
pub fn of(pod: &PodSeries, step: f64, window: Window) -> Vec<Event> {
    let around = |time: f64, after: f64, kind| Event {
        window: Window::new(time - step - SLACK, time + after),
        kind,
    };
    let mut events = Vec::new();
    let mut edges = |points: &[Sample], after_start: f64| {
        for run in points
            .chunk_by(|a, b| b.0 - a.0 < 1.5 * step)
            .filter_map(Timeline::span)
        {
            events.extend([
                around(run.start, after_start, Kind::Start),
                around(run.end, SLACK, Kind::End),
            ]);
        }
    };
    let mut restarts = Vec::new();
    for container in pod.values() {
        for (_, track) in container.cgroups() {
            edges(&track.get(Family::MemoryPeak), YOUNG_SECONDS);
            restarts.extend(
                track
                    .get(Family::CpuResets)
                    .iter()
                    .filter(|point| point.1 > 0.0)
                    .map(|point| point.0),
            );
        }
        for track in container.states.values() {
            let points = track.get(Family::RestartsByStep);
            edges(&points, SLACK);
            restarts.extend(points.changes().skip(1).map(|point| point.0));
        }
    }
    events.extend(
        restarts
            .into_iter()
            .map(|time| around(time, YOUNG_SECONDS, Kind::Anything)),
    );
    events.sort_by(|a, b| a.window.start.total_cmp(&b.window.start));
    events.dedup_by(|next, last| {
        let touches = next.window.start <= last.window.end;
        if touches {
            *last = Event {
                window: last.window.hull(next.window),
                kind: if last.kind == next.kind {
                    last.kind
                } else {
                    Kind::Anything
                },
            };
        }
        touches
    });
    events
        .into_iter()
        .filter_map(|event| {
            Some(Event {
                window: event.window.overlap(window)?,
                ..event
            })
        })
        .collect()
}
