//! What only a pod that is still there can tell: its probes, its runtimes, and memory that no container accounts for.

use super::Context;
use super::rows::shared_memory;
use super::store::{ContainerSeries, Family, PodSeries, Track, runtime_of};
use crate::model::inventory::{Container, Pod, Probes};
use crate::model::quantity::MI;
use crate::model::resources::Role;
use crate::model::stats;
use crate::source::prometheus::wire::series::{Sample, Timeline};

/// Less than this share of a pod's memory, or than this much, is its sandbox or samples that are out of step.
const NOTICEABLE: (f64, f64) = (0.1, 32.0 * MI);
/// Go reports no memory limit as the largest 64-bit number.
const NO_GO_LIMIT: f64 = 1e15;

pub fn describe(pod: &mut Pod, series: &PodSeries, context: &Context) {
    if !pod.is_active_at(context.window.end) {
        return;
    }
    let running = |container: &&mut Container| container.role != Role::Init;
    let is_alone = pod.containers.iter_mut().filter(running).count() == 1;
    for container in pod.containers.iter_mut().filter(running) {
        let own = &series[&container.name].program;
        container.probes = context.has_probes.then(|| probes(own));
        // A series with no container label is the program's only where there is one program.
        let unlabelled = series.get("").filter(|_| is_alone).map(|pod| &pod.program);
        for (metric, samples) in [own]
            .into_iter()
            .chain(unlabelled)
            .flat_map(|track| track.each(Family::Runtime))
        {
            container.runtime = container
                .runtime
                .into_iter()
                .chain(runtime_of(metric))
                .min();
            container.fills_limit |= metric == "go_gc_gomemlimit_bytes"
                && samples.last().is_some_and(|sample| sample.1 < NO_GO_LIMIT);
        }
    }
    let left = left_in_pod(pod, series);
    let latest = |container: &Container| {
        newest(&series[&container.name])
            .and_then(|track| track.get(Family::Memory).last().map(|sample| sample.1))
    };
    let largest = pod
        .containers
        .iter_mut()
        .filter(running)
        .max_by_key(|container| latest(container).unwrap_or(0.0) as u64);
    if let Some(container) = largest {
        container.left_in_pod = left;
    }
}

fn probes(track: &Track) -> Probes {
    let mut probes = Probes::default();
    for (kind, counts) in track
        .each(Family::Probe)
        .filter(|(kind, _)| !kind.starts_with("readiness/"))
    {
        probes.can_kill = true;
        probes.have_failed |= kind.ends_with("/failed") && counts.iter().any(|count| count.1 > 0.0);
    }
    probes
}

/// The cgroup with the latest working set.
fn newest(container: &ContainerSeries) -> Option<&Track> {
    let dated = container
        .cgroups()
        .filter_map(|(_, track)| Some((track.get(Family::Memory).last()?.0, track)));
    dated
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, track)| track)
}

/// A memory-backed volume outlives the container that filled it, and is then charged to the pod alone. So is page
/// cache, which counts unless the pod's series show it.
fn left_in_pod(pod: &Pod, series: &PodSeries) -> Option<f64> {
    let whole = newest(series.get("")?)?;
    let running = pod
        .containers
        .iter()
        .filter(|container| container.role != Role::Init);
    let containers: Vec<&Track> = running
        .map(|container| newest(&series[&container.name]))
        .collect::<Option<_>>()?;
    let unclaimed = |figure: &dyn Fn(&Track) -> Vec<Sample>| {
        let own: Vec<Vec<Sample>> = containers.iter().map(|track| figure(track)).collect();
        let at = |(time, bytes): Sample| {
            Some(
                bytes
                    - own
                        .iter()
                        .map(|samples| samples.interpolate(time))
                        .sum::<Option<f64>>()?,
            )
        };
        stats::min(figure(whole).into_iter().filter_map(at))
    };
    let working_set = unclaimed(&|track| track.get(Family::Memory).into_owned())?;
    let left = unclaimed(&|track| shared_memory(track))
        .map_or(working_set, |shared| shared.min(working_set));
    let total = whole.get(Family::Memory).last()?.1;
    (left >= NOTICEABLE.1.max(NOTICEABLE.0 * total) && left < total).then_some(left)
}
