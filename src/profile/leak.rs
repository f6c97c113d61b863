//! Telling a leak from memory that fills up and stays.

use super::frame::Record;
use super::lives::SURVIVAL_SECONDS;
use crate::model::profile::Leak;
use crate::model::quantity::MI;
use crate::model::stats;
use crate::model::time::HOUR;

/// The share of memory's variance that a rising line must explain.
const STRAIGHTNESS: f64 = 0.85;
/// The share of the container's steady time that must be spent in such lives.
const PREVALENCE: f64 = 0.6;

struct Line {
    /// Mi an hour.
    slope: f64,
    /// Mi at age zero.
    intercept: f64,
    straightness: f64,
}

/// Least squares, from the weighted sums whose columns start with `prefix`.
fn fit(life: &Record, prefix: &str) -> Option<Line> {
    let mean = |name: &str| life.ratio(&format!("{prefix}{name}"), &format!("{prefix}w"));
    let (x, y) = (mean("wx")?, mean("wy")?);
    let (var_x, var_y, covariance) = (mean("wxx")? - x * x, mean("wyy")? - y * y, mean("wxy")? - x * y);
    let slope = stats::ratio(covariance, var_x)?;
    Some(Line { slope, intercept: y - slope * x, straightness: stats::ratio(covariance * covariance, var_x * var_y)? })
}

/// `lives` are the steady figures of one container's lives.
pub fn find(lives: &[Record], killed_in_steady_state: bool) -> Option<Leak> {
    let length = |life: &Record| life.value("last") - life.value("first");
    let judged: Vec<&Record> = lives.iter().filter(|life| length(life) >= SURVIVAL_SECONDS).collect();
    let climbs = |life: &&Record| {
        let line = fit(life, "").filter(|line| line.slope > 0.0 && line.straightness >= STRAIGHTNESS)?;
        // A cache flattens out; a leak keeps its pace.
        fit(life, "late_").filter(|late| late.slope >= 0.5 * line.slope)?;
        Some((length(life), line))
    };
    let climbing: Vec<(f64, Line)> = judged.iter().filter_map(climbs).collect();
    let share =
        stats::ratio(climbing.iter().map(|(seconds, _)| seconds).sum(), judged.iter().map(|life| length(life)).sum())?;
    // Without a kill to confirm it, a rise must outlast a heap filling up and outgrow a daily cycle.
    let (least_seconds, least_rise) = if killed_in_steady_state { (0.0, 0.1) } else { (HOUR, 0.3) };
    let is_large = |(seconds, line): &(f64, Line)| {
        let rise = line.slope * seconds / HOUR;
        *seconds >= least_seconds && rise >= (least_rise * line.intercept).max(16.0)
    };
    (share >= PREVALENCE && climbing.iter().any(is_large)).then_some(())?;
    Some(Leak {
        bytes_per_second: stats::median(climbing.iter().map(|(_, line)| line.slope))? * MI / HOUR,
        initial_bytes: (stats::median(climbing.iter().map(|(_, line)| line.intercept))?.max(0.0) * MI).round(),
    })
}
