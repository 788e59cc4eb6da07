use pvbook_converge::{Change, Diff, Done, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::listed;
use crate::arguments::{refuse_arguments, unless_empty};
use crate::host::admin::{
    Answer, check_name, flags, option, query, script, stdout_of, transition, with_output, words,
};
use crate::host::facts::python_interpreter;
use crate::host::files::split;
use crate::host::files::{expand, expand_path};

pub(super) static SPEC: Spec = Spec::host::<Pip>("pip")
    .example("- pip:\n    name: ['httpie>=3']\n    virtualenv: /opt/httpie\n")
    .returns(&[
        ("name", "As given."),
        ("version", "As given."),
        ("requirements", "As given."),
        ("virtualenv", "As given."),
        ("cmd", "pip's arguments."),
        ("stdout", "What pip printed, if it ran."),
    ]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    #[default]
    Present,
    Absent,
    Latest,
    Forcereinstall,
}

/// Installs or removes Python packages with the target's pip.
#[derive(Deserialize, JsonSchema)]
struct Pip {
    /// Packages, as pip takes them.
    name: Option<Vec<String>>,
    /// The version of the one package in `name`.
    version: Option<String>,
    /// A requirements file on the target.
    #[serde(default, deserialize_with = "unless_empty")]
    requirements: Option<String>,
    /// What should be true of the packages.
    #[serde(default)]
    state: State,
    /// A virtual environment to work in. It is made if it is missing.
    #[serde(default, deserialize_with = "unless_empty")]
    virtualenv: Option<String>,
    /// What makes it. The default is `virtualenv` if the target has that, or else `python3 -m venv`.
    virtualenv_command: Option<String>,
    /// The Python to make it with.
    #[serde(default, deserialize_with = "unless_empty")]
    virtualenv_python: Option<String>,
    /// Let a new one see the system's packages.
    #[serde(default)]
    virtualenv_site_packages: bool,
    /// The pip to run, outside a virtual environment. By default, that of `ansible_python_interpreter` or `python3`.
    executable: Option<String>,
    /// More arguments for pip.
    extra_args: Option<String>,
    /// Install in editable mode.
    #[serde(default)]
    editable: bool,
    /// Allow changing a Python that the system's package manager owns.
    #[serde(default)]
    break_system_packages: bool,
    /// The directory to run in.
    #[serde(default, deserialize_with = "unless_empty")]
    chdir: Option<String>,
    /// The umask to run with, such as `'0022'`.
    #[serde(default, deserialize_with = "unless_empty")]
    umask: Option<String>,
}

const LIST: &str = "py_pip list --format=freeze 2>/dev/null";

fn canonical(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', '.'], "-")
}

/// Whether a spec is installed, if its name and version alone can tell.
fn is_installed(spec: &str, listing: &str) -> Option<bool> {
    let (name, version) = spec
        .split_once("==")
        .map_or((spec, None), |(name, version)| (name, Some(version.trim())));
    let is_file = [".whl", ".gz", ".zip"]
        .iter()
        .any(|suffix| name.ends_with(suffix))
        || name.starts_with('.');
    if is_file
        || spec.contains(';')
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    {
        return None;
    }
    let mut packages = listing.lines().filter_map(|line| line.split_once("=="));
    match packages.find(|(installed, _)| canonical(installed) == canonical(name)) {
        Some((_, installed)) if version.is_none_or(|version| version == installed) => Some(true),
        // Only pip knows whether two spellings, such as `1.0` and `1.0.0`, are the same version.
        Some(_) => None,
        None => Some(false),
    }
}

impl Pip {
    fn specs(&self) -> Vec<String> {
        let mut specs: Vec<String> = Vec::new();
        for part in listed(self.name.as_deref().unwrap_or_default()) {
            // `a>1,<2` and `a[b,c]` were cut at their commas like any list.
            match specs.last_mut() {
                Some(last)
                    if part.starts_with(['<', '>', '=', '!', '~']) && !part.starts_with("~/")
                        || last.matches('[').count() > last.matches(']').count() =>
                {
                    last.extend([",", part])
                }
                _ => specs.push(part.to_owned()),
            }
        }
        if let (Some(version), [spec]) = (
            self.version.as_deref().filter(|text| !text.is_empty()),
            &mut specs[..],
        ) {
            if version.starts_with(|c: char| c.is_ascii_digit()) {
                spec.push_str("==");
            }
            spec.push_str(version);
        }
        specs
    }

    /// Defines `py_pip`, and `$v` as the virtual environment. `python` is a shell word for the host's Python, or an empty one.
    fn prelude(&self, python: &str) -> String {
        let program = match (&self.virtualenv, &self.executable) {
            (Some(_), _) => "PATH=$v/bin:$PATH \"$v/bin/python\" -m pip".to_owned(),
            (_, Some(program)) => expand(program),
            _ => "\"${python:-python3}\" -m pip".to_owned(),
        };
        format!(
            "export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_INPUT=1{}\n{}cd -P {} || exit\npython={python} v={}; py_pip() {{ {program} \"$@\"; }}\n",
            flags(&[("PIP_BREAK_SYSTEM_PACKAGES=1", self.break_system_packages)]),
            self.umask
                .as_ref()
                .map(|umask| format!("umask {umask}\n"))
                .unwrap_or_default(),
            self.chdir
                .as_deref()
                .map_or("\"${TMPDIR:-/tmp}\"".to_owned(), expand_path),
            expand_path(self.virtualenv.as_deref().unwrap_or_default()),
        )
    }

    fn arguments(&self) -> Result<String> {
        let verb = match self.state {
            State::Present => "install",
            State::Absent => "uninstall -y",
            State::Latest => "install -U",
            State::Forcereinstall => "install -U --force-reinstall",
        };
        let editable = flags(&[("-e", self.editable && self.state != State::Absent)]);
        let specs: String = self
            .specs()
            .iter()
            .map(|spec| editable.clone() + &words([spec]))
            .collect();
        let file = self
            .requirements
            .as_deref()
            .map(|path| format!(" -r {}", expand_path(path)))
            .unwrap_or_default();
        Ok(format!(
            "{verb}{}{specs}{file}",
            words(split(self.extra_args.as_deref().unwrap_or_default())?)
        ))
    }

    fn make_environment(&self) -> Result<String> {
        let site = flags(&[("--system-site-packages", self.virtualenv_site_packages)]);
        let python = option("-p", self.virtualenv_python.as_ref());
        Ok(match &self.virtualenv_command {
            Some(command) => format!("{}{site}{python} \"$v\"", words(split(command)?)),
            None => format!(
                "if pv_has virtualenv; then virtualenv{site}{python} \"$v\"; else{} -m venv{site} \"$v\"; fi",
                words([self.virtualenv_python.as_deref().unwrap_or("python3")])
            ),
        })
    }

    /// Shell text that lists what is installed. Only `pip freeze` tells two commits of one version apart.
    fn listing(&self) -> String {
        let may_name_a_repository =
            self.requirements.is_some() || self.specs().iter().any(|spec| spec.contains('+'));
        if may_name_a_repository {
            format!("{{ {LIST} && {{ py_pip freeze 2>/dev/null | grep @ || :; }}; }}")
        } else {
            LIST.to_owned()
        }
    }

    /// A warning for each argument that shapes a new virtual environment, and that this one does not match.
    fn unapplied_arguments(&self, answer: &Answer) -> Vec<String> {
        let arguments = [
            (
                "virtualenv_site_packages",
                self.virtualenv_site_packages,
                answer.has("isolated"),
            ),
            (
                "virtualenv_python",
                self.virtualenv_python.is_some(),
                answer.has("other_python"),
            ),
        ];
        let mut warnings = Vec::new();
        for (argument, _, differs) in arguments.into_iter().filter(|(_, given, _)| *given) {
            match &self.virtualenv {
                None => warnings.push(format!("`{argument}` has no effect without `virtualenv`")),
                Some(path) if differs => {
                    warnings.push(format!(
                        "{path} does not match `{argument}`; remove it to have it made again"
                    ));
                }
                Some(_) => {}
            }
        }
        warnings
    }

    /// Whether pip installs into a directory that its list of packages leaves out.
    fn installs_out_of_sight(&self) -> bool {
        let mut words = self
            .extra_args
            .iter()
            .flat_map(|more| more.split_whitespace());
        words.any(|word| {
            matches!(
                word.split('=').next(),
                Some("-t" | "--target" | "--prefix" | "--root")
            )
        })
    }

    /// Whether there is something to do, if the list of installed packages can tell.
    fn is_needed(&self, listing: &str) -> Option<bool> {
        let known: Vec<_> = self
            .specs()
            .iter()
            .map(|spec| is_installed(spec, listing))
            .collect();
        let wanted = self.state != State::Absent;
        let elsewhere = self.extra_args.as_ref().is_some_and(|more| {
            let moves = [
                "-U",
                "--upgrade",
                "-t",
                "--target",
                "--prefix",
                "--root",
                "--force",
                "-I",
                "--ignore-installed",
                "-r",
            ];
            more.split_whitespace()
                .any(|word| moves.iter().any(|flag| word.starts_with(flag)))
        });
        match self.state {
            State::Forcereinstall => Some(true),
            _ if elsewhere || self.requirements.is_some() => None,
            _ if known.contains(&Some(!wanted)) => Some(true),
            State::Latest => None,
            _ if known.contains(&None) => None,
            _ => Some(false),
        }
    }
}

impl Module for Pip {
    /// What is installed, and the shell text that defines `py_pip`.
    type Observed = (Answer, String);

    fn check(&self) -> Result<()> {
        for spec in self.specs().iter() {
            check_name("name", spec)?;
        }
        self.arguments()?;
        self.make_environment()?;
        let octal = |umask: &String| {
            !umask.is_empty() && umask.bytes().all(|digit| matches!(digit, b'0'..=b'7'))
        };
        let versioned = self
            .version
            .as_ref()
            .is_some_and(|version| !version.is_empty());
        refuse_arguments([
            (
                self.name.is_some() == self.requirements.is_some(),
                "name",
                "pip needs `name` or `requirements`, and not both",
            ),
            (
                self.virtualenv.is_some() && self.executable.is_some(),
                "virtualenv",
                "give `virtualenv` or `executable`, not both",
            ),
            (
                versioned && self.specs().len() != 1,
                "version",
                "`version` needs exactly one `name`",
            ),
            (
                versioned && self.state == State::Latest,
                "version",
                "`version` cannot go with `state: latest`",
            ),
            (
                !self.umask.as_ref().is_none_or(octal),
                "umask",
                "`umask` must be an octal number, such as '0022'",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let prelude = self.prelude(&python_interpreter(observer)?);
        let unmade = flags(&[(
            "[ -e \"$v/bin/python\" ] || { pv_field unmade; exit 0; }\n",
            self.virtualenv.is_some(),
        )]);
        let mut text = format!(
            "{prelude}{unmade}pv_field listing; {} || pv_field broken \"$(py_pip list 2>&1)\"\n\
             ! grep -qis '^include-system-site-packages *= *false' \"$v/pyvenv.cfg\" || pv_field isolated\n",
            self.listing(),
        );
        if let Some(python) = &self.virtualenv_python
            && self.virtualenv.is_some()
        {
            text += &format!(
                "! p=$({} -V 2>&1) || [ \"$p\" = \"$(\"$v/bin/python\" -V 2>&1)\" ] || pv_field other_python\n",
                words([python])
            );
        }
        if observer.check_mode() && matches!(self.state, State::Present | State::Latest) {
            text += &format!(
                "t=$(py_pip {} --dry-run 2>&1) && pv_field trial \"$t\"",
                self.arguments()?
            );
        }
        Ok((query(observer, &text).await?, prelude))
    }

    fn plan(&self, (answer, prelude): Self::Observed) -> Result<Plan> {
        if answer.has("broken") {
            let error = answer.missing(format!("cannot run pip: {}", answer.get("broken")));
            return Err(error.help("install python3-pip, or give `virtualenv` or `executable`"));
        }
        let arguments = self.arguments()?;
        let before = answer.get("listing");
        let unmade = answer.has("unmade");
        let report = Report::new()
            .with("name", self.name.clone())
            .with("version", self.version.clone())
            .with("requirements", self.requirements.clone())
            .with("virtualenv", self.virtualenv.clone())
            .with("state", format!("{:?}", self.state).to_lowercase())
            .with("cmd", split(&arguments)?)
            .warn_all(self.unapplied_arguments(&answer));
        let dry_run_installs = answer
            .has("trial")
            .then(|| answer.get("trial").contains("Would install"));
        let needed = if unmade {
            Some(self.state != State::Absent)
        } else {
            self.is_needed(&before).or(dry_run_installs)
        };
        if needed == Some(false) || (self.specs().is_empty() && self.requirements.is_none()) {
            return Ok(with_output(report, &[]).into());
        }
        let run = |label: &str, text: &str| {
            answer.step("pip", label, script(&format!("{prelude}{text}")))
        };
        let mut change = Change::new(report);
        if unmade {
            let made = transition(
                self.virtualenv.as_deref().unwrap_or_default(),
                "absent",
                "virtual environment",
            );
            change = change
                .step(run(
                    "make the virtual environment",
                    &self.make_environment()?,
                ))
                .diff(made);
        }
        change = change.step(run(
            &format!(
                "run pip {}",
                arguments.split(' ').next().unwrap_or_default()
            ),
            &format!("py_pip {arguments}"),
        ));
        if needed.is_some() {
            let what = self
                .requirements
                .clone()
                .unwrap_or_else(|| self.specs().join(", "));
            let (before, after) = if self.state == State::Absent {
                (Some(what), None)
            } else {
                (None, Some(what))
            };
            let change = change.diff(Diff::value("Python packages", before, after));
            return Ok(change
                .finish(|report, done| Ok(with_output(report, &done)))
                .into());
        }
        // pip reinstalls a directory or a repository every time, so only the package list afterwards shows a change.
        let out_of_sight = self.installs_out_of_sight();
        let finish = move |report: Report, mut done: Vec<Done>| {
            let after = done
                .pop()
                .and_then(|done| done.output)
                .map(|output| output.stdout_text())
                .unwrap_or_default();
            let installed = stdout_of(&done).contains("Successfully installed");
            let changed = after.trim() != before.trim() || (out_of_sight && installed);
            Ok(with_output(report, &done).changed(changed))
        };
        Ok(change
            .step(run("list the Python packages", &self.listing()))
            .unforeseeable()
            .finish(finish)
            .into())
    }
}
