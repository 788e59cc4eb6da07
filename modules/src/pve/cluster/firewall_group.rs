//! `firewall_group`

use pvbook_cluster::objects::ObjectList;
use pvbook_converge::{Error, Module, Observer, Plan, Result, Spec};
use pvbook_pve::segment;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::check_id;
use super::object::{Kind, Object, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

pub(super) static SECURITY_GROUP: Kind = Kind {
    noun: "security group",
    list: ObjectList::new("/cluster/firewall/groups", "group"),
    writes: Some(("/", &["Sys.Modify"])),
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) fn group_path(name: &str) -> String {
    format!("{}/{}", SECURITY_GROUP.list.path, segment(name))
}

/// PVE changes the comment of a group or set by renaming it to its own name.
pub(super) fn commented(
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

/// PVE takes capitals, and reads the name back from its file without them.
pub(super) fn check_name(what: &str, name: &str, longest: usize) -> Result<()> {
    if name.contains(|c: char| c.is_ascii_uppercase()) {
        return Err(
            Error::invalid(format!("PVE keeps the name of {what} in lower case"))
                .help(format!("write `{}`", name.to_lowercase())),
        );
    }
    check_id(what, name, "_-", longest)
}

impl Module for Group {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        check_name("a security group", &self.name, 18)
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let observed = commented(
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
            match observer
                .pve()?
                .shared_now(&group_path(&self.name), &[])
                .await
            {
                // It has gone since it was listed, as when an unanswered removal lands.
                Err(error) if error.pve_said("no such security group") => {}
                Err(error) => return Err(error),
                Ok(rules) if *rules == json!([]) => {}
                Ok(_) => {
                    return Err(Error::failed(format!(
                        "security group {} still has rules",
                        self.name
                    ))
                    .help("remove them first, with `firewall_rule` and `state: absent`"));
                }
            }
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
