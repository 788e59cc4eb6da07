//! An object that a task wants, compared with what the cluster has of it.

use pvbook_cluster::objects::{Freshness, ObjectList, STORAGES, wire};
use pvbook_converge::{AtArgument, Diff, Error, Intent, Json, Map, Observer, Pve, Report, Result};

use super::encryption_key::{self, KeyChange};
use super::{Object, property_map};
use crate::arguments::Presence;
use crate::pve::cluster::fields::{is_empty, is_secret, same, sorted_items};
use crate::pve::cluster::removal;

pub struct Observed {
    pub object: Object,
    pub current: Option<Json>,
    /// An absent field is not known to mean false.
    pub literal: bool,
    pub report: Report,
    /// What the write changes besides the task's fields.
    pub side_effects: Vec<Diff>,
    /// The update is due although no field differs.
    pub must_update: bool,
    pub(super) key_change: Option<KeyChange>,
}

impl Object {
    pub async fn observe(self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        self.check_version(&pve).await?;
        let list = ObjectList {
            query: self.kind.list.query,
            ..ObjectList::new(&self.id.list, &self.id.key)
        };
        let mut current = pve.row(list, &self.id, Freshness::Current).await?;
        if current.is_none()
            && let Some(hidden) = self.kind.hidden(&pve, &self.id.id).await?
        {
            return Err(hidden.at(self.id_argument));
        }
        if self.kind.listed_in_part
            && self.state == Presence::Present
            && let Some(Json::Object(row)) = &mut current
            && let Json::Object(rest) = pve.settings(&self.id.path()).await?
        {
            row.extend(rest);
        }
        self.compare_with(observer, current).await
    }

    /// What PVE shows of an object that always exists.
    pub async fn read_page(&self, pve: &Pve<'_>) -> Result<Json> {
        self.check_version(pve).await?;
        pve.settings(&self.id.path()).await
    }

    async fn check_version(&self, pve: &Pve<'_>) -> Result<()> {
        if let Some(since) = self.kind.since {
            let checked = pve.require_version(since, &self.name).await;
            checked.at(self.id_argument)?;
        }
        for (key, since) in self.kind.newer {
            if self.fields.contains_key(*key) {
                let argument = format!("`{}`", key.replace('-', "_"));
                let checked = pve.require_version(*since, &argument).await;
                checked.map_err(|error| self.blame(error, key))?;
            }
        }
        Ok(())
    }

    /// For an object whose row was read in some other way. `None` if it does not exist.
    pub async fn compare_with(
        mut self,
        observer: &Observer,
        current: Option<Json>,
    ) -> Result<Observed> {
        let pve = observer.pve()?;
        let mut current = current.map(|row| self.shown_as.with_sorted_sets(row));
        if let Some(Json::Object(row)) = &mut current {
            row.retain(|key, _| !self.kind.volatile.contains(&key.as_str()));
        }
        let is_storage = self.id.is_in(STORAGES);
        self.set_secrets_apart(observer);
        let mut wanted_key = None;
        if is_storage {
            wanted_key = self.take_secret(encryption_key::FIELD);
        }
        let (create, update) = (self.label("create"), self.label("update"));
        let was_created = observer.done(&create).is_some() || observer.uncertain(&create);
        let was_updated = observer.done(&update).is_some();
        if was_created || (was_updated && self.update_secrets == Some(true)) {
            self.update_secrets = Some(false);
        }
        self.announce(&pve)?;
        for (name, wanted) in &mut self.fields {
            if let Json::Object(given) = wanted {
                let has = current.as_ref().and_then(|row| row.get(name));
                *wanted = property_map::merged(name, given, has);
            }
        }
        let mut observed = Observed {
            object: self,
            current,
            literal: false,
            report: Report::new(),
            side_effects: Vec::new(),
            must_update: false,
            key_change: None,
        };
        if is_storage {
            let has_written = was_created || was_updated || observer.uncertain(&update);
            encryption_key::settle(&mut observed, wanted_key, has_written)?;
        }
        if observed.removes()
            && let Some(row) = &observed.current
        {
            let object = &observed.object;
            let losses = removal::prepare(&pve, &object.id, &object.name, row, object.force);
            observed
                .side_effects
                .extend(losses.await.at(object.id_argument)?);
        }
        Ok(observed)
    }

    /// Moves the fields that PVE never shows again to `secrets`, and has every secret masked.
    fn set_secrets_apart(&mut self, observer: &Observer) {
        let is_storage = self.id.is_in(STORAGES);
        for (key, value) in std::mem::take(&mut self.fields) {
            if self.kind.private.contains(&key.as_str()) || self.unsent.contains(&key.as_str()) {
                self.fields.insert(key, value);
            } else if key == encryption_key::FIELD && value.is_object() {
                // A key file is JSON, which a template may already have parsed.
                self.secrets.push((key, value.to_string()));
            } else if is_secret(&key) || (is_storage && key == "master-pubkey") {
                self.secrets.push((key, wire(&value)));
            } else {
                self.fields.insert(key, value);
            }
        }
        for (_, secret) in &self.secrets {
            observer.secret(secret);
        }
    }

    fn take_secret(&mut self, key: &str) -> Option<String> {
        let position = self.secrets.iter().position(|(name, _)| name == key)?;
        let (_, secret) = self.secrets.remove(position);
        Some(secret)
    }

    /// Tells the run what this task asks of the object. The task's other hosts must ask the same.
    fn announce(&self, pve: &Pve<'_>) -> Result<()> {
        let wish = format!("{} {:?}", self.state.wanted(), self.fields);
        if let Some(host) = pve.disagreement(&self.id.path(), &wish) {
            let message = format!("this host and {host} want {} to be different", self.name);
            return Err(Error::invalid(message).help(
                "there is one for the whole cluster: give all hosts the same values, or use `run_once`",
            ));
        }
        let intent = match self.state {
            Presence::Present => Intent::Present(self.fields.keys().cloned().collect()),
            Presence::Absent => Intent::Absent,
        };
        pve.note_intent(&self.update.path, intent);
        Ok(())
    }
}

impl Observed {
    pub fn creates(&self) -> bool {
        self.object.state == Presence::Present && self.current.is_none()
    }

    pub fn removes(&self) -> bool {
        self.object.state == Presence::Absent && self.current.is_some()
    }

    pub fn writes(&self) -> bool {
        self.creates()
            || self.removes()
            || self.changes().next().is_some()
            || self.key_change.is_some()
            || self.must_update
    }

    /// The value that the next write gives this field, if it gives it one.
    pub fn sets(&self, key: &str) -> Option<&Json> {
        let wanted = self.object.fields.get(key);
        wanted.filter(|value| !is_empty(value) && self.changes_field(key))
    }

    /// Gives a map the key without which PVE refuses it, unless it has that key or is being unset.
    pub fn complete_map(&mut self, field: &str, key: &str, value: impl Into<Json>) {
        if let Some(Json::Object(map)) = self.object.fields.get_mut(field)
            && !map.is_empty()
        {
            map.entry(key).or_insert(value.into());
        }
    }

    /// The value that the object has, unless that is empty.
    pub(super) fn value(&self, key: &str) -> Option<&Json> {
        let value = self.current.as_ref()?.get(key);
        value.filter(|value| !is_empty(value))
    }

    /// The task's fields that the object does not have yet.
    pub(super) fn changes(&self) -> impl Iterator<Item = (&String, &Json)> {
        let fields = self.object.fields.iter();
        fields.filter(|(key, _)| self.changes_field(key))
    }

    pub(super) fn changes_field(&self, key: &str) -> bool {
        let wanted = self.object.fields.get(key);
        self.object.state == Presence::Present
            && wanted.is_some_and(|wanted| !self.has(key, wanted))
    }

    fn has(&self, key: &str, wanted: &Json) -> bool {
        let mut default = self.object.kind.default_of(key);
        if default.is_none() && wanted.is_boolean() && !self.literal {
            default = Some("0");
        }
        let is_default = |value: &Json| default == Some(wire(value).as_str());
        match self.value(key) {
            Some(current) if is_empty(wanted) => is_default(current),
            Some(current) if self.object.shown_as.sets.contains(&key) => {
                same(&Json::Array(vec![wanted.clone()]), current)
            }
            Some(current) if self.object.kind.itemised.contains(&key) => {
                sorted_items(wanted) == sorted_items(current)
            }
            Some(current) => same(wanted, current),
            None => is_empty(wanted) || (self.current.is_some() && is_default(wanted)),
        }
    }

    /// The fields that the object has and will lose although the task does not name them.
    pub(super) fn displaced(&self) -> impl Iterator<Item = (&str, &Json)> {
        let keys = self.object.displaced.iter();
        keys.filter(|key| !self.changes_field(key))
            .filter_map(|key| Some((*key, self.value(key)?)))
    }

    /// The fields that the next write changes, as PVE will show them. One that it unsets is null.
    pub(super) fn changes_as_shown(&self) -> Map {
        let kind = self.object.shown_as;
        let mut changes = Map::new();
        for (key, _) in self.displaced() {
            changes.insert(key.to_owned(), Json::Null);
        }
        for (key, value) in self.changes() {
            let shown = (kind.reshaped)(key, self.as_shown(key, value));
            changes.insert(key.clone(), shown);
        }
        let others = match &self.current {
            Some(current) => current.clone(),
            None => {
                let id = &self.object.id;
                let mut row = Map::new();
                for (key, value) in &self.object.implied {
                    row.insert(key.clone(), self.as_shown(key, value));
                }
                row.insert(id.key.clone(), id.id.as_str().into());
                row.append(&mut changes);
                changes = row;
                changes.clone().into()
            }
        };
        if let Json::Object(added) = (kind.added)(&others) {
            for (key, value) in added {
                let is_unset = changes.get(&key).map_or(self.creates(), Json::is_null);
                if is_unset && !value.is_null() {
                    changes.insert(key, value);
                }
            }
        }
        let sorted = kind.with_sorted_sets(changes.into());
        sorted.as_object().cloned().unwrap_or_default()
    }

    fn as_shown(&self, key: &str, value: &Json) -> Json {
        if is_empty(value) {
            return Json::Null;
        }
        let text = Json::from(wire(value));
        if self.object.shown_as.maps.contains(&key)
            && let Some(properties) = property_map::properties(&text)
        {
            return properties.into();
        }
        match value {
            Json::Array(_) if self.object.repeated.iter().any(|name| name == key) => value.clone(),
            Json::Bool(flag) => u8::from(*flag).into(),
            Json::Number(_) => value.clone(),
            _ => text,
        }
    }

    /// The object as it will be, without any secret that PVE has returned.
    pub fn after(&self) -> Option<Json> {
        if self.object.state == Presence::Absent {
            return None;
        }
        let current = self.current.as_ref().and_then(Json::as_object);
        let mut row = current.cloned().unwrap_or_default();
        for (key, value) in self.changes_as_shown() {
            if value.is_null() {
                row.shift_remove(&key);
            } else {
                row.insert(key, value);
            }
        }
        let is_hidden = |name: &str| {
            name == "digest" || is_secret(name) || self.object.kind.private.contains(&name)
        };
        row.retain(|name, _| *name == self.object.id.key || !is_hidden(name));
        Some(row.into())
    }
}
