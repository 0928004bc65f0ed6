//! Java, Python and Node processes on the same keys, through `kill -9` and a Sentinel failover.
//!
//! Each process appends lines of `language event value` to one log:
//!
//! - `serial` and `bought`, with a serial and an order that it was granted.
//! - `enter` and `exit`, with the fence, around its work under the lock.
//! - `held` after `exit`, if its library still reports the lock as held.
//! - `pause`, if the file `pause-<language>` exists. It keeps the lock until that is removed.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Reply, Sentinel, Server, set_poll_timeout, wait_for_value, wait_until};
use tempfile::tempdir;

use crate::jvm::JVM_TIMEOUT;
use crate::program::{App, Library, Program, ROOT};

const LANGUAGES: [&str; 3] = ["java", "python", "node"];
const JAVA_BUILD: &str = ".tools/spring-tests/4.2.1";

/// A language, an event and its value.
type Event = [String; 3];

struct Workers<'a> {
    directory: &'a Path,
    sentinel_port: u16,
    /// The Java application's other Redis, which has no module.
    hosted_port: u16,
    programs: Vec<Program>,
}

impl Workers<'_> {
    fn start_worker(&self, language: &str) -> Program {
        let directory = self.directory.to_str().unwrap();
        let library = match language {
            "java" => return self.start_java_worker(directory),
            "python" => Library::RedisPyAsyncio,
            _ => Library::Ioredis,
        };
        let app = App { mode: "sentinel", ..library.on(self.sentinel_port) };
        app.start_script(&app.locate_script("tests/clients", "worker"), &[directory])
    }

    fn start_java_worker(&self, directory: &str) -> Program {
        let mut command = Command::new("java");
        command.current_dir(ROOT).args([
            "-Xmx256m",
            "-XX:TieredStopAtLevel=1",
            &format!("--class-path={JAVA_BUILD}/classes:{JAVA_BUILD}/dependency/*"),
            "polyglot.Worker",
            directory,
            &format!(
                "--SERIALOCK_URL=redis-sentinel://127.0.0.1:{}#{}",
                self.sentinel_port,
                Sentinel::SERVICE
            ),
            &format!("--spring.data.redis.port={}", self.hosted_port),
            "--spring.data.redis.host=127.0.0.1",
            "--serialock.timeout=2m",
        ]);
        Program::start(&mut command)
    }

    /// Panics if a worker has exited.
    fn read_events(&mut self) -> Vec<Event> {
        self.programs.iter_mut().for_each(Program::assert_running);
        let log = fs::read_to_string(self.directory.join("log")).unwrap();
        let lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        lines
            .map(|line| Vec::from_iter(line.split(' ').map(String::from)).try_into().unwrap())
            .collect()
    }

    /// Waits until each of `languages` has logged each of `names` after the event at `start`.
    fn wait_for_events(&mut self, start: usize, languages: &[&str], names: &[&str]) {
        wait_until(&format!("{languages:?} log {names:?}"), || {
            let events = self.read_events();
            let logged: HashSet<_> = events[start..].iter().map(|[a, b, _]| (&**a, &**b)).collect();
            languages
                .iter()
                .all(|language| names.iter().all(|name| logged.contains(&(language, name))))
        });
    }

    fn wait_for_progress(&mut self) {
        let start = self.read_events().len();
        self.wait_for_events(start, &LANGUAGES, &["serial", "bought", "held"]);
    }

    /// Runs `fault` while the worker of `language` holds the lock.
    fn pause_during<T>(&mut self, language: &str, fault: impl FnOnce(&mut Self) -> T) -> T {
        let (start, file) =
            (self.read_events().len(), self.directory.join(format!("pause-{language}")));
        fs::write(&file, "").unwrap();
        self.wait_for_events(start, &[language], &["pause"]);
        let result = fault(self);
        fs::remove_file(file).unwrap();
        result
    }
}

fn get_values<'a>(events: &'a [Event], name: &str) -> Vec<&'a str> {
    events.iter().filter(|event| event[1] == name).map(|event| &*event[2]).collect()
}

/// While a holder's library reports its lock as held, no later grant may have been entered.
fn assert_one_holder_at_a_time(events: &[Event]) {
    let held_fences: HashSet<_> = get_values(events, "held").into_iter().collect();
    let mut highest_fence = 0;
    for [language, name, value] in events {
        if name == "enter" {
            highest_fence = highest_fence.max(value.parse::<u64>().unwrap());
        } else if name == "exit" && held_fences.contains(&**value) {
            assert_eq!(*value, highest_fence.to_string(), "a second holder beside {language}");
        }
    }
}

#[test]
fn three_languages_get_no_repeat_no_second_holder_and_no_oversell() {
    let mut replica_set = Sentinel::start(Server::builder(), 1);
    let (directory, hosted) = (tempdir().unwrap(), Server::builder().without_module().start());
    set_poll_timeout(JVM_TIMEOUT);
    fs::write(directory.path().join("log"), "").unwrap();
    replica_set.nodes[0].client().assert_ok("STOCK.SET sale 1000000");
    let mut workers = Workers {
        directory: directory.path(),
        sentinel_port: replica_set.server.port(),
        hosted_port: hosted.port(),
        programs: Vec::new(),
    };
    workers.programs = LANGUAGES.map(|language| workers.start_worker(language)).into();
    workers.wait_for_progress();

    for (index, language) in LANGUAGES.into_iter().enumerate() {
        workers.pause_during(language, |workers| drop(workers.programs.remove(index)));
        workers.programs.insert(index, workers.start_worker(language));
        workers.wait_for_progress();
    }
    let mut primary = workers.pause_during("python", |workers| {
        replica_set.nodes[0].kill();
        let mut primary = replica_set.nodes[replica_set.fail_over()].client();
        wait_until("the others wait on the new primary", || {
            workers.read_events();
            let lock = primary.call("LOCK.INFO door");
            matches!(lock, Reply::Array(_)) && lock.field("waiters") == 2
        });
        primary
    });
    workers.wait_for_progress();

    let total = wait_for_value("the total is lowered", || {
        let sold = primary.call("STOCK.INFO sale").field("sold").int();
        (primary.call(format!("STOCK.SET sale {}", sold + 30)) == "OK").then_some(sold + 30)
    });
    wait_until("the sale is sold out", || primary.call("STOCK.INFO sale").field("available") == 0);
    // Two serials enclose an order, which must be refused.
    for _ in 0..2 {
        let start = workers.read_events().len();
        workers.wait_for_events(start, &LANGUAGES, &["serial"]);
    }

    let events = workers.read_events();
    for name in ["serial", "enter", "bought"] {
        let values = get_values(&events, name);
        assert_eq!(values.iter().collect::<HashSet<_>>().len(), values.len(), "a repeated {name}");
    }
    assert_one_holder_at_a_time(&events);
    let orders = get_values(&events, "bought");
    assert!(orders.len() as i64 <= total, "{} orders of {total}", orders.len());
    for order in orders {
        assert_eq!(primary.call(format!("STOCK.GET sale {order}")).field("state"), "sold");
    }
    assert_eq!(hosted.client().call("GET application-data"), "1");
}
