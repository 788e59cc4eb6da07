//! `pvbook apply`.

use std::path::PathBuf;
use std::rc::Rc;

use pvbook_converge::Mode;

use super::saved_flags::UnsavedFlags;
use super::{Exit, Failure, load};
use crate::approval::saved::{Bound, Origin, SavedPlan};
use crate::source::{Diagnostic, read_log};

#[derive(clap::Args)]
pub struct Args {
    /// A file from `pvbook plan --save`
    #[arg(value_name = "SAVED_PLAN")]
    file: PathBuf,
    /// Show old and new values
    #[arg(short = 'D', long)]
    diff: bool,
    /// An -e that `plan --save` has left out because it may hold a secret
    #[arg(short, long, value_name = "VARS")]
    extra_vars: Vec<String>,
    #[command(flatten)]
    unsaved: UnsavedFlags,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let plan = SavedPlan::read(&args.file).map_err(load::rendered)?;
    let (flags, playbooks) = args.unsaved.with_saved(&plan.arguments, &args.extra_vars)?;
    let session = &flags.session;
    if plan.simulated != session.sim.wanted() {
        return Err(load::rendered(other_world(args, plan.simulated)));
    }
    read_log::start();
    let settings = session.settings()?;
    let mut origin = Origin::new(&args.file, playbooks, session.inventory.sources(&settings));
    origin.withheld.clone_from(&args.extra_vars);
    let bound = Rc::new(Bound::new(plan, origin).map_err(load::rendered)?);
    let mut job = flags.job(Mode::Apply, args.diff, &settings)?;
    bound.check_loaded().map_err(load::rendered)?;
    job.approval = Some(bound);
    Ok(Exit::of(&session.run(job, &settings)?))
}

fn other_world(args: &Args, was_simulated: bool) -> Diagnostic {
    let file = args.file.display();
    let problem = Diagnostic::new(format!(
        "cannot apply {file}: it was made for another cluster"
    ));
    if was_simulated {
        let help = "give `apply` the same --sim flags, or plan again without them";
        return problem.cause("it was made on the simulator").help(help);
    }
    problem.cause("it was made on a real cluster, and not on the simulator")
}
