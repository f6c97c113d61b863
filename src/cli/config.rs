//! `bootfit.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Usage;
use crate::manifest::helm::Mapping;
use crate::model::advice::Confidence;
use crate::model::exclusion::Exclusion;
use crate::model::finding::Severity;
use crate::model::settings::{Settings, Sizing, some_duration};
use crate::report::Format;
use crate::source::prometheus::Protocol;

pub const DEFAULT_FILE: &str = "bootfit.toml";
const MAX_BYTES: u64 = 4 << 20;

/// Top-level keys are the flags of the same name. Paths are relative to the file.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!default, extend("required" = []))]
pub struct Config {
    pub prometheus: Option<String>,
    pub service: Option<String>,
    #[serde(deserialize_with = "some_duration")]
    #[schemars(with = "Option<String>")]
    pub window: Option<f64>,
    pub namespaces: Vec<String>,
    pub exclude: Vec<Exclusion>,
    pub cluster: Option<String>,
    pub cluster_label: Option<String>,
    pub read: Option<Protocol>,
    pub connections: Option<std::num::NonZeroU8>,
    #[serde(deserialize_with = "some_duration")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<f64>,
    pub compress: bool,
    pub token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub tenant: Option<String>,
    pub aws_region: Option<String>,
    pub google_auth: bool,
    pub ca_file: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub proxy: Option<String>,
    pub output: Option<Format>,
    pub fail_on: Option<Severity>,
    sizing: Sizing,
    /// By `namespace`, `namespace/workload` or `namespace/workload/container`. Each adds to the ones above it.
    overrides: BTreeMap<String, Sizing>,
    pub patch: PatchConfig,
    pub helm: Vec<Mapping>,
    pub capacity: crate::capacity::Options,
    pub report: crate::weekly::Options,
    /// It lay in the working directory, and nobody named it.
    #[serde(skip)]
    pub was_found: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!default, extend("required" = []))]
pub struct PatchConfig {
    pub min_confidence: Option<Confidence>,
    pub remove_cpu_limits: bool,
    pub charts: Vec<PathBuf>,
    #[serde(deserialize_with = "some_percentage")]
    #[schemars(with = "Option<String>")]
    pub threshold: Option<f64>,
}

/// `10%` or `10`, as a share.
pub fn percentage(text: &str) -> Result<f64, String> {
    let number = text
        .trim()
        .trim_end_matches('%')
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|number| (0.0..=100.0).contains(number));
    match number {
        Some(number) if number > 0.0 && number < 1.0 && !text.contains('%') => Err(format!(
            "{text} could be a share or a percentage: write {}% or {text}%",
            number * 100.0
        )),
        Some(number) => Ok(number / 100.0),
        None => Err(format!("{text:?} is not a percentage: write it like 10%")),
    }
}

fn some_percentage<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    let written = toml::Value::deserialize(input)?;
    percentage(&written.as_str().map_or(written.to_string(), str::to_owned))
        .map(Some)
        .map_err(serde::de::Error::custom)
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let named = path.unwrap_or(Path::new(DEFAULT_FILE));
        Self::load_as(named, named, path.is_none())
    }

    /// Reads `source` as if it lay at `path`. Unless it `was_found`, it must exist.
    pub fn load_as(source: &Path, path: &Path, was_found: bool) -> Result<Self> {
        if was_found && !source.exists() {
            return Ok(Self::default());
        }
        let usage = |message: String| Usage(format!("{}{message}", path.display()));
        if source.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
            return Err(usage(format!(
                " is larger than {} MiB: is it the right file?",
                MAX_BYTES >> 20
            ))
            .into());
        }
        let text = crate::files::read_text(source).map_err(|error| Usage(format!("{error:#}")))?;
        let mut config = Self::parse(&text).map_err(usage)?;
        config.was_found = was_found;
        let named = [
            &mut config.token_file,
            &mut config.ca_file,
            &mut config.client_cert,
            &mut config.client_key,
        ];
        for file in named
            .into_iter()
            .flatten()
            .chain(&mut config.patch.charts)
            .chain(config.helm.iter_mut().map(|mapping| &mut mapping.file))
        {
            *file = path.parent().unwrap_or(Path::new("")).join(&*file);
        }
        Ok(config)
    }

    fn parse(text: &str) -> Result<Self, String> {
        // The line itself is not quoted, since it may hold a credential.
        let locate = |error: toml::de::Error| {
            let line = error
                .span()
                .map(|span| format!(":{}", text[..span.start].matches('\n').count() + 1));
            format!(
                "{}: {}",
                line.unwrap_or_default(),
                with_suggestion(error.message())
            )
        };
        let mut config: Self = toml::from_str(text).map_err(locate)?;
        if !config.report.thresholds.are_in_order() {
            return Err(": report.thresholds must rise from at_risk_below through loose_above to over_requested_above"
                .to_owned());
        }
        let by_resource = config
            .report
            .prices
            .iter()
            .flat_map(|own| [&own.core_hour, &own.gib_hour]);
        let prices = by_resource
            .chain(&config.capacity.node_hour)
            .chain(config.capacity.pool_node_hour.values());
        if prices.into_iter().any(|price| !(0.0..1e9).contains(price)) {
            return Err(": prices must be numbers of zero or more".to_owned());
        }
        for list in &config.namespaces {
            super::source::namespace_list(list).map_err(|cause| format!(": {cause}"))?;
        }
        let raw: toml::Table = toml::from_str(text).map_err(locate)?;
        for (key, sizing) in &mut config.overrides {
            let parts: Vec<&str> = key.split('/').collect();
            if parts.len() > 3
                || parts
                    .iter()
                    .any(|part| part.is_empty() || part.contains(['*', ' ']))
            {
                return Err(format!(
                    ": override {key:?} must be named NAMESPACE, NAMESPACE/WORKLOAD or NAMESPACE/WORKLOAD/CONTAINER"
                ));
            }
            let above =
                (1..=parts.len()).map(|depth| raw["overrides"].get(parts[..depth].join("/")));
            let layers = [raw.get("sizing")]
                .into_iter()
                .chain(above)
                .filter_map(|layer| layer?.as_table());
            *sizing = layers
                .flat_map(toml::Table::clone)
                .collect::<toml::Table>()
                .try_into()
                .map_err(locate)?;
        }
        Ok(config)
    }

    pub fn has_connection_settings(&self) -> bool {
        let files = [&self.token_file, &self.ca_file, &self.client_cert];
        let words = [&self.username, &self.tenant, &self.aws_region, &self.proxy];
        files.iter().any(|file| file.is_some())
            || words.iter().any(|word| word.is_some())
            || self.google_auth
    }

    /// `startup` is the flag, which beats the file throughout.
    pub fn settings(&self, startup: Option<f64>) -> Settings {
        let with_flag = |sizing: &Sizing| Sizing {
            startup: startup.or(sizing.startup),
            ..sizing.clone()
        };
        Settings {
            sizing: with_flag(&self.sizing),
            overrides: self
                .overrides
                .iter()
                .map(|(key, sizing)| (key.clone(), with_flag(sizing)))
                .collect(),
        }
    }
}

/// Turns serde's list of every known key into the one that was probably meant.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(key) if message.starts_with("unknown field") => {
            format!("unknown key {key}: {}", crate::source::suggest(key, quoted))
        }
        _ => message.trim().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_add_to_the_levels_above() {
        let text = "[sizing]\noom_margin = 2\n[overrides.shop]\ncpu_request_floor = '50m'\n[overrides.'shop/cart/app']\nstartup = '2m'";
        let settings = Config::parse(text).unwrap().settings(None);
        let cart = settings.sizing("shop", "cart", "app");
        assert_eq!(
            (cart.oom_margin, cart.cpu_request_floor, cart.startup),
            (2.0, 0.05, Some(120.0))
        );
        assert_eq!(settings.sizing("shop", "cart", "proxy").startup, None);
        assert_eq!(
            settings.sizing("data", "cart", "app").cpu_request_floor,
            0.01
        );
    }

    #[test]
    fn mistakes_name_the_line_and_the_fix() {
        for (text, message) in [
            (
                "\nwindw = '7d'",
                ":2: unknown key windw: did you mean window?",
            ),
            (
                "[sizing]\nmemory-limit-margin = 1.3",
                "did you mean memory_limit_margin?",
            ),
            (
                "[sizing]\nmemory_limit_margin = 0.2",
                "write 1.15 for 15% more",
            ),
            (
                "[sizing]\nmemory_limit_margin = 20",
                "write 1.15 for 15% more",
            ),
            ("[sizing]\nmemory_request_floor = '64m'", "add a unit"),
            (
                "[sizing]\nmemory_request_floor = '64MB'",
                "not a Kubernetes quantity",
            ),
            ("[sizing]\ncpu_request_floor = 50", "that is 50 cores"),
            ("[sizing]\ncpu_request_floor = '50Mi'", "write millicores"),
            ("[overrides.'shop/*']", "must be named NAMESPACE"),
        ] {
            let error = Config::parse(text).err().unwrap();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
