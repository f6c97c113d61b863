//! From the series under one pod name to the pods that bore it, with their containers and resources.

use std::collections::BTreeSet;

use super::exits::Exits;
use super::lives::{self, Finder, Segment};
use super::owners::PodEntry;
use super::rows::{self, JvmSeries};
use super::status::{ALWAYS, Status};
use super::store::{Family, PodSeries, Track};
use super::{Context, present};
use crate::model::inventory::{Container, ExitReason, Life, Owner, Pod};
use crate::model::resources::{Resource, Resources, Role};
use crate::model::shard::Rows;
use crate::model::stats;
use crate::model::time::Window;
use crate::source::prometheus::wire::series::{Sample, Timeline, tidy};

/// The kubelet restarts a container within five minutes; this leaves room for a slow image pull.
const LONGEST_BACK_OFF: f64 = 900.0;

/// Builds a shard's pods and rows.
pub struct Assembler<'a> {
    context: &'a Context<'a>,
    pub rows: Rows,
    next_life: u32,
    /// Times at which the server is known to have been scraping; kept only when start times are missing.
    scrapes: Vec<Sample>,
}

/// The segments of a container's series, and for each of its lives the index of its own.
type Sources<'a> = (Vec<Segment<'a>>, Vec<Option<usize>>);

/// One of the pods that had a name: a StatefulSet reuses them.
struct Incarnation<'a> {
    uid: &'a str,
    /// Its share of the series under that UID, which is all of them unless the label was dropped.
    share: Window,
    /// When kube-state-metrics showed it.
    listed: Option<Window>,
    created: Option<f64>,
}

impl<'a> Assembler<'a> {
    pub fn new<'s>(context: &'a Context<'a>, pods: impl Iterator<Item = &'s PodSeries>) -> Self {
        let mut scrapes = Vec::new();
        if !context.has("container_start_time_seconds") {
            for container in pods.flat_map(PodSeries::values) {
                container
                    .cgroups()
                    .for_each(|(_, track)| scrapes.extend_from_slice(&track.get(Family::Memory)));
                container
                    .states
                    .values()
                    .for_each(|track| scrapes.extend_from_slice(&track.get(Family::Restarts)));
            }
            tidy(&mut scrapes);
        }
        Self {
            context,
            rows: Rows::default(),
            next_life: 0,
            scrapes,
        }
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

    /// `reign` is the time in which it bore its name.
    fn pod(
        &mut self,
        entry: &PodEntry,
        owner: &Owner,
        series: &PodSeries,
        incarnation: &Incarnation,
        reign: Window,
    ) -> Option<Pod> {
        let whole = incarnation.status(series, "");
        let (mut containers, sources): (Vec<Container>, Vec<Sources>) = series
            .keys()
            .filter(|name| !name.is_empty())
            .filter_map(|name| self.container(entry, series, name, incarnation, reign))
            .unzip();
        mark_unlabelled_sidecars(&mut containers);
        let ran = containers
            .iter()
            .flat_map(|container| &container.lives)
            .map(|life| life.seen)
            .reduce(Window::hull);
        // A node refused it, or it was evicted before the window.
        if ran.is_none()
            && whole
                .outcome()
                .is_some_and(|(_, outcome)| outcome == ExitReason::Failed)
        {
            return None;
        }
        let mut active = incarnation
            .listed
            .into_iter()
            .chain(ran)
            .reduce(Window::hull)?;
        active.start = active.start.min(incarnation.created.unwrap_or(f64::MAX));
        let exit = |container: &Container| match container.lives.last() {
            Some(life) => life.exit.map(|exit| exit.time),
            None => Some(
                incarnation
                    .status(series, &container.name)
                    .reasons(Family::ExitReason)
                    .first_in(ALWAYS)?
                    .0,
            ),
        };
        let apps = containers
            .iter()
            .filter(|container| container.role == Role::App);
        // An evicted pod stays listed, with no completion time, and nothing in it is started again.
        let is_final = |time: &f64| {
            owner.kind.runs_to_completion()
                || whole.outcome().is_some()
                || active.end - time > LONGEST_BACK_OFF
        };
        let exited = apps
            .map(exit)
            .collect::<Option<Vec<f64>>>()
            .and_then(stats::max)
            .filter(is_final);
        if let Some(finished) = whole
            .completion()
            .or(exited)
            .or(whole.outcome().map(|outcome| outcome.0))
        {
            active.end = active.end.min(finished);
        }
        let (created, active) = (active.start, active.overlap(self.context.window)?);

        self.push_rows(series, &mut containers, &sources);
        let statuses = containers
            .iter()
            .filter_map(|container| incarnation.status(series, &container.name).track);
        let cgroups = sources
            .iter()
            .flat_map(|(segments, _)| segments)
            .map(|segment| segment.track);
        let node = statuses.chain(cgroups).find_map(|track| track.node.clone());
        let mut pod = Pod {
            name: entry.key.name.clone(),
            node_size: node
                .as_ref()
                .and_then(|node| self.context.nodes.get(node))
                .copied()
                .unwrap_or_default(),
            scheduled: node.is_some() || ran.is_some() || incarnation.created.is_some(),
            node,
            revision: entry.revision.clone(),
            evicted: !whole.get(Family::PodEvicted).is_empty(),
            created,
            active,
            containers,
        };
        present::describe(&mut pod, series, self.context);
        Some(pod)
    }

    fn container<'s>(
        &self,
        entry: &PodEntry,
        series: &'s PodSeries,
        name: &str,
        incarnation: &Incarnation,
        reign: Window,
    ) -> Option<(Container, Sources<'s>)> {
        let (context, own) = (self.context, &series[name]);
        let (status, pod) = (
            incarnation.status(series, name),
            incarnation.status(series, ""),
        );
        let mut segments = lives::segments(own, &status, context.spacing);
        segments.retain(|segment| reign.contains(segment.seen.start));
        // kube-state-metrics does not list the container that `kubectl debug` adds to a running pod.
        let joined_late = |first: &Segment| {
            incarnation
                .listed
                .is_some_and(|listed| first.seen.start > listed.start + 5.0 * context.spacing)
        };
        let is_listed = status.listed().is_some();
        if !is_listed && segments.first().is_none_or(joined_late) {
            return None;
        }
        let exits = Exits::new(context, status, pod);
        let finder = Finder {
            context,
            scrapes: &self.scrapes,
            status,
            pod,
            created: incarnation.created,
        };
        let (lives, owners): (Vec<_>, Vec<_>) = finder.lives(&segments, &exits).into_iter().unzip();
        // The reason for a restart is in one series, and the reason for a last exit in another.
        let is_hidden = |(index, life): (usize, &Life)| {
            let series = if index + 1 < lives.len() {
                "last_terminated_reason"
            } else {
                "terminated_reason"
            };
            let may_be_a_kill = life.exit.map_or(
                entry.may_complete && life.seen.end < context.window.end - LONGEST_BACK_OFF,
                |exit| exit.reason == ExitReason::Failed,
            );
            may_be_a_kill
                && !context.has(&format!("kube_pod_container_status_{series}"))
                && status
                    .reasons(Family::LastExitReason)
                    .first_in(ALWAYS)
                    .is_none()
        };
        let container = Container {
            name: name.to_owned(),
            role: match (entry.sidecars.contains(name), own.is_init) {
                (true, _) => Role::Sidecar,
                (_, true) => Role::Init,
                _ => Role::App,
            },
            specs: if is_listed {
                status.specs()
            } else {
                cgroup_specs(&segments)
            },
            status_known: is_listed && context.has("kube_pod_container_status_restarts_total"),
            killed_earlier: exits.was_killed_earlier(lives.iter()),
            kills_hidden: lives.iter().enumerate().any(is_hidden),
            coarse: segments
                .iter()
                .any(|segment| !segment.track.get(Family::CoarseCpuRate).is_empty()),
            lives,
            ..Container::default()
        };
        Some((container, (segments, owners)))
    }

    fn push_rows(&mut self, series: &PodSeries, containers: &mut [Container], sources: &[Sources]) {
        let host = jvm_host(series, containers, sources);
        for (container, (segments, owners)) in containers.iter_mut().zip(sources) {
            let jvm = host
                .filter(|(name, _)| *name == container.name)
                .map(|(_, track)| JvmSeries::new(track));
            for (life, segment) in container.lives.iter_mut().zip(owners) {
                life.id = self.next_life;
                self.next_life += 1;
                if let Some(segment) = segment {
                    rows::push(
                        &mut self.rows,
                        self.context,
                        life,
                        &segments[*segment],
                        jvm.as_ref(),
                    );
                }
            }
        }
    }
}

impl Incarnation<'_> {
    /// Of a container, or with the empty name of the pod.
    fn status<'s>(&self, series: &'s PodSeries, name: &str) -> Status<'s> {
        Status {
            track: series
                .get(name)
                .and_then(|container| container.states.get(self.uid)),
            share: self.share,
        }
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
                Status {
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
    segments: &[Sources],
) -> Option<(&'a str, &'a Track)> {
    let (label, track) = series
        .iter()
        .map(|(name, container)| (name, &container.program))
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
