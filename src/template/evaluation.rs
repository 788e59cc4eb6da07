//! One call into the templar: resolves variables lazily and renders YAML values.
//!
//! minijinja's objects and filters cannot borrow, so they reach the evaluation through a thread-local.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexMap;
use minijinja::Value;
use pvbook_converge::{STAND_IN, UNKNOWN};

use super::compile::{self, Dialect};
use super::error::{Among, Class, Error, Fault, Missing, Res, deferred, defined, fail, is_missing};
use super::lazy::{HostVars, ScopeVars};
use super::{Abort, Scope, Templar, Var, convert, is_template, provenance, python, runtime, work};
use crate::secrets::{self, Origin, SecretText};
use crate::source::{Diagnostic, Span};
use crate::yaml::{Kind, Node};

/// Variables that refer to variables.
const MAX_DEPTH: usize = 64;

/// An index into the evaluation's scopes.
pub type ScopeId = usize;

#[derive(Default)]
pub struct Evaluation {
    pub simulated: bool,
    pub forecasting: bool,
    /// An expression such as a `when` is being evaluated, and not a value that is passed on.
    is_expression: Cell<bool>,
    scopes: RefCell<Vec<Rc<dyn Scope>>>,
    hosts: RefCell<HashMap<String, ScopeId>>,
    scope: Cell<ScopeId>,
    /// The variables being rendered, outermost first, with the node of each.
    resolving: RefCell<Vec<(ScopeId, usize, String)>>,
    rendered: RefCell<HashMap<(ScopeId, usize), Rendered>>,
    abort: RefCell<Option<Abort>>,
    /// Something from a vault was read, so no message may quote a value.
    pub read_secret: Cell<bool>,
    /// A Vault value was read, and not only something that may be a secret.
    pub read_vault: Cell<bool>,
    /// A template file was encrypted, so its own text is secret too.
    pub read_secret_template: Cell<bool>,
    /// Text from outside was read, so the result may not be taken as an expression.
    pub read_data: Cell<bool>,
    /// The plain text of each `!vault` value that was read.
    pub decrypted: RefCell<Vec<Value>>,
}

/// A variable's value, kept for the next time that it is read.
struct Rendered {
    /// The node is kept so that its id stays its own.
    _node: Node,
    value: Value,
    secrets: Vec<SecretText>,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Evaluation>>> = const { RefCell::new(None) };
}

pub fn current() -> Res<Rc<Evaluation>> {
    CURRENT
        .with_borrow(Clone::clone)
        .ok_or_else(|| Fault::failed("no template is running"))
}

/// A value as a message may show it.
pub fn shown(value: &Value) -> String {
    if current().is_ok_and(|evaluation| evaluation.read_secret.get()) {
        return "(hidden, as it may come from a vault)".into();
    }
    match python::repr(value) {
        // A secret that is cut short would slip past the redactor.
        Ok(text) if text.len() <= 120 => text,
        _ => format!("({})", python::describe(value)),
    }
}

pub fn enter<T>(
    scope: &Rc<dyn Scope>,
    &Templar {
        simulated,
        forecasting,
    }: &Templar,
    task: impl FnOnce(&Evaluation) -> Res<T>,
) -> Result<T, Error> {
    let _allowance = work::Allowance::begin();
    let evaluation = Rc::new(Evaluation {
        simulated,
        forecasting,
        scopes: vec![scope.clone()].into(),
        ..Evaluation::default()
    });
    let outer = CURRENT.replace(Some(evaluation.clone()));
    let result = task(&evaluation).map_err(|fault| evaluation.explain(fault));
    CURRENT.set(outer);
    match evaluation.abort.take() {
        Some(abort) => Err(Error::Aborted(abort)),
        None => result,
    }
}

impl Evaluation {
    fn explain(&self, fault: Fault) -> Error {
        let mut diagnostic = fault.0.diagnostic;
        let mut missing_name = None;
        if let Some((name, among)) = fault.0.sought {
            if matches!(among, Among::Variables(_)) || !self.read_secret.get() {
                missing_name = name.as_str().map(str::to_owned);
            }
            let candidates: Vec<String> = match among {
                Among::Variables(scope) => self.names(scope).iter().map(Value::to_string).collect(),
                Among::Keys(_) if self.read_secret.get() => Vec::new(),
                Among::Keys(map) => map
                    .try_iter()
                    .into_iter()
                    .flatten()
                    .map(|key| key.to_string())
                    .collect(),
            };
            diagnostic = diagnostic.suggest(name.as_str().unwrap_or_default(), candidates);
        }
        match fault.0.class {
            Class::Undefined => Error::Undefined {
                problem: diagnostic,
                name: missing_name,
            },
            Class::Undetermined => Error::Undetermined(diagnostic),
            Class::Failed | Class::Aborted => Error::Failed(diagnostic),
        }
    }

    pub fn scope_id(&self) -> ScopeId {
        self.scope.get()
    }

    pub fn scope(&self, id: ScopeId) -> Res<Rc<dyn Scope>> {
        self.scopes
            .borrow()
            .get(id)
            .cloned()
            .ok_or_else(|| Fault::failed("the variables are no longer in reach"))
    }

    pub fn add_scope(&self, scope: Rc<dyn Scope>) -> ScopeId {
        let mut scopes = self.scopes.borrow_mut();
        scopes.push(scope);
        scopes.len() - 1
    }

    pub fn in_scope<T>(&self, scope: ScopeId, task: impl FnOnce() -> T) -> T {
        let outer = self.scope.replace(scope);
        let result = task();
        self.scope.set(outer);
        result
    }

    pub fn names(&self, scope: ScopeId) -> Vec<Value> {
        let names = self
            .scope(scope)
            .map(|scope| scope.names())
            .unwrap_or_default();
        names
            .into_iter()
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .map(Value::from)
            .collect()
    }

    fn aborted(&self, abort: Abort) -> Fault {
        self.abort.borrow_mut().get_or_insert(abort);
        Fault::new(
            Class::Aborted,
            Diagnostic::new("the evaluation was interrupted"),
        )
    }

    /// Peers are always asked of the task's own scope, which is the one that knows what to wait for.
    pub fn host(&self, name: &str) -> Res<Option<ScopeId>> {
        if let Some(id) = self.hosts.borrow().get(name) {
            return Ok(Some(*id));
        }
        let found = self
            .scope(0)?
            .host(name)
            .map_err(|abort| self.aborted(abort))?;
        let id = found.map(|scope| self.add_scope(scope));
        if let Some(id) = id {
            self.hosts.borrow_mut().insert(name.to_owned(), id);
        }
        Ok(id)
    }

    pub fn var(&self, scope: ScopeId, name: &str) -> Res<Option<Var>> {
        Ok(match name {
            "hostvars" => Some(Var::Data(Value::from_object(HostVars))),
            "vars" => Some(Var::Data(Value::from_object(ScopeVars(scope)))),
            "omit" => Some(Var::Data(convert::omit())),
            _ => self
                .scope(scope)?
                .get(name)
                .map_err(|abort| self.aborted(abort))?,
        })
    }

    /// The value of `name`, followed down `path`. Only the part that the path leads to is templated.
    pub fn resolve(&self, scope: ScopeId, name: &str, path: &[Value]) -> Res {
        let value = self.follow(scope, name, path)?;
        provenance::note_if_named_secret(
            path.last().and_then(Value::as_str).unwrap_or(name),
            &value,
        );
        Ok(value)
    }

    fn data(&self, name: &str, value: &Value, path: &[Value]) -> Res {
        let value = python::descend(value, path)?;
        // A volume whose name is not known yet can be given to a task, but nothing can be decided by that name.
        let is_unknown = |text: &str| {
            text.contains(UNKNOWN) || (self.is_expression.get() && text.contains(STAND_IN))
        };
        if self.forecasting && value.as_str().is_some_and(is_unknown) {
            let reason = format!("it reads a part of `{name}` that only a run can tell");
            return Err(Fault::new(Class::Undetermined, Diagnostic::new(reason)));
        }
        if !value.is_number() && value.kind() != minijinja::value::ValueKind::Bool {
            self.read_data.set(true);
        }
        Ok(value)
    }

    fn follow(&self, scope: ScopeId, name: &str, mut path: &[Value]) -> Res {
        let root = match self.var(scope, name)? {
            Some(Var::Raw(node)) => node,
            Some(Var::Data(value)) => return self.data(name, &value, path),
            Some(Var::Secret(value, secret)) => {
                return self
                    .data(name, &value, path)
                    .inspect(|part| provenance::note_stored(part, &secret));
            }
            None => {
                let fault = Fault::undefined(format!("`{name}` is undefined"));
                return Err(fault.seeking(name.into(), Among::Variables(scope)));
            }
        };
        let mut node = &root;
        while let [key, rest @ ..] = path
            && let Some(inner) = child(node, key)
        {
            node = inner;
            path = rest;
        }
        python::descend(&self.variable_node(scope, name, node)?, path)
    }

    fn variable_node(&self, scope: ScopeId, name: &str, node: &Node) -> Res {
        if node.is_literal() && !matches!(node.kind(), Kind::Seq(_) | Kind::Map(_)) {
            return self.node(node, scope);
        }
        if let Some(known) = self.rendered.borrow().get(&(scope, node.id())) {
            for secret in &known.secrets {
                provenance::note(&secret.text, secret.origin);
            }
            return Ok(known.value.clone());
        }
        {
            let mut resolving = self.resolving.borrow_mut();
            if let Some(first) = resolving
                .iter()
                .position(|entry| (entry.0, entry.1) == (scope, node.id()))
            {
                let names: Vec<&str> = resolving
                    .iter()
                    .skip(first)
                    .map(|entry| entry.2.as_str())
                    .collect();
                return Err(
                    Diagnostic::new(format!("`{name}` is defined in terms of itself"))
                        .cause(format!("{} -> {name}", names.join(" -> ")))
                        .help("give the inner variable another name")
                        .into(),
                );
            }
            if resolving.len() >= MAX_DEPTH {
                return fail(format!(
                    "variables refer to each other more than {MAX_DEPTH} deep, at `{name}`"
                ));
            }
            resolving.push((scope, node.id(), name.into()));
        }
        let (value, secrets) = secrets::watch(|| deferred(self.node(node, scope)));
        self.resolving.borrow_mut().pop();
        let value = value?;
        self.rendered.borrow_mut().insert(
            (scope, node.id()),
            Rendered {
                _node: node.clone(),
                value: value.clone(),
                secrets,
            },
        );
        Ok(value)
    }

    /// Renders a YAML value. An undefined part stays in it as [`Missing`], and fails only if it is used.
    pub fn node(&self, node: &Node, scope: ScopeId) -> Res {
        work::charge(1).map_err(|fault| fault.within(node.span()))?;
        if node.span().source().is_secret() {
            self.read_secret.set(true);
            if node.is_literal() && !matches!(node.kind(), Kind::Seq(_) | Kind::Map(_)) {
                provenance::note_vault_value(&convert::literal(node));
            }
        }
        match node.kind() {
            Kind::Str(text) if !node.is_literal() => {
                self.text(text, Dialect::Value, node.span(), scope)
            }
            Kind::Vault(text) => self
                .decrypt(text)
                .map_err(|fault| fault.within(node.span())),
            Kind::Seq(nodes) => Ok(nodes
                .iter()
                .map(|node| deferred(self.node(node, scope)))
                .collect::<Res<Vec<_>>>()?
                .into()),
            Kind::Map(map) => {
                let entry = |(key, value): &(Node, Node)| {
                    let value = deferred(self.node(value, scope))?;
                    let name = key.text().unwrap_or_default();
                    provenance::note_if_named_secret(name, &value);
                    // A map may lead from tokens to their users.
                    if key.span().source().is_secret() && !secrets::is_field_name(name) {
                        provenance::note(name, Origin::Vault);
                    }
                    Ok((convert::literal(key), value))
                };
                Ok(Value::from_object(
                    map.iter().map(entry).collect::<Res<IndexMap<_, _>>>()?,
                ))
            }
            Kind::Unsafe(_) => {
                self.read_data.set(true);
                Ok(convert::literal(node))
            }
            _ => Ok(convert::literal(node)),
        }
    }

    fn decrypt(&self, text: &str) -> Res {
        self.read_secret.set(true);
        self.read_data.set(true);
        match crate::vault::decrypt_value(text) {
            Ok(plain) => {
                provenance::note(&plain, Origin::Vault);
                let plain = Value::from(plain);
                self.decrypted.borrow_mut().push(plain.clone());
                Ok(plain)
            }
            Err(error) => Err(Diagnostic::new("cannot decrypt this value")
                .cause(error.to_string())
                .into()),
        }
    }

    /// Evaluates a template or an expression that the user wrote at `holder`.
    pub fn text(&self, text: &str, dialect: Dialect, holder: &Span, scope: ScopeId) -> Res {
        if dialect == Dialect::Value && !is_template(text) {
            return Ok(text.into());
        }
        if dialect == Dialect::Expression {
            self.is_expression.set(true);
        }
        if self.resolving.borrow().is_empty() {
            // Two arguments that use one `random` variable get a value each, as in Ansible.
            self.rendered.borrow_mut().clear();
        }
        if holder.source().is_secret() {
            self.read_secret.set(true);
        }
        let run = || {
            work::charge(2 * work::STEP)?;
            let template = compile::inline(text, dialect, holder)?;
            let value = match &template.rewritten.path {
                Some((names, site)) => {
                    let keys: Vec<Value> = names
                        .iter()
                        .skip(1)
                        .map(|key| key.as_str().into())
                        .collect();
                    let name = names.first().map_or("", String::as_str);
                    self.resolve(scope, name, &keys)
                        .map_err(|fault| fault.at(*site))?
                }
                None => {
                    let output = self.in_scope(scope, || runtime::run(&template, holder))?;
                    output.only.unwrap_or_else(|| output.text.into())
                }
            };
            defined(&value)?;
            // A variable of an encrypted file that only passes another one on has no text of its own.
            if holder.source().is_secret() && template.rewritten.path.is_none() {
                provenance::note_vault_value(&value);
            }
            Ok(match value.as_str() {
                Some(result) if dialect == Dialect::Value && text.ends_with('\n') => {
                    super::file::with_trailing_newlines(result.into(), text).into()
                }
                _ if runtime::is_nothing(&value) => "".into(),
                _ => value,
            })
        };
        run().map_err(|fault: Fault| fault.within(holder))
    }

    /// Checks a result to its depths and makes it plain data. Parts that already are stay shared.
    pub fn finish(&self, value: Value) -> Res {
        Ok(settle(&value, 0)?.unwrap_or(value))
    }
}

fn child<'n>(node: &'n Node, key: &Value) -> Option<&'n Node> {
    match node.kind() {
        Kind::Map(map) => {
            let key = key.as_str()?;
            let (_, value) = map.iter().find(|(name, _)| name.as_str() == Some(key))?;
            Some(value)
        }
        Kind::Seq(items) if key.is_integer() => items.get(key.as_usize()?),
        _ => None,
    }
}

/// Deeper data would overflow the stack of whatever reads the result.
const MAX_NESTING: usize = 200;

fn settle(value: &Value, depth: usize) -> Res<Option<Value>> {
    if value.as_object().is_none() && !value.is_undefined() {
        return work::charge_bytes(value.as_bytes().map_or(0, <[u8]>::len)).map(|()| None);
    }
    if depth > MAX_NESTING {
        return fail(format!(
            "the result nests more than {MAX_NESTING} deep, or contains itself"
        ));
    }
    if let Some(Missing(fault)) = value.downcast_object_ref() {
        return Err(fault.clone());
    }
    let mut changed = !python::is_frozen(value);
    let mut part = |item: Value| -> Res<Option<Value>> {
        if convert::is_omit(&item) {
            changed = true;
            return Ok(None);
        }
        let settled = settle(&item, depth + 1)?;
        changed |= settled.is_some();
        Ok(Some(settled.unwrap_or(item)))
    };
    if python::is_list(value) {
        let mut items = Vec::new();
        for item in python::loose_items(value)? {
            items.extend(part(item)?);
        }
        Ok(changed.then(|| items.into()))
    } else if python::is_map(value) {
        // All of a host's variables include some that only make sense in a task.
        let lenient = super::lazy::is_lazy(value);
        let mut entries = IndexMap::new();
        for (key, item) in python::loose_pairs(value)? {
            if lenient && is_missing(&item) {
                continue;
            }
            if let Some(item) = part(item)? {
                entries.insert(key, item);
            }
        }
        Ok(changed.then(|| Value::from_object(entries)))
    } else if runtime::is_nothing(value) {
        Ok(Some("".into()))
    } else {
        defined(value).map(|_| None)
    }
}
