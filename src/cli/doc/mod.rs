//! `pvbook doc`: the module reference and the editor schema, both made from the modules' own arguments.

mod page;
mod schema;

use std::path::{Path, PathBuf};

use pvbook_converge::Spec;

use super::{Exit, Failure};
use crate::playbook::DIRECTIVES;
use crate::report;
use crate::source::Diagnostic;
use page::Page;

const SCHEMA_FILE: &str = "playbook.schema.json";

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Args {
    /// The module to describe; without one, list them all
    module: Option<String>,
    /// Print a JSON Schema of playbooks and task files, for editors
    #[arg(long)]
    schema: bool,
    /// Write a Markdown page per module, an index and the schema into DIR
    #[arg(long, value_name = "DIR")]
    write: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    let specs: Vec<&Spec> = super::modules().collect();
    let mut pages: Vec<_> = specs
        .iter()
        .copied()
        .map(Page::of_module)
        .chain(DIRECTIVES.iter().map(Page::of_directive))
        .collect();
    pages.sort_by_key(|page| page.name);
    if let Some(dir) = &args.write {
        write(dir, &pages, &specs).map_err(|error| {
            format!("cannot write the reference into {}: {error}", dir.display())
        })?;
    } else if args.schema {
        report::out_verbatim(schema::text(&specs).as_bytes());
    } else if let Some(name) = &args.module {
        report::out_verbatim(find(&pages, name)?.text().as_bytes());
    } else {
        report::out_verbatim(page::list(&pages).as_bytes());
    }
    Ok(Exit::Done)
}

fn find<'a>(pages: &'a [Page], name: &str) -> Result<&'a Page, Diagnostic> {
    let short = name.rsplit('.').next().unwrap_or(name);
    pages
        .iter()
        .find(|page| page.name == short || page.aliases.contains(&short))
        .ok_or_else(|| {
            let names = || pages.iter().map(|page| page.name);
            let related: Vec<&str> = names().filter(|name| name.contains(short)).collect();
            let unknown = Diagnostic::new(format!("there is no module `{name}`"));
            if related.is_empty() || short.len() < 2 {
                unknown
                    .help("`pvbook doc` lists them")
                    .suggest(short, names())
            } else {
                unknown.help(format!("did you mean `{}`?", related.join("`, `")))
            }
        })
}

fn write(dir: &Path, pages: &[Page], specs: &[&Spec]) -> std::io::Result<()> {
    std::fs::create_dir_all(dir)?;
    // The pages of modules that are gone must go too, but nothing that a person wrote.
    for entry in dir.read_dir()? {
        let path = entry?.path();
        let is_page = path.extension().is_some_and(|end| end == "md");
        if is_page
            && std::fs::read_to_string(&path).is_ok_and(|text| text.starts_with(page::GENERATED))
        {
            std::fs::remove_file(path)?;
        }
    }
    let files = pages
        .iter()
        .map(|page| (format!("{}.md", page.name), page.markdown()));
    for (name, text) in files.chain([("README.md".to_owned(), page::index(pages))]) {
        let mut file = std::fs::File::create_new(dir.join(&name))
            .map_err(|error| std::io::Error::new(error.kind(), format!("{name}: {error}")))?;
        std::io::Write::write_all(&mut file, text.as_bytes())?;
    }
    std::fs::write(dir.join(SCHEMA_FILE), schema::text(specs))
}
