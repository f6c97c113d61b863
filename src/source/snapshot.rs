//! The snapshot file: a zip of `manifest.json` and, for each shard, its workloads as JSON and its rows as Parquet.

use polars::prelude::{Column, DataType};
use std::io::{Cursor, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use polars_io::prelude::{ParquetCompression, ParquetReader, ParquetWriter, SerReader};
use serde::{Deserialize, Serialize};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::Selection;
use crate::model::inventory::Namespace;
use crate::model::node::Node;
use crate::model::shard::{Rows, Shard};
use crate::model::survey::Survey;
use crate::model::time::Window;

/// Raised only with a migration: every earlier version must go on opening.
const VERSION: u32 = 2;
const MANIFEST: &str = "manifest.json";
const SAMPLE: &[u8] = include_bytes!("../../sample-data/recording.bootfit");

#[derive(Serialize, Deserialize)]
struct Manifest {
    bootfit_snapshot: u32,
    survey: Survey,
    shards: Vec<Namespace>,
    /// `None` unless it holds every pod of its clusters.
    nodes: Option<Vec<Node>>,
}

trait Seekable: Read + Seek {}
impl<T: Read + Seek> Seekable for T {}

pub struct Snapshot {
    name: String,
    archive: ZipArchive<Box<dyn Seekable>>,
    manifest: Manifest,
    pub(super) selection: Selection,
    /// The part that will be read.
    pub window: Window,
}

impl Snapshot {
    pub fn sample() -> Result<Self> {
        Self::from_reader("the sample".to_owned(), Box::new(Cursor::new(SAMPLE)))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path)
            .with_context(|| format!("cannot open the snapshot {}", path.display()))?;
        Self::from_reader(
            path.display().to_string(),
            Box::new(std::io::BufReader::new(file)),
        )
    }

    fn from_reader(name: String, reader: Box<dyn Seekable>) -> Result<Self> {
        let mut archive = ZipArchive::new(reader)
            .ok()
            .with_context(|| damaged(&name))?;
        let manifest: serde_json::Value = entry(&mut archive, MANIFEST)
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .ok()
            .with_context(|| damaged(&name))?;
        let version = manifest["bootfit_snapshot"]
            .as_u64()
            .with_context(|| damaged(&name))?;
        ensure!(
            version <= VERSION.into(),
            "{name} is a version {version} snapshot, and this bootfit reads up to version {VERSION}: upgrade bootfit"
        );
        let manifest: Manifest =
            serde_json::from_value(manifest).with_context(|| damaged(&name))?;
        Ok(Self {
            name,
            archive,
            window: manifest.survey.window,
            manifest,
            selection: Selection::default(),
        })
    }

    pub fn survey(&self) -> Survey {
        Survey {
            server: self.name.clone(),
            ..self.manifest.survey.clone()
        }
    }

    pub fn nodes(&self) -> Result<Vec<Node>> {
        let nodes = self.manifest.nodes.as_ref().with_context(|| format!("{} has no nodes, since it is of format 1 or leaves pods out: make one without --namespace and --exclude", self.name))?;
        Ok(nodes
            .iter()
            .filter(|node| self.selection.has_cluster(node.cluster.as_deref()))
            .cloned()
            .collect())
    }

    pub fn select(mut self, selection: Selection, window: Window) -> Result<Self> {
        let held = self.window;
        let shared = window.overlap(held).filter(|shared| shared.seconds() > 0.0);
        self.window = shared.with_context(|| {
            format!(
                "{} holds {held}, and nothing from {window}: change --end or --window",
                self.name
            )
        })?;
        selection.check_cluster(
            self.manifest
                .shards
                .iter()
                .map(|namespace| namespace.cluster.as_deref()),
        )?;
        let in_cluster = self
            .manifest
            .shards
            .iter()
            .filter(|namespace| selection.has_cluster(namespace.cluster.as_deref()));
        selection.check_namespaces(
            in_cluster.map(|namespace| namespace.name.as_str()),
            self.window,
        )?;
        self.selection = selection;
        Ok(self)
    }

    pub fn read(&mut self, mut consume: impl FnMut(Shard, f64) -> Result<()>) -> Result<()> {
        for (index, namespace) in self.manifest.shards.clone().into_iter().enumerate() {
            if self.selection.has_cluster(namespace.cluster.as_deref())
                && self.selection.has_namespace(&namespace.name)
            {
                let shard = self
                    .shard(index, namespace)
                    .with_context(|| damaged(&self.name))?;
                consume(
                    shard.within(self.window)?,
                    (index + 1) as f64 / self.manifest.shards.len() as f64,
                )?;
            }
        }
        Ok(())
    }

    fn shard(&mut self, index: usize, namespace: Namespace) -> Result<Shard> {
        let workloads = serde_json::from_slice(&entry(
            &mut self.archive,
            &format!("{index}/workloads.json"),
        )?)?;
        let parquet = entry(&mut self.archive, &format!("{index}/rows.parquet"))?;
        let mut rows = ParquetReader::new(Cursor::new(parquet))
            .set_rechunk(true)
            .finish()?;
        if self.manifest.bootfit_snapshot == 1 {
            rows.with_column(Column::full_null(
                "shared".into(),
                rows.height(),
                &DataType::Float32,
            ))?;
        }
        ensure!(
            rows.schema() == Rows::default().finish()?.schema(),
            "its rows have other columns"
        );
        Ok(Shard {
            namespace,
            window: self.manifest.survey.window,
            workloads,
            rows,
        })
    }
}

/// Reading to the end checks the entry's CRC.
fn entry(archive: &mut ZipArchive<Box<dyn Seekable>>, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    archive.by_name(name)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn damaged(name: &str) -> String {
    format!(
        "{name} is not a whole bootfit snapshot: it is cut short, damaged or another kind of file; copy it again, or make a new one with bootfit snapshot"
    )
}

pub struct Writer<W: Write + Seek> {
    archive: ZipWriter<W>,
    manifest: Manifest,
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(out: W, survey: Survey) -> Self {
        // A snapshot gets passed around, so it does not say where it came from.
        let survey = Survey {
            server: String::new(),
            ..survey
        };
        Self {
            archive: ZipWriter::new(out),
            manifest: Manifest {
                bootfit_snapshot: VERSION,
                survey,
                shards: Vec::new(),
                nodes: None,
            },
        }
    }

    pub fn add(&mut self, mut shard: Shard) -> Result<()> {
        let index = self.manifest.shards.len();
        self.put(
            &format!("{index}/workloads.json"),
            &serde_json::to_vec(&shard.workloads)?,
        )?;
        let mut parquet = Vec::new();
        ParquetWriter::new(&mut parquet)
            .with_compression(ParquetCompression::Zstd(None))
            .finish(&mut shard.rows)?;
        self.put(&format!("{index}/rows.parquet"), &parquet)?;
        self.manifest.shards.push(shard.namespace);
        Ok(())
    }

    /// For a snapshot of whole clusters.
    pub fn add_nodes(&mut self, nodes: Vec<Node>) {
        self.manifest.nodes = Some(nodes);
    }

    pub fn finish(mut self) -> Result<W> {
        self.put(MANIFEST, &serde_json::to_vec_pretty(&self.manifest)?)?;
        Ok(self.archive.finish()?)
    }

    fn put(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        self.archive
            .start_file(name, SimpleFileOptions::default())?;
        Ok(self.archive.write_all(bytes)?)
    }
}
