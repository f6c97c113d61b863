//! From one life's samples and rollups to its rows.

use std::borrow::Cow;

use super::Context;
use super::lives::Segment;
use super::store::{Family, Track};
use crate::model::inventory::Life;
use crate::model::shard::{Row, Rows};
use crate::model::stats;
use crate::model::time::Window;
use crate::source::prometheus::wire::series::{Sample, Timeline};

/// A sample from the first moments reads about 2Mi and says nothing.
const NEWBORN_SECONDS: f64 = 3.0;
/// cAdvisor refreshes a value at least this often, so an equal one sooner is only a repeat.
const REFRESH_SECONDS: f64 = 30.0;

/// The series that describe a life, limited to it.
struct Sources<'a> {
    life: u32,
    memory: &'a [Sample],
    rss: &'a [Sample],
    high_water: &'a [Sample],
    shared: Vec<Sample>,
    /// CFS periods, throttled periods and CPU pressure.
    counters: [Vec<Sample>; 3],
    jvm: Option<&'a JvmSeries<'a>>,
    /// JVM series carry on across restarts.
    began: f64,
}

pub fn push(
    rows: &mut Rows,
    context: &Context,
    life: &Life,
    segment: &Segment,
    jvm: Option<&JvmSeries>,
) {
    let (spacing, step) = (context.spacing, context.step);
    let get = |family| segment.track.get(family);
    let (cpu, memory, rss, high_water) = (
        get(Family::Cpu),
        get(Family::Memory),
        get(Family::Rss),
        get(Family::HighWater),
    );
    let longest_raw = 4.0
        * cpu
            .inside(segment.reach)
            .spacing()
            .unwrap_or(spacing)
            .min(4.0 * spacing)
            .max(spacing)
        + 30.0;
    // Counters begin at zero with the container, so the first sample already holds part of the boot.
    let first = if cpu.is_empty() { &memory } else { &cpu }
        .inside(segment.reach)
        .first()
        .map_or(f64::MAX, |sample| sample.0);
    // Google drops a counter's first sample and subtracts it from the rest, so that part of the boot is lost.
    let lost_first = |start: f64| {
        let earlier = Window::new(start + NEWBORN_SECONDS, first - spacing / 2.0);
        !memory.inside(earlier).is_empty()
    };
    let birth = life.start.filter(|start| {
        *start >= context.window.start && first - start <= longest_raw && !lost_first(*start)
    });
    let settled = Window::new(
        life.start
            .map_or(f64::MIN, |start| start + NEWBORN_SECONDS)
            .max(segment.reach.start),
        segment.reach.end,
    );
    let from_birth = |samples: &[Sample]| -> Vec<Sample> {
        let samples = samples.inside(settled);
        birth
            .filter(|_| !samples.is_empty())
            .map(|start| (start, 0.0))
            .into_iter()
            .chain(samples.iter().copied())
            .collect()
    };
    // cgroup v1 exports pressure as a constant zero.
    let pressure = get(Family::Pressure);
    let pressure = if pressure
        .inside(segment.reach)
        .iter()
        .any(|sample| sample.1 > 0.0)
    {
        &pressure[..]
    } else {
        &[]
    };
    let sources = Sources {
        life: life.id,
        memory: memory.inside(settled),
        rss: rss.inside(settled),
        high_water: high_water.inside(settled),
        shared: shared_memory_during(segment.track, settled),
        counters: [
            from_birth(&get(Family::Periods)),
            from_birth(&get(Family::Throttled)),
            from_birth(pressure),
        ],
        jvm,
        began: life.began(),
    };
    let mut timeline = from_birth(if cpu.is_empty() { &memory } else { &cpu });
    timeline.dedup_by(|next, last| {
        next.1 == last.1 && next.0 - last.0 < REFRESH_SECONDS && last.1 > 0.0
    });

    let (rates, samples, peaks) = (
        get(Family::CpuRate),
        get(Family::MemorySample),
        get(Family::MemoryPeak),
    );
    let (coarse_rates, rss_peaks) = (get(Family::CoarseCpuRate), get(Family::RssPeak));
    for pair in timeline.windows(2) {
        let ((from, before), (to, after)) = (pair[0], pair[1]);
        let cores = (!cpu.is_empty()).then(|| ((after - before) / (to - from)).max(0.0));
        let mut covered = from;
        if to - from > longest_raw {
            let between = Window::new(from + 1.0, to - 1.0);
            let (mut rates, mut samples) = (rates.inside(between), samples.inside(between));
            let (mut coarse_rates, mut rss_peaks) =
                (coarse_rates.inside(between), rss_peaks.inside(between));
            for &(time, peak) in peaks.inside(between) {
                let interval = Window::new(covered.max(time - step), time);
                // Without ids, a step that reaches back past the start holds the life before.
                let memory_max = (time - step >= segment.reach.start).then_some(peak);
                let coarse = take(&mut coarse_rates, time);
                let cpu = take(&mut rates, time)
                    .or(coarse)
                    .filter(|cores| *cores >= 0.0);
                rows.push(Row {
                    cpu,
                    // Thinned history has a sample or two in each step.
                    memory: take(&mut samples, time).or(coarse.and(memory_max)),
                    rss: take(&mut rss_peaks, time),
                    memory_max,
                    ..sources.rollup(interval)
                });
                covered = time;
            }
            // What is left is the part of a step before the next raw read, unless scraping had stopped.
            if to - covered > step + longest_raw || (covered == from && to - from > step) {
                continue;
            }
        }
        let row = sources.raw(Window::new(covered, to));
        let is_whole = covered == from && to - from <= longest_raw;
        rows.push(Row {
            raw: is_whole,
            cpu: cores,
            ..row
        });
    }
}

/// tmpfs and shared memory: the cache that is on neither list of file pages.
pub fn shared_memory(track: &Track) -> Vec<Sample> {
    shared_memory_during(track, super::status::ALWAYS)
}

fn shared_memory_during(track: &Track, window: Window) -> Vec<Sample> {
    let [cache, active, inactive] =
        [Family::Cache, Family::ActiveFile, Family::InactiveFile].map(|family| track.get(family));
    let [cache, active, inactive] =
        [&cache, &active, &inactive].map(|samples| samples.inside(window));
    // Some runtimes export the two lists as constant zeros.
    if active.iter().chain(inactive).all(|sample| sample.1 == 0.0) {
        return Vec::new();
    }
    let shared = |&(time, bytes): &Sample| {
        Some((
            time,
            (bytes - active.interpolate(time)? - inactive.interpolate(time)?).max(0.0),
        ))
    };
    cache.iter().filter_map(shared).collect()
}

/// The value at exactly `time`, dropping what comes before it.
fn take(points: &mut &[Sample], time: f64) -> Option<f64> {
    while let [(at, value), rest @ ..] = *points {
        if *at > time {
            break;
        }
        *points = rest;
        if *at == time {
            return Some(*value);
        }
    }
    None
}

impl Sources<'_> {
    fn common(&self, interval: Window) -> Row {
        let increase = |samples: &Vec<Sample>| {
            Some(
                (samples.interpolate(interval.end)? - samples.interpolate(interval.start)?)
                    .max(0.0),
            )
        };
        let [periods, throttled, pressure] = self.counters.each_ref().map(increase);
        Row {
            life: self.life,
            time: interval.end,
            seconds: interval.seconds(),
            periods,
            throttled,
            pressure,
            shared: self.shared.interpolate(interval.end),
            ..Row::default()
        }
    }

    fn rollup(&self, interval: Window) -> Row {
        let mut row = self.common(interval);
        if let Some(jvm) = self.jvm {
            let at = Window::new(interval.end, interval.end);
            (row.heap_used, row.non_heap) = (
                total(&jvm.peaks, "heap/", at),
                total(&jvm.peaks, "nonheap/", at),
            );
        }
        row
    }

    fn raw(&self, interval: Window) -> Row {
        let inside = Window::new(interval.start + 1e-3, interval.end);
        let last = |samples: &[Sample]| samples.inside(inside).last().map(|sample| sample.1);
        let mut row = Row {
            memory: last(self.memory),
            memory_max: stats::max(self.memory.inside(inside).iter().map(|sample| sample.1)),
            rss: last(self.rss),
            // Kernels that do not keep the mark report zero.
            high_water: last(self.high_water).filter(|bytes| *bytes > 0.0),
            ..self.common(interval)
        };
        if let Some(jvm) = self.jvm {
            (row.heap_used, row.non_heap) = (
                total(&jvm.used, "heap/", inside),
                total(&jvm.used, "nonheap/", inside),
            );
            row.heap_max = total(&jvm.max, "heap/", inside);
            let collected = |time: f64| total(&jvm.gc, "", Window::new(self.began, time));
            let before =
                collected(interval.start).or((interval.start - self.began < 300.0).then_some(0.0));
            row.gc_seconds = collected(interval.end)
                .zip(before)
                .map(|(after, before)| (after - before).max(0.0));
        }
        row
    }
}

type Pools<'a> = Vec<(&'a str, Cow<'a, [Sample]>)>;

pub struct JvmSeries<'a> {
    used: Pools<'a>,
    peaks: Pools<'a>,
    max: Pools<'a>,
    gc: Pools<'a>,
}

impl<'a> JvmSeries<'a> {
    pub fn new(track: &'a Track) -> Self {
        let pools = |family| {
            let mut pools: Pools = track.each(family).collect();
            // Where one exporter gives an area's total and another its pools, the total is enough.
            let totals: Vec<&str> = pools
                .iter()
                .map(|pool| pool.0)
                .filter(|pool| pool.ends_with('/'))
                .collect();
            pools.retain(|(pool, _)| {
                !totals
                    .iter()
                    .any(|area| pool != area && pool.starts_with(area))
            });
            pools
        };
        Self {
            used: pools(Family::JvmUsed),
            peaks: pools(Family::JvmPeak),
            max: pools(Family::JvmMax),
            gc: pools(Family::JvmGc),
        }
    }
}

/// The sum of each pool's last value in `window`. A pool with no maximum reports -1.
fn total(pools: &Pools, area: &str, window: Window) -> Option<f64> {
    let values = pools
        .iter()
        .filter(|pool| pool.0.starts_with(area))
        .filter_map(|pool| pool.1.inside(window).last());
    values
        .map(|sample| sample.1)
        .filter(|value| *value >= 0.0)
        .reduce(|sum, value| sum + value)
}
