//! What `capacity` found, as text and as charts.

use super::chart::bars::{Bars, Panel};
use super::chart::{BLUE, GREEN, GREY, ORANGE};
use super::document::Document;
use super::{Output, Records, or_dash};
use crate::capacity::{Capacity, Loss, PoolPlan, Risk};
use crate::model::finding::{count, word};
use crate::model::time::readable_duration;

const ROWS_CHARTED: usize = 12;
const RISKS_SHOWN: usize = 25;

fn title(pool: &PoolPlan) -> String {
    pool.cluster.as_ref().map_or(pool.name.clone(), |cluster| {
        format!("{cluster}: {}", pool.name)
    })
}

fn risks<'a>(all: impl IntoIterator<Item = &'a Risk>) -> Vec<String> {
    let line = |risk: &Risk| {
        format!(
            "{}/{} ({}): {}. To cure it, {}.",
            risk.namespace,
            risk.workload,
            count(risk.pods, "pod"),
            risk.reason,
            risk.next_step
        )
    };
    super::document::at_most(RISKS_SHOWN, all.into_iter().map(line))
}

fn recovery(loss: &Loss) -> String {
    let at_risk = (!loss.at_risk.is_empty()).then(|| format!(", {} at risk", loss.at_risk.len()));
    or_dash(loss.recovery_seconds, readable_duration) + &at_risk.unwrap_or_default()
}

impl Capacity {
    fn headline(&self) -> String {
        let total = |of: fn(&PoolPlan) -> usize| self.pools.iter().map(of).sum::<usize>();
        let (nodes, needed) = (total(|pool| pool.nodes), total(|pool| pool.nodes_needed));
        let saving: Option<f64> = self.pools.iter().map(|pool| pool.monthly_saving).sum();
        let money = saving
            .filter(|amount| *amount != 0.0)
            .map_or_default(|amount| {
                let currency = self
                    .currency
                    .as_ref()
                    .map_or_default(|name| format!(" {name}"));
                format!(
                    " That {} {:.0}{currency} a month.",
                    if amount > 0.0 { "saves" } else { "costs" },
                    amount.abs()
                )
            });
        let recovery = self.node_loss.recovery_seconds.map_or_default(|seconds| {
            format!(
                " A lost node's pods would all have booted after {}.",
                readable_duration(seconds)
            )
        });
        format!(
            "With the advice, and room to lose a node in each pool, the pods need {}. Today they have {nodes}.{money}{recovery}",
            count(needed, "node")
        )
    }

    /// Each with its file's name.
    pub fn charts(&self) -> Vec<(String, Bars)> {
        let counts = |pool: &PoolPlan| {
            [
                pool.nodes,
                pool.nodes_needed_today,
                pool.nodes_needed,
                pool.nodes_needed_two_phase,
            ]
            .map(|count| Some(count as f64))
            .to_vec()
        };
        let panel = |caption, values| Panel { caption, values };
        let mut charts = vec![(
            "nodes".to_owned(),
            Bars {
                title: "Nodes, with room to lose one".to_owned(),
                categories: self.pools.iter().map(title).collect(),
                series: vec![
                    ("today", GREY),
                    ("needed today", BLUE),
                    ("with the advice", ORANGE),
                    ("with two phases", GREEN),
                ],
                panels: vec![panel("nodes", self.pools.iter().map(counts).collect())],
                threshold: None,
            },
        )];
        for (index, pool) in self.pools.iter().enumerate() {
            // Of many nodes, a sample from across the pool.
            let all = pool.nodes.max(pool.nodes_needed);
            let shown = Vec::from_iter((0..all).step_by(all.div_ceil(ROWS_CHARTED)));
            let shares = |resource: usize| {
                let percent = |side: &[[f64; 2]], node: usize| {
                    Some(side.get(node).map_or(0.0, |own| 100.0 * own[resource]))
                };
                shown
                    .iter()
                    .map(|node| {
                        vec![
                            percent(&pool.requested_today, *node),
                            percent(&pool.requested_after, *node),
                        ]
                    })
                    .collect()
            };
            let name = |node: &usize| {
                format!(
                    "node {}{}",
                    node + 1,
                    if *node >= pool.nodes_needed {
                        ", freed"
                    } else if *node >= pool.nodes {
                        ", new"
                    } else {
                        ""
                    }
                )
            };
            charts.push((
                format!("pool-{index}"),
                Bars {
                    title: format!("{}: requests on each node", title(pool)),
                    categories: shown.iter().map(name).collect(),
                    series: vec![("today", GREY), ("advised", ORANGE)],
                    panels: vec![
                        panel("% of its CPU", shares(0)),
                        panel("% of its memory", shares(1)),
                    ],
                    threshold: None,
                },
            ));
            let boots = &pool.node_loss.boots[..pool.node_loss.boots.len().min(ROWS_CHARTED)];
            charts.extend((!boots.is_empty()).then(|| {
                (
                    format!("recovery-{index}"),
                    Bars {
                        title: format!("{}: recovery", title(pool)),
                        categories: boots.iter().map(|boot| boot.workload.clone()).collect(),
                        series: vec![("alone", GREY), ("after the worst loss", ORANGE)],
                        panels: vec![panel(
                            "seconds until it has booted",
                            boots
                                .iter()
                                .map(|boot| vec![Some(boot.unhurried_seconds), Some(boot.seconds)])
                                .collect(),
                        )],
                        threshold: None,
                    },
                )
            }));
        }
        charts
    }
}

impl Output for Capacity {
    fn document(&self) -> Document {
        let mut document = Document::default();
        document.text(self.headline());
        let nodes = |pool: &PoolPlan| {
            let [nodes, today, advised, two_phase] = [
                pool.nodes,
                pool.nodes_needed_today,
                pool.nodes_needed,
                pool.nodes_needed_two_phase,
            ]
            .map(|count| count.to_string());
            let sharing = (pool.nodes_needed_sharing < pool.nodes_needed)
                .then(|| format!("; {} if replicas share nodes", pool.nodes_needed_sharing));
            [
                title(pool),
                nodes,
                today,
                advised,
                two_phase,
                word(&pool.binds) + &sharing.unwrap_or_default(),
                or_dash(pool.monthly_saving, |amount| format!("{amount:.0}")),
            ]
        };
        document.table(
            [
                "Pool",
                "Nodes",
                "Needed today",
                "With advice",
                "Two phases",
                "Bound by",
                "Saves a month",
            ],
            self.pools.iter().map(nodes),
        );
        let losses = |pool: &PoolPlan| {
            let replacing = if pool.blocks_drain.is_empty() {
                or_dash(pool.replace_all_seconds, readable_duration)
            } else {
                "blocked".to_owned()
            };
            [
                title(pool),
                recovery(&pool.node_loss),
                pool.zone_loss.as_ref().map_or("-".to_owned(), recovery),
                replacing,
            ]
        };
        document.table(
            ["Pool", "Node loss", "Zone loss", "Replacing every node"],
            self.pools.iter().map(losses),
        );
        document.section(
            "At risk when a node is lost",
            risks(&self.node_loss.at_risk),
        );
        document.section(
            "At risk when a zone is lost",
            risks(
                self.pools
                    .iter()
                    .flat_map(|pool| &pool.zone_loss)
                    .flat_map(|loss| &loss.at_risk),
            ),
        );
        document.section(
            "In the way of a drain",
            risks(self.pools.iter().flat_map(|pool| &pool.blocks_drain)),
        );
        document.section(
            "Too large for any node of its pool",
            self.pools.iter().flat_map(|pool| pool.too_large.clone()),
        );
        document.section("Assumed", self.assumptions.iter().cloned());
        document
    }

    fn records(&self) -> Records {
        let columns = "cluster name nodes nodes_needed_today nodes_needed nodes_needed_two_phase nodes_needed_sharing binds \
            monthly_saving node_loss.recovery_seconds node_loss.at_risk.workload zone_loss.recovery_seconds replace_all_seconds";
        Records::of(&self.pools, columns)
    }
}
