//! Logging in to Amazon MSK. Each login is signed anew, since the signature names the broker and
//! lasts only 15 minutes.

use std::time::SystemTime;

use kurier_auth::aws::{Keys, Signer, region_of};

use super::{SaslChannel, SaslMechanism, SaslReply, exchange, present_token};
use crate::types::{Error, ErrorKind};

pub(super) async fn run(
    keys: &Keys,
    mechanism: SaslMechanism,
    host: &str,
    channel: &mut impl SaslChannel,
) -> Result<SaslReply, Error> {
    let region = region_of(host).map_err(|why| Error::new(ErrorKind::Authentication, why))?;
    let signer = Signer {
        keys,
        region: &region,
        now: SystemTime::now(),
    };
    match mechanism {
        SaslMechanism::AwsMskIam => exchange(channel, signer.payload(host)).await,
        _ => present_token(&signer.token(), channel).await,
    }
}
