//! Builds nodes from the parser's events, without recursion.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, Tag};
use indexmap::IndexMap;

use super::{Kind, Map, Node, hints, resolve_plain};
use crate::source::{self, Diagnostic, Source, Span};

pub(super) const MAX_DEPTH: usize = 100;
/// What aliases may add to a file, in values and in bytes of text.
const MAX_ALIASED_VALUES: usize = 1_000_000;
const MAX_ALIASED_BYTES: usize = 64 << 20;

/// Parses a source of one document. An empty one is null.
pub fn parse(source: &Arc<Source>) -> Result<Node, Diagnostic> {
    let mut documents = parse_all(source)?
        .into_iter()
        .filter(|document| !document.is_null());
    let first = documents
        .next()
        .unwrap_or_else(|| Node::new(Kind::Null, Span::new(source, 0..0)));
    match documents.next() {
        None => Ok(first),
        Some(second) => Err(Diagnostic::new("a second YAML document starts here")
            .at(second.span())
            .help("remove the `---` above it, or move it to a file of its own")),
    }
}

/// Parses every document of a source.
pub fn parse_all(source: &Arc<Source>) -> Result<Vec<Node>, Diagnostic> {
    let options =
        granit_parser::options! { block_scalar_eof_without_line_feed: true, emit_comments: false };
    let mut builder = Builder::default();
    for event in Parser::new_from_str_with_options(source.text(), options) {
        let (event, place) = event.map_err(|error| hints::explain(source, &error))?;
        builder.feed(
            event,
            Span::new(source, place.byte_range().unwrap_or_default()),
        )?;
    }
    Ok(builder.documents)
}

/// How big a value is once its aliases are written out.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

/// A list or map whose end has not come yet.
struct Open {
    is_map: bool,
    is_unsafe: bool,
    anchor: usize,
    start: Span,
    children: Vec<Node>,
    size: Size,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Size)>,
    aliased: Size,
    documents: Vec<Node>,
    is_json: OnceCell<bool>,
}

impl Builder {
    fn feed(&mut self, event: Event<'_>, span: Span) -> Result<(), Diagnostic> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let node = self.scalar(&value, style, tag.as_deref(), span)?;
                self.add(
                    node,
                    Size {
                        values: 1,
                        bytes: value.len(),
                        depth: 0,
                    },
                    anchor_id,
                );
            }
            Event::SequenceStart { anchor_id, tag, .. } => {
                self.begin(false, anchor_id, tag.as_deref(), span)?
            }
            Event::MappingStart { anchor_id, tag, .. } => {
                self.begin(true, anchor_id, tag.as_deref(), span)?
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(&span)?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, &span)?,
            _ => {}
        }
        Ok(())
    }

    fn in_unsafe(&self) -> bool {
        self.open.last().is_some_and(|open| open.is_unsafe)
    }

    /// Ansible reads a file as JSON if it can, and there `1e3` is a number.
    fn json_number(&self, text: &str, span: &Span) -> Option<Kind> {
        let number = text.parse().ok()?;
        let is_json =
            || serde_json::from_str::<serde::de::IgnoredAny>(span.source().text()).is_ok();
        self.is_json
            .get_or_init(is_json)
            .then_some(Kind::Float(number))
    }

    fn scalar(
        &self,
        text: &str,
        style: ScalarStyle,
        tag: Option<&Tag>,
        span: Span,
    ) -> Result<Node, Diagnostic> {
        let is_plain = matches!(style, ScalarStyle::Plain { .. });
        // The parser spells a missing value `~`.
        let text = if is_plain && span.range().is_empty() {
            ""
        } else {
            text
        };
        let is_key = self
            .open
            .last()
            .is_some_and(|open| open.is_map && open.children.len() % 2 == 0);
        if is_plain
            && let Some(space) =
                misplaced_space(text, is_key).or_else(|| hints::space_after_key(&span))
        {
            return Err(hints::odd_space(&span, space));
        }
        // Masking `true` or a port number everywhere would hide nothing and garble much.
        let is_trivial = || is_plain && text.len() < 6 && resolve_plain(text).is_some();
        if span.source().is_secret() && !is_key && !is_trivial() {
            crate::secrets::register(text);
        }
        let typed = match tag.map(tag_name).as_deref() {
            None if is_plain => resolve_plain(text).or_else(|| self.json_number(text, &span)),
            None => None,
            // Ansible types what follows this tag even if it is quoted.
            Some("!unsafe") => match resolve_plain(text) {
                Some(kind) if is_plain || !text.is_empty() => Some(kind),
                _ => Some(Kind::Unsafe(text.into())),
            },
            Some("!vault" | "!vault-encrypted") => {
                return Ok(Node::new(Kind::Vault(text.into()), span));
            }
            Some("!" | "!!str" | "!!timestamp" | "!!python/unicode") => None,
            Some(name @ ("!!null" | "!!bool" | "!!int" | "!!float")) => {
                Some(tagged(name, text, &span)?)
            }
            Some(name) => return Err(unknown_tag(name, &span)),
        };
        Ok(match typed {
            Some(kind @ Kind::Unsafe(_)) => Node::new(kind, span),
            Some(kind) => Node::scalar(kind, span, Some(text)),
            None if self.in_unsafe() => Node::new(Kind::Unsafe(text.into()), span),
            None => Node::string(text, span),
        })
    }

    fn begin(
        &mut self,
        is_map: bool,
        anchor: usize,
        tag: Option<&Tag>,
        start: Span,
    ) -> Result<(), Diagnostic> {
        if self.open.len() >= MAX_DEPTH {
            return Err(too_deep(&start, MAX_DEPTH));
        }
        let is_unsafe = match tag.map(tag_name).as_deref() {
            Some("!unsafe") => true,
            None | Some("!" | "!!map" | "!!seq" | "!!python/dict") => self.in_unsafe(),
            Some(name) => return Err(unknown_tag(name, &start)),
        };
        let size = Size {
            values: 1,
            bytes: 0,
            depth: 1,
        };
        self.open.push(Open {
            is_map,
            is_unsafe,
            anchor,
            start,
            children: Vec::new(),
            size,
        });
        Ok(())
    }

    fn end(&mut self, end: &Span) -> Result<(), Diagnostic> {
        let Some(open) = self.open.pop() else {
            return Ok(());
        };
        // A block ends where the next thing begins, so its last child is the better end.
        let last = match open.children.last() {
            Some(child) if end.range().is_empty() => child.span(),
            _ => end,
        };
        let span = Span::new(end.source(), open.start.range().start..last.range().end);
        let kind = if open.is_map {
            Kind::Map(map(open.children, &span)?)
        } else {
            Kind::Seq(open.children)
        };
        self.add(Node::new(kind, span), open.size, open.anchor);
        Ok(())
    }

    fn alias(&mut self, anchor: usize, span: &Span) -> Result<(), Diagnostic> {
        let Some((node, size)) = self.anchors.get(&anchor).cloned() else {
            return Err(Diagnostic::new("this alias refers to a value that contains it").at(span));
        };
        self.aliased.values += size.values;
        self.aliased.bytes += size.bytes;
        if self.aliased.values > MAX_ALIASED_VALUES || self.aliased.bytes > MAX_ALIASED_BYTES {
            return Err(
                Diagnostic::new("the aliases in this file expand to too much")
                    .at(span)
                    .cause(format!(
                        "the limit is {MAX_ALIASED_VALUES} values or {} MiB of text",
                        MAX_ALIASED_BYTES >> 20
                    )),
            );
        }
        if self.open.len() + size.depth > MAX_DEPTH {
            return Err(too_deep(span, MAX_DEPTH));
        }
        self.add(
            if self.in_unsafe() {
                made_unsafe(&node)
            } else {
                node
            },
            size,
            0,
        );
        Ok(())
    }

    fn add(&mut self, node: Node, size: Size, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        let Some(parent) = self.open.last_mut() else {
            return self.documents.push(node);
        };
        parent.size.values += size.values;
        parent.size.bytes += size.bytes;
        parent.size.depth = parent.size.depth.max(size.depth + 1);
        parent.children.push(node);
    }
}

/// A non-breaking space used as indentation, or after `:` or `-`, parses as text and changes the shape.
fn misplaced_space(text: &str, is_key: bool) -> Option<char> {
    if text.is_ascii() {
        return None;
    }
    let is_odd =
        |c: &char| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200B}' | '\u{FEFF}'));
    let leading = text
        .strip_prefix('-')
        .unwrap_or(text)
        .chars()
        .next()
        .filter(is_odd);
    leading.or_else(|| text.chars().next_back().filter(|c| is_key && is_odd(c)))
}

fn made_unsafe(node: &Node) -> Node {
    let kind = match node.kind() {
        _ if node.is_literal() => return node.clone(),
        Kind::Str(text) => Kind::Unsafe(text.clone()),
        Kind::Seq(items) => Kind::Seq(items.iter().map(made_unsafe).collect()),
        Kind::Map(map) => Kind::Map(Map::new(
            map.iter()
                .map(|(k, v)| (made_unsafe(k), made_unsafe(v)))
                .collect(),
        )),
        _ => return node.clone(),
    };
    Node::new(kind, node.span().clone())
}

fn tag_name(tag: &Tag) -> String {
    match tag.suffix_in_namespace("tag:yaml.org,2002:") {
        Some(suffix) => format!("!!{suffix}"),
        None => format!("{}{}", tag.handle(), tag.suffix()),
    }
}

fn tagged(tag: &str, text: &str, span: &Span) -> Result<Kind, Diagnostic> {
    let kind = match (tag, resolve_plain(text)) {
        ("!!null", _) => Some(Kind::Null),
        ("!!bool", kind @ Some(Kind::Bool(_)))
        | ("!!int", kind @ Some(Kind::Int(_)))
        | ("!!float", kind @ Some(Kind::Float(_))) => kind,
        ("!!float", _) => text.parse().ok().map(Kind::Float),
        _ => None,
    };
    kind.ok_or_else(|| {
        Diagnostic::new(format!("this value does not fit its tag, `{tag}`")).at(span)
    })
}

/// The tag is not repeated, as it may be a password that starts with `!`.
fn unknown_tag(name: &str, span: &Span) -> Diagnostic {
    Diagnostic::new("unsupported YAML tag")
        .at(span)
        .cause(
            "the tags are !vault, !unsafe, !!str, !!int, !!float, !!bool, !!null, !!seq and !!map",
        )
        .help("put quotes around a value that starts with `!`")
        .suggest(name, ["!vault", "!unsafe"])
}

pub(super) fn too_deep(span: &Span, limit: usize) -> Diagnostic {
    Diagnostic::new("lists and maps are nested too deeply")
        .at(span)
        .cause(format!("the limit is {limit} levels"))
}

/// What makes two keys the same: `1` and `0x1` are, `1` and `"1"` are not.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Null,
    Number(i128),
    Float(u64),
    Text(Arc<str>),
}

fn key_of(key: &Node, map: &Span) -> Result<Key, Diagnostic> {
    match key.kind() {
        Kind::Null => Ok(Key::Null),
        Kind::Bool(value) => Ok(Key::Number(i128::from(*value))),
        Kind::Int(value) => Ok(Key::Number(*value)),
        Kind::Float(value) => Ok(Key::Float(value.to_bits())),
        Kind::Str(text) | Kind::Unsafe(text) => Ok(Key::Text(text.clone())),
        Kind::Map(_) if map.text().starts_with("{{") => Err(hints::unquoted_template(map)),
        _ => Err(key.mismatch("a key", "text or a number")),
    }
}

/// Pairs keys with values. A map's own keys beat merged ones, and an earlier merged map beats a later.
fn map(children: Vec<Node>, span: &Span) -> Result<Map, Diagnostic> {
    let mut merged = IndexMap::new();
    let mut own: IndexMap<Key, (Node, Node)> = IndexMap::with_capacity(children.len() / 2);
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        if key.as_str() == Some("<<") && key.span().text() == "<<" {
            for other in value
                .as_seq()
                .unwrap_or(std::slice::from_ref(&value))
                .iter()
                .rev()
            {
                let other = other
                    .as_map()
                    .ok_or_else(|| other.mismatch("what `<<` merges", "a map"))?;
                for entry in other.iter() {
                    merged.insert(key_of(&entry.0, span)?, entry.clone());
                }
            }
        } else if let Some((earlier, _)) = own.insert(key_of(&key, span)?, (key.clone(), value)) {
            warn_of_duplicate(&key, &earlier);
        }
    }
    if merged.is_empty() {
        return Ok(Map::new(own.into_values().collect()));
    }
    merged.extend(own);
    Ok(Map::new(merged.into_values().collect()))
}

fn warn_of_duplicate(key: &Node, earlier: &Node) {
    let name = match key.text() {
        Some(name) if !key.span().source().is_secret() => format!("`{name}`"),
        _ => "a key".to_owned(),
    };
    source::warn(
        Diagnostic::warning(format!("{name} is given twice in this map"))
            .at(key.span())
            .cause(format!(
                "this value replaces the one on line {}",
                earlier.span().line()
            )),
    );
}
