//! `vm_template`: download, create, import, grow, convert, and last of all name.
//!
//! Until it is whole, a copy bears a working name. So no clone is ever taken from half a template, and the state of
//! the VM alone says which step is next.

mod build;
mod drift;
mod import;
mod site;

use pvbook_converge::{
    AtArgument, Error, Json, KnownArgs, Module, Observer, Plan, Report, Result, Scope, Spec,
};
use pvbook_pve::{DiskSize, Vmid};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::download::Download;
use crate::pve::guest::common::check_name;
use crate::pve::guest::drive::Format;
use crate::pve::guest::settings::Settings;
use crate::pve::guest::{NAME, NODE, VMID};
use build::Stage;

/// The slot that the image goes to.
const DISK: &str = "scsi0";

pub(super) static SPEC: Spec = Spec::pve::<VmTemplate>("vm_template")
    .may_change(may_change)
    .returns(&[
        VMID,
        NAME,
        NODE,
        (
            "copies",
            "The `vmid` and `node` of each copy; the values above are the first's.",
        ),
    ])
    .example(
        r#"
- vm_template:
    name: debian-13
    url: https://images.example.com/debian-13-genericcloud-amd64.qcow2
    checksum: sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
    storage: local-lvm
    efi: true
    disk_size: 10G
    net0: { bridge: vmbr0 }
"#,
    );

/// The template, and the download that it is built from.
fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let mut scopes = args.guest();
    scopes.extend(["import", "iso"].map(Scope::files));
    scopes
}

/// Builds a template from a cloud image, on each node that needs one, with any of `vm_config`'s settings.
///
/// A shared `storage` gets one template. Otherwise each node gets a copy of the same name, which `vm_clone` prefers
/// there. A new one has 2048 MiB, the image at `scsi0` on `virtio-scsi-single`, a cloud-init drive, the guest agent,
/// a serial port and `net0` on `vmbr0`; the settings change any of that, and are applied on every run. The other
/// arguments say how it is built: a template is never rebuilt, and one that was built otherwise is refused.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct VmTemplate {
    /// The template's name.
    name: String,
    /// Its id, which makes it the only copy. By default each copy gets the lowest free one.
    vmid: Option<Vmid>,
    /// The nodes that need it. By default the host's `pve_node`, or else every node that has `storage`.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["node"]))]
    nodes: Vec<String>,
    /// The image, which the node fetches. One that ends in `.gz`, `.zst`, `.xz`, `.lzo` or `.bz2` is imported over SSH.
    url: String,
    /// The checksum of what `url` serves, as `ALGORITHM:HEX`.
    checksum: String,
    /// Whether the node checks the certificate of `url`. By default it does.
    validate_certs: Option<bool>,
    /// The image's format. By default `raw` or `vmdk` if the URL ends so, and otherwise `qcow2`, as Ubuntu's `.img` is.
    /// It names the download for an import through the API; over SSH, PVE tells the format from the content.
    format: Option<Format>,
    /// The storage for the template's disks.
    storage: String,
    /// The file storage that keeps the download. By default one that takes `import`, or over SSH `iso`.
    image_storage: Option<String>,
    /// How the image becomes a disk. By default `api` from PVE 8.4, and `ssh` before and for a compressed image.
    import_via: Option<Via>,
    /// Grow the disk to this size, if the image is smaller.
    disk_size: Option<DiskSize>,
    /// Boot with OVMF on a `q35` machine, with an EFI disk and without Secure Boot's keys.
    efi: Option<bool>,
    /// A pool for the template to join.
    pool: Option<String>,
    #[serde(flatten)]
    settings: Settings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Via {
    Api,
    Ssh,
}

pub(crate) enum Observed {
    Whole(Report),
    Unfinished(Box<Stage>),
}

impl VmTemplate {
    fn download(&self) -> Result<Download> {
        Download::parse(&self.url, Some(&self.checksum), self.validate_certs)
    }

    /// What the marker keeps of the image, and what sets its file apart from other editions of it.
    fn image_id(&self) -> Result<String> {
        Ok(self
            .download()?
            .checksum
            .map(|sum| format!("{:.16}", sum.digits))
            .unwrap_or_default())
    }
}

impl Module for VmTemplate {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let download = self.download()?;
        let file = download.file_name();
        let archives = [".tar", ".tgz", ".zip", ".7z", ".ova", ".iso"];
        if file.contains(".tar.") || archives.iter().any(|ending| file.ends_with(ending)) {
            return Err(Error::invalid(format!(
                "{file} is not a disk image, and PVE imports nothing else"
            ))
            .help("give the URL of a .qcow2, .img, .raw or .vmdk")
            .at("url"));
        }
        if download.is_compressed() && self.import_via == Some(Via::Api) {
            return Err(
                Error::invalid("PVE cannot import a compressed image through the API")
                    .help("leave `import_via` out, or give the URL of an uncompressed one")
                    .at("import_via"),
            );
        }
        self.settings.refuse_ranges()?;
        if self.vmid.is_some() && self.nodes.len() > 1 {
            return Err(Error::invalid("one `vmid` cannot be on several `nodes`")
                .help("leave it out, or loop over the nodes with an id for each")
                .at("vmid"));
        }
        let disk =
            pvbook_pve::props::Props::parse(DISK, &self.settings.text(DISK).unwrap_or_default())?;
        if ["file", "size", "import-from"]
            .iter()
            .any(|part| disk.get(part).is_some())
        {
            return Err(Error::invalid(format!(
                "`{DISK}` is the image, so it takes only options such as `ssd`"
            ))
            .help("`storage` and `disk_size` say where it goes and how large it is")
            .at(DISK));
        }
        if self.efi == Some(true)
            && self
                .settings
                .text("bios")
                .is_some_and(|bios| bios != "ovmf")
        {
            return Err(Error::invalid("`efi: true` needs `bios: ovmf`").at("efi"));
        }
        check_name(&self.name).at("name")
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let pve = observer.pve()?;
        self.download()?.hide_secrets(observer);
        let (sites, warning) = site::all(self, observer, &pve).await?;
        let mut first = None;
        let mut copies: Vec<Json> = Vec::new();
        for site in sites {
            match build::observe(self, observer, &pve, &site).await? {
                Stage::Whole(guest) => {
                    copies.push(json!({ "vmid": guest.vmid, "node": guest.node }));
                    first.get_or_insert_with(|| Report::about(guest.subject()));
                }
                stage => return Ok(Observed::Unfinished(Box::new(stage))),
            }
        }
        Ok(Observed::Whole(
            first
                .unwrap_or_default()
                .with("copies", copies)
                .warn_all(warning),
        ))
    }

    fn plan(&self, observed: Self::Observed) -> Result<Plan> {
        match observed {
            Observed::Whole(report) => Ok(report.into()),
            Observed::Unfinished(stage) => stage.plan(self),
        }
    }
}
