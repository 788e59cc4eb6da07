//! `firewall_ipset`

use std::net::IpAddr;

use ipnet::IpNet;
use pvbook_cluster::objects::ObjectList;
use pvbook_converge::{
    Change, Diff, Error, Json, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_pve::{Request, Vmid, flag, segment};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::any_guest;
use super::fields::{check_comment, check_id, field};
use super::firewall_group::{check_name, commented};
use super::object::{Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;
use crate::pve::guest::common::GuestSelector;

static IP_SET: Kind = Kind {
    noun: "IP set",
    list: ObjectList::new("/cluster/firewall/ipset", "name"),
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<IpSet>("firewall_ipset").returns(RETURNS).example(
    "\n- firewall_ipset:\n    name: office\n    entries: [192.0.2.0/24, { cidr: 192.0.2.7, nomatch: true, comment: kiosk }]\n\
     - firewall_ipset: { scope: guest, name: ipfilter-net0, entries: [192.0.2.10] }\n",
);

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "an address, or a map of `cidr`, `comment` and `nomatch`"
)]
enum Entry {
    Address(String),
    Full {
        cidr: String,
        comment: Option<String>,
        nomatch: Option<bool>,
    },
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Scope {
    #[default]
    Cluster,
    Guest,
}

/// Creates, changes or removes an IP set of the cluster or of a guest, which rules name as `+NAME`.
#[derive(Deserialize, JsonSchema)]
struct IpSet {
    /// Whose set it is. `guest` is the host's guest.
    #[serde(default)]
    scope: Scope,
    /// The guest's id. Defaults to the host's `pve_vmid`.
    vmid: Option<Vmid>,
    /// The guest's name. Defaults to the inventory name.
    guest: Option<String>,
    /// The set's name, in lower case.
    name: String,
    /// All of its addresses, networks and aliases. An entry may be a map of `cidr`, `comment` and `nomatch`.
    entries: Option<Vec<Entry>>,
    /// A note.
    comment: Option<String>,
    /// Remove it even though rules name it.
    #[serde(default)]
    force: bool,
    /// Whether it should exist.
    #[serde(default)]
    state: Presence,
}

/// An entry as PVE stores it: no host bits, and no prefix on a single address.
pub(super) fn canonical(cidr: &str) -> String {
    match (cidr.trim().parse::<IpNet>(), cidr.trim().parse::<IpAddr>()) {
        (Ok(net), _) if net.prefix_len() == net.max_prefix_len() => net.addr().to_string(),
        (Ok(net), _) => net.trunc().to_string(),
        (_, Ok(address)) => address.to_string(),
        _ => cidr.trim().to_lowercase(),
    }
}

fn excludes(entry: &Json) -> bool {
    entry.get("nomatch").is_some_and(flag)
}

fn describe(entry: &Json) -> String {
    let kind = if excludes(entry) {
        "excluded"
    } else {
        "included"
    };
    format!("{kind} {}", field(entry, "comment").trim())
        .trim_end()
        .to_owned()
}

fn find<'a>(entries: &'a [Json], like: &Json) -> Option<&'a Json> {
    let cidr = canonical(&field(like, "cidr"));
    entries
        .iter()
        .find(|entry| canonical(&field(entry, "cidr")) == cidr)
}

impl IpSet {
    fn wanted(&self) -> Vec<Json> {
        let row = |entry: &Entry| match entry {
            Entry::Address(cidr) => json!({ "cidr": canonical(cidr) }),
            Entry::Full {
                cidr,
                comment,
                nomatch,
            } => {
                json!({ "cidr": canonical(cidr), "comment": comment, "nomatch": nomatch })
            }
        };
        self.entries.iter().flatten().map(row).collect()
    }

    /// Additions come before removals, so that an address which stays covered is never out of the set in between.
    /// Exclusions are the first to come and the last to go.
    fn writes(&self, path: &str, current: &[Json]) -> Vec<(Step, Diff)> {
        let mut wanted = self.wanted();
        // PVE's update of an entry drops a comment that it is not sent again.
        for entry in &mut wanted {
            let kept = find(current, entry)
                .and_then(|old| old.get("comment"))
                .cloned();
            if let (Some(kept), Some(fields)) = (kept, entry.as_object_mut())
                && fields.get("comment").is_none_or(Json::is_null)
            {
                fields.insert("comment".to_owned(), kept);
            }
        }
        let item = |entry: &Json| format!("{path}/{}", segment(&field(entry, "cidr")));
        let mut writes = Vec::new();
        for entry in &wanted {
            let old = find(current, entry);
            let request = match old {
                Some(old) if describe(old) == describe(entry) => continue,
                Some(old) => Request::put(item(old)),
                None => Request::post(path).param("cidr", field(entry, "cidr")),
            };
            let given = ["comment", "nomatch"]
                .into_iter()
                .filter(|key| !field(entry, key).is_empty());
            writes.push((
                given.fold(request, |request, key| {
                    request.param(key, field(entry, key))
                }),
                old,
                Some(entry),
            ));
        }
        let spare = current.iter().filter(|old| find(&wanted, old).is_none());
        writes.extend(spare.map(|old| (Request::delete(item(old)), Some(old), None)));
        writes.sort_by_key(|(_, old, new)| match new {
            Some(new) => u8::from(!excludes(new)),
            None => 2 + u8::from(old.is_some_and(excludes)),
        });
        let count = writes.len();
        let steps = writes
            .into_iter()
            .enumerate()
            .map(|(at, (request, old, new))| {
                let cidr = old
                    .or(new)
                    .map(|entry| field(entry, "cidr"))
                    .unwrap_or_default();
                let verb = if new.is_some() { "set" } else { "remove" };
                let step = Step::api_without_effect(
                    format!("{verb} {cidr} in IP set {}", self.name),
                    request,
                );
                let step = step
                    .exclusive(path)
                    .wait_before_resending()
                    .raced_if("already exists");
                let step = if at + 1 == count {
                    step.predicts_fact(path, wanted.clone())
                } else {
                    step
                };
                (
                    step,
                    Diff::value(
                        format!("IP set {}: {cidr}", self.name),
                        old.map(describe),
                        new.map(describe),
                    ),
                )
            });
        steps.collect()
    }
}

struct Found {
    set: Observed,
    path: String,
    /// Read once the set is otherwise right.
    entries: Option<Vec<Json>>,
}

impl Module for IpSet {
    /// `None` if its guest does not exist.
    type Observed = Option<Found>;

    fn check(&self) -> Result<()> {
        if self.scope == Scope::Cluster && (self.vmid.is_some() || self.guest.is_some()) {
            return Err(Error::invalid("`vmid` and `guest` need `scope: guest`"));
        }
        self.wanted()
            .iter()
            .try_for_each(|entry| check_comment(&field(entry, "comment")))?;
        let mut observed = std::collections::HashSet::new();
        for cidr in self.wanted().iter().map(|entry| field(entry, "cidr")) {
            let address = cidr.parse::<IpAddr>().is_ok()
                || cidr.parse::<IpNet>().is_ok_and(|net| net.prefix_len() > 0);
            let alias = cidr.trim_start_matches("dc/").trim_start_matches("guest/");
            if !address && check_id("an alias", alias, "_-", 64).is_err() {
                return Err(Error::invalid(format!(
                    "{cidr:?} is no address, network or alias that an IP set takes"
                )));
            }
            if !observed.insert(cidr.clone()) {
                return Err(Error::invalid(format!("`entries` has {cidr} twice")));
            }
        }
        check_name("an IP set", &self.name, 64)
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let naming = GuestSelector {
            vmid: self.vmid,
            name: self.guest.clone(),
            node: None,
        };
        let guest = match self.scope {
            Scope::Cluster => None,
            Scope::Guest => match any_guest(&naming, observer).await? {
                (_, Some(guest)) => Some(guest),
                _ if self.state == Presence::Absent => return Ok(None),
                (search, None) => return Err(search.absent()),
            },
        };
        let (list, right) = match &guest {
            Some(guest) => (
                guest.path("/firewall/ipset"),
                (guest.acl(), "VM.Config.Network"),
            ),
            None => (IP_SET.list.path.to_owned(), ("/".to_owned(), "Sys.Modify")),
        };
        let tail = format!("/{}", segment(&self.name));
        let path = format!("{list}{tail}");
        let mut object = commented(
            &IP_SET,
            &list,
            &self.name,
            self.state,
            self.comment.as_ref(),
        )
        .forced(self.force);
        object.delete = object.delete.param("force", 1);
        object.requires.push(right);
        let mut set = object.observe(observer).await?;
        if let Some(guest) = &guest {
            set.report = Report::about(guest.subject());
        }
        if let Some(host) = pve.disagreement(&path, &json!(self.wanted()).to_string()) {
            return Err(Error::invalid(format!(
                "this host and {host} want other entries in IP set {}",
                self.name
            ))
            .help("`entries` is the whole set: list them all, in a task with `run_once`"));
        }
        let entries = match set.writes() || self.entries.is_none() || self.state == Presence::Absent
        {
            true => None,
            false => Some(pve.objects(ObjectList::new(&path, "cidr")).await?),
        };
        Ok(Some(Found { set, path, entries }))
    }

    fn plan(&self, found: Self::Observed) -> Result<Plan> {
        let Some(Found { set, path, entries }) = found else {
            return Ok(Report::new().with("object", Json::Null).into());
        };
        let writes = entries
            .map(|entries| self.writes(&path, &entries))
            .unwrap_or_default();
        if writes.is_empty() {
            return set.plan();
        }
        let change = Change::new(set.report.clone().with("object", set.after()));
        let add =
            |change: Change, (step, diff)| change.step(set.object.with_privileges(step)).diff(diff);
        Ok(writes.into_iter().fold(change, add).into())
    }
}
