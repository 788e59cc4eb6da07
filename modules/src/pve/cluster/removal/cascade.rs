//! What PVE removes together with an object, for the plan to list and the forecast to know.

use pvbook_converge::{Diff, Found, Json, Pve, Result};
use pvbook_pve::segment;

use super::loss;
use crate::pve::cluster::fields::{field, rows};
use crate::pve::cluster::object::Observed;
use crate::pve::cluster::pool::{Members, POOL};
use crate::pve::cluster::users::tokens_path;
use crate::pve::cluster::{acl, firewall_list, ha};

pub(super) async fn add(
    pve: &Pve<'_>,
    list: &[&str],
    id: &str,
    object: &Json,
    observed: &mut Observed,
) -> Result<()> {
    let name = observed.object.name.clone();
    let (mut losses, grants) = match list {
        ["storage"] => (
            of_storage(pve, &name, id, object).await?,
            Some(("path", format!("/storage/{id}"))),
        ),
        ["pools"] => (Vec::new(), Some(("path", format!("/pool/{id}")))),
        ["access", "users"] => (of_user(pve, id).await?, Some(("ugid", id.to_owned()))),
        ["access", "groups"] => (Vec::new(), Some(("ugid", id.to_owned()))),
        ["access", "roles"] => (Vec::new(), Some(("roleid", id.to_owned()))),
        ["access", "users", user, "token"] => {
            let user = percent_encoding::percent_decode_str(user).decode_utf8_lossy();
            (Vec::new(), Some(("ugid", format!("{user}!{id}"))))
        }
        ["cluster", "ha", "resources"] => (ha::leave_rules(pve, id, observed).await?, None),
        [.., "firewall", "ipset"] => (of_ip_set(pve, &name, list, id).await?, None),
        _ => (Vec::new(), None),
    };
    if let Some((key, named)) = grants {
        let (gone, rest) = acl::grants_naming(pve, key, &named).await?;
        losses.extend(gone.iter().map(|grant| loss(acl::describe(grant))));
        observed.predicts(acl::ACL, rest);
    }
    observed.side_effects.extend(losses);
    Ok(())
}

/// The plugins' `on_delete_hook` deletes the secrets, and `remove_storage_access` takes the storage out of pools.
async fn of_storage(pve: &Pve<'_>, name: &str, id: &str, storage: &Json) -> Result<Vec<Diff>> {
    let mut secrets: Vec<&str> = match field(storage, "type").as_str() {
        "pbs" | "esxi" => vec!["password"],
        "cifs" if storage.get("username").is_some() => vec!["password"],
        "rbd" | "cephfs" => vec!["keyring"],
        _ => Vec::new(),
    };
    secrets.extend(
        ["encryption-key", "master-pubkey"]
            .into_iter()
            .filter(|key| storage.get(key).is_some()),
    );
    let mut losses: Vec<Diff> = secrets
        .into_iter()
        .map(|secret| loss(format!("{name}: {secret}")))
        .collect();
    let mut pools: Vec<String> = rows("pools", &*pve.shared_now(POOL.list, &[]).await?)?
        .iter()
        .map(|pool| field(pool, POOL.key))
        .collect();
    pools.sort();
    for pool in pools {
        if Members::of(pve, &pool).await?.storages.contains(id) {
            losses.push(Diff::value(
                format!("pool {pool}: {name}"),
                Some("member".into()),
                None,
            ));
        }
    }
    Ok(losses)
}

/// `delete_user` also deletes the user's second factors, and the password of a user of the `pve` realm.
async fn of_user(pve: &Pve<'_>, id: &str) -> Result<Vec<Diff>> {
    let tokens = match pve.shared_now(&tokens_path(id), &[]).await {
        Err(error) if error.is_forbidden() || error.pve_said("no such user") => {
            Json::Array(Vec::new()).into()
        }
        tokens => tokens?,
    };
    let mut names: Vec<String> = rows("tokens", &tokens)?
        .iter()
        .map(|token| field(token, "tokenid"))
        .collect();
    names.sort();
    let mut losses: Vec<Diff> = names
        .iter()
        .map(|token| loss(format!("token {id}!{token}")))
        .collect();
    let login = if id.ends_with("@pve") {
        "any password and second factors"
    } else {
        "any second factors"
    };
    losses.push(loss(format!("user {id}: {login}")));
    Ok(losses)
}

async fn of_ip_set(pve: &Pve<'_>, name: &str, list: &[&str], id: &str) -> Result<Vec<Diff>> {
    let tail = format!("ipset/{}", segment(id));
    let reply = match list {
        ["nodes", _, _, vmid, ..] => match pve.guest(vmid.parse()?).await? {
            Found::Guest(guest) => firewall_list(pve, &guest, &tail).await,
            _ => return Ok(Vec::new()),
        },
        _ => {
            pve.shared_now(&format!("/cluster/firewall/{tail}"), &[])
                .await
        }
    };
    let entries = match reply {
        // It has gone since it was listed, as when an unanswered removal lands.
        Err(error) if error.pve_said("no such IPSet") => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut addresses: Vec<String> = rows("an IP set", &entries)?
        .iter()
        .map(|entry| field(entry, "cidr"))
        .collect();
    addresses.sort();
    Ok(addresses
        .iter()
        .map(|address| loss(format!("{name}: {address}")))
        .collect())
}
