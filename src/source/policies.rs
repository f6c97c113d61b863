//! Reading a cluster's policies, and only reading.

use crate::policy::inventory::Listing;
use anyhow::{Context, Result};
use serde_json::Value;

use super::cluster::Kubeconfig;
use crate::model::json::{list, word};

const ADMISSION: &str = "admissionregistration.k8s.io";
/// Groups whose objects can bear on resources, with the kinds wanted from each; empty for all.
const GROUPS: [(&str, &[&str]); 6] = [
    (
        ADMISSION,
        &[
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "MutatingAdmissionPolicy",
        ],
    ),
    ("kyverno.io", &["ClusterPolicy", "Policy"]),
    (
        "policies.kyverno.io",
        &[
            "ValidatingPolicy",
            "NamespacedValidatingPolicy",
            "MutatingPolicy",
        ],
    ),
    ("constraints.gatekeeper.sh", &[]),
    ("templates.gatekeeper.sh", &["ConstraintTemplate"]),
    ("mutations.gatekeeper.sh", &["Assign"]),
];

struct Reader<'a> {
    client: kube::Client,
    namespaces: &'a [String],
    listing: Listing,
}

pub const WORKLOADS: (&str, &[&str]) = ("apps", &["Deployment", "StatefulSet", "DaemonSet"]);
const AUTOSCALERS: (&str, &[&str]) = ("autoscaling.k8s.io", &["VerticalPodAutoscaler"]);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Extent {
    Policies,
    AndWorkloads,
    /// Policies, workloads and VerticalPodAutoscalers.
    AndAutoscalers,
}

pub fn read(kubeconfig: &Kubeconfig, namespaces: &[String], extent: Extent) -> Result<Listing> {
    super::runtime()?.block_on(async {
        let mut reader = Reader {
            client: kubeconfig.client().await?,
            namespaces,
            listing: Listing::default(),
        };
        reader
            .kinds("v1", &["ResourceQuota", "LimitRange", "Namespace"], None)
            .await?;
        let groups = reader.get("/apis").await?.unwrap_or_default();
        let more = [
            (Extent::AndWorkloads, WORKLOADS),
            (Extent::AndAutoscalers, AUTOSCALERS),
        ];
        for (name, kinds) in GROUPS.into_iter().chain(
            more.into_iter()
                .filter(|own| own.0 <= extent)
                .map(|own| own.1),
        ) {
            let mut seen: Vec<String> = Vec::new();
            // Each kind once, in the newest version that serves it.
            for version in list(&groups["groups"])
                .iter()
                .filter(|group| group["name"] == name)
                .flat_map(|group| list(&group["versions"]))
            {
                let before = seen.clone();
                seen.extend(
                    reader
                        .some_kinds(
                            word(&version["groupVersion"]),
                            |kind| {
                                (kinds.is_empty() || kinds.contains(&kind))
                                    && !before.iter().any(|done| done == kind)
                            },
                            None,
                        )
                        .await?,
                );
            }
        }
        reader.parameters().await?;
        Ok(reader.listing)
    })
}

impl Reader<'_> {
    /// `None` when it is forbidden.
    async fn get(&self, path: &str) -> Result<Option<Value>> {
        let request = self
            .client
            .request(http::Request::get(path).body(Vec::new())?);
        match tokio::time::timeout(std::time::Duration::from_secs(60), request)
            .await
            .context("the API server did not answer within 60 s: check it with kubectl version")?
        {
            Ok(value) => Ok(Some(value)),
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Some(Value::Null)),
            Err(error) => {
                Err(super::cluster::explain(&error)).context("cannot read the cluster's policies")
            }
        }
    }

    async fn kinds(&mut self, version: &str, kinds: &[&str], name: Option<&str>) -> Result<()> {
        self.some_kinds(version, |kind| kinds.contains(&kind), name)
            .await
            .map(drop)
    }

    /// Lists the wanted kinds of a group version, and gives the ones that it has.
    async fn some_kinds(
        &mut self,
        version: &str,
        is_wanted: impl Fn(&str) -> bool,
        name: Option<&str>,
    ) -> Result<Vec<String>> {
        let base = if version == "v1" {
            "/api/v1".to_owned()
        } else {
            format!("/apis/{version}")
        };
        let discovered = self.get(&base).await?.unwrap_or_default();
        let mut found = Vec::new();
        for resource in list(&discovered["resources"]).iter().filter(|resource| {
            is_wanted(word(&resource["kind"])) && !word(&resource["name"]).contains('/')
        }) {
            let (plural, kind) = (word(&resource["name"]), word(&resource["kind"]));
            let scoped = self
                .namespaces
                .iter()
                .filter(|_| resource["namespaced"] == true && name.is_none())
                .map(|namespace| format!("{base}/namespaces/{}/{plural}", encoded(namespace)));
            let mut paths: Vec<String> = scoped.collect();
            paths.resize(paths.len().max(1), format!("{base}/{plural}"));
            for path in paths {
                // Without Namespaces, a rule that selects them by label is only taken to cover more.
                if !self.list(&path, version, kind, name).await? && kind != "Namespace" {
                    self.listing.forbidden.push(
                        version
                            .split_once('/')
                            .map_or(plural.to_owned(), |(group, _)| format!("{plural}.{group}")),
                    );
                }
            }
            found.push(kind.to_owned());
        }
        self.listing.forbidden.dedup();
        Ok(found)
    }

    /// False when it is forbidden.
    async fn list(
        &mut self,
        path: &str,
        version: &str,
        kind: &str,
        name: Option<&str>,
    ) -> Result<bool> {
        let selector =
            name.map_or_default(|name| format!("&fieldSelector=metadata.name%3D{}", encoded(name)));
        let mut next = String::new();
        loop {
            let Some(mut page) = self
                .get(&format!(
                    "{path}?limit=250&continue={}{selector}",
                    encoded(&next)
                ))
                .await?
            else {
                return Ok(false);
            };
            next = word(&page["metadata"]["continue"]).to_owned();
            for mut item in page
                .get_mut("items")
                .and_then(Value::as_array_mut)
                .map_or_default(std::mem::take)
            {
                (
                    item["apiVersion"],
                    item["kind"],
                    item["metadata"]["managedFields"],
                ) = (version.into(), kind.into(), Value::Null);
                self.listing.objects.push(item);
            }
            if next.is_empty() {
                return Ok(true);
            }
        }
    }

    /// The parameters of those ValidatingAdmissionPolicies that could be about resources. Secrets are never read.
    async fn parameters(&mut self) -> Result<()> {
        let of_kind = |kind: &'static str| {
            self.listing
                .objects
                .iter()
                .filter(move |object| object["kind"] == kind)
        };
        let mut wanted = indexmap::IndexSet::new();
        for policy in of_kind("ValidatingAdmissionPolicy")
            .filter(|policy| crate::policy::engines::is_about_resources(&policy["spec"]))
        {
            let kind = &policy["spec"]["paramKind"];
            for binding in of_kind("ValidatingAdmissionPolicyBinding").filter(|binding| {
                binding["spec"]["policyName"] == policy["metadata"]["name"]
                    && kind.is_object()
                    && kind["kind"] != "Secret"
            }) {
                wanted.insert((
                    word(&kind["apiVersion"]).to_owned(),
                    word(&kind["kind"]).to_owned(),
                    binding["spec"]["paramRef"]["name"]
                        .as_str()
                        .map(str::to_owned),
                ));
            }
        }
        for (version, kind, name) in wanted {
            self.kinds(&version, &[&kind], name.as_deref()).await?;
        }
        Ok(())
    }
}

fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
