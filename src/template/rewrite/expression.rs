//! Prints expressions. Each comes out as an atom followed by filters, so none needs more brackets.

use std::ops::Range;

use minijinja::machinery::ast::{
    BinOpKind, Call, CallArg, CompareOpKind, Expr, Spanned, UnaryOpKind,
};

use super::{Plugin, Printer, range, strings};
use crate::template::compile::Site;
use crate::template::is_template;
use crate::template::python::MUTATING_METHODS;

/// All of an expression's text. minijinja's own spans start at the last operator.
pub fn extent(expr: &Expr) -> Range<usize> {
    let mut first = expr;
    let mut end = 0;
    loop {
        end = end.max(range(first.span()).end);
        first = match first {
            Expr::Slice(slice) => &slice.expr,
            Expr::BinOp(operation) => &operation.left,
            Expr::Compare(chain) => &chain.expr,
            Expr::IfExpr(choice) => &choice.true_expr,
            Expr::Filter(filter) => match &filter.expr {
                Some(input) => input,
                None => break,
            },
            Expr::UnaryOp(operation) => &operation.expr,
            Expr::Test(test) => &test.expr,
            Expr::GetAttr(access) => &access.expr,
            Expr::GetItem(access) => &access.expr,
            Expr::Call(call) => &call.expr,
            _ => break,
        };
    }
    range(first.span()).start..end
}

pub fn plain_path(expr: &Expr) -> Option<Vec<String>> {
    match expr {
        Expr::Var(var) => Some(vec![var.id.into()]),
        Expr::GetAttr(access) => {
            let mut path = plain_path(&access.expr)?;
            path.push(access.name.into());
            Some(path)
        }
        _ => None,
    }
}

fn constant<'a>(arg: Option<&'a CallArg>) -> Option<&'a str> {
    match arg? {
        CallArg::Pos(Expr::Const(constant)) => {
            constant.value.as_str().filter(|text| !is_template(text))
        }
        _ => None,
    }
}

fn is_var(expr: &Expr, name: &str) -> bool {
    matches!(expr, Expr::Var(var) if var.id == name)
}

impl Printer<'_> {
    pub(super) fn expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) => {
                self.path(expr, extent(expr));
                self.push(")");
            }
            Expr::Const(constant) => self.constant(&constant.value, range(constant.span())),
            Expr::Slice(slice) => {
                self.expr(&slice.expr);
                self.open("slice", extent(expr));
                for bound in [&slice.start, &slice.stop, &slice.step] {
                    self.push(",");
                    match bound {
                        Some(bound) => self.expr(bound),
                        None => self.push("none"),
                    }
                }
                self.push(")");
            }
            Expr::UnaryOp(operation) => {
                self.through(
                    &operation.expr,
                    if matches!(operation.op, UnaryOpKind::Not) {
                        "invert"
                    } else {
                        "negate"
                    },
                );
            }
            Expr::BinOp(operation) => match symbol(operation.op) {
                word @ ("and" | "or") => {
                    self.push("(");
                    self.logic(expr, word, false);
                    self.push(")");
                }
                symbol => {
                    self.expr(&operation.left);
                    self.open("binary", extent(expr));
                    self.push(&format!(",\"{symbol}\","));
                    self.expr(&operation.right);
                    self.push(")");
                }
            },
            Expr::Compare(chain) => {
                self.expr(&chain.expr);
                self.open("compare", extent(expr));
                for link in &chain.ops {
                    self.push(&format!(",\"{}\",", comparison(link.op)));
                    self.expr(&link.expr);
                }
                self.push(")");
            }
            Expr::IfExpr(first) => {
                let mut choice = first;
                self.push("(");
                loop {
                    self.expr(&choice.true_expr);
                    self.push(" if ");
                    self.through(&choice.test_expr, "truth");
                    self.push(" else ");
                    let Some(Expr::IfExpr(next)) = &choice.false_expr else {
                        break;
                    };
                    choice = next;
                }
                match &choice.false_expr {
                    Some(otherwise) => self.expr(otherwise),
                    None => {
                        self.push("none");
                        self.open("no_else", extent(expr));
                        self.push(")");
                    }
                }
                self.push(")");
            }
            Expr::Filter(filter) => {
                match &filter.expr {
                    Some(input) => self.expr(input),
                    None => self.push("__block"),
                }
                let at = range(filter.span());
                let first = constant(filter.args.first());
                let second = constant(filter.args.get(1));
                match (filter.name.rsplit('.').next(), first, second) {
                    (Some("map"), Some(name), _) => self.uses(Plugin::Filter, name, at.clone()),
                    (Some("select" | "reject"), Some(name), _)
                    | (Some("selectattr" | "rejectattr"), _, Some(name)) => {
                        self.uses(Plugin::Test, name, at.clone());
                    }
                    _ => {}
                }
                self.plugin(Plugin::Filter, filter.name, &filter.args, at);
            }
            Expr::Test(test) => {
                self.expr(&test.expr);
                self.plugin(Plugin::Test, test.name, &test.args, range(test.span()));
            }
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.collection("list", &mut list.items.iter(), expr),
            Expr::Tuple(tuple) => self.collection("tuple", &mut tuple.items.iter(), expr),
            Expr::Map(map) => {
                let mut entries = map
                    .keys
                    .iter()
                    .zip(&map.values)
                    .flat_map(|(key, value)| [key, value]);
                self.collection("dict", &mut entries, expr);
            }
        }
    }

    /// One call for all of `a.b[c]`, so that only the part of `a` that is asked for is templated.
    fn path(&mut self, expr: &Expr, at: Range<usize>) {
        match expr {
            Expr::Var(var) => {
                // As a bare word, `if` or `not` could be taken for a keyword in the printed code.
                self.push(if matches!(var.id, "not" | "if" | "in" | "is" | "else") {
                    "__unset"
                } else {
                    var.id
                });
                self.open("variable", at);
                self.push(&format!(",\"{}\"", var.id));
            }
            Expr::GetAttr(access) => {
                self.path(&access.expr, at);
                self.push(&format!(",\"{}\"", access.name));
            }
            Expr::GetItem(access) => {
                self.path(&access.expr, at);
                self.push(",");
                self.expr(&access.subscript_expr);
            }
            other => {
                self.expr(other);
                self.open("item", at);
            }
        }
    }

    fn constant(&mut self, value: &minijinja::Value, at: Range<usize>) {
        if value.as_str().is_none() {
            let code = format!("{value:?}");
            return self.push(if code == "inf" { "1e999" } else { &code });
        }
        let Some(text) = strings::read(
            self.text.get(at.clone()).unwrap_or_default(),
            self.raw_strings,
        ) else {
            self.refusal = Some(("a string has a broken `\\x` or `\\u` escape", at));
            return;
        };
        self.quoted(&text);
        if self.nested_templates && is_template(&text) {
            self.open("nested", at);
            self.push(")");
        }
    }

    /// Prints `a or b or c` flat. Every operand but the last is tested, so it must be defined.
    fn logic(&mut self, expr: &Expr, word: &str, tested: bool) {
        match expr {
            Expr::BinOp(operation) if symbol(operation.op) == word => {
                self.logic(&operation.left, word, true);
                self.push(&format!(" {word} "));
                self.logic(&operation.right, word, tested);
            }
            _ if tested => self.through(expr, "require"),
            _ => self.expr(expr),
        }
    }

    fn collection<'e, 's: 'e>(
        &mut self,
        helper: &str,
        items: &mut dyn Iterator<Item = &'e Expr<'s>>,
        whole: &Expr,
    ) {
        self.push("[");
        for item in items {
            self.expr(item);
            self.push(",");
        }
        self.push("]");
        self.open(helper, range(whole.span()));
        self.push(")");
    }

    fn uses(&mut self, plugin: Plugin, name: &str, at: Range<usize>) {
        self.out
            .plugins
            .push((plugin, name.into(), Site::new(self.id, at)));
    }

    fn plugin(&mut self, plugin: Plugin, name: &str, args: &[CallArg], at: Range<usize>) {
        let name: String = name.split_whitespace().collect();
        self.uses(plugin, &name, at.clone());
        self.open(
            if plugin == Plugin::Filter {
                "filter"
            } else {
                "test"
            },
            at,
        );
        self.push(&format!(",\"{name}\","));
        self.arguments(args);
    }

    /// Prints the arguments and the closing bracket.
    fn arguments(&mut self, args: &[CallArg]) {
        for arg in args {
            match arg {
                CallArg::Pos(value) => self.expr(value),
                CallArg::Kwarg(name, value) => {
                    self.push(&format!("{name}="));
                    self.expr(value);
                }
                CallArg::PosSplat(values) => {
                    self.push("*");
                    self.through(values, "iterate");
                }
                CallArg::KwargSplat(values) => {
                    self.push("**");
                    self.through(values, "require");
                }
            }
            self.push(",");
        }
        self.push(")");
    }

    /// A call that minijinja must see as one: `super()`, `self.block()` and the macro of `{% call %}`.
    pub(super) fn direct_call(&mut self, call: &Spanned<Call>) {
        match plain_path(&call.expr) {
            Some(path) => self.push(&format!("{}(", path.join("."))),
            None => self.refusal = Some(("`call` needs a macro's name", range(call.span()))),
        }
        self.arguments(&call.args);
    }

    pub(super) fn call(&mut self, call: &Spanned<Call>) {
        let at = extent(&call.expr).start..range(call.span()).end;
        let before = self.nested_templates;
        match (&call.expr, call.args.as_slice()) {
            (callee, [CallArg::Pos(items)]) if is_var(callee, "loop") => {
                self.push("loop(");
                self.through(items, "iterate");
                return self.push(")");
            }
            (callee, _) if is_var(callee, "super") => return self.direct_call(call),
            (Expr::GetAttr(access), _) if is_var(&access.expr, "self") => {
                return self.direct_call(call);
            }
            (Expr::GetAttr(access), _) => {
                self.out.mutates |= MUTATING_METHODS.contains(&access.name);
                self.expr(&access.expr);
                self.open("method", at);
                self.push(&format!(",\"{}\",", access.name));
            }
            (Expr::Var(function), args) => {
                if matches!(function.id, "lookup" | "query" | "q") {
                    self.nested_templates = true;
                    if let Some(name) = constant(args.first()) {
                        self.uses(Plugin::Lookup, name, at.clone());
                    }
                }
                self.push(&format!("({})", function.id));
                self.open("call", at);
                self.push(&format!(",\"{}\",", function.id));
            }
            (callee, _) => {
                self.through(callee, "require");
                self.open("call", at);
                self.push(",\"\",");
            }
        }
        self.arguments(&call.args);
        self.nested_templates = before;
    }
}

fn symbol(operator: BinOpKind) -> &'static str {
    match operator {
        BinOpKind::Eq => "==",
        BinOpKind::Ne => "!=",
        BinOpKind::Lt => "<",
        BinOpKind::Lte => "<=",
        BinOpKind::Gt => ">",
        BinOpKind::Gte => ">=",
        BinOpKind::ScAnd => "and",
        BinOpKind::ScOr => "or",
        BinOpKind::Add => "+",
        BinOpKind::Sub => "-",
        BinOpKind::Mul => "*",
        BinOpKind::Div => "/",
        BinOpKind::FloorDiv => "//",
        BinOpKind::Rem => "%",
        BinOpKind::Pow => "**",
        BinOpKind::Concat => "~",
        BinOpKind::In => "in",
    }
}

fn comparison(operator: CompareOpKind) -> &'static str {
    match operator {
        CompareOpKind::Eq => "==",
        CompareOpKind::Ne => "!=",
        CompareOpKind::Lt => "<",
        CompareOpKind::Lte => "<=",
        CompareOpKind::Gt => ">",
        CompareOpKind::Gte => ">=",
        CompareOpKind::In => "in",
        CompareOpKind::NotIn => "not in",
    }
}
