//! The `meta` tasks.

use super::call::TaskCall;
use crate::playbook::Meta;
use crate::run::outcome::Outcome;
use crate::run::render::connection;
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::schedule::{HostState, StepResult};

pub async fn run_meta(call: &TaskCall, meta: Meta, iteration: &Iteration) -> Result<Outcome, Stop> {
    let batch = &call.batch;
    let engine = call.engine();
    let mut outcome = Outcome::default();
    match meta {
        Meta::Noop => {}
        Meta::FlushHandlers if call.reporter.info.handler => {
            return Err(Stop::failed(
                "`meta: flush_handlers` cannot run inside a handler",
            ));
        }
        Meta::FlushHandlers => outcome.step_result = Some(batch.notifications.flush(call.slot)),
        Meta::EndHost => outcome.step_result = Some(StepResult::End),
        Meta::EndRole => outcome.step_result = Some(StepResult::Leave),
        Meta::EndBatch | Meta::EndPlay => {
            batch.play.ended.set(meta == Meta::EndPlay);
            batch.halt();
        }
        Meta::ClearFacts => {
            for host in &batch.vars.hosts {
                engine.vars.write(*host, |written| written.clear_facts());
            }
        }
        Meta::ClearHostErrors => {
            let mut schedule = batch.vars.schedule.borrow_mut();
            schedule.clear_failures();
            let failed = (0..batch.vars.hosts.len())
                .filter(|slot| schedule.host_state(*slot) != HostState::Active);
            batch.errors_cleared.borrow_mut().extend(failed);
            engine
                .failed_hosts
                .borrow_mut()
                .retain(|host| !batch.play.batch_of.contains_key(host));
        }
        Meta::RefreshInventory => refresh_inventory(call).await?,
        Meta::ResetConnection if engine.options.simulated => {}
        Meta::ResetConnection => {
            let target = call
                .evaluate(|| connection::target(iteration, &call.task.context))
                .await?;
            engine.executor.reset_connection(&target).await;
        }
    }
    Ok(outcome)
}

async fn refresh_inventory(call: &TaskCall) -> Result<(), Stop> {
    let engine = call.engine();
    let Some(reload) = &engine.options.reload else {
        return Ok(());
    };
    let reloaded = engine.unless_interrupted(reload()).await??;
    Ok(engine.vars.inventory.borrow_mut().refresh(reloaded)?)
}
