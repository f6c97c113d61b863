//! Shrinks opted-in pods once their startup is over: a thin loop around [`decide::decide`].

pub mod decide;
mod endpoint;
pub mod pod;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Config, Error};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::{Controller, watcher};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use self::decide::{Resize, decide};
use self::endpoint::Counters;
use self::pod::Pod;
use crate::model::resources::Field;
use crate::model::schedule::LABEL;
use crate::source::cluster::{Kubeconfig, explain};

const CONCURRENCY: u16 = 32;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const AFTER_AN_ERROR: Duration = Duration::from_secs(2);
/// A quota may have room again by then.
const AFTER_A_REFUSAL: f64 = 10.0;
/// Notes are remembered only to avoid repeating them.
const MAX_REMEMBERED: usize = 10_000;

pub struct Options {
    pub kubeconfig: Kubeconfig,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub dry_run: bool,
    pub listen: Option<SocketAddr>,
}

struct Context {
    client: kube::Client,
    recorder: Recorder,
    counters: Arc<Counters>,
    dry_run: bool,
    /// The last warning or dry-run line for each pod, by UID.
    said: Mutex<HashMap<String, String>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Failed(anyhow::Error);

/// Runs until SIGTERM or Ctrl-C.
pub fn run(options: Options) -> Result<()> {
    crate::source::runtime()?.block_on(async {
        let client = options.kubeconfig.client().await?;
        let scopes: Vec<Option<&str>> = if options.namespaces.is_empty() {
            vec![None]
        } else {
            options
                .namespaces
                .iter()
                .map(|name| Some(name.as_str()))
                .collect()
        };
        check_cluster(&client, &scopes, options.dry_run).await?;

        let watch = watcher::Config::default().labels(&format!("{LABEL}=true"));
        let api = |scope: &Option<&str>| {
            scope.map_or_else(
                || Api::all(client.clone()),
                |namespace| Api::namespaced(client.clone(), namespace),
            )
        };
        let controllers: Vec<Controller<Pod>> = scopes
            .iter()
            .map(|scope| {
                Controller::new(api(scope), watch.clone())
                    .with_config(Config::default().concurrency(CONCURRENCY))
                    .shutdown_on_signal()
            })
            .collect();
        let counters = Arc::new(Counters::default());
        if let Some(address) = options.listen {
            let listener = tokio::net::TcpListener::bind(address)
                .await
                .with_context(|| {
                    format!("cannot listen on {address}: give --listen another port")
                })?;
            tokio::spawn(endpoint::serve(
                listener,
                counters.clone(),
                controllers.iter().map(Controller::store).collect(),
            ));
        }
        let recorder = Recorder::new(client.clone(), "bootfit-controller".into());
        let context = Arc::new(Context {
            client,
            recorder,
            counters,
            dry_run: options.dry_run,
            said: Mutex::default(),
        });
        crate::console::say(&format!(
            "watching pods labelled {LABEL}=true{}",
            if options.dry_run {
                " (dry run: nothing is written)"
            } else {
                ""
            }
        ));

        let results = controllers.into_iter().map(|controller| {
            controller
                .run(
                    reconcile,
                    |_, _, _| Action::requeue(AFTER_AN_ERROR),
                    context.clone(),
                )
                .boxed()
        });
        let mut results = futures::stream::select_all(results);
        while let Some(result) = results.next().await {
            let cause = match result {
                Err(Error::ReconcilerFailed(cause, pod)) => format!("{}: {cause}", pod.name),
                Err(Error::QueueError(_)) => "the watch on pods was lost".to_owned(),
                _ => continue,
            };
            context.counters.errors.fetch_add(1, Relaxed);
            crate::console::warn(&format!("{cause}; trying again"));
        }
        crate::console::say("stopped");
        Ok(())
    })
}

async fn in_time<T>(call: impl Future<Output = kube::Result<T>>) -> Result<kube::Result<T>> {
    tokio::time::timeout(CALL_TIMEOUT, call)
        .await
        .context("the API server did not answer in time")
}

async fn check_cluster(
    client: &kube::Client,
    scopes: &[Option<&str>],
    dry_run: bool,
) -> Result<()> {
    let core = in_time(client.list_core_api_resources("v1"))
        .await?
        .map_err(|error| explain(&error))?;
    ensure!(
        core.resources
            .iter()
            .any(|resource| resource.name == "pods/resize"),
        "this cluster has no pods/resize: in-place resize needs Kubernetes 1.33 or later"
    );
    for (scope, (verb, subresource)) in scopes.iter().flat_map(|scope| {
        [("list", ""), ("watch", ""), ("patch", "resize")].map(|need| (scope, need))
    }) {
        let attributes = json!({"verb": verb, "resource": "pods", "subresource": subresource, "namespace": scope});
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
        let request = http::Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .header("content-type", "application/json")
            .body(review.to_string().into_bytes())?;
        let answer: Value = in_time(client.request(request))
            .await?
            .map_err(|error| explain(&error))?;
        let (resource, place) = (
            if subresource.is_empty() {
                "pods"
            } else {
                "pods/resize"
            },
            scope.unwrap_or("all namespaces"),
        );
        ensure!(
            answer["status"]["allowed"] == true || (dry_run && verb == "patch"),
            "RBAC forbids {verb} on {resource} in {place}: apply deploy/controller.yaml, or narrow the scope with -n"
        );
    }
    Ok(())
}

async fn reconcile(pod: Arc<Pod>, context: Arc<Context>) -> Result<Action, Failed> {
    let mut decision = decide(&pod, chrono::Utc::now().timestamp_millis() as f64 / 1000.0);
    let text = decision
        .resizes
        .iter()
        .map(describe)
        .collect::<Vec<_>>()
        .join("; ");
    let grows = decision.resizes.iter().any(|resize| resize.grows);
    if !decision.resizes.is_empty() && context.dry_run {
        context.once(&pod, &format!("would resize {text}"));
    } else if !decision.resizes.is_empty() {
        let (api, patch) = (
            Api::<Pod>::namespaced(context.client.clone(), &pod.namespace().unwrap_or_default()),
            Patch::Strategic(decision.patch(&pod)),
        );
        let counters = &context.counters;
        match in_time(api.patch_subresource(
            "resize",
            &pod.name_any(),
            &PatchParams::default(),
            &patch,
        ))
        .await
        .map_err(Failed)?
        {
            Ok(_) => {
                (if grows {
                    &counters.grown
                } else {
                    &counters.shrunk
                })
                .fetch_add(1, Relaxed);
                log(&pod, &text);
                context
                    .publish(
                        &pod,
                        EventType::Normal,
                        if grows { "Grown" } else { "Shrunk" },
                        text,
                    )
                    .await;
            }
            // Someone else changed the pod, perhaps another copy of this controller. The watch brings the new one.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {
                counters.conflicts.fetch_add(1, Relaxed);
                return Ok(Action::requeue(AFTER_AN_ERROR));
            }
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {
                counters.refusals.fetch_add(1, Relaxed);
                decision.warning = Some(("ResizeRefused", status.message.clone()));
                decision.look_again = Some(
                    decision
                        .look_again
                        .map_or(AFTER_A_REFUSAL, |sooner| sooner.min(AFTER_A_REFUSAL)),
                );
            }
            Err(error) => return Err(Failed(explain(&error))),
        }
    }
    if decision.warning.is_none() && (decision.resizes.is_empty() || !context.dry_run) {
        context
            .said
            .lock()
            .expect("no holder panics")
            .remove(&pod.uid().unwrap_or_default());
    }
    if let Some((reason, text)) = decision
        .warning
        .filter(|(_, text)| context.once(&pod, text) && !context.dry_run)
    {
        context
            .publish(&pod, EventType::Warning, reason, text)
            .await;
    }
    Ok(decision
        .look_again
        .map_or_else(Action::await_change, |seconds| {
            Action::requeue(Duration::from_secs_f64(seconds.min(3600.0)))
        }))
}

fn describe(resize: &Resize) -> String {
    let changed = Field::ALL
        .into_iter()
        .filter(|field| resize.from[*field] != resize.to[*field]);
    let changes: Vec<String> = changed
        .map(|field| {
            format!(
                "{} {} to {}",
                field.title(),
                field.readable(resize.from[field]),
                field.readable(resize.to[field])
            )
        })
        .collect();
    format!("{}: {}", resize.container, changes.join(", "))
}

fn log(pod: &Pod, text: &str) {
    crate::console::say(&format!(
        "{}/{}: {}",
        pod.namespace().unwrap_or_default(),
        pod.name_any(),
        text
    ));
}

impl Context {
    /// Logs the text unless it was the last thing said of this pod, and tells whether it did.
    fn once(&self, pod: &Pod, text: &str) -> bool {
        let mut said = self.said.lock().expect("no holder panics");
        if said.len() > MAX_REMEMBERED {
            said.clear();
        }
        let is_new = said
            .insert(pod.uid().unwrap_or_default(), text.to_owned())
            .is_none_or(|last| last != text);
        if is_new {
            log(pod, text);
        }
        is_new
    }

    /// An Event that cannot be written is counted, and holds nothing up.
    async fn publish(&self, pod: &Pod, type_: EventType, reason: &str, text: String) {
        let event = Event {
            type_,
            reason: reason.to_owned(),
            note: Some(text.chars().take(900).collect()),
            action: "Resize".to_owned(),
            secondary: None,
        };
        if !in_time(self.recorder.publish(&event, &pod.object_ref(&())))
            .await
            .is_ok_and(|written| written.is_ok())
        {
            self.counters.errors.fetch_add(1, Relaxed);
        }
    }
}
