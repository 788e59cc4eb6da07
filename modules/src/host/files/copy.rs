use pvbook_converge::{Error, Json, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::REFUSED;
use super::copy_tree::Tree;
use super::install::{Destination, Payload};
use super::path::base_name;
use super::privacy::Privacy;
use super::{File, Mode, Probe, python_json};
use crate::arguments::yes;

pub(super) const RETURNS: &[(&str, &str)] = &[
    (
        "dest",
        "The file's path, with its `mode`, `owner`, `group`, `uid`, `gid` and `size`.",
    ),
    ("checksum", "The content's SHA-1."),
    ("md5sum", "The MD5 of a file that was written."),
    ("backup_file", "The backup's path."),
];

pub(super) static SPEC: Spec = Spec::host::<Copy>("copy")
    .refuses(REFUSED)
    .example("- copy:\n    src: motd\n    dest: /etc/motd\n    mode: '0644'\n")
    .returns(RETURNS);

/// Copies a file, a directory or given text to the target. Each file is replaced atomically. Without
/// `mode`, a copy of a private file or of a vault is private. For a directory with `remote_src`, `mode` is
/// that directory's, and what it holds keeps its own.
#[derive(Deserialize, JsonSchema)]
struct Copy {
    /// A file or directory, looked for in `files/`. With a final `/`, only a directory's contents.
    src: Option<String>,
    /// The content itself. A list or a map is written as JSON.
    content: Option<Json>,
    /// `src` is on the target.
    #[serde(default)]
    remote_src: bool,
    /// The mode of directories that are made.
    directory_mode: Option<Mode>,
    /// Copy what the links in a directory lead to, and not the links. On by default for a local source.
    local_follow: Option<bool>,
    /// Decrypt a source that is a vault.
    #[serde(default = "yes")]
    decrypt: bool,
    /// The SHA-1 that the source must have.
    checksum: Option<String>,
    #[serde(flatten)]
    destination: Destination,
}

enum Observed {
    One(Box<File>, Payload),
    Tree(Tree),
}

/// For [`Probe::also`].
const READ_MD5: &str =
    r#"if [ -f "$f" ] && [ -r "$f" ]; then pv_field md5; md5sum <"$f" 2>/dev/null; fi"#;

impl Copy {
    fn src(&self) -> Option<&str> {
        self.src.as_deref().filter(|src| !src.is_empty())
    }
}

impl Module for Copy {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        let problem = match (self.src(), &self.content) {
            (None, None) => "src (or content) is required",
            (Some(_), Some(_)) => "src and content are mutually exclusive",
            (None, Some(_)) if self.destination.dest.ends_with('/') => {
                "can not use content with a dir as dest"
            }
            _ => {
                if let Some(mode) = &self.directory_mode {
                    mode.resolve(0, true, 0)?;
                }
                return self.destination.check();
            }
        };
        Err(Error::invalid(problem))
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let destination = &self.destination;
        let Some(src) = self.src() else {
            let text = match &self.content {
                Some(Json::String(text)) => text.clone(),
                Some(Json::Bool(flag)) => if *flag { "True" } else { "False" }.to_owned(),
                other => other.as_ref().map(python_json).unwrap_or_default(),
            };
            let mut payload = Payload::of_bytes(text.as_bytes());
            if destination.preserves_mode() {
                // What Ansible preserves is the mode of its temporary file.
                payload.mode = Some(0o600);
            }
            if observer.holds_vault_value(&text) {
                payload.privacy = Privacy::of_vault();
            }
            let probe = destination.probe(observer, Probe::new(&destination.dest), &payload);
            let file = probe.on(observer).await?;
            return Ok(Observed::One(file.into(), payload));
        };
        let payload = if self.remote_src {
            let mut probe = Probe::new(src).follow(true).checksum("sha1");
            if observer.is_registered() {
                probe = probe.also(READ_MD5);
            }
            let source = probe.on(observer).await?;
            if source.is_directory() {
                let follow = self.local_follow.unwrap_or(false);
                return Tree::of_remote(observer, src, &source, follow, destination)
                    .await
                    .map(Observed::Tree);
            }
            Payload::of_remote(&source)?
        } else {
            let path = observer.find_file("files", src)?;
            if path.is_dir() {
                let follow = self.local_follow.unwrap_or(true);
                return Tree::of_local(observer, src, &path, follow, self.decrypt, destination)
                    .await
                    .map(Observed::Tree);
            }
            Payload::of_local(observer, &path, self.decrypt).await?
        };
        let file = destination
            .observe(observer, base_name(src), &payload)
            .await?;
        Ok(Observed::One(file.into(), payload))
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let directory_mode = self.directory_mode.as_ref();
        let checksum = self.checksum.as_deref().filter(|sum| !sum.is_empty());
        match (observed, checksum) {
            (Observed::One(_, payload), Some(expected))
                if !expected.eq_ignore_ascii_case(&payload.sha1) =>
            {
                Err(Error::failed(
                    "Copied file does not match the expected checksum. Transfer failed.",
                )
                .with("checksum", payload.sha1)
                .with("expected_checksum", expected))
            }
            (Observed::One(file, payload), _) => {
                self.destination.plan(*file, &payload, directory_mode)
            }
            (Observed::Tree(_), Some(_)) => Err(Error::failed(
                "checksum is for one file, and src is a directory",
            )),
            (Observed::Tree(tree), None) => tree.plan(&self.destination, directory_mode),
        }
    }
}
