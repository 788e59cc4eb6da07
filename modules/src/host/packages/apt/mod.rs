//! The `apt` module. It updates the lists if need be, picks the packages that differ, and has apt-get
//! simulate what it would do with them.

mod command;
mod selection;

use pvbook_converge::{Change, Diff, Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use self::selection::{drop_provided, parts};
use super::dpkg::{self, Retries, lock_seconds, lock_wait};
use super::listed;
use crate::arguments::{refuse_arguments, unless_empty};
use crate::host::admin::{
    Answer, PlannedSteps, check_name, query, stdout_of, transition, with_output, words,
};
use crate::host::files::with_streams;

pub(super) static SPEC: Spec = Spec::host::<Apt>("apt")
    .example(
        "- apt:\n    name: [curl, qemu-guest-agent]\n    update_cache: true\n    cache_valid_time: 3600\n",
    )
    .returns(&[
        ("cache_updated", "Whether updating brought new package lists."),
        ("cache_update_time", "When the lists were last updated, in seconds since 1970."),
        ("stdout", "What apt-get printed, if it ran. Without `name` or in check mode, that may be its dry run."),
        ("stderr", "Its error output."),
    ]);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum State {
    #[default]
    Present,
    Absent,
    Latest,
    BuildDep,
    Fixed,
}

/// Installs, upgrades or removes Debian packages, after waiting for dpkg's lock.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Apt {
    /// Packages: `name`, `name=1.2*`, `name>=1.2`, or a shell pattern.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["package", "pkg"]))]
    name: Vec<String>,
    /// `build-dep` installs what building them needs, and `fixed` repairs broken dependencies.
    #[serde(default)]
    state: State,
    /// A `.deb` file on the target, several joined by commas, or a URL, to install with what they depend on.
    #[serde(default, deserialize_with = "unless_empty")]
    deb: Option<String>,
    /// Upgrade everything: `yes` or `safe` removes nothing, and `dist` or `full` may.
    upgrade: Option<String>,
    /// Update the package lists first.
    #[schemars(extend("x-aliases" = ["update-cache"]))]
    update_cache: Option<bool>,
    /// Update the lists if they are older than this many seconds, and only then, whatever `update_cache` says.
    #[serde(default)]
    cache_valid_time: u64,
    #[serde(flatten)]
    retries: Retries,
    /// Remove configuration files too.
    #[serde(default)]
    purge: bool,
    /// Remove packages that nothing needs any more.
    #[serde(default)]
    autoremove: bool,
    /// Delete downloads that the repositories no longer offer.
    #[serde(default)]
    autoclean: bool,
    /// Delete all downloads.
    #[serde(default)]
    clean: bool,
    /// The release to prefer, such as `bookworm-backports`.
    #[schemars(extend("x-aliases" = ["default-release"]))]
    #[serde(default, deserialize_with = "unless_empty")]
    default_release: Option<String>,
    /// Install recommended packages too. The default is the system's.
    #[schemars(extend("x-aliases" = ["install-recommends"]))]
    install_recommends: Option<bool>,
    /// Leave out packages that are not installed yet. To upgrade the others, give `state: latest`.
    #[serde(default)]
    only_upgrade: bool,
    /// Fail sooner than remove any package.
    #[serde(default)]
    fail_on_autoremove: bool,
    /// Allow an older version to replace a newer.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["allow-downgrade", "allow_downgrades", "allow-downgrades"]))]
    allow_downgrade: bool,
    /// Allow packages whose signature cannot be checked.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["allow-unauthenticated"]))]
    allow_unauthenticated: bool,
    /// Allow changes to packages on hold.
    #[serde(default)]
    allow_change_held_packages: bool,
    /// Allow all three of those.
    #[serde(default)]
    force: bool,
    /// Options of dpkg, without dashes and joined by commas. The default is `force-confdef,force-confold`.
    dpkg_options: Option<String>,
    /// What `policy-rc.d` answers meanwhile: 101 keeps services from starting.
    policy_rc_d: Option<u8>,
    /// Seconds to wait for dpkg's lock.
    #[serde(default = "lock_seconds")]
    lock_timeout: u32,
    /// Either value is met: apt-get is always what runs.
    #[serde(rename = "force_apt_get")]
    _force_apt_get: Option<bool>,
    /// Either value is met: nothing has to be installed first.
    #[serde(rename = "auto_install_module_deps")]
    _auto_install_module_deps: Option<bool>,
}

const UPDATE: &str = "update the package lists";
const FINISH: &str = "finish the interrupted installation";

pub(super) struct Observed {
    answer: Answer,
    must_update: bool,
    /// dpkg is in the middle of its work, or was stopped there.
    must_finish: bool,
    new_lists: bool,
    /// The arguments of each apt-get that would do something, and what.
    commands: Vec<(String, Vec<Diff>)>,
    /// Wanted packages that are there only as another's dependency.
    automatic: Vec<String>,
    /// What the last dry run printed.
    simulated: Option<String>,
}

impl Apt {
    fn upgrade(&self) -> Result<Option<&'static str>> {
        let everything = self.state == State::Latest && listed(&self.name).eq(["*"]);
        match self
            .upgrade
            .as_deref()
            .unwrap_or(if everything { "yes" } else { "no" })
            .to_lowercase()
            .as_str()
        {
            "no" | "false" => Ok(None),
            "yes" | "true" | "safe" => Ok(Some("upgrade --with-new-pkgs")),
            "dist" | "full" => Ok(Some("dist-upgrade")),
            other => Err(Error::invalid(format!(
                "`upgrade` is no, yes, safe, dist or full, not {other:?}"
            ))
            .at("upgrade")),
        }
    }

    fn only_updates(&self) -> bool {
        let works =
            self.deb.is_some() || self.autoremove || self.autoclean || self.state == State::Fixed;
        !works && listed(&self.name).next().is_none() && matches!(self.upgrade(), Ok(None))
    }
}

/// As in Ansible, an upgrade repeats its output as `msg`.
fn with_upgrade_message(report: Report, upgrades: bool, output: &str) -> Report {
    if upgrades {
        report.with("msg", output)
    } else {
        report
    }
}

fn last_update(answer: &Answer) -> u64 {
    answer
        .get("updated")
        .lines()
        .filter_map(|line| line.parse().ok())
        .max()
        .unwrap_or(0)
}

impl Module for Apt {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        for spec in listed(&self.name) {
            check_name("name", spec)?;
            // To apt-get, a trailing `-` means "remove", and these others start a search.
            let name = parts(spec).0;
            if spec.ends_with('-')
                || name.is_empty()
                || name.starts_with(['~', '^', '.', '/'])
                || spec.contains([' ', '<', '('])
            {
                return Err(Error::invalid(format!("{spec:?} is not a package's name"))
                    .help("a package file goes in `deb`"));
            }
        }
        let named = listed(&self.name).next().is_some();
        let upgrades = self.upgrade()?.is_some();
        let jobs = [
            named && !(upgrades && listed(&self.name).eq(["*"])),
            upgrades,
            self.deb.is_some(),
        ];
        refuse_arguments([
            (
                jobs.iter().filter(|job| **job).count() > 1,
                "name",
                "give only one of `name`, `upgrade` and `deb`",
            ),
            (
                self.deb.is_some() && self.state != State::Present,
                "deb",
                "`deb` works only with `state: present`",
            ),
            (
                !upgrades && listed(&self.name).any(|name| name == "*"),
                "name",
                "`name: '*'` works only alone, with `state: latest`",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let answer = query(observer, &self.probe()).await?;
        let lists = answer.get("lists");
        let new_lists = observer.pin("lists", || Ok(lists.as_str().into()))? != lists
            && observer.done(UPDATE).is_some();
        let age = answer
            .get("now")
            .parse::<u64>()
            .unwrap_or(u64::MAX)
            .saturating_sub(last_update(&answer));
        let must_update = (self.update_cache == Some(true) || self.cache_valid_time > 0)
            && (age >= self.cache_valid_time || lists.is_empty())
            && observer.done(UPDATE).is_none()
            // Check mode cannot update, so it answers from the lists as they are.
            && (!observer.check_mode() || self.only_updates());
        let unfinished = dpkg::unfinished(&answer);
        // A run that is killed between two calls of dpkg leaves unfinished packages and an empty journal.
        let is_named = |package: &Diff| listed(&self.name).any(|spec| parts(spec).0 == package.key);
        let concerns_task = self.state != State::Absent && unfinished.iter().any(is_named);
        let must_finish = (answer.has("journal") || concerns_task)
            && !self.only_updates()
            && observer.done(FINISH).is_none();
        let mut observed = Observed {
            answer,
            must_update,
            must_finish,
            new_lists,
            commands: Vec::new(),
            automatic: Vec::new(),
            simulated: None,
        };
        if must_update || self.only_updates() || (must_finish && !observer.check_mode()) {
            return Ok(observed);
        }
        let (mut pending, mut already_installed) = if self.upgrade()?.is_some() {
            Default::default()
        } else {
            self.partition_by_need(&observed.answer)?
        };
        if self.state == State::Present {
            drop_provided(observer, &observed.answer, &mut pending).await?;
        }
        for arguments in self.candidates(&pending)? {
            let diffs = match lock_wait(&observed.answer, 0) {
                Some(_) => Vec::new(),
                None => {
                    let (diffs, output) = self.dry_run(observer, &arguments, &unfinished).await?;
                    observed.simulated = Some(output);
                    diffs
                }
            };
            if !diffs.is_empty() || lock_wait(&observed.answer, 0).is_some() {
                observed.commands.push((arguments, diffs));
            }
        }
        let states = observed.answer.get("automatic");
        let marked = |name: &String| {
            let heading = format!("Package: {name}\n");
            states
                .split("\n\n")
                .any(|stanza| stanza.starts_with(&heading) && stanza.contains("Auto-Installed: 1"))
        };
        already_installed
            .retain(|name| self.state != State::BuildDep && !self.only_upgrade && marked(name));
        Ok(Observed {
            automatic: already_installed,
            ..observed
        })
    }

    fn plan(
        &self,
        Observed {
            answer,
            must_update,
            must_finish,
            new_lists,
            commands,
            automatic,
            simulated,
        }: Observed,
    ) -> Result<Plan> {
        let mut report = Report::new()
            .with("cache_updated", new_lists || must_update)
            .with("cache_update_time", last_update(&answer));
        // Roles read `0 upgraded` there. Only for named packages does Ansible do without apt-get.
        let upgrades = self.upgrade()?.is_some();
        let always_runs =
            upgrades || self.state == State::BuildDep || listed(&self.name).next().is_none();
        if let Some(output) = simulated.filter(|_| always_runs || !commands.is_empty()) {
            report = with_upgrade_message(with_streams(report, &output, ""), upgrades, &output);
        }
        let busy = must_update
            || must_finish
            || self.clean
            || !commands.is_empty()
            || !automatic.is_empty();
        if let Some(wait) = lock_wait(&answer, self.lock_timeout)
            && busy
        {
            return Ok(wait.into());
        }
        let step = |label: &str, text: &str| dpkg::step(&answer, label, self.lock_timeout, text);
        if must_update {
            // apt leaves the directory's time alone when nothing is new, and that time is the lists' age.
            let text = format!(
                "{}pv_update && touch /var/lib/apt/lists",
                self.retries.function()
            );
            let report = report.changed(true);
            return Ok(Change::new(report)
                .step(step(UPDATE, &text).bookkeeping())
                .into());
        }
        let mut work = PlannedSteps::default();
        if must_finish {
            let mut diffs = vec![transition("dpkg", "interrupted", "finished")];
            diffs.extend(dpkg::unfinished(&answer));
            work.add(step(FINISH, &self.finish_interrupted()), diffs);
            // Only afterwards can apt tell what else the task needs.
            if !answer.check_mode {
                return Ok(work.plan_and_observe_again(report));
            }
        }
        if !automatic.is_empty() {
            // Otherwise a later autoremove would take away what the task asked for.
            let text = format!(
                "pv_retry_if_locked apt-mark manual{} >/dev/null",
                words(automatic)
            );
            work.add(step("mark the packages as wanted", &text).bookkeeping(), []);
        }
        for (arguments, diffs) in commands {
            let label = self
                .deb
                .as_ref()
                .map_or(arguments.clone(), |deb| format!("install {deb}"));
            work.add(step(&label, &self.command(&arguments)?), diffs);
        }
        if self.clean {
            let clean = step("delete the downloads", "pv_retry_if_locked apt-get clean");
            if self.only_updates() {
                work.add(clean, [transition("apt's downloads", "kept", "deleted")]);
            } else {
                work.add(clean.bookkeeping(), []);
            }
        } else if self.only_updates() {
            report = report.changed(new_lists);
        }
        if work.is_empty() {
            return Ok(report.into());
        }
        Ok(work
            .change(report)
            .finish(move |report, done| {
                let report = with_output(report, &done);
                Ok(with_upgrade_message(report, upgrades, &stdout_of(&done)))
            })
            .into())
    }
}
