//! What kube-state-metrics says of one container of one pod, or of the pod as a whole.

use std::borrow::Cow;

use super::store::{Family, Track};
use crate::model::inventory::ExitReason;
use crate::model::resources::{Field, Resource, Resources};
use crate::model::stats;
use crate::model::time::Window;
use crate::source::prometheus::wire::series::{Sample, Timeline};

/// How far a pod's status can trail what happened.
pub const STATUS_LAG: f64 = 30.0;
pub const ALWAYS: Window = Window {
    start: f64::MIN,
    end: f64::MAX,
};

#[derive(Clone, Copy)]
pub struct Status<'a> {
    pub track: Option<&'a Track>,
    /// The part of the track that is about this pod.
    pub share: Window,
}

/// The times at which a family showed each exit reason.
pub struct Reasons<'a>(Vec<(ExitReason, Cow<'a, [Sample]>)>);

impl Reasons<'_> {
    /// The reason shown first in `window`, and when.
    pub fn first_in(&self, window: Window) -> Option<(f64, ExitReason)> {
        let shown = self
            .0
            .iter()
            .filter_map(|(reason, samples)| Some((samples.inside(window).first()?.0, *reason)));
        shown.min_by(|a, b| a.0.total_cmp(&b.0))
    }
}

impl<'a> Status<'a> {
    pub fn whole(track: &'a Track) -> Self {
        Self {
            track: Some(track),
            share: ALWAYS,
        }
    }

    fn own(&self, samples: Cow<'a, [Sample]>) -> Cow<'a, [Sample]> {
        match samples {
            Cow::Borrowed(samples) => Cow::Borrowed(samples.inside(self.share)),
            Cow::Owned(samples) => Cow::Owned(samples.inside(self.share).to_vec()),
        }
    }

    pub fn get(&self, family: Family) -> Cow<'a, [Sample]> {
        self.own(self.track.map_or_default(|track| track.get(family)))
    }

    /// The first sample, and each that differs from the one before.
    pub fn changes(&self, family: Family) -> Vec<Sample> {
        self.get(family).changes().collect()
    }

    pub fn reasons(&self, family: Family) -> Reasons<'a> {
        let each = self.track.into_iter().flat_map(|track| track.each(family));
        let named = each.map(|(name, samples)| {
            let reason = match name {
                "oomkilled" => ExitReason::OomKilled,
                "completed" | "succeeded" => ExitReason::Completed,
                _ => ExitReason::Failed,
            };
            (reason, self.own(samples))
        });
        Reasons(named.collect())
    }

    pub fn listed(&self) -> Option<Window> {
        let families = Resource::ALL
            .map(Family::Request)
            .into_iter()
            .chain([Family::Restarts, Family::Started]);
        families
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

    /// When a whole pod was first shown as succeeded or failed.
    pub fn outcome(&self) -> Option<(f64, ExitReason)> {
        self.reasons(Family::PodPhase).first_in(ALWAYS)
    }

    /// The container's resources, and each later change to them.
    pub fn specs(&self) -> Vec<(f64, Resources)> {
        let series = Field::ALL.map(|field| {
            let family = if field.is_limit() {
                Family::Limit
            } else {
                Family::Request
            };
            self.changes(family(field.resource()))
        });
        let mut times: Vec<f64> = series
            .iter()
            .flat_map(|changes| changes.iter().skip(1))
            .map(|change| change.0)
            .collect();
        times.sort_by(f64::total_cmp);
        times.dedup();
        let at = |time: f64| {
            Resources::from_fn(|field| {
                let changes = &series[field as usize];
                changes
                    .value_at(time)
                    .or(changes.first().map(|first| first.1))
                    .filter(|value| *value > 0.0)
            })
        };
        let first = stats::min(series.iter().filter_map(|changes| Some(changes.first()?.0)));
        let first = first.or_else(|| self.listed().map(|listed| listed.start));
        first
            .into_iter()
            .chain(times)
            .map(|time| (time, at(time)))
            .collect()
    }
}
