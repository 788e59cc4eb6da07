//! `pvbook plan`.

use std::rc::Rc;

use pvbook_converge::Mode;

use super::run::PlaybookFlags;
use super::{Exit, Failure};
use crate::approval::Destroys;

#[derive(clap::Args)]
pub struct Args {
    /// Exit with 3 when a run would change something, or a task warns `unfinished`
    #[arg(long)]
    exit_code: bool,
    /// Implied: a plan changes nothing
    #[arg(short = 'C', long, hide = true)]
    check: bool,
    /// Implied: a plan shows old and new values
    #[arg(short = 'D', long, hide = true)]
    diff: bool,
    #[command(flatten)]
    playbooks: PlaybookFlags,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let session = &args.playbooks.session;
    let settings = session.settings()?;
    let mut job = args.playbooks.job(Mode::Plan, true, &settings)?;
    let destroys = Rc::new(Destroys::new(args.playbooks.max_destroy, false, false));
    if args.playbooks.max_destroy.is_some() {
        job.approval = Some(destroys.clone());
    }
    let mut recap = session.run(job, &settings)?;
    destroys.check_foreseen()?;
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
