//! What requests cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity::GI;

const HOURS_IN_A_MONTH: f64 = 730.0;

/// The defaults are OpenCost's, which are on-demand list prices.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Prices {
    pub core_hour: f64,
    pub gib_hour: f64,
    /// It is only printed.
    pub currency: String,
}

impl Default for Prices {
    fn default() -> Self {
        Self {
            core_hour: 0.031611,
            gib_hour: 0.004237,
            currency: "USD".to_owned(),
        }
    }
}

impl Prices {
    pub fn monthly(&self, cores: f64, bytes: f64) -> f64 {
        HOURS_IN_A_MONTH * (cores * self.core_hour + bytes / GI * self.gib_hour)
    }
}
