//! What one task on one host must not show.
//!
//! The templar says which texts it made from a secret. They are masked in this task's output alone, so that a short
//! or common one, such as a Vault value's length, garbles nothing else.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use pvbook_converge::Diff;
use serde_json::Value;

use super::matcher::Secrets;
use super::{MASK, Origin, SecretText, VaultTexts, appearance, shows_private, watch};

/// A shorter part of a secret, such as `tcp`, says nothing of it.
const SHORTEST_PART: usize = 4;

tokio::task_local! {
    static RUNNING: Rc<TaskSecrets>;
}

#[derive(Default)]
pub struct TaskSecrets {
    pub no_log: Cell<bool>,
    /// The module's arguments or files came from a secret, and not only a condition or the connection.
    pub(super) given_to_module: Cell<bool>,
    /// Results and names are also searched for what looks like a secret, as diffs always are.
    pub(super) by_appearance: bool,
    matcher: RefCell<Secrets>,
    /// All the secrets, each followed by a NUL.
    texts: RefCell<String>,
    /// How much of `texts` has been split into a command's arguments.
    split_up_to: Cell<usize>,
    /// The runs of letters and digits in them. They rule out most texts as parts, with no search of `texts`.
    words: RefCell<HashSet<Box<str>>>,
    /// Those that the task's values took from a vault. A login does not count: the user name `root` in a vault
    /// must not make every fact that holds the word a Vault value.
    from_vault: VaultTexts,
}

impl TaskSecrets {
    /// `forecasting` is true in a plan and in check mode.
    pub fn new(forecasting: bool) -> Self {
        Self {
            by_appearance: forecasting && !shows_private(),
            ..Self::default()
        }
    }

    /// Runs `render`, and takes in the texts that it makes from a secret.
    pub fn collect<T>(&self, render: impl FnOnce() -> T) -> T {
        let (rendered, texts) = watch(render);
        self.add(texts.into_iter().map(|secret| secret.text));
        rendered
    }

    /// As `collect`, for values that are kept as variables.
    pub fn collect_values<T>(&self, render: impl FnOnce() -> T) -> T {
        let (rendered, texts) = watch(render);
        self.from_vault.add(&texts);
        self.add(texts.into_iter().map(|secret| secret.text));
        rendered
    }

    fn add(&self, texts: impl IntoIterator<Item = Arc<str>>) {
        for text in texts {
            if !shows_private() && self.matcher.borrow_mut().add(&text, 1) {
                self.texts.borrow_mut().extend([&*text, "\0"]);
                self.words
                    .borrow_mut()
                    .extend(words_of(&text).map(Box::from));
            }
        }
    }

    /// Takes in secret texts that the module is given.
    pub fn add_for_module(&self, texts: Vec<SecretText>) {
        if !texts.is_empty() && !shows_private() {
            self.given_to_module.set(true);
        }
        self.from_vault.add(&texts);
        self.add(texts.into_iter().map(|secret| secret.text));
    }

    /// Makes the log and the warnings of `work` keep this task's secrets.
    pub fn guard<T>(self: Rc<Self>, work: impl Future<Output = T>) -> impl Future<Output = T> {
        RUNNING.scope(self, work)
    }

    pub fn running_has_no_log() -> bool {
        RUNNING.try_with(|task| task.no_log.get()).unwrap_or(false)
    }

    /// Masks the secrets of the running task, if there is one.
    pub fn mask_for_running(text: &str) -> String {
        RUNNING
            .try_with(|task| task.mask(text))
            .unwrap_or_else(|_| text.to_owned())
    }

    pub fn mask_diff_for_running(diff: &mut Diff) {
        let running = RUNNING.try_with(Rc::clone);
        running.unwrap_or_default().mask_diff(diff);
    }

    pub fn is_empty(&self) -> bool {
        self.texts.borrow().is_empty() && self.from_vault.is_empty()
    }

    pub(super) fn mask_own<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.matcher.borrow().redact(text)
    }

    /// Whether a module could have cut `text` out of a secret, as it splits a command into words.
    pub(super) fn is_part(&self, text: &str) -> bool {
        let words = self.words.borrow();
        text.len() >= SHORTEST_PART
            && words_of(text).all(|word| words.contains(word))
            && self.texts.borrow().contains(text)
    }

    /// Why `text` is secret, if it holds one of these secrets or is a part of one.
    pub fn origin_of(&self, text: &str) -> Option<Origin> {
        if self.from_vault.occur_in(text) {
            Some(Origin::Vault)
        } else if matches!(self.mask_own(text), Cow::Owned(_)) || self.is_part(text) {
            Some(Origin::Other)
        } else {
            None
        }
    }

    pub fn mask(&self, text: &str) -> String {
        // The registered secrets go first, as one that has lost a part to another mask could not be recognised.
        let text = super::redact(text);
        let text = self.mask_own(&text);
        if self.by_appearance {
            appearance::mask_lines(&text).join("\n")
        } else {
            text.into_owned()
        }
    }

    /// Takes in what a module that was given a secret may have made of it.
    pub fn add_output(&self, result: &serde_json::Map<String, Value>) {
        if !self.given_to_module.get() {
            return;
        }
        let field = |name: &str| result.get(name).and_then(Value::as_str);
        // A short password can be found from the checksum of a file that holds it.
        self.add(
            ["checksum", "md5sum"]
                .into_iter()
                .filter_map(field)
                .map(Arc::from),
        );
        // A program can print a secret in any form.
        if let Some(stdout) = field("stdout") {
            // Its complaints quote single arguments, into which a secret may have been split.
            // A loop comes here for each item, so the secrets that were split before are passed over.
            let texts = self.texts.borrow()[self.split_up_to.get()..].to_owned();
            let words = texts.split(|c: char| c.is_whitespace() || c == '\0');
            self.add(
                words
                    .filter(|word| word.len() >= SHORTEST_PART)
                    .map(Arc::from),
            );
            self.split_up_to.set(self.texts.borrow().len());
            self.add([Arc::from(stdout)]);
        }
    }

    pub fn mask_json(&self, value: &mut Value) {
        if self.by_appearance || !self.is_empty() {
            self.mask_field("", value);
        }
    }

    fn mask_field(&self, name: &str, value: &mut Value) {
        let is_named = |text: &str| self.by_appearance && appearance::is_named_secret(name, text);
        match value {
            Value::String(text) if is_named(text) => *text = MASK.into(),
            Value::String(text) => {
                let masked = self.mask(text);
                *text = if masked == *text && self.is_part(text) {
                    MASK.into()
                } else {
                    masked
                };
            }
            // Scripts depend on `rc`, which a secret can equal only by chance.
            Value::Number(number) if name != "rc" => {
                let digits = number.to_string();
                if self.matcher.borrow().contains(&digits) || is_named(&digits) {
                    *value = MASK.into();
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.mask_field(name, item);
                }
            }
            Value::Object(map) => {
                for (name, item) in map.iter_mut() {
                    self.mask_field(name, item);
                }
                self.matcher.borrow().redact_keys(map);
            }
            Value::Number(_) | Value::Null | Value::Bool(_) => {}
        }
    }
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
}
