//! The state file, which carries a simulated cluster and its files from one run to the next.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::world::{Files, World};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct StateFile<W = World> {
    pvbook_sim_state: u32,
    pub world: W,
    pub files: Vec<SavedFile>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedFile {
    node: String,
    volid: String,
    /// Kept because a client without SSH tells snippets apart by size and time.
    modified: u64,
    /// Its permission bits. A state file without them holds snippets that were written for their owner alone.
    #[serde(default = "owner_only")]
    mode: u32,
    base64: String,
}

fn owner_only() -> u32 {
    0o600
}

impl SavedFile {
    pub fn restore(&self, world: &World, files: &Files) -> Result<(), Error> {
        let damaged = |_| {
            Error::Invalid(format!(
                "the state file's copy of {} is damaged",
                self.volid
            ))
        };
        let path = files.write(
            world,
            &self.node,
            &self.volid,
            &STANDARD.decode(&self.base64).map_err(damaged)?,
        )?;
        let time = UNIX_EPOCH
            .checked_add(Duration::from_secs(self.modified))
            .unwrap_or(UNIX_EPOCH);
        let dated = fs::File::options()
            .write(true)
            .open(&path)
            .and_then(|file| file.set_modified(time));
        dated.map_err(Error::io(format!("set the time of {}", path.display())))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(self.mode & 0o777))
            .map_err(Error::io(format!("set the mode of {}", path.display())))
    }
}

/// Reads a state file. One that is missing or empty holds no state yet.
pub(crate) fn load(path: &Path) -> Result<Option<StateFile>, Error> {
    #[derive(Deserialize)]
    struct Header {
        pvbook_sim_state: u32,
    }
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.map_err(Error::io(format!(
            "read the simulator's state file {}",
            path.display()
        )))?,
    };
    if bytes.is_empty() {
        // Find out now, not after the run, whether it can be written.
        return scratch_beside(path).map(|_| None);
    }
    let problem = match (serde_json::from_slice::<StateFile>(&bytes), || {
        serde_json::from_slice::<Header>(&bytes)
    }) {
        (Ok(state), _) if state.pvbook_sim_state == FORMAT => return Ok(Some(state)),
        (parsed, header) => match (header(), parsed.err()) {
            (
                Ok(Header {
                    pvbook_sim_state: FORMAT,
                }),
                Some(problem),
            ) => format!("it is damaged ({problem})"),
            (Ok(header), _) => {
                format!(
                    "it has format {}, and this pvbook reads format {FORMAT}",
                    header.pvbook_sim_state
                )
            }
            (Err(problem), _) => format!("it is not one ({problem})"),
        },
    };
    Err(Error::Invalid(format!(
        "cannot use {} as the simulator's state file: {problem}. It was left as it is; name another file to start afresh",
        path.display()
    )))
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    Error::io(format!(
        "write the simulator's state file {}",
        path.display()
    ))
}

fn scratch_beside(path: &Path) -> Result<tempfile::NamedTempFile, Error> {
    let directory = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    tempfile::NamedTempFile::new_in(directory).map_err(cannot_write(path))
}

/// Replaces the state file in one step. Only its owner can read it.
pub(crate) fn save(path: &Path, world: &World, files: &Files) -> Result<(), Error> {
    let (mut saved, mut seen) = (Vec::new(), BTreeSet::new());
    for storage in world.storages.values().filter(|storage| !storage.disabled) {
        for node in world.nodes.keys().filter(|node| storage.is_on(node)) {
            for file in files.list(node, storage) {
                if !storage.is_shared() || seen.insert(file.volid.clone()) {
                    let base64 = STANDARD.encode(Files::read(&file.path)?);
                    let metadata = fs::metadata(&file.path).map_err(cannot_write(path))?;
                    saved.push(SavedFile {
                        node: node.clone(),
                        volid: file.volid,
                        modified: file.modified,
                        mode: metadata.permissions().mode() & 0o777,
                        base64,
                    });
                }
            }
        }
    }
    let mut scratch = scratch_beside(path)?;
    let written = serde_json::to_vec(&StateFile {
        pvbook_sim_state: FORMAT,
        world,
        files: saved,
    })
    .map_err(io::Error::from)
    .and_then(|bytes| scratch.write_all(&bytes))
    .and_then(|()| scratch.as_file().sync_all())
    .and_then(|()| Ok(scratch.persist(path)?));
    written.map(drop).map_err(cannot_write(path))
}
