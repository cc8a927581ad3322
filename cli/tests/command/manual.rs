//! The manual's commands print what it says. Those that need a server or never end are `console` blocks.

use std::fs;
use std::path::Path;

use crate::sandbox::Sandbox;

#[test]
fn every_command_prints_what_stands_under_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut ran = 0;
    for path in
        docs.chain([root.join("README.md")]).filter(|it| it.extension() == Some("md".as_ref()))
    {
        let (page, sandbox) = (fs::read_to_string(path).unwrap(), Sandbox::new());
        let scripts = page.split("```").filter_map(|part| part.strip_prefix("sh\n"));
        for script in scripts.filter(|script| !script.starts_with("cargo ")) {
            let shown = script.split_inclusive('\n').filter_map(|line| line.strip_prefix("# "));
            let on_path = format!("set -e; PATH=$(dirname \"$1\"):$PATH\n{script}");
            assert_eq!(sandbox.shell(&on_path, "", "").ok(), String::from_iter(shown), "{script}");
            ran += 1;
        }
    }
    assert!(ran >= 15, "only {ran} scripts were found");
}

#[test]
fn completions_know_the_options() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(sandbox.ask(&["completions", shell]).ok().contains("flush-after"), "{shell}");
    }
}
