//! From the series under one pod name to the pods that bore it, with their containers and resources.

use std::collections::BTreeSet;

use super::catalog::PodEntry;
use super::layout::Layout;
use super::lives::{self, Segment, StatusSeries};
use super::rows::{self, JvmSeries};
use super::series::{Sample, Timeline};
use super::store::{ContainerSeries, Family, PodSeries, Store, Track};
use crate::model::inventory::{Container, Life, Owner, Pod};
use crate::model::resources::{Field, Resource, Resources, Role};
use crate::model::shard::Rows;
use crate::model::stats;
use crate::model::time::Window;

/// The kubelet restarts a container within five minutes; this leaves room for a slow image pull.
const LONGEST_BACK_OFF: f64 = 900.0;

/// Builds a shard's pods and rows.
pub struct Assembler {
    pub window: Window,
    pub step: f64,
    pub spacing: f64,
    pub rows: Rows,
    /// The store has kube-state-metrics' restart counts.
    restarts_listed: bool,
    next_life: u32,
    /// Times at which the server is known to have been scraping; kept only when start times are missing.
    scrapes: Vec<Sample>,
}

/// One of the pods that had a name: a StatefulSet reuses them.
struct Incarnation<'a> {
    uid: &'a str,
    /// Its share of the series under that UID, which is all of them unless the label was dropped.
    share: Window,
    /// When kube-state-metrics showed it.
    listed: Option<Window>,
    created: Option<f64>,
}

impl Assembler {
    pub fn new(store: &Store, layout: &Layout, step: f64) -> Self {
        let cgroups = || {
            store
                .pods
                .values()
                .flat_map(|pod| pod.values())
                .flat_map(ContainerSeries::cgroups)
        };
        let mut scrapes = Vec::new();
        if !layout.has("container_start_time_seconds") {
            cgroups().for_each(|(_, track)| scrapes.extend_from_slice(&track.get(Family::Memory)));
            let states = store
                .pods
                .values()
                .flat_map(|pod| pod.values())
                .flat_map(|container| container.states.values());
            states.for_each(|track| scrapes.extend_from_slice(&track.get(Family::Restarts)));
            super::series::tidy(&mut scrapes);
        }
        let restarts_listed = layout.has("kube_pod_container_status_restarts_total");
        Self {
            window: layout.window,
            step,
            spacing: layout.spacing,
            rows: Rows::default(),
            restarts_listed,
            next_life: 0,
            scrapes,
        }
    }

    /// Tells a series that begins because its container did from one that begins because scraping did.
    pub fn was_scraping_before(&self, time: f64) -> bool {
        !self
            .scrapes
            .inside(Window::new(
                time - 4.0 * self.spacing - 60.0,
                time - self.spacing - 20.0,
            ))
            .is_empty()
    }

    pub fn pods(&mut self, entry: &PodEntry, owner: &Owner, series: &PodSeries) -> Vec<Pod> {
        let incarnations = incarnations(series);
        let births: Vec<f64> = incarnations
            .iter()
            .map(|pod| {
                pod.created
                    .or(pod.listed.map(|listed| listed.start))
                    .unwrap_or(f64::MIN)
            })
            .collect();
        let mut pods = Vec::new();
        for (index, incarnation) in incarnations.iter().enumerate() {
            let from = if index == 0 {
                f64::MIN
            } else {
                births[index] - 1.0
            };
            let reign = Window::new(
                from,
                births.get(index + 1).map_or(f64::MAX, |next| next - 1.0),
            );
            pods.extend(self.pod(entry, owner, series, incarnation, reign));
        }
        pods
    }

    fn pod(
        &mut self,
        entry: &PodEntry,
        owner: &Owner,
        series: &PodSeries,
        incarnation: &Incarnation,
        reign: Window,
    ) -> Option<Pod> {
        let state = |name: &str| StatusSeries {
            track: series
                .get(name)
                .and_then(|container| container.states.get(incarnation.uid)),
            share: incarnation.share,
        };
        let whole = state("");
        let all_listed = incarnation.listed.map(|listed| listed.start);
        let (mut containers, mut node, mut segments) = (Vec::new(), None, Vec::new());
        for (name, container) in series.iter().filter(|(name, _)| !name.is_empty()) {
            let status = state(name);
            let mut own = lives::segments(container, &status, self.spacing);
            own.retain(|segment| reign.contains(segment.seen.start));
            // kube-state-metrics does not list the container that `kubectl debug` adds to a running pod.
            let joined_late = |first: &Segment| {
                all_listed.is_some_and(|since| first.seen.start > since + 5.0 * self.spacing)
            };
            if status.listed().is_none() && own.first().is_none_or(joined_late) {
                continue;
            }
            let tracks = status
                .track
                .into_iter()
                .chain(own.iter().map(|segment| segment.track));
            node = node.or(tracks.filter_map(|track| track.node.clone()).next());
            let role = match (entry.sidecars.contains(name), container.is_init) {
                (true, _) => Role::Sidecar,
                (_, true) => Role::Init,
                _ => Role::App,
            };
            let found = lives::lives(self, &own, &status, &whole, incarnation.created);
            let specs = if status.listed().is_some() {
                specs(&status)
            } else {
                cgroup_specs(&own)
            };
            let killed_earlier = lives::was_killed_earlier(&status, &found);
            let status_known = status.listed().is_some() && self.restarts_listed;
            let (lives, owners): (Vec<Life>, Vec<Option<usize>>) = found.into_iter().unzip();
            containers.push(Container {
                name: name.clone(),
                role,
                specs,
                status_known,
                killed_earlier,
                lives,
                ..Container::default()
            });
            segments.push((own, owners));
        }
        mark_unlabelled_sidecars(&mut containers);

        let ran = containers
            .iter()
            .flat_map(|container| &container.lives)
            .map(|life| life.seen)
            .reduce(Window::hull);
        let mut active = incarnation
            .listed
            .into_iter()
            .chain(ran)
            .reduce(Window::hull)?;
        active.start = active.start.min(incarnation.created.unwrap_or(f64::MAX));
        let apps = containers
            .iter()
            .filter(|container| container.role == Role::App);
        let exit = |container: &Container| match container.lives.last() {
            Some(life) => life.exit.map(|exit| exit.time),
            None => state(&container.name).terminated_since(),
        };
        // An evicted pod stays listed, with no completion time, and nothing in it is started again.
        let is_final =
            |time: &f64| owner.kind.runs_to_completion() || active.end - time > LONGEST_BACK_OFF;
        let exited = apps
            .map(exit)
            .collect::<Option<Vec<f64>>>()
            .and_then(stats::max)
            .filter(is_final);
        if let Some(finished) = whole.completion().or(exited) {
            active.end = active.end.min(finished);
        }
        let (created, active) = (active.start, active.overlap(self.window)?);

        let host = jvm_host(series, &containers, &segments);
        for (container, (segments, owners)) in containers.iter_mut().zip(&segments) {
            let jvm = host
                .filter(|(name, _)| *name == container.name)
                .map(|(_, track)| JvmSeries::new(track));
            for (life, segment) in container.lives.iter_mut().zip(owners) {
                life.id = self.next_life;
                self.next_life += 1;
                if let Some(segment) = segment {
                    rows::push(self, life, &segments[*segment], jvm.as_ref());
                }
            }
        }
        let scheduled = node.is_some() || ran.is_some() || incarnation.created.is_some();
        Some(Pod {
            name: entry.name.clone(),
            node,
            scheduled,
            created,
            active,
            containers,
            ..Pod::default()
        })
    }
}

fn incarnations(series: &PodSeries) -> Vec<Incarnation<'_>> {
    let uids: BTreeSet<&str> = series
        .values()
        .flat_map(|container| container.states.keys())
        .map(String::as_str)
        .collect();
    let mut found = Vec::new();
    for uid in uids {
        let starts = series
            .get("")
            .and_then(|pod| pod.states.get(uid))
            .map_or_default(|track| track.get(Family::PodStart));
        let mut births: Vec<Option<f64>> = starts
            .changes()
            .map(|sample| Some(sample.1))
            .take(if uid.is_empty() { usize::MAX } else { 1 })
            .collect();
        births.resize(births.len().max(1), None);
        for (index, created) in births.iter().enumerate() {
            let from = created.filter(|_| index > 0).unwrap_or(f64::MIN);
            let share = Window::new(
                from,
                births.get(index + 1).copied().flatten().unwrap_or(f64::MAX),
            );
            let listings = series.values().filter_map(|container| {
                StatusSeries {
                    track: container.states.get(uid),
                    share,
                }
                .listed()
            });
            let listed = listings.reduce(Window::hull);
            found.extend(listed.map(|_| Incarnation {
                uid,
                share,
                listed,
                created: *created,
            }));
        }
    }
    found.sort_by(|a, b| {
        a.listed
            .map(|listed| listed.start)
            .partial_cmp(&b.listed.map(|listed| listed.start))
            .expect("times are finite")
    });
    if found.is_empty() {
        found.push(Incarnation {
            uid: "",
            share: Window::default(),
            listed: None,
            created: None,
        });
    }
    found
}

/// The container's resources, and each later change to them.
pub fn specs(status: &StatusSeries) -> Vec<(f64, Resources)> {
    let series = Field::ALL.map(|field| {
        status.get(if field.is_limit() {
            Family::Limit(field.resource())
        } else {
            Family::Request(field.resource())
        })
    });
    let mut times: Vec<f64> = series
        .iter()
        .flat_map(|samples| samples.changes().skip(1))
        .map(|sample| sample.0)
        .collect();
    times.sort_by(f64::total_cmp);
    times.dedup();
    let at = |time: f64| {
        Resources::from_fn(|field| {
            let samples = &series[field as usize];
            samples
                .value_at(time)
                .or(samples.first().map(|sample| sample.1))
                .filter(|value| *value > 0.0)
        })
    };
    let first = stats::min(series.iter().filter_map(|samples| Some(samples.first()?.0)))
        .or(status.listed().map(|listed| listed.start));
    first
        .into_iter()
        .chain(times)
        .map(|time| (time, at(time)))
        .collect()
}

/// With no kube-state-metrics, the cgroup still shows the limits.
fn cgroup_specs(segments: &[Segment]) -> Vec<(f64, Resources)> {
    let spec = |segment: &Segment| {
        let first = |family| {
            segment
                .track
                .get(family)
                .inside(Window::new(segment.seen.start, f64::MAX))
                .first()
                .map(|sample| sample.1)
        };
        let mut resources = Resources::default();
        resources[Resource::Memory.limit()] =
            Some(first(Family::CgroupMemoryLimit)?).filter(|bytes| *bytes > 0.0);
        resources[Resource::Cpu.limit()] = first(Family::CgroupQuota)
            .zip(first(Family::CgroupPeriod))
            .and_then(|(quota, period)| stats::ratio(quota, period));
        Some((segment.seen.start, resources))
    };
    segments.iter().filter_map(spec).take(1).collect()
}

/// Before kube-state-metrics 2.11, only this shows a native sidecar: it runs on after the app has started.
fn mark_unlabelled_sidecars(containers: &mut [Container]) {
    let apps = containers
        .iter()
        .filter(|container| container.role == Role::App);
    let Some(app_start) =
        stats::min(apps.filter_map(|container| Some(container.lives.first()?.seen.start)))
    else {
        return;
    };
    for container in containers
        .iter_mut()
        .filter(|container| container.role == Role::Init)
    {
        if container.lives.iter().any(|life| {
            life.exit.is_none() && life.seen.end > app_start + 120.0 && life.seen.seconds() > 120.0
        }) {
            container.role = Role::Sidecar;
        }
    }
}

/// The container that a pod's JVM series describe. Their `container` label is the scraped port's, which
/// may be absent or a proxy's, so it counts only if that container is large enough to hold the heap.
fn jvm_host<'a>(
    series: &'a PodSeries,
    containers: &[Container],
    segments: &[(Vec<Segment>, Vec<Option<usize>>)],
) -> Option<(&'a str, &'a Track)> {
    let (label, track) = series
        .iter()
        .map(|(name, container)| (name, &container.jvm))
        .find(|(_, track)| track.each(Family::JvmUsed).next().is_some())?;
    let peak =
        |samples: &[Sample]| stats::max(samples.iter().map(|sample| sample.1)).unwrap_or(0.0);
    let largest_pool = stats::max(
        track
            .each(Family::JvmUsed)
            .map(|(_, samples)| peak(&samples)),
    )?;
    let sizes = containers
        .iter()
        .zip(segments)
        .map(|(container, (segments, _))| {
            let size = stats::max(
                segments
                    .iter()
                    .map(|segment| peak(&segment.track.get(Family::Memory))),
            )
            .unwrap_or(0.0);
            (
                container.name == *label && size >= largest_pool,
                size,
                &container.name,
            )
        });
    let host = sizes
        .max_by(|a, b| a.partial_cmp(b).expect("sizes are finite"))?
        .2;
    Some((series.get_key_value(host)?.0, track))
}
