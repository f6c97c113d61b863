//! What a container's memory is made of, and how well its peak is known.

use super::frame::Record;
use super::leak;
use super::summary::{Figures, MEMORY_NOISE, Summary, max, span, sum};
use crate::model::inventory::ExitReason;
use crate::model::profile::{Kill, Leak, LifePeak, MemoryEvidence, Phase, Resident};
use crate::model::quantity::MI;
use crate::model::stats;
use crate::model::time::DAY;

/// Limits that differ by this factor show whether memory follows the limit.
const OTHER_LIMIT: f64 = 1.05;
/// From this share, memory fills its limit.
const FULL: f64 = 0.7;
/// The shares of a limit that runtimes are usually told to fill.
const SOFT_LIMIT: std::ops::Range<f64> = 0.78..0.96;
/// Memory within this factor of its median is level.
const FLAT: f64 = 1.06;

impl Summary<'_> {
    pub fn memory_evidence(&self) -> MemoryEvidence {
        let whole = || self.lives.iter().filter_map(|life| life.whole);
        let is_marked = |life: &&Figures| {
            let read_at_end = life.whole.is_some_and(|whole| {
                whole
                    .get("marked")
                    .is_some_and(|marked| marked >= whole.value("time") - 120.0)
            });
            read_at_end && life.steady.is_some()
        };
        let marked = sum(
            self.lives
                .iter()
                .filter(is_marked)
                .filter_map(|life| life.whole),
            "seconds",
        );
        let settled = sum(
            self.lives
                .iter()
                .filter(|life| life.steady.is_some())
                .filter_map(|life| life.whole),
            "seconds",
        );
        let latest = self.lives.iter().rev().find(|life| life.steady.is_some());
        let peak = max(self.steady_records(), "memory_max").unwrap_or(0.0);
        let running = self
            .lives
            .iter()
            .filter(|life| life.run.pod.is_active_at(self.end) && life.run.life.exit.is_none());
        MemoryEvidence {
            still_growing: running
                .filter_map(|life| life.steady)
                .any(|life| life.value("memory_max") >= peak && leak::is_growing(&life)),
            startup_max: max(self.startup_records(), "memory_max"),
            high_water: max(whole(), "high_water"),
            high_water_complete: marked >= 0.9 * settled
                && latest.is_some_and(|life| is_marked(&life)),
            resident: self.resident.and_then(|resident| {
                Some(Resident {
                    p95: resident.get("p95").map(|p95| p95 + self.left_in_pod()),
                    peak: resident.get("peak")? + self.left_in_pod(),
                })
            }),
            fills_limit: self.subject.newest.1.fills_limit
                || self.follows_its_limit()
                || self.rests_under_its_limit(),
        }
    }

    /// What earlier containers left in a pod that is still there. The container's own series do not show it.
    pub fn left_in_pod(&self) -> f64 {
        let running = self
            .lives
            .iter()
            .filter(|life| life.run.pod.is_active_at(self.end));
        stats::max_known(running.map(|life| life.run.container.left_in_pod)).unwrap_or(0.0)
    }

    /// After each boot it climbs to a level just under its limit, and for days never leaves it.
    fn rests_under_its_limit(&self) -> bool {
        let limit = self
            .subject
            .newest
            .1
            .specs
            .last()
            .and_then(|spec| spec.1.memory_limit_bytes);
        let median = self.memory.and_then(|memory| memory.get("median"));
        let (boot, peak) = (
            max(self.startup_records(), "memory_max"),
            max(self.steady_records(), "memory_max"),
        );
        let (Some(limit), Some(median), Some(boot), Some(peak)) = (limit, median, boot, peak)
        else {
            return false;
        };
        self.resident.is_none()
            && span(self.steady_records()) >= 5.0 * DAY
            && SOFT_LIMIT.contains(&(median / limit))
            && FLAT * boot < median
            && peak < FLAT * median
    }

    /// Under a higher limit it took about the same share of it.
    fn follows_its_limit(&self) -> bool {
        let share = |life: &Figures| {
            let limit = life
                .run
                .container
                .spec_at(life.run.life.seen.end)?
                .memory_limit_bytes?;
            Some((limit, life.steady?.ratio("wy", "w")? * MI / limit))
        };
        let shares: Vec<(f64, f64)> = self.lives.iter().filter_map(share).collect();
        let under = |limit: f64| {
            stats::median(shares.iter().filter(|own| own.0 == limit).map(|own| own.1))
                .unwrap_or(0.0)
        };
        let limits = || shares.iter().map(|own| own.0);
        stats::min(limits())
            .zip(stats::max(limits()))
            .is_some_and(|(low, high)| {
                let (before, after) = (under(low), under(high));
                // Had its use stayed the same, its share would have fallen by the whole ratio.
                high >= OTHER_LIMIT * low
                    && before.min(after) >= FULL
                    && (before / after).max(after / before) < (high / low).sqrt()
            })
    }

    pub fn leak(&self, kills: &[Kill], memory: &MemoryEvidence) -> Option<Leak> {
        // Page cache fills whatever room there is.
        let peak = max(self.steady_records(), "memory_max")?;
        if memory
            .resident
            .is_some_and(|resident| peak > 1.5 * resident.peak)
        {
            return None;
        }
        let was_killed = kills
            .iter()
            .any(|kill| kill.phase == Phase::Steady && !kill.child);
        let steady = |is_current: bool| -> Vec<Record> {
            let lives = self
                .lives
                .iter()
                .filter(|life| self.subject.is_current_release(life.run) == is_current);
            lives.filter_map(|life| life.steady).collect()
        };
        leak::find(&self.steady_records().collect::<Vec<_>>(), was_killed).or_else(|| {
            // A few hours of a release are no leak while earlier ones reached as high, as they do in a daily cycle.
            let earlier = max(steady(false), "memory_max").map(|peak| MEMORY_NOISE * peak);
            leak::find(&steady(true), was_killed)
                .filter(|_| max(steady(true), "memory_max") > earlier)
        })
    }
}

pub fn unkilled_peak(life: &Figures) -> Option<LifePeak> {
    let was_killed = life
        .run
        .life
        .exit
        .is_some_and(|exit| exit.reason == ExitReason::OomKilled)
        || !life.run.life.child_kills.is_empty();
    let sampled =
        max(life.startup.into_iter().chain(life.steady), "memory_max").filter(|_| !was_killed)?;
    // The mark of a life that began earlier may be from before the window.
    Some(LifePeak {
        limit: life
            .run
            .container
            .spec_at(life.run.life.seen.end)
            .and_then(|spec| spec.memory_limit_bytes),
        sampled,
        high_water: life
            .whole
            .filter(|_| life.run.is_start)
            .and_then(|whole| whole.get("high_water")),
    })
}
