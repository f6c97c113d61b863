//! Finding a container's block in Helm values by names alone, or by a `[[helm]]` entry.

use std::collections::{BTreeSet, HashMap};

use super::index::Index;
use super::locate::{Miss, is_injected, is_only_app};
use super::slot::{Home, InValues, Slot, holds_todays_values};
use crate::manifest::helm::blocks::{self, Block, squash};
use crate::manifest::helm::{Mapping, Release};
use crate::manifest::object::Object;
use crate::manifest::path::Path;
use crate::manifest::workspace::{Location, Workspace};
use crate::model::advice::Advice;
use crate::model::json::read_resources;
use crate::model::resources::{Resources, Role};

/// The releases whose workloads are not all known.
#[derive(Default)]
pub struct Names {
    all: Vec<Named>,
    /// By release, chart and component.
    by_name: HashMap<String, Vec<usize>>,
}

struct Named {
    release: usize,
    prefixes: Vec<String>,
    blocks: Vec<Block>,
}

impl Names {
    pub fn new(
        workspace: &Workspace,
        objects: &[Object],
        releases: &[Release],
        failures: &[Option<String>],
    ) -> Self {
        let mut names = Self::default();
        for (index, release) in releases
            .iter()
            .enumerate()
            .filter(|(index, own)| own.is_bare || failures[*index].is_some())
        {
            let values = release.merged(workspace, objects, &Path::default(), release.layers.len());
            let named = Named {
                release: index,
                prefixes: blocks::prefixes(release, &values),
                blocks: blocks::all_in(&values),
            };
            let components = named
                .blocks
                .iter()
                .filter(|_| release.is_bare)
                .flat_map(|block| block.names.first().into_iter().chain(&block.own_name));
            for name in named
                .prefixes
                .iter()
                .chain([&release.chart.name])
                .chain(components)
            {
                names
                    .by_name
                    .entry(squash(name))
                    .or_default()
                    .push(names.all.len());
            }
            names.all.push(named);
        }
        names
    }

    /// Those that share a name with any run of the workload's dash-separated words.
    fn near(&self, workload: &str) -> impl Iterator<Item = &Named> {
        let words: Vec<&str> = workload.split('-').collect();
        let runs = (1..=words.len())
            .flat_map(|length| words.windows(length))
            .map(|run| squash(&run.concat()));
        let found: BTreeSet<usize> = runs
            .filter_map(|name| self.by_name.get(&name))
            .flatten()
            .copied()
            .collect();
        found.into_iter().map(|index| &self.all[index])
    }
}

impl Index {
    fn refusal(&self, workspace: &Workspace, release: &Release, reason: String) -> Miss {
        Miss::refusal(
            workspace.locate(&self.objects[release.object].layers[0].place),
            reason,
        )
    }

    fn slot(
        &self,
        workspace: &Workspace,
        index: usize,
        key: &Path,
        chart_sets_cpu_limit: Option<bool>,
    ) -> Result<Slot, Miss> {
        let (release, objects) = (&self.releases[index], &self.objects);
        let layer = release
            .target(workspace, objects, key)
            .map_err(|reason| self.refusal(workspace, release, reason))?;
        let (object, block) = release.layers[layer].holder(key);
        let limit = key.join("limits.cpu");
        let mut below = release.layers[..layer]
            .iter()
            .filter(|own| !own.is_charts_own);
        let home = Home::Helm(InValues {
            below: release.merged(workspace, objects, &key.parent(), layer),
            knows_defaults: release.knows_defaults(key),
            chart_sets_cpu_limit,
            takes_null: release.takes_null(workspace, objects, layer, &limit),
            is_limit_set_below: below.any(|own| own.get(workspace, objects, &limit).is_some()),
            why_unrendered: self.failures[index].clone().unwrap_or(
                "its chart renders no such container under any likely release name".to_owned(),
            ),
        });
        Ok(self.in_release(workspace, release, Slot::new(object, block, home)))
    }

    pub(super) fn mapped(
        &self,
        workspace: &Workspace,
        mapping: &Mapping,
        file: Option<usize>,
    ) -> Result<Slot, Miss> {
        let mut found = Vec::from_iter(
            (0..self.releases.len())
                .filter(|index| self.is_mapped(workspace, &self.releases[*index], mapping, file)),
        );
        let namespace = mapping.workload.split('/').next();
        if found.len() > 1 {
            found.retain(|index| {
                self.releases[*index]
                    .namespace
                    .as_deref()
                    .is_none_or(|own| Some(own) == namespace)
            });
        }
        let key = Path::dotted(&mapping.path);
        let reason = match (&found[..], file) {
            _ if key.prefix(key.0.len().min(1)).last_key().is_empty() => {
                "the path of its [[helm]] entry must begin with a key"
            }
            ([only], _) => return self.slot(workspace, *only, &key, mapping.chart_sets_cpu_limit),
            ([], Some(file)) if workspace.files[file].under.is_none() => {
                return Err(Miss::new(
                    "its [[helm]] entry names a file outside the given paths",
                ));
            }
            ([], None) => "its [[helm]] entry names a file that does not exist",
            ([], _) => "its [[helm]] entry names a file, or a release, with no Helm values",
            _ => {
                "its [[helm]] entry fits several releases: add release = NAME, or name the overlay's patch as the file"
            }
        };
        Err(Miss::refusal(
            Location {
                file: mapping.file.display().to_string(),
                line: 1,
            },
            reason,
        ))
    }

    pub(super) fn is_mapped(
        &self,
        workspace: &Workspace,
        release: &Release,
        mapping: &Mapping,
        file: Option<usize>,
    ) -> bool {
        let is_named =
            |name: &String| [&self.objects[release.object].name, &release.name].contains(&name);
        file.is_some_and(|file| release.uses_file(workspace, &self.objects, file))
            && mapping.release.as_ref().is_none_or(is_named)
    }

    /// `None` where no release of this sort has the workload's name.
    pub(super) fn by_name(
        &self,
        workspace: &Workspace,
        advice: &Advice,
        siblings: &[&Advice],
        is_bare: bool,
    ) -> Option<Result<Slot, Miss>> {
        let (mut found, mut likely) = (Vec::new(), None);
        let [workload, container] = [&advice.workload, &advice.container].map(|name| squash(name));
        for named in self.names.near(&advice.workload) {
            let release = &self.releases[named.release];
            if release.is_bare != is_bare
                || release
                    .namespace
                    .as_ref()
                    .is_some_and(|own| *own != advice.namespace)
            {
                continue;
            }
            let is_named = advice.role == Role::App
                && [&advice.workload, &release.chart.name].contains(&&advice.container);
            let is_main = is_only_app(advice, siblings) || is_named;
            let components = blocks::components(release, &named.prefixes, &advice.workload);
            let is_its_own = |block: &&Block| {
                components
                    .iter()
                    .any(|component| block.describes(component, &workload, &container, is_main))
            };
            for block in named.blocks.iter().filter(is_its_own) {
                let written =
                    release.merged(workspace, &self.objects, &block.path, release.layers.len());
                let written = read_resources(&written).unwrap_or_default();
                // Another release's name may merely end like this chart's.
                let is_guess = is_bare
                    && advice
                        .workload
                        .contains(&format!("-{}", release.chart.name));
                if !is_guess || holds_todays_values(written, advice, true) {
                    found.push((named.release, &block.path, written));
                }
            }
            if named.prefixes.iter().any(|prefix| {
                advice
                    .workload
                    .strip_prefix(prefix)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
            }) {
                likely = likely.or(self.failures[named.release]
                    .as_ref()
                    .map(|failure| (release, failure)));
            }
        }
        let is_named = |release: usize| {
            self.is_named_after(workspace, &self.releases[release], &advice.namespace)
        };
        if found.iter().any(|own| is_named(own.0)) {
            found.retain(|own| is_named(own.0));
        }
        if found.len() > 1 {
            let holding = Vec::from_iter(
                found
                    .iter()
                    .copied()
                    .filter(|own| holds_todays_values(own.2, advice, true)),
            );
            found = if holding.is_empty() { found } else { holding };
        }
        Some(match found[..] {
            [] => {
                let (release, failure) = likely?;
                let reason =
                    format!("which of its release's values set it is not known, since {failure}");
                Err(Miss {
                    is_refusal: !is_injected(advice),
                    ..self.refusal(workspace, release, reason)
                })
            }
            [(release, key, written)] => self.slot(workspace, release, key, None).map(|slot| {
                let Home::Helm(values) = &slot.home else {
                    unreachable!("it was made so")
                };
                let is_blank = written == Resources::default();
                let fits = holds_todays_values(written, advice, false)
                    && (!is_blank || values.knows_defaults || advice.current == written);
                // Advice that names neither an image nor a value of today was written by hand, and is taken at its word.
                let is_by_hand = advice.image.is_none() && advice.current == Resources::default();
                let doubt = (!fits && !is_by_hand).then(|| {
                    format!(
                        "{key} does not hold what its pods have, and {}",
                        values.why_unrendered
                    )
                });
                Slot { doubt, ..slot }
            }),
            [(first, ..), ..] => {
                let reason = "several Helm values files could hold it: give only the one for this cluster, or name it in a [[helm]] entry";
                Err(self.refusal(workspace, &self.releases[first], reason.to_owned()))
            }
        })
    }
}
