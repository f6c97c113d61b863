//! What a set of workloads reserved and used: the fleet's, a team's or a namespace's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::picks::Signs;
use super::{Member, Thresholds, Verdict};
use crate::model::advice::{Advice, pod_charge};
use crate::model::profile::{Phase, Profile};
use crate::model::resources::Resource;
use crate::model::stats::{self, rounded};
use crate::model::time::Window;
use crate::model::usage::Usage;

/// A window with less data than this is called partly covered.
const FULL_COVERAGE: f64 = 0.95;
/// One with less than this is no basis for a trend.
const ENOUGH_COVERAGE: f64 = 0.5;

/// One window. A ratio is requests of scheduled, unfinished pods over usage, each summed over the window.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    pub window: Window,
    /// The share of the window that has data.
    pub coverage: f64,
    pub cpu_ratio: Option<f64>,
    pub memory_ratio: Option<f64>,
    pub verdict: Verdict,
    /// What the verdict would be without any trouble. `null` in history that does not have it.
    pub ratio_verdict: Option<Verdict>,
    /// In a container's first five minutes. `null` where no young container had a CPU limit.
    pub young_throttled_ratio: Option<f64>,
    pub old_throttled_ratio: Option<f64>,
    pub starts: usize,
    pub startup_oom_kills: Option<usize>,
    pub steady_oom_kills: Option<usize>,
    /// The mean over containers of their typical time to Ready.
    pub ready_seconds: Option<f64>,
}

/// Requests above steady need.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Excess {
    /// The part that a boot does use.
    pub sized_for_boot: f64,
    pub plain: f64,
}

impl Figures {
    /// `None` when there are no samples in the window.
    pub fn new(members: &[&Member], window: Window, thresholds: &Thresholds) -> Option<Self> {
        let usage = total_usage(members);
        let containers = || members.iter().flat_map(|own| &own.profile.containers);
        let kills = |phase| {
            let count = |profile: &Profile| {
                profile
                    .kills
                    .iter()
                    .filter(|kill| kill.phase == phase)
                    .count()
            };
            containers()
                .any(|profile| profile.status_known)
                .then(|| containers().map(count).sum())
        };
        let ready =
            Vec::from_iter(containers().filter_map(|profile| profile.startup?.ready_seconds));
        let [cpu_ratio, memory_ratio] =
            [0, 1].map(|index| ratio(usage.requested[index], usage.used[index]));
        let by_ratios = thresholds.judge(&usage, [cpu_ratio, memory_ratio]);
        let is_troubled = members
            .iter()
            .any(|own| Signs::of(own.profile).is_troubled());
        (usage.covered != 0 || usage.pod_seconds > 0.0).then(|| Self {
            window,
            coverage: rounded(usage.coverage(), 2),
            cpu_ratio,
            memory_ratio,
            verdict: if is_troubled {
                Verdict::Troubled
            } else {
                by_ratios
            },
            ratio_verdict: Some(by_ratios),
            young_throttled_ratio: usage.young.ratio(),
            old_throttled_ratio: usage.old.ratio(),
            starts: containers().map(|profile| profile.starts.len()).sum(),
            startup_oom_kills: kills(Phase::Startup),
            steady_oom_kills: kills(Phase::Steady),
            ready_seconds: stats::ratio(ready.iter().sum(), ready.len() as f64)
                .map(|seconds| rounded(seconds, 1)),
        })
    }

    pub fn ratio(&self, resource: Resource) -> Option<f64> {
        [self.cpu_ratio, self.memory_ratio][resource as usize]
    }

    pub fn worst_ratio(&self) -> Option<f64> {
        stats::max_known([self.cpu_ratio, self.memory_ratio])
    }

    pub fn oom_kills(&self) -> Option<usize> {
        Some(self.startup_oom_kills? + self.steady_oom_kills?)
    }

    pub fn is_partial(&self) -> bool {
        self.coverage < FULL_COVERAGE
    }

    pub fn has_enough_data(&self) -> bool {
        self.coverage >= ENOUGH_COVERAGE
    }
}

fn total_usage(members: &[&Member]) -> Usage {
    members.iter().fold(Usage::default(), |total, own| {
        total.plus(&own.profile.usage)
    })
}

fn ratio(requested: f64, used: f64) -> Option<f64> {
    stats::ratio(requested, used)
        .filter(|ratio| *ratio > 0.0)
        .map(|ratio| rounded(ratio, 3))
}

pub fn advised_ratio(members: &[&Member], resource: Resource) -> Option<f64> {
    let reserved = |own: &&Member| {
        own.profile.usage.pod_seconds
            * pod_charge(own.containers.iter().copied(), |advice| {
                advice.held_with_advice()[resource.request()]
            })
    };
    ratio(
        members.iter().map(reserved).sum(),
        total_usage(members).used[resource as usize],
    )
}

pub fn total_excess(members: &[&Member], resource: Resource) -> Excess {
    let parts = members
        .iter()
        .flat_map(|own| &own.containers)
        .map(|advice| excess(advice, resource));
    parts.fold(Excess::default(), |sum, part| Excess {
        sized_for_boot: rounded(sum.sized_for_boot + part.sized_for_boot, 3),
        plain: rounded(sum.plain + part.plain, 3),
    })
}

fn excess(advice: &Advice, resource: Resource) -> Excess {
    let (Some(steady), Some(request)) = (advice.steady, advice.held()[resource.request()]) else {
        return Excess::default();
    };
    let (need, boot) = match resource {
        Resource::Cpu => (steady.cpu_p95_cores, advice.measured().boot_cores()),
        Resource::Memory => (
            steady.memory_p95_bytes,
            advice.startup.and_then(|startup| startup.memory_peak_bytes),
        ),
    };
    let (need, replicas) = (
        need.unwrap_or(request).min(request),
        f64::from(advice.replicas),
    );
    let boot = boot.unwrap_or(0.0).clamp(need, request);
    Excess {
        sized_for_boot: replicas * (boot - need),
        plain: replicas * (request - boot),
    }
}

/// The windows before `window`, oldest first, and each once.
pub fn history(earlier: impl Iterator<Item = Figures>, window: Window) -> Vec<Figures> {
    // A report run a little early or late overlaps this window slightly, and still counts as earlier.
    let is_earlier = |other: &Figures| {
        other.coverage > 0.0 && other.window.end <= window.start + 0.25 * window.seconds()
    };
    let mut history = Vec::from_iter(earlier.filter(is_earlier));
    history.sort_by(|a, b| a.window.end.total_cmp(&b.window.end));
    history.dedup_by(|next, last| {
        let is_same = next.window.end - last.window.end < 0.25 * next.window.seconds();
        if is_same && next.coverage >= last.coverage {
            std::mem::swap(next, last);
        }
        is_same
    });
    history
}
