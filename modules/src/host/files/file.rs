use jiff::civil::DateTime;
use pvbook_converge::{Change, Diff, Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::Script;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::access::Adjustment;
use super::entry::{Entry, Kind};
use super::flags::{FlagChange, READ_FLAGS};
use super::link::Link;
use super::path::{base_name, without_final_slash};
use super::probe::registers_diff;
use super::result_diff::AttributeDiff;
use super::tree::{BatchedCommands, Listed, list_command, listed};
use super::{Access, Fields, File, Probe};
use crate::arguments::yes;

pub(super) static SPEC: Spec = Spec::host::<Path>("file")
    .example("- file:\n    path: /etc/rancher/k3s\n    state: directory\n    mode: '0755'\n")
    .returns(&[
        ("path", "The path; called `dest` for a link or a touch."),
        (
            "state",
            "What is there now, with its `mode`, `owner`, `group`, `uid`, `gid` and `size`.",
        ),
    ]);

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    Absent,
    Directory,
    File,
    Hard,
    Link,
    Touch,
}

/// For the `diff` of a directory that is removed.
const LIST_CONTENT: &str = r#"if [ -d "$f" ] && [ ! -L "$f" ]; then
pv_field directories; find "$f" -mindepth 1 -type d -print0; pv_field files; find "$f" ! -type d -print0; fi"#;

/// Makes or removes a directory, link or empty file, and sets owner, mode and times.
#[derive(Deserialize, JsonSchema)]
struct Path {
    /// The path.
    #[schemars(extend("x-aliases" = ["dest", "name"]))]
    path: String,
    /// What should be there. By default, whatever is; `file` never creates one.
    state: Option<State>,
    /// What a link points to.
    src: Option<String>,
    /// Also set the owner, mode and times of everything in the directory.
    #[serde(default)]
    recurse: bool,
    /// Make a link although its source is missing, or a file or an empty directory is in the way.
    #[serde(default)]
    force: bool,
    /// Set the owner, mode and times of what a link leads to.
    #[serde(default = "yes")]
    follow: bool,
    /// `now`, `preserve`, or a time in the target's zone.
    modification_time: Option<String>,
    /// The format of `modification_time`, `%Y%m%d%H%M.%S` by default.
    modification_time_format: Option<String>,
    /// `now`, `preserve`, or a time in the target's zone.
    access_time: Option<String>,
    /// The format of `access_time`, `%Y%m%d%H%M.%S` by default.
    access_time_format: Option<String>,
    /// Flags for `chattr`: `+i` adds one, `-i` removes it, and `i` removes the others. Not for links or `recurse`.
    #[schemars(extend("x-aliases" = ["attr"]))]
    attributes: Option<String>,
    #[serde(flatten)]
    access: Access,
}

enum Observed {
    /// With what is below it, if that matters, and whether each of those was reached by following links.
    Plain(Box<File>, Vec<(Listed, bool)>),
    Link(Box<Link>),
}

impl Path {
    fn is_link(&self) -> bool {
        matches!(self.state, Some(State::Link | State::Hard))
    }

    fn src(&self) -> Option<&str> {
        self.src.as_deref().filter(|src| !src.is_empty())
    }

    /// The path for the result. It keeps the task's final slash, to which a playbook may add a name.
    fn reported_path(&self, file: &File) -> String {
        let slashes = self.path.strip_prefix(without_final_slash(&self.path));
        format!("{}{}", file.path, slashes.unwrap_or_default())
    }

    fn flag_change(&self) -> Result<Option<FlagChange<'_>>> {
        let Some(text) = &self.attributes else {
            return Ok(None);
        };
        if self.recurse || self.is_link() {
            let problem = "attributes are not supported for a link or with recurse";
            return Err(Error::unsupported(problem).help("run chattr with the command module"));
        }
        FlagChange::parse(text).map(Some)
    }

    /// What `entry`, or a new one, needs to have the times that were asked for.
    fn times(&self, path: &str, entry: Option<&Entry>) -> Result<Adjustment> {
        let mut adjustment = Adjustment::default();
        let default = if self.state == Some(State::Touch) {
            "now"
        } else {
            "preserve"
        };
        let own = if entry.is_some_and(|entry| entry.kind() == Kind::Link) {
            " -h"
        } else {
            ""
        };
        for (flag, what, wanted, format, current) in [
            (
                "-m",
                "mtime",
                &self.modification_time,
                &self.modification_time_format,
                entry.map(|e| &e.modified),
            ),
            (
                "-a",
                "atime",
                &self.access_time,
                &self.access_time_format,
                entry.map(|e| &e.accessed),
            ),
        ] {
            let (option, after) = match wanted.as_deref().unwrap_or(default) {
                "preserve" => continue,
                "now" => (String::new(), "now".to_owned()),
                text => {
                    let format = format.as_deref().unwrap_or("%Y%m%d%H%M.%S");
                    let time = DateTime::strptime(format, text).map_err(|error| {
                        Error::invalid(format!(
                            "the time `{text}` does not fit the format {format}: {error}"
                        ))
                    })?;
                    (
                        time.strftime(" -t %Y%m%d%H%M.%S").to_string(),
                        time.strftime("%Y-%m-%d %H:%M:%S").to_string(),
                    )
                }
            };
            let before = current.map(|time| time.local.clone());
            if before.as_ref() != Some(&after) {
                adjustment
                    .commands
                    .push(format!("touch -c{own} {flag}{option}"));
                adjustment
                    .attributes
                    .set(what, before.clone(), after.as_str());
                adjustment
                    .diffs
                    .push(Diff::value(format!("{path} {what}"), before, Some(after)));
            }
        }
        // Anyone who may write a file can set both times to now, but only its owner can set one.
        if adjustment.commands == ["-m", "-a"].map(|flag| format!("touch -c{own} {flag}")) {
            adjustment.commands = vec![format!("touch -c{own}")];
        }
        Ok(adjustment)
    }

    /// The commands that give `entry`, or a new one of `kind`, the task's owner, mode and times.
    fn needed_adjustment(
        &self,
        file: &File,
        entry: Option<&Entry>,
        kind: Kind,
    ) -> Result<Adjustment> {
        let mut adjustment = match entry {
            Some(entry) => self.access.adjust(&file.path, entry, file.umask)?,
            None => self.access.for_new(kind, file.umask)?,
        };
        let times = self.times(&file.path, entry)?;
        adjustment.commands.extend(times.commands);
        if entry.is_some() {
            adjustment.diffs.extend(times.diffs);
            adjustment.attributes.extend(times.attributes);
        }
        if let Some(change) = self.flag_change()? {
            change.add_to(&mut adjustment, file);
        }
        Ok(adjustment)
    }

    fn remove(&self, file: &File) -> Result<Plan> {
        let mut report = Report::new()
            .with("path", self.reported_path(file))
            .with("state", "absent");
        let Some(entry) = &file.entry else {
            return Ok(report.into());
        };
        if matches!(base_name(&file.path), "" | "." | "..") {
            return Err(Error::failed(format!("refusing to remove `{}`", file.path))
                .help("check that no variable in the path is empty"));
        }
        if file.registers_diff {
            let mut diff = AttributeDiff::of_path(&file.path, entry.state(), "absent");
            if entry.is_directory() {
                let paths = |name| {
                    let list = file.fields.text(name).unwrap_or_default();
                    json!(list.split_terminator('\0').collect::<Vec<_>>())
                };
                let content = json!({"directories": paths("directories"), "files": paths("files")});
                diff.before.insert("path_content".into(), content);
            }
            report = report.with("diff", diff.into_fields());
        }
        let diff = Diff::value(&file.path, Some(entry.state().to_owned()), None);
        Ok(file
            .change("remove", format!("rm -rf {}", file.word()), vec![diff])
            .plan(report))
    }

    async fn below(&self, observer: &Observer, file: &File) -> Result<Vec<(Listed, bool)>> {
        let list = async |follow: bool| {
            // With links followed, find complains of loops and still lists all there is.
            let text = list_command("item", &file.word(), follow)
                + if follow { " 2>/dev/null; true" } else { "" };
            let items = listed(&Fields::read(observer, Script::new(text)).await?, "item")?;
            Ok::<Vec<_>, Error>(items.into_iter().map(|item| (item, follow)).collect())
        };
        let mut items = list(false).await?;
        let is_link = |(item, _): &(Listed, bool)| item.entry.kind() == Kind::Link;
        if self.follow && items.iter().any(is_link) {
            items.retain(is_link);
            items.extend(list(true).await?);
        }
        Ok(items)
    }

    fn plan_plain(&self, file: &File, below: &[(Listed, bool)]) -> Result<Plan> {
        let path = file.path.as_str();
        let state = match (self.state, file.kind()) {
            (Some(State::Absent), _) => return self.remove(file),
            (Some(state), _) => state,
            (None, Some(Kind::Directory)) => State::Directory,
            (None, None) if self.recurse => State::Directory,
            (None, Some(Kind::Link)) => State::Link,
            (None, _) => State::File,
        };
        let found = file.entry.as_ref().map_or("absent", Entry::state);
        let refuse = |message: String| Err(file.refusal(message).with("state", found));
        let word = file.word();
        let (kind, create) = match (state, file.kind()) {
            (State::Directory, None) => (
                Kind::Directory,
                self.access.make_directories(&word, file.umask)?,
            ),
            // A file that cannot be given its owner or mode is taken away again.
            (State::Touch, None) => (
                Kind::File,
                format!(
                    "true >>{word} || exit\npv_made={word}; trap '[ $? = 0 ] || rm -f \"$pv_made\"' EXIT\n"
                ),
            ),
            (State::Directory, Some(kind)) if kind != Kind::Directory => {
                return refuse(format!("{path} already exists as a {found}"));
            }
            (State::File, Some(Kind::Directory | Kind::Link)) | (_, None) => {
                return refuse(format!("file ({path}) is {found}, cannot continue"));
            }
            (_, Some(kind)) => (kind, String::new()),
        };
        if self.recurse && kind != Kind::Directory {
            return refuse("recurse option requires state to be 'directory'".into());
        }
        let mut adjustment = self.needed_adjustment(file, file.entry.as_ref(), kind)?;
        if !file.exists() {
            let made = if kind == Kind::Directory {
                "directory"
            } else {
                "file"
            };
            adjustment
                .diffs
                .push(Diff::value(path, None, Some(made.to_owned())));
        }
        let text = create + &adjustment.script(&word);
        let edit = file.brief_edit("set up", text, adjustment.diffs);
        let mut report = match &file.link {
            Some((_, text)) if self.state.is_none() => {
                Report::new().with("dest", path).with("src", text.as_str())
            }
            _ => Report::new().with(
                if state == State::Touch {
                    "dest"
                } else {
                    "path"
                },
                self.reported_path(file),
            ),
        };
        report = report.warn_all(file.unknown_owner_warnings());
        if file.registers_diff {
            let new_state = match state {
                State::Touch => "touch",
                State::Directory => "directory",
                _ => found,
            };
            let mut diff = AttributeDiff::of_path(path, found, new_state);
            diff.extend(adjustment.attributes);
            report = report.with("diff", diff.into_fields());
        }
        let mut batch = BatchedCommands::default();
        for (item, followed) in below {
            batch.adjust(&self.access, item, file.umask, *followed)?;
            for command in self.times(path, Some(&item.entry))?.commands {
                batch.add(command, &item.path);
            }
        }
        if batch.is_empty() {
            return Ok(file.conclude(edit, report));
        }
        // The directory itself comes last, in case its new mode shuts us out.
        let (steps, diffs) = batch.finish();
        let mut change = Change::new(report.with_all(file.summary()));
        for step in steps {
            change = change.step(step);
        }
        let edit = edit.unwrap_or_else(|| file.empty_edit());
        Ok(file.end_change_with(change.diffs(diffs), edit))
    }
}

impl Module for Path {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let problem = if self.path.is_empty() && self.state != Some(State::Absent) {
            "path is empty"
        } else if self.recurse && self.state.is_some_and(|state| state != State::Directory) {
            "recurse option requires state to be 'directory'"
        } else if self.src().is_some() && self.state.is_some() && !self.is_link() {
            "src option requires state to be 'link' or 'hard'"
        } else {
            self.times("", None)?;
            self.flag_change()?;
            return self.access.check();
        };
        Err(Error::invalid(problem))
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        // With its slash, a link would be taken for the directory that it leads to.
        let path = match self.path.as_str() {
            "" => "",
            path => without_final_slash(path),
        };
        if self.is_link() || self.src().is_some() {
            let link = Link::observe(
                observer,
                path,
                self.src(),
                self.state == Some(State::Hard),
                self.follow,
            )
            .await?;
            if self.state.is_none() && link.file.link.is_none() {
                return Err(Error::failed(
                    "src option requires state to be 'link' or 'hard'",
                ));
            }
            return Ok(Observed::Link(link.into()));
        }
        let removes = self.state == Some(State::Absent);
        let mut probe = Probe::new(path).follow(self.follow && !removes);
        if removes && registers_diff(observer) {
            probe = probe.also(LIST_CONTENT);
        }
        if !removes && observer.check_mode() {
            probe = probe.also(&self.access.look_up_owners());
        }
        if self.attributes.is_some() {
            probe = probe.also(READ_FLAGS);
        }
        let mut file = probe.on(observer).await?;
        let names_kind = matches!(self.state, Some(State::Directory | State::File));
        if self.follow && names_kind && !self.path.ends_with('/') {
            file.resolve_link();
        }
        let below = if self.recurse && file.is_directory() {
            self.below(observer, &file).await?
        } else {
            Vec::new()
        };
        Ok(Observed::Plain(file.into(), below))
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        match observed {
            Observed::Plain(file, below) => self.plan_plain(&file, &below),
            Observed::Link(link) => link.plan(self.force, self.follow, &|file, entry| {
                self.needed_adjustment(file, entry, Kind::Link)
            }),
        }
    }
}
