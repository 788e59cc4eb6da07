//! `pvbook doctor`: checks that a cluster is ready for a rollout, reading only, and says how to mend it.

mod api;
mod nodes;
mod privileges;

use serde_json::json;

use super::connection::ConnectionFlags;
use super::hosts::{ClusterFlags, Hosts};
use super::load::rendered;
use super::{Exit, Failure, block_on, settings};
use crate::report::{self, count};
use crate::secrets;

#[derive(clap::Args)]
pub struct Args {
    /// Do not try SSH to the nodes, which only snippets need
    #[arg(long)]
    no_ssh: bool,
    /// `json` prints one line for each check
    #[arg(long, value_enum, default_value = "text")]
    output: Output,
    #[command(flatten)]
    hosts: ClusterFlags,
    #[command(flatten)]
    ssh: ConnectionFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Ok,
    Warning,
    Problem,
}

/// The outcome of one check.
struct Finding {
    verdict: Verdict,
    topic: &'static str,
    text: String,
    /// What to do or to run, a line each.
    fix: Vec<String>,
}

impl Finding {
    fn new(verdict: Verdict, topic: &'static str, text: impl Into<String>) -> Self {
        Self {
            verdict,
            topic,
            text: text.into(),
            fix: Vec::new(),
        }
    }

    fn fix(mut self, line: impl Into<String>) -> Self {
        self.fix.push(line.into());
        self
    }
}

/// Prints each finding as it comes, since a check may wait on a dead machine.
struct Findings {
    output: Output,
    cluster: String,
    problems: usize,
    warnings: usize,
}

impl Findings {
    fn add(
        &mut self,
        Finding {
            verdict,
            topic,
            text,
            fix,
        }: Finding,
    ) {
        self.problems += usize::from(verdict == Verdict::Problem);
        self.warnings += usize::from(verdict == Verdict::Warning);
        let status = match verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Problem => "problem",
        };
        if self.output == Output::Json {
            let mut line = json!({
                "event": "check", "cluster": self.cluster, "check": topic, "status": status, "msg": text, "fix": fix,
            });
            secrets::redact_json(&mut line);
            return report::out_verbatim(format!("{line}\n").as_bytes());
        }
        let lines: Vec<&str> = text.lines().chain(fix.iter().map(String::as_str)).collect();
        report::out(&format!(
            "  {status:<8} {topic:<12} {}",
            lines.join(&format!("\n{:24}", ""))
        ));
    }

    fn say(&self, text: &str) {
        if self.output == Output::Text {
            report::out(text);
        }
    }
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let settings = settings()?;
    let defaults = args.ssh.variables(&settings)?;
    block_on(async {
        let hosts = Hosts::load(&args.hosts, &settings).await?;
        let mut findings = Findings {
            output: args.output,
            cluster: String::new(),
            problems: 0,
            warnings: 0,
        };
        let mut unreachable = false;
        for connection in hosts.connections().map_err(rendered)? {
            findings.cluster = connection
                .urls
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(", ");
            findings.say(&format!(
                "{} as {}",
                findings.cluster,
                connection.credentials.identity()
            ));
            let (client, version) = match api::endpoints(&connection, &mut findings).await {
                Ok(reached) => reached,
                Err(error) => {
                    unreachable |= error.is_unreachable();
                    continue;
                }
            };
            let nodes = api::membership(&client, &mut findings).await;
            privileges::check(&client, version, &mut findings).await;
            let logins = if args.no_ssh {
                None
            } else {
                Some(nodes::Logins {
                    hosts: &hosts,
                    defaults: &defaults,
                })
            };
            nodes::check(&client, &nodes, logins, &mut findings).await;
        }
        findings.say(&format!(
            "{}, {}",
            count(findings.problems, "problem"),
            count(findings.warnings, "warning")
        ));
        Ok(match findings.problems {
            0 => Exit::Done,
            _ if unreachable => Exit::Unreachable,
            _ => Exit::HostFailed,
        })
    })
}
