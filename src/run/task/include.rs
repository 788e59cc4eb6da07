//! `include_tasks` and `include_role`, which are loaded when a host reaches them.

use std::rc::Rc;

use super::call::TaskCall;
use crate::playbook::{Include, Target};
use crate::run::outcome::Outcome;
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::run::state::program::Purpose;
use crate::schedule::{Fragment, Part};
use crate::source::Diagnostic;
use crate::template::{self, Vars};
use crate::vars::View;

pub fn run_include(
    call: &TaskCall,
    include: &Include,
    iteration: &Iteration,
) -> Result<Outcome, Stop> {
    let play = &call.batch.play;
    let eval = &iteration.eval;
    let target = include.resolve(&mut |node| eval.text(node))?;
    let mut key = format!("{target:?}");
    let mut tag = call.batch.vars.schedule.borrow().tag(call.lane);
    if let Some(locals) = &eval.view.locals
        && call.task.looping.is_some()
    {
        // As in Ansible, only hosts with the same item go through the file together.
        if let Some(item) = locals.vars.first().and_then(|(_, item)| item.data()) {
            key.push_str(&template::to_text(item));
        }
        let mut all = play.locals.borrow_mut();
        tag = Some(all.len());
        all.push(locals.clone());
    }
    let mut outcome = Outcome::of([
        ("changed", false.into()),
        ("include", target.to_string().into()),
    ]);
    outcome.parts.push(Part {
        key: key.into(),
        fragment: load_fragment(call, target, &eval.view, tag)?,
        tag,
        is_scope: false,
    });
    Ok(outcome)
}

/// Each target of a step is loaded once, for all hosts and items.
fn load_fragment(
    call: &TaskCall,
    target: Target,
    view: &View,
    tag: Option<usize>,
) -> Result<Rc<Fragment>, Stop> {
    let play = &call.batch.play;
    let key = (call.step, target);
    if let Some(known) = play.included.borrow().get(&key) {
        return Ok(known.clone());
    }
    let in_handler = call.reporter.info.handler;
    let included = (call.engine().loader)
        .include(
            &play.vars.play,
            &call.task,
            &key.1,
            Vars::default(),
            in_handler,
        )
        .map_err(combine_problems)?;
    play.vars.roles.borrow_mut().extend(included.roles);
    let mut hostless = play.view(None);
    hostless.locals.clone_from(&view.locals);
    play.handlers
        .add(&play.program, &included.handlers, &hostless, tag);
    let fragment = play.program.fragment(
        &included.items,
        if in_handler {
            Purpose::InHandler
        } else {
            Purpose::Task
        },
    );
    play.included.borrow_mut().insert(key, fragment.clone());
    Ok(fragment)
}

fn combine_problems(mut problems: Vec<Diagnostic>) -> Diagnostic {
    let others: Vec<String> = problems
        .iter()
        .skip(1)
        .map(|other| format!("\nalso: {other}"))
        .collect();
    problems.truncate(1);
    match problems.pop() {
        Some(first) if others.is_empty() => first,
        Some(first) => {
            let help = first
                .help
                .clone()
                .unwrap_or_else(|| "there are more errors".into());
            first.help(help + &others.concat())
        }
        None => Diagnostic::new("the include cannot be loaded"),
    }
}
