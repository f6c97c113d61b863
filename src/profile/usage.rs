//! What each workload reserved and used, summed over a window.

use crate::model::profile::ContainerKey;
use anyhow::Result;
use polars::prelude::*;
use std::collections::HashMap;

use super::frame::{Table, bucket, integral, seconds_of, wide};
use super::lives::{self, Subject};
use crate::model::inventory::Pod;
use crate::model::resources::{Resource, pod_total};
use crate::model::settings::Settings;
use crate::model::shard::Shard;
use crate::model::usage::{Moment, Throttling, Usage, YOUNG_AGE_SECONDS};

/// The window is cut into this many parts to tell how much of it has data.
const COVERAGE_PARTS: usize = u128::BITS as usize;

/// By workload.
pub fn usage(shard: &Shard) -> Result<Vec<Usage>> {
    let settings = Settings::default();
    let subjects = Subject::with_namesakes(shard, &settings);
    let young = || {
        col("age")
            .lt_eq(lit(YOUNG_AGE_SECONDS))
            .and(col("is_start"))
            .cast(DataType::Float64)
    };
    let part = |time: Expr| {
        bucket(
            time - lit(shard.window.start),
            lit(shard.window.seconds() / COVERAGE_PARTS as f64),
        )
    };
    let aged = lives::aged(shard, &subjects)?.lazy();
    let sums = [
        integral("cpu").alias("cpu"),
        seconds_of("cpu").alias("cpu_seconds"),
        integral("memory").alias("memory"),
        seconds_of("memory").alias("memory_seconds"),
        wide("periods").sum(),
        wide("throttled").sum(),
        (wide("periods") * young()).sum().alias("young_periods"),
        (wide("throttled") * young()).sum().alias("young_throttled"),
    ];
    let by_life = Table::collect(aged.group_by(["life"]).agg(sums))?;
    let by_life = by_life.indexed("life", lives::life_count(&subjects));
    let parts = shard.rows.clone().lazy().select([
        part(col("time") - col("seconds")).alias("from"),
        part(col("time")).alias("to"),
    ]);
    let parts = Table::collect(parts.group_by(["to"]).agg([col("from").min()]))?;
    let covered = parts
        .records()
        .flat_map(|part| {
            part.value("from") as usize..=(part.value("to") as usize).min(COVERAGE_PARTS - 1)
        })
        .fold(0u128, |bits, part| bits | 1 << part);

    let mut all: Vec<Usage> = shard
        .workloads
        .iter()
        .map(|workload| Usage {
            covered,
            ..reserved(&workload.pods)
        })
        .collect();
    for (subject, run) in subjects
        .iter()
        .flat_map(|subject| subject.runs.iter().map(move |run| (subject, run)))
    {
        let (usage, Some(life)) = (&mut all[subject.workload], by_life[run.id()]) else {
            continue;
        };
        // At its mean rate for all the time it ran, so that a gap in the data does not pass for idleness.
        for resource in Resource::ALL {
            usage.used[resource as usize] += life
                .ratio(resource.name(), &format!("{}_seconds", resource.name()))
                .unwrap_or(0.0)
                * run.life.seen.seconds();
        }
        let young = Throttling {
            periods: life.value("young_periods"),
            throttled: life.value("young_throttled"),
        };
        usage.young.add(young);
        usage.old.add(Throttling {
            periods: life.value("periods") - young.periods,
            throttled: life.value("throttled") - young.throttled,
        });
    }
    Ok(all)
}

/// As the scheduler charges pods, following each resize.
fn reserved(pods: &[Pod]) -> Usage {
    let mut usage = Usage::default();
    for pod in pods.iter().filter(|pod| pod.scheduled) {
        usage.pod_seconds += pod.active.seconds();
        let resizes = pod
            .containers
            .iter()
            .flat_map(|container| container.specs.iter().skip(1))
            .map(|spec| spec.0)
            .filter(|time| pod.active.contains(*time));
        let mut times: Vec<f64> = resizes.chain([pod.active.start, pod.active.end]).collect();
        times.sort_by(f64::total_cmp);
        for (stretch, resource) in times
            .windows(2)
            .flat_map(|stretch| Resource::ALL.map(|resource| (stretch, resource)))
        {
            let mut requests: Vec<_> = pod
                .containers
                .iter()
                .map(|container| {
                    (
                        container.role,
                        container
                            .spec_at(stretch[0])
                            .and_then(|spec| spec[resource.request()]),
                    )
                })
                .collect();
            requests.sort_by_key(|request| request.0);
            usage.requested[resource as usize] += pod_total(requests) * (stretch[1] - stretch[0]);
        }
    }
    usage
}

/// Every row of each container, with no regard to phase.
pub fn moments(shard: &Shard) -> Result<HashMap<ContainerKey, Vec<Moment>>> {
    let settings = Settings::default();
    let subjects = Subject::all(shard, &settings);
    let mut owners = vec![None; lives::life_count(&subjects)];
    for (container, subject) in subjects.iter().enumerate() {
        let mut pods = indexmap::IndexSet::new();
        subject.runs.iter().for_each(|run| {
            owners[run.id()] = Some((container, pods.insert_full(&run.pod.name).0))
        });
    }
    let column = |name| shard.rows.column(name);
    let (lives, times, lengths) = (
        column("life")?.u32()?,
        column("time")?.f64()?,
        column("seconds")?.f64()?,
    );
    let intervals = lives.iter().zip(times.iter()).zip(lengths.iter());
    let measures = column("cpu")?
        .f32()?
        .iter()
        .zip(column("memory")?.f32()?.iter())
        .zip(column("memory_max")?.f32()?.iter());
    let mut moments = vec![Vec::new(); subjects.len()];
    for (((life, time), seconds), ((cpu, memory), memory_max)) in intervals.zip(measures) {
        if let (Some((container, pod)), Some(time), Some(seconds)) = (
            life.and_then(|life| *owners.get(life as usize)?),
            time,
            seconds,
        ) {
            moments[container].push(Moment {
                pod,
                time,
                seconds,
                cpu,
                memory_max: memory_max.or(memory),
            });
        }
    }
    let key = |subject: &Subject| {
        ContainerKey::new(
            &shard.namespace,
            &shard.workloads[subject.workload].owner,
            &subject.newest.1.name,
        )
    };
    Ok(subjects.iter().map(key).zip(moments).collect())
}
