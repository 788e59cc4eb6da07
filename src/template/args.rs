//! The arguments of a filter, test, method or lookup, bound to names as Python binds them.

use minijinja::Value;
use pvbook_ansible::PluginKind;

use super::error::{Fault, Res, defined, fail};
use super::{ansible, python};
use crate::source::Diagnostic;

#[derive(Clone, Default)]
pub struct Args {
    pub positional: Vec<Value>,
    pub named: Vec<(Value, Value)>,
}

/// One parameter, and what was given for it.
pub struct Arg {
    name: &'static str,
    pub value: Option<Value>,
}

impl Args {
    pub fn positional(positional: Vec<Value>) -> Self {
        Self {
            positional,
            named: Vec::new(),
        }
    }

    pub fn from_call(values: &[Value]) -> Res<Self> {
        Ok(match values {
            [positional @ .., last] if last.is_kwargs() => Self {
                positional: positional.to_vec(),
                named: python::loose_pairs(last)?,
            },
            _ => Self::positional(values.to_vec()),
        })
    }

    /// Takes out a keyword argument.
    pub fn take(&mut self, name: &'static str) -> Arg {
        let index = self
            .named
            .iter()
            .position(|(key, _)| key.as_str() == Some(name));
        Arg {
            name,
            value: index.map(|index| self.named.remove(index).1),
        }
    }

    /// Takes out the first positional argument.
    pub fn shift(&mut self, name: &'static str) -> Arg {
        Arg {
            name,
            value: (!self.positional.is_empty()).then(|| self.positional.remove(0)),
        }
    }

    /// Binds every argument. One that is left over is an error.
    pub fn bind<const N: usize>(mut self, names: [&'static str; N]) -> Res<[Arg; N]> {
        let bound = names.map(|name| {
            if self.positional.is_empty() {
                self.take(name)
            } else {
                self.shift(name)
            }
        });
        self.refuse_rest(&names).map(|()| bound)
    }

    pub fn none(self) -> Res<()> {
        self.refuse_rest(&[])
    }

    /// The positional arguments, once every keyword argument has been taken.
    pub fn rest(mut self) -> Res<Vec<Value>> {
        let values = std::mem::take(&mut self.positional);
        for value in &values {
            defined(value)?;
        }
        self.none()?;
        Ok(values)
    }

    fn refuse_rest(&self, names: &[&str]) -> Res<()> {
        if !self.positional.is_empty() {
            return fail(format!("it takes at most {} argument(s)", names.len()));
        }
        let Some(name) = self.named.first().map(|(name, _)| name.to_string()) else {
            return Ok(());
        };
        let why = if names.contains(&name.as_str()) {
            "is given twice"
        } else {
            "is not supported"
        };
        Err(Diagnostic::new(format!("the argument `{name}` {why}"))
            .suggest(&name, names)
            .into())
    }
}

impl Arg {
    pub fn required(&self) -> Res<&Value> {
        defined(
            self.value
                .as_ref()
                .ok_or_else(|| Fault::failed(format!("the argument `{}` is missing", self.name)))?,
        )
    }

    /// The value, unless it is absent or none.
    pub fn optional(&self) -> Res<Option<&Value>> {
        self.value
            .as_ref()
            .filter(|value| !value.is_none())
            .map(defined)
            .transpose()
    }

    fn wrong(&self, value: &Value, wanted: &str) -> Fault {
        Fault::failed(format!(
            "`{}` must be {wanted}, but it is {}",
            self.name,
            python::describe(value)
        ))
    }

    pub fn str(&self) -> Res<&str> {
        let value = self.required()?;
        value.as_str().ok_or_else(|| self.wrong(value, "text"))
    }

    pub fn optional_str(&self) -> Res<Option<&str>> {
        self.optional()?.map(|_| self.str()).transpose()
    }

    pub fn str_or<'a>(&'a self, default: &'a str) -> Res<&'a str> {
        Ok(self.optional_str()?.unwrap_or(default))
    }

    pub fn int(&self) -> Res<i64> {
        let value = self.required()?;
        python::as_int(value)
            .and_then(|whole| whole.try_into().ok())
            .ok_or_else(|| self.wrong(value, "a whole number"))
    }

    pub fn optional_int(&self) -> Res<Option<i64>> {
        self.optional()?.map(|_| self.int()).transpose()
    }

    pub fn int_or(&self, default: i64) -> Res<i64> {
        Ok(self.optional_int()?.unwrap_or(default))
    }

    /// A count or width. A negative one is 0. It is charged for, as something that size is about to be made.
    pub fn size_or(&self, default: i64) -> Res<usize> {
        let size = usize::try_from(self.int_or(default)?).unwrap_or(0);
        super::work::charge_bytes(size).map(|()| size)
    }

    pub fn flag(&self, default: bool) -> Res<bool> {
        self.value.as_ref().map_or(Ok(default), python::truth)
    }
}

/// Finds a plugin by its bare or fully qualified name.
/// `None` stands for one of Ansible's.
pub fn find_plugin<T: Copy>(
    plugin: PluginKind,
    name: &str,
    tables: &[&[(&str, T)]],
) -> Res<Option<T>> {
    const COLLECTIONS: [&str; 5] = [
        "ansible.builtin.",
        "ansible.legacy.",
        "ansible.utils.",
        "ansible.netcommon.",
        "community.general.",
    ];
    let bare = COLLECTIONS
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name);
    let all = || tables.iter().copied().flatten();
    if let Some((_, own)) = all().find(|(known, _)| *known == bare) {
        return Ok(Some(*own));
    }
    if ansible::has(plugin, name) {
        return Ok(None);
    }
    let kind = format!("{plugin:?}").to_lowercase();
    // `map(name)` may have computed the name from a secret.
    let hidden = super::evaluation::current().is_ok_and(|evaluation| evaluation.read_secret.get());
    let problem = if hidden {
        format!("unknown {kind}")
    } else {
        format!("unknown {kind} `{name}`")
    };
    let help = format!(
        "docs/reference/templating.md lists each {kind}; with --ansible-fallback your installed Ansible has the others"
    );
    Err(Diagnostic::new(problem)
        .help(help)
        .suggest(bare, all().map(|(known, _)| known))
        .into())
}
