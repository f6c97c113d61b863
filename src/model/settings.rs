//! The margins and floors of the sizing rules, and who overrides them.

use super::runtime::Runtime;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use super::advice::Advice;
use super::quantity::{self, MI};
use super::time;

pub const DEFAULT_BOOT_BUDGET: f64 = 5.0 * time::MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum QosChoice {
    #[default]
    Keep,
    #[serde(alias = "Guaranteed")]
    Guaranteed,
    #[serde(alias = "Burstable")]
    Burstable,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!default, extend("required" = []))]
pub struct Sizing {
    /// Multiplies the steady p95.
    #[serde(deserialize_with = "margin")]
    pub cpu_request_margin: f64,
    #[serde(deserialize_with = "cores")]
    #[schemars(with = "Spelled")]
    pub cpu_request_floor: f64,
    /// Multiplies the steady p95.
    #[serde(deserialize_with = "margin")]
    pub memory_request_margin: f64,
    #[serde(deserialize_with = "bytes")]
    #[schemars(with = "Spelled")]
    pub memory_request_floor: f64,
    /// Multiplies the peak.
    #[serde(deserialize_with = "margin")]
    pub memory_limit_margin: f64,
    /// The least room above the peak.
    #[serde(deserialize_with = "bytes")]
    #[schemars(with = "Spelled")]
    pub memory_limit_headroom: f64,
    /// Multiplies the limit in force at an OOM kill.
    #[serde(deserialize_with = "margin")]
    pub oom_margin: f64,
    /// How long a boot should take under a CPU limit.
    #[serde(deserialize_with = "positive_duration")]
    #[schemars(with = "String")]
    pub boot_target: f64,
    /// The most that a CPU limit is multiplied in one step.
    #[serde(deserialize_with = "margin")]
    pub cpu_limit_max_step: f64,
    /// How long a boot may take on a busy node, where it gets only its CPU request.
    #[serde(deserialize_with = "positive_duration")]
    #[schemars(with = "String")]
    pub boot_budget: f64,
    /// The highest CPU target that an autoscaler is retuned to.
    #[serde(deserialize_with = "percent")]
    #[schemars(with = "Spelled")]
    pub hpa_max_target: f64,
    /// Lower memory limits even where that frees nothing.
    pub tighten_limits: bool,
    /// The share of its memory limit that the program can use, in place of judging by its runtime.
    #[serde(deserialize_with = "share")]
    pub usable_share: Option<f64>,
    pub qos: QosChoice,
    /// The length of startup, in place of detecting it.
    #[serde(deserialize_with = "some_duration")]
    #[schemars(with = "Option<String>")]
    pub startup: Option<f64>,
    /// Whether it is a JVM, in place of judging by its metrics and names.
    pub jvm: Option<bool>,
    /// Measure it, but give no advice.
    pub ignore: bool,
}

impl Default for Sizing {
    fn default() -> Self {
        Self {
            cpu_request_margin: 1.0,
            cpu_request_floor: 0.01,
            memory_request_margin: 1.1,
            memory_request_floor: 16.0 * MI,
            memory_limit_margin: 1.2,
            memory_limit_headroom: 64.0 * MI,
            oom_margin: 1.25,
            boot_target: 15.0,
            cpu_limit_max_step: 4.0,
            boot_budget: DEFAULT_BOOT_BUDGET,
            hpa_max_target: 90.0,
            tighten_limits: false,
            usable_share: None,
            qos: QosChoice::Keep,
            startup: None,
            jvm: None,
            ignore: false,
        }
    }
}

impl Sizing {
    /// The most careful of the signs, unless the `jvm` setting overrules them.
    pub fn runtime(&self, signs: impl IntoIterator<Item = Runtime>) -> Option<Runtime> {
        match self.jvm {
            Some(true) => Some(Runtime::Jvm),
            Some(false) => signs.into_iter().filter(|sign| *sign != Runtime::Jvm).min(),
            None => signs.into_iter().min(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub sizing: Sizing,
    /// Whole settings by `namespace`, `namespace/workload` or `namespace/workload/container`.
    pub overrides: BTreeMap<String, Sizing>,
}

impl Settings {
    pub fn sizing(&self, namespace: &str, workload: &str, container: &str) -> &Sizing {
        if self.overrides.is_empty() {
            return &self.sizing;
        }
        [
            format!("{namespace}/{workload}/{container}"),
            format!("{namespace}/{workload}"),
            namespace.to_owned(),
        ]
        .iter()
        .find_map(|key| self.overrides.get(key))
        .unwrap_or(&self.sizing)
    }

    pub fn of(&self, advice: &Advice) -> &Sizing {
        self.sizing(&advice.namespace, &advice.workload, &advice.container)
    }
}

/// A quantity, quoted or bare.
#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a quantity such as \"250m\" or \"64Mi\""
)]
enum Spelled {
    Number(f64),
    Text(String),
}

fn amount<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let value = match Spelled::deserialize(input)? {
        Spelled::Number(value) => value,
        Spelled::Text(text) => quantity::parse(&text).map_err(D::Error::custom)?,
    };
    if value >= 0.0 && value.is_finite() {
        Ok(value)
    } else {
        Err(D::Error::custom("a quantity cannot be negative"))
    }
}

fn cores<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    match amount(input)? {
        value if value > 8.0 => Err(D::Error::custom(format!(
            "that is {value} cores: write millicores as in \"50m\""
        ))),
        value => Ok(value),
    }
}

fn bytes<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    match amount(input)? {
        value if value > 0.0 && value < 65536.0 => Err(D::Error::custom(format!(
            "that is {value} bytes: add a unit, as in \"64Mi\""
        ))),
        value => Ok(value),
    }
}

fn margin<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    match f64::deserialize(input)? {
        value @ 1.0..=8.0 => Ok(value),
        value => Err(D::Error::custom(format!(
            "{value} is not a multiplier from 1 to 8: write 1.15 for 15% more"
        ))),
    }
}

fn percent<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let number = match Spelled::deserialize(input)? {
        Spelled::Number(number) => Some(number),
        Spelled::Text(text) => text.trim().trim_suffix('%').trim().parse().ok(),
    };
    number
        .filter(|number| (10.0..=10_000.0).contains(number))
        .ok_or_else(|| D::Error::custom("write a percentage from 10% to 10000%, as in \"90%\""))
}

fn share<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(input)? {
        share @ 0.1..=1.0 => Ok(Some(share)),
        other => Err(D::Error::custom(format!(
            "{other} is not a share from 0.1 to 1: write 0.75 for 75%"
        ))),
    }
}

pub fn some_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    time::parse_duration(&String::deserialize(input)?)
        .map(Some)
        .map_err(D::Error::custom)
}

fn positive_duration<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    some_duration(input)?
        .filter(|seconds| *seconds > 0.0)
        .ok_or_else(|| D::Error::custom("the duration must be above zero"))
}
