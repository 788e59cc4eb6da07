use pvbook_converge::{Error, Map, Module, Observer, Plan, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{apk, apt, dnf};
use crate::host::admin::query;
use crate::host::facts::PACKAGE_MANAGER;

pub(super) static SPEC: Spec = Spec::host::<Package>("package")
    .example("- package:\n    name: [curl, rsync]\n    state: present\n")
    .returns(&[(
        "changed",
        "Whether a package changed. The rest is as apt, dnf or apk returns it.",
    )]);

/// Installs or removes packages with whichever of apt, dnf and apk the target has. Any other argument goes to
/// that module, which refuses what it does not know.
#[derive(Deserialize, JsonSchema)]
struct Package {
    /// The packages.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["pkg"]))]
    name: Vec<String>,
    /// `present` (the default), `absent` or `latest`.
    state: Option<String>,
    /// The module to use, in place of the target's own: `apt`, `dnf` or `apk`.
    #[serde(rename = "use")]
    manager: Option<String>,
    #[serde(flatten)]
    rest: Map,
}

impl Package {
    async fn through<M: Module>(&self, spec: &Spec, observer: &Observer) -> Result<Plan> {
        let mut arguments = self.rest.clone();
        arguments.insert("name".into(), self.name.clone().into());
        let state = self.state.as_deref().map(|state| match state {
            "installed" => "present",
            "removed" => "absent",
            state => state,
        });
        arguments.insert("state".into(), state.into());
        let module: M = spec.parse(arguments)?;
        module.check()?;
        module.plan(module.observe(observer).await?)
    }
}

impl Module for Package {
    /// The plan of the module that it stands for.
    type Observed = Plan;

    async fn observe(&self, observer: &Observer) -> Result<Plan> {
        let chosen = self.manager.clone().filter(|name| name != "auto");
        let variable = observer
            .var("ansible_package_use")?
            .and_then(|name| name.as_str().map(str::to_owned));
        let manager = match chosen.or(variable) {
            Some(name) => name,
            None => query(
                observer,
                &format!("{PACKAGE_MANAGER}pv_field manager $pv_manager"),
            )
            .await?
            .get("manager"),
        };
        if apt::SPEC.answers_to(&manager) {
            self.through::<apt::Apt>(&apt::SPEC, observer).await
        } else if dnf::SPEC.answers_to(&manager) {
            self.through::<dnf::Dnf>(&dnf::SPEC, observer).await
        } else if apk::SPEC.answers_to(&manager) {
            self.through::<apk::Apk>(&apk::SPEC, observer).await
        } else {
            Err(Error::failed(format!(
                "the package manager is {manager}, and pvbook knows apt, dnf and apk"
            )))
        }
    }

    fn plan(&self, plan: Plan) -> Result<Plan> {
        Ok(plan)
    }
}
