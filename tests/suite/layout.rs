//! Reads the source, and checks that imports point one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use regex::Regex;

/// A path from the crate's root, such as `["run", "task", "call"]`.
type RustPath = Vec<String>;

/// One source file.
struct Module {
    is_folder: bool,
    /// The text without comments and unit tests.
    code: String,
    /// The paths of its `use` declarations, by the name that each brings in.
    imports: Vec<(String, RustPath)>,
    /// The paths that it spells out elsewhere, from `crate::` or `super::`.
    inline_paths: Vec<RustPath>,
}

struct Crate {
    modules: BTreeMap<RustPath, Module>,
}

/// Files and folders of one folder that import each other, directly or through the others.
struct Ring {
    members: Vec<RustPath>,
    /// One import for each pair of members, to show where the ring can be cut.
    imports: Vec<String>,
}

impl Module {
    fn parse(path: &[String], text: &str, is_folder: bool) -> Self {
        static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"(?m)^\s*//.*|pub\(in [\w:]+\)",
                r"(?m)^\s*(?:pub\S* )?use ([^;]+);",
                r"\b(?:crate|super)(?:::\w+)+",
            ]
            .map(|pattern| Regex::new(pattern).unwrap())
        });
        let [ignored, declaration, inline_path] = &*PATTERNS;

        let without_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code = ignored.replace_all(without_tests, "").into_owned();
        let mut imports = Vec::new();
        for found in declaration.captures_iter(&code) {
            for import in expand_braces(&found[1]) {
                let name = import.rsplit([':', ' ']).next().unwrap();
                let target = import.split(" as ").next().unwrap();
                imports.push((name.to_owned(), absolute(path, target)));
            }
        }
        let inline_paths = inline_path
            .find_iter(&declaration.replace_all(&code, ""))
            .map(|found| absolute(path, found.as_str()))
            .collect();
        Self {
            is_folder,
            code,
            imports,
            inline_paths,
        }
    }
}

/// Turns `a::{b, c::{d, e}}` into `a::b`, `a::c::d` and `a::c::e`.
fn expand_braces(tree: &str) -> Vec<String> {
    let mut prefixes = vec![String::new()];
    let mut paths = Vec::new();
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let text = piece.trim_end_matches(['{', '}', ',']).trim();
        let path = format!("{}{text}", prefixes.last().unwrap());
        if piece.ends_with('{') {
            prefixes.push(path);
        } else if !text.is_empty() {
            paths.push(path.replace("::self", ""));
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}

/// A path into another crate comes out as a child of `module` that does not exist, and so is no import.
fn absolute(module: &[String], written: &str) -> RustPath {
    let mut path = module.to_vec();
    for segment in written.split("::") {
        match segment {
            "crate" => path.clear(),
            "super" => path.truncate(path.len().saturating_sub(1)),
            "self" => {}
            name => path.push(name.to_owned()),
        }
    }
    path
}

impl Crate {
    fn read(folder: impl AsRef<Path>) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let pattern = format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()));
        let mut modules = BTreeMap::new();
        for file in glob::glob(&pattern).unwrap().map(Result::unwrap) {
            let relative = file.strip_prefix(&root).unwrap().with_extension("");
            let mut path: RustPath = relative
                .to_str()
                .unwrap()
                .split('/')
                .map(String::from)
                .collect();
            let is_index = path.ends_with(&["mod".into()]) || path == ["lib"] || path == ["main"];
            if is_index {
                path.pop();
            }
            let is_folder = is_index || file.with_extension("").is_dir();
            let text = std::fs::read_to_string(&file).unwrap();
            let module = Module::parse(&path, &text, is_folder);
            modules.insert(path, module);
        }
        assert!(modules.len() > 1, "no source in {}", root.display());
        Self { modules }
    }

    /// The module that defines what `path` names, following re-exports.
    fn definer(&self, path: &[String]) -> RustPath {
        let length = (0..=path.len())
            .rfind(|&length| self.modules.contains_key(&path[..length]))
            .unwrap();
        let (module, rest) = path.split_at(length);
        let imports = &self.modules[module].imports;
        match imports.iter().find(|(name, _)| rest.first() == Some(name)) {
            Some((_, source))
                if !path.starts_with(source) && !source.starts_with(&path[..=length]) =>
            {
                self.definer(&[source, &rest[1..]].concat())
            }
            _ => module.to_vec(),
        }
    }

    /// The rings in every folder. An import counts for the two neighbours that its ends lie in.
    fn rings(&self) -> Vec<Ring> {
        let mut examples = BTreeMap::new();
        for (user, module) in &self.modules {
            let imported = module.imports.iter().map(|(_, path)| path);
            for path in imported.chain(&module.inline_paths) {
                let used = self.definer(path);
                let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b) else {
                    continue;
                };
                let neighbours = (user[..=fork].to_vec(), used[..=fork].to_vec());
                examples.insert(
                    neighbours,
                    format!("{} uses {}", user.join("/"), path.join("::")),
                );
            }
        }

        let mut graph = DiGraph::new();
        let names: BTreeSet<&RustPath> =
            examples.keys().flat_map(|(from, to)| [from, to]).collect();
        let nodes: BTreeMap<_, _> = names
            .into_iter()
            .map(|name| (name, graph.add_node(name)))
            .collect();
        for (from, to) in examples.keys() {
            graph.add_edge(nodes[from], nodes[to], ());
        }

        let mut rings = Vec::new();
        for component in tarjan_scc(&graph) {
            if component.len() == 1 {
                continue;
            }
            let members: Vec<RustPath> =
                component.iter().map(|&node| graph[node].clone()).collect();
            let imports = examples
                .iter()
                .filter(|((from, to), _)| members.contains(from) && members.contains(to))
                .map(|(_, example)| example.clone())
                .collect();
            rings.push(Ring { members, imports });
        }
        rings
    }

    /// The rings that two or more folders are part of.
    fn rings_between_folders(&self) -> Vec<Ring> {
        let is_folder = |member: &&RustPath| self.modules[*member].is_folder;
        let mut rings = self.rings();
        rings.retain(|ring| ring.members.iter().filter(is_folder).count() > 1);
        rings
    }
}

#[track_caller]
fn assert_no_ring(rings: &[Ring]) {
    let shown: Vec<String> = rings.iter().map(|ring| ring.imports.join("\n")).collect();
    assert!(
        rings.is_empty(),
        "these imports form rings; move what both sides need below them:\n\n{}",
        shown.join("\n\n")
    );
}

#[test]
fn the_folders_of_the_modules_import_one_way() {
    assert_no_ring(&Crate::read("modules/src").rings_between_folders());
}

#[test]
fn the_top_level_of_the_engine_imports_one_way() {
    let mut rings = Crate::read("src").rings();
    rings.retain(|ring| ring.members[0].len() == 1);
    assert_no_ring(&rings);
}

#[test]
fn the_files_and_folders_of_the_runner_import_one_way() {
    let mut rings = Crate::read("src").rings();
    rings.retain(|ring| ring.members[0][0] == "run");
    assert_no_ring(&rings);
}

/// A method that another file adds to a type can be called with no import, which would hide a ring.
#[test]
fn each_type_of_the_runner_has_its_methods_in_its_own_file() {
    let inherent_impl = Regex::new(r"(?m)^impl(?:<.*?>)? (\w+)(?:<.*>)? \{").unwrap();
    for (path, module) in Crate::read("src/run").modules {
        for found in inherent_impl.captures_iter(&module.code) {
            let name = &found[1];
            let definition = Regex::new(&format!(r"\b(struct|enum) {name}\b")).unwrap();
            assert!(
                definition.is_match(&module.code),
                "run/{} adds methods to {name}",
                path.join("/")
            );
        }
    }
}

#[test]
fn a_ring_is_found_through_a_re_export_and_a_third_file() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("lib.rs", "pub use b::inner::Thing;"),
        ("a/mod.rs", "use crate::{Thing, apart::Other};"),
        ("b/mod.rs", "pub mod inner;"),
        ("b/inner.rs", "fn f() { super::super::shared::g() }"),
        ("shared.rs", "use crate::a::{self, h};"),
        ("apart.rs", "// crate::a::h"),
    ] {
        let file = folder.path().join(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }
    let mut rings = Crate::read(folder.path()).rings_between_folders();
    assert_eq!(rings.len(), 1);
    rings[0].members.sort();
    assert_eq!(rings[0].members, [["a"], ["b"], ["shared"]]);
}
