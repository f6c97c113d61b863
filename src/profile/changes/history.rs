//! Which values each pod had when, and the changes that this shows.

use crate::model::change::is_lowered;
use crate::model::inventory::{Container, Life, Pod};
use crate::model::resources::{Field, Resources};
use crate::model::shard::YOUNG_SECONDS;
use crate::model::time::{MINUTE, Window};
use crate::profile::lives::Subject;

/// Pods that show up this close together are one scrape's news, and none came before the other.
const SIMULTANEOUS: f64 = 30.0;
/// The most recent are judged. An autoscaler that resizes all day makes hundreds.
const MOST_STEPS: usize = 20;

/// The time that one pod's container had one set of values.
pub struct Stint<'a> {
    pub pod: &'a Pod,
    pub container: &'a Container,
    pub size: Resources,
    /// It may begin before the window.
    pub span: Window,
    pub is_resize: bool,
    /// The pod got no other values afterwards.
    pub is_last: bool,
}

pub struct Step {
    pub time: f64,
    pub last_time: f64,
    pub from: Resources,
    pub to: Resources,
    pub in_place: bool,
    pub in_force: bool,
}

pub struct History<'a> {
    /// Oldest first.
    pub stints: Vec<Stint<'a>>,
    pub steps: Vec<Step>,
}

impl<'a> Stint<'a> {
    pub fn lives(&self) -> impl Iterator<Item = &'a Life> + Clone {
        self.container.lives.iter().filter(|life| {
            life.seen.end >= self.span.start && (self.is_last || life.began() < self.span.end)
        })
    }

    /// Whether something that befell the pod at `time` did so under these values.
    pub fn covers(&self, time: f64) -> bool {
        (!self.is_resize || time >= self.span.start) && (self.is_last || time < self.span.end)
    }
}

/// Two-phase sizing shrinks each pod's requests soon after each start. That is its way of life, and no change.
fn is_shrink_after_boot(container: &Container, (time, size): (f64, Resources)) -> bool {
    let created = container.specs[0].1;
    let keeps_limits = size.memory_limit_bytes == created.memory_limit_bytes
        && (size.cpu_limit_cores == created.cpu_limit_cores
            || (size.is_guaranteed() && created.is_guaranteed()));
    let is_young = container
        .lives
        .iter()
        .any(|life| (0.0..=YOUNG_SECONDS).contains(&(time - life.began())));
    keeps_limits
        && is_young
        && Field::ALL
            .into_iter()
            .all(|field| size[field] <= created[field])
}

fn stints<'a>(pod: &'a Pod, container: &'a Container) -> Vec<Stint<'a>> {
    let mut stints: Vec<Stint> = Vec::new();
    for (index, &(mut time, size)) in container.specs.iter().enumerate() {
        if let Some(last) = stints.last_mut() {
            if size == last.size || is_shrink_after_boot(container, (time, size)) {
                continue;
            }
            // A lower memory limit can kill at once, before any scrape has shown it.
            if is_lowered(Field::MemoryLimit, last.size, size) {
                time = last.span.start.max(time - MINUTE);
            }
            (last.span.end, last.is_last) = (time, false);
        }
        let span = Window::new(if index == 0 { pod.created } else { time }, pod.active.end);
        stints.push(Stint {
            pod,
            container,
            size,
            span,
            is_resize: index > 0,
            is_last: true,
        });
    }
    stints
}

impl<'a> History<'a> {
    pub fn of(subject: &Subject<'a>, window: Window) -> Self {
        let known = subject
            .instances
            .iter()
            .filter(|(_, container)| container.status_known);
        let mut stints = Vec::from_iter(known.flat_map(|(pod, container)| stints(pod, container)));
        stints.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));
        let is_there = |size: Resources| {
            stints
                .iter()
                .any(|own| own.size == size && own.is_last && own.pod.is_active_at(window.end))
        };
        let mut steps: Vec<Step> = Vec::new();
        for [old, new] in stints
            .array_windows()
            .filter(|[old, new]| old.size != new.size)
        {
            let (time, from, to) = (new.span.start, old.size, new.size);
            // There and back and there again is one change: a rollout that was tried twice, or old pods among new ones.
            if let [.., first, back] = &mut steps[..]
                && (first.from, first.to, back.to) == (from, to, from)
            {
                first.last_time = time;
                steps.pop();
            } else if time > window.start.max(stints[0].span.start) + SIMULTANEOUS {
                steps.push(Step {
                    time,
                    last_time: time,
                    from,
                    to,
                    in_place: new.is_resize,
                    in_force: false,
                });
            }
        }
        // While a rollout is stuck, the old revision still replaces its pods. And of two pods first seen together,
        // either may be the newer.
        if let [.., first, back] = &steps[..]
            && first.from == back.to
            && stints.iter().any(|own| {
                own.size == first.to
                    && own.is_last
                    && own.pod.is_active_at(window.end)
                    && (own.pod.active.end > back.time + YOUNG_SECONDS
                        || own.span.start > back.time - 2.0 * SIMULTANEOUS)
            })
        {
            steps.pop();
        }
        if let Some(last) = steps.last_mut() {
            // A stuck rollout is undone with no new pod: its own go, and the old ones stay.
            last.in_force = is_there(last.to) || !is_there(last.from);
        }
        steps.drain(..steps.len().saturating_sub(MOST_STEPS));
        Self { stints, steps }
    }
}
