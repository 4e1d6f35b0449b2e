//! A broker that demands a login, in front of the embedded cluster.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use kurier_mock::MockCluster;
use kurier_protocol::Api;
use kurier_protocol::ErrorCode;
use kurier_protocol::frame::{IncomingRequest, encode_response};
use kurier_protocol::messages::api_versions_response::ApiVersion;
use kurier_protocol::messages::*;
use kurier_tests::{Server, splice};

/// Takes the mechanism and the client's message, and gives the broker's reply or its refusal.
pub type Judge = fn(&str, &str) -> Result<&'static str, String>;

/// The cluster has one broker, which is then reached only through the gate.
pub fn start(cluster: &MockCluster, judge: Judge) -> Server {
    let broker = cluster.bootstrap();
    let mut versions = cluster.model().api_versions();
    for key in [SaslHandshakeRequest::KEY, SaslAuthenticateRequest::KEY] {
        versions
            .api_keys
            .push(ApiVersion::default().with_api_key(key).with_max_version(1));
    }
    let gate = Server::start(move |mut client| {
        answer(&mut client, |_: ApiVersionsRequest| versions.clone())?;
        let mut mechanism = String::new();
        answer(&mut client, |request: SaslHandshakeRequest| {
            mechanism = request.mechanism.to_string();
            SaslHandshakeResponse::default()
        })?;
        let mut is_admitted = false;
        answer(&mut client, |request: SaslAuthenticateRequest| {
            let verdict = judge(&mechanism, str::from_utf8(&request.auth_bytes).unwrap());
            is_admitted = verdict.is_ok();
            match verdict {
                Ok(reply) => SaslAuthenticateResponse::default().with_auth_bytes(reply.into()),
                Err(why) => SaslAuthenticateResponse::default()
                    .with_error_code(ErrorCode::SASL_AUTHENTICATION_FAILED.number())
                    .with_error_message(Some(why.into())),
            }
        })?;
        if is_admitted {
            splice(&client, &TcpStream::connect(&broker)?);
        }
        Ok(())
    });
    let id = cluster.leader("t", 0).unwrap().unwrap();
    cluster
        .advertise(id, "127.0.0.1", gate.address.port())
        .unwrap();
    gate
}

fn answer<A>(client: &mut TcpStream, respond: impl FnOnce(A) -> A::Response) -> io::Result<()>
where
    A: Api<Response: kurier_protocol::Encodable> + kurier_protocol::Decodable,
{
    let mut len = [0; 4];
    client.read_exact(&mut len)?;
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    client.read_exact(&mut frame)?;
    let request = IncomingRequest::parse(&Bytes::from(frame)).unwrap();
    assert_eq!(request.key, A::KEY);
    let response = respond(request.decode().unwrap());
    client.write_all(
        &encode_response::<A>(request.correlation_id, request.version, &response).unwrap(),
    )
}
