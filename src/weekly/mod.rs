//! The namespace report: what is reserved against what is used, this window and the one before.

mod verdict;

use crate::model::kind::WorkloadKind;
use crate::model::prices::Prices;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::verdict::{Thresholds, Verdict};
use crate::model::advice::{Advice, SCHEMA, by_workload, pod_charge};
use crate::model::profile::{NamespaceProfile, Phase, Profile};
use crate::model::resources::{Field, Resource, Resources};
use crate::model::stats::{self, rounded};
use crate::model::time::Window;
use crate::model::usage::Usage;
use crate::sizing::rank::worth;

const LIST_LENGTH: usize = 10;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!default, extend("required" = []))]
pub struct Options {
    pub thresholds: Thresholds,
    pub prices: Option<Prices>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    pub window: Window,
    /// Worst first.
    pub namespaces: Vec<NamespaceReport>,
    pub restart_most: Vec<Pick>,
    pub free_most: Vec<Pick>,
    /// `null` unless prices are configured.
    pub currency: Option<String>,
}

/// One namespace in one window. A ratio is requests of scheduled, unfinished pods over usage, each summed over the window.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    pub window: Window,
    /// The share of the window that has data.
    pub coverage: f64,
    pub cpu_ratio: Option<f64>,
    pub memory_ratio: Option<f64>,
    pub verdict: Verdict,
    /// In a container's first five minutes. `null` where no young container had a CPU limit.
    pub young_throttled_ratio: Option<f64>,
    pub old_throttled_ratio: Option<f64>,
    pub starts: usize,
    pub startup_oom_kills: Option<usize>,
    pub steady_oom_kills: Option<usize>,
    /// The mean over containers of their typical time to Ready.
    pub ready_seconds: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceReport {
    pub cluster: Option<String>,
    pub namespace: String,
    #[serde(flatten)]
    pub figures: Figures,
    /// `null` when the window before has no data.
    pub previous: Option<Figures>,
    /// Earlier windows, oldest first.
    pub history: Vec<Figures>,
    pub advised_cpu_ratio: Option<f64>,
    pub advised_memory_ratio: Option<f64>,
    pub quota: Vec<QuotaUse>,
    /// Cores, over running pods.
    pub cpu_excess: Excess,
    /// Bytes, over running pods.
    pub memory_excess: Excess,
    /// The workloads that hold most of the excess.
    pub over_requested_by: Vec<String>,
    /// The workloads whose boots are throttled.
    pub throttled_boots: Vec<String>,
    pub monthly_saving: Option<f64>,
    /// The verdict and the trend, in sentences.
    pub summary: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct QuotaUse {
    pub name: String,
    pub field: Field,
    pub used_ratio: f64,
}

/// Requests above steady need.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Excess {
    /// The part that a boot does use.
    pub sized_for_boot: f64,
    pub plain: f64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pick {
    pub cluster: Option<String>,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub workload: String,
    pub restarts: usize,
    pub oom_kills: usize,
    pub freed_cpu_cores: f64,
    pub freed_memory_bytes: f64,
    pub monthly_saving: Option<f64>,
    pub containers: Vec<PickedContainer>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PickedContainer {
    pub container: String,
    pub current: Resources,
    pub recommended: Option<Resources>,
    /// What a startup probe must allow, where the advice lowers the CPU request.
    pub startup_probe_seconds: Option<f64>,
}

/// Figures from some other window, for the namespace with this cluster and name.
pub type Earlier = (Option<String>, String, Figures);

impl Figures {
    /// `None` when the namespace has no samples in the window.
    pub fn new(
        profile: &NamespaceProfile,
        window: Window,
        thresholds: &Thresholds,
    ) -> Option<Self> {
        let usage = total_usage(profile);
        let containers = || {
            profile
                .workloads
                .iter()
                .flat_map(|workload| &workload.containers)
        };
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
        let ready: Vec<f64> = containers()
            .filter_map(|profile| profile.startup?.ready_seconds)
            .collect();
        let [cpu_ratio, memory_ratio] =
            [0, 1].map(|index| ratio(usage.requested[index], usage.used[index]));
        (usage.covered != 0 || usage.pod_seconds > 0.0).then(|| Self {
            window,
            coverage: rounded(usage.coverage(), 2),
            cpu_ratio,
            memory_ratio,
            verdict: thresholds.judge(&usage, [cpu_ratio, memory_ratio]),
            young_throttled_ratio: usage.young.ratio(),
            old_throttled_ratio: usage.old.ratio(),
            starts: containers().map(|profile| profile.starts.len()).sum(),
            startup_oom_kills: kills(Phase::Startup),
            steady_oom_kills: kills(Phase::Steady),
            ready_seconds: stats::ratio(ready.iter().sum(), ready.len() as f64)
                .map(|seconds| rounded(seconds, 1)),
        })
    }

    pub fn worst_ratio(&self) -> Option<f64> {
        stats::max_known([self.cpu_ratio, self.memory_ratio])
    }
}

fn total_usage(profile: &NamespaceProfile) -> Usage {
    profile
        .workloads
        .iter()
        .fold(Usage::default(), |total, workload| {
            total.plus(&workload.usage)
        })
}

fn ratio(requested: f64, used: f64) -> Option<f64> {
    stats::ratio(requested, used)
        .filter(|ratio| *ratio > 0.0)
        .map(|ratio| rounded(ratio, 3))
}

pub fn report(
    profiles: &[NamespaceProfile],
    advised: &[&Advice],
    window: Window,
    earlier: &[Earlier],
    options: &Options,
) -> Report {
    let workloads = by_workload(advised.iter().copied());
    let mut by_namespace: std::collections::HashMap<_, Vec<&[&Advice]>> = Default::default();
    workloads.iter().for_each(|containers| {
        by_namespace
            .entry((&containers[0].cluster, &containers[0].namespace))
            .or_default()
            .push(containers)
    });
    let one = |profile: &NamespaceProfile| {
        namespace(
            profile,
            by_namespace.get(&(&profile.namespace.cluster, &profile.namespace.name))?,
            window,
            earlier,
            options,
        )
    };
    let mut namespaces: Vec<NamespaceReport> = profiles.iter().filter_map(one).collect();
    let rank = |report: &NamespaceReport| (report.figures.verdict, report.figures.worst_ratio());
    namespaces.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).expect("ratios are finite"));

    let top = |score: &dyn Fn(&Pick) -> f64| {
        let mut picks: Vec<Pick> = workloads
            .iter()
            .map(|containers| pick(containers, options))
            .filter(|pick| score(pick) > 0.0)
            .collect();
        picks.sort_by(|a, b| score(b).total_cmp(&score(a)));
        picks.into_iter().take(LIST_LENGTH).collect()
    };
    Report {
        schema: SCHEMA,
        window,
        namespaces,
        restart_most: top(&|pick| pick.restarts as f64),
        free_most: top(&|pick| {
            pick.monthly_saving
                .unwrap_or(worth(pick.freed_cpu_cores, pick.freed_memory_bytes))
        }),
        currency: options
            .prices
            .as_ref()
            .map(|prices| prices.currency.clone()),
    }
}

fn pick(containers: &[&Advice], options: &Options) -> Pick {
    let Advice {
        cluster,
        namespace,
        kind,
        workload,
        ..
    } = containers[0];
    let [cores, bytes] = Resource::ALL
        .map(|resource| crate::model::advice::request_totals(containers.iter().copied(), resource))
        .map(|(now, advised)| rounded(now - advised, 3));
    Pick {
        cluster: cluster.clone(),
        namespace: namespace.clone(),
        kind: kind.clone(),
        workload: workload.clone(),
        restarts: containers.iter().map(|advice| advice.restarts).sum(),
        oom_kills: containers.iter().map(|advice| advice.kills.len()).sum(),
        freed_cpu_cores: cores,
        freed_memory_bytes: bytes,
        monthly_saving: options
            .prices
            .as_ref()
            .map(|prices| rounded(prices.monthly(cores, bytes), 2)),
        containers: containers
            .iter()
            .map(|advice| PickedContainer {
                container: advice.container.clone(),
                current: advice.held(),
                recommended: advice.recommended,
                startup_probe_seconds: advice.probe_to_check(),
            })
            .collect(),
    }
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

fn namespace(
    profile: &NamespaceProfile,
    workloads: &[&[&Advice]],
    window: Window,
    earlier: &[Earlier],
    options: &Options,
) -> Option<NamespaceReport> {
    let (own, used) = (&profile.namespace, total_usage(profile).used);
    let figures = Figures::new(profile, window, &options.thresholds)?;
    // A report run a little early or late overlaps this window slightly, and still counts as earlier.
    let is_earlier = |other: &Figures| {
        other.coverage > 0.0 && other.window.end <= window.start + 0.25 * window.seconds()
    };
    let mut history: Vec<Figures> = earlier
        .iter()
        .filter(|(cluster, name, other)| {
            (cluster, name) == (&own.cluster, &own.name) && is_earlier(other)
        })
        .map(|entry| entry.2.clone())
        .collect();
    history.sort_by(|a, b| a.window.end.total_cmp(&b.window.end));
    history.dedup_by(|next, last| {
        let is_same = next.window.end - last.window.end < 0.25 * next.window.seconds();
        if is_same && next.coverage >= last.coverage {
            std::mem::swap(next, last);
        }
        is_same
    });
    let previous = history
        .last()
        .filter(|last| last.window.end >= window.start - 0.5 * window.seconds())
        .cloned();

    let pod_seconds: std::collections::HashMap<_, f64> = profile
        .workloads
        .iter()
        .map(|workload| {
            (
                (&workload.owner.kind, &workload.owner.name),
                workload.usage.pod_seconds,
            )
        })
        .collect();
    let [advised_cpu_ratio, advised_memory_ratio] = Resource::ALL.map(|resource| {
        let reserved = |containers: &&[&Advice]| {
            pod_seconds[&(&containers[0].kind, &containers[0].workload)]
                * pod_charge(containers.iter().copied(), |advice| {
                    advice.held_with_advice()[resource.request()]
                })
        };
        ratio(
            workloads.iter().map(reserved).sum(),
            used[resource as usize],
        )
    });
    let sum = |containers: &[&Advice], resource| {
        let parts = containers.iter().map(|advice| excess(advice, resource));
        parts.fold(Excess::default(), |sum, part| Excess {
            sized_for_boot: rounded(sum.sized_for_boot + part.sized_for_boot, 3),
            plain: rounded(sum.plain + part.plain, 3),
        })
    };
    let [cpu_excess, memory_excess] =
        Resource::ALL.map(|resource| sum(&workloads.concat(), resource));
    let leaders = |score: &dyn Fn(&[&Advice]) -> f64| {
        let mut scored: Vec<(f64, &String)> = workloads
            .iter()
            .map(|containers| (score(containers), &containers[0].workload))
            .filter(|entry| entry.0 > 0.0)
            .collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        scored
            .into_iter()
            .take(5)
            .map(|entry| entry.1.clone())
            .collect()
    };
    let quota = own.policy.quotas.iter().flat_map(|quota| {
        Field::ALL.into_iter().filter_map(|field| {
            Some(QuotaUse {
                name: quota.name.clone(),
                field,
                used_ratio: rounded(stats::ratio(quota.used[field]?, quota.hard[field]?)?, 3),
            })
        })
    });
    let mut report = NamespaceReport {
        cluster: own.cluster.clone(),
        namespace: own.name.clone(),
        figures,
        previous,
        history,
        advised_cpu_ratio,
        advised_memory_ratio,
        quota: quota.collect(),
        cpu_excess,
        memory_excess,
        over_requested_by: leaders(&|containers| {
            let [cores, bytes] = Resource::ALL
                .map(|resource| sum(containers, resource))
                .map(|excess| excess.sized_for_boot + excess.plain);
            worth(cores, bytes)
        }),
        throttled_boots: leaders(&|containers| {
            containers
                .iter()
                .filter(|advice| advice.measured().boot_is_throttled())
                .filter_map(|advice| advice.startup?.seconds)
                .sum()
        }),
        monthly_saving: workloads
            .iter()
            .map(|containers| pick(containers, options).monthly_saving)
            .sum::<Option<f64>>()
            .map(|saving| rounded(saving, 2)),
        summary: Vec::new(),
    };
    report.summary = verdict::summary(&report, &options.thresholds);
    Some(report)
}
