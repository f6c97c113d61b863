//! The proof for objects that pass through patches.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::mirror::Mirror;
use super::{Finding, Verdict, blame, everyone};
use crate::manifest::difference::{self, Difference, identity, places};
use crate::manifest::object::Object;
use crate::manifest::path::{self, Path as Keys};
use crate::manifest::tool;
use crate::manifest::transaction::{Changed, Tree};
use crate::manifest::workspace::{Edit, Place, Workspace, is_kustomization};
use crate::model::json::{list, word};

/// Without one of these, a build cannot change a value.
const CHANGING_KEYS: [&str; 6] = [
    "patches",
    "patchesStrategicMerge",
    "patchesJson6902",
    "components",
    "replacements",
    "transformers",
];
/// They hold values, variables or patches as text, or are added as a boost.
const CARRIERS: [&str; 5] = [
    "ConfigMap",
    "Application",
    "Kustomization",
    "VerticalPodAutoscaler",
    "StartupCPUBoost",
];

/// An object's change, as bootfit's own model has it.
struct Intent<'a> {
    object: &'a Object,
    after: Value,
    places: Vec<Keys>,
}

/// A finding for the changed objects of each build.
pub fn prove_all(tree: &Tree, edits: &[Edit]) -> Vec<(Vec<usize>, Finding)> {
    let workspace = &*tree.workspace;
    let can_change = |file: usize| {
        CHANGING_KEYS
            .iter()
            .any(|key| !list(&workspace.get(&Place::root(file, 0))[key]).is_empty())
    };
    let (mut builds, mut intents) = (BTreeMap::<usize, Vec<usize>>::new(), HashMap::new());
    for Changed { index, built, .. } in tree.changed() {
        let object = tree.object(*index);
        let Some(top) = object
            .stages
            .last()
            .filter(|_| !intents.contains_key(index))
        else {
            continue;
        };
        let after = object.built(workspace).into_owned();
        intents.insert(
            *index,
            Intent {
                object,
                places: places(built, &after),
                after,
            },
        );
        if object.layers.len() > 1 || object.stages.iter().any(|stage| can_change(stage.file)) {
            builds.entry(top.file).or_default().push(*index);
        }
    }
    if builds.is_empty() {
        return Vec::new();
    }
    let tools = tool::find("kustomize")
        .ok_or("kustomize is not on PATH".to_owned())
        .and_then(|program| {
            Ok((
                program,
                Mirror::new(workspace, edits).map_err(|error| format!("{error:#}"))?,
            ))
        });
    let kustomizations = workspace.files.iter().enumerate().filter(|(_, file)| {
        is_kustomization(&file.path) && file.parent.is_none() && file.origin.is_none()
    });
    let by_folder: HashMap<&Path, usize> = kustomizations
        .filter_map(|(index, file)| Some((file.path.parent()?, index)))
        .collect();
    let prove = |(top, changed): (usize, Vec<usize>)| {
        let finding = match &tools {
            Err(reason) => Ok(Verdict::Unproven(reason.clone())),
            Ok(_) if !is_local(workspace, &by_folder, top, &mut HashSet::new()) => Ok(
                Verdict::Unproven("kustomize would download a base or a chart".to_owned()),
            ),
            Ok((program, mirror)) => Build {
                tree,
                program,
                mirror,
                top,
            }
            .prove(&changed, &intents),
        };
        (changed, finding)
    };
    builds.into_par_iter().map(prove).collect()
}

/// Whether all that a kustomization includes is on disk.
fn is_local(
    workspace: &Workspace,
    by_folder: &HashMap<&Path, usize>,
    file: usize,
    seen: &mut HashSet<usize>,
) -> bool {
    let own = workspace.get(&Place::root(file, 0));
    let mut has_url = false;
    path::walk(own, &mut |place, value| {
        has_url |= word(value)
            .rsplit('=')
            .next()
            .is_some_and(|text| text.starts_with("http://") || text.starts_with("https://"));
        !["literals", "annotations", "commonAnnotations"].contains(&place.last_key())
    });
    let mut entries = [
        "resources",
        "bases",
        "components",
        "generators",
        "transformers",
        "validators",
    ]
    .into_iter()
    .flat_map(|key| list(&own[key]));
    let is_here = |entry: &Value| match workspace.files[file]
        .path
        .with_file_name("")
        .join(word(entry))
        .canonicalize()
    {
        Ok(path) if path.is_dir() => by_folder.get(&*path).is_some_and(|inner| {
            !seen.insert(*inner) || is_local(workspace, by_folder, *inner, seen)
        }),
        Ok(_) => true,
        // A transformer may be written in place.
        Err(_) => word(entry).contains('\n'),
    };
    !has_url && own["helmCharts"].is_null() && entries.all(is_here)
}

struct Build<'a> {
    tree: &'a Tree<'a>,
    program: &'a Path,
    mirror: &'a Mirror,
    /// The file of its topmost kustomization.
    top: usize,
}

impl Intent<'_> {
    /// Flux fills in a name's variables after the build.
    fn is_about(&self, [kind, _, name]: &difference::Identity) -> bool {
        *kind == self.object.kind && (*name == self.object.name || name.contains("${"))
    }

    fn shows_in(&self, built: &Value, place: &Keys) -> bool {
        let wrapped =
            |root: &Value| json!({place.parent().last_key(): {place.last_key(): place.of(root)}});
        place.find(built).is_some() == place.find(&self.after).is_some()
            && places(&wrapped(built), &wrapped(&self.after)).is_empty()
    }
}

impl Build<'_> {
    fn run(&self, is_edited: bool) -> Result<Vec<Value>> {
        let workspace = &*self.tree.workspace;
        let file = &workspace.files[self.top];
        let placed = |path: &Path| {
            if is_edited {
                self.mirror.of(path)
            } else {
                path.to_owned()
            }
        };
        let mut folder = placed(&file.path.with_file_name(""));
        if let Some(deployer) = &file.origin {
            // The kustomization that Flux or Argo CD would write.
            folder = tempfile::tempdir_in(self.mirror.home())?.keep();
            let mut own = workspace.get(&Place::root(self.top, 0)).clone();
            if is_edited && workspace.unedited(deployer)["patches"] == own["patches"] {
                own["patches"] = workspace.get(deployer)["patches"].clone();
            }
            let up: PathBuf = folder.iter().skip(1).map(|_| "..").collect();
            for key in ["resources", "components"] {
                own[key] = list(&own[key])
                    .iter()
                    .map(|entry| json!(up.join(placed(Path::new(word(entry))).trim_prefix("/"))))
                    .collect();
            }
            std::fs::write(folder.join("kustomization.yaml"), own.to_string())?;
        }
        let mut command = tool::isolated(self.program, self.mirror.home());
        command
            .args(["build", "--load-restrictor=LoadRestrictionsNone"])
            .arg(folder);
        Ok(tool::objects(&tool::run(command)?))
    }

    fn prove(&self, changed: &[usize], intents: &HashMap<usize, Intent>) -> Finding {
        let (before, after) = match rayon::join(|| self.run(false), || self.run(true)) {
            (Err(error), _) => {
                return Ok(Verdict::Unproven(format!(
                    "it does not build today ({error:#})"
                )));
            }
            (_, Err(error)) => {
                return Err(everyone(
                    changed,
                    &format!("the edit was undone, since with it {error:#}"),
                ));
            }
            (Ok(before), Ok(after)) => (before, after),
        };
        let after_by_identity: BTreeMap<_, &Value> = after
            .iter()
            .map(|object| (identity(object), object))
            .collect();
        let mut intents_by_kind: HashMap<&str, Vec<&Intent>> = HashMap::new();
        intents.values().for_each(|intent| {
            intents_by_kind
                .entry(&intent.object.kind)
                .or_default()
                .push(intent)
        });
        let is_intended = |own: &Difference| {
            let is_generated_name = own.path.starts_with(&Keys::dotted("spec.valuesFrom"));
            let mut intents = intents_by_kind.get(&*own.object[0]).into_iter().flatten();
            let explains = |intent: &&Intent| {
                intent.is_about(&own.object) && intent.places.contains(&own.path)
            };
            CARRIERS.contains(&&*own.object[0]) || is_generated_name || intents.any(explains)
        };
        let mut faults = difference::between(&before, &after);
        faults.retain(|own| !is_intended(own));
        for intent in changed.iter().map(|index| &intents[index]) {
            let built = Vec::from_iter(
                after_by_identity
                    .iter()
                    .filter(|(own, _)| intent.is_about(own)),
            );
            if let Some(place) = intent
                .places
                .iter()
                .find(|place| !built.iter().any(|(_, own)| intent.shows_in(own, place)))
            {
                let object = [
                    intent.object.kind.clone(),
                    String::new(),
                    intent.object.name.clone(),
                ];
                faults.push(Difference {
                    object,
                    path: place.clone(),
                });
            }
        }
        if faults.is_empty() {
            return Ok(Verdict::Proven("kustomize build, before and after"));
        }
        let fault = |own: Difference| {
            let reason = format!(
                "the edit was undone, since kustomize builds {own} otherwise than intended: make it by hand"
            );
            (own, reason)
        };
        Err(blame(
            self.tree,
            changed,
            &Vec::from_iter(faults.into_iter().map(fault)),
        ))
    }
}
