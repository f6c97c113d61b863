//! The Applications that an ApplicationSet's list, Git and matrix generators make.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::deployer::in_repository;
use crate::files::read_text;
use crate::manifest::object::Object;
use crate::manifest::workspace::Workspace;
use crate::manifest::{path, tool};
use crate::model::glob;
use crate::model::json::{list, text, word};

/// Far more than a cluster holds.
const MOST_APPLICATIONS: usize = 10_000;

type Parameters = BTreeMap<String, String>;

pub fn applications(workspace: &mut Workspace, set: &Object) -> Vec<Object> {
    let (spec, place) = (set.value(workspace)["spec"].clone(), &set.layers[0].place);
    let from = workspace.files[place.file].path.clone();
    let application = |parameters: Parameters| {
        let mut own = fill(&spec["template"], &parameters);
        json_patch::merge(
            &mut own,
            &json!({"apiVersion": set.api_version, "kind": "Application", "metadata": {}, "templatePatch": spec["templatePatch"]}),
        );
        own
    };
    let all = list(&spec["generators"])
        .iter()
        .flat_map(|generator| generate(generator, &from));
    let file = workspace.derive(
        place,
        all.take(MOST_APPLICATIONS).map(application).collect(),
    );
    let mut objects = Object::all_in(workspace, file);
    for object in &mut objects {
        object.opaque = Some(
            "its values are in an ApplicationSet's template: give each Application a values file"
                .to_owned(),
        );
    }
    objects
}

fn generate(generator: &Value, from: &Path) -> Vec<Parameters> {
    if let Some(elements) = generator["list"]["elements"].as_array() {
        return elements.iter().map(flattened).collect();
    }
    if generator["git"]["directories"].is_array() {
        return directories(&generator["git"], from).unwrap_or_default();
    }
    if generator["git"]["files"].is_array() {
        return files(&generator["git"], from).unwrap_or(vec![Parameters::new()]);
    }
    if let [first, second] = list(&generator["matrix"]["generators"]) {
        let with_each = |own: Parameters| {
            let others = generate(&fill(second, &own), from).into_iter();
            others.map(move |other| other.into_iter().chain(own.clone()).collect())
        };
        return generate(first, from)
            .into_iter()
            .flat_map(with_each)
            .take(MOST_APPLICATIONS)
            .collect();
    }
    // Other generators ask a cluster or a service, so their parameters stay unknown.
    vec![Parameters::new()]
}

fn flattened(element: &Value) -> Parameters {
    let mut parameters = Parameters::new();
    path::walk(element, &mut |path, value| {
        parameters.extend(text(value).map(|text| (path.to_string(), text)));
        true
    });
    parameters
}

/// What a Git generator's patterns under `key` match: each file or folder, with its path's parts from the top of the
/// repository. `depth` gives the levels to search, from the number of a pattern's parts that are not fixed.
fn matching(
    git: &Value,
    key: &str,
    from: &Path,
    depth: fn(usize) -> (usize, usize),
) -> Option<Vec<(walkdir::DirEntry, Vec<String>)>> {
    let (excluded, included): (Vec<&Value>, Vec<&Value>) = list(&git[key])
        .iter()
        .partition(|own| own["exclude"] == true);
    let mut found = Vec::new();
    for pattern in included
        .iter()
        .map(|own| word(&own["path"]).trim_start_matches("./"))
    {
        let fixed = Vec::from_iter(pattern.split('/').take_while(|part| !part.contains('*')));
        let top = in_repository(from, git["repoURL"].as_str(), &fixed.join("/"))?;
        let (least, most) = depth(pattern.split('/').count() - fixed.len());
        let walk = walkdir::WalkDir::new(&top)
            .min_depth(least)
            .max_depth(most)
            .sort_by_file_name();
        for entry in walk
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".git")
            .flatten()
        {
            let below = entry
                .path()
                .strip_prefix(&top)
                .ok()?
                .iter()
                .filter_map(|part| part.to_str());
            let parts = Vec::from_iter(fixed.iter().copied().chain(below).map(str::to_owned));
            let is_like = |pattern: &str| glob::matches(pattern, &parts.join("/"));
            if is_like(pattern) && !excluded.iter().any(|own| is_like(word(&own["path"]))) {
                found.push((entry, parts));
            }
        }
    }
    Some(found)
}

fn directories(git: &Value, from: &Path) -> Option<Vec<Parameters>> {
    let mut found = matching(git, "directories", from, |levels| (levels, levels))?;
    found.retain(|(entry, parts)| {
        entry.file_type().is_dir() && !parts.iter().any(|part| part.starts_with('.'))
    });
    Some(
        found
            .iter()
            .map(|(_, parts)| path_parameters(parts))
            .collect(),
    )
}

/// Here `*` crosses folders. Each file holds one set of parameters, or a list of them.
fn files(git: &Value, from: &Path) -> Option<Vec<Parameters>> {
    let mut found = Vec::new();
    let all = matching(git, "files", from, |_| (0, usize::MAX))?;
    for (entry, parts) in all.iter().filter(|own| own.0.file_type().is_file()) {
        let content = tool::parse(&read_text(entry.path()).ok()?)?;
        let (name, folder) = parts.split_last()?;
        for element in content
            .as_array()
            .map_or(std::slice::from_ref(&content), Vec::as_slice)
        {
            let mut parameters = flattened(element);
            parameters.extend(path_parameters(folder));
            parameters.insert("path.filename".to_owned(), name.clone());
            found.push(parameters);
        }
    }
    Some(found)
}

/// In the spellings of both kinds of template.
fn path_parameters(parts: &[String]) -> Parameters {
    let (path, name) = (parts.join("/"), parts.last().map_or_default(String::as_str));
    let normalized = name.to_lowercase().replace(
        |letter: char| !letter.is_ascii_alphanumeric() && letter != '.',
        "-",
    );
    let whole = [
        ("path", path.as_str()),
        ("path.path", &path),
        ("path.basename", name),
        ("path.basenameNormalized", &normalized),
    ];
    let segments = parts.iter().enumerate().flat_map(|(index, part)| {
        [
            format!("path[{index}]"),
            format!("index .path.segments {index}"),
        ]
        .map(|key| (key, part.clone()))
    });
    whole
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .chain(segments)
        .collect()
}

/// What is not known stays as it is written.
fn fill(template: &Value, parameters: &Parameters) -> Value {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{\{-?\s*\.?(.*?)\s*-?\}\}").expect("the pattern is valid"));
    match template {
        Value::String(text) => {
            let known = |tag: &Captures| {
                parameters
                    .get(&tag[1])
                    .cloned()
                    .unwrap_or(tag[0].to_owned())
            };
            TAG.replace_all(text, known).into()
        }
        Value::Array(items) => items.iter().map(|item| fill(item, parameters)).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, inner)| (key, fill(inner, parameters)))
            .collect(),
        other => other.clone(),
    }
}
