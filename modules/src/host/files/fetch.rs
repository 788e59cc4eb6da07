use std::path::{Component, Path, PathBuf};

use md5::Md5;
use pvbook_converge::{
    Change, Diff, Error, Json, Module, Observer, Plan, Report, Result, Spec, Step,
};
use pvbook_remote::Script;
use schemars::JsonSchema;
use serde::Deserialize;
use sha1::Sha1;

use super::install::local_hash;
use super::path::base_name;
use super::{File, Probe};
use crate::arguments::yes;

pub(super) static SPEC: Spec = Spec::host::<Fetch>("fetch")
    .example("- fetch:\n    src: /etc/rancher/k3s/k3s.yaml\n    dest: kubeconfig\n    flat: true\n")
    .returns(&[
        ("dest", "The copy's path."),
        ("checksum", "Its SHA-1."),
        ("md5sum", "Its MD5."),
        ("file", "The path on the target."),
    ]);

/// Copies a file from the target to the control machine. If not everyone may read it there, only you may read
/// the copy.
#[derive(Deserialize, JsonSchema)]
struct Fetch {
    /// The file on the target.
    src: String,
    /// The directory under which it is saved as `HOST/SRC`, relative to the playbook.
    dest: String,
    /// `dest` is the file itself, or with a final `/` its directory.
    #[serde(default)]
    flat: bool,
    /// Fail if the file cannot be read.
    #[serde(default = "yes")]
    fail_on_missing: bool,
    /// Fail if the copy's checksum is not the file's.
    #[serde(default = "yes")]
    validate_checksum: bool,
}

struct Observed {
    file: File,
    dest: PathBuf,
    local_sha1: Option<String>,
    local_md5: Option<String>,
    fetched: bool,
}

const STEP: &str = "fetch the file";

impl Fetch {
    fn destination(&self, observer: &Observer, source: &str) -> Result<PathBuf> {
        let text = |name| {
            Ok::<_, Error>(
                observer
                    .var(name)?
                    .and_then(|value| value.as_str().map(str::to_owned)),
            )
        };
        let dest = match (self.dest.strip_prefix("~/"), std::env::home_dir()) {
            (Some(below), Some(home)) => home.join(below),
            _ => Path::new(&text("playbook_dir")?.unwrap_or_default()).join(&self.dest),
        };
        if self.flat && !self.dest.ends_with('/') {
            if dest.is_dir() {
                return Err(Error::failed(
                    "dest is an existing directory; end it with a slash to fetch into it",
                ));
            }
            return Ok(dest);
        }
        let below = if self.flat {
            base_name(source).to_owned()
        } else {
            format!("{}/{source}", observer.host().unwrap_or("localhost"))
        };
        // The target has a say in `source`, and must not choose where the copy goes.
        if Path::new(&below)
            .components()
            .any(|part| !matches!(part, Component::Normal(_)))
        {
            return Err(Error::failed(format!(
                "fetching {source} would write outside {}",
                self.dest
            )));
        }
        Ok(dest.join(below).components().collect())
    }
}

impl Module for Fetch {
    type Observed = Observed;

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let file = Probe::new(&self.src)
            .follow(true)
            .checksum("sha1")
            .unsearchable_is_absent()
            .on(observer)
            .await?;
        let dest = self.destination(observer, &file.path)?;
        let local_sha1 = local_hash::<Sha1>(&dest).await.ok();
        let fetched = observer.done(STEP).is_some();
        let mut local_md5 = None;
        if observer.is_registered() && (fetched || local_sha1 == file.checksum) {
            local_md5 = local_hash::<Md5>(&dest).await.ok();
        }
        Ok(Observed {
            local_sha1,
            local_md5,
            file,
            dest,
            fetched,
        })
    }

    fn plan(
        &self,
        Observed {
            file,
            dest,
            local_sha1,
            local_md5,
            fetched,
        }: Observed,
    ) -> Result<Plan> {
        let report = Report::new().with("file", file.path.as_str());
        let Some(checksum) = &file.checksum else {
            let problem = match &file.entry {
                None if file.fields.has("unsearchable") => "cannot be read",
                None => "does not exist",
                Some(entry) if entry.is_directory() => "is a directory",
                Some(_) => "cannot be read",
            };
            let message = format!("the remote file {} {problem}, not transferring", file.path);
            if self.fail_on_missing {
                return Ok(report.fail(message).into());
            }
            return Ok(report.with("msg", message + ", ignored").into());
        };
        let shown = dest.display().to_string();
        let mut report = report
            .with("dest", shown.as_str())
            .with("checksum", local_sha1.clone());
        let equal = local_sha1.as_ref() == Some(checksum);
        if let Some(md5) = local_md5 {
            report = report.with("md5sum", md5);
        }
        if fetched {
            report = report
                .with("remote_checksum", checksum.as_str())
                .with("remote_md5sum", Json::Null);
        }
        if fetched && !equal && self.validate_checksum {
            return Ok(report
                .fail("checksum mismatch: the file changed while it was fetched")
                .into());
        }
        if fetched || equal {
            return Ok(report.into());
        }
        // The target's groups mean nothing here, so a file for a group becomes a file for its owner.
        let private = file
            .entry
            .as_ref()
            .is_some_and(|entry| entry.mode() & 0o004 == 0);
        let script = Script::new(format!("cat <{}", file.word()))
            .stdout_to(&dest)
            .private_output(private)
            .read_only();
        let step = Step::script(STEP, script).exclusive(format!("local file {shown}"));
        Ok(Change::new(report)
            .step(step)
            .diff(Diff::value(shown, local_sha1, Some(checksum.clone())))
            .into())
    }
}
