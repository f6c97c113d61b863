//! The plan for reading a shard: scan the window in steps, then read raw samples wherever something happened.
//!
//! Starts, restarts and ends are a small part of a week, and between them a rollup says enough.

use anyhow::Result;

use super::catalog::PodEntry;
use super::client::Client;
use super::layout::{Layout, Place, Scope};
use super::query::{self, Query, Read, Rollup};
use super::series::{Sample, Timeline, tidy};
use super::store::{Family, PodSeries, Store};
use crate::model::inventory::{Pod, Workload};
use crate::model::shard::YOUNG_SECONDS;
use crate::model::time::{HOUR, MINUTE, Window};

/// Steps that share no factor with a minute, so that a job which recurs every 5 or 15 minutes is
/// met at every phase.
const STEPS: [f64; 7] = [67.0, 127.0, 337.0, 487.0, 787.0, 1087.0, 1387.0];
/// Keeps a query under VictoriaMetrics's 16 KiB.
pub const PODS_PER_READ: usize = 200;
/// Room for scrapes that come late, and for kube-state-metrics to notice a change.
pub const SLACK: f64 = 2.0 * MINUTE;

/// The status of a starting pod is read for this long, and further only if it is not Ready by then.
const USUALLY_READY: f64 = 4.0 * MINUTE;

/// Events this close share a read. Longer brings more needless samples, shorter more requests.
const BATCH_SECONDS: f64 = 90.0 * MINUTE;

pub struct Fetch<'a> {
    pub client: &'a Client,
    pub layout: &'a Layout,
    pub place: &'a Place,
    /// Times at which the result will be cut, and so needs raw samples too. With any, the caller looks
    /// at history, so late resizes of pods that are gone are looked for as well.
    pub cuts: &'a [f64],
}

/// Pods, and a time in which to read them raw.
struct Zoom {
    pods: Vec<String>,
    event: Event,
}

#[derive(Clone, Copy)]
struct Event {
    window: Window,
    kind: Kind,
}

/// A server's cost is mostly per series, and the start and end of a plain service pod take few to describe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Anything,
    Start,
    End,
}

impl Fetch<'_> {
    /// The series, and the step of their rollups.
    pub async fn shard(&self, pods: &[&PodEntry]) -> Result<(Store, f64)> {
        let (mut store, window, step) =
            (Store::default(), self.layout.window, self.step(pods.len()));
        let (mut everyone, mut zooms, mut has_usage) = (vec![window], Vec::new(), false);
        let mut scanned = None;
        if window.seconds() > HOUR {
            let grid = Window::new(
                (window.start / step + 1.0).ceil() * step,
                (window.end / step).floor() * step,
            );
            everyone = vec![
                Window::new(window.start, grid.start - step + SLACK),
                Window::new(grid.end - SLACK, window.end),
            ];
            everyone.extend(
                self.cuts
                    .iter()
                    .filter_map(|cut| Window::new(cut - 2.0 * SLACK, cut + SLACK).overlap(window)),
            );
            has_usage = self.scan(pods, (grid, step), &everyone, &mut store).await?;
            zooms = self.batch(pods, &store, step);
            scanned = Some(grid);
        }
        for pods in names(pods, |_| true).chunks(PODS_PER_READ) {
            zooms.extend(everyone.iter().map(|&window| Zoom {
                pods: pods.to_vec(),
                event: Event {
                    window,
                    kind: Kind::Anything,
                },
            }));
        }
        self.zoom(&zooms, has_usage, &mut store).await?;
        let bursts = match scanned {
            Some(grid) => self.busiest_steps(&store, (grid, step)).await?,
            None => Vec::new(),
        };
        self.follow_up(bursts, &mut store).await?;
        Ok((store, step))
    }

    /// Remote read brings every sample anyway, so it can afford more points. A huge workload needs fewer from each pod.
    fn step(&self, pods: usize) -> f64 {
        let points = if self.client.uses_remote_read() {
            2000.0
        } else {
            800.0
        };
        let wanted = self.layout.window.seconds() / points * (pods as f64 / 400.0).max(1.0);
        let fits = |step: &f64| *step >= wanted.max(self.layout.spacing);
        STEPS
            .into_iter()
            .find(fits)
            .unwrap_or(STEPS[STEPS.len() - 1])
    }

    /// True when it brought the raw CPU and memory samples that the zooms would, those in `everyone` included.
    async fn scan(
        &self,
        pods: &[&PodEntry],
        (grid, step): (Window, f64),
        everyone: &[Window],
        store: &mut Store,
    ) -> Result<bool> {
        let spacing = self.layout.spacing;
        let minute = (MINUTE + spacing).max(2.0 * spacing + 15.0).round();
        let rollup = |query: &'static Query, range, family| (Rollup { query, range }, family);
        let mut cpu = vec![rollup(&query::CPU_RATE, minute, Family::CpuRate)];
        let lacks_ids = pods.iter().any(|pod| pod.lacks_ids);
        if lacks_ids {
            cpu.push(rollup(&query::CPU_RESETS, step + minute, Family::CpuResets));
        }
        let memory = vec![
            rollup(&query::MEMORY_SAMPLE, minute, Family::MemorySample),
            rollup(&query::MEMORY_PEAK, step, Family::MemoryPeak),
        ];
        let reasons_known = self
            .layout
            .has("kube_pod_container_status_last_terminated_reason");
        let eventful = names(pods, |pod| {
            pod.has_restarted || !pod.has_usage || !reasons_known
        });
        let running = names(pods, |pod| pod.has_usage);
        let scans = [
            (Some(&self.place.cadvisor), &running, cpu),
            (Some(&self.place.cadvisor), &running, memory),
            (
                self.place.state.as_ref(),
                &eventful,
                vec![rollup(&query::RESTARTS, step, Family::RestartsByStep)],
            ),
            (
                self.place.jvm.as_ref(),
                &running,
                vec![rollup(&query::JVM_PEAK, step, Family::JvmPeak)],
            ),
        ];
        let mut reads = Vec::new();
        for (scope, pods, rollups) in scans {
            let (rollups, families): (Vec<Rollup>, Vec<Family>) = rollups.into_iter().unzip();
            // Without ids, a start can be anywhere in a series, so its edges are not enough.
            let is_usage =
                matches!(families[0], Family::CpuRate | Family::MemorySample) && !lacks_ids;
            let keep = move |samples: &[Sample]| {
                if is_usage {
                    edges(samples, step, everyone)
                } else {
                    Vec::new()
                }
            };
            for read in scope.iter().flat_map(|scope| {
                pods.chunks(PODS_PER_READ)
                    .map(|pods| scope.read(rollups[0].query, pods, self.layout.window))
            }) {
                let (rollups, families) = (rollups.clone(), families.clone());
                reads.push(async move {
                    anyhow::Ok((
                        families,
                        is_usage,
                        self.client
                            .rollups(read, &rollups, (grid, step), &keep)
                            .await?,
                    ))
                });
            }
        }
        let mut has_usage = !lacks_ids;
        for (families, is_usage, found) in futures::future::try_join_all(reads).await? {
            found
                .points
                .into_iter()
                .for_each(|(index, series)| store.add(families[index], series));
            has_usage &= !is_usage || found.raw.is_some();
            store.add_raw(found.raw.unwrap_or_default());
        }
        Ok(has_usage)
    }

    /// Joins events that are close in time into one read each, since every request has a fixed cost.
    fn batch(&self, pods: &[&PodEntry], store: &Store, step: f64) -> Vec<Zoom> {
        let starts_are_listed =
            self.place.state.is_some() && self.layout.has("kube_pod_container_state_started");
        let mut events: Vec<(Event, &String)> = Vec::new();
        for (pod, series) in pods
            .iter()
            .filter_map(|pod| Some((pod, store.pods.get(&pod.name)?)))
        {
            let mut states = series
                .values()
                .flat_map(|container| container.states.values());
            let has_restarted = pod.has_restarted
                || states.any(|track| {
                    track
                        .get(Family::RestartsByStep)
                        .iter()
                        .any(|point| point.1 > 0.0)
                });
            let is_plain = starts_are_listed
                && pod.has_usage
                && !(has_restarted || pod.lacks_ids || pod.may_complete);
            for mut event in events_of(series, step, self.layout.window) {
                if !is_plain || (pod.has_init && event.kind == Kind::Start) {
                    event.kind = Kind::Anything;
                }
                events.push((event, &pod.name));
            }
        }
        // A crash loop is read alone, or it would drag its neighbours along.
        let kind = |event: &Event| (event.kind, event.window.seconds() > 2.0 * HOUR);
        events.sort_by(|a, b| {
            kind(&a.0)
                .cmp(&kind(&b.0))
                .then(a.0.window.start.total_cmp(&b.0.window.start))
        });
        let mut zooms: Vec<Zoom> = Vec::new();
        for (event, pod) in events {
            let has_room = |zoom: &&mut Zoom| {
                let is_near = event.window.start - zoom.event.window.start <= BATCH_SECONDS;
                is_near
                    && kind(&event) == (zoom.event.kind, false)
                    && zoom.pods.len() < PODS_PER_READ
            };
            match zooms.last_mut().filter(has_room) {
                Some(zoom) => {
                    zoom.event.window = zoom.event.window.hull(event.window);
                    zoom.pods
                        .extend((!zoom.pods.contains(pod)).then(|| pod.clone()));
                }
                None => zooms.push(Zoom {
                    pods: vec![pod.clone()],
                    event,
                }),
            }
        }
        zooms
    }

    async fn zoom(&self, zooms: &[Zoom], has_usage: bool, store: &mut Store) -> Result<()> {
        let Place {
            cadvisor,
            state,
            jvm,
            coroot,
            ..
        } = self.place;
        let known: &[&str] = if has_usage {
            &["cpu_usage_seconds_total", "working_set_bytes"]
        } else {
            &[]
        };
        let pod_start: &[&str] = if self.layout.state_labels.contains("uid") {
            &["kube_pod_start_time"]
        } else {
            &[]
        };
        let mut reads = Vec::new();
        for Zoom { pods, event } in zooms {
            let read = |scope: &Scope, query: &Query| scope.read(query, pods, event.window);
            let (usage, status) = match event.kind {
                Kind::Anything => (
                    read(cadvisor, &query::CONTAINER_DETAIL),
                    state.as_ref().map(|state| read(state, &query::POD_DETAIL)),
                ),
                Kind::Start => {
                    let early = Window::new(
                        event.window.start,
                        (event.window.end - YOUNG_SECONDS + USUALLY_READY)
                            .max(event.window.start + YOUNG_SECONDS / 2.0)
                            .min(event.window.end),
                    );
                    let status = |state: &Scope| {
                        state
                            .read(&query::POD_DETAIL, pods, early)
                            .without(&["restarts_total", "_reason", "_timestamp"])
                            .without(pod_start)
                    };
                    (
                        read(cadvisor, &query::CONTAINER_DETAIL)
                            .without(&["oom_events_total", "start_time_seconds"]),
                        state.as_ref().map(status),
                    )
                }
                Kind::End => {
                    let requests = |state| read(state, &query::RESOURCES).without(&["limits"]);
                    (
                        read(cadvisor, &query::CONTAINER_END),
                        state
                            .as_ref()
                            .filter(|_| !self.cuts.is_empty())
                            .map(requests),
                    )
                }
            };
            let usage = usage.without(known);
            reads.extend(
                [
                    Some(usage),
                    status,
                    state
                        .is_none()
                        .then(|| read(cadvisor, &query::CONTAINER_LIMITS)),
                ]
                .into_iter()
                .flatten(),
            );
            reads.extend(
                jvm.iter()
                    .map(|jvm| read(jvm, &query::JVM_DETAIL))
                    .chain([read(coroot, &query::JVM_COROOT)]),
            );
        }
        store.add_raw(self.client.raw(reads).await?);
        Ok(())
    }

    /// What the newest pods were created with, where that was before the window.
    pub async fn original_resources(&self, workloads: &[Workload]) -> Result<Store> {
        let mut store = Store::default();
        if let Some(scope) = &self.place.state {
            let newest = workloads
                .iter()
                .filter_map(|workload| workload.newest_pod(self.layout.window.end));
            let older = newest.filter(|pod| pod.created < self.layout.window.start);
            let read = |pod: &Pod| {
                scope.read(
                    &query::RESOURCES,
                    std::slice::from_ref(&pod.name),
                    Window::new(pod.created, pod.created + SLACK),
                )
            };
            store.add_raw(
                self.client
                    .raw(older.map(read).collect::<Vec<Read>>())
                    .await?,
            );
        }
        Ok(store)
    }
}

fn names(pods: &[&PodEntry], wanted: impl Fn(&PodEntry) -> bool) -> Vec<String> {
    pods.iter()
        .filter(|pod| wanted(pod))
        .map(|pod| pod.name.clone())
        .collect()
}

/// The samples at the start and the end of each unbroken run, and those in `windows`.
fn edges(samples: &[Sample], step: f64, windows: &[Window]) -> Vec<Sample> {
    let runs = samples
        .chunk_by(|a, b| b.0 - a.0 < step)
        .filter_map(Timeline::span);
    let own = runs.flat_map(|run| {
        [
            Window::new(run.start, run.start + YOUNG_SECONDS),
            Window::ending(run.end, SLACK),
        ]
    });
    let mut kept: Vec<Sample> = own
        .chain(windows.iter().copied())
        .flat_map(|window| samples.inside(window))
        .copied()
        .collect();
    tidy(&mut kept);
    kept
}

/// When a pod's rollups show a start, a restart or an end, as disjoint windows in order.
fn events_of(pod: &PodSeries, step: f64, window: Window) -> Vec<Event> {
    let around = |time: f64, after: f64, kind| Event {
        window: Window::new(time - step - SLACK, time + after),
        kind,
    };
    let mut events = Vec::new();
    let mut edges = |points: &[Sample], after_start: f64| {
        for run in points
            .chunk_by(|a, b| b.0 - a.0 < 1.5 * step)
            .filter_map(Timeline::span)
        {
            events.extend([
                around(run.start, after_start, Kind::Start),
                around(run.end, SLACK, Kind::End),
            ]);
        }
    };
    let mut restarts = Vec::new();
    for container in pod.values() {
        for (_, track) in container.cgroups() {
            edges(&track.get(Family::MemoryPeak), YOUNG_SECONDS);
            restarts.extend(
                track
                    .get(Family::CpuResets)
                    .iter()
                    .filter(|point| point.1 > 0.0)
                    .map(|point| point.0),
            );
        }
        for track in container.states.values() {
            let points = track.get(Family::RestartsByStep);
            edges(&points, SLACK);
            restarts.extend(points.changes().skip(1).map(|point| point.0));
        }
    }
    events.extend(
        restarts
            .into_iter()
            .map(|time| around(time, YOUNG_SECONDS, Kind::Anything)),
    );
    events.sort_by(|a, b| a.window.start.total_cmp(&b.window.start));
    events.dedup_by(|next, last| {
        let touches = next.window.start <= last.window.end;
        if touches {
            *last = Event {
                window: last.window.hull(next.window),
                kind: if last.kind == next.kind {
                    last.kind
                } else {
                    Kind::Anything
                },
            };
        }
        touches
    });
    events
        .into_iter()
        .filter_map(|event| {
            Some(Event {
                window: event.window.overlap(window)?,
                ..event
            })
        })
        .collect()
}
