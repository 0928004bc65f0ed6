//! Each package, installed outside the checkout, runs the examples of its README.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use harness::{Server, set_poll_timeout};
use tempfile::tempdir;

use crate::program::{PYTHON, Program, ROOT};

#[track_caller]
fn run_in(directory: &Path, program: &str, args: &[&str]) -> Vec<String> {
    set_poll_timeout(Duration::from_secs(600));
    Program::start(Command::new(program).current_dir(directory).args(args)).wait_for_exit()
}

/// Runs each code block of `language` as `file` on a new server, and returns all output lines.
fn run_readme_examples(
    package: &str,
    language: &str,
    interpreter: &str,
    file: &Path,
) -> Vec<String> {
    let server = Server::start();
    let readme = fs::read_to_string(format!("{ROOT}/clients/{package}/README.md")).unwrap();
    let blocks =
        readme.split("```").filter_map(|block| block.strip_prefix(&format!("{language}\n")));
    let run_block = |code: &str| {
        fs::write(file, code.replace("6379", &server.port().to_string())).unwrap();
        run_in(file.parent().unwrap(), interpreter, &[file.to_str().unwrap()])
    };
    blocks.flat_map(run_block).collect()
}

fn check_python_installation(requirement: &str) {
    let directory = tempdir().unwrap();
    let (path, tools_python) = (directory.path(), format!("{ROOT}/{PYTHON}"));
    let python = format!("{}/venv/bin/python", path.display());
    run_in(path, &tools_python, &["-m", "venv", "--without-pip", "venv"]);
    run_in(
        path,
        &tools_python,
        &["-m", "pip", "--python", &python, "install", "--no-compile", requirement],
    );
    let output = run_readme_examples("python", "python", &python, &path.join("example.py"));
    assert_eq!(output, ["INV-000001 True", "LIMIT"]);
    let has_types =
        "import importlib.resources as r; print(r.is_resource('serialock', 'py.typed'))";
    assert_eq!(run_in(path, &python, &["-c", has_types]), ["True"]);
}

/// The path of the only file in `directory`.
fn find_only_file(directory: &Path) -> String {
    let entry = fs::read_dir(directory).unwrap().next().unwrap().unwrap();
    entry.path().to_str().unwrap().into()
}

#[test]
fn python_package_installs_from_a_wheel() {
    let (wheels, source) = (tempdir().unwrap(), format!("{ROOT}/clients/python"));
    run_in(
        wheels.path(),
        &format!("{ROOT}/{PYTHON}"),
        &["-m", "pip", "wheel", "--no-deps", &source],
    );
    check_python_installation(&find_only_file(wheels.path()));
}

/// The repository is a new one, so that the test sees uncommitted changes and needs no history.
#[test]
fn python_package_installs_from_a_git_url() {
    let repository = tempdir().unwrap();
    let git_directory = repository.path().to_str().unwrap();
    run_in(repository.path(), "git", &["init", "--bare"]);
    let identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"];
    for args in [["add", "clients/python"].as_slice(), &["commit", "--no-gpg-sign", "-m", "Add"]] {
        let location = ["--git-dir", git_directory, "--work-tree", ROOT];
        run_in(Path::new(ROOT), "git", &[&location, &identity, args].concat());
    }
    check_python_installation(&format!(
        "serialock @ git+file://{git_directory}#subdirectory=clients/python"
    ));
}

#[test]
fn node_package_installs_from_a_tarball() {
    let [tarballs, application] = [(); 2].map(|()| tempdir().unwrap());
    let (source, path) = (format!("{ROOT}/clients/node"), application.path());
    // Without `prepack`, which would rewrite the files that other tests are loading.
    run_in(tarballs.path(), "npm", &["pack", "--ignore-scripts", &source]);
    fs::write(path.join("package.json"), r#"{ "type": "module" }"#).unwrap();
    let tarball = find_only_file(tarballs.path());
    run_in(path, "npm", &["install", "--no-audit", "--prefer-offline", "redis", &tarball]);
    let output = run_readme_examples("node", "js", "node", &path.join("example.ts"));
    assert_eq!(output, ["INV-000001 true"]);
    // The example is also valid TypeScript, with the shipped types and without ioredis.
    let type_roots = format!("{ROOT}/node_modules/@types");
    let options = ["--noEmit", "--module", "nodenext", "--target", "esnext", "--types", "node"];
    let args = [&options[..], &["--typeRoots", &type_roots, "--strict", "example.ts"]].concat();
    run_in(path, &format!("{ROOT}/node_modules/.bin/tsc"), &args);
}
