//! What PVE removes together with an object, for the plan to list.

use pvbook_cluster::objects::{
    HA_RULES, ObjectId, ObjectList, POOLS, RULES_VERSION, field, items, tokens_path,
};
use pvbook_converge::{Diff, Json, Pve, Result};

use super::loss;

/// `list` is the path of the object's list, in segments.
pub(super) async fn losses(
    pve: &Pve<'_>,
    list: &[&str],
    object: &ObjectId,
    name: &str,
    row: &Json,
) -> Result<Vec<Diff>> {
    let mut losses = match list {
        ["storage"] => of_storage(pve, name, &object.id, row).await?,
        ["access", "users"] => of_user(pve, &object.id).await?,
        ["cluster", "ha", "resources"] => of_ha_resource(pve, &object.id).await?,
        [.., "firewall", "ipset"] => of_ip_set(pve, name, object).await?,
        ["access", "domains"] => match field(row, "type").as_str() {
            "openid" => vec![loss(format!("{name}: any client key"))],
            _ => vec![loss(format!("{name}: any bind password"))],
        },
        ["cluster", "notifications", "endpoints", kind] => of_target(kind, name, row),
        _ => Vec::new(),
    };
    for grant in pve.grants_lost_with(object).await? {
        losses.push(loss(grant.to_string()));
    }
    Ok(losses)
}

fn leaves(what: String) -> Diff {
    Diff::value(what, Some("member".into()), None)
}

fn sorted_field(rows: &[Json], key: &str) -> Vec<String> {
    let mut values: Vec<String> = rows.iter().map(|row| field(row, key)).collect();
    values.sort();
    values
}

/// The plugins' `on_delete_hook` deletes the secrets (pve-storage), and `remove_storage_access` takes the storage out
/// of pools (pve-access-control).
async fn of_storage(pve: &Pve<'_>, name: &str, id: &str, storage: &Json) -> Result<Vec<Diff>> {
    let mut secrets = match field(storage, "type").as_str() {
        "pbs" | "esxi" => vec!["password"],
        "cifs" if storage.get("username").is_some() => vec!["password"],
        "rbd" | "cephfs" => vec!["keyring"],
        _ => Vec::new(),
    };
    for key in ["encryption-key", "master-pubkey"] {
        if storage.get(key).is_some() {
            secrets.push(key);
        }
    }
    let mut losses = Vec::new();
    for secret in secrets {
        losses.push(loss(format!("{name}: {secret}")));
    }
    for pool in sorted_field(&pve.objects(POOLS).await?, POOLS.key) {
        if pve.pool_storages(&pool).await?.contains(id) {
            losses.push(leaves(format!("pool {pool}: {name}")));
        }
    }
    Ok(losses)
}

/// PVE also deletes the user's second factors, and the password of a user of the `pve` realm (pve-access-control,
/// `delete_user` in `API2/User.pm`).
async fn of_user(pve: &Pve<'_>, id: &str) -> Result<Vec<Diff>> {
    let tokens = match pve
        .objects(ObjectList::new(&tokens_path(id), "tokenid"))
        .await
    {
        Err(error) if error.is_forbidden() || error.pve_said("no such user") => Vec::new(),
        tokens => tokens?,
    };
    let mut losses = Vec::new();
    for token in sorted_field(&tokens, "tokenid") {
        losses.push(loss(format!("token {id}!{token}")));
    }
    let login = if id.ends_with("@pve") {
        "any password and second factors"
    } else {
        "any second factors"
    };
    losses.push(loss(format!("user {id}: {login}")));
    Ok(losses)
}

/// From PVE 9, removing a resource takes it out of every rule, and removes each rule that this leaves empty
/// (pve-ha-manager, `delete_service_from_config`).
async fn of_ha_resource(pve: &Pve<'_>, id: &str) -> Result<Vec<Diff>> {
    if pve.version().await? < RULES_VERSION {
        return Ok(Vec::new());
    }
    let mut rules = pve.objects(HA_RULES).await?;
    rules.sort_by_key(|rule| field(rule, HA_RULES.key));
    let mut diffs = Vec::new();
    for rule in rules {
        let name = format!("HA rule {}", field(&rule, HA_RULES.key));
        let members = items(&rule, "resources");
        if members == [id] {
            diffs.push(loss(name));
        } else if members.iter().any(|member| member == id) {
            diffs.push(leaves(format!("{name}: {id}")));
        }
    }
    Ok(diffs)
}

fn of_target(kind: &str, name: &str, target: &Json) -> Vec<Diff> {
    let secret = match kind {
        "gotify" => "token",
        "smtp" if target.get("username").is_some() => "password",
        "webhook" if !field(target, "secret").is_empty() => "secrets",
        _ => return Vec::new(),
    };
    vec![loss(format!("{name}: {secret}"))]
}

async fn of_ip_set(pve: &Pve<'_>, name: &str, set: &ObjectId) -> Result<Vec<Diff>> {
    let entries = match pve.objects(ObjectList::new(&set.path(), "cidr")).await {
        // It has gone since it was listed, as when an unanswered removal lands.
        Err(error) if error.pve_said("no such IPSet") => Vec::new(),
        entries => entries?,
    };
    let addresses = sorted_field(&entries, "cidr");
    Ok(addresses
        .iter()
        .map(|address| loss(format!("{name}: {address}")))
        .collect())
}
