use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::account::{self, LOOKUP, Numbering, check_account_name, needs_shadow, rewrite_field};
use crate::arguments::Presence;
use crate::host::admin::{Answer, PlannedSteps, flags, option, query, transition};

pub(super) static SPEC: Spec = Spec::host::<Group>("group")
    .example("- group:\n    name: docker\n    system: true\n")
    .returns(&[
        ("name", "The group."),
        ("state", "As asked."),
        ("gid", "Its number, if it exists."),
        ("system", "As asked, if it exists."),
    ]);

/// Makes, renumbers or removes a group.
#[derive(Deserialize, JsonSchema)]
struct Group {
    /// The group.
    name: String,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
    /// Its number.
    gid: Option<u32>,
    /// Give a new group a number from the system's range.
    #[serde(default)]
    system: bool,
    /// Allow `gid` to be another group's too.
    #[serde(default)]
    non_unique: bool,
    /// Remove it even if it is a user's primary group.
    #[serde(default)]
    force: bool,
    /// The lowest number to choose for a new group.
    gid_min: Option<u32>,
    /// The highest number to choose for a new group.
    gid_max: Option<u32>,
    /// Only `false` is supported.
    #[serde(default)]
    local: bool,
}

impl Group {
    fn numbering(&self) -> Numbering {
        Numbering {
            kind: "gid",
            system: self.system,
            min: self.gid_min,
            max: self.gid_max,
        }
    }

    fn command(&self, exists: bool, busybox: bool) -> Result<String> {
        let name = quote(&self.name);
        let number = option("-g", self.gid) + &flags(&[("-o", self.non_unique)]);
        let range = option("-K", self.gid_min.map(|min| format!("GID_MIN={min}")))
            + &option("-K", self.gid_max.map(|max| format!("GID_MAX={max}")));
        Ok(match (self.state, exists, busybox) {
            (Presence::Absent, _, false) => {
                format!("groupdel{} {name}", flags(&[("-f", self.force)]))
            }
            (Presence::Absent, _, true) => format!("delgroup {name}"),
            (_, false, false) => format!(
                "groupadd{number}{range}{} {name}",
                flags(&[("-r", self.system)])
            ),
            (_, true, false) => format!("groupmod{number} {name}"),
            _ if self.non_unique => return Err(needs_shadow("non_unique")),
            _ if !range.is_empty() => return Err(needs_shadow("gid_min` and `gid_max")),
            (_, false, true) => format!("addgroup{number}{} {name}", flags(&[("-S", self.system)])),
            (_, true, true) => {
                let gid = self.gid.unwrap_or_default().to_string();
                format!(
                    "if cut -d: -f3 /etc/group | grep -qx {gid}; then echo 'GID {gid} is taken' >&2; exit 1; fi\n{}",
                    rewrite_field("/etc/group", &name, 3, &gid)
                )
            }
        })
    }
}

impl Module for Group {
    type Observed = Answer;

    fn check(&self) -> Result<()> {
        account::refuse_local(self.local)?;
        if self.non_unique && self.gid.is_none() {
            return Err(Error::invalid("`non_unique` needs a `gid`").at("non_unique"));
        }
        check_account_name("name", &self.name)
    }

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        let numbering = self.numbering().probe();
        query(
            observer,
            &format!(
                "{LOOKUP}{numbering}pv_field group; pv_entry group {}",
                quote(&self.name)
            ),
        )
        .await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let name = &self.name;
        let found = account::Group::parse(&answer.get("group")).filter(|group| group.name == *name);
        let mut report = Report::new()
            .with("name", name.as_str())
            .with("state", self.state.name());
        if let Some(group) = &found {
            report = report.with("gid", group.gid).with("system", self.system);
            if self.state.wanted() && self.gid.is_none() {
                report = report.warn_all(self.numbering().warning(&answer, name, group.gid));
            }
        }
        let key = format!("group {name}");
        let (verb, diff) = match (self.state, &found, self.gid) {
            (Presence::Present, None, _) => ("create", transition(&key, "absent", "present")),
            (Presence::Absent, Some(_), _) => ("remove", transition(&key, "present", "absent")),
            (Presence::Present, Some(group), Some(gid)) if gid != group.gid => {
                ("renumber", transition(format!("{key} gid"), group.gid, gid))
            }
            _ => return Ok(report.into()),
        };
        let command = self.command(found.is_some(), answer.has("busybox"))?;
        let mut work = PlannedSteps::default();
        work.add(
            account::step(&answer, format!("{verb} the {key}"), &[command]),
            [diff],
        );
        Ok(work.plan_and_observe_again(report))
    }
}
