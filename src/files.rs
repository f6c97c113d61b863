//! Reading text, and writing files so that a reader sees the old content or the new, never a part.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Temporary files and folders to remove on Ctrl-C, which runs no destructors.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub fn or_standard_input(path: &Path) -> &Path {
    if path == "-" {
        Path::new("/dev/stdin")
    } else {
        path
    }
}

/// A byte-order mark chooses the encoding and is dropped; otherwise the text is UTF-8.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(or_standard_input(path))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// A file being written beside its destination. Dropped unfinished, it leaves nothing behind.
pub struct Staged {
    temporary: tempfile::TempPath,
    destination: PathBuf,
}

impl Staged {
    pub fn create(path: &Path) -> Result<(Self, std::fs::File)> {
        // Through a symlink, so that the link stays one.
        let destination = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        anyhow::ensure!(
            !destination.exists() || destination.is_file(),
            "cannot write {}: it is not a regular file; give a file's name",
            path.display()
        );
        let folder = destination
            .parent()
            .filter(|folder| !folder.is_empty())
            .unwrap_or(Path::new("."));
        let mut unfinished = UNFINISHED.lock().expect("no holder panics");
        let create = |path: &Path| std::fs::File::create_new(path);
        let file: NamedTempFile = tempfile::Builder::new()
            .prefix(".bootfit-")
            .make_in(folder, create)
            .map_err(|error| std::io::Error::from(error.kind()))
            .with_context(|| cannot_write(path))?;
        if let Ok(existing) = destination.metadata() {
            // Only root may give a file away; anyone else keeps at least its group, if they are in it.
            let _ = fchown(&file, Some(existing.uid()), Some(existing.gid()))
                .or_else(|_| fchown(&file, None, Some(existing.gid())));
            file.as_file()
                .set_permissions(existing.permissions())
                .with_context(|| cannot_write(path))?;
        }
        unfinished.push(file.path().to_owned());
        let (file, temporary) = file.into_parts();
        Ok((
            Self {
                temporary,
                destination,
            },
            file,
        ))
    }

    pub fn with(path: &Path, content: &[u8]) -> Result<Self> {
        let (staged, mut file) = Self::create(path)?;
        file.write_all(content)
            .with_context(|| cannot_write(path))?;
        Ok(staged)
    }
}

/// A folder that only its owner can read, and that is gone when the run ends.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Result<Self> {
        Self::within(&std::env::temp_dir())
    }

    pub fn within(folder: &Path) -> Result<Self> {
        let mut unfinished = UNFINISHED.lock().expect("no holder panics");
        let mut builder = tempfile::Builder::new();
        builder
            .prefix("bootfit-")
            .permissions(std::fs::Permissions::from_mode(0o700));
        let made = folder
            .canonicalize()
            .and_then(|folder| builder.tempdir_in(folder));
        let made = made.with_context(|| {
            format!(
                "cannot make a temporary folder in {}: check that it is writable",
                folder.display()
            )
        })?;
        unfinished.push(made.path().to_owned());
        Ok(Self(made))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

/// Puts staged files in place. Ctrl-C waits until all are.
pub fn commit(files: impl IntoIterator<Item = Staged>) -> Result<()> {
    let _interrupts_held = UNFINISHED.lock().expect("no holder panics");
    for Staged {
        temporary,
        destination,
    } in files
    {
        temporary
            .persist(&destination)
            .map_err(|failure| failure.error)
            .with_context(|| cannot_write(&destination))?;
    }
    Ok(())
}

/// Removes the unfinished files and ends the process.
pub fn abandon(status: i32) -> ! {
    let unfinished = UNFINISHED.lock().expect("no holder panics");
    for path in unfinished.iter() {
        // Already gone if it was committed or dropped.
        let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
    }
    std::process::exit(status)
}

/// A file name from labels. They can hold anything, so a name that had to be changed or cut gets a hash to stay unique.
pub fn safe_name(parts: &[&str]) -> String {
    let safe = |part: &&str| {
        part.replace(
            |letter: char| !letter.is_ascii_alphanumeric() && !matches!(letter, '-' | '.'),
            "-",
        )
    };
    let name: String = parts
        .iter()
        .map(safe)
        .collect::<Vec<_>>()
        .join("_")
        .chars()
        .take(200)
        .collect();
    if name == parts.join("_") {
        name
    } else {
        format!("{name}_{:08x}", crc32c::crc32c(parts.join("\n").as_bytes()))
    }
}

fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write {}: check that its folder exists, is writable and has room",
        path.display()
    )
}
