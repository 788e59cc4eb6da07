//! A VM with no `nameserver` or no `searchdomain` gets its node's (qemu-server, `get_dns_conf`). They are part of the
//! network data, so a change on the node, or a move to a node with others, gives the guest a new instance-id.

use pvbook_cluster::volume::CloudInitDump;
use pvbook_converge::{Guest, Json, Observer, Pve, Result};

use crate::pve::guest::cloud_init::inputs;

/// A hash of what the VM takes from its node. `None` if it takes nothing, or that cannot be read.
pub(super) async fn fingerprint(
    observer: &Observer,
    pve: &Pve<'_>,
    guest: &Guest,
) -> Result<Option<String>> {
    let takes_servers = guest.get("nameserver").is_none();
    let takes_search = guest.get("searchdomain").is_none();
    if !(takes_servers || takes_search) || inputs::snippet(guest, "network").is_some() {
        return Ok(None);
    }
    let (servers, search) = if pve
        .may(&format!("/nodes/{}", guest.node), "Sys.Audit")
        .await?
    {
        let dns = pve
            .cached_settings(&format!("/nodes/{}/dns", guest.node))
            .await?;
        (
            words([&dns["dns1"], &dns["dns2"], &dns["dns3"]]),
            words([&dns["search"]]),
        )
    } else if guest.digest.is_some() {
        // Without that privilege, only the network data itself shows them, at a request for each VM.
        let dump = pve.read(CloudInitDump(guest, "network")).await?;
        let data = observer.parse_yaml(&dump).unwrap_or_default();
        let Some(dns) = items(&data["config"])
            .iter()
            .find(|entry| entry["type"] == "nameserver")
        else {
            return Ok(None);
        };
        (words(items(&dns["address"])), words(items(&dns["search"])))
    } else {
        return Ok(None);
    };
    let servers = if takes_servers { servers.as_str() } else { "" };
    let search = if takes_search { search.as_str() } else { "" };
    Ok(Some(inputs::short(&format!("{servers}\0{search}"))))
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn words<'a>(values: impl IntoIterator<Item = &'a Json>) -> String {
    let texts = values.into_iter().filter_map(Json::as_str);
    texts
        .flat_map(str::split_whitespace)
        .collect::<Vec<_>>()
        .join(" ")
}
