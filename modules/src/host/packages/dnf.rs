use pvbook_converge::{Diff, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{refuse_arguments, yes};
use crate::host::admin::{Answer, PlannedSteps, check_name, flags, option, query, script, words};

pub(super) static SPEC: Spec = Spec::host::<Dnf>("dnf")
    .aliases(&["yum", "dnf5"])
    .refuses(&[
        (
            "list",
            "use package_facts, or run `dnf list` with the command module",
        ),
        (
            "download_only",
            "run `dnf download` with the command module",
        ),
        ("download_dir", "run `dnf download` with the command module"),
        (
            "install_repoquery",
            "it has no effect on dnf, so leave it out",
        ),
        (
            "lock_timeout",
            "dnf waits for its lock by itself; the task keyword `timeout` bounds that",
        ),
    ])
    .example("- dnf:\n    name: [curl, qemu-guest-agent]\n    state: present\n")
    .returns(&[
        (
            "results",
            "A line for each package that was installed or removed.",
        ),
        ("rc", "0."),
        ("msg", "A summary."),
    ]);

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Present,
    Installed,
    Latest,
    Absent,
    Removed,
}

impl State {
    pub fn removes(self) -> bool {
        matches!(self, Self::Absent | Self::Removed)
    }
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Backend {
    #[default]
    Auto,
    Dnf,
    Yum,
    Dnf4,
    Yum4,
    Dnf5,
}

/// Installs, upgrades or removes RPM packages with dnf.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Dnf {
    /// Packages, as dnf takes them: names, `name-1.2`, `@group`, or a file or URL that ends in `.rpm`.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["pkg"]))]
    name: Vec<String>,
    /// The default is `present`, or `absent` with `autoremove`.
    state: Option<State>,
    /// Treat the repositories' metadata as out of date.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["expire-cache"]))]
    update_cache: bool,
    /// Upgrade the packages that are installed, and leave out the others.
    #[serde(default)]
    update_only: bool,
    /// With `latest`, take only security fixes.
    #[serde(default)]
    security: bool,
    /// With `latest`, take only bug fixes.
    #[serde(default)]
    bugfix: bool,
    /// Remove every package that nothing needs any more, besides those in `name`.
    #[serde(default)]
    autoremove: bool,
    /// Allow an older version to replace a newer.
    #[serde(default)]
    allow_downgrade: bool,
    /// Allow removing packages that conflict.
    #[serde(default)]
    allowerasing: bool,
    /// Insist on the newest version, or not. The default is the system's.
    best: Option<bool>,
    /// The opposite of `best`.
    nobest: Option<bool>,
    /// Leave out packages that cannot be installed.
    #[serde(default)]
    skip_broken: bool,
    /// Install recommended packages too.
    #[serde(default = "yes")]
    install_weak_deps: bool,
    /// Repositories to turn on for this task.
    #[serde(default)]
    enablerepo: Vec<String>,
    /// Repositories to turn off for this task.
    #[serde(default)]
    disablerepo: Vec<String>,
    /// Plugins to turn on for this task.
    #[serde(default)]
    enable_plugin: Vec<String>,
    /// Plugins to turn off for this task.
    #[serde(default)]
    disable_plugin: Vec<String>,
    /// Packages to leave alone.
    #[serde(default)]
    exclude: Vec<String>,
    /// Whose configured exclusions to ignore: `all`, `main` or a repository's.
    disable_excludes: Option<String>,
    /// Do not check packages' signatures.
    #[serde(default)]
    disable_gpg_check: bool,
    /// Check the certificates of repositories.
    #[serde(default = "yes")]
    sslverify: bool,
    /// Check the certificate of a package's URL. To dnf this and `sslverify` are one setting.
    #[serde(default = "yes")]
    validate_certs: bool,
    /// Use only what is already in dnf's cache.
    #[serde(default)]
    cacheonly: bool,
    /// A configuration file in place of the system's.
    conf_file: Option<String>,
    /// Another root directory to work in.
    installroot: Option<String>,
    /// The release to take packages for.
    releasever: Option<String>,
    /// Which program to run.
    #[serde(default)]
    use_backend: Backend,
}

/// The items of a list. For dnf, Ansible also splits each item at its commas.
fn listed(items: &[String]) -> impl Iterator<Item = &str> {
    super::listed(items)
        .flat_map(|item| item.split(','))
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// Whether a package is given as in `curl >= 8.9`.
fn compares_versions(spec: &str) -> bool {
    spec.contains(['<', '=', '>'])
}

/// A row of dnf's transaction table.
#[derive(PartialEq)]
struct Row {
    /// The first word of its section, such as `Installing`.
    action: String,
    name: String,
    /// `version-release.architecture`.
    version: String,
}

/// When a repository has no key, dnf names it and lists all its settings, passwords included (dnf, `_checkGPGKey`).
fn without_repository_settings(output: &str) -> String {
    let mut kept = Vec::new();
    for line in output.lines() {
        kept.push(line);
        if line.starts_with("Problem repository:") {
            break;
        }
    }
    kept.join("\n")
}

/// A long name has the rest of its row on the next line.
fn table(output: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut action = None;
    let mut cells = Vec::new();
    for line in output
        .lines()
        .take_while(|line| !line.starts_with("Transaction Summary"))
    {
        if !line.starts_with(' ') {
            let about_packages = !["Groups", "groups", "module", "Skipping"]
                .iter()
                .any(|word| line.contains(word));
            action = match line.strip_suffix(':') {
                Some(heading) if about_packages => heading.split(' ').next(),
                _ => None,
            };
            cells.clear();
        } else if let Some(action) = action
            && !line.trim_start().starts_with("replacing ")
        {
            cells.extend(line.split_whitespace());
            if let [name, architecture, version, _repository, _size, ..] = cells[..] {
                let version = format!("{}.{architecture}", version.trim_start_matches("0:"));
                rows.push(Row {
                    action: action.to_owned(),
                    name: name.to_owned(),
                    version,
                });
                cells.clear();
            }
        }
    }
    rows
}

pub(super) struct Observed {
    answer: Answer,
    commands: Vec<(String, Vec<Row>)>,
    warnings: Vec<String>,
}

impl Dnf {
    fn state(&self) -> State {
        match self.state {
            Some(state) => state,
            None if self.autoremove => State::Absent,
            None => State::Present,
        }
    }

    fn dnf(&self) -> String {
        let each = |flag: &str, values: &[String]| {
            listed(values)
                .map(|value| option(flag, Some(value)))
                .collect()
        };
        let program = match self.use_backend {
            Backend::Auto | Backend::Dnf | Backend::Yum => {
                "\"$(command -v dnf || command -v dnf5 || echo yum)\""
            }
            Backend::Dnf4 | Backend::Yum4 => "\"$(command -v dnf-3 || echo dnf)\"",
            Backend::Dnf5 => "dnf5",
        };
        let best = self.best.or(self.nobest.map(|no| !no));
        let parts: [String; 12] = [
            program.to_owned(),
            option("--config", self.conf_file.as_ref()),
            option("--installroot", self.installroot.as_ref()),
            option("--releasever", self.releasever.as_ref()),
            option("--disableexcludes", self.disable_excludes.as_ref()),
            option("--setopt", best.map(|best| format!("best={best}"))),
            each("--disablerepo", &self.disablerepo),
            each("--enablerepo", &self.enablerepo),
            each("--disableplugin", &self.disable_plugin),
            each("--enableplugin", &self.enable_plugin),
            each("--exclude", &self.exclude),
            flags(&[
                ("--nogpgcheck", self.disable_gpg_check),
                // By default dnf would install an unsigned package, which Ansible refuses.
                ("--setopt=gpgcheck=true", !self.disable_gpg_check),
                ("--setopt=localpkg_gpgcheck=true", !self.disable_gpg_check),
                (
                    "--setopt=sslverify=false",
                    !self.sslverify || !self.validate_certs,
                ),
                ("--setopt=install_weak_deps=false", !self.install_weak_deps),
                (
                    "--setopt=clean_requirements_on_remove=true",
                    self.autoremove,
                ),
                (
                    "--setopt=clean_requirements_on_remove=false",
                    !self.autoremove,
                ),
                ("--cacheonly", self.cacheonly),
            ]),
        ];
        parts.concat()
    }

    fn candidates(&self, answer: &Answer) -> Vec<(String, Vec<&str>)> {
        let is_installed = |spec: &&str| {
            answer
                .fields
                .all("installed")
                .any(|name| name == spec.as_bytes())
        };
        let (installed, missing): (Vec<_>, Vec<_>) = listed(&self.name).partition(is_installed);
        // A pattern can stand for installed packages and for missing ones at once.
        let matches = |spec: &&str| {
            answer
                .fields
                .all("matched")
                .any(|pattern| pattern == spec.as_bytes())
        };
        let upgradable: Vec<_> = listed(&self.name)
            .filter(|spec| is_installed(spec) || matches(spec))
            .collect();
        let solving = flags(&[
            ("--allowerasing", self.allowerasing),
            ("--skip-broken", self.skip_broken),
        ]);
        let fixes = flags(&[("--security", self.security), ("--bugfix", self.bugfix)]);
        let install = format!("install{solving}");
        let upgrade = format!("upgrade{solving}{fixes}");
        let mut commands = match self.state() {
            State::Latest if listed(&self.name).eq(["*"]) => {
                return vec![(upgrade, Vec::new())];
            }
            State::Absent | State::Removed => {
                let unsure = missing
                    .into_iter()
                    .filter(|spec| spec.contains(['@', '*', '?', ' ']));
                vec![(
                    "remove".to_owned(),
                    installed.into_iter().chain(unsure).collect(),
                )]
            }
            _ if self.update_only => vec![(upgrade, upgradable)],
            State::Latest => vec![(upgrade, upgradable), (install, missing)],
            State::Present | State::Installed => vec![(install, missing)],
        };
        commands.retain(|(_, specs)| !specs.is_empty());
        if self.autoremove {
            commands.push(("autoremove".to_owned(), Vec::new()));
        }
        commands
    }

    async fn dry_run(&self, observer: &Observer, arguments: &str) -> Result<Vec<Row>> {
        let answer = query(
            observer,
            &format!(
                "pv_field output; {} --assumeno {arguments} 2>&1; pv_field status $?",
                self.dnf()
            ),
        )
        .await?;
        let output = answer.get("output");
        if answer.get("status") != "0"
            && !output.contains("Operation aborted")
            && !output.contains("Exiting on user command")
        {
            let complaint = without_repository_settings(&output);
            return Err(answer
                .missing(format!("dnf cannot {arguments}:\n{complaint}"))
                .with("rc", 1));
        }
        Ok(table(&output))
    }
}

impl Module for Dnf {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        for name in listed(&self.name) {
            check_name("name", name)?;
        }
        let latest = self.state == Some(State::Latest);
        let is_several =
            |name: &str| name.contains(' ') && !name.contains('@') && !compares_versions(name);
        refuse_arguments([
            (
                listed(&self.name).any(is_several),
                "name",
                "separate packages with commas or give a list, as a space does not separate them",
            ),
            (
                self.autoremove && !self.state().removes(),
                "autoremove",
                "`autoremove` works alone or with `state: absent`",
            ),
            (
                self.best.is_some() && self.nobest.is_some(),
                "best",
                "give `best` or `nobest`, not both",
            ),
            (
                (self.security || self.bugfix) && !latest,
                "security",
                "`security` and `bugfix` need `state: latest`",
            ),
            (
                !latest && listed(&self.name).any(|name| name == "*"),
                "name",
                "`name: '*'` works only with `state: latest`",
            ),
            (
                self.state().removes() && listed(&self.name).any(|name| name.ends_with(".rpm")),
                "name",
                "to remove a package, give its name and not its file",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        // rpm answers at once, where dnf first loads every repository. It would read a file's name as that file.
        let names =
            words(listed(&self.name).filter(|name| !name.ends_with(".rpm") && !name.contains('*')));
        let patterns = words(listed(&self.name).filter(|name| name.contains(['*', '?'])));
        // rpm cannot compare versions, and `dnf install` would upgrade a package that is new enough already.
        let comparisons = words(listed(&self.name).filter(|name| compares_versions(name)));
        let dnf = self.dnf();
        let refresh = self.update_cache && !observer.check_mode();
        let text = format!(
            "pv_need rpm 'this module is for the RHEL family'; r() {{ rpm{} \"$@\"; }}\n\
             for n in{names}; do if r -q --quiet \"$n\" || r -q --quiet --whatprovides \"$n\"; then pv_field installed \"$n\"; fi; done\n\
             for n in{patterns}; do [ -z \"$(r -qa \"$n\")\" ] || pv_field matched \"$n\"; done\n\
             for n in{comparisons}; do\n\
             case $({dnf} -q repoquery --installed --whatprovides=\"$n\" --qf pv_found) in *pv_found*) pv_field installed \"$n\";; esac\n\
             done\n\
             pv_field versions; r -qa --qf '%{{NAME}} %{{VERSION}}-%{{RELEASE}}.%{{ARCH}}\\n'\n{}",
            option("--root", self.installroot.as_ref()),
            if refresh {
                format!("{dnf} -y --refresh makecache >&2 || exit")
            } else {
                String::new()
            },
        );
        let mut observed = Observed {
            answer: query(observer, &text).await?,
            commands: Vec::new(),
            warnings: Vec::new(),
        };
        for spec in listed(&self.name) {
            let is_unchecked =
                spec.starts_with('@') || (self.update_only && spec.ends_with(".rpm"));
            if is_unchecked && self.state == Some(State::Latest) {
                observed.warnings.push(format!(
                    "{spec} is not checked for upgrades; name its packages instead"
                ));
            }
        }
        for (verb, mut specs) in self.candidates(&observed.answer) {
            let mut rows = self
                .dry_run(observer, &format!("{verb}{}", words(&specs)))
                .await?;
            let downgraded: Vec<_> = rows
                .iter()
                .filter(|row| row.action == "Downgrading")
                .map(|row| row.name.clone())
                .collect();
            if !downgraded.is_empty() && !self.allow_downgrade {
                let names = |spec: &str, name: &str| {
                    let rest = spec
                        .rsplit('/')
                        .next()
                        .and_then(|file| file.strip_prefix(name));
                    rest.is_some_and(|rest| {
                        rest.trim_start_matches(['-', ' ', '<', '='])
                            .starts_with(|c: char| c.is_ascii_digit())
                    })
                };
                specs.retain(|spec| !downgraded.iter().any(|name| names(spec, name)));
                observed.warnings.push(format!(
                    "a later {} is installed, and `allow_downgrade` is off",
                    downgraded.join(", ")
                ));
                rows = if specs.is_empty() {
                    Vec::new()
                } else {
                    self.dry_run(observer, &format!("{verb}{}", words(&specs)))
                        .await?
                };
                if rows.iter().any(|row| row.action == "Downgrading") {
                    return Err(observed.answer.missing(observed.warnings.join("; ")));
                }
            }
            // Each dry run starts from the same state, so two of them can list the same package.
            for (_, earlier) in &observed.commands {
                rows.retain(|row| !earlier.contains(row));
            }
            if !rows.is_empty() {
                observed
                    .commands
                    .push((format!("{verb}{}", words(&specs)), rows));
            }
        }
        Ok(observed)
    }

    fn plan(
        &self,
        Observed {
            answer,
            commands,
            warnings,
        }: Observed,
    ) -> Result<Plan> {
        let versions = answer.get("versions");
        let mut work = PlannedSteps::default();
        let mut results = Vec::new();
        for (arguments, rows) in commands {
            let mut diffs = Vec::new();
            for Row {
                action,
                name,
                version,
            } in rows
            {
                let old = versions
                    .lines()
                    .find_map(|line| line.strip_prefix(&name)?.strip_prefix(' '))
                    .map(str::to_owned);
                let (old, new) = match action.as_str() {
                    "Removing" => (Some(version), None),
                    "Installing" => (None, Some(version)),
                    _ => (old, Some(version)),
                };
                if let Some(version) = &new {
                    results.push(format!("Installed: {name}-{version}"));
                }
                if let Some(version) = &old {
                    results.push(format!("Removed: {name}-{version}"));
                }
                diffs.push(Diff::value(name, old, new));
            }
            let command = script(&format!("{} -y {arguments} </dev/null", self.dnf()));
            work.add(answer.step("packages", arguments, command), diffs);
        }
        let message = if work.is_empty() { "Nothing to do" } else { "" };
        Ok(work.plan(
            Report::new()
                .with("rc", 0)
                .with("msg", message)
                .with("results", results)
                .warn_all(warnings),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::table;

    #[test]
    fn reads_wrapped_rows_and_skips_what_is_no_package() {
        let output = "Package Arch Version Repository Size\nUpgrading:\n curl x86_64 0:8.9-2.fc41 updates 796.2 KiB\n   \
            replacing curl x86_64 0:8.9-1.fc41 fedora 796.2 KiB\nInstalling dependencies:\n a-very-long-name\n   noarch 2:1-1 base 9 k\n\
            Skipping packages with conflicts:\n bad x86_64 1-1 base 1 k\nInstalling Groups:\n One Two Three Four Five\n\n\
            Transaction Summary:\n Installing: 1 package and so on\n";
        let rows: Vec<_> = table(output)
            .iter()
            .map(|row| format!("{} {} {}", row.action, row.name, row.version))
            .collect();
        assert_eq!(
            rows,
            [
                "Upgrading curl 8.9-2.fc41.x86_64",
                "Installing a-very-long-name 2:1-1.noarch"
            ]
        );
    }
}
