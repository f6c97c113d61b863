//! Reading values by their names, for a release whose chart cannot be asked.

use serde_json::Value;

use super::markers::is_block;
use super::release::Release;
use crate::manifest::path::{self, Path, Step};
use crate::model::json::text;

/// Keys that name no component.
const FILLERS: [&str; 6] = [
    "controllers",
    "containers",
    "initcontainers",
    "main",
    "deployment",
    "statefulset",
];

/// A `resources` key.
#[derive(Clone)]
pub struct Block {
    pub path: Path,
    /// What the keys above it call the component and the container, as [`squash`] spells them.
    pub names: Vec<String>,
    /// The `name` beside it.
    pub own_name: Option<String>,
}

/// `cartService`, `cart-service` and `cart_service` are one name.
pub fn squash(name: &str) -> String {
    name.to_lowercase().replace(['-', '_'], "")
}

pub fn all_in(values: &Value) -> Vec<Block> {
    let mut blocks = Vec::new();
    path::walk(values, &mut |path, value| {
        if path.last_key() != "resources" || !is_block(value) {
            return value.is_object();
        }
        let name = |step: &Step| squash(&Path(vec![step.clone()]).to_string());
        let above = path.parent();
        blocks.push(Block {
            path: path.clone(),
            names: above
                .0
                .iter()
                .map(name)
                .filter(|name| !FILLERS.contains(&name.as_str()))
                .collect(),
            own_name: text(&above.of(values)["name"]).map(|name| squash(&name)),
        });
        false
    });
    blocks
}

/// What the names of a release's workloads may begin with.
pub fn prefixes(release: &Release, values: &Value) -> Vec<String> {
    let chart = text(&values["nameOverride"]).unwrap_or(release.chart.name.clone());
    let names = text(&values["fullnameOverride"])
        .into_iter()
        .chain([release.name.clone(), format!("{}-{chart}", release.name)]);
    names.filter(|prefix| !prefix.is_empty()).collect()
}

/// What a workload's name says beyond the release's or the chart's.
pub fn components(release: &Release, prefixes: &[String], workload: &str) -> Vec<String> {
    let after_prefix = prefixes
        .iter()
        .filter_map(|prefix| workload.strip_prefix(prefix.as_str()));
    // A bare release's name may be anything before the chart's, or play no part.
    let after_chart = workload
        .rsplit_once(&format!("-{}", release.chart.name))
        .filter(|_| release.is_bare)
        .map(|parts| parts.1);
    let rests = after_prefix
        .chain(after_chart)
        .filter(|rest| rest.is_empty() || rest.starts_with('-'));
    rests
        .chain(release.is_bare.then_some(workload))
        .map(squash)
        .collect()
}

impl Block {
    /// Whether it is plainly this container's. All names are squashed; `is_main` says that it is the only or main one.
    pub fn describes(
        &self,
        component: &str,
        workload: &str,
        container: &str,
        is_main: bool,
    ) -> bool {
        match &self.names[..] {
            [] => component.is_empty() && is_main,
            [key] if component.is_empty() => key == container || (key == workload && is_main),
            [key] => (key == component || self.own_name.as_deref() == Some(component)) && is_main,
            [first, second] => {
                (first == component || (component.is_empty() && first == workload))
                    && second == container
            }
            _ => false,
        }
    }
}
