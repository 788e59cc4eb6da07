//! Stamps each event, takes the secrets out, and hands it to the reporters.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::activity::Activity;
use super::censor::censor;
use super::failures::{Failures, Repetition};
use super::junit::Junit;
use super::lines::Lines;
use super::markup::ReportFile;
use super::plan::{self, Plan};
use super::text::{Text, Tone};
use super::{Event, Finished, Recap, Retry, Status, json, live, recap, terminal, timeline};
use crate::secrets;

const FRAME: Duration = Duration::from_millis(100);
/// A run shorter than this has no time to account for.
const SHORTEST_TIME_SHOWN: Duration = Duration::from_secs(1);
/// A wait for anything but a lock is mentioned once it has lasted this long.
const SHORTEST_WAIT_SHOWN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Auto,
    Plain,
    Json,
}

#[derive(Default)]
pub struct Options {
    pub format: Format,
    pub verbosity: u8,
    /// End with a summary of the changes, in place of a line per task.
    pub plan: bool,
    pub show_results: bool,
    pub hide_ok: bool,
    pub hide_skipped: bool,
    pub junit: Option<PathBuf>,
    pub timeline: Option<PathBuf>,
    /// Heads the timeline.
    pub title: String,
    pub retry: Retry,
    pub listener: Option<Listener>,
    /// Only the listener gets the events.
    pub silent: bool,
}

/// Sees each event before the reporters do. A finished task has lost its secrets by then.
pub type Listener = Box<dyn Fn(&Event)>;

impl Options {
    /// Whether a task with nothing more to say than its status gets a line.
    pub(super) fn lists(&self, status: Status) -> bool {
        let hidden = (status == Status::Ok && self.hide_ok)
            || (status == Status::Skipped && self.hide_skipped);
        !hidden && (!self.plan || self.verbosity > 0)
    }
}

/// Cheap to clone. `emit` never waits on a reader.
#[derive(Clone)]
pub struct Sink(Rc<RefCell<Reporters>>);

struct Reporters {
    options: Options,
    started: Instant,
    next_frame: Duration,
    activity: Activity,
    lines: Lines,
    plan: Plan,
    failures: Failures,
    warned: HashSet<String>,
    saw_no_log: bool,
    junit: Option<(Junit, ReportFile)>,
    timeline: Option<ReportFile>,
}

impl Sink {
    /// Call it inside the runtime, which keeps the live view moving.
    pub fn start(options: Options) -> Result<Self, String> {
        let junit = options
            .junit
            .as_deref()
            .map(ReportFile::create)
            .transpose()?;
        let timeline = options
            .timeline
            .as_deref()
            .map(ReportFile::create)
            .transpose()?;
        let mut activity = Activity::default();
        activity.timing.holds = timeline.as_ref().map(|_| Vec::new());
        let live = !options.silent && options.format == Format::Auto && terminal::size().is_some();
        let sink = Self(Rc::new(RefCell::new(Reporters {
            options,
            started: Instant::now(),
            next_frame: FRAME,
            activity,
            lines: Lines::new(live),
            plan: Plan::default(),
            failures: Failures::default(),
            warned: HashSet::new(),
            saw_no_log: false,
            junit: junit.map(|file| (Junit::default(), file)),
            timeline,
        })));
        if live {
            let reporters = Rc::downgrade(&sink.0);
            tokio::task::spawn_local(async move {
                while let Some(reporters) = reporters.upgrade() {
                    reporters.borrow_mut().animate();
                    // The sink must be free to end while this task sleeps.
                    drop(reporters);
                    tokio::time::sleep(FRAME).await;
                }
            });
        }
        Ok(sink)
    }

    pub fn emit(&self, mut event: Event) {
        let mut reporters = self.0.borrow_mut();
        if let Event::TaskFinished(finished) = &mut event {
            censor(finished);
        }
        if let Some(listener) = &reporters.options.listener {
            listener(&event);
        }
        if reporters.options.silent {
            return;
        }
        for warning in crate::source::take_warnings() {
            reporters.note(Event::Warning(warning.render()));
        }
        match event {
            Event::TaskFinished(finished) => reporters.finished(*finished),
            other => reporters.note(other),
        }
        reporters.animate();
    }

    pub fn is_live(&self) -> bool {
        self.0.borrow().lines.live
    }

    /// Prints the recap and writes the report files.
    pub fn finish(&self, recap: &Recap) {
        self.0.borrow_mut().finish(recap);
    }
}

impl Reporters {
    fn note(&mut self, mut event: Event) {
        match &mut event {
            Event::Warning(message) if !self.warned.insert(message.clone()) => return,
            Event::Warning(message) => super::warn(message),
            Event::Error(message) => super::error(message),
            Event::Notice(message) => super::err(message),
            Event::ItemFinished { result, .. } => secrets::redact_json(result),
            _ => {}
        }
        self.activity.note(&event, self.started.elapsed());
        if let Some(notice) = self
            .long_wait(&event)
            .filter(|notice| self.warned.insert(notice.clone()))
        {
            self.note(Event::Notice(notice));
        }
        if let Some((junit, _)) = &mut self.junit {
            junit.note(&event);
        }
        match self.options.format {
            Format::Json => json::note(&event),
            Format::Auto | Format::Plain => self.lines.note(&event, &self.options),
        }
    }

    /// Without the live view, a task that stands still would give no sign of why.
    fn long_wait(&self, event: &Event) -> Option<String> {
        let Event::Waiting { unit, wait } = event else {
            return None;
        };
        if self.lines.live {
            return None;
        }
        let running = self.activity.running.get(unit)?;
        let waited = self
            .started
            .elapsed()
            .saturating_sub(running.wait.as_ref()?.1);
        if wait.limit != "pve_lock_timeout" && waited < SHORTEST_WAIT_SHOWN {
            return None;
        }
        Some(format!("{}: waiting for {}", running.host, wait.what))
    }

    fn finished(&mut self, finished: Finished) {
        self.saw_no_log |= finished.no_log;
        let took = self.activity.finish(&finished, self.started.elapsed());
        if self.options.plan {
            self.plan.add(&finished);
        }
        if let Some((junit, _)) = &mut self.junit {
            junit.finished(&finished, took);
        }
        if self.options.format == Format::Json {
            return json::finished(&finished, took);
        }
        let repetition = if finished.stops_host() {
            self.failures.add(&finished, self.lines.printed)
        } else {
            Repetition::New
        };
        self.lines.finished(
            &finished,
            took,
            &repetition,
            &self.activity.play,
            &self.options,
        );
    }

    fn animate(&mut self) {
        if !self.lines.live {
            return;
        }
        let now = self.started.elapsed();
        if now >= self.next_frame {
            self.next_frame = now + FRAME;
            let frame = terminal::size().map(|size| live::frame(&self.activity, now, size));
            terminal::draw_live(frame.unwrap_or_default());
        }
    }

    fn finish(&mut self, recap: &Recap) {
        let total = self.started.elapsed();
        self.next_frame = Duration::MAX;
        terminal::draw_live(Vec::new());
        if self.options.format == Format::Json {
            if self.options.plan {
                json::emit(&self.plan.event(recap));
            }
            json::recap(recap, &self.activity.timing, total);
        } else {
            self.lines.end_play();
            self.summary(recap, total).print();
        }
        if let Some((junit, file)) = &mut self.junit {
            if recap.interrupted {
                junit.run_error("the run was interrupted");
            }
            file.write(&junit.document());
        }
        if let Some(file) = &mut self.timeline {
            file.write(&timeline::page(
                &self.options.title,
                recap,
                &self.activity.timing,
                total,
            ));
        }
    }

    fn summary(&self, recap: &Recap, total: Duration) -> Text {
        let mut text = Text::out();
        let retry = self.options.retry.command(recap, self.saw_no_log);
        if self.options.plan {
            plan::show_clusters(&mut text, &recap.clusters);
            self.plan.show_blocks(&mut text);
            plan::show_orphans(&mut text, &recap.orphans);
            self.failures.show(&mut text, self.lines.printed);
            self.plan.show_totals(
                &mut text,
                retry.is_none() && !recap.interrupted && !recap.refused,
            );
            return text;
        }
        // `pvbook exec` on a single host needs no recap.
        if recap.hosts.len() > usize::from(self.options.show_results) {
            recap::show_counts(&mut text, recap, self.lines.live);
            if total >= SHORTEST_TIME_SHOWN || self.options.verbosity > 0 {
                recap::show_timing(&mut text, &self.activity.timing, total);
            }
            // After an interrupt, most failures are only the tasks that it cut short.
            if let Some(command) = retry
                && !recap.interrupted
            {
                self.failures.show(&mut text, self.lines.printed);
                text.end()
                    .line(Tone::Plain, "To retry:")
                    .indented(4, Tone::Bold, &command);
            }
        }
        if recap.interrupted {
            text.end().line(
                Tone::Red,
                "Interrupted. Run the same command again to finish the job.",
            );
        }
        text
    }
}
