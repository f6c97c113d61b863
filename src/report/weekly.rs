//! The namespace report as tables, gauges and charts.

use super::advice::{FIELDS, change};
use super::chart::bars::{Bars, Panel};
use super::chart::{BLUE, GREY, ORANGE};
use super::document::Document;
use super::{Output, Records, or_dash, percent};
use crate::model::advice::workload_path;
use crate::model::finding::word;
use crate::model::resources::Resource;
use crate::model::stats;
use crate::model::time::{readable_duration, timestamp};
use crate::weekly::{Figures, NamespaceReport, Pick, QuotaUse, Report, Standing};

const NAMESPACES_CHARTED: usize = 15;
/// In each list at the top.
pub const LINES_SHOWN: usize = 10;
const WINDOWS_CHARTED: usize = 26;

pub const COLUMNS: [&str; 8] = [
    "Namespace",
    "Verdict",
    "CPU ratio",
    "Memory ratio",
    "Quota",
    "Throttled young/old",
    "OOM boot/steady",
    "Ready",
];

fn ratio(value: Option<f64>) -> String {
    or_dash(value, |ratio| format!("{ratio:.2}"))
}

impl NamespaceReport {
    pub fn name(&self) -> String {
        self.cluster
            .iter()
            .chain([&self.namespace])
            .cloned()
            .collect::<Vec<_>>()
            .join(":")
    }

    pub fn cells(&self) -> Cells {
        self.standing.cells(
            self.name(),
            stats::max(self.quota.iter().map(|quota| quota.used_ratio)),
        )
    }

    pub fn sentences(&self, currency: Option<&str>) -> Vec<String> {
        let used = |quota: &QuotaUse| {
            format!(
                "{} of {} in {}",
                percent(quota.used_ratio),
                quota.field.key(),
                quota.name
            )
        };
        let quotas = (!self.quota.is_empty()).then(|| {
            format!(
                "Quota used: {}.",
                Vec::from_iter(self.quota.iter().map(used)).join(", ")
            )
        });
        self.standing
            .sentences(currency)
            .into_iter()
            .chain(quotas)
            .collect()
    }
}

/// A cell for each of [`COLUMNS`], with the number that it sorts by.
pub type Cells = [(String, Option<f64>); 8];

fn freed(cores: f64, bytes: f64, saving: Option<f64>, currency: Option<&str>) -> String {
    let verb = |amount: f64| if amount < 0.0 { "adds " } else { "frees " };
    let second = if verb(bytes) == verb(cores) {
        ""
    } else {
        verb(bytes)
    };
    let (cpu, memory) = (
        Resource::Cpu.readable_total(cores.abs()),
        Resource::Memory.readable_total(bytes.abs()),
    );
    let money = saving.zip(currency).map_or_default(|(saving, currency)| {
        format!(
            ", which {} {:.2} {currency} a month",
            if saving < 0.0 { "costs" } else { "saves" },
            saving.abs()
        )
    });
    format!(
        "{}{cpu} of CPU and {second}{memory} of memory{money}",
        verb(cores)
    )
}

impl Standing {
    pub fn cells(&self, name: String, quota: Option<f64>) -> Cells {
        let now = &self.figures;
        let against = |figure: fn(&Figures) -> Option<f64>, show: fn(Option<f64>) -> String| {
            let mark = |before: &Figures| if before.is_partial() { "*" } else { "" };
            let before = self
                .previous
                .as_ref()
                .map(|before| format!(" (was {}{})", show(figure(before)), mark(before)));
            (show(figure(now)) + &before.unwrap_or_default(), figure(now))
        };
        let throttled = |share: Option<f64>| share.map_or("no limit".to_owned(), percent);
        let young = if now.starts == 0 {
            "no start".to_owned()
        } else {
            throttled(now.young_throttled_ratio)
        };
        let kills = now.startup_oom_kills.zip(now.steady_oom_kills);
        [
            (name, None),
            (word(&now.verdict), Some(f64::from(now.verdict as u8))),
            against(|figures| figures.cpu_ratio, ratio),
            against(|figures| figures.memory_ratio, ratio),
            (or_dash(quota, percent), quota),
            (
                format!("{young} / {}", throttled(now.old_throttled_ratio)),
                now.young_throttled_ratio,
            ),
            (
                kills.map_or("-".to_owned(), |(boot, steady)| {
                    format!("{boot} / {steady}")
                }),
                kills.map(|(boot, steady)| (boot + steady) as f64),
            ),
            (
                or_dash(now.ready_seconds, readable_duration),
                now.ready_seconds,
            ),
        ]
    }

    pub fn sentences(&self, currency: Option<&str>) -> Vec<String> {
        let advised = self
            .advised_cpu_ratio
            .or(self.advised_memory_ratio)
            .map(|_| {
                format!(
                    "The advice {}. The ratios would be {} for CPU and {} for memory.",
                    freed(
                        self.freed_cpu_cores,
                        self.freed_memory_bytes,
                        self.monthly_saving,
                        currency
                    ),
                    ratio(self.advised_cpu_ratio),
                    ratio(self.advised_memory_ratio)
                )
            });
        let series = |figure: fn(&Figures) -> Option<f64>| {
            self.history
                .iter()
                .chain([&self.figures])
                .map(|figures| ratio(figure(figures)))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let trend = self
            .history
            .first()
            .filter(|first| {
                self.history.len() > 1 || self.previous.is_none() && first.coverage > 0.0
            })
            .map(|first| {
                format!(
                    "Since {}, the CPU ratio went {} and the memory ratio {}.",
                    &timestamp(first.window.start)[..10],
                    series(|figures| figures.cpu_ratio),
                    series(|figures| figures.memory_ratio)
                )
            });
        self.summary
            .iter()
            .cloned()
            .chain(trend)
            .chain(advised)
            .collect()
    }

    pub fn trend_chart(&self, name: &str, threshold: f64) -> Option<Bars> {
        let windows: Vec<&Figures> = self
            .history
            .iter()
            .rev()
            .take(WINDOWS_CHARTED)
            .rev()
            .chain([&self.figures])
            .collect();
        let panel = |caption, figure: fn(&Figures) -> Option<f64>| Panel {
            caption,
            values: windows
                .iter()
                .map(|figures| vec![figure(figures)])
                .collect(),
        };
        (windows.len() > 1).then(|| Bars {
            title: format!("{name}: requests ÷ usage over time"),
            categories: windows
                .iter()
                .map(|figures| {
                    timestamp(figures.window.end)[..16].replace('T', " ")
                        + if figures.is_partial() { "*" } else { "" }
                })
                .collect(),
            series: vec![("", BLUE)],
            panels: vec![
                panel("CPU, times usage", |figures| figures.cpu_ratio),
                panel("memory, times usage", |figures| figures.memory_ratio),
            ],
            threshold: Some((threshold, "over-requested")),
        })
    }
}

impl Pick {
    pub fn path(&self) -> String {
        workload_path(self.cluster.as_deref(), &self.namespace, &self.workload)
    }

    /// A line for each container whose values would change.
    pub fn advice(&self) -> Vec<String> {
        let lines = self.containers.iter().filter_map(|own| {
            let advised = own.recommended?;
            let changes = FIELDS
                .into_iter()
                .filter(|field| advised[*field] != own.current[*field])
                .map(|field| {
                    format!(
                        "{} {}",
                        field.title(),
                        change(field, own.current[field], advised[field])
                    )
                })
                .chain(
                    own.startup_probe_seconds
                        .map(|seconds| format!("startup probe {seconds}s")),
                );
            let name = if self.containers.len() > 1 {
                format!("{}: ", own.container)
            } else {
                String::new()
            };
            (advised != own.current).then(|| name + &changes.collect::<Vec<_>>().join(", "))
        });
        lines.collect()
    }

    pub fn restarts_cell(&self) -> String {
        format!("{} ({} OOM)", self.restarts, self.oom_kills)
    }

    pub fn freed_cell(&self, currency: Option<&str>) -> String {
        freed(
            self.freed_cpu_cores,
            self.freed_memory_bytes,
            self.monthly_saving,
            currency,
        )
    }
}

impl Output for Report {
    fn document(&self) -> Document {
        let (mut document, currency) = (
            self.digest(&format!("In all, {}", self.window), LINES_SHOWN),
            self.currency.as_deref(),
        );
        document.heading("Requests ÷ usage");
        let mut team_columns = COLUMNS;
        team_columns[0] = "Team";
        document.table(
            team_columns,
            self.teams.iter().map(|own| {
                own.standing
                    .cells(own.team.clone(), None)
                    .map(|cell| cell.0)
            }),
        );
        document.table(
            COLUMNS,
            self.namespaces
                .iter()
                .map(|namespace| namespace.cells().map(|cell| cell.0)),
        );
        self.legend()
            .into_iter()
            .for_each(|text| document.text(text));
        for namespace in &self.namespaces {
            document.section(
                format!(
                    "{}: {}",
                    namespace.name(),
                    word(&namespace.standing.figures.verdict)
                ),
                namespace.sentences(currency),
            );
        }
        for (title, column, picks) in self.lists() {
            document.heading(title);
            document.table(
                ["Workload", column, "Advice"],
                picks
                    .iter()
                    .map(|(pick, figure)| [pick.path(), figure.clone(), pick.advice().join("\n")]),
            );
        }
        document
    }

    fn records(&self) -> Records {
        let figures = "verdict coverage cpu_ratio memory_ratio young_throttled_ratio old_throttled_ratio startup_oom_kills steady_oom_kills ready_seconds";
        let previous: Vec<String> = figures
            .split(' ')
            .map(|name| format!("previous.{name}"))
            .collect();
        let others = "advised_cpu_ratio advised_memory_ratio cpu_excess.sized_for_boot cpu_excess.plain memory_excess.sized_for_boot memory_excess.plain monthly_saving over_requested_by throttled_boots";
        Records::of(
            &self.namespaces,
            &format!(
                "cluster namespace {figures} {others} {}",
                previous.join(" ")
            ),
        )
    }
}

/// A title, the name of its figure, and the workloads with that figure.
pub type List<'a> = (&'static str, &'static str, Vec<(&'a Pick, String)>);

impl Report {
    pub fn legend(&self) -> Option<&'static str> {
        self.namespaces
            .iter()
            .filter_map(|namespace| namespace.standing.previous.as_ref())
            .any(Figures::is_partial)
            .then_some("* Only part of the window before has data.")
    }

    pub fn lists(&self) -> impl Iterator<Item = List<'_>> {
        let restarting = self
            .restart_most
            .iter()
            .map(|pick| (pick, pick.restarts_cell()))
            .collect();
        let freeing = self
            .free_most
            .iter()
            .map(|pick| (pick, pick.freed_cell(self.currency.as_deref())))
            .collect();
        [
            ("Restart most", "Restarts", restarting),
            ("Free most", "Effect", freeing),
        ]
        .into_iter()
        .filter(|list: &List| !list.2.is_empty())
    }

    pub fn chart(&self, threshold: f64) -> Bars {
        let shown = &self.namespaces[..self.namespaces.len().min(NAMESPACES_CHARTED)];
        let has_previous = shown
            .iter()
            .any(|namespace| namespace.standing.previous.is_some());
        let skipped = usize::from(!has_previous);
        let panel = |caption,
                     figure: fn(&Figures) -> Option<f64>,
                     advised: fn(&NamespaceReport) -> Option<f64>| {
            let row = |namespace: &NamespaceReport| {
                [
                    namespace.standing.previous.as_ref().and_then(figure),
                    figure(&namespace.standing.figures),
                    advised(namespace),
                ][skipped..]
                    .to_vec()
            };
            Panel {
                caption,
                values: shown.iter().map(row).collect(),
            }
        };
        Bars {
            title: format!(
                "Requests ÷ usage{}",
                if shown.len() < self.namespaces.len() {
                    ", the worst namespaces"
                } else {
                    ""
                }
            ),
            categories: shown.iter().map(NamespaceReport::name).collect(),
            series: [
                ("window before", GREY),
                ("this window", BLUE),
                ("with the advice", ORANGE),
            ][skipped..]
                .to_vec(),
            panels: vec![
                panel(
                    "CPU, times usage",
                    |figures| figures.cpu_ratio,
                    |own| own.standing.advised_cpu_ratio,
                ),
                panel(
                    "memory, times usage",
                    |figures| figures.memory_ratio,
                    |own| own.standing.advised_memory_ratio,
                ),
            ],
            threshold: Some((threshold, "over-requested")),
        }
    }
}
