//! TLS in front of the counting broker.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use kurier_mock::MockCluster;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};

const BUFFER: usize = 256 << 10;

/// Gives each broker a TLS port, and writes the CA to trust. They serve until the runtime is dropped.
pub fn protect(cluster: &MockCluster, brokers: i32, ca_file: &Path) -> Result<(Runtime, String)> {
    let mut ca = rcgen::CertificateParams::default();
    ca.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    ca.distinguished_name
        .push(rcgen::DnType::CommonName, "benchmark CA");
    let ca = rcgen::CertifiedIssuer::self_signed(ca, rcgen::KeyPair::generate()?)?;
    std::fs::write(ca_file, ca.pem())?;
    let key = rcgen::KeyPair::generate()?;
    let own = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &ca)?;
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![own.into()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?;
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let mut addresses = Vec::new();
    for broker in 1..=brokers {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        cluster.advertise(broker, "127.0.0.1", listener.local_addr()?.port())?;
        addresses.push(listener.local_addr()?.to_string());
        runtime.spawn(accept(listener, acceptor.clone(), cluster.port(broker)?));
    }
    Ok((runtime, addresses.join(",")))
}

async fn accept(listener: std::net::TcpListener, acceptor: TlsAcceptor, port: u16) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (outer, acceptor) = (listener.accept().await?.0, acceptor.clone());
        tokio::spawn(async move {
            let mut inner = TcpStream::connect(("127.0.0.1", port)).await?;
            inner.set_nodelay(true).and(outer.set_nodelay(true))?;
            let mut outer = acceptor.accept(outer).await?;
            tokio::io::copy_bidirectional_with_sizes(&mut outer, &mut inner, BUFFER, BUFFER).await
        });
    }
}
