//! A connection to one of the server's workers.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use crate::protocol::{Reply, Request};
use crate::{Command, Error, Output, Variables};

pub(crate) struct Worker {
    stream: UnixStream,
    /// It leads a process group.
    pid: Option<Pid>,
    /// It has a request that it has not answered.
    is_busy: bool,
}

fn line_of(message: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

fn parse(line: &str) -> Result<Reply, Error> {
    if line.is_empty() {
        return Err(Error::NoResult("its process has ended".into()));
    }
    Ok(serde_json::from_str(line)?)
}

impl Worker {
    pub fn connect(socket: &Path) -> Result<Self, Error> {
        let stream = UnixStream::connect(socket)?;
        let mut greeting = String::new();
        BufReader::new(&stream).read_line(&mut greeting)?;
        Ok(Self {
            stream,
            pid: Pid::from_raw(serde_json::from_str(&greeting)?),
            is_busy: false,
        })
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// An idle worker says nothing, so anything to read is its end, or the rest of a broken exchange.
    pub fn is_waiting(&self) -> bool {
        let mut stream = &self.stream;
        let read = stream
            .set_nonblocking(true)
            .and_then(|()| stream.read(&mut [0]));
        read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Blocks until the worker has answered.
    pub fn ask(
        &mut self,
        request: &Request<'_>,
        mut variables: Option<&mut dyn Variables>,
    ) -> Result<Value, Error> {
        self.is_busy = true;
        self.stream.set_nonblocking(false)?;
        self.stream.write_all(&line_of(request)?)?;
        loop {
            // The worker says no more until it has an answer, so the reader holds nothing back.
            let mut line = String::new();
            BufReader::new(&self.stream).read_line(&mut line)?;
            let answer = match (parse(&line)?, variables.as_mut()) {
                (Reply::Variable(None), Some(variables)) => variables.names().into(),
                (Reply::Variable(Some(name)), Some(variables)) => {
                    let unusable = || Error::Failed(format!("cannot read the variable `{name}`"));
                    variables.get(&name).ok_or_else(unusable)?
                }
                (last, _) => return self.finish(last),
            };
            self.stream.write_all(&line_of(&answer)?)?;
        }
    }

    /// Has the worker run a task, and carries out its commands, while the run's other tasks go on.
    pub async fn run(
        &mut self,
        request: &Request<'_>,
        mut on_host: impl AsyncFnMut(Command) -> Option<Output>,
    ) -> Result<Value, Error> {
        self.is_busy = true;
        self.stream.set_nonblocking(true)?;
        let stream = tokio::net::UnixStream::from_std(self.stream.try_clone()?)?;
        let mut stream = tokio::io::BufReader::new(stream);
        let mut message = line_of(request)?;
        loop {
            stream.write_all(&message).await?;
            let mut line = String::new();
            stream.read_line(&mut line).await?;
            match parse(&line)? {
                Reply::Command(command) => message = line_of(&on_host(command).await)?,
                // The task's process may have died with an answer unread, so the worker is not used again.
                Reply::Error(message) => return Err(Error::Failed(message)),
                last => return self.finish(last),
            }
        }
    }

    fn finish(&mut self, reply: Reply) -> Result<Value, Error> {
        let outcome = match reply {
            Reply::Result(result) => Ok(result),
            Reply::Error(message) => Err(Error::Failed(message)),
            Reply::Variable(_) | Reply::Command(_) => {
                return Err(Error::NoResult("it asked a question out of turn".into()));
            }
        };
        self.is_busy = false;
        outcome
    }
}

/// A task that has timed out or was interrupted must not go on unseen.
impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(pid) = self.pid.filter(|_| self.is_busy) {
            let _ = kill_process_group(pid, Signal::TERM);
        }
    }
}
