//! The addresses in a write of settings: one is taken from each range, and none is given to two guests.

use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;
use pvbook_cluster::guest::addresses::{
    ADDRESS_PARTS, AddressRange, AddressRequest, AddressSource, Check, RangeChoice, StaticAddress,
};
use pvbook_converge::{AtArgument, Error, Guest, Observer, Pve, Result};
use pvbook_pve::props::Props;

use super::compare::Edit;
use super::{Context, Settings, Stage, Wanted};
use crate::pve::guest::common::{Description, Marker};

/// The host variable that lets a guest have an address that another has.
const DUPLICATES_ALLOWED: &str = "pve_duplicate_addresses";
/// The host variable that lets a guest have an address although not every other guest can be read.
const PARTIAL_CHECK: &str = "pve_partial_address_check";

/// A range that a task gives in place of an address.
struct GivenRange<'a> {
    key: &'a str,
    part: &'static str,
    range: AddressRange,
}

fn address_in(key: &str, value: Option<&str>, part: &str) -> Option<(IpNet, String)> {
    let text = Props::parse(key, value?).ok()?.get(part)?.to_owned();
    Some((text.parse().ok()?, text))
}

impl GivenRange<'_> {
    /// The guest's address in the range, as the setting is to have it.
    fn kept_by(&self, guest: &Guest) -> Option<String> {
        let (current, text) = [guest.get(self.key), guest.in_effect(self.key)]
            .into_iter()
            .filter_map(|value| address_in(self.key, value, self.part))
            .find(|(current, _)| self.range.contains(current.addr()))?;
        let wanted = self.range.with_prefix(current.addr());
        // An IPv6 address has many spellings, and a new one would re-run cloud-init.
        Some(if wanted == current.to_string() {
            text
        } else {
            wanted
        })
    }
}

impl Settings {
    fn given_part(&self, key: &str, part: &str) -> Option<&str> {
        match self.values.get(key)? {
            (_, Wanted::Props(props)) => props.get(part),
            _ => None,
        }
    }

    fn set_part(&mut self, key: &str, part: &str, value: &str) -> Result<()> {
        if let Some((_, Wanted::Props(props))) = self.values.get_mut(key) {
            props.set(part, value)?;
        }
        Ok(())
    }

    fn ranges(&self) -> Vec<GivenRange<'_>> {
        let mut ranges = Vec::new();
        for key in self.values.keys() {
            for (part, _) in ADDRESS_PARTS {
                if let Some(Ok(range)) = self.given_part(key, part).map(str::parse) {
                    ranges.push(GivenRange { key, part, range });
                }
            }
        }
        ranges
    }

    /// These settings, with the guest's own address in place of each range that it lies in.
    pub(super) fn keeping_addresses(&self, guest: &Guest) -> Result<Cow<'_, Self>> {
        let mut settings = Cow::Borrowed(self);
        for given in self.ranges() {
            if let Some(kept) = given.kept_by(guest) {
                settings.to_mut().set_part(given.key, given.part, &kept)?;
            }
        }
        Ok(settings)
    }

    /// These settings, for a guest that is made in order to become a template.
    pub fn for_template(self) -> Self {
        Self {
            is_for_template: true,
            ..self
        }
    }

    /// Refuses a range for a template, whose address every clone would have.
    pub fn refuse_ranges(&self) -> Result<()> {
        Error::all(self.ranges().into_iter().map(|given| {
            Error::invalid("a template takes no address from a range")
                .help("give the range to the task that clones it")
                .about(given.range.to_string())
                .at(given.part)
                .at(given.key)
        }))
    }
}

/// What becomes of a guest's addresses.
#[derive(Default)]
pub(super) struct Addresses {
    /// The settings with an address in place of each range, if one had to be chosen.
    pub chosen: Option<Settings>,
    /// The inherited addresses that are left, if the task settles any.
    pub inherited: Option<Vec<IpAddr>>,
    pub warning: Option<String>,
}

impl Addresses {
    /// `edits` are those for [`Settings::keeping_addresses`]. Unless they change a NIC or its addresses, nothing is read.
    pub async fn observe(
        observer: &Observer,
        pve: &Pve<'_>,
        stage: Stage,
        guest: &Guest,
        settings: &Settings,
        edits: &[Edit],
    ) -> Result<Self> {
        let is_about_nic = |key: &str| guest.kind.nic_of(key).is_some();
        let mut addresses = Self::default();
        let has_edits = edits.iter().any(|edit| is_about_nic(&edit.name));
        if has_edits
            || (settings.values.keys().any(|key| is_about_nic(key))
                && !guest.inherited_addresses().is_empty())
        {
            if has_edits && stage == Stage::Existing {
                pve.hold_addresses_of(guest);
            }
            let change = AddressChange::new(stage, guest, settings, edits);
            addresses = Box::pin(change.observe(observer, pve)).await?;
        }
        pve.end_address_turn();
        addresses.warning = pve.address_gap().map(|cause| {
            format!("another guest may have the same address, as not all could be read: {cause}")
        });
        Ok(addresses)
    }

    pub fn note_inherited(&self, description: &mut Description) {
        if let (Some(left), Some(marker)) = (&self.inherited, &mut description.marker) {
            marker.set_addresses(Marker::INHERITED_ADDRESSES, left.iter().copied());
        }
    }
}

struct AddressChange<'a> {
    stage: Stage,
    guest: &'a Guest,
    settings: &'a Settings,
    /// The guest with the edits made. It still has the text of each range from which an address is to be chosen.
    after: Guest,
    before: Vec<StaticAddress>,
    inherited: Vec<IpAddr>,
}

impl<'a> AddressChange<'a> {
    fn new(stage: Stage, guest: &'a Guest, settings: &'a Settings, edits: &[Edit]) -> Self {
        let mut after = guest.clone();
        for edit in edits {
            if guest.kind.nic_of(&edit.name).is_some() {
                after.set(&edit.name, edit.new.clone());
            }
        }
        let mut before = guest.static_addresses();
        before.extend(guest.static_addresses_in_effect());
        Self {
            stage,
            guest,
            settings,
            after,
            before,
            inherited: guest.inherited_addresses(),
        }
    }

    async fn observe(&self, observer: &Observer, pve: &Pve<'_>) -> Result<Addresses> {
        let mut requests = Vec::new();
        if self.settings.is_for_template || self.guest.is_or_becomes_template() {
            self.settings.refuse_ranges()?;
        } else {
            requests = self.single_addresses(observer)?;
            for given in self.settings.ranges() {
                requests.extend(self.request_for(pve, &given).await?);
            }
        }

        let mut addresses = Addresses::default();
        let mut chosen = self.settings.keeping_addresses(self.guest)?.into_owned();
        let mut has_chosen = false;
        let mut problems = Vec::new();
        let claimed = pve.claim_addresses(self.guest, &requests).await?;
        for (request, address) in requests.iter().zip(claimed) {
            match (address, request.range()) {
                (Ok(address), Some(range)) => {
                    chosen.set_part(&request.key, request.part, &range.with_prefix(address))?;
                    has_chosen = true;
                }
                (Ok(_), None) => {}
                (Err(problem), _) => problems.push(self.blame(request, problem)),
            }
        }
        Error::all(problems)?;
        if has_chosen {
            addresses.chosen = Some(chosen);
        }
        let still_inherited = self.still_inherited();
        if still_inherited.len() < self.inherited.len()
            && pve.may(&self.guest.acl(), "VM.Config.Options").await?
        {
            addresses.inherited = Some(still_inherited);
        }
        Ok(addresses)
    }

    fn is_given(&self, address: &StaticAddress) -> bool {
        let given = self.settings.given_part(&address.key, address.part);
        given.is_some()
    }

    /// Whether the write brings the address to a network on which the guest did not answer to it.
    fn is_new(&self, address: &StaticAddress) -> bool {
        !self.before.iter().any(|old| {
            (&old.network, old.address) == (&address.network, address.address)
                && (old.is_connected || !address.is_connected)
        })
    }

    /// The addresses that no range gives, and that another guest must not have. One that the guest had already is not
    /// among them, so a duplicate that the task does not make is not its concern.
    fn single_addresses(&self, observer: &Observer) -> Result<Vec<AddressRequest>> {
        let ranges = self.settings.ranges();
        let mut requests = Vec::new();
        for address in self.after.static_addresses() {
            let is_from_range = ranges
                .iter()
                .any(|given| given.key == address.key && given.part == address.part);
            // A later task may be about to replace what a clone has from its source.
            let needs_check = if self.inherited.contains(&address.address) {
                self.is_given(&address)
            } else {
                self.is_new(&address)
            };
            if !needs_check || !address.is_connected || is_from_range {
                continue;
            }
            if observer.is_set(DUPLICATES_ALLOWED)? {
                break;
            }
            let check = if observer.is_set(PARTIAL_CHECK)? {
                Check::Partial
            } else {
                Check::Whole
            };
            requests.push(AddressRequest {
                key: address.key,
                part: address.part,
                network: address.network,
                source: AddressSource::Exactly(address.address, check),
            });
        }
        Ok(requests)
    }

    /// `None` if the guest keeps the address that it has.
    async fn request_for(
        &self,
        pve: &Pve<'_>,
        given: &GivenRange<'_>,
    ) -> Result<Option<AddressRequest>> {
        let Self { guest, after, .. } = self;
        let (mut own, mut excluded) = (None, Vec::new());
        for address in after.static_addresses() {
            if address.key == given.key && address.part == given.part {
                own = Some(address);
            } else {
                excluded.push(address.address);
            }
        }
        if let Some(own) = &own
            && !self.is_new(own)
            && !self.inherited.contains(&own.address)
        {
            return Ok(None);
        }

        let nic = guest.kind.nic_of(given.key).unwrap_or_default();
        let Some(network) = after.network_of(&nic) else {
            let problem = format!("a range needs a network, and {guest} has no {nic} on a bridge");
            let error = Error::setup(problem).help(format!("give `{nic}` a `bridge`"));
            return Err(error.at(given.part).at(given.key));
        };
        // PVE shows a node's address on a bridge only to a login that may use the bridge.
        let bridge = pve.bridge(&guest.node, &network.bridge).await;
        match self.settings.given_part(&nic, "bridge") {
            Some(_) => bridge.at("bridge").at(&nic)?,
            None => bridge.at(given.key)?,
        };
        let props = Props::parse(given.key, after.get(given.key).unwrap_or_default())?;
        for (_, gateway) in ADDRESS_PARTS {
            excluded.extend(props.get(gateway).and_then(|gw| gw.parse::<IpAddr>().ok()));
        }
        let current = own.filter(|_| self.stage == Stage::Existing);
        Ok(Some(AddressRequest {
            key: given.key.to_owned(),
            part: given.part,
            network,
            source: AddressSource::Range(RangeChoice {
                range: given.range,
                current: current.map(|own| own.address),
                excluded,
            }),
        }))
    }

    fn still_inherited(&self) -> Vec<IpAddr> {
        let mut left = self.inherited.clone();
        let after = self.after.static_addresses();
        left.retain(|inherited| {
            let mut addresses = after.iter();
            addresses.any(|own| own.address == *inherited && !self.is_given(own))
        });
        left
    }

    /// Blames the address if the task gives it, and else the NIC that it moves.
    fn blame(&self, request: &AddressRequest, problem: Error) -> Error {
        match self.settings.given_part(&request.key, request.part) {
            Some(text) => problem.about(text).at(request.part).at(&request.key),
            None => {
                let nic = self.guest.kind.nic_of(&request.key).unwrap_or_default();
                self.settings.blame(&nic, problem)
            }
        }
    }
}

/// Has the marker list the addresses that a running VM keeps until it restarts, so that no range hands them out.
pub(super) fn note_former_addresses(
    context: &Context,
    after: &Guest,
    description: &mut Description,
) {
    let Context { guest, power, .. } = context;
    let Some(marker) = &mut description.marker else {
        return;
    };
    let mut former = Vec::new();
    if power.running && marker.get(Marker::STALE_PROCESS).is_some() {
        former = guest.former_addresses();
        let before = guest.static_addresses_in_effect();
        former.extend(before.iter().map(|old| old.address));
        let kept = after.static_addresses_in_effect();
        former.retain(|old| kept.iter().all(|own| own.address != *old));
    }
    marker.set_addresses(Marker::FORMER_ADDRESSES, former);
}
