//! The silent plan ahead of a run, from which an [`Approval`] decides whether the run may start.

use std::rc::Rc;

use pvbook_converge::Mode;

use super::Failure;
use crate::approval::Approval;
use crate::playbook::Playbook;
use crate::report::{self, Event, Recap, Sink};
use crate::run;
use crate::signals::Signals;

/// `services` has the run's sink, which hears only of a refusal. Returns how the run ends, if it must not start.
pub async fn review(
    approval: &Rc<dyn Approval>,
    playbooks: &[Playbook],
    mut services: run::Services,
    options: &run::Options,
    signals: &mut Signals,
) -> Result<Option<Recap>, Failure> {
    let listening = approval.clone();
    let silent = Sink::start(report::Options {
        listener: Some(Box::new(move |event| listening.note_event(event))),
        silent: true,
        ..report::Options::default()
    })?;
    let sink = std::mem::replace(&mut services.sink, silent);
    let executor = services.executor.clone();
    let options = run::Options {
        mode: Mode::Plan,
        diff: true,
        is_review: true,
        ..options.clone()
    };
    let planned = run::play_all(playbooks, services, options, signals).await;
    executor.close().await;
    let mut recap = Recap {
        interrupted: planned.interrupted,
        ..Recap::default()
    };
    if recap.interrupted {
        return Ok(Some(recap));
    }
    tokio::select! {
        biased;
        _ = signals.next() => recap.interrupted = true,
        verdict = approval.judge_review() => match verdict {
            Ok(()) => return Ok(None),
            Err(refusal) => {
                sink.emit(Event::Error(refusal.render()));
                recap.refused = true;
            }
        },
    }
    Ok(Some(recap))
}
