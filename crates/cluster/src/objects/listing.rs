//! Reading a list of objects, one of its rows, or an object at its own path.

use std::fmt;
use std::rc::Rc;

use pvbook_pve::Vmid;

use super::fields::field;
use super::{HA_RESOURCES, ObjectChange, ObjectId, ObjectList, ha, knock_on, scope_of};
use crate::catalog::entries;
use crate::firewall::NewFirewall;
use crate::{Effect, Error, Found, Guest, Json, NotModelled, Pve, Resource, Result, Scope, sdn};

/// How old an answer may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// From any time since the run last wrote to it.
    Cached,
    /// No older than this observation.
    Current,
}

/// The rows of a list.
struct Objects<'a> {
    list: ObjectList<'a>,
    freshness: Freshness,
    /// The reader only looks for the objects that name this guest, so other guests' departures do not concern it.
    naming: Option<Vmid>,
}

impl fmt::Display for Objects<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.list.path)
    }
}

impl Resource for Objects<'_> {
    type Value = Vec<Json>;

    fn scopes(&self) -> Vec<Scope> {
        let mut scopes = vec![self.list.scope()];
        if knock_on::names_guests(self.list) {
            scopes.push(Scope::references(self.naming));
        }
        if self.list.path == HA_RESOURCES.path {
            scopes.push(Scope::power(None));
        }
        scopes
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Vec<Json>> {
        let reply = fetch_list(pve, self.list, self.freshness).await?;
        Ok(entries(self.list.path, &reply)?.to_vec())
    }

    async fn replaced_by(&self, effect: &Effect, earlier: &Pve<'_>) -> Result<Option<Vec<Json>>> {
        rows_after(self.list, effect, earlier).await
    }

    fn apply(&self, rows: &mut Vec<Json>, effect: &Effect) -> Result<(), NotModelled> {
        match effect {
            Effect::Object(own) if own.is_in(self.list) => own.apply_to_rows(rows, self.list.key),
            _ => knock_on::apply(self.list, rows, effect),
        }
    }
}

async fn fetch_list(pve: &Pve<'_>, list: ObjectList<'_>, freshness: Freshness) -> Result<Rc<Json>> {
    match real_path(pve, list.path).await? {
        Some(path) => pve.shared_if(freshness, &path, list.query).await,
        None => Ok(Rc::new(Json::Array(Vec::new()))),
    }
}

/// Where PVE has what a plan has at `path`. A guest that the plan has moved is still on its node.
async fn real_path(pve: &Pve<'_>, path: &str) -> Result<Option<String>> {
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    if let ["nodes", _, "qemu" | "lxc", vmid, rest @ ..] = segments.as_slice()
        && let Ok(vmid) = vmid.parse::<Vmid>()
        && !pve.effects_within(&[Scope::config(vmid)]).is_empty()
        && let Found::Guest(guest) = pve.guest(vmid).await?
    {
        return Ok(guest.origin_path(&format!("/{}", rest.join("/"))));
    }
    Ok(Some(path.to_owned()))
}

/// The whole list, after an effect that makes what the list belongs to.
async fn rows_after(
    list: ObjectList<'_>,
    effect: &Effect,
    earlier: &Pve<'_>,
) -> Result<Option<Vec<Json>>> {
    match NewFirewall::at(list.path, effect) {
        Some(NewFirewall::CopyOf(path)) => {
            let source = ObjectList::new(&path, list.key);
            Ok(Some(earlier.cached_objects(source).await?))
        }
        Some(NewFirewall::Empty) => Ok(Some(Vec::new())),
        None if is_emptied_by(list, effect)? => Ok(Some(Vec::new())),
        None => Ok(None),
    }
}

/// Whether the effect creates the object that the list is below, as a user is above their tokens. Reading below an
/// object that is gone fails, as it does in PVE.
fn is_emptied_by(list: ObjectList<'_>, effect: &Effect) -> Result<bool> {
    let Effect::Object(effect) = effect else {
        return Ok(false);
    };
    if !effect.object.scope().contains(&list.scope()) {
        return Ok(false);
    }
    match effect.change {
        ObjectChange::Create(_) => Ok(true),
        ObjectChange::Update(_) => Ok(false),
        ObjectChange::Remove => Err(is_gone(&effect.object)),
    }
}

fn is_gone(object: &ObjectId) -> Error {
    Error::failed(format!("{}/{} does not exist", object.list, object.path_id))
}

/// One object's row in its list, or `None` if it is not listed. Writes to the list's other objects do not reach it.
struct Row<'a> {
    list: ObjectList<'a>,
    object: &'a ObjectId,
    freshness: Freshness,
}

impl Row<'_> {
    fn among(&self, rows: &[Json]) -> Option<Json> {
        let is_own = |row: &&Json| field(row, self.list.key) == self.object.id;
        rows.iter().find(is_own).cloned()
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.object.list, self.object.path_id)
    }
}

impl Resource for Row<'_> {
    type Value = Option<Json>;

    fn scopes(&self) -> Vec<Scope> {
        scopes_of_object(self.object)
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Option<Json>> {
        let reply = fetch_list(pve, self.list, self.freshness).await?;
        Ok(self.among(entries(self.list.path, &reply)?))
    }

    async fn replaced_by(
        &self,
        effect: &Effect,
        earlier: &Pve<'_>,
    ) -> Result<Option<Option<Json>>> {
        if let Some(rows) = rows_after(self.list, effect, earlier).await? {
            return Ok(Some(self.among(&rows)));
        }
        Ok(created_row(self.object, effect).map(Some))
    }

    fn apply(&self, row: &mut Option<Json>, effect: &Effect) -> Result<(), NotModelled> {
        apply_to_object(self.object, row, effect)
    }
}

fn scopes_of_object(object: &ObjectId) -> Vec<Scope> {
    let mut scopes = vec![object.scope()];
    if knock_on::names_guests(ObjectList::new(&object.list, &object.key)) {
        scopes.push(Scope::references(None));
    }
    if object.is_in(HA_RESOURCES) {
        scopes.push(Scope::power(ha::vmid_of(&object.id)));
    }
    scopes
}

fn created_row(object: &ObjectId, effect: &Effect) -> Option<Json> {
    if let Effect::Object(effect) = effect
        && let ObjectChange::Create(fields) = &effect.change
        && effect.object.scope() == object.scope()
    {
        return Some(fields.clone().into());
    }
    None
}

fn apply_to_object(
    object: &ObjectId,
    row: &mut Option<Json>,
    effect: &Effect,
) -> Result<(), NotModelled> {
    if let Effect::Object(own) = effect
        && own.object.scope() == object.scope()
    {
        return own.apply_to_row(row);
    }
    // After a change to a list of firewall rules, another rule may be at this one's position.
    if let Effect::Firewall(change) = effect
        && change.scope() == scope_of(&object.list)
    {
        return Err(NotModelled);
    }
    let mut rows = Vec::from_iter(row.take());
    let list = ObjectList::new(&object.list, &object.key);
    knock_on::apply(list, &mut rows, effect)?;
    *row = rows.pop();
    Ok(())
}

/// What PVE shows at an object's own path, which can be more than its row has. `None` once a plan has removed it.
struct Settings<'a> {
    path: &'a str,
    object: ObjectId,
    freshness: Freshness,
}

impl fmt::Display for Settings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path)
    }
}

impl Resource for Settings<'_> {
    type Value = Option<Json>;

    fn scopes(&self) -> Vec<Scope> {
        let mut scopes = scopes_of_object(&self.object);
        // A vnet has a firewall only once it is applied (pve-firewall, `check_vnet_access` in Helpers.pm).
        if self.path.starts_with(sdn::VNETS.path) && self.object.list.ends_with("/firewall") {
            scopes.push(sdn::applied_scope());
        }
        scopes
    }

    async fn fetch(&self, pve: &Pve<'_>) -> Result<Option<Json>> {
        let Some(path) = real_path(pve, self.path).await? else {
            return Ok(Some(crate::Map::new().into()));
        };
        let reply = pve.shared_if(self.freshness, &path, &[]).await?;
        Ok(Some(Json::clone(&reply)))
    }

    async fn replaced_by(
        &self,
        effect: &Effect,
        earlier: &Pve<'_>,
    ) -> Result<Option<Option<Json>>> {
        Ok(match NewFirewall::at(self.path, effect) {
            Some(NewFirewall::CopyOf(path)) => Some(Some(earlier.cached_settings(&path).await?)),
            Some(NewFirewall::Empty) if self.object.id == "options" => {
                Some(Some(crate::Map::new().into()))
            }
            Some(NewFirewall::Empty) => Some(None),
            None => created_row(&self.object, effect).map(Some),
        })
    }

    fn apply(&self, settings: &mut Option<Json>, effect: &Effect) -> Result<(), NotModelled> {
        if matches!(effect, Effect::ApplySdn) {
            return Ok(());
        }
        // What PVE shows below an object that is made or removed depends on its kind.
        if let Effect::Object(parent) = effect
            && !matches!(parent.change, ObjectChange::Update(_))
            && parent.object.scope().contains(&scope_of(&self.object.list))
        {
            return Err(NotModelled);
        }
        apply_to_object(&self.object, settings, effect)
    }
}

impl Pve<'_> {
    pub(crate) async fn shared_if(
        &self,
        freshness: Freshness,
        path: &str,
        params: &[(&str, &str)],
    ) -> Result<Rc<Json>> {
        match freshness {
            Freshness::Cached => self.shared(path, params).await,
            Freshness::Current => self.shared_now(path, params).await,
        }
    }

    pub(crate) async fn rows(
        &self,
        list: ObjectList<'_>,
        freshness: Freshness,
    ) -> Result<Vec<Json>> {
        self.read(Objects {
            list,
            freshness,
            naming: None,
        })
        .await
    }

    pub async fn row(
        &self,
        list: ObjectList<'_>,
        object: &ObjectId,
        freshness: Freshness,
    ) -> Result<Option<Json>> {
        self.read(Row {
            list,
            object,
            freshness,
        })
        .await
    }

    /// The objects of a list that the login may see. To look for one, [`Pve::object`] depends on less.
    pub async fn objects(&self, list: ObjectList<'_>) -> Result<Vec<Json>> {
        self.rows(list, Freshness::Current).await
    }

    /// As [`Pve::objects`], for a list that rarely changes.
    pub async fn cached_objects(&self, list: ObjectList<'_>) -> Result<Vec<Json>> {
        self.rows(list, Freshness::Cached).await
    }

    /// The object with this id, if it is listed.
    pub async fn object(&self, list: ObjectList<'_>, id: &str) -> Result<Option<Json>> {
        self.row(list, &list.object(id), Freshness::Current).await
    }

    /// As [`Pve::object`], for a list that rarely changes.
    pub async fn cached_object(&self, list: ObjectList<'_>, id: &str) -> Result<Option<Json>> {
        self.row(list, &list.object(id), Freshness::Cached).await
    }

    /// The HA rules, backup jobs or replication jobs, to look for those that name `guest`. They may still name other
    /// guests that a plan has destroyed: following those would make a plan of many destroys quadratic.
    pub async fn objects_naming(&self, list: ObjectList<'_>, guest: &Guest) -> Result<Vec<Json>> {
        self.read(Objects {
            list,
            freshness: Freshness::Current,
            naming: Some(guest.vmid),
        })
        .await
    }

    /// What PVE shows at the path of one object, such as a page of options.
    pub async fn settings(&self, path: &str) -> Result<Json> {
        self.settings_if(Freshness::Current, path).await
    }

    /// As [`Pve::settings`], for those that rarely change.
    pub async fn cached_settings(&self, path: &str) -> Result<Json> {
        self.settings_if(Freshness::Cached, path).await
    }

    async fn settings_if(&self, freshness: Freshness, path: &str) -> Result<Json> {
        let settings = Settings {
            path,
            object: ObjectId::at(path),
            freshness,
        };
        let found = self.read(settings).await?;
        found.ok_or_else(|| is_gone(&ObjectId::at(path)))
    }
}
