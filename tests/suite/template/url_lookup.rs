//! The `url` lookup, against servers on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use serde_json::json;

use crate::support::{Project, Sim};

const LINES: &str = "200 OK\r\nContent-Length: 8\r\n\r\none\ntwo\n";

/// Gives these replies in turn. Returns its URL, and the head of each request that it gets.
fn serve(replies: &[&str]) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/keys", listener.local_addr().unwrap());
    let replies: Vec<String> = replies
        .iter()
        .map(|reply| reply.replacen("\r\n", "\r\nConnection: close\r\n", 1))
        .collect();
    let (heard, heads) = channel();
    std::thread::spawn(move || {
        for (reply, stream) in replies.iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let _ = heard.send(
                lines
                    .take_while(|line| !line.is_empty())
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
            write!(stream, "HTTP/1.1 {reply}").unwrap();
        }
    });
    (url, heads)
}

fn querying(arguments: &str) -> Project {
    let task = format!("debug: {{msg: \"{{{{ query('url', {arguments}) }}}}\"}}");
    Project::new().with(
        "site.yml",
        &format!("- {{hosts: localhost, gather_facts: no, tasks: [{task}]}}"),
    )
}

#[test]
fn it_fetches_lines_with_no_other_program_but_not_on_the_simulator() {
    let (url, heads) = serve(&[LINES]);
    let project = querying(&format!("'{url}', headers={{'X-Key': 'a b'}}")).with_env("PATH", "");
    assert_eq!(
        project.json("run site.yml --sim").success().tasks()[0].status,
        "undetermined"
    );
    assert_eq!(
        project.json("run site.yml").success().tasks()[0].result["msg"],
        json!(["one", "two"])
    );
    assert!(heads.recv().unwrap().contains("X-Key: a b"));
}

#[test]
fn a_login_answers_the_servers_challenge() {
    for (challenge, expected) in [
        ("Basic realm=\"keys\"", "Authorization: Basic bWU6cHc="),
        (
            "Digest realm=\"keys\", nonce=\"1\", qop=\"auth\"",
            "Authorization: Digest username=\"me\"",
        ),
    ] {
        let (url, heads) = serve(&[
            &format!("401 Unauthorized\r\nWWW-Authenticate: {challenge}\r\n\r\n"),
            LINES,
        ]);
        querying(&format!("'{url}', username='me', password='pw'"))
            .run("run site.yml")
            .success()
            .says("two");
        assert!(!heads.recv().unwrap().contains("Authorization"));
        assert!(heads.recv().unwrap().contains(expected));
    }
}

#[test]
fn a_login_does_not_follow_a_redirect_to_another_server() {
    for force in [true, false] {
        let (other, heads) = serve(&[
            "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"x\"\r\n\r\n",
            LINES,
        ]);
        let (url, _) = serve(&[&format!("302 Found\r\nLocation: {other}\r\n\r\n")]);
        let project = querying(&format!(
            "'{url}', username='me', password='pw', force_basic_auth={force}"
        ));
        project.run("run site.yml").exits(2).says("401");
        assert!(heads.try_iter().all(|head| !head.contains("Authorization")));
    }
}

#[test]
fn bad_input_and_an_unknown_certificate_fail_with_the_cause() {
    let sim = Sim::start();
    for (arguments, cause) in [
        (format!("'{}'", sim.url()), "certificate is not trusted"),
        (
            format!("'{}/api2/json/version', validate_certs=false", sim.url()),
            "401",
        ),
        ("'file:///etc/hostname'".to_owned(), "scheme"),
        (
            format!("'{}', headers={{'X-Key': 'a\\nb'}}", sim.url()),
            "HTTP does not allow",
        ),
    ] {
        querying(&arguments)
            .run("run site.yml")
            .exits(2)
            .says(cause);
    }
}
