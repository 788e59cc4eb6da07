//! The harness: a scratch project, the real binary (or real Ansible) run in it, and what came out.
//!
//! ```ignore
//! let project = Project::new().with("site.yml", "
//!     - hosts: localhost
//!       tasks: [{name: hello, debug: {msg: hi}}]
//! ");
//! let ran = project.json("run site.yml").success();
//! assert_eq!(ran.task("localhost", "hello").result["msg"], "hi");
//! ```

mod ansible;
mod cluster;
mod process;
mod project;
mod ran;

pub use cluster::Sim;
pub use process::{Invocation, Running};
pub use project::Project;
pub use ran::Ran;

use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Long enough for a heavily loaded machine: only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(240);

/// A file of the repository, such as `playbooks/fleet.yml`.
pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Waits until `done` holds.
#[track_caller]
pub fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(25)),
        );
    }
}

/// The names of a folder's entries, sorted.
pub fn names_in(folder: &std::path::Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}
