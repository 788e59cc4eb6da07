use std::collections::BTreeMap;

use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{refuse_arguments, unless_empty};
use crate::host::admin::{Answer, PlannedSteps, check_file_name, query, script, transition, words};

pub(super) static SPEC: Spec = Spec::host::<Alternatives>("alternatives")
    .collections(&["community.general", "ansible.builtin"])
    .refuses(&[("family", "name the alternative by its `path`")])
    .example("- alternatives:\n    name: editor\n    path: /usr/bin/vim.basic\n")
    .returns(&[("msg", "What was done.")]);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    /// Registered, and chosen.
    #[default]
    Selected,
    /// Registered.
    Present,
    /// Registered, and the highest priority chooses.
    Auto,
    /// Not registered.
    Absent,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Follower {
    name: String,
    path: String,
    link: String,
}

/// Registers and chooses the program behind a generic name, through update-alternatives.
#[derive(Deserialize, JsonSchema)]
struct Alternatives {
    /// The generic name, such as `editor`.
    name: String,
    /// The real program.
    path: String,
    /// The link that leads to it. It is needed for a new name, and to register a program on RHEL.
    #[serde(default, deserialize_with = "unless_empty")]
    link: Option<String>,
    /// Its priority. A new one gets 50.
    priority: Option<i32>,
    /// What should be true of it.
    #[serde(default)]
    state: State,
    /// Links that follow this one, each with a `name`, `link` and `path`.
    #[schemars(extend("x-aliases" = ["slaves"]))]
    subcommands: Option<Vec<Follower>>,
}

/// What `--display` says about a name and one of its paths, in Debian's words or Red Hat's.
#[derive(Default)]
struct CurrentState<'a> {
    manual: bool,
    current: Option<&'a str>,
    link: Option<&'a str>,
    priority: Option<i32>,
    follower_links: BTreeMap<&'a str, &'a str>,
    followers: BTreeMap<&'a str, &'a str>,
}

impl<'a> CurrentState<'a> {
    fn parse(text: &'a str, path: &str) -> Self {
        let manual = text
            .lines()
            .next()
            .and_then(|line| line.rsplit_once(" - "))
            .is_some_and(|(_, mode)| mode.contains("manual"));
        let mut state = Self {
            manual,
            ..Self::default()
        };
        let mut inside = false;
        for line in text
            .lines()
            .skip(1)
            .map(str::trim)
            .filter(|line| !line.starts_with("link best "))
        {
            if let Some(current) = line.strip_prefix("link currently points to ") {
                state.current = Some(current);
            } else if let Some((_, link)) = line
                .strip_prefix("link ")
                .and_then(|rest| rest.split_once(" is "))
            {
                state.link = Some(link);
            } else if let Some(rest) = line
                .strip_prefix("slave ")
                .or(line.strip_prefix("follower "))
            {
                if let Some((name, path)) = rest.split_once(": ") {
                    if inside && path != "(null)" {
                        state.followers.insert(name, path);
                    }
                } else if let Some((name, link)) = rest.split_once(" is ") {
                    state.follower_links.insert(name, link);
                }
            } else if let Some((candidate, rest)) = line.rsplit_once(" - ") {
                inside = candidate == path;
                if inside {
                    state.priority = rest.rsplit(' ').next().and_then(|word| word.parse().ok());
                }
            }
        }
        state
    }
}

impl Alternatives {
    fn registration(&self, current: &CurrentState<'_>) -> Result<Option<String>> {
        let priority = self.priority.or(current.priority).unwrap_or(50);
        let kept = current
            .followers
            .iter()
            .filter_map(|(name, path)| Some([*current.follower_links.get(name)?, name, path]));
        let followers: Vec<[&str; 3]> = match &self.subcommands {
            Some(given) => given
                .iter()
                .map(|one| [&*one.link, &one.name, &one.path])
                .collect(),
            None => kept.collect(),
        };
        let same_followers = self.subcommands.is_none()
            || (followers
                .iter()
                .map(|[_, name, path]| (*name, *path))
                .collect::<BTreeMap<_, _>>()
                == current.followers
                && followers.iter().all(|[link, name, _]| {
                    current
                        .follower_links
                        .get(name)
                        .is_none_or(|old| old == link)
                }));
        if current.priority == Some(priority) && same_followers {
            return Ok(None);
        }
        let link = self.link.as_deref().or(current.link);
        let link = link
            .ok_or_else(|| Error::failed(format!("`link` is needed to register {}", self.path)))?;
        let followers: String = followers
            .into_iter()
            .map(|follower| format!(" --slave{}", words(follower)))
            .collect();
        Ok(Some(format!(
            "--install{} {priority}{followers}",
            words([link, &self.name, &self.path])
        )))
    }
}

impl Module for Alternatives {
    type Observed = Answer;

    fn check(&self) -> Result<()> {
        let followers = || self.subcommands.iter().flatten();
        check_file_name("name", &self.name)?;
        for follower in followers() {
            check_file_name("subcommands", &follower.name)?;
        }
        let mut paths = followers()
            .flat_map(|one| [&one.path, &one.link])
            .chain(&self.link)
            .chain([&self.path]);
        refuse_arguments([(
            paths.any(|path| !path.starts_with('/')),
            "path",
            "each `path` and `link` must be absolute",
        )])
    }

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        let text = format!(
            "pv_need update-alternatives; [ ! -e {} ] || pv_field exists\n\
             pv_field display; update-alternatives --display {}",
            quote(&self.path),
            quote(&self.name)
        );
        query(observer, &text).await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let name = &self.name;
        let path = &self.path;
        let text = answer.get("display");
        let current = CurrentState::parse(&text, path);
        let mut work = PlannedSteps::default();
        let mut messages = Vec::new();
        let mut run = |label: String, arguments: String, diff| {
            work.add(
                answer.step(
                    "alternatives",
                    &label,
                    script(&format!("update-alternatives {arguments}")),
                ),
                [diff],
            );
            messages.push(label);
        };
        let registered = current.priority.map_or("absent".to_owned(), |priority| {
            format!("priority {priority}")
        });
        let key = format!("{name} alternative {path}");
        if self.state == State::Absent {
            if current.priority.is_some() {
                run(
                    format!("remove {path}"),
                    format!("--remove{}", words([name, path])),
                    transition(key, registered, "absent"),
                );
            }
        } else if let Some(arguments) = self.registration(&current)? {
            if !answer.has("exists") {
                return Err(answer.missing(format!("Specified path {path} does not exist")));
            }
            let after = format!(
                "priority {}",
                self.priority.or(current.priority).unwrap_or(50)
            );
            run(
                format!("register {path}"),
                arguments,
                transition(key, registered, after),
            );
        }
        // In automatic mode, a lower priority can hand the name to another program.
        let may_lose = !current.manual
            && self
                .priority
                .zip(current.priority)
                .is_some_and(|(new, old)| new < old);
        if self.state == State::Selected && (current.current != Some(path) || may_lose) {
            let diff = transition(name, current.current.unwrap_or("absent"), path);
            run(
                format!("select {path}"),
                format!("--set{}", words([name, path])),
                diff,
            );
        }
        if self.state == State::Auto && current.manual {
            run(
                format!("let priority choose {name}"),
                format!("--auto{}", words([name])),
                transition(name, "manual", "auto"),
            );
        }
        let mut report = Report::new().with("msg", messages.join(", "));
        if let Some((wanted, link)) = self.link.as_deref().zip(current.link)
            && wanted != link
            && self.state != State::Absent
            && self.registration(&current)?.is_none()
        {
            report = report.warn(format!(
                "the link of {name} stays {link}; `link` counts only in registering"
            ));
        }
        Ok(work.plan(report))
    }
}
