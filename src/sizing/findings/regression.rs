//! Whether the newest release boots worse than the one before, beyond the start-to-start noise.

use crate::model::finding::{Finding, FindingId, Severity};
use crate::model::profile::{Profile, Start};
use crate::model::quantity::{MI, readable_memory};
use crate::model::stats;
use crate::model::time::readable_duration;

struct Measure {
    name: &'static str,
    value: fn(&Start) -> Option<f64>,
    show: fn(f64) -> String,
    /// A change must exceed both this share and this amount, however quiet earlier starts were.
    least_share: f64,
    least_amount: f64,
}

pub fn check(profile: &Profile) -> Option<Finding> {
    let image = profile.image.as_deref().filter(|_| !profile.one_phase)?;
    let is_new = |start: &&Start| start.image.as_deref() == Some(image);
    let new: Vec<&Start> = profile.finished_starts().filter(is_new).collect();
    let old: Vec<&Start> = profile
        .finished_starts()
        .filter(|start| start.image.is_some() && !is_new(start))
        .collect();
    let (first, previous) = (new.first()?, old.last()?);
    // Without a high-water mark, a spike that earlier starts hid between samples would look new.
    let spacing = profile.spacing.unwrap_or(60.0);
    let is_well_sampled = profile.memory.high_water_complete
        || old.len() >= 3
        || old.iter().all(|start| start.seconds >= Some(3.0 * spacing));
    let measures = [
        Measure {
            name: "memory peak",
            value: |start| start.memory_peak_bytes,
            show: readable_memory,
            least_share: if is_well_sampled { 0.25 } else { 2.0 },
            least_amount: 32.0 * MI,
        },
        Measure {
            name: "CPU work",
            value: |start| start.cpu_seconds,
            show: |work| format!("{work:.1} CPU-seconds"),
            least_share: 0.5,
            least_amount: 2.0
                + 2.0
                    * spacing
                    * profile
                        .steady
                        .and_then(|steady| steady.cpu_p95_cores)
                        .unwrap_or(0.0),
        },
        Measure {
            name: "boot time",
            value: |start| start.seconds,
            show: readable_duration,
            least_share: 0.5,
            least_amount: 2.0 * spacing,
        },
    ];
    // A boot under another CPU limit takes another time, through no fault of the release.
    let comparable = if first.cpu_limit_cores == previous.cpu_limit_cores {
        3
    } else {
        2
    };
    let changes: Vec<String> = measures[..comparable]
        .iter()
        .filter_map(|measure| worse(measure, &new, &old, previous))
        .collect();
    if changes.is_empty() {
        return None;
    }
    let peak = stats::max_known(new.iter().map(|start| start.memory_peak_bytes));
    let headroom = profile
        .current
        .unwrap_or_default()
        .memory_limit_bytes
        .zip(peak)
        .map_or_default(|(limit, peak)| {
            format!(
                " That leaves {} under the {} memory limit.",
                readable_memory((limit - peak).max(0.0)),
                readable_memory(limit)
            )
        });
    let message = format!(
        "{image} boots worse than {}: {}.{headroom}",
        previous.image.as_deref().unwrap_or_default(),
        changes.join("; ")
    );
    Some(FindingId::StartupRegression.with(Severity::Warning, message))
}

fn worse(measure: &Measure, new: &[&Start], old: &[&Start], previous: &Start) -> Option<String> {
    let values = |starts: &[&Start]| {
        starts
            .iter()
            .filter_map(|start| (measure.value)(start))
            .collect::<Vec<_>>()
    };
    // The release before, and as many earlier starts as it takes to see the noise.
    let of_previous = old
        .iter()
        .rev()
        .take_while(|start| start.image == previous.image)
        .count();
    let before = values(&old[old.len().saturating_sub(of_previous.max(6))..]);
    let (now, usual, worst) = (
        stats::median(values(new))?,
        stats::median(before.clone())?,
        stats::max(before)?,
    );
    let is_worse =
        now > 1.1 * worst && now - usual > (measure.least_share * usual).max(measure.least_amount);
    is_worse.then(|| {
        format!(
            "{} {} against {} (+{:.0}%)",
            measure.name,
            (measure.show)(now),
            (measure.show)(usual),
            100.0 * (now / usual.max(1e-9) - 1.0).min(99.0)
        )
    })
}
