//! `pvbook galaxy install`, against a Galaxy on loopback and local git repositories.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::names_in;
use crate::support::{Project, Ran};

/// Serves what it is given, by path and query.
struct Galaxy {
    url: String,
    pages: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

/// A content that starts with `->` makes a symbolic link. The paths are written unchecked.
fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        Default::default(),
    ));
    for (path, content) in files {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        let link = content.strip_prefix("->");
        header.set_entry_type(if link.is_some() {
            tar::EntryType::Symlink
        } else {
            tar::EntryType::Regular
        });
        link.into_iter()
            .for_each(|target| header.set_link_name(target).unwrap());
        let data = if link.is_some() { "" } else { content };
        header.set_size(data.len() as u64);
        header.set_mode(0o644);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

impl Galaxy {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let galaxy = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            pages: Arc::default(),
        };
        let pages = galaxy.pages.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let page = pages
                    .lock()
                    .unwrap()
                    .get(head[0].split(' ').nth(1).unwrap())
                    .cloned();
                let status = if page.is_some() {
                    "200 OK"
                } else {
                    "404 Not Found"
                };
                let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
                let _ = stream.write_all(&[head.into_bytes(), page.unwrap_or_default()].concat());
            }
        });
        galaxy.json(
            "/api/",
            json!({"available_versions": {"v1": "v1/", "v3": "v3/"}}),
        );
        galaxy
    }

    fn serve(&self, path: &str, bytes: Vec<u8>) {
        self.pages.lock().unwrap().insert(path.to_owned(), bytes);
    }

    fn json(&self, path: &str, value: Value) {
        self.serve(path, value.to_string().into());
    }

    /// The role `ann.NAME`, with each version on a page of its own.
    fn role(&self, name: &str, versions: &[&str], dependencies: &str) {
        self.json(
            &format!("/api/v1/roles/?owner__username=ann&name={name}"),
            json!({"results": [{"id": name}]}),
        );
        let page = |index| {
            format!(
                "/api/v1/roles/{name}/versions/?page_size=50{}",
                "&next".repeat(index)
            )
        };
        for (index, version) in versions.iter().enumerate() {
            let file = format!("/{name}-{version}.tar.gz");
            let next = (index + 1 < versions.len()).then(|| page(index + 1));
            let row = json!({"name": version, "download_url": format!("{}{file}", self.url)});
            self.json(&page(index), json!({"results": [row], "next_link": next}));
            let meta = format!("dependencies: {dependencies}");
            let tasks = format!("- debug: {{msg: {name} {version}}}");
            self.serve(
                &file,
                archive(&[("top/meta/main.yml", &meta), ("top/tasks/main.yml", &tasks)]),
            );
        }
    }

    /// The collection `my.NAME`, with the dependencies of each version.
    fn collection(&self, name: &str, versions: &[(&str, Value)]) {
        let listing = format!("/api/v3/collections/my/{name}/versions/");
        let rows: Vec<_> = versions
            .iter()
            .map(|(version, _)| json!({"version": version}))
            .collect();
        self.json(
            &format!("{listing}?limit=100"),
            json!({"data": rows, "links": {"next": null}}),
        );
        for (version, dependencies) in versions {
            let info = json!({"namespace": "my", "name": name, "version": version, "dependencies": dependencies});
            let manifest = json!({"collection_info": info}).to_string();
            let bytes = archive(&[
                ("MANIFEST.json", &manifest),
                (
                    "roles/hi/tasks/main.yml",
                    "- debug: {msg: from a collection}",
                ),
            ]);
            let file = format!("/my-{name}-{version}.tar.gz");
            let artifact = json!({"sha256": pvbook_cluster::sha256(&bytes)});
            self.json(
                &format!("{listing}{version}/"),
                json!({"download_url": file, "artifact": artifact, "metadata": info}),
            );
            self.serve(&file, bytes);
        }
    }

    fn project(&self) -> Project {
        let settings = format!(
            "[defaults]\nroles_path = roles\ncollections_path = collections\n[galaxy]\nserver = {}\n",
            self.url
        );
        Project::new().with("ansible.cfg", &settings)
    }
}

fn install(project: &Project, requirements: &str, flags: &str) -> Ran {
    project.write("requirements.yml", requirements);
    project.run(&format!("galaxy install -r requirements.yml {flags}"))
}

#[test]
fn roles_and_collections_come_with_their_dependencies_and_then_run() {
    let galaxy = Galaxy::start();
    galaxy.role(
        "web",
        &["1.9.0", "1.10.0", "1.2.0"],
        "[{role: ann.base, when: true}]",
    );
    galaxy.role("base", &["v2"], "[]");
    galaxy.collection(
        "kit",
        &[
            ("1.0.0", json!({"my.util": "<2.0.0"})),
            ("1.1.0-rc1", json!({})),
            ("2.0.0", json!({})),
        ],
    );
    galaxy.collection("util", &[("1.5.0", json!({})), ("2.0.0", json!({}))]);
    let project = galaxy.project().with(
        "site.yml",
        "- {hosts: localhost, gather_facts: false, roles: [ann.web, my.kit.hi]}",
    );
    project
        .run("run site.yml")
        .exits(1)
        .says("pvbook galaxy install -r");

    let requirements =
        "roles: [ann.web]\ncollections: [my.util, {name: my.kit, version: '>=1.0,<2'}]";
    install(&project, requirements, "")
        .success()
        .says("installed my.kit 1.0.0")
        .says("installed my.util 1.5.0");
    project
        .run("run site.yml")
        .success()
        .says("base v2")
        .says("web 1.10.0")
        .says("from a collection");
    install(&project, requirements, "")
        .success()
        .never_says("installed");
    assert_eq!(names_in(&project.path("roles")), ["ann.base", "ann.web"]);

    install(&project, "collections: [my.kit:==1.0.0, my.util:>=2]", "")
        .exits(1)
        .says("no version of my.util is within");
    let older = "- {src: ann.web, version: 1.2.0}";
    install(&project, older, "").exits(1).says("--force");
    install(&project, older, "--force").success();
    assert!(
        project
            .read("roles/ann.web/tasks/main.yml")
            .contains("1.2.0")
    );
    install(&project, older, "-p other --no-deps").success();
    assert_eq!(names_in(&project.path("other")), ["ann.web"]);
}

#[test]
fn git_repositories_and_archives_are_installed() {
    let galaxy = Galaxy::start();
    let project = galaxy
        .project()
        .with("repo/meta/main.yml", "dependencies: [local]")
        .with("repo/edition", "one")
        .with(
            "repo/kit/galaxy.yml",
            "{namespace: my, name: kit, version: 0.1.0}",
        );
    commit(&project, "repo");
    project.program("git", "-C repo tag v1").run().success();
    project.write("repo/edition", "two\n");
    commit(&project, "repo");
    project.write_bytes(
        "local.tar.gz",
        &archive(&[("meta/main.yml", "{}"), ("files/b", "->../meta/main.yml")]),
    );
    galaxy.serve("/far.tar.gz", archive(&[("far/meta/main.yaml", "{}")]));
    let repository = project.path("repo").display().to_string();
    let requirements = json!({
        "roles": [
            {"src": repository, "scm": "git", "version": "v1", "name": "old"},
            format!("git+file://{repository}"), "local.tar.gz", format!("{}/far.tar.gz", galaxy.url),
        ],
        "collections": [format!("git+file://{repository}#/kit/,v1")],
    });
    install(&project, &requirements.to_string(), "").success();
    assert_eq!(
        names_in(&project.path("roles")),
        ["far", "local", "old", "repo"]
    );
    assert_eq!(
        [
            project.read("roles/old/edition"),
            project.read("roles/repo/edition")
        ],
        ["one", "two\n"]
    );
    assert_eq!(
        names_in(&project.path("collections/ansible_collections/my/kit")),
        ["MANIFEST.json"]
    );
    install(&project, &requirements.to_string(), "")
        .success()
        .never_says("installed old");
}

fn commit(project: &Project, repository: &str) {
    let script = format!(
        "cd {repository} && git init -q && git add -A && git -c user.name=t -c user.email=t@example.com commit -qm x"
    );
    project.program("sh", "-c").arg(&script).run().success();
}

#[test]
fn a_collection_from_git_is_built_and_follows_its_commits() {
    let project = Galaxy::start().project();
    let url = |name: &str| format!("file://{}", project.path(name).display());
    let info = json!({
        "namespace": "my", "name": "kit", "version": "1.0.0", "build_ignore": ["private", "*.key"],
        "dependencies": {format!("git+{}", url("util")): "*"},
    });
    project.write("kit/galaxy.yml", &info.to_string());
    project.write("kit/.gitattributes", "edition export-ignore\n");
    project.write("kit/private/notes", "");
    project.write("kit/files/a.key", "");
    project.write(
        "util/galaxy.yml",
        "{namespace: my, name: util, version: 1.0.0}",
    );
    commit(&project, "util");
    let requirements = json!({"collections": [{"name": url("kit") + ",HEAD", "type": "git"}]});
    let kit = "collections/ansible_collections/my/kit";
    for edition in ["one", "two"] {
        project.write("kit/edition", edition);
        commit(&project, "kit");
        install(&project, &requirements.to_string(), "")
            .success()
            .says("installed my.util");
        assert_eq!(project.read(&format!("{kit}/edition")), edition);
    }
    // A folder that is a checkout is installed as none, so it can be replaced.
    for _ in 0..2 {
        install(&project, "collections: [kit]", "--force").success();
        assert_eq!(
            names_in(&project.path(kit)),
            [".gitattributes", "MANIFEST.json", "edition", "files"]
        );
        assert!(!project.path(&format!("{kit}/files/a.key")).exists());
    }
}

#[test]
fn an_older_version_gets_round_a_conflict_and_a_dependency_may_be_on_the_usual_server() {
    let (usual, private) = (Galaxy::start(), Galaxy::start());
    usual.collection("util", &[("1.0.0", json!({})), ("2.0.0", json!({}))]);
    private.collection(
        "kit",
        &[
            ("1.0.0", json!({"my.util": "<2"})),
            ("2.0.0", json!({"my.util": ">=2"})),
        ],
    );
    let kit = json!({"name": "my.kit", "source": private.url});
    for (collections, version) in [
        (json!([kit]), "2.0.0"),
        (json!(["my.util:1.0.0", kit]), "1.0.0"),
    ] {
        install(
            &usual.project(),
            &json!({"collections": collections}).to_string(),
            "",
        )
        .success()
        .says(&format!("installed my.kit {version}"))
        .says(&format!("installed my.util {version}"));
    }
}

#[test]
fn the_files_version_of_a_role_wins_over_a_dependents() {
    let galaxy = Galaxy::start();
    galaxy.role(
        "web",
        &["1"],
        "[{role: ann.base, name: a title, version: '1'}]",
    );
    galaxy.role("base", &["1", "2"], "[]");
    let project = galaxy.project();
    install(&project, "{roles: [], collections: []}", "").success();
    install(&project, "[ann.web, 'ann.base,2']", "")
        .success()
        .says("2 is taken");
    install(&project, "[ann.web]", "--force")
        .success()
        .says("not as 1");
    assert!(
        project
            .read("roles/ann.base/tasks/main.yml")
            .contains("base 2")
    );
}

#[test]
fn a_token_in_a_source_is_not_shown_and_names_no_folder() {
    let galaxy = Galaxy::start();
    galaxy.serve(
        "/far.tar.gz?token=hunter2",
        archive(&[("meta/main.yml", "{}")]),
    );
    let project = galaxy.project();
    install(
        &project,
        &format!("- {}/far.tar.gz?token=hunter2", galaxy.url),
        "",
    )
    .success()
    .never_says("hunter2");
    assert_eq!(names_in(&project.path("roles")), ["far"]);
    install(&project, "- hg+https://ann:hunter2@127.0.0.1/role", "")
        .exits(1)
        .never_says("hunter2");
}

#[test]
fn an_archive_cannot_reach_outside_its_folder_and_a_failed_install_changes_nothing() {
    let galaxy = Galaxy::start();
    galaxy.role("web", &["1", "2"], "[]");
    galaxy.collection("kit", &[("1.0.0", json!({}))]);
    galaxy.serve("/my-kit-1.0.0.tar.gz", archive(&[("MANIFEST.json", "{}")]));
    let project = galaxy.project().with("outside/kept", "");
    install(&project, "- ann.web,1", "").success();
    let outside = project.path("outside").display().to_string();
    let (link, absolute) = (format!("->{outside}"), format!("{outside}/new"));
    for (files, message) in [
        (vec![("../../../outside/new", "x")], "outside its folder"),
        (vec![(absolute.as_str(), "x")], "outside its folder"),
        (
            vec![("door", link.as_str()), ("door/new", "x")],
            "cannot unpack",
        ),
        (
            vec![("meta/.galaxy_install_info", &format!("{link}/new"))],
            "leads out of its folder",
        ),
        (
            vec![("here", "->."), ("up", "->here/..")],
            "leads out of its folder",
        ),
    ] {
        project.write_bytes(
            "bad.tar.gz",
            &archive(&[&[("meta/main.yml", "{}")], &files[..]].concat()),
        );
        install(&project, "[ann.web, bad.tar.gz]", "--force")
            .exits(1)
            .says(message);
    }
    for (rest, message) in [
        ("], collections: [my.kit]", "checksum"),
        ("], collections: [my.none]", "Galaxy has no collection"),
        (
            "], collections: [{name: my.kit, signatures: [x]}]",
            "`signatures` is not supported",
        ),
        (", ann.none]", "Galaxy has no role"),
        (", {src: ann.web, name: ../outside}]", "cannot be the name"),
        (
            &format!(
                ", '{}/none.tar.gz']",
                galaxy.url.replace("//", "//ann:hunter2@")
            ),
            "there is nothing at",
        ),
    ] {
        let requirements = format!("{{roles: [ann.web{rest}}}");
        install(&project, &requirements, "--force")
            .exits(1)
            .says(message)
            .never_says("hunter2");
    }
    assert!(
        project
            .read("roles/ann.web/tasks/main.yml")
            .contains("web 1")
    );
    assert_eq!(names_in(&project.path("roles")), ["ann.web"]);
    assert_eq!(names_in(&project.path("outside")), ["kept"]);
}
