//! `pvbook graph`: the order of each play's tasks.

use std::path::PathBuf;
use std::sync::Arc;

use super::flags::{LoadFlags, TagFlags};
use super::{Exit, Failure, load};
use crate::config::Gathering;
use crate::{report, run, schedule};

#[derive(clap::Args)]
pub struct Args {
    /// The playbooks to draw, a graph for each play
    #[arg(required = true, value_name = "PLAYBOOK")]
    paths: Vec<PathBuf>,
    /// The language of the drawing
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    tags: TagFlags,
    #[command(flatten)]
    load: LoadFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Dot,
    Mermaid,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let settings = super::settings()?;
    let loader = args.tags.loader(args.load.options(&settings)?, &settings);
    let (mut playbooks, errors) = load::playbooks(&loader, &args.paths);
    load::refuse(&errors)?;
    if settings.gathering == Gathering::Explicit {
        let plays = playbooks
            .iter_mut()
            .flat_map(|playbook| &mut playbook.plays)
            .filter_map(Arc::get_mut);
        for play in plays.filter(|play| play.gather_facts.is_none()) {
            play.gather = None;
        }
    }
    let format = match args.format {
        Format::Text => schedule::Format::Text,
        Format::Dot => schedule::Format::Dot,
        Format::Mermaid => schedule::Format::Mermaid,
    };
    let mut drawings = Vec::new();
    for play in playbooks.iter().flat_map(|playbook| &playbook.plays) {
        drawings.push(
            run::outline(play)
                .map_err(|errors| load::refusal(&errors))?
                .render(format, &play.title()),
        );
    }
    report::out(drawings.join("\n").trim_end());
    Ok(Exit::Done)
}
