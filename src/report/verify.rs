//! What `verify` found, for a terminal or a pull-request comment.

use super::document::{Document, at_most, fitting_a_pull_request};
use super::{Output, Records};
use crate::model::change::Verdict;
use crate::model::finding::{count, word};
use crate::model::resources::Resource;
use crate::model::time::timestamp;
use crate::verify::{Verification, Verified};

fn freed(cores: Option<f64>, bytes: Option<f64>) -> String {
    let parts = [(Resource::Cpu, cores), (Resource::Memory, bytes)]
        .into_iter()
        .filter_map(|(resource, amount)| {
            let amount = amount.filter(|amount| amount.abs() >= resource.unit())?;
            Some(format!(
                "{}{}",
                if amount < 0.0 { "-" } else { "" },
                resource.readable_total(amount.abs())
            ))
        });
    Some(Vec::from_iter(parts).join(", "))
        .filter(|text| !text.is_empty())
        .unwrap_or("-".to_owned())
}

impl Verification {
    fn headline(&self) -> String {
        let from = self.since.map_or(format!("from {}", self.window), |since| {
            format!("since {}", timestamp(since))
        });
        let verdicts = [
            Verdict::Worse,
            Verdict::NotFixed,
            Verdict::TooEarly,
            Verdict::Fine,
            Verdict::Better,
        ];
        let counts = verdicts
            .into_iter()
            .filter(|verdict| self.count(*verdict) > 0)
            .map(|verdict| format!("{} {}", self.count(verdict), word(&verdict)));
        match self.changes.len() {
            0 => format!("No request or limit changed {from}."),
            all => format!(
                "{} {from}: {}.",
                count(all, "change"),
                Vec::from_iter(counts).join(", ")
            ),
        }
    }

    fn with_at_most(&self, most: usize) -> Document {
        let mut document = Document::default();
        document.text(self.headline());
        let row = |own: &Verified| {
            let verdict = word(&own.change.verdict)
                + if own.change.in_force {
                    ""
                } else {
                    "\n(replaced)"
                };
            [
                own.path(),
                timestamp(own.change.time),
                own.change.summary().replace(", ", "\n"),
                verdict,
                freed(own.freed_cpu_cores, own.freed_memory_bytes),
            ]
        };
        document.table(
            ["Container", "Time", "Change", "Verdict", "Freed"],
            self.changes.iter().take(most).map(row),
        );
        let reasons = self.changes.iter().map(|own| {
            format!(
                "{} ({}): {}.",
                own.path(),
                word(&own.change.verdict),
                own.change.reasons.join("; ")
            )
        });
        document.section("Evidence", at_most(most, reasons));
        let in_force = || self.changes.iter().filter(|own| own.change.in_force);
        if in_force().next().is_some() {
            let sum = |of: fn(&Verified) -> Option<f64>| Some(in_force().filter_map(of).sum());
            document.text(format!(
                "Freed by the changes in force: {}.",
                freed(
                    sum(|own| own.freed_cpu_cores),
                    sum(|own| own.freed_memory_bytes)
                )
            ));
        }
        if in_force().any(|own| own.change.did_harm()) {
            document.text("To undo the harm: bootfit patch --revert PATH");
        }
        document
    }
}

impl Output for Verification {
    fn document(&self) -> Document {
        self.with_at_most(usize::MAX)
    }

    fn markdown(&self) -> String {
        fitting_a_pull_request(self.changes.len(), |most| self.with_at_most(most))
    }

    fn records(&self) -> Records {
        let columns = "cluster namespace kind workload container time verdict in_force in_place \
            from.cpu_request_cores from.cpu_limit_cores from.memory_request_bytes from.memory_limit_bytes \
            to.cpu_request_cores to.cpu_limit_cores to.memory_request_bytes to.memory_limit_bytes \
            freed_cpu_cores freed_memory_bytes ask_again reasons";
        Records::of(&self.changes, columns)
    }
}
