//! The dataframe layer: from a shard's rows to each container's startup and steady profile.

mod changes;
mod frame;
mod later;
mod leak;
mod lives;
mod memory;
mod overlay;
mod phases;
mod settle;
mod split;
mod starts;
mod summary;
mod trace;
mod trouble;
pub mod usage;

use crate::model::resources::Resources;
use crate::model::stats;
use anyhow::Result;
use polars::prelude::*;

use self::lives::Subject;
use self::overlay::Overlay;
use self::phases::Phases;
use self::split::Split;
use self::summary::{Figures, Summary};
use crate::model::inventory::Workload;
use crate::model::profile::{Profile, WorkloadProfile};
use crate::model::settings::Settings;
use crate::model::shard::Shard;

/// With `traces`, each profile also carries the samples for its charts.
pub fn profile(shard: &Shard, settings: &Settings, traces: bool) -> Result<Vec<WorkloadProfile>> {
    let subjects = Subject::all(shard, settings);
    let life_count = lives::life_count(&subjects);
    let aged = lives::aged(shard, &subjects)?;
    let overlay = Overlay::new(&aged, subjects.len(), life_count)?;
    let splits: Vec<Split> = subjects
        .iter()
        .enumerate()
        .map(|(index, subject)| Split::new(subject, index, &overlay))
        .collect();

    let mut cuts = vec![0.0; life_count];
    for (subject, split) in subjects.iter().zip(&splits) {
        subject
            .runs
            .iter()
            .zip(&split.cuts)
            .for_each(|(run, cut)| cuts[run.id()] = *cut);
    }
    let cut = lit(Series::new("cut".into(), cuts)).gather(col("life"), false);
    let booting = (col("age") - col("seconds")).lt(cut - lit(0.01));
    let phased = aged
        .clone()
        .lazy()
        .with_column(booting.alias("booting"))
        .collect()?;
    let phases = Phases::new(&phased)?;
    let [startup, steady, whole] = [&phases.startup, &phases.steady, &phases.whole]
        .map(|table| table.indexed("life", life_count));
    let [cpu, memory, resident] = [&phases.cpu, &phases.memory, &phases.resident]
        .map(|table| table.indexed("container", subjects.len()));
    let replicas = phases
        .replicas
        .each_ref()
        .map(|table| table.indexed("replica", life_count));
    let mut profiles = Vec::new();
    for (index, (subject, split)) in subjects.iter().zip(&splits).enumerate() {
        let lives = subject
            .runs
            .iter()
            .zip(&split.ends)
            .map(|(run, end)| Figures {
                run,
                end: *end,
                anchored: !overlay.own[run.id()].is_empty(),
                baseline: overlay.baselines[run.id()],
                startup: startup[run.id()],
                steady: steady[run.id()],
                whole: whole[run.id()],
                replica: replicas.each_ref().map(|table| table[run.id()]),
            });
        let summary = Summary {
            subject,
            split,
            lives: lives.collect(),
            cpu: cpu[index],
            memory: memory[index],
            resident: resident[index],
            end: shard.window.end,
        };
        profiles.push(summary.profile());
    }
    changes::attach(shard, &phased, &subjects, &mut profiles)?;
    if traces {
        trace::attach(&aged, shard.window, &subjects, &mut profiles)?;
    }

    let mut containers: Vec<Vec<Profile>> = vec![Vec::new(); shard.workloads.len()];
    subjects
        .iter()
        .zip(profiles)
        .for_each(|(subject, profile)| containers[subject.workload].push(profile));
    Ok(shard
        .workloads
        .iter()
        .zip(containers)
        .map(|(workload, containers)| workload_profile(workload, containers, shard.window.end))
        .collect())
}

fn workload_profile(workload: &Workload, containers: Vec<Profile>, end: f64) -> WorkloadProfile {
    let running = || workload.pods.iter().filter(|pod| pod.is_active_at(end));
    let replicas = running().count() as u32;
    let default_surge = if workload.owner.kind.surges() {
        replicas.div_ceil(4)
    } else {
        0
    };
    WorkloadProfile {
        owner: workload.owner.clone(),
        status: workload.status,
        replicas,
        pod_nodes: running().map(|pod| pod.node.clone()).collect(),
        peak_replicas: if workload.is_scaled {
            workload.peak_pods()
        } else {
            0
        },
        disruptions_allowed: workload.disruptions_allowed,
        max_surge: workload.max_surge.unwrap_or(default_surge),
        hpa_targets: workload.hpa_targets.clone(),
        stuck: workload.stuck,
        smallest_node: Resources::from_fn(|field| {
            stats::min(running().filter_map(|pod| pod.node_size[field]))
        }),
        usage: Default::default(),
        containers,
    }
}
