//! What `patch` changes, for a terminal or a pull request.

use schemars::JsonSchema;
use serde::Serialize;

use super::advice::{FIELDS, change};
use super::document::{Document, at_most, fitting_a_pull_request};
use super::{Output, Records};
use crate::manifest::patch::{Outcome, Plan, Problem, Skipped};
use crate::model::finding::{count, word};
use crate::model::resources::{Field, Resource};
use crate::model::time::{Window, readable_duration};

/// In a description that is cut short, one change in this many keeps its evidence.
const EXPLAINED_SHARE: usize = 8;

#[derive(Serialize, JsonSchema)]
pub struct PatchReport {
    pub schema: u32,
    /// The changes are in the files.
    pub written: bool,
    /// What the advice was measured over, if it says.
    pub window: Option<Window>,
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
    let doubt = (outcome.changes_something() && !outcome.proven)
        .then(|| format!("not proven: {}", outcome.proof));
    let held = outcome.held.iter().map(|held| format!("held back: {held}"));
    outcome
        .also
        .iter()
        .cloned()
        .chain(times)
        .chain(findings)
        .chain(held)
        .chain(doubt)
}

pub fn skip_line(skipped: &Skipped) -> String {
    let at = skipped
        .location
        .as_ref()
        .map_or_default(|location| format!(" ({location})"));
    format!("{}{at}: {}", skipped.subject.path, skipped.reason)
}

fn is_raised(outcome: &Outcome) -> bool {
    let is_raised = |field: Field| match (outcome.from[field], outcome.to[field]) {
        (Some(_), None) | (None, Some(_)) => field.is_limit() == outcome.to[field].is_none(),
        (from, to) => to > from,
    };
    Field::ALL.into_iter().any(is_raised)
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
        self.add_refusals(&mut document, usize::MAX);
        self.add_leftovers(&mut document, usize::MAX);
        document.text(
            [self.headline()]
                .into_iter()
                .chain(self.proofs())
                .collect::<Vec<_>>()
                .join(" "),
        );
        document
    }

    fn proofs(&self) -> Option<String> {
        let (all, proven) = (
            self.plan.changes.len(),
            self.plan
                .changes
                .iter()
                .filter(|outcome| outcome.proven)
                .count(),
        );
        (all > 0).then(|| format!("Proven: {proven} of {all}."))
    }

    /// What the requests of all pods fall and rise by.
    fn freed(&self) -> impl Iterator<Item = String> {
        Resource::ALL.into_iter().filter_map(|resource| {
            let (mut freed, mut added) = (0.0, 0.0);
            for outcome in &self.plan.changes {
                let moved =
                    f64::from(outcome.replicas) * outcome.request_moves_by[resource as usize];
                (freed, added) = (freed + (-moved).max(0.0), added + moved.max(0.0));
            }
            let parts = [(freed, "freed"), (added, "added")]
                .into_iter()
                .filter(|(amount, _)| *amount > 0.0);
            let parts = Vec::from_iter(
                parts.map(|(amount, verb)| format!("{} {verb}", resource.readable(amount))),
            );
            (!parts.is_empty()).then(|| {
                format!(
                    "{}, over all pods: {}",
                    resource.request().title(),
                    parts.join(", ")
                )
            })
        })
    }

    fn add_refusals(&self, document: &mut Document, most: usize) {
        let refused = self.plan.skipped.iter().filter(|skipped| skipped.refused);
        document.section(
            "Advice that could not be applied",
            at_most(most, refused.map(skip_line)),
        );
        let mappings = Vec::from_iter(
            self.plan
                .skipped
                .iter()
                .filter_map(|skipped| skipped.mapping.as_deref())
                .take(most),
        );
        if !mappings.is_empty() {
            document.code("toml", mappings.join("\n"));
        }
    }

    fn add_leftovers(&self, document: &mut Document, most: usize) {
        let line = |problem: &Problem| format!("{}: {}", problem.location, problem.reason);
        let unmatched = self.plan.skipped.iter().filter(|skipped| !skipped.refused);
        document.section(
            "Advice that reached no file",
            at_most(most, unmatched.map(skip_line)),
        );
        document.section(
            "Releases that were not rendered",
            at_most(most, self.plan.unrendered.iter().map(line)),
        );
        document.section(
            "Files that could not be read",
            at_most(most, self.plan.problems.iter().map(line)),
        );
    }

    /// With at most `most` entries in each list, and the evidence for `explained` changes.
    fn description(&self, most: usize, explained: usize) -> Document {
        let (mut document, changes) = (Document::default(), &self.plan.changes);
        let window = self.window.map(|window| format!("Measured from {window}."));
        document.text(
            [self.headline()]
                .into_iter()
                .chain(window)
                .chain(self.proofs())
                .collect::<Vec<_>>()
                .join(" "),
        );

        let fixed = changes
            .iter()
            .filter(|outcome| is_raised(outcome) && !outcome.trouble.is_empty())
            .map(|outcome| {
                format!(
                    "{}: {}",
                    outcome.subject.path,
                    Vec::from_iter(outcome.trouble.iter().map(|own| word(&own.id))).join(", ")
                )
            });
        document.section("Fixed", at_most(most, fixed));
        document.section("Freed", self.freed());
        let held = changes
            .iter()
            .chain(&self.plan.held_back)
            .filter(|outcome| !outcome.held.is_empty());
        document.section(
            "Held back",
            at_most(
                most,
                held.map(|outcome| {
                    format!("{}: {}", outcome.subject.path, outcome.held.join("; "))
                }),
            ),
        );
        let restarting = changes.iter().filter(|outcome| outcome.restarts).map(
            |Outcome {
                 subject, replicas, ..
             }| {
                format!(
                    "{} {}/{} ({})",
                    subject.kind,
                    subject.namespace,
                    subject.workload,
                    count(*replicas as usize, "pod")
                )
            },
        );
        document.section(
            "Workloads that will restart",
            at_most(most, indexmap::IndexSet::<String>::from_iter(restarting)),
        );
        self.add_refusals(&mut document, most);

        let row = |outcome: &Outcome| {
            let [cpu_request, cpu_limit, memory_request, memory_limit] =
                FIELDS.map(|field| change(field, outcome.from[field], outcome.to[field]));
            let proven = if outcome.proven { "yes" } else { "no" };
            [
                outcome.subject.path.clone(),
                cpu_request,
                cpu_limit,
                memory_request,
                memory_limit,
                word(&outcome.confidence),
                proven.to_owned(),
            ]
        };
        if !changes.is_empty() {
            document.heading("Changes");
        }
        let header = [
            "Container",
            "CPU request",
            "CPU limit",
            "Memory request",
            "Memory limit",
            "Confidence",
            "Proven",
        ];
        document.table(header, changes.iter().take(most).map(row));
        for outcome in changes.iter().take(explained) {
            document.section(
                format!("{} ({})", outcome.subject.path, outcome.location),
                outcome.evidence.iter().cloned().chain(side_notes(outcome)),
            );
        }
        if explained < changes.len() {
            let (shown, all) = (most.min(changes.len()), changes.len());
            document.text(format!("To fit a pull request, this shows {shown} of {all} changes and explains {explained}. -o json has all, and --top makes fewer."));
        }
        self.add_leftovers(&mut document, most);
        document
    }
}

impl Output for PatchReport {
    fn document(&self) -> Document {
        self.description(usize::MAX, usize::MAX)
    }

    fn markdown(&self) -> String {
        let Plan {
            changes,
            held_back,
            skipped,
            problems,
            unrendered,
            ..
        } = &self.plan;
        let all =
            changes.len() + held_back.len() + skipped.len() + problems.len() + unrendered.len();
        fitting_a_pull_request(all, |most| {
            self.description(
                most,
                if most == all {
                    all
                } else {
                    most / EXPLAINED_SHARE
                },
            )
        })
    }

    fn records(&self) -> Records {
        let columns = "cluster namespace kind workload container file line confidence \
            from.cpu_request_cores from.cpu_limit_cores from.memory_request_bytes from.memory_limit_bytes \
            to.cpu_request_cores to.cpu_limit_cores to.memory_request_bytes to.memory_limit_bytes also held proven proof";
        Records::of(&self.plan.changes, columns)
    }
}
