//! A connection to one of the server's workers.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use crate::protocol::{Reply, Request};
use crate::{Error, Variables};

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

    /// As [`Worker::ask`], while the run's other tasks go on.
    pub async fn ask_async(&mut self, request: &Request<'_>) -> Result<Value, Error> {
        self.is_busy = true;
        self.stream.set_nonblocking(true)?;
        let mut stream = tokio::net::UnixStream::from_std(self.stream.try_clone()?)?;
        stream.write_all(&line_of(request)?).await?;
        let mut line = String::new();
        tokio::io::BufReader::new(stream)
            .read_line(&mut line)
            .await?;
        self.finish(parse(&line)?)
    }

    fn finish(&mut self, reply: Reply) -> Result<Value, Error> {
        let outcome = match reply {
            Reply::Result(result) => Ok(result),
            Reply::Error(message) => Err(Error::Failed(message)),
            Reply::Variable(_) => return Err(Error::NoResult("it asked for a variable".into())),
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
