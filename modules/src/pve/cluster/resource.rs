//! `pve_resource`

use std::rc::Rc;

use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Pve, Result, Spec};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;

use super::api::api_path;
use super::fields::{field, is_empty, is_secret, rows, same, send, wire};
use super::firewall_ipset::canonical;
use super::object::{Kind, Observed, PLAIN, RETURNS};
use super::sdn::{SUBNET, VNET, ZONE};
use crate::arguments::Presence;

static ANY: Kind = Kind {
    noun: "resource",
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<Resource>("pve_resource")
    .returns(RETURNS)
    .example(
        "
- pve_resource: { path: /cluster/options, fields: { keyboard: de } }
- pve_resource:
    path: /cluster/firewall/aliases
    key: name
    id: gateway
    fields: { cidr: 192.0.2.1, comment: The router }
",
    );

/// Makes any object of the API have these fields.
///
/// With `key` and `id`, it is one item of the list at `path`, and is created or removed as needed. Without them,
/// `path` is itself an object that always exists, such as a page of options. An update sends all of `fields`.
#[derive(Deserialize, JsonSchema)]
struct Resource {
    /// The API path, such as `/cluster/metrics/server`.
    path: String,
    /// The field of the list's items that holds their id.
    key: Option<String>,
    /// The item's id. It is read, updated and removed at `PATH/ID`.
    id: Option<String>,
    /// Under PVE's names. A list is unordered, a map sets keys of a property string, and an empty value unsets.
    #[serde(default)]
    fields: Map,
    /// Fields that are sent on creation only. One that differs later gets a warning.
    #[serde(default)]
    create_only: Map,
    /// Fields that PVE never shows again. They are sent on creation, or with `update_secrets`, and never printed.
    #[serde(default)]
    #[schemars(extend("writeOnly" = true))]
    secrets: Map,
    /// `true` sends the secrets to an existing object too, which is a change on every run. `false` keeps them for
    /// creation. Left out, it is `false` with a warning.
    update_secrets: Option<bool>,
    /// Lists that PVE takes as an array, not as text with commas.
    #[serde(default)]
    arrays: Vec<String>,
    /// It is created by a POST to `PATH/ID`, not to `PATH`.
    #[serde(default)]
    create_at_id: bool,
    /// Remove it even though it is in use, as far as pvbook knows its kind.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

/// For an endpoint whose update is known to replace the whole object: the fields to send again, so that they stay.
fn replaced_fields(path: &str) -> &'static str {
    match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        [.., "firewall", "aliases", _] => "cidr comment",
        [.., "firewall", "ipset", _, _] | [.., "firewall", "ipset", _, _, _] => "nomatch comment",
        ["nodes", _, "dns"] => "search dns1 dns2 dns3",
        ["cluster", "sdn", "zones", _] => ZONE.resent,
        ["cluster", "sdn", "vnets", _] => VNET.resent,
        ["cluster", "sdn", "vnets", _, "subnets", _] => SUBNET.resent,
        _ => "",
    }
}

/// Whether two spellings name the same item of the list at `path`. PVE's firewall takes a name in any case, and an
/// IP set's entry in any notation (pve-firewall, `API2/Firewall/Aliases.pm` and `IPSet.pm`).
fn is_same_id(path: &str, one: &str, other: &str) -> bool {
    if path.contains("/firewall/") {
        canonical(one) == canonical(other)
    } else {
        one == other
    }
}

impl Resource {
    /// The task's fields as PVE will store them. It keeps an alias for one address without its prefix (pve-firewall,
    /// `parse_ip_or_cidr` in `Firewall.pm`).
    fn stored_fields(&self, list: &str) -> Map {
        let mut fields = self.fields.clone();
        if list.ends_with("/firewall/aliases")
            && let Some(Json::String(cidr)) = fields.get_mut("cidr")
        {
            let whole = if cidr.contains(':') { "/128" } else { "/32" };
            *cidr = cidr.trim_end_matches(whole).to_owned();
        }
        fields
    }

    /// The list that the item is in, and its row there. An object that always exists has no list, and an empty row.
    async fn listed(&self, pve: &Pve<'_>, list: &str) -> Result<(Rc<Json>, Option<Json>)> {
        let (Some(key), Some(id)) = (&self.key, &self.id) else {
            return Ok((Json::Null.into(), Some(Map::new().into())));
        };
        let listed = pve.shared_now(list, &[]).await?;
        let items = rows(list, &listed)?;
        if items.first().is_some_and(|item| item.get(key).is_none()) {
            let known = items
                .iter()
                .take(1)
                .filter_map(Json::as_object)
                .flat_map(Map::keys)
                .cloned();
            return Err(
                Error::setup(format!("the items of {list} have no field `{key}`")).help(format!(
                    "they have: {}",
                    known.collect::<Vec<_>>().join(", ")
                )),
            );
        }
        let row = items
            .iter()
            .find(|item| is_same_id(list, &field(item, key), id))
            .cloned();
        Ok((listed, row))
    }

    /// A warning for each field of `create_only` that the existing object has with another value.
    fn unapplied(&self, observed: &Observed) -> Vec<String> {
        let Some(current) = observed.current.as_ref().filter(|_| !observed.removes()) else {
            return Vec::new();
        };
        let mut warnings = Vec::new();
        for (key, wanted) in self.create_only.iter().filter(|(key, _)| !is_secret(key)) {
            if let Some(has) = current.get(key).filter(|has| !same(wanted, has)) {
                let (name, has, wanted) = (&observed.object.name, wire(has), wire(wanted));
                warnings.push(format!(
                    "{name} keeps {key} `{has}`, as `{wanted}` is in `create_only`"
                ));
            }
        }
        warnings
    }

    /// Other endpoints may replace the whole object too, and nothing says which. This tells of what an update has cost.
    fn dropped(&self, observer: &Observer, observed: &Observed) -> Result<Vec<String>> {
        let now = observed.after().unwrap_or_default();
        let (before, update) = (
            observer.pin("before", || Ok(now.clone()))?,
            observed.object.label("update"),
        );
        let updated = observer.done(&update).is_some() || observer.uncertain(&update);
        let lost = before
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, value)| {
                updated
                    && !self.fields.contains_key(*key)
                    && !is_empty(value)
                    && field(&now, key).is_empty()
            });
        let warning = |(key, value)| {
            format!(
                "PVE dropped `{key}` ({}) from {}; name it in `fields` to keep it",
                wire(value),
                observed.object.name
            )
        };
        Ok(lost.map(warning).collect())
    }
}

impl Module for Resource {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let for_items =
            self.state == Presence::Absent || self.create_at_id || !self.create_only.is_empty();
        if self.key.is_some() != self.id.is_some() {
            return Err(Error::invalid("`key` and `id` go together"));
        }
        if self
            .id
            .as_deref()
            .is_some_and(|id| matches!(id.trim(), "" | "." | ".."))
        {
            return Err(Error::invalid("that `id` would name the whole list"));
        }
        if self.id.is_none() && for_items {
            return Err(Error::invalid(
                "`state: absent`, `create_only` and `create_at_id` need `key` and `id`",
            ));
        }
        if self.id.is_none()
            && self.update_secrets != Some(true)
            && (!self.secrets.is_empty() || self.fields.keys().any(|key| is_secret(key)))
        {
            return Err(Error::invalid(
                "this object is never created, so its secrets need `update_secrets: true`",
            ));
        }
        if self.key.as_deref() == Some("pos") {
            return Err(
                Error::invalid("a position is no id: it shifts with every edit")
                    .help("use `firewall_rule`"),
            );
        }
        if let Some(key) = ["delete", "digest"]
            .into_iter()
            .find(|key| self.fields.contains_key(*key))
        {
            return Err(Error::invalid(format!("pvbook sends `{key}` itself"))
                .help("an empty value unsets a field"));
        }
        let path = api_path(&self.path)?;
        let is_guests = matches!(
            path.split('/').collect::<Vec<_>>()[..],
            ["", "nodes", _, "qemu" | "lxc"]
        );
        if is_guests && self.state == Presence::Absent {
            return Err(Error::invalid("pve_resource does not destroy guests")
                .help("use `vm_destroy` or `ct_destroy`"));
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let (pve, list) = (observer.pve()?, api_path(&self.path)?);
        let key = self.key.as_deref().unwrap_or_default();
        let (listed, exists) = self.listed(&pve, &list).await?;
        let id = match &exists {
            Some(row) => field(row, key),
            None => self.id.clone().unwrap_or_default(),
        };
        let path = if self.id.is_some() {
            format!("{list}/{}", segment(&id))
        } else {
            list.clone()
        };
        let mut object = ANY.object_in(
            list.clone(),
            key,
            &id,
            self.state,
            self.stored_fields(&list).into(),
        );
        // The name labels the task's steps, so it must not change when PVE gives the id another spelling.
        object.name = self
            .id
            .iter()
            .fold(list.clone(), |list, id| format!("{list}/{}", segment(id)));
        object.update = Request::put(&path);
        if self.create_at_id {
            object.create = Request::post(&path);
        }
        for (key, value) in &self.create_only {
            if is_secret(key) {
                observer.secret(&wire(value));
            }
            object.create = send(object.create, key, value, self.arrays.contains(key));
        }
        object.secrets = self
            .secrets
            .iter()
            .map(|(key, value)| (key.clone(), wire(value)))
            .collect();
        (object.repeated, object.update_secrets) = (self.arrays.join(" "), self.update_secrets);
        (object.force, object.resent) = (self.force, replaced_fields(&path));
        // Aliases and the entries of IP sets have no `delete` parameter.
        object.unsets_by_empty = path.contains("/firewall/") && !object.resent.is_empty();
        // A list may give only some fields, and the item itself not all of those.
        let mut current = exists;
        if let Some(Json::Object(row)) =
            current.as_mut().filter(|_| self.state == Presence::Present)
        {
            let foreseen = pve.fact(&list).is_some() && self.id.is_some();
            match pve.shared_now(&path, &[]).await.as_deref() {
                Ok(Json::Object(own)) => row.extend(own.clone()),
                _ if foreseen => {}
                Ok(_) if self.id.is_some() => {}
                Ok(_) => {
                    return Err(Error::setup(format!("{path} is not an object"))
                        .help("for an item of a list, give `key` and `id`"));
                }
                Err(error) => return Err(error.clone()),
            }
        }
        let mut observed = object.found(observer, listed, current).await?;
        observed.literal = true;
        let (lost, unapplied) = (
            self.dropped(observer, &observed)?,
            self.unapplied(&observed),
        );
        observed.report = observed.report.warn_all(lost).warn_all(unapplied);
        // Many endpoints require some fields on every update.
        let unchanged = observed.object.fields.iter().filter(|(key, value)| {
            let is_resent = observed
                .object
                .resent
                .split_whitespace()
                .any(|name| name == *key);
            !is_empty(value) && observed.sets(key).is_none() && !is_resent
        });
        let update = unchanged.fold(Request::put(&path), |update, (key, value)| {
            send(update, key, value, self.arrays.contains(key))
        });
        observed.object.update = update;
        if path.starts_with("/cluster/sdn/") {
            observed.predicts(super::sdn::PENDING, true);
        }
        observed.predicts(path, observed.after());
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        observed.plan()
    }
}
