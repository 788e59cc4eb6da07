//! The tasks that steer a host: dynamic includes and `meta`.

use std::rc::Rc;

use super::call::{Call, Turn};
use super::connection;
use super::evaluate::Stop;
use super::outcome::Outcome;
use super::program::Purpose;
use crate::playbook::{Include, Meta, Target};
use crate::schedule::{Fragment, Part, Standing, Verdict};
use crate::source::Diagnostic;
use crate::template::{self, Vars};
use crate::vars::View;

impl Call {
    pub fn include(&self, include: &Include, turn: &Turn) -> Result<Outcome, Stop> {
        let (play, eval) = (&self.batch.play, &turn.eval);
        let target = include.resolve(&mut |node| eval.text(node))?;
        let mut key = format!("{target:?}");
        let mut tag = self.batch.vars.schedule.borrow().tag(self.lane);
        if let Some(locals) = eval
            .view
            .locals
            .as_ref()
            .filter(|_| self.task.looping.is_some())
        {
            // As in Ansible, only hosts with the same item go through the file together.
            key.extend(
                locals
                    .vars
                    .first()
                    .and_then(|(_, item)| item.data())
                    .map(template::to_text),
            );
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
            fragment: self.load(target, &eval.view, tag)?,
            tag,
            is_scope: false,
        });
        Ok(outcome)
    }

    /// Each target of a step is loaded once, for all hosts and items.
    fn load(&self, target: Target, view: &View, tag: Option<usize>) -> Result<Rc<Fragment>, Stop> {
        let (play, key) = (&self.batch.play, (self.step, target));
        if let Some(known) = play.included.borrow().get(&key) {
            return Ok(known.clone());
        }
        let in_handler = self.unit.info.handler;
        let included = (self.engine().loader)
            .include(
                &play.vars.play,
                &self.task,
                &key.1,
                Vars::default(),
                in_handler,
            )
            .map_err(as_one)?;
        play.vars.roles.borrow_mut().extend(included.roles);
        let mut hostless = play.view(None);
        hostless.locals.clone_from(&view.locals);
        play.program
            .add_handlers(&included.handlers, &hostless, tag);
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

    pub async fn meta(&self, meta: Meta, turn: &Turn) -> Result<Outcome, Stop> {
        let (batch, engine) = (&self.batch, self.engine());
        let mut outcome = Outcome::default();
        match meta {
            Meta::Noop => {}
            Meta::FlushHandlers if self.unit.info.handler => {
                return Err(Stop::failed(
                    "`meta: flush_handlers` cannot run inside a handler",
                ));
            }
            Meta::FlushHandlers => outcome.verdict = Some(batch.flush(self.slot)),
            Meta::EndHost => outcome.verdict = Some(Verdict::End),
            Meta::EndRole => outcome.verdict = Some(Verdict::Leave),
            Meta::EndBatch | Meta::EndPlay => {
                batch.play.ended.set(meta == Meta::EndPlay);
                batch.halt();
            }
            Meta::ClearFacts => {
                batch
                    .vars
                    .hosts
                    .iter()
                    .for_each(|host| engine.vars.write(*host, |written| written.clear_facts()));
            }
            Meta::ClearHostErrors => {
                let schedule = batch.vars.schedule.borrow();
                let failed = (0..batch.vars.hosts.len())
                    .filter(|slot| schedule.standing(*slot) != Standing::Active);
                batch.forgiven.borrow_mut().extend(failed);
                engine
                    .lost
                    .borrow_mut()
                    .retain(|host| !batch.play.batch_of.contains_key(host));
            }
            Meta::RefreshInventory => self.refresh_inventory().await?,
            Meta::ResetConnection if engine.options.simulated => {}
            Meta::ResetConnection => {
                let target = self
                    .settled(|| connection::target(turn, &self.task.context))
                    .await?;
                engine.executor.reset_connection(&target).await;
            }
        }
        Ok(outcome)
    }

    async fn refresh_inventory(&self) -> Result<(), Stop> {
        let engine = self.engine();
        let Some(reload) = &engine.options.reload else {
            return Ok(());
        };
        let fresh = engine.unless_interrupted(reload()).await??;
        Ok(engine.vars.inventory.borrow_mut().refresh(fresh)?)
    }
}

fn as_one(mut problems: Vec<Diagnostic>) -> Diagnostic {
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
