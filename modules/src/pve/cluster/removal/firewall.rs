//! Who uses an IP set, an alias or a security group.
//!
//! PVE skips a rule that names something that is gone (pve-firewall, `verify_rule` in `Firewall.pm`). So a removal
//! turns a DROP off, or an ACCEPT that was the only way in.

use pvbook_cluster::firewall::{IP_SETS, SECURITY_GROUPS, VNET_FIREWALL_SINCE, VNET_SET_SUFFIXES};
use pvbook_cluster::sdn::VNETS;
use pvbook_converge::{Found, Guest, Json, Pve, Result};
use pvbook_pve::{Vmid, segment};

use super::Usage;
use crate::pve::cluster::fields::field;

/// What is looked for in rules, by its name.
pub(super) enum Reference<'a> {
    IpSet(&'a str),
    Alias(&'a str),
    Group(&'a str),
    /// PVE makes IP sets such as `NAME-all` for a vnet.
    Vnet(&'a str),
}

impl<'a> Reference<'a> {
    /// `list` is the last part of the path that lists such objects.
    fn of(list: &str, name: &'a str) -> Option<Self> {
        match list {
            "ipset" => Some(Self::IpSet(name)),
            "aliases" => Some(Self::Alias(name)),
            "groups" => Some(Self::Group(name)),
            _ => None,
        }
    }

    fn name(&self) -> &'a str {
        let (Self::IpSet(name) | Self::Alias(name) | Self::Group(name) | Self::Vnet(name)) = self;
        name
    }

    /// Whether a rule or an IP set's entry names it, with one of the `prefixes` that say whose it is.
    fn is_in(&self, row: &Json, prefixes: &[&str]) -> bool {
        let mut spellings = Vec::new();
        match self {
            Self::Group(name) => {
                return field(row, "type") == "group"
                    && field(row, "action").eq_ignore_ascii_case(name);
            }
            Self::IpSet(name) => {
                spellings.extend(prefixes.iter().map(|prefix| format!("+{prefix}{name}")));
            }
            Self::Alias(name) => {
                spellings.extend(prefixes.iter().map(|prefix| format!("{prefix}{name}")));
            }
            Self::Vnet(name) => {
                for suffix in VNET_SET_SUFFIXES {
                    spellings.push(format!("+sdn/{name}{suffix}"));
                    spellings.push(format!("+{name}{suffix}"));
                }
            }
        }
        let addresses = ["source", "dest", "cidr"].map(|key| field(row, key));
        addresses.iter().any(|address| {
            spellings
                .iter()
                .any(|name| name.eq_ignore_ascii_case(address.trim()))
        })
    }
}

impl Usage {
    pub(super) async fn add_cluster_firewall_users(
        &mut self,
        pve: &Pve<'_>,
        list: &str,
        name: &str,
    ) -> Result<()> {
        match Reference::of(list, name) {
            Some(reference) => self.add_rules(pve, &reference).await,
            None => Ok(()),
        }
    }

    pub(super) async fn add_guest_firewall_users(
        &mut self,
        pve: &Pve<'_>,
        vmid: Vmid,
        list: &str,
        name: &str,
    ) -> Result<()> {
        match (Reference::of(list, name), pve.guest(vmid).await?) {
            (Some(reference), Found::Guest(guest)) => {
                self.add_of_guest(pve, &guest, &reference, &["", "guest/"])
                    .await
            }
            _ => Ok(()),
        }
    }

    /// Adds every rule, at any level, that names something of the cluster's.
    pub(super) async fn add_rules(
        &mut self,
        pve: &Pve<'_>,
        reference: &Reference<'_>,
    ) -> Result<()> {
        for (owner, path) in self.lists_outside_guests(pve, reference).await? {
            let rows = self.read(pve, &path).await?;
            self.add_rows(&owner, &rows, reference, &["", "dc/"]);
        }
        let listed = self.listed_guests(pve, None).await?;
        // Any guest with an IP set may have an alias among that set's entries.
        let mut guests = self
            .suspects(pve, &listed, "/firewall/rules", reference.name())
            .await?;
        if let Reference::Alias(_) = reference {
            guests.extend(
                self.suspects(pve, &listed, "/firewall/ipset", "name")
                    .await?,
            );
            guests.sort_by_key(|guest| guest.vmid);
            guests.dedup_by_key(|guest| guest.vmid);
        }
        for guest in guests {
            let own = match reference {
                Reference::IpSet(_) => self.guest_rows(pve, &guest, "ipset").await?,
                Reference::Alias(_) => self.guest_rows(pve, &guest, "aliases").await?,
                Reference::Group(_) | Reference::Vnet(_) => Vec::new(),
            };
            // Without a prefix, a name means the guest's own set or alias if it has one.
            let is_shadowed = own
                .iter()
                .any(|row| field(row, "name").eq_ignore_ascii_case(reference.name()));
            let prefixes: &[&str] = if is_shadowed { &["dc/"] } else { &["", "dc/"] };
            self.add_of_guest(pve, &guest, reference, prefixes).await?;
        }
        Ok(())
    }

    /// The owner and the path of each list that can hold the reference.
    async fn lists_outside_guests(
        &mut self,
        pve: &Pve<'_>,
        reference: &Reference<'_>,
    ) -> Result<Vec<(String, String)>> {
        let mut lists = vec![(
            "the cluster".to_owned(),
            "/cluster/firewall/rules".to_owned(),
        )];
        for group in self.read(pve, SECURITY_GROUPS.path).await? {
            let name = field(&group, SECURITY_GROUPS.key);
            lists.push((
                format!("security group {name}"),
                SECURITY_GROUPS.object(&name).path(),
            ));
        }
        for node in pve.nodes().await? {
            if node.online {
                lists.push((
                    format!("node {}", node.name),
                    format!("/nodes/{}/firewall/rules", node.name),
                ));
            } else {
                self.gaps
                    .push(format!("node {} is offline, and may have rules", node.name));
            }
        }
        if pve.version().await? >= VNET_FIREWALL_SINCE {
            for vnet in self.read(pve, VNETS.path).await? {
                let name = field(&vnet, VNETS.key);
                let is_removed = matches!(reference, Reference::Vnet(removed) if *removed == name);
                if !is_removed {
                    let path = format!("{}/firewall/rules", VNETS.object(&name).path());
                    lists.push((format!("vnet {name}"), path));
                }
            }
        }
        if let Reference::Alias(_) = reference {
            for set in self.read(pve, IP_SETS.path).await? {
                let name = field(&set, "name");
                lists.push((format!("IP set {name}"), IP_SETS.object(&name).path()));
            }
        }
        lists.sort();
        Ok(lists)
    }

    async fn guest_rows(&mut self, pve: &Pve<'_>, guest: &Guest, list: &str) -> Result<Vec<Json>> {
        self.read(pve, &guest.path(&format!("/firewall/{list}")))
            .await
    }

    async fn add_of_guest(
        &mut self,
        pve: &Pve<'_>,
        guest: &Guest,
        reference: &Reference<'_>,
        prefixes: &[&str],
    ) -> Result<()> {
        let rules = self.guest_rows(pve, guest, "rules").await?;
        self.add_rows(&guest.to_string(), &rules, reference, prefixes);
        if let Reference::Alias(_) = reference {
            for set in self.guest_rows(pve, guest, "ipset").await? {
                let name = field(&set, "name");
                let entries = self
                    .guest_rows(pve, guest, &format!("ipset/{}", segment(&name)))
                    .await?;
                self.add_rows(
                    &format!("IP set {name} of {guest}"),
                    &entries,
                    reference,
                    prefixes,
                );
            }
        }
        Ok(())
    }

    fn add_rows(
        &mut self,
        owner: &str,
        rows: &[Json],
        reference: &Reference<'_>,
        prefixes: &[&str],
    ) {
        for (position, row) in rows.iter().enumerate() {
            if !reference.is_in(row, prefixes) {
                continue;
            }
            let comment = field(row, "comment");
            self.users.push(match (row.get("cidr"), comment.trim()) {
                (Some(_), _) => owner.to_owned(),
                (None, "") => format!("rule {position} of {owner}"),
                (None, comment) => format!("rule {comment:?} of {owner}"),
            });
        }
    }
}
