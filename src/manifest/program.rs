//! What a manifest says about the program in a container, and about how it sizes itself.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::jvm::JvmOptions;
use crate::model::json::{amount, list, word};
use crate::model::quantity::{self, MI};
use crate::model::resources::Field;
use crate::model::runtime::Runtime;

/// The starts of variables' names that only one runtime reads.
const VARIABLES: [(&str, Runtime); 7] = [
    ("NODE_OPTIONS", Runtime::Node),
    ("NODE_ENV", Runtime::Node),
    ("DOTNET_", Runtime::Dotnet),
    ("ASPNETCORE_", Runtime::Dotnet),
    ("COMPlus_", Runtime::Dotnet),
    ("GOMEMLIMIT", Runtime::Go),
    ("GOMAXPROCS", Runtime::Go),
];

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub image: Option<String>,
    pub runtimes: Vec<Runtime>,
    pub jvm: Option<JvmOptions>,
    /// Bytes that it is told to grow to, other than a JVM's heap, and the setting that says so.
    pub fixed_size: Option<(f64, &'static str)>,
    /// It is told to fill its memory limit.
    pub fills_limit: bool,
    /// Values that it reads through the downward API, each with its divisor.
    pub reads: Vec<(Field, f64)>,
}

impl Program {
    /// From a container whose variables are filled in, or from the Helm values around a `resources` block.
    /// `pod` is its pod's spec, where there is one.
    pub fn of(container: &Value, image: Option<String>, name: &str, pod: &Value) -> Self {
        let variables = list(&container["env"]);
        let named = Runtime::named(image.as_deref(), "");
        let has_hidden_variables = !list(&container["envFrom"]).is_empty();
        let jvm = JvmOptions::of(container)
            .or((named == Some(Runtime::Jvm)).then(JvmOptions::default))
            .map(|options| JvmOptions {
                is_partial: options.is_partial
                    || (has_hidden_variables && options.max_heap.is_none()),
                ..options
            });
        let by_variable = VARIABLES.into_iter().filter(|(start, _)| {
            variables
                .iter()
                .any(|own| word(&own["name"]).starts_with(start))
        });
        let by_command = match word(&container["command"][0]).rsplit('/').next() {
            Some("node" | "npm" | "yarn" | "pnpm") => Some(Runtime::Node),
            Some("dotnet") => Some(Runtime::Dotnet),
            _ => None,
        };
        let go_limit = variables
            .iter()
            .find(|variable| variable["name"] == "GOMEMLIMIT");
        Self {
            runtimes: by_variable
                .map(|(_, runtime)| runtime)
                .chain(by_command)
                .chain(named)
                .chain(jvm.map(|_| Runtime::Jvm))
                .collect(),
            image,
            jvm,
            fixed_size: fixed_size(container),
            fills_limit: go_limit
                .is_some_and(|variable| variable["valueFrom"]["resourceFieldRef"].is_object()),
            reads: reads(variables, name, pod),
        }
    }
}

fn fixed_size(container: &Value) -> Option<(f64, &'static str)> {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let settings = r"(max[-_]old[-_]space[-_]size|maxmemory|GOMEMLIMIT|GCHeapHardLimit|wiredTigerCacheSizeGB|shared_buffers|innodb[-_]buffer[-_]pool[-_]size)";
        Regex::new(&format!(
            r"{settings}[= ]((?:0x)?[0-9A-Fa-f.]+?)((?i-u:[kmg]i?b?)?)(?:[ ,'\x22]|$)"
        ))
        .expect("the pattern is valid")
    });
    let arguments = ["command", "args"]
        .into_iter()
        .flat_map(|key| list(&container[key]))
        .map(|part| word(part).to_owned());
    let variables = list(&container["env"])
        .iter()
        .map(|own| format!("{}={}", word(&own["name"]), word(&own["value"])));
    let text = arguments.chain(variables).collect::<Vec<_>>().join(" ");
    let sizes = SETTING.captures_iter(&text).filter_map(|found| {
        let power = found[3]
            .chars()
            .next()
            .and_then(|unit| "kmg".find(unit.to_ascii_lowercase()));
        let bytes = || {
            Some(
                found[2].parse::<f64>().ok()?
                    * 1024f64.powi(power.map_or(0, |power| power as i32 + 1)),
            )
        };
        Some(match &found[1] {
            "GCHeapHardLimit" => (
                u64::from_str_radix(found[2].trim_prefix("0x"), 16).ok()? as f64,
                "GCHeapHardLimit",
            ),
            "GOMEMLIMIT" => (bytes()?, "GOMEMLIMIT"),
            "wiredTigerCacheSizeGB" => (bytes()? * quantity::GI, "cache"),
            setting if setting.contains("space") => (bytes()? * MI, "--max-old-space-size"),
            _ => (bytes()?, "cache"),
        })
    });
    sizes.max_by(|a, b| a.0.total_cmp(&b.0))
}

/// Its own variables, those of other containers that name it, and the pod's downward API volumes.
fn reads(own: &[Value], name: &str, pod: &Value) -> Vec<(Field, f64)> {
    let reference = |variable: &Value| variable["valueFrom"]["resourceFieldRef"].clone();
    let own = own
        .iter()
        .map(reference)
        .filter(|reference| ["", name].contains(&word(&reference["containerName"])));
    let containers = ["containers", "initContainers"]
        .into_iter()
        .flat_map(|key| list(&pod[key]));
    let volumes = list(&pod["volumes"]).iter().flat_map(|volume| {
        [volume]
            .into_iter()
            .chain(list(&volume["projected"]["sources"]))
    });
    let files = volumes
        .flat_map(|volume| list(&volume["downwardAPI"]["items"]))
        .map(|item| item["resourceFieldRef"].clone());
    let others = containers
        .flat_map(|container| list(&container["env"]))
        .map(reference)
        .chain(files);
    let read = |reference: Value| {
        let field = Field::ALL
            .into_iter()
            .find(|field| reference["resource"] == field.key())?;
        let divisor = amount(&reference["divisor"])
            .ok()
            .flatten()
            .filter(|divisor| *divisor > 0.0);
        Some((field, divisor.unwrap_or(1.0)))
    };
    own.chain(others.filter(|reference| reference["containerName"] == name))
        .filter_map(read)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fixed_sizes_are_read_in_each_runtimes_units() {
        let size = |container: Value| fixed_size(&container).map(|size| size.0 / MI);
        let variable =
            |name: &str, value: &str| size(json!({"env": [{"name": name, "value": value}]}));
        assert_eq!(
            variable("NODE_OPTIONS", "--max-old-space-size=1536 --trace-gc"),
            Some(1536.0)
        );
        assert_eq!(variable("GOMEMLIMIT", "900MiB"), Some(900.0));
        assert_eq!(variable("DOTNET_GCHeapHardLimit", "0xC800000"), Some(200.0));
        assert_eq!(
            size(json!({"args": ["--maxmemory", "2gb", "--maxmemory-policy", "allkeys-lru"]})),
            Some(2048.0)
        );
        assert_eq!(variable("DOTNET_GCHeapHardLimitPercent", "50"), None);
    }
}
