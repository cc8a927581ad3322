//! Functions that run on other jobs.

use std::sync::Arc;

use tidemill_catalog::{Coordinator, SubscriptionError};
use tidemill_core::Transport;

use crate::JobError;
use crate::job::Control;
use crate::query::Functions;

/// Places each function on the host that is announced under the name beside it. A host that is not
/// there yet is waited for, until the job is stopped.
pub fn placed<'a>(
    mut functions: Functions,
    places: impl IntoIterator<Item = (&'a str, &'a str)>,
    coordinator: &Coordinator,
    control: &Control,
) -> Result<Functions, JobError> {
    for (function, host) in places {
        let waiting = || format!("waiting for the host {host:?}");
        let bound: Result<_, SubscriptionError> =
            control.wait_for(coordinator.bind_host_async(host, true), waiting)?;
        functions = functions.on_host(function, host, Arc::new(bound?) as Arc<dyn Transport>);
    }
    Ok(functions)
}
