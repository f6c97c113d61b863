//! The audit's result, also as SARIF.

use serde_json::{Value, json};

use super::advice::{FIELDS, change};
use super::document::Document;
use super::{Output, Records};
use crate::audit::finding::AuditFinding;
use crate::audit::headroom::Headroom;
use crate::audit::rewrite::{Fix, State};
use crate::audit::{Audit, Unlocked};
use crate::model::finding::{Severity, count, word};

/// Longer lists are in the JSON.
const HARMS_SHOWN: usize = 5;
const ROWS_SHOWN: usize = 20;

impl Output for Audit {
    fn document(&self) -> Document {
        let mut document = Document::default();
        for finding in &self.findings {
            let at = finding
                .file
                .as_ref()
                .zip(finding.line)
                .map(|(file, line)| format!("at {file}:{line}"));
            let assumes = finding
                .assumes
                .map(|phase| format!("assumes: {} only", word(&phase)));
            let hurts = finding
                .hurts
                .iter()
                .skip(1)
                .take(HARMS_SHOWN)
                .map(|harm| format!("also {}: {}", harm.container, harm.effect));
            document.text(format!(
                "{}[{}]: {}",
                word(&finding.severity),
                word(&finding.id),
                finding.message
            ));
            document.list(
                at.into_iter()
                    .chain(assumes)
                    .chain(hurts)
                    .chain([format!("next: {}", finding.next_step)]),
            );
        }
        document.section(
            "Files that could not be read",
            self.problems
                .iter()
                .map(|problem| format!("{}: {}", problem.location, problem.reason)),
        );
        if !self.headroom.is_empty() {
            document.heading("Rollout headroom, tightest first");
        }
        let room = |row: &Headroom| {
            let show = |value| row.field.resource().readable(value);
            let safe = row
                .largest_safe_max_surge
                .map_or("none".to_owned(), |surge| surge.to_string());
            [
                row.workload.clone(),
                row.quota.clone(),
                format!("{} {}", row.field.key(), show(row.hard)),
                show(row.rollout_peak),
                show(row.cold_start_peak),
                row.max_surge.to_string(),
                safe,
            ]
        };
        document.table(
            [
                "Workload",
                "Quota",
                "Allows",
                "Rollout",
                "Cold start",
                "Surge",
                "Safe surge",
            ],
            self.headroom.iter().take(ROWS_SHOWN).map(room),
        );

        let step = |fix: &Fix| {
            let state = match fix.state {
                State::Edited if self.written => "written",
                State::Edited => "in the diff",
                State::ByHand => "change it by hand",
                State::HeldBack => "held back",
            };
            format!(
                "{}: {state}{}",
                fix.object,
                fix.reason
                    .as_ref()
                    .map_or_default(|reason| format!(", because {reason}"))
            )
        };
        let last = (!self.fixes.is_empty()).then(|| "Workloads: bootfit patch --live".to_owned());
        document.section(
            "Apply in this order: admission, quota, LimitRange, workloads",
            self.fixes.iter().map(step).chain(last),
        );
        for (fix, replacement) in self
            .fixes
            .iter()
            .filter_map(|fix| Some((fix, fix.replacement.as_ref()?)))
        {
            document.text(format!(
                "A replacement for the rule in {}. Carry over any other checks that it makes.",
                fix.object
            ));
            document.code("yaml", replacement);
        }
        if !self.advice_once_fixed.is_empty() {
            document.heading("The advice, once the policies are fixed");
        }
        let unlocked = |row: &Unlocked| {
            let [cpu_request, cpu_limit, memory_request, memory_limit] =
                FIELDS.map(|field| change(field, row.now[field], row.once_fixed[field]));
            [
                row.container.clone(),
                cpu_request,
                cpu_limit,
                memory_request,
                memory_limit,
            ]
        };
        document.table(
            [
                "Container",
                "CPU request",
                "CPU limit",
                "Memory request",
                "Memory limit",
            ],
            self.advice_once_fixed.iter().map(unlocked),
        );
        if !self.diff.is_empty() && !self.written {
            document.code("diff", &self.diff);
        }
        document.text(format!(
            "{}. Read {} on resources.",
            count(self.findings.len(), "finding"),
            count(self.policies.len(), "rule")
        ));
        document
    }

    fn records(&self) -> Records {
        Records::of(
            &self.findings,
            "id severity object file line message next_step assumes enforced hurts.container",
        )
    }
}

impl Audit {
    pub fn sarif(&self) -> Value {
        let ids: indexmap::IndexSet<String> = self
            .findings
            .iter()
            .map(|finding| word(&finding.id))
            .collect();
        let result = |finding: &AuditFinding| {
            let level = match finding.severity {
                Severity::Info => "note",
                Severity::Warning => "warning",
                Severity::Critical => "error",
            };
            let mut location =
                json!({"logicalLocations": [{"fullyQualifiedName": finding.object}]});
            if let Some(file) = &finding.file {
                const KEPT: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC
                    .remove(b'/')
                    .remove(b'.')
                    .remove(b'-')
                    .remove(b'_');
                location["physicalLocation"] = json!({"artifactLocation": {"uri": percent_encoding::utf8_percent_encode(file, KEPT).to_string()}, "region": {"startLine": finding.line}});
            }
            json!({"ruleId": finding.id, "level": level, "message": {"text": format!("{} {}", finding.message, finding.next_step)}, "locations": [location]})
        };
        let driver = json!({"name": "bootfit", "version": env!("CARGO_PKG_VERSION"), "rules": ids.iter().map(|id| json!({"id": id})).collect::<Value>()});
        json!({"version": "2.1.0", "$schema": "https://json.schemastore.org/sarif-2.1.0.json", "runs": [{"tool": {"driver": driver}, "results": self.findings.iter().map(result).collect::<Value>()}]})
    }
}
