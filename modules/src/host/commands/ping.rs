use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::Script;
use schemars::JsonSchema;
use serde::Deserialize;

pub(super) static SPEC: Spec = Spec::host::<Ping>("ping")
    .read_only()
    .example("- ping:\n")
    .returns(&[("ping", "`data`, or `pong`.")]);

/// Checks that the target can be logged in to and has a shell.
#[derive(Deserialize, JsonSchema)]
struct Ping {
    /// What to answer. `crash` fails the task.
    data: Option<String>,
}

impl Module for Ping {
    type Observed = ();

    async fn observe(&self, observer: &Observer) -> Result<()> {
        observer
            .read_ok("run a shell", &Script::new("true"))
            .await
            .map(drop)
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        match self.data.as_deref().unwrap_or("pong") {
            "crash" => Err(Error::failed("boom")),
            data => Ok(Report::new().with("ping", data).into()),
        }
    }
}
