//! Creating or updating the object that boosts a workload's boot.

use serde_json::Value;

use super::two_phase::{self, Boost, Mode};
use super::workload::Workload;
use crate::manifest::kustomize;
use crate::manifest::object::Obstacle;
use crate::manifest::path::Path;
use crate::manifest::pod::Template;
use crate::manifest::transaction::Tree;
use crate::model::json::text;
use crate::model::kind::WorkloadKind;
use crate::model::resources::Role;

impl Workload<'_> {
    /// Creates or updates the workload's boosting object. False when it was right already.
    pub fn write_boost(
        &self,
        tree: &mut Tree,
        mode: Mode,
        template: &Template,
        workload: &Value,
        boosts: &[Boost],
    ) -> Result<bool, Obstacle> {
        let (advice, holder) = (self.slots[0].0, self.slots[0].1.object);
        let existing = match mode {
            Mode::Vpa => self
                .scalers
                .iter()
                .copied()
                .find(|scaler| tree.object(*scaler).kind == "VerticalPodAutoscaler"),
            _ => self.cpu_boost,
        };
        let before_start = self
            .siblings
            .iter()
            .filter(|advice| advice.role == Role::Init)
            .filter_map(|advice| advice.startup?.slowest_seconds)
            .sum();
        let fill = |object: &Value| {
            two_phase::fill(mode, object, boosts, before_start, self.options.threshold)
        };
        if let Some(existing) = existing {
            let changes = fill(&tree.object(existing).value(tree.workspace));
            return tree
                .change(existing, &changes)
                .map(|()| !changes.is_empty());
        }
        let (workspace, object) = tree.beside(holder);
        let mut boost = two_phase::skeleton(mode, workload, &advice.workload, template);
        for (key, value) in kustomize::pod_labels(workspace, object)
            .into_iter()
            .filter(|_| mode == Mode::CpuBoost)
        {
            boost["selector"]["matchLabels"][key] = value.into();
        }
        if advice.kind == WorkloadKind::Rollout && mode == Mode::Vpa {
            boost["spec"]["targetRef"] = serde_json::json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": advice.workload});
        }
        fill(&boost)
            .into_iter()
            .for_each(|(path, value)| path.apply(&mut boost, value));
        let (stage, file) = (object.home(workspace, 0), object.layers[0].place.file);
        boost["metadata"]["name"] = stage
            .and_then(|stage| object.stages[stage].name.clone())
            .unwrap_or(object.original_name.clone())
            .into();
        Path::dotted("metadata.namespace").apply(
            &mut boost,
            object
                .namespace
                .clone()
                .or(text(&workload["metadata"]["namespace"]))
                .map(Value::from),
        );
        let path = workspace.files[file].path.clone();
        let added = match stage {
            Some(stage) => object
                .add_file(workspace, stage, "boost", boost, "resources", |name| {
                    name.into()
                })
                .map(drop),
            None if !object.stages.is_empty() => {
                Err("it has no overlay of its own in the given paths to hold a boost".to_owned())
            }
            None if path.extension().is_some_and(|end| end == "json") => {
                let beside =
                    workspace.create(path.with_extension("boost.yaml"), Default::default());
                beside.map(|file| _ = workspace.append(file, boost)).ok_or(
                    "a JSON file holds one object: give its folder, so that the boost can go beside it".to_owned(),
                )
            }
            None => {
                workspace.append(file, boost);
                Ok(())
            }
        };
        added
            .map(|()| true)
            .map_err(|reason| object.obstacle(workspace, &Path::default(), reason))
    }
}
