use pvbook_converge::{Change, Diff, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::dnf::State;
use super::listed;
use crate::arguments::refuse_arguments;
use crate::host::admin::{
    Answer, PlannedSteps, check_name, flags, option, query, script, transition, with_output, words,
};

pub(super) static SPEC: Spec = Spec::host::<Apk>("apk")
    .collections(&["community.general", "ansible.builtin"])
    .example("- apk:\n    name: [curl, qemu-guest-agent]\n    update_cache: true\n")
    .returns(&[
        ("packages", "The packages that changed."),
        ("stdout", "What apk printed, if it ran."),
    ]);

/// Installs, upgrades or removes Alpine packages.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Apk {
    /// Packages, each with a version (`name=1.2-r0`) or a repository's tag (`name@edge`) if need be.
    #[serde(default)]
    name: Vec<String>,
    /// The default is `present`.
    state: Option<State>,
    /// Update the package indexes first.
    #[serde(default)]
    update_cache: bool,
    /// Upgrade everything.
    #[serde(default)]
    upgrade: bool,
    /// With `upgrade`, take the repositories' versions even where they are older.
    #[serde(default)]
    available: bool,
    /// Fetch the indexes afresh, and keep nothing.
    #[serde(default)]
    no_cache: bool,
    /// Repositories to use in place of the system's.
    #[serde(default)]
    repository: Vec<String>,
    /// The file that lists the wanted packages. The default is `/etc/apk/world`.
    world: Option<String>,
}

const UPDATE: &str = "update the package indexes";

pub(super) enum Observed {
    Stale(Answer),
    /// The arguments of the apk that is needed, if one is, and what it changes.
    Fresh(Answer, Option<(String, Vec<Diff>)>),
}

fn bare(spec: &str) -> &str {
    spec.split(['=', '<', '>', '~', '@']).next().unwrap_or(spec)
}

/// Reads lines such as `(1/2) Upgrading curl (8.9-r0 -> 8.9-r1)`.
fn transaction(output: &str) -> Vec<Diff> {
    let change = |line: &str| {
        let mut words = line.strip_prefix('(')?.split_once(") ")?.1.splitn(3, ' ');
        let verb = words.next()?;
        let name = words.next()?;
        let versions = words.next()?.trim_matches(['(', ')']);
        let (before, after) = match versions.split_once(" -> ") {
            Some((before, after)) => (Some(before), Some(after)),
            None if verb == "Purging" => (Some(versions), None),
            None => (None, Some(versions)),
        };
        Some(Diff::value(
            name,
            before.map(str::to_owned),
            after.map(str::to_owned),
        ))
    };
    output.lines().filter_map(change).collect()
}

impl Apk {
    fn apk(&self) -> String {
        let own: String = listed(&self.repository)
            .map(|address| option("--repository", Some(address)))
            .collect();
        let only = flags(&[
            ("--repositories-file /dev/null", !own.is_empty()),
            ("--no-cache", self.no_cache),
        ]);
        format!("apk --wait 300{own}{only}")
    }

    /// What must be installed for `spec` to count. A removal that names a version leaves the other versions alone.
    fn sought<'a>(&self, spec: &'a str) -> &'a str {
        if self.state.is_some_and(State::removes) {
            spec
        } else {
            bare(spec)
        }
    }

    /// The arguments of apk, and the specs that it would newly list as wanted.
    fn candidate(&self, answer: &Answer) -> Option<(String, Vec<&str>)> {
        let world = answer.get("world");
        let installed = |spec: &str| {
            answer
                .fields
                .all("installed")
                .any(|name| name == self.sought(spec).as_bytes())
        };
        let wanted = |spec: &str| {
            world
                .split_whitespace()
                .any(|entry| entry == spec || bare(entry) == spec)
        };
        let unlisted: Vec<_> = listed(&self.name)
            .filter(|spec| !installed(spec) || !wanted(spec))
            .collect();
        let (verb, specs, unlisted) = match self.state {
            _ if self.upgrade => {
                return Some((
                    format!("upgrade{}", flags(&[("--available", self.available)])),
                    Vec::new(),
                ));
            }
            Some(state) if state.removes() => (
                "del --purge",
                listed(&self.name)
                    .filter(|spec| installed(spec))
                    .map(bare)
                    .collect(),
                Vec::new(),
            ),
            Some(State::Latest) => ("add --upgrade", listed(&self.name).collect(), unlisted),
            _ => ("add", unlisted.clone(), unlisted),
        };
        if specs.is_empty() {
            return None;
        }
        Some((format!("{verb}{}", words(specs)), unlisted))
    }
}

impl Module for Apk {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        for name in listed(&self.name) {
            check_name("name", name)?;
        }
        refuse_arguments([(
            self.upgrade && listed(&self.name).next().is_some(),
            "name",
            "give `name` or `upgrade`, not both",
        )])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        if self.update_cache && !observer.check_mode() && observer.done(UPDATE).is_none() {
            return Ok(Observed::Stale(Answer::new(observer, Default::default())));
        }
        let text = format!(
            "pv_need apk 'this module is for Alpine'; pv_field world; cat {}\n\
             for n in{}; do ! apk info -e \"$n\" >/dev/null || pv_field installed \"$n\"; done",
            quote(self.world.as_deref().unwrap_or("/etc/apk/world")),
            words(listed(&self.name).map(|spec| self.sought(spec))),
        );
        let answer = query(observer, &text).await?;
        let Some((arguments, unlisted)) = self.candidate(&answer) else {
            return Ok(Observed::Fresh(answer, None));
        };
        let trial = query(
            observer,
            &format!(
                "pv_field output; {} {arguments} --simulate 2>&1; pv_field status $?",
                self.apk()
            ),
        )
        .await?;
        let output = trial.get("output");
        let mut diffs = transaction(&output);
        // apk reports a success when it keeps a package that another needs.
        if trial.get("status") != "0" || output.contains("not removed due to") {
            return Err(answer.missing(format!("apk cannot {arguments}:\n{output}")));
        }
        for spec in unlisted {
            if diffs.iter().all(|diff| diff.key != bare(spec)) && !spec.ends_with(".apk") {
                diffs.push(transition(bare(spec), "a dependency", "wanted"));
            }
        }
        if diffs.is_empty() {
            return Ok(Observed::Fresh(answer, None));
        }
        Ok(Observed::Fresh(answer, Some((arguments, diffs))))
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let run = |answer: &Answer, label: &str, arguments: &str| {
            let text = format!(
                "pv_need apk 'this module is for Alpine'; {} {arguments} </dev/null",
                self.apk()
            );
            answer.step("packages", label, script(&text))
        };
        Ok(match observed {
            Observed::Stale(answer) => Change::new(Report::new())
                .step(run(&answer, UPDATE, "update").bookkeeping())
                .into(),
            Observed::Fresh(_, None) => {
                let only_updates =
                    self.update_cache && !self.upgrade && listed(&self.name).next().is_none();
                PlannedSteps::default()
                    .summary()
                    .with("packages", Vec::<String>::new())
                    .changed(only_updates)
                    .into()
            }
            Observed::Fresh(answer, Some((arguments, diffs))) => {
                let packages: Vec<_> = diffs.iter().map(|diff| diff.key.clone()).collect();
                let mut work = PlannedSteps::default();
                work.add(run(&answer, &arguments, &arguments), diffs);
                let report = work.summary().with("packages", packages);
                work.change(report)
                    .finish(|report, done| Ok(with_output(report, &done)))
                    .into()
            }
        })
    }
}
