use pvbook_converge::{Error, Module, Observer, Plan, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::arguments::{refuse_arguments, unless_empty};
use crate::host::admin::{Answer, PlannedSteps, check_word, query, script, transition};

pub(super) static SPEC: Spec = Spec::host::<Firewalld>("firewalld")
    .collections(&["ansible.posix", "ansible.builtin"])
    .example("- firewalld:\n    service: https\n    state: enabled\n    permanent: true\n    immediate: true\n");

/// Sets `$permanent` to the command for the stored configuration, which also works while the daemon is stopped.
const FIND_DAEMON: &str = "pv_need firewall-cmd 'install firewalld'\n\
    if firewall-cmd --state >/dev/null 2>&1; then runtime=firewall-cmd permanent='firewall-cmd --permanent'\n\
    else runtime= permanent=firewall-offline-cmd; fi\n";

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum State {
    Enabled,
    Disabled,
    Present,
    Absent,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PortForward {
    /// The port or range.
    port: String,
    /// `tcp` or `udp`.
    proto: String,
    /// The port to forward to.
    toport: String,
    /// The address to forward to.
    toaddr: Option<String>,
}

/// Turns one setting of a firewalld zone on or off, or makes or removes a zone.
#[derive(Deserialize, JsonSchema)]
struct Firewalld {
    /// `enabled` or `disabled` for a setting; `present` or `absent` for the zone itself.
    state: State,
    /// The zone. By default, firewalld's default zone.
    #[serde(default, deserialize_with = "unless_empty")]
    zone: Option<String>,
    /// Change the stored configuration.
    #[serde(default)]
    permanent: bool,
    /// Change the running firewall. That is the default without `permanent`.
    #[serde(default)]
    immediate: bool,
    /// If firewalld is stopped, change only the stored configuration, even with `immediate`.
    #[serde(default)]
    offline: bool,
    /// Seconds after which the running firewall drops the setting again.
    #[serde(default)]
    timeout: u32,
    /// A service, such as `https`.
    service: Option<String>,
    /// `PORT/PROTOCOL` or `FIRST-LAST/PROTOCOL`.
    port: Option<String>,
    /// An IP protocol.
    protocol: Option<String>,
    /// A rule in firewalld's rich language.
    rich_rule: Option<String>,
    /// An address or network that belongs to the zone.
    source: Option<String>,
    /// An interface that belongs to the zone.
    interface: Option<String>,
    /// An ICMP type to block.
    icmp_block: Option<String>,
    /// Let only the `icmp_block` types through.
    icmp_block_inversion: Option<bool>,
    /// Masquerade outgoing traffic.
    masquerade: Option<bool>,
    /// Forward between the zone's interfaces.
    forward: Option<bool>,
    /// A list of one forwarded port.
    port_forward: Option<Vec<PortForward>>,
    /// What happens to other packets: `default`, `ACCEPT`, `DROP` or `%%REJECT%%`.
    target: Option<String>,
}

/// What a task is about, as arguments of firewall-cmd.
struct Setting {
    title: String,
    /// Shell text that succeeds if it is on, with the command in `$c`. Any status but 0 and 1 is an error.
    test: String,
    turn_on: String,
    turn_off: String,
    is_wanted: bool,
    takes_timeout: bool,
}

impl Firewalld {
    fn zone_option(&self) -> String {
        let zone = self
            .zone
            .as_ref()
            .map(|zone| format!(" --zone={}", quote(zone)));
        zone.unwrap_or_default()
    }

    /// A setting that has `--query-NAME`, `--add-NAME` and `--remove-NAME`.
    fn of_zone(&self, name: &str, value: Option<&str>, is_wanted: bool) -> Setting {
        let zone = self.zone_option();
        let assigned = value
            .map(|value| format!("={}", quote(value)))
            .unwrap_or_default();
        // An interface is in one zone only, so it is moved.
        let add = if name == "interface" { "change" } else { "add" };
        let mut turn_off = format!("{zone} --remove-{name}{assigned}");
        if name == "service" {
            // To firewall-offline-cmd, `--remove-service` is an option of an older tool.
            turn_off =
                format!("{zone} --remove-service$([ \"$runtime\" ] || echo -from-zone){assigned}");
        }
        Setting {
            title: format!("{name} {}", value.unwrap_or_default())
                .trim_end()
                .to_owned(),
            test: format!("$c{zone} --query-{name}{assigned}"),
            turn_on: format!("{zone} --{add}-{name}{assigned}"),
            turn_off,
            is_wanted,
            takes_timeout: value.is_some() && !["interface", "source"].contains(&name),
        }
    }

    /// The settings that the task gives, or else its zone.
    fn settings(&self) -> Vec<Setting> {
        let is_on = matches!(self.state, State::Enabled | State::Present);
        let mut settings = Vec::new();
        for (name, value) in [
            ("service", &self.service),
            ("port", &self.port),
            ("protocol", &self.protocol),
            ("rich-rule", &self.rich_rule),
            ("source", &self.source),
            ("interface", &self.interface),
            ("icmp-block", &self.icmp_block),
        ] {
            settings.extend(
                value
                    .as_deref()
                    .map(|value| self.of_zone(name, Some(value.trim()), is_on)),
            );
        }
        for (name, switch) in [
            ("icmp-block-inversion", self.icmp_block_inversion),
            ("masquerade", self.masquerade),
            ("forward", self.forward),
        ] {
            settings.extend(switch.map(|switch| self.of_zone(name, None, switch == is_on)));
        }
        for PortForward {
            port,
            proto,
            toport,
            toaddr,
        } in self.port_forward.iter().flatten()
        {
            let address = toaddr.as_ref().map(|address| format!(":toaddr={address}"));
            let value = format!(
                "port={port}:proto={proto}:toport={toport}{}",
                address.unwrap_or_default()
            );
            settings.push(self.of_zone("forward-port", Some(&value), is_on));
        }
        if let Some(target) = &self.target {
            // firewall-cmd prints `%%REJECT%%` without its percent signs.
            let (zone, shown) = (self.zone_option(), quote(target.trim_matches('%')));
            settings.push(Setting {
                title: format!("target {target}"),
                test: format!(
                    "t=$($c{zone} --get-target) && [ \"$(echo \"$t\" | tr -d %)\" = {shown} ]"
                ),
                turn_on: format!("{zone} --set-target={}", quote(target)),
                turn_off: format!("{zone} --set-target=default"),
                is_wanted: is_on,
                takes_timeout: false,
            });
        }
        if let Some(zone) = self.zone.as_ref().filter(|_| settings.is_empty()) {
            let name = quote(zone);
            settings.push(Setting {
                title: format!("zone {zone}"),
                test: format!("z=$($c --get-zones) && printf '%s\\n' $z | grep -qxF {name}"),
                turn_on: format!(" --new-zone={name}"),
                turn_off: format!(" --delete-zone={name}"),
                is_wanted: is_on,
                takes_timeout: false,
            });
        }
        settings
    }

    fn setting(&self) -> Result<Setting> {
        let mut settings = self.settings();
        match (settings.pop(), settings.is_empty()) {
            (Some(only), true) => Ok(only),
            _ => Err(Error::invalid(
                "firewalld takes one setting, such as `service` or `port`, or else a `zone`",
            )),
        }
    }

    fn is_immediate(&self) -> bool {
        self.immediate || !self.permanent
    }
}

impl Module for Firewalld {
    type Observed = Answer;

    fn check(&self) -> Result<()> {
        if let Some(zone) = &self.zone {
            check_word("zone", zone)?;
        }
        let setting = self.setting()?;
        let is_about_zone = setting.title.starts_with("zone ");
        let is_temporary = self.timeout > 0 && setting.is_wanted;
        let has_zone_state = matches!(self.state, State::Present | State::Absent);
        refuse_arguments([
            (
                self.target.is_none() && has_zone_state != is_about_zone,
                "state",
                "a setting is `enabled` or `disabled`, and a zone `present` or `absent`",
            ),
            (
                (is_about_zone || self.target.is_some()) && self.is_immediate(),
                "permanent",
                "a zone and its target need `permanent: true`, without `immediate`",
            ),
            (
                self.zone.is_none() && (self.interface.is_some() || self.target.is_some()),
                "zone",
                "`interface` and `target` need a `zone`",
            ),
            (
                is_temporary && !setting.takes_timeout,
                "timeout",
                "this setting takes no `timeout`, and would stay on",
            ),
            (
                is_temporary && !self.is_immediate(),
                "timeout",
                "`timeout` needs `immediate: true`, as a permanent setting stays on",
            ),
            (
                self.offline && !self.permanent,
                "offline",
                "`offline` needs `permanent: true`",
            ),
            (
                self.port.as_ref().is_some_and(|port| !port.contains('/')),
                "port",
                "`port` needs its protocol, as in 443/tcp",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        let test = self.setting()?.test;
        let mut text = format!(
            "{FIND_DAEMON}[ -z \"$runtime\" ] || pv_field running\n\
             ask() {{ c=$2; said=$( {{ {test}; }} 2>&1 ); case $? in 0) pv_field \"$1\";; 1) ;; *) pv_field error \"$said\";; esac; }}\n"
        );
        if self.permanent {
            text += "ask permanent \"$permanent\"\n";
        }
        if self.is_immediate() {
            text += "[ -z \"$runtime\" ] || ask runtime \"$runtime\"\n";
        }
        query(observer, &text).await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        if answer.has("error") {
            return Err(answer.missing(format!("firewalld refuses it: {}", answer.get("error"))));
        }
        if self.is_immediate() && !answer.has("running") && !self.offline {
            return Err(answer
                .missing("firewalld is not running")
                .help("start it, or give `permanent: true` without `immediate`"));
        }
        let setting = self.setting()?;
        let mut work = PlannedSteps::default();
        for (configuration, applies) in [
            ("permanent", self.permanent),
            ("runtime", self.is_immediate() && answer.has("running")),
        ] {
            if !applies || answer.has(configuration) == setting.is_wanted {
                continue;
            }
            let mut arguments = setting.turn_off.clone();
            if setting.is_wanted {
                arguments.clone_from(&setting.turn_on);
                if configuration == "runtime" && self.timeout > 0 {
                    arguments += &format!(" --timeout={}", self.timeout);
                }
            }
            let title = format!("{} ({configuration})", setting.title);
            let command = script(&format!("{FIND_DAEMON}${configuration}{arguments}"));
            work.add(
                answer.step("firewalld", format!("change {title}"), command),
                [transition(title, !setting.is_wanted, setting.is_wanted)],
            );
        }
        let report = work.summary();
        Ok(work.plan(report))
    }
}
