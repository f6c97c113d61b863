//! What differs between a container's settings before a change and after it.

use crate::manifest::patch::survey::{Probe, Said, Scaling};
use crate::manifest::workspace::Location;
use crate::model::bound::{Bound, Cause, Demand};
use crate::model::quantity::readable_memory;
use crate::model::resources::Field;
use crate::model::time::readable_duration;

/// The seconds that a boot may take, where that is known.
pub fn budget(said: &Said) -> Option<f64> {
    match said.probe {
        Probe::Absent => Some(f64::INFINITY),
        Probe::Seen(probe) | Probe::Fixed(probe) => Some(probe.budget()),
        Probe::Unseen => None,
    }
}

/// The size that its options give its heap or cache: in bytes, or as a share of the limit.
pub fn heap_options(said: &Said) -> (Option<f64>, Option<f64>) {
    let jvm = said.program.jvm.unwrap_or_default();
    (
        jvm.max_heap.or(said.program.fixed_size.map(|own| own.0)),
        jvm.max_share,
    )
}

pub fn heap(said: &Said) -> Option<f64> {
    let (bytes, share) = heap_options(said);
    bytes.or(share
        .zip(said.effective.memory_limit_bytes)
        .map(|(share, limit)| share * limit))
}

/// Those of its annotation.
pub fn kept_floors(said: &Said) -> impl Iterator<Item = &Bound> {
    said.bounds
        .iter()
        .filter(|bound| bound.cause == Cause::Harm)
}

pub fn lifted_floor<'a>(base: &'a Said, head: &Said) -> Option<&'a Bound> {
    let value = |bound: &Bound| match bound.demand {
        Demand::Floor(value) | Demand::Hold(value) => Some(value),
        _ => None,
    };
    kept_floors(base).find(|old| {
        !kept_floors(head).any(|new| new.field == old.field && value(new) >= value(old))
    })
}

pub fn earlier_target<'a>(base: &'a Said, target: &Scaling) -> Option<&'a Scaling> {
    base.targets
        .iter()
        .find(|own| own.resource == target.resource)
}

/// Each edit in words, with its place.
pub fn edits(base: Option<&Said>, head: &Said) -> Vec<(String, Location)> {
    let Some(base) = base else {
        return vec![("a new container".to_owned(), head.at.fields[0].clone())];
    };
    let mut edits = Vec::new();
    let mut compare = |what: &str,
                       [from, to]: [Option<f64>; 2],
                       show: &dyn Fn(f64) -> String,
                       location: &Location| {
        let show = |value: Option<f64>| {
            value
                .filter(|value| value.is_finite())
                .map_or("none".to_owned(), show)
        };
        edits.extend((from != to).then(|| {
            (
                format!("{what} {} → {}", show(from), show(to)),
                location.clone(),
            )
        }));
    };
    let both = [base, head];
    for field in Field::ALL {
        compare(
            &field.title(),
            both.map(|said| said.written[field]),
            &|value| field.readable(Some(value)),
            &head.at.fields[field as usize],
        );
    }
    compare(
        "probe",
        both.map(budget),
        &readable_duration,
        &head.at.probe,
    );
    compare(
        "replicas",
        both.map(|said| said.replicas.map(f64::from)),
        &|count| count.to_string(),
        &head.at.replicas,
    );
    if heap_options(base) != heap_options(head) {
        compare("heap", both.map(heap), &readable_memory, &head.at.options);
    }
    for target in &head.targets {
        let percents = [
            earlier_target(base, target).map(|own| own.percent),
            Some(target.percent),
        ];
        compare(
            &format!("{} target", target.resource.title()),
            percents,
            &|percent| format!("{percent}%"),
            &target.location,
        );
    }
    edits.extend(lifted_floor(base, head).map(|floor| {
        (
            format!("floor of the {} lifted", floor.field.title()),
            head.at.fields[floor.field as usize].clone(),
        )
    }));
    edits
}
