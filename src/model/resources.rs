//! A container's requests and limits.

use std::ops::{Index, IndexMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity::{self, MI};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|resource| resource.name() == name)
    }

    /// The key in a manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    /// The word in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Memory => "memory",
        }
    }

    pub fn request(self) -> Field {
        match self {
            Self::Cpu => Field::CpuRequest,
            Self::Memory => Field::MemoryRequest,
        }
    }

    pub fn limit(self) -> Field {
        match self {
            Self::Cpu => Field::CpuLimit,
            Self::Memory => Field::MemoryLimit,
        }
    }

    pub fn canonical(self, value: f64) -> String {
        match self {
            Self::Cpu => quantity::cpu(value),
            Self::Memory => quantity::memory(value),
        }
    }

    pub fn readable(self, value: f64) -> String {
        match self {
            Self::Cpu => quantity::cpu(value),
            Self::Memory => quantity::readable_memory(value),
        }
    }

    /// For sums over many pods.
    pub fn readable_total(self, value: f64) -> String {
        match self {
            Self::Cpu if value.abs() >= 1.0 => format!("{value:.1} cores"),
            _ => self.readable(value),
        }
    }

    /// A millicore or a Mi: the step that advice comes in.
    pub fn unit(self) -> f64 {
        match self {
            Self::Cpu => 0.001,
            Self::Memory => MI,
        }
    }

    /// Up to a whole millicore or Mi.
    pub fn round_up(self, value: f64) -> f64 {
        self.round_with(value, |units| (units - 1e-6).ceil())
    }

    pub fn round_down(self, value: f64) -> f64 {
        self.round_with(value, |units| (units + 1e-6).floor())
    }

    fn round_with(self, value: f64, round: impl Fn(f64) -> f64) -> f64 {
        match self {
            Self::Cpu => round(value * 1000.0) / 1000.0 + 0.0,
            Self::Memory => round(value / MI) * MI + 0.0,
        }
    }
}

/// One of the four numbers in a `resources:` block.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    CpuRequest,
    MemoryRequest,
    CpuLimit,
    MemoryLimit,
}

impl Field {
    pub const ALL: [Self; 4] = [
        Self::CpuRequest,
        Self::MemoryRequest,
        Self::CpuLimit,
        Self::MemoryLimit,
    ];

    pub fn resource(self) -> Resource {
        match self {
            Self::CpuRequest | Self::CpuLimit => Resource::Cpu,
            Self::MemoryRequest | Self::MemoryLimit => Resource::Memory,
        }
    }

    pub fn is_limit(self) -> bool {
        matches!(self, Self::CpuLimit | Self::MemoryLimit)
    }

    /// `requests` or `limits`.
    pub fn section(self) -> &'static str {
        if self.is_limit() {
            "limits"
        } else {
            "requests"
        }
    }

    /// `requests.cpu`, as a quota spells it.
    pub fn key(self) -> String {
        format!("{}.{}", self.section(), self.resource().name())
    }

    pub fn title(self) -> String {
        format!(
            "{} {}",
            self.resource().title(),
            if self.is_limit() { "limit" } else { "request" }
        )
    }

    pub fn readable(self, value: Option<f64>) -> String {
        value.map_or_else(
            || "none".to_owned(),
            |value| self.resource().readable(value),
        )
    }
}

/// The four values as files hold them. `None` is not set; the solver works on a `Size`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    pub cpu_request_cores: Option<f64>,
    pub cpu_limit_cores: Option<f64>,
    #[serde(default, serialize_with = "whole")]
    pub memory_request_bytes: Option<f64>,
    #[serde(default, serialize_with = "whole")]
    pub memory_limit_bytes: Option<f64>,
}

/// Writes bytes as an integer, which is how scripts expect them.
pub fn whole<S: serde::Serializer>(value: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    value
        .map(|value| value.round() as i64)
        .serialize(serializer)
}

impl Resources {
    pub fn from_fn(mut value: impl FnMut(Field) -> Option<f64>) -> Self {
        let mut resources = Self::default();
        for field in Field::ALL {
            resources[field] = value(field);
        }
        resources
    }

    /// Both limits are set and equal to their requests.
    pub fn is_guaranteed(&self) -> bool {
        Resource::ALL.into_iter().all(|resource| {
            let limit = self[resource.limit()];
            limit.is_some_and(|limit| limit > 0.0) && limit == self[resource.request()]
        })
    }

    /// With another CPU request, which in a Guaranteed pod takes the limit along.
    pub fn with_cpu(self, cores: f64, guaranteed: bool) -> Self {
        Self {
            cpu_request_cores: Some(cores),
            cpu_limit_cores: if guaranteed {
                Some(cores)
            } else {
                self.cpu_limit_cores
            },
            ..self
        }
    }

    /// Brings each request down to its limit.
    pub fn cap_requests(&mut self) {
        for resource in Resource::ALL {
            if let (Some(request), Some(limit)) = (self[resource.request()], self[resource.limit()])
            {
                self[resource.request()] = Some(request.min(limit));
            }
        }
    }

    /// The `resources:` block of a manifest.
    pub fn to_yaml(&self) -> String {
        let mut text = "resources:\n".to_owned();
        for fields in Field::ALL.chunks(2) {
            if fields.iter().any(|field| self[*field].is_some()) {
                text += &format!("  {}:\n", fields[0].section());
            }
            for (resource, value) in fields
                .iter()
                .filter_map(|field| Some((field.resource(), self[*field]?)))
            {
                text += &format!(
                    "    {}: \"{}\"\n",
                    resource.name(),
                    resource.canonical(value)
                );
            }
        }
        text
    }
}

impl Index<Field> for Resources {
    type Output = Option<f64>;

    fn index(&self, field: Field) -> &Option<f64> {
        match field {
            Field::CpuRequest => &self.cpu_request_cores,
            Field::CpuLimit => &self.cpu_limit_cores,
            Field::MemoryRequest => &self.memory_request_bytes,
            Field::MemoryLimit => &self.memory_limit_bytes,
        }
    }
}

impl IndexMut<Field> for Resources {
    fn index_mut(&mut self, field: Field) -> &mut Option<f64> {
        match field {
            Field::CpuRequest => &mut self.cpu_request_cores,
            Field::CpuLimit => &mut self.cpu_limit_cores,
            Field::MemoryRequest => &mut self.memory_request_bytes,
            Field::MemoryLimit => &mut self.memory_limit_bytes,
        }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// An init container that keeps running.
    Sidecar,
    Init,
    #[default]
    App,
}

/// What the scheduler and a quota charge for a pod whose containers are given in declared order.
pub fn pod_total(containers: impl IntoIterator<Item = (Role, Option<f64>)>) -> f64 {
    let (mut running, mut sidecars, mut init) = (0.0, 0.0, 0.0f64);
    for (role, value) in containers {
        let value = value.unwrap_or(0.0);
        match role {
            Role::App => running += value,
            Role::Sidecar => sidecars += value,
            Role::Init => init = init.max(value + sidecars),
        }
    }
    init.max(running + sidecars)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl Qos {
    /// The class of a pod whose containers have these resources.
    pub fn of(containers: impl IntoIterator<Item = Resources>) -> Self {
        let (mut asks_nothing, mut is_guaranteed) = (true, true);
        for resources in containers {
            asks_nothing &= Field::ALL
                .iter()
                .all(|field| resources[*field].unwrap_or(0.0) == 0.0);
            is_guaranteed &= resources.is_guaranteed();
        }
        match (asks_nothing, is_guaranteed) {
            (true, _) => Self::BestEffort,
            (_, true) => Self::Guaranteed,
            _ => Self::Burstable,
        }
    }
}

/// Added to pods by a webhook, so never a chart's main container.
pub const INJECTED: [&str; 10] = [
    "istio-proxy",
    "istio-init",
    "istio-validation",
    "linkerd-proxy",
    "linkerd-init",
    "daprd",
    "vault-agent",
    "vault-agent-init",
    "kuma-sidecar",
    "kuma-init",
];
