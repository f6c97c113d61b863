//! Finding a chart: in the tree, in the folders of `--charts`, in the cache, or through `helm pull`.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use anyhow::{Context, Result, ensure};
use regex::Regex;
use semver::{Version, VersionReq};
use serde_json::Value;

use crate::files;
use crate::manifest::path::Path as Keys;
use crate::manifest::tool;
use crate::model::json::{list, text, word};

/// Helm's own limit for an unpacked chart is 100 MiB.
const MAX_UNPACKED_BYTES: u64 = 128 << 20;
const MAX_SEARCH_DEPTH: usize = 8;

/// A chart as a release or another chart asks for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ChartName {
    pub name: String,
    /// A version or a range.
    pub version: Option<String>,
    pub repository: Option<String>,
    /// Where it is in the tree.
    pub folder: Option<PathBuf>,
}

/// A chart's folder or archive.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub version: String,
    pub path: PathBuf,
}

/// A chart of another version than the one that is asked for.
#[derive(Clone, Debug)]
pub struct StandIn {
    /// A clause that names both versions.
    pub description: String,
    pub is_same_major: bool,
    /// The keys above its values, for a subchart.
    pub scope: Keys,
}

type Fetched = OnceLock<Result<PathBuf, String>>;

#[derive(Default)]
pub struct Charts {
    given: Vec<Listed>,
    cache: Option<PathBuf>,
    may_pull: bool,
    /// Many releases use one chart, which is pulled or unpacked once.
    done: Mutex<HashMap<String, Arc<Fetched>>>,
}

pub fn manifest(folder: &Path) -> Value {
    let read =
        |name| tool::parse(&files::read_text(&folder.join(name)).ok()?).filter(Value::is_object);
    let mut manifest = read("Chart.yaml").unwrap_or_default();
    if let Some(older) = read("requirements.yaml") {
        manifest["dependencies"] = older["dependencies"].clone();
    }
    manifest
}

pub fn dependencies(folder: &Path) -> Vec<ChartName> {
    let dependency = |own: &Value| ChartName {
        name: word(&own["name"]).to_owned(),
        version: text(&own["version"]),
        repository: text(&own["repository"]),
        folder: word(&own["repository"])
            .strip_prefix("file://")
            .and_then(|path| folder.join(path).canonicalize().ok()),
    };
    list(&manifest(folder)["dependencies"])
        .iter()
        .map(dependency)
        .collect()
}

fn version(text: &str) -> Option<Version> {
    Version::parse(text.trim().trim_prefix('v')).ok()
}

/// Whether a version lies in a range, as Helm spells ranges.
fn satisfies(own: &str, range: &str) -> bool {
    static TERM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([<>=~^]*)\s*v?([0-9xX*][^\s,]*)").expect("the pattern is valid")
    });
    let Some(parsed) = version(own) else {
        return own == range;
    };
    range.split("||").any(|terms| {
        TERM.captures_iter(terms).all(|term| {
            // With no operator, Cargo would allow later versions and Helm does not.
            let operator = if term[1].is_empty() && !term[2].contains(['x', 'X', '*']) {
                "="
            } else {
                &term[1]
            };
            VersionReq::parse(&format!("{operator}{}", &term[2]))
                .is_ok_and(|wanted| wanted.matches(&parsed))
        })
    })
}

/// The part of a version that changes when values move.
fn major(text: &str) -> Option<&str> {
    text.split(|letter: char| !letter.is_ascii_digit())
        .find(|digits| !digits.is_empty())
}

impl Listed {
    pub fn folder(path: &Path) -> Option<Self> {
        let manifest = manifest(path);
        let version = text(&manifest["version"]).unwrap_or_default();
        Some(Self {
            name: text(&manifest["name"])?,
            version,
            path: path.to_owned(),
        })
    }

    /// `helm package` names an archive `NAME-VERSION.tgz`.
    fn archive(path: &Path) -> Option<Self> {
        let stem = path.file_name()?.to_str()?.strip_suffix(".tgz")?;
        let dash = stem
            .match_indices('-')
            .map(|found| found.0)
            .find(|dash| version(&stem[dash + 1..]).is_some())?;
        Some(Self {
            name: stem[..dash].to_owned(),
            version: stem[dash + 1..].to_owned(),
            path: path.to_owned(),
        })
    }

    /// The charts in or under a folder, without their subcharts.
    pub fn under(folder: &Path) -> Vec<Self> {
        let entries = walkdir::WalkDir::new(folder)
            .follow_links(true)
            .max_depth(MAX_SEARCH_DEPTH)
            .sort_by_file_name();
        let (mut entries, mut found) = (entries.into_iter(), Vec::new());
        while let Some(entry) = entries.next() {
            let Ok(entry) = entry else { continue };
            let is_hidden =
                entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
            if !entry.file_type().is_dir() {
                found.extend(Self::archive(entry.path()));
            } else if is_hidden || entry.path().join("Chart.yaml").is_file() {
                found.extend(Self::folder(entry.path()));
                entries.skip_current_dir();
            }
        }
        found
    }
}

impl ChartName {
    pub fn is_met_by(&self, chart: &Listed) -> bool {
        chart.name == self.name
            && self
                .version
                .as_ref()
                .is_none_or(|range| satisfies(&chart.version, range))
    }

    /// The arguments of `helm pull`; `None` if the chart is in no repository that Helm reads by itself.
    fn pull_arguments(&self) -> Option<Vec<String>> {
        let mut url = url::Url::parse(self.repository.as_ref()?).ok()?;
        // They would be printed. Helm has its own store of logins.
        let _ = (url.set_username(""), url.set_password(None));
        url.set_query(None);
        let repository = url.as_str().trim_end_matches('/');
        let chart = match url.scheme() {
            _ if self.name.starts_with('-') => return None,
            "oci" => vec![format!("{repository}/{}", self.name)],
            "http" | "https" => vec![
                self.name.clone(),
                "--repo".to_owned(),
                repository.to_owned(),
            ],
            _ => return None,
        };
        Some(
            chart
                .into_iter()
                .chain(
                    self.version
                        .iter()
                        .flat_map(|version| ["--version".to_owned(), version.clone()]),
                )
                .collect(),
        )
    }

    /// The cause and the next step, where it is not at hand.
    pub fn how_to_get(&self) -> String {
        let name = format!(
            "{} {}",
            self.name,
            self.version.as_deref().unwrap_or_default()
        );
        let name = name.trim_end();
        match self
            .pull_arguments()
            .and_then(|words| shlex::try_join(words.iter().map(String::as_str)).ok())
        {
            Some(arguments) => format!(
                "the chart {name} is not at hand: pass --pull-charts, or run `helm pull {arguments} --untar --untardir charts` and pass --charts charts"
            ),
            None => format!("the chart {name} is not at hand: give its folder with --charts"),
        }
    }
}

impl Charts {
    pub fn new(folders: &[PathBuf], may_pull: bool) -> Result<Self> {
        let mut given = Vec::new();
        for folder in folders {
            let path = folder
                .canonicalize()
                .with_context(|| format!("cannot open {}: check --charts", folder.display()))?;
            let found = Listed::under(&path);
            ensure!(
                !found.is_empty(),
                "there is no chart under {}: --charts takes charts' folders and .tgz files",
                folder.display()
            );
            given.extend(found);
        }
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        let cache = cache
            .or(std::env::home_dir().map(|home| home.join(".cache")))
            .map(|cache| cache.join("bootfit/charts"));
        Ok(Self {
            given,
            cache,
            may_pull,
            ..Self::default()
        })
    }

    /// The chart's folder. Where only other versions were given, the nearest stands in.
    pub(super) fn find(
        &self,
        wanted: &ChartName,
        helm: &Path,
        scratch: &Path,
    ) -> Result<(PathBuf, Option<StandIn>), String> {
        if let Some(folder) = &wanted.folder {
            return Ok((folder.clone(), None));
        }
        let newest = |charts: &[Listed]| {
            charts
                .iter()
                .filter(|chart| wanted.is_met_by(chart))
                .max_by_key(|chart| version(&chart.version))
                .map(|chart| chart.path.clone())
        };
        let cache = self
            .cache
            .as_ref()
            .zip(wanted.pull_arguments().and(wanted.repository.as_ref()));
        let cache = cache.map(|(cache, repository)| {
            cache.join(format!("{:08x}", crc32c::crc32c(repository.as_bytes())))
        });
        let cached = || newest(&Listed::under(cache.as_ref()?));
        let mut found = newest(&self.given);
        // A range may have a newer match than the cache.
        let is_pinned = wanted.version.as_deref().and_then(version).is_some();
        if let Some(cache) = cache
            .as_ref()
            .filter(|_| self.may_pull && found.is_none() && !(is_pinned && cached().is_some()))
        {
            found = Some(self.once(format!("{wanted:?}"), || pull(helm, wanted, cache))?);
        }
        if let Some(path) = found.or_else(cached) {
            return Ok((self.unpacked(&path, scratch)?, None));
        }
        let range = wanted.version.as_deref().unwrap_or_default();
        let others = self.given.iter().filter(|chart| chart.name == wanted.name);
        let is_same_major = |chart: &Listed| major(&chart.version) == major(range);
        let nearest = others
            .max_by_key(|chart| (is_same_major(chart), version(&chart.version)))
            .ok_or_else(|| wanted.how_to_get())?;
        let description = format!("{} {} stood in for {range}", nearest.name, nearest.version);
        Ok((
            self.unpacked(&nearest.path, scratch)?,
            Some(StandIn {
                description,
                is_same_major: is_same_major(nearest),
                scope: Keys::default(),
            }),
        ))
    }

    pub(super) fn unpacked(&self, path: &Path, scratch: &Path) -> Result<PathBuf, String> {
        if path.is_dir() {
            return Ok(path.to_owned());
        }
        self.once(path.display().to_string(), || {
            let folder = tempfile::tempdir_in(scratch)?.keep();
            let content =
                flate2::read::GzDecoder::new(std::fs::File::open(path)?).take(MAX_UNPACKED_BYTES);
            let unpacked = tar::Archive::new(content)
                .unpack(&folder)
                .ok()
                .and_then(|()| Listed::under(&folder).pop());
            let chart = unpacked.with_context(|| {
                format!(
                    "{} is no chart, or is too large: pull it again",
                    path.display()
                )
            })?;
            Ok(chart.path)
        })
    }

    fn once(&self, key: String, work: impl FnOnce() -> Result<PathBuf>) -> Result<PathBuf, String> {
        let cell = self
            .done
            .lock()
            .expect("no holder panics")
            .entry(key)
            .or_default()
            .clone();
        cell.get_or_init(|| work().map_err(|error| format!("{error:#}")))
            .clone()
    }
}

fn pull(helm: &Path, wanted: &ChartName, cache: &Path) -> Result<PathBuf> {
    std::fs::create_dir_all(cache)
        .with_context(|| format!("cannot create {}: set XDG_CACHE_HOME", cache.display()))?;
    let download = files::Scratch::within(cache)?;
    let mut command = Command::new(helm);
    command
        .arg("pull")
        .args(wanted.pull_arguments().unwrap_or_default())
        .arg("--destination")
        .arg(download.path());
    tool::run(command).with_context(|| format!("the chart {} cannot be pulled", wanted.name))?;
    let archive = std::fs::read_dir(download.path())?
        .next()
        .context("helm pull gave no file")??;
    let path = cache.join(archive.file_name());
    std::fs::rename(archive.path(), &path)?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::satisfies;

    #[test]
    fn ranges_are_read_as_helm_reads_them() {
        for range in [
            "1.2.3",
            "v1.2.3",
            "1.x",
            "1.2.*",
            "*",
            ">=1.0.0 <2.0.0",
            ">= 1.2, < 1.3",
            "~1.2",
            "^1",
            "0.x || 1.2",
        ] {
            assert!(satisfies("1.2.3", range), "{range}");
        }
        for range in ["1.2.2", "1.1", "2.x", ">=1.0.0 <1.2.0", "~1.1"] {
            assert!(!satisfies("1.2.3", range), "{range}");
        }
    }
}
