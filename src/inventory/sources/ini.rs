//! INI inventories: `[group]`, `[group:vars]` and `[group:children]`.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Reader, literal};
use crate::inventory::graph::{GroupId, UNGROUPED};
use crate::source::{self, Diagnostic, Source, Span};
use crate::template::{Var, Vars};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Vars,
    Children,
}

/// A group that was referred to before any section declared it.
struct Undeclared {
    first_use: Span,
    parents: Vec<GroupId>,
}

struct Parser<'a, 'b> {
    reader: &'a mut Reader<'b>,
    group: GroupId,
    section: Section,
    undeclared: IndexMap<String, Undeclared>,
}

pub(super) fn read(reader: &mut Reader<'_>, file: &Arc<Source>) -> Result<(), Diagnostic> {
    let mut parser = Parser {
        reader,
        group: UNGROUPED,
        section: Section::Hosts,
        undeclared: IndexMap::new(),
    };
    for at in Span::lines(file) {
        let line = at.text();
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            parser
                .line(line, &at)
                .map_err(|error| hide_secret(error.or_at(&at), line))?;
        }
    }
    let Some((name, group)) = parser.undeclared.first() else {
        return Ok(());
    };
    let graph = &parser.reader.graph;
    let known = graph
        .group_ids()
        .map(|group| &*graph[group].name)
        .filter(|known| known != name);
    Err(
        Diagnostic::new(format!("the group `{name}` is never declared"))
            .at(&group.first_use.narrow(name))
            .help(format!("add a section [{name}], which may be empty"))
            .suggest(name, known),
    )
}

/// A line that failed to parse has not had its secrets registered for masking.
fn hide_secret(diagnostic: Diagnostic, line: &str) -> Diagnostic {
    if ["pass", "token", "secret"]
        .iter()
        .any(|word| line.contains(word))
    {
        diagnostic.unquoted()
    } else {
        diagnostic
    }
}

impl Parser<'_, '_> {
    fn line(&mut self, line: &str, at: &Span) -> Result<(), Diagnostic> {
        let uncommented = line.split('#').next().unwrap_or(line).trim_end();
        let header = uncommented
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        if let Some(header) = header.filter(|header| !header.contains(']')) {
            return self.header(header, at);
        }
        match self.section {
            Section::Hosts => self.host(line, at),
            Section::Children => self.child(uncommented, at),
            Section::Vars => {
                let (name, value) = line
                    .split_once('=')
                    .ok_or_else(|| Diagnostic::new("expected name=value"))?;
                let written = value.trim();
                let value = literal::parse(written, &at.narrow(written));
                if value.as_str() == Some(written)
                    && [" #", "\t#"].iter().any(|mark| written.contains(mark))
                {
                    let kept =
                        Diagnostic::new("the `#` and what follows it are part of this value")
                            .help("put a comment on its own line, or quote the value");
                    source::warn(kept.at(at).unquoted());
                }
                self.reader
                    .graph
                    .set_group_var(self.group, name.trim(), value)
            }
        }
    }

    fn header(&mut self, header: &str, at: &Span) -> Result<(), Diagnostic> {
        let (name, kind) = header.split_once(':').unwrap_or((header, "hosts"));
        if header.contains(char::is_whitespace) {
            return Err(Diagnostic::new("a section's name cannot hold spaces"));
        }
        self.section = match kind {
            "hosts" => Section::Hosts,
            "vars" => Section::Vars,
            "children" => Section::Children,
            _ => {
                return Err(
                    Diagnostic::new(format!("`{kind}` is not a kind of section"))
                        .at(&at.narrow(kind))
                        .help("write [group], [group:vars] or [group:children]")
                        .suggest(kind, ["vars", "children"]),
                );
            }
        };
        if self.section == Section::Vars && self.reader.graph.group(name).is_none() {
            self.await_declaration(name, at);
        }
        self.group = self.reader.graph.add_group(name)?;
        if self.section != Section::Vars {
            for parent in self
                .undeclared
                .swap_remove(name)
                .into_iter()
                .flat_map(|group| group.parents)
            {
                self.reader.graph.add_child(parent, self.group)?;
            }
        }
        Ok(())
    }

    fn await_declaration(&mut self, name: &str, at: &Span) -> &mut Undeclared {
        let fresh = || Undeclared {
            first_use: at.clone(),
            parents: Vec::new(),
        };
        self.undeclared.entry(name.to_owned()).or_insert_with(fresh)
    }

    fn child(&mut self, name: &str, at: &Span) -> Result<(), Diagnostic> {
        if name.contains(|c: char| c.is_whitespace() || c == ':' || c == ']') {
            return Err(Diagnostic::new("expected the name of one group"));
        }
        let parent = self.group;
        match self.reader.graph.group(name) {
            Some(child) => {
                self.reader.graph.add_child(parent, child)?;
            }
            None => self.await_declaration(name, at).parents.push(parent),
        }
        Ok(())
    }

    fn host(&mut self, line: &str, at: &Span) -> Result<(), Diagnostic> {
        let words = words(line, at)?;
        let Some((host, assignments)) = words.split_first() else {
            return Ok(());
        };
        if host.contains('=') {
            return Err(
                Diagnostic::new("expected a host, but this line sets a variable")
                    .help("put it after a host's name, or in a section [group:vars]"),
            );
        }
        let mut vars = Vars::new();
        for word in assignments {
            let Some((name, value)) = word.split_once('=').filter(|(name, _)| !name.is_empty())
            else {
                return Err(Diagnostic::new("expected name=value after the host").at(&at.narrow(word)).help(
                    "leave no space around `=`, quote a value that has spaces, and start a comment with `#`",
                ));
            };
            vars.insert(
                name.into(),
                Var::Raw(literal::parse(value, &at.narrow(value))),
            );
        }
        self.reader
            .add_hosts(host, &at.narrow(host), self.group, vars)
    }
}

/// Splits a host's line as Python's `shlex` does. Unlike in a shell, `#` starts a comment even inside a word.
fn words(line: &str, at: &Span) -> Result<Vec<String>, Diagnostic> {
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), c) if c == open => quote = None,
            (None | Some('"'), '\\') => {
                let escaped = chars
                    .next()
                    .ok_or_else(|| Diagnostic::new("a host's line cannot go on after `\\`"))?;
                let word = word.get_or_insert_default();
                if quote.is_some() && !matches!(escaped, '"' | '\\') {
                    word.push('\\');
                }
                word.push(escaped);
            }
            (None, '"' | '\'') => {
                word.get_or_insert_default();
                quote = Some(c);
            }
            (None, '#') => {
                if word.is_some() {
                    let cut = Diagnostic::new("a `#` cuts this value short")
                        .help("quote the value to keep all of it");
                    source::warn(cut.at(at).unquoted());
                }
                break;
            }
            (None, c) if c.is_whitespace() => words.extend(word.take()),
            (_, c) => word.get_or_insert_default().push(c),
        }
    }
    if quote.is_some() {
        return Err(Diagnostic::new("a quote is not closed"));
    }
    words.extend(word);
    Ok(words)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::inventory::graph::{ALL, Graph};

    #[test]
    fn any_text_gives_an_error_or_a_graph_whose_hosts_are_all_in_all() {
        #[rustfmt::skip]
        let pieces = [
            "\n[a]\n", "\n[b]\n", "\n[a:children]\n", "\n[b:vars]\n", "\n", "\n", "a", "b", "é", " ", " x=", "=", "[", "]",
            "[1:2]", ":", "1", "'", "\"", "\\", "#", "{", "(", ",", "all",
        ];
        let mut random = fastrand::Rng::with_seed(4);
        let mut accepted = 0;
        for _ in 0..10_000 {
            let text: String = (0..random.usize(0..12))
                .map(|_| random.choice(pieces).unwrap())
                .collect();
            let mut graph = Graph::default();
            let mut reader = Reader {
                graph: &mut graph,
                file: Path::new("hosts").into(),
                entries: 0,
            };
            match read(&mut reader, &Source::new("hosts", text.as_str())) {
                Ok(()) => accepted += 1,
                Err(error) => assert!(error.render().contains("hosts:"), "{text:?}"),
            }
            graph.finish_groups();
            assert_eq!(
                graph.members(ALL).len(),
                graph.host_ids().count(),
                "{text:?}"
            );
        }
        assert!(accepted > 1000, "{accepted}");
    }
}
