//! Where each life of a container passes from startup to steady state.

use super::lives::{Run, SURVIVAL_SECONDS, Subject};
use super::overlay::Overlay;
use super::settle::{self, Boot, End};
use crate::model::profile::Phase;
use crate::model::stats;

pub struct Split {
    /// For each of the subject's runs: its own boot, if it was sampled and got through it.
    pub ends: Vec<Option<End>>,
    /// For each run: the age at which steady state begins.
    pub cuts: Vec<f64>,
    /// The age by which even a slow start has settled, when some start was seen to.
    slowest: Option<f64>,
}

impl Split {
    pub fn new(subject: &Subject, index: usize, overlay: &Overlay) -> Self {
        if !subject.has_steady_state()
            && (subject.one_phase
                || subject.sizing.startup.is_none()
                || subject.runs.iter().any(Run::died_young))
        {
            return Self {
                ends: vec![None; subject.runs.len()],
                cuts: vec![f64::INFINITY; subject.runs.len()],
                slowest: Some(f64::INFINITY),
            };
        }
        let unready = |run: &Run| run.ready_ages().map(|ages| ages.0);
        let first_stretches = subject
            .runs
            .iter()
            .flat_map(|run| overlay.own[run.id()].iter().take(3));
        let typical_unready = stats::median(subject.runs.iter().filter_map(unready)).unwrap_or(0.0);
        let boot = Boot::find(
            &overlay.typical[index],
            overlay.starts[index],
            overlay.late_excess[index],
            typical_unready,
            settle::peak(first_stretches),
        );
        let judged = || {
            subject
                .runs
                .iter()
                .filter_map(|run| overlay.long_boots[run.id()])
        };
        let boots_are_long = 2 * judged().flatten().count() > judged().count();
        let end = |run: &Run| {
            let own = &overlay.own[run.id()];
            if let Some(seconds) = subject.sizing.startup {
                let cut = own
                    .iter()
                    .find(|stretch| stretch.to >= seconds)
                    .map_or(seconds, |stretch| stretch.to);
                return (!own.is_empty() && run.lifetime() > cut).then_some(End { seconds, cut });
            }
            let by_readiness = run.long_unready().map(|age| End {
                seconds: age,
                cut: age,
            });
            let by_usage = overlay.long_boots[run.id()]
                .flatten()
                .filter(|_| boots_are_long);
            if by_readiness.is_some() || boots_are_long {
                let later = |a: End, b: End| if a.cut >= b.cut { a } else { b };
                return by_readiness
                    .into_iter()
                    .chain(by_usage)
                    .reduce(later)
                    .filter(|_| !own.is_empty());
            }
            // Up to Ready it is booting for sure; what follows may only be the day's load.
            if overlay.wanders[index] && !run.never_came_up() {
                let ready = unready(run).unwrap_or(0.0);
                let booting = own.iter().position(|stretch| stretch.to >= ready)?;
                return boot
                    .end(&own[..=booting], ready)
                    .filter(|_| own.len() > booting + 1);
            }
            let outlived = |end: &End| {
                own.last()
                    .is_some_and(|last| last.to > end.cut.max(boot.settled_by))
            };
            boot.end(own, unready(run).unwrap_or(0.0))
                .filter(|end| overlay.starts[index] > 0 && !run.never_came_up() && outlived(end))
        };
        let ends: Vec<Option<End>> = subject.runs.iter().map(end).collect();
        let slowest =
            stats::max(ends.iter().flatten().map(|end| end.cut)).or(subject.sizing.startup);
        let cut = |(run, end): (&Run, &Option<End>)| match (end, subject.sizing.startup) {
            (Some(end), _) => end.cut,
            _ if run.life.start.is_none() => 0.0,
            (None, Some(seconds)) => seconds,
            _ if run.never_came_up() || (slowest.is_none() && run.died_young()) => f64::INFINITY,
            _ => run.long_unready().or(slowest).unwrap_or(0.0),
        };
        Self {
            cuts: subject.runs.iter().zip(&ends).map(cut).collect(),
            ends,
            slowest,
        }
    }

    /// The phase that a run was in at `time`.
    pub fn phase(&self, run: &Run, time: f64) -> Phase {
        let in_boot = run.life.start.is_some_and(|start| {
            time - start
                <= self
                    .slowest
                    .map_or(SURVIVAL_SECONDS, |slowest| 1.25 * slowest)
        });
        if in_boot || run.never_came_up() || self.slowest == Some(f64::INFINITY) {
            Phase::Startup
        } else {
            Phase::Steady
        }
    }
}
