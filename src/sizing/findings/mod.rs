//! What a person should know about a container, in words. Nothing here changes a value.

mod cpu;
mod evidence;
mod regression;
mod savings;
mod trouble;

use super::draft::Draft;
use crate::model::finding::Finding;
use crate::model::profile::Phase;

const ALL: &[fn(&Draft) -> Option<Finding>] = &[
    trouble::harmful_change,
    |draft| trouble::kills(draft, Phase::Startup),
    |draft| trouble::kills(draft, Phase::Steady),
    trouble::leak,
    trouble::doubt,
    trouble::restarting,
    trouble::evicted,
    trouble::stuck,
    trouble::boot_above_request,
    cpu::boot_throttled,
    cpu::boot_crowded,
    cpu::steady_throttled,
    cpu::forced_cpu_limit,
    cpu::boot_trips_autoscaler,
    savings::guaranteed,
    savings::held_by_boot,
    savings::held_by_autoscaler,
    savings::uneven_replicas,
    savings::memory_limit_kept,
    evidence::memory_limit_unproven,
    evidence::unmeasured,
    evidence::no_status,
    |draft| regression::check(draft.facts.profile),
];

pub fn all(draft: &Draft) -> impl Iterator<Item = Finding> {
    ALL.iter().filter_map(|find| find(draft))
}
