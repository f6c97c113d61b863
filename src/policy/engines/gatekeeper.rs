//! The constraints of Gatekeeper's library, read from their parameters. Other Rego is not evaluated.

use anyhow::Result;

use super::probe::KINDS;
use super::{Context, Judged, Reach, is_about_resources, names};
use crate::model::json::{amount, list, word};
use crate::model::policy::Demands;
use crate::model::resources::{Field, Resource};
use crate::policy::inventory::Source;

/// Those of the library whose limits and requests are not of CPU or memory.
const UNRELATED: [&str; 3] = [
    "K8sReplicaLimits",
    "K8sContainerEphemeralStorageLimit",
    "K8sHorizontalPodAutoscaler",
];

pub fn judge(source: &Source, context: &Context) -> Option<Judged> {
    let (spec, matching) = (&source.value["spec"], &source.value["spec"]["match"]);
    let kinds: Vec<String> = list(&matching["kinds"])
        .iter()
        .flat_map(|group| names(&group["kinds"]))
        .collect();
    (kinds.is_empty()
        || kinds
            .iter()
            .any(|kind| kind == "*" || KINDS.iter().any(|known| known.0 == kind)))
    .then_some(())?;
    let demands = match library(source) {
        Ok(Some(demands)) => Ok(demands),
        Err(error) => Err(format!("{error:#}")),
        Ok(None) if UNRELATED.contains(&source.kind()) => return None,
        Ok(None) => {
            let template = context
                .of_kind("ConstraintTemplate")
                .iter()
                .find(|template| {
                    template.value["spec"]["crd"]["spec"]["names"]["kind"] == source.kind()
                });
            let own_words = format!("{}{}", source.kind(), spec["parameters"]).to_lowercase();
            let is_suspect = || {
                ["limit", "request", "resources", "cpu", "memory"]
                    .iter()
                    .any(|part| own_words.contains(part))
            };
            template
                .map_or_else(is_suspect, |template| {
                    is_about_resources(&template.value["spec"]["targets"])
                })
                .then_some(())?;
            Err(
                "its template is not one of Gatekeeper's library, and Rego is not evaluated"
                    .to_owned(),
            )
        }
    };
    let denies_when_scoped = || {
        list(&spec["scopedEnforcementActions"])
            .iter()
            .any(|scoped| scoped["action"] == "deny")
    };
    Some(Judged {
        path: "spec.parameters".to_owned(),
        reach: Reach {
            only: names(&matching["namespaces"]),
            except: names(&matching["excludedNamespaces"]),
        }
        .select(&matching["namespaceSelector"], context),
        enforced: matches!(word(&spec["enforcementAction"]), "" | "deny") || denies_when_scoped(),
        demands,
    })
}

fn library(source: &Source) -> Result<Option<Demands>> {
    let parameters = &source.value["spec"]["parameters"];
    let mut demands = Demands::default();
    for resource in Resource::ALL {
        let (request, limit, name) = (resource.request(), resource.limit(), resource.name());
        match source.kind() {
            "K8sContainerLimits"
                if resource == Resource::Cpu && amount(&parameters[name])? == Some(-1.0) => {}
            kind @ ("K8sContainerLimits" | "K8sContainerRequests") => {
                let field = if kind == "K8sContainerLimits" {
                    limit
                } else {
                    request
                };
                demands.required.push(field);
                demands.max[field] = amount(&parameters[name])?;
            }
            "K8sContainerRatios" => {
                demands.required.extend([request, limit]);
                let own = if resource == Resource::Cpu {
                    amount(&parameters["cpuRatio"])?
                } else {
                    None
                };
                *demands.max_ratio_mut(resource) = own.or(amount(&parameters["ratio"])?);
            }
            "K8sRequiredResources" => {
                demands
                    .required
                    .extend([request, limit].into_iter().filter(|field: &Field| {
                        names(&parameters[field.section()])
                            .iter()
                            .any(|listed| listed == name)
                    }))
            }
            _ => return Ok(None),
        }
    }
    demands.required.sort();
    Ok(Some(demands))
}
