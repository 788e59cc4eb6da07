//! Asks the user for the variables of `vars_prompt`.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::playbook::Prompt;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::stop::Stop;
use crate::run::state::engine::Engine;
use crate::run::state::program::location;
use crate::secrets::{self, Origin};
use crate::source::Diagnostic;
use crate::template::{self, Value, Var};
use crate::vars::{Locals, PlayVars, View};
use crate::yaml::Node;

pub async fn prompt_all(engine: &Engine, play: &Rc<PlayVars>) -> Result<(), Stop> {
    let eval = Evaluator::new(View::new(&engine.vars, Some(play), None));
    for prompt in &play.play.vars_prompt {
        let is_answered = play.prompted.borrow().contains_key(&prompt.name);
        if !is_answered && !engine.vars.extra.contains_key(&prompt.name) {
            let value = answer(engine, prompt, &eval).await?;
            // A password that happens to hold braces must not be quoted in a template's error.
            let var = match value.as_str() {
                Some(text) if !prompt.is_unsafe && !prompt.private => {
                    Var::Raw(Node::string(text, prompt.span.clone()))
                }
                _ if prompt.private && engine.vars.forecasting => {
                    let secret = HashMap::from([(template::to_text(&value).into(), Origin::Other)]);
                    Var::Secret(value, Arc::new(secret))
                }
                _ => Var::Data(value),
            };
            play.prompted.borrow_mut().insert(prompt.name.clone(), var);
        }
    }
    Ok(())
}

/// The run takes the answer that its review was given, so that the user is not asked twice.
async fn ask_once(
    engine: &Engine,
    prompt: &Prompt,
    question: &str,
) -> Result<Option<String>, Stop> {
    let options = &engine.options;
    let key = format!("{:?} {}", location(&prompt.span), prompt.name);
    if !options.is_review
        && let Some(typed) = options.answers.borrow_mut().remove(&key)
    {
        return Ok(Some(typed));
    }
    let typed = loop {
        let typed = engine.ask(question.to_owned(), prompt.private).await?;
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
    if options.is_review
        && let Some(typed) = &typed
    {
        options.answers.borrow_mut().insert(key, typed.clone());
    }
    Ok(typed)
}

async fn answer(engine: &Engine, prompt: &Prompt, eval: &Evaluator) -> Result<Value, Stop> {
    let default = eval.keyword(&prompt.default)?;
    let question = eval
        .optional_text(&prompt.prompt)?
        .unwrap_or_else(|| prompt.name.to_string());
    let question = match &default {
        Some(default) if !prompt.private => format!("{question} [{default}]: "),
        _ => format!("{question}: "),
    };
    let typed = ask_once(engine, prompt, &question).await?;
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
    let salt = match (&prompt.salt, prompt.salt_size) {
        (Some(salt), _) => Some(salt.clone()),
        (None, Some(size)) => Some(
            (0..size.min(64))
                .map(|_| fastrand::alphanumeric())
                .collect(),
        ),
        (None, None) => None,
    };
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
    eval.or_stop(
        eval.templar()
            .evaluate(&Node::string(call, prompt.span.clone()), &view.scope()),
    )
}
