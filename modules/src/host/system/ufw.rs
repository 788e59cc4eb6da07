use std::collections::BTreeSet;

use pvbook_converge::{Diff, Json, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arguments::refuse_arguments;
use crate::host::admin::{
    Answer, PlannedSteps, check_line, check_name, flags, option, query, script, transition,
};

pub(super) static SPEC: Spec = Spec::host::<Ufw>("ufw")
    .collections(&["community.general", "ansible.builtin"])
    .example("- ufw:\n    rule: allow\n    port: '22'\n    proto: tcp\n    state: enabled\n")
    .returns(&[("commands", "The commands that changed something.")]);

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum State {
    Enabled,
    Disabled,
    Reloaded,
    Reset,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Allow,
    Deny,
    Reject,
    Limit,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Direction {
    In,
    Incoming,
    Out,
    Outgoing,
    Routed,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Protocol {
    Any,
    Tcp,
    Udp,
    Ipv6,
    Esp,
    Ah,
    Gre,
    Igmp,
    Vrrp,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Origin {
    #[default]
    Zero,
    FirstIpv4,
    LastIpv4,
    FirstIpv6,
    LastIpv6,
}

/// Manages the Uncomplicated Firewall. Within a task, the rule is added before the firewall is enabled.
#[derive(Deserialize, JsonSchema)]
struct Ufw {
    /// `reloaded` and `reset` are always a change.
    state: Option<State>,
    /// The policy for `direction`: `allow`, `deny` or `reject`.
    #[schemars(extend("x-aliases" = ["policy"]))]
    default: Option<Verdict>,
    /// The direction of the policy or the rule. The default is incoming.
    direction: Option<Direction>,
    /// `on`, `off`, `low`, `medium`, `high` or `full`.
    logging: Option<String>,
    /// What the rule does.
    rule: Option<Verdict>,
    /// Remove the rule.
    #[serde(default)]
    delete: bool,
    /// The rule is for forwarded packets.
    #[serde(default)]
    route: bool,
    /// Log what the rule matches.
    #[serde(default)]
    log: bool,
    /// The number that a new rule gets.
    insert: Option<i64>,
    /// What `insert` counts from.
    #[serde(default)]
    insert_relative_to: Origin,
    /// The interface, for `direction`.
    #[schemars(extend("x-aliases" = ["if"]))]
    interface: Option<String>,
    /// The interface that packets come in on.
    #[schemars(extend("x-aliases" = ["if_in"]))]
    interface_in: Option<String>,
    /// The interface that packets leave by.
    #[schemars(extend("x-aliases" = ["if_out"]))]
    interface_out: Option<String>,
    /// The source address. The default is any.
    #[schemars(extend("x-aliases" = ["from", "src"]))]
    from_ip: Option<String>,
    /// The source port.
    from_port: Option<String>,
    /// The destination address. The default is any.
    #[schemars(extend("x-aliases" = ["dest", "to"]))]
    to_ip: Option<String>,
    /// The destination port, or a range such as `6000:6007`.
    #[schemars(extend("x-aliases" = ["port"]))]
    to_port: Option<String>,
    /// The protocol.
    #[schemars(extend("x-aliases" = ["protocol"]))]
    proto: Option<Protocol>,
    /// An application profile, in place of ports.
    #[schemars(extend("x-aliases" = ["app"]))]
    name: Option<String>,
    /// The rule's comment.
    comment: Option<String>,
}

const TUPLE: &str = "### tuple ### ";

/// Reports the rules from ufw's files, as `ufw status` lists none while the firewall is disabled.
/// Some builds of ufw keep those files outside `/etc`.
const RULES: &str = "pv_rules() { grep -hs '^### tuple' /lib/ufw/$1 /etc/ufw/$1 /var/lib/ufw/$1; }
pv_field IPv4; pv_rules user.rules; pv_field IPv6; pv_rules user6.rules";

/// A choice as the task spelt it.
fn word(choice: impl Serialize) -> String {
    serde_json::to_value(choice)
        .ok()
        .as_ref()
        .and_then(Json::as_str)
        .unwrap_or_default()
        .to_owned()
}

fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

fn tuples(rules: &str) -> String {
    rules
        .lines()
        .filter_map(|line| line.strip_prefix(TUPLE))
        .flat_map(|rule| [rule, "\n"])
        .collect()
}

/// How many numbers ufw gives to these rules. An application's rules share one (`get_app_tuple` in ufw).
fn count_numbered(rules: &str) -> i64 {
    let mut distinct = BTreeSet::new();
    for rule in tuples(rules).lines() {
        let fields: Vec<_> = rule
            .split(' ')
            .filter(|field| !field.starts_with("comment="))
            .collect();
        distinct.insert(match fields[..] {
            [_, _, _, to, _, from, to_app, from_app, direction] => {
                [to, from, to_app, from_app, direction].join(" ")
            }
            _ => rule.to_owned(),
        });
    }
    distinct.len() as i64
}

/// Whether a rule with another verdict comes between the place `wanted` and the rule that is in `rules` and not in
/// `others`. Both are one family's tuples.
fn is_overtaken(rules: &str, others: &str, wanted: usize) -> bool {
    let verdict = |rule: &str| rule.split([' ', '_']).next().map(str::to_owned);
    let place = rules
        .lines()
        .zip(others.lines())
        .take_while(|(rule, other)| rule == other)
        .count();
    let Some(own) = rules.lines().nth(place) else {
        return false;
    };
    rules
        .lines()
        .take(place)
        .skip(wanted.saturating_sub(1))
        .any(|rule| verdict(rule) != verdict(own))
}

/// The family and the tuples of each table that a dry run prints: those that the rule touches.
fn tables(trial: &str) -> impl Iterator<Item = (&'static str, String)> {
    let family = |table: &str| {
        if table.contains(":ufw6-user-input") {
            "IPv6"
        } else {
            "IPv4"
        }
    };
    trial
        .split("*filter")
        .skip(1)
        .map(move |table| (family(table), tuples(table)))
}

impl Ufw {
    fn logging(&self) -> Option<&str> {
        // YAML reads a bare `on` as a boolean.
        self.logging.as_deref().map(|level| match level {
            "True" | "true" => "on",
            "False" | "false" => "off",
            level => level,
        })
    }

    /// The number for a new rule. Past the end there is none.
    fn position(&self, rules: &Answer) -> Option<i64> {
        let four = count_numbered(&rules.get("IPv4"));
        let all = four + count_numbered(&rules.get("IPv6"));
        let origin = match self.insert_relative_to {
            Origin::Zero => 0,
            Origin::FirstIpv4 => 1,
            Origin::LastIpv4 => four.max(1),
            Origin::FirstIpv6 => four + 1,
            Origin::LastIpv6 => all.max(four + 1),
        };
        Some(self.insert?.saturating_add(origin)).filter(|number| *number <= all)
    }

    /// A warning for each part of the task that has no effect.
    fn warnings(&self, answer: &Answer) -> Vec<String> {
        let mut warnings = Vec::new();
        let for_a_rule = [
            ("route", self.route),
            ("log", self.log),
            ("insert", self.insert.is_some()),
            ("comment", given(&self.comment).is_some()),
        ];
        for (argument, _) in for_a_rule
            .iter()
            .filter(|(_, given)| *given && self.rule.is_none())
        {
            warnings.push(format!("`{argument}` has no effect without a `rule`"));
        }
        if self.state == Some(State::Reloaded) && !answer.get("status").contains("Status: active") {
            warnings.push("the firewall is disabled, so ufw loads no rules".to_owned());
        }
        // A place that counts from the last rule moves as rules are added.
        let is_fixed = matches!(
            self.insert_relative_to,
            Origin::Zero | Origin::FirstIpv4 | Origin::FirstIpv6
        );
        if let Some(position) = self.position(answer)
            && is_fixed
            && let Some((family, others)) = tables(&answer.get("without")).next()
        {
            let earlier = if family == "IPv6" {
                count_numbered(&answer.get("IPv4"))
            } else {
                0
            };
            let wanted = usize::try_from(position - earlier).unwrap_or(0);
            if is_overtaken(&tuples(&answer.get(family)), &others, wanted) {
                warnings.push(
                    "the rule stays behind one with another verdict; `insert` places only a new rule"
                        .to_owned(),
                );
            }
        }
        warnings
    }

    fn rule(&self, delete: bool, position: Option<i64>) -> Option<String> {
        let direction = self.direction.map(|direction| match direction {
            Direction::Out | Direction::Outgoing => " out",
            _ => " in",
        });
        let parts = [
            flags(&[("route", self.route), ("delete", delete)]),
            option("insert", position.filter(|_| !delete)),
            format!(" {}{}", word(self.rule?), direction.unwrap_or_default()),
            option("on", given(&self.interface)),
            option("in on", given(&self.interface_in)),
            option("out on", given(&self.interface_out)),
            flags(&[("log", self.log)]),
            option("from", given(&self.from_ip).or(Some("any"))),
            option("port", given(&self.from_port)),
            option("to", given(&self.to_ip).or(Some("any"))),
            option("port", given(&self.to_port)),
            option("proto", self.proto.map(word)),
            option("app", given(&self.name)),
            option("comment", given(&self.comment)),
        ];
        Some(parts.concat().trim_start().to_owned())
    }

    /// Each command that is needed, with what it changes.
    fn commands(&self, answer: &Answer, rule: Option<String>) -> Result<Vec<(String, Vec<Diff>)>> {
        let settings = answer.get("settings");
        let setting = |name: &str| {
            let value = settings
                .lines()
                .rev()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
            value.unwrap_or_default().trim_matches('"').to_lowercase()
        };
        let mut commands = Vec::new();
        let reset = self.state == Some(State::Reset);
        if reset {
            commands.push((
                "--force reset".to_owned(),
                vec![transition("ufw", "configured", "reset")],
            ));
        }
        if let Some(rule) = rule {
            if answer.get("tried") != "0" {
                return Err(answer.missing(format!(
                    "ufw refuses the rule `{rule}`: {}",
                    answer.get("trial").trim()
                )));
            }
            let trial = answer.get("trial");
            let mut diffs = Vec::new();
            for (family, after) in tables(&trial) {
                let before = tuples(&answer.get(family));
                if before != after {
                    diffs.push(Diff::text(
                        format!("ufw's {family} rules"),
                        Some(before),
                        Some(after),
                    ));
                }
            }
            if reset || !diffs.is_empty() {
                commands.push((rule, diffs));
            }
        }
        if let Some(policy) = self.default.map(word) {
            let (direction, chain) = match self.direction {
                Some(Direction::Out | Direction::Outgoing) => ("outgoing", "OUTPUT"),
                Some(Direction::Routed) => ("routed", "FORWARD"),
                _ => ("incoming", "INPUT"),
            };
            let before = setting(&format!("DEFAULT_{chain}_POLICY"))
                .replace("accept", "allow")
                .replace("drop", "deny");
            if reset || before != policy {
                let diff = transition(format!("ufw {direction}"), before, &policy);
                commands.push((format!("default {policy} {direction}"), vec![diff]));
            }
        }
        if let Some(level) = self.logging() {
            let before = setting("LOGLEVEL");
            let differs = if level == "on" {
                before == "off"
            } else {
                before != level
            };
            if reset || differs {
                commands.push((
                    format!("logging {level}"),
                    vec![transition("ufw logging", before, level)],
                ));
            }
        }
        let (command, before, after) =
            match (self.state, answer.get("status").contains("Status: active")) {
                (Some(State::Enabled), false) => ("--force enable", "disabled", "enabled"),
                (Some(State::Disabled), true) => ("disable", "enabled", "disabled"),
                (Some(State::Reloaded), _) => ("reload", "loaded", "reloaded"),
                _ => return Ok(commands),
            };
        commands.push((command.to_owned(), vec![transition("ufw", before, after)]));
        Ok(commands)
    }
}

impl Module for Ufw {
    /// The firewall's state, and the task's rule as arguments of `ufw`.
    type Observed = (Answer, Option<String>);

    fn check(&self) -> Result<()> {
        let matchers = [
            ("interface", &self.interface),
            ("interface_in", &self.interface_in),
            ("interface_out", &self.interface_out),
            ("from_ip", &self.from_ip),
            ("from_port", &self.from_port),
            ("to_ip", &self.to_ip),
            ("to_port", &self.to_port),
            ("name", &self.name),
        ];
        // An empty variable must not widen a rule to every address or port.
        for (argument, value) in matchers {
            let optional =
                argument.starts_with("interface") || argument == "from_port" || argument == "name";
            if let Some(value) = value
                && !(optional && value.is_empty())
            {
                check_name(argument, value)?;
            }
        }
        if let Some(comment) = &self.comment {
            check_line("comment", comment)?;
        }
        let acts = self.state.is_some()
            || self.default.is_some()
            || self.rule.is_some()
            || self.logging.is_some();
        let describes = self.delete
            || self.proto.is_some()
            || matchers.iter().any(|(_, value)| given(value).is_some());
        let levels = ["on", "off", "low", "medium", "high", "full"];
        refuse_arguments([
            (
                !acts,
                "state",
                "ufw needs `state`, `default`, `rule` or `logging`",
            ),
            (
                acts && describes && self.rule.is_none(),
                "delete",
                "ports, addresses, interfaces and `delete` need a `rule`",
            ),
            (
                self.default == Some(Verdict::Limit),
                "default",
                "`default` is allow, deny or reject",
            ),
            (
                self.logging().is_some_and(|level| !levels.contains(&level)),
                "logging",
                "`logging` is on, off, low, medium, high or full",
            ),
            (
                self.rule.is_some() && self.direction == Some(Direction::Routed),
                "direction",
                "for a routed rule, use `route: true`",
            ),
            (
                given(&self.interface).is_some() && self.direction.is_none(),
                "interface",
                "`interface` needs a `direction`",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Self::Observed> {
        let mut position = None;
        let mut removal = None;
        if self.insert.is_some() {
            position = self.position(&query(observer, RULES).await?);
            // A dry run of the rule's removal shows where the rule is now.
            if !self.delete {
                removal = self.rule(true, None);
            }
        }
        let rule = self.rule(self.delete, position);
        let removal = removal.map(|rule| format!("pv_field without; ufw --dry-run {rule} 2>&1"));
        let trial = rule
            .as_ref()
            .map(|rule| format!("pv_field trial; ufw --dry-run {rule} 2>&1; pv_field tried $?"));
        let status = self
            .state
            .map(|_| "pv_field status; ufw status verbose || exit");
        let text = format!(
            "pv_has ufw || exit 0; pv_field settings; cat /etc/default/ufw /etc/ufw/ufw.conf || exit\n\
             {RULES}\n{}\n{}\n{}",
            status.unwrap_or_default(),
            trial.unwrap_or_default(),
            removal.unwrap_or_default(),
        );
        Ok((query(observer, &text).await?, rule))
    }

    fn plan(&self, (answer, rule): Self::Observed) -> Result<Plan> {
        if !answer.has("settings") {
            return Err(answer.missing("the target has no `ufw`: install it first"));
        }
        let mut work = PlannedSteps::default();
        let mut commands = Vec::new();
        for (arguments, diffs) in self.commands(&answer, rule)? {
            let command = format!("ufw {arguments}");
            work.add(
                answer.step("ufw", format!("run `{command}`"), script(&command)),
                diffs,
            );
            commands.push(command);
        }
        Ok(work.plan(
            Report::new()
                .with("commands", commands)
                .warn_all(self.warnings(&answer)),
        ))
    }
}
