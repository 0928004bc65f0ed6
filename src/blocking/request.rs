//! A copy of a call's arguments, which can outlive its client.

use std::rc::Rc;

use serde_bytes::Bytes;
use smallvec::SmallVec;

use super::wait_queues::{KeyId, KeyRef};
use crate::codec;
use crate::host::Server;
use crate::host::string::OwnedString;
use crate::request::{Arrival, Call, Command, Error, Result, dispatch, ownership};
use crate::time::clock::Uptime;

type Arguments<'a> = SmallVec<&'a Bytes, 16>;

pub struct Request {
    pub command: &'static Command,
    /// Encoded in one allocation, which takes half the memory of a server string for each.
    arguments: Box<[u8]>,
    /// Its name is empty for a command that has no key.
    pub first_key: KeyId,
    pub arrival: Arrival,
}

impl Request {
    pub fn copy_from(command: &'static Command, call: &Call) -> Rc<Self> {
        let arguments = Arguments::from_iter(call.arguments_from(0).map(Bytes::new));
        Rc::new(Self {
            command,
            arguments: codec::encode_unversioned(&arguments).into(),
            first_key: match command.has_key() {
                true => get_key_at(call, 1).into(),
                false => KeyRef { db: call.db(), name: &[] }.into(),
            },
            arrival: Arrival { wall_time: call.now(), uptime: Uptime::now(call) },
        })
    }

    /// Rebuilds the call. `server` must be the context of an event, or of a command in the same
    /// database.
    pub fn with_call<R>(&self, server: &Server, run: impl FnOnce(&Call) -> R) -> R {
        let arguments: Arguments =
            postcard::from_bytes(&self.arguments).expect("copy_from encoded the arguments");
        let strings = arguments.iter().map(|argument| OwnedString::new(server, argument));
        let strings = SmallVec::<_, 16>::from_iter(strings);
        let (db, argv) = (self.first_key.db, OwnedString::as_shared_slice(&strings));
        assert!(server.select_db(db), "database {db} does not exist");
        run(&Call::new(server, self.command, argv, Some(self.arrival)))
    }

    /// Returns a redirection if the first key has moved, or this server is now a replica.
    pub fn check_key_owner(&self, server: &Server) -> Result<()> {
        if !self.command.has_key() {
            return if server.is_replica() { Err(Error::ReadOnly) } else { Ok(()) };
        }
        dispatch::catch_panic_as_error(|| ownership::check_key_owner(server, &self.first_key.name))
    }
}

pub fn get_key_at<'a>(call: &Call<'a>, position: usize) -> KeyRef<'a> {
    KeyRef { db: call.db(), name: call.get_argument(position) }
}
