//! Finding the place in the tree that sets each container's resources.

use super::index::Index;
use super::operators::operator;
use super::slot::{Home, Slot, holds_todays_values};
use crate::manifest::helm::Release;
use crate::manifest::path::Path;
use crate::manifest::pod::Template;
use crate::manifest::workspace::{Location, Workspace};
use crate::model::advice::Advice;
use crate::model::json::read_resources;
use crate::model::resources::{INJECTED, Role};

pub struct Miss {
    pub reason: String,
    pub location: Option<Location>,
    /// It belongs in the tree, and there is not one place for it.
    pub is_refusal: bool,
    /// A `[[helm]]` entry that would settle it.
    pub mapping: Option<String>,
}

impl Miss {
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            location: None,
            is_refusal: false,
            mapping: None,
        }
    }

    pub fn refusal(location: Location, reason: impl Into<String>) -> Self {
        Self {
            location: Some(location),
            is_refusal: true,
            ..Self::new(reason)
        }
    }
}

impl Index {
    /// `siblings` are the containers of the advice's workload.
    pub fn locate(
        &self,
        workspace: &Workspace,
        advice: &Advice,
        siblings: &[&Advice],
    ) -> Result<Slot, Miss> {
        let all = self
            .owners
            .get(&(advice.kind.to_string(), advice.workload.clone()))
            .map_or_default(Vec::as_slice);
        let among = |is_wanted: &dyn Fn(usize) -> bool| {
            let within = |namespace: Option<&String>| {
                let found = all
                    .iter()
                    .filter(|(named, _)| self.objects[*named].namespace.as_ref() == namespace);
                Vec::from_iter(
                    found
                        .map(|found| found.1)
                        .filter(|object| is_wanted(*object)),
                )
            };
            let exact = within(Some(&advice.namespace));
            self.choose(
                workspace,
                if exact.is_empty() {
                    within(None)
                } else {
                    exact
                },
                advice,
                siblings,
            )
        };
        let workload = format!("{}/{}", advice.namespace, advice.workload);
        if let Some((mapping, file)) = self
            .mappings
            .iter()
            .find(|(own, _)| own.workload == workload && own.container == advice.container)
        {
            let is_mapped = |object| {
                self.release_of(object)
                    .is_some_and(|release| self.is_mapped(workspace, release, mapping, *file))
            };
            return among(&is_mapped).unwrap_or_else(|| self.mapped(workspace, mapping, *file));
        }
        // What the tree deploys comes before a chart or a values file that merely lies in it.
        let of_sort = |is_bare| {
            among(&|object| self.is_bare(object) == is_bare)
                .or_else(|| self.by_name(workspace, advice, siblings, is_bare))
        };
        of_sort(false)
            .or_else(|| of_sort(true))
            .or_else(|| {
                self.as_base(workspace, advice)
                    .filter(|_| all.is_empty())
                    .map(Err)
            })
            .unwrap_or_else(|| {
                Err(Miss::new(
                    match all
                        .first()
                        .and_then(|(other, _)| self.objects[*other].namespace.as_ref())
                    {
                        Some(namespace) => format!(
                            "the {} of that name is in namespace {namespace}",
                            advice.kind
                        ),
                        None => self.unrendered_in(&advice.namespace).map_or("no file describes it".to_owned(), |failure| format!("no file describes it, unless it is in a release that was not rendered: {failure}")),
                    },
                ))
            })
    }

    fn unrendered_in(&self, namespace: &str) -> Option<&String> {
        let mut there = self
            .releases
            .iter()
            .zip(&self.failures)
            .filter(|(release, _)| release.namespace.as_deref() == Some(namespace));
        there.find_map(|(_, failure)| failure.as_ref())
    }

    /// The refusal for a workload that only a base gives this name, which is then deployed by itself too.
    fn as_base(&self, workspace: &Workspace, advice: &Advice) -> Option<Miss> {
        let (base, overlay) = self
            .bases
            .get(&(advice.kind.to_string(), advice.workload.clone()))?;
        let reason = format!(
            "it comes from a base that {} builds on too, which an edit would change as well: give it an overlay of its own",
            workspace.name(*overlay)
        );
        Some(Miss::refusal(workspace.locate_line(*base, 1), reason))
    }

    /// Whether a bare release's file, such as `values-prod.yaml` or `prod/values.yaml`, has a word of the namespace.
    pub(super) fn is_named_after(
        &self,
        workspace: &Workspace,
        release: &Release,
        namespace: &str,
    ) -> bool {
        let file = &workspace.files[self.objects[release.object].layers[0].place.file].path;
        let folder = file
            .parent()
            .filter(|own| Some(*own) != release.chart.folder.as_deref())
            .and_then(|own| own.file_name());
        let mut words = file
            .file_stem()
            .into_iter()
            .chain(folder)
            .filter_map(|name| name.to_str())
            .flat_map(|name| name.split(['-', '_', '.']));
        let is_telling = |word: &str| {
            !release.chart.name.split('-').any(|own| own == word)
                && namespace.split('-').any(|own| own == word)
        };
        release.is_bare && words.any(is_telling)
    }

    /// `None` where there is nothing to choose from.
    fn choose(
        &self,
        workspace: &Workspace,
        mut found: Vec<usize>,
        advice: &Advice,
        siblings: &[&Advice],
    ) -> Option<Result<Slot, Miss>> {
        let mut prefer = |is_better: &dyn Fn(usize) -> bool| {
            if found.len() > 1 && found.iter().any(|object| is_better(*object)) {
                found.retain(|object| is_better(*object));
            }
        };
        // A kustomization that was given by name comes before those in its subfolders.
        prefer(&|object| {
            let top = self
                .declaring(object)
                .stages
                .iter()
                .rfind(|stage| !stage.is_deployer);
            top.is_some_and(|top| {
                workspace
                    .roots
                    .iter()
                    .any(|root| workspace.files[top.file].path.parent() == Some(root))
            })
        });
        // Of a chart's values files, the one named after the namespace, or else the one that gives the pods what they have.
        prefer(&|object| {
            self.release_of(object)
                .is_some_and(|release| self.is_named_after(workspace, release, &advice.namespace))
        });
        prefer(&|object| {
            let written = |slot: Slot| {
                read_resources(slot.block.of(&self.objects[object].value(workspace))).ok()
            };
            let written = || {
                self.in_object(workspace, object, advice, siblings)
                    .ok()
                    .and_then(written)
            };
            !self.is_bare(object)
                || written().is_some_and(|own| {
                    own != Default::default() && holds_todays_values(own, advice, true)
                })
        });
        let place = |object: &usize| match self.declaring(*object).stages.last() {
            Some(stage) => workspace.locate_line(stage.file, 1),
            None => workspace.locate(&self.declaring(*object).layers[0].place),
        };
        Some(match found[..] {
            [] => return None,
            [only] => self.in_object(workspace, only, advice, siblings),
            [.., last] => {
                let names = indexmap::IndexSet::<String>::from_iter(
                    found.iter().map(|object| place(object).to_string()),
                );
                let reason = match &Vec::from_iter(names)[..] {
                    [only] => format!(
                        "{only} deploys it several times from the same files, and an edit would change them all: give each an overlay or a values file of its own"
                    ),
                    names => format!(
                        "it matches several places ({}): give only the path for this cluster",
                        names.join(", ")
                    ),
                };
                let slot = self
                    .in_object(workspace, last, advice, siblings)
                    .ok()
                    .filter(|_| self.is_bare(last));
                let mapping = slot.and_then(|slot| self.entry(advice, &slot, &place(&last).file));
                Err(Miss {
                    mapping,
                    ..Miss::refusal(place(&found[0]), reason)
                })
            }
        })
    }

    /// A `[[helm]]` entry with the path that rendering has shown.
    fn entry(&self, advice: &Advice, slot: &Slot, file: &str) -> Option<String> {
        let object = &self.objects[slot.object];
        let rendered = &self.rendered[object.release?];
        let path = rendered
            .wiring
            .at(&rendered.spot(&object.layers[0].place, &slot.block))?
            .key
            .to_string();
        let workload = format!("{}/{}", advice.namespace, advice.workload);
        let [workload, container, file, path] =
            [&*workload, &advice.container, file, &path].map(toml::Value::from);
        Some(format!(
            "[[helm]]\nworkload = {workload}\ncontainer = {container}\nfile = {file}\npath = {path}\n"
        ))
    }

    fn in_object(
        &self,
        workspace: &Workspace,
        index: usize,
        advice: &Advice,
        siblings: &[&Advice],
    ) -> Result<Slot, Miss> {
        let (object, value) = (&self.objects[index], self.objects[index].value(workspace));
        let found = match (operator(object), Template::of(&value)) {
            (Some((_, _, container, block)), _) => {
                (advice.container == container).then(|| (Path::dotted(block), Home::Operator))
            }
            (None, Some(template)) => template
                .containers()
                .into_iter()
                .find(|container| container.name == advice.container)
                .map(|container| (container.path.key("resources"), Home::Template)),
            (None, None) => (value["spec"]["resources"].is_object()
                && is_only_app(advice, siblings))
            .then(|| (Path::dotted("spec.resources"), Home::Operator)),
        };
        let absent = || Miss {
            location: Some(workspace.locate(&object.layers[0].place)),
            ..Miss::new(format!(
                "{} has no such container: it may be injected",
                object.title()
            ))
        };
        found
            .map(|(block, home)| {
                let slot = Slot::new(index, block, home);
                match self.release_of(index) {
                    Some(release) => self.in_release(workspace, release, slot),
                    None => slot,
                }
            })
            .ok_or_else(absent)
    }
}

pub fn is_injected(advice: &Advice) -> bool {
    INJECTED.contains(&advice.container.as_str())
}

pub fn is_only_app(advice: &Advice, siblings: &[&Advice]) -> bool {
    let is_app = |advice: &Advice| advice.role == Role::App && !is_injected(advice);
    is_app(advice) && siblings.iter().filter(|sibling| is_app(sibling)).count() == 1
}
