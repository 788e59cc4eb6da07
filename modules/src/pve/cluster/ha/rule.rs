//! `ha_rule`

use pvbook_cluster::objects::{HA_RULES, RULES_VERSION, field, items};
use pvbook_converge::{AtArgument, Error, Json, Module, Observer, Plan, Pve, Result, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HA, RESOURCE, check_nodes, ranked};
use crate::arguments::Presence;
use crate::pve::cluster::fields::check_id;
use crate::pve::cluster::listed_guest;
use crate::pve::cluster::object::{Kind, Observed, RETURNS};

pub static RULE: Kind = Kind {
    noun: "HA rule",
    list: HA_RULES,
    sets: &["nodes", "resources"],
    defaults: &[("disable", "0")],
    fixed: &["type"],
    unicode: &["comment"],
    encoded: &["comment"],
    resent: &["type", "resources", "nodes", "affinity"],
    ..HA
};

pub static RULE_SPEC: Spec = Spec::pve::<Rule>("ha_rule")
    .returns(RETURNS)
    .may_change(|args| RULE.may_change(args))
    .example(
        "\n- ha_rule: { name: front, resources: [web1, web2], nodes: [\"pve1:2\", pve2] }\n\
     - ha_rule: { name: apart, resources: [db1, db2], affinity: negative }\n",
    );

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Affinity {
    Positive,
    Negative,
}

/// Creates, changes or removes an HA rule, from PVE 9.
///
/// With `nodes` it is a node affinity rule, and with `affinity` a resource affinity rule.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Rule {
    /// The rule's name.
    pub name: String,
    /// Guests that are under HA, each by its name, its id, or as `vm:ID` or `ct:ID`.
    pub resources: Option<Vec<String>>,
    /// Where they should run, each as `NODE` or `NODE:PRIORITY`.
    pub nodes: Option<Vec<String>>,
    /// They may run on no other node.
    pub strict: Option<bool>,
    /// Keep them together (`positive`) or apart (`negative`).
    pub affinity: Option<Affinity>,
    /// Whether HA follows the rule.
    pub enabled: Option<bool>,
    /// A note.
    pub comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    pub state: Presence,
}

impl Module for Rule {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.affinity.is_some() && (self.nodes.is_some() || self.strict.is_some()) {
            return Err(
                Error::invalid("`affinity` goes with neither `nodes` nor `strict`")
                    .help("write two rules")
                    .at("affinity"),
            );
        }
        check_id("an HA rule", &self.name, "_-", 128).at("name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let version = pve.version().await?;
        if version < RULES_VERSION {
            return Err(
                Error::setup(format!("HA rules need PVE 9, and this is {version}"))
                    .help("use `ha_group`"),
            );
        }
        let mut resources = Vec::new();
        if self.state == Presence::Present {
            for item in self.resources.iter().flatten() {
                if item.contains(':') {
                    resources.push(item.trim().to_owned());
                } else {
                    resources.push(listed_guest(observer, item).await.at("resources")?.ha_id());
                }
            }
        }
        let kind = match (self.affinity, &self.nodes) {
            (Some(_), _) => Some("resource-affinity"),
            (None, Some(_)) => Some("node-affinity"),
            (None, None) => None,
        };
        let fields = json!({
            "nodes": ranked(self.nodes.as_ref()), "type": kind, "resources": self.resources.as_ref().map(|_| &resources),
            "strict": self.strict, "affinity": self.affinity, "comment": self.comment,
            // PVE drops `disable=0` from an update, so the field is unset instead.
            "disable": self.enabled.map(|enabled| if enabled { json!("") } else { json!(1) }),
        });
        let mut object = RULE.object(&self.name, self.state, fields);
        object.required = match self.affinity {
            Some(_) => &["resources"],
            None => &["resources", "nodes"],
        };
        let observed = object.observe(observer).await?;
        if observed.sets("resources").is_some() {
            for id in &resources {
                // Another host may be about to add it, so this does not stop a play ahead of its start.
                if RESOURCE.find(&pve, id).await?.is_none() {
                    let error = Error::failed(format!("{id} is not under HA"));
                    return Err(error
                        .help("add it first, with `ha_resource`")
                        .at("resources"));
                }
            }
        }
        check_nodes(&pve, &observed).await?;
        if observed.writes()
            && let Some(rule) = observed.after()
        {
            check_one_rule_a_guest(&pve, &rule).await.at("resources")?;
        }
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}

/// PVE lets a guest be in only one enabled node affinity rule (pve-ha-manager, `check_single_resource_reference` in
/// Rules/NodeAffinity.pm).
async fn check_one_rule_a_guest(pve: &Pve<'_>, rule: &Json) -> Result<()> {
    let chooses_nodes =
        |rule: &Json| field(rule, "type") == "node-affinity" && field(rule, "disable") != "1";
    if !chooses_nodes(rule) {
        return Ok(());
    }
    let own_resources = items(rule, "resources");
    for other in pve.objects(HA_RULES).await? {
        let other_name = field(&other, HA_RULES.key);
        if other_name == field(rule, HA_RULES.key) || !chooses_nodes(&other) {
            continue;
        }
        if let Some(id) = items(&other, "resources")
            .iter()
            .find(|id| own_resources.contains(id))
        {
            let error = Error::failed(format!(
                "{id} is already used in another node affinity rule, `{other_name}`"
            ));
            return Err(error.help("take it out of that rule first, or disable that rule"));
        }
    }
    Ok(())
}
