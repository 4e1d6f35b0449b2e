use std::io;
use std::net::SocketAddr;
use std::pin::Pin;

/// The answer that a [`Resolver`] is working on.
pub type Resolving<'a> = Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'a>>;

/// Turns a broker's host and port into socket addresses, in place of the system's resolver.
///
/// It is asked before every connection, for IP literals too, so it can also redirect advertised
/// addresses to a tunnel. It runs on the I/O task and must not block.
pub trait Resolver: Send + Sync + 'static {
    /// The addresses to try, in order. After a failure, the next connection starts one further on.
    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> Resolving<'a>;
}
