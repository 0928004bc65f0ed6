//! A key that a handler has open. Each change to it is replicated as it is made.

use smallvec::SmallVec;

use super::args::Arg;
use super::call::Call;
use super::error::{Error, Result};
use super::ownership;
use super::state::Notification;
use crate::codec::{self, Stored};
use crate::host::key::{KeyHandle, StreamId};
use crate::host::string::ReplicationArg;
use crate::host::value::Value;
use crate::invalid;
use crate::time::clock::WallTime;

pub struct Key<'a> {
    call: &'a Call<'a>,
    name: Arg<'a>,
    pub(super) handle: KeyHandle<'a>,
}

/// What a change does to the key's TTL.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Expiry {
    Keep,
    Never,
    At(WallTime),
}

impl<'a> Call<'a> {
    /// Returns an error if the key is already open.
    #[inline(always)]
    pub fn open_for_write(&self, name: Arg<'a>) -> Result<Key<'_>> {
        self.open(name, true)
    }

    #[inline(always)]
    pub fn open_for_read(&self, name: Arg<'a>) -> Result<Key<'_>> {
        self.open(name, false)
    }

    #[inline(always)]
    fn open(&self, name: Arg<'a>, is_writable: bool) -> Result<Key<'_>> {
        // A cluster has checked only the first key.
        if (2..self.slot_checked_from.get()).contains(&name.position) {
            ownership::check_same_slot(self, [self.get_argument(1), name.bytes])?;
        }
        match KeyHandle::open(self, self.argv[name.position], is_writable) {
            Some(handle) => Ok(Key { call: self, name, handle }),
            None => Err(name.to_error("is named twice: give each key once")),
        }
    }
}

impl<'a> Key<'a> {
    pub fn name(&self) -> &'a [u8] {
        self.name.bytes
    }

    /// Use it to modify only fields that are neither persisted nor replicated. Other changes go
    /// through `save`.
    #[inline(always)]
    pub fn value<T: Value>(&mut self) -> Result<Option<&mut T>> {
        Ok(self.handle.value()?)
    }

    #[inline]
    pub fn string(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.handle.string()?)
    }

    pub fn exists(&self) -> bool {
        self.handle.exists()
    }

    pub fn expires_at(&self) -> Option<WallTime> {
        self.handle.expiry_unix_ms().map(WallTime)
    }

    /// Applies `changes` to the value, which is created if it is missing, and replicates them.
    pub fn save<T: Value + Stored>(
        &mut self,
        changes: &[T::Change<'_>],
        expiry: Expiry,
    ) -> Result<()> {
        self.modify_value(|value: &mut T| {
            Ok(changes.iter().try_for_each(|change| value.apply(change))?)
        })?;
        let expiry = match expiry {
            Expiry::Keep => None,
            Expiry::Never => Some(-1),
            Expiry::At(at) => Some(at.0),
        };
        expiry.inspect(|at| self.handle.set_expiry(*at));
        self.call.replicate_with(|server| {
            let (payload, at) =
                (codec::encode(changes), ReplicationArg::Integer(expiry.unwrap_or(0)));
            let arguments =
                [self.name_argument(), ReplicationArg::Bytes(&payload), "PXAT".into(), at];
            let length = if expiry.is_some() { 4 } else { 2 };
            server.replicate(T::data_type().apply_command, &arguments[..length]);
        });
        Ok(())
    }

    /// Stores `value` in a missing key, and replicates all of it.
    pub fn save_value<T: Value>(&mut self, value: T) {
        self.call.replicate_with(|server| {
            value.write(&mut |payload| {
                let arguments = [self.name_argument(), ReplicationArg::Bytes(payload)];
                server.replicate(T::data_type().apply_command, &arguments);
            })
        });
        self.handle.set_value(value);
    }

    /// A missing value is stored only if `modify` succeeds.
    pub(super) fn modify_value<T: Value>(
        &mut self,
        modify: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        if let Some(value) = self.value()? {
            return modify(value);
        }
        let mut value = T::default();
        modify(&mut value).map(|()| self.handle.set_value(value))
    }

    /// Stores a plain string with a TTL in a key that is missing or a string.
    pub fn save_string(&mut self, value: &[u8], expires_at: WallTime) {
        self.handle.set_string(value);
        self.handle.set_expiry(expires_at.0);
        let arguments = [
            self.name_argument(),
            ReplicationArg::Bytes(value),
            "PXAT".into(),
            ReplicationArg::Integer(expires_at.0),
        ];
        self.call.replicate(c"SET", &arguments);
    }

    /// Gives an existing key a new TTL.
    pub fn save_expiry(&mut self, expires_at: WallTime) {
        self.handle.set_expiry(expires_at.0);
        self.call.replicate(
            c"PEXPIREAT",
            &[self.name_argument(), ReplicationArg::Integer(expires_at.0)],
        );
    }

    pub fn delete(&mut self) {
        self.handle.delete();
        self.call.replicate(c"DEL", &[self.name_argument()]);
    }

    /// Deletes the key, for a caller that replicates a command of its own.
    pub fn delete_without_replication(&mut self) {
        self.handle.delete();
    }

    pub fn check_stream_or_missing(&self) -> Result<()> {
        (!self.handle.exists() || self.handle.is_stream()).then_some(()).ok_or(Error::WrongType)
    }

    /// Appends every entry or none, and returns their IDs. Each is field, value, field, value. Follow it
    /// with [`Key::notify_stream_append`].
    pub fn append_to_stream<'w>(
        &mut self,
        entries: &[impl AsRef<[ReplicationArg<'w>]>],
    ) -> Result<SmallVec<StreamId, 4>> {
        let ids: SmallVec<_, 4> = entries
            .iter()
            .map_while(|entry| self.handle.append_to_stream(None, entry.as_ref()))
            .collect();
        if ids.len() < entries.len() {
            ids.into_iter().for_each(|id| self.handle.delete_from_stream(id));
            return Err(invalid!("the stream has used its last ID, and takes no more entries"));
        }
        ids.iter()
            .zip(entries)
            .for_each(|(id, entry)| self.replicate_stream_entry(*id, entry.as_ref()));
        Ok(ids)
    }

    /// Appends `entry` with its original `id`, unless the stream has already reached that ID.
    pub fn restore_stream_entry(&mut self, id: StreamId, entry: &[ReplicationArg]) {
        if self.handle.append_to_stream(Some(id), entry).is_some() {
            self.replicate_stream_entry(id, entry);
        }
    }

    #[inline]
    fn replicate_stream_entry(&self, [ms, sequence]: StreamId, entry: &[ReplicationArg]) {
        self.call.replicate_with(|server| {
            let id =
                [itoa::Buffer::new().format(ms), itoa::Buffer::new().format(sequence)].join("-");
            let start = [self.name_argument(), ReplicationArg::Bytes(id.as_bytes())];
            server.replicate(c"XADD", &[&start, entry].concat());
        });
    }

    pub fn notify_stream_append(self) {
        drop(self.handle);
        self.call.notify_keyspace_event(self.call.argv[self.name.position], c"xadd", true);
    }

    /// Closes the key, and calls [`Call::notify_key_change`].
    #[inline(always)]
    pub fn notify_key_change(self, notification: &Notification) {
        drop(self.handle);
        self.call.notify_key_change(self.name, notification);
    }

    /// For a change that has no notification of its own.
    pub fn mark_modified(&self) {
        self.call.mark_modified(self.call.argv[self.name.position]);
    }

    fn name_argument(&self) -> ReplicationArg<'a> {
        self.call.to_replication_arg(self.name)
    }
}
