//! The text that an open shell is sent.
//!
//! The shell reads commands from its standard input. Each script is one pipeline. Its left side
//! feeds the script, then waits for one line from us: [`DONE`] lets it end, and anything else stops
//! the script. Its right side runs the script and prints a random mark on both output streams,
//! with the status. A lost link is not a line, so it stops nothing: a half-run `apt` is worse than
//! a finished one. A brief script does without the left side.

use crate::quote::printf;
use crate::{Error, Script, Target, quote};

/// A comment, so it is harmless if the shell itself reads it.
pub(crate) const DONE: &[u8] = b"#\n";

/// Empty lines, and more of them than a shell reads ahead along with the request.
pub(crate) const STOP: &[u8] = &[b'\n'; 12 * 1024];

/// Passes a script's output on. Once the link is lost it discards the rest, so that the script gets no SIGPIPE.
const RELAY: &str = "{ cat || exec cat >/dev/null; }";

/// Input up to this size travels inside the request, which saves a round trip.
pub(crate) const INLINE_LIMIT: usize = 32 * 1024;

/// Leaves a directory that the new user may not be in, which `find` and `git` would trip over. Then
/// defines `pv_stop`, which ends the shell's descendants. The process group would be simpler, but
/// it also holds whatever earlier scripts left running on purpose.
pub(crate) const PRELUDE: &str = r#"{ [ -r . ] && [ -x . ]; } || cd 2>/dev/null || cd /
pv_stop() {
  trap '' TERM PIPE HUP
  read -r pv_me pv_x </proc/self/stat || { kill -TERM 0; return; }
  pv_all=' ' pv_more=1
  while [ "$pv_more" ]; do
    pv_more=
    for pv_f in /proc/[0-9]*/stat; do
      read -r pv_x <"$pv_f" || continue
      pv_p=${pv_x%% *}; pv_x=${pv_x##*) }; pv_x=${pv_x#* }
      case " $pv_me$pv_all" in *" $pv_p "*) continue;; esac
      case " $$$pv_all" in *" ${pv_x%% *} "*) pv_all="$pv_all$pv_p " pv_more=1; kill -STOP "$pv_p";; esac
    done
  done
  kill -TERM $pv_all; kill -CONT $pv_all
  sleep 2
  for pv_p in $pv_all; do kill -KILL "$pv_p"; done
} 2>/dev/null
"#;

/// Enabled as libselinux sees it, which leaves out a container that only sees its host's mount.
const SELINUX: &str = "pv_selinux=; [ ! -e /sys/fs/selinux/enforce ] || [ ! -e /etc/selinux/config ] || pv_selinux=1; ";

/// Text that no output holds by chance.
pub(crate) fn mark() -> String {
    format!("pvbook-{:032x}", fastrand::u128(..))
}

/// A command that prints `mark` as a line on both streams.
pub(crate) fn announce(mark: &str) -> String {
    format!("echo {mark}; echo {mark} >&2")
}

pub(crate) enum Feed<'a> {
    Inline(&'a [u8]),
    /// This many bytes follow, once the shell has printed the first mark.
    Stream(u64),
}

/// The script's text, after the target's environment and the size and SHA-256 of its input.
pub(crate) fn body(
    target: &Target,
    script: &Script,
    measure: Option<(u64, String)>,
) -> Result<String, Error> {
    let mut body = SELINUX.to_owned();
    if script.has_environment {
        for (name, value) in &target.environment {
            body.push_str(&format!("export {name}={}; ", quote(value)));
        }
    }
    if let Some((size, sha256)) = measure {
        body.push_str(&format!("pv_size={size} pv_sha256={sha256}; "));
    }
    body.push_str(&script.text);
    if body.contains('\0') {
        return Err(Error::Invalid(
            "a command, path or environment variable cannot hold a NUL byte".into(),
        ));
    }
    Ok(body)
}

/// The shell answers with `mark` on both streams before the script and after it, the last on
/// standard output followed by the status. Unless the script is self-contained, one more says that
/// nothing still holds its output open.
pub(crate) fn request(body: &str, feed: &Feed<'_>, script: &Script, mark: &str) -> String {
    if script.brief && script.self_contained && matches!(feed, Feed::Inline([])) {
        let start = announce(mark);
        let body = quote(body);
        return format!("{start}; (eval {body}) </dev/null; echo {mark}$?; echo {mark} >&2\n");
    }
    let (source, drain) = match feed {
        Feed::Inline([]) => (":".to_owned(), ""),
        Feed::Inline(bytes) => (format!("{} 2>/dev/null", printf(bytes)), ""),
        // Input that nobody read would be taken for commands, so the shell must not outlive `head`.
        Feed::Stream(size) => (
            format!("head -c {size} || kill -KILL $$"),
            "cat >/dev/null; ",
        ),
    };
    let mut run = format!(
        "{{ (eval {}) 3>&-; pv_status=$?; {drain}echo {mark}$pv_status; echo {mark} >&2; }}",
        quote(body)
    );
    if !script.self_contained {
        run =
            format!("{{ {{ {run} 2>&1 >&3 | {RELAY} >&2 3>&-; }} 3>&1 | {RELAY}; echo {mark}; }}");
    }
    format!(
        "{}; {{ {source}; exec >/dev/null; read -r pv_x && [ -z \"$pv_x\" ] && pv_stop; }} | {run}\n",
        announce(mark)
    )
}
