//! Results as tables, JSON, YAML, CSV, Markdown, charts and pages.

pub mod advice;
pub mod audit;
pub mod backtest;
pub mod capacity;
pub mod chart;
pub mod digest;
pub mod doctor;
pub mod document;
pub mod explain;
mod gauges;
pub mod html;
pub mod patch;
pub mod review;
pub mod verify;
pub mod weekly;

use anyhow::Result;
use serde::Serialize;

use self::document::Document;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    serde::Deserialize,
    schemars::JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Table,
    Json,
    #[value(alias = "yml")]
    Yaml,
    Csv,
    #[value(alias = "md")]
    Markdown,
}

/// A result that can take every [`Format`].
pub trait Output: Serialize {
    /// For people.
    fn document(&self) -> Document;

    fn markdown(&self) -> String {
        self.document().to_markdown()
    }

    /// For spreadsheets: one flat record a row, each with the same columns.
    fn records(&self) -> Records;

    fn render(&self, format: Format) -> Result<String>
    where
        Self: Sized,
    {
        Ok(match format {
            Format::Table => self.document().to_terminal(),
            Format::Markdown => self.markdown(),
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
            Format::Yaml => serde_saphyr::to_string(self)?,
            Format::Csv => self.records().to_csv()?,
        })
    }
}

pub struct Records {
    columns: Vec<String>,
    rows: Vec<Vec<serde_json::Value>>,
}

impl Records {
    /// Columns are paths into each item's JSON, such as `startup.seconds`, between spaces.
    pub fn of<'a, T: Serialize + 'a>(
        items: impl IntoIterator<Item = &'a T>,
        columns: &str,
    ) -> Self {
        let paths: Vec<&str> = columns.split_whitespace().collect();
        let row = |item: &T| {
            let json = serde_json::to_value(item).unwrap_or_default();
            paths.iter().map(|path| pick(&json, path)).collect()
        };
        Self {
            columns: paths.iter().map(|path| path.replace('.', "_")).collect(),
            rows: items.into_iter().map(row).collect(),
        }
    }

    fn to_csv(&self) -> Result<String> {
        let cell = |value: &serde_json::Value| match value {
            serde_json::Value::Null => String::new(),
            // A spreadsheet would run these as formulas.
            serde_json::Value::String(text)
                if text.starts_with(['=', '+', '-', '@', '\t', '\r']) =>
            {
                format!("'{text}")
            }
            serde_json::Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(&self.columns)?;
        self.rows
            .iter()
            .try_for_each(|row| writer.write_record(row.iter().map(cell)))?;
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

/// A path through a list gives its items' values, joined.
fn pick(json: &serde_json::Value, path: &str) -> serde_json::Value {
    match (json, path.split_once('.').unwrap_or((path, ""))) {
        (serde_json::Value::Array(items), _) => {
            let texts = items
                .iter()
                .map(|item| pick(item, path))
                .map(|value| value.as_str().map_or(value.to_string(), str::to_owned));
            texts.collect::<Vec<_>>().join(";").into()
        }
        (_, ("", _)) => json.clone(),
        (_, (key, rest)) => pick(&json[key], rest),
    }
}

/// A figure, or a dash when it is unknown.
pub fn or_dash(value: Option<f64>, show: impl Fn(f64) -> String) -> String {
    value.map_or_else(|| "-".to_owned(), show)
}

pub fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}
