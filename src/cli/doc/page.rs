//! One module's reference, as terminal text or as Markdown.

use pvbook_converge::{Kind, Param, Spec};
use serde_json::Value as Json;

use super::SCHEMA_FILE;
use crate::playbook::Directive;

pub const GENERATED: &str =
    "<!-- Written by `pvbook doc --write`. Edit the module's source, not this page. -->";
const WIDTH: usize = 80;
/// In the list of modules, a longer name gets a line of its own.
const NAME_WIDTH: usize = 16;
const FAMILIES: [&str; 3] = ["Proxmox VE", "Hosts and guests", "The engine"];

pub struct Page {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    family: &'static str,
    about: String,
    collections: &'static [&'static str],
    arguments: Vec<Argument>,
    returns: &'static [(&'static str, &'static str)],
    refused: &'static [(&'static str, &'static str)],
    example: &'static str,
}

struct Argument {
    name: String,
    /// The type, and whether it is required.
    kind: String,
    about: String,
}

impl Page {
    pub fn of_module(spec: &'static Spec) -> Self {
        let mut arguments = Vec::new();
        for param in spec.params() {
            arguments.push(Argument::of(param, spec.free_form == Some(&param.name)));
            nested(&param.name, &param.schema, &mut arguments);
        }
        let [pve, host, engine] = FAMILIES;
        Self {
            name: spec.name,
            aliases: spec.aliases,
            family: match spec.kind {
                Kind::Pve => pve,
                Kind::Host => host,
                Kind::Engine => engine,
            },
            about: description(spec.schema()).to_owned(),
            collections: spec.collections,
            arguments,
            returns: spec.returns,
            refused: spec.refused,
            example: spec.example,
        }
    }

    pub fn of_directive(directive: &Directive) -> Self {
        let argument = |(at, (name, about)): (usize, &(&str, &str))| Argument {
            name: (*name).to_owned(),
            kind: if at == 0 {
                "required, free-form"
            } else {
                "optional"
            }
            .to_owned(),
            about: (*about).to_owned(),
        };
        Self {
            name: directive.name,
            aliases: &[],
            family: FAMILIES[2],
            about: directive.about.to_owned(),
            collections: &["ansible.builtin"],
            arguments: directive
                .arguments
                .iter()
                .enumerate()
                .map(argument)
                .collect(),
            returns: &[],
            refused: &[],
            example: directive.example,
        }
    }

    /// The first sentence.
    fn summary(&self) -> String {
        let opening = one_line(self.about.split("\n\n").next().unwrap_or_default());
        opening
            .split_inclusive(". ")
            .next()
            .unwrap_or_default()
            .trim_end()
            .to_owned()
    }

    fn other_names(&self) -> Option<String> {
        let qualified = self
            .collections
            .iter()
            .map(|collection| format!("{collection}.{}", self.name));
        let names: Vec<_> = self
            .aliases
            .iter()
            .map(|alias| (*alias).to_owned())
            .chain(qualified)
            .collect();
        if names.is_empty() {
            return None;
        }
        Some(format!("Also called `{}`.", names.join("`, `")))
    }

    pub fn text(&self) -> String {
        let mut parts = vec![format!("{}\n", self.name.to_uppercase())];
        parts.extend(
            self.about
                .split("\n\n")
                .map(str::to_owned)
                .chain(self.other_names())
                .map(|part| wrapped(&part, 2)),
        );
        let entry = |name: &str, about: &str| format!("  {name}\n{}", wrapped(about, 6));
        let arguments = self
            .arguments
            .iter()
            .map(|arg| entry(&format!("{} ({})", arg.name, arg.kind), &arg.about));
        let pairs = |pairs: &[(&str, &str)]| {
            pairs
                .iter()
                .map(|(name, about)| entry(name, about))
                .collect::<String>()
        };
        let example = self
            .example
            .trim()
            .lines()
            .map(|line| format!("  {line}\n"))
            .collect();
        let sections = [
            ("ARGUMENTS", arguments.collect()),
            ("RETURNS", pairs(self.returns)),
            ("NOT SUPPORTED", pairs(self.refused)),
            ("EXAMPLE", example),
        ];
        parts.extend(
            sections
                .iter()
                .filter(|(_, body)| !body.is_empty())
                .map(|(title, body)| format!("{title}\n{body}")),
        );
        parts.join("\n")
    }

    pub fn markdown(&self) -> String {
        let mut parts = vec![format!(
            "{GENERATED}\n\n# {}\n\n{}\n",
            self.name, self.about
        )];
        if let Some(names) = self.other_names() {
            parts.push(names + "\n");
        }
        if !self.example.is_empty() {
            parts.push(format!("```yaml\n{}\n```\n", self.example.trim()));
        }
        let arguments = self
            .arguments
            .iter()
            .map(|arg| row(&[&format!("`{}`", arg.name), &arg.kind, &arg.about]));
        let pairs = |pairs: &[(&str, &str)]| {
            pairs
                .iter()
                .map(|(name, about)| row(&[&format!("`{name}`"), about]))
                .collect::<String>()
        };
        let tables = [
            (
                "Arguments",
                "| Name | Type | Meaning |\n|---|---|---|",
                arguments.collect(),
            ),
            (
                "Returns",
                "| Name | Meaning |\n|---|---|",
                pairs(self.returns),
            ),
            (
                "Not supported",
                "| Argument | Why |\n|---|---|",
                pairs(self.refused),
            ),
        ];
        let filled = tables.iter().filter(|(.., rows)| !rows.is_empty());
        parts.extend(filled.map(|(title, head, rows)| format!("## {title}\n\n{head}\n{rows}")));
        parts.join("\n")
    }
}

impl Argument {
    fn of(param: &Param, is_free_form: bool) -> Self {
        let marks = [
            (param.required, "required"),
            (is_free_form, "free-form"),
            (param.secret, "secret"),
        ];
        let marks = marks
            .iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, mark)| format!(", {mark}"));
        let mut about = one_line(param.description());
        let choices = param.choices();
        if !choices.is_empty() {
            about += &format!(" Choices: `{}`.", choices.join("`, `"));
        }
        match param.default() {
            Some(Json::String(text)) if !text.is_empty() => {
                about += &format!(" Default: `{text}`.")
            }
            Some(value @ (Json::Bool(_) | Json::Number(_))) => {
                about += &format!(" Default: `{value}`.")
            }
            Some(value @ Json::Array(items)) if !items.is_empty() => {
                about += &format!(" Default: `{value}`.")
            }
            _ => {}
        }
        if !param.aliases.is_empty() {
            about += &format!(" Also `{}`.", param.aliases.join("`, `"));
        }
        Self {
            name: if param.numbered {
                format!("{}N", param.name)
            } else {
                param.name.clone()
            },
            kind: param.type_name() + &marks.collect::<String>(),
            about: about.trim().to_owned(),
        }
    }
}

/// The fields of an argument that is a map, or a list of maps, as `argument.field`.
fn nested(name: &str, schema: &Json, arguments: &mut Vec<Argument>) {
    for (field, schema) in schema
        .get("properties")
        .and_then(Json::as_object)
        .into_iter()
        .flatten()
    {
        let name = format!("{name}.{field}");
        arguments.push(Argument {
            name: name.clone(),
            kind: "field".to_owned(),
            about: one_line(description(schema)),
        });
        nested(&name, schema, arguments);
    }
    let branches = ["anyOf", "oneOf"]
        .iter()
        .filter_map(|key| schema.get(key)?.as_array())
        .flatten();
    for inner in branches.chain(schema.get("items")) {
        nested(name, inner, arguments);
    }
}

fn description(schema: &Json) -> &str {
    schema
        .get("description")
        .and_then(Json::as_str)
        .unwrap_or_default()
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn row(cells: &[&str]) -> String {
    format!(
        "| {} |\n",
        cells
            .iter()
            .map(|cell| one_line(cell).replace('|', "\\|"))
            .collect::<Vec<_>>()
            .join(" | ")
    )
}

fn wrapped(text: &str, indent: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines
            .last_mut()
            .filter(|line| indent + line.len() + word.len() < WIDTH)
        {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lines
        .iter()
        .map(|line| format!("{:indent$}{line}\n", ""))
        .collect()
}

fn by_family(
    pages: &[Page],
    heading: fn(&str) -> String,
    line: &dyn Fn(&Page) -> String,
) -> String {
    let section = |family: &str| {
        heading(family)
            + &pages
                .iter()
                .filter(|page| page.family == family)
                .map(line)
                .collect::<String>()
    };
    FAMILIES.map(section).join("\n")
}

pub fn list(pages: &[Page]) -> String {
    let line = |page: &Page| {
        let summary = wrapped(&page.summary(), NAME_WIDTH + 4);
        if page.name.len() > NAME_WIDTH {
            format!("  {}\n{summary}", page.name)
        } else {
            format!("  {:NAME_WIDTH$}  {}", page.name, summary.trim_start())
        }
    };
    by_family(pages, |family| format!("{family}\n"), &line)
        + "\n`pvbook doc MODULE` describes one.\n"
}

pub fn index(pages: &[Page]) -> String {
    let heading = |family: &str| format!("## {family}\n\n| Module | What it does |\n|---|---|\n");
    let tables = by_family(pages, heading, &|page| {
        row(&[&format!("[{0}]({0}.md)", page.name), &page.summary()])
    });
    format!(
        "{GENERATED}\n\n# Modules\n\n`pvbook doc MODULE` prints the same reference. \
         [{SCHEMA_FILE}]({SCHEMA_FILE}) gives it to editors.\n\n{tables}"
    )
}
