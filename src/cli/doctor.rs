use anyhow::{Result, bail};
use clap::Args;

use super::source::{Choice, SourceArgs};
use super::{Context, FormatArg, Outcome};
use crate::report::doctor::Diagnosis;
use crate::source::prometheus;

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    source: SourceArgs,
}

impl Doctor {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let (choice, selection) = (self.source.choose(context)?, self.source.selection(context));
        let window = self.source.window(context, &choice)?;
        let diagnosis = Diagnosis::new(match choice {
            Choice::Server(options) => prometheus::survey(&options, &selection, window)?,
            snapshot => snapshot.open(selection, window)?.survey(),
        });
        self.format.print(context, &diagnosis)?;
        match diagnosis.survey.problem {
            Some(problem) => bail!("{}", problem.replace(", or run bootfit doctor", "")),
            None => Ok(Outcome::Done),
        }
    }
}
