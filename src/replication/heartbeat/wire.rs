//! The heartbeat's wire format: [`COMMAND`], the sender's secret, and a [`HeartbeatMessage`].

use serde::{Deserialize, Serialize};

use crate::codec::{self, DecodeError, Decoder, Versioned};
use crate::replication::ledger_sync::UploadPage;
use crate::replication::protocol::{HeartbeatRequest, HeartbeatResponse, RequestExtension};

pub const COMMAND: &str = "serialock._call";

#[derive(Serialize, Deserialize)]
pub struct HeartbeatMessage {
    /// The host that the replica announces on its link. If `None`, the connection's address is
    /// used.
    pub host: Option<String>,
    pub port: u16,
    pub request: HeartbeatRequest,
    pub page: Option<UploadPage>,
}
crate::first_version!(HeartbeatMessage);

impl Versioned<'_> for HeartbeatResponse {
    const VERSION: u8 = 2;

    fn get_version(&self) -> u8 {
        if matches!(self, Self::Primary { extension: Some(_), .. }) { 2 } else { 1 }
    }

    fn read(version: u8, input: &mut Decoder) -> Result<Self, DecodeError> {
        let mut response = input.read_item()?;
        match (version, &mut response) {
            (1, _) => {}
            (2, Self::Primary { extension, .. }) => *extension = input.read_item()?,
            _ => return Err(DecodeError::Corrupt),
        }
        Ok(response)
    }
}

/// Version 2 puts [`HeartbeatRequest::extension`] before the fields of version 1.
#[derive(Serialize, Deserialize)]
struct ExtendedMessage(RequestExtension, HeartbeatMessage);

impl Versioned<'_> for ExtendedMessage {
    const VERSION: u8 = 2;

    fn read(version: u8, input: &mut Decoder) -> Result<Self, DecodeError> {
        match version {
            1 => Ok(Self(RequestExtension::default(), input.read_item()?)),
            2 => input.read_item(),
            _ => Err(DecodeError::Corrupt),
        }
    }
}

impl HeartbeatMessage {
    /// A primary that runs 0.2.0 rejects version 2.
    pub fn encode(self, uses_first_version: bool) -> Vec<u8> {
        match uses_first_version {
            true => codec::encode(&[self]),
            false => codec::encode(&[ExtendedMessage(self.request.extension, self)]),
        }
    }

    pub fn decode(payload: &[u8]) -> Result<Self, DecodeError> {
        let ExtendedMessage(extension, mut message) = codec::decode_one(payload)?;
        message.request.extension = extension;
        Ok(message)
    }
}
