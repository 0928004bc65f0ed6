//! Assertions on a call's side effects, as other clients and replicas observe them.

use crate::{Client, Reply, Server};

impl Server {
    /// Runs `action`, and asserts that it fires exactly the keyspace `events` on `key`, invalidates
    /// a `WATCH` of it, and is replicated.
    #[track_caller]
    pub fn assert_change(&self, key: &str, events: &[&str], action: impl FnOnce()) {
        let observer = Observer::start(self, key);
        action();
        let effects = observer.finish();
        assert_eq!(effects.events, events, "events on {key}");
        assert!(effects.invalidated_watch && effects.replicated, "{effects:?}");
    }

    /// Runs `action`, and asserts that no data changes, nothing is replicated, and `key` gets no
    /// keyspace event or `WATCH` invalidation.
    #[track_caller]
    pub fn assert_no_change(&self, key: &str, action: impl FnOnce()) {
        let observer = Observer::start(self, key);
        action();
        assert_eq!(observer.finish(), Effects::default(), "effects on {key}");
    }

    /// Asserts that each `(line, substring)` in `calls` gets an error with `code` whose message
    /// contains the substring, and changes nothing.
    #[track_caller]
    pub fn assert_rejected(&self, key: &str, code: &str, calls: &[(impl AsRef<str>, &str)]) {
        let mut client = self.client();
        let mut mismatches = Vec::new();
        self.assert_no_change(key, || {
            for (line, substring) in calls {
                let reply = client.call(line);
                let contains_substring =
                    |text: &str| text.to_lowercase().contains(&substring.to_lowercase());
                if !(reply.is_error(code) && contains_substring(reply.error())) {
                    mismatches.push(format!("`{}` ({substring}): {reply:?}", line.as_ref()));
                }
            }
            assert!(mismatches.is_empty(), "expected {code}:\n{}", mismatches.join("\n"));
        });
    }
}

#[derive(Debug, Default, PartialEq)]
struct Effects {
    events: Vec<String>,
    invalidated_watch: bool,
    replicated: bool,
    changed_data: bool,
}

struct Observer<'a> {
    key: &'a str,
    subscriber: Client,
    watcher: Client,
    data: [Reply; 2],
    writes: i64,
}

impl<'a> Observer<'a> {
    fn start(server: &Server, key: &'a str) -> Self {
        let (mut subscriber, mut watcher) = (server.client(), server.client());
        watcher.assert_ok("CONFIG SET notify-keyspace-events KA");
        subscriber.call_args(&["SUBSCRIBE", &format!("__keyspace@0__:{key}")]);
        watcher.call_args(&["WATCH", key]);
        let data = Self::data(&mut watcher, key);
        let writes = watcher.get_info_int("rdb_changes_since_last_save");
        Self { key, subscriber, watcher, data, writes }
    }

    /// The digest covers only whether a key expires, so the expiry time is read too.
    fn data(client: &mut Client, key: &str) -> [Reply; 2] {
        [["DEBUG", "DIGEST"], ["PEXPIRETIME", key]].map(|args| client.call_args(&args))
    }

    fn finish(mut self) -> Effects {
        // The reply to PING follows every event that was published before it.
        self.subscriber.send("PING");
        let events = std::iter::from_fn(|| self.subscriber.read().texts().into_iter().nth(2));
        Effects {
            events: events.collect(),
            replicated: self.watcher.get_info_int("rdb_changes_since_last_save") != self.writes,
            changed_data: Self::data(&mut self.watcher, self.key) != self.data,
            invalidated_watch: self.watcher.multi(["PING"]).is_nil(),
        }
    }
}
