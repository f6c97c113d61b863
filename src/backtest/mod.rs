//! Replays later history against advice made from earlier history.

pub mod peers;

use crate::model::kind::WorkloadKind;
use crate::model::usage::Moment;
use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::advice::{Advice, SCHEMA};
use crate::model::measured::{BOOT_THROTTLED, NOTICEABLE_SECONDS};
use crate::model::profile::{NamespaceProfile, Phase, Profile, WorkloadProfile};
use crate::model::quantity::GI;
use crate::model::resources::{Resource, Resources, pod_total};
use crate::model::stats::rounded;
use crate::model::time::{HOUR, Window};

const NAMES: [&str; 4] = ["current", "bootfit", "krr", "vpa"];
const LIMITS: [&str; 4] = [
    "krr and vpa are emulations of those tools' defaults, written from their descriptions. Where one gives no advice, the current values stand in.",
    "A kill or a CPU limit cuts demand off. Such a kill or throttled start counts against any limit no higher than the one in force; a higher one may or may not have been enough.",
    "Peaks between samples are not seen. The upper figure for kills counts every recorded kill, and goes by the high-water mark, which has those peaks but also page cache.",
    "A leak's kills count against every strategy.",
];

#[derive(Debug, Serialize, JsonSchema)]
pub struct Backtest {
    pub schema: u32,
    /// The advice comes from this alone.
    pub advice_window: Window,
    pub replay_window: Window,
    /// Starts in the replay. With none, nothing is known about boots.
    pub starts: usize,
    /// Containers that ran only in the replay, and so are left out.
    pub new_containers: usize,
    pub strategies: Vec<Score>,
    pub workloads: Vec<WorkloadScores>,
    /// What a replay cannot know.
    pub limits: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Score {
    pub name: &'static str,
    pub emulated: bool,
    /// Containers that it advised on.
    pub advised: usize,
    pub oom_kills: usize,
    /// With every recorded kill, and judged by the high-water mark too.
    pub oom_kills_at_most: usize,
    /// `null` when there was no start to throttle.
    pub throttled_starts: Option<usize>,
    /// Starts that a lowered request would push past their budget on a busy node.
    pub boots_past_budget: Option<usize>,
    /// The hours in which a container used more CPU than its request, and the hours that were measured.
    pub hours_above_cpu_request: f64,
    pub container_hours: f64,
    pub cpu_request_core_hours: f64,
    pub memory_request_gib_hours: f64,
    /// Over the pods that ran at the split.
    pub cpu_request_cores: f64,
    pub memory_request_bytes: f64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct WorkloadScores {
    pub cluster: Option<String>,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub workload: String,
    pub strategies: Vec<Score>,
}

/// One container's advice from each strategy, and what came after.
pub struct Contest<'a> {
    pub advice: &'a Advice,
    /// KRR's, then the VPA's.
    pub peers: [Option<Resources>; 2],
    pub boot_budget: f64,
    pub later_cpu: Option<&'a CpuTime>,
}

/// How long a container's pods used each amount of CPU.
pub struct CpuTime(Vec<(u32, f32)>);

impl CpuTime {
    pub fn of(moments: &[Moment]) -> Self {
        let mut seconds: HashMap<u32, f32> = HashMap::new();
        for (moment, cores) in moments
            .iter()
            .filter_map(|moment| Some((moment, moment.cpu?)))
        {
            *seconds.entry((cores * 1000.0).round() as u32).or_default() += moment.seconds as f32;
        }
        let mut by_millicores = Vec::from_iter(seconds);
        by_millicores.sort_by_key(|own| own.0);
        Self(by_millicores)
    }

    fn hours_above(&self, cores: f64) -> f64 {
        let above = self
            .0
            .iter()
            .filter(|(millicores, _)| f64::from(*millicores) / 1000.0 > cores);
        above.map(|(_, seconds)| f64::from(*seconds)).sum::<f64>() / HOUR
    }
}

pub fn replay(contests: &[Contest], later: &[NamespaceProfile], windows: [Window; 2]) -> Backtest {
    let by_name: HashMap<_, &Contest> = contests
        .iter()
        .map(|contest| {
            (
                (
                    contest.advice.workload_key(),
                    contest.advice.container.as_str(),
                ),
                contest,
            )
        })
        .collect();
    let (mut workloads, mut starts, mut new_containers) = (Vec::new(), 0, 0);
    for (namespace, workload) in later.iter().flat_map(|profile| {
        profile
            .workloads
            .iter()
            .map(|workload| (&profile.namespace, workload))
    }) {
        let key = (
            namespace.cluster.as_deref(),
            namespace.name.as_str(),
            workload.owner.name.as_str(),
            workload.owner.kind.as_str(),
        );
        let known: Vec<(&Profile, &Contest)> = workload
            .containers
            .iter()
            .filter_map(|profile| Some((profile, *by_name.get(&(key, profile.name.as_str()))?)))
            .collect();
        new_containers += workload.containers.len() - known.len();
        starts += known
            .iter()
            .map(|(profile, _)| profile.starts.len())
            .sum::<usize>();
        if !known.is_empty() {
            let strategies = (0..NAMES.len())
                .map(|strategy| score(strategy, workload, &known))
                .collect();
            workloads.push(WorkloadScores {
                cluster: namespace.cluster.clone(),
                namespace: namespace.name.clone(),
                kind: workload.owner.kind.clone(),
                workload: workload.owner.name.clone(),
                strategies,
            });
        }
    }
    let stake = |scores: &WorkloadScores| {
        (
            scores.strategies.iter().map(|score| score.oom_kills).max(),
            scores.strategies[0].memory_request_gib_hours
                - scores.strategies[1].memory_request_gib_hours,
        )
    };
    workloads.sort_by(|a, b| stake(b).partial_cmp(&stake(a)).expect("sums are finite"));
    let total = |strategy: usize| {
        workloads
            .iter()
            .fold(Score::named(strategy), |total, scores| {
                total.plus(&scores.strategies[strategy])
            })
    };
    let no_start = (starts == 0).then(|| "No container started in the replay, so it says nothing about boots: kills at boot and throttled starts are untested.".to_owned());
    let limits = no_start
        .into_iter()
        .chain(LIMITS.map(str::to_owned))
        .collect();
    Backtest {
        schema: SCHEMA,
        advice_window: windows[0],
        replay_window: windows[1],
        starts,
        new_containers,
        strategies: (0..NAMES.len()).map(total).collect(),
        workloads,
        limits,
    }
}

impl Score {
    fn named(strategy: usize) -> Self {
        Self {
            name: NAMES[strategy],
            emulated: strategy >= 2,
            ..Self::default()
        }
    }

    fn plus(self, other: &Self) -> Self {
        Self {
            advised: self.advised + other.advised,
            oom_kills: self.oom_kills + other.oom_kills,
            oom_kills_at_most: self.oom_kills_at_most + other.oom_kills_at_most,
            throttled_starts: self
                .throttled_starts
                .into_iter()
                .chain(other.throttled_starts)
                .reduce(|a, b| a + b),
            boots_past_budget: self
                .boots_past_budget
                .into_iter()
                .chain(other.boots_past_budget)
                .reduce(|a, b| a + b),
            hours_above_cpu_request: rounded(
                self.hours_above_cpu_request + other.hours_above_cpu_request,
                4,
            ),
            container_hours: rounded(self.container_hours + other.container_hours, 4),
            cpu_request_core_hours: rounded(
                self.cpu_request_core_hours + other.cpu_request_core_hours,
                4,
            ),
            memory_request_gib_hours: rounded(
                self.memory_request_gib_hours + other.memory_request_gib_hours,
                4,
            ),
            cpu_request_cores: rounded(self.cpu_request_cores + other.cpu_request_cores, 3),
            memory_request_bytes: (self.memory_request_bytes + other.memory_request_bytes).round(),
            ..self
        }
    }
}

fn score(
    strategy: usize,
    workload: &WorkloadProfile,
    containers: &[(&Profile, &Contest)],
) -> Score {
    let (mut total, mut pod) = (Score::named(strategy), Vec::new());
    for (later, contest) in containers {
        let Contest {
            advice,
            peers,
            later_cpu,
            ..
        } = contest;
        let advised = [Some(advice.current), advice.recommended, peers[0], peers[1]][strategy];
        let resources = advised.unwrap_or(advice.current);
        let leaks = later.leak.or(advice.leak).is_some();
        let kills = |at_most| kills(later, resources.memory_limit_bytes, leaks, at_most);
        let throttled_starts =
            (!later.starts.is_empty()).then(|| throttled_starts(later, resources.cpu_limit_cores));
        total = total.plus(&Score {
            advised: advised.is_some().into(),
            oom_kills: kills(false),
            oom_kills_at_most: kills(true),
            throttled_starts,
            boots_past_budget: (!later.starts.is_empty())
                .then(|| boots_past_budget(later, contest, resources.cpu_request_cores)),
            hours_above_cpu_request: later_cpu.map_or(0.0, |time| {
                time.hours_above(resources.cpu_request_cores.unwrap_or(0.0))
            }),
            container_hours: later_cpu.map_or(0.0, |time| time.hours_above(-1.0)),
            ..Score::default()
        });
        // A pod that is shrunk after its boot holds the smaller size.
        pod.push((
            advice.role,
            if advised.is_none() || strategy == 0 {
                advice.held()
            } else {
                resources
            },
        ));
    }
    pod.sort_by_key(|container| container.0);
    let [cores, bytes] = Resource::ALL.map(|resource| {
        pod_total(
            pod.iter()
                .map(|(role, resources)| (*role, resources[resource.request()])),
        )
    });
    let (hours, replicas) = (
        workload.usage.pod_seconds / HOUR,
        f64::from(containers[0].1.advice.replicas),
    );
    total.plus(&Score {
        cpu_request_core_hours: cores * hours,
        memory_request_gib_hours: bytes / GI * hours,
        cpu_request_cores: cores * replicas,
        memory_request_bytes: bytes * replicas,
        ..Score::default()
    })
}

fn kills(later: &Profile, limit: Option<f64>, leaks: bool, at_most: bool) -> usize {
    let is_no_higher = |in_force: Option<f64>| {
        limit.is_some_and(|limit| in_force.is_none_or(|in_force| limit <= in_force))
            || limit == in_force
    };
    let recorded = later
        .kills
        .iter()
        .filter(|kill| {
            at_most
                || (leaks && kill.phase == Phase::Steady)
                || is_no_higher(kill.memory_limit_bytes)
        })
        .count();
    let peak = |life: &crate::model::profile::LifePeak| {
        if at_most {
            life.sampled.max(life.high_water.unwrap_or(0.0))
        } else {
            life.sampled
        }
    };
    recorded
        + later
            .unkilled_peaks
            .iter()
            .filter(|life| limit.is_some_and(|limit| peak(life) > limit))
            .count()
}

fn throttled_starts(later: &Profile, limit: Option<f64>) -> usize {
    let Some(limit) = limit else { return 0 };
    let is_throttled = |start: &&crate::model::profile::Start| {
        (start.throttled_ratio >= Some(BOOT_THROTTLED) && start.cpu_limit_cores >= Some(limit))
            || (start.cpu_peak_cores > Some(limit) && start.cpu_limit_cores != Some(limit))
    };
    later
        .starts
        .iter()
        .filter(is_throttled)
        .filter(|start| start.cpu_seconds >= Some(NOTICEABLE_SECONDS * limit))
        .count()
}

fn boots_past_budget(later: &Profile, contest: &Contest, request: Option<f64>) -> usize {
    let Some(request) =
        request.filter(|_| !later.one_phase && request < contest.advice.current.cpu_request_cores)
    else {
        return 0;
    };
    let is_late = |work: &f64| work / request > contest.boot_budget;
    later
        .finished_starts()
        .filter_map(|start| start.cpu_seconds)
        .filter(is_late)
        .count()
}
