use pvbook_converge::{Diff, Json, Map, Module, Observer, Plan, Report, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::arguments::{refuse_arguments, word_of};
use crate::host::admin::{Answer, PlannedSteps, check_line, check_word, flags, query, script};

pub(super) static SPEC: Spec = Spec::host::<Debconf>("debconf")
    .example("- debconf:\n    name: postfix\n    question: postfix/mailname\n    vtype: string\n    value: example.com\n")
    .returns(&[
        ("current", "The answer that was set. Without a change, all of the package's answers."),
        ("previous", "The answer before a change."),
    ]);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ValueType {
    Boolean,
    Error,
    Multiselect,
    Note,
    Password,
    Seen,
    Select,
    String,
    Text,
    Title,
}

/// Answers a question that a Debian package asks when it is installed, or lists its answers.
#[derive(Deserialize, JsonSchema)]
struct Debconf {
    /// The package.
    #[schemars(extend("x-aliases" = ["pkg"]))]
    name: String,
    /// The question. It needs `vtype` and `value`.
    #[schemars(extend("x-aliases" = ["selection", "setting"]))]
    question: Option<String>,
    /// The question's type. To compare a `password`, the target needs debconf-utils.
    vtype: Option<ValueType>,
    /// The answer; for `multiselect`, a list.
    #[schemars(extend("x-aliases" = ["answer"]))]
    value: Option<Json>,
    /// Do not mark the question as seen.
    #[serde(default)]
    unseen: bool,
}

fn text_of(value: &Json) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// debconf-show prints `* QUESTION: ANSWER`, with the star only for a question that has been seen.
fn answers(listing: &str) -> Map {
    let mut answers = Map::new();
    for (question, answer) in listing.lines().filter_map(|line| line.split_once(':')) {
        let question = question.trim_start_matches('*').trim();
        answers.insert(question.to_owned(), answer.trim().into());
    }
    answers
}

impl Debconf {
    /// The answer as debconf is given it. Ansible sorts a list if the question has an answer already.
    fn wanted(&self, sorts: bool) -> String {
        match (&self.value, self.vtype) {
            (Some(Json::Array(choices)), _) => {
                let mut choices: Vec<_> = choices.iter().map(text_of).collect();
                if sorts {
                    choices.sort();
                }
                choices.join(", ")
            }
            (Some(value), Some(ValueType::Boolean)) => text_of(value).to_lowercase(),
            (Some(value), _) => text_of(value),
            (None, _) => String::new(),
        }
    }

    /// The stored answer, spelt as [`Debconf::wanted`] would spell it.
    fn comparable(&self, shown: &str, answer: &Answer) -> String {
        match (&self.value, self.vtype) {
            (_, Some(ValueType::Password)) => answer.get("password"),
            (_, Some(ValueType::Boolean)) => shown.to_lowercase(),
            (Some(Json::Array(_)), _) => {
                let mut choices: Vec<_> = shown.split(',').map(str::trim).collect();
                choices.sort_unstable();
                choices.join(", ")
            }
            _ => shown.to_owned(),
        }
    }
}

impl Module for Debconf {
    type Observed = Answer;

    fn check(&self) -> Result<()> {
        check_word("name", &self.name)?;
        if let Some(question) = &self.question {
            check_word("question", question)?;
        }
        check_line("value", &self.wanted(false))?;
        let given = [
            self.question.is_some(),
            self.vtype.is_some(),
            self.value.is_some(),
        ];
        let choices = self.value.as_ref().and_then(Json::as_array);
        refuse_arguments([
            (
                given.contains(&true) && given.contains(&false),
                "question",
                "`question`, `vtype` and `value` go together",
            ),
            (
                choices.is_some() && self.vtype != Some(ValueType::Multiselect),
                "value",
                "only a `multiselect` takes a list",
            ),
            (
                choices.is_some_and(|choices| !choices.iter().all(Json::is_string)),
                "value",
                "each choice of a `multiselect` must be text",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        let mut text = format!(
            "pv_need debconf-show; a=$(debconf-show {}) || exit; pv_field answers \"$a\"\n",
            quote(&self.name)
        );
        if let (Some(question), Some(ValueType::Password)) = (&self.question, self.vtype) {
            observer.secret(&self.wanted(false));
            text += &format!(
                "q={}; case $a in *\" $q:\"*)\n\
                 pv_need debconf-get-selections 'install debconf-utils'; pv_field password\n\
                 debconf-get-selections | q=$q awk -F'\\t' '$2 == ENVIRON[\"q\"] {{ print $4; exit }}';; esac",
                quote(question)
            );
        }
        query(observer, &text).await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let mut answers = answers(&answer.get("answers"));
        let report = Report::new().with("msg", "");
        let (Some(question), Some(vtype)) = (&self.question, self.vtype) else {
            return Ok(report.with("current", answers).into());
        };
        let before = answers.get(question).map(text_of);
        let wanted = self.wanted(before.is_some());
        if before
            .as_ref()
            .is_some_and(|shown| self.comparable(shown, &answer) == wanted)
        {
            return Ok(report.with("current", answers).into());
        }
        let selection = format!("{} {question} {} {wanted}", self.name, word_of(&vtype));
        let command = format!(
            "printf '%s\\n' {} | debconf-set-selections{}",
            quote(&selection),
            flags(&[("-u", self.unseen)])
        );
        // Of a question that had no answer, Ansible gives all the others too.
        answers.retain(|other, _| before.is_none() || other == question);
        answers.entry(question).or_insert("".into());
        let diff = Diff::value(question, before, Some(wanted.clone()));
        let mut work = PlannedSteps::default();
        work.add(
            answer.step("debconf", format!("answer {question}"), script(&command)),
            [diff.private(vtype == ValueType::Password)],
        );
        Ok(work.plan(
            report
                .with("current", json!({ question: wanted }))
                .with("previous", answers),
        ))
    }
}
