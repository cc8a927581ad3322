//! The cookbook's commands print what it says.

use crate::sandbox::Sandbox;

#[test]
fn every_recipe_prints_what_stands_under_it() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cookbook.md");
    let (page, sandbox) = (std::fs::read_to_string(page).unwrap(), Sandbox::new());
    let scripts = Vec::from_iter(page.split("```").filter_map(|part| part.strip_prefix("sh\n")));
    assert_eq!(scripts.len(), 11);
    for script in scripts {
        let shown = script.split_inclusive('\n').filter_map(|line| line.strip_prefix("# "));
        let on_path = format!("set -e; PATH=$(dirname \"$1\"):$PATH\n{script}");
        assert_eq!(sandbox.shell(&on_path, "", "").ok(), String::from_iter(shown), "{script}");
    }
}
