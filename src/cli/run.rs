//! `pvbook run`.

use std::path::PathBuf;

use pvbook_converge::Mode;

use super::flags::TagFlags;
use super::list::ListFlags;
use super::session::{Job, SessionFlags};
use super::{Exit, Failure, load};
use crate::config::Settings;
use crate::run;

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and report what would change
    #[arg(short = 'C', long)]
    check: bool,
    /// Show old and new values
    #[arg(short = 'D', long)]
    diff: bool,
    #[command(flatten)]
    list: ListFlags,
    #[command(flatten)]
    playbooks: PlaybookFlags,
}

/// What `run` and `plan` share.
#[derive(clap::Args)]
pub struct PlaybookFlags {
    /// The playbooks, which run in this order
    #[arg(required = true, value_name = "PLAYBOOK")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    tags: TagFlags,
    /// Skip everything before the task of this name
    #[arg(long, value_name = "NAME")]
    start_at_task: Option<String>,
    /// Run notified handlers even on a host that fails
    #[arg(long)]
    force_handlers: bool,
    #[command(flatten)]
    pub session: SessionFlags,
}

impl PlaybookFlags {
    pub fn job(&self, mode: Mode, diff: bool, settings: &Settings) -> Result<Job, Failure> {
        let reading = self.session.load.options(settings)?;
        let (tags, skip_tags) = self.tags.chosen(settings);
        let options = run::Options {
            mode,
            diff,
            extra_vars: reading.extra_vars.clone(),
            tags,
            skip_tags,
            start_at_task: self.start_at_task.clone(),
            force_handlers: self.force_handlers,
            ..run::Options::default()
        };
        let loader = self.tags.loader(reading, settings);
        let (playbooks, errors) = load::playbooks(&loader, &self.paths);
        load::refuse(&errors)?;
        load::warn_of_unused_tags(&playbooks, &options.tags);
        let title = self
            .paths
            .iter()
            .map(|path| path.to_string_lossy())
            .collect::<Vec<_>>()
            .join(", ");
        Ok(Job {
            title,
            playbooks,
            loader,
            options,
            show_results: false,
        })
    }
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let session = &args.playbooks.session;
    let settings = session.settings()?;
    let job = args.playbooks.job(
        if args.check { Mode::Check } else { Mode::Apply },
        args.diff,
        &settings,
    )?;
    if args.list.wanted() {
        return args.list.show(&job, session, &settings);
    }
    Ok(Exit::of(&session.run(job, &settings)?))
}
