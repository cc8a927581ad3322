//! The process that serves the placed function.

use anyhow::Result;
use tidemill_catalog::{Coordinator, JobOptions};
use tidemill_core::plan::{NodeError, Station};
use tidemill_core::value::{Column, Scalar};
use tidemill_core::{Batch, Registry, Value};

/// A host's rack is the last digit of its name.
fn rack(input: Value) -> Result<Value, NodeError> {
    let Value::Batch(rows) = input else { return Err("the input is not a batch".into()) };
    let racks = rows.columns().iter().flat_map(|hosts| hosts.iter()).map(|host| match host {
        Scalar::Text(name) => Scalar::Text(&name[name.len() - 1..]),
        _ => Scalar::Null,
    });
    Ok(Batch::new(rows.rows(), [Column::from_iter(racks)])?.into())
}

/// Ends with its stdin.
pub(crate) fn serve(listen: String, advertise: String) -> Result<()> {
    let (mut job, mut registry) = (JobOptions::new("racks")?, Registry::new());
    (job.listen, job.advertise, job.identity) =
        (Some(listen), Some(advertise), Some("racks".to_owned()));
    registry.insert("rack", rack);
    let _host = Coordinator::connect(job)?.announce_host(Station::new("racks", registry))?;
    Ok(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).map(drop)?)
}
