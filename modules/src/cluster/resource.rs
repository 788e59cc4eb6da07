//! `pve_resource`

use pvbook_converge::{Error, Json, Look, Map, Module, Plan, Result, Spec};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;

use super::api::api_path;
use super::fields::{field, is_empty, is_secret, rows, send, wire};
use super::object::{Kind, PLAIN, RETURNS, Seen};
use crate::arguments::Presence;

static ANY: Kind = Kind { noun: "resource", ..PLAIN };

pub(super) static SPEC: Spec = Spec::pve::<Resource>("pve_resource").returns(RETURNS).example(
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
    /// Under PVE's names. A list is unordered, a map is a property string, and an empty value unsets the field.
    #[serde(default)]
    fields: Map,
    /// Fields that are sent on creation only, and never compared.
    #[serde(default)]
    create_only: Map,
    /// Fields that PVE never shows again. They are sent on creation, or with `update_secrets`, and never printed.
    #[serde(default)]
    #[schemars(extend("writeOnly" = true))]
    secrets: Map,
    /// Send the secrets to an existing object too. That is a change on every run.
    #[serde(default)]
    update_secrets: bool,
    /// Lists that PVE takes as an array, not as text with commas.
    #[serde(default)]
    arrays: Vec<String>,
    /// It is created by a POST to `PATH/ID`, not to `PATH`.
    #[serde(default)]
    create_at_id: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

impl Resource {
    /// Some endpoints replace the whole object, and nothing says which. This tells of what an update has cost.
    fn dropped(&self, look: &Look, seen: &Seen) -> Result<Vec<String>> {
        let now = seen.after().unwrap_or_default();
        let (before, update) = (look.pin("before", || Ok(now.clone()))?, seen.object.label("update"));
        let updated = look.done(&update).is_some() || look.uncertain(&update);
        let lost = before.as_object().into_iter().flatten().filter(|(key, value)| {
            updated && !self.fields.contains_key(*key) && !is_empty(value) && field(&now, key).is_empty()
        });
        let warning = |(key, value)| {
            format!(
                "PVE dropped `{key}` ({}) from {}; name it in `fields` to keep it",
                wire(value),
                seen.object.name
            )
        };
        Ok(lost.map(warning).collect())
    }
}

impl Module for Resource {
    type Seen = Seen;

    fn check(&self) -> Result<()> {
        let for_items = self.state == Presence::Absent || self.create_at_id || !self.create_only.is_empty();
        if self.key.is_some() != self.id.is_some() {
            return Err(Error::invalid("`key` and `id` go together"));
        }
        if self.id.as_deref().is_some_and(|id| matches!(id.trim(), "" | "." | "..")) {
            return Err(Error::invalid("that `id` would name the whole list"));
        }
        if self.id.is_none() && for_items {
            return Err(Error::invalid(
                "`state: absent`, `create_only` and `create_at_id` need `key` and `id`",
            ));
        }
        if self.id.is_none()
            && !self.update_secrets
            && (!self.secrets.is_empty() || self.fields.keys().any(|key| is_secret(key)))
        {
            return Err(Error::invalid(
                "this object is never created, so its secrets need `update_secrets: true`",
            ));
        }
        if self.key.as_deref() == Some("pos") {
            return Err(
                Error::invalid("a position is no id: it shifts with every edit").help("use `firewall_rule`")
            );
        }
        if let Some(key) = ["delete", "digest"].into_iter().find(|key| self.fields.contains_key(*key)) {
            return Err(
                Error::invalid(format!("pvbook sends `{key}` itself")).help("an empty value unsets a field")
            );
        }
        api_path(&self.path).map(drop)
    }

    async fn observe(&self, look: &Look) -> Result<Seen> {
        let (pve, list) = (look.pve()?, api_path(&self.path)?);
        let (key, id) = (self.key.as_deref().unwrap_or_default(), self.id.as_deref().unwrap_or_default());
        let path = self.id.iter().fold(list.clone(), |list, id| format!("{list}/{}", segment(id)));
        let mut object = ANY.object_in(list.clone(), key, id, self.state, self.fields.clone().into());
        (object.name, object.update) = (path.clone(), Request::put(&path));
        if self.create_at_id {
            object.create = Request::post(&path);
        }
        for (key, value) in &self.create_only {
            if is_secret(key) {
                look.secret(&wire(value));
            }
            object.create = send(object.create, key, value, self.arrays.contains(key));
        }
        object.secrets = self.secrets.iter().map(|(key, value)| (key.clone(), wire(value))).collect();
        (object.repeated, object.resend_secrets) = (self.arrays.join(" "), self.update_secrets);
        let (listed, exists) = match self.id {
            Some(_) => {
                let listed = pve.shared_now(&list, &[]).await?;
                let items = rows(&list, &listed)?;
                if items.first().is_some_and(|item| item.get(key).is_none()) {
                    let known = items.iter().take(1).filter_map(Json::as_object).flat_map(Map::keys).cloned();
                    return Err(Error::setup(format!("the items of {list} have no field `{key}`"))
                        .help(format!("they have: {}", known.collect::<Vec<_>>().join(", "))));
                }
                let row = items.iter().find(|item| field(item, key) == id).cloned();
                (listed, row)
            }
            None => (Json::Null.into(), Some(Map::new().into())),
        };
        // A list may give only some fields, and the item itself not all of those.
        let mut current = exists;
        if let Some(Json::Object(row)) = current.as_mut().filter(|_| self.state == Presence::Present) {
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
        let mut seen = object.found(look, listed, current)?;
        seen.literal = true;
        let lost = self.dropped(look, &seen)?;
        seen.report = seen.report.warn_all(lost);
        // Many endpoints require some fields on every update.
        let unchanged =
            seen.object.fields.iter().filter(|(key, value)| !is_empty(value) && seen.sets(key).is_none());
        let update = unchanged.fold(Request::put(&path), |update, (key, value)| {
            send(update, key, value, self.arrays.contains(key))
        });
        seen.object.update = update;
        seen.predicts(path, seen.after());
        Ok(seen)
    }

    fn plan(&self, seen: Seen) -> Result<Plan> {
        seen.plan()
    }
}
