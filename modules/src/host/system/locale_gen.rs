use pvbook_converge::{Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::Presence;
use crate::host::admin::{Answer, PlannedSteps, check_word, query_with_file, script, transition};
use crate::host::files::File;

pub(super) static SPEC: Spec = Spec::host::<LocaleGen>("locale_gen")
    .collections(&["community.general", "ansible.builtin"])
    .example("- locale_gen:\n    name: [en_US.UTF-8, de_AT.UTF-8]\n")
    .returns(&[("name", "The locales.")]);

/// Builds or removes locales, through `/etc/locale.gen`.
#[derive(Deserialize, JsonSchema)]
struct LocaleGen {
    /// The locales, such as `en_US.UTF-8`.
    name: Vec<String>,
    /// Whether they should be built.
    #[serde(default)]
    state: Presence,
}

/// `locale -a` spells a character set as glibc stores it: `en_US.utf8` for `en_US.UTF-8`.
fn stored_name(name: &str) -> String {
    match name.split_once('.') {
        Some((language, charset)) => {
            format!("{language}.{}", charset.replace('-', "").to_lowercase())
        }
        None => name.to_owned(),
    }
}

/// The `NAME CHARSET` of a line about this locale, whether or not it is commented out.
fn entry<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let entry = line.strip_prefix('#').unwrap_or(line).trim_start();
    entry.strip_prefix(name)?.starts_with(' ').then_some(entry)
}

impl Module for LocaleGen {
    type Observed = (File, Answer);

    fn check(&self) -> Result<()> {
        self.name
            .iter()
            .try_for_each(|name| check_word("name", name))
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let text = "pv_field built; locale -a; pv_field supported; cat /usr/share/i18n/SUPPORTED 2>/dev/null";
        query_with_file(observer, "/etc/locale.gen", text).await
    }

    fn plan(&self, (file, answer): Self::Observed) -> Result<Plan> {
        if !file.exists() {
            return Err(answer
                .missing("the target has no /etc/locale.gen")
                .help("install the package `locales`"));
        }
        let (built, supported) = (answer.get("built"), answer.get("supported"));
        let mut lines = file.lines()?;
        let mut diffs = Vec::new();
        for name in &self.name {
            let is_built = built
                .lines()
                .any(|other| stored_name(other) == stored_name(name));
            let offered = supported.lines().find_map(|line| entry(line, name));
            if !is_built && offered.is_none() {
                return Err(answer
                    .missing(format!("the target does not know the locale {name}"))
                    .at("name"));
            }
            if is_built != self.state.wanted() {
                let before = if is_built { "present" } else { "absent" };
                diffs.push(transition(
                    format!("locale {name}"),
                    before,
                    self.state.name(),
                ));
            }
            let prefix = if self.state.wanted() { "" } else { "# " };
            let mut is_listed = false;
            for line in &mut lines {
                if let Some(entry) = entry(line, name) {
                    *line = format!("{prefix}{entry}");
                    is_listed = true;
                }
            }
            if !is_listed && !is_built && self.state.wanted() {
                lines.extend(offered.map(str::to_owned));
            }
        }
        let mut work = PlannedSteps::default();
        if !diffs.is_empty() {
            work.edit(file.with_lines(&lines)?);
            work.add(
                answer.step("locales", "build the locales", script("locale-gen")),
                diffs,
            );
        }
        let report = Report::new()
            .with("name", self.name.clone())
            .with("mechanism", "glibc")
            .with("ubuntu_mode", false);
        Ok(work.plan(report))
    }
}
