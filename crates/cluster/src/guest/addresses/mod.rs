//! Static addresses: who has which, and handing out the free ones of a range.
//!
//! PVE keeps no list of them, so `survey` reads every guest's config into a `ledger`, once for the run and only when a
//! task gives a guest a new address. `claim` answers the tasks from that ledger.

mod claim;
mod ledger;
mod node_network;
mod range;
mod settings;
mod survey;
mod view;

pub(crate) use claim::TaskClaims;
pub use claim::{AddressRequest, AddressSource, Check, RangeChoice};
pub(crate) use ledger::ForeseenAddresses;
pub use range::AddressRange;
pub use settings::{ADDRESS_PARTS, Network, StaticAddress};
pub(crate) use survey::AddressBook;
