//! The one thing that pvbook stores: a line at the end of a guest's description.
//!
//! `[//]: # (pvbook v1 vmid=101 made place=pve2 ci.user=...)` is a Markdown comment, so the web UI hides it.
//! `docs/reference/marker.md` gives the fields.

use std::collections::BTreeMap;

use pvbook_pve::Vmid;

use crate::{Error, Guest, Result};

const OPENING: &str = "[//]: # (pvbook ";
const VERSION: &str = "v1";
/// PVE's limit for the whole description.
const LONGEST: usize = 8192;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker {
    vmid: Vmid,
    /// pvbook created this guest, rather than only configured it.
    pub made: bool,
    /// Fields that this release does not know are kept.
    fields: BTreeMap<String, String>,
}

/// A guest's description: the user's text, and our marker if it has one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    pub text: String,
    pub marker: Option<Marker>,
}

/// How far a new guest's claim on its name has got. A guest whose claim is confirmed has none in its marker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClaimState {
    /// It has just been made, and no run has yet checked that it is the only one.
    Pending,
    /// Another guest has the name, so this one is to be destroyed.
    Lost,
    /// It was meant to share its name, so it is nobody's duplicate.
    Shared,
}

impl ClaimState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Lost => "lost",
            Self::Shared => "shared",
        }
    }
}

impl Marker {
    /// The node that a first placement has yet to reach.
    pub const PLACE: &str = "place";
    /// Whether a new guest is known to be the only one of its name.
    pub const CLAIM: &str = "claim";
    /// A hash of the id of the backup that the guest was restored from.
    pub const RESTORED: &str = "restored";
    /// The image that a template is built from.
    pub const IMAGE: &str = "image";
    /// The id of the QEMU process that was running when its cloud-init data changed.
    pub const STALE_PROCESS: &str = "boot";
    /// The slot of a cloud-init ISO that PVE has appended to the boot order, until it is taken out again.
    pub const APPENDED: &str = "appended";
    /// The id of the VM for whose rebuild this one makes the new disks.
    pub const SPARE: &str = "spare";

    pub fn new(vmid: Vmid) -> Self {
        Self {
            vmid,
            made: false,
            fields: BTreeMap::new(),
        }
    }

    pub fn made(vmid: Vmid) -> Self {
        Self {
            made: true,
            ..Self::new(vmid)
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.fields.get(key).map(String::as_str)
    }

    /// `value` must hold no space or parenthesis.
    pub fn set(&mut self, key: &str, value: Option<String>) {
        match value {
            Some(value) => self.fields.insert(key.to_owned(), value),
            None => self.fields.remove(key),
        };
    }

    /// `None` for a line that another guest's marker left, as clones inherit descriptions.
    fn parse(line: &str, vmid: Vmid) -> Result<Option<Self>> {
        let mut words = line.split_whitespace();
        let version = words.next().unwrap_or_default();
        let pairs = words.map(|word| word.split_once('=').unwrap_or((word, "")));
        let mut fields: BTreeMap<_, _> = pairs
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        if fields.remove("vmid") != Some(vmid.to_string()) {
            return Ok(None);
        }
        if version != VERSION {
            return Err(Error::failed(format!(
                "guest {vmid} was marked by a later pvbook (format {version:.20})"
            ))
            .help("upgrade pvbook"));
        }
        Ok(Some(Self {
            vmid,
            made: fields.remove("made").is_some(),
            fields,
        }))
    }
}

impl std::fmt::Display for Marker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{OPENING}{VERSION} vmid={}{}",
            self.vmid,
            if self.made { " made" } else { "" }
        )?;
        for (key, value) in &self.fields {
            write!(f, " {key}={value}")?;
        }
        f.write_str(")")
    }
}

fn marker_line(line: &str) -> Option<&str> {
    line.trim().strip_prefix(OPENING)?.strip_suffix(')')
}

impl Description {
    pub fn of(guest: &Guest) -> Result<Self> {
        let whole = guest.get("description").unwrap_or_default();
        let mut marker = None;
        for line in whole.lines().filter_map(marker_line) {
            marker = Marker::parse(line, guest.vmid)?.or(marker);
        }
        Ok(Self {
            text: Self::plain(whole),
            marker,
        })
    }

    /// A user's text as PVE will give it back, and without any line that would pass for a marker.
    pub fn plain(text: &str) -> String {
        let lines = text
            .lines()
            .filter(|line| marker_line(line).is_none())
            .map(str::trim_end);
        lines.collect::<Vec<_>>().join("\n").trim_end().to_owned()
    }

    pub fn field(&self, key: &str) -> Option<&str> {
        self.marker.as_ref()?.get(key)
    }

    /// The state of the guest's claim on its name, and what the marker records with it.
    pub fn claim(&self) -> Option<(ClaimState, &str)> {
        let value = self.field(Marker::CLAIM)?;
        let (word, details) = value.split_once(':').unwrap_or((value, ""));
        let states = [ClaimState::Pending, ClaimState::Lost, ClaimState::Shared];
        let state = states.into_iter().find(|state| state.word() == word)?;
        Some((state, details))
    }

    /// Changes a field, if there is a marker.
    pub fn set(&mut self, key: &str, value: Option<String>) {
        if let Some(marker) = &mut self.marker {
            marker.set(key, value);
        }
    }

    /// The value for PVE's `description` key.
    pub fn encode(&self) -> Result<String> {
        let whole = match &self.marker {
            None => self.text.clone(),
            Some(marker) if self.text.is_empty() => marker.to_string(),
            // Markdown sees the comment only after a blank line.
            Some(marker) => format!("{}\n\n{marker}", self.text),
        };
        if whole.chars().count() > LONGEST {
            return Err(Error::failed(format!(
                "the description and pvbook's marker line are longer than PVE's limit of {LONGEST} characters"
            )));
        }
        Ok(whole)
    }
}

impl Guest {
    /// Whether its marker says that pvbook created it.
    pub fn is_made_by_pvbook(&self) -> Result<bool> {
        let marker = Description::of(self)?.marker;
        Ok(marker.is_some_and(|marker| marker.made))
    }

    /// Whether it exists only for the length of another VM's rebuild.
    pub fn is_spare(&self) -> bool {
        Description::of(self).is_ok_and(|description| description.field(Marker::SPARE).is_some())
    }

    /// Whether it is new, and has not been confirmed as the only guest of its name.
    pub(crate) fn may_be_duplicate(&self) -> bool {
        let Ok(description) = Description::of(self) else {
            return false;
        };
        matches!(
            description.claim(),
            Some((ClaimState::Pending | ClaimState::Lost, _))
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GuestKind;

    fn described(text: &str) -> Result<Description> {
        let mut guest = Guest::new(
            GuestKind::Vm,
            Vmid::new(101).unwrap(),
            "pve1".parse().unwrap(),
        );
        guest.config.insert("description".into(), text.into());
        Description::of(&guest)
    }

    #[test]
    fn a_version_1_marker_opens_whole_and_is_written_back_unchanged() {
        let stored = "Web tier\n\n[//]: # (pvbook v1 vmid=101 made boot=77 ci.user=g:0a1b later=x place=pve2)";
        let description = described(stored).unwrap();
        assert_eq!(description.text, "Web tier");
        assert!(description.marker.as_ref().unwrap().made);
        assert_eq!(description.field(Marker::PLACE), Some("pve2"));
        assert_eq!(description.field(Marker::STALE_PROCESS), Some("77"));
        assert_eq!(description.encode().unwrap(), stored);
    }

    #[test]
    fn an_inherited_marker_is_not_ours() {
        assert_eq!(
            described("[//]: # (pvbook v1 vmid=100 made)").unwrap(),
            Description::default()
        );
    }

    #[test]
    fn a_later_format_is_refused() {
        assert!(
            described("[//]: # (pvbook v2 vmid=101)")
                .unwrap_err()
                .to_string()
                .contains("upgrade")
        );
    }

    #[test]
    fn text_after_the_marker_is_kept() {
        let description = described("a\n\n[//]: # (pvbook v1 vmid=101)\nb\n").unwrap();
        assert_eq!(
            (description.text.as_str(), description.marker.is_some()),
            ("a\n\nb", true)
        );
    }
}
