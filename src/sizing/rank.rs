//! Which advice matters most.

use crate::model::advice::Advice;
use crate::model::finding::Severity;
use crate::model::inventory::Status;
use crate::model::resources::{Field, Resources};

/// CPU and memory as one number to rank by. On common machines a core comes with 4Gi.
pub fn worth(cores: f64, bytes: f64) -> f64 {
    cores + bytes / (4.0 * crate::model::quantity::GI)
}

/// Findings first, then the most that following the advice would free or add.
pub fn worse_first(a: &Advice, b: &Advice) -> std::cmp::Ordering {
    let rank = |advice: &Advice| {
        let (current, advised): (Resources, Resources) = (advice.current, advice.outcome());
        let change =
            |field: Field| (advised[field].unwrap_or(0.0) - current[field].unwrap_or(0.0)).abs();
        let stake = f64::from(advice.replicas)
            * worth(change(Field::CpuRequest), change(Field::MemoryRequest));
        let trouble = advice
            .findings
            .iter()
            .filter(|finding| finding.severity > Severity::Info)
            .map(|finding| (finding.severity, std::cmp::Reverse(finding.id)))
            .max();
        (advice.status != Status::Deleted, trouble, stake)
    };
    rank(b)
        .partial_cmp(&rank(a))
        .expect("stakes are finite")
        .then_with(|| (a.workload_key(), &a.container).cmp(&(b.workload_key(), &b.container)))
}
