use pvbook_converge::{Change, Error, Json, Map, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{refuse_arguments, unless_empty};
use crate::host::admin::{Answer, PlannedSteps, check_name, flags, query, script, transition};

pub(super) static SPEC: Spec = Spec::host::<Systemd>("systemd_service")
    .aliases(&["systemd"])
    .example("- systemd_service:\n    name: nginx\n    state: started\n    enabled: true\n")
    .returns(&[
        (
            "status",
            "The unit's properties before any change, from `systemctl show`.",
        ),
        ("name", "The unit."),
        ("state", "`started` or `stopped`, if a state was given."),
        ("enabled", "As given."),
    ]);

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Started,
    Stopped,
    Restarted,
    Reloaded,
}

impl State {
    /// The verb that brings a service here, if one is needed.
    pub fn verb(self, running: bool) -> Option<&'static str> {
        match (self, running) {
            (Self::Started, true) | (Self::Stopped, false) => None,
            (Self::Stopped, true) => Some("stop"),
            (_, false) => Some("start"),
            (Self::Restarted, true) => Some("restart"),
            (Self::Reloaded, true) => Some("reload"),
        }
    }

    pub fn outcome(self) -> &'static str {
        if self == Self::Stopped {
            "stopped"
        } else {
            "started"
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Restarted => "restarted",
            Self::Reloaded => "reloaded",
            other => other.outcome(),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Scope {
    #[default]
    System,
    User,
    Global,
}

/// Starts, stops, enables or masks a systemd unit.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Systemd {
    /// The unit. Without a suffix it is a service.
    #[schemars(extend("x-aliases" = ["service", "unit"]))]
    #[serde(default, deserialize_with = "unless_empty")]
    pub name: Option<String>,
    /// `restarted` and `reloaded` always act, and start a unit that is stopped.
    pub state: Option<State>,
    /// Whether it starts at boot.
    pub enabled: Option<bool>,
    /// Whether it is barred from starting.
    masked: Option<bool>,
    /// Have systemd read its unit files first. This alone is no change.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["daemon-reload"]))]
    daemon_reload: bool,
    /// Have systemd execute itself again first.
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["daemon-reexec"]))]
    daemon_reexec: bool,
    /// Whose units: the system's, the connecting user's, or every user's.
    #[serde(default)]
    scope: Scope,
    /// Replace links that are in the way of enabling or masking.
    #[serde(default)]
    force: bool,
    /// Do not wait for the unit to start or stop.
    #[serde(default)]
    no_block: bool,
}

const RELOAD: &str = "reload systemd";

impl Systemd {
    /// The first argument that is given and that no other init system has.
    pub(super) fn argument_for_systemd_only(&self) -> Option<&'static str> {
        let arguments = [
            ("daemon_reload", self.daemon_reload),
            ("daemon_reexec", self.daemon_reexec),
            ("masked", self.masked.is_some()),
            ("scope", self.scope != Scope::System),
            ("force", self.force),
            ("no_block", self.no_block),
        ];
        let given = arguments.into_iter().find(|(_, is_given)| *is_given);
        given.map(|(name, _)| name)
    }

    /// Defines `ctl`.
    fn prelude(&self) -> String {
        let (runtime, scope) = match self.scope {
            Scope::System => ("", ""),
            Scope::User => (
                "export XDG_RUNTIME_DIR=\"${XDG_RUNTIME_DIR:-/run/user/$(id -u)}\"\n",
                " --user",
            ),
            Scope::Global => ("", " --global"),
        };
        format!("pv_need systemctl\n{runtime}ctl() {{ systemctl{scope} \"$@\"; }}\n")
    }

    /// Of an alias, `is-enabled` says only that it is one, so the unit behind it is asked. A unit that only
    /// enables others is `indirect` either way, and `-l` lists their links once it is enabled.
    pub(super) fn probe(&self) -> String {
        let Some(unit) = self.name.as_deref().map(quote) else {
            return String::new();
        };
        format!(
            "{}pv_field show; ctl show {unit} 2>&1; pv_field shown $?\n\
             e=$(ctl is-enabled {unit} 2>/dev/null)\n\
             if [ \"$e\" = alias ] && id=$(ctl show -p Id {unit} 2>/dev/null | grep ^Id=); then\n\
             e=$(ctl is-enabled \"${{id#Id=}}\" 2>/dev/null); fi\n\
             if [ \"$e\" = indirect ] && ctl is-enabled -l {unit} 2>/dev/null | grep -q /; then e=enabled; fi\n\
             pv_field enabled \"$e\"\n",
            self.prelude()
        )
    }

    fn decide(&self, answer: &Answer) -> Result<Plan> {
        let mut report = Report::new();
        let Some(name) = &self.name else {
            return Ok(report
                .with("name", Json::Null)
                .with("status", Map::new())
                .into());
        };
        let shown = answer.get("show");
        let boot = answer.get("enabled");
        let pairs = shown.lines().filter_map(|line| line.split_once('='));
        let pairs = pairs.filter(|(key, _)| key.chars().all(|c| c.is_ascii_alphanumeric()));
        let status: Map = pairs
            .map(|(key, value)| (key.to_owned(), value.into()))
            .collect();
        let property = |key| status.get(key).and_then(Json::as_str);
        let masked = boot.starts_with("masked") || property("LoadState") == Some("masked");
        let found = !matches!(boot.as_str(), "" | "not-found")
            || property("LoadState").is_some_and(|state| state != "not-found");
        if !found && (self.state.is_some() || self.enabled.is_some()) {
            return Err(
                answer.missing(format!("Could not find the requested service {name}: host"))
            );
        }
        if let Some(error) = property("LoadError")
            && !masked
            && property("LoadState") != Some("not-found")
        {
            return Err(answer.missing(format!("systemd cannot load {name}: {error}")));
        }
        let mut work = PlannedSteps::default();
        let mut run = |verb: &str, options: String, diff| {
            // The unit's own log is what explains a failed start.
            let text = format!(
                "{}ctl{options} {verb} {unit} || {{ ctl status --no-pager -l -n 15 {unit} >&2; exit 1; }}",
                self.prelude(),
                unit = quote(name)
            );
            work.add(
                answer
                    .step("services", format!("{verb} {name}"), script(&text))
                    .action(),
                [diff],
            );
        };
        let force = || flags(&[("--force", self.force)]);
        // Such a mask is in /run. It is gone at the next boot, and a plain `unmask` does not find it.
        let masked_until_boot = boot == "masked-runtime";
        if self.masked == Some(false) && masked {
            let options = force() + &flags(&[("--runtime", masked_until_boot)]);
            run(
                "unmask",
                options,
                transition(format!("{name} masked"), true, false),
            );
        }
        // Static and generated units cannot be enabled or disabled. They satisfy `enabled: true` as they are.
        let fixed = matches!(boot.as_str(), "static" | "generated" | "transient");
        if fixed && self.enabled == Some(false) && self.masked != Some(true) {
            report = report.warn(format!(
                "{name} is a {boot} unit, which cannot be disabled; `masked` bars it"
            ));
        }
        let stays_masked = masked && self.masked != Some(false);
        let is_enabled = matches!(boot.as_str(), "enabled" | "alias");
        let must_switch = match self.enabled {
            Some(true) => !fixed && !is_enabled,
            Some(false) => is_enabled || (masked && !stays_masked),
            None => false,
        };
        if must_switch && let Some(enable) = self.enabled {
            run(
                if enable { "enable" } else { "disable" },
                force(),
                transition(format!("{name} enabled"), !enable, enable),
            );
        }
        if let Some(state) = self.state {
            match property("ActiveState") {
                Some(active) => {
                    let running =
                        matches!(active, "active" | "activating" | "reloading" | "refreshing")
                            || (active == "deactivating" && state == State::Stopped);
                    if state == State::Started && property("SubState") == Some("auto-restart") {
                        report = report.warn(format!(
                            "{name} has ended, and systemd is about to restart it"
                        ));
                    }
                    if let Some(verb) = state.verb(running) {
                        run(
                            verb,
                            flags(&[("--no-block", self.no_block)]),
                            transition(name, active, state.name()),
                        );
                    }
                }
                None if answer.get("shown") == "0" => {
                    report = report.warn(format!(
                        "systemd is offline, as in a chroot, so {name} is not {}",
                        state.name()
                    ));
                }
                None => {
                    return Err(Error::failed(format!(
                        "cannot ask systemd about {name}: {shown}"
                    )));
                }
            }
            report = report.with("state", state.outcome());
        }
        // Last, as a masked unit can no longer be disabled.
        if self.masked == Some(true) && (!masked || masked_until_boot) {
            run(
                "mask",
                force(),
                transition(format!("{name} masked"), false, true),
            );
        }
        if let Some(enabled) = self.enabled {
            report = report.with("enabled", enabled);
        }
        Ok(work.plan(report.with("name", name.as_str()).with("status", status)))
    }
}

impl Module for Systemd {
    /// The unit's state, and whether systemd still has to be reloaded.
    type Observed = (Answer, bool);

    fn check(&self) -> Result<()> {
        if let Some(name) = &self.name {
            check_name("name", name)?;
        }
        let acts = self.state.is_some() || self.enabled.is_some() || self.masked.is_some();
        let starts =
            self.state.is_some_and(|state| state != State::Stopped) || self.enabled == Some(true);
        refuse_arguments([
            (
                acts && self.name.is_none(),
                "state",
                "`state`, `enabled` and `masked` need a `name`",
            ),
            (
                self.name
                    .as_ref()
                    .is_some_and(|name| name.contains(['*', '?', '['])),
                "name",
                "`name` must be one unit, not a pattern",
            ),
            (
                starts && self.masked == Some(true),
                "masked",
                "a masked unit cannot be started or enabled",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let reload = (self.daemon_reload || self.daemon_reexec)
            && !observer.check_mode()
            && observer.done(RELOAD).is_none();
        if reload || self.name.is_none() {
            return Ok((Answer::new(observer, Default::default()), reload));
        }
        Ok((query(observer, &self.probe()).await?, false))
    }

    fn plan(&self, (answer, reload): Self::Observed) -> Result<Plan> {
        if !reload {
            return self.decide(&answer);
        }
        let verb = if self.daemon_reexec {
            "daemon-reexec"
        } else {
            "daemon-reload"
        };
        let step = answer.step(
            "services",
            RELOAD,
            script(&format!("{}ctl {verb}", self.prelude())),
        );
        Ok(Change::new(Report::new()).step(step.bookkeeping()).into())
    }
}
