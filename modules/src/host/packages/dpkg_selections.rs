use pvbook_converge::{Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::dpkg::{self, LOCKS, lock_seconds, lock_wait};
use crate::arguments::refuse_arguments;
use crate::host::admin::{Answer, PlannedSteps, check_name, query, transition};

pub(super) static SPEC: Spec = Spec::host::<Selections>("dpkg_selections")
    .example("- dpkg_selections:\n    name: kubelet\n    selection: hold\n")
    .returns(&[("before", "The old selection."), ("after", "The new one.")]);

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Selection {
    Install,
    Hold,
    Deinstall,
    Purge,
}

/// Sets what dpkg is to do with a package, such as holding its version. It installs and removes nothing.
#[derive(Deserialize, JsonSchema)]
struct Selections {
    /// The package.
    name: String,
    /// The selection.
    selection: Selection,
}

impl Module for Selections {
    type Observed = Answer;

    fn check(&self) -> Result<()> {
        check_name("name", &self.name)?;
        refuse_arguments([(
            self.name.contains([' ', '\t', '*', '?', '[']),
            "name",
            "`name` must be one package",
        )])
    }

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        query(
            observer,
            &format!(
                "pv_need dpkg\n{LOCKS}pv_field selection; dpkg --get-selections {}",
                quote(&self.name)
            ),
        )
        .await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let name = &self.name;
        let line = answer.get("selection");
        let unknown = || {
            answer.missing(format!(
                "Failed to find package '{name}' to perform selection"
            ))
        };
        let before = line.split_whitespace().nth(1).ok_or_else(unknown)?;
        let after = format!("{:?}", self.selection).to_lowercase();
        let mut work = PlannedSteps::default();
        if before != after {
            if let Some(wait) = lock_wait(&answer, lock_seconds()) {
                return Ok(wait.into());
            }
            let text = format!(
                "choose() {{ printf '%s {after}\\n' {} | dpkg --set-selections; }}; pv_retry_if_locked choose",
                quote(name)
            );
            work.add(
                dpkg::step(&answer, format!("select {name}"), lock_seconds(), &text),
                [transition(name, before, &after)],
            );
        }
        Ok(work.plan(Report::new().with("before", before).with("after", after)))
    }
}
