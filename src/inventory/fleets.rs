//! What the search for orphans has to know of the inventory, beyond its hosts.

use super::{HostId, Inventory, names};

impl Inventory {
    /// Whether a source lists a host of this name, other than the local machine. `add_host` is no source.
    pub fn is_lasting_host(&self, name: &str) -> bool {
        let is_listed = |host: HostId| self.graph[host].source.is_some();
        !names::is_local(name) && self.graph.host(name).is_some_and(is_listed)
    }
}
