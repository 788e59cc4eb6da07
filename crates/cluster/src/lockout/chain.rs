//! What a node does with a new TCP connection (pve-firewall, `enable_host_firewall` in `Firewall.pm`).
//!
//! It tries the IP set `blacklist`, its own rules, the cluster's rules, the IP set `management`, and last the input
//! policy. Replies to a connection that is let in always pass, so the outgoing rules do not matter.

use std::net::IpAddr;

use pvbook_pve::flag;

use super::config::{Firewall, NodeAddresses};
use super::sources::{Block, MANAGEMENT};
use crate::Json;
use crate::objects::field;

/// The only macros that cover one of the two ports.
const MACROS: [(&str, u16); 2] = [("SSH", 22), ("PMG", 8006)];

/// The names of protocol 0, which iptables takes for every protocol and nftables does not.
const ANY_PROTOCOL: [&str; 3] = ["0", "ip", "hopopt"];

pub(super) struct Connection<'a> {
    pub node: &'a NodeAddresses,
    /// `None` for any address.
    pub source: Option<IpAddr>,
    pub port: u16,
}

/// A step that may settle the connection's fate.
pub(super) struct Decision {
    accepts: bool,
    /// What it depends on that pvbook cannot tell. Equal texts stand for equal conditions, and empty text for none.
    condition: String,
    /// For people to read.
    pub cause: String,
}

impl Decision {
    fn is_certain(&self) -> bool {
        self.condition.is_empty()
    }
}

/// The steps that may apply to one connection, in order. At least one is certain.
pub(super) struct Chain(Vec<Decision>);

impl Chain {
    pub fn of(firewall: &Firewall, connection: &Connection<'_>) -> Self {
        let mut builder = Builder {
            firewall,
            connection,
            decisions: Vec::new(),
        };
        builder.add_all();
        Self(builder.decisions)
    }

    pub fn is_closed(&self) -> bool {
        let settles = |decision: &&Decision| decision.accepts || decision.is_certain();
        let first = self.0.iter().find(settles);
        first.is_some_and(|decision| !decision.accepts)
    }

    /// The step that may refuse a connection which `before` let in. There is none if this chain comes from that one
    /// by adding steps that accept and taking away steps that refuse.
    pub fn first_stricter_than(&self, before: &Self) -> Option<&Decision> {
        let mut earlier = before.0.iter().peekable();
        for decision in &self.0 {
            let is_same = |old: &&Decision| {
                (old.accepts, &old.condition) == (decision.accepts, &decision.condition)
            };
            if decision.accepts {
                earlier.next_if(is_same);
            } else {
                // Up to its match, the old chain may only refuse, or accept what this one has accepted by now.
                loop {
                    let old = earlier.next()?;
                    if is_same(&old) {
                        break;
                    }
                    if old.accepts && !self.accepts_before(decision, old) {
                        return Some(decision);
                    }
                    if old.is_certain() {
                        return None;
                    }
                }
            }
            if decision.is_certain() {
                break;
            }
        }
        None
    }

    /// Whether a step ahead of `limit` accepts all that `old` does.
    fn accepts_before(&self, limit: &Decision, old: &Decision) -> bool {
        let mut ahead = self.0.iter().take_while(|step| !std::ptr::eq(*step, limit));
        ahead.any(|step| step.accepts && step.condition == old.condition)
    }
}

struct Builder<'a> {
    firewall: &'a Firewall,
    connection: &'a Connection<'a>,
    decisions: Vec<Decision>,
}

impl Builder<'_> {
    fn add(&mut self, accepts: bool, condition: String, cause: &str) {
        self.decisions.push(Decision {
            accepts,
            condition,
            cause: cause.to_owned(),
        });
    }

    fn add_all(&mut self) {
        let (firewall, node) = (self.firewall, &self.connection.node.name);
        let own = firewall.nodes.get(node);
        if !firewall.is_on || own.is_some_and(|own| !own.is_on) {
            return self.add(true, String::new(), "a firewall that is off");
        }
        if firewall.sets.contains_key("blacklist") {
            self.add_for_sources("+blacklist", false, "", "the IP set `blacklist`");
        }
        match own {
            Some(own) => self.add_rules(&own.rules, "", &format!("node {node}")),
            None => {
                let cause = "its own rules, which cannot be read while it is offline";
                self.add(false, "its own rules".to_owned(), cause);
            }
        }
        self.add_rules(&firewall.rules, "", "the cluster");
        self.add_for_sources(&format!("+{MANAGEMENT}"), true, "", MANAGEMENT);
        let cause = "the cluster's input policy";
        self.add(firewall.accepts_by_default, String::new(), cause);
    }

    /// `outer` is the condition under which a security group's rules are reached.
    fn add_rules(&mut self, rules: &[Json], outer: &str, owner: &str) {
        for (position, rule) in rules.iter().enumerate() {
            if !flag(&rule["enable"]) || self.firewall.skips(rule) {
                continue;
            }
            let Some(condition) = self.condition(rule) else {
                continue;
            };
            let (condition, action) = (format!("{outer}{condition}"), field(rule, "action"));
            match field(rule, "type").as_str() {
                "in" => {
                    let cause = match field(rule, "comment").trim() {
                        "" => format!("rule {position} of {owner}"),
                        comment => format!("rule {comment:?} of {owner}"),
                    };
                    let source = field(rule, "source");
                    self.add_for_sources(&source, action == "ACCEPT", &condition, &cause);
                }
                "group" => {
                    let mut rules = self.firewall.groups.get(&action.to_lowercase()).cloned();
                    let rules = rules.get_or_insert_default();
                    rules.retain(|rule| rule["type"] == "in");
                    self.add_rules(rules, &condition, &format!("security group {action}"));
                }
                _ => {}
            }
        }
    }

    fn add_for_sources(&mut self, sources: &str, accepts: bool, condition: &str, cause: &str) {
        if sources.trim().is_empty() {
            return self.add(accepts, condition.to_owned(), cause);
        }
        for block in self.firewall.blocks(sources, self.connection.node) {
            let source = self.connection.source;
            match source.and_then(|source| block.contains(source)) {
                Some(false) => {}
                Some(true) => self.add(accepts, condition.to_owned(), cause),
                None => self.add(accepts, format!("{condition} from {block}"), cause),
            }
        }
    }

    /// What else than its source the rule's match depends on. `None` if it cannot match.
    fn condition(&self, rule: &Json) -> Option<String> {
        if !self.covers_port(rule) {
            return None;
        }
        let mut condition = String::new();
        let (interface, destination) = (field(rule, "iface"), field(rule, "dest"));
        if has_any_protocol(rule) {
            condition += " over protocol 0";
        }
        if !field(rule, "sport").is_empty() {
            condition += &format!(" from port {}", field(rule, "sport"));
        }
        if !interface.is_empty() && !self.for_every_address(|name, _| Some(name == interface))? {
            condition += &format!(" on {interface}");
        }
        if !destination.is_empty() {
            let blocks = self.firewall.blocks(&destination, self.connection.node);
            if !self.for_every_address(|_, address| any_contains(&blocks, address))? {
                condition.extend(blocks.iter().map(|block| format!(" to {block}")));
            }
        }
        Some(condition)
    }

    /// Whether the test is known to hold for each address of the node that the connection may go to. `None` if it is
    /// known to hold for none.
    fn for_every_address(&self, test: impl Fn(&str, IpAddr) -> Option<bool>) -> Option<bool> {
        let mut answers = Vec::new();
        for (interface, own) in &self.connection.node.interfaces {
            let source = self.connection.source;
            if source.is_none_or(|source| source.is_ipv4() == own.addr().is_ipv4()) {
                answers.push(test(interface, own.addr()));
            }
        }
        let all_are = |answer| !answers.is_empty() && answers.iter().all(|a| *a == Some(answer));
        (!all_are(false)).then(|| all_are(true))
    }

    fn covers_port(&self, rule: &Json) -> bool {
        let port = self.connection.port;
        let name = field(rule, "macro");
        if !name.is_empty() {
            return MACROS
                .iter()
                .any(|(known, own)| known.eq_ignore_ascii_case(&name) && *own == port);
        }
        let ports = field(rule, "dport");
        let has_port = |item: &str| {
            let item = if item == "ssh" { "22" } else { item };
            let (first, last) = item.split_once(':').unwrap_or((item, item));
            matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&port))
        };
        let protocol = field(rule, "proto").to_lowercase();
        (matches!(protocol.as_str(), "" | "tcp" | "6") || has_any_protocol(rule))
            && (ports.is_empty() || ports.split(',').map(str::trim).any(has_port))
    }
}

fn has_any_protocol(rule: &Json) -> bool {
    ANY_PROTOCOL.contains(&field(rule, "proto").to_lowercase().as_str())
}

fn any_contains(blocks: &[Block], address: IpAddr) -> Option<bool> {
    let answers: Vec<_> = blocks.iter().map(|block| block.contains(address)).collect();
    if answers.contains(&Some(true)) {
        return Some(true);
    }
    (!answers.contains(&None)).then_some(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `+a` accepts if `a` holds, and `-` refuses all.
    fn chain(steps: &[&str]) -> Chain {
        let decision = |step: &&str| Decision {
            accepts: step.starts_with('+'),
            condition: step[1..].to_owned(),
            cause: String::new(),
        };
        Chain(steps.iter().map(decision).collect())
    }

    fn lets_in(steps: &[&str], holding: &str) -> bool {
        let first = steps.iter().find(|step| holding.contains(&step[1..]));
        first.unwrap().starts_with('+')
    }

    #[test]
    fn no_chain_that_refuses_more_passes_and_an_unchanged_one_does() {
        let (steps, mut chains) = (["+a", "-a", "+b", "-b"], Vec::new());
        for last in ["+", "-"] {
            chains.push(vec![last]);
            for one in steps {
                chains.push(vec![one, last]);
                for two in steps {
                    chains.push(vec![one, two, last]);
                    chains.extend(steps.map(|three| vec![one, two, three, last]));
                }
            }
        }
        for before in &chains {
            for after in &chains {
                let passes = chain(after).first_stricter_than(&chain(before)).is_none();
                let shuts_out = ["", "a", "b", "ab"]
                    .iter()
                    .any(|holding| lets_in(before, holding) && !lets_in(after, holding));
                assert!(!(passes && shuts_out), "{before:?} to {after:?}");
                assert!(passes || before != after, "{before:?}");
            }
        }
    }
}
