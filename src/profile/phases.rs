//! The statistics of each phase, from rows that know their phase.

use anyhow::Result;
use polars::prelude::*;

use super::frame::{Record, Table, bucket, integral, only, seconds_of, wide};
use crate::model::quantity::MI;

const PERCENTILE: f64 = 0.95;
/// From this share of the peak, memory that can be reclaimed is told apart.
const MUCH_CACHE: f64 = 0.1;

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
    /// By container, for those with much memory that can be reclaimed: the rest of it.
    pub resident: Table,
    /// By replica: the p95 of CPU, and of memory.
    pub replicas: [Table; 2],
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
        // A job has no steady state, so the minutes of its runs count.
        let running = rows
            .clone()
            .lazy()
            .filter(col("booting").not().or(col("one_phase")));
        let [cpu, memory] = [
            ranked(minutes(running), "cpu")?,
            ranked(steady.clone(), "memory")?,
        ];
        let whole = Table::collect(whole_figures(rows.clone().lazy()))?;
        Ok(Self {
            startup: Table::collect(startup.group_by(["life"]).agg(startup_figures()))?,
            steady: Table::collect(steady_figures(steady.clone())?)?,
            resident: resident(rows, &whole)?,
            whole,
            replicas: [
                Table::collect(by_replica(cpu.clone(), "cpu"))?,
                Table::collect(by_replica(memory.clone(), "memory"))?,
            ],
            cpu: Table::collect(percentiles(cpu, "cpu"))?,
            memory: Table::collect(percentiles(memory, "memory"))?,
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
        seconds_of("cpu").alias("cpu_known"),
        (col("age") - col("seconds")).min().alias("first_age"),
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
        (col("memory") - unreclaimable()).alias("cache"),
    ])
    .group_by(["life"])
    .agg(
        [
            &[
                "high_water",
                "marked",
                "time",
                "cache",
                "memory_max",
                "heap_max",
            ]
            .map(|name| col(name).max())[..],
            &[
                col("seconds").sum(),
                col("spacing").mean(),
                col("container").first(),
            ],
            &["memory", "cache"]
                .map(|name| col(name).drop_nulls().last().alias(format!("last_{name}"))),
        ]
        .concat(),
    )
}

/// One-minute averages of CPU. A rollup's row is one already.
fn minutes(steady: LazyFrame) -> LazyFrame {
    let known = steady.filter(col("cpu").is_not_null());
    let columns = ["container", "replica", "current", "seconds", "cpu"].map(col);
    let averaged = known
        .clone()
        .filter(col("raw"))
        .with_column(bucket(col("age") - col("seconds") / lit(2.0), lit(60.0)).alias("minute"))
        .group_by(["life", "minute"])
        .agg([
            col("container").first(),
            col("replica").first(),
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

/// The rows in which a column is known, in its order.
fn ranked(rows: LazyFrame, name: &str) -> Result<LazyFrame> {
    let rows = rows.select(["container", "replica", "current", "seconds", name].map(col));
    Ok(rows
        .filter(col(name).is_not_null())
        .sort([name], Default::default())
        .collect()?
        .lazy())
}

/// Of ranked rows: the value under which this share of their weight lies.
fn percentile(name: &str, weight: Expr, share: f64) -> Expr {
    let reached = weight
        .clone()
        .cum_sum(false)
        .gt_eq(weight.sum() * lit(share));
    col(name).filter(reached).first()
}

/// The time-weighted median and p95, and the peak, of a column.
fn percentiles(ranked: LazyFrame, name: &str) -> LazyFrame {
    let figures = |suffix: &str, weight: Expr| {
        [
            percentile(name, weight.clone(), 0.5).alias(format!("median{suffix}")),
            percentile(name, weight.clone(), PERCENTILE).alias(format!("p95{suffix}")),
            // The stub of a minute at the edge of a phase is too short to be a one-minute peak.
            only(col(name), weight.gt_eq(lit(30.0)))
                .max()
                .alias(format!("peak{suffix}")),
        ]
    };
    ranked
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

fn by_replica(ranked: LazyFrame, name: &str) -> LazyFrame {
    ranked.group_by(["replica"]).agg([
        percentile(name, col("seconds"), PERCENTILE).alias("p95"),
        col("seconds").sum(),
    ])
}

/// RSS, tmpfs and shared memory. Where the last two are not known, they count as page cache.
fn unreclaimable() -> Expr {
    col("rss") + col("shared").fill_null(lit(0.0f32))
}

fn resident(rows: &DataFrame, whole: &Table) -> Result<Table> {
    let count = whole
        .records()
        .map(|life| life.value("container") as usize + 1)
        .max()
        .unwrap_or(0);
    let has_cache = |lives: &Vec<Record>| {
        let most = |name| {
            lives
                .iter()
                .map(|life| life.value(name))
                .fold(0.0, f64::max)
        };
        most("cache") > MUCH_CACHE * most("memory_max")
    };
    let cached: Vec<bool> = whole
        .grouped("container", count)
        .iter()
        .map(has_cache)
        .collect();
    if !cached.contains(&true) {
        return Ok(Table::default());
    }
    let rows = rows
        .clone()
        .lazy()
        .filter(lit(Series::new("cached".into(), cached)).gather(col("container"), false));
    // Where RSS was read only at a life's ends, the most cache seen there stands in.
    let cache = (col("memory") - unreclaimable())
        .max()
        .over(["life"])?
        .clip_min(lit(0.0f32))
        .fill_null(lit(0.0f32));
    let part = |name: &str| {
        let known = when(unreclaimable().gt(col(name)))
            .then(col(name))
            .otherwise(unreclaimable());
        only(
            known.fill_null(col(name) - cache.clone()),
            col(name).is_not_null(),
        )
    };
    let rows = rows.with_columns([
        part("memory").alias("resident"),
        part("memory_max").alias("peak"),
    ]);
    let steady_seconds = only(
        col("seconds"),
        col("booting").not().and(col("resident").is_not_null()),
    )
    .fill_null(lit(0.0));
    let ranked = rows
        .with_column(steady_seconds.alias("weight"))
        .sort(["resident"], Default::default());
    Table::collect(ranked.group_by(["container"]).agg([
        percentile("resident", col("weight"), PERCENTILE).alias("p95"),
        col("peak").max(),
    ]))
}
