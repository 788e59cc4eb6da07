//! The little of an operating system that the guest agent can reach: a boot that takes time, and cloud-init.

use std::time::Instant;

use serde_json::json;

use crate::error::{Failure, Outcome, die};
use crate::runtime::Sim;
use crate::world::sshd;
use crate::{CloudInitOutcome, ExecResult, Guest};

/// The moment at which the guest has been up for so many simulated seconds. `None` if that is long ago.
fn moment(sim: &Sim, vm: &Guest, seconds: f64) -> Option<Instant> {
    Some(
        vm.booting_since?
            + sim.scaled(vm.behaviour.boot_seconds.unwrap_or(sim.durations.boot) + seconds),
    )
}

pub(super) fn is_up_for(sim: &Sim, vm: &Guest, seconds: f64) -> bool {
    moment(sim, vm, seconds).is_none_or(|moment| moment <= Instant::now())
}

pub(super) fn host_name(vm: &Guest) -> &str {
    let from_cloud_init = vm.received().and_then(|image| {
        image
            .user_data
            .lines()
            .find_map(|line| line.strip_prefix("hostname:"))
    });
    from_cloud_init.map_or("localhost", str::trim)
}

/// cloud-init's status word and exit code, now or once it has `finished`.
fn cloud_init_status(vm: &Guest, finished: bool) -> (&'static str, i32) {
    match vm.behaviour.cloud_init {
        _ if vm.received().is_none() => ("disabled", 0),
        _ if !finished => ("running", 0),
        CloudInitOutcome::Hangs => ("running", 0),
        CloudInitOutcome::Error => ("error", 1),
        CloudInitOutcome::Degraded => ("done", 2),
        CloudInitOutcome::Done if !recoverable_errors(vm).is_empty() => ("done", 2),
        CloudInitOutcome::Done | CloudInitOutcome::NotInstalled => ("done", 0),
    }
}

/// Each with its log level. Proxmox VE's own `user: NAME` is a deprecated form (cloud-init: distros/ug_util.py).
fn recoverable_errors(vm: &Guest) -> Vec<(&'static str, &'static str)> {
    let mut errors = Vec::new();
    if vm
        .received()
        .is_some_and(|image| image.user_data.contains("\nuser: "))
    {
        errors.push((
            "DEPRECATED",
            "'user' of type string is deprecated in 22.2 and scheduled to be removed in 27.2. Use 'users' list instead.",
        ));
    }
    if vm.behaviour.cloud_init == CloudInitOutcome::Degraded {
        errors.push(("WARNING", "cloud-config failed schema validation!"));
    }
    errors
}

/// The output of `status --long`, whose first line never says `degraded` (cloud-init: cmd/status.py).
fn long_status(vm: &Guest, status: &str) -> String {
    let errors = recoverable_errors(vm);
    let degraded = if errors.is_empty() || status == "error" {
        ""
    } else {
        "degraded "
    };
    let mut text =
        format!("status: {status}\nextended_status: {degraded}{status}\nrecoverable_errors:");
    for (level, message) in &errors {
        text += &format!("\n{level}:\n\t- {message}");
    }
    text + if errors.is_empty() { " {}\n" } else { "\n" }
}

fn cloud_init(sim: &Sim, vm: &Guest, options: &[&str]) -> (ExecResult, Instant) {
    let has = |names: &[&str]| options.iter().any(|option| names.contains(option));
    let (waits, now) = (has(&["--wait", "-w"]), Instant::now());
    let (status, exit) =
        cloud_init_status(vm, waits || is_up_for(sim, vm, sim.durations.cloud_init));
    let errors: &[&str] = if status == "error" {
        &["a module failed"]
    } else {
        &[]
    };
    let stdout = if has(&["json", "--format=json"]) {
        let report = json!({ "status": status, "errors": errors, "datasource": "nocloud" });
        format!("{report:#}\n")
    } else if has(&["--long", "-l"]) {
        long_status(vm, status)
    } else {
        format!("status: {status}\n")
    };
    let ends = match status {
        "running" if waits => now + sim.scaled(f64::INFINITY),
        "done" | "error" if waits => moment(sim, vm, sim.durations.cloud_init).unwrap_or(now),
        _ => now,
    };
    (
        ExecResult {
            exit,
            stdout,
            ..ExecResult::default()
        },
        ends,
    )
}

/// The record of this boot's stages, each of which has the uptime at which it `finished` (cloud-init: cmd/main.py,
/// `status_wrapper`). A guest in which cloud-init does not run has none.
fn status_file(vm: &Guest, finished: bool) -> Option<String> {
    if vm.received().is_none() || vm.behaviour.cloud_init == CloudInitOutcome::NotInstalled {
        return None;
    }
    let has_failed = finished && vm.behaviour.cloud_init == CloudInitOutcome::Error;
    let errors: &[&str] = if has_failed {
        &["a module failed"]
    } else {
        &[]
    };
    let earlier = json!({ "errors": [], "start": 2.0, "finished": 3.0 });
    let last = json!({ "errors": errors, "start": 4.0, "finished": finished.then_some(5.0) });
    let stages = json!({
        "stage": (!finished).then_some("modules-final"),
        "init-local": earlier, "init": earlier, "modules-config": earlier, "modules-final": last,
    });
    Some(json!({ "v1": stages }).to_string())
}

pub(super) fn read_file(sim: &Sim, vm: &Guest, path: &str) -> Option<String> {
    let finished =
        cloud_init_status(vm, is_up_for(sim, vm, sim.durations.cloud_init)).0 != "running";
    match (vm.files.get(path), path) {
        (Some(bytes), _) => Some(String::from_utf8_lossy(bytes).into_owned()),
        (_, "/etc/passwd") => Some(sshd::IMAGE_PASSWD.into()),
        (_, "/etc/cloud/cloud.cfg") => Some(format!(
            "system_info:\n  default_user:\n    name: {}\n",
            sshd::DEFAULT_USER
        )),
        (_, "/run/cloud-init/status.json") => status_file(vm, finished),
        (_, "/etc/hostname") => Some(format!("{}\n", host_name(vm))),
        (_, "/var/lib/cloud/data/instance-id") => Some(format!("{}\n", vm.received()?.instance_id)),
        (_, "/var/lib/cloud/instance/user-data.txt") => Some(vm.received()?.user_data.clone()),
        (_, "/var/lib/cloud/instance/vendor-data.txt") => Some(vm.received()?.vendor_data.clone()),
        (_, "/var/lib/cloud/instance/boot-finished") if finished => {
            vm.received().map(|_| "finished\n".into())
        }
        _ => None,
    }
}

/// The one use of `sed -i` that is modelled: a script that applies commands of the form `\|TEXT|d` to each file.
pub(super) fn delete_lines(vm: &mut Guest, commands: &str, paths: &[&str]) -> Outcome<ExecResult> {
    let not_modelled = || Failure::not_modelled("this use of sed in a guest");
    let mut texts = Vec::new();
    for command in commands.split(';') {
        let text = command
            .strip_prefix("\\|")
            .and_then(|rest| rest.strip_suffix("|d"));
        texts.push(
            text.filter(|text| !text.contains(['.', '*', '[', '\\', '^', '$']))
                .ok_or_else(not_modelled)?,
        );
    }
    let mut result = ExecResult::default();
    for path in paths {
        if !vm.files.contains_key(*path) {
            result.exit = 2;
            continue;
        }
        let old = vm.file(path);
        let kept = old
            .split_inclusive('\n')
            .filter(|line| !texts.iter().any(|text| line.contains(text)));
        vm.files
            .insert((*path).to_owned(), kept.collect::<String>().into());
    }
    Ok(result)
}

/// Runs a command, and returns its result and when it ends.
pub(super) fn run(sim: &Sim, vm: &Guest, words: &[&str]) -> Outcome<(ExecResult, Instant)> {
    let now = Instant::now();
    if let Some(result) = vm.behaviour.commands.get(&words.join(" ")) {
        return Ok((result.clone(), now + sim.scaled(result.seconds)));
    }
    let prints = |exit, stdout| {
        Ok((
            ExecResult {
                exit,
                stdout,
                ..ExecResult::default()
            },
            now,
        ))
    };
    let (path, arguments) = words.split_first().unwrap_or((&"", &[]));
    let installed = vm.behaviour.cloud_init != CloudInitOutcome::NotInstalled;
    match (path.rsplit('/').next().unwrap_or_default(), arguments) {
        ("cloud-init", ["status", options @ ..]) if installed => Ok(cloud_init(sim, vm, options)),
        ("true", _) => prints(0, String::new()),
        ("false", _) => prints(1, String::new()),
        ("echo", words) => prints(0, words.join(" ") + "\n"),
        ("hostname", []) => prints(0, format!("{}\n", host_name(vm))),
        ("cat", [path]) => read_file(sim, vm, path)
            .map_or_else(|| prints(1, String::new()), |text| prints(0, text)),
        // There is no shell, so a whole command line in one word names no program either.
        (program, _) if path.contains(' ') || (program == "cloud-init" && !installed) => {
            die(format!(
                "Agent error: Guest agent command failed, error was 'Failed to execute child process \u{201c}{path}\u{201d} (No such file or directory)'"
            ))
        }
        _ => Err(Failure::not_modelled(&format!(
            "running '{path}' in a guest"
        ))),
    }
}
