//! JVM options in a manifest.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::json::{list, word};

/// What a manifest says about a JVM's heap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JvmOptions {
    pub max_heap: Option<f64>,
    pub initial_heap: Option<f64>,
    /// Of the memory limit, from 0 to 1.
    pub max_share: Option<f64>,
    pub sets_processor_count: bool,
    /// Some options come from a ConfigMap or a Secret.
    pub is_partial: bool,
}

impl JvmOptions {
    /// From a container, or from the Helm values around a `resources` block. `None` when nothing says JVM.
    pub fn of(settings: &Value) -> Option<Self> {
        static OPTION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?:^|[\s'\x22=])(?:-(Xmx|Xms|XX:MaxHeapSize=|XX:MaxRAMPercentage=)([0-9.]+)([kKmMgGtT]?)|-XX:([+-]?\w+)|-(jar|javaagent)\b)").expect("the pattern is valid")
        });
        let is_for_jvm = |variable: &&Value| {
            ["JAVA_", "JVM_", "JDK_", "CATALINA_"]
                .iter()
                .any(|part| word(&variable["name"]).contains(part))
        };
        let variables = || list(&settings["env"]).iter();
        // Later options win: the JVM reads JAVA_TOOL_OPTIONS, then its command line, then _JAVA_OPTIONS.
        let mut texts: Vec<(u8, &str)> = variables()
            .map(|variable| {
                (
                    match word(&variable["name"]) {
                        "JAVA_TOOL_OPTIONS" => 0,
                        "_JAVA_OPTIONS" => 3,
                        _ => 1,
                    },
                    word(&variable["value"]),
                )
            })
            .collect();
        let others = settings
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| *key != "name" && *key != "image");
        texts.extend(
            others
                .flat_map(|(_, value)| {
                    [value]
                        .into_iter()
                        .chain(list(value))
                        .chain(value.as_object().into_iter().flat_map(|map| map.values()))
                })
                .filter_map(Value::as_str)
                .map(|text| (2, text)),
        );
        texts.sort_by_key(|text| text.0);

        let runs_java = list(&settings["command"])
            .iter()
            .any(|part| word(part).rsplit('/').next() == Some("java"));
        let mut found =
            (runs_java || variables().any(|variable| is_for_jvm(&variable))).then(Self::default);
        for option in texts
            .iter()
            .flat_map(|(_, text)| OPTION.captures_iter(text))
        {
            let (found, part) = (found.get_or_insert_default(), |index| {
                option.get(index).map_or_default(|part| part.as_str())
            });
            let number = part(2).parse::<f64>().ok();
            let power = part(3)
                .chars()
                .next()
                .and_then(|unit| "kmgt".find(unit.to_ascii_lowercase()))
                .map_or(0, |index| index as i32 + 1);
            match part(1) {
                "Xmx" | "XX:MaxHeapSize=" => {
                    found.max_heap = number.map(|number| number * 1024f64.powi(power))
                }
                "Xms" => found.initial_heap = number.map(|number| number * 1024f64.powi(power)),
                "XX:MaxRAMPercentage=" => found.max_share = number.map(|percent| percent / 100.0),
                _ => found.sets_processor_count |= part(4) == "ActiveProcessorCount",
            }
        }
        found.map(|options| Self {
            is_partial: variables()
                .filter(is_for_jvm)
                .any(|variable| variable["value"].is_null()),
            ..options
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::quantity::{GI, MI};

    #[test]
    fn the_command_line_beats_java_tool_options() {
        let container = json!({
            "command": ["java", "-Xmx2G", "-jar", "app.jar"],
            "env": [{"name": "JAVA_TOOL_OPTIONS", "value": "-Xms256m -Xmx512m -XX:MaxRAMPercentage=62.5 -XX:ActiveProcessorCount=2"}],
        });
        let expected = JvmOptions {
            max_heap: Some(2.0 * GI),
            initial_heap: Some(256.0 * MI),
            max_share: Some(0.625),
            sets_processor_count: true,
            is_partial: false,
        };
        assert_eq!(JvmOptions::of(&container), Some(expected));
        assert_eq!(
            JvmOptions::of(&json!({"esJavaOpts": "-Xmx1g"}))
                .unwrap()
                .max_heap,
            Some(GI)
        );
        assert_eq!(
            JvmOptions::of(&json!({"command": ["node", "--max-old-space-size=512"]})),
            None
        );
    }
}
