//! The Argo CD Applications that a chart renders, which say how the tree's other charts are installed.

use std::collections::HashSet;
use std::path::Path;

use super::charts::dependencies;
use super::release::Release;
use super::render::{Helm, Input};
use crate::manifest::kustomize::application_set;
use crate::manifest::object::Object;
use crate::manifest::workspace::Workspace;

/// Argo's own chart for Applications and ApplicationSets.
const APPLICATIONS_CHART: &str = "argocd-apps";

fn makes_applications(release: &Release) -> bool {
    let has_template = |folder: &Path| {
        let mut files = walkdir::WalkDir::new(folder.join("templates"))
            .into_iter()
            .flatten();
        files.any(|file| {
            std::fs::read_to_string(file.path()).is_ok_and(|text| {
                text.contains("\nkind: Application") && text.contains("argoproj.io/")
            })
        })
    };
    let wraps_it = |folder: &Path| {
        dependencies(folder)
            .iter()
            .any(|own| own.name == APPLICATIONS_CHART)
    };
    release.chart.name == APPLICATIONS_CHART
        || release
            .chart
            .folder
            .as_deref()
            .is_some_and(|folder| wraps_it(folder) || has_template(folder))
}

pub fn applications(
    helm: &Helm,
    workspace: &mut Workspace,
    objects: &[Object],
    releases: &[Release],
) -> Vec<Object> {
    let mut parents = Vec::from_iter(
        releases
            .iter()
            .filter(|release| makes_applications(release)),
    );
    parents.sort_by_key(|release| (release.is_bare, release.layers.len()));
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for release in parents {
        let Ok(mut output) = helm.render(release, &Input::of(release, workspace, objects), false)
        else {
            continue;
        };
        // A bare chart's other values files may be for no cluster at all, so they only add Applications.
        output.objects.retain(|own| {
            let is_new =
                seen.insert([&own["kind"], &own["metadata"]["name"]].map(ToString::to_string));
            (own["kind"] == "Application" || own["kind"] == "ApplicationSet")
                && (is_new || !release.is_bare)
        });
        let file = workspace.derive(&objects[release.object].layers[0].place, output.objects);
        for object in Object::all_in(workspace, file) {
            match object.kind.as_str() {
                "ApplicationSet" => found.extend(application_set::applications(workspace, &object)),
                _ => found.push(object),
            }
        }
    }
    found
}
