//! `firewall_group` and `firewall_ipset`

use std::net::IpAddr;

use ipnet::IpNet;
use pvbook_converge::{Change, Diff, Error, Json, Look, Module, Plan, Result, Spec, Step};
use pvbook_pve::{Request, flag, segment};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::fields::{check_id, field, rows};
use super::object::{Kind, Object, PLAIN, RETURNS, Seen, State};

const FIREWALL: Kind = Kind { writes: Some(("/", &["Sys.Modify"])), unsets_by_empty: true, ..PLAIN };

pub(super) static SECURITY_GROUP: Kind =
    Kind { noun: "security group", list: "/cluster/firewall/groups", key: "group", ..FIREWALL };
static IP_SET: Kind = Kind { noun: "IP set", list: "/cluster/firewall/ipset", key: "name", ..FIREWALL };

pub(super) fn group_path(name: &str) -> String {
    format!("{}/{}", SECURITY_GROUP.list, segment(name))
}

/// PVE changes the comment of a group or set by renaming it to its own name.
fn commented(kind: &'static Kind, name: &str, state: State, comment: Option<&String>) -> Object {
    let mut object = kind.object(name, state, json!({ "comment": comment }));
    object.update = object.create.clone().param("rename", name);
    object
}

pub(super) static GROUP_SPEC: Spec = Spec::pve::<Group>("firewall_group")
    .returns(RETURNS)
    .example("\n- firewall_group: { name: web, comment: Web servers }\n");

/// Creates, changes or removes a security group: a named list of firewall rules.
///
/// `firewall_rule` with `scope: group` fills it. A group that still has rules is not removed.
#[derive(Deserialize, JsonSchema)]
struct Group {
    /// The group's name, in lower case.
    name: String,
    /// A note.
    comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    state: State,
}

/// PVE takes capitals, and reads the name back from its file without them.
fn check_name(what: &str, name: &str, longest: usize) -> Result<()> {
    if name.contains(|c: char| c.is_ascii_uppercase()) {
        return Err(Error::invalid(format!("PVE keeps the name of {what} in lower case"))
            .help(format!("write `{}`", name.to_lowercase())));
    }
    check_id(what, name, "_-", longest)
}

impl Module for Group {
    type Seen = Seen;

    fn check(&self) -> Result<()> {
        check_name("a security group", &self.name, 18)
    }

    async fn observe(&self, look: &Look) -> Result<Seen> {
        let mut seen =
            commented(&SECURITY_GROUP, &self.name, self.state, self.comment.as_ref()).observe(look).await?;
        if seen.creates() {
            seen.predicts(group_path(&self.name), json!([]));
        } else if seen.removes() && *look.pve()?.shared_now(&group_path(&self.name), &[]).await? != json!([])
        {
            return Err(Error::failed(format!("security group {} still has rules", self.name))
                .help("remove them first, with `firewall_rule` and `state: absent`"));
        }
        Ok(seen)
    }

    fn plan(&self, seen: Seen) -> Result<Plan> {
        seen.plan()
    }
}

pub(super) static IPSET_SPEC: Spec = Spec::pve::<IpSet>("firewall_ipset").returns(RETURNS).example(
    "\n- firewall_ipset:\n    name: office\n    entries: [192.0.2.0/24, { cidr: 192.0.2.7, nomatch: true, comment: kiosk }]\n",
);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "an address, or a map of `cidr`, `comment` and `nomatch`")]
enum Entry {
    Address(String),
    Full { cidr: String, comment: Option<String>, nomatch: Option<bool> },
}

/// Creates, changes or removes one of the cluster's IP sets, which rules name as `+NAME`.
#[derive(Deserialize, JsonSchema)]
struct IpSet {
    /// The set's name, in lower case.
    name: String,
    /// All of its addresses, networks and aliases. An entry may be a map of `cidr`, `comment` and `nomatch`.
    entries: Option<Vec<Entry>>,
    /// A note.
    comment: Option<String>,
    /// Whether it should exist.
    #[serde(default)]
    state: State,
}

/// An entry as PVE stores it: no host bits, and no prefix on a single address.
fn canonical(cidr: &str) -> String {
    match (cidr.trim().parse::<IpNet>(), cidr.trim().parse::<IpAddr>()) {
        (Ok(net), _) if net.prefix_len() == net.max_prefix_len() => net.addr().to_string(),
        (Ok(net), _) => net.trunc().to_string(),
        (_, Ok(address)) => address.to_string(),
        _ => cidr.trim().to_lowercase(),
    }
}

fn describe(entry: &Json) -> String {
    let kind = if entry.get("nomatch").is_some_and(flag) { "excluded" } else { "included" };
    format!("{kind} {}", field(entry, "comment").trim()).trim_end().to_owned()
}

fn find<'a>(entries: &'a [Json], like: &Json) -> Option<&'a Json> {
    let cidr = canonical(&field(like, "cidr"));
    entries.iter().find(|entry| canonical(&field(entry, "cidr")) == cidr)
}

impl IpSet {
    fn path(&self) -> String {
        format!("{}/{}", IP_SET.list, segment(&self.name))
    }

    fn wanted(&self) -> Vec<Json> {
        let row = |entry: &Entry| match entry {
            Entry::Address(cidr) => json!({ "cidr": canonical(cidr) }),
            Entry::Full { cidr, comment, nomatch } => {
                json!({ "cidr": canonical(cidr), "comment": comment, "nomatch": nomatch })
            }
        };
        self.entries.iter().flatten().map(row).collect()
    }

    /// Additions come first, so that an address which stays covered is never out of the set in between.
    fn writes(&self, current: &[Json]) -> Vec<(Step, Diff)> {
        let (wanted, path) = (self.wanted(), self.path());
        let item = |entry: &Json| format!("{path}/{}", segment(&field(entry, "cidr")));
        let mut writes = Vec::new();
        for entry in &wanted {
            let old = find(current, entry);
            let request = match old {
                Some(old) if describe(old) == describe(entry) => continue,
                Some(old) => Request::put(item(old)),
                None => Request::post(&path).param("cidr", field(entry, "cidr")),
            };
            let given = ["comment", "nomatch"].into_iter().filter(|key| !field(entry, key).is_empty());
            writes.push((
                given.fold(request, |request, key| request.param(key, field(entry, key))),
                old,
                Some(entry),
            ));
        }
        let spare = current.iter().filter(|old| find(&wanted, old).is_none());
        writes.extend(spare.map(|old| (Request::delete(item(old)), Some(old), None)));
        let count = writes.len();
        let steps = writes.into_iter().enumerate().map(|(at, (request, old, new))| {
            let cidr = old.or(new).map(|entry| field(entry, "cidr")).unwrap_or_default();
            let verb = if new.is_some() { "set" } else { "remove" };
            let step = Step::api(format!("{verb} {cidr} in IP set {}", self.name), request);
            let step = step.exclusive(&path).requires("/", "Sys.Modify").raced_if("already exists");
            let step = if at + 1 == count { step.predicts_fact(&path, wanted.clone()) } else { step };
            (step, Diff::value(format!("IP set {}: {cidr}", self.name), old.map(describe), new.map(describe)))
        });
        steps.collect()
    }
}

impl Module for IpSet {
    /// The set, and its entries once it is otherwise right.
    type Seen = (Seen, Option<Vec<Json>>);

    fn check(&self) -> Result<()> {
        let mut seen = std::collections::HashSet::new();
        for cidr in self.wanted().iter().map(|entry| field(entry, "cidr")) {
            let address =
                cidr.parse::<IpAddr>().is_ok() || cidr.parse::<IpNet>().is_ok_and(|net| net.prefix_len() > 0);
            if !address && check_id("an alias", cidr.trim_start_matches("dc/"), "_-", 64).is_err() {
                return Err(Error::invalid(format!(
                    "{cidr:?} is no address, network or alias that an IP set takes"
                )));
            }
            if !seen.insert(cidr.clone()) {
                return Err(Error::invalid(format!("`entries` has {cidr} twice")));
            }
        }
        check_name("an IP set", &self.name, 64)
    }

    async fn observe(&self, look: &Look) -> Result<Self::Seen> {
        let pve = look.pve()?;
        let mut object = commented(&IP_SET, &self.name, self.state, self.comment.as_ref());
        object.delete = object.delete.param("force", 1);
        let mut seen = object.observe(look).await?;
        if seen.creates() {
            seen.predicts(self.path(), json!([]));
        }
        if let Some(host) =
            pve.disagreement(&format!("entries of {}", self.name), &json!(self.wanted()).to_string())
        {
            return Err(Error::invalid(format!(
                "this host and {host} want other entries in IP set {}",
                self.name
            ))
            .help("`entries` is the whole set: list them all, in a task with `run_once`"));
        }
        if seen.writes() || self.entries.is_none() || self.state == State::Absent {
            return Ok((seen, None));
        }
        Ok((seen, Some(rows("an IP set", &*pve.shared_now(&self.path(), &[]).await?)?.to_vec())))
    }

    fn plan(&self, (seen, entries): Self::Seen) -> Result<Plan> {
        let writes = entries.map(|entries| self.writes(&entries)).unwrap_or_default();
        if writes.is_empty() {
            return seen.plan();
        }
        let change = Change::new(seen.report.clone().with("object", seen.after()));
        Ok(writes.into_iter().fold(change, |change, (step, diff)| change.step(step).diff(diff)).into())
    }
}
