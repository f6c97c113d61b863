//! The place that holds a container's resources, and what it says today.

use anyhow::Result;
use serde_json::Value;

use super::evidence::ROUNDING;
use super::floor::FLOOR;
use crate::manifest::path::Path;
use crate::model::advice::Advice;
use crate::model::json::read_resources;
use crate::model::resources::{Field, Resources};

#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    /// A container in a pod template, which a chart may have rendered.
    Template,
    Operator,
    Helm(InValues),
}

/// A block in the values of a release that was not rendered.
#[derive(Clone, Debug, PartialEq)]
pub struct InValues {
    /// What the layers under this one have around the block.
    pub below: Value,
    /// Those include the chart's defaults.
    pub knows_defaults: bool,
    pub chart_sets_cpu_limit: Option<bool>,
    pub takes_null: bool,
    /// Another of the release's layers has a CPU limit.
    pub is_limit_set_below: bool,
    pub why_unrendered: String,
}

#[derive(Clone, Debug)]
pub struct Slot {
    pub object: usize,
    /// To the `resources` block.
    pub block: Path,
    pub home: Home,
    /// What declares its Helm release.
    pub declared: Option<usize>,
    /// Why it is refused, if the advice would change it.
    pub doubt: Option<String>,
    /// The object and the place in it that hold its `bootfit/floor`.
    pub floor: (usize, Path),
}

pub struct Written {
    /// With a chart's defaults filled in.
    pub resources: Resources,
    /// Whether `null` is the way to remove a CPU limit here.
    pub needs_null: bool,
    /// Why a CPU limit cannot be taken out of this place.
    pub removal_obstacle: Option<&'static str>,
}

/// Whether each value that is written is what the pods have, or with `or_advised` what they are to have.
pub fn holds_todays_values(written: Resources, advice: &Advice, or_advised: bool) -> bool {
    Field::ALL.into_iter().all(|field| {
        let is_it = |other: Resources| {
            written[field]
                .zip(other[field])
                .is_some_and(|(a, b)| a.max(b) <= ROUNDING * a.min(b))
        };
        written[field].is_none() || is_it(advice.current) || (or_advised && is_it(advice.outcome()))
    })
}

impl Slot {
    pub fn new(object: usize, block: Path, home: Home) -> Self {
        Self {
            object,
            block,
            home,
            declared: None,
            doubt: None,
            floor: (object, Path::dotted("metadata.annotations").key(FLOOR)),
        }
    }

    /// What lower layers of values have around the block.
    pub fn below(&self) -> &Value {
        match &self.home {
            Home::Helm(values) => &values.below,
            _ => &Value::Null,
        }
    }

    /// The container, or the values beside the block over those below.
    pub fn surroundings(&self, object: &Value) -> Value {
        let mut around = self.below().clone();
        self.block
            .parent()
            .find(object)
            .into_iter()
            .for_each(|own| json_patch::merge(&mut around, own));
        around
    }

    pub fn written(&self, object: &Value, advice: &Advice) -> Result<Written> {
        let block = self.block.of(object);
        let own = read_resources(block)?;
        let Home::Helm(values) = &self.home else {
            return Ok(Written {
                resources: own,
                needs_null: false,
                removal_obstacle: None,
            });
        };
        let is_inherited = |field: Field| {
            !block.get(field.section()).is_some_and(|section| {
                section.is_null() || section.get(field.resource().name()).is_some()
            })
        };
        // Where the pods do not have the chart's defaults, other values lie in between.
        let known = Some(read_resources(&values.below[self.block.last_key()])?).filter(|below| {
            let inherited = Field::ALL.into_iter().filter(|field| is_inherited(*field));
            values.knows_defaults
                && inherited
                    .filter_map(|field| below[field].zip(advice.current[field]))
                    .all(|(default, had)| default == had)
        });
        // What the pods have and these values do not give must come from below.
        let cpu_limit_cores = advice
            .current
            .cpu_limit_cores
            .filter(|_| values.chart_sets_cpu_limit != Some(false) || values.is_limit_set_below);
        let below = known.unwrap_or(Resources {
            cpu_limit_cores,
            ..advice.current
        });
        let needs_null = values
            .chart_sets_cpu_limit
            .unwrap_or(below.cpu_limit_cores.is_some());
        let removal_obstacle = if known.is_none() && values.chart_sets_cpu_limit.is_none() {
            Some(
                "how to remove one depends on the chart's defaults (give the chart, or set chart_sets_cpu_limit in a [[helm]] entry)",
            )
        } else {
            (values.is_limit_set_below || (needs_null && !values.takes_null))
                .then_some("a default would take its place, and these values cannot remove that")
        };
        let resources =
            Resources::from_fn(|field| own[field].or(below[field].filter(|_| is_inherited(field))));
        Ok(Written {
            resources,
            needs_null,
            removal_obstacle,
        })
    }
}
