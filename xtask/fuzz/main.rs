//! libFuzzer's targets, built by `cargo xtask fuzz`. `TARGET` names one, and `CORPUS` is given its seeds.

#![no_main]

#[expect(dead_code)]
#[path = "../../transport-tcp/src/frames.rs"]
mod frames;
mod state;
mod text;
mod wire;

use std::path::Path;
use std::sync::LazyLock;

use tidemill_transport_tcp::LinkError;

type Seeds = Vec<Vec<u8>>;
type Target = (fn(&[u8]), fn() -> Seeds);

static TARGET: LazyLock<Target> = LazyLock::new(|| match &*std::env::var("TARGET").unwrap() {
    "frames" => (wire::frames, wire::frame_seeds),
    "values" => (wire::values, wire::value_seeds),
    "plans" => (wire::plans, wire::plan_seeds),
    "state" => (state::resume, state::seeds),
    "shapes" => (text::shapes, text::json_seeds),
    "csv" => (text::csv, text::csv_seeds),
    "times" => (text::times, text::time_seeds),
    "queries" => (text::queries, text::query_seeds),
    other => panic!("there is no target {other}"),
});

fn sow() {
    let corpus = std::env::var_os("CORPUS").unwrap();
    for (number, seed) in TARGET.1().into_iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |bytes: &[u8]| TARGET.0(bytes));
