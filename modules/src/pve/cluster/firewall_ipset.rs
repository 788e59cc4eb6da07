//! `firewall_ipset`

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use pvbook_cluster::firewall::IP_SETS;
use pvbook_cluster::objects::{ObjectChange, ObjectList, field};
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Json, Map, Module, Observer, Plan, Report, Result,
    Spec, Step,
};
use pvbook_pve::{Request, flag};
use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::{check_comment, check_id};
use super::firewall_group::{check_name, group_or_set};
use super::firewall_owner::{self, Owner, Place};
use super::object::{Kind, Observed, PLAIN, RETURNS};
use crate::arguments::Presence;

static IP_SET: Kind = Kind {
    noun: "IP set",
    list: IP_SETS,
    unsets_by_empty: true,
    ..PLAIN
};

pub(super) static SPEC: Spec = Spec::pve::<IpSet>("firewall_ipset")
    .may_change(|args| firewall_owner::may_change(IP_SET.may_change(args), args))
    .returns(RETURNS)
    .example(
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

/// Creates, changes or removes an IP set of the cluster or of a guest, which rules name as `+NAME`.
#[derive(Deserialize, JsonSchema)]
struct IpSet {
    #[serde(flatten)]
    owner: Owner,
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

/// One entry of a set.
#[derive(Debug, Clone)]
struct Member {
    cidr: String,
    /// `None` leaves the comment as it is.
    comment: Option<String>,
    is_excluded: bool,
}

impl Member {
    fn given(entry: &Entry) -> Self {
        let (cidr, comment, nomatch) = match entry {
            Entry::Address(cidr) => (cidr, &None, &None),
            Entry::Full {
                cidr,
                comment,
                nomatch,
            } => (cidr, comment, nomatch),
        };
        Self {
            cidr: canonical(cidr),
            comment: comment.clone(),
            is_excluded: *nomatch == Some(true),
        }
    }

    fn read(row: &Json) -> Self {
        Self {
            cidr: field(row, "cidr"),
            comment: Some(field(row, "comment")),
            is_excluded: flag(&row["nomatch"]),
        }
    }

    fn check(&self) -> Result<()> {
        let cidr = &self.cidr;
        let is_address = cidr.parse::<IpAddr>().is_ok()
            || cidr.parse::<IpNet>().is_ok_and(|net| net.prefix_len() > 0);
        let alias = cidr.trim_start_matches("dc/").trim_start_matches("guest/");
        if !is_address && check_id("an alias", alias, "_-", 64).is_err() {
            return Err(Error::invalid(format!(
                "{cidr:?} is no address, network or alias that an IP set takes"
            )));
        }
        check_comment(self.comment()).at("comment")
    }

    fn comment(&self) -> &str {
        self.comment.as_deref().unwrap_or_default().trim()
    }

    fn is_same_address(&self, other: &Self) -> bool {
        canonical(&self.cidr) == canonical(&other.cidr)
    }

    fn describe(&self) -> String {
        let kind = if self.is_excluded {
            "excluded"
        } else {
            "included"
        };
        format!("{kind} {}", self.comment()).trim_end().to_owned()
    }

    /// The request with the entry's fields, and those fields as PVE will list them. It lists none that is empty or 0.
    fn send(&self, mut request: Request) -> (Request, Map) {
        let mut fields = Map::new();
        if !self.comment().is_empty() {
            request = request.param("comment", self.comment());
            fields.insert("comment".into(), self.comment().into());
        }
        if self.is_excluded {
            request = request.param("nomatch", 1);
            fields.insert("nomatch".into(), 1.into());
        }
        (request, fields)
    }
}

enum Edit {
    Add(Member),
    Update { old: Member, new: Member },
    Remove(Member),
}

impl Edit {
    /// Additions come before removals, so that an address which stays covered is never out of the set in between.
    /// Exclusions are the first to come and the last to go.
    fn order(&self) -> u8 {
        match self {
            Self::Add(new) | Self::Update { new, .. } if new.is_excluded => 0,
            Self::Add(_) | Self::Update { .. } => 1,
            Self::Remove(old) if !old.is_excluded => 2,
            Self::Remove(_) => 3,
        }
    }

    fn write(&self, entries: ObjectList<'_>) -> (Request, Effect) {
        let object = entries.object(self.cidr());
        let (request, change) = match self {
            Self::Add(new) => {
                let (request, mut fields) =
                    new.send(Request::post(entries.path).param("cidr", &new.cidr));
                fields.insert("cidr".into(), new.cidr.as_str().into());
                (request, ObjectChange::Create(fields))
            }
            Self::Update { new, .. } => {
                let (request, mut fields) = new.send(Request::put(object.path()));
                for key in ["comment", "nomatch"] {
                    fields.entry(key).or_insert(Json::Null);
                }
                (request, ObjectChange::Update(fields))
            }
            Self::Remove(_) => (Request::delete(object.path()), ObjectChange::Remove),
        };
        (request, Effect::object(object, change))
    }

    fn cidr(&self) -> &str {
        let (Self::Add(member) | Self::Update { old: member, .. } | Self::Remove(member)) = self;
        &member.cidr
    }

    fn step_and_diff(&self, set: &str, entries: ObjectList<'_>) -> (Step, Diff) {
        let cidr = self.cidr();
        let (before, after) = match self {
            Self::Add(new) => (None, Some(new)),
            Self::Update { old, new } => (Some(old), Some(new)),
            Self::Remove(old) => (Some(old), None),
        };
        let (request, effect) = self.write(entries);
        let verb = if after.is_some() { "set" } else { "remove" };
        let label = format!("{verb} {cidr} in IP set {set}");
        let step = Step::api(label, request, effect)
            .exclusive(entries.path)
            .wait_before_resending()
            .raced_if("already exists");
        let key = format!("IP set {set}: {cidr}");
        let diff = Diff::value(
            key,
            before.map(Member::describe),
            after.map(Member::describe),
        );
        (step, diff)
    }
}

fn edits(current: &[Member], wanted: &[Member]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for new in wanted {
        let mut new = new.clone();
        let Some(old) = current
            .iter()
            .find(|old| old.is_same_address(&new))
            .cloned()
        else {
            edits.push(Edit::Add(new));
            continue;
        };
        // PVE's update drops a comment that it is not sent again (pve-firewall, `update_ip` in API2/Firewall/IPSet.pm).
        if new.comment.is_none() {
            new.comment = old.comment.clone();
        }
        if new.describe() != old.describe() {
            edits.push(Edit::Update { old, new });
        }
    }
    for old in current {
        if !wanted.iter().any(|new| new.is_same_address(old)) {
            edits.push(Edit::Remove(old.clone()));
        }
    }
    edits.sort_by_key(Edit::order);
    edits
}

impl IpSet {
    fn wanted(&self) -> Vec<Member> {
        self.entries.iter().flatten().map(Member::given).collect()
    }
}

struct Found {
    set: Observed,
    /// Made once the set is otherwise right.
    edits: Vec<Edit>,
}

impl Module for IpSet {
    /// `None` if its guest does not exist.
    type Observed = Option<Found>;

    fn check(&self) -> Result<()> {
        self.owner.check()?;
        let mut addresses = HashSet::new();
        for (position, member) in self.wanted().iter().enumerate() {
            member.check().at(position).at("entries")?;
            if !addresses.insert(member.cidr.clone()) {
                let error = Error::invalid(format!("`entries` has {} twice", member.cidr));
                return Err(error.at(position).at("entries"));
            }
        }
        check_name("an IP set", &self.name, 64).at("name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        let Some(place) = self.owner.find(observer, "ipset", self.state).await? else {
            return Ok(None);
        };
        let Place {
            list,
            privilege,
            guest,
        } = place;
        let mut object = group_or_set(
            &IP_SET,
            &list,
            &self.name,
            self.state,
            self.comment.as_ref(),
        )
        .forced(self.force);
        // Without `force`, PVE refuses to remove a set that has entries.
        object.delete = object.delete.param("force", 1);
        object.requires.push(privilege);
        let path = object.id.path();
        let mut set = object.observe(observer).await?;
        if let Some(guest) = &guest {
            set.report = Report::about(guest.subject());
        }
        let wanted = self.wanted();
        if let Some(host) =
            pve.disagreement(&format!("the entries of {path}"), &format!("{wanted:?}"))
        {
            let message = format!(
                "this host and {host} want other entries in IP set {}",
                self.name
            );
            let help = "`entries` is the whole set: list them all, in a task with `run_once`";
            return Err(Error::invalid(message).help(help).at("entries"));
        }
        set.check_lockout(&pve).await?;
        if self.entries.is_none() || self.state == Presence::Absent {
            let edits = Vec::new();
            return Ok(Some(Found { set, edits }));
        }
        let mut current = Vec::new();
        if !set.creates() {
            let rows = pve.objects(ObjectList::new(&path, "cidr")).await?;
            current.extend(rows.iter().map(Member::read));
        }
        for (position, member) in wanted.iter().enumerate() {
            if !current.iter().any(|old| old.is_same_address(member)) {
                let checked = pve
                    .check_firewall_address(&member.cidr, guest.as_ref())
                    .await;
                checked.at(position).at("entries")?;
            }
        }
        let edits = edits(&current, &wanted);
        if !set.writes() {
            let entries = ObjectList::new(&path, "cidr");
            let effects: Vec<_> = edits.iter().map(|edit| edit.write(entries).1).collect();
            pve.check_lockout(&effects).await.at("entries")?;
        }
        Ok(Some(Found { set, edits }))
    }

    fn plan(&self, found: Self::Observed) -> Result<Plan> {
        let Some(Found { set, edits }) = found else {
            return Ok(Report::new().with("object", Json::Null).into());
        };
        if set.writes() || edits.is_empty() {
            return set.plan();
        }
        let path = set.object.id.path();
        let mut change = Change::new(set.report.clone().with("object", set.after()));
        for edit in edits {
            let (step, diff) = edit.step_and_diff(&self.name, ObjectList::new(&path, "cidr"));
            change = change.step(set.object.with_privileges(step)).diff(diff);
        }
        Ok(change.into())
    }
}
