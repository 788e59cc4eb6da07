//! `snippet_upload`

use pvbook_cluster::sha256;
use pvbook_cluster::volume::{Snippet, scope_of};
use pvbook_converge::{
    AtArgument, Change, Copies, Diff, Effect, Error, ErrorKind, Found, Guest, GuestKind, Json,
    KnownArgs, Map, Module, NodeFile, Observer, Plan, Pve, Report, Result, Scope, Spec, Step,
    Storage,
};
use pvbook_pve::NodeName;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pve::guest::cloud_init::content;

use crate::pve::guest::common::{AUTO, Description, GuestSelector, Marker, Search};

pub(super) static SPEC: Spec = Spec::pve::<SnippetUpload>("snippet_upload")
    .may_change(may_change)
    .returns(&[
        (
            "volid",
            "The snippet's id for `cicustom`, such as `local:snippets/vendor.yml`.",
        ),
        ("node", "The node that it was written on."),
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
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SnippetUpload {
    #[serde(flatten)]
    guest: GuestSelector,
    /// A storage with the `snippets` content type.
    storage: String,
    /// The file's name, with no directory.
    filename: String,
    /// The content itself.
    content: Option<String>,
    /// A file on the control machine, looked for in `files/` too.
    src: Option<String>,
    /// A Jinja template on the control machine, looked for in `templates/` too.
    template: Option<String>,
    /// `true` fails unless every online node with the storage can be written to. `false`, the default when the task
    /// gives `node`, writes only where the host's VM is, or on `node` until it is there. Otherwise a node that the VM
    /// is not on and that cannot be reached is left out, with a warning, unless the VM is under HA.
    all_nodes: Option<bool>,
}

pub(crate) struct Observed {
    content: Vec<u8>,
    /// The content came from Vault, so no diff shows it.
    secret: bool,
    warnings: Vec<String>,
    copies: Vec<Copy>,
}

struct Copy {
    storage: Storage,
    path: String,
    file: Option<NodeFile>,
    /// The storage decides the mode, whatever is asked for.
    fixed_mode: bool,
}

impl Copy {
    fn has(&self, checksum: &str) -> bool {
        self.file
            .as_ref()
            .is_some_and(|file| file.sha256 == checksum)
    }

    /// The file's mode and the one that it should have, if they differ.
    fn wrong_mode(&self, content: &[u8]) -> Option<(u32, u32)> {
        let mode = self.file.as_ref()?.mode;
        let wanted = NodeFile::private_mode(Some(mode), content);
        if mode == wanted {
            None
        } else {
            Some((mode, wanted))
        }
    }

    fn title(&self, volid: &str) -> String {
        if self.storage.shared {
            volid.to_owned()
        } else {
            format!("{volid} on {}", self.storage.node)
        }
    }
}

fn label(title: &str) -> String {
    format!("write {title}")
}

impl SnippetUpload {
    fn content(&self, observer: &Observer) -> Result<(Vec<u8>, bool)> {
        if let Some(name) = &self.src {
            let path = observer.find_file("files", name).at("src")?;
            return Ok((
                observer.file_contents(&path)?,
                observer.decrypted(&path)?.is_some(),
            ));
        }
        let Some(name) = &self.template else {
            return Ok((self.content.clone().unwrap_or_default().into_bytes(), false));
        };
        let path = observer.find_file("templates", name).at("template")?;
        // Rendered once: a template with the time or a random value in it would never converge.
        let text = observer.pin("rendered", || {
            observer.render_template(&path, &Map::new()).map(Json::from)
        })?;
        Ok((
            text.as_str().unwrap_or_default().into(),
            observer.decrypted(&path)?.is_some(),
        ))
    }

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

    /// Refuses a file to which another host of the task gives other content.
    fn check_hosts_agree(&self, pve: &Pve<'_>, storage: &Storage, content: &[u8]) -> Result<()> {
        let Some(other) = pve.disagreement(&self.key(storage), &sha256(content)) else {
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
        if sources.iter().filter(|source| source.is_some()).count() != 1 {
            return Err(Error::invalid(
                "snippet_upload takes exactly one of `content`, `src` and `template`",
            )
            .at(self.source_argument()));
        }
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
        let (content, secret) = self.content(observer)?;
        let content = content::clean(content);
        let warning = content::check(observer, &format!("snippet {}", self.filename), &content)
            .at(self.source_argument())?;
        let search = self.guest.search(observer, GuestKind::Vm).await?;
        let pve = &search.pve;
        let mut vm = None;
        let mut own = None;
        if self.all_nodes != Some(true) {
            vm = Self::vm(&search).await?;
            own = self.node(&search, vm.as_ref()).await?;
        }
        let storages = self.storages(pve, own.as_ref()).await.at("storage")?;
        let mut warnings: Vec<_> = warning
            .into_iter()
            .chain(storages.warnings(&self.filename))
            .collect();
        let mut copies = Vec::new();
        for storage in storages.found {
            self.check_hosts_agree(pve, &storage, &content)?;
            let path = pve
                .snippet_path(&storage, &self.filename)
                .await
                .at("storage")?;
            let head = if observer.wants_diff() {
                content::LARGEST
            } else {
                0
            };
            let is_optional = own.as_ref().is_some_and(|own| *own != storage.node);
            let snippet = Snippet {
                storage: &storage,
                filename: &self.filename,
                head,
                is_optional,
            };
            let file = match pve.read(snippet).await {
                Ok(file) => file,
                Err(error) if !is_optional || error.kind() == ErrorKind::Interrupted => {
                    return Err(error);
                }
                Err(error) => {
                    if let Some(vm) = &vm
                        && pve.power(vm).await?.ha_managed
                    {
                        return Err(
                            error.context(format_args!("HA may start {vm} on {}", storage.node))
                        );
                    }
                    warnings.push(format!(
                        "{} is left out for {}, so a VM that moves there will miss it: {}",
                        storage.node,
                        self.filename,
                        error.message()
                    ));
                    continue;
                }
            };
            let mut copy = Copy {
                fixed_mode: storage.kind == "cifs",
                storage,
                path,
                file,
            };
            let title = copy.title(&self.volid());
            copy.fixed_mode |= observer.done(&label(&title)).is_some();
            if copy.fixed_mode
                && let Some((mode, _)) = copy.wrong_mode(&content)
            {
                warnings.push(format!(
                    "{title} has mode {mode:04o}, which its file system does not let pvbook change"
                ));
            }
            copies.push(copy);
        }
        Ok(Observed {
            content,
            secret: secret || !observer.wants_diff(),
            warnings,
            copies,
        })
    }

    fn plan(
        &self,
        Observed {
            content,
            secret,
            warnings,
            copies,
        }: Observed,
    ) -> Result<Plan> {
        let checksum = sha256(&content);
        let volid = self.volid();
        let report = Report::new()
            .with("volid", volid.as_str())
            .with(
                "node",
                copies.first().map(|copy| copy.storage.node.to_string()),
            )
            .with("path", copies.first().map(|copy| copy.path.as_str()))
            .with("checksum", checksum.as_str())
            .warn_all(warnings);
        let is_due = |copy: &Copy| {
            !copy.has(&checksum) || (!copy.fixed_mode && copy.wrong_mode(&content).is_some())
        };
        let Some(copy) = copies.into_iter().find(is_due) else {
            return Ok(report.into());
        };
        let what = copy.title(&volid);
        let mut mode_diff = None;
        if !copy.fixed_mode
            && let Some((old, new)) = copy.wrong_mode(&content)
        {
            mode_diff = Some(Diff::value(
                format!("mode of {what}"),
                Some(format!("{old:04o}")),
                Some(format!("{new:04o}")),
            ));
        }
        let same_content = copy.has(&checksum);
        let Copy {
            storage,
            path,
            file,
            ..
        } = copy;
        let mode = NodeFile::private_mode(file.as_ref().map(|file| file.mode), &content);
        let text = String::from_utf8_lossy(&content).into_owned();
        let diff = if secret || std::str::from_utf8(&content).is_err() {
            let short = |sum: &str| format!("sha256 {sum:.12}");
            Diff::value(
                &what,
                file.map(|file| short(&file.sha256)),
                Some(short(&checksum)),
            )
        } else {
            Diff::text(
                &what,
                file.map(|file| String::from_utf8_lossy(&file.head).into_owned()),
                Some(text),
            )
        };
        let effect = Effect::write_snippet(&storage, &self.filename, &content, mode);
        let step = Step::node_file(label(&what), &storage.node, path, content, effect)
            .exclusive(self.key(&storage));
        let mut change = Change::new(report).step(step);
        if !same_content {
            change = change.diff(diff);
        }
        Ok(change.diffs(mode_diff).into())
    }
}
