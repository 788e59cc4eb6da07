//! The texts of a saved plan are patterns: what is masked or undetermined in one stands for any text.

use std::sync::LazyLock;

use pvbook_converge::{STAND_IN, UNKNOWN};
use regex::Regex;

use crate::secrets::MASK;

fn parts(pattern: &str) -> Vec<&str> {
    static GAP: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let [mask, unknown, stand_in] = [MASK, UNKNOWN, STAND_IN].map(regex::escape);
        Regex::new(&format!(
            r"{mask}(?: \(new value\))?|{unknown}|{stand_in}[^)]*\)"
        ))
        .ok()
    });
    match &*GAP {
        Some(gap) => gap.split(pattern).collect(),
        None => vec![pattern],
    }
}

pub fn has_gaps(pattern: &str) -> bool {
    parts(pattern).len() > 1
}

pub fn matches(pattern: &str, text: &str) -> bool {
    let parts = parts(pattern);
    let [first, middle @ .., last] = parts.as_slice() else {
        return pattern == text;
    };
    let rest = text.strip_prefix(first);
    let Some(mut rest) = rest.and_then(|rest| rest.strip_suffix(last)) else {
        return false;
    };
    for part in middle {
        let Some((_, after)) = rest.split_once(part) else {
            return false;
        };
        rest = after;
    }
    true
}

/// The name of a cloud-init ISO ends in hashes of its data, from which a password in that could be guessed. They also
/// depend on the VM's id and MAC addresses, which a plan may not know.
pub fn mask_iso_hashes(text: &str) -> String {
    static NAME: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(pvbook-ci-\d+-)[^,/]*?\.iso").ok());
    match &*NAME {
        Some(name) => name.replace_all(text, format!("${{1}}{MASK}.iso")).into(),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gaps_of_a_pattern_are_free() {
        for (pattern, text, expected) in [
            ("2048", "2048", true),
            ("2048", "20480", false),
            ("virtio=(undetermined),tag=5", "virtio=BC:24,tag=5", true),
            ("virtio=(undetermined),tag=5", "virtio=BC:24,tag=6", false),
            ("a: ******** (new value)\nb: 1", "a: x\nb: 1", true),
            ("vzdump-(undetermined #2).vma", "vzdump-2027.vma", true),
            ("ab********ba", "aba", false),
        ] {
            assert_eq!(matches(pattern, text), expected, "{pattern} on {text}");
        }
    }
}
