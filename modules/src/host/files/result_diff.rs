//! The `diff` field of a result, in the shape that each of Ansible's file modules gives it.

use pvbook_converge::{Json, Map, Result};
use serde_json::json;

use super::entry::fields;
use super::probe::DIFF_LIMIT;
use super::{Access, File};

/// The attributes of a path that a task changes, before and after.
#[derive(Default)]
pub(crate) struct AttributeDiff {
    pub before: Map,
    pub after: Map,
}

impl AttributeDiff {
    /// How the `file` module's begins.
    pub fn of_path(path: &str, old_state: &str, new_state: &str) -> Self {
        let mut diff = Self::default();
        diff.set("path", path, path);
        if old_state != new_state {
            diff.set("state", old_state, new_state);
        }
        diff
    }

    pub fn set(&mut self, name: &str, before: impl Into<Json>, after: impl Into<Json>) {
        self.before.insert(name.to_owned(), before.into());
        self.after.insert(name.to_owned(), after.into());
    }

    pub fn extend(&mut self, other: Self) {
        self.before.extend(other.before);
        self.after.extend(other.after);
    }

    pub fn into_fields(self) -> Map {
        if self.after.is_empty() {
            return Map::new();
        }
        fields([("before", self.before.into()), ("after", self.after.into())])
    }
}

/// Both sides of a text, under one header.
pub(crate) fn text_diff(header: &str, before: &[u8], after: &[u8]) -> Json {
    json!({
        "before": String::from_utf8_lossy(before),
        "after": String::from_utf8_lossy(after),
        "before_header": header,
        "after_header": header,
    })
}

impl File {
    /// For a module that edits the file. Both sides are empty unless the task has `diff`.
    pub(super) fn content_result_diff(&self, after: &[u8]) -> Json {
        let header = format!("{} (content)", self.path);
        if self.registers_diff {
            text_diff(&header, self.content.as_deref().unwrap_or_default(), after)
        } else {
            text_diff(&header, b"", b"")
        }
    }

    /// As [`File::content_result_diff`], in a list with the attributes that `access` changes.
    pub(super) fn edit_result_diff(&self, after: &[u8], access: &Access) -> Result<Json> {
        let mut attributes = self.attribute_diff(access)?.into_fields();
        for name in ["before_header", "after_header"] {
            let header = format!("{} (file attributes)", self.path);
            attributes.insert(name.into(), header.into());
        }
        Ok(json!([self.content_result_diff(after), attributes]))
    }

    pub(super) fn attribute_diff(&self, access: &Access) -> Result<AttributeDiff> {
        match &self.entry {
            Some(entry) => Ok(access.adjust(&self.path, entry, self.umask)?.attributes),
            None => Ok(AttributeDiff::default()),
        }
    }

    /// For a copy that replaces the file. `content` is `None` if the source, named `header`, is too large to hold.
    pub(super) fn copy_result_diff(&self, header: &str, content: Option<&[u8]>) -> Json {
        let mut diff = Map::new();
        if self.exists() {
            let content = self.content.as_deref();
            diff.extend(copy_side("before", "dst", &self.path, content));
        } else {
            diff.insert("before".into(), "".into());
        }
        diff.extend(copy_side("after", "src", header, content));
        json!([diff])
    }
}

/// One side of a copy's diff, or under a name that starts with `prefix` the reason why it is left out.
fn copy_side(side: &str, prefix: &str, header: &str, content: Option<&[u8]>) -> Map {
    match content.filter(|content| content.len() as u64 <= DIFF_LIMIT) {
        None => Map::from_iter([(format!("{prefix}_larger"), DIFF_LIMIT.into())]),
        Some(content) if content.contains(&0) => {
            Map::from_iter([(format!("{prefix}_binary"), 1.into())])
        }
        Some(content) => Map::from_iter([
            (format!("{side}_header"), header.into()),
            (side.to_owned(), String::from_utf8_lossy(content).into()),
        ]),
    }
}
