//! The changes of a container's requests and limits, each judged by what happened before it and after.

mod chance;
mod history;
mod side;
mod verdict;

use anyhow::Result;
use polars::prelude::*;

use self::history::History;
use self::side::{Evidence, Side};
use super::frame::Table;
use super::lives::{self, Subject};
use crate::model::change::{Change, EarlierTarget};
use crate::model::inventory::{HpaTarget, as_of};
use crate::model::profile::Profile;
use crate::model::shard::Shard;
use crate::model::time::MINUTE;

/// An autoscaler's target that changed this long before the first new pod was part of the same change.
const SAME_SYNC: f64 = 5.0 * MINUTE;

/// `rows` know their phase.
pub fn attach(
    shard: &Shard,
    rows: &DataFrame,
    subjects: &[Subject],
    profiles: &mut [Profile],
) -> Result<()> {
    let histories = Vec::from_iter(
        subjects
            .iter()
            .map(|subject| History::of(subject, shard.window)),
    );
    let has_changes = Vec::from_iter(histories.iter().map(|history| !history.steps.is_empty()));
    if !has_changes.contains(&true) {
        return Ok(());
    }
    let is_wanted = lit(Series::new("changed".into(), has_changes)).gather(col("container"), false);
    let steady = rows
        .clone()
        .lazy()
        .filter(is_wanted.and(col("booting").not().or(col("one_phase"))));
    let steady = Table::collect(
        steady.select(["life", "time", "seconds", "cpu", "periods", "throttled"].map(col)),
    )?;
    let rows_by_life = steady.grouped("life", lives::life_count(subjects));
    for ((subject, history), profile) in subjects.iter().zip(&histories).zip(profiles) {
        let workload = &shard.workloads[subject.workload];
        let evidence = Evidence::new(subject, profile, &rows_by_life, shard.window.end);
        let judge = |step: &history::Step| {
            let [before, after] = Side::both(&evidence, history, step);
            let targets = as_of(&workload.earlier_targets, step.time - SAME_SYNC)
                .unwrap_or(&workload.hpa_targets);
            let earlier = |target: &HpaTarget| EarlierTarget {
                resource: target.resource,
                container: target.container.clone(),
                percent: target.percent,
            };
            Change {
                targets_before: targets.iter().map(earlier).collect(),
                ..verdict::judge(step, &before, &after, workload, &evidence)
            }
        };
        profile.changes = history.steps.iter().map(judge).collect();
    }
    Ok(())
}
