//! Lookups that run a program or fetch a URL. Like Ansible's, they run in check mode too.

use std::io::Read;
use std::process::{Command, Stdio};

use minijinja::Value;

use super::{Table, as_lossy_text, refuse_if_simulated};
use crate::secrets::{self, TaskSecrets};
use crate::template::error::{Res, fail};
use crate::template::evaluation::{self, shown};
use crate::template::{file, python, work};

const MAX_OUTPUT_BYTES: u64 = 16 << 20;

pub const LOOKUPS: Table = &[
    ("pipe", |args| {
        args.rest()?
            .iter()
            .map(|command| Ok(shell(command)?.trim_end().into()))
            .collect()
    }),
    ("lines", |args| {
        let outputs = args.rest()?.iter().map(shell).collect::<Res<Vec<_>>>()?;
        Ok(outputs
            .iter()
            .flat_map(|output| output.lines())
            .map(Value::from)
            .collect())
    }),
    ("url", super::url::lookup),
];

fn shell(command: &Value) -> Res<String> {
    refuse_if_simulated("start programs")?;
    let mut shell = Command::new("/bin/sh");
    shell
        .arg("-c")
        .arg(python::text(command)?.as_ref())
        .stdin(Stdio::null());
    if let Some(playbook_folder) = file::running_scope()?
        .search_path()
        .pop()
        .filter(|folder| folder.is_dir())
    {
        shell.current_dir(playbook_folder);
    }
    // A program's complaints go straight to the terminal, where nothing masks them, and they often quote an argument.
    let may_hold_secret = evaluation::current()?.read_secret.get() && !secrets::shows_private();
    if may_hold_secret || TaskSecrets::running_has_no_log() {
        shell.stderr(Stdio::null());
    }
    output_of(shell, command)
}

/// Runs `program`, which messages call `command`.
fn output_of(mut program: Command, command: &Value) -> Res<String> {
    work::charge(10 * file::READ_COST)?;
    let mut output = Vec::new();
    let status = program
        .stdout(Stdio::piped())
        .spawn()
        .and_then(|mut child| {
            // Closing the pipe at the limit stops a command that would write for ever.
            let read = child
                .stdout
                .take()
                .map(|pipe| pipe.take(MAX_OUTPUT_BYTES + 1).read_to_end(&mut output))
                .transpose();
            read.and(child.wait())
        });
    work::charge_bytes(output.len())?;
    match status {
        _ if output.len() as u64 > MAX_OUTPUT_BYTES => {
            fail(format!("the output is over {} MiB", MAX_OUTPUT_BYTES >> 20))
        }
        Ok(status) if status.success() => Ok(as_lossy_text(output)),
        Ok(status) => fail(format!("{} ended with {status}", shown(command))),
        Err(error) => fail(format!("cannot run {}: {error}", shown(command))),
    }
}
