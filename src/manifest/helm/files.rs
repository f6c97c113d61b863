//! Charts and values files in the tree: which release each belongs to, and those that nothing declares.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::Mapping;
use super::charts::{ChartName, Listed, dependencies};
use super::release::{Release, Values};
use crate::manifest::object::Object;
use crate::manifest::workspace::{Place, Workspace, is_kustomization};

pub struct Finder<'a> {
    pub workspace: &'a mut Workspace,
    pub objects: &'a mut Vec<Object>,
    /// ConfigMaps and Flux's sources, by kind and name.
    pub by_name: HashMap<(String, String), Vec<usize>>,
    /// The charts under the given paths, apart from those vendored in another.
    charts: Vec<Listed>,
}

fn is_subchart(folder: &Path) -> bool {
    folder
        .ancestors()
        .skip(1)
        .any(|above| above.ends_with("charts") && above.with_file_name("Chart.yaml").is_file())
}

/// It has `values` in its name, or in its folder's.
fn is_named_values(path: &Path) -> bool {
    path.iter()
        .rev()
        .take(2)
        .any(|part| part.to_string_lossy().contains("values"))
}

impl<'a> Finder<'a> {
    pub fn new(
        workspace: &'a mut Workspace,
        objects: &'a mut Vec<Object>,
        by_name: HashMap<(String, String), Vec<usize>>,
    ) -> Self {
        let manifests = workspace
            .files
            .iter()
            .filter(|file| file.path.ends_with("Chart.yaml") && file.under.is_some());
        let folders = manifests
            .filter_map(|file| file.path.parent())
            .filter(|folder| !is_subchart(folder));
        let charts = folders.filter_map(Listed::folder).collect();
        Self {
            workspace,
            objects,
            by_name,
            charts,
        }
    }

    pub fn file(&mut self, path: &Path) -> Option<Values> {
        let file = self.workspace.load(path).filter(|file| {
            self.workspace.files[*file].refusal.is_none()
                && self.workspace.files[*file].count() <= 1
        })?;
        Some(Values::at(
            self.workspace,
            self.objects,
            Place::root(file, 0),
        ))
    }

    fn place(&self, values: &Values) -> &Place {
        &self.objects[values.object].layers[0].place
    }

    /// Puts the `values.yaml` of a chart in the tree under a release's values.
    fn add_defaults(&mut self, release: &mut Release) {
        let Some(folder) = release.chart.folder.clone() else {
            return;
        };
        let Some(own) = self.file(&folder.join("values.yaml")) else {
            return;
        };
        release
            .layers
            .retain(|layer| self.place(layer) != self.place(&own));
        let in_use: Vec<&Path> = release
            .layers
            .iter()
            .map(|layer| &*self.workspace.files[self.place(layer).file].path)
            .collect();
        let is_variant = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_values = name.contains("values")
                && (path.is_dir() || name.ends_with(".yaml") || name.ends_with(".yml"));
            is_values && name != "values.yaml" && !in_use.iter().any(|used| used.starts_with(path))
        };
        let has_variants = std::fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .any(|path| is_variant(&path));
        // Flux takes a new version of a chart only when its number changes, and kustomize's charts are downloads.
        let is_deployed_as_it_is =
            release.is_bare || self.objects[release.object].kind == "Application";
        let is_read_only =
            own.is_read_only || has_variants || release.has_hidden_file || !is_deployed_as_it_is;
        release.layers.insert(
            0,
            Values {
                is_charts_own: true,
                takes_null: false,
                is_read_only,
                ..own
            },
        );
    }

    /// The release that a values file stands for, where none is declared.
    fn bare(&mut self, file: usize) -> Option<Release> {
        let path = self.workspace.files[file].path.clone();
        let folder = path
            .ancestors()
            .skip(1)
            .take(2)
            .find(|folder| folder.join("Chart.yaml").is_file());
        let is_test_input = folder.is_some()
            && path
                .parent()
                .is_some_and(|above| above.ends_with("ci") || above.ends_with("tests"));
        if is_test_input || folder.is_some_and(is_subchart) {
            return None;
        }
        // With no chart beside it, `podinfo-values.yaml`, or `values.yaml` in `podinfo/`, is taken to be podinfo's.
        let stem = path.file_stem()?.to_string_lossy();
        let named = stem
            .split_once("values")
            .map(|parts| parts.0.trim_end_matches(['-', '.', '_']))
            .filter(|name| !name.is_empty());
        let name = folder
            .and_then(Listed::folder)
            .map(|chart| chart.name)
            .or(named.map(str::to_owned));
        let name =
            name.or_else(|| Some(path.parent()?.file_name()?.to_string_lossy().into_owned()))?;
        let values = self.file(&path)?;
        Some(Release {
            object: values.object,
            is_bare: true,
            name: name.clone(),
            chart: ChartName {
                name,
                folder: folder.map(Path::to_owned),
                ..ChartName::default()
            },
            layers: vec![values],
            ..Release::default()
        })
    }
}

/// Links the releases to the tree's charts, adds those that only a file stands for, and marks what they share.
pub fn complete(finder: &mut Finder, releases: &mut Vec<Release>, mappings: &[Mapping]) {
    let mut used_charts: HashSet<String> = finder
        .charts
        .iter()
        .flat_map(|chart| dependencies(&chart.path))
        .map(|own| own.name)
        .collect();
    for chart in releases
        .iter_mut()
        .map(|release| &mut release.chart)
        .filter(|chart| chart.folder.is_none())
    {
        if let [only] = Vec::from_iter(finder.charts.iter().filter(|own| chart.is_met_by(own)))[..]
        {
            chart.folder = Some(only.path.clone());
        }
        used_charts.insert(chart.name.clone());
    }
    // An umbrella is often named after the chart that it wraps.
    let is_used = |chart: &&Listed| {
        used_charts.contains(&chart.name)
            && dependencies(&chart.path)
                .iter()
                .all(|own| own.name != chart.name)
    };
    let used_folders = finder
        .charts
        .iter()
        .filter(is_used)
        .map(|chart| &chart.path)
        .chain(releases.iter().flat_map(|own| &own.chart.folder));
    let used_defaults: HashSet<PathBuf> = used_folders
        .map(|folder| folder.join("values.yaml"))
        .collect();
    let used_files: HashSet<usize> = releases
        .iter()
        .flat_map(|own| &own.layers)
        .map(|layer| finder.place(layer).file)
        .collect();
    let mapped: HashSet<usize> = mappings
        .iter()
        .filter_map(|mapping| finder.workspace.load(&mapping.file))
        .collect();
    for index in 0..finder.workspace.files.len() {
        let (file, value) = (
            &finder.workspace.files[index],
            finder.workspace.get(&Place::root(index, 0)),
        );
        let is_on_disk = file.under.is_some() && file.parent.is_none() && file.origin.is_none();
        let could_be = is_on_disk
            && file.count() == 1
            && value.is_object()
            && value.get("apiVersion").is_none();
        let is_values =
            could_be && !is_kustomization(&file.path) && !file.path.ends_with("values.schema.json");
        let is_unclaimed = || is_named_values(&file.path) && !used_defaults.contains(&file.path);
        if is_values && !used_files.contains(&index) && (mapped.contains(&index) || is_unclaimed())
        {
            releases.extend(finder.bare(index));
        }
    }
    releases
        .iter_mut()
        .for_each(|release| finder.add_defaults(release));

    mark_shared(finder, releases, &mapped);
}

fn mark_shared(finder: &Finder, releases: &mut [Release], mapped: &HashSet<usize>) {
    let (mut users, mut declared_users) = (
        HashMap::<&Place, usize>::new(),
        HashMap::<&Place, usize>::new(),
    );
    for release in releases.iter() {
        for layer in release
            .layers
            .iter()
            .filter(|layer| layer.root.0.is_empty())
        {
            *users.entry(finder.place(layer)).or_default() += 1;
            *declared_users.entry(finder.place(layer)).or_default() +=
                usize::from(!release.is_bare);
        }
    }
    for release in releases {
        let is_its_only_file = release.is_bare && release.layers.len() == 1;
        for layer in release
            .layers
            .iter_mut()
            .filter(|layer| layer.root.0.is_empty())
        {
            let place = finder.place(layer);
            let is_asked_for = is_its_only_file && mapped.contains(&place.file);
            layer.is_read_only = !is_asked_for && (layer.is_read_only || users[place] > 1);
        }
        // A generated Application has no values of its own: the chart's are its, whatever unused files lie beside them.
        let has_none = finder.objects[release.object].kind == "Application"
            && !release.has_hidden_file
            && release.layers.iter().all(|layer| layer.is_read_only);
        if let Some(own) = release
            .layers
            .first_mut()
            .filter(|layer| has_none && layer.is_charts_own)
        {
            let place = finder.place(own);
            own.is_read_only =
                declared_users[place] > 1 || finder.workspace.files[place.file].under.is_none();
        }
    }
}
