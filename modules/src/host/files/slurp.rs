use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::File;

pub(super) static SPEC: Spec = Spec::host::<Slurp>("slurp")
    .read_only()
    .example("- slurp:\n    src: /var/lib/rancher/k3s/server/node-token\n  register: token\n")
    .returns(&[
        ("content", "The file, in base64."),
        ("encoding", "Always `base64`."),
        ("source", "The path."),
    ]);

/// Reads a file on the target into the task's result.
#[derive(Deserialize, JsonSchema)]
struct Slurp {
    /// The file.
    #[schemars(extend("x-aliases" = ["path"]))]
    src: String,
}

impl Module for Slurp {
    type Observed = File;

    async fn observe(&self, observer: &Observer) -> Result<File> {
        let file = File::read(observer, &self.src).await?;
        let is_private = file
            .entry
            .as_ref()
            .is_some_and(|entry| entry.mode() & 0o004 == 0);
        if let Some(content) = &file.content
            && is_private
            && observer.check_mode()
        {
            observer.secret(&STANDARD.encode(content));
        }
        Ok(file)
    }

    fn plan(&self, file: File) -> Result<Plan> {
        let Some(content) = &file.content else {
            let problem = if file.exists() {
                "Source is not a regular file"
            } else {
                "File not found"
            };
            return Err(Error::failed(format!("{problem}: {}", file.path)));
        };
        let report = Report::new().with("content", STANDARD.encode(content));
        Ok(report
            .with("source", file.path)
            .with("encoding", "base64")
            .into())
    }
}
