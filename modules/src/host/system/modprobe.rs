use std::collections::BTreeSet;

use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{Presence, refuse_arguments};
use crate::host::admin::{
    Answer, NO_EFFECT, PlannedSteps, check_line, query, script, transition, words,
};
use crate::host::files::split;
use crate::host::files::{File, Probe};

pub(super) static SPEC: Spec = Spec::host::<Modprobe>("modprobe")
    .collections(&["community.general", "ansible.builtin"])
    .example("- modprobe:\n    name: br_netfilter\n    persistent: present\n")
    .returns(&[
        ("name", "As given."),
        ("params", "As given."),
        ("state", "As given."),
    ]);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Persistence {
    #[default]
    Disabled,
    Present,
    Absent,
}

/// Loads or unloads a kernel module.
#[derive(Deserialize, JsonSchema)]
struct Modprobe {
    /// The module.
    name: String,
    /// Whether it should be loaded.
    #[serde(default)]
    state: Presence,
    /// Its parameters, as `a=1 b=2`. A loaded module is not reloaded; each value that differs is reported.
    #[serde(default)]
    params: String,
    /// Whether it is loaded, with `params`, at boot. `disabled` leaves that as it is.
    #[serde(default)]
    persistent: Persistence,
}

const LOAD: &str = "/etc/modules-load.d";
const OPTIONS: &str = "/etc/modprobe.d";

impl Modprobe {
    fn is_this_module(&self, name: &str) -> bool {
        name.replace('-', "_") == self.name.replace('-', "_")
    }

    /// The kernel does not tell `-` from `_` in a module's name.
    fn pattern(&self) -> String {
        self.name.replace('-', "_").replace('_', "[-_]")
    }

    /// A shell command that succeeds if the module is loaded.
    fn is_loaded(&self) -> String {
        format!("grep -qs '^{} ' /proc/modules", self.pattern())
    }

    /// What a line says about this module: its parameters, or for a line that loads it, nothing.
    fn setting<'a>(&self, line: &'a str) -> Option<Vec<&'a str>> {
        match line
            .split('#')
            .next()?
            .split_whitespace()
            .collect::<Vec<_>>()[..]
        {
            [name] if self.is_this_module(name) => Some(Vec::new()),
            ["options", name, ref rest @ ..] if self.is_this_module(name) => Some(rest.to_vec()),
            _ => None,
        }
    }

    /// A warning for each of `params` that the loaded module has with another value.
    fn unapplied_parameters(&self, answer: &Answer) -> Result<Vec<String>> {
        let parameters = split(&self.params)?;
        if !self.state.wanted() {
            return Ok(Vec::new());
        }
        let running = answer.get("running");
        let mut warnings = Vec::new();
        for parameter in parameters {
            let Some((key, wanted)) = parameter.split_once('=') else {
                continue;
            };
            let heading = format!("/parameters/{}:", key.replace('-', "_"));
            let Some((_, value)) = running.lines().find_map(|line| line.split_once(&heading))
            else {
                continue;
            };
            // The kernel shows a boolean as Y or N, however it was given.
            let is_same = value.eq_ignore_ascii_case(wanted)
                || matches!((value, wanted), ("Y", "1") | ("N", "0"));
            if !is_same {
                warnings.push(format!(
                    "{} runs with {key}={value}; {parameter} needs it to be loaded again",
                    self.name
                ));
            }
        }
        Ok(warnings)
    }

    /// Makes `wanted` the module's only lines in one directory's files. Others are commented out.
    fn persist(
        &self,
        directory: &str,
        wanted: &[String],
        files: &[File],
        work: &mut PlannedSteps,
    ) -> Result<()> {
        let files = files.iter().filter(|file| file.path.starts_with(directory));
        let files = files
            .map(|file| Ok((file, file.lines()?)))
            .collect::<Result<Vec<_>>>()?;
        let meaning = |lines: &mut dyn Iterator<Item = &String>| {
            let settings: Vec<_> = lines.filter_map(|line| self.setting(line)).collect();
            (
                settings.is_empty(),
                settings
                    .into_iter()
                    .flatten()
                    .map(str::to_owned)
                    .collect::<BTreeSet<_>>(),
            )
        };
        if meaning(&mut files.iter().flat_map(|(_, lines)| lines)) == meaning(&mut wanted.iter()) {
            return Ok(());
        }
        for (file, mut after) in files {
            if file.path == format!("{directory}/{}.conf", self.name) && !wanted.is_empty() {
                after.retain(|line| self.setting(line).is_none());
                after.extend_from_slice(wanted);
            } else {
                for line in &mut after {
                    if self.setting(line).is_some() {
                        line.insert(0, '#');
                    }
                }
            }
            work.edit(file.with_lines(&after)?);
        }
        Ok(())
    }
}

impl Module for Modprobe {
    type Observed = (Answer, Vec<File>);

    fn check(&self) -> Result<()> {
        check_line("params", &self.params)?;
        let plain = self
            .name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        refuse_arguments([
            (
                !plain || self.name.is_empty() || self.name.starts_with('-'),
                "name",
                "`name` is not a kernel module's name",
            ),
            (
                split(&self.params)?
                    .iter()
                    .any(|word| word.starts_with('-')),
                "params",
                "`params` cannot hold an option",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let name = &self.name;
        let (pattern, is_loaded) = (self.pattern(), self.is_loaded());
        let text = format!(
            "! {is_loaded} || pv_field loaded\n\
             ! grep -qs '/{pattern}\\.ko$' \"/lib/modules/$(uname -r)/modules.builtin\" || pv_field built_in\n\
             pv_field running; grep -sH '' /sys/module/{pattern}/parameters/*\n\
             pv_field files; grep -ls '{pattern}' {LOAD}/*.conf {OPTIONS}/*.conf"
        );
        let answer = query(observer, &text).await?;
        let mut paths = BTreeSet::new();
        if self.persistent != Persistence::Disabled {
            paths.extend(answer.get("files").lines().map(str::to_owned));
            paths.extend([LOAD, OPTIONS].map(|directory| format!("{directory}/{name}.conf")));
        }
        let probes: Vec<_> = paths
            .iter()
            .map(|path| Probe::exact(path).follow(true).content())
            .collect();
        Ok((answer, Probe::all(observer, &probes).await?))
    }

    fn plan(&self, (answer, files): Self::Observed) -> Result<Plan> {
        let name = &self.name;
        let mut work = PlannedSteps::default();
        if answer.has("built_in") && !self.state.wanted() {
            return Err(Error::failed(format!(
                "{name} is built into the kernel, so it cannot be unloaded"
            )));
        }
        if (answer.has("loaded") || answer.has("built_in")) != self.state.wanted() {
            let (verb, arguments, before) = match self.state {
                Presence::Present => (
                    "load",
                    // An alias, or a module that modprobe.d bars, never shows up under this name.
                    format!(
                        "{name}{} || exit\n{} || echo '{NO_EFFECT}'",
                        words(split(&self.params)?),
                        self.is_loaded()
                    ),
                    "absent",
                ),
                Presence::Absent => ("unload", format!("-r {name}"), "present"),
            };
            let command = script(&format!(
                "pv_need modprobe 'install kmod'; modprobe {arguments}"
            ));
            let diff = transition(format!("kernel module {name}"), before, self.state.name());
            work.add(
                answer.step("kernel modules", format!("{verb} {name}"), command),
                [diff],
            );
        }
        let mut load = Vec::new();
        let mut options = Vec::new();
        if self.persistent == Persistence::Present {
            load.push(name.clone());
            let each: Vec<_> = if self.params.contains('"') {
                vec![&*self.params]
            } else {
                self.params.split_whitespace().collect()
            };
            options.extend(
                each.iter()
                    .map(|parameter| format!("options {name} {parameter}")),
            );
        }
        self.persist(LOAD, &load, &files, &mut work)?;
        self.persist(OPTIONS, &options, &files, &mut work)?;
        let report = Report::new()
            .with("name", name.as_str())
            .with("params", self.params.as_str());
        let report = report
            .warn_all(self.unapplied_parameters(&answer)?)
            .warn_all(files.iter().filter_map(File::format_warning));
        Ok(work.plan(report.with("state", self.state.name())))
    }
}
