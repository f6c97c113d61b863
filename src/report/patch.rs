//! What `patch` changes, for a terminal or a pull request.

use crate::model::time::readable_duration;
use schemars::JsonSchema;
use serde::Serialize;

use super::advice::{FIELDS, change};
use super::document::Document;
use super::{Output, Records};
use crate::manifest::patch::{Outcome, Plan, Skipped};
use crate::model::finding::{count, word};

#[derive(Serialize, JsonSchema)]
pub struct PatchReport {
    pub schema: u32,
    /// The changes are in the files.
    pub written: bool,
    #[serde(flatten)]
    pub plan: Plan,
}

fn side_notes(outcome: &Outcome) -> impl Iterator<Item = String> {
    let findings = outcome
        .findings
        .iter()
        .map(|finding| format!("{}: {}", word(&finding.id), finding.message));
    let times = outcome.on_busy_nodes.map(|times| {
    let [[boot_from, boot_to], [from, to]] = [times.boot_seconds, times.rollout_seconds].map(|pair| pair.map(readable_duration));
    format!("on busy nodes a boot goes from {boot_from} to {boot_to}, and a rollout from {from} to {to}")
});
    outcome
        .also
        .iter()
        .cloned()
        .chain(times)
        .chain(findings)
        .chain(outcome.held.iter().map(|held| format!("held back: {held}")))
}

pub fn skip_line(skipped: &Skipped) -> String {
    let at = skipped
        .location
        .as_ref()
        .map_or_default(|location| format!(" ({location})"));
    format!("{}{at}: {}", skipped.subject.path, skipped.reason)
}

impl PatchReport {
    pub fn headline(&self) -> String {
        let (containers, files) = (
            count(self.plan.changes.len(), "container"),
            count(self.plan.edits.len(), "file"),
        );
        match (self.plan.edits.is_empty(), self.written) {
            (true, _) => "Nothing to change.".to_owned(),
            (_, true) => format!("Changed {containers} in {files}."),
            (_, false) => format!("{containers} would change in {files}."),
        }
    }

    /// All that a diff does not show.
    pub fn notes(&self) -> Document {
        let mut document = Document::default();
        let outcomes = self.plan.changes.iter().chain(&self.plan.held_back);
        document.list(outcomes.flat_map(|outcome| {
            side_notes(outcome).map(|note| format!("{}: {note}", outcome.subject.path))
        }));
        self.add_leftovers(&mut document);
        document.text(self.headline());
        document
    }

    fn add_leftovers(&self, document: &mut Document) {
        let plan = &self.plan;
        let (refused, unmatched): (Vec<&Skipped>, Vec<&Skipped>) =
            plan.skipped.iter().partition(|skipped| skipped.refused);
        document.section(
            "Advice that reached no file",
            unmatched.into_iter().map(skip_line),
        );
        document.section(
            "Files that could not be read",
            plan.problems
                .iter()
                .map(|problem| format!("{}: {}", problem.location, problem.reason)),
        );
        document.section(
            "Advice that could not be applied",
            refused.into_iter().map(skip_line),
        );
        let mappings: Vec<&str> = plan
            .skipped
            .iter()
            .filter_map(|skipped| skipped.mapping.as_deref())
            .collect();
        if !mappings.is_empty() {
            document.code("toml", mappings.join("\n"));
        }
    }
}

impl Output for PatchReport {
    fn document(&self) -> Document {
        let mut document = Document::default();
        document.text(self.headline());
        let row = |outcome: &Outcome| {
            let [cpu_request, cpu_limit, memory_request, memory_limit] =
                FIELDS.map(|field| change(field, outcome.from[field], outcome.to[field]));
            [
                outcome.subject.path.clone(),
                cpu_request,
                cpu_limit,
                memory_request,
                memory_limit,
                word(&outcome.confidence),
            ]
        };
        document.table(
            [
                "Container",
                "CPU request",
                "CPU limit",
                "Memory request",
                "Memory limit",
                "Confidence",
            ],
            self.plan.changes.iter().map(row),
        );
        for outcome in &self.plan.changes {
            document.section(
                format!("{} ({})", outcome.subject.path, outcome.location),
                outcome.evidence.iter().cloned().chain(side_notes(outcome)),
            );
        }
        document.section(
            "Held back",
            self.plan
                .held_back
                .iter()
                .map(|outcome| format!("{}: {}", outcome.subject.path, outcome.held.join("; "))),
        );
        self.add_leftovers(&mut document);
        document
    }

    fn records(&self) -> Records {
        let columns = "cluster namespace kind workload container file line confidence \
            from.cpu_request_cores from.cpu_limit_cores from.memory_request_bytes from.memory_limit_bytes \
            to.cpu_request_cores to.cpu_limit_cores to.memory_request_bytes to.memory_limit_bytes also held";
        Records::of(&self.plan.changes, columns)
    }
}
