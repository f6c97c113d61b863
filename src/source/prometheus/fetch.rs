//! The plan for reading a shard: scan the window in steps, then read raw samples wherever something happened.
//!
//! Starts, restarts and ends are a small part of a week, and between them a rollup says enough.

use std::collections::BTreeMap;

use anyhow::Result;

use super::catalog::PodEntry;
use super::client::Client;
use super::layout::{Layout, Place, Scope};
use super::query::{self, Query, Read, Rollup};
use super::series::{Sample, Timeline};
use super::store::{Family, PodSeries, Store};
use crate::model::inventory::Workload;
use crate::model::resources::Resource;
use crate::model::shard::YOUNG_SECONDS;
use crate::model::time::{HOUR, MINUTE, Window};

/// Steps that share no factor with a minute, so that a job which recurs every 5 or 15 minutes is
/// met at every phase.
const STEPS: [f64; 7] = [67.0, 127.0, 337.0, 487.0, 787.0, 1087.0, 1387.0];
/// Keeps a query under VictoriaMetrics's 16 KiB.
const PODS_PER_READ: usize = 200;
/// Room for scrapes that come late, and for kube-state-metrics to notice a change.
const SLACK: f64 = 2.0 * MINUTE;

pub struct Fetch<'a> {
    pub client: &'a Client,
    pub layout: &'a Layout,
    pub place: &'a Place,
    /// Times at which the result will be cut, and so needs raw samples too.
    pub cuts: &'a [f64],
}

/// Pods, and a time in which to read them raw.
type Zoom = (Vec<String>, Window);

impl Fetch<'_> {
    /// The series, and the step of their rollups.
    pub async fn shard(&self, pods: &[&PodEntry]) -> Result<(Store, f64)> {
        let (mut store, window, step) = (Store::default(), self.layout.window, self.step(pods.len()));
        let all = |window| {
            names(pods, |_| true).chunks(PODS_PER_READ).map(|pods| (pods.to_vec(), window)).collect::<Vec<Zoom>>()
        };
        let mut zooms = all(window);
        if window.seconds() > HOUR {
            let grid = Window::new((window.start / step + 1.0).ceil() * step, (window.end / step).floor() * step);
            self.scan(pods, grid, step, &mut store).await?;
            let mut everyone =
                vec![Window::new(window.start, grid.start - step + SLACK), Window::new(grid.end - SLACK, window.end)];
            everyone
                .extend(self.cuts.iter().filter_map(|cut| Window::new(cut - 2.0 * SLACK, cut + SLACK).overlap(window)));
            zooms = everyone.into_iter().flat_map(all).collect();
            zooms.extend(self.batch(&store, step));
        }
        self.zoom(&zooms, &mut store).await?;
        self.follow_up(&mut store).await?;
        Ok((store, step))
    }

    /// Remote read brings every sample anyway, so it can afford more points. A huge workload needs fewer from each pod.
    fn step(&self, pods: usize) -> f64 {
        let points = if self.client.uses_remote_read() { 2000.0 } else { 800.0 };
        let wanted = self.layout.window.seconds() / points * (pods as f64 / 400.0).max(1.0);
        let fits = |step: &f64| *step >= wanted.max(self.layout.spacing);
        STEPS.into_iter().find(fits).unwrap_or(STEPS[STEPS.len() - 1])
    }

    async fn scan(&self, pods: &[&PodEntry], grid: Window, step: f64, store: &mut Store) -> Result<()> {
        let spacing = self.layout.spacing;
        let minute = (MINUTE + spacing).max(2.0 * spacing + 15.0).round();
        let rollup = |query: &'static Query, range, family| (Rollup { query, range }, family);
        let mut cpu = vec![rollup(&query::CPU_RATE, minute, Family::CpuRate)];
        if pods.iter().any(|pod| pod.lacks_ids) {
            cpu.push(rollup(&query::CPU_RESETS, step + minute, Family::CpuResets));
        }
        let memory = vec![
            rollup(&query::MEMORY_SAMPLE, minute, Family::MemorySample),
            rollup(&query::MEMORY_PEAK, step, Family::MemoryPeak),
        ];
        let reasons_known = self.layout.has("kube_pod_container_status_last_terminated_reason");
        let eventful = names(pods, |pod| pod.has_restarted || !pod.has_usage || !reasons_known);
        let running = names(pods, |pod| pod.has_usage);
        let scans = [
            (Some(&self.place.cadvisor), &running, cpu),
            (Some(&self.place.cadvisor), &running, memory),
            (self.place.state.as_ref(), &eventful, vec![rollup(&query::RESTARTS, step, Family::RestartsByStep)]),
            (self.place.jvm.as_ref(), &running, vec![rollup(&query::JVM_PEAK, step, Family::JvmPeak)]),
        ];
        let mut reads = Vec::new();
        for (scope, pods, rollups) in scans {
            let (rollups, families): (Vec<Rollup>, Vec<Family>) = rollups.into_iter().unzip();
            for read in scope
                .iter()
                .flat_map(|scope| pods.chunks(PODS_PER_READ).map(|pods| scope.read(rollups[0].query, pods, grid)))
            {
                let (rollups, families) = (rollups.clone(), families.clone());
                reads.push(async move { anyhow::Ok((families, self.client.rollups(read, &rollups, step).await?)) });
            }
        }
        for (families, found) in futures::future::try_join_all(reads).await? {
            found.into_iter().for_each(|(index, series)| store.add(families[index], series));
        }
        Ok(())
    }

    /// Joins events that are close in time into one read each, since every request has a fixed cost.
    fn batch(&self, store: &Store, step: f64) -> Vec<Zoom> {
        let reach = if self.client.uses_remote_read() { 20.0 * MINUTE } else { 2.0 * HOUR };
        let mut events: Vec<(Window, &String)> = Vec::new();
        for (pod, series) in &store.pods {
            events.extend(eventful_times(series, step, self.layout.window).into_iter().map(|window| (window, pod)));
        }
        events.sort_by(|a, b| a.0.start.total_cmp(&b.0.start).then(a.1.cmp(b.1)));
        let mut zooms: Vec<Zoom> = Vec::new();
        let mut long = Vec::new();
        for (window, pod) in events {
            match zooms.last_mut() {
                // A crash loop is read alone, or it would drag its neighbours along.
                _ if window.seconds() > 2.0 * HOUR => long.push((vec![pod.clone()], window)),
                Some((pods, batch)) if window.start - batch.start <= reach && pods.len() < PODS_PER_READ => {
                    *batch = batch.hull(window);
                    if !pods.contains(pod) {
                        pods.push(pod.clone());
                    }
                }
                _ => zooms.push((vec![pod.clone()], window)),
            }
        }
        zooms.into_iter().chain(long).collect()
    }

    async fn zoom(&self, zooms: &[Zoom], store: &mut Store) -> Result<()> {
        let Place { cadvisor, state, jvm, coroot, .. } = self.place;
        let sources: [(Option<&Scope>, &Query); 5] = [
            (Some(cadvisor), &query::CONTAINER_DETAIL),
            (state.as_ref(), &query::POD_DETAIL),
            (state.is_none().then_some(cadvisor), &query::CONTAINER_LIMITS),
            (jvm.as_ref(), &query::JVM_DETAIL),
            (Some(coroot), &query::JVM_COROOT),
        ];
        let mut reads = Vec::new();
        for (pods, window) in zooms {
            reads.extend(sources.iter().filter_map(|(scope, query)| Some((*scope)?.read(query, pods, *window))));
        }
        store.add_raw(self.client.raw(reads).await?);
        Ok(())
    }

    /// Reads a series whole where it changed between two zooms.
    async fn follow_up(&self, store: &mut Store) -> Result<()> {
        let mut reads = Vec::new();
        for (pod, series) in store.pods.iter().collect::<BTreeMap<_, _>>() {
            let pod = std::slice::from_ref(pod);
            let cgroups = series.values().flat_map(|container| container.cgroups());
            if let Some(window) = hull(cgroups.filter_map(|(_, track)| unseen_change(&track.get(Family::ChildKills)))) {
                reads.push(self.place.cadvisor.read(&query::CHILD_KILLS, pod, window));
            }
            let families = Resource::ALL.map(|resource| [Family::Request(resource), Family::Limit(resource)]).concat();
            let states = series.values().flat_map(|container| container.states.values());
            let resized =
                hull(states.flat_map(|track| families.iter().filter_map(|family| unseen_change(&track.get(*family)))));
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

    /// What the newest pods were created with, where that was before the window.
    pub async fn original_resources(&self, workloads: &[Workload]) -> Result<Store> {
        let mut store = Store::default();
        if let Some(scope) = &self.place.state {
            let newest = workloads.iter().filter_map(|workload| workload.newest_pod());
            let older = newest.filter(|pod| pod.created < self.layout.window.start);
            let read = |pod: &crate::model::inventory::Pod| {
                scope.read(
                    &query::RESOURCES,
                    std::slice::from_ref(&pod.name),
                    Window::new(pod.created, pod.created + SLACK),
                )
            };
            store.add_raw(self.client.raw(older.map(read).collect::<Vec<Read>>()).await?);
        }
        Ok(store)
    }
}

fn names(pods: &[&PodEntry], wanted: impl Fn(&PodEntry) -> bool) -> Vec<String> {
    pods.iter().filter(|pod| wanted(pod)).map(|pod| pod.name.clone()).collect()
}

fn hull(windows: impl Iterator<Item = Window>) -> Option<Window> {
    windows.reduce(Window::hull)
}

/// From the first to the last change of value that no read saw happen.
fn unseen_change(samples: &[Sample]) -> Option<Window> {
    let unseen = samples.windows(2).filter(|pair| pair[0].1 != pair[1].1 && pair[1].0 - pair[0].0 > 5.0 * MINUTE);
    hull(unseen.map(|pair| Window::new(pair[0].0, pair[1].0)))
}

/// When a pod's rollups show a start, a restart or an end, as disjoint windows in order.
fn eventful_times(pod: &PodSeries, step: f64, window: Window) -> Vec<Window> {
    let ending = |time: f64| Window::new(time - step - SLACK, time + SLACK);
    let starting = |time: f64| Window::new(time - step - SLACK, time + YOUNG_SECONDS);
    let mut times = Vec::new();
    let mut edges = |points: &[Sample], start: &dyn Fn(f64) -> Window| {
        for run in points.chunk_by(|a, b| b.0 - a.0 < 1.5 * step).filter_map(Timeline::span) {
            times.extend([start(run.start), ending(run.end)]);
        }
    };
    let mut restarts = Vec::new();
    for container in pod.values() {
        for (_, track) in container.cgroups() {
            edges(&track.get(Family::MemoryPeak), &starting);
            restarts.extend(track.get(Family::CpuResets).iter().filter(|point| point.1 > 0.0).map(|point| point.0));
        }
        for track in container.states.values() {
            let points = track.get(Family::RestartsByStep);
            edges(&points, &|time| Window::new(time - step, time + SLACK));
            restarts.extend(points.changes().skip(1).map(|point| point.0));
        }
    }
    times.extend(restarts.into_iter().map(starting));
    times.sort_by(|a, b| a.start.total_cmp(&b.start));
    times.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            *last = last.hull(*next);
        }
        touches
    });
    times.into_iter().filter_map(|time| time.overlap(window)).collect()
}
