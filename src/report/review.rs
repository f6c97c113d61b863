//! What `review` found: for a terminal, a pull-request comment, or code scanning.

use serde_json::{Value, json};

use super::document::{Document, at_most, fitting_a_pull_request};
use super::{Output, Records};
use crate::manifest::workspace::repository;
use crate::model::finding::{count, word};
use crate::model::resources::Resource;
use crate::review::{Review, Reviewed, Verdict};

/// Each verdict that is worth a note in the code, with its SARIF level and what it means.
const RULES: [(Verdict, &str, &str); 3] = [
    (
        Verdict::Unsafe,
        "error",
        "The edit makes things worse than the measurements allow",
    ),
    (
        Verdict::Wasteful,
        "warning",
        "The edit reserves what was never used",
    ),
    (
        Verdict::Unknown,
        "note",
        "The metrics cannot say whether the edit is safe",
    ),
];

fn signed(value: f64, show: impl Fn(f64) -> String) -> Option<String> {
    (value != 0.0).then(|| {
        format!(
            "{}{}",
            if value < 0.0 { "-" } else { "+" },
            show(value.abs())
        )
    })
}

/// Code scanning knows a file by its path from the top of the repository.
fn from_the_repository(file: &str) -> Option<String> {
    let whole = std::fs::canonicalize(file).ok()?;
    Some(
        whole
            .strip_prefix(repository(&whole)?)
            .ok()?
            .display()
            .to_string(),
    )
}

impl Review {
    fn effect<'a>(&self, changes: impl IntoIterator<Item = &'a Reviewed>) -> Vec<String> {
        let [mut cores, mut bytes, mut cost] = [0.0; 3];
        for own in changes {
            (cores, bytes, cost) = (
                cores + own.added_cpu_cores,
                bytes + own.added_memory_bytes.unwrap_or(0.0),
                cost + own.added_monthly_cost.unwrap_or(0.0),
            );
        }
        let parts = [
            signed(cores, |cores| {
                format!("{} CPU", Resource::Cpu.readable_total(cores))
            }),
            signed(bytes, |bytes| Resource::Memory.readable_total(bytes)),
            signed(cost, |cost| {
                format!(
                    "{cost:.2} {} a month",
                    self.currency.as_deref().unwrap_or_default()
                )
            }),
        ];
        parts.into_iter().flatten().collect()
    }

    fn with_at_most(&self, most: usize) -> Document {
        let mut document = Document::default();
        let verdicts = [
            Verdict::Unsafe,
            Verdict::Wasteful,
            Verdict::Unknown,
            Verdict::Fine,
        ];
        let counts = verdicts
            .into_iter()
            .filter(|verdict| self.count(*verdict) > 0)
            .map(|verdict| format!("{} {}", self.count(verdict), word(&verdict)));
        let window = self
            .window
            .map_or_default(|window| format!(" Measured from {window}."));
        document.text(match self.changes.len() {
            0 => "No edit changes a container's resources, probes, replicas, autoscaler or heap."
                .to_owned(),
            all => format!(
                "{} edited: {}.{window}",
                count(all, "container"),
                Vec::from_iter(counts).join(", ")
            ),
        });
        let row = |own: &Reviewed| {
            [
                own.path(),
                own.edits.join("\n"),
                word(&own.verdict),
                self.effect([own]).join("\n"),
            ]
        };
        document.table(
            ["Container", "Edits", "Verdict", "Requests of all pods"],
            self.changes.iter().take(most).map(row),
        );
        for (verdict, ..) in RULES {
            let lines = self
                .changes
                .iter()
                .filter(|own| own.verdict == verdict)
                .flat_map(|own| {
                    own.reasons
                        .iter()
                        .map(|reason| format!("{} ({}): {reason}.", own.path(), own.location))
                });
            document.section(format!("Why {}", word(&verdict)), at_most(most, lines));
        }
        let problems = self
            .problems
            .iter()
            .map(|problem| format!("{}: {}", problem.location, problem.reason));
        document.section("Not reviewed", at_most(most, problems));
        if let total @ [_, ..] = &self.effect(&self.changes)[..] {
            document.text(format!("In all: {}.", total.join(", ")));
        }
        document
    }

    /// SARIF 2.1.0.
    pub fn sarif(&self) -> Value {
        let result = |own: &Reviewed| {
            let (verdict, level, _) = RULES.iter().find(|rule| rule.0 == own.verdict)?;
            let file = from_the_repository(&own.location.file).unwrap_or(own.location.file.clone());
            let parts = file.split('/').map(|part| {
                url::form_urlencoded::byte_serialize(part.as_bytes())
                    .collect::<String>()
                    .replace('+', "%20")
            });
            // Square brackets would start a link.
            let text = format!("{}: {}.", own.path(), own.reasons.join(". "))
                .replace('[', "\\[")
                .replace(']', "\\]");
            let place = json!({"artifactLocation": {"uri": Vec::from_iter(parts).join("/")}, "region": {"startLine": own.location.line}});
            Some(
                json!({"ruleId": verdict, "level": level, "message": {"text": text}, "locations": [{"physicalLocation": place}]}),
            )
        };
        let rules = RULES.map(
            |(verdict, _, meaning)| json!({"id": verdict, "shortDescription": {"text": meaning}}),
        );
        let driver =
            json!({"name": "bootfit", "version": env!("CARGO_PKG_VERSION"), "rules": rules});
        json!({
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{"tool": {"driver": driver}, "results": Vec::from_iter(self.changes.iter().filter_map(result))}],
        })
    }
}

impl Output for Review {
    fn document(&self) -> Document {
        self.with_at_most(usize::MAX)
    }

    fn markdown(&self) -> String {
        let all = self
            .changes
            .iter()
            .map(|own| own.reasons.len())
            .sum::<usize>()
            + self.problems.len();
        fitting_a_pull_request(all, |most| self.with_at_most(most))
    }

    fn records(&self) -> Records {
        let columns = "cluster namespace kind workload container file line verdict edits \
            added_cpu_cores added_memory_bytes added_monthly_cost reasons";
        Records::of(&self.changes, columns)
    }
}
