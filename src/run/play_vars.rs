//! `vars_prompt` and `vars_files`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use super::engine::Engine;
use super::evaluate::{Eval, Stop};
use crate::inventory::HostId;
use crate::playbook::{self, Prompt};
use crate::secrets::{self, Origin};
use crate::source::Diagnostic;
use crate::template::{self, Value, Var, Vars};
use crate::vars::{Gap, Locals, PlayVars, View};
use crate::yaml::Node;

pub async fn prompt_all(engine: &Engine, play: &Rc<PlayVars>) -> Result<(), Stop> {
    let eval = Eval::new(View::new(&engine.vars, Some(play), None));
    for prompt in &play.play.vars_prompt {
        if !engine.vars.extra.contains_key(&prompt.name) {
            let value = answer(engine, prompt, &eval).await?;
            // A password that happens to hold braces must not be quoted in a template's error.
            let var = match value
                .as_str()
                .filter(|_| !prompt.is_unsafe && !prompt.private)
            {
                Some(text) => Var::Raw(Node::string(text, prompt.span.clone())),
                None if prompt.private && engine.vars.forecasting => {
                    let secret = HashMap::from([(template::to_text(&value).into(), Origin::Other)]);
                    Var::Secret(value, Arc::new(secret))
                }
                None => Var::Data(value),
            };
            play.prompted.borrow_mut().insert(prompt.name.clone(), var);
        }
    }
    Ok(())
}

async fn answer(engine: &Engine, prompt: &Prompt, eval: &Eval) -> Result<Value, Stop> {
    let default = eval.keyword(&prompt.default)?;
    let question = eval
        .optional_text(&prompt.prompt)?
        .unwrap_or_else(|| prompt.name.to_string());
    let shown = default
        .as_ref()
        .filter(|_| !prompt.private)
        .map(|default| format!(" [{default}]"));
    let question = format!("{question}{}: ", shown.unwrap_or_default());
    let typed = loop {
        let typed = engine.ask(question.clone(), prompt.private).await?;
        if !prompt.confirm
            || typed.is_none()
            || engine
                .ask(format!("confirm {question}"), prompt.private)
                .await?
                == typed
        {
            break typed;
        }
        crate::report::warn("the two answers differ; try again");
    };
    let value = match (typed, default) {
        (Some(typed), default) if !typed.is_empty() || default.is_none() => {
            if prompt.private {
                secrets::register(&typed);
            }
            Value::from(typed)
        }
        (_, Some(default)) => default,
        (_, None) => {
            let problem = Diagnostic::new(format!(
                "cannot ask for `{}`: there is no terminal",
                prompt.name
            ));
            return Err(problem
                .at(&prompt.span)
                .help(format!("give it with `-e {}=...`", prompt.name))
                .into());
        }
    };
    let Some(scheme) = &prompt.encrypt else {
        return Ok(value);
    };
    let salt = prompt.salt.clone().or_else(|| {
        Some(
            (0..prompt.salt_size?.min(64))
                .map(|_| fastrand::alphanumeric())
                .collect(),
        )
    });
    let call = if salt.is_some() {
        "answer | password_hash(scheme, salt)"
    } else {
        "answer | password_hash(scheme)"
    };
    let vars = [
        ("answer", value),
        ("scheme", scheme.as_str().into()),
        ("salt", salt.unwrap_or_default().into()),
    ];
    let mut view = View::clone(&eval.view);
    view.locals = Some(Rc::new(Locals {
        vars: vars
            .map(|(name, value)| (name.into(), Var::Data(value)))
            .into(),
        outer: None,
    }));
    eval.lift(
        eval.templar()
            .evaluate(&Node::string(call, prompt.span.clone()), &view.scope()),
    )
}

/// Reads a play's files of variables, each once for all hosts.
#[derive(Default)]
pub struct VarsFiles(RefCell<HashMap<PathBuf, (Stamp, Arc<Vars>)>>);

type Stamp = Option<(Option<SystemTime>, u64)>;

impl VarsFiles {
    /// Chooses the files of a host, or with `None` those of the play itself.
    ///
    /// A name may use a fact, so one that is undefined is left out while `facts_may_come`.
    pub fn choose(
        &self,
        engine: &Engine,
        play: &Rc<PlayVars>,
        host: Option<HostId>,
        facts_may_come: bool,
    ) -> Result<(), Diagnostic> {
        if host.is_some() && play.play.vars_files.iter().all(Node::is_literal) {
            return Ok(());
        }
        play.files.borrow_mut().insert(host, Vec::new());
        let eval = Eval::new(View::new(&engine.vars, Some(play), host));
        for entry in &play.play.vars_files {
            match self.first_found(&eval, play, entry) {
                Ok(vars) => play.files.borrow_mut().entry(host).or_default().push(vars),
                Err(Stop::Undefined(_)) if facts_may_come => {}
                // A host's own variables may choose another file.
                Err(_) if host.is_none() && !entry.is_literal() => {}
                Err(Stop::Undetermined(_)) => host
                    .into_iter()
                    .for_each(|host| engine.vars.write(host, |vars| vars.gap = Gap::Any)),
                Err(stop) => return Err(stop.into_diagnostic()),
            }
        }
        Ok(())
    }

    pub fn read(&self, path: &Path) -> Result<Arc<Vars>, Diagnostic> {
        // A task may have rewritten the file since.
        let stamp = std::fs::metadata(path)
            .ok()
            .map(|file| (file.modified().ok(), file.len()));
        if let Some((_, known)) = self.0.borrow().get(path).filter(|(then, _)| *then == stamp) {
            return Ok(known.clone());
        }
        let vars = Arc::new(playbook::read_vars(path)?);
        self.0
            .borrow_mut()
            .insert(path.to_owned(), (stamp, vars.clone()));
        Ok(vars)
    }

    fn first_found(&self, eval: &Eval, play: &PlayVars, entry: &Node) -> Result<Arc<Vars>, Stop> {
        let mut tried = Vec::new();
        for name in entry.one_or_many() {
            let name = eval.text(name)?;
            let written = crate::paths::expand(&name);
            let places = [
                play.play.dir.join("vars").join(&written),
                play.play.dir.join(&written),
            ];
            if let Some(path) = places.iter().find(|path| path.is_file()) {
                return Ok(self.read(path)?);
            }
            tried.push(format!("`{name}`"));
        }
        let problem = Diagnostic::new(format!(
            "cannot find the variables file {}",
            tried.join(" or ")
        ));
        Err(problem
            .at(entry.span())
            .cause(format!(
                "it is neither in {} nor in its vars/",
                play.play.dir.display()
            ))
            .into())
    }
}
