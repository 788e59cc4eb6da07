//! The README and the pages under `docs/`: their examples, commands and links.

use std::path::{Path, PathBuf};

use regex::Regex;

use super::play;
use crate::support::{Project, repository};

/// The path and text of each Markdown page at any depth below `folder`.
fn pages_under(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut pages = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|ending| ending == "md") {
            pages.push(page(path));
        }
    }
    pages
}

fn page(path: PathBuf) -> (PathBuf, String) {
    let text = std::fs::read_to_string(&path).unwrap();
    (path, text)
}

/// The README and the manual, without the modules' generated pages, whose examples `reference.rs` checks.
fn pages() -> Vec<(PathBuf, String)> {
    let mut pages = pages_under(&repository("docs"));
    pages.retain(|(path, _)| !path.starts_with(repository("docs/modules")));
    pages.push(page(repository("README.md")));
    pages
}

/// The fenced blocks of one language, each with its page's name.
fn blocks(language: &str) -> Vec<(String, String)> {
    let fence = Regex::new(&format!(r"(?ms)^ *```{language}\n(.*?)^ *```")).unwrap();
    let mut blocks = Vec::new();
    for (path, text) in pages() {
        let page = path.file_stem().unwrap().to_string_lossy();
        blocks.extend(
            fence
                .captures_iter(&text)
                .map(|block| (page.to_string(), block[1].to_owned())),
        );
    }
    blocks
}

#[test]
fn every_play_and_task_in_the_manual_validates() {
    let mut project = Project::new().with("roles/common/tasks/main.yml", "");
    for file in ["server.yml", "join.yml"] {
        project = project.with(file, "- debug:\n");
    }
    let is_play = Regex::new(r"(?m)^[- ] hosts:").unwrap();
    let mut files = Vec::new();
    for (page, block) in blocks("yaml")
        .iter()
        .filter(|(_, block)| block.starts_with("- "))
    {
        let file = format!("{page}-{}.yml", files.len());
        project.write(
            &file,
            &if is_play.is_match(block) {
                block.clone()
            } else {
                play(block)
            },
        );
        files.push(file);
    }
    assert!(files.len() > 10, "{files:?}");
    project
        .run(&format!("validate {}", files.join(" ")))
        .success();
}

#[test]
fn every_command_in_the_manual_has_only_real_flags() {
    let command = Regex::new(r"(?m)^ *pvbook (.*?)(?: -- .*| [#>&|].*| \\)?$").unwrap();
    let (project, mut checked) = (Project::new(), 0);
    for (_, block) in blocks("sh") {
        for found in command.captures_iter(&block) {
            // What comes before `--help` is parsed first.
            project
                .run(&format!("{} --help", &found[1]))
                .success()
                .says("Usage:");
            checked += 1;
        }
    }
    assert!(checked > 10);
}

/// The relative links in a page, each as its path and its anchor. Either may be empty.
fn links(text: &str) -> Vec<(&str, &str)> {
    let link = Regex::new(r"\]\(([^)#]*)#?([^)]*)\)").unwrap();
    link.captures_iter(text)
        .map(|found| found.extract().1)
        .filter(|[path, _]| !path.contains("://"))
        .map(|[path, anchor]| (path, anchor))
        .collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(text: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    let mut is_code = false;
    for line in text.lines() {
        if line.trim_start().starts_with("```") {
            is_code = !is_code;
        } else if line.starts_with('#') && !is_code {
            let heading = line.trim_start_matches('#').trim().to_lowercase();
            let words = heading.replace(' ', "-");
            anchors.push(words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""));
        }
    }
    anchors
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let mut pages = pages_under(&repository("docs"));
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| page(repository(name))));
    let (mut broken, mut checked) = (Vec::new(), 0);
    for (path, text) in &pages {
        for (file, anchor) in links(text) {
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.parent().unwrap().join(file)
            };
            let has_anchor = |target| anchors(&page(target).1).contains(&anchor.to_owned());
            if !target.exists() || !(anchor.is_empty() || has_anchor(target)) {
                broken.push(format!("{}: {file}#{anchor}", path.display()));
            }
            checked += 1;
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(checked > 200);
}

#[test]
fn the_contents_page_lists_every_page() {
    let (contents, text) = page(repository("docs/README.md"));
    let mut listed = vec![contents, repository("README.md")];
    for (file, _) in links(&text) {
        listed.push(repository("docs").join(file));
    }
    for (path, _) in pages() {
        assert!(listed.contains(&path), "{} is not listed", path.display());
    }
}
