//! A cloud image's way from its URL to a VM's disk.
//!
//! From 8.4, PVE downloads it as `import` content, which a token may import. Before that it can be downloaded only
//! as an ISO named `.img`, and imported only by its path, which takes root on the node. A compressed image
//! goes that way on every version, as PVE unpacks nothing but ISOs.

use pvbook_converge::{
    AtArgument, Change, Diff, Effect, Error, Guest, Observer, Plan, Pve, Report, Result, Step,
    Storage, UNKNOWN,
};
use pvbook_pve::props::Props;
use pvbook_pve::{NodeName, Request, Version, Vmid};
use pvbook_remote::{Script, quote};

use super::{DISK, Via, VmTemplate};
use crate::pve::guest::drive::{Drive, Format, VolumeNames};
use crate::pve::storage::download::under_way;
use crate::pve::storage_content::{Content, StorageContent};

pub(crate) struct Image {
    storage_content: StorageContent,
    name: String,
    /// Its name holds its checksum, and PVE gives a download its name only once that has been checked.
    pub is_there: bool,
    /// The file on the node, for an import over SSH.
    path: Option<String>,
    pub target: Storage,
}

/// A login other than root's has no `sbin` on its path.
fn with_qm(commands: &str) -> Script {
    Script::new(format!("PATH=$PATH:/usr/sbin\n{commands}"))
}

/// `qm set` is no PVE task, so one that a killed run began shows only in the VM's lock file. It prints its progress
/// nowhere, so that it outlives its connection instead of leaving half a disk.
fn import_script(vmid: Vmid, options: &str) -> Script {
    with_qm(&format!(
        "lock=/var/lock/qemu-server/lock-{vmid}.conf\n\
         [ ! -e $lock ] || flock $lock true\n\
         qm config {vmid} | grep -q '^{DISK}:' || qm set {vmid}{options} >/dev/null"
    ))
}

async fn route(task: &VmTemplate, pve: &Pve<'_>) -> Result<Via> {
    if task.download()?.is_compressed() {
        return Ok(Via::Ssh);
    }
    let version = pve.version().await?;
    match (task.import_via, version >= Version::new(8, 4)) {
        (Some(Via::Api), false) => Err(Error::setup(format!(
            "`import_via: api` needs PVE 8.4, and this cluster has {version}"
        ))
        .at("import_via")),
        (via, recent) => Ok(via.unwrap_or(if recent { Via::Api } else { Via::Ssh })),
    }
}

/// Fails unless `qm` can be run on the node, so that this is known before the download.
async fn check_ssh(observer: &Observer, pve: &Pve<'_>, node: &NodeName) -> Result<()> {
    let key = format!("qm on {node}");
    if observer.pinned(&key).is_some() {
        return Ok(());
    }
    let why = "before PVE 8.4, when it is compressed, or with `import_via: ssh`, an image is imported over SSH";
    let output = pve
        .read_on_node(node, &with_qm("qm list >/dev/null"))
        .await
        .map_err(|error| error.context(why))?;
    if !output.success() {
        return Err(Error::setup(format!(
            "{why}, and `qm` fails on {node}: {}",
            output.complaint()
        ))
        .help(format!(
            "if the login is not root, set `ansible_become: true` on the inventory host {node}"
        )));
    }
    observer.pin(&key, || Ok(true.into())).map(drop)
}

impl Image {
    pub(super) async fn observe(
        task: &VmTemplate,
        observer: &Observer,
        pve: &Pve<'_>,
        node: &NodeName,
    ) -> Result<Self> {
        let file = task.download()?.file_name();
        let (stem, ending) = file.rsplit_once('.').unwrap_or((&file, ""));
        let (content, ending) = match (route(task, pve).await?, task.format, ending) {
            (Via::Ssh, ..) => (Content::Iso, "img"),
            (_, Some(Format::Raw), _) | (_, None, "raw") => (Content::Import, "raw"),
            (_, Some(Format::Vmdk), _) | (_, None, "vmdk") => (Content::Import, "vmdk"),
            _ => (Content::Import, "qcow2"),
        };
        let stem = match stem.trim_start_matches('.') {
            "" => "image",
            stem => stem,
        };
        let name = format!("{stem:.100}-{}.{ending}", task.image_id()?);
        let storage_content =
            StorageContent::choose(pve, node, task.image_storage.as_deref(), content)
                .await
                .at("image_storage")?;
        let target = pve
            .storage(node, &task.storage, Some("images"))
            .await
            .at("storage")?;
        let mut path = None;
        if content == Content::Iso {
            check_ssh(observer, pve, node).await?;
            let directory = pve
                .storage_directory(
                    &storage_content.storage,
                    content.word(),
                    content.directory(),
                )
                .await?;
            path = Some(format!("{directory}/{name}"));
        }
        let is_there = storage_content.find(pve, &name).await?.is_some();
        if !is_there {
            task.download()?
                .check_version(pve, &storage_content)
                .await?;
            if let Some(wait) = under_way(pve, &storage_content, &name).await? {
                return Err(wait.into());
            }
        }
        Ok(Self {
            storage_content,
            name,
            is_there,
            path,
            target,
        })
    }

    pub(super) fn download(self, task: &VmTemplate) -> Result<Plan> {
        let download = task.download()?;
        let diff = Diff::value(
            self.storage_content.title(&self.name),
            None,
            Some(format!("from {}", download.shown())),
        );
        Ok(Change::new(Report::new())
            .step(download.step("download", &self.storage_content, &self.name, None))
            .diff(diff)
            .into())
    }

    /// Every send allocates another disk, so both routes are fenced by the config's digest.
    pub(super) fn import(self, guest: &Guest, mut names: VolumeNames) -> Result<Plan> {
        let Self {
            storage_content,
            name,
            path,
            target,
            ..
        } = self;
        let volid = storage_content.volid(&name);
        let disk = format!(
            "{}:0,import-from={},discard=on",
            target.id,
            path.as_ref().unwrap_or(&volid)
        );
        let boot = format!("order={DISK}");
        let mut after = guest.clone();
        let mut drive = Drive::new(DISK, Props::parse(DISK, &disk)?);
        drive.props.set("size", UNKNOWN)?;
        let drive = names.allocate(drive, &target.id)?;
        after.set(DISK, Some(drive.props.to_string()));
        after.config.insert("boot".into(), boot.clone());
        let effect = Effect::update_guest(after);

        let mut settings = vec![(DISK, &disk), ("boot", &boot)];
        if let Some(digest) = &guest.digest {
            settings.push(("digest", digest));
        }
        let label = format!("import {name} into {guest}");
        let step = if path.is_some() {
            let mut options = String::new();
            for (key, value) in settings {
                options += &format!(" --{key} {}", quote(value));
            }
            Step::node_script(
                label,
                &guest.node,
                import_script(guest.vmid, &options),
                effect,
            )
        } else {
            let mut request = Request::post(guest.path("/config"));
            for (key, value) in settings {
                request = request.param(key, value);
            }
            Step::api(label, request, effect)
                .requires(guest.acl(), "VM.Config.Disk")
                .requires(target.acl(), "Datastore.AllocateSpace")
        };
        let step = step.on_guest(guest).heavy(&guest.node).loads(&target);
        let diff = Diff::value(
            DISK,
            None,
            Some(format!("{volid}, imported to {}", target.id)),
        );
        Ok(Change::new(Report::about(guest.subject()))
            .step(step)
            .diff(diff)
            .into())
    }
}
