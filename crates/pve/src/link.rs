//! Connections to one server: TCP, a proxy's tunnel, TLS, and keeping them open.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, poll_fn};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tower_service::Service;

use crate::Endpoint;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// PVE closes an idle connection after 5 s. A write must not meet that close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;
pub(crate) type Pool = hyper_util::client::legacy::Client<Dialler, Body>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// It follows no redirect, and repeats no request of which anything was written.
pub(crate) fn pool(endpoint: &Endpoint, tls: ClientConfig) -> Pool {
    let proxies = (!endpoint.is_loopback()).then(|| Arc::new(Matcher::from_env()));
    hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .http1_title_case_headers(true)
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build(Dialler { tls: Arc::new(tls), proxies })
}

#[derive(Clone)]
pub(crate) struct Dialler {
    tls: Arc<ClientConfig>,
    proxies: Option<Arc<Matcher>>,
}

impl Dialler {
    async fn dial(self, server: Uri) -> Result<Link, Failure> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // Shared out among a name's addresses, so that one dead address does not use it all.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let direct = HttpsConnector::from((tcp, Arc::clone(&self.tls)));
        let Some(proxy) = self.proxies.and_then(|proxies| proxies.intercept(&server)) else {
            return open(direct, server).await;
        };
        let tunnel = Tunnel::new(proxy.uri().clone(), direct);
        let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
        open(HttpsConnector::from((tunnel, self.tls)), server).await
    }
}

async fn open<C>(mut connector: C, server: Uri) -> Result<Link, Failure>
where
    C: Service<Uri, Error = Failure>,
    C::Response: hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
{
    poll_fn(|context| connector.poll_ready(context)).await?;
    Ok(Link(Box::new(TokioIo::new(connector.call(server).await?))))
}

impl Service<Uri> for Dialler {
    type Response = TokioIo<Link>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Self::Response, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let link = tokio::time::timeout(CONNECT_TIMEOUT, self.clone().dial(server));
        Box::pin(async { link.await?.map(TokioIo::new) })
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// An open connection, whose replies pass through [`hide_relayed_close`].
pub(crate) struct Link(Box<dyn Stream>);

/// pveproxy passes on the `Connection: close` of its inner hop beside its own `Connection: Keep-Alive`, and keeps
/// the socket open (pve-http-server: AnyEvent.pm, `response`). hyper would obey the first, at the price of a TLS
/// handshake for nearly every request, so that header is renamed. A head that arrives in pieces is left alone,
/// which only costs the connection.
fn hide_relayed_close(arrived: &mut [u8]) {
    let find = |within: &[u8], text: &[u8]| within.windows(text.len()).position(|window| window == text);
    if !arrived.starts_with(b"HTTP/1.1 200 ") {
        return;
    }
    let Some(end) = find(arrived, b"\r\n\r\n") else { return };
    let head = &mut arrived[..end + 2];
    if find(head, b"\r\nConnection: Keep-Alive\r\n").is_some() {
        while let Some(line) = find(head, b"\r\nConnection: close\r\n") {
            head[line + 2] = b'X';
        }
    }
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(context, into))?;
        hide_relayed_close(&mut into.filled_mut()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(reply: &str) -> String {
        let mut bytes = reply.as_bytes().to_vec();
        hide_relayed_close(&mut bytes);
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn a_close_is_hidden_only_beside_a_keep_alive_in_the_same_head() {
        let both = "Connection: close\r\nConnection: Keep-Alive\r\n";
        assert!(!passed(&format!("HTTP/1.1 200 OK\r\n{both}\r\n{{}}")).contains("Connection: close"));
        for untouched in [
            "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n".to_owned(),
            format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n\r\n{both}"),
            format!("HTTP/1.1 200 OK\r\n{both}"),
            format!("the middle of a body\r\n{both}\r\n"),
        ] {
            assert_eq!(passed(&untouched), untouched);
        }
    }
}
