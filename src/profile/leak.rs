//! Telling a leak from memory that fills up and stays.

use super::frame::Record;
use super::lives::SURVIVAL_SECONDS;
use crate::model::profile::Leak;
use crate::model::quantity::MI;
use crate::model::stats;
use crate::model::time::{DAY, HOUR};

/// The share of memory's variance that a rising line must explain.
const STRAIGHTNESS: f64 = 0.85;
/// The same under a daily cycle or a garbage collector's saw-tooth, where both halves of a life must climb alike.
const NOISY_STRAIGHTNESS: f64 = 0.4;
/// The share of the container's steady time that must be spent in such lives.
const PREVALENCE: f64 = 0.6;

struct Line {
    /// Mi an hour.
    slope: f64,
    /// Mi at age zero.
    intercept: f64,
    straightness: f64,
}

#[derive(Clone, Copy)]
enum Part {
    Whole,
    FirstHalf,
    SecondHalf,
}

/// Least squares, from the weighted sums.
fn fit(life: &Record, part: Part) -> Option<Line> {
    let sum = |name: &str| {
        let (whole, late) = (life.value(name), life.value(&format!("late_{name}")));
        [whole, whole - late, late][part as usize]
    };
    let mean = |name: &str| stats::ratio(sum(name), sum("w"));
    let (x, y) = (mean("wx")?, mean("wy")?);
    let (var_x, var_y, covariance) = (
        mean("wxx")? - x * x,
        mean("wyy")? - y * y,
        mean("wxy")? - x * y,
    );
    let slope = stats::ratio(covariance, var_x)?;
    Some(Line {
        slope,
        intercept: y - slope * x,
        straightness: stats::ratio(covariance * covariance, var_x * var_y)?,
    })
}

fn length(life: &Record) -> f64 {
    life.value("last") - life.value("first")
}

impl Line {
    /// Against its level when the window first saw it, so that the pod's age does not matter.
    fn rises_by(&self, share: f64, life: &Record) -> bool {
        let first_level = self.intercept + self.slope * life.value("first_age") / HOUR;
        self.slope * length(life) / HOUR >= (share * first_level).max(16.0)
    }

    fn holds_in(&self, life: &Record, part: Part) -> bool {
        fit(life, part).is_some_and(|own| own.slope >= 0.5 * self.slope)
    }
}

/// Too soon or too noisy to call a leak, but its peak so far is no bound.
pub fn is_growing(life: &Record) -> bool {
    fit(life, Part::Whole).is_some_and(|line| {
        line.straightness >= NOISY_STRAIGHTNESS
            && line.rises_by(0.15, life)
            && line.holds_in(life, Part::SecondHalf)
    })
}

/// `lives` are the steady figures of one container's lives.
pub fn find<'a>(lives: &'a [Record<'a>], killed_in_steady_state: bool) -> Option<Leak> {
    let judged: Vec<&Record> = lives
        .iter()
        .filter(|life| length(life) >= SURVIVAL_SECONDS)
        .collect();
    let climbs = |life: &&'a Record<'a>| {
        // A cache flattens out; a leak keeps its pace.
        let line = fit(life, Part::Whole)
            .filter(|line| line.slope > 0.0 && line.holds_in(life, Part::SecondHalf))?;
        let outlasts_cycles = killed_in_steady_state || length(life) >= 3.0 * DAY;
        let is_noisy_leak = outlasts_cycles
            && line.straightness >= NOISY_STRAIGHTNESS
            && line.holds_in(life, Part::FirstHalf);
        (line.straightness >= STRAIGHTNESS || is_noisy_leak).then_some((*life, line))
    };
    let climbing: Vec<(&Record, Line)> = judged.iter().filter_map(climbs).collect();
    let share = stats::ratio(
        climbing.iter().map(|(life, _)| length(life)).sum(),
        judged.iter().map(|life| length(life)).sum(),
    )?;
    // Without a kill to confirm it, a rise must outlast a heap filling up and outgrow a daily cycle.
    let (least_seconds, least_rise) = if killed_in_steady_state {
        (0.0, 0.1)
    } else {
        (HOUR, 0.3)
    };
    let is_large = |(life, line): &(&Record, Line)| {
        length(life) >= least_seconds && line.rises_by(least_rise, life)
    };
    (share >= PREVALENCE && climbing.iter().any(is_large)).then_some(())?;
    Some(Leak {
        bytes_per_second: stats::median(climbing.iter().map(|(_, line)| line.slope))? * MI / HOUR,
        initial_bytes: (stats::median(climbing.iter().map(|(_, line)| line.intercept))?.max(0.0)
            * MI)
            .round(),
    })
}
