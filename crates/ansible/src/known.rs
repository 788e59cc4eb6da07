//! The names of Ansible's modules, which tell one that pvbook lacks from a misspelt one.

use std::collections::HashMap;
use std::sync::LazyLock;

/// These collections once held most modules, and still lead to the new home of each.
const FORMER_HOMES: [&str; 3] = ["ansible.builtin", "ansible.legacy", "community.general"];

/// By a module's short name, the collections that have it.
static COLLECTIONS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let mut collections: HashMap<_, Vec<_>> = HashMap::new();
    let mut collection = "";
    for line in include_str!("modules.txt").lines() {
        if let Some(name) = line.strip_suffix(':') {
            collection = name;
        } else if !line.starts_with('#') {
            for module in line.split(' ') {
                collections.entry(module).or_default().push(collection);
            }
        }
    }
    collections
});

/// `name` may have its collection's prefix.
pub fn is_known_module(name: &str) -> bool {
    match name.rsplit_once('.') {
        None => COLLECTIONS.contains_key(name),
        Some((prefix, short)) => COLLECTIONS
            .get(short)
            .is_some_and(|homes| homes.contains(&prefix) || FORMER_HOMES.contains(&prefix)),
    }
}
