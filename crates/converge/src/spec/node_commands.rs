//! What a task on a host may change in PVE without the API, told from the tools and paths that it names.

use pvbook_cluster::raw;
use pvbook_pve::{Request, Vmid};

use crate::{Json, Map, Scope};

/// The subcommands of PVE's tools that change nothing.
const READS: &[&str] = &[
    "available",
    "config",
    "df",
    "get",
    "list",
    "listsnapshot",
    "ls",
    "path",
    "pending",
    "showcmd",
    "status",
];
/// Where the default storages keep their files.
const STORAGE_FOLDERS: &[&str] = &["/var/lib/vz", "/mnt/pve"];
/// Files and folders in `/etc/pve`, each with the API paths that show it.
const CLUSTER_FILES: &[(&str, &[&str])] = &[
    ("storage.cfg", &["/storage"]),
    ("user.cfg", &["/access", "/pools"]),
    ("datacenter.cfg", &["/cluster/options"]),
    ("jobs.cfg", &["/cluster/backup"]),
    ("firewall", &["/cluster/firewall"]),
    ("ha", &["/cluster/ha"]),
    ("sdn", &["/cluster/sdn"]),
];

pub(super) fn changed_by(args: &Map) -> Vec<Scope> {
    let mut text = String::new();
    for value in args.values() {
        append_text(value, &mut text);
    }
    let mut scopes = Vec::new();
    for command in text.replace("\\\n", " ").split(['\n', ';', '|', '&']) {
        let words: Vec<&str> = command
            .split(|c: char| c.is_whitespace() || "\"'`()=<>".contains(c))
            .filter(|word| !word.is_empty())
            .collect();
        let mut rest = words.as_slice();
        while let [word, after @ ..] = rest {
            scopes.extend(changed_at_path(word));
            let program = word.rsplit('/').next().unwrap_or(word);
            scopes.extend(changed_by_tool(program, after));
            rest = after;
        }
    }
    scopes
}

fn append_text(value: &Json, text: &mut String) {
    match value {
        Json::String(own) => text.push_str(own),
        Json::Array(items) => items.iter().for_each(|item| append_text(item, text)),
        Json::Object(map) => map.values().for_each(|item| append_text(item, text)),
        other => text.push_str(&other.to_string()),
    }
    text.push(' ');
}

fn changed_at_path(path: &str) -> Vec<Scope> {
    if STORAGE_FOLDERS
        .iter()
        .any(|folder| path.starts_with(folder))
    {
        return vec![Scope::all_files()];
    }
    let Some(inside) = path.strip_prefix("/etc/pve/") else {
        return Vec::new();
    };
    let mut scopes = Vec::new();
    for segment in inside.split('/') {
        let stem = segment.split('.').next().unwrap_or(segment);
        if let Ok(vmid) = stem.parse::<Vmid>() {
            scopes.extend(Scope::whole_guest(vmid));
        }
        if let Some((_, api_paths)) = CLUSTER_FILES.iter().find(|(name, _)| *name == segment) {
            scopes.extend(api_paths.iter().copied().map(Scope::objects));
        }
    }
    scopes
}

fn changed_by_tool(program: &str, words: &[&str]) -> Vec<Scope> {
    let is_read = |position: usize| words.get(position).is_some_and(|word| READS.contains(word));
    if words.is_empty() || is_read(0) {
        return Vec::new();
    }
    match (program, words) {
        // The first id is the source, which stays as it is.
        ("qm" | "pct", ["clone", _, rest @ ..]) => guest_named_by(rest),
        ("qm" | "pct", ["destroy", id, ..]) => {
            raw::changed_by(&Request::delete(format!("/nodes/localhost/qemu/{id}")))
        }
        ("qm" | "pct" | "qmrestore", _) => guest_named_by(words),
        ("vzdump", _) => vec![Scope::files("backup")],
        ("pveam", _) => vec![Scope::files("vztmpl")],
        ("pvesm", ["remove", ..]) => raw::changed_by(&Request::delete("/storage")),
        ("pvesm", ["add" | "set", ..]) => vec![Scope::objects("/storage")],
        ("pvesm", _) => vec![Scope::all_files(), Scope::disks(None)],
        ("pveum", _) if !is_read(1) => {
            vec![
                Scope::objects("/access"),
                Scope::objects("/pools"),
                Scope::membership(None),
            ]
        }
        ("ha-manager", _) => vec![Scope::objects("/cluster/ha"), Scope::power(None)],
        ("pvesh", [verb, path, rest @ ..]) if path.starts_with('/') => {
            let mut request = if *verb == "delete" {
                Request::delete(*path)
            } else {
                Request::post(*path)
            };
            for (option, value) in options(rest) {
                request = request.param(option, value);
            }
            raw::changed_by(&request)
        }
        ("pvesh", _) => vec![Scope::everything()],
        _ => Vec::new(),
    }
}

/// The guest of a `qm` or `pct` command. Its id is the first number before any option, and if a variable stands
/// there it may be any guest.
fn guest_named_by(words: &[&str]) -> Vec<Scope> {
    let mut operands = words.iter().take_while(|word| !word.starts_with('-'));
    let vmid: Option<Vmid> = operands.find_map(|word| word.parse().ok());
    let mut scopes = Scope::whole_guest(vmid);
    for (option, value) in options(words) {
        match option {
            "name" | "hostname" => scopes.push(Scope::guest_name(Some(value))),
            "target-vmid" => scopes.extend(Scope::whole_guest(value.parse().ok())),
            _ => {}
        }
    }
    scopes
}

/// Each `--option value`. PVE's tools take one dash as well as two.
fn options<'a>(words: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    let mut options = Vec::new();
    for pair in words.windows(2) {
        if let [option, value] = pair
            && option.starts_with('-')
        {
            options.push((option.trim_start_matches('-'), *value));
        }
    }
    options
}
