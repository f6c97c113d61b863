//! Kubernetes quantities: reading any spelling, writing the canonical one.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::Regex;

pub const MI: f64 = 1024.0 * 1024.0;
pub const GI: f64 = 1024.0 * MI;

const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// The value of a quantity such as `250m`, `1.5Gi` or `1e3`.
pub fn parse(text: &str) -> Result<f64> {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:([eE][+-]?[0-9]{1,2})|([A-Za-z]*))$")
            .expect("the pattern is valid")
    });
    if let Some(parts) = SHAPE.captures(text.trim()) {
        let number = &parts[1];
        let Some(suffix) = parts.get(3).map(|found| found.as_str()) else {
            return Ok(parts[0].parse()?);
        };
        if let Some(power) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
            return Ok(number.parse::<f64>()? * 1024f64.powi(power as i32 + 1));
        }
        // Through the exponent, so that `300m` is the same float as `0.3`.
        if let Some(power) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
            return Ok(format!("{number}e{}", 3 * power as i32 - 9).parse()?);
        }
    }
    bail!("{text:?} is not a Kubernetes quantity: write it like 250m, 1.5, 512Mi or 2Gi")
}

/// Cores as the API server would print them: `250m`, `2`.
pub fn cpu(cores: f64) -> String {
    let milli = (cores * 1000.0).round();
    if milli % 1000.0 == 0.0 {
        format!("{}", milli / 1000.0)
    } else {
        format!("{milli}m")
    }
}

/// Bytes as the API server would print them: `1536Mi`, `2Gi`.
pub fn memory(bytes: f64) -> String {
    let bytes = bytes.round();
    let exact = |unit: f64| bytes != 0.0 && bytes % unit == 0.0;
    let binary = BINARY_SUFFIXES
        .iter()
        .zip(1..7)
        .map(|(suffix, power)| (suffix, 1024f64.powi(power)));
    let decimal = DECIMAL_SUFFIXES[4..]
        .iter()
        .zip(1..7)
        .map(|(suffix, power)| (suffix, 1000f64.powi(power)));
    binary
        .chain(decimal)
        .filter(|(_, unit)| exact(*unit))
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map_or_else(
            || format!("{bytes}"),
            |(suffix, unit)| format!("{}{suffix}", bytes / unit),
        )
}

/// Bytes for a reader: whole Mi, or Gi with one decimal once Mi gets long.
pub fn readable_memory(bytes: f64) -> String {
    if bytes != 0.0 && bytes % GI == 0.0 {
        format!("{}Gi", bytes / GI)
    } else if bytes.abs() >= 10.0 * GI {
        format!("{:.1}Gi", bytes / GI)
    } else {
        format!("{:.0}Mi", bytes / MI)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling() {
        for (text, value) in [
            ("300m", 0.3),
            ("1.", 1.0),
            (".5", 0.5),
            ("1E3", 1000.0),
            ("1E", 1e18),
            ("1Ei", 2f64.powi(60)),
            ("1.5Gi", 1.5 * GI),
            ("129M", 129e6),
            ("1.073741824e+09", GI),
            (" 2 ", 2.0),
        ] {
            assert_eq!(parse(text).unwrap(), value, "{text}");
        }
        for text in ["1K", "1KB", "1mi", "1 Gi", "", "Mi", "1,5", "NaN"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn writes_the_canonical_form() {
        assert_eq!([cpu(1.5), cpu(2.0), cpu(0.02)], ["1500m", "2", "20m"]);
        assert_eq!(
            [
                memory(1.5 * GI),
                memory(1024.0 * MI),
                memory(5e8),
                memory(0.0)
            ],
            ["1536Mi", "1Gi", "500M", "0"]
        );
    }
}
