//! `proxmox_template`

use pvbook_cluster::volume::Volume;
use pvbook_converge::{
    AtArgument, Change, Diff, Error, KnownArgs, Module, Observer, Plan, Report, Result, Scope, Spec,
};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;

use super::unused::warn_not_applied;
use super::{Adapter, Api, COLLECTIONS};
use crate::arguments::{Presence, refuse_arguments};
use crate::pve::storage::download::under_way;
use crate::pve::storage::file::StorageFile;
use crate::pve::storage_content::{Content, StorageContent, size_text};

pub(super) static SPEC: Spec = Spec::pve::<Template>("proxmox_template")
    .collections(COLLECTIONS)
    .may_change(may_change)
    .returns(&[("volid", "The file's id."), super::MSG])
    .example(
        "
- community.proxmox.proxmox_template: { node: pve1, template: debian-12-standard_12.7-1_amd64.tar.zst }
- community.proxmox.proxmox_template: { node: pve1, content_type: iso, src: installer.iso }
",
    );

const DEFAULT_STORAGE: &str = "local";

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let storage = match args.given("storage") {
        Some(_) => args.text("storage"),
        None => Some(DEFAULT_STORAGE.to_owned()),
    };
    let mut scopes = Vec::new();
    for content in Content::ALL {
        let files = Scope::files(content.word());
        scopes.push(match &storage {
            Some(storage) => files.child(storage),
            None => files,
        });
    }
    scopes
}

/// community.proxmox's module that uploads, downloads or removes a container template, an ISO or a disk image.
#[derive(Deserialize, JsonSchema)]
struct Template {
    #[serde(flatten)]
    api: Api,
    /// The node whose storage is meant.
    node: String,
    /// The storage; `local` by default.
    storage: Option<String>,
    /// What kind of file it is; `vztmpl` by default.
    content_type: Option<Content>,
    /// A file on the control machine, which keeps its name.
    src: Option<String>,
    /// An address for the node to fetch.
    url: Option<String>,
    /// The file's name. Without `src` and `url`, one of the appliances that `pveam available` lists.
    template: Option<String>,
    /// What PVE checks the file against, in hexadecimal.
    checksum: Option<String>,
    /// `md5`, `sha1`, `sha224`, `sha256`, `sha384` or `sha512`.
    checksum_algorithm: Option<String>,
    /// Fetch it on every run, also if it is there. With `state: absent`, remove it even though a guest uses it.
    #[serde(default)]
    force: bool,
    /// Whether the file is to exist.
    #[serde(default)]
    state: Presence,
    /// The least that the task waits for PVE, in seconds, if `pve_task_timeout` is shorter.
    timeout: Option<u32>,
}

impl Template {
    fn storage(&self) -> &str {
        self.storage.as_deref().unwrap_or(DEFAULT_STORAGE)
    }

    fn content(&self) -> Content {
        self.content_type.unwrap_or(Content::Vztmpl)
    }

    fn is_appliance(&self) -> bool {
        self.state == Presence::Present && self.src.is_none() && self.url.is_none()
    }

    async fn download_appliance(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let pve = &adapter.pve;
        let name = self.template.as_deref().unwrap_or_default();
        let node = pve.node(&self.node).await.at("node")?.name;
        let storage_content = StorageContent::open(pve, &node, self.storage(), Content::Vztmpl)
            .await
            .at("storage")?;
        let report = Report::new().with("volid", storage_content.volid(name));
        let file = storage_content.find(pve, name).await?;
        let was_there = adapter.first_value("was there", file.is_some())?;
        let label = storage_content.label("download", name);
        let downloads_again = self.force && was_there && adapter.observer.done(&label).is_none();
        if file.is_some() && !downloads_again {
            return Ok(report.into());
        }
        if let Some(wait) = under_way(pve, &storage_content, name).await? {
            return Err(wait.into());
        }
        let request = Request::post(format!("/nodes/{node}/aplinfo"))
            .param("storage", self.storage())
            .param("template", name);
        let help = format!("on {node}, `pveam update` and then `pveam available` list the names");
        let step = storage_content
            .write("download", name, request, Volume::default())
            .heavy(&node)
            .explain(move |text| text.contains("no such template").then(|| help.clone()));
        let before = file.as_ref().map(size_text);
        let diff = Diff::value(
            storage_content.title(name),
            before,
            Some("from the appliance index".into()),
        );
        Ok(Change::new(report).step(step).diff(diff).into())
    }

    fn native(&self) -> StorageFile {
        let mut file = StorageFile {
            storage: self.storage().to_owned(),
            node: Some(self.node.clone()),
            all_nodes: false,
            src: None,
            url: None,
            filename: self.template.clone(),
            content_type: Some(self.content()),
            checksum: None,
            verify: false,
            validate_certs: None,
            force: Some(self.force),
            state: self.state,
        };
        if self.state == Presence::Absent {
            return file;
        }
        file.src.clone_from(&self.src);
        file.url.clone_from(&self.url);
        if self.src.is_some() {
            // The collection uploads a file under its own name.
            file.filename = None;
        }
        if let (Some(algorithm), Some(digits)) = (&self.checksum_algorithm, &self.checksum) {
            file.checksum = Some(format!("{algorithm}:{digits}"));
        }
        file
    }
}

impl Module for Template {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let unnamed = self.template.is_none();
        refuse_arguments([
            (
                self.src.is_some() && self.url.is_some(),
                "url",
                "give `src` or `url`, not both",
            ),
            (
                self.checksum.is_some() != self.checksum_algorithm.is_some(),
                "checksum",
                "`checksum` and `checksum_algorithm` go together",
            ),
            (
                self.state == Presence::Absent && unnamed,
                "state",
                "`state: absent` needs the file's name as `template`",
            ),
            (
                self.is_appliance() && (unnamed || self.content() != Content::Vztmpl),
                "template",
                "give `src` or `url`, or the name of a container appliance as `template`",
            ),
            (
                self.is_appliance() && self.checksum.is_some(),
                "checksum",
                "an appliance takes no `checksum`: PVE's index has it",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let adapter = Adapter::with_timeout(&self.api, observer, self.timeout)?;
        let uploads = self
            .src
            .as_deref()
            .filter(|_| self.state == Presence::Present);
        if uploads.is_some() && !observer.target()?.is_local() {
            return Err(Error::invalid(format!(
                "`src` would be a file on {}, and pvbook uploads only from this machine",
                observer.target_host()
            ))
            .help("keep the file here and add `delegate_to: localhost`, or give a `url`")
            .at("src"));
        }
        let mut plan = if self.is_appliance() {
            self.download_appliance(&adapter).await?
        } else {
            let plan = observer.plan_for(&self.native()).await;
            plan.map_err(|error| error.renaming_argument("filename", "template"))?
        };
        if let (Some(src), Some(name)) = (uploads, self.template.as_deref())
            && src.rsplit('/').next() != Some(name)
        {
            plan = warn_not_applied(plan, ["template"], "with `src`");
        }
        let volid = plan
            .report()
            .and_then(|report| report.get("volid")?.as_str())
            .unwrap_or_default();
        let words = match self.state {
            Presence::Absent => ["deleted", "is already deleted"],
            Presence::Present if self.is_appliance() => ["downloaded", "already exists"],
            Presence::Present => ["uploaded", "already exists"],
        };
        let [changed, same] = words.map(|what| format!("template with volid={volid} {what}"));
        Ok(adapter.with_msg(plan, changed, same))
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
