//! A script's input and output: an upload that it works on, and what it printed.

use pvbook_converge::{Done, Report};
use pvbook_remote::{Content, Output, Script, lines_of};

/// Runs `scratch`, which makes `"$pv_tmp"`, and stores `content` there as `"$pv_upload"`. The script ends
/// unless all of it arrived, so nothing is run, sent or unpacked that a lost link cut short.
pub(crate) fn receive(scratch: &str, content: Content) -> Script {
    Script::write_file("upload", content, &Default::default())
        .preceded_by(&format!("{scratch}\n(cd \"$pv_tmp\" || exit"))
        .followed_by(") || exit\npv_upload=$pv_tmp/upload")
        .may_start_daemons()
}

pub(crate) fn with_streams(report: Report, stdout: &str, stderr: &str) -> Report {
    report
        .with("stdout", stdout)
        .with("stdout_lines", lines_of(stdout))
        .with("stderr", stderr)
        .with("stderr_lines", lines_of(stderr))
}

/// What the last step of a change printed.
pub(crate) fn last_output(mut done: Vec<Done>) -> Output {
    done.pop().and_then(|done| done.output).unwrap_or_default()
}
