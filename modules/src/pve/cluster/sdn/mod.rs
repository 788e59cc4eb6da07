//! Software-defined networks. The modules for zones, vnets and subnets only stage changes, and `sdn_apply` puts them
//! into effect.
//!
//! Older releases of PVE replace the whole object on an update, so every update carries all fields.

mod apply;
mod subnet;
mod vnet;
mod zone;

pub(super) use apply::SPEC as APPLY_SPEC;
use pvbook_converge::{Plan, Result};
pub(super) use subnet::{SPEC as SUBNET_SPEC, SUBNET};
pub(super) use vnet::{SPEC as VNET_SPEC, VNET};
pub(super) use zone::{SPEC as ZONE_SPEC, ZONE};

use super::object::Observed;

/// Held by every write, so that an apply never takes along a change that it has not seen.
const ONE_SDN_WRITE: &str = "the SDN configuration";
const ALLOCATE: &str = "SDN.Allocate";

fn plan(observed: Observed) -> Result<Plan> {
    observed.plan_with(|step| step.exclusive(ONE_SDN_WRITE))
}
