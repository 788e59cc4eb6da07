//! Storages, the files on them, and templates that are built from images.

use serde_json::{Value, json};

use super::{Generator, absent_perhaps_by_force, guests};
use crate::plans::draft::{Call, Draft, Kind};
use crate::plans::trial::{Reach, STORAGES};

pub const GENERATORS: &[Generator] = &[
    Generator::new("pve_storage", pve_storage),
    Generator::new("storage_file", storage_file),
    Generator::new("snippet_upload", upload_or_remove_snippet),
    Generator::new("vm_template", vm_template).since("8.4"),
    Generator::new("storage_info", storage_info),
];

/// Two editions of any file: the content, and its checksum.
const EDITIONS: [(&str, &str); 2] = [
    (
        "test",
        "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
    ),
    (
        "test2",
        "sha256:60303ae22b998861bce3b28f33eec1be758a213c86c93c076dbe9f558c11c752",
    ),
];

fn url_of_edition(content: &str) -> String {
    format!("https://images.example.com/{content}")
}

/// For the cluster file. What the simulator serves at any other address passes any checksum, which a node that hashes
/// the stored file would contradict.
pub fn downloads() -> Value {
    let entry = |(content, _)| (url_of_edition(content), json!({ "content": content }));
    Value::Object(EDITIONS.into_iter().map(entry).collect())
}

pub fn for_disks(draft: &Draft) -> &'static str {
    let defined = draft.mention(Kind::Storage);
    defined.unwrap_or_else(|| draft.pick(&["ceph", "ceph", "local-lvm", "local-lvm", "tank"]))
}

pub fn for_backups(draft: &Draft) -> &'static str {
    let defined = draft.mention(Kind::Storage).filter(|name| *name == "nas");
    defined.unwrap_or_else(|| draft.pick(&["local", "cephfs"]))
}

/// `nas` is shared and holds files too. `scratch` is a directory on each node, for disks alone.
pub fn definition(draft: &Draft, name: &str) -> Value {
    let mut args = if name == "nas" {
        let content = draft.pick(&[
            "images,rootdir,backup",
            "images,rootdir,backup,iso",
            "backup",
        ]);
        json!({"type": "nfs", "server": "192.0.2.50", "export": "/srv", "content": content.split(',').collect::<Value>()})
    } else {
        let path = match draft.reach {
            Reach::Embedded => "/srv/scratch".to_owned(),
            Reach::Served => format!("{{{{ playbook_dir }}}}/{STORAGES}/scratch"),
        };
        json!({"type": "dir", "path": path, "content": ["images", "rootdir"]})
    };
    args["name"] = name.into();
    args["nodes"] = draft
        .maybe(25, &[json!(["pve1"]), json!(["pve1", "pve2"]), json!([])])
        .into();
    args["enabled"] = draft.maybe(15, &[true, false]).into();
    args
}

fn pve_storage(draft: &Draft) -> Call {
    if draft.chance(15) {
        let all = json!({"nodes": draft.pick(&[json!(["pve2"]), json!([])]), "enabled": draft.flag(), "content": ["images"]});
        let mut args = guests::some_of(draft, 50, all);
        args["name"] = draft.pick(&["tank", "local-lvm"]).into();
        return args.into();
    }
    let name = draft.name(Kind::Storage);
    if draft.removes(Kind::Storage, name) {
        return absent_perhaps_by_force(draft, name);
    }
    definition(draft, name).into()
}

/// The storage, content type and name in a volume id.
pub fn parts(volid: &str) -> (&str, &str, &str) {
    let (storage, path) = volid.split_once(':').unwrap();
    let (content, name) = path.split_once('/').unwrap();
    (storage, content, name)
}

pub fn any_file(draft: &Draft) -> (Kind, &'static str) {
    let kind = match draft.pick(&[Kind::Iso, Kind::Archive, Kind::Image]) {
        Kind::Image if !draft.since("8.4") => Kind::Iso,
        kind => kind,
    };
    (kind, draft.name(kind))
}

fn place_of_file(draft: &Draft, volid: &str) -> Value {
    let (storage, _, name) = parts(volid);
    if draft.chance(60) {
        json!({"storage": storage, "filename": name, "all_nodes": true})
    } else {
        json!({"storage": storage, "filename": name, "node": draft.node()})
    }
}

pub fn file(draft: &Draft, volid: &str) -> Value {
    let (_, content, name) = parts(volid);
    let mut args = place_of_file(draft, volid);
    if content != "import" && draft.chance(40) {
        args["src"] = name.into();
    } else if let Some((content, checksum)) = draft.maybe(30, &EDITIONS) {
        args["url"] = url_of_edition(content).into();
        args["checksum"] = checksum.into();
    } else {
        args["url"] = format!("https://images.example.com/{name}").into();
    }
    args["force"] = draft.maybe(20, &[true, false]).into();
    args
}

fn storage_file(draft: &Draft) -> Call {
    let (kind, volid) = any_file(draft);
    if !draft.removes(kind, volid) {
        return file(draft, volid).into();
    }
    let mut args = place_of_file(draft, volid);
    args["state"] = "absent".into();
    args["force"] = draft.maybe(30, &[true]).into();
    args.into()
}

pub fn snippet(draft: &Draft, volid: &str) -> Value {
    let (storage, _, name) = parts(volid);
    json!({
        "storage": storage, "filename": name,
        "content": format!("#cloud-config\n# {}\n", draft.pick(&[1, 2])),
        "node": draft.node(), "all_nodes": draft.chance(75),
    })
}

pub fn snippet_upload(draft: &Draft) -> Value {
    let volid = draft.name(Kind::Snippet);
    draft.set(Kind::Snippet, volid, true);
    snippet(draft, volid)
}

fn upload_or_remove_snippet(draft: &Draft) -> Call {
    let volid = draft.name(Kind::Snippet);
    let mut args = snippet(draft, volid);
    if draft.removes(Kind::Snippet, volid) {
        args["content"] = Value::Null;
        args["state"] = "absent".into();
        args["force"] = draft.maybe(20, &[true]).into();
    }
    args.into()
}

/// Only through the API: the other way runs `qm` on a node, which the simulator cannot.
pub fn template(draft: &Draft, name: &str) -> Value {
    let mut args = json!({
        "name": name,
        "url": format!("https://images.example.com/{name}.qcow2"),
        "checksum": EDITIONS[0].1,
        "import_via": "api",
        "storage": if name == "gold" { "ceph" } else { for_disks(draft) },
        "disk_size": (name == "gold").then_some("5G"),
        "efi": draft.maybe(10, &[true]),
        "cores": draft.maybe(40, &[1, 2]),
        "pool": draft.mention(Kind::Pool),
    });
    if draft.chance(70) {
        args["nodes"] = json!([draft.node()]);
        args["vmid"] = (name == "gold").then_some(9100).into();
    }
    args
}

fn vm_template(draft: &Draft) -> Call {
    let name = draft.name(Kind::Template);
    if draft.has(Kind::Template, name) && draft.flag() {
        draft.add(
            "vm_destroy",
            draft.on_localhost(json!({"name": name, "allow_template": true})),
        );
    }
    draft.set(Kind::Template, name, true);
    template(draft, name).into()
}

fn storage_info(draft: &Draft) -> Call {
    let name = draft
        .mention(Kind::Storage)
        .or(draft.maybe(80, &["local", "ceph", "cephfs"]));
    json!({"name": name, "node": draft.chance(70).then(|| draft.node()), "volumes": draft.flag()})
        .into()
}
