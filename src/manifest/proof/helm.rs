//! The proof for one release.

use serde_json::Value;

use super::{Finding, Verdict, blame, everyone};
use crate::manifest::difference::{self, Difference, identity};
use crate::manifest::helm::{Helm, Input, Rendered};
use crate::manifest::path::Path;
use crate::manifest::transaction::Tree;
use crate::manifest::workspace::Place;

/// How often both sides are rendered again before a difference counts.
const REPEATS: usize = 2;

/// `changed` are the release's objects that `input` is meant to change.
pub fn prove(
    helm: &Helm,
    tree: &Tree,
    rendered: &Rendered,
    input: &Input,
    changed: &[usize],
) -> Finding {
    let release = &rendered.release;
    // A schema that refuses today's values too, as that of another version may, says nothing about the edit.
    let output = helm.render(release, input, true).or_else(|error| {
        match helm.render(release, &rendered.input, true) {
            Ok(_) => Err(error),
            Err(_) => helm.render(release, input, false),
        }
    });
    let after = output
        .map_err(|error| {
            everyone(
                changed,
                &format!("the edit was undone, since with it {error:#}"),
            )
        })?
        .objects;
    let document = |position| {
        tree.workspace
            .get(&Place::root(rendered.file, position))
            .clone()
    };
    let intended: Vec<Value> = (0..rendered.objects.len()).map(document).collect();
    let restarted = Vec::from_iter(
        changed
            .iter()
            .map(|index| identity(tree.workspace.get(&tree.object(*index).layers[0].place))),
    );
    // A checksum of the values exists to restart the pods, which the edit does anyway.
    let is_checksum = |own: &Difference| {
        let name = own.path.last_key().to_lowercase();
        own.path.parent().last_key() == "annotations"
            && (name.contains("checksum") || name.contains("hash"))
            && restarted.contains(&own.object)
    };
    let mut faults = difference::between(&intended, &after);
    faults.retain(|own| !is_checksum(own));
    // A chart may make up passwords, certificates and names each time, or walk a mapping in any order.
    for _ in 0..REPEATS {
        if faults.is_empty() {
            break;
        }
        let (Ok(before), Ok(after)) = (
            helm.render(release, &rendered.input, false),
            helm.render(release, input, false),
        ) else {
            break;
        };
        let (noise, again) = (
            difference::between(&rendered.objects, &before.objects),
            difference::between(&intended, &after.objects),
        );
        let is_among = |own: &Difference, others: &[Difference]| {
            let is_same_object = |other: &Difference| {
                other.object == own.object
                    || (own.path == Path::default() && other.object[0] == own.object[0])
            };
            others
                .iter()
                .any(|other| other.path == own.path && is_same_object(other))
        };
        faults.retain(|own| is_among(own, &again) && !is_among(own, &noise));
    }
    if !faults.is_empty() {
        let fault = |own: Difference| {
            let reason = format!(
                "the edit was undone, since helm renders {own} otherwise than intended: make it by hand"
            );
            (own, reason)
        };
        return Err(blame(
            tree,
            changed,
            &Vec::from_iter(faults.into_iter().map(fault)),
        ));
    }
    Ok(match rendered.stand_ins.first() {
        Some(stand_in) => Verdict::Unproven(stand_in.description.clone()),
        None if rendered.is_partial => {
            Verdict::Unproven("it was rendered without a subchart that is not at hand".to_owned())
        }
        None if release.has_hidden_values => {
            Verdict::Unproven("it was rendered without values that are not in the tree".to_owned())
        }
        None => Verdict::Proven("helm template, before and after"),
    })
}
