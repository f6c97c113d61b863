//! What a source holds.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::Window;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Survey {
    pub server: String,
    pub version: Option<String>,
    /// As the server states it.
    pub retention: Option<String>,
    pub window: Window,
    /// How many of the window's days have container series.
    pub days_with_data: Option<u32>,
    pub remote_read: bool,
    /// The measured time between cAdvisor samples.
    pub spacing_seconds: Option<f64>,
    pub clusters: BTreeSet<String>,
    pub namespaces: usize,
    /// cAdvisor series carry the `id` label.
    pub container_ids: bool,
    /// kube-state-metrics is scraped without `honor_labels`.
    pub exported_labels: bool,
    /// The metrics that exist, of those that bootfit reads.
    pub metrics: BTreeSet<String>,
    /// Why nothing can be analysed.
    pub problem: Option<String>,
}
