//! Takes one task on one host from its start to its report.

use super::attempts::run_item;
use super::call::TaskCall;
use super::finish::finish_task;
use super::looping::run_loop;

pub fn run_task(call: TaskCall) -> impl Future<Output = ()> {
    call.reporter.secrets.clone().guard(async move {
        let outcome = match &call.task.looping {
            Some(looping) => Box::pin(run_loop(&call, looping)).await,
            None => run_item(&call, &call.eval).await,
        };
        call.release();
        finish_task(call, outcome);
    })
}
