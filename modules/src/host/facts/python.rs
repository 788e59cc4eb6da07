//! Facts about the Python that Ansible would run its modules with. A target without Python has none.

use pvbook_converge::{Json, Observer, Result};
use serde_json::json;

use super::raw::{Collector, RawFacts};
use crate::host::files::expand_path;

pub(super) const COLLECTORS: &[Collector] = &[Collector {
    names: &["python", "python_version"],
    minimal: true,
    files: "",
    // The flags and the choice of imports keep Python's start short.
    script: r#"for p in "$pv_python" /usr/bin/python3 python3; do pv_has "$p" && break; done
pv_field python; "$p" -I -S -c 'import sys
print(*sys.version_info, sys.implementation.name, sys.executable, sep="\n", flush=True)
import _ssl
print("ssl")' </dev/null"#,
    read: python,
}];

/// A shell word for the host's `ansible_python_interpreter`, or an empty one if that is left to discovery.
pub(crate) fn python_interpreter(observer: &Observer) -> Result<String> {
    let variable = observer.var("ansible_python_interpreter")?;
    Ok(match variable.as_ref().and_then(Json::as_str) {
        Some(path) if !path.starts_with("auto") => expand_path(path),
        _ => "''".to_owned(),
    })
}

fn python(raw: &RawFacts) -> Json {
    let answer = raw.answer.get("python");
    let lines: Vec<_> = answer.lines().collect();
    let [
        major,
        minor,
        micro,
        level,
        serial,
        kind,
        executable,
        ref rest @ ..,
    ] = lines[..]
    else {
        return json!({});
    };
    let version = format!("{major}.{minor}.{micro}");
    let [major, minor, micro, serial] =
        [major, minor, micro, serial].map(|number| number.parse::<u32>().ok());
    json!({
        "python_version": version,
        "python": {
            "version": {"major": major, "minor": minor, "micro": micro, "releaselevel": level, "serial": serial},
            "version_info": [major, minor, micro, level, serial],
            "executable": executable,
            "has_sslcontext": rest == ["ssl"],
            "type": kind,
        },
    })
}
