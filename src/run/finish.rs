//! The end of a task: its variables, its notifications, the counts, the report and the host's next move.

use serde_json::json;

use super::call::Call;
use super::handlers::Notified;
use super::outcome::Outcome;
use super::unknown::mark_unknown;
use crate::inventory::HostId;
use crate::playbook::Action;
use crate::report::{Counts, Event, Finished, Status};
use crate::schedule::Verdict;
use crate::source::Diagnostic;
use crate::template;
use crate::vars::{Gap, Level, Written};

impl Call {
    pub fn finish(self, mut outcome: Outcome) {
        let verdict = if outcome.cancelled {
            Verdict::Done
        } else {
            self.record(&mut outcome)
        };
        for lane in self.followers.iter().flatten() {
            self.batch.finish(*lane, Verdict::Done);
        }
        self.batch.finish(self.lane, verdict);
    }

    fn record(&self, outcome: &mut Outcome) -> Verdict {
        if outcome.status().is_failure() {
            // What a failed task set is dropped, even under `ignore_errors`.
            self.pending.take();
            self.delegated.take();
        }
        self.register(outcome);
        if let Err(problem) = self.keep_variables() {
            outcome.stop(problem.into(), &self.task.span);
        }
        let status = outcome.status();
        let rescued = status == Status::Failed
            && !outcome.ignored
            && self.batch.vars.schedule.borrow().would_rescue(self.lane);
        if rescued {
            self.tell_rescue(outcome);
        }
        self.notify(outcome, status);
        if let Some(once) = self.task.context.role.as_ref().and_then(|role| role.once)
            && status != Status::Skipped
            && !matches!(self.task.action, Action::Meta(_))
        {
            self.batch
                .roles
                .borrow_mut()
                .entry((self.slot, once))
                .or_default();
        }
        let verdict = self.verdict(outcome, status);
        // Ansible counts no `meta` task, and shows one only if it is skipped.
        let is_meta = matches!(self.task.action, Action::Meta(_));
        if !is_meta || !matches!(status, Status::Ok | Status::Skipped) {
            let includes = if let Verdict::Enter(parts) = &verdict {
                parts.len()
            } else {
                0
            };
            self.engine().count(self.host, |counts| {
                count(counts, outcome, rescued, includes)
            });
        }
        if !is_meta || status != Status::Ok {
            self.report(std::mem::take(outcome), status, rescued);
        }
        verdict
    }

    fn verdict(&self, outcome: &mut Outcome, status: Status) -> Verdict {
        let fatal = || {
            let keyword = self
                .eval
                .flag(&self.task.context.any_errors_fatal)
                .unwrap_or(Some(true));
            self.followers.is_some() || keyword.unwrap_or(self.engine().options.any_errors_fatal)
        };
        match status {
            Status::Failed if !outcome.ignored => Verdict::Failed { fatal: fatal() },
            Status::Unreachable if !outcome.ignored => Verdict::Unreachable { fatal: fatal() },
            _ if !outcome.parts.is_empty() => Verdict::Enter(std::mem::take(&mut outcome.parts)),
            _ => outcome.verdict.take().unwrap_or(Verdict::Done),
        }
    }

    fn keep_variables(&self) -> Result<(), Diagnostic> {
        let mut pending = self.pending.take();
        let is_setup = matches!(self.task.action, Action::Module(spec, _) if spec.name == "setup");
        pending.gathered |= is_setup && pending.has_facts();
        if self.followers.is_some() {
            self.batch
                .vars
                .hosts
                .iter()
                .try_for_each(|host| self.keep_on(*host, &pending))?;
        } else {
            self.keep_on(self.host, &pending)?;
        }
        self.delegated
            .take()
            .iter()
            .try_for_each(|(host, written)| self.keep_on(*host, written))
    }

    fn keep_on(&self, host: HostId, new: &Written) -> Result<(), Diagnostic> {
        let (batch, play) = (&self.batch.vars, &self.batch.play);
        let at = batch.slot(host).map(|_| &self.place);
        self.engine().vars.write(host, |written| {
            written.absorb(new, at);
            written.forget_replaced(new, &|place| batch.schedule.borrow().is_past(place));
        });
        // The name of a file in `vars_files` may use a fact.
        if at.is_some() && (new.has_facts() || new.gap == Gap::Facts) {
            play.files
                .choose(&play.engine, &play.vars, Some(host), !new.gathered)?;
        }
        Ok(())
    }

    fn tell_rescue(&self, outcome: &Outcome) {
        let name = self
            .task
            .name
            .as_ref()
            .and_then(|name| self.eval.text(name).ok())
            .unwrap_or_default();
        let task = json!({"name": name, "action": &*self.task.action_name, "tags": self.task.context.tags});
        let mut written = Written::default();
        for (name, value) in [
            ("ansible_failed_task", task),
            ("ansible_failed_result", outcome.result.clone().into()),
        ] {
            written.set(
                Level::Set,
                name.into(),
                Some(self.kept(template::from_json(&value))),
            );
        }
        self.engine()
            .vars
            .write(self.host, |own| own.absorb(&written, Some(&self.place)));
    }

    fn notify(&self, outcome: &mut Outcome, status: Status) {
        let notified = match status {
            Status::Changed => Notified::Surely,
            Status::Undetermined => Notified::Perhaps,
            _ => return,
        };
        outcome
            .notify
            .drain(..)
            .for_each(|name| self.batch.notify(self.slot, name, notified));
    }

    fn report(&self, outcome: Outcome, status: Status, rescued: bool) {
        let (unit, engine) = (&self.unit, self.engine());
        let no_log = unit.secrets.no_log.get();
        let message = outcome
            .result
            .get("msg")
            .and_then(|message| message.as_str());
        let blamed = || {
            super::blame::explain(
                message.filter(|_| status == Status::Failed)?,
                &self.task,
                &*self.eval.scope,
            )
        };
        let diagnostic = outcome.diagnostic.or_else(blamed);
        let result = self.censored(outcome.result);
        let mut finished = Finished::new(
            unit.id,
            unit.host.clone(),
            unit.info.clone(),
            status,
            result,
        );
        finished.changes = outcome.changes;
        for change in &mut finished.changes {
            unit.secrets.mask_diff(&mut change.diff);
        }
        finished.delegated_to = outcome.delegated_to.map(|name| unit.secrets.mask(&name));
        finished.ignored = outcome.ignored;
        finished.rescued = rescued;
        finished.no_log = no_log;
        finished.show_result = outcome.show;
        finished.show_diff = self
            .eval
            .flag(&self.task.context.diff)
            .ok()
            .flatten()
            .unwrap_or(engine.options.diff);
        finished.diagnostic = diagnostic
            .filter(|_| !no_log)
            .map(|problem| unit.secrets.mask(&problem.render()));
        engine.sink.emit(Event::TaskFinished(Box::new(finished)));
    }

    /// Explains an undefined variable that a task on another branch sets, whether or not that has run yet.
    pub fn hint_at_race(&self, problem: Diagnostic) -> Diagnostic {
        let (graph, here) = (&self.batch.vars.graph, self.place.node);
        let words: Vec<&str> = problem
            .message
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .collect();
        let tops = super::outline::tops(&self.batch.play.vars.play);
        for (node, top) in tops.iter().enumerate() {
            let super::outline::Top::Item(item) = top else {
                continue;
            };
            if node == here || graph.precedes(node, here) || graph.precedes(here, node) {
                continue;
            }
            let mut writes = Written::default();
            item.each_task(&mut |task| mark_unknown(task, &mut writes));
            if let Some(name) = words.iter().find(|word| writes.has(word)) {
                let other = graph.node(node);
                let fix = match &other.id {
                    Some(id) => format!("add `{id}` to this task's `after`"),
                    None => "give that task an `id`, and add it to this task's `after`".to_owned(),
                };
                let help = format!(
                    "`{name}` is set by `{}`, which is not ordered before this task; {fix}",
                    other.label
                );
                return problem.help(help);
            }
        }
        problem
    }
}

/// As Ansible counts: `ok` includes changes and ignored failures, and an include is one for each file.
fn count(counts: &mut Counts, outcome: &Outcome, rescued: bool, includes: usize) {
    let changed = u32::from(outcome.is("changed"));
    match outcome.status() {
        Status::Failed | Status::Unreachable if outcome.ignored => {
            counts.ok += 1;
            counts.ignored += 1;
            counts.changed += changed;
        }
        Status::Failed if rescued => counts.rescued += 1,
        Status::Failed => counts.failed += 1,
        Status::Unreachable => counts.unreachable += 1,
        Status::Skipped => counts.skipped += 1,
        Status::Undetermined => {
            counts.undetermined += 1;
            counts.ok += changed;
            counts.changed += changed;
        }
        Status::Ok | Status::Changed => {
            counts.ok += u32::try_from(includes.max(1)).unwrap_or(u32::MAX);
            counts.changed += changed;
        }
    }
}
