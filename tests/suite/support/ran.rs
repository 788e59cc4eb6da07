//! What a command printed, and assertions that show all of it when they fail.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;

pub struct Ran {
    line: String,
    /// `None` while it runs.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A finished task on one host.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Task {
    pub host: String,
    pub name: String,
    pub status: String,
    pub result: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Counts {
    pub ok: u32,
    pub changed: u32,
    #[serde(alias = "failures")]
    pub failed: u32,
    pub unreachable: u32,
    pub skipped: u32,
    pub rescued: u32,
    pub ignored: u32,
    #[serde(default)]
    pub undetermined: u32,
}

impl Ran {
    pub(super) fn new(line: String, stdout: String, stderr: String) -> Self {
        Self {
            line,
            code: None,
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code}\n{self}");
        self
    }

    /// Looks in standard output and standard error.
    pub fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.contains(text), "expected {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.contains(text), "did not expect {text:?}\n{self}");
        self
    }

    /// Standard output as one JSON document.
    #[track_caller]
    pub fn document(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("not JSON: {error}\n{self}"))
    }

    /// The JSON events of one kind. Every line of standard output must be JSON.
    #[track_caller]
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let parse = |line| {
            serde_json::from_str(line).unwrap_or_else(|error| panic!("not JSON: {error}\n{self}"))
        };
        self.stdout
            .lines()
            .map(parse)
            .filter(|event: &Value| event["event"] == kind)
            .collect()
    }

    /// In the order in which they finished.
    #[track_caller]
    pub fn tasks(&self) -> Vec<Task> {
        self.events("task")
            .into_iter()
            .map(|event| serde_json::from_value(event).unwrap())
            .collect()
    }

    /// The last task of that name on that host.
    #[track_caller]
    pub fn task(&self, host: &str, name: &str) -> Task {
        let found = self
            .tasks()
            .into_iter()
            .rfind(|task| task.host == host && task.name == name);
        found.unwrap_or_else(|| panic!("no task {name:?} on {host}\n{self}"))
    }

    #[track_caller]
    pub fn recap(&self) -> BTreeMap<String, Counts> {
        let recap = self
            .events("recap")
            .pop()
            .unwrap_or_else(|| panic!("no recap\n{self}"));
        serde_json::from_value(recap["hosts"].clone()).unwrap()
    }

    /// The number of changed tasks over all hosts.
    #[track_caller]
    pub fn changed(&self) -> u32 {
        self.recap().values().map(|counts| counts.changed).sum()
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "$ {}\nexit code: {:?}\n--- stdout\n{}--- stderr\n{}",
            self.line, self.code, self.stdout, self.stderr
        )
    }
}
