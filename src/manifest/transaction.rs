//! Changes to a tree, in steps that each happen whole or not at all.

use std::collections::HashMap;

use serde_json::Value;

use super::helm::Rendered;
use super::object::{Object, Obstacle};
use super::path::{Change, Path};
use super::workspace::{Edit, Location, Workspace};

/// The files of a tree and the objects built from them, which must change together.
pub struct Tree<'a> {
    pub workspace: &'a mut Workspace,
    objects: &'a mut [Object],
    pub rendered: &'a [Rendered],
    /// Oldest first.
    journal: Vec<Changed>,
    /// Files that could not take their edits in an earlier pass.
    refused: HashMap<usize, Obstacle>,
    /// Objects whose changes did not come out as intended in an earlier pass.
    disproved: HashMap<usize, Obstacle>,
}

/// An object as it was before a change.
pub struct Changed {
    pub index: usize,
    object: Object,
    /// Null for an object that passes through no kustomization.
    pub built: Value,
}

impl<'a> Tree<'a> {
    pub fn new(
        workspace: &'a mut Workspace,
        objects: &'a mut [Object],
        rendered: &'a [Rendered],
    ) -> Self {
        Self {
            workspace,
            objects,
            rendered,
            journal: Vec::new(),
            refused: HashMap::new(),
            disproved: HashMap::new(),
        }
    }

    /// Runs `pass`, and gives its result with the edits. Where a file cannot take its edits, or `check` objects to an
    /// object's, the pass is run again and the steps that touch those fail.
    pub fn edit<T>(
        mut self,
        mut pass: impl FnMut(&mut Self) -> T,
        mut check: impl FnMut(&Self, &[Edit]) -> Vec<(usize, String)>,
    ) -> (T, Vec<Edit>) {
        let start = self.mark();
        loop {
            let result = pass(&mut self);
            match self.workspace.edits() {
                Ok(edits) => {
                    let objections = check(&self, &edits);
                    if objections.is_empty() {
                        return (result, edits);
                    }
                    for (index, reason) in objections {
                        self.disproved.insert(
                            index,
                            self.objects[index].obstacle(self.workspace, &Path::default(), reason),
                        );
                    }
                }
                Err(failures) => {
                    for (file, location, reason) in failures {
                        self.refused.insert(file, Obstacle { location, reason });
                    }
                }
            }
            self.undo(start);
        }
    }

    pub fn object(&self, index: usize) -> &Object {
        &self.objects[index]
    }

    pub fn objects(&self) -> &[Object] {
        self.objects
    }

    pub fn changed(&self) -> &[Changed] {
        &self.journal
    }

    /// The workspace to add files to, beside the object that they are for.
    pub fn beside(&mut self, index: usize) -> (&mut Workspace, &Object) {
        (self.workspace, &self.objects[index])
    }

    /// The release whose values would have to make a change at `path`.
    pub fn release_behind(&self, index: usize, path: &Path) -> Option<&'a Rendered> {
        let object = &self.objects[index];
        let rendered = &self.rendered[object.release?];
        object
            .is_written_whole(self.workspace, path)
            .then_some(rendered)
    }

    /// Where a value is written, which for a chart's output is in its release's values.
    pub fn locate(&self, index: usize, path: &Path) -> Location {
        let in_values = self.release_behind(index, path).and_then(|rendered| {
            let key =
                rendered.key_near(&rendered.spot(&self.objects[index].layers[0].place, path))?;
            rendered.holder(self.workspace, self.objects, &key).ok()
        });
        let (index, path) = in_values.unwrap_or((index, path.clone()));
        self.objects[index].locate(self.workspace, &path)
    }

    pub fn change(&mut self, index: usize, changes: &[Change]) -> Result<(), Obstacle> {
        let Some((first, _)) = changes.first() else {
            return Ok(());
        };
        if let Some(obstacle) = self.disproved.get(&index) {
            return Err(obstacle.clone());
        }
        let object = &mut self.objects[index];
        let built = if object.stages.is_empty() {
            Value::Null
        } else {
            object.built(self.workspace).into_owned()
        };
        self.journal.push(Changed {
            index,
            object: object.clone(),
            built,
        });
        let Some(release) = object.release else {
            return object.change(self.workspace, changes);
        };
        let place = object.layers[0].place.clone();
        let before = self.workspace.get(&place).clone();
        object.change(self.workspace, changes)?;
        let translated =
            self.rendered[release].translate(self.workspace, self.objects, &place, &before);
        let translated = translated.map_err(|reason| Obstacle {
            location: self.locate(index, first),
            reason,
        })?;
        for group in translated.chunk_by(|a, b| a.0 == b.0) {
            self.change(
                group[0].0,
                &Vec::from_iter(group.iter().map(|own| own.1.clone())),
            )?;
        }
        Ok(())
    }

    /// If `step` fails, nothing of it is left.
    pub fn attempt<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T, Obstacle>,
    ) -> Result<T, Obstacle> {
        let before = self.mark();
        let result = step(self).and_then(|done| {
            let mut touched = self.workspace.touched_since(before.0);
            touched
                .find_map(|file| self.refused.get(&file).cloned())
                .map_or(Ok(done), Err)
        });
        if result.is_err() {
            self.undo(before);
        }
        result
    }

    fn mark(&self) -> (usize, usize) {
        (self.workspace.mark(), self.journal.len())
    }

    fn undo(&mut self, (files, objects): (usize, usize)) {
        self.workspace.undo(files);
        for Changed { index, object, .. } in self.journal.split_off(objects).into_iter().rev() {
            self.objects[index] = object;
        }
    }
}
