//! The guard against a firewall change that shuts the administrator, or another node, out of a node's API or SSH.
//!
//! `config` reads the nodes' firewall with and without the change. `chain` works out what a node then does with a
//! new connection. The change is refused if a connection that may have got in before may no longer.

mod chain;
mod config;
mod sources;

use std::net::IpAddr;

use tokio::net::UdpSocket;

use self::chain::{Chain, Connection, Decision};
use self::config::{Firewall, NodeAddresses, View};
use crate::firewall::FirewallEffect;
use crate::objects::wire;
use crate::{Effect, Error, Json, Pve, Result};

/// The host variable that lists the addresses which must stay able to reach the nodes.
const VARIABLE: &str = "pve_admin_addresses";
const API_PORT: u16 = 8006;
const SERVICES: [(u16, &str); 2] = [(API_PORT, "the API"), (22, "SSH")];

/// Somebody who must stay able to connect.
struct Client {
    name: String,
    /// `None` if the nodes may see it come from anywhere.
    address: Option<IpAddr>,
    /// The address is this machine's own, which NAT or a proxy may hide from the nodes.
    is_guess: bool,
}

impl Client {
    fn at(address: IpAddr, name: String) -> Self {
        Self {
            name,
            address: Some(address),
            is_guess: false,
        }
    }
}

/// Whether the effect is on the firewall of the cluster or of a node.
pub fn changes_node_firewall(effect: &Effect) -> bool {
    let path = match effect {
        Effect::Object(effect) => &effect.object.list,
        Effect::Firewall(effect) => match effect.as_ref() {
            FirewallEffect::Rule { list, .. } => list,
            _ => return false,
        },
        _ => return false,
    };
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    matches!(
        segments[..],
        ["cluster", "firewall", ..] | ["nodes", _, "firewall", ..]
    )
}

/// Refuses what only `pve_resource` can ask for: a write that does more than its effect on one row says.
fn check_foreseeable(effect: &Effect) -> Result<()> {
    let Effect::Object(effect) = effect else {
        return Ok(());
    };
    let segments: Vec<&str> = effect.object.list.split('/').skip(1).collect();
    let advice = match segments[..] {
        [.., "firewall", "rules"] | [.., "firewall", "groups", _] => "use `firewall_rule`",
        // The slash of a network has split the entry's id.
        [.., "firewall", "ipset", _, _] => {
            "use `firewall_ipset`, or give the entry as `key` and `id`"
        }
        _ if effect.sets("rename").is_some() => {
            "rules keep the old name, so add the new one and move them to it"
        }
        _ => return Ok(()),
    };
    let error = Error::setup("cannot tell whether this would lock anybody out");
    Err(error.help(format!("{advice}; `{VARIABLE}: []` does without the check")))
}

impl Pve<'_> {
    /// Refuses a write with these effects if it may close port 8006 or 22 of a node to an administrator or to
    /// another node.
    pub async fn check_lockout(&self, effects: &[Effect]) -> Result<()> {
        if !effects.iter().any(changes_node_firewall) {
            return Ok(());
        }
        let named = self.named_administrators()?;
        if named.as_ref().is_some_and(Vec::is_empty) {
            return Ok(());
        }
        match self.compare_access(effects, named).await {
            Err(error) if error.is_forbidden() => Err(Error::setup(format!(
                "cannot tell whether this would lock anybody out: {}",
                error.message()
            ))
            .help(format!(
                "reading the firewall takes Sys.Audit on /; `{VARIABLE}: []` does without the check"
            ))),
            checked => checked,
        }
    }

    async fn compare_access(&self, effects: &[Effect], named: Option<Vec<Client>>) -> Result<()> {
        let (now, then) = (View::new(self, &[]), View::new(self, effects));
        if !then.is_on().await? {
            return Ok(());
        }
        effects.iter().try_for_each(check_foreseeable)?;
        let nodes = self.node_addresses().await?;
        let (before, after) = (now.read(&nodes).await?, then.read(&nodes).await?);
        let mut clients = match named {
            Some(clients) => clients,
            None => vec![self.this_machine(&nodes).await],
        };
        // The nodes reach each other through the same two ports, to pass on requests and to migrate guests.
        for node in &nodes {
            let name = |address| format!("node {} ({address})", node.name);
            clients.extend(
                node.address
                    .map(|address| Client::at(address, name(address))),
            );
        }
        for client in &clients {
            for node in &nodes {
                check_client(client, node, &before, &after)?;
            }
        }
        Ok(())
    }

    /// `None` if the variable is not set.
    fn named_administrators(&self) -> Result<Option<Vec<Client>>> {
        let Some(value) = self.caller.var(VARIABLE)? else {
            return Ok(None);
        };
        let items = match value {
            Json::Array(items) => items,
            single => vec![single],
        };
        let mut clients = Vec::new();
        for item in items {
            let Ok(address) = wire(&item).trim().parse::<IpAddr>() else {
                let message = format!("`{VARIABLE}` takes a list of IP addresses, and has {item}");
                return Err(Error::invalid(message));
            };
            clients.push(Client::at(address, address.to_string()));
        }
        Ok(Some(clients))
    }

    /// Through a tunnel, or on a node itself, this machine's address does not say where its user comes from.
    async fn this_machine(&self, nodes: &[NodeAddresses]) -> Client {
        let mut address = None;
        if let Some(endpoint) = self.session.client.endpoint() {
            address = source_address(endpoint.host()).await;
        }
        let address = address.filter(|address| {
            !address.is_loopback() && !nodes.iter().any(|node| node.has(*address))
        });
        Client {
            name: "this machine".to_owned(),
            address,
            is_guess: true,
        }
    }
}

/// The address from which this machine reaches `host`. Connecting a UDP socket picks the route and sends nothing.
async fn source_address(host: &str) -> Option<IpAddr> {
    for server in tokio::net::lookup_host((host, API_PORT)).await.ok()? {
        let any = if server.is_ipv4() {
            "0.0.0.0:0"
        } else {
            "[::]:0"
        };
        if let Ok(socket) = UdpSocket::bind(any).await
            && socket.connect(server).await.is_ok()
        {
            return socket.local_addr().ok().map(|own| own.ip());
        }
    }
    None
}

fn check_client(
    client: &Client,
    node: &NodeAddresses,
    before: &Firewall,
    after: &Firewall,
) -> Result<()> {
    let chain = |firewall, source, port| Chain::of(firewall, &Connection { node, source, port });
    let mut source = client.address;
    // A node reaches itself through its loopback interface, which is always open.
    if source.is_some_and(|source| node.has(source)) {
        return Ok(());
    }
    // If the firewall shuts the address out already, it may not be the one that the nodes see.
    if client.is_guess && chain(before, source, API_PORT).is_closed() {
        source = None;
    }
    for (port, service) in SERVICES {
        let after = chain(after, source, port);
        if let Some(decision) = after.first_stricter_than(&chain(before, source, port)) {
            let what = format!("{service} of node {} (port {port})", node.name);
            return Err(refusal(client, source, &what, decision, after.is_closed()));
        }
    }
    Ok(())
}

fn refusal(
    client: &Client,
    source: Option<IpAddr>,
    what: &str,
    decision: &Decision,
    is_certain: bool,
) -> Error {
    let would = if is_certain { "would" } else { "may" };
    let who = match source {
        Some(address) if client.is_guess => format!("{} ({address})", client.name),
        _ => client.name.clone(),
    };
    let cause = &decision.cause;
    let error = Error::setup(format!("this {would} lock {who} out of {what}, by {cause}"));
    let first = if source.is_some() {
        "first let it in, with a rule or in the IP set `management`"
    } else {
        "pvbook cannot tell which address the nodes see it come from"
    };
    error.help(format!(
        "{first}; `{VARIABLE}` lists the addresses that must stay able to connect, and `{VARIABLE}: []` does \
         without the check"
    ))
}
