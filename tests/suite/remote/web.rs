//! A small HTTP server on loopback, for the modules that make requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

pub struct Web {
    pub url: String,
}

impl Web {
    /// It serves until the tests end.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|stream| drop(serve(stream)))
        });
        Self { url }
    }
}

fn serve(mut stream: TcpStream) -> std::io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let header = |name: &str| {
        let mut pairs = head.iter().filter_map(|line| line.split_once(": "));
        pairs
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    };
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let request: Vec<_> = head
        .first()
        .map_or(vec![], |line| line.split(' ').collect());
    if request.get(1) == Some(&"/gzipped") {
        return serve_gzipped(stream, request[0] == "HEAD");
    }
    if request.get(1) == Some(&"/latin") {
        return stream.write_all(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/javascript; charset=ISO-8859-1\r\n\
              Content-Length: 3\r\nConnection: close\r\n\r\n\"\xe9\"",
        );
    }
    if request.get(1) == Some(&"/cut") {
        return stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf");
    }
    let elsewhere = format!(
        "Location: http://localhost:{}/login\r\n",
        stream.local_addr()?.port()
    );
    let (status, extra, body) = match request.get(1).copied().unwrap_or_default() {
        "/cached" if header("if-modified-since").is_some() => {
            ("304 Not Modified", "", String::new())
        }
        "/file" | "/cached" => ("200 OK", "", "payload\n".into()),
        "/named" => (
            "200 OK",
            "Content-Disposition: attachment; filename=\"../given.txt\"\r\n",
            "named\n".into(),
        ),
        "/SUMS" => (
            "200 OK",
            "",
            format!("{}  other\n{PAYLOAD_SHA256} *file\n", "0".repeat(64)),
        ),
        "/moved" => ("302 Found", "Location: /file\r\n", String::new()),
        "/see-other" => (
            "303 See Other",
            "Location: /echo\r\nSet-Cookie: step=1; Path=/\r\n",
            String::new(),
        ),
        "/temporary" => (
            "307 Temporary Redirect",
            "Location: /echo\r\n",
            String::new(),
        ),
        "/elsewhere" => ("307 Temporary Redirect", &*elsewhere, String::new()),
        "/to-login" => ("302 Found", "Location: /login\r\n", String::new()),
        "/to-disk" => (
            "303 See Other",
            "Location: file:///dev/null\r\n",
            String::new(),
        ),
        "/login" => (
            "200 OK",
            "",
            format!("{:?}", header("authorization").or(header("cookie"))),
        ),
        "/no-host" => ("302 Found", "Location: http:file\r\n", String::new()),
        "/empty-host" => ("302 Found", "Location: http:///file\r\n", String::new()),
        "/telltale" => (
            "200 OK",
            "Content-Type: application/json\r\nX-Swordfish: 1\r\nSet-Cookie: swordfish=1\r\n",
            json!([{"swordfish": 1, "my_swordfish": "a swordfish"}]).to_string(),
        ),
        "/empty" => ("204 No Content", "", String::new()),
        "/parts" => {
            let boundary = header("content-type").and_then(|kind| kind.split_once("boundary="));
            let boundary = boundary.unwrap_or_default().1.trim_matches('"');
            let parts = String::from_utf8_lossy(&body).replace(boundary, "BOUNDARY");
            (
                "200 OK",
                "Content-Type: application/json\r\n",
                json!(parts).to_string(),
            )
        }
        "/private" if header("authorization") != Some("Basic dTpwIHc=") => (
            "401 Unauthorized",
            "WWW-Authenticate: Basic realm=\"r\"\r\n",
            String::new(),
        ),
        "/echo" | "/private" => {
            let (kind, mark, body) = (
                header("content-type"),
                header("x-mark"),
                String::from_utf8_lossy(&body),
            );
            let echo = json!({"method": request[0], "type": kind, "mark": mark, "body": body, "cookie": header("cookie")});
            (
                "200 OK",
                "Content-Type: application/json\r\nSet-Cookie: id=7; Path=/\r\n",
                echo.to_string(),
            )
        }
        _ => ("404 Not Found", "", "nothing".into()),
    };
    write!(
        stream,
        "HTTP/1.1 {status}\r\n{extra}Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    )
}

/// Sends `{"a": 1}` gzipped, whether or not the client asked for that.
fn serve_gzipped(mut stream: TcpStream, head_only: bool) -> std::io::Result<()> {
    let body = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\xab\x56\x4a\x54\xb2\x52\x30\xac\x05\x00\x97\x8e\xa1\xfb\x08\x00\x00\x00";
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Encoding: gzip\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )?;
    stream.write_all(if head_only { b"" } else { body })
}

const PAYLOAD_SHA256: &str = "d4e4877bac978b7952f0d544fc52ebff5411d351d129f1f056fa43f11da9af2b";
