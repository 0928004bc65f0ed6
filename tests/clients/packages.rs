//! The test suites of the Python and Node packages, on each deployment.

use std::time::Duration;

use harness::{Server, set_poll_timeout};

use crate::deployment::{Deployment, TlsDeployments};
use crate::program::{App, Library, Program};

fn run_suites(redis: &Deployment, protocol: u8) {
    set_poll_timeout(Duration::from_secs(600));
    let suites = Library::ALL.map(|library| {
        let args: &[&str] = if library.is_python() {
            &["-m", "pytest", "tests/clients/python"]
        } else {
            &["tests/clients/node/package.test.js"]
        };
        Program::start(redis.app(library, protocol).build_command().args(args))
    });
    for suite in suites {
        suite.wait_for_exit();
    }
}

#[test]
fn suites_pass_on_one_server() {
    run_suites(&Deployment::plain(), 2);
}

#[test]
fn suites_pass_on_sentinel() {
    run_suites(&Deployment::sentinel(), 3);
}

#[test]
fn suites_pass_on_cluster() {
    run_suites(&Deployment::cluster(), 3);
}

#[test]
fn connections_have_the_tls_settings_of_the_client() {
    set_poll_timeout(Duration::from_secs(120));
    let secured = TlsDeployments::start(&Server::builder());
    let files = ["ca-cert", "cert", "key"].map(|kind| secured.certificates.file(kind));
    let files = files.each_ref().map(|file| file.to_str().unwrap());
    for library in Library::ALL {
        for (mode, port) in ["plain", "sentinel", "cluster"].into_iter().zip(&secured.ports) {
            let app = App { mode, ..library.on(port.number()) };
            let program = app.start_script(&app.locate_script("tests/clients", "tls"), &files);
            assert_eq!(program.wait_for_exit(), ["held"], "{library:?} on {mode}");
        }
    }
}
