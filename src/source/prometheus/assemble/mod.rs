//! A pure function from series to a shard. Nothing here asks a server anything.

mod exits;
mod lives;
pub mod owners;
mod pods;
mod present;
mod programs;
mod rows;
pub mod state;
pub mod status;
pub mod store;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use self::owners::Workloads;
use self::pods::Assembler;
use self::state::State;
use self::store::Store;
use crate::model::inventory::Namespace;
use crate::model::resources::Resources;
use crate::model::shard::Shard;
use crate::model::time::Window;

/// What is known of the store that the series came from.
pub struct Context<'a> {
    pub cluster: Option<&'a str>,
    pub namespace: &'a str,
    pub window: Window,
    /// Of the rollups.
    pub step: f64,
    /// The time between cAdvisor samples.
    pub spacing: f64,
    /// The metrics that the store has.
    pub names: &'a BTreeSet<String>,
    /// The kubelet's probe counts are scraped.
    pub has_probes: bool,
    pub nodes: &'a BTreeMap<String, Resources>,
    pub largest_node: Resources,
}

impl Context<'_> {
    fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }
}

pub fn shard(
    context: &Context,
    workloads: &Workloads,
    store: &Store,
    state: &State,
) -> Result<Shard> {
    let entries = || workloads.iter().flat_map(|(_, entries)| entries);
    let mut assembler = Assembler::new(
        context,
        entries().filter_map(|entry| store.pods.get(&entry.key)),
    );
    let mut assembled = Vec::new();
    for (owner, entries) in workloads {
        let mut pods = Vec::new();
        for (entry, series) in entries
            .iter()
            .filter_map(|entry| Some((entry, store.pods.get(&entry.key)?)))
        {
            pods.extend(assembler.pods(entry, owner, series));
        }
        if !pods.is_empty() {
            assembled.push(state.workload(owner.clone(), pods, context.window.end));
        }
    }
    Ok(Shard {
        namespace: Namespace {
            cluster: context.cluster.map(str::to_owned),
            name: context.namespace.to_owned(),
            policy: state.policy.clone(),
            largest_node: context.largest_node,
            earlier_policies: state
                .earlier
                .iter()
                .map(|(time, then)| (*time, then.policy.clone()))
                .collect(),
        },
        window: context.window,
        workloads: assembled,
        rows: assembler.rows.finish()?,
    })
}
