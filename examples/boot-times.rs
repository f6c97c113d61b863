//! The seconds that `bootfit capacity` predicts for boots which share a node, to check its model against a real one.
//!
//! Reads `{"cores": 2, "running": [{"request": 1, "cores": 2}], "boots": [{"request": 0.1, "cores": 1, "cpu_seconds": 9, "then": 0}]}`.

use bootfit::capacity::boots::{self, Boot, Consumer};

#[derive(serde::Deserialize)]
struct Node {
    cores: f64,
    running: Vec<Consumer>,
    boots: Vec<Boot>,
}

fn main() -> anyhow::Result<()> {
    let node: Node = serde_json::from_reader(std::io::stdin())?;
    println!(
        "{:?}",
        boots::seconds(node.cores, &node.running, &node.boots)
    );
    Ok(())
}
