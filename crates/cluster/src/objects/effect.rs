//! What a write does to one object.

use std::rc::Rc;

use percent_encoding::percent_decode_str;
use pvbook_pve::segment;

use super::fields::{field, set};
use super::{ObjectList, knock_on, scope_of};
use crate::{Effect, Json, Map, NotModelled, Scope, grants};

/// Which object is meant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObjectId {
    /// The path that lists it.
    pub list: String,
    /// The field that holds `id`. Empty if the object is known only by its path.
    pub key: String,
    pub id: String,
    /// What follows `list` in the object's own path. For nearly every kind, that is `id`.
    pub path_id: String,
}

impl ObjectId {
    /// The object at a path, such as a page of options.
    pub fn at(path: &str) -> Self {
        let (list, id) = path.rsplit_once('/').unwrap_or_default();
        ObjectList::new(list, "").object(&percent_decode_str(id).decode_utf8_lossy())
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.list, segment(&self.path_id))
    }

    pub fn scope(&self) -> Scope {
        scope_of(&self.list).child(&self.path_id)
    }

    /// The object's scope, and those of the other lists that PVE changes along with it.
    pub fn scopes_of_write(&self, removes: bool) -> Vec<Scope> {
        let mut scopes = knock_on::scopes(self, removes);
        scopes.push(self.scope());
        scopes
    }

    pub fn is_in(&self, list: ObjectList<'_>) -> bool {
        self.list == list.path || scope_of(&self.list) == list.scope()
    }
}

impl ObjectList<'_> {
    /// As [`ObjectId::scopes_of_write`], for an object whose id is not known.
    pub fn scopes_of_any_write(&self, removes: bool) -> Vec<Scope> {
        let any = self.object("");
        let mut scopes = knock_on::scopes(&any, removes);
        if removes && grants::path_of(&any).is_some() {
            scopes.push(grants::scope(None));
        }
        scopes.push(self.scope());
        scopes
    }
}

#[derive(Debug, Clone)]
pub enum ObjectChange {
    /// It comes to exist with these fields, its id among them.
    Create(Map),
    /// These fields are set. A null one is unset.
    Update(Map),
    Remove,
}

#[derive(Debug, Clone)]
pub struct ObjectEffect {
    pub object: ObjectId,
    pub change: ObjectChange,
}

impl Effect {
    pub fn object(object: ObjectId, change: ObjectChange) -> Self {
        Self::Object(Rc::new(ObjectEffect { object, change }))
    }
}

impl ObjectEffect {
    pub fn is_in(&self, list: ObjectList<'_>) -> bool {
        self.object.is_in(list)
    }

    pub fn removes(&self) -> bool {
        matches!(self.change, ObjectChange::Remove)
    }

    /// The id of the object, if the effect removes one from this list.
    pub fn removed_from(&self, list: ObjectList<'_>) -> Option<&str> {
        if self.removes() && self.is_in(list) {
            return Some(&self.object.id);
        }
        None
    }

    /// The value that the effect gives a field, if it touches it. Null means that the field is unset.
    pub fn sets(&self, key: &str) -> Option<&Json> {
        match &self.change {
            ObjectChange::Create(fields) | ObjectChange::Update(fields) => fields.get(key),
            ObjectChange::Remove => None,
        }
    }

    pub(crate) fn scopes(&self) -> Vec<Scope> {
        self.object.scopes_of_write(self.removes())
    }

    /// Applies the effect to its object's row, which is `None` while the object does not exist.
    pub fn apply_to_row(&self, row: &mut Option<Json>) -> Result<(), NotModelled> {
        match &self.change {
            ObjectChange::Create(fields) => *row = Some(fields.clone().into()),
            ObjectChange::Update(fields) => {
                let row = row.as_mut().ok_or(NotModelled)?;
                for (key, value) in fields {
                    set(row, key, value.clone());
                }
            }
            ObjectChange::Remove => *row = None,
        }
        Ok(())
    }

    /// Applies the effect to the rows of its list, whose reader knows them by the field `key`.
    pub fn apply_to_rows(&self, rows: &mut Vec<Json>, key: &str) -> Result<(), NotModelled> {
        let object = &self.object;
        let own_key = if object.key.is_empty() {
            key
        } else {
            &object.key
        };
        // Searching for each new object would make a plan of many creations cubic. Only a reader that has skipped
        // other guests' departures can still have a row of that id.
        let is_new = matches!(self.change, ObjectChange::Create(_))
            && !knock_on::names_guests(ObjectList::new(&object.list, key));
        let mut position = None;
        if !is_new {
            position = rows.iter().position(|row| field(row, own_key) == object.id);
        }
        let mut row = position.map(|position| rows.remove(position));
        self.apply_to_row(&mut row)?;
        if let Some(row) = row {
            // The writer knew the object by another field, and PVE derives this one.
            if !key.is_empty() && row.get(key).is_none() {
                return Err(NotModelled);
            }
            rows.insert(position.unwrap_or(rows.len()), row);
        }
        Ok(())
    }
}
