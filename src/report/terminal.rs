//! Standard output and standard error. One thread writes both, in order, so a slow or closed reader
//! never holds up a run.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Output that the reader has not taken waits in memory up to this size, then in a temporary file.
const IN_MEMORY: usize = 8 << 20;
const CHUNK: usize = 64 << 10;
/// How long the writer lets lines gather, so that a fast run costs few system calls.
const GATHER: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

enum Chunk {
    Memory(Vec<u8>),
    Spilled { offset: u64, length: usize },
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<(Stream, Chunk)>,
    in_memory: usize,
    spill: Option<File>,
    spill_end: u64,
    writer_started: bool,
    writing: bool,
    flushing: usize,
    /// The live view, which stays below everything else.
    frame: Vec<String>,
    /// Whether it is on the screen. The cursor then rests on its first line, which is the one place that can
    /// be found again after a resize has rewrapped it.
    live_shown: bool,
    prompting: bool,
    /// The cursor is behind a prompt.
    mid_line: bool,
    error: Option<io::Error>,
}

static QUEUE: LazyLock<Mutex<Queue>> = LazyLock::new(Mutex::default);
static WORK: Condvar = Condvar::new();
static IDLE: Condvar = Condvar::new();

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Queues bytes that the caller has already made safe to show.
pub(super) fn write(stream: Stream, bytes: &[u8]) {
    let mut queue = queue();
    queue.erase_live();
    if std::mem::take(&mut queue.mid_line) {
        queue.push(Stream::Err, b"\n");
    }
    queue.push(stream, bytes);
}

/// Replaces the live view, which must be less high than the terminal.
pub(super) fn draw_live(lines: Vec<String>) {
    let mut queue = queue();
    // A stopped terminal (Ctrl-S) should not come back to a backlog of old frames.
    if queue.frame == lines || (!queue.chunks.is_empty() && !lines.is_empty()) {
        return;
    }
    queue.frame = lines;
    queue.erase_live();
    queue.restore_live();
}

/// Columns and rows of standard output, if it is a terminal that can move its cursor.
pub(super) fn size() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    let capable = std::env::var_os("TERM").is_some_and(|term| term != "dumb");
    if !capable || size.ws_col == 0 || size.ws_row == 0 {
        return None;
    }
    Some((size.ws_col.into(), size.ws_row.into()))
}

/// Waits until everything is written. Returns a failure to write, other than a reader that has left.
pub fn flush() -> io::Result<()> {
    match drain().error.take() {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Keeps a failure to write a report for `flush`, so that it does not hide how the run itself ended.
pub(super) fn lost(error: io::Error) {
    queue().note(Err(error));
}

/// A bug must not take with it the record of what was done, nor print a secret.
pub fn flush_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        // Not through the queue, whose lock this very thread may hold.
        let drained = || {
            QUEUE
                .try_lock()
                .is_ok_and(|queue| queue.chunks.is_empty() && !queue.writing)
        };
        for _ in (0..100).take_while(|_| !drained()) {
            std::thread::sleep(GATHER);
        }
        let trace = std::backtrace::Backtrace::capture();
        let message = format!("error: this is a bug in pvbook, which {panic}\n{trace}\n");
        let _ = write_now(Stream::Err, crate::secrets::printable(&message).as_bytes());
    }));
}

fn drain() -> MutexGuard<'static, Queue> {
    let mut queue = queue();
    queue.flushing += 1;
    WORK.notify_one();
    let mut queue = IDLE
        .wait_while(queue, |queue| {
            queue.writer_started && (queue.writing || !queue.chunks.is_empty())
        })
        .unwrap_or_else(PoisonError::into_inner);
    queue.flushing -= 1;
    queue
}

/// Reads one line from the user, with the live view out of the way. Blocks: call it before the run,
/// or use [`ask_in_background`]. `None` when there is no terminal to ask at.
pub fn ask(prompt: &str, private: bool) -> io::Result<Option<String>> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    queue().prompting = true;
    write(Stream::Err, crate::secrets::printable(prompt).as_bytes());
    drain().mid_line = true;
    let answer = if private {
        rpassword::read_password()
    } else {
        read_line()
    };
    let failure = answer.as_ref().err().map(io::Error::kind);
    let mut queue = queue();
    queue.prompting = false;
    queue.mid_line &= failure == Some(io::ErrorKind::UnexpectedEof);
    drop(queue);
    match failure {
        Some(io::ErrorKind::UnexpectedEof) => {
            return Err(io::Error::other("the input ended before an answer"));
        }
        // Ctrl-C was raised as a signal, which must reach the run before this error does.
        Some(io::ErrorKind::Interrupted) => std::thread::sleep(Duration::from_secs(1)),
        _ => {}
    }
    answer.map(Some)
}

/// As [`ask`], without holding up the run.
pub async fn ask_in_background(prompt: String, private: bool) -> io::Result<Option<String>> {
    let (send, answer) = tokio::sync::oneshot::channel();
    // Not the runtime's pool, which would keep an interrupted run alive until the user answers.
    std::thread::spawn(move || send.send(ask(&prompt, private)));
    answer.await.unwrap_or(Ok(None))
}

/// Ctrl-D is no answer: it must not pass for the Enter that lets a run go on.
fn read_line() -> io::Result<String> {
    io::stdin()
        .lines()
        .next()
        .unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
}

impl Queue {
    fn erase_live(&mut self) {
        if std::mem::take(&mut self.live_shown) {
            self.push(Stream::Out, b"\r\x1b[J");
        }
    }

    fn restore_live(&mut self) {
        if !self.live_shown && self.frame.len() > 1 && !self.prompting {
            self.live_shown = true;
            // With wrapping off, as the terminal may have shrunk since the lines were cut to fit.
            let lines = self.frame.join("\n");
            let up = self.frame.len() - 1;
            self.push(
                Stream::Out,
                format!("\x1b[?7l{lines}\x1b[?7h\r\x1b[{up}A").as_bytes(),
            );
        }
    }

    fn push(&mut self, stream: Stream, bytes: &[u8]) {
        if !self.writer_started {
            self.writer_started = std::thread::Builder::new()
                .name("output".into())
                .spawn(writer)
                .is_ok();
        }
        if !self.writer_started {
            self.note(write_now(stream, bytes));
            return;
        }
        if self.chunks.is_empty() {
            WORK.notify_one();
        }
        if self.in_memory > IN_MEMORY && self.spill(stream, bytes).is_ok() {
            return;
        }
        self.in_memory += bytes.len();
        match self.chunks.back_mut() {
            Some((last, Chunk::Memory(held))) if *last == stream && held.len() < CHUNK => {
                held.extend(bytes)
            }
            _ => self
                .chunks
                .push_back((stream, Chunk::Memory(bytes.to_vec()))),
        }
    }

    fn spill(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all_at(bytes, self.spill_end)?;
        match self.chunks.back_mut() {
            Some((last, Chunk::Spilled { length, .. })) if *last == stream && *length < CHUNK => {
                *length += bytes.len();
            }
            _ => self.chunks.push_back((
                stream,
                Chunk::Spilled {
                    offset: self.spill_end,
                    length: bytes.len(),
                },
            )),
        }
        self.spill_end += bytes.len() as u64;
        Ok(())
    }

    fn load(&mut self, chunk: Chunk) -> io::Result<Vec<u8>> {
        match chunk {
            Chunk::Memory(bytes) => {
                self.in_memory -= bytes.len();
                Ok(bytes)
            }
            Chunk::Spilled { offset, length } => {
                let mut bytes = vec![0; length];
                self.spill
                    .as_ref()
                    .ok_or(io::ErrorKind::NotFound)?
                    .read_exact_at(&mut bytes, offset)?;
                Ok(bytes)
            }
        }
    }

    fn note(&mut self, written: io::Result<()>) {
        if let Err(error) = written
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            self.error.get_or_insert(error);
        }
    }
}

fn writer() {
    let mut held = queue();
    loop {
        held = WORK
            .wait_while(held, |queue| queue.chunks.is_empty())
            .unwrap_or_else(PoisonError::into_inner);
        held = WORK
            .wait_timeout_while(held, GATHER, |queue| queue.flushing == 0)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
        held.restore_live();
        held.writing = true;
        for _ in 0..held.chunks.len() {
            let Some((stream, chunk)) = held.chunks.pop_front() else {
                break;
            };
            let bytes = held.load(chunk);
            drop(held);
            let written = bytes.and_then(|bytes| write_now(stream, &bytes));
            held = queue();
            held.note(written);
        }
        held.writing = false;
        IDLE.notify_all();
    }
}

fn write_now(stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
    let mut to: Box<dyn Write> = match stream {
        Stream::Out => Box::new(io::stdout().lock()),
        Stream::Err => Box::new(io::stderr().lock()),
    };
    loop {
        let step = if bytes.is_empty() {
            to.flush().map(|()| None)
        } else {
            to.write(bytes).map(Some)
        };
        match step {
            Ok(None) => return Ok(()),
            Ok(Some(0)) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(Some(written)) => bytes = &bytes[written..],
            // Another process that shares the descriptor may have made it non-blocking.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => std::thread::sleep(GATHER),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
