//! One object as a task wants it.

use pvbook_cluster::objects::{ObjectId, ObjectList};
use pvbook_converge::{Error, Json, Map, Step};
use pvbook_pve::Request;

use super::{Fields, Kind};
use crate::arguments::Presence;

pub struct Object {
    pub(super) kind: &'static Kind,
    /// The kind whose `added`, `sets` and `maps` apply. It is `kind`, except for `pve_resource`.
    pub shown_as: &'static Kind,
    /// Such as "pool web".
    pub name: String,
    pub id: ObjectId,
    pub(super) state: Presence,
    pub fields: Map,
    /// The three writes, as yet without fields.
    pub create: Request,
    pub update: Request,
    pub delete: Request,
    /// These five begin as the kind's, for a module to change where they depend on the task.
    pub required: Fields,
    pub fixed: Fields,
    pub repeated: Vec<String>,
    pub resent: Fields,
    pub unsets_by_empty: bool,
    /// Fields that PVE never shows again. They are sent on creation.
    pub secrets: Vec<(String, String)>,
    /// Whether the secrets are sent to an existing object too. If the task does not say, it gets a warning.
    pub update_secrets: Option<bool>,
    /// That warning's advice.
    pub secrets_help: &'static str,
    /// Fields that PVE unsets by itself when it takes this update.
    pub displaced: Fields,
    /// Fields that are compared and foreseen, but that the request does not carry in this form.
    pub unsent: Fields,
    /// Remove it even if it is in use.
    pub force: bool,
    pub may_discard_key: bool,
    /// Privileges that the write needs beyond the kind's.
    pub requires: Vec<(String, &'static str)>,
    /// Fields that a new object gets because `create` carries them, or that PVE derives from that request.
    pub implied: Map,
    /// The argument that holds the id, for errors to point at.
    pub id_argument: &'static str,
    /// An argument that is a map of fields, and its keys. Every other field is an argument by itself.
    map_argument: Option<(&'static str, Vec<String>)>,
}

impl Kind {
    /// `fields` is a JSON object. A null field is one that the task leaves alone, and an empty one is unset.
    pub fn object(&'static self, id: &str, state: Presence, fields: Json) -> Object {
        self.object_in(self.list.path, self.list.key, id, state, fields)
    }

    /// An object that always exists, such as a page of options. `name` is what messages call it.
    pub fn page(&'static self, name: &str, path: &str, fields: Json) -> Object {
        let id = ObjectId::at(path);
        let mut page = self.object_in(&id.list, &id.key, &id.id, Presence::Present, fields);
        name.clone_into(&mut page.name);
        page
    }

    /// For a kind whose list depends on the task.
    pub fn object_in(
        &'static self,
        list: &str,
        key: &str,
        id: &str,
        state: Presence,
        fields: Json,
    ) -> Object {
        let mut fields = fields.as_object().cloned().unwrap_or_default();
        fields.retain(|_, value| !value.is_null());
        let object = ObjectList::new(list, key).object(id);
        let create = if self.created_at_id {
            Request::post(object.path())
        } else {
            Request::post(list).param(key, id)
        };
        Object {
            kind: self,
            shown_as: self,
            name: format!("{} {id}", self.noun),
            state,
            fields,
            create,
            update: Request::put(object.path()),
            delete: Request::delete(object.path()),
            id: object,
            required: self.required,
            fixed: self.fixed,
            repeated: self.repeated.iter().map(|key| (*key).to_owned()).collect(),
            resent: self.resent,
            unsets_by_empty: self.unsets_by_empty,
            secrets: Vec::new(),
            update_secrets: None,
            secrets_help: "`update_secrets: true` sends it, and `update_secrets: false` says that it is for creation only",
            displaced: &[],
            unsent: &[],
            force: false,
            may_discard_key: false,
            requires: Vec::new(),
            implied: Map::new(),
            id_argument: "name",
            map_argument: None,
        }
    }
}

impl Object {
    /// Adds the fields of the argument `options`.
    pub fn with_options(self, options: &Map) -> Self {
        self.with_fields_of("options", options)
    }

    pub fn with_fields_of(mut self, argument: &'static str, fields: &Map) -> Self {
        for (key, value) in fields {
            if !value.is_null() {
                self.fields.insert(key.clone(), value.clone());
            }
        }
        self.map_argument = Some((argument, fields.keys().cloned().collect()));
        self
    }

    pub fn forced(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// For an object whose own path ends in something other than its id.
    pub fn addressed_as(mut self, path_id: &str) -> Self {
        self.id.path_id = path_id.to_owned();
        self.update = Request::put(self.id.path());
        self.delete = Request::delete(self.id.path());
        self
    }

    pub fn label(&self, verb: &str) -> String {
        format!("{verb} {}", self.name)
    }

    /// The step, with the privileges that a write to this object takes.
    pub fn with_privileges(&self, mut step: Step) -> Step {
        if let Some((path, privileges)) = self.kind.writes {
            step = step.requires_any(path.replace("{id}", &self.id.id), privileges);
        }
        for (path, privilege) in &self.requires {
            step = step.requires(path, privilege);
        }
        step
    }

    /// Points an error at the argument that gives the field `key`.
    pub fn blame(&self, error: Error, key: &str) -> Error {
        match &self.map_argument {
            Some((argument, keys)) if keys.iter().any(|other| other == key) => {
                error.at(key).at(argument)
            }
            _ => error.at(key.replace('-', "_")),
        }
    }
}
