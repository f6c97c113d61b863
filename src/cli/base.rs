//! The tree that `review` compares with: another folder, or a Git revision in a temporary one.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Usage;
use crate::files::Scratch;
use crate::manifest::{tool, workspace};

pub struct Base {
    /// A folder of the change, and the one that stands for it here.
    head: PathBuf,
    folder: PathBuf,
    _checkout: Option<Scratch>,
}

impl Base {
    pub fn open(base: &str, paths: &[PathBuf]) -> Result<Self> {
        let canonical = |path: &Path| {
            path.canonicalize()
                .with_context(|| format!("cannot open {}: check the path", path.display()))
        };
        let first = canonical(&paths[0])?;
        if !Path::new(base).exists() {
            return Self::check_out(base, &first);
        }
        let folder = canonical(base.as_ref())?;
        let is_whole_checkout = paths.iter().all(|path| {
            path.is_relative()
                && folder
                    .join(path)
                    .canonicalize()
                    .is_ok_and(|own| own.starts_with(&folder))
        });
        let head = match paths {
            _ if is_whole_checkout => canonical(".".as_ref())?,
            [_] if first.is_file() && folder.is_dir() => first.with_file_name(""),
            [_] => first,
            _ => return Err(Usage(format!("{base} does not hold the given paths: give a copy of the working directory, or one path at a time")).into()),
        };
        Ok(Self {
            head,
            folder,
            _checkout: None,
        })
    }

    /// Where the branch began, so that what the base has gained since does not show as undone.
    fn check_out(revision: &str, within: &Path) -> Result<Self> {
        let unknown = || {
            Usage(format!(
                "--base {revision} is neither a folder nor a revision of the paths' Git repository: check it, or fetch it first"
            ))
        };
        let top = workspace::repository(within).ok_or_else(unknown)?;
        let program =
            tool::find("git").context("git is not on PATH: install it, or give --base a folder")?;
        let scratch = Scratch::new()?;
        let folder = scratch.path().join("base");
        let git = |arguments: &[&str]| {
            let mut command = Command::new(&program);
            command
                .current_dir(top)
                .args(arguments)
                .env("GIT_INDEX_FILE", scratch.path().join("index"))
                .env("GIT_LFS_SKIP_SMUDGE", "1");
            tool::run(command).map(|output| output.trim().to_owned())
        };
        let commit = git(&[
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{revision}^{{commit}}"),
        ])
        .map_err(|_| unknown())?;
        // A shallow clone may not have the common ancestor.
        git(&[
            "read-tree",
            &git(&["merge-base", &commit, "HEAD"]).unwrap_or(commit),
        ])?;
        std::fs::create_dir(&folder)?;
        git(&[
            "checkout-index",
            "--all",
            &format!("--prefix={}/", folder.display()),
        ])?;
        std::os::unix::fs::symlink(top.join(".git"), folder.join(".git"))?;
        Ok(Self {
            head: top.to_owned(),
            folder,
            _checkout: Some(scratch),
        })
    }

    /// What stands for a path here, which may not exist. A path outside the change stands for itself.
    pub fn of(&self, path: &Path) -> PathBuf {
        let whole = path.canonicalize().or_else(|_| {
            Ok::<_, std::io::Error>(std::env::current_dir()?.canonicalize()?.join(path))
        });
        match whole
            .as_deref()
            .ok()
            .and_then(|whole| whole.strip_prefix(&self.head).ok())
        {
            Some(rest) => self.folder.components().chain(rest.components()).collect(),
            None => path.to_owned(),
        }
    }
}
