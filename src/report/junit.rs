//! `--junit`: a suite per play, and a case per host and task.

use std::time::Duration;

use super::markup::escape;
use super::{Event, Finished, Status};

#[derive(Default)]
pub(super) struct Junit {
    suites: Vec<Suite>,
}

#[derive(Default)]
struct Suite {
    name: String,
    cases: String,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    tests: usize,
    failures: usize,
    errors: usize,
    skipped: usize,
    time: Duration,
}

impl Totals {
    fn attributes(&self) -> String {
        let Self {
            tests,
            failures,
            errors,
            skipped,
            time,
        } = self;
        let time = time.as_secs_f64();
        format!(
            r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time:.3}""#
        )
    }
}

impl Junit {
    pub fn note(&mut self, event: &Event) {
        match event {
            Event::PlayStarted { name, .. } => self.suites.push(Suite {
                name: escape(name),
                ..Suite::default()
            }),
            Event::Error(message) => self.run_error(message),
            _ => {}
        }
    }

    /// A problem outside any task must still turn the report red.
    pub fn run_error(&mut self, message: &str) {
        self.add("pvbook", "run", Duration::ZERO, Some(("error", message)));
    }

    pub fn finished(&mut self, finished: &Finished, took: Duration) {
        let element = match finished.status {
            Status::Failed if finished.stops_host() => Some("failure"),
            Status::Unreachable if finished.stops_host() => Some("error"),
            Status::Skipped | Status::Undetermined => Some("skipped"),
            _ => None,
        };
        let message = element.map(|_| finished.message());
        self.add(
            &finished.host,
            &finished.task.name,
            took,
            element.zip(message.as_deref()),
        );
    }

    fn add(&mut self, host: &str, name: &str, took: Duration, verdict: Option<(&str, &str)>) {
        if self.suites.is_empty() {
            self.suites.push(Suite {
                name: "pvbook".into(),
                ..Suite::default()
            });
        }
        let Some(Suite { cases, totals, .. }) = self.suites.last_mut() else {
            return;
        };
        totals.tests += 1;
        totals.time += took;
        let host = escape(host);
        let name = escape(name);
        let time = took.as_secs_f64();
        cases.push_str(&format!(
            r#"    <testcase classname="{host}" name="{name}" time="{time:.3}""#
        ));
        let Some((element, message)) = verdict else {
            return cases.push_str("/>\n");
        };
        match element {
            "failure" => totals.failures += 1,
            "error" => totals.errors += 1,
            _ => totals.skipped += 1,
        }
        let message = escape(message);
        let summary = message.split("&#10;").next().unwrap_or_default();
        cases.push_str(&format!(
            "><{element} message=\"{summary}\">{message}</{element}></testcase>\n"
        ));
    }

    pub fn document(&self) -> String {
        let mut xml = String::from(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"pvbook\">\n",
        );
        for Suite {
            name,
            cases,
            totals,
        } in &self.suites
        {
            xml.push_str(&format!(
                "  <testsuite name=\"{name}\" {}>\n{cases}  </testsuite>\n",
                totals.attributes()
            ));
        }
        xml + "</testsuites>\n"
    }
}
