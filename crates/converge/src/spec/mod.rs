//! A module's registry entry. Validation, the manual and the editor schema all come from its argument struct.

mod coerce;
mod known_args;
mod node_commands;
mod param;
mod rejection;

use std::sync::OnceLock;

use param::Params;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;

use crate::module::AnyModule;
use crate::{Blame, Error, Json, Map, Module, Result, Scope, closest};

pub use coerce::boolean;
pub use known_args::KnownArgs;
pub use param::Param;

/// Where a module does its work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Through the PVE API.
    Pve,
    /// On the task's target, over its connection.
    Host,
    /// Inside the engine; the executor does not run it.
    Engine,
}

/// Something wrong with a task's arguments.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ArgProblem {
    /// The argument whose name or type is wrong, as the task spelt it.
    pub argument: Option<String>,
    /// What the module's own check blames, for arguments that are each of the right type.
    pub blame: Blame,
    pub message: String,
    pub help: Option<String>,
    /// Ansible would take the arguments.
    pub is_unsupported: bool,
}

impl ArgProblem {
    fn new(argument: Option<String>, message: String) -> Self {
        Self {
            argument,
            blame: Blame::default(),
            message,
            help: None,
            is_unsupported: false,
        }
    }
}

impl From<Error> for ArgProblem {
    fn from(error: Error) -> Self {
        Self {
            argument: None,
            blame: error.blame().clone(),
            message: error.message().to_owned(),
            help: error.fix().map(str::to_owned),
            is_unsupported: error.is_unsupported(),
        }
    }
}

type Decoded<T> = std::result::Result<T, serde_path_to_error::Error<serde_json::Error>>;
type Build = fn(Json) -> Decoded<Result<Option<Box<dyn AnyModule>>>>;

pub struct Spec {
    pub name: &'static str,
    pub kind: Kind,
    /// Other short names.
    pub aliases: &'static [&'static str],
    /// The collections whose prefix the name may carry, such as `ansible.builtin`.
    pub collections: &'static [&'static str],
    /// The argument that takes free-form text, as in `command: uptime`.
    pub free_form: Option<&'static str>,
    /// A YAML list of tasks.
    pub example: &'static str,
    /// Each returned field, with its meaning.
    pub returns: &'static [(&'static str, &'static str)],
    /// Arguments that Ansible knows and we refuse, each with the reason.
    pub refused: &'static [(&'static str, &'static str)],
    /// The module writes nothing, so a forecast need not run it to know what comes after.
    pub read_only: bool,
    /// Check mode does not run the module at all.
    pub(crate) no_check_mode: bool,
    may_change: Option<fn(&KnownArgs) -> Vec<Scope>>,
    make_schema: fn() -> Json,
    build: Build,
    parsed: OnceLock<(Json, Params)>,
}

fn schema_of<A: JsonSchema>() -> Json {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings
        .into_generator()
        .into_root_schema_for::<A>()
        .to_value()
}

fn build_module<M: Module>(args: Json) -> Decoded<Result<Option<Box<dyn AnyModule>>>> {
    let module: M = serde_path_to_error::deserialize(args)?;
    Ok(module
        .check()
        .map(|()| Some(Box::new(module) as Box<dyn AnyModule>)))
}

fn build_nothing<A: DeserializeOwned>(args: Json) -> Decoded<Result<Option<Box<dyn AnyModule>>>> {
    serde_path_to_error::deserialize::<_, A>(args).map(|_| Ok(None))
}

impl Spec {
    const fn new(name: &'static str, kind: Kind, make_schema: fn() -> Json, build: Build) -> Self {
        Self {
            name,
            kind,
            aliases: &[],
            collections: &[],
            free_form: None,
            example: "",
            returns: &[],
            refused: &[],
            read_only: false,
            no_check_mode: false,
            may_change: None,
            make_schema,
            build,
            parsed: OnceLock::new(),
        }
    }

    /// A module that works through the PVE API.
    pub const fn pve<M: Module>(name: &'static str) -> Self {
        Self::new(name, Kind::Pve, schema_of::<M>, build_module::<M>)
    }

    /// A module that works on the task's target. It is in `ansible.builtin` unless `collections` says otherwise.
    pub const fn host<M: Module>(name: &'static str) -> Self {
        Self::new(name, Kind::Host, schema_of::<M>, build_module::<M>)
            .collections(&["ansible.builtin"])
    }

    /// An engine built-in, which reads its arguments with [`Spec::parse`].
    pub const fn engine<A: DeserializeOwned + JsonSchema>(name: &'static str) -> Self {
        Self::new(name, Kind::Engine, schema_of::<A>, build_nothing::<A>)
            .collections(&["ansible.builtin"])
            .read_only()
    }

    pub const fn aliases(mut self, aliases: &'static [&'static str]) -> Self {
        self.aliases = aliases;
        self
    }

    pub const fn collections(mut self, collections: &'static [&'static str]) -> Self {
        self.collections = collections;
        self
    }

    pub const fn free_form(mut self, argument: &'static str) -> Self {
        self.free_form = Some(argument);
        self
    }

    pub const fn example(mut self, example: &'static str) -> Self {
        self.example = example;
        self
    }

    pub const fn returns(mut self, returns: &'static [(&'static str, &'static str)]) -> Self {
        self.returns = returns;
        self
    }

    pub const fn refuses(mut self, refused: &'static [(&'static str, &'static str)]) -> Self {
        self.refused = refused;
        self
    }

    pub const fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Skipped under `--check` and undetermined in a plan, without observing.
    pub const fn no_check_mode(mut self) -> Self {
        self.no_check_mode = true;
        self
    }

    /// Whether a task may call the module `name`, bare or with a collection's prefix.
    pub fn answers_to(&self, name: &str) -> bool {
        let (prefix, short) = name
            .rsplit_once('.')
            .map_or((None, name), |(prefix, short)| (Some(prefix), short));
        (short == self.name || self.aliases.contains(&short))
            && prefix.is_none_or(|prefix| {
                prefix == "ansible.legacy" || self.collections.contains(&prefix)
            })
    }

    fn parsed(&self) -> &(Json, Params) {
        self.parsed.get_or_init(|| {
            let schema = (self.make_schema)();
            let params = Params::read(&schema);
            (schema, params)
        })
    }

    /// The JSON Schema (draft 7, no references) of the arguments. Its `description` is the module's.
    pub fn schema(&self) -> &Json {
        &self.parsed().0
    }

    pub fn params(&self) -> &[Param] {
        &self.parsed().1.list
    }

    /// The parameter that `name` spells: by its name, an alias, or as one of a numbered family such as `net0`.
    pub fn param(&self, name: &str) -> Option<&Param> {
        self.params().iter().find(|param| param.answers_to(name))
    }

    /// Whether any argument name is accepted, as by `set_fact`.
    pub fn is_open(&self) -> bool {
        self.parsed().1.open
    }

    /// Every problem that can be seen offline. `templated` names the arguments whose values are not known yet.
    pub fn validate(&self, literal: Map, templated: &[&str]) -> Vec<ArgProblem> {
        self.decode(literal, templated).err().unwrap_or_default()
    }

    /// For a hand-written `Deserialize` of flattened arguments. Unlike `serde::de::Error::custom`, it keeps the
    /// error's help and the argument that it blames.
    pub fn reject<E: serde::de::Error>(error: Error) -> E {
        let plain = E::custom(&error);
        rejection::keep(error);
        plain
    }

    /// Reads an engine built-in's arguments.
    pub fn parse<A: DeserializeOwned>(&self, args: Map) -> Result<A> {
        let (args, mut problems) = self.normalise(args, &[]);
        if problems.is_empty() {
            match serde_path_to_error::deserialize(Json::Object(args)) {
                Ok(parsed) => return Ok(parsed),
                Err(error) => problems.push(self.type_problem(&error)),
            }
        }
        Err(self.error(problems))
    }

    pub(crate) fn instantiate(&self, args: Map) -> Result<Box<dyn AnyModule>> {
        self.decode(args, &[])
            .map_err(|problems| self.error(problems))?
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{} is run by the engine, not as a module",
                    self.name
                ))
            })
    }

    fn error(&self, problems: Vec<ArgProblem>) -> Error {
        let errors = problems.into_iter().map(|problem| {
            let mut error = Error::invalid(problem.message);
            for key in problem.argument.iter().chain(&problem.blame.path).rev() {
                error = error.at(key);
            }
            if let Some(part) = problem.blame.part {
                error = error.about(part);
            }
            if let Some(help) = problem.help {
                error = error.help(help);
            }
            error
        });
        Error::all(errors)
            .err()
            .unwrap_or_else(|| Error::invalid(format!("bad arguments for {}", self.name)))
    }

    fn decode(
        &self,
        args: Map,
        templated: &[&str],
    ) -> Result<Option<Box<dyn AnyModule>>, Vec<ArgProblem>> {
        let (mut args, mut problems) = self.normalise(args, templated);
        // Serde stops at the first bad field, so each is set aside in turn to report them all.
        loop {
            let complete = problems.is_empty() && templated.is_empty();
            // One may be left over from arguments that were read some other way.
            rejection::take();
            let built = (self.build)(Json::Object(args.clone()));
            if let Some(error) = rejection::take()
                && built.is_err()
            {
                let context = format!("bad arguments for {}", self.name);
                for error in error.split() {
                    problems.push(error.context(&context).into());
                }
                return Err(problems);
            }
            match built {
                Ok(Ok(module)) if problems.is_empty() => return Ok(module),
                Ok(Err(error)) if complete => {
                    problems.extend(error.split().into_iter().map(ArgProblem::from));
                }
                Ok(_) => {}
                Err(error) if !complete && is_missing_argument(&error) => {}
                Err(error) => {
                    let problem = self.type_problem(&error);
                    let removed = problem
                        .argument
                        .as_ref()
                        .and_then(|name| args.shift_remove(name));
                    problems.push(problem);
                    if removed.is_some() {
                        continue;
                    }
                }
            }
            return if problems.is_empty() {
                Ok(None)
            } else {
                Err(problems)
            };
        }
    }

    /// Resolves aliases, converts loose values and finds unknown, repeated and missing arguments.
    fn normalise(&self, given: Map, templated: &[&str]) -> (Map, Vec<ArgProblem>) {
        let mut args = Map::with_capacity(given.len());
        let mut problems = Vec::new();
        let mut later = Vec::new();
        for name in templated {
            match self.param(name) {
                Some(param) => later.push(param.name.as_str()),
                None if self.is_open() => {}
                None => problems.push(self.unknown(name)),
            }
        }
        for (name, value) in given {
            match self.param(&name) {
                Some(param) if value.is_null() && !param.takes_anything() => {}
                Some(param) => {
                    let key = if param.numbered {
                        name.clone()
                    } else {
                        param.name.clone()
                    };
                    if args
                        .insert(key, coerce::coerce(value, &param.schema))
                        .is_some()
                    {
                        let message = format!(
                            "`{name}` is given twice: it is another name for `{}`",
                            param.name
                        );
                        problems.push(ArgProblem::new(Some(name), message));
                    }
                }
                None if self.is_open() => drop(args.insert(name, value)),
                None => problems.push(self.unknown(&name)),
            }
        }
        for param in self.params().iter().filter(|param| param.required) {
            let misspelt =
                |problem: &ArgProblem| problem.help.as_deref() == Some(&did_you_mean(&param.name));
            if !args.contains_key(&param.name)
                && !later.contains(&&*param.name)
                && !problems.iter().any(misspelt)
            {
                let message = format!("{} needs the argument `{}`", self.name, param.name);
                problems.push(ArgProblem::new(None, message));
            }
        }
        (args, problems)
    }

    fn unknown(&self, name: &str) -> ArgProblem {
        let argument = Some(name.to_owned());
        if let Some((_, reason)) = self.refused.iter().find(|(refused, _)| *refused == name) {
            let message = format!("{} does not support the argument `{name}`", self.name);
            return ArgProblem {
                help: Some((*reason).to_owned()),
                is_unsupported: self.kind == Kind::Host,
                ..ArgProblem::new(argument, message)
            };
        }
        let names = self.params().iter().flat_map(Param::spellings);
        let help = closest(name, names).map_or_else(
            || format!("`pvbook doc {}` lists its arguments", self.name),
            did_you_mean,
        );
        ArgProblem {
            help: Some(help),
            ..ArgProblem::new(argument, format!("{} has no argument `{name}`", self.name))
        }
    }

    fn type_problem(&self, error: &serde_path_to_error::Error<serde_json::Error>) -> ArgProblem {
        let argument = match error.path().iter().next() {
            Some(serde_path_to_error::Segment::Map { key }) => Some(key.clone()),
            _ => None,
        };
        let message = match argument.as_deref().map(|name| self.param(name)) {
            Some(Some(param)) if param.secret => {
                format!(
                    "bad value for `{}`: expected {}",
                    error.path(),
                    param.type_name()
                )
            }
            Some(_) => format!("bad value for `{}`: {}", error.path(), error.inner()),
            None => format!("bad arguments for {}: {}", self.name, error.inner()),
        };
        ArgProblem::new(
            argument,
            message.replace("unknown variant", "unknown choice"),
        )
    }
}

impl std::fmt::Debug for Spec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

fn is_missing_argument(error: &serde_path_to_error::Error<serde_json::Error>) -> bool {
    error.path().iter().next().is_none() && error.inner().to_string().starts_with("missing field")
}

fn did_you_mean(name: &str) -> String {
    format!("did you mean `{name}`?")
}
