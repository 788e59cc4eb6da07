//! Prints a parsed template back as one in which every operation is a call of a `runtime` helper.
//!
//! `a.b + 1` becomes `a|variable(SITE,"a","b")|binary(SITE,"+",1)`. minijinja keeps the control flow
//! (loops, macros, inheritance); the helpers give Python's meaning, and each knows its place in the
//! source. Literal text is printed as a string, so the output needs no lexer settings.

mod expression;
mod strings;

use std::ops::Range;

use minijinja::machinery::Span;
use minijinja::machinery::ast::{Expr, Macro, Stmt};

use super::compile::{Dialect, Site};

#[derive(Default)]
pub struct Rewritten {
    pub code: String,
    /// Set if the whole template is `name` or `name.key.key`, which needs no virtual machine.
    pub path: Option<(Vec<String>, Site)>,
    /// Whether it calls a method such as `append`, and so needs its own copy of each variable.
    pub mutates: bool,
    pub plugins: Vec<(Plugin, String, Site)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Plugin {
    Filter,
    Test,
    Lookup,
}

type Refusal = (&'static str, Range<usize>);

struct Printer<'a> {
    id: usize,
    text: &'a str,
    dialect: Dialect,
    out: Rewritten,
    refusal: Option<Refusal>,
    /// Inside a macro or a block `set`, whose output is not the template's.
    captured: bool,
    raw_strings: bool,
    /// In conditions and lookup terms, Ansible also templates string constants.
    nested_templates: bool,
}

pub fn expression(id: usize, text: &str, expr: &Expr) -> Result<Rewritten, Refusal> {
    let mut printer = Printer::new(id, text, Dialect::Expression);
    printer.whole(expr);
    printer.finish()
}

pub fn template(
    id: usize,
    text: &str,
    dialect: Dialect,
    root: &Stmt,
) -> Result<Rewritten, Refusal> {
    let mut printer = Printer::new(id, text, dialect);
    match root {
        Stmt::Template(template) => match template.children.as_slice() {
            [Stmt::EmitExpr(emit)] if dialect == Dialect::Value => printer.whole(&emit.expr),
            children => printer.body(children),
        },
        other => printer.statement(other),
    }
    printer.finish()
}

fn range(span: Span) -> Range<usize> {
    span.start_offset as usize..span.end_offset as usize
}

impl<'a> Printer<'a> {
    fn new(id: usize, text: &'a str, dialect: Dialect) -> Self {
        let out = Rewritten::default();
        let nested_templates = dialect == Dialect::Expression;
        Self {
            id,
            text,
            dialect,
            out,
            refusal: None,
            captured: false,
            raw_strings: false,
            nested_templates,
        }
    }

    fn finish(self) -> Result<Rewritten, Refusal> {
        match self.refusal {
            Some(refusal) => Err(refusal),
            None => Ok(self.out),
        }
    }

    fn push(&mut self, code: &str) {
        self.out.code.push_str(code);
    }

    fn quoted(&mut self, text: &str) {
        self.push(&format!(
            "\"{}\"",
            text.replace('\\', "\\\\").replace('"', "\\\"")
        ));
    }

    /// Opens a helper's call. The caller adds `,argument`s and the `)`.
    fn open(&mut self, helper: &str, at: Range<usize>) {
        self.push(&format!("|{helper}({}", Site::new(self.id, at).0));
    }

    fn through(&mut self, expr: &Expr, helper: &str) {
        self.expr(expr);
        self.open(helper, expression::extent(expr));
        self.push(")");
    }

    fn whole(&mut self, expr: &Expr) {
        self.raw_strings = self.dialect == Dialect::Value;
        self.out.path = expression::plain_path(expr)
            .map(|path| (path, Site::new(self.id, expression::extent(expr))));
        self.push("{{ ");
        self.through(expr, "keep");
        self.push(" }}");
    }

    fn body(&mut self, statements: &[Stmt]) {
        for statement in statements {
            self.statement(statement);
        }
    }

    fn captured_body(&mut self, statements: &[Stmt], end: &str) {
        self.push(" %}");
        let before = std::mem::replace(&mut self.captured, true);
        self.body(statements);
        self.captured = before;
        self.push(&format!("{{% {end} %}}"));
    }

    fn emitter(&self) -> &'static str {
        if self.captured { "capture" } else { "emit" }
    }

    /// Makes a template of several parts count as text.
    fn text_follows(&mut self, span: Span) {
        self.push("{{ \"\"");
        self.open(self.emitter(), range(span));
        self.push(") }}");
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Template(template) => self.body(&template.children),
            Stmt::EmitRaw(raw) => {
                self.push("{{ ");
                self.quoted(self.text.get(range(raw.span())).unwrap_or(raw.raw));
                self.open(self.emitter(), range(raw.span()));
                self.push(") }}");
            }
            Stmt::EmitExpr(emit) => {
                self.raw_strings = self.dialect == Dialect::Value;
                self.push("{{ ");
                self.through(&emit.expr, self.emitter());
                self.push(" }}");
                self.raw_strings = false;
            }
            Stmt::ForLoop(each) => {
                self.push("{% for ");
                self.target(&each.target);
                self.push(" in ");
                self.through(&each.iter, "iterate");
                if let Some(condition) = &each.filter_expr {
                    self.push(" if ");
                    self.through(condition, "truth");
                }
                self.push(if each.recursive {
                    " recursive %}"
                } else {
                    " %}"
                });
                self.body(&each.body);
                if !each.else_body.is_empty() {
                    self.push("{% else %}");
                    self.body(&each.else_body);
                }
                self.push("{% endfor %}");
            }
            Stmt::IfCond(first) => {
                let mut branch = first;
                self.push("{% if ");
                loop {
                    self.through(&branch.expr, "truth");
                    self.push(" %}");
                    self.body(&branch.true_body);
                    let [Stmt::IfCond(next)] = branch.false_body.as_slice() else {
                        break;
                    };
                    self.push("{% elif ");
                    branch = next;
                }
                self.push("{% else %}");
                self.body(&branch.false_body);
                self.push("{% endif %}");
            }
            Stmt::WithBlock(with) => {
                self.push("{% with ");
                for (index, (target, value)) in with.assignments.iter().enumerate() {
                    self.push(if index > 0 { "," } else { "" });
                    self.target(target);
                    self.push("=");
                    self.expr(value);
                }
                self.push(" %}");
                self.body(&with.body);
                self.push("{% endwith %}");
            }
            Stmt::Set(set) => self.assign(&set.target, &mut |printer| printer.expr(&set.expr)),
            Stmt::SetBlock(set) => {
                self.push("{% set __block");
                self.captured_body(&set.body, "endset");
                self.assign(&set.target, &mut |printer| match &set.filter {
                    Some(filter) => printer.expr(filter),
                    None => printer.push("__block"),
                });
            }
            Stmt::FilterBlock(block) => {
                self.push("{% set __block");
                self.captured_body(&block.body, "endset");
                self.push("{{ ");
                self.through(&block.filter, self.emitter());
                self.push(" }}");
            }
            Stmt::AutoEscape(block) => {
                self.refusal = Some((
                    "`autoescape` is not supported; use the `escape` filter",
                    range(block.span()),
                ));
            }
            Stmt::Block(block) => {
                self.text_follows(block.span());
                let required = if block.required { " required" } else { "" };
                self.push(&format!("{{% block {}{required} %}}", block.name));
                self.body(if block.required { &[] } else { &block.body });
                self.push("{% endblock %}");
            }
            Stmt::Import(import) => {
                self.push("{% import ");
                self.through(&import.expr, "load");
                self.push(" as ");
                self.target(&import.name);
                self.push(" %}");
            }
            Stmt::FromImport(import) => {
                self.push("{% from ");
                self.through(&import.expr, "load");
                self.push(" import ");
                for (index, (name, alias)) in import.names.iter().enumerate() {
                    self.push(if index > 0 { "," } else { "" });
                    self.target(name);
                    self.push(" as ");
                    self.target(alias.as_ref().unwrap_or(name));
                }
                self.push(" %}");
            }
            Stmt::Extends(extends) => {
                self.push("{% extends ");
                self.through(&extends.name, "load");
                self.push(" %}");
            }
            Stmt::Include(include) => {
                self.text_follows(include.span());
                self.push("{% include ");
                self.through(
                    &include.name,
                    if include.ignore_missing {
                        "load_if_found"
                    } else {
                        "load"
                    },
                );
                self.push(" ignore missing %}");
            }
            Stmt::Macro(declared) => {
                self.push(&format!("{{% macro {}", declared.name));
                self.parameters(declared);
                self.captured_body(&declared.body, "endmacro");
            }
            Stmt::CallBlock(block) => {
                self.push("{% set __block %}{% call");
                self.parameters(&block.macro_decl);
                self.push(" ");
                self.direct_call(&block.call);
                self.captured_body(&block.macro_decl.body, "endcall");
                self.push("{% endset %}{{ __block");
                self.open(self.emitter(), range(block.span()));
                self.push(") }}");
            }
            Stmt::Continue(_) => self.push("{% continue %}"),
            Stmt::Break(_) => self.push("{% break %}"),
            Stmt::Do(statement) => {
                self.push("{% set __block = ");
                self.call(&statement.call);
                self.push(" %}");
            }
        }
    }

    fn assign(&mut self, target: &Expr, value: &mut dyn FnMut(&mut Self)) {
        self.push("{% set ");
        if let Expr::GetAttr(attribute) = target {
            self.push("__block = ");
            self.expr(&attribute.expr);
            self.open("assign", expression::extent(target));
            self.push(&format!(",\"{}\",", attribute.name));
            value(self);
            self.push(")");
        } else {
            self.target(target);
            self.push(" = ");
            value(self);
        }
        self.push(" %}");
    }

    fn target(&mut self, target: &Expr) {
        match target {
            Expr::Var(var) => self.push(var.id),
            Expr::List(names) if !names.items.is_empty() => {
                self.push("(");
                for name in &names.items {
                    self.target(name);
                    self.push(",");
                }
                self.push(")");
            }
            other => {
                self.refusal = Some(("only names can be assigned to here", range(other.span())))
            }
        }
    }

    /// An argument that is left out must not fall through to the variable of the same name.
    fn parameters(&mut self, declared: &Macro) {
        let without_default = declared.args.len().saturating_sub(declared.defaults.len());
        self.push("(");
        for (index, name) in declared.args.iter().enumerate() {
            self.push(if index > 0 { "," } else { "" });
            self.target(name);
            self.push("=");
            match index
                .checked_sub(without_default)
                .and_then(|index| declared.defaults.get(index))
            {
                Some(default) => self.expr(default),
                None => {
                    self.quoted(self.text.get(range(name.span())).unwrap_or_default());
                    self.open("not_passed", range(name.span()));
                    self.push(")");
                }
            }
        }
        self.push(")");
    }
}
