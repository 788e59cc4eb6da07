//! The minijinja environment, and the helpers that rewritten templates call.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error as _;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Object, ObjectRepr, Rest, ValueOrKwargs};
use minijinja::{Environment, ErrorKind, State, Value};

use super::args::Args;
use super::compile::{self, Compiled, Dialect, Site};
use super::error::{Fault, Res, deferred, defined, fail};
use super::evaluation::{self, ScopeId};
use super::python::{self, Dict};
use super::{convert, file, filters, globals, predicates, provenance, work};
use crate::secrets::{Origin, trail};
use crate::source::Span;

/// One running template.
struct Frame {
    template: Rc<Compiled>,
    holder: Span,
    mutates: bool,
    /// The template's own copies of the variables that it may change.
    copies: HashMap<String, Value>,
    /// How many pieces it has put out, and the first.
    pieces: usize,
    first: Option<Value>,
    last_site: Option<Site>,
    /// The trail's position at the template's start, and after the last piece that it put out.
    trail_at_start: usize,
    trail_at_piece: usize,
    /// Since the last piece, it has read one of its own variables, which may have been set from a secret.
    read_own_variable: bool,
    secret_pieces: Vec<Value>,
}

impl Frame {
    /// Whether the expression that has just been evaluated may have used a secret.
    fn ends_secret_piece(&mut self) -> bool {
        let now = trail::position();
        let through_variable =
            std::mem::take(&mut self.read_own_variable) && now > self.trail_at_start;
        std::mem::replace(&mut self.trail_at_piece, now) < now || through_variable
    }
}

thread_local! {
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

fn frame<T>(read: impl FnOnce(&mut Frame) -> T) -> Res<T> {
    FRAMES
        .with_borrow_mut(|frames| frames.last_mut().map(read))
        .ok_or_else(|| Fault::failed("no template is running"))
}

/// What an inline `if` without `else` gives: undefined, but empty as text.
#[derive(Debug)]
pub struct Nothing;

impl Object for Nothing {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        false
    }
}

pub fn is_nothing(value: &Value) -> bool {
    value.downcast_object_ref::<Nothing>().is_some()
}

struct Call<'a, 't, 'e> {
    state: &'a mut State<'t, 'e>,
    site: Site,
    input: &'a Value,
    args: &'a [Value],
}

impl Call<'_, '_, '_> {
    /// The name that the rewriting put first, and the user's arguments.
    fn named(&self) -> (&str, &[Value]) {
        match self.args {
            [name, rest @ ..] => (name.as_str().unwrap_or_default(), rest),
            [] => ("", &[]),
        }
    }

    /// `default` makes up for a key that is absent, but not for one that is itself undefined.
    fn keys_defined(&self) -> Res<()> {
        for key in self.args.iter() {
            defined(key)?;
        }
        Ok(())
    }

    fn placed(&self, result: Res) -> Res {
        deferred(result.map_err(|fault| fault.at(self.site)))
    }
}

type Helper = fn(&mut Call) -> Res;

const HELPERS: &[(&str, Helper)] = &[
    ("variable", |call| {
        call.keys_defined()
            .and_then(|()| call.placed(variable(call)))
    }),
    ("item", |call| {
        call.keys_defined()
            .and_then(|()| call.placed(python::descend(call.input, call.args)))
    }),
    ("slice", |call| {
        call.placed(python::slice(call.input, call.args))
    }),
    ("filter", |call| {
        call.placed(filters::apply(
            call.named().0,
            call.input,
            Args::from_call(call.named().1)?,
        ))
    }),
    ("test", |call| {
        let (name, args) = call.named();
        call.placed(
            Args::from_call(args)
                .and_then(|args| predicates::apply(name, call.input, args))
                .map(Value::from),
        )
    }),
    ("binary", |call| match call.named() {
        (operator, [right]) => python::binary(operator, call.input, right),
        _ => fail("an operator needs two operands"),
    }),
    ("compare", compare),
    ("negate", |call| python::negate(call.input)),
    ("invert", |call| Ok((!python::truth(call.input)?).into())),
    ("truth", |call| Ok(python::truth(call.input)?.into())),
    ("require", |call| defined(call.input).cloned()),
    ("list", |call| {
        Ok(python::list(python::loose_items(call.input)?))
    }),
    ("tuple", |call| {
        Ok(python::tuple(python::loose_items(call.input)?))
    }),
    ("dict", |call| {
        let flat = python::loose_items(call.input)?;
        python::dict(
            flat.as_chunks()
                .0
                .iter()
                .map(|[key, value]| (key.clone(), value.clone()))
                .collect(),
        )
    }),
    ("iterate", |call| {
        let items = python::loose_items(call.input)?;
        work::charge(items.len().saturating_mul(work::STEP))?;
        Ok(items.into())
    }),
    ("method", method),
    ("call", function),
    ("assign", |call| {
        match (
            defined(call.input)?.downcast_object_ref::<Dict>(),
            call.args,
        ) {
            (Some(namespace), [key, value]) if namespace.is_namespace => {
                namespace.lock().insert(key.clone(), value.clone());
                Ok(().into())
            }
            _ => fail("only the attributes of a `namespace()` can be set"),
        }
    }),
    ("no_else", |_| Ok(Value::from_object(Nothing))),
    ("not_passed", |call| {
        call.placed(Err(Fault::undefined(format!(
            "the argument `{}` was not given",
            call.input
        ))))
    }),
    ("nested", |call| {
        let holder = call.site.span(&frame(|frame| frame.holder.clone())?);
        let evaluation = evaluation::current()?;
        evaluation.text(
            call.input.as_str().unwrap_or_default(),
            Dialect::Value,
            &holder,
            evaluation.scope_id(),
        )
    }),
    ("keep", |call| piece(call.input).map(|()| "".into())),
    ("emit", |call| {
        piece(call.input)?;
        let text = output(call.input)?;
        frame(|frame| {
            if frame.ends_secret_piece() {
                frame.secret_pieces.push(text.clone());
            }
        })?;
        Ok(text)
    }),
    ("capture", |call| output(call.input)),
    ("load", |call| load(call, true)),
    ("load_if_found", |call| load(call, false)),
];

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::empty();
    environment.set_debug(false);
    environment.set_loader(|name| {
        Ok(name
            .parse()
            .ok()
            .and_then(compile::by_id)
            .map(|compiled| compiled.rewritten.code.clone()))
    });
    for &(name, helper) in HELPERS {
        environment.add_filter(
            name,
            move |state: &mut State, values: Rest<ValueOrKwargs>| {
                dispatch(helper, state, &values.into_values()).map_err(|fault| {
                    minijinja::Error::from(ErrorKind::InvalidOperation).with_source(fault)
                })
            },
        );
    }
    environment
});

fn dispatch(helper: Helper, state: &mut State, values: &[Value]) -> Res {
    let [input, site, args @ ..] = values else {
        return fail("a helper was called without its place");
    };
    let site = Site(u64::try_from(site.clone()).unwrap_or_default());
    frame(|frame| frame.last_site = Some(site))?;
    work::charge(work::STEP)
        .and_then(|()| {
            helper(&mut Call {
                state,
                site,
                input,
                args,
            })
        })
        .map_err(|fault| fault.at(site))
}

/// What a template put out: its text, and the value itself if that was all.
pub struct Output {
    pub text: String,
    pub only: Option<Value>,
}

pub fn run(template: &Rc<Compiled>, holder: &Span) -> Res<Output> {
    let frame = Frame {
        template: template.clone(),
        holder: holder.clone(),
        mutates: template.rewritten.mutates,
        copies: HashMap::new(),
        pieces: 0,
        first: None,
        last_site: None,
        trail_at_start: trail::position(),
        trail_at_piece: trail::position(),
        read_own_variable: false,
        secret_pieces: Vec::new(),
    };
    FRAMES.with_borrow_mut(|frames| frames.push(frame));
    let text = ENVIRONMENT
        .get_template(&template.name)
        .and_then(|found| found.render(()));
    let frame = FRAMES
        .with_borrow_mut(Vec::pop)
        .ok_or_else(|| Fault::failed("no template is running"))?;
    if let Ok(text) = &text {
        note_secrets(&frame, text)?;
    }
    match text {
        Ok(text) if frame.pieces == 0 && text.is_empty() => Ok(Output {
            text,
            only: Some(().into()),
        }),
        Ok(text) => Ok(Output {
            text,
            only: frame.first.filter(|_| frame.pieces == 1),
        }),
        Err(error) => match frame.last_site {
            Some(site) => Err(fault(&error).at(site)),
            None => Err(fault(&error)),
        },
    }
}

fn note_secrets(frame: &Frame, text: &str) -> Res<()> {
    if evaluation::current()?.read_secret_template.get() {
        provenance::note(text, Origin::Vault);
    }
    if trail::position() > frame.trail_at_start {
        if let Some(only) = &frame.first
            && frame.pieces == 1
        {
            provenance::note_derived(only);
        }
        if !text.is_empty() {
            provenance::note_output(text, &frame.secret_pieces);
        }
    }
    Ok(())
}

/// Finds the helper's fault inside minijinja's error, or describes minijinja's own.
pub fn fault(mut error: &minijinja::Error) -> Fault {
    while let Some(source) = error.source() {
        if let Some(fault) = source.downcast_ref::<Fault>() {
            return fault.clone();
        }
        let Some(inner) = source.downcast_ref() else {
            break;
        };
        error = inner;
    }
    Fault::failed(match error.detail() {
        Some(detail) => format!("{}: {detail}", error.kind()),
        None => error.kind().to_string(),
    })
}

/// The input is what minijinja found among the template's own names, if anything.
fn variable(call: &Call) -> Res {
    let (name, path) = call.named();
    if !call.input.is_undefined() {
        frame(|frame| frame.read_own_variable = true)?;
        return python::descend(call.input, path);
    }
    let evaluation = evaluation::current()?;
    let scope: ScopeId = evaluation.scope_id();
    if !frame(|frame| frame.mutates)? {
        return evaluation.resolve(scope, name, path);
    }
    let copy = match frame(|frame| frame.copies.get(name).cloned())? {
        Some(copy) => {
            frame(|frame| frame.read_own_variable = true)?;
            copy
        }
        None => {
            let copy = python::deep_copy(&evaluation.resolve(scope, name, &[])?)?;
            frame(|frame| frame.copies.insert(name.into(), copy.clone()))?;
            copy
        }
    };
    python::descend(&copy, path)
}

fn compare(call: &mut Call) -> Res {
    let mut left = call.input;
    for [operator, right] in call.args.as_chunks().0 {
        if !python::binary(operator.as_str().unwrap_or_default(), left, right)?.is_true() {
            return Ok(false.into());
        }
        left = right;
    }
    Ok(true.into())
}

fn is_macro(value: &Value) -> bool {
    !python::is_data(value)
        && value
            .get_attr("arguments")
            .is_ok_and(|arguments| !arguments.is_undefined())
}

fn method(call: &mut Call) -> Res {
    let (input, [name, args @ ..]) = (call.input, call.args) else {
        return fail("a method needs a name");
    };
    let name = name.as_str().unwrap_or_default();
    if let Err(fault) = defined(input) {
        return Ok(fault.defer());
    }
    let holds_macro = python::is_map(input)
        && !super::lazy::is_lazy(input)
        && input.get_attr(name).is_ok_and(|m| is_macro(&m));
    if !holds_macro && let Some(result) = python::call_method(input, name, Args::from_call(args)?) {
        return call.placed(result.map_err(|fault| fault.context(format_args!("`{name}()`"))));
    }
    work::charge(8 * work::STEP)?;
    input
        .call_method(call.state, name, args)
        .map_err(|error| match error.kind() {
            ErrorKind::UnknownMethod => Fault::failed(format!(
                "{} has no method `{name}`",
                python::describe(input)
            )),
            _ => fault(&error),
        })
}

fn function(call: &mut Call) -> Res {
    let [name, args @ ..] = call.args else {
        return fail("a function needs a name");
    };
    if call.input.is_undefined() {
        return call.placed(globals::call(
            name.as_str().unwrap_or_default(),
            Args::from_call(args)?,
        ));
    }
    work::charge(8 * work::STEP)?;
    defined(call.input)?
        .call(call.state, args)
        .map_err(|error| fault(&error))
}

/// Counts one piece of output. As in Ansible, `None` is no piece, so `{{ list.append(x) }}{{ list }}` is still a list.
fn piece(value: &Value) -> Res<()> {
    if value.is_none() {
        return Ok(());
    }
    frame(|frame| {
        frame.pieces += 1;
        frame.first.get_or_insert_with(|| value.clone());
    })
}

fn output(value: &Value) -> Res {
    if value.is_none() || convert::is_omit(value) {
        return Ok("".into());
    }
    let value = evaluation::current()?.finish(value.clone())?;
    let text = python::text(&value)?;
    Ok(text.as_ref().into())
}

/// Turns the user's name for an included file into minijinja's name for its rewritten form.
fn load(call: &Call, required: bool) -> Res {
    let names = if python::is_list(call.input) {
        python::items(call.input)?
    } else {
        vec![call.input.clone()]
    };
    let syntax = frame(|frame| frame.template.syntax.clone())?;
    for name in &names {
        if let Some(template) = file::include(&python::text(name)?, &syntax)? {
            frame(|frame| frame.mutates |= template.rewritten.mutates)?;
            return Ok(template.name.as_str().into());
        }
    }
    if required {
        Err(file::not_found("templates", call.input))
    } else {
        Ok("".into())
    }
}
