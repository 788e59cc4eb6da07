//! Rules for the values that PVE takes, so that a plan promises no write that it refuses.

use std::net::IpAddr;

use ipnet::IpNet;
use pvbook_converge::{AtArgument, Error, Json, Result};
use regex::Regex;

use super::fields::{is_empty, wire};

/// Fields, each with its rule. Several names can share one, joined by spaces.
pub(super) type Rules = &'static [(&'static str, Rule)];

/// A list follows a rule if each of its items does.
pub(super) enum Rule {
    /// Words, joined by spaces.
    OneOf(&'static str),
    Between(u64, u64),
    AtLeast(u64),
    /// A boolean inside a map, where no schema has converted it.
    Flag,
    /// One line of at most this many characters.
    Line(usize),
    /// A regular expression for the whole text, and what to call such a text.
    Pattern(&'static str, &'static str),
    /// A DNS name or an IP address.
    Host,
    Network,
    /// A property string's keys. No other key is allowed.
    Map(Rules),
}

/// Whether the text is labels joined by dots, which is PVE's rule for DNS names and for Graphite's paths.
pub(super) fn is_dotted_name(text: &str) -> bool {
    text.split('.').all(|label| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    })
}

impl Rule {
    /// What the rule takes, unless this is such a value.
    fn unmet_by(&self, value: &Json) -> Option<String> {
        let text = wire(value);
        let number = text.parse::<u64>().ok();
        let (is_met, expected) = match *self {
            Self::OneOf(words) => (
                words.split(' ').any(|word| word == text),
                format!("one of {}", words.replace(' ', ", ")),
            ),
            Self::Between(least, most) => (
                number.is_some_and(|number| (least..=most).contains(&number)),
                format!("a whole number from {least} to {most}"),
            ),
            Self::AtLeast(least) => (
                number.is_some_and(|number| number >= least),
                format!("a whole number from {least} up"),
            ),
            Self::Flag => (matches!(number, Some(0 | 1)), "true or false".to_owned()),
            Self::Line(longest) => (
                text.chars().count() <= longest && !text.contains(char::is_control),
                format!("one line of at most {longest} characters"),
            ),
            Self::Pattern(pattern, what) => (
                Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|regex| regex.is_match(&text)),
                what.to_owned(),
            ),
            Self::Host => (
                is_dotted_name(&text) || text.parse::<IpAddr>().is_ok(),
                "a DNS name or an IP address".to_owned(),
            ),
            Self::Network => (
                text.parse::<IpNet>().is_ok_and(|net| net.prefix_len() >= 8),
                "a network such as 192.0.2.0/24".to_owned(),
            ),
            Self::Map(_) => (value.is_object(), "a map".to_owned()),
        };
        (!is_met).then_some(expected)
    }

    /// The message never quotes the value, which may be a secret.
    fn check(&self, name: &str, value: &Json) -> Result<()> {
        if let (Self::Map(rules), Json::Object(map)) = (self, value) {
            for (key, value) in map {
                let Some(rule) = rule_of(rules, key) else {
                    let known: Vec<&str> = rules.iter().map(|(names, _)| *names).collect();
                    let error = Error::invalid(format!("`{name}` has no key `{key}`"));
                    let help = format!("it has {}", known.join(" ").replace(' ', ", "));
                    return Err(error.help(help).at(key));
                };
                rule.check(key, value).at(key)?;
            }
            return Ok(());
        }
        let items = match value {
            Json::Array(items) => items.as_slice(),
            // An empty value unsets the field.
            single if is_empty(single) => &[],
            single => std::slice::from_ref(single),
        };
        match items.iter().find_map(|item| self.unmet_by(item)) {
            Some(expected) => Err(Error::invalid(format!("`{name}` takes {expected}"))),
            None => Ok(()),
        }
    }
}

fn rule_of(rules: Rules, key: &str) -> Option<&'static Rule> {
    let mut rules = rules.iter();
    let (_, rule) = rules.find(|(names, _)| names.split(' ').any(|name| name == key))?;
    Some(rule)
}

/// The fields that a task gives, each with the name of its argument.
fn given(fields: &Json) -> impl Iterator<Item = (&str, String, &Json)> {
    let fields = fields.as_object().into_iter().flatten();
    fields
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.as_str(), key.replace('-', "_"), value))
}

/// Checks each field that has a rule. Its argument has the same name, with underscores for hyphens.
pub(super) fn check_values(fields: &Json, rules: Rules) -> Result<()> {
    Error::all(given(fields).filter_map(|(key, argument, value)| {
        let checked = rule_of(rules, key)?.check(&argument, value);
        checked.at(argument).err()
    }))
}

/// Refuses an empty value for the fields that PVE cannot unset.
pub(super) fn check_not_unset(fields: &Json, keys: &[&str]) -> Result<()> {
    match given(fields).find(|(key, _, value)| keys.contains(key) && is_empty(value)) {
        Some((_, argument, _)) => {
            Err(Error::invalid(format!("`{argument}` cannot be empty")).at(argument))
        }
        None => Ok(()),
    }
}

/// Refuses a field that is not among `allowed`, which are joined by spaces. `choice` is what decides that, such as
/// "`type: smtp`".
pub(super) fn check_belonging(fields: &Json, allowed: &str, choice: &str) -> Result<()> {
    match given(fields).find(|(key, ..)| !allowed.split_whitespace().any(|name| name == *key)) {
        Some((_, argument, _)) => {
            let message = format!("`{argument}` does not go with {choice}");
            Err(Error::invalid(message).at(argument))
        }
        None => Ok(()),
    }
}

/// As [`check_belonging`], for the argument `type`, which may be left out.
pub(super) fn check_type(fields: &Json, allowed: &str, kind: Option<String>) -> Result<()> {
    let choice = kind.map_or("a task without `type`".to_owned(), |kind| {
        format!("`type: {kind}`")
    });
    check_belonging(fields, allowed, &choice)
}
