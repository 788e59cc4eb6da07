//! Writing a snippet to each node that is to have it.

use pvbook_cluster::sha256;
use pvbook_cluster::volume::Snippet;
use pvbook_converge::{
    AtArgument, Change, Diff, Effect, ErrorKind, GuestKind, Json, Map, NodeFile, Observer, Plan,
    Report, Result, Step, Storage,
};

use super::SnippetUpload;
use crate::pve::guest::cloud_init::content;
use crate::pve::storage_content::file_title;

pub(crate) struct Upload {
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
        file_title(&self.storage, volid)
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

    pub(super) async fn observe_upload(&self, observer: &Observer) -> Result<Upload> {
        let (content, secret) = self.content(observer)?;
        let content = content::clean(content);
        let warning = content::check(observer, &format!("snippet {}", self.filename), &content)
            .at(self.source_argument())?;
        let search = self.guest.search(observer, GuestKind::Vm).await?;
        let pve = &search.pve;
        let (vm, own) = self.vm_and_node(&search).await?;
        let storages = self.storages(pve, own.as_ref()).await.at("storage")?;
        let mut warnings: Vec<_> = warning
            .into_iter()
            .chain(storages.warnings(&self.filename))
            .collect();
        let mut copies = Vec::new();
        for storage in storages.found {
            self.check_hosts_agree(pve, &storage, Some(&content))?;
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
        Ok(Upload {
            content,
            secret: secret || !observer.wants_diff(),
            warnings,
            copies,
        })
    }

    pub(super) fn plan_upload(&self, upload: Upload) -> Result<Plan> {
        let Upload {
            content,
            secret,
            warnings,
            copies,
        } = upload;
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
