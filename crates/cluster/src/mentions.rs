//! Narrows a search for the guests that name a volume, so that destroying many guests does not search every config
//! for each of them.

use std::collections::{BTreeSet, HashMap};

use pvbook_pve::Vmid;

/// For each word between two hyphens, such as the `100` of `vm-100-disk-0`, the guests that have had it in a setting.
#[derive(Default)]
pub(crate) struct Mentions {
    by_word: HashMap<String, BTreeSet<Vmid>>,
    all: BTreeSet<Vmid>,
}

/// A text that contains another has all of that one's inner words too. The first and the last may be cut short.
fn inner_words(text: &str) -> impl Iterator<Item = &str> {
    let mut words = text.split('-');
    words.next();
    words.next_back();
    words
}

impl Mentions {
    pub fn add<'a>(&mut self, vmid: Vmid, settings: impl Iterator<Item = &'a str>) {
        self.all.insert(vmid);
        for word in settings.flat_map(inner_words) {
            self.by_word
                .entry(word.to_owned())
                .or_default()
                .insert(vmid);
        }
    }

    /// Every guest that has `text` in a setting, and perhaps some more.
    pub fn candidates(&self, text: &str) -> BTreeSet<Vmid> {
        let mut fewest = &self.all;
        for word in inner_words(text) {
            match self.by_word.get(word) {
                Some(guests) if guests.len() < fewest.len() => fewest = guests,
                Some(_) => {}
                None => return BTreeSet::new(),
            }
        }
        fewest.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_candidates_are_few_and_include_every_guest_with_the_text() {
        let mut mentions = Mentions::default();
        for (vmid, setting) in [
            ("101", "ceph:base-100-disk-0/vm-101-disk-0,size=4G"),
            ("102", "ceph:vm-102-disk-0"),
            ("103", "local:iso/debian.iso"),
        ] {
            mentions.add(vmid.parse().unwrap(), [setting].into_iter());
        }
        let found = |text| Vec::from_iter(mentions.candidates(text).into_iter().map(Vmid::get));
        assert_eq!(found("-100-"), [101]);
        assert_eq!(found("m-102-disk-"), [102]);
        assert_eq!(found("debian.iso"), [101, 102, 103]);
        assert!(found("-10-").is_empty());
    }
}
