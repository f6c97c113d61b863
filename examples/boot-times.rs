//! The seconds that `bootfit capacity` predicts for boots which share a node, to check its model against a real one.
//!
//! Reads `{"cores": 2, "running": [{"request": 1, "cores": 2}], "boots": [{"request": 0.1, "limit": null, "advice": …}]}`,
//! where `advice` is a container of `bootfit analyze -o json`.

use anyhow::Context;
use bootfit::capacity::boots::{self, Boot, Consumer};
use bootfit::model::advice::Advice;

#[derive(serde::Deserialize)]
struct Node {
    cores: f64,
    running: Vec<Consumer>,
    boots: Vec<Pod>,
}

#[derive(serde::Deserialize)]
struct Pod {
    request: f64,
    limit: Option<f64>,
    advice: Advice,
}

fn boot(pod: &Pod) -> Option<Boot> {
    let measured = pod.advice.measured();
    let cores = measured
        .cores_until_ready()?
        .min(pod.limit.unwrap_or(f64::MAX));
    Some(Boot {
        consumer: Consumer {
            request: pod.request,
            cores,
        },
        cpu_seconds: measured.boot_work()?,
        then: measured.steady?.cpu_p95_cores?,
    })
}

fn main() -> anyhow::Result<()> {
    let node: Node = serde_json::from_reader(std::io::stdin())?;
    let boots: Vec<Boot> = node
        .boots
        .iter()
        .map(boot)
        .collect::<Option<_>>()
        .context("a boot or its steady state was not measured")?;
    println!("{:?}", boots::seconds(node.cores, &node.running, &boots));
    Ok(())
}
