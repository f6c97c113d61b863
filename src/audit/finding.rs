//! A finding about a policy or a manifest, and where in the files it points.

use schemars::JsonSchema;
use serde::Serialize;

use crate::manifest::object::Object;
use crate::manifest::path::{Path, Step};
use crate::manifest::workspace::{Location, Workspace};
use crate::model::finding::{FindingId, Severity};
use crate::model::json::list;
use crate::model::profile::Phase;
use crate::model::resources::Resource;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct AuditFinding {
    pub id: FindingId,
    pub severity: Severity,
    pub object: String,
    /// `null` for an object that is known only from a cluster or from metrics.
    pub file: Option<String>,
    pub line: Option<usize>,
    pub message: String,
    pub next_step: String,
    /// The phase that the rule takes to be the only one.
    pub assumes: Option<Phase>,
    /// It rejects or changes pods, as against only reporting them.
    pub enforced: bool,
    /// With metrics: whom it hurts, and how much.
    pub hurts: Vec<Harm>,
    /// The object among the files', and the dotted path in it.
    #[serde(skip)]
    pub origin: Option<(usize, Pointer)>,
}

/// What to point at inside an object.
#[derive(Clone, Debug)]
pub enum Pointer {
    Keys(Vec<String>),
    /// A constraint of the LimitRange item that has it.
    Bound {
        per_pod: bool,
        keys: &'static [&'static str],
        resource: Resource,
    },
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Harm {
    /// `namespace/workload/container`.
    pub container: String,
    pub effect: String,
}

impl Pointer {
    pub fn dotted(path: &str) -> Self {
        Self::Keys(
            path.split('.')
                .filter(|key| !key.is_empty())
                .map(str::to_owned)
                .collect(),
        )
    }
}

impl AuditFinding {
    pub fn new(
        id: FindingId,
        severity: Severity,
        object: String,
        message: String,
        next_step: impl Into<String>,
    ) -> Self {
        Self {
            id,
            severity,
            object,
            file: None,
            line: None,
            message,
            next_step: next_step.into(),
            assumes: None,
            enforced: true,
            hurts: Vec::new(),
            origin: None,
        }
    }
}

pub fn locate(workspace: &Workspace, object: &Object, pointer: &Pointer) -> Location {
    let value = object.value(workspace);
    let path = match pointer {
        Pointer::Keys(keys) => Path(
            keys.iter()
                .map(|key| {
                    key.parse()
                        .map_or_else(|_| Step::Key(key.clone()), Step::Index)
                })
                .collect(),
        ),
        Pointer::Bound {
            per_pod,
            keys,
            resource,
        } => {
            let items = list(&value["spec"]["limits"])
                .iter()
                .enumerate()
                .filter(|(_, item)| (item["type"] == "Pod") == *per_pod);
            let mut paths = items.flat_map(|(index, _)| {
                keys.iter().map(move |key| {
                    Path::dotted(&format!("spec.limits.{index}.{key}.{}", resource.name()))
                })
            });
            paths
                .find(|path| path.find(&value).is_some())
                .unwrap_or_default()
        }
    };
    object.locate(workspace, &path)
}
