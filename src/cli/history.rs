//! Figures of earlier windows, from reports and snapshots.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::pipeline::{Detail, Profiles};
use crate::model::settings::Settings;
use crate::source::Source;
use crate::source::snapshot::Snapshot;
use crate::weekly::{self, Figures, History, Member, Scope, Thresholds};

/// What history needs of a report.
#[derive(Deserialize)]
struct Stored {
    total: Option<Standing>,
    namespaces: Vec<Standing>,
    #[serde(default)]
    teams: Vec<Standing>,
}

#[derive(Deserialize)]
struct Standing {
    cluster: Option<String>,
    namespace: Option<String>,
    team: Option<String>,
    #[serde(flatten)]
    figures: Figures,
    history: Vec<Figures>,
}

pub fn read(
    paths: &[PathBuf],
    settings: &Settings,
    thresholds: &Thresholds,
) -> Result<Vec<History>> {
    let one = |path: &PathBuf| {
        if path
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("json"))
        {
            of_report(path)
        } else {
            of_snapshot(path, settings, thresholds)
        }
    };
    paths.iter().map(one).collect()
}

fn of_report(path: &Path) -> Result<History> {
    let stored: Stored = super::read_result(path, "a report from bootfit report -o json")?;
    let entry = |mut own: Standing| {
        let scope = match (own.namespace, own.team) {
            (Some(namespace), _) => Scope::Namespace(own.cluster, namespace),
            (None, team) => team.map_or(Scope::Fleet, Scope::Team),
        };
        own.history.push(own.figures);
        (scope, own.history)
    };
    Ok(stored
        .namespaces
        .into_iter()
        .chain(stored.teams)
        .chain(stored.total)
        .map(entry)
        .collect())
}

fn of_snapshot(path: &Path, settings: &Settings, thresholds: &Thresholds) -> Result<History> {
    let mut source = Source::Snapshot(Box::new(Snapshot::open(path)?));
    let profiles = Profiles::read(&mut source, settings, Detail::USAGE)?;
    let members = Member::all(&profiles.0, std::iter::empty());
    let members = Vec::from_iter(&members);
    let scopes = weekly::by_namespace(&members)
        .into_iter()
        .chain([(Scope::Fleet, members)]);
    Ok(scopes
        .filter_map(|(scope, members)| {
            Some((
                scope,
                vec![Figures::new(&members, source.window(), thresholds)?],
            ))
        })
        .collect())
}

/// A total counts only from a file that has mostly today's namespaces, since any other is of another fleet.
pub fn merge(files: Vec<History>, today: &HashSet<Scope>) -> History {
    let mut merged = History::new();
    for file in files {
        let namespaces = HashSet::from_iter(
            file.keys()
                .filter(|scope| matches!(scope, Scope::Namespace(..)))
                .cloned(),
        );
        let is_alike =
            3 * today.intersection(&namespaces).count() > 2 * today.union(&namespaces).count();
        for (scope, figures) in file
            .into_iter()
            .filter(|(scope, _)| is_alike || namespaces.contains(scope))
        {
            merged.entry(scope).or_default().extend(figures);
        }
    }
    merged
}
