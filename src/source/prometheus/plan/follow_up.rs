//! The reads that a batch's first results call for. Each is made only where it can change the advice.

use anyhow::Result;

use super::events::SLACK;
use super::fetch::{Fetch, Pod, Scan};
use super::gather::Wants;
use super::layout::{A_SCRAPE, Place, Scope};
use super::queries::*;
use crate::model::quantity::MI;
use crate::model::resources::{Resource, Resources};
use crate::model::shard::{LONGEST_BOOT_SECONDS, YOUNG_SECONDS};
use crate::model::stats;
use crate::model::time::{MINUTE, Window};
use crate::source::prometheus::assemble::status::Status;
use crate::source::prometheus::assemble::store::{
    ContainerSeries, Family, PodSeries, Store, Track,
};
use crate::source::prometheus::wire::selector::{Function, Query, Read};
use crate::source::prometheus::wire::series::{Sample, Timeline};

/// Holds two samples of history that was thinned to one in five minutes.
const COARSE_RANGE: f64 = 11.0 * MINUTE;
/// The steps of one container that are read raw in search of a burst.
const BURSTS_READ: usize = 4;

impl<'a> Fetch<'a> {
    pub async fn follow_up(&self, store: &mut Store) -> Result<()> {
        let having = |store: &Store, test: &dyn Fn(&ContainerSeries) -> bool| {
            self.pods_with(|pod| {
                store
                    .pods
                    .get(&pod.entry.key)
                    .is_some_and(|series| series.values().any(test))
            })
        };
        let cached = having(store, &may_hold_cache);
        let scans = self.further_scans(
            having(store, &is_coarse),
            having(store, &cpu_may_fall),
            &cached,
        );
        self.run(&scans, false, store).await?;

        let mut wants = Wants::default();
        let last_minutes = Window::ending(self.layout.window.end, A_SCRAPE);
        for pod in cached {
            let window = if self.grid.is_some() {
                last_minutes
            } else {
                self.layout.window
            };
            wants.add(
                &pod.place.cadvisor,
                &[&CACHE, &ACTIVE_FILE, &INACTIVE_FILE],
                &pod.entry.key,
                window,
            );
        }
        for &pod in &self.pods {
            if let Some(series) = store.pods.get(&pod.entry.key) {
                self.want_changes(&mut wants, pod, series);
                self.want_the_present(&mut wants, pod, series, last_minutes);
            }
        }
        let originals = self.original_resources(store);
        let (originals, ()) =
            tokio::try_join!(self.client.highest(&originals), self.gather(wants, store))?;
        store.add_raw(originals);
        Ok(())
    }

    fn further_scans(
        &self,
        coarse: Vec<Pod<'a>>,
        guaranteed: Vec<Pod<'a>>,
        cached: &[Pod<'a>],
    ) -> Vec<Scan<'a>> {
        let scope: fn(&Place) -> Option<&Scope> = |place| Some(&place.cadvisor);
        let scan = |query, pods: &[Pod<'a>], family, function, range| Scan {
            scope,
            query,
            pods: pods.to_vec(),
            rollups: vec![(family, function, range)],
        };
        let mut scans = vec![
            scan(
                &CPU,
                &coarse,
                Family::CoarseCpuRate,
                Function::Deriv,
                COARSE_RANGE,
            ),
            scan(
                &CPU,
                &guaranteed,
                Family::CpuMean,
                Function::Rate,
                self.step + self.layout.spacing,
            ),
            scan(&RSS, cached, Family::RssPeak, Function::Max, self.step),
        ];
        let parts = [
            (&CACHE, Family::Cache),
            (&ACTIVE_FILE, Family::ActiveFile),
            (&INACTIVE_FILE, Family::InactiveFile),
        ];
        scans.extend(
            parts.map(|(query, family)| scan(query, cached, family, Function::Last, self.minute())),
        );
        scans
    }

    /// Where a series changed between two reads, a pod is slow to turn Ready, or a step may hide a burst.
    fn want_changes(
        &self,
        wants: &mut Wants<'a>,
        Pod { entry, place }: Pod<'a>,
        series: &PodSeries,
    ) {
        let mut add =
            |scope: Option<&'a Scope>, queries: &[&'static Query], window: Option<Window>| {
                if let Some(window) = window.and_then(|window| window.overlap(self.layout.window)) {
                    wants.add(scope, queries, &entry.key, window);
                }
            };
        for container in series.values() {
            for (_, track) in container.cgroups() {
                let birth = track.get(Family::Cpu).first().map(|sample| (sample.0, 0.0));
                let kills: Vec<Sample> = birth
                    .into_iter()
                    .chain(track.get(Family::ChildKills).iter().copied())
                    .collect();
                add(
                    Some(&place.cadvisor),
                    &[&CHILD_KILLS],
                    unseen_change(&kills),
                );
                for time in likely_bursts(track, self.step) {
                    add(
                        Some(&place.cadvisor),
                        &[&USAGE],
                        Some(Window::new(time - self.step - SLACK, time + SLACK)),
                    );
                }
            }
            for track in container.states.values() {
                let values = Resource::ALL
                    .into_iter()
                    .flat_map(|resource| [Family::Request(resource), Family::Limit(resource)]);
                add(
                    place.state.as_ref(),
                    &[&RESOURCES],
                    hull(values.filter_map(|family| unseen_change(&track.get(family)))),
                );
                // The throttling on each side of a resize.
                add(
                    Some(&place.cadvisor),
                    &[&DETAIL],
                    unseen_change(&track.get(Family::Limit(Resource::Cpu))),
                );
                let is_service = !entry.may_complete && !container.is_init;
                let rest = still_unready(track).map(|span| {
                    Window::new(
                        span.end,
                        span.start
                            + SLACK
                            + if is_service {
                                LONGEST_BOOT_SECONDS
                            } else {
                                YOUNG_SECONDS
                            },
                    )
                });
                add(
                    place.state.as_ref(),
                    &[&RESOURCES, &STARTS, &POD_START, &RESTARTS, &EXITS],
                    rest.filter(|rest| rest.seconds() > 0.0),
                );
            }
        }
    }

    /// What only pods that are still there can tell.
    fn want_the_present(
        &self,
        wants: &mut Wants<'a>,
        Pod { entry, place }: Pod<'a>,
        series: &PodSeries,
        now: Window,
    ) {
        if !is_there(series, now) {
            return;
        }
        wants.add(
            place.has_probes.then_some(&place.cluster.scope),
            &[&PROBES],
            &entry.key,
            now,
        );
        wants.add(&place.cluster.scope, &[&RUNTIMES], &entry.key, now);
        if entry.has_restarted || entry.has_init {
            wants.add(&place.cadvisor, &[&POD_MEMORY], &entry.key, now);
            wants.add(
                &place.cadvisor,
                &[&CACHE, &ACTIVE_FILE, &INACTIVE_FILE],
                &entry.key,
                now,
            );
        }
    }

    /// What each workload's newest pod was created with, where that was before the window.
    fn original_resources(&self, store: &Store) -> Vec<Read> {
        let (window, mut reads) = (self.layout.window, Vec::new());
        for part in self.parts {
            let Some(scope) = &self.layout.places[part.place].state else {
                continue;
            };
            for (_, pods) in &part.workloads {
                let dated = pods.iter().filter_map(|pod| {
                    let series = store.pods.get(&pod.key)?;
                    let starts = series
                        .get("")
                        .into_iter()
                        .flat_map(|own| own.states.values());
                    // A pod that began inside the window may not have had its start time read.
                    let created = stats::max(
                        starts.filter_map(|track| Some(track.get(Family::PodStart).last()?.1)),
                    )
                    .unwrap_or(window.end);
                    Some((
                        is_there(series, Window::ending(window.end, A_SCRAPE)),
                        created as i64,
                        &pod.key,
                    ))
                });
                if let Some((_, created, pod)) = dated
                    .max()
                    .filter(|newest| (newest.1 as f64) < window.start)
                {
                    let creation = Window::new(created as f64, created as f64 + SLACK);
                    reads.push(scope.of_pods(&[&RESOURCES], vec![pod.clone()], creation));
                }
            }
        }
        reads
    }
}

fn is_there(series: &PodSeries, now: Window) -> bool {
    series.values().any(|container| {
        let mut cgroups = container.cgroups();
        cgroups.any(|(_, track)| !track.get(Family::Memory).inside(now).is_empty())
            || container
                .states
                .values()
                .any(|track| !track.get(Family::Restarts).inside(now).is_empty())
    })
}

fn highest(track: &Track, family: Family) -> Option<f64> {
    Function::Max.evaluate(&track.get(family))
}

fn specs(container: &ContainerSeries) -> impl Iterator<Item = Resources> {
    container
        .states
        .values()
        .filter_map(|track| Some(Status::whole(track).specs().pop()?.1))
}

/// Its working set is well above its RSS, or has a peak that no raw sample explains and that could raise its limit.
fn may_hold_cache(container: &ContainerSeries) -> bool {
    container.cgroups().any(|(_, track)| {
        let (memory, rss) = (track.get(Family::Memory), track.get(Family::Rss));
        let is_above = |&(time, bytes): &Sample| {
            rss.interpolate(time)
                .is_some_and(|rss| bytes - rss > (0.1 * bytes).max(16.0 * MI))
        };
        let is_unexplained = |(peak, raw): (f64, f64)| {
            peak > 1.25 * raw
                && specs(container).any(|spec| {
                    spec.memory_limit_bytes
                        .is_none_or(|limit| 1.5 * peak > limit)
                })
        };
        !rss.is_empty()
            && (memory.iter().any(is_above)
                || highest(track, Family::MemoryPeak)
                    .zip(highest(track, Family::Memory))
                    .is_some_and(is_unexplained))
    })
}

/// Many of its steps have samples, but too few for a minute's average.
fn is_coarse(container: &ContainerSeries) -> bool {
    container.cgroups().any(|(_, track)| {
        let (steps, rates) = (
            track.get(Family::MemoryPeak).len(),
            track.get(Family::CpuRate).len(),
        );
        steps > rates + 4 + steps / 10
    })
}

/// The scan sees one minute of each step, and can miss a rare burst. That matters where a CPU limit may come down,
/// as a Guaranteed pod's may.
fn cpu_may_fall(container: &ContainerSeries) -> bool {
    let usual = stats::min(container.cgroups().filter_map(|(_, track)| {
        stats::median(track.get(Family::CpuRate).iter().map(|point| point.1))
    }));
    usual.is_some_and(|usual| {
        specs(container)
            .any(|spec| spec.is_guaranteed() && spec.cpu_limit_cores > Some(2.0 * usual))
    })
}

/// The steps with most work beyond what the minutes around them explain, if that could be a new peak.
fn likely_bursts(track: &Track, step: f64) -> Vec<f64> {
    let (means, rates) = (track.get(Family::CpuMean), track.get(Family::CpuRate));
    // The first steps are the boot's, which was read raw.
    let boot = (YOUNG_SECONDS / step) as usize;
    let peak = Function::Max
        .evaluate(rates.get(boot..).unwrap_or_default())
        .unwrap_or(0.0);
    let as_one_minute = |&(time, mean): &Sample| {
        // The second highest, since one of these minutes may be part of the burst.
        let mut minutes: Vec<f64> = rates
            .inside(Window::new(time - 2.0 * step, time + step))
            .iter()
            .map(|rate| rate.1)
            .collect();
        minutes.sort_by(|a, b| b.total_cmp(a));
        let around = minutes.get(1).copied().unwrap_or(0.0);
        Some((around + (mean - around) * step / MINUTE, time)).filter(|burst| burst.0 > peak)
    };
    let mut bursts: Vec<(f64, f64)> = means.iter().skip(boot).filter_map(as_one_minute).collect();
    bursts.sort_by(|a, b| b.0.total_cmp(&a.0));
    bursts
        .into_iter()
        .take(BURSTS_READ)
        .map(|(_, time)| time)
        .collect()
}

/// The first read of its readiness, if it never turned Ready in that.
fn still_unready(track: &Track) -> Option<Window> {
    let ready = track.get(Family::Ready);
    let first_read = ready.chunk_by(|a, b| b.0 - a.0 < 5.0 * MINUTE).next()?;
    first_read
        .span()
        .filter(|_| first_read.iter().all(|sample| sample.1 == 0.0))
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
