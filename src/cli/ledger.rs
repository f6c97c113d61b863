//! Which files in an `--out` folder bootfit wrote, so that it replaces and removes no others.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::files::Staged;

const FILE: &str = ".bootfit-files.json";
/// What was written into a folder that has a page of bootfit's and no ledger.
const UNLISTED: [&str; 11] = [
    "index.html",
    "advice.json",
    "advice.csv",
    "backtest.json",
    "report.json",
    "report.csv",
    "report.md",
    "report.om",
    "charts/ratios",
    "charts/backtest-harm",
    "charts/backtest-cost",
];

/// By path within the folder.
#[derive(Default, Serialize, Deserialize)]
pub struct Ledger(pub BTreeMap<String, Written>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Written {
    pub command: String,
    /// Two while the file is being replaced.
    pub checksums: Vec<u32>,
}

fn checksum(path: &Path) -> Option<u32> {
    path.symlink_metadata().ok().filter(|own| own.is_file())?;
    Some(crc32c::crc32c(&std::fs::read(path).ok()?))
}

impl Ledger {
    /// Only the files that are still as they were written.
    pub fn of(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(Self::unlisted(folder).unwrap_or_default());
        }
        let mut ledger: Self = serde_json::from_str(&crate::files::read_text(&path)?)
            .with_context(|| format!("{} is damaged: give --out another folder", path.display()))?;
        ledger.0.retain(|name, written| {
            let is_inside = Path::new(name)
                .components()
                .all(|part| matches!(part, Component::Normal(_)));
            is_inside
                && checksum(&folder.join(name)).is_some_and(|own| written.checksums.contains(&own))
        });
        Ok(ledger)
    }

    /// The first release kept no ledger, and is known by its page.
    fn unlisted(folder: &Path) -> Option<Self> {
        let page = std::fs::read_to_string(folder.join("index.html")).ok()?;
        let titles = [
            ("advice", "analyze"),
            ("namespace report", "report"),
            ("backtest", "backtest"),
        ];
        let (_, command) = titles
            .into_iter()
            .find(|(title, _)| page.contains(&format!("<title>bootfit {title}</title><style>")))?;
        let charts = std::fs::read_dir(folder.join("charts"))
            .into_iter()
            .flatten()
            .flatten();
        let charts =
            charts.filter_map(|entry| Some(format!("charts/{}", entry.file_name().to_str()?)));
        let written = |name: String| {
            let stem = name.trim_suffix(".svg").trim_suffix(".png");
            let is_containers = stem != name
                && stem.matches('_').count() >= 4
                && (stem.ends_with("_starts") || stem.ends_with("_window"));
            let checksums = vec![
                checksum(&folder.join(&name))
                    .filter(|_| is_containers || UNLISTED.contains(&stem))?,
            ];
            // A result may be another command's, and so is never stale.
            let command = if is_containers {
                command.to_owned()
            } else {
                String::new()
            };
            Some((name, Written { command, checksums }))
        };
        Some(Self(
            UNLISTED
                .map(str::to_owned)
                .into_iter()
                .chain(charts)
                .filter_map(written)
                .collect(),
        ))
    }

    pub fn stage(&self, folder: &Path) -> Result<Staged> {
        Staged::with(&folder.join(FILE), &serde_json::to_vec(self)?)
    }
}
