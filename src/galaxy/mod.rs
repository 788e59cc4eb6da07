//! Installs the roles and collections of a `requirements.yml`, where Ansible looks for them.
//!
//! All are fetched and unpacked beside their places before any is moved in. So an install that fails changes nothing.

mod archive;
mod collections;
mod git;
mod requirements;
mod resolver;
mod roles;
mod server;
mod source_tree;
mod staged;
mod version;

use std::path::{Path, PathBuf};

use crate::source::Diagnostic;
use requirements::Requirements;
pub use server::{PUBLIC_SERVER, Server};

type Result<T> = std::result::Result<T, Diagnostic>;

pub struct Options {
    pub server: Server,
    /// Where roles are sought. The first receives them.
    pub roles_path: Vec<PathBuf>,
    /// Likewise for collections.
    pub collections_path: Vec<PathBuf>,
    /// Install what the file lists even if it is there.
    pub force: bool,
    pub with_dependencies: bool,
}

/// Returns a line about each role and collection.
pub async fn install(file: &Path, options: &Options) -> Result<Vec<String>> {
    let requirements = Requirements::read(file)?;
    let mut work = staged::Work::default();
    roles::stage(requirements.roles, options, &mut work).await?;
    collections::stage(requirements.collections, options, &mut work).await?;
    work.commit()
}

/// For an error of this machine's files.
fn cannot(what: &str, path: &Path) -> impl Fn(std::io::Error) -> Diagnostic {
    let problem = format!("cannot {what} {}", path.display());
    move |error| Diagnostic::new(&problem).cause(error.to_string())
}

/// A source without the login that its URL may hold.
fn shown(source: &str) -> String {
    let Ok(mut url) = url::Url::parse(source) else {
        return source.to_owned();
    };
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.into()
}
