//! Usage errors, help, completions and man pages.

use crate::support::Project;

#[test]
fn bad_usage_exits_with_1_and_help_with_0() {
    let project = Project::new();
    project.run("").exits(1).says("Usage:");
    project.run("completions --no-such-flag").exits(1).says("--no-such-flag");
    project.run("--help").success().says("completions");
    project.run("--version").success().says(env!("CARGO_PKG_VERSION"));
}
