use pvbook_converge::{Diff, Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{refuse_arguments, yes};
use crate::host::admin::{Answer, PlannedSteps, check_name, query_with_file, script, transition};
use crate::host::files::fstab::Entry;
use crate::host::files::{Access, File, WriteOptions, without_final_slash};

pub(super) static SPEC: Spec = Spec::host::<Mount>("mount")
    .collections(&["ansible.posix", "ansible.builtin"])
    .example("- mount:\n    path: /srv/data\n    src: LABEL=data\n    fstype: ext4\n    state: mounted\n")
    .returns(&[
        ("name", "The mount point."),
        ("src", "As given."),
        ("fstype", "As given."),
        ("opts", "The options."),
        ("fstab", "The table's path."),
        ("backup_file", "The backup's path, or nothing."),
    ]);

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    /// In the table, and mounted.
    Mounted,
    /// In the table.
    Present,
    /// Mounted, with the table untouched.
    Ephemeral,
    /// Not mounted, with the table untouched.
    Unmounted,
    /// Mounted again, which is always a change.
    Remounted,
    /// Not in the table. If it was, it is also unmounted and the mount point removed.
    Absent,
    /// Not in the table.
    AbsentFromFstab,
}

/// Manages a mount, and its line in `/etc/fstab`.
#[derive(Deserialize, JsonSchema)]
struct Mount {
    /// The mount point, or `none` for swap.
    #[schemars(extend("x-aliases" = ["name"]))]
    path: String,
    /// What should be true of the mount and the table.
    state: State,
    /// The device, or whatever else is mounted.
    src: Option<String>,
    /// The type of file system.
    fstype: Option<String>,
    /// Mount options. The default is `defaults`.
    opts: Option<String>,
    /// Keep `opts` out of all output.
    #[serde(default)]
    opts_no_log: bool,
    /// The table's fifth field.
    #[serde(default)]
    dump: u32,
    /// The table's sixth field: the order of checks at boot.
    #[serde(default)]
    passno: u32,
    /// Mount it at boot. Without this, `noauto` is added.
    #[serde(default = "yes")]
    boot: bool,
    /// The table. The default is `/etc/fstab`.
    fstab: Option<String>,
    /// Keep a dated copy of the old table.
    #[serde(default)]
    backup: bool,
}

enum Operation {
    Mount,
    Unmount,
    Remount,
    /// Unmounts one source and mounts another.
    Replace,
}

impl Mount {
    fn entry(&self) -> Entry {
        let mut options = self
            .opts
            .clone()
            .filter(|opts| !opts.is_empty())
            .unwrap_or("defaults".into());
        if !self.boot && !options.split(',').any(|option| option == "noauto") {
            options.push_str(",noauto");
        }
        Entry {
            source: self.src.clone().unwrap_or_default(),
            path: self.path.clone(),
            kind: self.fstype.clone().unwrap_or_default(),
            options,
            dump: self.dump.to_string(),
            pass: self.passno.to_string(),
        }
    }

    /// Swap areas all have the same mount point, so their source tells them apart.
    fn is_this_mount(&self, old: &Entry) -> bool {
        let by_source = !self.path.starts_with('/');
        without_final_slash(&old.path) == without_final_slash(&self.path)
            && (!by_source || self.src.as_ref().is_none_or(|source| *source == old.source))
    }

    fn edited(&self, before: &[String]) -> Vec<String> {
        let new = self.entry();
        let mut after = before.to_vec();
        let found = |line: &str| Entry::parse(line).filter(|old| self.is_this_mount(old));
        match self.state {
            State::Absent | State::AbsentFromFstab => after.retain(|line| found(line).is_none()),
            State::Mounted | State::Present if before.iter().all(|line| found(line).is_none()) => {
                after.push(new.line())
            }
            State::Mounted | State::Present => {
                let differs = |old: Entry| {
                    Entry {
                        path: new.path.clone(),
                        ..old
                    } != new
                };
                for line in &mut after {
                    if found(line).is_some_and(differs) {
                        *line = new.line();
                    }
                }
            }
            State::Ephemeral | State::Unmounted | State::Remounted => {}
        }
        after
    }

    /// What has to be done to the running system, with its command. `old` is the table's entry.
    fn action(
        &self,
        answer: &Answer,
        old: Option<&Entry>,
        fstab_changed: bool,
    ) -> Result<Option<(Operation, String)>> {
        let new = self.entry();
        let path = quote(&self.path);
        let real = answer.get("real_path");
        let mounted = answer
            .get("mounts")
            .lines()
            .filter_map(Entry::parse)
            .rfind(|entry| entry.path == real);
        let mount = |entry: &Entry| {
            format!(
                "mount -t {} -o {} {} {path}",
                quote(&entry.kind),
                quote(&entry.options),
                quote(&entry.source)
            )
        };
        let remount =
            |options: &str| format!("mount -o {} {path}", quote(&format!("remount,{options}")));
        let same_source = |now: &Entry| {
            answer.has("bound")
                || [&new.source, &answer.get("device"), &answer.get("loop")].contains(&&now.source)
        };
        Ok(match (self.state, &mounted) {
            (State::Mounted | State::Ephemeral, None) => Some((
                Operation::Mount,
                format!(
                    "made=; [ -e {path} ] || {{ mkdir -p {path} && made=1; }} || exit\n\
                     {} || {{ [ -z \"$made\" ] || rmdir {path}; exit 1; }}",
                    mount(&new)
                ),
            )),
            (State::Mounted, Some(_)) if !fstab_changed => None,
            (State::Mounted, Some(now))
                if same_source(now) || old.is_some_and(|old| old.source == new.source) =>
            {
                // Network file systems refuse most changes of options while mounted.
                Some((
                    Operation::Remount,
                    format!(
                        "{} || {{ umount {path} && {}; }}",
                        remount(&new.options),
                        mount(&new)
                    ),
                ))
            }
            (State::Mounted, Some(_)) if old.is_some() => Some((
                Operation::Replace,
                format!("umount {path} && {}", mount(&new)),
            )),
            (State::Ephemeral, Some(now)) if same_source(now) => {
                Some((Operation::Remount, remount(&new.options)))
            }
            (State::Mounted | State::Ephemeral, Some(now)) => {
                return Err(Error::failed(format!(
                    "{} is mounted from {}, not {}",
                    self.path, now.source, new.source
                ))
                .help("unmount it first, with `state: unmounted`"));
            }
            (State::Remounted, Some(_)) => {
                let command = match self.opts.as_ref().or(old.map(|old| &old.options)) {
                    Some(options) => remount(options),
                    None => format!("mount -o remount {path}"),
                };
                Some((Operation::Remount, command))
            }
            (State::Remounted, None) => {
                let unlisted =
                    || answer.missing(format!("{} is neither mounted nor in the table", self.path));
                Some((Operation::Mount, mount(old.ok_or_else(unlisted)?)))
            }
            (State::Unmounted, Some(_)) => Some((Operation::Unmount, format!("umount {path}"))),
            (State::Absent, Some(_)) if fstab_changed => {
                Some((Operation::Unmount, format!("umount {path}")))
            }
            _ => None,
        })
    }
}

impl Module for Mount {
    type Observed = (File, Answer);

    fn check(&self) -> Result<()> {
        if let Some(source) = &self.src {
            check_name("src", source)?;
        }
        if let Some(kind) = &self.fstype {
            check_name("fstype", kind)?;
        }
        let describes = matches!(
            self.state,
            State::Mounted | State::Present | State::Ephemeral
        );
        let mounts = matches!(
            self.state,
            State::Mounted | State::Ephemeral | State::Remounted
        );
        let swap = !mounts && matches!(self.path.as_str(), "none" | "swap");
        refuse_arguments([
            (
                describes && (self.src.is_none() || self.fstype.is_none()),
                "src",
                "this state needs `src` and `fstype`",
            ),
            (
                !self.path.starts_with('/') && !swap,
                "path",
                "`path` must be absolute (or `none` for swap, in the table only)",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        if self.opts_no_log
            && let Some(options) = &self.opts
        {
            observer.secret(options);
        }
        let text = format!(
            "p={} s={}; pv_field real_path; readlink -f \"$p\" || printf %s \"$p\"\n\
             pv_field mounts; cat /proc/mounts || exit; pv_field device\n\
             case $s in /*) readlink -f \"$s\"; [ ! \"$s\" -ef \"$p\" ] || pv_field bound;; *=*) findfs \"$s\";; esac\n\
             [ ! -f \"$s\" ] || {{ d=$(losetup -j \"$s\" 2>/dev/null); pv_field loop \"${{d%%:*}}\"; }}",
            quote(without_final_slash(&self.path)),
            quote(self.src.as_deref().unwrap_or_default())
        );
        query_with_file(
            observer,
            self.fstab.as_deref().unwrap_or("/etc/fstab"),
            &text,
        )
        .await
    }

    fn plan(&self, (file, answer): Self::Observed) -> Result<Plan> {
        let before = file.lines()?;
        let new = self.entry();
        let after = self.edited(&before);
        let old = before
            .iter()
            .filter_map(|line| Entry::parse(line))
            .rfind(|old| self.is_this_mount(old));
        let mut work = PlannedSteps::default();
        // Mounting comes first: a line that cannot be mounted would stop the next boot.
        if let Some((operation, command)) = self.action(&answer, old.as_ref(), before != after)? {
            let (verb, from, to) = match operation {
                Operation::Mount => ("mount", "unmounted", "mounted"),
                Operation::Unmount => ("unmount", "mounted", "unmounted"),
                Operation::Remount => ("remount", "mounted", "remounted"),
                Operation::Replace => ("replace", "mounted", "remounted"),
            };
            work.add(
                answer.step("mounts", format!("{verb} {}", self.path), script(&command)),
                [transition(&self.path, from, to)],
            );
        }
        let mut backup = None;
        if before != after {
            let access = Access::default();
            let edit = file.edit_lines(
                &after,
                WriteOptions {
                    backup: self.backup,
                    parents: true,
                    ..WriteOptions::new(&access)
                },
            )?;
            backup = edit.as_ref().and_then(|edit| edit.backup.clone());
            work.edit(edit);
        }
        if self.state == State::Absent && !work.is_empty() && self.path.starts_with('/') {
            // A directory that still holds files stays.
            let tidy = script(&format!("rmdir {} 2>/dev/null || :", quote(&self.path)));
            let diff = Diff::value(
                format!("the directory {}", self.path),
                Some("if empty".into()),
                None,
            );
            work.add(
                answer.step("mounts", format!("remove {}", self.path), tidy),
                [diff],
            );
        }
        let mut report = Report::new()
            .with("name", new.path)
            .with("opts", new.options)
            .with("dump", new.dump)
            .with("passno", new.pass)
            .with("fstab", file.path.as_str())
            .with("boot", if self.boot { "yes" } else { "no" })
            .with("backup_file", backup.unwrap_or_default())
            .warn_all(file.format_warning());
        for (key, value) in [("src", &self.src), ("fstype", &self.fstype)] {
            if let Some(value) = value {
                report = report.with(key, value.as_str());
            }
        }
        Ok(work.plan(report))
    }
}
