//! Giving a guest an address: a free one from a range, or the one that its task names if nobody else has it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;

use pvbook_pve::NodeName;

use super::ledger::{Entry, Hold, Ledger};
use super::range::AddressRange;
use super::settings::{Network, Place, Role};
use crate::bridges::network_path;
use crate::{Error, Guest, Pve, Result, Scope};

const ADDRESSES_IN_USE: &str = "the addresses that are in use";

/// What a task wants for one IP version of one NIC.
pub struct AddressRequest {
    /// The setting and its part, such as `ipconfig0` and `ip`.
    pub key: String,
    pub part: &'static str,
    pub network: Network,
    pub source: AddressSource,
}

pub enum AddressSource {
    Exactly(IpAddr, Check),
    Range(RangeChoice),
}

/// How sure it must be that nobody else has an address.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    /// Every guest and node has to be read.
    Whole,
    /// Those that can be read will do.
    Partial,
}

pub struct RangeChoice {
    pub range: AddressRange,
    /// An address in the range that the guest keeps, unless somebody else has it too.
    pub current: Option<IpAddr>,
    /// The guest's other addresses and its gateways.
    pub excluded: Vec<IpAddr>,
}

impl AddressRequest {
    pub fn range(&self) -> Option<AddressRange> {
        match &self.source {
            AddressSource::Range(choice) => Some(choice.range),
            AddressSource::Exactly(..) => None,
        }
    }

    fn needs_all_addresses(&self) -> bool {
        !matches!(self.source, AddressSource::Exactly(_, Check::Partial))
    }

    fn place(&self, address: IpAddr) -> Place {
        (self.network.clone(), address)
    }
}

/// What a module call has been given for each setting and part, so that all its rounds agree.
#[derive(Default)]
pub(crate) struct TaskClaims(RefCell<HashMap<(String, &'static str), Claim>>);

struct Claim {
    place: Place,
    /// The edition of the address book by which it was free.
    edition: u64,
}

impl TaskClaims {
    fn get(&self, request: &AddressRequest) -> Option<(IpAddr, u64)> {
        let claims = self.0.borrow();
        let claim = claims.get(&(request.key.clone(), request.part))?;
        let (network, address) = &claim.place;
        let fits = match &request.source {
            AddressSource::Exactly(wanted, _) => wanted == address,
            AddressSource::Range(choice) => choice.range.contains(*address),
        };
        Some((*address, claim.edition)).filter(|_| fits && *network == request.network)
    }
}

/// Why some of the addresses that are in use are unknown.
struct BlindSpot {
    cause: String,
    fix: String,
}

impl Pve<'_> {
    /// The address for each request, or why there is none. The hosts of a task are served in their order.
    pub async fn claim_addresses(
        &self,
        guest: &Guest,
        requests: &[AddressRequest],
    ) -> Result<Vec<Result<IpAddr>>> {
        let book = &self.cluster().addresses;
        let claims = &self.task.address_claims;
        let still_good = |request| match claims.get(request) {
            Some((address, edition)) if edition == book.edition.get() => Some(Ok(address)),
            _ => None,
        };
        if let Some(addresses) = requests.iter().map(still_good).collect() {
            return Ok(addresses);
        }

        let has_range = requests.iter().any(|request| request.range().is_some());
        let needs_all = requests.iter().any(AddressRequest::needs_all_addresses);
        let hidden = if has_range {
            self.path_without_audit().await?
        } else if needs_all {
            self.path_without_audit_once().await?
        } else {
            None
        };
        let edition = self.survey_addresses(needs_all).await?;
        if has_range && let Some(wait) = book.unfinished.borrow().clone() {
            // A restore may take hours, which only a run waits out.
            if self.task.is_forecast {
                return Err(Error::undetermined(
                    "a guest that is being made may have an address of the range",
                ));
            }
            return Err(wait.into());
        }
        // A call that holds permits must not wait for one that may need them.
        if !self.task.confirming.get() {
            self.task.address_turn.wait().await;
        }

        // Nothing is awaited from here on, so no other task can take what this one finds free.
        let mut addresses = Vec::new();
        for request in requests {
            let address = match &request.source {
                AddressSource::Exactly(address, Check::Partial) => {
                    self.check_unused(guest, request, *address)
                }
                AddressSource::Exactly(address, Check::Whole) => self
                    .check_unused(guest, request, *address)
                    .and_then(|address| self.check_nobody_unseen(address, hidden.as_deref())),
                AddressSource::Range(choice) => self
                    .check_all_known(choice.range, hidden.as_deref())
                    .and_then(|()| self.choose(guest, request, choice)),
            };
            if let Ok(address) = address {
                let place = request.place(address);
                self.hold(place.clone(), Entry::new(guest, Role::Active), true);
                let slot = (request.key.clone(), request.part);
                claims.0.borrow_mut().insert(slot, Claim { place, edition });
            }
            addresses.push(address);
        }
        Ok(addresses)
    }

    /// Keeps the addresses of a guest that this call may take them from, for as long as its task lasts.
    pub fn hold_addresses_of(&self, guest: &Guest) {
        for (place, role) in guest.address_roles() {
            if role != Role::Gateway {
                self.hold(place, Entry::new(guest, role), false);
            }
        }
    }

    /// Lets the task's later hosts claim their addresses.
    pub fn end_address_turn(&self) {
        self.task.address_turn.end();
    }

    /// Why the addresses on some node could not be read, if this call's claims were checked without them.
    pub fn address_gap(&self) -> Option<String> {
        if self.task.address_claims.0.borrow().is_empty() {
            return None;
        }
        let gaps = self.cluster().addresses.gaps.borrow();
        gaps.values().next().map(|gap| gap.message().to_owned())
    }

    fn hold(&self, place: Place, entry: Entry, is_new: bool) {
        let hold = Hold {
            entry,
            is_new,
            task: self.task.id,
            batch: self.task.batch,
            host: self.caller.host().map(str::to_owned),
            call: Rc::downgrade(&self.task.life),
        };
        self.in_own_ledger(|ledger| ledger.hold(place, hold));
    }

    /// What a forecast notes goes with the forecast.
    fn in_own_ledger<T>(&self, work: impl FnOnce(&mut Ledger) -> T) -> T {
        if self.task.is_forecast {
            work(&mut self.cluster().forecast.borrow_mut().addresses.ledger)
        } else {
            work(&mut self.cluster().addresses.ledger.borrow_mut())
        }
    }

    /// A range hands out nothing while any address that is in use may be unknown.
    fn check_all_known(&self, range: AddressRange, hidden: Option<&str>) -> Result<()> {
        self.depends_on(&Scope::config(None), &ADDRESSES_IN_USE);
        self.depends_on_node_networks()?;
        let Some(BlindSpot { cause, fix }) = self.blind_spot(hidden) else {
            return Ok(());
        };
        let problem = format!("cannot tell which addresses of {range} are free: {cause}");
        Err(Error::setup(problem).help(fix))
    }

    /// A guest that could not be read may have the address.
    fn check_nobody_unseen(&self, address: IpAddr, hidden: Option<&str>) -> Result<IpAddr> {
        let Some(BlindSpot { cause, fix }) = self.blind_spot(hidden) else {
            return Ok(address);
        };
        let problem = format!("cannot tell whether {address} is free: {cause}");
        Err(Error::setup(problem).help(format!(
            "{fix}; or, if you know that it is free, set `pve_partial_address_check: true`"
        )))
    }

    /// `hidden` is an ACL path whose guests the login cannot see.
    fn blind_spot(&self, hidden: Option<&str>) -> Option<BlindSpot> {
        if let Some(path) = hidden {
            let who = self.identity();
            return Some(BlindSpot {
                cause: format!("{who} cannot see every guest, as it lacks VM.Audit on {path}"),
                fix: "grant VM.Audit on /vms and on all below it".to_owned(),
            });
        }
        let gaps = self.cluster().addresses.gaps.borrow();
        let (node, gap) = gaps.first_key_value()?;
        Some(BlindSpot {
            cause: gap.message().to_owned(),
            fix: format!("run again when {node} and its guests can be read"),
        })
    }

    fn depends_on_node_networks(&self) -> Result<()> {
        let nodes = self.cluster().addresses.nodes.borrow();
        for node in nodes.keys() {
            let scope = Scope::objects(&network_path(node));
            self.depends_on(&scope, &ADDRESSES_IN_USE);
            if !self.effects_within(&[scope]).is_empty() {
                return Err(self.not_modelled(&format_args!("the network of node {node}")));
            }
        }
        Ok(())
    }

    fn choose(
        &self,
        guest: &Guest,
        request: &AddressRequest,
        choice: &RangeChoice,
    ) -> Result<IpAddr> {
        let (range, excluded) = (choice.range, &choice.excluded);
        let claimed = self.task.address_claims.get(request);
        let claimed = claimed.map(|(address, _)| address);
        for address in claimed.into_iter().chain(choice.current) {
            if !self.with_addresses(guest, |all| all.others_use(&request.place(address))) {
                return Ok(address);
            }
        }

        let search = (self.task.id, request.network.clone(), range);
        let last_end = self.in_own_ledger(|ledger| ledger.search_ends.get(&search).copied());
        let free = self.with_addresses(guest, |all| {
            let starts = last_end.into_iter().chain([range.first()]);
            let mut candidates = starts.flat_map(|start| range.addresses_from(start));
            candidates.find(|address| {
                let place = request.place(*address);
                !excluded.contains(address) && !all.others_use(&place) && !all.call_holds(&place)
            })
        });
        let Some(free) = free else {
            let network = &request.network;
            let problem = format!("every address of {range} on {network} is in use");
            return Err(Error::setup(problem).help("widen the range, or free an address in it"));
        };
        self.in_own_ledger(|ledger| ledger.search_ends.insert(search, free));
        Ok(free)
    }

    fn check_unused(
        &self,
        guest: &Guest,
        request: &AddressRequest,
        address: IpAddr,
    ) -> Result<IpAddr> {
        let place = request.place(address);
        let network = &request.network;
        let nodes = self.cluster().addresses.nodes.borrow();
        let isolates = |node: &NodeName| nodes.get(node).is_some_and(|own| own.isolates(network));
        let is_in_reach =
            |node: &NodeName| *node == guest.node || !(isolates(node) || isolates(&guest.node));
        // Clones of one source all have its address, until their tasks give each its own.
        let weakest_rival = if guest.inherited_addresses().contains(&address) {
            Role::Active
        } else {
            Role::Inherited
        };
        // The preflight check takes all batches at once, so it has not seen what an earlier one does with the address.
        if self.task.is_preflight
            && self.with_addresses(guest, |all| all.earlier_batch_may_free(&place))
        {
            return Err(self.not_modelled(&ADDRESSES_IN_USE));
        }
        let rivals = self.with_addresses(guest, |all| all.rivals(&place, weakest_rival));

        let mut problem = None;
        for rival in &rivals {
            let other = &rival.entry.guest;
            if !is_in_reach(&other.node) {
                continue;
            }
            self.depends_on(&Scope::config(other.vmid), &ADDRESSES_IN_USE);
            let noun = rival.entry.kind.noun();
            problem = Some(match (&rival.asked_for_by, other.name.as_str()) {
                (Some(host), _) => format!("{host} asks for {address} on {network} too"),
                (None, "") => format!("{noun} {} already has {address} on {network}", other.vmid),
                (None, name) => {
                    format!(
                        "{noun} {} ({name}) already has {address} on {network}",
                        other.vmid
                    )
                }
            });
            break;
        }
        let mut owners = nodes.iter().filter(|(_, own)| own.has(&place));
        if let Some((node, _)) = owners.find(|(node, _)| is_in_reach(node)) {
            problem = Some(format!("node {node} already has {address} on {network}"));
        }
        let Some(problem) = problem else {
            return Ok(address);
        };
        self.depends_on_node_networks()?;
        Err(Error::setup(problem).help(
            "choose another address, or free this one in an earlier task; \
             to swap addresses or to share one, set `pve_duplicate_addresses: true`",
        ))
    }
}
