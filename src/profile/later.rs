//! What a container does once it is no longer young. A boot must stand out against that.

use anyhow::Result;
use polars::prelude::*;

use super::frame::{Record, Table, only, wide};
use super::overlay::IDLE_CORES;
use super::settle::End;
use crate::model::shard::{LONGEST_BOOT_SECONDS, YOUNG_SECONDS};
use crate::model::time::HOUR;

/// Less of later life than this does not show how far usage wanders.
const ENOUGH_SECONDS: f64 = 6.0 * HOUR;
/// A level this far above all of later life is a boot that has not ended.
const STILL_BOOTING: f64 = 1.5;

/// By container.
#[derive(Clone, Copy, Default)]
pub struct Later {
    pub cpu_peak: Option<f64>,
    /// Set when there is enough of later life.
    pub range: Option<Range>,
}

/// How far usage wanders: all but the outer hundredths of the time.
#[derive(Clone, Copy)]
pub struct Range {
    pub cpu_high: f64,
    pub memory_low: f64,
    pub memory_high: f64,
}

pub fn by_container(aged: &DataFrame, containers: usize) -> Result<Vec<Later>> {
    let quantile =
        |name: &str, share: f64| wide(name).quantile(lit(share), QuantileMethod::Nearest);
    let old = aged
        .clone()
        .lazy()
        .filter(col("age").gt(lit(YOUNG_SECONDS)));
    let table = Table::collect(old.group_by(["container"]).agg([
        wide("cpu").max(),
        col("seconds").sum(),
        quantile("cpu", 0.99).alias("cpu_high"),
        quantile("memory", 0.01).alias("memory_low"),
        quantile("memory", 0.99).alias("memory_high"),
    ]))?;
    let range = |record: Record| {
        (record.value("seconds") >= ENOUGH_SECONDS).then_some(Range {
            cpu_high: record.get("cpu_high")?,
            memory_low: record.get("memory_low")?,
            memory_high: record.get("memory_high")?,
        })
    };
    let later = |record: Record| Later {
        cpu_peak: record.get("cpu"),
        range: range(record),
    };
    Ok(table
        .indexed("container", containers)
        .into_iter()
        .map(|record| record.map_or_default(later))
        .collect())
}

/// By life: `None` where it did not live long enough to tell, and otherwise the end of a boot that outlasts the
/// young period, if it has one.
pub fn long_boots(aged: &DataFrame, lives: usize) -> Result<Vec<Option<Option<End>>>> {
    let starts = aged.clone().lazy().filter(col("is_start")).select([
        col("life"),
        col("age"),
        col("seconds"),
        col("cpu"),
    ]);
    let ages = |from: f64, to: f64| col("age").gt(lit(from)).and(col("age").lt_eq(lit(to)));
    let levels = Table::collect(
        starts.clone().group_by(["life"]).agg([
            only(col("cpu"), ages(YOUNG_SECONDS / 2.0, YOUNG_SECONDS))
                .median()
                .alias("young"),
            only(col("cpu"), ages(LONGEST_BOOT_SECONDS, f64::MAX))
                .max()
                .alias("old"),
            col("age").max(),
        ]),
    )?;
    let mut ends = vec![None; lives];
    // The cores under which each life's boot is over; zero where there is none to follow.
    let mut thresholds = vec![0.0; lives];
    for record in levels
        .records()
        .filter(|record| record.value("age") >= LONGEST_BOOT_SECONDS + HOUR)
    {
        if let Some((young, old)) = record.get("young").zip(record.get("old")) {
            let life = record.value("life") as usize;
            ends[life] = Some(None);
            if young > STILL_BOOTING * old + IDLE_CORES {
                thresholds[life] = (young + old) / 2.0;
            }
        }
    }
    if thresholds.iter().all(|cores| *cores == 0.0) {
        return Ok(ends);
    }
    let threshold = lit(Series::new("threshold".into(), thresholds)).gather(col("life"), false);
    let calm = starts.filter(
        col("age")
            .gt(lit(YOUNG_SECONDS))
            .and(wide("cpu").lt(threshold)),
    );
    for first in Table::collect(
        calm.group_by(["life"])
            .agg([col("age").first(), col("seconds").first()]),
    )?
    .records()
    {
        let (age, seconds) = (first.value("age"), first.value("seconds"));
        ends[first.value("life") as usize] = Some(Some(End {
            seconds: age - seconds / 2.0,
            cut: age - seconds,
        }));
    }
    Ok(ends)
}
