//! The `timeout` keyword.

use std::time::Duration;

use super::call::TaskCall;
use crate::run::outcome::Outcome;
use crate::run::render::evaluator::Evaluator;
use crate::run::render::stop::Stop;

pub fn task_timeout(call: &TaskCall, eval: &Evaluator) -> Result<Option<u64>, Stop> {
    let keyword = eval
        .count(&call.task.context.timeout)?
        .map(|seconds| seconds as u64);
    Ok(keyword
        .or(call.engine().options.task_timeout)
        .filter(|seconds| *seconds > 0))
}

/// The error is the outcome of work that was given up after `seconds`.
pub async fn with_timeout<T>(
    seconds: Option<u64>,
    work: impl Future<Output = T>,
) -> Result<T, Box<Outcome>> {
    let Some(seconds) = seconds else {
        return Ok(work.await);
    };
    tokio::time::timeout(Duration::from_secs(seconds), work)
        .await
        .map_err(|_| {
            let mut outcome = Outcome::of([("timedout", serde_json::json!({"period": seconds}))]);
            outcome.fail(format!(
                "timed out after {seconds} s; what the task had started may still be running"
            ));
            Box::new(outcome)
        })
}
