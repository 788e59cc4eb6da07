//! The values of an INI inventory. One that is a Python literal has that type; any other is text.

use crate::source::Span;
use crate::yaml::{Kind, Map, Node};

const MAX_DEPTH: usize = 64;

pub(super) fn parse(text: &str, at: &Span) -> Node {
    let mut parser = Parser { rest: text, at };
    match parser.sequence(None, 0) {
        Some(value) if parser.at_end() => value,
        _ => Node::string(text, at.clone()),
    }
}

struct Parser<'a> {
    rest: &'a str,
    at: &'a Span,
}

impl Parser<'_> {
    fn node(&self, kind: Kind) -> Node {
        Node::new(kind, self.at.clone())
    }

    fn at_end(&self) -> bool {
        matches!(self.rest.trim_start().chars().next(), None | Some('#'))
    }

    fn eat(&mut self, c: char) -> bool {
        self.rest
            .trim_start()
            .strip_prefix(c)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    /// Values up to `close`. One without a comma is itself, unless it is in square brackets.
    fn sequence(&mut self, close: Option<char>, depth: usize) -> Option<Node> {
        let mut items = Vec::new();
        let mut comma = true;
        while !close.map_or(self.at_end(), |close| {
            self.rest.trim_start().starts_with(close)
        }) {
            if !comma {
                return None;
            }
            items.push(self.value(depth)?);
            comma = self.eat(',');
        }
        match (close.map(|close| self.eat(close)), items.len()) {
            (None, 0) => None,
            (_, 1) if !comma && close != Some(']') => items.pop(),
            _ => Some(self.node(Kind::Seq(items))),
        }
    }

    fn value(&mut self, depth: usize) -> Option<Node> {
        if depth >= MAX_DEPTH {
            return None;
        }
        let deeper = depth + 1;
        if self.eat('[') {
            self.sequence(Some(']'), deeper)
        } else if self.eat('(') {
            self.sequence(Some(')'), deeper)
        } else if self.eat('{') {
            self.map(deeper)
        } else if let Some(mut text) = self.string() {
            while let Some(more) = self.string() {
                text += &more;
            }
            Some(Node::string(&text, self.at.clone()))
        } else {
            self.word()
        }
    }

    fn map(&mut self, depth: usize) -> Option<Node> {
        let mut entries = indexmap::IndexMap::new();
        let mut comma = true;
        while !self.eat('}') {
            if !comma {
                return None;
            }
            let key = self.value(depth)?;
            if !self.eat(':') {
                return None;
            }
            let value = self.value(depth)?;
            entries.insert(key.text()?.to_owned(), (key, value));
            comma = self.eat(',');
        }
        Some(self.node(Kind::Map(Map::new(entries.into_values().collect()))))
    }

    /// Consumes nothing unless a whole string is there.
    fn string(&mut self) -> Option<String> {
        let start = self.rest.trim_start();
        let raw = start.starts_with(['r', 'R']);
        let mut chars = start
            .strip_prefix(['r', 'R', 'u', 'U', 'b', 'B'])
            .unwrap_or(start)
            .chars();
        let quote = chars.next().filter(|c| matches!(c, '"' | '\''))?;
        let mut text = String::new();
        loop {
            match chars.next()? {
                c if c == quote => break,
                '\\' if raw => text.extend(['\\', chars.next()?]),
                '\\' => unescape(&mut chars, &mut text)?,
                c => text.push(c),
            }
        }
        self.rest = chars.as_str();
        Some(text)
    }

    /// A number, `True`, `False` or `None`.
    fn word(&mut self) -> Option<Node> {
        let start = self.rest.trim_start();
        let end = start
            .find(|c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c))
            .unwrap_or(start.len());
        let (word, rest) = start.split_at(end);
        self.rest = rest;
        // Built as YAML scalars where that is possible, so that they keep their text.
        let plain = |text: &str| Node::plain(text, self.at.clone());
        match word {
            "True" | "False" => Some(plain(word)),
            "None" => Some(self.node(Kind::Null)),
            _ => match number(word)? {
                Kind::Int(whole) => Some(plain(&whole.to_string())),
                float => Some(plain(word))
                    .filter(|node| matches!(node.kind(), Kind::Float(_)))
                    .or(Some(self.node(float))),
            },
        }
    }
}

fn unescape(chars: &mut std::str::Chars<'_>, text: &mut String) -> Option<()> {
    let c = chars.next()?;
    let mut hex = |digits: usize| {
        let code: String = chars.by_ref().take(digits).collect();
        char::from_u32(u32::from_str_radix(&code, 16).ok()?)
    };
    let meant = match c {
        'n' => '\n',
        't' => '\t',
        'r' => '\r',
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'v' => '\x0b',
        'x' => hex(2)?,
        'u' => hex(4)?,
        'U' => hex(8)?,
        '\\' | '\'' | '"' => c,
        '0'..='7' => {
            let more = chars
                .as_str()
                .chars()
                .take(2)
                .take_while(|digit| digit.is_digit(8))
                .count();
            let code: String = std::iter::once(c)
                .chain(chars.by_ref().take(more))
                .collect();
            char::from_u32(u32::from_str_radix(&code, 8).ok()?)?
        }
        other => {
            text.push('\\');
            other
        }
    };
    text.push(meant);
    Some(())
}

fn number(word: &str) -> Option<Kind> {
    let unsigned = word
        .strip_prefix(['+', '-'])
        .unwrap_or(word)
        .to_ascii_lowercase();
    let sign: i8 = if word.starts_with('-') { -1 } else { 1 };
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        || unsigned.split('_').any(str::is_empty)
    {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let whole = |digits: &str, radix| {
        if digits.starts_with(['+', '-']) {
            return None;
        }
        let value = i128::from_str_radix(digits, radix).ok()?;
        Some(Kind::Int(value * i128::from(sign)))
    };
    match digits.split_at_checked(2) {
        Some(("0x", digits)) => whole(digits, 16),
        Some(("0o", digits)) => whole(digits, 8),
        Some(("0b", digits)) => whole(digits, 2),
        _ if digits.contains(['.', 'e']) => {
            Some(Kind::Float(digits.parse::<f64>().ok()? * f64::from(sign)))
        }
        // Python refuses `0644`, so it stays text.
        _ if digits.starts_with('0') && digits.contains(|c| c != '0') => None,
        _ => whole(&digits, 10),
    }
}
