use pvbook_converge::{Change, Diff, Error, Look, Module, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::dpkg::{self, DATABASE, LOCKS, Package, Retries, lock_seconds, lock_wait, transaction};
use super::listed;
use crate::admin::{Answer, Work, ask, check_name, flags, option, transition, with_output, words};
use crate::arguments::refuse_if;
use crate::command::http::{Client, Response};
use crate::files::expand_path;

pub(super) static SPEC: Spec = Spec::host::<Apt>("apt")
    .example(
        "- apt:\n    name: [curl, qemu-guest-agent]\n    update_cache: true\n    cache_valid_time: 3600\n",
    )
    .returns(&[
        ("cache_updated", "Whether updating brought new package lists."),
        ("cache_update_time", "When the lists were last updated, in seconds since 1970."),
        ("stdout", "What apt-get printed, if it ran."),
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
    /// A `.deb` file on the target, or its URL, to install with what it depends on.
    deb: Option<String>,
    /// Upgrade everything: `yes` or `safe` removes nothing, and `dist` or `full` may.
    upgrade: Option<String>,
    /// Update the package lists first.
    #[schemars(extend("x-aliases" = ["update-cache"]))]
    update_cache: Option<bool>,
    /// Update the lists only if they are older than this many seconds.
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
    default_release: Option<String>,
    /// Install recommended packages too. The default is the system's.
    #[schemars(extend("x-aliases" = ["install-recommends"]))]
    install_recommends: Option<bool>,
    /// Leave out packages that are not installed yet.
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

const LISTS: &str = r#"pv_field now; date +%s
pv_field updated; stat -c %Y /var/lib/apt/lists /var/lib/apt/periodic/update-success-stamp 2>/dev/null
pv_field lists; stat -L -c '%n %s %Y' /var/lib/apt/lists/*_* 2>/dev/null
"#;

pub(super) struct Seen {
    answer: Answer,
    must_update: bool,
    new_lists: bool,
    /// The arguments of each apt-get that would do something, and what.
    commands: Vec<(String, Vec<Diff>)>,
    /// Wanted packages that are there only as another's dependency.
    automatic: Vec<String>,
}

/// A name, with `=` or `>=` and a version, or two empty strings.
fn parts(spec: &str) -> (&str, &str, &str) {
    let cut = |sign| spec.split_once(sign).map(|(name, version)| (name, sign, version));
    cut(">=").or(cut("=")).unwrap_or((spec, "", ""))
}

fn is_pattern(name: &str) -> bool {
    name.contains(['*', '?', '['])
}

fn matches(pattern: &str, text: &str) -> bool {
    pattern == text
        || (is_pattern(pattern) && glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(text)))
}

impl Apt {
    fn upgrade(&self) -> Result<Option<&'static str>> {
        let everything = self.state == State::Latest && listed(&self.name).eq(["*"]);
        match self.upgrade.as_deref().unwrap_or(if everything { "yes" } else { "no" }).to_lowercase().as_str()
        {
            "no" | "false" => Ok(None),
            "yes" | "true" | "safe" => Ok(Some("upgrade --with-new-pkgs")),
            "dist" | "full" => Ok(Some("dist-upgrade")),
            other => Err(Error::invalid(format!("`upgrade` is no, yes, safe, dist or full, not {other:?}"))),
        }
    }

    fn only_updates(&self) -> bool {
        let works = self.deb.is_some() || self.autoremove || self.autoclean || self.state == State::Fixed;
        !works && listed(&self.name).next().is_none() && matches!(self.upgrade(), Ok(None))
    }

    /// Without Pattern-Only, an unknown name with a dot in it is taken for a regular expression.
    fn apt_get(&self) -> String {
        let dpkg = self.dpkg_options.as_deref().unwrap_or("force-confdef,force-confold").split(',');
        let dpkg = dpkg.map(str::trim).filter(|name| !name.is_empty());
        let parts = [
            "apt-get -q -y -o APT::Cmd::Pattern-Only=true".to_owned(),
            dpkg.map(|name| option("-o", Some(format!("Dpkg::Options::=--{name}")))).collect(),
            option("-o", self.install_recommends.map(|on| format!("APT::Install-Recommends={on}"))),
            option("-o", self.default_release.as_ref().map(|name| format!("APT::Default-Release={name}"))),
            flags(&[
                ("--allow-downgrades", self.allow_downgrade || self.force),
                ("--allow-unauthenticated", self.allow_unauthenticated || self.force),
                ("--allow-change-held-packages", self.allow_change_held_packages || self.force),
            ]),
        ];
        parts.concat()
    }

    fn removal_flags(&self) -> String {
        flags(&[
            ("--auto-remove", self.autoremove),
            ("--purge", self.purge),
            ("--no-remove", self.fail_on_autoremove),
        ])
    }

    /// Shell text that leaves the package file at `"$pv_tmp/package.deb"`, a name that apt takes for a file.
    fn fetch_deb(&self) -> Result<String> {
        let Some(deb) = &self.deb else { return Ok(String::new()) };
        if deb.contains("://") {
            let fetch = Client::plain(deb, true)?.request(30).script(true, None);
            return Ok(format!("{fetch}[ -z \"$pv_ok\" ] || mv \"$pv_body\" \"$pv_tmp/package.deb\"\n"));
        }
        Ok(format!(
            "pv_tmp=$(mktemp -d) || exit; trap 'rm -rf \"$pv_tmp\"' EXIT\n\
             ln -s \"$(readlink -f {})\" \"$pv_tmp/package.deb\"\n",
            expand_path(deb)
        ))
    }

    /// The specs that apt-get has to see, and the named packages that are installed already.
    fn sort_out(&self, answer: &Answer) -> Result<(Vec<String>, Vec<String>)> {
        let (database, offered) = (Package::all(answer), answer.get("offered"));
        let native = format!(":{}", answer.get("architecture"));
        let (mut pending, mut there) = (Vec::new(), Vec::new());
        for spec in listed(&self.name) {
            let (pattern, sign, version) = parts(spec);
            let pattern = pattern.strip_suffix(&native).unwrap_or(pattern);
            let good = |package: &&Package| match sign {
                "=" => matches(version, &package.version),
                ">=" => answer.fields.all("recent").any(|recent| recent == spec.as_bytes()),
                _ => true,
            };
            if self.state == State::Absent {
                let found = database.iter().filter(|package| matches(pattern, &package.name)).filter(good);
                pending.extend(
                    found
                        .filter(|package| package.is_removable(self.purge))
                        .map(|package| package.name.clone()),
                );
                continue;
            }
            let names: Vec<_> = if is_pattern(pattern) {
                offered.lines().filter(|name| matches(pattern, name)).collect()
            } else {
                vec![pattern]
            };
            if names.is_empty() {
                return Err(answer.missing(format!("No package(s) matching '{pattern}' available")));
            }
            for name in names {
                let installed =
                    database.iter().find(|package| package.name == name && package.is_installed());
                let satisfied = installed.filter(good).is_some();
                there.extend(installed.map(|package| package.name.clone()));
                if (self.only_upgrade && installed.is_none())
                    || (satisfied && self.state == State::Present && !self.only_upgrade)
                {
                    continue;
                }
                if sign == ">="
                    && !satisfied
                    && !answer.fields.all("obtainable").any(|one| one == spec.as_bytes())
                {
                    return Err(answer.missing(format!("no available installation candidate for {spec}")));
                }
                pending.push(if sign == "=" { format!("{name}={version}") } else { name.to_owned() });
            }
        }
        Ok((pending, there))
    }

    fn probe(&self) -> String {
        let mut text =
            format!("{DATABASE}{LOCKS}{LISTS}pv_field automatic; cat /var/lib/apt/extended_states\n");
        for spec in listed(&self.name) {
            let (name, sign, version) = parts(spec);
            let (stem, name) = (quote(name.split(['*', '?', '[']).next().unwrap_or(name)), quote(name));
            if sign == ">=" {
                text += &format!(
                    "ok() {{ dpkg --compare-versions \"$2\" ge {} && pv_field $1 {}; }} 2>/dev/null\n\
                     ok recent \"$(dpkg-query -W -f '${{Version}}' {name})\" ||\n\
                     ok obtainable \"$(apt-cache policy {name} | sed -n 's/^  Candidate: \\([0-9]\\)/\\1/p')\"\n",
                    quote(version),
                    quote(spec)
                );
            }
            if self.state != State::Absent && is_pattern(parts(spec).0) {
                text += &format!("o=\"$o$(apt-cache pkgnames {stem})\n\"\n");
            }
        }
        format!("o=\n{text}pv_field offered \"$o\"")
    }

    /// The arguments of each apt-get that the task may need.
    fn candidates(&self, pending: &[String]) -> Result<Vec<String>> {
        let (names, removal) = (words(pending), self.removal_flags());
        let main = match (self.upgrade()?, self.state) {
            (Some(upgrade), _) => Some(format!("{upgrade}{removal}")),
            _ if self.deb.is_some() => Some(format!("install{removal} \"$pv_tmp/package.deb\"")),
            (_, State::Fixed) => Some(format!("install --fix-broken{removal}{names}")),
            _ if pending.is_empty() => {
                let alone = self.autoremove && listed(&self.name).next().is_none();
                alone.then(|| format!("autoremove{}", flags(&[("--purge", self.purge)])))
            }
            (_, State::Absent) => Some(format!("remove{removal}{names}")),
            (_, State::BuildDep) => Some(format!("build-dep{removal}{names}")),
            _ => Some(format!("install{removal}{names}")),
        };
        Ok(main.into_iter().chain(self.autoclean.then(|| "autoclean".to_owned())).collect())
    }

    async fn rehearse(&self, look: &Look, arguments: &str) -> Result<Vec<Diff>> {
        let mut text = self.fetch_deb()?;
        if self.deb.is_some() {
            text += "pv_field deb; dpkg-deb -W --showformat '${Package} ${Version}' \"$pv_tmp/package.deb\" || { pv_field bad; exit 0; }\n";
        }
        text +=
            &format!("pv_field output; {} --simulate {arguments} 2>&1; pv_field status $?", self.apt_get());
        let answer = ask(look, &text).await?;
        let output = answer.get("output");
        if let Some(deb) = self.deb.as_ref().filter(|_| answer.has("bad")) {
            let response = Response::read(&answer.fields);
            let why =
                if response.is_success() { "it is missing, or is not a package" } else { &response.message };
            return Err(answer.missing(format!("cannot install {deb}: {why}")));
        }
        if answer.get("status") == "0" {
            // For a file, apt may plan to replace a version by itself.
            return Ok(transaction(&output).into_iter().filter(|diff| diff.before != diff.after).collect());
        }
        if let Some(name) = output.lines().find_map(|line| line.strip_prefix("E: Unable to locate package "))
        {
            let error = answer.missing(format!("No package matching '{name}' is available"));
            return Err(error.help("check the name; on a new machine, set `update_cache: true`"));
        }
        let said = output.lines().filter(|line| !line.ends_with("...")).collect::<Vec<_>>().join("\n");
        Err(answer.missing(format!("apt-get cannot {arguments}:\n{said}")))
    }

    fn command(&self, arguments: &str) -> Result<String> {
        let policy = self.policy_rc_d.map(|status| {
            format!(
                "p=/usr/sbin/policy-rc.d; [ ! -e $p ] || [ -e $p.pvbook ] || mv $p $p.pvbook || exit\n\
                 trap 'rm -f $p; [ ! -e $p.pvbook ] || mv $p.pvbook $p' EXIT; trap 'exit 1' HUP INT TERM\n\
                 printf '#!/bin/sh\\nexit {status}\\n' >$p && chmod 755 $p || exit\n"
            )
        });
        let fetch = self.fetch_deb()?;
        let fetch =
            if fetch.is_empty() { fetch } else { format!("pv_field() {{ :; }}\n{{\n{fetch}}} >/dev/null\n") };
        Ok(format!("{fetch}(\n{}pv_patient {} {arguments}\n)", policy.unwrap_or_default(), self.apt_get()))
    }
}

/// Leaves out each name that is no real package, and that an installed one provides.
async fn drop_provided(look: &Look, answer: &Answer, pending: &mut Vec<String>) -> Result<()> {
    let database = if pending.is_empty() { Vec::new() } else { Package::all(answer) };
    let provided = |name: &String| database.iter().any(|package| package.provides(name));
    if pending.iter().any(provided) {
        let names = words(pending.iter().filter(|name| provided(name)));
        let real = ask(look, &format!("pv_field real; apt-cache show{names}")).await?.get("real");
        pending.retain(|name| {
            !provided(name) || real.lines().any(|line| line.strip_prefix("Package: ") == Some(name))
        });
    }
    Ok(())
}

fn last_update(answer: &Answer) -> u64 {
    answer.get("updated").lines().filter_map(|line| line.parse().ok()).max().unwrap_or(0)
}

impl Module for Apt {
    type Seen = Seen;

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
        let (named, upgrades) = (listed(&self.name).next().is_some(), self.upgrade()?.is_some());
        let jobs = [named && !(upgrades && listed(&self.name).eq(["*"])), upgrades, self.deb.is_some()];
        refuse_if([
            (jobs.iter().filter(|job| **job).count() > 1, "give only one of `name`, `upgrade` and `deb`"),
            (self.deb.is_some() && self.state != State::Present, "`deb` works only with `state: present`"),
            (
                !upgrades && listed(&self.name).any(|name| name == "*"),
                "`name: '*'` works only alone, with `state: latest`",
            ),
        ])
    }

    async fn observe(&self, look: &Look) -> Result<Seen> {
        let answer = ask(look, &self.probe()).await?;
        let lists = answer.get("lists");
        let new_lists =
            look.pin("lists", || Ok(lists.as_str().into()))? != lists && look.done(UPDATE).is_some();
        let age = answer.get("now").parse::<u64>().unwrap_or(u64::MAX).saturating_sub(last_update(&answer));
        let must_update = self.update_cache.unwrap_or(self.cache_valid_time > 0)
            && (age >= self.cache_valid_time || lists.is_empty())
            && look.done(UPDATE).is_none()
            // Check mode cannot update, so it answers from the lists as they are.
            && (!look.check_mode() || self.only_updates());
        let mut seen = Seen { answer, must_update, new_lists, commands: Vec::new(), automatic: Vec::new() };
        if must_update || self.only_updates() {
            return Ok(seen);
        }
        let (mut pending, mut there) =
            if self.upgrade()?.is_some() { Default::default() } else { self.sort_out(&seen.answer)? };
        if self.state == State::Present {
            drop_provided(look, &seen.answer, &mut pending).await?;
        }
        for arguments in self.candidates(&pending)? {
            let diffs = match lock_wait(&seen.answer, 0) {
                Some(_) => Vec::new(),
                None => self.rehearse(look, &arguments).await?,
            };
            if !diffs.is_empty() || lock_wait(&seen.answer, 0).is_some() {
                seen.commands.push((arguments, diffs));
            }
        }
        let states = seen.answer.get("automatic");
        let marked = |name: &String| {
            let heading = format!("Package: {name}\n");
            states
                .split("\n\n")
                .any(|stanza| stanza.starts_with(&heading) && stanza.contains("Auto-Installed: 1"))
        };
        there.retain(|name| self.state != State::BuildDep && !self.only_upgrade && marked(name));
        Ok(Seen { automatic: there, ..seen })
    }

    fn plan(&self, Seen { answer, must_update, new_lists, commands, automatic }: Seen) -> Result<Plan> {
        let mut report = Report::new()
            .with("cache_updated", new_lists || must_update)
            .with("cache_update_time", last_update(&answer));
        let busy = must_update || self.clean || !commands.is_empty() || !automatic.is_empty();
        if let Some(wait) = lock_wait(&answer, self.lock_timeout).filter(|_| busy) {
            return Ok(wait.into());
        }
        let step = |label: &str, text: &str| dpkg::step(&answer, label, self.lock_timeout, text);
        if must_update {
            // apt leaves the directory's time alone when nothing is new, and that time is the lists' age.
            let text = format!("{}pv_update && touch /var/lib/apt/lists", self.retries.function());
            let report = report.changed(true);
            return Ok(Change::new(report).step(step(UPDATE, &text).bookkeeping()).into());
        }
        let mut work = Work::default();
        if !automatic.is_empty() {
            // Otherwise a later autoremove would take away what the task asked for.
            let text = format!("pv_patient apt-mark manual{} >/dev/null", words(automatic));
            work.add(step("mark the packages as wanted", &text).bookkeeping(), []);
        }
        for (arguments, diffs) in commands {
            let label = self.deb.as_ref().map_or(arguments.clone(), |deb| format!("install {deb}"));
            work.add(step(&label, &self.command(&arguments)?), diffs);
        }
        if self.clean {
            let clean = step("delete the downloads", "pv_patient apt-get clean");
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
        Ok(work.change(report).finish(|report, done| Ok(with_output(report, &done))).into())
    }
}
