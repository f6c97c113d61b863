//! Follows kustomizations and what deploys them, to know each object's final name and every patch that reaches it.

pub mod application_set;
mod build;
pub mod deployer;
pub mod selector;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use self::build::{Builder, folder};
pub use self::build::{HELM_CHART, kustomization_in, pod_labels};
use super::object::{Object, Stage};
use super::workspace::{Place, Workspace, is_kustomization, repository, walk};
use crate::model::json::list;

/// Every object that the workspace's files deploy.
pub fn objects(workspace: &mut Workspace) -> Vec<Object> {
    let given = workspace.files.len();
    let deployers = load_surroundings(workspace);
    let roots = roots(workspace, &deployers);
    let mut builder = Builder::new(workspace);
    let mut objects: Vec<Object> = roots
        .into_iter()
        .flat_map(|root| builder.build(root, Vec::new(), 0))
        .collect();
    for file in (0..given).chain(deployers) {
        if !builder.used.contains(&file) && !is_kustomization(&builder.workspace.files[file].path) {
            objects.extend(Object::all_in(builder.workspace, file));
        }
    }
    let mut objects = deployer::follow(&mut builder, objects);
    mark_shared(workspace, &mut objects);
    keep_given(workspace, &mut objects);
    objects
}

/// Takes a chart's objects through the kustomizations that its entry in `helmCharts` passes.
pub fn carry(workspace: &mut Workspace, entry: &Object, objects: &mut Vec<Object>) {
    let mut builder = Builder::new(workspace);
    for stage in &entry.stages {
        builder.transform(stage, objects, false);
    }
    mark_shared(workspace, objects);
    for Object { layers, stages, .. } in objects {
        layers
            .iter_mut()
            .for_each(|layer| layer.shared |= stages[layer.stage].shared);
    }
}

/// Loads the rest of the repository's kustomizations, and gives its files of Flux and Argo CD.
fn load_surroundings(workspace: &mut Workspace) -> Vec<usize> {
    let repositories: IndexSet<PathBuf> = workspace
        .roots
        .iter()
        .filter_map(|root| repository(root))
        .map(Path::to_owned)
        .collect();
    let mut deployers = Vec::new();
    for repository in repositories {
        if workspace.root_of(&repository).is_none() {
            for path in walk(&repository)
                .flatten()
                .filter(|path| is_kustomization(path))
            {
                workspace.load(&path);
            }
            deployers.extend(workspace.load_mentioning(&repository, &deployer::SIGNS));
        }
    }
    deployers
}

fn mark_shared(workspace: &Workspace, objects: &mut [Object]) {
    let sees_all_overlays = workspace
        .roots
        .iter()
        .all(|root| repository(root).is_some());
    let written_at = |stage: &Stage| {
        workspace.files[stage.file]
            .origin
            .clone()
            .unwrap_or(Place::root(stage.file, 0))
    };
    let mut users: HashMap<Place, usize> = HashMap::new();
    let mut builds: HashMap<Place, HashSet<usize>> = HashMap::new();
    for object in objects.iter() {
        for layer in &object.layers {
            *users.entry(layer.place.clone()).or_default() += 1;
        }
        for stage in &object.stages {
            builds
                .entry(written_at(stage))
                .or_default()
                .insert(stage.build);
        }
    }
    let under = |file: usize| workspace.files[file].under;
    for object in objects {
        let top = object.stages.iter().rfind(|stage| !stage.is_deployer);
        // Given a base and one overlay by name, outside a repository, there may be other overlays unseen.
        let top = top.map(|stage| under(stage.file));
        let may_have_other_users =
            |file| !sees_all_overlays && top.is_some_and(|top| under(file) != top);
        for layer in &mut object.layers {
            layer.shared |= users[&layer.place] > 1 || may_have_other_users(layer.place.file);
        }
        for stage in &mut object.stages {
            stage.shared |= builds[&written_at(stage)].len() > 1
                || (!stage.is_deployer && may_have_other_users(stage.file));
        }
    }
}

/// How much of an object's making lies in the given paths.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Given {
    Nothing,
    SomeFile,
    ItsOverlay,
    AllOfIt,
}

/// Other overlays and deployers count as users, and stand in only where no given one deploys the object.
fn keep_given(workspace: &Workspace, objects: &mut Vec<Object>) {
    let is_given = |file: usize| workspace.files[file].under.is_some();
    let given = |object: &Object| {
        let overlay = object.stages.iter().rfind(|stage| !stage.is_deployer);
        if object
            .stages
            .last()
            .is_some_and(|stage| is_given(stage.file))
        {
            Given::AllOfIt
        } else if overlay.is_some_and(|stage| is_given(stage.file)) {
            Given::ItsOverlay
        } else if object.layers.iter().any(|layer| is_given(layer.place.file)) {
            Given::SomeFile
        } else {
            Given::Nothing
        }
    };
    let mut most: HashMap<Place, Given> = HashMap::new();
    for object in objects.iter() {
        let own = most
            .entry(object.layers[0].place.clone())
            .or_insert(Given::Nothing);
        *own = given(object).max(*own);
    }
    // A release elsewhere may use a given chart or values file, and a given release may use a source elsewhere.
    let is_context = |object: &Object| {
        object.api_version.contains(".toolkit.fluxcd.io/") || object.kind == "Application"
    };
    objects.retain(|object| {
        let own = given(object);
        own == most[&object.layers[0].place] && (own > Given::Nothing || is_context(object))
    });
}

/// The kustomizations that no other includes, anywhere in the repository, if they reach a given file or a deployer.
fn roots(workspace: &mut Workspace, deployers: &[usize]) -> Vec<usize> {
    let deployers: HashSet<PathBuf> = deployers
        .iter()
        .map(|file| workspace.files[*file].path.clone())
        .collect();
    let (mut includers, mut reaching, mut all) =
        (HashMap::<usize, Vec<usize>>::new(), Vec::new(), Vec::new());
    let mut file = 0;
    while file < workspace.files.len() {
        if is_kustomization(&workspace.files[file].path) && workspace.files[file].parent.is_none() {
            let (own, folder) = (
                workspace.get(&Place::root(file, 0)).clone(),
                folder(workspace, file),
            );
            let patches = list(&own["patches"])
                .iter()
                .chain(list(&own["patchesJson6902"]))
                .map(|patch| &patch["path"])
                .chain(list(&own["patchesStrategicMerge"]));
            let entries = ["resources", "bases", "components"]
                .into_iter()
                .flat_map(|key| list(&own[key]))
                .chain(patches);
            let paths: Vec<PathBuf> = entries
                .filter_map(|entry| folder.join(entry.as_str()?).canonicalize().ok())
                .collect();
            if workspace.files[file].under.is_some()
                || paths
                    .iter()
                    .any(|path| workspace.root_of(path).is_some() || deployers.contains(path))
            {
                reaching.push(file);
            }
            paths
                .iter()
                .filter_map(|path| kustomization_in(workspace, path))
                .for_each(|included| includers.entry(included).or_default().push(file));
            all.extend((own["kind"] != "Component").then_some(file));
        }
        file += 1;
    }
    let mut reached: HashSet<usize> = reaching.iter().copied().collect();
    while let Some(file) = reaching.pop() {
        reaching.extend(
            includers
                .get(&file)
                .into_iter()
                .flatten()
                .filter(|includer| reached.insert(**includer)),
        );
    }
    all.retain(|file| reached.contains(file) && !includers.contains_key(file));
    all
}
