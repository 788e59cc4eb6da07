//! The README and the pages under `docs/`: their examples, commands and links.

use std::path::PathBuf;

use regex::Regex;

use super::play;
use crate::support::{Project, repository};

/// Each page's path and text.
fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(repository("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.is_file())
        .chain([repository("README.md")]);
    paths
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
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

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let link = Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, text) in pages() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() {
                path.clone()
            } else {
                path.with_file_name(&found[1])
            };
            let has = |wanted: regex::Match| {
                let page = std::fs::read_to_string(&target).unwrap();
                page.lines()
                    .any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            assert!(
                target.exists() && found.get(2).is_none_or(has),
                "{}: {}",
                path.display(),
                &found[0]
            );
        }
    }
}
