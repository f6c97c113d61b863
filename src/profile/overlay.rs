//! Lays a container's starts over each other by age, each measured against its own later life.

use anyhow::Result;
use polars::prelude::*;

use super::frame::{Record, Table, attach, bucket, only, wide};
use super::later::{self, Range};
use super::settle::{End, LONGEST_PAUSE_SECONDS, Stretch};
use crate::model::quantity::MI;
use crate::model::shard::YOUNG_SECONDS;

/// Added to a baseline before dividing by it, so that a few millicores of noise are no burst.
pub const IDLE_CORES: f64 = 0.02;
/// Memory this far above anything seen later is a boot spike.
const SPIKE_RATIO: f64 = 1.15;
/// Memory that gains this share of its final level in a minute is still loading.
const LOADING_PER_MINUTE: f64 = 0.08;
const MEMORY_NOISE_BYTES: f64 = 16.0 * MI;

/// With this many starts, wandering usage cancels out in their median.
const ENOUGH_STARTS: f64 = 3.0;

pub struct Overlay {
    /// By container: the median of its starts at each age.
    pub typical: Vec<Vec<Stretch>>,
    /// By container: how many starts the median is over.
    pub starts: Vec<usize>,
    /// By container: the largest excess after the young period.
    pub late_excess: Vec<f64>,
    /// By container: its starts are few, and their first minutes look like its later life.
    pub wanders: Vec<bool>,
    /// By life: see [`later::long_boots`].
    pub long_boots: Vec<Option<Option<End>>>,
    /// By life: its own samples. Empty unless it was sampled from its start.
    pub own: Vec<Vec<Stretch>>,
    /// By life: the cores that it settles at.
    pub baselines: Vec<f64>,
}

/// The raw rows of lives that were sampled from their start, while they are young.
pub fn young(aged: &DataFrame) -> Result<LazyFrame> {
    let rows = aged.clone().lazy().filter(
        col("is_start")
            .and(col("raw"))
            .and(col("age").lt_eq(lit(YOUNG_SECONDS))),
    );
    Ok(rows.filter(
        (col("age") - col("seconds"))
            .min()
            .over(["life"])?
            .lt(lit(1.0)),
    ))
}

impl Overlay {
    pub fn new(aged: &DataFrame, containers: usize, lives: usize) -> Result<Self> {
        let columns = ["life", "container", "settled", "age", "seconds"].map(col);
        let growth = (col("memory") - col("memory").shift(lit(1))) / col("seconds");
        let young = young(aged)?
            .select([&columns[..], &[wide("cpu"), wide("memory")]].concat())
            .with_column(only(growth, col("life").eq(col("life").shift(lit(1)))).alias("growth"))
            .collect()?
            .lazy();
        let levels = later_levels(young.clone())?.collect()?.lazy();
        let rows = attach(young, levels.clone().drop(cols(["container"])), "life")
            .with_columns([
                ((col("cpu") - col("baseline")) / (col("baseline") + lit(IDLE_CORES)))
                    .alias("excess"),
                memory_is_unsettled()
                    .cast(DataType::Float64)
                    .alias("unsettled"),
                (col("age") - col("seconds")).alias("from"),
            ])
            .collect()?
            .lazy();

        let width = col("seconds")
            .median()
            .over(["container"])?
            .clip_min(lit(10.0));
        let typical = rows
            .clone()
            .filter(col("trusted"))
            .with_column(bucket(col("age") - col("seconds") / lit(2.0), width).alias("bin"))
            .group_by(["container", "bin"])
            .agg(["from", "age", "excess", "unsettled"].map(|name| col(name).median()))
            .sort(["container", "bin"], Default::default());
        let trusted = levels
            .clone()
            .filter(col("trusted"))
            .group_by(["container"])
            .agg([col("baseline").median(), len().alias("starts")]);
        let early = rows
            .clone()
            .filter(col("from").lt(lit(LONGEST_PAUSE_SECONDS)))
            .group_by(["container"])
            .agg([
                col("cpu").max(),
                col("memory").min().alias("memory_low"),
                col("memory").max().alias("memory_high"),
            ]);
        let (early, late) = (
            Table::collect(early)?,
            later::by_container(aged, containers)?,
        );

        let stretches = |table: Table, key, count| {
            table
                .grouped(key, count)
                .iter()
                .map(|group| group.iter().map(stretch).collect())
                .collect()
        };
        let (trusted, levels) = (Table::collect(trusted)?, Table::collect(levels)?);
        let trusted = trusted.indexed("container", containers);
        let late_excess = |(level, late): (&Option<Record>, &later::Later)| {
            let baseline = level.and_then(|level| level.get("baseline"))?;
            Some((late.cpu_peak? - baseline) / (baseline + IDLE_CORES))
        };
        let early = early.indexed("container", containers);
        let wanders = |container: usize| {
            let starts = trusted[container].map_or(0.0, |level| level.value("starts"));
            starts < ENOUGH_STARTS
                && early[container]
                    .zip(late[container].range)
                    .is_some_and(|(early, range)| !stands_out(early, range))
        };
        Ok(Self {
            wanders: (0..containers).map(wanders).collect(),
            long_boots: later::long_boots(aged, lives)?,
            typical: stretches(Table::collect(typical)?, "container", containers),
            starts: trusted
                .iter()
                .map(|level| level.map_or(0, |level| level.value("starts") as usize))
                .collect(),
            late_excess: trusted
                .iter()
                .zip(&late)
                .map(|pair| late_excess(pair).unwrap_or(0.0))
                .collect(),
            own: stretches(
                Table::collect(
                    rows.select(["life", "from", "age", "excess", "unsettled"].map(col)),
                )?,
                "life",
                lives,
            ),
            baselines: levels
                .indexed("life", lives)
                .iter()
                .map(|level| level.map_or(0.0, |level| level.value("baseline")))
                .collect(),
        })
    }
}

/// What each life does in the second half of its youth. A life's own level, because load differs from
/// start to start; but a life too short to trust borrows its container's.
fn later_levels(young: LazyFrame) -> Result<LazyFrame> {
    let own = young
        .with_column(col("age").max().over(["life"])?.alias("span"))
        .filter(col("age").gt(col("span") / lit(2.0)))
        .group_by(["life"])
        .agg([
            col("container").first(),
            col("settled").first(),
            col("span").first(),
            col("cpu").median().alias("baseline"),
            col("memory").max().alias("level"),
            col("growth")
                .quantile(lit(0.9), QuantileMethod::Higher)
                .alias("usual_growth"),
        ]);
    let longest = only(col("span"), col("settled"))
        .max()
        .over(["container"])?;
    let borrowed = |name: &str| -> Result<Expr> {
        let shared = only(col(name), col("trusted"))
            .median()
            .over(["container"])?;
        Ok(when(col("trusted"))
            .then(col(name))
            .otherwise(shared)
            .alias(name))
    };
    Ok(own
        .with_column(
            col("settled")
                .and(col("span").gt_eq(longest / lit(2.0)))
                .fill_null(lit(false))
                .alias("trusted"),
        )
        .select([
            col("life"),
            col("container"),
            col("trusted"),
            borrowed("baseline")?,
            borrowed("level")?,
            borrowed("usual_growth")?,
        ]))
}

/// At the end of the row, memory is in a spike, or well short of its level and climbing faster than
/// it ever does later. The second test leaves out a leak and a garbage collector's saw-tooth.
fn memory_is_unsettled() -> Expr {
    let gap = col("memory") - col("level");
    let spike = col("memory")
        .gt(col("level") * lit(SPIKE_RATIO))
        .and(gap.clone().gt(lit(MEMORY_NOISE_BYTES)));
    let next_growth = col("growth").shift(lit(-1));
    let loading = col("memory")
        .lt(col("level") * lit(0.9))
        .and(gap.lt(lit(-MEMORY_NOISE_BYTES)))
        .and(next_growth.clone().gt(
            (col("level") * lit(LOADING_PER_MINUTE)).clip_min(lit(2.0 * MEMORY_NOISE_BYTES))
                / lit(60.0),
        ))
        .and(next_growth.gt(col("usual_growth").fill_null(lit(0.0)) * lit(2.0)));
    spike.or(loading).fill_null(lit(false))
}

/// Whether a container's first minutes leave the range that it wanders in later.
fn stands_out(early: Record, later: Range) -> bool {
    early.value("cpu") > SPIKE_RATIO * later.cpu_high
        || early.value("memory_high") > SPIKE_RATIO * later.memory_high + MEMORY_NOISE_BYTES
        || early
            .get("memory_low")
            .is_some_and(|low| SPIKE_RATIO * low + MEMORY_NOISE_BYTES < later.memory_low)
}

fn stretch(record: &Record) -> Stretch {
    Stretch {
        from: record.value("from"),
        to: record.value("age"),
        excess: record.value("excess"),
        unsettled: record.value("unsettled") >= 0.5,
    }
}
