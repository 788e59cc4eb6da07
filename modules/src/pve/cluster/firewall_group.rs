//! `firewall_group`

use pvbook_cluster::firewall::{SECURITY_GROUPS, rules_at};
use pvbook_converge::{AtArgument, Error, Module, Observer, Plan, Pve, Result, Spec};
use pvbook_pve::segment;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::check_id;
use super::object::{Kind, Object, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

pub(super) static SECURITY_GROUP: Kind = Kind {
    noun: "security group",
    list: SECURITY_GROUPS,
    writes: Some(("/", &["Sys.Modify"])),
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) fn group_path(name: &str) -> String {
    format!("{}/{}", SECURITY_GROUP.list.path, segment(name))
}

/// A group or an IP set, whose only field is its comment. PVE has no update for these, and changes the comment when
/// one is renamed to its own name (pve-firewall, API2/Firewall/Groups.pm and IPSet.pm).
pub(super) fn group_or_set(
    kind: &'static Kind,
    list: &str,
    name: &str,
    state: Presence,
    comment: Option<&String>,
) -> Object {
    let mut object = kind.object_in(
        list,
        kind.list.key,
        name,
        state,
        json!({ "comment": comment }),
    );
    object.update = object.create.clone().param("rename", name);
    object
}

pub(super) static SPEC: Spec = Spec::pve::<Group>("firewall_group")
    .may_change(|args| SECURITY_GROUP.may_change(args))
    .returns(RETURNS)
    .example("\n- firewall_group: { name: web, comment: Web servers }\n");

/// Creates, changes or removes a security group: a named list of firewall rules.
///
/// `firewall_rule` with `scope: group` fills it. A group that still has rules, or that a rule inserts, is not removed.
#[derive(Deserialize, JsonSchema)]
struct Group {
    /// The group's name, in lower case.
    name: String,
    /// A note.
    comment: Option<String>,
    /// Remove it even though rules insert it.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

/// PVE accepts capitals in the name of a group or an IP set, but lists it in lower case from then on (pve-firewall,
/// `generic_fw_config_parser` in Firewall.pm).
pub(super) fn check_name(what: &str, name: &str, longest: usize) -> Result<()> {
    if name.contains(|c: char| c.is_ascii_uppercase()) {
        return Err(
            Error::invalid(format!("PVE keeps the name of {what} in lower case"))
                .help(format!("write `{}`", name.to_lowercase())),
        );
    }
    check_id(what, name, "_-", longest)
}

impl Group {
    /// PVE refuses to remove a group that has rules.
    async fn check_is_empty(&self, pve: &Pve<'_>) -> Result<()> {
        let rules = match pve.objects(rules_at(&group_path(&self.name))).await {
            // It has gone since it was listed, as when an unanswered removal lands.
            Err(error) if error.pve_said("no such security group") => return Ok(()),
            rules => rules?,
        };
        if rules.is_empty() {
            return Ok(());
        }
        let error = Error::failed(format!("security group {} still has rules", self.name));
        Err(error.help("remove them first, with `firewall_rule` and `state: absent`"))
    }
}

impl Module for Group {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_name("a security group", &self.name, 18).at("name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let observed = group_or_set(
            &SECURITY_GROUP,
            SECURITY_GROUP.list.path,
            &self.name,
            self.state,
            self.comment.as_ref(),
        )
        .forced(self.force)
        .observe(observer)
        .await?;
        if observed.removes() {
            self.check_is_empty(&observer.pve()?).await.at("name")?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
