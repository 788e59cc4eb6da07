//! `snippet_upload`

mod absent;
mod upload;

use pvbook_cluster::sha256;
use pvbook_cluster::volume::scope_of;
use pvbook_converge::{
    AtArgument, Copies, Error, Found, Guest, KnownArgs, Module, Observer, Plan, Pve, Result, Scope,
    Spec, Storage,
};
use pvbook_pve::NodeName;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{Presence, refuse_arguments};
use crate::pve::guest::common::{AUTO, Description, GuestSelector, Marker, Search};
use upload::Upload;

pub(super) static SPEC: Spec = Spec::pve::<SnippetUpload>("snippet_upload")
    .may_change(may_change)
    .returns(&[
        (
            "volid",
            "The snippet's id for `cicustom`, such as `local:snippets/vendor.yml`.",
        ),
        ("node", "The node that it was written on. Like the next two, it is left out with `state: absent`."),
        ("path", "The file on that node."),
        ("checksum", "The SHA-256 of its content."),
    ])
    .example(
        r#"
- snippet_upload:
    storage: local
    filename: vendor.yml
    content: |
      #cloud-config
      packages: [qemu-guest-agent]
  register: vendor
- vm_config:
    cicustom: { vendor: "{{ vendor.volid }}" }
- snippet_upload: { storage: local, filename: old.yml, state: absent }
"#,
    );

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    vec![match (args.text("storage"), args.text("filename")) {
        (Some(storage), Some(name)) => scope_of(&format!("{storage}:snippets/{name}")),
        _ => Scope::files("snippets"),
    }]
}

/// Puts a file in a storage's snippets directory, atomically, if its content differs.
///
/// PVE's API cannot do this, so it goes over SSH: to the inventory host that has the node's name, or else as root to
/// the node's cluster address. Unless the storage is shared, every node gets a copy, so that the VM can start wherever
/// it is moved. Hosts that ask for the same file share one write. Cloud-config is checked to be YAML, and a byte order
/// mark and its CRLF line ends are removed. Only the file's owner may read it, and one that begins with `#!` is
/// executable, as a hookscript must be.
///
/// `state: absent` removes the file from the same nodes, through the API. It refuses while a guest or a template names
/// the file in `cicustom` or `hookscript`, as PVE could then not start that guest.
#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct SnippetUpload {
    #[serde(flatten)]
    pub guest: GuestSelector,
    /// A storage with the `snippets` content type.
    pub storage: String,
    /// The file's name, with no directory.
    pub filename: String,
    /// The content itself.
    pub content: Option<String>,
    /// A file on the control machine, looked for in `files/` too.
    pub src: Option<String>,
    /// A Jinja template on the control machine, looked for in `templates/` too.
    pub template: Option<String>,
    /// `true` fails unless every online node with the storage can be written to. `false`, the default when the task
    /// gives `node`, writes only where the host's VM is, or on `node` until it is there. Otherwise a node that the VM
    /// is not on and that cannot be reached is left out, with a warning, unless the VM is under HA.
    pub all_nodes: Option<bool>,
    /// Whether the file should be there.
    #[serde(default)]
    pub state: Presence,
    /// With `state: absent`: remove it although a guest uses it, or although not every guest can be seen.
    #[serde(default)]
    pub force: bool,
}

pub(crate) enum Observed {
    Upload(Upload),
    /// The plan for `state: absent`.
    Removal(Box<Plan>),
}

impl SnippetUpload {
    /// The argument that gives the content.
    fn source_argument(&self) -> &'static str {
        if self.src.is_some() {
            "src"
        } else if self.template.is_some() {
            "template"
        } else {
            "content"
        }
    }

    /// Names the physical file.
    fn key(&self, storage: &Storage) -> String {
        format!("snippet {} in {}", self.filename, storage.place())
    }

    /// Refuses a file to which another host of the task gives other content. `None` is for no file at all.
    fn check_hosts_agree(
        &self,
        pve: &Pve<'_>,
        storage: &Storage,
        content: Option<&[u8]>,
    ) -> Result<()> {
        let checksum = content.map(sha256).unwrap_or_default();
        let Some(other) = pve.disagreement(&self.key(storage), &checksum) else {
            return Ok(());
        };
        let problem = format!(
            "{other} wants other content in {} on {}",
            self.filename,
            storage.place()
        );
        let help = "a snippet that differs by host needs a name that does: \
                    `filename: \"{{ inventory_hostname }}.yml\"`";
        Err(Error::invalid(problem).help(help).at("filename"))
    }

    fn volid(&self) -> String {
        format!("{}:snippets/{}", self.storage, self.filename)
    }

    /// Whether the nodes other than the VM's own get a copy.
    fn spreads(&self) -> bool {
        self.all_nodes
            .unwrap_or(self.guest.node.as_deref().is_none_or(|node| node == AUTO))
    }

    /// The host's VM, if it is there.
    async fn vm(search: &Search<'_>) -> Result<Option<Guest>> {
        let Search { pve, selector, .. } = search;
        if pve.whereabouts(selector).await?.is_some()
            && let Found::Guest(guest) = pve.find(selector).await?
            && selector
                .name
                .as_deref()
                .is_none_or(|name| name == guest.name())
            && !crate::pve::guest::common::is_being_created(&guest)
        {
            return Ok(Some(*guest));
        }
        Ok(None)
    }

    /// Where the host's VM is, or is going to be. `None` if that could be any node.
    async fn node(&self, search: &Search<'_>, vm: Option<&Guest>) -> Result<Option<NodeName>> {
        let Search {
            pve,
            selector,
            observer,
            ..
        } = search;
        if let Some(guest) = vm {
            return match Description::of(guest)?.field(Marker::PLACE) {
                Some(place) => Ok(Some(pve.node(place).await?.name)),
                None => Ok(Some(guest.node.clone())),
            };
        }
        match selector.node.as_deref() {
            Some(AUTO) => return Ok(None),
            Some(node) => return Ok(Some(pve.node(node).await.at("node")?.name)),
            None => {}
        }
        let nodes = pve.nodes().await?;
        if let Some(node) = nodes
            .iter()
            .find(|node| nodes.len() == 1 || Some(node.name.as_str()) == observer.host())
        {
            return Ok(Some(node.name.clone()));
        }
        let copies = pve
            .storage_copies(&self.storage, "snippets")
            .await
            .at("storage")?;
        match copies.found.into_iter().next() {
            Some(storage) if storage.shared => Ok(Some(storage.node)),
            _ if self.spreads() => Ok(None),
            _ => Err(Error::setup(format!(
                "storage `{}` is not shared, and the task does not say on which node to write",
                self.storage
            ))
            .help("give `node`, set the host's `pve_node`, or leave `all_nodes: false` out")
            .at("storage")),
        }
    }

    /// The host's VM and its node, as far as they are known and matter.
    async fn vm_and_node(&self, search: &Search<'_>) -> Result<(Option<Guest>, Option<NodeName>)> {
        if self.all_nodes == Some(true) {
            return Ok((None, None));
        }
        let vm = Self::vm(search).await?;
        let node = self.node(search, vm.as_ref()).await?;
        Ok((vm, node))
    }

    /// The storage's copies that get the file, beginning with that of the VM's `own` node.
    async fn storages(&self, pve: &Pve<'_>, own: Option<&NodeName>) -> Result<Copies> {
        let Some(node) = own else {
            return pve.storage_copies(&self.storage, "snippets").await;
        };
        let storage = pve.storage(node, &self.storage, Some("snippets")).await?;
        if storage.shared || !self.spreads() {
            return Ok(storage.into());
        }
        let mut copies = pve.storage_copies(&self.storage, "snippets").await?;
        copies.found.sort_by_key(|storage| storage.node != *node);
        Ok(copies)
    }
}

impl Module for SnippetUpload {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let sources = [&self.content, &self.src, &self.template];
        let given = sources.iter().filter(|source| source.is_some()).count();
        let is_wanted = self.state.wanted();
        refuse_arguments([
            (
                is_wanted && given != 1,
                self.source_argument(),
                "snippet_upload takes exactly one of `content`, `src` and `template`",
            ),
            (
                !is_wanted && given != 0,
                self.source_argument(),
                "`state: absent` goes by `filename` alone",
            ),
            (
                is_wanted && self.force,
                "force",
                "`force` goes with `state: absent`",
            ),
        ])?;
        let name = &self.filename;
        // PVE lists no dot-file, and `cicustom` cannot hold a comma, an equals sign or an outer space.
        if name.is_empty()
            || name.starts_with('.')
            || name.trim() != name
            || name.contains(|c: char| c.is_control() || "/,=".contains(c))
        {
            return Err(
                Error::invalid(format!("{name:?} cannot be a snippet's `filename`"))
                    .help("give a plain file name: no directory, comma, equals sign or leading dot")
                    .at("filename"),
            );
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        Ok(match self.state {
            Presence::Present => Observed::Upload(self.observe_upload(observer).await?),
            Presence::Absent => Observed::Removal(Box::new(absent::plan(self, observer).await?)),
        })
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        match observed {
            Observed::Upload(upload) => self.plan_upload(upload),
            Observed::Removal(plan) => Ok(*plan),
        }
    }
}
