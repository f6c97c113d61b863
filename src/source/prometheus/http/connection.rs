//! One HTTP exchange with the server, directly or through the Kubernetes API server's proxy.

use crate::source::prometheus::wire::api::Request;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderMap, LOCATION, RETRY_AFTER};
use http_body_util::BodyExt;
use url::Url;

use super::address;
use super::credentials::{Access, Credentials};
use crate::console::{conceal, without_secrets};
use crate::source::prometheus::wire::failure::Failure;

/// A larger answer is asked for again in parts.
const MAX_BODY_BYTES: usize = 128 << 20;
const LEAST_PROGRESS_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct Network {
    pub ca_file: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub proxy: Option<String>,
    pub compress: bool,
}

enum Route {
    Direct(reqwest::Client, Url),
    /// With the path of a Service's proxy.
    Cluster(kube::Client, String),
}

pub struct Connection {
    route: Route,
    credentials: Credentials,
    /// How long the server may stay silent.
    pub timeout: Duration,
    /// For messages.
    pub name: String,
}

pub struct Reply {
    pub content_type: String,
    body: BoxStream<'static, Result<Bytes>>,
    timeout: Duration,
    /// How long it has been waited for since it last made progress, and the bytes that came meanwhile.
    slow: (Duration, usize),
    /// Bytes so far.
    pub size: usize,
}

impl Connection {
    pub async fn direct(
        mut url: Url,
        access: &Access,
        network: &Network,
        timeout: Duration,
    ) -> Result<Self> {
        let credentials = Credentials::new(access, Some(&url)).await?;
        // Both succeed, since an http URL has a host.
        let _ = (url.set_username(""), url.set_password(None));
        let name = address::printable(&url);
        Ok(Self {
            route: Route::Direct(http_client(network)?, url),
            credentials,
            timeout,
            name,
        })
    }

    pub async fn through_cluster(
        client: kube::Client,
        path: String,
        name: String,
        access: &Access,
        timeout: Duration,
    ) -> Result<Self> {
        anyhow::ensure!(
            !access.has_login(),
            "the API server's proxy cannot pass a login on to Prometheus: give --prometheus URL, through kubectl port-forward if need be"
        );
        Ok(Self {
            route: Route::Cluster(client, path),
            credentials: Credentials::new(access, None).await?,
            timeout,
            name,
        })
    }

    pub async fn send(&self, request: &Request) -> Result<Reply, Failure> {
        let fatal = |error: anyhow::Error| Failure::Fatal(format!("{error:#}"));
        let mut builder = http::Request::builder()
            .method(&request.method)
            .uri(self.uri(&request.path));
        for (name, value) in request.headers {
            builder = builder.header(*name, *value);
        }
        let (mut head, ()) = builder
            .body(())
            .map_err(|error| fatal(error.into()))?
            .into_parts();
        self.credentials
            .sign(&mut head, &request.body)
            .await
            .map_err(fatal)?;

        let exchange =
            tokio::time::timeout(self.timeout, self.exchange(head, request.body.clone()));
        let (status, headers, body) = exchange
            .await
            .map_err(|_| timed_out(self.timeout))?
            .map_err(unreachable_server)?;
        let content_type = headers
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok())
            .unwrap_or("")
            .to_owned();
        let reply = Reply {
            content_type,
            body,
            timeout: self.timeout,
            slow: Default::default(),
            size: 0,
        };
        if status.is_success() {
            return Ok(reply);
        }
        let body = reply.bytes().await.unwrap_or_default();
        Err(classify(
            status,
            &headers,
            &without_secrets(&server_message(&body)),
        ))
    }

    fn uri(&self, path: &str) -> String {
        match &self.route {
            Route::Cluster(_, prefix) => format!("{prefix}{path}"),
            Route::Direct(_, url) => match url.query() {
                Some(query) => format!(
                    "{}{path}{}{query}",
                    self.name,
                    if path.contains('?') { '&' } else { '?' }
                ),
                None => format!("{}{path}", self.name),
            },
        }
    }

    async fn exchange(
        &self,
        head: http::request::Parts,
        body: Bytes,
    ) -> Result<(StatusCode, HeaderMap, BoxStream<'static, Result<Bytes>>)> {
        match &self.route {
            Route::Direct(client, _) => {
                let anonymous = |error: reqwest::Error| anyhow::Error::from(error.without_url());
                let request = http::Request::from_parts(head, body)
                    .try_into()
                    .map_err(anonymous)?;
                let reply = client.execute(request).await.map_err(anonymous)?;
                Ok((
                    reply.status(),
                    reply.headers().clone(),
                    reply.bytes_stream().map_err(anonymous).boxed(),
                ))
            }
            Route::Cluster(client, _) => {
                let (head, body) = client
                    .send(http::Request::from_parts(head, body.into()))
                    .await?
                    .into_parts();
                Ok((
                    head.status,
                    head.headers,
                    body.into_data_stream().map_err(Into::into).boxed(),
                ))
            }
        }
    }
}

impl Reply {
    /// A body must bring `LEAST_PROGRESS_BYTES` in each timeout, so one that trickles in fails like one that stalls.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        let (began, left) = (Instant::now(), self.timeout.saturating_sub(self.slow.0));
        let piece = tokio::time::timeout(left, self.body.try_next())
            .await
            .map_err(|_| timed_out(self.timeout))?;
        let piece = piece.map_err(|error| {
            Failure::transient(format!("the answer was cut short ({})", error.root_cause()))
        })?;
        let length = piece.as_ref().map_or(0, Bytes::len);
        self.size += length;
        self.slow = match self.slow.1 + length {
            LEAST_PROGRESS_BYTES.. => Default::default(),
            bytes => (self.slow.0 + began.elapsed(), bytes),
        };
        Ok(piece)
    }

    pub async fn bytes(mut self) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while let Some(piece) = self.next().await? {
            body.extend_from_slice(&piece);
            if body.len() > MAX_BODY_BYTES {
                return Err(Failure::TooLarge(format!(
                    "one answer exceeds {} MiB",
                    MAX_BODY_BYTES >> 20
                )));
            }
        }
        Ok(body)
    }
}

pub fn http_client(network: &Network) -> Result<reqwest::Client> {
    // Only to the same origin, so that no secret reaches another host.
    let redirects = reqwest::redirect::Policy::custom(|attempt| {
        let same_origin = attempt
            .previous()
            .iter()
            .all(|earlier| earlier.origin() == attempt.url().origin());
        let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
        if same_origin && keeps_body && attempt.previous().len() < 5 {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("bootfit/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .gzip(network.compress)
        .tls_backend_preconfigured(super::tls::config(network)?)
        .redirect(redirects);
    if let Some(proxy) = &network.proxy {
        if let Some((login, _)) = proxy
            .rsplit("://")
            .next()
            .and_then(|rest| rest.rsplit_once('@'))
        {
            let login = percent_encoding::percent_decode_str(login).decode_utf8_lossy();
            conceal(
                login
                    .split_once(':')
                    .map_or_default(|(_, password)| password),
            );
            conceal(&base64::Engine::encode(
                &base64::prelude::BASE64_STANDARD,
                &*login,
            ));
        }
        builder =
            builder.proxy(reqwest::Proxy::all(proxy).ok().context(
                "the proxy URL is not valid: write it like http://proxy.example.com:3128",
            )?);
    }
    builder.build().context("cannot set up TLS")
}

fn timed_out(timeout: Duration) -> Failure {
    Failure::TooLarge(format!(
        "no answer within {} s: check the server's load, or raise --timeout",
        timeout.as_secs()
    ))
}

fn unreachable_server(error: anyhow::Error) -> Failure {
    let cause = error.root_cause().to_string();
    if cause.to_lowercase().contains("certificate") {
        Failure::Fatal(format!(
            "TLS failed ({cause}): pass the server's CA with --ca-file, and --client-cert if it asks for one"
        ))
    } else {
        Failure::transient(format!(
            "cannot connect ({cause}): check the URL, and that the server is up"
        ))
    }
}

/// The error in a JSON or plain-text body. A page says nothing worth quoting.
fn server_message(body: &[u8]) -> String {
    let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let text = String::from_utf8_lossy(body);
    let message = json["error"]
        .as_str()
        .or(json["message"].as_str())
        .unwrap_or(&text)
        .trim();
    if message.starts_with('<') {
        String::new()
    } else {
        message.replace(char::is_control, " ")
    }
}

fn classify(status: StatusCode, headers: &HeaderMap, message: &str) -> Failure {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let said = match message {
        "" => format!("it answered {status}"),
        _ => format!(
            "it answered {status} ({})",
            message.chars().take(300).collect::<String>()
        ),
    };
    let too_slow = ["timed out", "timeout", "deadline exceeded"]
        .iter()
        .any(|sign| message.contains(sign));
    match status.as_u16() {
        300..=399 => {
            let target = header(LOCATION).map_or("another page".to_owned(), |target| {
                match Url::parse(target) {
                    Ok(url) => address::printable(&url),
                    Err(_) => target
                        .split(['?', '#'])
                        .next()
                        .unwrap_or_default()
                        .to_owned(),
                }
            });
            Failure::Fatal(format!(
                "it redirects to {target}: if that is a login page, pass --token-file or --header; otherwise use that URL"
            ))
        }
        401 | 403 | 407 => Failure::Fatal(format!(
            "{said}: check the credentials (--token-file, --username, --header, --tenant)"
        )),
        501 => Failure::Refused(said),
        404 | 405 => Failure::Absent(format!(
            "{said}: check the URL's path prefix, such as /prometheus for Mimir"
        )),
        408 | 413 | 414 | 422 | 504 => Failure::TooLarge(said),
        500.. if too_slow => Failure::TooLarge(said),
        429 | 499.. => Failure::Transient {
            cause: format!("{said}: try again when the server is less busy"),
            retry_after: header(RETRY_AFTER).and_then(retry_after),
        },
        _ => Failure::Refused(said),
    }
}

pub fn retry_after(value: &str) -> Option<Duration> {
    let date = || {
        httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    value
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(date)
}
