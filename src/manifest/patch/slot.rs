//! The place that holds a container's resources, and what it says today.

use anyhow::Result;
use serde_json::Value;

use crate::manifest::helm::Defaults;
use crate::manifest::path::Path;
use crate::manifest::workspace::Workspace;
use crate::model::advice::Advice;
use crate::model::json::read_resources;
use crate::model::resources::{Field, Resources};

#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    /// A container in a pod template.
    Template,
    Operator,
    Helm {
        defaults: Defaults,
        block_in_chart: Path,
        chart_sets_cpu_limit: Option<bool>,
    },
}

#[derive(Clone, Debug)]
pub struct Slot {
    pub object: usize,
    /// To the `resources` block.
    pub block: Path,
    pub home: Home,
}

pub struct Written {
    /// With a chart's defaults filled in.
    pub resources: Resources,
    /// Whether `null` is the way to remove a CPU limit here.
    pub needs_null: bool,
    /// Why a CPU limit cannot be taken out of this place.
    pub removal_obstacle: Option<&'static str>,
}

impl Slot {
    /// What a chart in the tree has beside the block.
    pub fn chart_defaults<'a>(&self, workspace: &'a Workspace) -> &'a Value {
        match &self.home {
            Home::Helm {
                defaults: Defaults::At(place),
                block_in_chart,
                ..
            } => block_in_chart.parent().of(workspace.get(place)),
            _ => &Value::Null,
        }
    }

    /// The container, or the values beside the block over the chart's own.
    pub fn surroundings(&self, workspace: &Workspace, object: &Value) -> Value {
        let mut around = self.chart_defaults(workspace).clone();
        self.block
            .parent()
            .find(object)
            .into_iter()
            .for_each(|own| json_patch::merge(&mut around, own));
        around
    }

    pub fn written(
        &self,
        workspace: &Workspace,
        object: &Value,
        advice: &Advice,
    ) -> Result<Written> {
        let block = self.block.of(object);
        let own = read_resources(block)?;
        let Home::Helm {
            defaults,
            block_in_chart,
            chart_sets_cpu_limit,
        } = &self.home
        else {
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
        let known = match defaults {
            Defaults::None => Some(Resources::default()),
            Defaults::At(place) => Some(read_resources(block_in_chart.of(workspace.get(place)))?),
            Defaults::Unknown => None,
        };
        // Where the pods do not have the chart's defaults, other values lie in between.
        let known = known.filter(|below| {
            let inherited = Field::ALL.into_iter().filter(|field| is_inherited(*field));
            inherited
                .filter_map(|field| below[field].zip(advice.current[field]))
                .all(|(default, had)| default == had)
        });
        // What the pods have and these values do not give must come from below.
        let cpu_limit_cores = advice
            .current
            .cpu_limit_cores
            .filter(|_| *chart_sets_cpu_limit != Some(false));
        let below = known.unwrap_or(Resources {
            cpu_limit_cores,
            ..advice.current
        });
        Ok(Written {
            resources: Resources::from_fn(|field| own[field].or(below[field].filter(|_| is_inherited(field)))),
            needs_null: chart_sets_cpu_limit.unwrap_or(below.cpu_limit_cores.is_some()),
            removal_obstacle: (known.is_none() && chart_sets_cpu_limit.is_none()).then_some(
                "how to remove one depends on the chart's defaults (set chart_sets_cpu_limit in a [[helm]] entry)",
            ),
        })
    }
}
