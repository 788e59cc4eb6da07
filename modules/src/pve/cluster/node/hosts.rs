//! `node_hosts`

use std::net::IpAddr;

use pvbook_cluster::objects::ObjectChange;
use pvbook_converge::{
    Change, Diff, Effect, Error, Json, Map, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{may_change, page};
use crate::arguments::{Presence, refuse_arguments};
use crate::pve::cluster::fields::field;
use crate::pve::cluster::object::{Kind, Object, PLAIN};
use crate::pve::cluster::values::is_dotted_name;

static HOSTS: Kind = Kind {
    noun: "/etc/hosts",
    ..PLAIN
};

pub(in crate::pve::cluster) static HOSTS_SPEC: Spec = Spec::pve::<Entry>("node_hosts")
    .returns(&[("names", "The names that the address has.")])
    .may_change(|args| may_change(args, "hosts"))
    .example(
        "\n- node_hosts: { node: pve1, address: 192.0.2.50, names: [nas.example.com, nas] }\n",
    );

/// Adds, changes or removes the line for one address in a node's `/etc/hosts`.
///
/// It never changes where the node's own name leads, as the cluster's file system needs that to start. It also
/// keeps `localhost` on loopback.
#[derive(Deserialize, JsonSchema)]
struct Entry {
    /// The node.
    node: String,
    /// The IP address.
    address: IpAddr,
    /// All of its names, the full one first.
    #[serde(default)]
    names: Vec<String>,
    /// Whether it should have a line.
    #[serde(default)]
    state: Presence,
}

/// A line's address and names, unless it is empty or a comment.
fn parse(line: &str) -> Option<(IpAddr, Vec<&str>)> {
    let mut words = line.split('#').next()?.split_whitespace();
    Some((words.next()?.parse().ok()?, words.collect()))
}

/// PVE checks every line of the file that it is sent, and takes no indentation and no comment after a name.
fn is_accepted(line: &str) -> bool {
    let is_name = |name: &&str| {
        name.chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    line.trim().is_empty()
        || line.trim_start().starts_with('#')
        || (!line.contains('#')
            && !line.starts_with(char::is_whitespace)
            && parse(line).is_some_and(|(_, names)| names.iter().all(is_name)))
}

/// The addresses that a name leads to.
fn addresses_of(name: &str, file: &str) -> Vec<IpAddr> {
    file.lines()
        .filter_map(parse)
        .filter(|(_, names)| names.iter().any(|own| own.eq_ignore_ascii_case(name)))
        .map(|(address, _)| address)
        .collect()
}

impl Entry {
    fn names_in<'a>(&self, file: &'a str) -> Vec<&'a str> {
        let own = file
            .lines()
            .filter_map(parse)
            .filter(|(address, _)| *address == self.address);
        own.flat_map(|(_, names)| names).collect()
    }

    /// The new line takes the place of the address's first one, or else goes last.
    fn edited(&self, file: &str) -> String {
        let mut new = self
            .state
            .wanted()
            .then(|| format!("{} {}", self.address, self.names.join(" ")));
        let mut lines = Vec::new();
        for line in file.lines() {
            if parse(line).is_some_and(|(address, _)| address == self.address) {
                lines.extend(new.take());
            } else {
                lines.push(line.to_owned());
            }
        }
        lines.extend(new);
        lines.join("\n") + "\n"
    }

    fn check_edit(&self, name: &str, before: &str, after: &str) -> Result<()> {
        let node = self.node.trim();
        if addresses_of(node, before) != addresses_of(node, after) {
            let error = Error::setup(format!(
                "this would change where the name {node} leads on that node"
            ));
            return Err(error
                .help("a node's own address takes more than this file: change it on the node")
                .at("address"));
        }
        // The API passes each privileged call on to `localhost` (pve-http-server, `proxy_request` in AnyEvent.pm).
        let (old, new) = (
            addresses_of("localhost", before),
            addresses_of("localhost", after),
        );
        if old
            .iter()
            .any(|address| address.is_loopback() && !new.contains(address))
            || new
                .iter()
                .any(|address| !address.is_loopback() && !old.contains(address))
        {
            let error =
                Error::setup("this would change where the name localhost leads on that node");
            return Err(error
                .help("`names` is all of an address's names, and the node's services need `localhost` on loopback")
                .at("address"));
        }
        match after.lines().find(|line| !is_accepted(line)) {
            Some(line) => Err(Error::setup(format!(
                "PVE will not write {name} while it has the line {line:?}"
            ))
            .help("mend that line on the node")
            .at("node")),
            None => Ok(()),
        }
    }
}

impl Module for Entry {
    /// With the file's text and digest.
    type Observed = (Object, Json);

    fn check(&self) -> Result<()> {
        refuse_arguments([
            (
                self.names.is_empty() == self.state.wanted(),
                "names",
                "`names` is needed, except with `state: absent`, which takes none",
            ),
            (
                !self.names.iter().all(|name| is_dotted_name(name)),
                "names",
                "`names` takes DNS names",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let page = page(&pve, &HOSTS, &self.node, "hosts", Json::Null).await?;
        let key = format!("{} in {}", self.address, page.name);
        if let Some(host) = pve.disagreement(&key, &self.names.join(" ")) {
            let message = format!("this host and {host} want other names for {key}");
            return Err(Error::invalid(message).at("names"));
        }
        let file = page.read_page(&pve).await?;
        Ok((page, file))
    }

    fn plan(&self, (page, file): Self::Observed) -> Result<Plan> {
        let report = Report::new().with("names", self.names.clone());
        let before = field(&file, "data");
        let names = self.names_in(&before);
        if names == self.names {
            return Ok(report.into());
        }
        let after = self.edited(&before);
        self.check_edit(&page.name, &before, &after)?;
        let request = Request::post(page.id.path())
            .param("data", &after)
            .param("digest", field(&file, "digest"));
        let change = ObjectChange::Update(Map::from_iter([("data".to_owned(), after.into())]));
        let step = Step::api(
            page.label("write"),
            request,
            Effect::object(page.id.clone(), change),
        )
        .exclusive(page.id.path())
        .wait_before_resending();
        let shown = |names: String| Some(names).filter(|names| !names.is_empty());
        let diff = Diff::value(
            format!("{}: {}", page.name, self.address),
            shown(names.join(" ")),
            shown(self.names.join(" ")),
        );
        Ok(Change::new(report)
            .step(page.with_privileges(step))
            .diff(diff)
            .into())
    }
}
