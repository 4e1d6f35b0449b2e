//! A web server on loopback, which stands in for token endpoints and the clouds' services.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use kurier::rustls_0_23::{ServerConfig, ServerConnection, StreamOwned};

pub struct HttpRequest {
    /// The method, the target and the version.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl HttpRequest {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// Accepts connections on loopback until it is dropped, and serves each on a thread of its own.
pub struct Server {
    pub address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
}

impl Server {
    pub fn start(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            is_stopped: Arc::default(),
        };
        let is_stopped = server.is_stopped.clone();
        let serve = Arc::new(serve);
        std::thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !is_stopped.load(SeqCst))
            {
                let serve = serve.clone();
                std::thread::spawn(move || serve(stream));
            }
        });
        server
    }

    /// `answer` gives each request's status and body.
    pub fn http(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&HttpRequest) -> (u16, String) + Send + Sync + 'static,
    ) -> Self {
        Self::start(move |stream| match tls.clone() {
            Some(tls) => serve_http(
                StreamOwned::new(ServerConnection::new(tls).unwrap(), stream),
                &answer,
            ),
            None => serve_http(stream, &answer),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

pub fn read_http_request(stream: impl Read) -> io::Result<HttpRequest> {
    let mut reader = BufReader::new(stream);
    let mut lines = (&mut reader).lines();
    let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = lines
        .next()
        .transpose()?
        .unwrap_or_default()
        .split_once(": ")
    {
        headers.insert(name.to_ascii_lowercase(), value.to_owned());
    }
    let len = headers
        .get("content-length")
        .map_or(0, |len| len.parse().unwrap());
    let body = io::read_to_string(reader.take(len))?;
    Ok(HttpRequest {
        line,
        headers,
        body,
    })
}

fn serve_http(
    mut stream: impl Read + Write,
    answer: impl Fn(&HttpRequest) -> (u16, String),
) -> io::Result<()> {
    let (status, body) = answer(&read_http_request(&mut stream)?);
    let len = body.len();
    write!(
        stream,
        "HTTP/1.1 {status} \r\nContent-Type: application/json\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n{body}"
    )?;
    stream.flush()
}

/// Copies bytes both ways until either side has closed.
pub fn splice(a: &TcpStream, b: &TcpStream) {
    std::thread::scope(|scope| {
        for (mut from, mut to) in [(a, b), (b, a)] {
            scope.spawn(move || {
                let _ = io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Both);
            });
        }
    });
}
