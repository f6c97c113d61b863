//! The rules that a namespace puts on resources. The `policy` module applies them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::resources::{Field, Resource, Resources};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub quotas: Vec<Quota>,
    pub limit_ranges: Vec<LimitRange>,
    /// Enforced admission rules. Metrics never show these.
    #[serde(default)]
    pub rules: Vec<Rule>,
    /// Quotas or LimitRanges may exist that the source does not show.
    pub incomplete: bool,
}

impl Policy {
    /// For judging one pod alone, when room in the quota is judged across the namespace.
    pub fn with_empty_quotas(&self) -> Self {
        Self {
            quotas: self
                .quotas
                .iter()
                .map(|quota| Quota {
                    used: Resources::default(),
                    ..quota.clone()
                })
                .collect(),
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub name: String,
    pub hard: Resources,
    pub used: Resources,
    /// It covers only the pods that match all of these.
    #[serde(default)]
    pub scopes: Vec<Scope>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub name: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Quota {
    /// The field behind a key of `spec.hard`.
    pub fn field(key: &str) -> Option<Field> {
        Resource::named(key)
            .map(Resource::request)
            .or_else(|| Field::ALL.into_iter().find(|field| field.key() == key))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LimitRange {
    pub name: String,
    pub bounds: Vec<Bounds>,
}

/// What one LimitRange item says about one resource.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub resource: Resource,
    /// `type: Pod`, as against `type: Container`.
    pub per_pod: bool,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub default_limit: Option<f64>,
    pub default_request: Option<f64>,
    pub max_ratio: Option<f64>,
}

impl Bounds {
    pub fn new(resource: Resource, per_pod: bool) -> Self {
        Self {
            resource,
            per_pod,
            min: None,
            max: None,
            default_limit: None,
            default_request: None,
            max_ratio: None,
        }
    }

    /// The value that a LimitRange keeps under `key`.
    pub fn constraint(&mut self, key: &str) -> Option<&mut Option<f64>> {
        match key.to_lowercase().as_str() {
            "min" => Some(&mut self.min),
            "max" => Some(&mut self.max),
            "default" => Some(&mut self.default_limit),
            "defaultrequest" => Some(&mut self.default_request),
            "maxlimitrequestratio" => Some(&mut self.max_ratio),
            _ => None,
        }
    }

    /// With the defaults that the API server derives when it stores the item.
    pub fn completed(mut self) -> Self {
        if !self.per_pod {
            self.default_limit = self.default_limit.or(self.max);
            self.default_request = self.default_request.or(self.default_limit).or(self.min);
        }
        self
    }
}

/// An admission rule, reduced to what it demands of each container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// `ClusterPolicy require-limits`.
    pub object: String,
    pub demands: Demands,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Demands {
    pub required: Vec<Field>,
    pub forbids_cpu_limit: bool,
    pub min: Resources,
    pub max: Resources,
    /// Limit ÷ request; 1 forces them to be equal.
    pub max_cpu_ratio: Option<f64>,
    pub max_memory_ratio: Option<f64>,
}

impl Demands {
    pub fn max_ratio(&self, resource: Resource) -> Option<f64> {
        match resource {
            Resource::Cpu => self.max_cpu_ratio,
            Resource::Memory => self.max_memory_ratio,
        }
    }

    pub fn max_ratio_mut(&mut self, resource: Resource) -> &mut Option<f64> {
        match resource {
            Resource::Cpu => &mut self.max_cpu_ratio,
            Resource::Memory => &mut self.max_memory_ratio,
        }
    }
}
