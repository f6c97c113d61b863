//! The JSON query API: its requests, and answers that are whole or an error.

use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::form_urlencoded::Serializer;

use super::failure::Failure;
use super::series::{Labels, Sample, Series};
use bytes::Bytes;

/// Thanos and VictoriaMetrics answer in part, or from downsampled or cached data, unless told not to.
const WHOLE_AND_RAW: [(&str, &str); 4] = [
    ("partial_response", "false"),
    ("max_source_resolution", "0"),
    ("deny_partial_response", "1"),
    ("nocache", "1"),
];

/// The same, for the query frontends of Thanos and Mimir.
const NO_CACHE: (&str, &str) = ("cache-control", "no-store");

pub struct Request {
    pub method: Method,
    /// With its query string.
    pub path: String,
    pub headers: &'static [(&'static str, &'static str)],
    pub body: Bytes,
}

/// `strict` leaves out the parameters that Prometheus itself does not define.
pub fn request(
    method: Method,
    endpoint: &str,
    parameters: &[(&str, String)],
    strict: bool,
) -> Request {
    let form = Serializer::new(String::new())
        .extend_pairs(parameters)
        .extend_pairs(WHOLE_AND_RAW.iter().filter(|_| !strict))
        .finish();
    match method {
        Method::GET => Request {
            method,
            path: format!("/api/v1/{endpoint}?{}", form.replace('+', "%20")),
            headers: &[NO_CACHE],
            body: Default::default(),
        },
        _ => Request {
            method,
            path: format!("/api/v1/{endpoint}"),
            headers: &[
                ("content-type", "application/x-www-form-urlencoded"),
                NO_CACHE,
            ],
            body: form.into(),
        },
    }
}

#[derive(Deserialize)]
struct Envelope<T> {
    status: String,
    data: Option<T>,
    #[serde(default)]
    error: String,
    warnings: Option<Vec<String>>,
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

pub fn answer<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T, Failure> {
    let envelope: Envelope<T> = serde_json::from_slice(body).map_err(|error| match body.trim_ascii_start().first() {
        _ if error.is_eof() => Failure::transient("the answer was cut short"),
        Some(b'<') => Failure::Fatal("it answered with an HTML page, probably a login: pass --token-file or --header, or check the URL's path".into()),
        _ => Failure::Fatal("its answer is not the Prometheus API's: check the URL".into()),
    })?;
    if envelope.status != "success" {
        return Err(Failure::Refused(format!(
            "the query failed ({})",
            envelope.error
        )));
    }
    // The engine's remarks on an expression say nothing about missing data.
    let warning = envelope
        .warnings
        .iter()
        .flatten()
        .find(|warning| !warning.starts_with("PromQL "));
    if envelope.is_partial || warning.is_some() {
        let cause = warning.map_or("isPartial", String::as_str);
        return Err(Failure::transient(format!(
            "it gave a partial response ({cause}): try again when all its stores answer"
        )));
    }
    Ok(envelope.data.unwrap_or_default())
}

#[derive(Default, Deserialize)]
pub struct Matrix {
    result: Option<Vec<MatrixSeries>>,
}

#[derive(Deserialize)]
struct MatrixSeries {
    metric: Labels,
    #[serde(default)]
    values: Vec<(f64, Number)>,
    /// In the answer to an instant query.
    value: Option<(f64, Number)>,
}

/// A sample's value, which the API writes as a string.
struct Number(f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        <&str>::deserialize(input)?
            .parse()
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}

impl Matrix {
    pub fn into_series(self) -> Vec<Series> {
        let samples = |values: Vec<(f64, Number)>| -> Vec<Sample> {
            values
                .into_iter()
                .map(|(time, value)| (time, value.0))
                .filter(|sample| sample.1.is_finite())
                .collect()
        };
        let series = self.result.into_iter().flatten();
        series
            .map(|found| Series {
                labels: found.metric,
                samples: samples(found.value.map_or(found.values, |only| vec![only])),
            })
            .filter(|found| !found.samples.is_empty())
            .collect()
    }
}
