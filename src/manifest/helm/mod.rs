//! Helm releases: where their values are, and what their charts make of them.

mod app_of_apps;
pub mod blocks;
mod charts;
mod files;
mod markers;
mod release;
mod render;
mod rendered;
mod sources;
mod wiring;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::app_of_apps::applications;
pub use self::charts::Charts;
pub use self::release::{Release, Values};
pub use self::render::{Helm, Input};
pub use self::rendered::{Rendered, render_all};
pub use self::sources::releases;
pub use self::wiring::Spot;

/// Says which values hold a container's resources.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mapping {
    /// `namespace/workload`.
    pub workload: String,
    pub container: String,
    pub file: PathBuf,
    /// The HelmRelease or Application, where the file holds several.
    pub release: Option<String>,
    /// The keys down to the `resources` block, joined by dots.
    pub path: String,
    /// Whether the chart's own defaults give this block a CPU limit. Needed to remove one where the chart is not at hand.
    pub chart_sets_cpu_limit: Option<bool>,
}
