//! Things that a person should know. Each id has an entry in `docs/findings.md`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    #[value(alias = "error")]
    Critical,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum FindingId {
    ChangeMadeItWorse,
    StartupOom,
    MemoryLeak,
    SteadyOom,
    CrashLoop,
    Restarting,
    Evicted,
    RolloutStuck,
    NeverReady,
    StartupThrottled,
    SteadyThrottled,
    StartupRegression,
    StartupCpuPressure,
    StartupProbeTight,
    LivenessKillsBoot,
    BootsOnOneNode,
    CpuLimitForced,
    GuaranteedKept,
    BootTripsHpa,
    HpaRetune,
    HpaHoldsRequest,
    BootHoldsRequest,
    BootAboveRequest,
    UnevenReplicas,
    MemoryLimitKept,
    MemoryLimitUnproven,
    AdviceConstrained,
    NoStartSeen,
    NoUsageData,
    SignalMissing,
    JvmHeapImplicit,
    JvmHeapExceedsLimit,
    JvmProcessorCount,
    QuotaCpuLimit,
    QuotaRolloutHeadroom,
    LimitrangeDefaultCpuLimit,
    LimitrangeMaxCpu,
    LimitrangeCpuRatio,
    LimitrangeMemoryRatio,
    LimitrangeHighDefaultRequest,
    LimitrangeAmbiguousDefault,
    AdmissionRequiresCpuLimit,
    AdmissionRequiresGuaranteed,
    AdmissionMemoryRatio,
    HelmDefaultCpuLimit,
    PolicyNotUnderstood,
    PermissionMissing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub id: FindingId,
    pub severity: Severity,
    pub message: String,
}

impl FindingId {
    pub fn with(self, severity: Severity, message: impl Into<String>) -> Finding {
        Finding {
            id: self,
            severity,
            message: message.into(),
        }
    }
}

/// The name that a unit enum has in JSON, which is also its name in tables and messages.
pub fn word(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(word)) => word,
        _ => String::new(),
    }
}

/// `1 start`, `3 starts`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
