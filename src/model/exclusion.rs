//! What `--exclude` leaves out.

use std::str::FromStr;

use super::glob;

/// `NAMESPACE` or `NAMESPACE/WORKLOAD`, with wildcards.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Exclusion {
    pub namespace: String,
    pub workload: Option<String>,
}

impl FromStr for Exclusion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = Vec::from_iter(text.split('/').map(str::trim));
        let is_name = |part: &&str| !part.is_empty() && !part.contains([',', ' ']);
        if parts.len() > 2 || !parts.iter().all(is_name) {
            return Err(format!(
                "{text:?} cannot be excluded: write NAMESPACE or NAMESPACE/WORKLOAD, with * for any text"
            ));
        }
        Ok(Self {
            namespace: parts[0].to_owned(),
            workload: parts.get(1).map(|name| (*name).to_owned()),
        })
    }
}

impl TryFrom<String> for Exclusion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Exclusion {
    pub fn touches(&self, namespace: &str) -> bool {
        glob::matches(&self.namespace, namespace)
    }

    pub fn covers_all_of(&self, namespace: &str) -> bool {
        self.workload.as_deref().is_none_or(|name| name == "*") && self.touches(namespace)
    }

    pub fn covers(&self, namespace: &str, workload: &str) -> bool {
        self.touches(namespace)
            && self
                .workload
                .as_ref()
                .is_none_or(|name| glob::matches(name, workload))
    }
}
