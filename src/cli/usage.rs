//! What the help and the man page say beyond the flags, and tips for habits from other tools.

use clap::error::{ContextKind, ContextValue};

use super::Exit;

pub const START: &str = "\
To try it, with no cluster:
  pvbook init lab && cd lab
  pvbook run playbooks/fleet.yml --sim";

pub fn more() -> String {
    format!(
        "{START}

To reach a cluster, set these and run `pvbook doctor`:
  PVE_URL          https://pve1.example.com:8006
  PVE_TOKEN        USER@REALM!NAME=SECRET
  PVE_FINGERPRINT  The SHA-256 of a self-signed certificate

Exit codes:
  0    Done
  1    Bad usage or input; nothing was changed
  2    A host failed
  3    `plan --exit-code` found changes
  4    A host was unreachable
  130  Interrupted"
    )
}

/// Prints a usage error, or the help or version that was asked for.
pub fn print(mut error: clap::Error) -> Exit {
    let typed = error
        .get(ContextKind::InvalidSubcommand)
        .or(error.get(ContextKind::InvalidArg));
    if let Some(tip) = typed.and_then(|typed| tip(&typed.to_string())) {
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    // Nothing is left to tell a reader that has gone.
    let _ = error.print();
    if error.use_stderr() {
        Exit::BadInput
    } else {
        Exit::Done
    }
}

fn tip(typed: &str) -> Option<String> {
    match typed {
        "<SAVED_PLAN>" => Some(
            "`pvbook plan PLAYBOOK --save FILE` saves a plan, and `pvbook run PLAYBOOK` needs none"
                .into(),
        ),
        "playbook" => Some("`pvbook run PLAYBOOK` runs a playbook".into()),
        "--dry-run" => Some("`pvbook plan PLAYBOOK` shows what a run would change".into()),
        _ if typed.ends_with(".yml") || typed.ends_with(".yaml") => {
            Some(format!("to run this playbook: `pvbook run {typed}`"))
        }
        _ => None,
    }
}
