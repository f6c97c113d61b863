//! Ranges of time, and times and durations as people type and read them.

use anyhow::{Result, anyhow, bail, ensure};
use chrono::{DateTime, NaiveDate, NaiveDateTime, SecondsFormat};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MINUTE: f64 = 60.0;
pub const HOUR: f64 = 3600.0;
pub const DAY: f64 = 86400.0;

/// Unix seconds, both ends included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Window {
    pub start: f64,
    pub end: f64,
}

impl Window {
    pub fn new(start: f64, end: f64) -> Self {
        Self { start, end }
    }

    pub fn ending(end: f64, seconds: f64) -> Self {
        Self::new(end - seconds, end)
    }

    pub fn seconds(self) -> f64 {
        (self.end - self.start).max(0.0)
    }

    pub fn contains(self, time: f64) -> bool {
        self.start <= time && time <= self.end
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        let shared = Self::new(self.start.max(other.start), self.end.min(other.end));
        (shared.start <= shared.end).then_some(shared)
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.start.min(other.start), self.end.max(other.end))
    }

    pub fn halves(self) -> [Self; 2] {
        let middle = ((self.start + self.end) / 2.0).floor();
        [Self::new(self.start, middle), Self::new(middle, self.end)]
    }
}

impl std::fmt::Display for Window {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} to {}", timestamp(self.start), timestamp(self.end))
    }
}

pub fn timestamp(time: f64) -> String {
    DateTime::from_timestamp(time as i64, 0)
        .unwrap_or_default()
        .to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// `46s`, `12m`, `3.5h`, `7d`.
pub fn readable_duration(seconds: f64) -> String {
    let (value, unit, decimals) = match seconds {
        ..119.5 => (seconds, "s", 0),
        // Not "m", which beside it means millicores.
        ..7200.0 => (seconds / MINUTE, "min", 0),
        ..172_800.0 => (seconds / HOUR, "h", 1),
        _ => (seconds / DAY, "d", 1),
    };
    format!("{}{unit}", super::stats::rounded(value, decimals))
}

/// Seconds in `90s`, `1h30m`, `7 days`.
pub fn parse_duration(text: &str) -> Result<f64> {
    let text = text.trim();
    let wrong = |cause: &dyn std::fmt::Display| {
        anyhow!("{text:?} is not a duration ({cause}): write it like 90s, 40m or 7d")
    };
    if text.ends_with('M') {
        return Err(wrong(&"M could mean minutes or months"));
    }
    let seconds = humantime::parse_duration(&text.to_lowercase())
        .map_err(|cause| wrong(&cause))?
        .as_secs_f64();
    ensure!(
        seconds <= 3660.0 * DAY,
        "{text:?} is more than ten years: give a shorter duration"
    );
    Ok(seconds)
}

/// Unix seconds from RFC 3339 or Unix seconds.
pub fn parse_time(text: &str) -> Result<f64> {
    let text = text.trim();
    if let Ok(seconds) = text.parse::<f64>() {
        ensure!(
            seconds.is_finite() && seconds >= 1e9,
            "{text} is before 2001 as Unix seconds: write a date like 2027-01-02T15:00:00Z"
        );
        ensure!(
            seconds < 1e11,
            "{text} looks like milliseconds: give Unix seconds"
        );
        return Ok(seconds.floor());
    }
    let spelled = text
        .to_uppercase()
        .replace(" UTC", "Z")
        .replacen(' ', "T", 1)
        .replace(' ', "");
    let zoned = DateTime::parse_from_rfc3339(&spelled)
        .or_else(|_| DateTime::parse_from_str(&spelled, "%Y-%m-%dT%H:%M:%S%#z"))
        .or_else(|_| DateTime::parse_from_str(&spelled, "%Y-%m-%dT%H:%M%#z"));
    if let Ok(time) = zoned {
        return Ok(time.timestamp() as f64);
    }
    if spelled.parse::<NaiveDateTime>().is_ok()
        || NaiveDateTime::parse_from_str(&spelled, "%Y-%m-%dT%H:%M").is_ok()
    {
        bail!(
            "{text:?} has no time zone: write {spelled}Z for UTC, or add an offset such as +01:00"
        );
    }
    if spelled.parse::<NaiveDate>().is_ok() {
        bail!("{text:?} has no time of day or zone: write {spelled}T00:00:00Z for midnight UTC");
    }
    bail!("{text:?} is not a time: write it like 2027-01-02T15:00:00Z, or as Unix seconds")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations_as_typed() {
        for text in ["7d", "1w", "168h", "7D", " 7 days ", "6d24h", "3.5d 84h"] {
            assert_eq!(parse_duration(text).unwrap(), 7.0 * DAY, "{text}");
        }
        for (text, cause) in [
            ("7", "unit"),
            ("40M", "minutes or months"),
            ("-1d", "not a duration"),
            ("20y", "ten years"),
        ] {
            assert!(
                parse_duration(text)
                    .unwrap_err()
                    .to_string()
                    .contains(cause),
                "{text}"
            );
        }
    }

    #[test]
    fn reads_times_as_typed() {
        for text in [
            "1798906620",
            "1798906620.5",
            "2027-01-02T16:17:00Z",
            "2027-01-02 17:17:00 +0100",
            "2027-01-02t16:17z",
            "2027-01-02 16:17:00 UTC",
        ] {
            assert_eq!(parse_time(text).unwrap(), 1798906620.0, "{text}");
        }
        for (text, cause) in [
            ("1798906620000", "milliseconds"),
            ("2027-01-02 16:17", "time zone"),
            ("2027-01-02", "time of day"),
            ("20270102", "before 2001"),
            ("01/02/2027", "not a time"),
        ] {
            assert!(
                parse_time(text).unwrap_err().to_string().contains(cause),
                "{text}"
            );
        }
    }
}
