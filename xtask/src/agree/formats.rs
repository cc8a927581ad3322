//! The public test files of csv-spectrum and JSONTestSuite.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use crate::compare::same_value;
use crate::project;

pub(super) fn run(folder: &Path) -> Result<()> {
    let (binary, scratch) = (project::binary()?, tempfile::tempdir()?);
    let select = |columns: &str, name: &str, bytes: &[u8]| {
        fs::write(scratch.path().join(name), bytes)?;
        let query = format!("SELECT {columns} FROM '{name}'");
        let mut command = Command::new(&binary);
        let lines = project::output(command.current_dir(&scratch).args(["run", &query]))?;
        lines.lines().map(|line| Ok(line.parse()?)).collect::<Result<Vec<Value>>>()
    };

    let mut files = 0;
    for entry in fs::read_dir(folder.join("csv-spectrum/csvs"))? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        let expected =
            fs::read(folder.join("csv-spectrum/json").join(name).with_extension("json"))?;
        let expected: Vec<Map<String, Value>> = serde_json::from_slice(&expected)?;
        let names = expected.first().context("no rows")?.keys();
        let columns = names.map(|name| format!(r#"coalesce("{name}", '') AS "{name}""#));
        let found = select(&Vec::from_iter(columns).join(", "), "case.csv", &fs::read(&path)?)?;
        ensure!(json!(found) == json!(expected), "{} reads as {found:?}", path.display());
        files += 1;
    }
    for entry in fs::read_dir(folder.join("json-accept"))? {
        let path = entry?.path();
        let case = fs::read(&path)?;
        let wrapped = [br#"[{"ts":0,"v":"#, &case[..], b"}]"].concat();
        let (found, expected) =
            (select("v", "case.json", &wrapped)?, serde_json::from_slice(&case)?);
        ensure!(
            matches!(&found[..], [row] if same_value(&row["v"], &expected, 0.0)),
            "{} reads as {found:?}",
            path.display()
        );
        files += 1;
    }
    println!("{files} format files read as their suites say");
    Ok(())
}
