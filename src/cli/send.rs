//! Posting digests to webhooks. Their URLs are credentials, so they come from the environment and are never printed.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use url::Url;

use super::{Usage, print};
use crate::console::{conceal, printable, say, warn};
use crate::model::node::label_key;
use crate::report::digest::Service;
use crate::source::prometheus::{Network, http_client, retry_after};
use crate::weekly::Report;

const VARIABLE: &str = "BOOTFIT_WEBHOOK";
const ATTEMPTS: u32 = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct SendArgs {
    /// Post the digest to $BOOTFIT_WEBHOOK, and each team's to $BOOTFIT_WEBHOOK_<TEAM>
    #[arg(long, env = "BOOTFIT_SEND")]
    send: bool,
    /// Print the messages in place of the report, and post nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The messages' format [default: by the webhook's host]
    #[arg(
        long,
        env = "BOOTFIT_MESSAGE_FORMAT",
        value_name = "SERVICE",
        ignore_case = true
    )]
    message_format: Option<Service>,
}

/// By the name of their variable.
pub struct Webhooks(Vec<(String, Url)>);

fn variable(team: Option<&str>) -> String {
    team.map_or(VARIABLE.to_owned(), |team| {
        format!("{VARIABLE}_{}", label_key(team).to_uppercase())
    })
}

fn service_of(url: &Url) -> Service {
    let host = url.host_str().unwrap_or_default();
    let microsoft = [
        ".webhook.office.com",
        ".logic.azure.com",
        ".api.powerplatform.com",
    ];
    match host {
        "hooks.slack.com" | "hooks.slack-gov.com" => Service::Slack,
        _ if microsoft.iter().any(|domain| host.ends_with(domain)) => Service::Teams,
        _ => Service::Json,
    }
}

impl SendArgs {
    /// Called before anything is read, so that a mistake shows at once.
    pub fn webhooks(&self) -> Result<Webhooks> {
        let mut found = Vec::new();
        for (name, value) in std::env::vars_os().filter(|_| self.send || self.dry_run) {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            if (name == VARIABLE || name.starts_with(&format!("{VARIABLE}_")))
                && !value.trim().is_empty()
            {
                conceal(&value);
                let url = Url::parse(value.trim())
                    .ok()
                    .filter(|url| ["http", "https"].contains(&url.scheme()));
                let url = url.ok_or_else(|| {
                    Usage(format!(
                        "{name} is not a URL: set it to the webhook's whole address"
                    ))
                })?;
                let parts = url
                    .path()
                    .split('/')
                    .map(str::to_owned)
                    .chain(url.query_pairs().map(|pair| pair.1.into_owned()));
                // Shorter parts are words such as `services`.
                parts
                    .filter(|part| part.len() > 8)
                    .for_each(|part| conceal(&part));
                found.push((name.into_owned(), url));
            }
        }
        if self.send && !self.dry_run && found.is_empty() {
            return Err(Usage(format!(
                "--send has no webhook: set {VARIABLE}, or {VARIABLE}_<TEAM> for a team"
            ))
            .into());
        }
        Ok(Webhooks(found))
    }

    /// False if some could not be posted. `reports` are the fleet's and each team's.
    pub fn deliver(
        &self,
        webhooks: &Webhooks,
        reports: &[(Option<&str>, &Report)],
    ) -> Result<bool> {
        for (name, _) in webhooks
            .0
            .iter()
            .filter(|own| reports.iter().all(|(team, _)| variable(*team) != own.0))
        {
            warn(&format!(
                "{name} names no team of this report, and gets nothing"
            ));
        }
        let mut all_arrived = true;
        for (team, report) in reports {
            let name = variable(*team);
            let url = webhooks
                .0
                .iter()
                .find(|own| own.0 == name)
                .map(|own| &own.1);
            let message = || {
                report.message(
                    *team,
                    self.message_format
                        .or(url.map(service_of))
                        .unwrap_or(Service::Json),
                )
            };
            if self.dry_run && (url.is_some() || webhooks.0.is_empty()) {
                say(&format!("for {name}:"));
                print(&(serde_json::to_string_pretty(&message())? + "\n"))?;
            } else if let Some(url) = url {
                let outcome = crate::source::runtime()?.block_on(post(url, message().to_string()));
                all_arrived &= outcome.is_ok();
                say(&outcome.map_or_else(
                    |error| format!("error: cannot post to {name}: {error:#}"),
                    |()| format!("posted to {name}"),
                ));
            }
        }
        Ok(all_arrived)
    }
}

/// A request that timed out may have arrived, and is not sent again.
async fn post(url: &Url, body: String) -> Result<()> {
    let (client, mut attempt) = (http_client(&Network::default())?, 0);
    loop {
        attempt += 1;
        let request = client
            .post(url.clone())
            .header("content-type", "application/json")
            .timeout(TIMEOUT);
        let (problem, pause) = match request.body(body.clone()).send().await {
            Err(error) if error.is_connect() => (anyhow!(error.without_url()), None),
            Err(error) => bail!(error.without_url()),
            Ok(mut reply) => {
                let status = reply.status();
                let pause = reply
                    .headers()
                    .get("retry-after")
                    .and_then(|value| retry_after(value.to_str().ok()?));
                let start = reply.chunk().await.ok().flatten().unwrap_or_default();
                let text = crate::console::without_secrets(&String::from_utf8_lossy(&start));
                // Teams' connectors pass a rate limit on in the text of a 200.
                let is_limited = status == 429 || text.contains("HTTP error 429");
                let problem = anyhow!(
                    "it answered {status}: {}",
                    printable(&String::from_iter(text.trim().chars().take(200)))
                );
                if !is_limited && !status.is_server_error() {
                    return if status.is_success() {
                        Ok(())
                    } else {
                        Err(problem.context("check the webhook, and --message-format"))
                    };
                }
                (problem, pause)
            }
        };
        let pause = pause.unwrap_or(Duration::from_millis(250 << attempt));
        if attempt == ATTEMPTS || pause > LONGEST_PAUSE {
            return Err(problem.context("try again later"));
        }
        tokio::time::sleep(pause).await;
    }
}
