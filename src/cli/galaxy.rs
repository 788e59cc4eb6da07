//! `pvbook galaxy`.

use std::path::PathBuf;

use super::{Exit, Failure, block_on, load};
use crate::galaxy::{self, PUBLIC_SERVER, Server};
use crate::report;
use crate::source::Diagnostic;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Install the roles and collections that a file lists, with those that they depend on
    Install(Install),
}

#[derive(clap::Args)]
pub struct Install {
    /// The list, in ansible-galaxy's format
    #[arg(short, long, value_name = "FILE", aliases = ["role-file", "requirements-file"])]
    requirements: PathBuf,
    /// Put roles here and collections in its `ansible_collections`, and not where the settings say
    #[arg(short, long, value_name = "DIR", aliases = ["roles-path", "collections-path"])]
    path: Option<PathBuf>,
    /// The Galaxy server
    #[arg(short, long, value_name = "URL")]
    server: Option<String>,
    /// Replace the listed roles and collections that are installed already
    #[arg(short, long)]
    force: bool,
    /// Leave out what they depend on
    #[arg(short, long)]
    no_deps: bool,
}

pub fn run(Command::Install(args): &Command) -> Result<Exit, Failure> {
    let settings = super::settings()?;
    // To ask the public server instead could install a stranger's collection under a private one's name.
    let url = match (&args.server, &settings.galaxy_server) {
        (None, _) if settings.has_galaxy_server_list => {
            Err(Diagnostic::new("Galaxy's `server_list` is not supported")
                .help("name the server with --server"))
        }
        (Some(url), _) | (None, Some(url)) => Ok(url.as_str()),
        (None, None) => Ok(PUBLIC_SERVER),
    };
    let own_path = args.path.clone().map(|path| vec![path]);
    let options = galaxy::Options {
        server: Server::new(url).map_err(load::rendered)?,
        roles_path: own_path.clone().unwrap_or(settings.roles_path.clone()),
        collections_path: own_path.unwrap_or(settings.collections_path.clone()),
        force: args.force,
        with_dependencies: !args.no_deps,
    };
    let install = async {
        galaxy::install(&args.requirements, &options)
            .await
            .map_err(load::rendered)
    };
    for line in block_on(install)? {
        report::out(&line);
    }
    Ok(Exit::Done)
}
