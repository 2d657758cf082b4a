//! The manual's `sh` blocks run as they are written, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Scratch, all_files};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = all_files(&root.join("docs")).into_iter().filter(|name| name.ends_with(".md"));
    let paths = docs.map(|name| root.join("docs").join(name)).chain([root.join("README.md")]);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn every_command_in_the_manual_succeeds() {
    let binaries = Path::new(env!("CARGO_BIN_EXE_partwise")).parent().unwrap();
    let search_path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let mut blocks = 0;
    for (path, text) in pages() {
        // A page's blocks may build on each other, but not on another page's.
        let scratch = Scratch::new();
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
        std::os::unix::fs::symlink(examples, scratch.path("examples")).unwrap();
        for block in text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let mut shell = Command::new("bash");
            shell.args(["-e", "-c", block]).current_dir(scratch.path("")).env("PATH", &search_path);
            let output = shell.output().unwrap();
            let errors = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{}:\n{block}\n{errors}", path.display());
            blocks += 1;
        }
    }
    assert!(blocks >= 10, "only {blocks} blocks were found");
}

#[test]
fn every_link_in_the_manual_leads_to_a_file() {
    for (path, text) in pages() {
        for target in text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap()) {
            let exists = target.contains("://") || path.parent().unwrap().join(target).exists();
            assert!(exists, "{} links to {target}", path.display());
        }
    }
}
