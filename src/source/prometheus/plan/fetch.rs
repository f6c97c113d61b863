//! Reading a batch of pods: scan the window in steps, then read raw samples wherever something happened.
//!
//! Starts, restarts and ends are a small part of a week, and between them a rollup says enough.

use std::collections::HashSet;

use anyhow::Result;
use futures::future::try_join_all;

use super::batches::Part;
use super::events::{self, Event, Kind, SLACK};
use super::gather::{PODS_PER_READ, Wants};
use super::layout::{A_SCRAPE, Layout, Place, Scope};
use super::queries::*;
use crate::model::shard::YOUNG_SECONDS;
use crate::model::time::{HOUR, MINUTE, Window};
use crate::source::prometheus::assemble::owners::PodEntry;
use crate::source::prometheus::assemble::store::{Family, Store};
use crate::source::prometheus::http::client::{Client, Grid, RolledUp};
use crate::source::prometheus::wire::selector::{Function, Query, Read, Rollup};
use crate::source::prometheus::wire::series::{PodKey, Sample};

/// Steps that share no factor with a minute, so that a job which recurs every 5 or 15 minutes is
/// met at every phase.
const STEPS: [f64; 7] = [67.0, 127.0, 337.0, 487.0, 787.0, 1087.0, 1387.0];
/// The most steps in a window. They put a p95 within a few percent.
const POINTS: f64 = 800.0;
/// The status of a starting pod is read for this long, and further only if it is not Ready by then.
const USUALLY_READY: f64 = 4.0 * MINUTE;
/// A request costs a server about as much as this many samples.
const SAMPLES_PER_REQUEST: f64 = 1500.0;
/// The samples that could have come in a second of waiting for a round trip.
const SAMPLES_PER_SECOND: f64 = 200_000.0;

#[derive(Clone, Copy)]
pub struct Pod<'a> {
    pub entry: &'a PodEntry,
    pub place: &'a Place,
}

pub struct Fetch<'a> {
    pub client: &'a Client,
    pub layout: &'a Layout,
    pub parts: &'a [Part],
    pub pods: Vec<Pod<'a>>,
    /// Times at which the result will be cut, and so needs raw samples too. With any, the caller looks
    /// at history, so late resizes of pods that are gone are looked for as well.
    cuts: &'a [f64],
    pub step: f64,
    /// `None` for a window so short that it is read raw throughout.
    pub grid: Option<Grid>,
}

/// Rollups of one query, for some pods.
pub struct Scan<'a> {
    pub scope: fn(&Place) -> Option<&Scope>,
    pub query: &'static Query,
    pub pods: Vec<Pod<'a>>,
    pub rollups: Vec<(Family, Function, f64)>,
}

impl<'a> Fetch<'a> {
    pub fn new(client: &'a Client, layout: &'a Layout, parts: &'a [Part], cuts: &'a [f64]) -> Self {
        let pods = parts.iter().flat_map(|part| {
            part.pods().map(|entry| Pod {
                entry,
                place: &layout.places[part.place],
            })
        });
        let (pods, window): (Vec<Pod>, _) = (pods.collect(), layout.window);
        // A huge workload needs fewer points from each pod.
        let points = POINTS / (pods.len() as f64 / 400.0).max(1.0);
        let wanted = (window.seconds() / points).max(layout.spacing);
        let step = STEPS
            .into_iter()
            .find(|step| *step >= wanted)
            .unwrap_or(STEPS[STEPS.len() - 1]);
        let grid = Window::new(
            (window.start / step + 1.0).ceil() * step,
            (window.end / step).floor() * step,
        );
        Self {
            client,
            layout,
            parts,
            pods,
            cuts,
            step,
            grid: (window.seconds() > HOUR).then_some(Grid { window: grid, step }),
        }
    }

    pub async fn series(&self) -> Result<Store> {
        let mut store = Store::default();
        let with_raw_usage = self.scan(&mut store).await?;
        let mut wants = Wants::default();
        for pod in &self.pods {
            let has_usage = with_raw_usage.contains(&pod.entry.key);
            for event in self.events(pod, &store) {
                self.want(&mut wants, *pod, event, has_usage);
            }
        }
        self.gather(wants, &mut store).await?;
        self.follow_up(&mut store).await?;
        Ok(store)
    }

    pub async fn gather(&self, wants: Wants<'_>, store: &mut Store) -> Result<()> {
        // Managed services limit requests, so many small namespaces share each one.
        let for_namespaces = (self.parts.len() as f64 / 4.0).max(1.0);
        let samples = SAMPLES_PER_REQUEST * for_namespaces
            + SAMPLES_PER_SECOND * self.client.pace.round_trip().as_secs_f64().min(1.0);
        wants
            .read(self.client, samples * self.layout.spacing, store)
            .await
    }

    /// A range that holds about a minute of samples, and at least two.
    pub fn minute(&self) -> f64 {
        (MINUTE + self.layout.spacing)
            .max(2.0 * self.layout.spacing + 15.0)
            .round()
    }

    pub fn pods_with(&self, wanted: impl Fn(&Pod<'a>) -> bool) -> Vec<Pod<'a>> {
        self.pods.iter().copied().filter(wanted).collect()
    }

    /// The times at which every pod is read raw: the window's ends, and its cuts.
    fn moments(&self) -> Vec<Window> {
        let window = self.layout.window;
        let Some(Grid { window: grid, step }) = self.grid else {
            return vec![window];
        };
        let cuts = self
            .cuts
            .iter()
            .filter_map(|cut| Window::new(cut - 2.0 * SLACK, cut + SLACK).overlap(window));
        let ends = [
            Window::new(window.start, grid.start - step + SLACK),
            Window::new((grid.end - SLACK).min(window.end - A_SCRAPE), window.end),
        ];
        ends.into_iter().chain(cuts).collect()
    }

    /// Gives the pods whose raw CPU and memory samples came along, wherever their events would ask for them.
    async fn scan(&self, store: &mut Store) -> Result<HashSet<PodKey>> {
        let (step, minute) = (self.step, self.minute());
        let cadvisor: fn(&Place) -> Option<&Scope> = |place| Some(&place.cadvisor);
        let running = self.pods_with(|pod| pod.entry.has_usage);
        let reasons_known = self
            .layout
            .has("kube_pod_container_status_last_terminated_reason");
        let rate = (Family::CpuRate, Function::Deriv, minute);
        let scans = [
            Scan {
                scope: cadvisor,
                query: &CPU,
                pods: self.pods_with(|pod| pod.entry.has_usage && !pod.entry.lacks_ids),
                rollups: vec![rate],
            },
            Scan {
                scope: cadvisor,
                query: &CPU,
                pods: self.pods_with(|pod| pod.entry.lacks_ids),
                rollups: vec![rate, (Family::CpuResets, Function::Resets, step + minute)],
            },
            Scan {
                scope: cadvisor,
                query: &MEMORY,
                pods: running.clone(),
                rollups: vec![
                    (Family::MemorySample, Function::Last, minute),
                    (Family::MemoryPeak, Function::Max, step),
                ],
            },
            Scan {
                scope: |place| place.state.as_ref(),
                query: &RESTARTS,
                pods: self.pods_with(|pod| {
                    pod.entry.has_restarted || !pod.entry.has_usage || !reasons_known
                }),
                rollups: vec![(Family::RestartsByStep, Function::Max, step)],
            },
            Scan {
                scope: |place| place.jvm.as_ref(),
                query: &JVM_USED,
                pods: running,
                rollups: vec![(Family::JvmPeak, Function::Max, step)],
            },
        ];
        let by_promql = self.run(&scans, true, store).await?;
        // Without ids, a start can be anywhere in a series, so its edges are not enough.
        let with_raw_usage = self.pods_with(|pod| {
            self.grid.is_some() && !pod.entry.lacks_ids && !by_promql.contains(&pod.entry.key)
        });
        Ok(with_raw_usage
            .into_iter()
            .map(|pod| pod.entry.key.clone())
            .collect())
    }

    /// With `is_first`, keeps the raw usage that remote read brings, and checks it against the listing.
    /// Gives the pods whose usage came by PromQL.
    pub async fn run(
        &self,
        scans: &[Scan<'a>],
        is_first: bool,
        store: &mut Store,
    ) -> Result<HashSet<PodKey>> {
        let mut by_promql = HashSet::new();
        let Some(grid) = self.grid else {
            return Ok(by_promql);
        };
        let moments = self.moments();
        let mut asked = Vec::new();
        for scan in scans {
            let is_usage = is_first && (scan.query == &CPU || scan.query == &MEMORY);
            let reads = reads(scan, self.layout.window);
            asked.extend(
                reads
                    .into_iter()
                    .map(|read| self.scan_one(scan, read, grid, is_usage.then_some(&moments[..]))),
            );
        }
        for (scan, read, found) in try_join_all(asked).await? {
            // A selector also matches a pod with the name of one and the namespace of another.
            let is_asked: HashSet<&PodKey> = read.pods.iter().collect();
            for (index, series) in found
                .points
                .into_iter()
                .filter(|(_, series)| is_asked.contains(&series.labels.pod()))
            {
                store.add(scan.rollups[index].0, series);
            }
            match found.raw {
                Some(mut raw) => {
                    raw.retain(|series| is_asked.contains(&series.labels.pod()));
                    store.add_raw(raw);
                }
                None if scan.query == &CPU || scan.query == &MEMORY => by_promql.extend(read.pods),
                None => {}
            }
        }
        Ok(by_promql)
    }

    async fn scan_one<'s>(
        &self,
        scan: &'s Scan<'a>,
        read: Read,
        grid: Grid,
        raw_at: Option<&[Window]>,
    ) -> Result<(&'s Scan<'a>, Read, RolledUp)> {
        let rollups: Vec<Rollup> = scan
            .rollups
            .iter()
            .map(|&(_, function, range)| Rollup { function, range })
            .collect();
        let keep = |samples: &[Sample]| {
            raw_at.map_or_default(|moments| events::edges(samples, grid.step, moments))
        };
        let mut found = self
            .client
            .rollups(read.clone(), &rollups, grid, &keep)
            .await?;
        if let (Some(raw), Some(_), true) = (&found.raw, raw_at, scan.query == &CPU) {
            // A listing can name a pod with no sample in the window, so PromQL has the last word.
            let answered: HashSet<PodKey> = raw.iter().map(|series| series.labels.pod()).collect();
            let missing = Read {
                pods: read
                    .pods
                    .iter()
                    .filter(|pod| !answered.contains(pod))
                    .cloned()
                    .collect(),
                ..read.clone()
            };
            if !missing.pods.is_empty() {
                let again = self
                    .client
                    .rollups_by_promql(missing.clone(), &rollups, grid)
                    .await?;
                if again
                    .points
                    .iter()
                    .any(|(_, series)| missing.pods.contains(&series.labels.pod()))
                {
                    self.client
                        .give_up_remote_read("remote read left out series that the server has");
                    found = self
                        .client
                        .rollups_by_promql(read.clone(), &rollups, grid)
                        .await?;
                }
            }
        }
        Ok((scan, read, found))
    }

    fn events(&self, Pod { entry, place }: &Pod, store: &Store) -> Vec<Event> {
        let window = self.layout.window;
        let state_end = place.cluster.state_end;
        let last_state = (state_end < window.end).then(|| Window::ending(state_end, A_SCRAPE));
        let mut all: Vec<Event> = self
            .moments()
            .into_iter()
            .chain(last_state)
            .map(|window| Event {
                window,
                kind: Kind::Anything,
            })
            .collect();
        let Some(series) = store.pods.get(&entry.key) else {
            return all;
        };
        let mut states = series
            .values()
            .flat_map(|container| container.states.values());
        let has_restarted = entry.has_restarted
            || states.any(|track| {
                track
                    .get(Family::RestartsByStep)
                    .iter()
                    .any(|point| point.1 > 0.0)
            });
        let is_plain = place.state.is_some()
            && self.layout.has("kube_pod_container_state_started")
            && entry.has_usage
            && !(has_restarted || entry.lacks_ids || entry.may_complete);
        for mut event in events::of(series, self.step, window) {
            let is_more = match event.kind {
                Kind::Start => entry.has_init,
                _ => entry.has_failed,
            };
            if !is_plain || is_more {
                event.kind = Kind::Anything;
            }
            all.push(event);
        }
        all
    }

    fn want(
        &self,
        wants: &mut Wants<'a>,
        Pod { entry, place }: Pod<'a>,
        Event { window, kind }: Event,
        has_usage: bool,
    ) {
        let (key, state) = (&entry.key, place.state.as_ref());
        let detail: &[&Query] = match kind {
            Kind::Anything => &[&USAGE, &DETAIL, &PRESSURE, &CHILD_KILLS, &CGROUP_START],
            Kind::Start => &[&USAGE, &DETAIL, &PRESSURE],
            Kind::End => &[&USAGE, &DETAIL, &CHILD_KILLS],
        };
        wants.add(
            &place.cadvisor,
            &detail[usize::from(has_usage)..],
            key,
            window,
        );
        match kind {
            Kind::Anything => wants.add(
                state,
                &[&RESOURCES, &STARTS, &POD_START, &RESTARTS, &EXITS],
                key,
                window,
            ),
            Kind::Start => {
                let until = (window.end - YOUNG_SECONDS + USUALLY_READY)
                    .max(window.start + YOUNG_SECONDS / 2.0);
                let status = [&RESOURCES, &STARTS, &POD_START];
                let status = if self.layout.state_labels.contains("uid") {
                    &status[..2]
                } else {
                    &status
                };
                wants.add(
                    state,
                    status,
                    key,
                    Window::new(window.start, until.min(window.end)),
                );
            }
            Kind::End if !self.cuts.is_empty() => wants.add(state, &[&RESOURCES], key, window),
            Kind::End => {}
        }
        if kind != Kind::Start && self.fate_is_open(entry) {
            wants.add(state, &[&FATE], key, window);
        }
        if state.is_none() {
            wants.add(&place.cadvisor, &[&CGROUP_LIMITS], key, window);
        }
        wants.add(place.jvm.as_ref(), &[&JVM_USED, &JVM_DETAIL], key, window);
        wants.add(&place.cluster.coroot, &[&JVM_COROOT], key, window);
    }

    /// Whether the pod may have been evicted or refused, or have ended, with nothing else to show it.
    fn fate_is_open(&self, entry: &PodEntry) -> bool {
        let ends_are_hidden = !self
            .layout
            .has("kube_pod_container_status_terminated_reason");
        entry.has_failed
            || !entry.has_usage
            || (ends_are_hidden
                && (entry.may_complete || self.layout.has("kube_pod_status_reason")))
    }
}

/// One for each scope and each few hundred pods.
fn reads(scan: &Scan, window: Window) -> Vec<Read> {
    let mut by_scope: Vec<(&Scope, Vec<PodKey>)> = Vec::new();
    for (scope, pod) in scan
        .pods
        .iter()
        .filter_map(|pod| Some(((scan.scope)(pod.place)?, pod.entry.key.clone())))
    {
        match by_scope
            .iter_mut()
            .find(|(own, pods)| *own == scope && pods.len() < PODS_PER_READ)
        {
            Some((_, pods)) => pods.push(pod),
            None => by_scope.push((scope, vec![pod])),
        }
    }
    by_scope
        .into_iter()
        .map(|(scope, pods)| scope.of_pods(&[scan.query], pods, window))
        .collect()
}
