//! What a request carries to be let in. Nothing here is ever printed.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use sha2::{Digest, Sha256};
use url::Url;

use crate::console::conceal;

/// The words that come before a secret in an `Authorization` header.
pub const SCHEMES: [&str; 5] = ["bearer", "basic", "token", "apikey", "oauth"];
/// Their values are names, which messages must be able to use.
const PLAIN_HEADERS: [&str; 5] = [
    "accept",
    "host",
    "thanos-tenant",
    "user-agent",
    "x-scope-orgid",
];

const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/monitoring.read";

#[derive(Clone, Default)]
pub struct Access {
    pub token: Option<String>,
    pub token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// `Name: value`.
    pub headers: Vec<String>,
    pub tenant: Option<String>,
    pub aws_region: Option<String>,
    pub google: bool,
}

impl Access {
    pub fn has_secret(&self) -> bool {
        self.has_login() || self.password.is_some() || !self.headers.is_empty()
    }

    pub fn has_login(&self) -> bool {
        self.token.is_some()
            || self.token_file.is_some()
            || self.username.is_some()
            || self.aws_region.is_some()
            || self.google
    }
}

enum Signer {
    None,
    /// Read for each request, since projected tokens rotate.
    TokenFile(PathBuf),
    Aws(reqsign::aws::v4::DefaultSigner),
    Google(Arc<dyn gcp_auth::TokenProvider>),
}

pub struct Credentials {
    headers: HeaderMap,
    signer: Signer,
}

impl Credentials {
    pub async fn new(access: &Access, url: Option<&Url>) -> Result<Self> {
        let decode = |text: &str| {
            percent_encoding::percent_decode_str(text)
                .decode_utf8_lossy()
                .into_owned()
        };
        let in_url = url.filter(|url| !url.username().is_empty() || url.password().is_some());
        let username = access
            .username
            .clone()
            .or(in_url.map(|url| decode(url.username())));
        let password = access
            .password
            .clone()
            .or(in_url.and_then(Url::password).map(decode));
        ensure!(
            username.is_some() || password.is_none(),
            "a password needs a user: pass --username"
        );
        let ways = [
            access.token.is_some() || access.token_file.is_some(),
            username.is_some(),
            access.aws_region.is_some(),
            access.google,
        ];
        ensure!(
            ways.iter().filter(|given| **given).count() <= 1,
            "give only one of a token, a user name, --aws-region and --google-auth"
        );

        let mut credentials = Self {
            headers: HeaderMap::new(),
            signer: Signer::None,
        };
        password.iter().for_each(|password| conceal(password));
        if let Some(url) = url {
            url.query_pairs().for_each(|(_, value)| conceal(&value));
            // With no password, the user's name is the token.
            if password.is_none() {
                conceal(&decode(url.username()));
            }
        }
        for header in &access.headers {
            let (name, value) = header
                .split_once(':')
                .context("a header has no colon: write it like 'X-Api-Key: value'")?;
            let name = name
                .trim()
                .parse()
                .ok()
                .context("a header's name is not valid: write it like 'X-Api-Key: value'")?;
            credentials.add(name, value.trim())?;
        }
        if let Some(tenant) = &access.tenant {
            for name in ["x-scope-orgid", "thanos-tenant"] {
                credentials.headers.insert(name, sensitive(tenant)?);
            }
        }
        if let Some(username) = username {
            let pair = format!("{username}:{}", password.unwrap_or_default());
            credentials.add(
                AUTHORIZATION,
                &format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(pair)),
            )?;
        } else if let Some(token) = &access.token {
            credentials.add(AUTHORIZATION, &bearer(token))?;
        } else if let Some(path) = access.token_file.as_ref().filter(|path| !path.is_file()) {
            // A pipe can be read only once.
            credentials.add(AUTHORIZATION, &bearer(&crate::files::read_text(path)?))?;
        } else if let Some(path) = &access.token_file {
            credentials.signer = Signer::TokenFile(path.clone());
        } else if let Some(region) = &access.aws_region {
            credentials.signer = Signer::Aws(reqsign::aws::v4::default_signer(
                reqsign::default_context(),
                "aps",
                region,
            ));
        } else if access.google {
            let Ok(provider) = gcp_auth::provider().await else {
                bail!(
                    "found no Google credentials: set GOOGLE_APPLICATION_CREDENTIALS, or run gcloud auth application-default login"
                );
            };
            credentials.signer = Signer::Google(provider);
        }
        Ok(credentials)
    }

    fn add(&mut self, name: HeaderName, value: &str) -> Result<()> {
        conceal_header(name.as_str(), value);
        self.headers.append(name, sensitive(value)?);
        Ok(())
    }

    pub async fn sign(&self, request: &mut http::request::Parts, body: &[u8]) -> Result<()> {
        request.headers.extend(self.headers.clone());
        let token = match &self.signer {
            Signer::None => return Ok(()),
            Signer::TokenFile(path) => crate::files::read_text(path)?,
            Signer::Google(provider) => {
                let token = provider.token(&[GOOGLE_SCOPE]).await;
                token
                    .ok()
                    .context(
                        "Google refused a token for these credentials: check the key and its monitoring.read scope",
                    )?
                    .as_str()
                    .to_owned()
            }
            Signer::Aws(signer) => {
                request.headers.insert(
                    "x-amz-content-sha256",
                    hex::encode(Sha256::digest(body)).parse()?,
                );
                let advice = "cannot sign for AWS: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
                signer
                    .sign(request, None)
                    .await
                    .map_err(|cause| anyhow!("{advice} ({})", cause.kind()))?;
                // The signature is new for each request, and opens no other.
                let session = request.headers.get("x-amz-security-token");
                conceal(
                    session
                        .and_then(|token| token.to_str().ok())
                        .unwrap_or_default(),
                );
                return Ok(());
            }
        };
        conceal_header("authorization", &token);
        request
            .headers
            .insert(AUTHORIZATION, sensitive(&bearer(&token))?);
        Ok(())
    }
}

/// Each part of a header's value that a server could echo alone, such as one cookie of several.
pub fn conceal_header(name: &str, value: &str) {
    if PLAIN_HEADERS.contains(&name.trim().to_lowercase().as_str()) {
        return;
    }
    for part in value.split([' ', '\t', ';', ',']) {
        if !SCHEMES.contains(&part.to_lowercase().as_str()) {
            conceal(part);
            conceal(
                part.split_once('=')
                    .map_or_default(|(_, value)| value.trim_matches('"')),
            );
        }
    }
}

fn bearer(token: &str) -> String {
    let token = token.trim();
    format!("Bearer {}", token.trim_prefix("Bearer "))
}

fn sensitive(value: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok().context(
        "a token or header has a line break or control character inside it: remove that",
    )?;
    value.set_sensitive(true);
    Ok(value)
}
