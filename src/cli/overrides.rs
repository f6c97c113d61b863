//! Keys of `[overrides]` that match nothing. A mistyped one would silently undo an opt-out.

use std::collections::BTreeSet;

use super::{Usage, warn};
use crate::model::advice::Advice;
use crate::model::settings::Settings;
use crate::source::suggest;

/// Words that kubectl takes for a kind, besides its name and plural.
const SHORT_KINDS: [&str; 7] = ["deploy", "sts", "ds", "cj", "rs", "po", "apps"];

/// Names far from all that were read may just be out of scope, and pass in silence.
pub fn check<'a>(
    settings: &Settings,
    advised: impl Iterator<Item = &'a Advice>,
) -> Result<(), Usage> {
    if settings.overrides.is_empty() {
        return Ok(());
    }
    let advised: Vec<&Advice> = advised.collect();
    let names: BTreeSet<String> = advised.iter().flat_map(|advice| keys(advice)).collect();
    for (key, sizing) in settings
        .overrides
        .iter()
        .filter(|(key, _)| !names.contains(*key))
    {
        let mut exposed = advised
            .iter()
            .filter(|advice| sizing.ignore && !settings.of(advice).ignore);
        if let Some(meant) = exposed.find_map(|advice| meaning(key, advice)) {
            return Err(Usage(format!(
                "override {key:?} has ignore = true and matches nothing: write {meant:?}, or, if it is about a namespace that was not read, add that with -n"
            )));
        }
        let namespace = key.split('/').next().unwrap_or_default();
        if names
            .iter()
            .any(|name| strsim::osa_distance(name, namespace) <= 1)
        {
            let depth = key.matches('/').count();
            let peers = names
                .iter()
                .filter(|name| name.matches('/').count() == depth);
            warn(&format!(
                "override {key:?} matches nothing: {}",
                suggest(key, peers.map(String::as_str))
            ));
        }
    }
    Ok(())
}

/// The keys that match a container, from the widest.
fn keys(
    Advice {
        namespace,
        workload,
        container,
        ..
    }: &Advice,
) -> [String; 3] {
    [
        namespace.clone(),
        format!("{namespace}/{workload}"),
        format!("{namespace}/{workload}/{container}"),
    ]
}

/// The right key, if every word of `key` describes this container and one names its workload.
fn meaning(key: &str, advice: &Advice) -> Option<String> {
    let [namespace, workload, container] = keys(advice);
    let (key, kind) = (key.to_lowercase(), advice.kind.to_string().to_lowercase());
    if key == namespace {
        return Some(namespace);
    }
    let is_context = |word: &str| {
        [&advice.namespace, &advice.container, &kind]
            .iter()
            .any(|own| *own == word)
            || word.strip_suffix('s') == Some(&kind)
            || SHORT_KINDS.contains(&word)
            || advice
                .cluster
                .as_ref()
                .is_some_and(|cluster| cluster.eq_ignore_ascii_case(word))
    };
    // A workload's own name may hold dots.
    let (before, after) = key.rsplit_once(advice.workload.as_str())?;
    let separators = ['/', ':', '.', '_', '\\'];
    let is_whole = (before.is_empty() || before.ends_with(separators))
        && (after.is_empty() || after.starts_with(separators));
    let mut words = before.split(separators).chain(after.split(separators));
    let is_meant = is_whole && words.all(|word| word.is_empty() || is_context(word));
    is_meant.then(|| {
        if after.ends_with(&advice.container) {
            container
        } else {
            workload
        }
    })
}
