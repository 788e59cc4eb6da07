//! What a plan or a simulation cannot tell once it has passed over a task that changes the cluster.
//!
//! Nothing is known of such a task but its words. A later task is in doubt if its guest is among them, or
//! something that it misses.

use std::cell::RefCell;
use std::collections::HashMap;

use super::rounds::{End, ModuleCall};
use crate::{Error, ErrorKind, Json, Kind, Map, Mode, Result, Spec};

/// What a task on a host mentions when it changes PVE without the API.
const TOOLS: &[&str] = &[
    "qm",
    "qmrestore",
    "pct",
    "pvesh",
    "pvesm",
    "pveam",
    "pveum",
    "ha-manager",
    "vzdump",
];
const PLACES: &[&str] = &["/etc/pve", "/var/lib/vz", "/mnt/pve"];
/// The tools' commands that change nothing.
const READS: &[&str] = &[
    "available",
    "config",
    "df",
    "get",
    "list",
    "listsnapshot",
    "ls",
    "path",
    "pending",
    "showcmd",
    "status",
];

/// The words of the tasks that were passed over, each with the latest module that had it.
#[derive(Default)]
pub(crate) struct Unforeseen(RefCell<HashMap<String, &'static str>>);

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"-_.@".contains(c))
        .filter(|word| !word.is_empty())
}

fn flatten(value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        Json::Array(items) => items.iter().map(flatten).collect::<Vec<_>>().join(" "),
        Json::Object(map) => map.values().map(flatten).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

fn works_on_pve(text: &str) -> bool {
    let words = words(text).chain([""]).collect::<Vec<_>>();
    words
        .windows(2)
        .any(|pair| TOOLS.contains(&pair[0]) && !READS.contains(&pair[1]))
        || PLACES.iter().any(|place| text.contains(place))
}

/// A call's arguments as text, if it looks like one that changes the cluster.
pub(super) fn wording(spec: &Spec, args: &Map) -> Option<String> {
    let text = args.values().map(flatten).collect::<Vec<_>>().join(" ");
    (!spec.read_only && (spec.kind == Kind::Pve || works_on_pve(&text))).then_some(text)
}

impl Unforeseen {
    pub(super) fn note(&self, spec: &Spec, text: &str) {
        self.0
            .borrow_mut()
            .extend(words(text).map(|word| (word.to_owned(), spec.name)));
    }

    fn naming<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> Option<&'static str> {
        names.find_map(|name| self.0.borrow().get(name).copied())
    }
}

/// The things that an error may say the cluster lacks: the files that it names and, if it is about the cluster's
/// setup, what it has in backticks and the ids that end its message and its fix.
fn missed(error: &Error) -> impl Iterator<Item = &str> {
    let is_volume = |word: &&str| {
        word.split_once(':')
            .is_some_and(|(_, name)| name.contains('/'))
    };
    let files = error.message().split_whitespace().filter(is_volume);
    let setup = |text| {
        if error.kind() == ErrorKind::Setup {
            text
        } else {
            ""
        }
    };
    let (message, fix) = (
        setup(error.message()),
        setup(error.fix().unwrap_or_default()),
    );
    let ids = [message, fix]
        .into_iter()
        .filter_map(|text| words(text).last())
        .filter(|id| id.parse::<u32>().is_ok());
    files
        .chain(message.split('`').skip(1).step_by(2))
        .filter_map(|text| words(text).last())
        .chain(ids)
}

impl ModuleCall<'_> {
    /// The end of a PVE task, as it is to be reported.
    pub(super) fn doubted(&self, end: Result<End>) -> Result<End> {
        let (observer, unforeseen) = (self.observer, &self.observer.run_state.unforeseen);
        let own = unforeseen.naming(observer.guest_names.borrow().iter().map(String::as_str));
        let error = match (end, own) {
            (Ok(End::Report(_)), Some(module))
                if observer.task.mode == Mode::Plan && !self.changed =>
            {
                return Err(Error::undetermined(format!(
                    "an earlier `{module}` task may change this guest"
                )));
            }
            (Ok(end), _) => return Ok(end),
            (Err(error), _) => error,
        };
        let status = error.pve().and_then(pvbook_pve::Error::status);
        if observer.run_state.settings.simulation.is_some()
            && status == Some(501)
            && error.pve_said("not implemented")
        {
            return Err(error
                .context("the simulator does not model this")
                .of_kind(ErrorKind::Undetermined));
        }
        let about_state = matches!(error.kind(), ErrorKind::Failed | ErrorKind::Setup)
            && !matches!(status, Some(400..=403));
        let unreal = observer.forecasting() || observer.run_state.settings.simulation.is_some();
        match own
            .filter(|_| !self.has_written)
            .or_else(|| unforeseen.naming(missed(&error)))
        {
            Some(module) if about_state && unreal => Err(error
                .context(format_args!("unless an earlier `{module}` task sees to it"))
                .of_kind(ErrorKind::Undetermined)),
            _ => Err(error),
        }
    }
}
