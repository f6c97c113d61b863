//! Rendering before and after the edits, to see that they change what was intended and nothing else.

mod helm;
mod kustomize;
mod mirror;

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use super::difference::Difference;
use super::helm::{Helm, Input};
use super::object::Object;
use super::transaction::Tree;
use super::workspace::Edit;

#[derive(Clone, Debug)]
pub enum Verdict {
    /// With how.
    Proven(&'static str),
    /// With why not.
    Unproven(String),
}

/// A verdict, or the objects whose changes must be undone, each with the reason.
type Finding = Result<Verdict, Vec<(usize, String)>>;

pub struct Prover<'a> {
    helm: &'a Helm,
    /// By rendered release. A later pass renders only the releases whose values differ.
    releases: HashMap<usize, (Input, Verdict)>,
    /// By object.
    builds: HashMap<usize, Verdict>,
}

/// Blames the objects that differ where they are among `changed`, and otherwise all of those.
fn blame(tree: &Tree, changed: &[usize], faults: &[(Difference, String)]) -> Vec<(usize, String)> {
    let is_about = |(difference, _): &&(Difference, String), object: &Object| {
        difference.object[0] == object.kind
            && [&object.name, &object.original_name].contains(&&difference.object[2])
    };
    let own = changed.iter().filter_map(|index| {
        Some((
            *index,
            faults
                .iter()
                .find(|fault| is_about(fault, tree.object(*index)))?
                .1
                .clone(),
        ))
    });
    let own = Vec::from_iter(own);
    if own.is_empty() {
        everyone(changed, &faults[0].1)
    } else {
        own
    }
}

fn everyone(changed: &[usize], reason: &str) -> Vec<(usize, String)> {
    changed
        .iter()
        .map(|index| (*index, reason.to_owned()))
        .collect()
}

impl<'a> Prover<'a> {
    pub fn new(helm: &'a Helm) -> Self {
        Self {
            helm,
            releases: HashMap::new(),
            builds: HashMap::new(),
        }
    }

    /// The objects whose changes must be undone, each with the reason.
    pub fn check(&mut self, tree: &Tree, edits: &[Edit]) -> Vec<(usize, String)> {
        let mut by_release: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for changed in tree.changed() {
            if let Some(release) = tree.object(changed.index).release {
                by_release.entry(release).or_default().push(changed.index);
            }
        }
        let prove = |(release, changed): (usize, Vec<usize>)| {
            let rendered = &tree.rendered[release];
            let input = Input::of(&rendered.release, tree.workspace, tree.objects());
            let is_done = self
                .releases
                .get(&release)
                .is_some_and(|earlier| earlier.0 == input);
            (!is_done).then(|| {
                (
                    release,
                    helm::prove(self.helm, tree, rendered, &input, &changed),
                    input,
                )
            })
        };
        let mut objections = Vec::new();
        for (release, finding, input) in by_release
            .into_par_iter()
            .filter_map(prove)
            .collect::<Vec<_>>()
        {
            match finding {
                Ok(verdict) => drop(self.releases.insert(release, (input, verdict))),
                Err(own) => objections.extend(own),
            }
        }
        if !objections.is_empty() {
            return objections;
        }
        self.builds.clear();
        for (changed, finding) in kustomize::prove_all(tree, edits) {
            match finding {
                Ok(verdict) => self
                    .builds
                    .extend(changed.into_iter().map(|index| (index, verdict.clone()))),
                Err(own) => objections.extend(own),
            }
        }
        objections
    }

    /// `declared` is what declares the object's release, if it has one.
    pub fn verdict(&self, index: usize, object: &Object, declared: Option<usize>) -> Verdict {
        let of_release = object
            .release
            .and_then(|release| self.releases.get(&release))
            .map(|own| &own.1);
        let of_builds = [index]
            .into_iter()
            .chain(declared)
            .filter_map(|index| self.builds.get(&index));
        let weakest = of_release
            .into_iter()
            .chain(of_builds)
            .min_by_key(|verdict| matches!(verdict, Verdict::Proven(_)));
        weakest.cloned().unwrap_or(Verdict::Proven(
            "the edited file was parsed again, and nothing patches it",
        ))
    }
}
