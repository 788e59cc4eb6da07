//! A simulator, and a client that shows every byte.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pvbook_sim::{Cluster, Guest, Handle, Layout, Options, Simulator};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

pub type Stream = StreamOwned<ClientConnection, TcpStream>;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub reason: String,
    pub headers: Vec<String>,
    pub body: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    #[track_caller]
    pub fn data(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()["data"].clone()
    }

    #[track_caller]
    pub fn fails(&self, status: u16, text: &str) {
        assert!(
            self.status == status && (self.reason.clone() + &self.body).contains(text),
            "not {status} {text}: {self:?}"
        );
    }
}

/// Sends bytes and reads one reply. `None` if the connection closes first.
pub fn exchange(stream: &mut (impl Read + Write), request: &str) -> Option<Reply> {
    stream.write_all(request.as_bytes()).ok()?;
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).ok()?;
        head.extend(byte);
    }
    let mut headers: Vec<String> = String::from_utf8(head)
        .unwrap()
        .trim_end()
        .lines()
        .map(String::from)
        .collect();
    let line = headers.remove(0);
    let length = headers
        .iter()
        .find_map(|header| header.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).unwrap();
    Some(Reply {
        status: line[9..12].parse().unwrap(),
        reason: line[13..].into(),
        headers,
        body: String::from_utf8(body).unwrap(),
    })
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Waits for something that is bound to happen.
#[track_caller]
pub fn eventually(mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !happened() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub struct Pve {
    pub sim: Handle,
    /// The header lines that authenticate each request.
    pub login: String,
    tls: Arc<ClientConfig>,
}

impl Deref for Pve {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.sim
    }
}

impl Pve {
    /// A cluster in which nothing takes time.
    pub fn instant(cluster: &str) -> Self {
        Self::with(Self::options(cluster))
    }

    /// The same for each release that the tests tell apart.
    pub fn each_version(cluster: &str) -> impl Iterator<Item = (&'static str, Self)> {
        ["7.4", "8.0", "8.2", "8.4", "9.2"]
            .into_iter()
            .map(move |version| {
                (
                    version,
                    Self::with(Options {
                        version: version.parse().ok(),
                        ..Self::options(cluster)
                    }),
                )
            })
    }

    /// A cluster in real time, in which only the named durations are not zero.
    pub fn timed(cluster: &str, durations: &str) -> Self {
        let mut options = Self::options(cluster);
        let mut all = serde_json::to_value(options.cluster.durations).unwrap();
        let named: Value = serde_saphyr::from_str(&format!("{{{durations}}}")).unwrap();
        for (name, seconds) in all.as_object_mut().unwrap() {
            *seconds = named.get(name).cloned().unwrap_or(0.into());
        }
        options.cluster.durations = serde_json::from_value(all).unwrap();
        Self::with(Options {
            time_scale: 1.0,
            ..options
        })
    }

    pub fn options(cluster: &str) -> Options {
        Options {
            cluster: Cluster::parse(cluster).unwrap(),
            time_scale: 0.0,
            layout: Layout::PerNode,
            ..Options::default()
        }
    }

    pub fn with(options: Options) -> Self {
        let sim = Simulator::start(options).unwrap();
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(sim.ca_pem().as_bytes()).unwrap())
            .unwrap();
        #[allow(deprecated, reason = "the provider that the simulator uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        let login = format!("Authorization: PVEAPIToken={}\r\n", sim.token());
        Self {
            sim,
            login,
            tls: Arc::new(tls.with_root_certificates(roots).with_no_client_auth()),
        }
    }

    pub fn connect_to(&self, url: &str) -> std::io::Result<Stream> {
        let socket = TcpStream::connect(url.trim_start_matches("https://"))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(StreamOwned::new(
            ClientConnection::new(self.tls.clone(), "127.0.0.1".try_into().unwrap()).unwrap(),
            socket,
        ))
    }

    pub fn connect(&self) -> Stream {
        self.connect_to(self.url()).unwrap()
    }

    /// The bytes for `METHOD PATH key=value ...`. A path that starts with a digit is below that VM on `pve1`.
    pub fn request(&self, line: &str) -> String {
        let mut words = line.split(' ');
        let (method, path) = (words.next().unwrap(), words.next().unwrap());
        let base = if path.starts_with('/') {
            ""
        } else {
            "/nodes/pve1/qemu/"
        };
        let pairs = words
            .map(|word| word.split_once('=').unwrap())
            .map(|(key, value)| format!("{key}={}", encode(value)));
        let form = pairs.collect::<Vec<_>>().join("&");
        let (query, body) = if matches!(method, "GET" | "DELETE") {
            (form.as_str(), "")
        } else {
            ("", form.as_str())
        };
        format!(
            "{method} /api2/json{base}{path}?{query} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{body}",
            self.login,
            body.len()
        )
    }

    pub fn raw(&self, request: &str) -> Option<Reply> {
        exchange(&mut self.connect(), request)
    }

    pub fn send(&self, line: &str) -> Reply {
        self.raw(&self.request(line))
            .expect("the connection was dropped")
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Value {
        self.send(line).data()
    }

    /// Starts a task, and returns its path.
    #[track_caller]
    pub fn begin(&self, line: &str) -> String {
        let upid = self.ok(line).as_str().expect("not a UPID").to_owned();
        format!(
            "/nodes/{}/tasks/{}",
            upid.split(':').nth(1).unwrap(),
            encode(&upid)
        )
    }

    /// Waits for a task, and returns its exit status.
    pub fn end(&self, task: &str) -> String {
        let mut status = Value::Null;
        eventually(|| {
            status = self.ok(&format!("GET {task}/status"));
            status["status"] == "stopped"
        });
        status["exitstatus"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn task(&self, line: &str) -> String {
        self.end(&self.begin(line))
    }

    #[track_caller]
    pub fn done(&self, line: &str) {
        assert_eq!(self.task(line), "OK", "{line}");
    }

    #[track_caller]
    pub fn guest(&self, vmid: u32) -> Guest {
        self.state().guests.remove(&vmid).expect("no such guest")
    }

    pub fn use_token(&mut self, id: &str) {
        self.login = format!(
            "Authorization: PVEAPIToken={}\r\n",
            self.token_of(id).unwrap()
        );
    }

    pub fn log_in(&mut self, user: &str) {
        let data = self.ok(&format!(
            "POST /access/ticket username={user} password={}",
            self.password(user).unwrap()
        ));
        let text = |key: &str| data[key].as_str().unwrap().to_owned();
        self.login = format!(
            "Cookie: PVEAuthCookie={}\r\nCSRFPreventionToken: {}\r\n",
            text("ticket"),
            text("CSRFPreventionToken")
        );
    }
}

/// The row of a list whose `key` has that value.
#[track_caller]
pub fn row(list: &Value, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    list.as_array()
        .unwrap()
        .iter()
        .find(|row| row[key] == value)
        .cloned()
        .unwrap_or_default()
}
