//! `--max-destroy`, and the question before a run destroys a guest or a volume.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::LocalBoxFuture;
use pvbook_converge::{
    Action, Certainty, Clearance, Error, Guard, Operation, Purpose, PveWrite, TaskOrigin,
};
use pvbook_pve::Vmid;

use super::Approval;
use crate::report;
use crate::secrets::{self, TaskSecrets};
use crate::source::Diagnostic;

/// One guest or volume that is destroyed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Loss {
    cluster: String,
    action: Action,
    vmid: Option<Vmid>,
    target: Option<String>,
}

/// Each loss, with the words for it.
type Losses = BTreeMap<Loss, String>;

pub struct Destroys {
    limit: Option<usize>,
    asks: bool,
    needs_review: bool,
    is_reviewing: Cell<bool>,
    /// What the review or the plan has shown, and what the user has agreed to since.
    foreseen: RefCell<Losses>,
    sent: RefCell<BTreeSet<Loss>>,
    /// Held during a question. It is true once the user has said no.
    has_declined: tokio::sync::Mutex<bool>,
}

impl Destroys {
    pub fn new(limit: Option<usize>, asks: bool, needs_review: bool) -> Self {
        Self {
            limit,
            asks,
            needs_review,
            is_reviewing: Cell::new(needs_review),
            foreseen: RefCell::default(),
            sent: RefCell::default(),
            has_declined: tokio::sync::Mutex::default(),
        }
    }

    /// Fails if more destroys have been foreseen than the limit allows.
    pub fn check_foreseen(&self) -> Result<(), Diagnostic> {
        let foreseen = self.foreseen.borrow();
        let count = foreseen.len();
        let Some(limit) = self.limit.filter(|limit| count > *limit) else {
            return Ok(());
        };
        let problem = format!(
            "--max-destroy is {limit}, but the run would destroy {count}:\n{}",
            listing(&foreseen)
        );
        let help = format!("nothing was changed; if this is meant, pass `--max-destroy {count}`");
        Err(Diagnostic::new(problem).help(help))
    }

    /// For a write that is about to be sent. It may be one that the review could not foresee.
    async fn admit(&self, losses: Losses) -> Result<Clearance, Error> {
        let mut has_declined = self.has_declined.lock().await;
        let is_new = |loss: &&Loss| !self.sent.borrow().contains(loss);
        let count = self.sent.borrow().len() + losses.keys().filter(is_new).count();
        if let Some(limit) = self.limit.filter(|limit| count > *limit) {
            let problem = format!(
                "--max-destroy is {limit}, so this is not destroyed:\n{}",
                listing(&losses)
            );
            return Err(Error::failed(problem).help("no plan could foresee it before the run"));
        }
        let is_agreed = |loss| self.foreseen.borrow().contains_key(loss);
        if self.asks && !losses.keys().all(is_agreed) {
            if *has_declined || !agrees("This task", &losses).await {
                *has_declined = true;
                let problem = format!("you did not agree to destroy:\n{}", listing(&losses));
                return Err(Error::failed(problem));
            }
            self.foreseen.borrow_mut().extend(losses);
            return Ok(Clearance::ObserveAgain);
        }
        self.sent.borrow_mut().extend(losses.into_keys());
        Ok(Clearance::Send)
    }
}

impl Guard for Destroys {
    fn check<'a>(&'a self, write: &'a PveWrite) -> LocalBoxFuture<'a, Result<Clearance, Error>> {
        Box::pin(async move {
            let losses = losses_of(write);
            if write.certainty == Certainty::Real && !losses.is_empty() {
                return self.admit(losses).await;
            }
            if self.is_reviewing.get() || !self.asks {
                self.foreseen.borrow_mut().extend(losses);
            }
            Ok(Clearance::Send)
        })
    }

    /// The question is not worth a second login to every host: what depends on one is asked about when it comes.
    fn passes_over(&self, _host: &str, _origin: Option<&TaskOrigin>) -> bool {
        self.is_reviewing.get() && self.limit.is_none()
    }
}

impl Approval for Destroys {
    fn needs_review(&self) -> bool {
        self.needs_review
    }

    fn judge_review(&self) -> LocalBoxFuture<'_, Result<(), Diagnostic>> {
        Box::pin(async move {
            self.is_reviewing.set(false);
            self.check_foreseen()?;
            let losses = self.foreseen.borrow().clone();
            if !self.asks || losses.is_empty() || agrees("This run", &losses).await {
                return Ok(());
            }
            let problem = Diagnostic::new("the answer was not `yes`, so nothing was changed");
            Err(problem.help("`--yes` answers the question"))
        })
    }
}

fn losses_of(write: &PveWrite) -> Losses {
    let only_checks = write.origin.as_ref().is_some_and(|task| task.only_checks);
    let mut losses = Losses::new();
    if only_checks || write.purpose == Purpose::Recovery {
        return losses;
    }
    for operation in write.operations.iter().filter(|one| one.action.destroys()) {
        let loss = Loss {
            cluster: write.cluster.clone(),
            action: operation.action,
            vmid: operation.guest.as_ref().map(|guest| guest.vmid),
            target: operation.target.clone(),
        };
        losses.insert(loss, describe_loss(operation));
    }
    losses
}

/// Such as "the guest web1 (101)". Call it while the operation's task is running, as it hides that task's secrets.
pub(super) fn describe_loss(operation: &Operation) -> String {
    let guest = operation.guest.as_ref().map(|guest| match &guest.name {
        Some(name) => format!("{name} ({})", guest.vmid),
        None => guest.vmid.to_string(),
    });
    let target = match &operation.target {
        Some(_) if TaskSecrets::running_has_no_log() => secrets::MASK,
        target => target.as_deref().unwrap_or_default(),
    };
    let words = match (operation.action, guest) {
        (Action::DestroyGuest, Some(guest)) => format!("the guest {guest}"),
        (Action::DestroyGuest, None) => format!("a guest, by {target}"),
        (Action::OverwriteDisks, Some(guest)) => format!("what is now on the disks of {guest}"),
        (Action::OverwriteDisks, None) => format!("what is now on a guest's disks, by {target}"),
        (_, Some(guest)) => format!("the volume {target} of {guest}"),
        (_, None) => format!("the volume {target}"),
    };
    TaskSecrets::mask_for_running(&words)
}

fn listing(losses: &Losses) -> String {
    let lines: Vec<_> = losses
        .values()
        .map(|words| format!("  - {words}"))
        .collect();
    lines.join("\n")
}

/// Anything but a clear yes, such as Ctrl-D, is a no.
async fn agrees(who: &str, losses: &Losses) -> bool {
    let question = format!(
        "{who} will destroy:\n{}\nType `yes` to go on: ",
        listing(losses)
    );
    let answer = report::ask_in_background(question, false).await;
    let answer = answer.ok().flatten().unwrap_or_default();
    matches!(answer.trim().to_lowercase().as_str(), "yes" | "y")
}
