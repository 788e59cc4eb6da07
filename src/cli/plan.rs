//! `pvbook plan`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use pvbook_converge::Mode;

use super::run::PlaybookFlags;
use super::saved_flags::GivenFlags;
use super::{Exit, Failure, load};
use crate::approval::Destroys;
use crate::approval::saved::{Origin, Recorder, SavedPlan};
use crate::report::{self, Recap};
use crate::source::read_log;

#[derive(clap::Args)]
pub struct Args {
    /// Exit with 3 when a run would change something, or a task warns `unfinished`
    #[arg(long)]
    exit_code: bool,
    /// Save the plan to this file, for `pvbook apply`
    #[arg(long, value_name = "FILE", conflicts_with = "show_private")]
    save: Option<PathBuf>,
    /// Implied: a plan changes nothing
    #[arg(short = 'C', long, hide = true)]
    check: bool,
    /// Implied: a plan shows old and new values
    #[arg(short = 'D', long, hide = true)]
    diff: bool,
    // This must come before `playbooks`, which takes its values out of clap's matches.
    #[command(flatten)]
    given: GivenFlags,
    #[command(flatten)]
    playbooks: PlaybookFlags,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let mut recap = match &args.save {
        Some(file) => plan_and_save(args, file)?,
        None => plan(&args.playbooks)?,
    };
    // What a plan counts as changed was only foreseen.
    let foreseen: u32 = recap
        .hosts
        .values_mut()
        .map(|counts| std::mem::take(&mut counts.changed))
        .sum();
    Ok(match Exit::of(&recap) {
        Exit::Done if args.exit_code && (foreseen > 0 || recap.left_undone) => Exit::Changes,
        other => other,
    })
}

fn plan(flags: &PlaybookFlags) -> Result<Recap, Failure> {
    let settings = flags.session.settings()?;
    let mut job = flags.job(Mode::Plan, true, &settings)?;
    let destroys = Rc::new(Destroys::new(flags.max_destroy, false, false));
    if flags.max_destroy.is_some() {
        job.approval = Some(destroys.clone());
    }
    let recap = flags.session.run(job, &settings)?;
    destroys.check_foreseen().map_err(load::rendered)?;
    Ok(recap)
}

fn plan_and_save(args: &Args, file: &Path) -> Result<Recap, Failure> {
    let flags = &args.playbooks;
    SavedPlan::check_destination(file).map_err(load::rendered)?;
    read_log::start();
    let settings = flags.session.settings()?;
    let mut job = flags.job(Mode::Plan, true, &settings)?;
    let playbooks = job.playbooks.iter().map(|playbook| playbook.path.clone());
    let inventories = flags.session.inventory.sources(&settings);
    let mut origin = Origin::new(file, playbooks.collect(), inventories);
    let is_simulated = flags.session.sim.wanted();
    let recorder = Rc::new(Recorder::new(
        origin.project.clone(),
        flags.max_destroy,
        is_simulated,
    ));
    job.approval = Some(recorder.clone());
    let recap = flags.session.run(job, &settings)?;
    recorder
        .destroys()
        .check_foreseen()
        .map_err(load::rendered)?;
    if Exit::of(&recap) != Exit::Done {
        report::error("the plan is incomplete, so it is not saved");
        return Ok(recap);
    }
    let arguments = args.given.to_save(&recorder, &mut origin)?;
    let plan = recorder.finish(arguments, &origin);
    plan.write(file).map_err(load::rendered)?;
    report::err(&format!(
        "Saved. To apply it: pvbook apply {}",
        shell_words::quote(&file.to_string_lossy())
    ));
    Ok(recap)
}
