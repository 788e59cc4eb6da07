//! Running a script through a channel that only carries short texts, as the QEMU guest agent does.
//!
//! The script and its input are spooled to a private directory in the guest, in as many calls as
//! that takes; the last one also runs it. A small script is therefore one call.
//!
//! The script is a job of its own that leaves its result in that directory, so it outlives the agent, which an
//! upgrade of the agent's own package restarts.

use std::pin::Pin;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::files::{Download, local, measure, open_input};
use crate::wire::{self, Feed};
use crate::{Error, Output, Script, Target, quote};

/// In base64 and then URL-encoded, this still fits the 64 KiB that PVE accepts in a request.
const SENT_AT_ONCE: usize = 32 * 1024;
/// The agent keeps 16 MiB of a command's output.
const READ_AT_ONCE: usize = 1024 * 1024;

/// Runs an ASCII shell script as root with `/bin/sh`, and returns its output. The optional second script is for a
/// channel that loses track of the first: it waits for the same output and starts nothing.
pub type Courier<'a, E> =
    &'a dyn Fn(String, Option<String>) -> Pin<Box<dyn Future<Output = Result<String, E>> + 'a>>;

/// Runs the file `job` and waits for it. systemd stops a service by killing its whole control group, so the job
/// moves to a scope of its own. The file `owner` shows that it has begun, so it never runs twice.
const RUN_IN_OWN_SCOPE: &str = "[ ! -d /run/systemd/system ] || systemd-run --quiet --scope sh job\n\
    [ -e owner ] || sh job";

/// Waits while the job runs. After a reboot, its process id may be another's.
const AWAIT_JOB: &str = "read -r pid boot <owner || exit\n\
    while [ ! -e status ] && [ \"$boot\" = \"$(cat /proc/sys/kernel/random/boot_id)\" ] && kill -0 $pid; do sleep 1; done";

impl Script {
    /// Runs the script with `target`'s user and environment. Dropping the future does not stop it.
    pub async fn by_courier<E: From<Error>>(
        &self,
        target: &Target,
        send: Courier<'_, E>,
    ) -> Result<Output, E> {
        let host = || target.name().to_owned();
        let garbled = || {
            Error::OutcomeUnknown {
            host: host(),
            reason:
                "the guest left no result; it may have restarted, and it needs base64 and room in /var/tmp"
                    .into(),
        }
        };
        let body = wire::body(target, self, measure(self).await?)?;
        let input: Box<dyn AsyncRead + Unpin> = match open_input(self).await? {
            (Feed::Inline(bytes), _) => Box::new(bytes),
            (Feed::Stream(_), reader) => reader,
        };
        let spool = format!("/var/tmp/{}", wire::mark());
        let enter = format!("umask 077; cd {spool} || exit\n");
        let mut text =
            format!("umask 077; mkdir -p /var/tmp && mkdir {spool} && cd {spool} || exit\n");
        let mut bundle = body.as_bytes().chain(input);
        let mut size = 0;
        loop {
            let mut piece = Vec::new();
            let read = (&mut bundle)
                .take(SENT_AT_ONCE as u64)
                .read_to_end(&mut piece)
                .await;
            size += read.map_err(|error| local("read", "the script's input".as_ref(), error))?;
            text.push_str(&format!(
                "printf %s '{}' | base64 -d >>bundle\n",
                STANDARD.encode(&piece)
            ));
            if piece.len() < SENT_AT_ONCE {
                break;
            }
            send(std::mem::replace(&mut text, enter.clone()), None).await?;
        }
        let shell = format!(
            "{} -c 'cd 2>/dev/null || cd /; eval \"$(cat <&3)\" 3<&-'",
            quote(&target.login.shell)
        );
        let run = match target
            .login
            .escalation
            .as_ref()
            .filter(|other| other.user != "root")
        {
            Some(other) => format!("su -s /bin/sh {} -c {}", quote(&other.user), quote(&shell)),
            None => shell,
        };
        let limit = self
            .timeout
            .map(|limit| format!("timeout {} ", limit.as_secs().max(1)))
            .unwrap_or_default();
        // The agent has no home directory, and may have no umask.
        let job = format!(
            "echo $$ $(cat /proc/sys/kernel/random/boot_id) >owner\n\
             HOME=~root; export HOME\n\
             tail -c +{} bundle | (umask 022; {limit}{run}) 3<script >stdout 2>stderr\n\
             echo $? >ended; rm -f bundle script; mv ended status\n",
            body.len() + 1
        );
        let start = if self.read_only || self.brief {
            "sh job"
        } else {
            RUN_IN_OWN_SCOPE
        };
        let report = format!(
            "[ -e status ] || {{ rm -rf {spool}; exit; }}\n\
             echo $(cat status) $(wc -c <stdout); head -c {READ_AT_ONCE} stderr | base64; echo :; head -c {READ_AT_ONCE} stdout | base64\n\
             [ $(wc -c <stdout) -gt {READ_AT_ONCE} ] || rm -rf {spool}\n"
        );
        text.push_str(&format!(
            "[ $(wc -c <bundle) = {size} ] && head -c {} bundle >script || {{ rm -rf {spool}; exit; }}\n\
             printf %s {} >job\n\
             {{ {start}\n}} </dev/null >/dev/null 2>&1\n\
             {report}",
            body.len(),
            quote(&job)
        ));
        let resume = if self.ends_the_link {
            None
        } else {
            Some(format!("{enter}{AWAIT_JOB}\n{report}"))
        };
        let began = Instant::now();
        let answer = send(text, resume).await?;
        let decode = |text: &str| {
            STANDARD
                .decode(text.replace('\n', ""))
                .map_err(|_| garbled())
        };
        let parts = || {
            let ((status, size), streams) = answer
                .split_once('\n')
                .and_then(|(l, rest)| Some((l.split_once(' ')?, rest)))?;
            Some((
                status.parse().ok()?,
                size.parse::<usize>().ok()?,
                streams.split_once(':')?,
            ))
        };
        let (status, size, (stderr, stdout)) = parts().ok_or_else(garbled)?;
        let mut output = Output {
            status,
            stdout: Vec::new(),
            stderr: decode(stderr)?,
        };
        let mut download = Download::of(self)?;
        let mut piece = decode(stdout)?;
        let mut received = 0;
        loop {
            received += piece.len();
            match (&mut download, &self.stdout_to) {
                (Some(download), Some(path)) => download
                    .file
                    .write_all(&piece)
                    .await
                    .map_err(|e| local("write", path, e))?,
                _ => output.stdout.extend(&piece),
            }
            if received >= size {
                break;
            }
            let last = if received + READ_AT_ONCE >= size {
                format!("rm -rf {spool}")
            } else {
                String::new()
            };
            let page = format!(
                "{enter}tail -c +{} stdout | head -c {READ_AT_ONCE} | base64\n{last}",
                received + 1
            );
            piece = decode(&send(page, None).await?)?;
            if piece.is_empty() {
                return Err(garbled().into());
            }
        }
        if let Some(after) = self
            .timeout
            .filter(|limit| matches!(status, 124 | 143) && began.elapsed() >= *limit)
        {
            return Err(Error::Timeout {
                host: host(),
                after,
            }
            .into());
        }
        if let Some(download) = download
            && output.success()
        {
            download.finish().await?;
        }
        Ok(output)
    }
}
