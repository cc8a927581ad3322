//! What each format version has stored still opens, and its jobs go on to the right results.

use std::fs;
use std::path::Path;

use crate::sandbox::Sandbox;

#[test]
fn every_stored_state_resumes() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored");
    let versions =
        (1..).map(|version| stored.join(version.to_string())).take_while(|it| it.exists());
    let check = |version: std::path::PathBuf| {
        let sandbox = Sandbox::new();
        let _coordinator = sandbox.coordinator();
        let script = r#"PATH=$(dirname "$1"):$PATH; export TIDEMILL_KEY=key TIDEMILL_COORDINATOR=$(cat coordinator)
            tar --no-same-owner -xzf "$3/stored.tar.gz" && exec timeout 60 sh -e "$3/second.sh""#;
        let printed = sandbox.shell(script, version.to_str().unwrap(), "").ok();
        assert_eq!(printed, fs::read_to_string(version.join("expected.txt")).unwrap());
    };
    assert!(versions.map(check).count() > 0);
}
