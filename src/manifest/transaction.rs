//! Changes to a tree, in steps that each happen whole or not at all.

use std::collections::HashMap;

use super::object::{Object, Obstacle};
use super::path::Change;
use super::workspace::{Edit, Workspace};

/// The files of a tree and the objects built from them, which must change together.
pub struct Tree<'a> {
    pub workspace: &'a mut Workspace,
    objects: &'a mut [Object],
    /// Each changed object as it was before, oldest first.
    journal: Vec<(usize, Object)>,
    /// Files that could not take their edits in an earlier pass.
    refused: HashMap<usize, Obstacle>,
}

/// Runs `pass`, and gives its result with the edits. A file that cannot take its edits fails every step that
/// touches it, and the pass is run again.
pub fn edit<T>(
    workspace: &mut Workspace,
    objects: &mut [Object],
    mut pass: impl FnMut(&mut Tree) -> T,
) -> (T, Vec<Edit>) {
    let mut tree = Tree {
        workspace,
        objects,
        journal: Vec::new(),
        refused: HashMap::new(),
    };
    let start = tree.mark();
    loop {
        let result = pass(&mut tree);
        match tree.workspace.edits() {
            Ok(edits) => return (result, edits),
            Err(failures) => {
                for (file, location, reason) in failures {
                    tree.refused.insert(file, Obstacle { location, reason });
                }
            }
        }
        tree.undo(start);
    }
}

impl Tree<'_> {
    pub fn object(&self, index: usize) -> &Object {
        &self.objects[index]
    }

    /// The workspace to add files to, beside the object that they are for.
    pub fn beside(&mut self, index: usize) -> (&mut Workspace, &Object) {
        (self.workspace, &self.objects[index])
    }

    pub fn change(&mut self, index: usize, changes: &[Change]) -> Result<(), Obstacle> {
        self.journal.push((index, self.objects[index].clone()));
        self.objects[index].change(self.workspace, changes)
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
        for (index, object) in self.journal.split_off(objects).into_iter().rev() {
            self.objects[index] = object;
        }
    }
}
