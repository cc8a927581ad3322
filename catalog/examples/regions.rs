//! Knows which region a host is in, and tells other jobs in two ways. With `tidemill coordinator`
//! running, and until its stdin ends:
//!
//! ```sh
//! tidemill call regions find '"fra-7"'
//! tidemill run --place region=atlas "SELECT region(host) AS region, count(*) FROM 'logs/*' GROUP BY ALL"
//! ```

use std::error::Error;

use tidemill_catalog::{Coordinator, JobOptions, Method, Methods};
use tidemill_core::plan::{NodeError, Station};
use tidemill_core::value::{Column, Scalar};
use tidemill_core::{Batch, Registry, Value};

const FIND: Method<String, String, String> = Method::new("find");

fn find(host: &[u8]) -> Option<&'static str> {
    match host.first_chunk()? {
        b"fra" | b"ams" => Some("europe"),
        b"iad" | b"sfo" => Some("america"),
        _ => None,
    }
}

/// A query's function gets a column for each argument, and gives one.
fn region(input: Value) -> Result<Value, NodeError> {
    let Value::Batch(rows) = input else { return Err("the input is not a batch".into()) };
    let [hosts] = rows.columns() else { return Err("region takes one argument".into()) };
    let regions = hosts.iter().map(|host| match host {
        Scalar::Text(host) if let Some(region) = find(host) => Scalar::Text(region.as_bytes()),
        _ => Scalar::Null,
    });
    Ok(Batch::new(rows.rows(), [Column::from_iter(regions)])?.into())
}

fn main() -> Result<(), Box<dyn Error>> {
    let coordinator = Coordinator::connect(JobOptions::new("regions")?)?;
    let methods = Methods::new().with(FIND, |host| {
        find(host.as_bytes()).map(Into::into).ok_or(format!("{host} is nowhere"))
    });
    let _service = coordinator.announce_service("regions", methods)?;
    let mut registry = Registry::new();
    registry.insert("region", region);
    let _host = coordinator.announce_host(Station::new("atlas", registry))?;
    println!("serving");
    Ok(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)?)
}
