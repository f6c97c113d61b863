//! What requests cost, where the user says.

use schemars::JsonSchema;
use serde::Deserialize;

use super::quantity::GI;

pub const HOURS_A_MONTH: f64 = 730.0;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub core_hour: f64,
    pub gib_hour: f64,
    pub currency: String,
}

impl Prices {
    pub fn monthly(&self, cores: f64, bytes: f64) -> f64 {
        HOURS_A_MONTH * (cores * self.core_hour + bytes / GI * self.gib_hour)
    }
}
