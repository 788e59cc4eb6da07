//! The cluster's objects other than guests. Most are a [`section::Section`]: one declaration and a few routes.

mod acl;
mod aliases;
mod backup;
mod firewall;
mod ha;
pub(super) mod mappings;
mod metrics;
mod notifications;
pub(super) mod options;
mod realms;
mod sdn;
mod section;
mod storage;
mod users;

use super::route::Table;

pub(super) fn routes(table: &mut Table) {
    let families = [
        acl::routes,
        aliases::routes,
        backup::routes,
        firewall::routes,
        ha::routes,
        mappings::routes,
        metrics::routes,
        notifications::routes,
        options::routes,
        realms::routes,
        sdn::routes,
        storage::routes,
        users::routes,
    ];
    families.iter().for_each(|family| family(table));
}
