//! Judging a change to a tree before it is merged.

mod checks;
mod edits;

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use self::checks::Edit;
use crate::manifest::patch::Problem;
use crate::manifest::patch::survey::Said;
use crate::manifest::workspace::Location;
use crate::model::advice::{Advice, SCHEMA};
use crate::model::prices::Prices;
use crate::model::profile::ContainerKey;
use crate::model::resources::{Field, Resource, Resources, whole};
use crate::model::settings::Settings;
use crate::model::stats::rounded;
use crate::model::time::Window;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Unsafe,
    Wasteful,
    /// The metrics cannot say.
    Unknown,
    Fine,
}

#[derive(Serialize, JsonSchema)]
pub struct Review {
    pub schema: u32,
    pub window: Option<Window>,
    /// `null` unless prices are configured.
    pub currency: Option<String>,
    /// Worst first.
    pub changes: Vec<Reviewed>,
    /// Files that could not be read and releases that could not be rendered, whose edits may have been missed.
    pub problems: Vec<Problem>,
}

#[derive(Serialize, JsonSchema)]
pub struct Reviewed {
    #[serde(flatten)]
    pub key: ContainerKey,
    /// Of the edit with the worst verdict.
    #[serde(flatten)]
    pub location: Location,
    /// All `null` for a container that is new.
    pub from: Resources,
    pub to: Resources,
    /// Each edit in words, also those to probes, replicas, autoscalers and heaps.
    pub edits: Vec<String>,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    /// `to`, with each unsafe value moved back as far as it must. `null` where that would be `to` itself.
    pub nearest_safe: Option<Resources>,
    /// What the requests of all its pods go up by.
    pub added_cpu_cores: f64,
    #[serde(serialize_with = "whole")]
    pub added_memory_bytes: Option<f64>,
    pub added_monthly_cost: Option<f64>,
}

impl Reviewed {
    /// A manifest may name no namespace.
    pub fn path(&self) -> String {
        self.key.path().trim_start_matches('/').to_owned()
    }

    /// `None` if nothing that matters was edited.
    fn new(
        base: Option<&Said>,
        head: &Said,
        advice: Option<&Advice>,
        settings: &Settings,
        prices: Option<&Prices>,
    ) -> Option<Self> {
        // Where a file is new and its workload runs already, the pods say what was there before.
        let running = advice.filter(|_| base.is_none()).map(|advice| Said {
            written: advice.current,
            effective: advice.current,
            ..head.clone()
        });
        let base = base.or(running.as_ref());
        let mut head = head.clone();
        // A value that is deleted gives way to a default, and not to what the pods have today.
        for field in Field::ALL
            .into_iter()
            .filter(|field| base.is_some_and(|base| base.written[*field].is_some()))
        {
            head.effective[field] = head.written[field].or(head.defaulted[field]);
        }
        let head = &head;
        let edits = edits::edits(base, head);
        let (_, first) = edits.first()?;
        let mut remarks = match base.zip(advice) {
            Some((base, advice)) => Edit {
                base,
                head,
                advice,
                sizing: settings.of(advice),
            }
            .remarks(),
            None => vec![checks::unmeasured(base.is_none(), first)],
        };
        remarks.sort_by_key(|remark| remark.verdict);
        let mut safe = head.written;
        for (field, value) in remarks.iter().filter_map(|remark| remark.nearest_safe) {
            safe[field] = value;
        }
        let pods = |said: &Said| {
            f64::from(
                said.replicas
                    .or(advice.map(|advice| advice.replicas))
                    .unwrap_or(1),
            )
        };
        let held = |said: &Said, resource: Resource| {
            pods(said) * said.effective[resource.request()].unwrap_or(0.0)
        };
        let [cores, bytes] = Resource::ALL
            .map(|resource| held(head, resource) - base.map_or(0.0, |base| held(base, resource)));
        Some(Self {
            key: head.key.clone(),
            location: remarks
                .first()
                .map_or(first, |remark| &remark.location)
                .clone(),
            from: base.map_or_default(|base| base.written),
            to: head.written,
            verdict: remarks
                .first()
                .map_or(Verdict::Fine, |remark| remark.verdict),
            reasons: match &remarks[..] {
                [] => vec!["it stays within what was measured".to_owned()],
                all => indexmap::IndexSet::<String>::from_iter(
                    all.iter().map(|remark| remark.reason.clone()),
                )
                .into_iter()
                .collect(),
            },
            edits: edits.iter().map(|edit| edit.0.clone()).collect(),
            nearest_safe: Some(safe).filter(|safe| *safe != head.written),
            added_cpu_cores: rounded(cores, 3),
            added_memory_bytes: Some(bytes),
            added_monthly_cost: prices.map(|own| rounded(own.monthly(cores, bytes), 2)),
        })
    }
}

impl Review {
    pub fn new(
        [base, head]: [&[Said]; 2],
        advised: &[Advice],
        settings: &Settings,
        prices: Option<&Prices>,
    ) -> Self {
        let advice_of: HashMap<ContainerKey, &Advice> = advised
            .iter()
            .map(|advice| (advice.key(), advice))
            .collect();
        let earlier: HashMap<_, &Said> = base
            .iter()
            .map(|said| ((&said.key, &said.variant), said))
            .collect();
        let review = |said: &Said| {
            let advice = advice_of
                .get(&said.key)
                .copied()
                .filter(|_| said.variant.is_none());
            Reviewed::new(
                earlier.get(&(&said.key, &said.variant)).copied(),
                said,
                advice,
                settings,
                prices,
            )
        };
        let mut changes = Vec::from_iter(head.iter().filter_map(review));
        changes.sort_by_cached_key(|own| (own.verdict, own.path()));
        Self {
            schema: SCHEMA,
            window: None,
            currency: prices.map(|own| own.currency.clone()),
            changes,
            problems: Vec::new(),
        }
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.changes
            .iter()
            .filter(|own| own.verdict == verdict)
            .count()
    }
}
