//! `proxmox_template`

use pvbook_cluster::volume::Volume;
use pvbook_converge::{Change, Diff, Error, Map, Module, Observer, Plan, Report, Result, Spec};
use pvbook_pve::Request;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::adapter::joined;
use super::guest::without_effect;
use super::{Adapter, Api, COLLECTIONS};
use crate::arguments::{Presence, refuse_if};
use crate::pve::storage::download::under_way;
use crate::pve::storage_content::{Content, StorageContent, size_text};

pub(super) static SPEC: Spec = Spec::pve::<Template>("proxmox_template")
    .collections(COLLECTIONS)
    .returns(&[("volid", "The file's id."), super::MSG])
    .example(
        "
- community.proxmox.proxmox_template: { node: pve1, template: debian-12-standard_12.7-1_amd64.tar.zst }
- community.proxmox.proxmox_template: { node: pve1, content_type: iso, src: installer.iso }
",
    );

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
        self.storage.as_deref().unwrap_or("local")
    }

    fn content(&self) -> Content {
        self.content_type.unwrap_or(Content::Vztmpl)
    }

    fn is_appliance(&self) -> bool {
        self.state == Presence::Present && self.src.is_none() && self.url.is_none()
    }

    async fn appliance(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let (pve, name) = (&adapter.pve, self.template.as_deref().unwrap_or_default());
        let node = pve.node(&self.node).await?.name;
        let storage_content =
            StorageContent::open(pve, &node, self.storage(), Content::Vztmpl).await?;
        let report = Report::new().with("volid", storage_content.volid(name));
        let file = storage_content.find(pve, name).await?;
        let was_there = adapter
            .observer
            .pin("was there", || Ok(file.is_some().into()))?
            == true;
        let again = self.force
            && was_there
            && adapter
                .observer
                .done(&storage_content.label("download", name))
                .is_none();
        if file.is_some() && !again {
            return Ok(report.into());
        }
        if let Some(wait) = under_way(pve, &storage_content, name).await? {
            return Ok(wait.into());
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

    async fn file(&self, adapter: &Adapter<'_>) -> Result<Plan> {
        let place = json!({ "node": self.node, "storage": self.storage(), "content_type": self.content().word() });
        let own = match self.state {
            Presence::Absent => {
                json!({ "filename": self.template, "state": "absent", "force": self.force })
            }
            Presence::Present => {
                let checksum = self.checksum_algorithm.as_ref().zip(self.checksum.as_ref());
                json!({
                    "src": self.src,
                    "url": self.url,
                    "filename": self.template.as_ref().filter(|_| self.src.is_none()),
                    "checksum": checksum.map(|(algorithm, sum)| format!("{algorithm}:{sum}")),
                    "force": self.force,
                })
            }
        };
        adapter
            .plan_of(
                "storage_file",
                joined(joined(Map::new(), place), own).into(),
            )
            .await
    }
}

impl Module for Template {
    type Observed = Plan;

    fn check(&self) -> Result<()> {
        let unnamed = self.template.is_none();
        let rules = [
            (
                self.src.is_some() && self.url.is_some(),
                "give `src` or `url`, not both",
            ),
            (
                self.checksum.is_some() != self.checksum_algorithm.is_some(),
                "`checksum` and `checksum_algorithm` go together",
            ),
            (
                self.state == Presence::Absent && unnamed,
                "`state: absent` needs the file's name as `template`",
            ),
            (
                self.is_appliance() && (unnamed || self.content() != Content::Vztmpl),
                "give `src` or `url`, or the name of a container appliance as `template`",
            ),
            (
                self.is_appliance() && self.checksum.is_some(),
                "an appliance takes no `checksum`: PVE's index has it",
            ),
        ];
        refuse_if(rules)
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
            .help("keep the file here and add `delegate_to: localhost`, or give a `url`"));
        }
        let plan = if self.is_appliance() {
            self.appliance(&adapter).await?
        } else {
            self.file(&adapter).await?
        };
        let renamed = uploads
            .zip(self.template.as_deref())
            .filter(|(src, name)| src.rsplit('/').next() != Some(name));
        let plan = without_effect(plan, renamed.map(|_| "template"), "with `src`");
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
