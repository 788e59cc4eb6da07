use pvbook_converge::{Error, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use super::systemd::{State, Systemd};
use crate::arguments::{refuse_arguments, unless_empty};
use crate::host::admin::{Answer, PlannedSteps, check_file_name, query, script, transition, words};
use crate::host::facts::SERVICE_MANAGER;
use crate::host::files::split;

pub(super) static SPEC: Spec = Spec::host::<Service>("service")
    .example("- service:\n    name: nginx\n    state: started\n    enabled: true\n")
    .returns(&[
        ("name", "The service."),
        ("state", "`started` or `stopped`, if a state was given."),
        ("enabled", "As given."),
        (
            "status",
            "Under systemd, the unit's properties before any change.",
        ),
    ]);

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Manager {
    #[default]
    Auto,
    Service,
    Systemd,
    SystemdService,
    Openrc,
    Sysvinit,
}

/// Starts, stops or enables a service under systemd, OpenRC or System V init.
///
/// `masked`, `daemon_reload`, `daemon_reexec`, `scope`, `force` and `no_block` need systemd.
#[derive(Deserialize, JsonSchema)]
struct Service {
    #[serde(flatten)]
    unit: Systemd,
    /// Which init system to use, in place of the one that is running.
    #[serde(default, rename = "use")]
    manager: Manager,
    /// More words for the init script. Not for systemd.
    #[schemars(extend("x-aliases" = ["args"]))]
    arguments: Option<String>,
    /// The service is running if a process's command line holds this. Not for systemd.
    #[serde(default, deserialize_with = "unless_empty")]
    pattern: Option<String>,
    /// Under System V init, the seconds between the stop and the start of a restart. The default is 1.
    sleep: Option<u32>,
    /// OpenRC's runlevel for `enabled`. The default is `default`.
    runlevel: Option<String>,
}

/// The exit status of OpenRC's `status` for a service whose daemon has died.
const CRASHED: &str = "32";

impl Service {
    fn is_running(&self, answer: &Answer) -> bool {
        if answer.get("exit") != "0" {
            return false;
        }
        // Some init scripts always exit with 0, and tell the state in a line of text.
        let said = answer.get("said").to_lowercase();
        let said = said.replace(&self.name().to_lowercase(), "");
        let signs = [
            "stop",
            "not run",
            "inactive",
            "is dead",
            "dead but",
            "could not access pid",
        ];
        said.contains('\n') || !signs.iter().any(|sign| said.contains(sign))
    }

    /// Shell text that starts, stops, restarts or reloads the service.
    fn control(&self, verb: &str, answer: &Answer) -> Result<String> {
        let openrc = answer.get("init") == "openrc";
        let more = words(split(self.arguments.as_deref().unwrap_or_default())?);
        let run = |verb: &str| format!("ctl {verb}{more} </dev/null");
        let command = match verb {
            // OpenRC takes a crashed service for a started one, until it is zapped.
            "start" if openrc && answer.get("exit") == CRASHED => {
                format!("ctl zap </dev/null; {}", run("start"))
            }
            "restart" if !openrc => format!(
                "{} || {}\nsleep {}; {}",
                run("stop"),
                if self.is_running(answer) {
                    "exit"
                } else {
                    "true"
                },
                self.sleep.unwrap_or(1),
                run("start")
            ),
            _ => run(verb),
        };
        // `service` gives the daemon a clean environment.
        let tool = if openrc { "rc-service" } else { "service" };
        Ok(format!(
            "n={}; ctl() {{ if pv_has {tool}; then {tool} \"$n\" \"$@\"; else \"/etc/init.d/$n\" \"$@\"; fi; }}\n{command}",
            quote(self.name())
        ))
    }

    fn name(&self) -> &str {
        self.unit.name.as_deref().unwrap_or_default()
    }

    fn needs_systemd(&self) -> bool {
        self.unit.argument_for_systemd_only().is_some()
    }

    fn runlevel(&self) -> String {
        quote(self.runlevel.as_deref().unwrap_or("default"))
    }

    fn switch(&self, openrc: bool, enable: bool) -> String {
        let name = quote(self.name());
        match (openrc, enable) {
            (true, true) => format!("rc-update add {name} {}", self.runlevel()),
            (true, false) => format!("rc-update del {name} {}", self.runlevel()),
            (false, true) => format!(
                "if pv_has update-rc.d; then update-rc.d {name} defaults && update-rc.d {name} enable; \
                 else chkconfig {name} on; fi"
            ),
            (false, false) => {
                format!(
                    "if pv_has update-rc.d; then update-rc.d {name} disable; else chkconfig {name} off; fi"
                )
            }
        }
    }
}

impl Module for Service {
    /// As for `systemd_service`.
    type Observed = (Answer, bool);

    fn check(&self) -> Result<()> {
        if let Some(name) = &self.unit.name {
            check_file_name("name", name)?;
        }
        if let Some(level) = &self.runlevel {
            check_file_name("runlevel", level)?;
        }
        split(self.arguments.as_deref().unwrap_or_default())?;
        match self.unit.argument_for_systemd_only() {
            Some(argument) if matches!(self.manager, Manager::Openrc | Manager::Sysvinit) => {
                return Err(Error::invalid(format!("`{argument}` needs systemd")).at(argument));
            }
            Some(_) => {}
            None => refuse_arguments([(
                self.unit.state.is_none() && self.unit.enabled.is_none(),
                "state",
                "service needs `state` or `enabled`",
            )])?,
        }
        self.unit.check()
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        if self.needs_systemd() {
            return self.unit.observe(observer).await;
        }
        let choose = match self.manager {
            Manager::Auto | Manager::Service => SERVICE_MANAGER,
            Manager::Systemd | Manager::SystemdService => "pv_init=systemd",
            Manager::Openrc => "pv_init=openrc",
            Manager::Sysvinit => "pv_init=sysvinit",
        };
        let running = match &self.pattern {
            Some(pattern) => format!(
                "case $(cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ') in *{}*) ;; *) false;; esac",
                quote(pattern)
            ),
            None => "\"/etc/init.d/$n\" status 2>/dev/null </dev/null".to_owned(),
        };
        let text = format!(
            "{choose}\npv_field init $pv_init; n={}\n\
             if [ $pv_init = systemd ]; then\n{}\
             elif [ -x \"/etc/init.d/$n\" ]; then\n\
             pv_field found; pv_field said; {running}; pv_field exit $?\n\
             if [ $pv_init = openrc ]; then set -- /etc/runlevels/{}/\"$n\"; else set -- /etc/rc?.d/S??\"$n\"; fi\n\
             [ ! -L \"$1\" ] || pv_field boots\n\
             fi",
            quote(self.name()),
            self.unit.probe(),
            self.runlevel(),
        );
        Ok((query(observer, &text).await?, false))
    }

    fn plan(&self, (answer, reload): Self::Observed) -> Result<Plan> {
        let name = self.name();
        let init = answer.get("init");
        if init == "systemd" || self.needs_systemd() {
            let given = [
                ("arguments", self.arguments.is_some()),
                ("pattern", self.pattern.is_some()),
                ("sleep", self.sleep.is_some()),
                ("runlevel", self.runlevel.is_some()),
            ];
            let unused = given.iter().filter(|(_, given)| *given);
            let warnings =
                unused.map(|(argument, _)| format!("`{argument}` has no effect under systemd"));
            let plan = self.unit.plan((answer, reload))?;
            return Ok(plan.map_report(|report| report.warn_all(warnings)));
        }
        if !answer.has("found") {
            return Err(answer.missing(format!(
                "Could not find the requested service {name}: no /etc/init.d/{name}"
            )));
        }
        let mut report = Report::new().with("name", name);
        let mut work = PlannedSteps::default();
        if self.runlevel.is_some() && init != "openrc" {
            report = report.warn("`runlevel` has no effect under System V init");
        }
        if self.sleep.is_some() && init == "openrc" {
            report = report.warn("`sleep` has no effect under OpenRC");
        }
        if let Some(enable) = self.unit.enabled {
            if enable != answer.has("boots") {
                let label = format!("{} {name}", if enable { "enable" } else { "disable" });
                let step = answer.step(
                    "services",
                    label,
                    script(&self.switch(init == "openrc", enable)),
                );
                work.add(
                    step,
                    [transition(format!("{name} enabled"), !enable, enable)],
                );
            }
            report = report.with("enabled", enable);
        }
        if let Some(state) = self.unit.state {
            let running = self.is_running(&answer);
            // A script that has no `status` seems stopped while its daemon runs, and must be restarted all the same.
            if let Some(verb) = state.verb(running || state == State::Restarted) {
                let text = self.control(verb, &answer)?;
                let before = if running { "started" } else { "stopped" };
                let step = answer
                    .step("services", format!("{verb} {name}"), script(&text))
                    .action();
                work.add(step, [transition(name, before, state.name())]);
            }
            report = report.with("state", state.outcome());
        }
        Ok(work.plan(report))
    }
}
