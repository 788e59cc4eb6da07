//! Parses and rewrites each distinct template once, and remembers where its parts came from.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use minijinja::machinery::{self, Token};
use minijinja::syntax::SyntaxConfig;

use super::error::{Fault, Res};
use super::rewrite::{self, Rewritten};
use crate::source::{Diagnostic, Source, Span};

/// Operators on one path through an expression. minijinja recurses on these without a check.
const MAX_CHAIN: usize = 400;
const MAX_BRACKETS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// A YAML value: backslashes in the strings of `{{ }}` are plain characters.
    Value,
    /// The inside of `{{ }}` alone, as in `when:`.
    Expression,
    File,
}

/// The lexer's settings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Syntax {
    pub trim_blocks: bool,
    pub lstrip_blocks: bool,
    /// The start and end of blocks, variables and comments.
    pub delimiters: [String; 6],
    pub line_statement_prefix: Option<String>,
    pub line_comment_prefix: Option<String>,
}

impl Default for Syntax {
    fn default() -> Self {
        Self {
            trim_blocks: true,
            lstrip_blocks: false,
            delimiters: ["{%", "%}", "{{", "}}", "{#", "#}"].map(String::from),
            line_statement_prefix: None,
            line_comment_prefix: None,
        }
    }
}

impl Syntax {
    fn config(&self) -> Res<SyntaxConfig> {
        let [
            block,
            block_end,
            variable,
            variable_end,
            comment,
            comment_end,
        ] = self.delimiters.clone();
        if self
            .delimiters
            .iter()
            .any(|text| text.is_empty() || text.contains('\\'))
        {
            return Err(Fault::failed(
                "a template delimiter may not be empty or hold a backslash",
            ));
        }
        let mut builder = SyntaxConfig::builder();
        builder
            .trim_blocks(self.trim_blocks)
            .lstrip_blocks(self.lstrip_blocks);
        builder
            .block_delimiters(block, block_end)
            .variable_delimiters(variable, variable_end);
        builder.comment_delimiters(comment, comment_end);
        if let Some(prefix) = &self.line_statement_prefix {
            builder.line_statement_prefix(prefix.clone());
        }
        if let Some(prefix) = &self.line_comment_prefix {
            builder.line_comment_prefix(prefix.clone());
        }
        builder
            .build()
            .map_err(|_| Fault::failed("the template's three opening delimiters must differ"))
    }
}

pub struct Compiled {
    /// The template's name in minijinja.
    pub name: String,
    pub text: Arc<str>,
    pub syntax: Syntax,
    /// For a template file, the file and where in it the template starts.
    file: Option<(Arc<Source>, usize)>,
    pub rewritten: Rewritten,
}

/// A range in a compiled template, packed so that rewritten code can carry it as a number.
#[derive(Clone, Copy, Debug)]
pub struct Site(pub u64);

impl Site {
    pub fn new(template: usize, range: Range<usize>) -> Self {
        Self(
            (template as u64) << 36
                | (range.start.min(0xff_ffff) as u64) << 12
                | range.len().min(0xfff) as u64,
        )
    }

    pub fn template(self) -> Option<Rc<Compiled>> {
        by_id((self.0 >> 36) as usize)
    }

    pub fn span(self, holder: &Span) -> Span {
        let start = (self.0 >> 12 & 0xff_ffff) as usize;
        let range = start..start + (self.0 & 0xfff) as usize;
        match self.template() {
            Some(template) => place(&template.text, template.file.as_ref(), range, holder),
            None => holder.clone(),
        }
    }
}

fn place(
    text: &str,
    file: Option<&(Arc<Source>, usize)>,
    range: Range<usize>,
    holder: &Span,
) -> Span {
    let shifted = |source, by: usize| Span::new(source, range.start + by..range.end + by);
    match (file, holder.text().find(text)) {
        (Some((source, start)), _) => shifted(source, *start),
        (None, Some(start)) => shifted(holder.source(), holder.range().start + start),
        (None, None) => holder.narrow(text.get(range.clone()).unwrap_or_default()),
    }
}

#[derive(Default)]
struct Cache {
    all: Vec<Rc<Compiled>>,
    values: HashMap<Arc<str>, Rc<Compiled>>,
    expressions: HashMap<Arc<str>, Rc<Compiled>>,
    files: HashMap<(std::path::PathBuf, Syntax), Rc<Compiled>>,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

pub fn by_id(id: usize) -> Option<Rc<Compiled>> {
    CACHE.with_borrow(|cache| cache.all.get(id).cloned())
}

/// Compiles a YAML value or a bare expression that stands at `holder`.
pub fn inline(text: &str, dialect: Dialect, holder: &Span) -> Res<Rc<Compiled>> {
    CACHE.with_borrow_mut(|cache| {
        let known = if dialect == Dialect::Value {
            &mut cache.values
        } else {
            &mut cache.expressions
        };
        if let Some(compiled) = known.get(text) {
            return Ok(compiled.clone());
        }
        let compiled = build(
            &mut cache.all,
            text,
            dialect,
            Syntax::default(),
            None,
            holder,
        )?;
        known.insert(compiled.text.clone(), compiled.clone());
        Ok(compiled)
    })
}

/// Compiles a file from byte `start` on. An earlier task may have changed it, so the text is compared.
pub fn file(source: &Arc<Source>, start: usize, syntax: Syntax) -> Res<Rc<Compiled>> {
    let text = source.text().get(start..).unwrap_or_default();
    let key = (source.path().to_owned(), syntax.clone());
    CACHE.with_borrow_mut(|cache| {
        if let Some(compiled) = cache
            .files
            .get(&key)
            .filter(|compiled| *compiled.text == *text)
        {
            return Ok(compiled.clone());
        }
        let file = Some((source.clone(), start));
        let compiled = build(
            &mut cache.all,
            text,
            Dialect::File,
            syntax,
            file,
            &Span::whole(source),
        )?;
        cache.files.insert(key, compiled.clone());
        Ok(compiled)
    })
}

fn build(
    all: &mut Vec<Rc<Compiled>>,
    text: &str,
    dialect: Dialect,
    syntax: Syntax,
    file: Option<(Arc<Source>, usize)>,
    holder: &Span,
) -> Res<Rc<Compiled>> {
    let invalid = |why: &str, range: Option<Range<usize>>| {
        let span = place(text, file.as_ref(), range.unwrap_or(0..text.len()), holder);
        let what = if dialect == Dialect::Expression {
            "expression"
        } else {
            "template"
        };
        Fault::from(Diagnostic::new(format!("invalid {what}: {why}")).at(&span))
    };
    let unparsed =
        |error: minijinja::Error| invalid(error.detail().unwrap_or("syntax error"), error.range());
    let id = all.len();
    let masked = mask_escapes(text);
    let config = syntax.config()?;
    if let Some(range) = too_deep(&masked, dialect, config.clone()) {
        return Err(invalid(
            "it nests or chains too deeply; split it into several variables",
            Some(range),
        ));
    }
    let rewritten = match dialect {
        Dialect::Expression => {
            rewrite::expression(id, text, &machinery::parse_expr(&masked).map_err(unparsed)?)
        }
        _ => rewrite::template(
            id,
            text,
            dialect,
            &machinery::parse(&masked, "", config).map_err(unparsed)?,
        ),
    };
    let rewritten = rewritten.map_err(|(why, range)| invalid(why, Some(range)))?;
    let compiled = Rc::new(Compiled {
        name: id.to_string(),
        text: text.into(),
        syntax,
        file,
        rewritten,
    });
    all.push(compiled.clone());
    Ok(compiled)
}

/// Hides the escapes that minijinja's lexer may refuse, as in `'C:\users'`, keeping every offset.
/// The rewriting takes strings and text from the original.
fn mask_escapes(text: &str) -> String {
    let mut escaped = false;
    let mask = |c: char| {
        let masked = if escaped && matches!(c, 'u' | 'x' | '0'..='7') {
            'n'
        } else {
            c
        };
        escaped = !escaped && c == '\\';
        masked
    };
    text.chars().map(mask).collect()
}

/// Finds where a template would drive the parser too deep.
fn too_deep(text: &str, dialect: Dialect, config: SyntaxConfig) -> Option<Range<usize>> {
    // Per open bracket: the operators since the last comma, and the deepest finished item.
    let mut levels = vec![(0, 0)];
    let mut branches: Vec<usize> = Vec::new();
    let mut opens_block = false;
    for (token, span) in
        machinery::tokenize(text, dialect == Dialect::Expression, config).map_while(Result::ok)
    {
        match token {
            Token::VariableStart | Token::BlockStart => levels = vec![(0, 0)],
            Token::Ident("if") if opens_block => branches.push(1),
            Token::Ident("elif") if opens_block => *branches.last_mut()? += 1,
            Token::Ident("endif") if opens_block => {
                branches.pop();
            }
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => levels.push((0, 0)),
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                let (chain, deepest) = levels.pop()?;
                levels.last_mut()?.0 += chain.max(deepest) + 1;
            }
            Token::Comma => {
                let (chain, deepest) = levels.last_mut()?;
                (*chain, *deepest) = (0, (*chain).max(*deepest));
            }
            Token::Ident("not" | "and" | "or" | "if" | "is" | "in") => levels.last_mut()?.0 += 1,
            Token::Ident(_)
            | Token::Str(_)
            | Token::String(_)
            | Token::Int(_)
            | Token::Float(_) => {}
            Token::TemplateData(_) | Token::VariableEnd | Token::BlockEnd => {}
            _ => levels.last_mut()?.0 += 1,
        }
        opens_block = matches!(token, Token::BlockStart);
        let chain: usize = levels
            .iter()
            .map(|level| level.0)
            .chain(branches.iter().copied())
            .sum();
        if chain > MAX_CHAIN || levels.len() > MAX_BRACKETS {
            return Some(span.start_offset as usize..span.end_offset as usize);
        }
    }
    None
}
