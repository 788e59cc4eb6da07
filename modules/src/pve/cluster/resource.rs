//! `pve_resource`

use pvbook_cluster::objects::{GROUPS, ObjectId, ObjectList, POOLS, field, items, wire};
use pvbook_cluster::raw::{self, RawGet};
use pvbook_converge::{
    Effect, Error, Json, KnownArgs, Map, Module, Observer, Plan, Pve, Result, Scope, Spec, UNKNOWN,
};
use pvbook_pve::{Request, segment};
use schemars::JsonSchema;
use serde::Deserialize;

use super::api::{api_path, changed_by_known};
use super::fields::{is_empty, is_secret, same, send};
use super::firewall_alias::{ALIAS, stored_address};
use super::firewall_ipset::canonical;
use super::object::{self, Fields, Kind, Object, Observed, PLAIN, RETURNS};
use super::sdn::{SUBNET, VNET, ZONE};
use super::{backup_job, group, ha, metric_server, node, realm, role, storage, token, user};
use crate::arguments::{Presence, refuse_arguments};

pub(super) static SPEC: Spec = Spec::pve::<Resource>("pve_resource")
    .returns(RETURNS)
    .may_change(may_change)
    .example(
        "
- pve_resource: { path: /nodes/pve1/config, fields: { description: Rack 4 } }
- pve_resource:
    path: /cluster/sdn/controllers
    key: controller
    id: evpn1
    create_only: { type: evpn }
    fields: { asn: 65000, peers: [192.0.2.11, 192.0.2.12] }
",
    );

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let Some(Ok(path)) = args.text("path").as_deref().map(api_path) else {
        return vec![Scope::everything()];
    };
    let fields = args.given("fields");
    if !is_plain_object(&path, |key| {
        fields.is_some_and(|fields| fields.get(key).is_some() || !fields.is_object())
    }) {
        let mut scopes = changed_by_known(Request::put(&path), fields);
        if is_list_of_guests(&path) {
            scopes.extend(Scope::whole_guest(None));
        } else if path.starts_with(POOLS.path) {
            scopes.push(Scope::membership(None));
        }
        return scopes;
    }
    if args.given("id").is_none() {
        return ObjectId::at(&path).scopes_of_write(false);
    }
    // The firewall's lists take other spellings of an id, so the id does not narrow those.
    let id = args.text("id").filter(|_| !path.contains("/firewall/"));
    object::may_change(ObjectList::new(&path, ""), id, args)
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/').skip(1).collect()
}

fn is_list_of_guests(path: &str) -> bool {
    matches!(segments(path)[..], ["nodes", _, "qemu" | "lxc"])
}

/// Whether a write at or below `path` does no more than give an object its fields. The others reach guests, volumes,
/// grants or a pool's members, and are as opaque to a plan as a call of `pve_api`.
fn is_plain_object(path: &str, has_field: impl Fn(&str) -> bool) -> bool {
    match segments(path)[..] {
        ["nodes", _, "qemu" | "lxc", _, "firewall", ..] => true,
        ["nodes", _, "qemu" | "lxc" | "storage" | "disks", ..] | ["access", "acl"] => false,
        ["pools", ..] => !has_field("vms") && !has_field("storage"),
        _ => true,
    }
}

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
fn replaced_fields(path: &str) -> Fields {
    match segments(path)[..] {
        [.., "firewall", "aliases", _] => ALIAS.resent,
        [.., "firewall", "ipset", _, _] | [.., "firewall", "ipset", _, _, _] => {
            &["nomatch", "comment"]
        }
        ["nodes", _, "dns"] => node::DNS.resent,
        ["cluster", "sdn", "zones", _] => ZONE.resent,
        ["cluster", "sdn", "vnets", _] => VNET.resent,
        ["cluster", "sdn", "vnets", _, "subnets", _] => SUBNET.resent,
        _ => &[],
    }
}

static ANY: Kind = Kind {
    noun: "resource",
    ..PLAIN
};

/// For the objects in which PVE shows what may be a credential.
static ANY_WITH_CREDENTIALS: Kind = Kind {
    private: &["http_proxy", "url", "header", "body", "client-key", "tfa"],
    noun: "resource",
    ..PLAIN
};

fn kind_at(path: &str) -> &'static Kind {
    match segments(path)[..] {
        ["cluster", "options"]
        | ["cluster", "notifications", "endpoints", "webhook", ..]
        | ["access", "domains", ..] => &ANY_WITH_CREDENTIALS,
        _ => &ANY,
    }
}

/// At their own paths, pools and groups list their members. A plan may have changed those, and a pool's rows hold
/// figures such as a guest's uptime.
fn foresee_members(object: &ObjectId, row: &mut Map) {
    if object.is_in(POOLS) {
        row.insert("members".into(), UNKNOWN.into());
    } else if object.is_in(GROUPS) && row.contains_key("users") {
        let members = items(&row.clone().into(), "users");
        row.insert("members".into(), members.into());
    }
}

/// The kind of a module of its own, if there is one for this list. It tells how PVE will show what is written.
fn shown_as(object: &ObjectId) -> &'static Kind {
    if matches!(segments(&object.list)[..], ["access", "users", _, "token"]) {
        return &token::TOKEN;
    }
    if object.list.ends_with("/firewall/aliases") {
        return &ALIAS;
    }
    let kinds = [
        &storage::STORAGE,
        &user::USER,
        &group::GROUP,
        &role::ROLE,
        &backup_job::JOB,
        &metric_server::SERVER,
        &realm::SYNC_JOB,
        &ha::RESOURCE,
        &ha::GROUP,
        &ha::RULE,
        &ZONE,
        &VNET,
    ];
    kinds
        .into_iter()
        .find(|kind| object.is_in(kind.list))
        .unwrap_or(&ANY)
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
    /// The task's fields as PVE will store them.
    fn stored_fields(&self, list: &str) -> Map {
        let mut fields = self.fields.clone();
        if list.ends_with("/firewall/aliases")
            && let Some(Json::String(cidr)) = fields.get_mut("cidr")
        {
            *cidr = stored_address(cidr).to_owned();
        }
        fields
    }

    fn is_plain(&self, path: &str) -> bool {
        is_plain_object(path, |key| self.fields.contains_key(key))
    }

    /// The item's row in the list at `path`. An object that always exists has an empty one.
    async fn row(&self, pve: &Pve<'_>, path: &str) -> Result<Option<Json>> {
        let (Some(key), Some(id)) = (&self.key, &self.id) else {
            return Ok(Some(Map::new().into()));
        };
        let rows = if self.is_plain(path) {
            pve.objects(ObjectList::new(path, key)).await?
        } else {
            match pve.read(RawGet(&Request::get(path))).await? {
                Json::Array(rows) => rows,
                _ => {
                    return Err(
                        Error::failed(format!("PVE's answer for {path} is not a list")).at("path"),
                    );
                }
            }
        };
        if let Some(Json::Object(first)) = rows.first()
            && !first.contains_key(key)
        {
            let known: Vec<&str> = first.keys().map(String::as_str).collect();
            let error = Error::setup(format!("the items of {path} have no field `{key}`"));
            return Err(error
                .help(format!("they have: {}", known.join(", ")))
                .at("key"));
        }
        Ok(rows
            .into_iter()
            .find(|row| is_same_id(path, &field(row, key), id)))
    }

    /// Adds what PVE shows at the object's own path. A list may give only some fields, and that path not all of those.
    async fn complete(&self, pve: &Pve<'_>, path: &str, row: &mut Map) -> Result<()> {
        let own = if self.is_plain(path) {
            pve.settings(path).await?
        } else {
            pve.read(RawGet(&Request::get(path))).await?
        };
        match own {
            Json::Object(own) => row.extend(own),
            _ if self.id.is_some() => {}
            _ => {
                let error = Error::setup(format!("{path} is not an object"));
                return Err(error
                    .help("for an item of a list, give `key` and `id`")
                    .at("path"));
            }
        }
        Ok(())
    }

    /// The object as the task wants it. `row` is the one that it has, whose spelling of the id counts.
    fn wanted(&self, path: &str, row: Option<&Json>) -> Object {
        let id = match (&self.key, &self.id) {
            (Some(key), Some(given)) => {
                let spelling = row.map_or_else(|| given.clone(), |row| field(row, key));
                ObjectList::new(path, key).object(&spelling)
            }
            _ => ObjectId::at(path),
        };
        let mut object = kind_at(path)
            .object_in(&id.list, &id.key, &id.id, self.state, Json::Null)
            .with_fields_of("fields", &self.stored_fields(path))
            .forced(self.force);
        object.shown_as = shown_as(&id);
        if let Some(given) = &self.id {
            // The name labels the task's steps, so it must not change when PVE gives the id another spelling.
            object.name = format!("{path}/{}", segment(given));
            object.id_argument = "id";
        } else {
            object.name = path.to_owned();
            object.id_argument = "path";
            object.update = Request::put(path);
        }
        if self.create_at_id {
            object.create = Request::post(id.path());
        }
        for (key, value) in &self.create_only {
            object.create = send(object.create, key, value, self.arrays.contains(key));
            if !is_secret(key) {
                object.implied.insert(key.clone(), value.clone());
            }
        }
        for (key, value) in &self.secrets {
            object.secrets.push((key.clone(), wire(value)));
        }
        object.update_secrets = self.update_secrets;
        object.repeated = self.arrays.clone();
        object.resent = replaced_fields(&object.update.path);
        // Aliases and the entries of IP sets have no `delete` parameter.
        object.unsets_by_empty = path.contains("/firewall/") && !object.resent.is_empty();
        object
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
        let before = observer.pin("before", || Ok(now.clone()))?;
        let update = observed.object.label("update");
        if observer.done(&update).is_none() && !observer.uncertain(&update) {
            return Ok(Vec::new());
        }
        let mut warnings = Vec::new();
        for (key, value) in before.as_object().into_iter().flatten() {
            if !self.fields.contains_key(key) && !is_empty(value) && field(&now, key).is_empty() {
                let (value, name) = (wire(value), &observed.object.name);
                warnings.push(format!(
                    "PVE dropped `{key}` ({value}) from {name}; name it in `fields` to keep it"
                ));
            }
        }
        Ok(warnings)
    }
}

impl Module for Resource {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let for_items =
            self.state == Presence::Absent || self.create_at_id || !self.create_only.is_empty();
        let names_list = self
            .id
            .as_deref()
            .is_some_and(|id| matches!(id.trim(), "" | "." | ".."));
        let has_secrets = !self.secrets.is_empty() || self.fields.keys().any(|key| is_secret(key));
        if self.key.is_some() != self.id.is_some() {
            let given = if self.key.is_some() { "key" } else { "id" };
            return Err(Error::invalid("`key` and `id` go together").at(given));
        }
        refuse_arguments([
            (names_list, "id", "that `id` would name the whole list"),
            (
                self.id.is_none() && for_items,
                "path",
                "`state: absent`, `create_only` and `create_at_id` need `key` and `id`",
            ),
            (
                self.id.is_none() && has_secrets && self.update_secrets != Some(true),
                "update_secrets",
                "this object is never created, so its secrets need `update_secrets: true`",
            ),
        ])?;
        if self.key.as_deref() == Some("pos") {
            return Err(
                Error::invalid("a position is no id: it shifts with every edit")
                    .help("use `firewall_rule`")
                    .at("key"),
            );
        }
        if let Some(key) = ["delete", "digest"]
            .into_iter()
            .find(|key| self.fields.contains_key(*key))
        {
            return Err(Error::invalid(format!("pvbook sends `{key}` itself"))
                .help("an empty value unsets a field")
                .at(key)
                .at("fields"));
        }
        if is_list_of_guests(&api_path(&self.path)?) && self.state == Presence::Absent {
            return Err(Error::invalid("pve_resource does not destroy guests")
                .help("use `vm_destroy` or `ct_destroy`")
                .at("state"));
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let path = api_path(&self.path)?;
        for (key, value) in &self.create_only {
            if is_secret(key) {
                observer.secret(&wire(value));
            }
        }
        let mut current = self.row(&pve, &path).await?;
        let object = self.wanted(&path, current.as_ref());
        if self.state == Presence::Present
            && let Some(Json::Object(row)) = &mut current
        {
            self.complete(&pve, &object.update.path, row).await?;
            if observer.check_mode() && !self.fields.contains_key("members") {
                foresee_members(&object.id, row);
            }
        }
        let mut observed = object.compare_with(observer, current).await?;
        observed.literal = true;
        observed.check_lockout(&pve).await?;
        let lost = self.dropped(observer, &observed)?;
        let unapplied = self.unapplied(&observed);
        observed.report = observed.report.warn_all(lost).warn_all(unapplied);
        // Many endpoints require some fields on every update.
        let mut update = observed.object.update.clone();
        for (key, value) in &observed.object.fields {
            let is_sent =
                observed.sets(key).is_some() || observed.object.resent.contains(&key.as_str());
            if !is_sent && !is_empty(value) {
                update = send(update, key, value, self.arrays.contains(key));
            }
        }
        observed.object.update = update;
        Ok(observed)
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        if self.is_plain(&observed.object.update.path) {
            return observed.plan();
        }
        observed.plan_as(
            |request| Effect::Unknown(raw::changed_by(request)),
            |step| step,
        )
    }
}
