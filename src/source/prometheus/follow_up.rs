//! The reads that a shard's first results call for.

use std::collections::BTreeMap;

use anyhow::Result;

use super::fetch::{Fetch, PODS_PER_READ, SLACK};
use super::lives::StatusSeries;
use super::pods::specs;
use super::query::{self, Read, Rollup};
use super::series::{Sample, Series, Timeline};
use super::store::{ContainerSeries, Family, Store, Track};
use crate::model::resources::{Resource, Resources};
use crate::model::shard::YOUNG_SECONDS;
use crate::model::stats;
use crate::model::time::{MINUTE, Window};

impl Fetch<'_> {
    /// The scan sees one minute of each step, and can miss a rare burst. That matters where a CPU limit may come
    /// down, as a Guaranteed pod's may, so there a step whose mean is above every sampled minute is read raw.
    pub async fn busiest_steps(
        &self,
        store: &Store,
        (grid, step): (Window, f64),
    ) -> Result<Vec<Read>> {
        let sampled_peak = |container: &ContainerSeries| {
            let peak = stats::max(
                container
                    .cgroups()
                    .flat_map(|(_, track)| track.get(Family::CpuRate).into_owned())
                    .map(|point| point.1),
            )?;
            let spec = |track| {
                specs(&StatusSeries {
                    track: Some(track),
                    share: self.layout.window,
                })
                .pop()
            };
            let may_fall = |(_, spec): (f64, Resources)| {
                spec.is_guaranteed() && spec.cpu_limit_cores > Some(2.0 * peak)
            };
            container
                .states
                .values()
                .filter_map(spec)
                .any(may_fall)
                .then_some(peak)
        };
        let mut peaks: BTreeMap<&str, BTreeMap<&str, f64>> = BTreeMap::new();
        for (pod, name, container) in store
            .pods
            .iter()
            .flat_map(|(pod, all)| all.iter().map(move |(name, own)| (pod, name, own)))
        {
            sampled_peak(container).map(|peak| peaks.entry(pod).or_default().insert(name, peak));
        }
        let (pods, mut reads): (Vec<String>, _) = (
            peaks.keys().map(|pod| (*pod).to_owned()).collect(),
            Vec::new(),
        );
        for pods in pods.chunks(PODS_PER_READ) {
            let (read, means) = (
                self.place
                    .cadvisor
                    .read(&query::CPU_RATE, pods, self.layout.window),
                Rollup {
                    query: &query::CPU_RATE,
                    range: step,
                },
            );
            for (_, Series { labels, samples }) in self
                .client
                .rollups(read, &[means], (grid, step), &|_| Vec::new())
                .await?
                .points
            {
                let pod = labels.exported("pod");
                let sampled = peaks
                    .get(pod)
                    .and_then(|own| own.get(labels.exported("container")));
                // The first steps are the boot's, which was read raw.
                let steady = samples.iter().skip((YOUNG_SECONDS / step) as usize);
                if let Some((time, _)) = steady
                    .max_by(|a, b| a.1.total_cmp(&b.1))
                    .filter(|busiest| sampled.is_some_and(|peak| busiest.1 > *peak))
                {
                    let around =
                        Window::new(time - step - SLACK, time + SLACK).overlap(self.layout.window);
                    reads.extend(around.map(|window| {
                        self.place
                            .cadvisor
                            .read(&query::CONTAINER_END, &[pod.to_owned()], window)
                    }));
                }
            }
        }
        Ok(reads)
    }

    /// Reads a series whole where it changed between two zooms, and the status of pods that are slow to turn Ready.
    pub async fn follow_up(&self, mut reads: Vec<Read>, store: &mut Store) -> Result<()> {
        for (pod, series) in store.pods.iter().collect::<BTreeMap<_, _>>() {
            let pod = std::slice::from_ref(pod);
            let cgroups = series.values().flat_map(|container| container.cgroups());
            let kills_from_zero = |track: &Track| {
                let birth = track.get(Family::Cpu).first().map(|sample| (sample.0, 0.0));
                birth
                    .into_iter()
                    .chain(track.get(Family::ChildKills).iter().copied())
                    .collect::<Vec<Sample>>()
            };
            if let Some(window) =
                hull(cgroups.filter_map(|(_, track)| unseen_change(&kills_from_zero(track))))
            {
                reads.push(self.place.cadvisor.read(&query::CHILD_KILLS, pod, window));
            }
            let was_cut_short = |track: &Track| {
                let ready = track.get(Family::Ready);
                let first_read = ready.chunk_by(|a, b| b.0 - a.0 < 5.0 * MINUTE).next()?;
                first_read.span().filter(|span| {
                    span.seconds() < YOUNG_SECONDS
                        && first_read.iter().all(|sample| sample.1 == 0.0)
                        && track.get(Family::Restarts).inside(*span).is_empty()
                })
            };
            let unready = hull(
                series
                    .values()
                    .flat_map(|container| container.states.values())
                    .filter_map(was_cut_short),
            );
            let rest = unready.and_then(|span| {
                Window::new(span.end, span.start + YOUNG_SECONDS + SLACK)
                    .overlap(self.layout.window)
            });
            reads.extend(
                self.place
                    .state
                    .as_ref()
                    .zip(rest)
                    .map(|(scope, window)| scope.read(&query::POD_DETAIL, pod, window)),
            );
            let families = Resource::ALL
                .map(|resource| [Family::Request(resource), Family::Limit(resource)])
                .concat();
            let states = series
                .values()
                .flat_map(|container| container.states.values());
            let resized = hull(states.flat_map(|track| {
                families
                    .iter()
                    .filter_map(|family| unseen_change(&track.get(*family)))
            }));
            reads.extend(
                self.place
                    .state
                    .as_ref()
                    .zip(resized)
                    .map(|(scope, window)| scope.read(&query::RESOURCES, pod, window)),
            );
        }
        store.add_raw(self.client.raw(reads).await?);
        Ok(())
    }
}

fn hull(windows: impl Iterator<Item = Window>) -> Option<Window> {
    windows.reduce(Window::hull)
}

/// From the first to the last change of value that no read saw happen.
fn unseen_change(samples: &[Sample]) -> Option<Window> {
    let unseen = samples
        .windows(2)
        .filter(|pair| pair[0].1 != pair[1].1 && pair[1].0 - pair[0].0 > 5.0 * MINUTE);
    hull(unseen.map(|pair| Window::new(pair[0].0, pair[1].0)))
}
