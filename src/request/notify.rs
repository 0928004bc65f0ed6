//! Parses the option `NOTIFY channel id`, and formats the replies of calls that have it.

use smallvec::SmallVec;

use super::args::{self, Arg};
use super::error::{Error, Quoted, Result};
use super::ownership;
use crate::host::Server;
use crate::host::command_spec::{CommandSpec, Param, ParamKind};
use crate::host::reply::{Reply, Text};
use crate::host::string::SharedString;
use crate::invalid;

/// These errors reject or redirect the call, so they are sent as RESP errors, which clients handle.
const RESP_ERROR_CODES: [&str; 7] =
    ["ERR", "CROSSSLOT", "TRYAGAIN", "MOVED", "ASK", "CLUSTERDOWN", "READONLY"];

pub struct NotifyOption<'a> {
    channel: SharedString<'a>,
    pub id: &'a [u8],
    /// The call without the option, which is all that its handler sees.
    pub argv: SmallVec<SharedString<'a>, 16>,
}

#[inline]
fn is_keyword(argument: &SharedString) -> bool {
    argument.bytes().eq_ignore_ascii_case(Param::NOTIFY.name.as_bytes())
}

/// A quick test that rules out nearly every call without the option.
#[inline]
pub fn may_be_present<H>(command: &CommandSpec<H>, argv: &[SharedString]) -> bool {
    // The channel and the id follow the keyword.
    let options = argv.get(1 + command.operands.len()..argv.len().saturating_sub(2));
    options.is_some_and(|options| options.iter().any(is_keyword)) && command.supports_notify()
}

/// Returns the error for an option that lacks its channel or id, and so fails [`may_be_present`].
/// A handler does not know the keyword, so its own error would not name the cause.
#[cold]
pub(super) fn find_incomplete_option<H>(
    command: &CommandSpec<H>,
    argv: &[SharedString],
) -> Option<Error> {
    let has_keyword = command.supports_notify() && argv.iter().rev().take(2).any(is_keyword);
    has_keyword.then(|| NotifyOption::find(command, argv).err())?
}

impl<'a> NotifyOption<'a> {
    pub fn find<H>(command: &CommandSpec<H>, argv: &[SharedString<'a>]) -> Result<Option<Self>> {
        let (mut position, mut found) = (1 + command.operands.len(), None);
        let (mut has_count, mut has_range) = (false, false);
        while let Some(argument) = argv.get(position) {
            if is_keyword(argument) {
                if found.replace(position).is_some() {
                    return Err(invalid!("NOTIFY is given twice"));
                }
                position += 3;
                continue;
            }
            // The handler reports an unknown option, and reads what follows `ALSO`.
            let option =
                command.options.iter().find(|option| option.matches_name(argument.bytes()));
            let positional =
                command.options.first().filter(|first| first.kind == ParamKind::Positional);
            let option = option.or(positional.filter(|_| position == 1 + command.operands.len()));
            let Some(option) = option.filter(|option| option.key_step().is_none()) else { break };
            has_count |= option.name == Param::COUNT.name;
            has_range |= option.name == Param::RANGE.name;
            position += 1 + usize::from(option.takes_value());
        }
        let Some(position) = found else { return Ok(None) };
        let (before, [_, channel, id, after @ ..]) = argv.split_at(position) else {
            return Err(invalid!("NOTIFY needs a channel and an id after it"));
        };
        if has_count && !has_range {
            return Err(invalid!("NOTIFY cannot go with COUNT, since an answer is one string"));
        }
        for name in [Arg::new("channel", channel.bytes()), Arg::new("id", id.bytes())] {
            name.parse_identifier()?;
            name.to_plain_bytes()?;
            args::check_not_key_keyword(command.options, name.bytes)?;
        }
        if id.bytes().is_empty() || id.bytes().contains(&b' ') {
            return Err(Arg::new("id", id.bytes())
                .to_error("must be one word, since a space ends it in the published answer"));
        }
        let argv = before.iter().chain(after).copied().collect();
        Ok(Some(Self { channel: *channel, id: id.bytes(), argv }))
    }

    pub fn channel(&self) -> &'a [u8] {
        self.channel.bytes()
    }

    /// Checks that the client may publish to the channel, and that this shard serves it.
    pub fn check_channel(&self, server: &Server) -> Result<()> {
        if !server.client_may_publish(self.channel) {
            return Err(Error::Raw(format!(
                "NOPERM this user has no permissions to publish on the {} channel, which NOTIFY needs",
                Quoted(self.channel())
            )));
        }
        if ownership::is_in_another_shard(server, self.channel()) {
            return Err(Arg::new("channel", self.channel()).to_error(
                "is in a slot of another node: give it the key's hash tag, and use SSUBSCRIBE",
            ));
        }
        Ok(())
    }
}

/// The reply to a call that completes without waiting.
pub fn build_immediate_reply(result: std::result::Result<&Reply, &Error>) -> Result<Reply> {
    if let Err(error) = result
        && error.to_string().split(' ').next().is_some_and(|code| RESP_ERROR_CODES.contains(&code))
    {
        return Err(error.clone());
    }
    let mut text = Text::new();
    write_result(result, &mut text);
    Ok(Reply::Text(text))
}

/// The message that is published when a waiting call completes.
pub fn build_message(id: &[u8], result: std::result::Result<&Reply, &Error>) -> Text {
    let mut text = Text::from(id);
    text.push(b' ');
    write_result(result, &mut text);
    text
}

fn write_result(result: std::result::Result<&Reply, &Error>, text: &mut Text) {
    let mut write = |type_prefix, rest: &[u8]| {
        text.push(type_prefix);
        text.extend(rest);
    };
    match result {
        Ok(Reply::Nil) => write(b'_', b""),
        Ok(Reply::Status(argument)) => write(b'+', argument.to_bytes()),
        Ok(Reply::Text(string)) => write(b'+', string),
        Ok(Reply::Shared(string)) => write(b'+', string),
        Ok(_) => write(b'-', b"ERR the call has run, but its reply is not one string"),
        Err(error) => write(b'-', error.to_string().as_bytes()),
    }
}
