//! The tree as it would be after the edits, made of links, so that kustomize can build it while no file is touched.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::files::Scratch;
use crate::manifest::workspace::{Edit, Workspace, is_kustomization};

pub struct Mirror(Scratch);

impl Mirror {
    pub fn new(workspace: &Workspace, edits: &[Edit]) -> Result<Self> {
        let mirror = Self(Scratch::new()?);
        // kustomize resolves a link to a folder, and would then read the real files around it.
        let kustomizations = workspace
            .files
            .iter()
            .map(|file| &file.path)
            .filter(|path| is_kustomization(path));
        let files = kustomizations.chain(edits.iter().map(|edit| &edit.path));
        let folders: BTreeSet<&Path> = files.flat_map(|path| path.ancestors().skip(1)).collect();
        for folder in &folders {
            std::fs::create_dir_all(mirror.of(folder))?;
        }
        for edit in edits {
            std::fs::write(mirror.of(&edit.path), &edit.after)?;
        }
        for entry in folders
            .iter()
            .filter_map(|folder| folder.read_dir().ok())
            .flatten()
            .flatten()
        {
            let copy = mirror.of(&entry.path());
            // A link within the tree must lead to the edited copy too.
            let target = std::fs::read_link(entry.path())
                .ok()
                .filter(|target| target.is_relative());
            if !copy.exists() {
                symlink(target.unwrap_or(entry.path()), copy)?;
            }
        }
        Ok(mirror)
    }

    pub fn of(&self, path: &Path) -> PathBuf {
        self.0.path().join("tree").join(path.trim_prefix("/"))
    }

    pub fn home(&self) -> &Path {
        self.0.path()
    }
}
