use pvbook_converge::{Diff, Error, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{Presence, refuse_arguments};
use crate::host::admin::{Answer, PlannedSteps, script};
use crate::host::files::{Access, File, Probe, REFUSED, WriteOptions};

pub(super) static SPEC: Spec = Spec::host::<DhParameters>("openssl_dhparam")
    .collections(&["community.crypto", "ansible.builtin"])
    .refuses(REFUSED)
    .example("- openssl_dhparam: { path: /etc/ssl/dhparam.pem, size: 2048 }\n")
    .returns(&[
        ("filename", "The file's path."),
        ("size", "The size in bits."),
        ("dhparams", "The file's text, with `return_content`."),
        ("backup_file", "The copy of the old file, with `backup`."),
    ]);

const GENERATE: &str = "generate Diffie-Hellman parameters";
const DEFAULT_BITS: u32 = 4096;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Backend {
    #[default]
    Auto,
    Openssl,
    Cryptography,
}

/// Makes or removes a file of Diffie-Hellman parameters, with the target's openssl.
#[derive(Deserialize, JsonSchema)]
struct DhParameters {
    /// The file. It is replaced if it holds no sound parameters of this size.
    path: String,
    /// Whether the file should be there.
    #[serde(default)]
    state: Presence,
    /// The size in bits. By default 4096, which may take many minutes.
    size: Option<u32>,
    /// Make new parameters in any case.
    #[serde(default)]
    force: bool,
    /// Keep a dated copy of a file that is replaced.
    #[serde(default)]
    backup: bool,
    /// Return the file's text as `dhparams`.
    #[serde(default)]
    return_content: bool,
    /// `cryptography` is not supported.
    #[serde(default)]
    select_crypto_backend: Backend,
    #[serde(flatten)]
    access: Access,
}

struct Observed {
    file: File,
    answer: Answer,
    /// The parameters that this task has made, and has yet to save.
    generated: Option<String>,
}

impl DhParameters {
    fn bits(&self) -> u32 {
        self.size.unwrap_or(DEFAULT_BITS)
    }

    /// Whether `openssl dhparam -check -text` found sound parameters of the wanted size.
    fn is_satisfied_by(&self, answer: &Answer) -> bool {
        let summary = answer.get("summary");
        summary.contains(&format!("({} bit)", self.bits())) && !summary.contains("WARNING")
    }

    fn report(&self, content: Option<&[u8]>) -> Report {
        let report = Report::new()
            .with("filename", self.path.as_str())
            .with("size", self.bits());
        if self.return_content {
            report.with("dhparams", content.map(String::from_utf8_lossy))
        } else {
            report
        }
    }
}

impl Module for DhParameters {
    type Observed = Observed;

    fn check(&self) -> Result<()> {
        if self.select_crypto_backend == Backend::Cryptography {
            return Err(Error::unsupported("only openssl is supported").at("select_crypto_backend"));
        }
        if self.backup && !self.state.wanted() {
            return Err(Error::unsupported("a file that is removed gets no backup").at("backup"));
        }
        self.access.check()?;
        refuse_arguments([(self.bits() < 512, "size", "the least size is 512 bits")])
    }

    async fn observe(&self, observer: &Observer) -> Result<Observed> {
        let text = "command -v openssl >/dev/null || pv_field no_openssl\n\
             if [ -f \"$f\" ] && d=$(openssl dhparam -check -text -noout -in \"$f\" 2>&1); then\n\
             pv_field summary \"$d\"; fi\n";
        let probe = Probe::new(&self.path).follow(true).content().also(text);
        let mut file = probe.on(observer).await?;
        let generated = observer.done(GENERATE).and_then(|done| done.output);
        Ok(Observed {
            answer: Answer::new(observer, std::mem::take(&mut file.fields)),
            file,
            generated: generated.map(|output| output.stdout_text()),
        })
    }

    fn plan(&self, observed: Observed) -> Result<Plan> {
        let Observed {
            file,
            answer,
            generated,
        } = observed;
        if file.is_directory() {
            return Err(Error::failed(format!("{} is a directory", file.path)).at("path"));
        }
        let mut work = PlannedSteps::default();
        if !self.state.wanted() {
            work.edit(file.remove());
            return Ok(work.plan(self.report(None)));
        }
        if answer.has("no_openssl") {
            return Err(answer.missing("the target has no `openssl`"));
        }
        if !file.parent_exists {
            let problem = format!("the folder of {} does not exist", file.path);
            return Err(answer.missing(problem).at("path"));
        }

        if let Some(parameters) = generated {
            let options = WriteOptions {
                backup: self.backup,
                ..WriteOptions::new(&self.access)
            };
            let edit = file.edit(parameters.as_bytes(), options)?;
            let mut report = self.report(Some(parameters.as_bytes()));
            if let Some(backup) = edit.as_ref().and_then(|edit| edit.backup.as_deref()) {
                report = report.with("backup_file", backup);
            }
            work.edit(edit);
            return Ok(work.plan(report));
        }
        let report = self.report(file.content.as_deref());
        if !self.force && self.is_satisfied_by(&answer) {
            work.edit(file.adjust(&self.access)?);
            return Ok(work.plan(report));
        }
        let command = script(&format!("openssl dhparam {}", self.bits()));
        let before = file.exists().then(|| "the old content".to_owned());
        let after = format!("new parameters of {} bits", self.bits());
        work.add(
            answer.step(&file.path, GENERATE, command),
            [Diff::value(&file.path, before, Some(after))],
        );
        Ok(work.plan_and_observe_again(report))
    }
}
