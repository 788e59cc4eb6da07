//! The cluster's objects other than guests. Most are a [`section::Section`]: one declaration and a few routes.

mod acl;
mod backup;
mod firewall;
mod ha;
mod sdn;
mod section;
mod storage;
mod users;

use super::route::Table;

pub(super) fn routes(table: &mut Table) {
    let families = [
        acl::routes,
        backup::routes,
        firewall::routes,
        ha::routes,
        sdn::routes,
        storage::routes,
        users::routes,
    ];
    families.iter().for_each(|family| family(table));
}
