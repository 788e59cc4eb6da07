use pvbook_converge::{Error, Json, Map, Module, Observer, Plan, Report, Result, Spec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::arguments::yes;
use crate::host::admin::{Answer, check_name, option, query, words};

pub(super) static SPEC: Spec = Spec::host::<Getent>("getent")
    .read_only()
    .example("- getent:\n    database: passwd\n    key: deploy\n")
    .returns(&[(
        "ansible_facts",
        "`getent_DATABASE`: each entry's other fields, by its first.",
    )]);

/// Looks up entries of a name service database.
#[derive(Deserialize, JsonSchema)]
struct Getent {
    /// Such as `passwd`, `group` or `hosts`.
    database: String,
    /// The entry to find. Without it, all are listed.
    key: Option<String>,
    /// Ask only this source, such as `files`.
    service: Option<String>,
    /// What separates fields: `:` for the account databases, and white space for others.
    split: Option<String>,
    /// Fail if `key` is not found.
    #[serde(default = "yes")]
    fail_key: bool,
}

impl Getent {
    fn entries(&self, text: &str) -> Map {
        let colons = matches!(
            self.database.as_str(),
            "passwd" | "shadow" | "group" | "gshadow"
        );
        let separator = match self.split.as_deref() {
            Some(split) if !split.is_empty() => Some(split),
            _ if colons => Some(":"),
            _ => None,
        };
        let mut entries = Map::new();
        for line in text.lines() {
            let fields: Vec<_> = match separator {
                Some(separator) => line.split(separator).collect(),
                None => line.split_whitespace().collect(),
            };
            let Some((key, rest)) = fields.split_first() else {
                continue;
            };
            // A key that repeats gets a list of lists.
            match entries.get_mut(*key) {
                Some(Json::Array(lists)) if lists.first().is_some_and(Json::is_array) => {
                    lists.push(rest.into())
                }
                Some(first) => *first = json!([first.take(), rest]),
                None => {
                    entries.insert((*key).to_owned(), rest.into());
                }
            }
        }
        entries
    }
}

impl Module for Getent {
    type Observed = Answer;

    fn check(&self) -> Result<()> {
        check_name("database", &self.database)?;
        if let Some(key) = &self.key {
            check_name("key", key)?;
        }
        Ok(())
    }

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        let arguments =
            option("-s", self.service.as_ref()) + &words([&self.database]) + &words(&self.key);
        query(
            observer,
            &format!("pv_need getent; pv_field entries; getent{arguments}; pv_field status $?"),
        )
        .await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let database = &self.database;
        let key = self.key.clone().unwrap_or_default();
        let report = |entries: Json| {
            Report::new().with(
                "ansible_facts",
                json!({format!("getent_{database}"): entries}),
            )
        };
        let missing = format!("`{key}` could not be found in the {database} database");
        match answer.get("status").as_str() {
            "0" => Ok(report(self.entries(&answer.get("entries")).into()).into()),
            "2" if self.fail_key => Err(Error::failed(missing)),
            "2" => Ok(report(json!({key: null})).with("msg", missing).into()),
            "3" => Err(
                Error::failed(format!("the {database} database cannot be listed"))
                    .help("give a `key`"),
            ),
            _ => Err(Error::failed(format!(
                "getent knows no database called `{database}`"
            ))),
        }
    }
}
