//! The audit: which policies assume one phase, whom they hurt, and how to rewrite them.

pub mod finding;
pub mod headroom;
mod policies;
pub mod rewrite;
mod workloads;

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use self::finding::{AuditFinding, Pointer};
use self::headroom::Headroom;
use self::rewrite::Fix;
use crate::manifest::helm::{self, Mapping};
use crate::manifest::kustomize;
use crate::manifest::object::{self, Object};
use crate::manifest::patch::{self, Problem};
use crate::manifest::workspace::{self, Edit, Workspace};
use crate::model::advice::{Advice, SCHEMA};
use crate::model::finding::{FindingId, Severity};
use crate::model::policy::Demands;
use crate::model::profile::NamespaceProfile;
use crate::model::resources::Resources;
use crate::model::settings::Settings;
use crate::policy::inventory::{Content, Inventory, Listing, Source};
use crate::sizing;

#[derive(Serialize, JsonSchema)]
pub struct Audit {
    pub schema: u32,
    pub findings: Vec<AuditFinding>,
    /// Everything that was found to bear on resources.
    pub policies: Vec<Listed>,
    /// Tightest first.
    pub headroom: Vec<Headroom>,
    /// In the order in which to apply them.
    pub fixes: Vec<Fix>,
    /// Advice that differs once the policies are fixed.
    pub advice_once_fixed: Vec<Unlocked>,
    /// Files that could not be read.
    pub problems: Vec<Problem>,
    pub diff: String,
    /// The diff is in the files.
    pub written: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Listed {
    pub object: String,
    pub file: Option<String>,
    pub line: Option<usize>,
    pub enforced: bool,
    /// For an admission rule that was understood.
    pub demands: Option<Demands>,
}

#[derive(Serialize, JsonSchema)]
pub struct Unlocked {
    /// `namespace/workload/container`.
    pub container: String,
    pub now: Resources,
    pub once_fixed: Resources,
}

/// What there is to audit besides the files.
pub struct Scope<'a> {
    pub listing: &'a Listing,
    pub profiles: Vec<NamespaceProfile>,
    /// Empty for all.
    pub namespaces: &'a [String],
    pub settings: &'a Settings,
    pub helm: &'a [Mapping],
}

/// The result, and the edits of its diff, which are not written yet.
pub fn examine(workspace: &mut Workspace, mut scope: Scope) -> (Audit, Vec<Edit>) {
    let mut objects = kustomize::objects(workspace);
    let in_files = objects.len();
    let releases = helm::releases(workspace, &mut objects, scope.helm);
    let mut sources = object::sources(workspace, &objects[..in_files]);
    sources.extend(scope.listing.objects.iter().map(Source::live));
    let mut inventory = scope.inventory(&sources, in_files);

    let once_fixed = scope.advise(&rewrite::fixed(&inventory));
    let advised = scope.advise(&inventory);
    let headroom = headroom::rows(&inventory, &sources, in_files, &advised);
    let mut findings = policies::findings(&inventory, &advised);
    findings.extend(headroom::findings(&headroom));
    findings.extend(workloads::probes(&sources, in_files, &advised));
    let profiles: HashMap<_, _> = scope
        .profiles
        .iter()
        .flat_map(NamespaceProfile::containers)
        .collect();
    findings.extend(
        advised
            .iter()
            .filter_map(|advice| workloads::crowding(advice, &profiles[&advice.key()].starts)),
    );
    findings.extend(workloads::helm_defaults(workspace, &objects, &releases));
    findings.extend(
        scope
            .listing
            .forbidden
            .iter()
            .map(|resource| forbidden(resource)),
    );
    for finding in &mut findings {
        (finding.file, finding.line) = locate(workspace, &objects, finding.origin.as_ref());
    }
    findings.sort_by_key(|finding| {
        (
            std::cmp::Reverse(finding.severity),
            finding.hurts.is_empty(),
        )
    });

    let policies = listed(workspace, &objects, &inventory);
    let problems: Vec<Problem> = patch::problems(workspace)
        .map(|(_, problem)| problem)
        .collect();
    // A file that cannot be read may hold a rule that demands a CPU limit.
    inventory.incomplete |= !problems.is_empty();
    let (fixes, edits) = rewrite::plan(workspace, &mut objects, &inventory);
    let audit = Audit {
        schema: SCHEMA,
        findings,
        policies,
        headroom,
        fixes,
        advice_once_fixed: unlocked(&advised, &once_fixed),
        problems,
        diff: workspace::diff(&edits),
        written: false,
    };
    (audit, edits)
}

impl Scope<'_> {
    fn inventory(&self, sources: &[Source], in_files: usize) -> Inventory {
        let mut inventory = Inventory::of(&sources[..in_files], &sources[in_files..], true);
        inventory.add(self.listing.inventory());
        for NamespaceProfile { namespace, .. } in &self.profiles {
            inventory.add(Inventory::from_metrics(&namespace.name, &namespace.policy));
        }
        inventory.entries.retain(|entry| {
            self.namespaces.is_empty()
                || self
                    .namespaces
                    .iter()
                    .any(|namespace| entry.reaches(namespace))
        });
        inventory
    }

    /// Under the inventory's policies, in place of those from metrics.
    fn advise(&mut self, inventory: &Inventory) -> Vec<Advice> {
        let mut advised = Vec::new();
        for profile in &mut self.profiles {
            profile.namespace.policy = inventory.policy(&profile.namespace.name);
            advised.extend(sizing::advise(profile, self.settings));
        }
        advised
    }
}

fn forbidden(resource: &str) -> AuditFinding {
    AuditFinding::new(
        FindingId::PermissionMissing,
        Severity::Critical,
        resource.to_owned(),
        format!("RBAC forbids the verb list on {resource}, so those were not audited."),
        format!("Grant list on {resource}."),
    )
}

/// The file and line.
fn locate(
    workspace: &Workspace,
    objects: &[Object],
    origin: Option<&(usize, Pointer)>,
) -> (Option<String>, Option<usize>) {
    let location =
        origin.map(|(object, pointer)| finding::locate(workspace, &objects[*object], pointer));
    location.map(|at| (at.file, at.line)).unzip()
}

fn listed(workspace: &Workspace, objects: &[Object], inventory: &Inventory) -> Vec<Listed> {
    let entries = inventory.entries.iter().map(|entry| {
        let origin = entry
            .origin
            .map(|origin| (origin, Pointer::dotted(&entry.path)));
        let (file, line) = locate(workspace, objects, origin.as_ref());
        Listed {
            object: entry.object(),
            file,
            line,
            enforced: entry.enforced,
            demands: match &entry.content {
                Content::Rule(demands) => Some(demands.clone()),
                _ => None,
            },
        }
    });
    entries.collect()
}

fn unlocked(advised: &[Advice], once_fixed: &[Advice]) -> Vec<Unlocked> {
    let fixed: HashMap<_, _> = once_fixed
        .iter()
        .map(|advice| (advice.key(), advice.recommended))
        .collect();
    let row = |advice: &Advice| {
        let (now, once_fixed) = (advice.recommended?, fixed[&advice.key()]?);
        (now != once_fixed).then(|| Unlocked {
            container: advice.path(),
            now,
            once_fixed,
        })
    };
    advised.iter().filter_map(row).collect()
}
