//! `pvbook run`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::rc::Rc;

use pvbook_converge::{Kind, Mode};

use super::flags::TagFlags;
use super::list::ListFlags;
use super::session::{Job, SessionFlags};
use super::{Exit, Failure, load};
use crate::approval::Destroys;
use crate::config::Settings;
use crate::playbook::{Action, Playbook};
use crate::run;

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and report what would change
    #[arg(short = 'C', long)]
    check: bool,
    /// Show old and new values
    #[arg(short = 'D', long)]
    diff: bool,
    /// Do not ask before destroying a guest or a volume
    #[arg(long)]
    yes: bool,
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
    /// After the last play, shut down and destroy each guest of a fleet whose host has left the inventory
    #[arg(long)]
    prune: bool,
    /// Refuse, before any change, to destroy more than N guests and volumes
    #[arg(long, value_name = "N")]
    pub max_destroy: Option<usize>,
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
            prune: self.prune,
            max_destroy: self.max_destroy,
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
            approval: None,
        })
    }
}

fn may_write_to_pve(playbooks: &[Playbook]) -> bool {
    let plays = playbooks.iter().flat_map(|playbook| &playbook.plays);
    let mut tasks = plays.flat_map(|play| load::tasks(play));
    tasks.any(|task| match &task.action {
        Action::Module(spec, _) => spec.kind == Kind::Pve && !spec.read_only,
        Action::Include(_) => true,
        _ => false,
    })
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let session = &args.playbooks.session;
    let settings = session.settings()?;
    let mut job = args.playbooks.job(
        if args.check { Mode::Check } else { Mode::Apply },
        args.diff,
        &settings,
    )?;
    if args.list.wanted() {
        return args.list.show(&job, session, &settings);
    }
    let limit = args.playbooks.max_destroy;
    let asks = !args.yes && std::io::stdin().is_terminal();
    if limit.is_some() || asks {
        // `--check` destroys nothing, except in a task with `check_mode: false`, which no plan foresees.
        let may_destroy = job.options.prune || may_write_to_pve(&job.playbooks);
        let reviews = limit.is_some() || (!args.check && may_destroy);
        job.approval = Some(Rc::new(Destroys::new(limit, asks, reviews)));
    }
    Ok(Exit::of(&session.run(job, &settings)?))
}
