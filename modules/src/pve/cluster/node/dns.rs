//! `node_dns`

use std::collections::BTreeSet;
use std::net::IpAddr;

use pvbook_converge::{Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{may_change, page};
use crate::arguments::refuse_arguments;
use crate::pve::cluster::object::{Fields, Kind, Observed, PLAIN};
use crate::pve::cluster::values::is_dotted_name;

const SERVERS: Fields = &["dns1", "dns2", "dns3"];

pub(in crate::pve::cluster) static DNS: Kind = Kind {
    noun: "DNS",
    // An update replaces all four, and unsets those that it does not carry.
    resent: &["search", "dns1", "dns2", "dns3"],
    unsets_by_empty: true,
    ..PLAIN
};

pub(in crate::pve::cluster) static DNS_SPEC: Spec = Spec::pve::<Dns>("node_dns")
    .returns(&[("object", "`search`, and the servers as `dns1` to `dns3`.")])
    .may_change(|args| may_change(args, "dns"))
    .example(
        "\n- node_dns: { node: pve1, search: example.com, servers: [192.0.2.53, 198.51.100.53] }\n",
    );

/// Sets a node's name servers and search domain.
///
/// A VM without its own `nameserver` and `searchdomain` takes its node's, so a change re-runs its cloud-init at the
/// next start. A task gives both `search` and `servers`, as a change replaces all of each in `/etc/resolv.conf`.
#[derive(Deserialize, JsonSchema)]
struct Dns {
    /// The node.
    node: String,
    /// The only search domain.
    search: String,
    /// One to three addresses, in the order in which they are asked.
    servers: Vec<IpAddr>,
}

impl Module for Dns {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let servers = &self.servers;
        let are_usable = (1..=SERVERS.len()).contains(&servers.len())
            && BTreeSet::from_iter(servers).len() == servers.len()
            && !servers.iter().any(IpAddr::is_unspecified);
        refuse_arguments([
            (
                !is_dotted_name(&self.search),
                "search",
                "`search` takes one domain",
            ),
            (
                !are_usable,
                "servers",
                "`servers` takes one to three different addresses",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let pve = observer.pve()?;
        let mut page = page(
            &pve,
            &DNS,
            &self.node,
            "dns",
            json!({ "search": self.search }),
        )
        .await?;
        for (position, key) in SERVERS.iter().enumerate() {
            let server = self.servers.get(position).map(IpAddr::to_string);
            page.fields
                .insert((*key).to_owned(), server.unwrap_or_default().into());
        }
        page.unsent = SERVERS.get(self.servers.len()..).unwrap_or_default();
        let current = page.read_page(&pve).await?;
        page.compare_with(observer, Some(current)).await
    }

    fn plan(&self, dns: Observed) -> Result<Plan> {
        dns.plan()
    }
}
