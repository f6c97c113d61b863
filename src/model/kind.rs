//! The kind of object that owns a workload's pods.

use std::cmp::Ordering;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! kinds {
    ($($(#[$attribute:meta])* $kind:ident,)*) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(from = "String", into = "String")]
        #[schemars(inline)]
        pub enum WorkloadKind {
            $($(#[$attribute])* $kind,)*
            Other(String),
        }

        impl WorkloadKind {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$kind => stringify!($kind),)*
                    Self::Other(name) => name,
                }
            }
        }

        /// Some stores change the case of label values.
        impl From<&str> for WorkloadKind {
            fn from(name: &str) -> Self {
                $(if name.eq_ignore_ascii_case(stringify!($kind)) {
                    return Self::$kind;
                })*
                Self::Other(name.to_owned())
            }
        }
    };
}

kinds! {
    Deployment,
    DeploymentConfig,
    Rollout,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    DaemonSet,
    Cluster,
    StrimziPodSet,
    Job,
    CronJob,
    ScaledJob,
    Workflow,
    TaskRun,
    JobSet,
    Pod,
    /// Only a generated name shows that the pods have an owner.
    #[default]
    Unknown,
}

impl WorkloadKind {
    pub fn runs_to_completion(&self) -> bool {
        use WorkloadKind::*;
        matches!(
            self,
            Job | CronJob | ScaledJob | Workflow | TaskRun | JobSet
        )
    }

    /// Its pods must be restarted when they exit. Of any other kind, only their ends tell.
    pub fn keeps_running(&self) -> bool {
        use WorkloadKind::*;
        self.surges()
            || matches!(
                self,
                ReplicaSet | StatefulSet | DaemonSet | Cluster | StrimziPodSet
            )
    }

    /// Its pods cannot go to another node.
    pub fn is_bound_to_its_node(&self) -> bool {
        matches!(self, Self::DaemonSet | Self::Pod)
    }

    /// By default, a rollout adds pods before it removes any.
    pub fn surges(&self) -> bool {
        matches!(
            self,
            Self::Deployment | Self::DeploymentConfig | Self::Rollout
        )
    }
}

impl From<String> for WorkloadKind {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<WorkloadKind> for String {
    fn from(kind: WorkloadKind) -> Self {
        kind.as_str().to_owned()
    }
}

impl fmt::Display for WorkloadKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

impl Ord for WorkloadKind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for WorkloadKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
