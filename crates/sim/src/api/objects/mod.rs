//! The cluster's objects other than guests. Most are a [`section::Section`]: one declaration and a few routes.

mod acl;
mod aliases;
mod backup;
mod datacenter;
mod firewall;
mod ha;
pub(super) mod mappings;
mod metrics;
mod notifications;
mod options;
mod realms;
mod replication;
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
        datacenter::routes,
        firewall::routes,
        ha::routes,
        mappings::routes,
        metrics::routes,
        notifications::routes,
        options::routes,
        realms::routes,
        replication::routes,
        sdn::routes,
        storage::routes,
        users::routes,
    ];
    families.iter().for_each(|family| family(table));
}
