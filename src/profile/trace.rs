//! Samples thinned for charts.

use anyhow::Result;
use polars::prelude::*;

use super::frame::{Record, Table, bucket, wide};
use super::lives::Subject;
use super::overlay;
use crate::model::profile::{Point, Profile, Trace};
use crate::model::shard::YOUNG_SECONDS;
use crate::model::time::Window;

/// More lines than this only blur a chart.
const STARTS_SHOWN: usize = 40;
const TIMELINE_POINTS: f64 = 120.0;

/// Enough ages to show the boot and some steady state after it.
fn horizon(profile: &Profile) -> f64 {
    let slowest = crate::model::stats::max_known(profile.starts.iter().map(|start| start.seconds))
        .unwrap_or(0.0);
    let shortest = (4.0 * profile.spacing.unwrap_or(30.0)).max(120.0);
    (slowest * if profile.one_phase { 1.1 } else { 2.0 })
        .max(shortest)
        .min(YOUNG_SECONDS)
}

pub fn attach(
    aged: &DataFrame,
    window: Window,
    subjects: &[Subject],
    profiles: &mut [Profile],
) -> Result<()> {
    let ratio = || (wide("throttled").sum() / wide("periods").sum()).alias("throttled_ratio");
    let young = overlay::young(aged)?.select([
        col("life"),
        (col("age") - col("seconds")).alias("from"),
        col("age").alias("to"),
        col("cpu"),
        col("memory_max"),
        (col("throttled") / col("periods")).alias("throttled_ratio"),
    ]);
    let timeline = aged
        .clone()
        .lazy()
        .with_columns([
            bucket(
                col("time") - lit(window.start),
                lit(window.seconds() / TIMELINE_POINTS),
            )
            .alias("bin"),
            (col("time") - col("seconds")).alias("from"),
        ])
        .group_by(["container", "bin"])
        .agg([
            col("from").min(),
            col("time").max().alias("to"),
            col("cpu").max(),
            col("memory_max").max(),
            ratio(),
        ])
        .sort(["container", "bin"], Default::default());
    let (young, timeline) = (Table::collect(young)?, Table::collect(timeline)?);
    let young = young.grouped("life", super::lives::life_count(subjects));
    for ((subject, profile), timeline) in subjects
        .iter()
        .zip(profiles)
        .zip(timeline.grouped("container", subjects.len()))
    {
        let horizon = horizon(profile);
        let sampled = subject
            .runs
            .iter()
            .rev()
            .map(|run| &young[run.id()])
            .filter(|rows| !rows.is_empty())
            .take(STARTS_SHOWN);
        let starts = sampled
            .map(|rows| {
                rows.iter()
                    .map(point)
                    .take_while(|point| point.from < horizon)
                    .collect()
            })
            .collect();
        profile.trace = Some(Trace {
            starts,
            timeline: timeline.iter().map(point).collect(),
        });
    }
    Ok(())
}

fn point(record: &Record) -> Point {
    Point {
        from: record.value("from"),
        to: record.value("to"),
        cpu: record.get("cpu"),
        memory: record.get("memory_max"),
        throttled_ratio: record.get("throttled_ratio"),
    }
}
