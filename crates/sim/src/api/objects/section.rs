//! A configuration file of named sections, and the five calls that Proxmox VE offers on one.

use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::Config;
use crate::api::call::{Call, Context};
use crate::error::{Failure, Outcome, die};
use crate::schema::{Param, formats, list, text};
use crate::world::property::split_list;
use crate::world::{Entries, World};

pub(super) const DIGEST: Param = text("digest").max_length(64);
pub(super) const DELETE: Param = list("delete", formats::config_id).max_length(4096);

/// What the items of an array parameter are joined with.
pub(super) const ITEM_SEPARATOR: &str = "\0";

pub(super) struct Section {
    pub file: &'static str,
    /// The parameter, and the field of a reply, that holds the id.
    pub key: &'static str,
    /// The id, where it is not simply that parameter.
    pub id: Option<fn(&Context) -> Outcome<String>>,
    /// The type of a section that is given none.
    pub kind: Option<&'static str>,
    /// The options of a type, if it limits them. After a name, `*` is required, `=` fixed and `!` both.
    pub options: fn(&str) -> Option<&'static str>,
    /// Fields that read back as numbers.
    pub numbers: &'static str,
    pub has_digest: bool,
    /// Errors, in which `{}` is the id.
    pub exists: &'static str,
    pub missing: &'static str,
    /// What the file's lock puts before an error of create, update and delete.
    pub failed: [&'static str; 3],
    /// Adds what the world keeps elsewhere.
    pub load: fn(&World, &mut Entries),
    pub visible: fn(&Context, &str, &Config) -> bool,
    /// Finishes a reply.
    pub show: fn(&Context, &str, &mut Value),
    /// Checks a new value, or a removal, and then brings the rest of the world in line.
    pub store: fn(&Context, &str, Option<&mut Config>) -> Outcome,
}

pub(super) const PLAIN: Section = Section {
    file: "",
    key: "id",
    id: None,
    kind: None,
    options: |_| None,
    numbers: "",
    has_digest: true,
    exists: "",
    missing: "",
    failed: [""; 3],
    load: |_, _| {},
    visible: |_, _, _| true,
    show: |_, _, _| {},
    store: |_, _, _| Ok(()),
};

pub(super) fn digest(content: &impl serde::Serialize) -> String {
    Sha1::digest(json!(content).to_string())
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub(super) fn check_digest(call: &Context, current: &str) -> Outcome {
    match call.get("digest") {
        Some(given) if !given.is_empty() && given != current => {
            die("detected modified configuration - file changed by other user? Try again.")
        }
        _ => Ok(()),
    }
}

pub(super) fn typed(config: &Config, numbers: &str) -> Value {
    let field = |(key, value): (&String, &String)| {
        let number = value
            .parse::<i64>()
            .ok()
            .filter(|_| numbers.split(' ').any(|name| name == key));
        (
            key.clone(),
            number.map_or_else(|| json!(value), Value::from),
        )
    };
    Value::Object(config.iter().map(field).collect())
}

/// The items of a field that came from an array parameter.
pub(super) fn items<'a>(config: &'a Config, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let joined = config.get(key).unwrap_or_default();
    joined.split_terminator(ITEM_SEPARATOR)
}

/// A list as Proxmox VE stores one that it keeps in a hash.
pub(super) fn sort_list(config: &mut Config, key: &str) {
    if let Some(text) = config.remove(key) {
        config.set(
            key,
            Vec::from_iter(split_list(&text).collect::<std::collections::BTreeSet<_>>()).join(","),
        );
    }
}

/// The marks after an option's name, if the type has that option.
fn marks(options: &'static str, key: &str) -> Option<&'static str> {
    options
        .split_whitespace()
        .find_map(|option| option.strip_prefix(key).filter(|rest| "*=!".contains(rest)))
}

impl Section {
    pub fn entries(&self, world: &World) -> Entries {
        let mut entries = world
            .objects
            .files
            .get(self.file)
            .cloned()
            .unwrap_or_default();
        (self.load)(world, &mut entries);
        entries
    }

    fn id(&self, call: &Context) -> Outcome<String> {
        self.id
            .map_or_else(|| Ok(call.text(self.key).to_owned()), |id| id(call))
    }

    pub fn absent(&self, id: &str) -> Failure {
        Failure::died(self.missing.replace("{}", id))
    }

    pub fn find(&self, call: &Context, id: &str) -> Outcome<Config> {
        self.entries(&call.sim.world())
            .remove(id)
            .ok_or_else(|| self.absent(id))
    }

    pub fn row(&self, call: &Context, id: &str, config: &Config, digest: Option<&str>) -> Value {
        let mut row = typed(config, self.numbers);
        row[self.key] = json!(id);
        if let Some(digest) = digest.filter(|_| self.has_digest) {
            row["digest"] = json!(digest);
        }
        (self.show)(call, id, &mut row);
        row
    }

    /// Puts the call's parameters into a section, as its type allows.
    fn merge(&self, call: &Context, config: &mut Config, creating: bool) -> Outcome {
        let options = (self.options)(config.get("type").unwrap_or_default());
        let own = [self.key, "type", "digest", "delete", "append", "lock-token"];
        for (key, value) in call
            .params
            .iter()
            .filter(|(key, _)| !own.contains(&key.as_str()))
        {
            match options.map(|options| marks(options, key)) {
                Some(None) => return die(format!("unexpected property '{key}'")),
                Some(Some("=" | "!")) if !creating => {
                    return die(format!("can't change value of fixed parameter '{key}'"));
                }
                _ => config.set(key, value),
            };
        }
        for key in split_list(call.text("delete")) {
            match options.map(|options| marks(options, key)) {
                Some(None) => return die(format!("no such option '{key}'")),
                Some(Some("*" | "!")) => {
                    return die(format!("unable to delete required option '{key}'"));
                }
                Some(Some("=")) => return die(format!("unable to delete fixed option '{key}'")),
                _ if call.params.has(key) => {
                    return die(format!(
                        "cannot set and delete property '{key}' at the same time!"
                    ));
                }
                _ => config.remove(key),
            };
        }
        config.retain(|_, value| !value.is_empty());
        let mut required = options
            .unwrap_or_default()
            .split_whitespace()
            .filter_map(|o| o.strip_suffix(['*', '!']));
        required.find(|key| !config.has(key)).map_or(Ok(()), |key| {
            die(format!("missing value for required option '{key}'"))
        })
    }

    /// Replaces or removes one section under the file's lock. `action` indexes `failed`.
    fn edit(
        &self,
        call: &Context,
        action: usize,
        change: &dyn Fn(&str, &Entries) -> Outcome<Option<Config>>,
    ) -> Outcome {
        call.sim.world().check_quorum()?;
        let id = self.id(call)?;
        let entries = self.entries(&call.sim.world());
        let changed = change(&id, &entries).and_then(|mut config| {
            (self.store)(call, &id, config.as_mut())?;
            let mut world = call.sim.world_mut();
            match config {
                Some(config) => world.objects.file(self.file).insert(id, config),
                None => world.objects.file(self.file).remove(&id),
            };
            Ok(())
        });
        match self.failed.get(action).filter(|words| !words.is_empty()) {
            Some(words) => changed.map_err(|failure| match failure.status {
                500 => failure.after(&format!("{words} failed: ")),
                _ => failure,
            }),
            None => changed,
        }
    }
}

pub(super) async fn index(call: Call, section: &Section) -> Outcome<Vec<Value>> {
    let entries = section.entries(&call.sim.world());
    let digest = digest(&entries);
    let rows = entries.iter().filter(|(id, config)| {
        (section.visible)(&call, id, config)
            && call
                .get("type")
                .is_none_or(|kind| config.get("type") == Some(kind))
    });
    Ok(call.sim.shuffled(
        rows.map(|(id, config)| section.row(&call, id, config, Some(&digest)))
            .collect(),
    ))
}

pub(super) async fn read(call: Call, section: &Section) -> Outcome<Value> {
    let (id, entries) = (section.id(&call)?, section.entries(&call.sim.world()));
    let config = entries.get(&id).ok_or_else(|| section.absent(&id))?;
    Ok(section.row(&call, &id, config, Some(&digest(&entries))))
}

pub(super) async fn create(call: Call, section: &Section) -> Outcome {
    section.edit(&call, 0, &|id, entries| {
        if entries.contains_key(id) {
            return die(section.exists.replace("{}", id));
        }
        let mut config = call
            .get("type")
            .or(section.kind)
            .map(|kind| ("type", kind))
            .into_iter()
            .collect();
        section
            .merge(&call, &mut config, true)
            .map(|()| Some(config))
    })
}

pub(super) async fn update(call: Call, section: &Section) -> Outcome {
    section.edit(&call, 1, &|id, entries| {
        check_digest(&call, &digest(entries))?;
        let mut config = entries.get(id).cloned().ok_or_else(|| section.absent(id))?;
        section
            .merge(&call, &mut config, false)
            .map(|()| Some(config))
    })
}

pub(super) async fn delete(call: Call, section: &Section) -> Outcome {
    section.edit(&call, 2, &|id, entries| {
        entries
            .get(id)
            .map(|_| None)
            .ok_or_else(|| section.absent(id))
    })
}
