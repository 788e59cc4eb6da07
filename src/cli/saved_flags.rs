//! The flags of `plan` that a saved plan holds, and those that `apply` is given anew.
//!
//! Both are taken from the definition of [`PlaybookFlags`], so a new flag is saved without a line here.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use pvbook_converge::boolean;

use super::run::PlaybookFlags;
use super::{Failure, load};
use crate::approval::saved::{Argument, Origin, Recorder};
use crate::source::Diagnostic;
use crate::template::Var;
use crate::yaml::Node;
use crate::{playbook, report, secrets};

/// The flags under these headings, and these others, belong to the machine and the person and not to the plan.
const UNSAVED_HEADINGS: [&str; 3] = ["Output", "Vault", "Simulator"];
const UNSAVED_FLAGS: [&str; 5] = [
    "ask-pass",
    "connection-password-file",
    "ask-become-pass",
    "become-password-file",
    "private-key",
];
const EXTRA_VARS: &str = "extra-vars";
/// A count or a size such as `20G` is too short to be a secret.
const MOST_DIGITS_OF_A_QUANTITY: usize = 3;

fn playbook_command() -> Command {
    PlaybookFlags::augment_args(Command::new("pvbook apply")).no_binary_name(true)
}

fn is_saved(flag: &Arg) -> bool {
    let heading = flag.get_help_heading().unwrap_or_default();
    !UNSAVED_HEADINGS.contains(&heading)
        && !UNSAVED_FLAGS.contains(&flag.get_long().unwrap_or_default())
}

/// One use of a flag, or one playbook.
struct Given {
    long: Option<String>,
    value: Option<String>,
}

impl Given {
    fn all_in(matches: &ArgMatches, is_wanted: impl Fn(&Arg) -> bool) -> Vec<Self> {
        let mut given = Vec::new();
        for flag in playbook_command()
            .get_arguments()
            .filter(|flag| is_wanted(flag))
        {
            let id = flag.get_id().as_str();
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            let values = match flag.get_action() {
                ArgAction::SetTrue => vec![None],
                ArgAction::Count => vec![None; matches.get_count(id).into()],
                _ => {
                    let raw = matches.get_raw(id).into_iter().flatten();
                    raw.map(|value| Some(value.to_string_lossy().into_owned()))
                        .collect()
                }
            };
            for value in values {
                let long = flag.get_long().map(str::to_owned);
                given.push(Self { long, value });
            }
        }
        given
    }

    fn word(&self) -> String {
        match (&self.long, &self.value) {
            (Some(long), Some(value)) => format!("--{long}={value}"),
            (Some(long), None) => format!("--{long}"),
            (None, Some(path)) if path.starts_with('-') => format!("./{path}"),
            (None, path) => path.clone().unwrap_or_default(),
        }
    }
}

/// Flattened beside [`PlaybookFlags`], it keeps those that are to be saved as they were given.
pub struct GivenFlags(Vec<Given>);

impl GivenFlags {
    /// Call it after the plan, which shows what is secret. Such values go to `origin`, and not into the result.
    pub fn to_save(
        &self,
        recorder: &Recorder,
        origin: &mut Origin,
    ) -> Result<Vec<Argument>, Failure> {
        let mut arguments = Vec::new();
        for Given { long, value } in &self.0 {
            let mut value = value.clone();
            match (long.as_deref(), &mut value) {
                (None | Some("inventory" | "module-path"), Some(path)) => {
                    *path = portable(path, origin);
                }
                (Some("limit" | EXTRA_VARS), Some(value)) if value.trim().starts_with('@') => {
                    let file = value.trim().trim_start_matches('@');
                    if file.starts_with("/dev/") || file.starts_with("/proc/") {
                        return Err(format!(
                            "cannot save the plan: `apply` could not read {file} again"
                        )
                        .into());
                    }
                    *value = format!("@{}", portable(file, origin));
                }
                (Some(EXTRA_VARS), Some(value)) if !may_be_saved(value, recorder)? => {
                    let names = variable_names(value)?;
                    report::warn(&format!(
                        "the -e with {} may hold a secret, so it is not saved; give it to `pvbook apply` again",
                        names.join(", ")
                    ));
                    origin.withheld.push(value.clone());
                    arguments.push(Argument::Withheld { withheld: names });
                    continue;
                }
                (Some(long @ ("ssh-common-args" | "ssh-extra-args")), Some(value))
                    if value.contains("sshpass") || secrets::redact(value) != *value =>
                {
                    let problem = format!("cannot save the plan: --{long} may hold a secret");
                    let help = "move it to `ansible_ssh_common_args` in a Vault";
                    return Err(load::rendered(Diagnostic::new(problem).help(help)));
                }
                _ => {}
            }
            let long = long.clone();
            arguments.push(Argument::Word(Given { long, value }.word()));
        }
        Ok(arguments)
    }
}

fn portable(path: &str, origin: &Origin) -> String {
    let whole = Path::new(path);
    if whole.is_absolute() && origin.project.holds(whole) {
        return origin.project.name(whole);
    }
    path.to_owned()
}

/// A variable of any name may hold a secret, and a plan does not see all that it is used for. So an `-e` is saved only
/// if that tells a reader of the plan nothing new.
fn may_be_saved(given: &str, recorder: &Recorder) -> Result<bool, Failure> {
    let vars = playbook::extra_vars(&[given.to_owned()]).map_err(load::rendered)?;
    let is_harmless = |(name, var): (&Arc<str>, &Var)| {
        let Var::Raw(node) = var else { return false };
        !secrets::may_name_secret(name) && is_public(node, recorder)
    };
    Ok(!secrets::may_hold_secret("", given) && vars.iter().all(is_harmless))
}

fn is_public(value: &Node, recorder: &Recorder) -> bool {
    if let Some(items) = value.as_seq() {
        return items.iter().all(|item| is_public(item, recorder));
    }
    if let Some(map) = value.as_map() {
        return map.iter().all(|(_, item)| is_public(item, recorder));
    }
    let Some(text) = value.text() else {
        return value.is_null();
    };
    let digits = text.strip_suffix(['K', 'M', 'G', 'T']).unwrap_or(text);
    let is_quantity = digits.len() <= MOST_DIGITS_OF_A_QUANTITY
        && digits.chars().all(|digit| digit.is_ascii_digit());
    is_quantity || boolean(text).is_some() || recorder.shows(text)
}

fn variable_names(value: &str) -> Result<Vec<String>, Failure> {
    let vars = playbook::extra_vars(&[value.to_owned()]).map_err(load::rendered)?;
    let mut names: Vec<_> = vars.keys().map(ToString::to_string).collect();
    names.sort();
    Ok(names)
}

/// The flags that `apply` shares with `run`.
pub struct UnsavedFlags(Vec<Given>);

impl UnsavedFlags {
    /// All flags of the run, and its playbooks. `withheld` has the values of the `-e` flags that were not saved.
    pub fn with_saved(
        &self,
        saved: &[Argument],
        withheld: &[String],
    ) -> Result<(PlaybookFlags, Vec<PathBuf>), Failure> {
        let mut withheld = withheld.iter();
        let mut words = Vec::new();
        for argument in saved {
            match argument {
                Argument::Word(word) => words.push(word.clone()),
                Argument::Withheld { withheld: names } => match withheld.next() {
                    Some(value)
                        if !value.trim().starts_with('@') && variable_names(value)? == *names =>
                    {
                        words.push(format!("--{EXTRA_VARS}={value}"));
                    }
                    _ => {
                        let problem = format!(
                            "the plan was made with an -e that sets {}, which it does not hold",
                            names.join(", ")
                        );
                        let help = "give each such -e to `pvbook apply` again, unchanged and in the same order";
                        return Err(load::rendered(Diagnostic::new(problem).help(help)));
                    }
                },
            }
        }
        if withheld.next().is_some() {
            let problem = Diagnostic::new("-e would change the variables of the saved plan");
            let help = "`apply` takes only an -e that `plan --save` has left out as a secret";
            return Err(load::rendered(problem.help(help)));
        }
        let playbooks = words.iter().filter(|word| !word.starts_with('-'));
        let playbooks = playbooks.map(PathBuf::from).collect();
        words.extend(self.0.iter().map(Given::word));
        let flags = playbook_command()
            .try_get_matches_from(words)
            .and_then(|matches| PlaybookFlags::from_arg_matches(&matches))
            .map_err(|error| {
                let problem =
                    Diagnostic::new("this pvbook does not take the flags of the saved plan");
                let cause = error.to_string();
                load::rendered(problem.cause(cause.lines().next().unwrap_or_default()))
            })?;
        Ok((flags, playbooks))
    }
}

impl Args for GivenFlags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

impl FromArgMatches for GivenFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Given::all_in(matches, is_saved)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Args for UnsavedFlags {
    fn augment_args(command: Command) -> Command {
        let all = playbook_command();
        command.args(all.get_arguments().filter(|flag| !is_saved(flag)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for UnsavedFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Given::all_in(matches, |flag| !is_saved(flag))))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
