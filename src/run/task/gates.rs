//! Asks for the gates that a task needs, and gives them back while it only waits.

use std::pin::pin;
use std::task::Poll;

use pvbook_converge::Mode;

use super::call::TaskCall;
use crate::playbook::Strategy;
use crate::run::render::iteration::Iteration;
use crate::run::render::stop::Stop;
use crate::run::state::limits::HeldGates;
use crate::source::Diagnostic;
use crate::template;

const DEFAULT_HOST_LIMIT: usize = 8;

/// The gates of a module call. `on_host` says that it does SSH or local work.
pub fn needed_gates(
    call: &TaskCall,
    iteration: &Iteration,
    on_host: bool,
) -> Result<HeldGates, Stop> {
    let throttle = iteration
        .eval
        .count(&call.task.context.throttle)?
        .filter(|limit| *limit > 0);
    let machine = iteration
        .delegate
        .as_ref()
        .map_or(&*call.reporter.host, |delegate| &delegate.name);
    let known = call.batch.limits.borrow().host_gate(machine);
    let host_gate = match known {
        Some(gate) => gate,
        None => {
            let limit = host_limit(call, iteration)?;
            call.batch.limits.borrow_mut().add_host_gate(machine, limit)
        }
    };
    let is_linear = call.batch.play.vars.play.strategy == Strategy::Linear;
    let mut limits = call.batch.limits.borrow_mut();
    let mut gates = Vec::with_capacity(3);
    if let Some(limit) = throttle {
        gates.push(limits.throttle_gate(call.step, limit));
    }
    if is_linear || on_host {
        gates.push(limits.forks_gate());
    } else if call.engine().options.mode != Mode::Apply {
        gates.push(limits.forecasts_gate());
    }
    gates.push(host_gate);
    Ok(HeldGates {
        gates,
        kept: is_linear || throttle.is_some(),
    })
}

/// The machine's own variable, or else the play's keyword.
fn host_limit(call: &TaskCall, iteration: &Iteration) -> Result<usize, Stop> {
    let machine = iteration.machine()?;
    let Some(value) = machine.or_stop(machine.view.given("host_limit"))? else {
        let keyword = iteration
            .eval
            .count(&call.batch.play.vars.play.host_limit)?;
        return Ok(keyword.unwrap_or(DEFAULT_HOST_LIMIT));
    };
    let text = template::to_text(&value);
    let wrong = || {
        Diagnostic::new(format!(
            "`host_limit` must be a number above 0, but it is `{text}`"
        ))
    };
    Ok(text
        .parse()
        .ok()
        .filter(|limit| *limit > 0)
        .ok_or_else(wrong)?)
}

/// Runs a module, lending its gates out while it only waits, as `wait_for` does for a port.
pub async fn release_while_idle<T>(call: &TaskCall, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    while !call.held.borrow().kept {
        let until_idle = std::future::poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending if call.reporter.idle.get() => Poll::Ready(None),
            polled => polled.map(Some),
        });
        if let Some(done) = until_idle.await {
            return done;
        }
        let held = call.release();
        // Sleep until the module is woken. It has registered this task's waker with whatever it waits for.
        let mut woken = false;
        std::future::poll_fn(|_| {
            if std::mem::replace(&mut woken, true) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        if call.acquire(held).await.is_err() {
            break;
        }
        call.reporter.idle.set(false);
    }
    work.await
}
