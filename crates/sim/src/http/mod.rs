//! The wire: listeners, TLS, and HTTP/1.1 with pveproxy's limits and habits.

mod body;
mod request;
mod response;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

pub(crate) use request::Incoming;
pub(crate) use response::Response;
pub(crate) use tls::Certificates;

use crate::runtime::Sim;
use request::Reader;

/// Real time whatever the scale, since clients time their connection pools by it.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
const REQUESTS_PER_CONNECTION: u32 = 100;

/// Claims an address. Until it listens, connections to it are refused.
pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Serves one node's port whenever that node is up.
pub(crate) async fn serve(
    sim: Rc<Sim>,
    node: String,
    mut socket: TcpSocket,
    tls: TlsAcceptor,
) -> io::Result<()> {
    let Some(daemon) = sim.daemons.get(&node) else {
        return Ok(());
    };
    let address = socket.local_addr()?;
    loop {
        let _ = daemon.up.subscribe().wait_for(|up| *up).await;
        let listener = socket.listen(1024)?;
        tokio::select! {
            biased;
            () = daemon.gone() => {}
            () = accept(&sim, &node, &listener, &tls) => {}
        }
        drop(listener);
        // Keep the port, so that no other process takes it while the node is down.
        socket = bind(address)?;
    }
}

async fn accept(sim: &Rc<Sim>, node: &str, listener: &TcpListener, tls: &TlsAcceptor) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of file descriptors, which a pause may cure.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (sim, node, tls) = (Rc::clone(sim), node.to_owned(), tls.clone());
        tokio::task::spawn_local(async move {
            let Some(daemon) = sim.daemons.get(&node) else {
                return;
            };
            tokio::select! {
                biased;
                () = daemon.gone() => {}
                end = converse(&sim, &node, stream, &tls) => tracing::trace!(?end, "simulator: connection ended"),
            }
        });
    }
}

/// Fails the step if the peer is silent for too long.
async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(IDLE_LIMIT, step).await?
}

async fn converse(
    sim: &Rc<Sim>,
    node: &str,
    stream: TcpStream,
    tls: &TlsAcceptor,
) -> io::Result<()> {
    const TLS_HANDSHAKE: u8 = 0x16;
    stream.set_nodelay(true)?;
    let mut first = [0];
    in_time(stream.peek(&mut first)).await?;
    if first != [TLS_HANDSHAKE] {
        let mut reader = Reader::new(Box::new(stream));
        let Ok(head) = reader.head().await? else {
            return Ok(());
        };
        return reader.stream.write_all(&response::redirect(&head)).await;
    }
    let stream = in_time(tls.accept(stream)).await?;
    let resumed = stream.get_ref().1.handshake_kind() == Some(rustls::HandshakeKind::Resumed);
    let connection = sim.journal.borrow_mut().new_connection(resumed);
    let mut reader = Reader::new(Box::new(stream));
    for served in 1..=REQUESTS_PER_CONNECTION {
        let mut response = match reader.request(sim.version).await? {
            Ok(incoming) => {
                let uploaded = incoming.upload.is_some();
                // Spawned, so that the request runs on if the connection goes.
                let answer =
                    crate::api::answer(Rc::clone(sim), node.to_owned(), connection, incoming);
                let Some(response) = tokio::task::spawn_local(answer).await? else {
                    return Ok(());
                };
                Response {
                    keep_alive: response.keep_alive && !uploaded,
                    ..response
                }
            }
            Err(response) => response,
        };
        response.keep_alive &= served < REQUESTS_PER_CONNECTION;
        reader.stream.write_all(&response.to_bytes()).await?;
        reader.stream.flush().await?;
        if !response.keep_alive {
            break;
        }
    }
    reader.close().await
}
