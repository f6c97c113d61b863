//! What a request carries to be let in. Nothing here is ever printed.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use sha2::{Digest, Sha256};
use url::Url;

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
    /// To blank out of anything that the server says back.
    secrets: Vec<String>,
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
            secrets: Vec::new(),
        };
        credentials.secrets.extend(password.clone());
        credentials.secrets.extend(
            url.iter()
                .flat_map(|url| url.query_pairs())
                .map(|(_, value)| value.into_owned()),
        );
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
        self.secrets
            .extend(value.split(' ').next_back().map(str::to_owned));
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
                return signer
                    .sign(request, None)
                    .await
                    .map_err(|cause| anyhow!("{advice} ({})", cause.kind()));
            }
        };
        request
            .headers
            .insert(AUTHORIZATION, sensitive(&bearer(&token))?);
        Ok(())
    }

    /// `text` without any secret of ours, nor any that `sent` carried.
    pub fn redact(&self, text: &str, sent: &HeaderMap) -> String {
        let signed = ["authorization", "x-amz-security-token"]
            .into_iter()
            .filter_map(|name| sent.get(name)?.to_str().ok());
        let secrets = signed
            .flat_map(|value| value.split(' ').next_back())
            .chain(self.secrets.iter().map(String::as_str));
        secrets
            .filter(|secret| secret.len() > 2)
            .fold(text.to_owned(), |text, secret| {
                text.replace(secret, "[hidden]")
            })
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
