//! The statistics of each phase, from rows that know their phase.

use anyhow::Result;
use polars::prelude::*;

use super::frame::{Table, bucket, integral, only, seconds_of, wide};
use crate::model::quantity::MI;

const PERCENTILE: f64 = 0.95;

pub struct Phases {
    /// By life.
    pub startup: Table,
    /// By life.
    pub steady: Table,
    /// By life, over both phases.
    pub whole: Table,
    /// By container, over steady state: of all releases, and with `_current` of the newest.
    pub cpu: Table,
    pub memory: Table,
}

impl Phases {
    pub fn new(rows: &DataFrame) -> Result<Self> {
        let startup = rows.clone().lazy().filter(col("booting"));
        let steady = rows
            .clone()
            .lazy()
            .filter(col("booting").not())
            .collect()?
            .lazy();
        let minutes = minutes(steady.clone()).collect()?.lazy();
        Ok(Self {
            startup: Table::collect(startup.group_by(["life"]).agg(startup_figures()))?,
            steady: Table::collect(steady_figures(steady.clone())?)?,
            whole: Table::collect(whole_figures(rows.clone().lazy()))?,
            cpu: Table::collect(percentiles(minutes, "cpu"))?,
            memory: Table::collect(percentiles(steady, "memory"))?,
        })
    }
}

fn either_phase() -> Vec<Expr> {
    let maxima = ["memory_max", "heap_used", "non_heap"].map(|name| col(name).max());
    let sums = ["seconds", "periods", "throttled", "gc_seconds"].map(|name| wide(name).sum());
    [
        &maxima[..],
        &sums,
        &[seconds_of("gc_seconds").alias("gc_known")],
    ]
    .concat()
}

fn startup_figures() -> Vec<Expr> {
    let figures = [
        integral("cpu").alias("cpu_seconds"),
        col("cpu").max().alias("cpu_peak"),
        col("high_water").max(),
        col("age").max(),
        wide("pressure").sum(),
        seconds_of("pressure").alias("pressure_known"),
    ];
    [&figures[..], &either_phase()].concat()
}

/// With the sums that fit a line to memory: `x` is hours of age and `y` is Mi, weighted by time.
fn steady_figures(steady: LazyFrame) -> Result<LazyFrame> {
    let (x, y, w) = (|| col("x"), || col("y"), || col("w"));
    let sums = [
        ("w", w()),
        ("wx", w() * x()),
        ("wy", w() * y()),
        ("wxx", w() * x() * x()),
        ("wxy", w() * x() * y()),
        ("wyy", w() * y() * y()),
    ];
    let edges = [
        (col("time") - col("seconds")).min().alias("first"),
        col("time").max().alias("last"),
    ];
    let late = |name: &str| {
        (col(name) * col("late"))
            .sum()
            .alias(format!("late_{name}"))
    };
    Ok(steady
        .with_columns([
            (col("age") / lit(3600.0)).alias("x"),
            (wide("memory") / lit(MI)).alias("y"),
            only(col("seconds"), col("memory").is_not_null()).alias("w"),
            col("time")
                .gt((col("time").min() + col("time").max()).over(["life"])? / lit(2.0))
                .cast(DataType::Float64)
                .alias("late"),
        ])
        .with_columns(sums.clone().map(|(name, value)| value.alias(name)))
        .group_by(["life"])
        .agg(
            [
                &sums.clone().map(|(name, _)| col(name).sum())[..],
                &sums.map(|(name, _)| late(name)),
                &edges,
                &either_phase(),
            ]
            .concat(),
        ))
}

fn whole_figures(rows: LazyFrame) -> LazyFrame {
    rows.with_columns([
        only(col("time"), col("high_water").is_not_null()).alias("marked"),
        only(
            col("seconds"),
            col("raw").and(col("age").gt(col("seconds") + lit(1.0))),
        )
        .alias("spacing"),
        (col("memory") - col("rss")).alias("cache"),
    ])
    .group_by(["life"])
    .agg(
        [
            &["high_water", "marked", "time", "cache", "rss", "heap_max"]
                .map(|name| col(name).max())[..],
            &[col("seconds").sum(), col("spacing").mean()],
        ]
        .concat(),
    )
}

/// One-minute averages of CPU. A rollup's row is one already.
fn minutes(steady: LazyFrame) -> LazyFrame {
    let known = steady.filter(col("cpu").is_not_null());
    let columns = ["container", "current", "seconds", "cpu"].map(col);
    let averaged = known
        .clone()
        .filter(col("raw"))
        .with_column(bucket(col("age") - col("seconds") / lit(2.0), lit(60.0)).alias("minute"))
        .group_by(["life", "minute"])
        .agg([
            col("container").first(),
            col("current").first(),
            col("seconds").sum(),
            integral("cpu").alias("work"),
        ])
        .with_column(
            (col("work") / col("seconds"))
                .cast(DataType::Float32)
                .alias("cpu"),
        )
        .select(columns.clone());
    concat(
        [averaged, known.filter(col("raw").not()).select(columns)],
        UnionArgs::default(),
    )
    .expect("the columns are the same")
}

/// The time-weighted p95, and the peak, of a column.
fn percentiles(rows: LazyFrame, name: &str) -> LazyFrame {
    let figures = |suffix: &str, weight: Expr| {
        let reached = weight
            .clone()
            .cum_sum(false)
            .gt_eq(weight.clone().sum() * lit(PERCENTILE));
        // The stub of a minute at the edge of a phase is too short to be a one-minute peak.
        let peak = only(col(name), weight.gt_eq(lit(30.0))).max();
        [
            col(name)
                .filter(reached)
                .first()
                .alias(format!("p95{suffix}")),
            peak.alias(format!("peak{suffix}")),
        ]
    };
    rows.select(["container", "current", "seconds", name].map(col))
        .filter(col(name).is_not_null())
        .sort([name], Default::default())
        .with_column(
            (col("seconds") * col("current").cast(DataType::Float64)).alias("current_seconds"),
        )
        .group_by(["container"])
        .agg(
            [
                figures("", col("seconds")),
                figures("_current", col("current_seconds")),
            ]
            .concat(),
        )
}
