//! Each start of a container, and the typical one.

use super::summary::{CPU_NOISE, Figures, Summary};
use crate::model::inventory::ExitReason;
use crate::model::profile::{Release, Start, Startup};
use crate::model::stats::{self, rounded};

impl Summary<'_> {
    pub fn start(&self, life: &Figures) -> Start {
        let Figures {
            run, end, startup, ..
        } = *life;
        let get = |name| startup.and_then(|record| record.get(name));
        let sampled = get("age").filter(|_| life.anchored);
        let exit = run.life.exit.map(|exit| exit.reason);
        // The last row of the boot runs on into steady state.
        let overrun = end.map_or(0.0, |end| {
            life.baseline * (sampled.unwrap_or(0.0) - end.seconds).max(0.0)
        });
        let cpu_seconds = get("cpu_peak")
            .and(sampled)
            .and(get("cpu_seconds"))
            .map(|total| (total - overrun).max(0.0));
        // A service that died before it settled has no boot to time.
        let whole_life = self
            .subject
            .one_phase
            .then(|| sampled.unwrap_or(run.lifetime()));
        Start {
            time: run.life.began(),
            estimated: run.life.start_estimated,
            pod: run.pod.name.clone(),
            node: run.pod.node.clone(),
            image: run.life.image.clone(),
            cpu_limit_cores: run.spec_at_start().and_then(|spec| spec.cpu_limit_cores),
            finished: end.is_some()
                || (self.subject.one_phase
                    && sampled.is_some()
                    && exit.is_none_or(|exit| exit == ExitReason::Completed)),
            seconds: end
                .map(|end| end.seconds)
                .or(whole_life.filter(|seconds| *seconds > 0.0))
                .map(|seconds| rounded(seconds, 1)),
            ready_seconds: run
                .ready_ages()
                .map(|(after, by)| (after + by) / 2.0)
                .or(run.long_unready())
                .filter(|_| !self.subject.one_phase)
                .map(|age| rounded(age, 1)),
            cpu_seconds: cpu_seconds.map(|total| rounded(total, 2)),
            cpu_peak_cores: get("cpu_peak").map(|cores| rounded(cores, 4)),
            memory_peak_bytes: stats::max_known([get("memory_max"), get("high_water")]),
            throttled_ratio: startup
                .and_then(|record| record.ratio("throttled", "periods"))
                .map(|ratio| rounded(ratio.min(1.0), 3)),
            cpu_pressure_ratio: end
                .zip(startup)
                .filter(|(_, record)| record.value("pressure_known") > 0.0)
                .and_then(|(end, record)| stats::ratio(record.value("pressure"), end.seconds))
                .map(|ratio| rounded(ratio.min(1.0), 3)),
            exit,
            is_current: self.subject.is_current_release(run),
        }
    }

    pub fn startup(&self, starts: &[&Start]) -> Option<Startup> {
        if starts.is_empty() {
            return None;
        }
        // Each filter applies only if some start passes it. Boots under another CPU limit ran at another speed.
        let limit = self
            .subject
            .newest
            .1
            .specs
            .first()
            .and_then(|spec| spec.1.cpu_limit_cores);
        let mut typical = starts.to_vec();
        narrow(&mut typical, |start| start.finished);
        narrow(&mut typical, |start| start.cpu_limit_cores == limit);
        let work =
            |starts: &[&Start]| stats::median(starts.iter().filter_map(|start| start.cpu_seconds));
        let mut latest = typical.clone();
        narrow(&mut latest, |start| start.is_current);
        if work(&latest)
            .zip(work(&typical))
            .is_some_and(|(latest, all)| latest > CPU_NOISE * all + 1.0)
        {
            typical = latest;
        }
        let median = |value: fn(&Start) -> Option<f64>, decimals| {
            stats::median(typical.iter().filter_map(|start| value(start)))
                .map(|value| rounded(value, decimals))
        };
        Some(Startup {
            seconds: median(|start| start.seconds, 1),
            slowest_seconds: stats::max_known(typical.iter().map(|start| start.seconds)),
            ready_seconds: median(|start| start.ready_seconds, 1),
            slowest_ready_seconds: stats::max_known(
                typical.iter().map(|start| start.ready_seconds),
            ),
            cpu_seconds: median(|start| start.cpu_seconds, 2),
            most_cpu_seconds: stats::max_known(typical.iter().map(|start| start.cpu_seconds)),
            cpu_peak_cores: stats::max_known(starts.iter().map(|start| start.cpu_peak_cores)),
            memory_peak_bytes: stats::max_known(starts.iter().map(|start| start.memory_peak_bytes)),
            throttled_ratio: median(|start| start.throttled_ratio, 3),
            cpu_pressure_ratio: median(|start| start.cpu_pressure_ratio, 3),
            oom_kills: None,
        })
    }
}

fn narrow(starts: &mut Vec<&Start>, wanted: impl Fn(&Start) -> bool) {
    if starts.iter().any(|start| wanted(start)) {
        starts.retain(|start| wanted(start));
    }
}

/// In the order in which they were first started.
pub fn releases(starts: &[Start]) -> Vec<Release> {
    let mut by_image: indexmap::IndexMap<&str, Vec<&Start>> = indexmap::IndexMap::new();
    for start in starts {
        if let Some(image) = &start.image {
            by_image.entry(image).or_default().push(start);
        }
    }
    let release = |(image, starts): (&str, Vec<&Start>)| {
        let median = |value: fn(&Start) -> Option<f64>| {
            stats::median(
                starts
                    .iter()
                    .filter(|start| start.finished)
                    .filter_map(|start| value(start)),
            )
            .map(|value| rounded(value, 2))
        };
        Release {
            image: image.to_owned(),
            first_start: starts[0].time,
            starts: starts.len(),
            seconds: median(|start| start.seconds),
            cpu_seconds: median(|start| start.cpu_seconds),
            memory_peak_bytes: stats::max_known(starts.iter().map(|start| start.memory_peak_bytes)),
        }
    };
    by_image.into_iter().map(release).collect()
}
