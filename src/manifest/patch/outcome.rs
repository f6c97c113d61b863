//! What `patch` did with each container.

use schemars::JsonSchema;
use serde::Serialize;

use super::boot;
use crate::manifest::proof::Verdict;
use crate::manifest::workspace::{Edit, Location};
use crate::model::advice::{Advice, Confidence};
use crate::model::finding::{Finding, Severity};
use crate::model::kind::WorkloadKind;
use crate::model::resources::{Resource, Resources};

#[derive(Default, Serialize, JsonSchema)]
pub struct Plan {
    pub changes: Vec<Outcome>,
    /// Containers left as they are although the advice differs.
    pub held_back: Vec<Outcome>,
    /// Advice that reached no file.
    pub skipped: Vec<Skipped>,
    /// Files that could not be read.
    pub problems: Vec<Problem>,
    /// Helm releases whose charts could not be rendered, so that only names led to their values.
    pub unrendered: Vec<Problem>,
    #[serde(skip)]
    pub edits: Vec<Edit>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Subject {
    pub cluster: Option<String>,
    pub namespace: String,
    pub kind: WorkloadKind,
    pub workload: String,
    pub container: String,
    #[serde(skip)]
    pub path: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Outcome {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub location: Location,
    pub confidence: Confidence,
    pub from: Resources,
    pub to: Resources,
    pub replicas: u32,
    /// Its pods are replaced when the change is applied.
    pub restarts: bool,
    /// For one pod, by resource.
    #[serde(skip)]
    pub request_moves_by: [f64; 2],
    /// Rendering, or parsing the file again, showed this change and no other.
    pub proven: bool,
    /// How it was proven, or why it was not.
    pub proof: String,
    /// `null` unless the change moves the time of a boot on a busy node.
    pub on_busy_nodes: Option<boot::BusyTimes>,
    /// What else changes with it.
    pub also: Vec<String>,
    /// Advice that was not followed, and why.
    pub held: Vec<String>,
    pub evidence: Vec<String>,
    /// What the change calls for elsewhere in the manifest.
    pub findings: Vec<Finding>,
    /// The advice's warnings and critical findings.
    #[serde(skip)]
    pub trouble: Vec<Finding>,
    /// Why the advice could not be applied.
    #[serde(skip)]
    pub refusal: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Skipped {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub location: Option<Location>,
    pub reason: String,
    /// It belongs in the tree and could not be put there, which makes the exit status 3.
    pub refused: bool,
    /// An entry for `bootfit.toml` that would settle it.
    pub mapping: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Problem {
    #[serde(flatten)]
    pub location: Location,
    pub reason: String,
}

impl Subject {
    pub(super) fn new(advice: &Advice) -> Self {
        let Advice {
            cluster,
            namespace,
            kind,
            workload,
            container,
            ..
        } = advice;
        Self {
            cluster: cluster.clone(),
            namespace: namespace.clone(),
            kind: kind.clone(),
            workload: workload.clone(),
            container: container.clone(),
            path: advice.path(),
        }
    }
}

impl Outcome {
    pub(super) fn new(advice: &Advice, location: Location, from: Resources) -> Self {
        let moved = advice
            .arithmetic
            .iter()
            .filter(|step| advice.outcome()[step.field] != from[step.field])
            .map(|step| format!("{}: {}", step.field.title(), step.text));
        let trouble = Vec::from_iter(
            advice
                .findings
                .iter()
                .filter(|finding| finding.severity > Severity::Info)
                .cloned(),
        );
        let (also, held, findings) = Default::default();
        Self {
            subject: Subject::new(advice),
            location,
            confidence: advice.confidence,
            from,
            to: from,
            on_busy_nodes: None,
            also,
            held,
            evidence: moved
                .chain(trouble.iter().map(|finding| finding.message.clone()))
                .collect(),
            trouble,
            refusal: None,
            replicas: advice.replicas,
            restarts: false,
            request_moves_by: [0.0; 2],
            proven: false,
            proof: "its manifests are not at hand".to_owned(),
            findings,
        }
    }

    /// `from` and `to` are what a pod holds.
    pub(super) fn note_effect(&mut self, from: Resources, to: Resources) {
        self.request_moves_by = Resource::ALL
            .map(|own| to[own.request()].unwrap_or(0.0) - from[own.request()].unwrap_or(0.0));
        self.restarts = self.changes_something()
            && !matches!(self.subject.kind, WorkloadKind::CronJob | WorkloadKind::Job);
    }

    pub(super) fn with(self, verdict: Verdict) -> Self {
        match verdict {
            _ if !self.changes_something() => Self {
                proof: "nothing changed".to_owned(),
                ..self
            },
            Verdict::Proven(how) => Self {
                proven: true,
                proof: how.to_owned(),
                ..self
            },
            Verdict::Unproven(proof) => Self { proof, ..self },
        }
    }

    pub fn changes_something(&self) -> bool {
        self.from != self.to || !self.also.is_empty()
    }
}

impl Skipped {
    pub(super) fn new(
        advice: &Advice,
        reason: impl Into<String>,
        location: Option<Location>,
        refused: bool,
    ) -> Self {
        Self {
            subject: Subject::new(advice),
            location,
            reason: reason.into(),
            refused,
            mapping: None,
        }
    }
}

impl Plan {
    pub(super) fn record(&mut self, outcomes: Vec<Outcome>) {
        for outcome in outcomes {
            if let Some(reason) = outcome.refusal {
                self.skipped.push(Skipped {
                    subject: outcome.subject,
                    location: Some(outcome.location),
                    reason,
                    refused: true,
                    mapping: None,
                });
            } else if outcome.changes_something() {
                self.changes.push(outcome);
            } else if !outcome.held.is_empty() {
                self.held_back.push(outcome);
            }
        }
    }
}
