//! `tidemill coordinator` and `tidemill call`, and the way to the coordinator.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, bail};
use serde_json::value::RawValue;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tidemill_catalog::{CallError, ClusterKey, Config, Coordinator, CoordinatorServer, JobOptions};

use crate::args::{CallArgs, Cluster, Reach};
use crate::failure::Usage;
use crate::http;

/// From here on, what the links warn of goes to stderr.
fn config() -> anyhow::Result<Config> {
    let warnings =
        tracing_subscriber::fmt().with_max_level(tracing_subscriber::filter::LevelFilter::WARN);
    warnings
        .with_writer(io::stderr)
        .with_target(false)
        .without_time()
        .log_internal_errors(false)
        .init();
    Ok(Config::new(ClusterKey::load_default()?))
}

pub(crate) fn connect(
    job: &str,
    cluster: &Cluster,
    reach: &Reach,
    identity: Option<String>,
) -> anyhow::Result<Coordinator> {
    let mut options = JobOptions::with(job, &cluster.coordinator, config()?);
    (options.listen, options.advertise, options.identity) =
        (reach.listen.clone(), reach.advertise.clone(), identity);
    Ok(Coordinator::connect(options)?)
}

/// Prints its address, and serves until it is stopped.
pub(crate) fn coordinate(listen: &str, page: Option<&str>) -> anyhow::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let server = CoordinatorServer::bind(listen, &config()?)
        .with_context(|| format!("cannot listen at {listen}"))?;
    let server = Arc::new(server);
    page.iter().try_for_each(|address| http::serve(address, server.clone()))?;
    let _ = writeln!(io::stdout(), "{}", server.address());
    signals.forever().next();
    Ok(())
}

pub(crate) fn call(args: &CallArgs, cluster: &Cluster) -> anyhow::Result<()> {
    let request: Box<RawValue> =
        serde_json::from_str(&args.json).context(Usage("the request is not JSON".to_owned()))?;
    let client =
        connect("call", cluster, &Reach::default(), None)?.bind_service(&args.service, false)?;
    match client.call_json(&args.method, &request, args.timeout) {
        Ok(reply) => Ok(writeln!(io::stdout(), "{reply}")?),
        Err(CallError::Service(error)) => bail!("the service answered with an error: {error}"),
        Err(error @ (CallError::UnknownMethod(..) | CallError::WrongType(_))) => {
            bail!(Usage(error.to_string()))
        }
        Err(error) => Err(error.into()),
    }
}
