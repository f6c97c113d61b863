//! A backtest as tables and a chart.

use super::chart::bars::{Bars, Panel};
use super::chart::{BLUE, GREY};
use super::document::Document;
use super::{Output, Records};
use crate::backtest::{Backtest, Score, WorkloadScores};
use crate::model::finding::count;
use crate::model::time::{DAY, readable_duration};

/// The others are in the JSON and the CSV.
const WORKLOADS_SHOWN: usize = 25;

fn name(score: &Score) -> String {
    let note = if score.advised == 0 {
        " (no advice)"
    } else if score.emulated {
        " (emulated)"
    } else {
        ""
    };
    format!("{}{note}", score.name)
}

fn hours(value: f64) -> String {
    format!("{value:.*}", if value >= 100.0 { 0 } else { 2 })
}

fn throttled(score: &Score) -> String {
    score
        .throttled_starts
        .map_or("no start".to_owned(), |starts| starts.to_string())
}

impl Output for Backtest {
    fn document(&self) -> Document {
        let mut document = Document::default();
        document.text(format!(
            "Advice from {}, replayed against {} with {}.",
            self.advice_window,
            self.replay_window,
            count(self.starts, "start")
        ));
        document.text(self.verdict());
        let row = |score: &Score| {
            [
                name(score),
                score.advised.to_string(),
                score.oom_kills.to_string(),
                score.oom_kills_at_most.to_string(),
                throttled(score),
                score
                    .boots_past_budget
                    .map_or("no start".to_owned(), |boots| boots.to_string()),
                super::or_dash(
                    crate::model::stats::ratio(
                        score.hours_above_cpu_request,
                        score.container_hours,
                    ),
                    super::percent,
                ),
                hours(score.cpu_request_core_hours),
                hours(score.memory_request_gib_hours),
            ]
        };
        document.table(
            [
                "Strategy",
                "Advised",
                "OOM kills",
                "At most",
                "Throttled",
                "Late boots",
                "Over CPU",
                "Core-hours",
                "GiB-hours",
            ],
            self.strategies.iter().map(row),
        );

        document.heading("By workload, as current / bootfit / krr / vpa");
        let row = |scores: &WorkloadScores| {
            let each = |show: &dyn Fn(&Score) -> String| {
                scores
                    .strategies
                    .iter()
                    .map(show)
                    .collect::<Vec<_>>()
                    .join(" / ")
            };
            let throttled = if scores.strategies[0].throttled_starts.is_some() {
                each(&throttled)
            } else {
                "no start".to_owned()
            };
            let path = crate::model::advice::workload_path(
                scores.cluster.as_deref(),
                &scores.namespace,
                &scores.workload,
            );
            [
                path,
                each(&|score| score.oom_kills.to_string()),
                throttled,
                each(&|score| hours(score.cpu_request_core_hours)),
                each(&|score| hours(score.memory_request_gib_hours)),
            ]
        };
        document.table(
            [
                "Workload",
                "OOM kills",
                "Throttled starts",
                "Core-hours",
                "GiB-hours",
            ],
            self.workloads.iter().take(WORKLOADS_SHOWN).map(row),
        );
        if self.workloads.len() > WORKLOADS_SHOWN {
            document.text(format!(
                "The {WORKLOADS_SHOWN} with most at stake, of {}; JSON and CSV have them all.",
                self.workloads.len()
            ));
        }
        let left_out = (self.new_containers > 0).then(|| {
            format!(
                "{} ran only in the replay, with no advice to test.",
                count(self.new_containers, "container")
            )
        });
        document.section(
            "What a replay cannot know",
            self.limits.iter().cloned().chain(left_out),
        );
        document
    }

    fn records(&self) -> Records {
        let totals = self.strategies.iter().map(|score| serde_json::json!(score));
        let each = self.workloads.iter().flat_map(|scores| {
            scores.strategies.iter().map(|score| {
                let mut row = serde_json::json!(score);
                json_patch::merge(&mut row, &serde_json::json!({"cluster": scores.cluster, "namespace": scores.namespace, "kind": scores.kind, "workload": scores.workload}));
                row
            })
        });
        Records::of(
            &totals.chain(each).collect::<Vec<_>>(),
            "cluster namespace kind workload name oom_kills oom_kills_at_most throttled_starts cpu_request_core_hours memory_request_gib_hours boots_past_budget hours_above_cpu_request container_hours",
        )
    }
}

fn kills(score: &Score) -> String {
    if score.oom_kills_at_most > score.oom_kills {
        format!(
            "{} to {} OOM kills",
            score.oom_kills, score.oom_kills_at_most
        )
    } else {
        count(score.oom_kills, "OOM kill")
    }
}

impl Backtest {
    /// How far the advice can be trusted.
    fn verdict(&self) -> String {
        let [current, own, ..] = &self.strategies[..] else {
            return String::new();
        };
        if own.advised == 0 {
            return "There was no advice to test, so this says nothing of it.".to_owned();
        }
        let judgement = if own.oom_kills > current.oom_kills {
            "so do not apply it without reading the workloads below"
        } else if own.oom_kills_at_most > current.oom_kills_at_most {
            "so it may add kills: read the workloads below first"
        } else if own.oom_kills_at_most >= current.oom_kills && current.oom_kills > 0 {
            "so it adds none, and is not shown to cure any"
        } else if current.oom_kills > 0 {
            "so it cures some even at worst"
        } else {
            "so it adds none"
        };
        let late = own
            .boots_past_budget
            .filter(|boots| *boots > 0)
            .map_or_default(|boots| {
                format!(
                    " On a busy node, {} would have passed the budget.",
                    count(boots, "boot")
                )
            });
        let replayed = self.replay_window.seconds();
        let short = if replayed < DAY {
            format!(
                " The replay is only {} long, and misses the day's peak.",
                readable_duration(replayed)
            )
        } else {
            String::new()
        };
        format!(
            "The advice would have met {}, against {} with today's values, {judgement}.{late}{short}",
            kills(own),
            kills(current)
        )
    }

    pub fn charts(&self) -> [(&'static str, Bars); 3] {
        let panel = |caption, value: fn(&Score) -> Option<f64>| Panel {
            caption,
            values: self
                .strategies
                .iter()
                .map(|score| vec![value(score)])
                .collect(),
        };
        let range = |score: &Score| {
            vec![
                Some(score.oom_kills as f64),
                Some(score.oom_kills_at_most as f64),
            ]
        };
        let kills = Panel {
            caption: "OOM kills",
            values: self.strategies.iter().map(range).collect(),
        };
        let bars = |title: &str, panels| Bars {
            title: title.to_owned(),
            categories: self.strategies.iter().map(name).collect(),
            series: vec![("", BLUE)],
            panels,
            threshold: None,
        };
        [
            (
                "backtest-harm",
                Bars {
                    series: vec![("at least", BLUE), ("at most", GREY)],
                    ..bars("What would have been killed", vec![kills])
                },
            ),
            (
                "backtest-boots",
                bars(
                    "What would have booted slowly",
                    vec![
                        panel("boots past their budget", |score| {
                            score.boots_past_budget.map(|boots| boots as f64)
                        }),
                        panel("throttled starts", |score| {
                            score.throttled_starts.map(|starts| starts as f64)
                        }),
                    ],
                ),
            ),
            (
                "backtest-cost",
                bars(
                    "What would have been reserved",
                    vec![
                        panel("CPU, core-hours", |score| {
                            Some(score.cpu_request_core_hours)
                        }),
                        panel("memory, GiB-hours", |score| {
                            Some(score.memory_request_gib_hours)
                        }),
                    ],
                ),
            ),
        ]
    }
}
