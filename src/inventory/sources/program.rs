//! Runs inventory programs.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Reader;
use super::listing::{self, add_vars, hosts_of};
use crate::inventory::vars_dir::entries;
use crate::source::{self, Diagnostic, Source, Span};
use crate::yaml::{Kind, Map, Node};

const PATIENCE: Duration = Duration::from_secs(300);

/// The executable bit alone says little: on some file systems every file has it.
pub(super) fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        && std::fs::File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && matches!(
            start,
            [b'#', b'!', ..] | [0x7f, b'E', b'L', b'F'] | [0xcf, 0xfa, ..] | [0xca, 0xfe, ..]
        )
}

pub(super) async fn run(reader: &mut Reader<'_>) -> Result<(), Diagnostic> {
    let program = Arc::clone(&reader.file);
    let listing = ask(&program, &["--list"]).await?;
    listing::read(reader, &listing)?;
    if listing
        .get("_meta")
        .and_then(|meta| meta.get("hostvars"))
        .is_some()
    {
        return Ok(());
    }
    let mut asked = std::collections::HashSet::new();
    for (_, _, body) in entries(&listing, "the output")? {
        for name in hosts_of(body)
            .iter()
            .filter_map(Node::text)
            .filter(|name| asked.insert(*name))
        {
            let vars = ask(&program, &["--host", name]).await?;
            add_vars(reader, name, &vars)?;
        }
    }
    Ok(())
}

async fn ask(program: &Path, args: &[&str]) -> Result<Node, Diagnostic> {
    let command = format!("{} {}", program.display(), args.join(" "));
    let failed = |why: String| {
        Diagnostic::new(format!("the inventory program `{command}` failed")).cause(why)
    };
    let running = tokio::process::Command::new(program)
        .args(args)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = match tokio::time::timeout(PATIENCE, running).await {
        Ok(output) => output
            .map_err(|error| failed(format!("{error}; check its #! line and its line ends")))?,
        Err(_) => {
            return Err(failed(format!(
                "it did not finish in {} s",
                PATIENCE.as_secs()
            )));
        }
    };
    let complaint = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(failed(format!("{}: {}", output.status, complaint.trim())));
    }
    if !complaint.trim().is_empty() {
        source::warn(Diagnostic::new(format!(
            "`{command}` said: {}",
            complaint.trim()
        )));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&output.stdout);
    let json = if args.len() > 1 && text.trim().is_empty() {
        Value::Null
    } else {
        serde_json::from_str(&text)
            .map_err(|error| failed(format!("its output is not JSON: {error}")))?
    };
    source::read_log::note_output(program, args, &json);
    Ok(node(
        &json,
        &Span::whole(&Source::new(program, command.as_str())),
    ))
}

fn node(json: &Value, at: &Span) -> Node {
    let kind = match json {
        Value::Null => Kind::Null,
        Value::Number(number) if number.is_f64() => {
            Kind::Float(number.as_f64().unwrap_or_default())
        }
        Value::Bool(_) | Value::Number(_) => return Node::plain(&json.to_string(), at.clone()),
        Value::String(text) => Kind::Str(text.as_str().into()),
        Value::Array(items) => Kind::Seq(items.iter().map(|item| node(item, at)).collect()),
        Value::Object(map) => Kind::Map(Map::new(
            map.iter()
                .map(|(key, value)| (Node::string(key, at.clone()), node(value, at)))
                .collect(),
        )),
    };
    Node::new(kind, at.clone())
}
