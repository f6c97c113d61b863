//! Simulated containers, written as tables and run through the real profiler and recommender.
//!
//! A life is a list of `(until age in seconds, cores, Mi)`, sampled every 15 s.

use bootfit::model::advice::Advice;
use bootfit::model::inventory::*;
use bootfit::model::policy::Policy;
use bootfit::model::profile::NamespaceProfile;
use bootfit::model::quantity;
use bootfit::model::resources::{Resources, Role};
use bootfit::model::settings::Settings;
use bootfit::model::shard::{Row, Rows, Shard};
use bootfit::model::survey::Survey;
use bootfit::model::time::Window;
use bootfit::source::snapshot::Writer;

use super::MI;

const EPOCH: f64 = 1_800_000_000.0;
const SCRAPE: f64 = 15.0;

/// `"100m 500m 256Mi 1Gi"`: CPU request and limit, then memory request and limit; `-` is unset.
pub fn resources(text: &str) -> Resources {
    let values: Vec<Option<f64>> = text
        .split_whitespace()
        .map(|word| (word != "-").then(|| quantity::parse(word).unwrap()))
        .collect();
    Resources {
        cpu_request_cores: values[0],
        cpu_limit_cores: values[1],
        memory_request_bytes: values[2],
        memory_limit_bytes: values[3],
    }
}

#[derive(Clone)]
pub struct Run {
    /// Seconds after the window's start; negative for a start before it.
    pub at: f64,
    pub shape: Vec<(f64, f64, f64)>,
    pub ready: Option<f64>,
    pub exit: Option<ExitReason>,
    pub image: &'static str,
    /// What the high-water mark shows above the samples, in Mi; `None` when there is no mark.
    pub hidden_peak: Option<f64>,
    /// Sets further columns of each row.
    pub decorate: fn(&mut Row),
}

pub fn run(at: f64, shape: &[(f64, f64, f64)]) -> Run {
    Run {
        at,
        shape: shape.to_vec(),
        ready: Some(1.0),
        exit: None,
        image: "app:1",
        hidden_peak: Some(0.0),
        decorate: |_| {},
    }
}

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    pub kind: &'static str,
    pub spec: Resources,
    /// A run that follows an exit is a restart in the same pod; any other is a new pod.
    pub runs: Vec<Run>,
    pub hpa_targets: Vec<HpaTarget>,
}

pub fn scenario(spec: &str, runs: impl IntoIterator<Item = Run>) -> Scenario {
    Scenario {
        name: "app".into(),
        kind: "Deployment",
        spec: resources(spec),
        runs: runs.into_iter().collect(),
        hpa_targets: Vec::new(),
    }
}

impl Run {
    fn length(&self) -> f64 {
        self.shape.last().unwrap().0
    }

    fn push_rows(&self, life: u32, cpu_limit: Option<f64>, rows: &mut Rows) {
        let mut peak = self.hidden_peak;
        for age in (1..=(self.length() / SCRAPE) as u32).map(|scrape| f64::from(scrape) * SCRAPE) {
            let at = |age: f64| self.shape.iter().find(|stretch| age <= stretch.0).unwrap();
            let seconds = || (0..SCRAPE as u32).map(|back| at(age - f64::from(back)));
            peak = peak.map(|peak| seconds().map(|stretch| stretch.2).fold(peak, f64::max));
            let memory = Some(at(age).2 * MI);
            let mut row = Row {
                life,
                time: EPOCH + self.at + age,
                seconds: SCRAPE,
                raw: true,
                memory,
                memory_max: memory,
                ..Row::default()
            };
            row.cpu = Some(seconds().map(|stretch| stretch.1).sum::<f64>() / SCRAPE);
            row.high_water = peak.map(|peak| peak * MI);
            row.periods = cpu_limit.map(|_| 10.0 * SCRAPE);
            row.throttled = cpu_limit
                .map(|limit| 10.0 * seconds().filter(|stretch| stretch.1 >= limit).count() as f64);
            (self.decorate)(&mut row);
            if row.time > EPOCH {
                rows.push(row);
            }
        }
    }
}

impl Scenario {
    pub fn advice(&self) -> Advice {
        advise(
            std::slice::from_ref(self),
            Policy::default(),
            &Settings::default(),
        )
        .remove(0)
    }

    /// With limits that come down as far as the peak allows.
    pub fn tight_advice(&self) -> Advice {
        let mut settings = Settings::default();
        (settings.sizing.tighten_limits, settings.sizing.usable_share) = (true, Some(1.0));
        advise(std::slice::from_ref(self), Policy::default(), &settings).remove(0)
    }

    fn workload(&self, rows: &mut Rows, next_life: &mut u32, end: f64) -> Workload {
        let mut pods: Vec<Pod> = Vec::new();
        for (index, run) in self.runs.iter().enumerate() {
            let (start, stop) = (EPOCH + run.at, EPOCH + run.at + run.length());
            let restarted =
                index > 0 && self.runs[index - 1].exit.is_some() && self.kind != "CronJob";
            if !restarted {
                let container = Container {
                    name: "main".into(),
                    role: Role::App,
                    specs: vec![(start, self.spec)],
                    status_known: true,
                    ..Container::default()
                };
                let active = Window::new(start.max(EPOCH), stop);
                pods.push(Pod {
                    name: format!("{}-{index}", self.name),
                    node: Some("node".into()),
                    scheduled: true,
                    created: start,
                    active,
                    containers: vec![container],
                    ..Pod::default()
                });
            }
            let pod = pods.last_mut().unwrap();
            pod.active.end = if run.exit.is_some() && index + 1 == self.runs.len() {
                end
            } else {
                stop
            };
            pod.containers[0].lives.push(Life {
                id: *next_life,
                image: Some(run.image.into()),
                start: Some(start),
                restarted,
                seen: Window::new(start.max(EPOCH), stop),
                readiness: run.ready.map_or(Readiness::Never, |age| {
                    Readiness::Within(Window::new(start + age, start + age))
                }),
                exit: run.exit.map(|reason| Exit {
                    time: stop,
                    reason,
                    code: None,
                }),
                ..Life::default()
            });
            run.push_rows(*next_life, self.spec.cpu_limit_cores, rows);
            *next_life += 1;
        }
        let owner = Owner {
            kind: self.kind.into(),
            name: self.name.clone(),
            guessed: false,
        };
        Workload {
            owner,
            pods,
            hpa_targets: self.hpa_targets.clone(),
            ..Workload::default()
        }
    }
}

pub fn shard(scenarios: &[Scenario], policy: Policy) -> Shard {
    let end = EPOCH
        + scenarios
            .iter()
            .flat_map(|scenario| &scenario.runs)
            .map(|run| run.at + run.length())
            .fold(0.0, f64::max);
    let (mut rows, mut next_life) = (Rows::default(), 0);
    let workloads = scenarios
        .iter()
        .map(|scenario| scenario.workload(&mut rows, &mut next_life, end))
        .collect();
    Shard {
        namespace: Namespace {
            name: "test".into(),
            policy,
            ..Namespace::default()
        },
        window: Window::new(EPOCH, end),
        workloads,
        rows: rows.finish().unwrap(),
    }
}

pub fn advise(scenarios: &[Scenario], policy: Policy, settings: &Settings) -> Vec<Advice> {
    advise_on(shard(scenarios, policy), settings)
}

pub fn advise_on(shard: Shard, settings: &Settings) -> Vec<Advice> {
    let workloads = bootfit::profile::profile(&shard, settings, false).unwrap();
    bootfit::sizing::advise(
        &NamespaceProfile {
            namespace: shard.namespace,
            workloads,
        },
        settings,
    )
}

/// A folder that holds the shard as the snapshot `data`.
pub fn saved(shard: Shard) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let file = std::fs::File::create(folder.path().join("data")).unwrap();
    let mut writer = Writer::new(
        file,
        Survey {
            window: shard.window,
            ..Survey::default()
        },
    );
    writer.add(shard).unwrap();
    writer.finish().unwrap();
    folder
}
