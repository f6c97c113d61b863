//! One container's view.

use std::io::{Read, Write};

use anyhow::Result;
use base64::Engine;
use maud::{Markup, PreEscaped, html};

use super::parts::{blocks, charts, container_route, namespace_route};
use crate::model::advice::Advice;
use crate::model::finding::word;
use crate::model::profile::Start;
use crate::model::resources::Role;
use crate::report::explain;

const STARTS_LISTED: usize = 20;

pub struct Entry<'a> {
    pub advice: &'a Advice,
    /// Its markup in gzip, so that a page with thousands of them is small and quick to load.
    packed: Vec<u8>,
}

impl<'a> Entry<'a> {
    pub fn new(advice: &'a Advice, starts: &[Start], svgs: &[String]) -> Result<Self> {
        let role = explain::role(advice).map_or_default(|role| format!("{role} of a "));
        let markup = html! {
            h2 { (advice.path()) " " small { (role) (advice.kind) ", " (word(&advice.status)) } }
            (blocks(&explain::verdict(advice)))
            (charts(svgs, &format!("CPU, memory and throttling of {}", advice.path())))
            (blocks(&explain::arithmetic(advice)))
            (blocks(&explain::evidence(advice)))
            (blocks(&explain::starts(&starts[starts.len().saturating_sub(STARTS_LISTED)..])))
            @if starts.len() > STARTS_LISTED { p { "The latest " (STARTS_LISTED) " starts; bootfit explain lists them all." } }
        };
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(4));
        packed.write_all(markup.0.as_bytes())?;
        Ok(Self {
            advice,
            packed: packed.finish()?,
        })
    }

    /// Unless it `is_open`, only the script can show it.
    pub fn view(&self, is_open: bool) -> Result<Markup> {
        let (advice, mut markup) = (self.advice, String::new());
        if is_open {
            flate2::read::GzDecoder::new(&self.packed[..]).read_to_string(&mut markup)?;
        }
        let packed =
            (!is_open).then(|| PreEscaped(base64::prelude::BASE64_STANDARD.encode(&self.packed)));
        Ok(html! {
            article.view id=(container_route(advice)) data-namespace=(namespace_route(advice)) data-title=(explain::title(advice))
                data-main[advice.role == Role::App] data-packed=[packed] hidden[!is_open] { (PreEscaped(markup)) }
        })
    }
}
