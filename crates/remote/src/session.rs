//! One open shell, running one script at a time.

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::files::{Download, local, measure, open_input};
use crate::stream::{Broken, Stream};
use crate::wire::{self, Feed};
use crate::{Content, Error, Output, Script, Target};

/// How long the relays get to end before we conclude that a daemon holds them.
const RELAY_GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    /// Part of a request or of its input is unsent, so anything more would be taken for it.
    Sending,
    Running,
    Unusable,
}

pub(crate) struct Session {
    child: Child,
    stdin: Option<ChildStdin>,
    pub stdout: Stream<ChildStdout>,
    pub stderr: Stream<ChildStderr>,
    state: State,
    last_used: Instant,
}

impl Session {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        // In a group of its own, the terminal's Ctrl-C does not reach it.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut child = command.spawn()?;
        let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
            return Err(io::Error::other("the process has no output pipes"));
        };
        Ok(Self {
            stdin: child.stdin.take(),
            child,
            stdout: Stream::new(stdout),
            stderr: Stream::new(stderr),
            state: State::Idle,
            last_used: Instant::now(),
        })
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<(), Broken> {
        self.stdin
            .as_mut()
            .ok_or(Broken::Link)?
            .write_all(bytes)
            .await
            .map_err(|_| Broken::Link)
    }

    pub fn is_reusable(&self) -> bool {
        self.state == State::Idle
    }

    /// Whether a script can be entrusted to this shell. One that has sat idle is asked first, so
    /// that a machine that went away meanwhile does not make the script's outcome unknown.
    pub async fn is_alive(&mut self, time_limit: Duration) -> bool {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return false;
        }
        if self.last_used.elapsed() < Duration::from_secs(1) {
            return true;
        }
        let mark = wire::mark();
        let ping = async {
            self.send(format!("echo {mark}\n").as_bytes()).await?;
            self.stdout.skip(&mark).await
        };
        matches!(timeout(time_limit, ping).await, Ok(Ok(_)))
    }

    /// What the process said on its error stream before it ended.
    pub async fn remaining_stderr(&mut self) -> String {
        self.stdin = None;
        let _ = timeout(Duration::from_secs(1), async {
            while self.stderr.fill().await.is_ok() {}
        })
        .await;
        let text = String::from_utf8_lossy(self.stderr.pending()).into_owned();
        let lines: Vec<_> = text
            .lines()
            .map(str::trim)
            .filter(|l| !l.is_empty() && !l.starts_with('@'))
            .collect();
        lines[lines.len().saturating_sub(12)..].join(" ")
    }

    pub async fn run(&mut self, target: &Target, script: &Script) -> Result<Output, Error> {
        let host = || target.name().to_owned();
        let body = wire::body(target, script, measure(script).await?)?;
        let (feed, mut input) = open_input(script).await?;
        let mut download = Download::of(script)?;
        let mark = wire::mark();
        let request = wire::request(&body, &feed, script, &mark);
        let mut output = Output::default();
        let sink: &mut (dyn AsyncWrite + Unpin + Send) = match &mut download {
            Some(download) => &mut download.file,
            None => &mut output.stdout,
        };
        let exchange = self.exchange(&request, &mark, &feed, &mut input, sink, &mut output.stderr);
        let result = match script.timeout {
            Some(after) => timeout(after, exchange).await.map_err(|_| Error::Timeout {
                host: host(),
                after,
            })?,
            None => exchange.await,
        };
        output.status = match result {
            Ok(status) => status,
            Err(Broken::File(source)) => {
                return Err(match (&script.stdout_to, &script.stdin) {
                    (None, Some(Content::File(path))) => local("read", path, source),
                    (path, _) => local("write", &path.clone().unwrap_or_default(), source),
                });
            }
            Err(Broken::Link) => {
                self.state = State::Unusable;
                // The stream also holds the script's own output, which may be secret.
                let words = self.remaining_stderr().await;
                let cause = [
                    "closed by remote host",
                    "Broken pipe",
                    "not responding",
                    "reset by peer",
                ]
                .into_iter()
                .find(|cause| words.contains(cause));
                let reason = cause.unwrap_or("the shell ended").to_owned();
                return Err(Error::OutcomeUnknown {
                    host: host(),
                    reason,
                });
            }
        };
        self.state = State::Unusable;
        if self.send(wire::DONE).await.is_ok()
            && (script.self_contained
                || matches!(
                    timeout(RELAY_GRACE, self.stdout.skip(&mark)).await,
                    Ok(Ok(_))
                ))
        {
            self.state = State::Idle;
        }
        self.last_used = Instant::now();
        if let Some(download) = download
            && output.success()
        {
            download.finish().await?;
        }
        Ok(output)
    }

    async fn exchange(
        &mut self,
        request: &str,
        mark: &str,
        feed: &Feed<'_>,
        input: &mut (dyn AsyncRead + Unpin),
        stdout: &mut (dyn AsyncWrite + Unpin + Send),
        stderr: &mut Vec<u8>,
    ) -> Result<i32, Broken> {
        self.state = State::Sending;
        self.send(request.as_bytes()).await?;
        if matches!(feed, Feed::Inline(_)) {
            self.state = State::Running;
        }
        tokio::try_join!(self.stdout.skip(mark), self.stderr.skip(mark))?;
        let stdin = self.stdin.as_mut().ok_or(Broken::Link)?;
        let state = &mut self.state;
        let send_input = async {
            if let Feed::Stream(size) = feed {
                copy_exactly(input, stdin, *size).await?;
            }
            *state = State::Running;
            Ok(())
        };
        let ((), status, _) = tokio::try_join!(
            send_input,
            self.stdout.until(mark, stdout),
            self.stderr.until(mark, stderr)
        )?;
        status.parse().map_err(|_| Broken::Link)
    }

    /// Gives the shell up as a lost link would, which stops nothing that it runs.
    pub fn detach(&mut self) {
        self.state = State::Unusable;
    }

    /// Tells a running script to stop and the shell to end, without waiting for either.
    pub fn hang_up(&mut self) {
        if let Some(stdin) = self.stdin.take()
            && self.state == State::Running
        {
            // The pipe does not block, and is empty enough as the request has gone.
            let _ = rustix::io::write(&stdin, wire::STOP);
        }
    }

    /// Hangs up and waits for the process, so that the pool's bound counts it until it is gone.
    pub async fn end(&mut self) {
        let time_limit = Duration::from_secs(if self.state == State::Unusable { 0 } else { 5 });
        self.hang_up();
        let Self {
            child,
            stdout,
            stderr,
            ..
        } = self;
        let never = wire::mark();
        let drain = async {
            let _ = tokio::join!(stdout.skip(&never), stderr.skip(&never));
            std::future::pending::<()>().await;
        };
        tokio::select! {
            _ = timeout(time_limit, child.wait()) => {}
            () = drain => {}
        }
        let _ = child.start_kill();
        let _ = timeout(Duration::from_secs(1), child.wait()).await;
    }

    /// For a shell that never came up: also ends a proxy command or a password prompt.
    pub fn abandon(&mut self) {
        if let Some(pid) = self
            .child
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        {
            let _ = kill_process_group(pid, Signal::KILL);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.hang_up();
    }
}

async fn copy_exactly(
    from: &mut (dyn AsyncRead + Unpin),
    to: &mut ChildStdin,
    size: u64,
) -> Result<(), Broken> {
    let mut from = from.take(size);
    let mut buffer = vec![0; 256 * 1024];
    while from.limit() > 0 {
        let count = from.read(&mut buffer).await.map_err(Broken::File)?;
        if count == 0 {
            return Err(Broken::File(io::Error::other(
                "it shrank while it was being sent",
            )));
        }
        to.write_all(&buffer[..count])
            .await
            .map_err(|_| Broken::Link)?;
    }
    Ok(())
}
