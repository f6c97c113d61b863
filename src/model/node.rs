//! A node as it is at the end of the window.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::resources::Resources;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub cluster: Option<String>,
    pub name: String,
    /// What it can give to pods, as requests.
    pub size: Resources,
    pub max_pods: Option<u32>,
    pub is_control_plane: bool,
    /// As kube-state-metrics spells them, less the `label_` in front.
    pub labels: BTreeMap<String, String>,
}

/// `topology.kubernetes.io/zone` as it stands in [`Node::labels`].
pub fn label_key(name: &str) -> String {
    name.trim_prefix("label_")
        .to_lowercase()
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}
