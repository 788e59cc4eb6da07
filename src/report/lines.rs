//! A line for each thing that happens. Each names its host and task, so it can be read or searched alone.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;

use super::activity::Play;
use super::failures::Repetition;
use super::text::{Text, Tone, count, duration};
use super::{Event, Finished, Options, Status, diff};

/// Under a live view, a play on more hosts than this gets a line per task instead of per host and task.
const FEW_HOSTS: usize = 5;
const STATUS_WIDTH: usize = 8;
const MOST_HOST_WIDTH: usize = 24;
const SHORTEST_TIME_SHOWN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Lines {
    host_width: usize,
    condensed: bool,
    lockstep: bool,
    /// The tasks that some hosts have yet to finish, by location and name.
    tallies: IndexMap<(Option<String>, String), IndexMap<Status, usize>>,
    pub live: bool,
    /// How many lines about tasks have been printed.
    pub printed: usize,
}

impl Lines {
    pub fn new(live: bool) -> Self {
        Self {
            live,
            ..Self::default()
        }
    }

    /// Every event but `TaskFinished`.
    pub fn note(&mut self, event: &Event, options: &Options) {
        let mut text = Text::out();
        match event {
            Event::PlayStarted {
                name,
                hosts,
                lockstep,
                ..
            } => {
                self.end_play();
                self.lockstep = *lockstep;
                self.host_width = hosts
                    .iter()
                    .map(|host| host.len())
                    .max()
                    .unwrap_or(0)
                    .min(MOST_HOST_WIDTH);
                self.condensed = self.live && hosts.len() > FEW_HOSTS && options.verbosity == 0;
                text.end()
                    .add(Tone::Bold, "PLAY ")
                    .cell(Tone::Bold, name, 0);
                text.line(Tone::Dim, &format!(" ({})", count(hosts.len(), "host")));
            }
            Event::ItemFinished {
                host,
                task,
                label,
                status,
                result,
            } => {
                let shows_result =
                    task.module.ends_with("debug") && *status == Status::Ok && !options.plan;
                if !(status.is_failure()
                    || shows_result
                    || (options.lists(*status) && !self.condensed))
                {
                    return;
                }
                self.start(&mut text, *status, host, &task.name);
                text.cell(Tone::Dim, &format!(" (item: {label})"), 0).end();
                if status.is_failure() {
                    text.indented(4, Tone::Plain, &super::event::message(result));
                } else if shows_result {
                    show_result(&mut text, result, true);
                }
            }
            Event::Retrying {
                host,
                task,
                attempt,
                attempts,
            } if !self.condensed => {
                text.cell(Tone::Dim, "retry", STATUS_WIDTH).spaces(1).cell(
                    Tone::Plain,
                    host,
                    self.host_width,
                );
                text.spaces(2).cell(Tone::Plain, &task.name, 0);
                text.line(
                    Tone::Dim,
                    &format!(" (after attempt {attempt} of {attempts})"),
                );
            }
            _ => return,
        }
        self.print(text);
    }

    pub fn finished(
        &mut self,
        finished: &Finished,
        took: Duration,
        repetition: &Repetition,
        play: &Play,
        options: &Options,
    ) {
        let status = finished.status;
        let diffs = finished.show_diff && !finished.changes.is_empty() && !options.plan;
        // A loop's results have been shown already, item by item.
        let shows_result =
            finished.show_result && finished.result.get("results").is_none() && !options.plan;
        let result = (shows_result || options.show_results) && status != Status::Skipped;
        let failure = status.is_failure() && (*repetition == Repetition::New || !self.condensed);
        if diffs || result || failure || (options.lists(status) && !self.condensed) {
            let mut text = Text::out();
            self.heading(&mut text, finished, took);
            if status.is_failure() {
                match (repetition, &finished.diagnostic) {
                    (Repetition::SameAs(host), _) => {
                        text.indented(4, Tone::Dim, &format!("(as on {host})"))
                    }
                    (Repetition::New, Some(diagnostic)) => {
                        text.indented(4, Tone::Plain, diagnostic)
                    }
                    // A loop's failed items have their own lines.
                    _ => text.indented(
                        4,
                        Tone::Plain,
                        &super::event::message_without_items(&finished.result),
                    ),
                };
            } else if status == Status::Undetermined {
                text.indented(4, Tone::Dim, &finished.message());
            }
            if options.verbosity > 0
                || (result && !matches!(status, Status::Failed | Status::Undetermined))
            {
                show_result(
                    &mut text,
                    &finished.result,
                    options.verbosity == 0 || shows_result,
                );
            }
            if diffs {
                for change in &finished.changes {
                    diff::show(&mut text, &change.diff, false);
                }
            }
            self.print(text);
        }
        if self.condensed && !options.plan {
            self.tally(finished, play);
        }
    }

    fn print(&mut self, mut text: Text) {
        self.printed += text.line_count();
        text.print();
    }

    fn start(&self, text: &mut Text, status: Status, host: &str, task: &str) {
        text.cell(status.into(), status.word(), STATUS_WIDTH)
            .spaces(1);
        text.cell(Tone::Plain, host, self.host_width)
            .spaces(2)
            .cell(Tone::Plain, task, 0);
    }

    fn heading(&self, text: &mut Text, finished: &Finished, took: Duration) {
        self.start(text, finished.status, &finished.host, &finished.task.name);
        let mut notes = Vec::new();
        if finished.task.handler {
            notes.push("handler".to_owned());
        }
        if let Some(delegate) = &finished.delegated_to {
            notes.push(format!("on {delegate}"));
        }
        if finished.ignored {
            notes.push("ignored".to_owned());
        }
        if finished.rescued {
            notes.push("rescued".to_owned());
        }
        if took >= SHORTEST_TIME_SHOWN {
            notes.push(duration(took));
        }
        if !notes.is_empty() {
            text.cell(Tone::Dim, &format!(" ({})", notes.join(", ")), 0);
        }
        text.end();
    }

    fn tally(&mut self, finished: &Finished, play: &Play) {
        // A name can differ from host to host, so the location alone identifies a task that has one.
        let task = &finished.task;
        let same = |(location, name): &(Option<String>, String)| {
            *location == task.location && (location.is_some() || *name == task.name)
        };
        let index = self.tallies.keys().position(same).unwrap_or_else(|| {
            self.tallies
                .insert_full((task.location.clone(), task.name.clone()), IndexMap::new())
                .0
        });
        let tally = &mut self.tallies[index];
        *tally.entry(finished.status).or_default() += 1;
        let mut busy = play.hosts.saturating_sub(tally.values().sum());
        if !tally.keys().any(|status| status.is_failure()) {
            busy = busy.saturating_sub(play.failed.len());
        }
        if busy == 0 {
            // In lock-step, the tasks before it have ended too, though not every host ran them.
            let first = if self.lockstep { 0 } else { index };
            for ((_, name), tally) in self.tallies.drain(first..=index) {
                show_tally(&name, &tally);
            }
        }
    }

    pub fn end_play(&mut self) {
        for ((_, name), tally) in self.tallies.drain(..) {
            show_tally(&name, &tally);
        }
    }
}

fn show_tally(name: &str, tally: &IndexMap<Status, usize>) {
    let worst_first = [
        Status::Failed,
        Status::Unreachable,
        Status::Changed,
        Status::Undetermined,
        Status::Ok,
    ];
    let status = worst_first
        .into_iter()
        .find(|status| tally.contains_key(status))
        .unwrap_or(Status::Skipped);
    let parts: Vec<_> = tally
        .iter()
        .map(|(status, hosts)| format!("{hosts} {}", status.word()))
        .collect();
    let mut text = Text::out();
    text.cell(status.into(), status.word(), STATUS_WIDTH)
        .spaces(1)
        .cell(Tone::Plain, name, 0);
    text.line(Tone::Dim, &format!(" ({})", parts.join(", ")))
        .print();
}

/// `brief` leaves out what the line above has said, and shows a lone message as plain text.
fn show_result(text: &mut Text, result: &Value, brief: bool) {
    let fields = match result.as_object() {
        Some(fields) if brief => fields,
        _ => {
            text.indented(4, Tone::Plain, &format!("{result:#}"));
            return;
        }
    };
    let said = [
        "changed",
        "failed",
        "item",
        "ansible_loop_var",
        "ansible_index_var",
        "ansible_loop",
    ];
    let repeats = |key: &str| {
        key.strip_suffix("_lines")
            .is_some_and(|whole| fields.contains_key(whole))
    };
    let mut shown: Vec<_> = fields
        .iter()
        .filter(|(key, _)| !said.contains(&&***key) && !repeats(key))
        .collect();
    if shown.is_empty() {
        shown.extend(fields.iter().filter(|(key, _)| *key == "item"));
    }
    for (key, value) in &shown {
        let line = match value {
            Value::String(message) if *key == "msg" && shown.len() == 1 => message.clone(),
            Value::String(block) if block.contains('\n') => {
                format!("{key}: |\n  {}", block.replace('\n', "\n  "))
            }
            Value::String(plain) if !plain.is_empty() => format!("{key}: {plain}"),
            _ if value.to_string().len() <= 60 => format!("{key}: {value}"),
            _ => format!("{key}: {value:#}"),
        };
        text.indented(4, Tone::Plain, &line);
    }
}
