//! The unit of work: some whole workloads of one namespace, with their usage as rows.

use std::collections::HashSet;

use anyhow::Result;
use polars::prelude::*;

use super::exclusion::Exclusion;
use super::inventory::{Namespace, Workload, as_of};
use super::time::Window;

/// How much of each life is read at full resolution, to find its boot in.
pub const YOUNG_SECONDS: f64 = 1800.0;

/// The longest startup that can be found.
pub const LONGEST_BOOT_SECONDS: f64 = 4.0 * 3600.0;

#[derive(Clone, Debug)]
pub struct Shard {
    pub namespace: Namespace,
    pub window: Window,
    pub workloads: Vec<Workload>,
    /// One [`Row`] per life and interval, in order of life and time.
    pub rows: DataFrame,
}

impl Shard {
    pub fn without(mut self, excluded: &[Exclusion]) -> Result<Self> {
        let is_excluded = |workload: &mut Workload| {
            excluded
                .iter()
                .any(|own| own.covers(&self.namespace.name, &workload.owner.name))
        };
        let gone = Vec::from_iter(self.workloads.extract_if(.., is_excluded));
        if !gone.is_empty() {
            let lives: HashSet<u32> = gone
                .iter()
                .flat_map(|workload| &workload.pods)
                .flat_map(|pod| &pod.containers)
                .flat_map(|container| &container.lives)
                .map(|life| life.id)
                .collect();
            let stays = self.rows["life"]
                .u32()?
                .iter()
                .map(|life| life.is_some_and(|life| !lives.contains(&life)));
            self.rows = self
                .rows
                .filter(&BooleanChunked::from_iter_values("stays".into(), stays))?;
        }
        Ok(self)
    }

    /// The shard as it would be had only `window` been read.
    pub fn within(&self, window: Window) -> Result<Self> {
        if window == self.window {
            return Ok(self.clone());
        }
        let inside = col("time")
            .gt(lit(window.start))
            .and(col("time").lt_eq(lit(window.end)));
        let policy = match as_of(&self.namespace.earlier_policies, window.end) {
            Some(policy) => policy.clone(),
            // A quota's usage was read at the shard's end, and is no part of an earlier time.
            None if window.end < self.window.end => self.namespace.policy.with_empty_quotas(),
            None => self.namespace.policy.clone(),
        };
        Ok(Self {
            namespace: Namespace {
                policy,
                ..self.namespace.clone()
            },
            window,
            workloads: self
                .workloads
                .iter()
                .filter_map(|workload| workload.within(window))
                .collect(),
            rows: self.rows.clone().lazy().filter(inside).collect()?,
        })
    }
}

macro_rules! rows {
    ($($(#[$doc:meta])* $measure:ident,)*) => {
        /// An interval of one life: between two raw samples, or one step of a rollup.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Row {
            pub life: u32,
            /// The end of the interval.
            pub time: f64,
            /// Its length, which is its weight.
            pub seconds: f64,
            /// Between two raw samples. Otherwise `cpu` is a one-minute average from the interval's end.
            pub raw: bool,
            $($(#[$doc])* pub $measure: Option<f64>,)*
        }

        /// Collects rows column by column.
        pub struct Rows {
            life: Vec<u32>,
            time: Vec<f64>,
            seconds: Vec<f64>,
            raw: Vec<bool>,
            $($measure: PrimitiveChunkedBuilder<Float32Type>,)*
        }

        impl Default for Rows {
            fn default() -> Self {
                Self {
                    life: Vec::new(),
                    time: Vec::new(),
                    seconds: Vec::new(),
                    raw: Vec::new(),
                    $($measure: PrimitiveChunkedBuilder::new(stringify!($measure).into(), 0),)*
                }
            }
        }

        impl Rows {
            pub fn push(&mut self, row: Row) {
                self.life.push(row.life);
                self.time.push(row.time);
                self.seconds.push(row.seconds);
                self.raw.push(row.raw);
                $(self.$measure.append_option(row.$measure.map(|value| value as f32));)*
            }

            pub fn finish(self) -> Result<DataFrame> {
                Ok(DataFrame::new_infer_height(vec![
                    UInt32Chunked::from_vec("life".into(), self.life).into_column(),
                    Float64Chunked::from_vec("time".into(), self.time).into_column(),
                    Float64Chunked::from_vec("seconds".into(), self.seconds).into_column(),
                    Column::new("raw".into(), self.raw),
                    $(self.$measure.finish().into_column(),)*
                ])?)
            }
        }
    };
}

rows! {
    /// Cores.
    cpu,
    /// The working set at `time`.
    memory,
    /// The largest working set sampled in the interval.
    memory_max,
    rss,
    /// The kernel's peak since the start, page cache included.
    high_water,
    /// CFS periods in which the container ran.
    periods,
    throttled,
    /// Seconds spent waiting for a CPU.
    pressure,
    heap_used,
    heap_max,
    non_heap,
    gc_seconds,
    /// tmpfs and shared memory, which are in the working set and not in RSS.
    shared,
}
