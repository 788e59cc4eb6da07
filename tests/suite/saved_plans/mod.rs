//! `plan --save` and `apply`.

mod bounds;
mod files;
mod inputs;

use crate::fleet::lab::{Lab, with_web1};
use crate::support::Ran;

/// `web1` exists, and these tasks are planned and saved.
fn saved(tasks: &str) -> Lab {
    let lab = Lab::new(&with_web1("", ""));
    save(lab.play(tasks), "");
    lab
}

#[track_caller]
fn save(lab: &Lab, flags: &str) -> Ran {
    lab.plan(&format!("--save plan.json {flags}")).success()
}

fn apply(lab: &Lab, flags: &str) -> Ran {
    lab.project.run(&format!("apply plan.json {flags}"))
}

/// Applies the plan, which must be refused before any write.
#[track_caller]
fn refused(lab: &Lab) -> Ran {
    lab.without_writes(|| apply(lab, "")).exits(1)
}
