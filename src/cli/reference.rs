//! The commands that describe bootfit itself: completions, the man page and JSON Schemas.

use anyhow::Result;
use schemars::generate::SchemaSettings;

use super::{Outcome, print};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Subject {
    Analyze,
    Explain,
    Doctor,
    Patch,
    Review,
    Verify,
    Capacity,
    Report,
    Audit,
    Backtest,
    /// bootfit.toml
    Config,
}

pub fn completions(shell: clap_complete::Shell, mut command: clap::Command) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "bootfit", &mut script);
    print(&String::from_utf8(script)?).map(|()| Outcome::Done)
}

/// One page, with a section for each command.
pub fn man(command: clap::Command) -> Result<Outcome> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut page = Vec::new();
    let top = clap_mangen::Man::new(command.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    for own in command.get_subcommands() {
        let (man, mut sections) = (clap_mangen::Man::new(own.clone()), Vec::new());
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        man.render_extra_section(&mut sections)?;
        page.extend(
            format!(
                ".SH \"BOOTFIT {}\"\n{}",
                own.get_name().to_uppercase(),
                String::from_utf8(sections)?
                    .replace(".SH EXTRA", ".PP")
                    .replace(".SH ", ".SS ")
            )
            .bytes(),
        );
    }
    print(&String::from_utf8(page)?).map(|()| Outcome::Done)
}

pub fn schema(subject: Subject) -> Result<Outcome> {
    let output = SchemaSettings::default().for_serialize().into_generator();
    let schema = match subject {
        Subject::Analyze => output.into_root_schema_for::<crate::model::advice::Analysis>(),
        Subject::Explain => output.into_root_schema_for::<crate::report::explain::Explanation>(),
        Subject::Doctor => output.into_root_schema_for::<crate::report::doctor::Diagnosis>(),
        Subject::Patch => output.into_root_schema_for::<crate::report::patch::PatchReport>(),
        Subject::Verify => output.into_root_schema_for::<crate::verify::Verification>(),
        Subject::Review => output.into_root_schema_for::<crate::review::Review>(),
        Subject::Capacity => output.into_root_schema_for::<crate::capacity::Capacity>(),
        Subject::Report => output.into_root_schema_for::<crate::weekly::Report>(),
        Subject::Audit => output.into_root_schema_for::<crate::audit::Audit>(),
        Subject::Backtest => output.into_root_schema_for::<crate::backtest::Backtest>(),
        Subject::Config => schemars::schema_for!(super::config::Config),
    };
    print(&(serde_json::to_string_pretty(&schema)? + "\n")).map(|()| Outcome::Done)
}
