//! A rule in a PAM service's file, as pam.conf(5) describes it.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

const SIMPLE_CONTROLS: &str = "definitive include optional required requisite substack sufficient";
const RETURN_VALUES: &str = "abort acct_expired auth_err authinfo_unavail authtok_disable_aging authtok_err \
    authtok_expired authtok_lock_busy authtok_recover_err bad_item buf_err conv_again conv_err cred_err cred_expired \
    cred_insufficient cred_unavail default ignore incomplete maxtries module_unknown new_authtok_reqd no_module_data \
    open_err perm_denied service_err session_err success symbol_err system_err try_again user_unknown";
const ACTIONS: &str = "bad die done ignore ok reset";

#[derive(Clone, PartialEq)]
pub(super) struct Rule {
    pub kind: String,
    pub control: String,
    pub module: String,
    pub arguments: Vec<String>,
}

/// The words of a line. Square brackets hold one together.
pub(super) fn split(text: &str) -> Vec<String> {
    static WORD: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\[(?:\\\]|[^\]])*\]|\S+").ok());
    let words = WORD.iter().flat_map(|word| word.find_iter(text));
    words.map(|word| word.as_str().to_owned()).collect()
}

/// A control as rules are compared by it.
pub(super) fn plain_control(control: &str) -> String {
    control.replace(" = ", "=")
}

pub(super) fn is_valid_control(control: &str) -> bool {
    let is_among = |word: &str, list: &str| list.split_whitespace().any(|known| known == word);
    let Some(pairs) = control
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    else {
        return is_among(control, SIMPLE_CONTROLS);
    };
    plain_control(pairs).split_whitespace().all(|pair| {
        pair.split_once('=').is_some_and(|(value, action)| {
            is_among(value, RETURN_VALUES)
                && (is_among(action, ACTIONS) || action.parse::<u32>().is_ok())
        })
    })
}

impl Rule {
    /// `None` for a comment, an empty line or an `@include`.
    pub fn parse(line: &str) -> Option<Self> {
        if line.trim_start().starts_with(['#', '@']) {
            return None;
        }
        let mut words = split(line).into_iter();
        Some(Self {
            kind: words.next()?,
            control: plain_control(&words.next()?),
            module: words.next()?,
            arguments: words.collect(),
        })
    }

    /// Whether the two differ at most in their arguments.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.kind, &self.control, &self.module) == (&other.kind, &other.control, &other.module)
    }

    /// Adds the argument, or gives the one with the same key its value.
    pub fn set_argument(&mut self, argument: &str) {
        let key = |argument: &str| argument.split_inclusive('=').next().map(str::to_owned);
        match self
            .arguments
            .iter_mut()
            .find(|own| key(own) == key(argument))
        {
            Some(own) => argument.clone_into(own),
            None => {
                // What follows a `#` is a comment.
                let comment = self.arguments.iter().position(|own| own.starts_with('#'));
                self.arguments
                    .insert(comment.unwrap_or(self.arguments.len()), argument.to_owned());
            }
        }
    }
}

/// In Ansible's layout.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<11}{} {}", self.kind, self.control, self.module)?;
        self.arguments
            .iter()
            .try_for_each(|argument| write!(f, " {argument}"))
    }
}
