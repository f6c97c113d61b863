//! The files under the given paths: loaded once, changed as values, and written back as text.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::yaml::{self, Document, Refusal, Style};
use crate::files::{self, Staged};

/// The largest bundles of CRDs are a few MiB.
const MAX_FILE_BYTES: u64 = 16 << 20;
const BOM: &str = "\u{feff}";

/// A value in a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub file: usize,
    pub document: usize,
    pub pointer: String,
}

impl Place {
    pub fn root(file: usize, document: usize) -> Self {
        Self {
            file,
            document,
            pointer: String::new(),
        }
    }

    pub fn at(&self, pointer: &str) -> Self {
        Self {
            pointer: format!("{}{pointer}", self.pointer),
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Location {
    pub file: String,
    pub line: usize,
}

impl std::fmt::Display for Location {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}

#[derive(Default)]
pub struct File {
    /// With links resolved.
    pub path: PathBuf,
    /// Which of the given paths it is under. Other files are only read.
    pub under: Option<usize>,
    /// Why it could not be read.
    pub refusal: Option<Refusal>,
    /// For YAML inside a string: the string.
    pub parent: Option<Place>,
    /// For what is worked out and never written, such as a chart's output: what it is worked out from.
    pub origin: Option<Place>,
    pub text: String,
    has_bom: bool,
    documents: Vec<Document>,
    /// By index; those past the end are appended.
    edited: BTreeMap<usize, Value>,
    /// For a file that is yet to be created.
    new_style: Option<Style>,
}

pub struct Edit {
    pub name: String,
    pub path: PathBuf,
    /// `None` for a new file.
    before: Option<String>,
    pub after: String,
}

#[derive(Default)]
pub struct Workspace {
    pub files: Vec<File>,
    /// The given paths, with links resolved.
    pub roots: Vec<PathBuf>,
    by_path: HashMap<PathBuf, usize>,
    embedded: HashMap<Place, usize>,
    /// What each change replaced, to undo it; `None` for an appended document.
    journal: Vec<(Place, Option<Value>)>,
    current_folder: PathBuf,
}

/// Standard input, or a shell's `<(…)`.
fn is_pipe(path: &Path) -> bool {
    path.starts_with("/dev/stdin")
        || path.starts_with("/dev/fd")
        || path.starts_with("/proc/self/fd")
}

pub fn is_manifest(path: &Path) -> bool {
    let known = ["yaml", "yml", "json", "kyaml"];
    path.extension()
        .is_some_and(|end| known.iter().any(|known| end.eq_ignore_ascii_case(known)))
}

/// The top folder of the Git repository that holds `path`.
pub fn repository(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

pub fn is_kustomization(path: &Path) -> bool {
    path.file_name().is_some_and(|name| {
        name == "kustomization.yaml" || name == "kustomization.yml" || name == "Kustomization"
    })
}

/// Files under `root`, past hidden folders, dependencies and a chart's templates. Links are not followed.
pub fn walk(root: &Path) -> impl Iterator<Item = Result<PathBuf, walkdir::Error>> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_template =
            || name == "templates" && entry.path().with_file_name("Chart.yaml").exists();
        entry.depth() == 0
            || !entry.file_type().is_dir()
            || !(name.starts_with('.') || name == "node_modules" || is_template())
    };
    let entries = walkdir::WalkDir::new(root)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_wanted);
    entries
        .filter(|entry| {
            entry
                .as_ref()
                .map_or(true, |entry| entry.file_type().is_file())
        })
        .map(|entry| entry.map(walkdir::DirEntry::into_path))
}

impl File {
    fn read(path: PathBuf) -> Self {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        let reason = match (read, std::str::from_utf8(&bytes)) {
            (Err(error), _) => format!("it cannot be read ({error})"),
            (Ok(size), _) if size as u64 > MAX_FILE_BYTES => {
                format!("it is larger than {} MiB: split it", MAX_FILE_BYTES >> 20)
            }
            (_, Err(_)) => "it is not UTF-8 text: save it as UTF-8".to_owned(),
            (_, Ok(text)) => {
                let body = text.strip_prefix(BOM);
                return Self {
                    path,
                    has_bom: body.is_some(),
                    ..Self::parse(body.unwrap_or(text).to_owned())
                };
            }
        };
        // The text still tells which workloads the file could hold.
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        Self {
            path,
            text,
            refusal: Some(Refusal { line: 1, reason }),
            ..Self::default()
        }
    }

    fn parse(text: String) -> Self {
        match yaml::parse(&text) {
            Ok(documents) => Self {
                text,
                documents,
                ..Self::default()
            },
            Err(refusal) => Self {
                text,
                refusal: Some(refusal),
                ..Self::default()
            },
        }
    }

    pub fn count(&self) -> usize {
        self.edited
            .keys()
            .next_back()
            .map_or(0, |last| last + 1)
            .max(self.documents.len())
    }

    fn value(&self, index: usize) -> &Value {
        self.edited
            .get(&index)
            .or(self.documents.get(index).map(|document| &document.value))
            .unwrap_or(&Value::Null)
    }

    /// A template that does not parse is no fault. Braces in quotes, as in a Kyverno rule, do not make one.
    pub fn is_template(&self) -> bool {
        let has_tag = |line: &str| {
            ["{{", "{%"].iter().any(|tag| {
                line.split_once(tag)
                    .is_some_and(|(before, _)| !before.contains(['"', '\'']))
            })
        };
        self.refusal.is_some() && self.text.lines().any(has_tag)
    }

    /// `None` when it would not change.
    fn render(&self) -> Result<Option<String>, Refusal> {
        if self.edited.iter().all(|(index, value)| {
            self.documents
                .get(*index)
                .is_some_and(|document| document.value == *value)
        }) {
            return Ok(None);
        }
        let desired: Vec<&Value> = (0..self.count()).map(|index| self.value(index)).collect();
        match self.new_style {
            Some(style) => Ok(Some(
                desired
                    .iter()
                    .map(|value| yaml::document(value, style))
                    .collect::<Vec<_>>()
                    .join(if style == Style::Block { "---\n" } else { "" }),
            )),
            None => yaml::rewrite(&self.text, &self.documents, &desired).map(Some),
        }
    }
}

impl Workspace {
    /// Passes over the paths that are missing or have no manifest.
    pub fn open_what_exists(paths: &[PathBuf]) -> Result<Self> {
        let has_files =
            |path: &&PathBuf| path.is_file() || walk(path).flatten().any(|own| is_manifest(&own));
        Self::open(&Vec::from_iter(paths.iter().filter(has_files).cloned()))
    }

    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut workspace = Self {
            current_folder: std::env::current_dir()?.canonicalize()?,
            ..Self::default()
        };
        let mut found = indexmap::IndexSet::new();
        for given in paths {
            let piped = files::or_standard_input(given);
            if is_pipe(piped) {
                found.insert(piped.to_owned());
                workspace.roots.push(piped.to_owned());
                continue;
            }
            let root = given
                .canonicalize()
                .with_context(|| format!("cannot open {}: check the path", given.display()))?;
            let in_template = root.ancestors().any(|folder| {
                folder.ends_with("templates") && folder.with_file_name("Chart.yaml").exists()
            });
            let mut is_empty = !in_template;
            for path in walk(&root).filter(|_| !in_template) {
                let path = path
                    .with_context(|| format!("cannot list the files under {}", given.display()))?;
                if is_manifest(&path) || is_kustomization(&path) || path == root {
                    is_empty = false;
                    found.insert(path);
                }
            }
            anyhow::ensure!(
                !is_empty,
                "there is no YAML or JSON file under {}: check the path",
                given.display()
            );
            workspace.roots.push(root);
        }
        let files: Vec<File> = Vec::from_iter(found)
            .into_par_iter()
            .map(File::read)
            .collect();
        for file in files {
            let is_empty_pipe = is_pipe(&file.path) && file.text.trim().is_empty();
            anyhow::ensure!(
                !is_empty_pipe,
                "the piped input is empty: check the command before bootfit"
            );
            workspace.add(file);
        }
        Ok(workspace)
    }

    fn add(&mut self, file: File) -> usize {
        let index = self.files.len();
        self.by_path.insert(file.path.clone(), index);
        self.files.push(File {
            under: self.root_of(&file.path),
            ..file
        });
        index
    }

    pub fn root_of(&self, path: &Path) -> Option<usize> {
        self.roots.iter().position(|root| path.starts_with(root))
    }

    /// A file that another refers to, which may lie outside the given paths.
    pub fn load(&mut self, path: &Path) -> Option<usize> {
        if let Some(known) = self.by_path.get(path) {
            return Some(*known);
        }
        let path = path.canonicalize().ok().filter(|path| path.is_file())?;
        Some(
            self.by_path
                .get(&path)
                .copied()
                .unwrap_or_else(|| self.add(File::read(path))),
        )
    }

    /// The YAML inside the string at `place`, as a file of its own.
    pub fn inside(&mut self, place: &Place) -> Option<usize> {
        if let Some(known) = self.embedded.get(place) {
            return Some(*known);
        }
        let text = self.get(place).as_str().filter(|text| text.contains(':'))?;
        Some(self.embed(place, File::parse(text.to_owned())))
    }

    /// An empty file whose text will become the string at `place`.
    pub fn create_inside(&mut self, place: &Place) -> usize {
        let file = File {
            new_style: Some(Style::Block),
            ..File::default()
        };
        self.embed(place, file)
    }

    fn embed(&mut self, place: &Place, inner: File) -> usize {
        let outer = &self.files[place.file];
        let is_on_disk = outer.parent.is_none() && outer.origin.is_none();
        let file = File {
            path: outer.path.clone(),
            under: outer.under.filter(|_| is_on_disk),
            parent: Some(place.clone()),
            ..inner
        };
        self.embedded.insert(place.clone(), self.files.len());
        self.files.push(file);
        self.files.len() - 1
    }

    /// Documents that are worked out from `origin`.
    pub fn derive(&mut self, origin: &Place, documents: Vec<Value>) -> usize {
        let source = &self.files[origin.file];
        self.files.push(File {
            path: source.path.clone(),
            under: source.under,
            origin: Some(origin.clone()),
            edited: documents.into_iter().enumerate().collect(),
            ..File::default()
        });
        self.files.len() - 1
    }

    /// The files under `folder` that are not loaded yet and have one of `words` in them.
    pub fn load_mentioning(&mut self, folder: &Path, words: &[&str]) -> Vec<usize> {
        let unseen = walk(folder).flatten();
        let paths = Vec::from_iter(
            unseen.filter(|path| is_manifest(path) && !self.by_path.contains_key(path)),
        );
        let mentions = |path: &PathBuf| {
            let is_small = path
                .metadata()
                .is_ok_and(|file| file.len() <= MAX_FILE_BYTES);
            is_small
                && std::fs::read_to_string(path)
                    .is_ok_and(|text| words.iter().any(|word| text.contains(word)))
        };
        let files: Vec<File> = paths
            .into_par_iter()
            .filter(mentions)
            .map(File::read)
            .collect();
        files.into_iter().map(|file| self.add(file)).collect()
    }

    /// An empty file to append to; `None` if the name is taken or outside the given paths.
    pub fn create(&mut self, path: PathBuf, style: Style) -> Option<usize> {
        match self.by_path.get(&path).copied() {
            Some(known) => (self.files[known].new_style.is_some()
                && self.files[known].count() == 0)
                .then_some(known),
            None => {
                (self.root_of(&path).is_some() && path.symlink_metadata().is_err()).then(|| {
                    self.add(File {
                        path,
                        new_style: Some(style),
                        ..File::default()
                    })
                })
            }
        }
    }

    pub fn get(&self, place: &Place) -> &Value {
        self.files[place.file]
            .value(place.document)
            .pointer(&place.pointer)
            .unwrap_or(&Value::Null)
    }

    /// What the file said when it was read.
    pub fn unedited(&self, place: &Place) -> &Value {
        let document = self.files[place.file].documents.get(place.document);
        document
            .and_then(|document| document.value.pointer(&place.pointer))
            .unwrap_or(&Value::Null)
    }

    pub fn set(&mut self, place: &Place, value: Value) {
        let old = self.swap(place, value);
        self.journal.push((place.clone(), Some(old)));
    }

    fn swap(&mut self, place: &Place, value: Value) -> Value {
        let File {
            edited, documents, ..
        } = &mut self.files[place.file];
        let document = edited
            .entry(place.document)
            .or_insert_with(|| documents[place.document].value.clone());
        std::mem::replace(
            document
                .pointer_mut(&place.pointer)
                .expect("a place comes from its document"),
            value,
        )
    }

    pub fn append(&mut self, file: usize, value: Value) -> Place {
        let place = Place::root(file, self.files[file].count());
        self.files[file].edited.insert(place.document, value);
        self.journal.push((place.clone(), None));
        place
    }

    /// A point to [`undo`](Self::undo) back to.
    pub fn mark(&self) -> usize {
        self.journal.len()
    }

    /// The files on disk that have changed since `mark`.
    pub fn touched_since(&self, mark: usize) -> impl Iterator<Item = usize> {
        self.journal[mark..]
            .iter()
            .map(|(place, _)| self.on_disk(place.file))
    }

    pub fn undo(&mut self, mark: usize) {
        for (place, old) in self.journal.split_off(mark).into_iter().rev() {
            match old {
                Some(old) => drop(self.swap(&place, old)),
                None => drop(self.files[place.file].edited.remove(&place.document)),
            }
        }
    }

    pub fn on_disk(&self, file: usize) -> usize {
        self.files[file]
            .parent
            .as_ref()
            .map_or(file, |parent| parent.file)
    }

    pub fn name(&self, file: usize) -> String {
        let path = &self.files[file].path;
        path.trim_prefix(&self.current_folder).display().to_string()
    }

    pub fn locate(&self, place: &Place) -> Location {
        self.locate_line(
            place.file,
            self.files[place.file]
                .documents
                .get(place.document)
                .map_or(1, |document| document.line(&place.pointer)),
        )
    }

    pub fn locate_line(&self, file: usize, line: usize) -> Location {
        if let Some(origin) = &self.files[file].origin {
            return self.locate(origin);
        }
        Location {
            file: self.name(file),
            line: line
                + self.files[file]
                    .parent
                    .as_ref()
                    .map_or(0, |parent| self.locate(parent).line),
        }
    }

    /// The new text of each changed file, or the files that cannot take their changes.
    pub fn edits(&mut self) -> Result<Vec<Edit>, Vec<(usize, Location, String)>> {
        let mut refused = Vec::new();
        let mut render = |workspace: &Self, embedded: bool| -> Vec<(usize, String)> {
            let files = workspace
                .files
                .par_iter()
                .enumerate()
                .filter(|(_, file)| file.parent.is_some() == embedded && file.origin.is_none());
            let rendered: Vec<_> = files
                .filter_map(|(index, file)| Some((index, file.render().transpose()?)))
                .collect();
            let keep = |(index, text): (usize, Result<String, Refusal>)| {
                let note = |refusal: Refusal| {
                    refused.push((
                        workspace.on_disk(index),
                        workspace.locate_line(index, refusal.line),
                        refusal.reason,
                    ))
                };
                Some((index, text.map_err(note).ok()?))
            };
            rendered.into_iter().filter_map(keep).collect()
        };
        for (index, text) in render(self, true) {
            self.set(
                &self.files[index].parent.clone().expect("it is embedded"),
                text.into(),
            );
        }
        let edit = |(index, text): (usize, String)| {
            let file = &self.files[index];
            let bom = if file.has_bom { BOM } else { "" };
            Edit {
                name: self.name(index),
                path: file.path.clone(),
                before: file
                    .new_style
                    .is_none()
                    .then(|| format!("{bom}{}", file.text)),
                after: format!("{bom}{text}"),
            }
        };
        let edits = render(self, false).into_iter().map(edit).collect();
        if refused.is_empty() {
            Ok(edits)
        } else {
            Err(refused)
        }
    }
}

impl Edit {
    pub fn new_file(path: PathBuf, after: String) -> Option<Self> {
        let before = std::fs::read_to_string(&path).ok();
        (before.as_ref() != Some(&after)).then(|| Self {
            name: path.display().to_string(),
            path,
            before,
            after,
        })
    }
}

/// As `git apply` reads it.
pub fn diff(edits: &[Edit]) -> String {
    let one = |edit: &Edit| {
        let name = edit.name.trim_start_matches('/');
        let old_name = if edit.before.is_some() {
            format!("a/{name}")
        } else {
            "/dev/null".to_owned()
        };
        let lines = similar::TextDiff::configure()
            .algorithm(similar::Algorithm::Patience)
            .diff_lines(edit.before.as_deref().unwrap_or(""), edit.after.as_str());
        lines
            .unified_diff()
            .header(&old_name, &format!("b/{name}"))
            .to_string()
    };
    edits.par_iter().map(one).collect()
}

pub fn write(edits: &[Edit]) -> Result<()> {
    let stage = |edit: &Edit| {
        anyhow::ensure!(
            !is_pipe(&edit.path),
            "piped input cannot be written back: leave out --write"
        );
        anyhow::ensure!(
            std::fs::read_to_string(&edit.path).ok() == edit.before,
            "{} changed while bootfit ran, so nothing was written: run it again",
            edit.name
        );
        Staged::with(&edit.path, edit.after.as_bytes())
    };
    files::commit(edits.par_iter().map(stage).collect::<Result<Vec<_>>>()?)
}
