//! What a role is called, and the variables that tell its tasks so.

use std::path::Path;
use std::sync::Arc;

use super::Role;
use crate::template::Value;

impl Role {
    pub const VARIABLES: [&str; 6] = [
        "ansible_collection_name",
        "ansible_parent_role_names",
        "ansible_parent_role_paths",
        "ansible_role_name",
        "role_name",
        "role_path",
    ];

    /// The name without its collection's. A Galaxy role's `author.` is a part of it.
    pub fn short_name(&self) -> &str {
        match own_collection(&self.path) {
            Some(_) => self.name.rsplit('.').next().unwrap_or_default(),
            None => &self.name,
        }
    }

    /// The name with its collection's, however the playbook spelt it.
    pub fn full_name(&self) -> String {
        match own_collection(&self.path) {
            Some(collection) => format!("{collection}.{}", self.short_name()),
            None => self.name.to_string(),
        }
    }

    /// One of [`Role::VARIABLES`], if it is defined in this role.
    pub fn variable(&self, name: &str) -> Option<Value> {
        let text = |path: &Path| Value::from(path.to_string_lossy().into_owned());
        let parents = self.parents.iter();
        Some(match name {
            "role_name" => self.short_name().into(),
            "role_path" => text(&self.path),
            "ansible_role_name" => self.full_name().into(),
            "ansible_collection_name" => own_collection(&self.path).into(),
            _ if self.parents.is_empty() => return None,
            "ansible_parent_role_names" => {
                let names: Vec<Value> = parents.map(|(name, _)| name.clone().into()).collect();
                names.into()
            }
            _ => {
                let paths: Vec<Value> = parents.map(|(_, path)| text(path)).collect();
                paths.into()
            }
        })
    }
}

/// `namespace.name`, for a role inside a collection.
pub(super) fn own_collection(role: &Path) -> Option<Arc<str>> {
    let mut names = role.iter().rev().skip(2).map(|part| part.to_string_lossy());
    let name = names.next()?;
    let namespace = names.next()?;
    if names.next()? != "ansible_collections" {
        return None;
    }
    Some(format!("{namespace}.{name}").into())
}
