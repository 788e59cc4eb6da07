//! Lookups that run a program or fetch a URL. Like Ansible's, they run in check mode too.

use std::io::{Read, Seek, Write};
use std::process::{Command, Stdio};

use minijinja::Value;

use super::{Table, as_lossy_text, real_world};
use crate::report::secrets::{self, TaskSecrets};
use crate::template::args::Args;
use crate::template::error::{Res, fail};
use crate::template::evaluation::{self, shown};
use crate::template::{file, python, work};

const MAX_OUTPUT_BYTES: u64 = 16 << 20;

pub const LOOKUPS: Table = &[
    ("pipe", |args| args.rest()?.iter().map(|command| Ok(shell(command)?.trim_end().into())).collect()),
    ("lines", |args| {
        let outputs = args.rest()?.iter().map(shell).collect::<Res<Vec<_>>>()?;
        Ok(outputs.iter().flat_map(|output| output.lines()).map(Value::from).collect())
    }),
    ("url", url),
];

/// Fetches with `curl`, which gets everything on its input, as a URL or a header may hold a secret.
fn url(mut args: Args) -> Res<Vec<Value>> {
    let mut settings = vec![("max-time", args.take("timeout").int_or(10)?.to_string())];
    let mut switches = String::from("silent\nshow-error\nfail\nlocation\ngloboff\nproto = \"=http,https\"\n");
    let split_lines = args.take("split_lines").flag(true)?;
    if !args.take("validate_certs").flag(true)? {
        switches += "insecure\n";
    }
    if !args.take("use_proxy").flag(true)? {
        settings.push(("noproxy", "*".into()));
    }
    if !args.take("force_basic_auth").flag(false)? {
        switches += "anyauth\n";
    }
    if let Some(user) = args.take("username").optional_str()? {
        settings.push(("user", format!("{user}:{}", args.take("password").str_or("")?)));
    }
    for (option, setting) in [("ca_path", "cacert"), ("http_agent", "user-agent")] {
        settings.extend(args.take(option).optional_str()?.map(|value| (setting, value.to_owned())));
    }
    for (name, value) in args.take("headers").optional()?.map(python::pairs).transpose()?.unwrap_or_default()
    {
        settings.push(("header", format!("{}: {}", python::text(&name)?, python::text(&value)?)));
    }
    let mut found = Vec::new();
    for term in args.rest()? {
        real_world("use the network")?;
        let (mut config, address) = (switches.clone(), ("url", python::text(&term)?.into_owned()));
        for (name, value) in settings.iter().chain([&address]) {
            if value.contains(char::is_control) {
                return fail(format!("the {name} holds a control character"));
            }
            config += &format!("{name} = \"{}\"\n", value.replace('\\', "\\\\").replace('"', "\\\""));
        }
        let input = tempfile::tempfile()
            .and_then(|mut file| file.write_all(config.as_bytes()).and(file.rewind()).map(|()| file));
        let mut curl = Command::new("curl");
        curl.args(["-q", "--config", "-"])
            .stdin(input.or_else(|error| fail(format!("cannot make a temporary file: {error}")))?);
        let text = output_of(curl, &"curl".into())?;
        if split_lines { found.extend(text.lines().map(Value::from)) } else { found.push(text.into()) }
    }
    Ok(found)
}

fn shell(command: &Value) -> Res<String> {
    real_world("start programs")?;
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(python::text(command)?.as_ref()).stdin(Stdio::null());
    if let Some(playbook_folder) = file::running_scope()?.search_path().pop().filter(|folder| folder.is_dir())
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
    let status = program.stdout(Stdio::piped()).spawn().and_then(|mut child| {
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
