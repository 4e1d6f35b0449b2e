//! One HTTP request at a time, each on a connection of its own.
//!
//! This uses hyper because it logs nothing. Other clients write whole requests to the trace log, and
//! these requests hold secrets.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION, USER_AGENT};
use hyper::{Request, Response, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;

/// A token is a few kilobytes.
const MAX_BODY: usize = 1 << 20;
/// Away from a cloud, its metadata address never answers. This leaves the caller time to say so.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

type Failure = Box<dyn std::error::Error + Send + Sync>;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Sends HTTP requests. It follows no redirect, which could take a secret to another host.
#[derive(Clone, Debug)]
pub struct Http {
    /// The error is kept until HTTPS is needed, since a machine with no CAs can still use HTTP.
    tls: Result<Arc<rustls::ClientConfig>, String>,
}

impl Http {
    /// `tls` is the config for HTTPS, or why there is none.
    pub fn new(tls: Result<Arc<rustls::ClientConfig>, String>) -> Self {
        Self { tls }
    }

    pub(crate) fn tls(&self) -> Result<Arc<rustls::ClientConfig>, String> {
        self.tls.clone()
    }

    /// An error names the host, and no other part of the request.
    pub(crate) async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let address = address_of(request.uri());
        let outcome = self.exchange(request).await;
        outcome.map_err(|error| format!("{address}: {error}"))
    }

    async fn exchange(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
        // Dropping the set closes the connections.
        let mut connections = JoinSet::new();
        let url = request.uri().clone();
        let stream = self.open(&url, &mut connections).await?;

        let authority = url.authority().map_or("", |authority| authority.as_str());
        let host = authority.rsplit('@').next().unwrap_or_default();
        let headers = request.headers_mut();
        headers.insert(HOST, host.parse()?);
        headers.insert(USER_AGENT, HeaderValue::from_static("kurier"));
        let query = url.query().map(|query| format!("?{query}"));
        *request.uri_mut() = format!("{}{}", url.path(), query.unwrap_or_default()).parse()?;

        let (head, body) = ask(stream, request, &mut connections).await?.into_parts();
        let body = Limited::new(body, MAX_BODY).collect().await?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    /// Only HTTPS goes through a proxy. Plain HTTP is for services on this machine or its link, which
    /// a proxy could not reach, and would read.
    async fn open(
        &self,
        url: &Uri,
        connections: &mut JoinSet<()>,
    ) -> Result<Box<dyn Stream>, Failure> {
        if url.scheme_str() != Some("https") {
            return Ok(Box::new(connect(url).await?));
        }
        let connector = TlsConnector::from(self.tls()?);
        let stream = match Matcher::from_env().intercept(url) {
            Some(proxy) => {
                let tunnel = tunnel(&proxy, url, connections).await;
                tunnel.map_err(|why| format!("the proxy {}: {why}", address_of(proxy.uri())))?
            }
            None => Box::new(connect(url).await?),
        };
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned())?;
        let stream = connector.connect(name, stream).await.map_err(|error| {
            format!("TLS failed: {error}; if it has a private CA, set https.ca.location")
        })?;
        Ok(Box::new(stream))
    }
}

/// The host and the port of a URL.
pub(crate) fn address_of(url: &Uri) -> String {
    let is_https = url.scheme_str() == Some("https");
    let port = url.port_u16().unwrap_or(if is_https { 443 } else { 80 });
    format!("{}:{port}", url.host().unwrap_or_default())
}

async fn connect(url: &Uri) -> Result<TcpStream, Failure> {
    let connecting = TcpStream::connect(address_of(url));
    match tokio::time::timeout(CONNECT_TIMEOUT, connecting).await {
        Ok(Ok(stream)) => Ok(stream),
        Ok(Err(error)) => Err(format!("cannot connect: {error}").into()),
        Err(_) => Err(format!("cannot connect: no answer in {CONNECT_TIMEOUT:?}").into()),
    }
}

async fn tunnel(
    proxy: &Intercept,
    url: &Uri,
    connections: &mut JoinSet<()>,
) -> Result<Box<dyn Stream>, Failure> {
    if proxy.uri().scheme_str() != Some("http") {
        return Err("only an http:// proxy can be used".into());
    }
    let target = address_of(url);
    let mut request = Request::connect(&target).header(HOST, &target);
    if let Some(login) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, login);
    }
    let stream = Box::new(connect(proxy.uri()).await?);
    let response = ask(stream, request.body(Bytes::new())?, connections).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
}

async fn ask(
    stream: Box<dyn Stream>,
    request: Request<Bytes>,
    connections: &mut JoinSet<()>,
) -> Result<Response<Incoming>, Failure> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    connections.spawn(async {
        // The request's own future gives the same error.
        let _ = connection.with_upgrades().await;
    });
    Ok(sender.send_request(request.map(Full::new)).await?)
}
