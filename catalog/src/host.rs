//! Hosts of plans, by name.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::plan::{Station, TransportError};
use tidemill_core::{Cargo, Outcome, Plan, Transport, Watcher};
use tidemill_transport_tcp::{TcpTransport, host_service};

use crate::claim::Claim;
use crate::coordinator::{Offered, finish};
use crate::protocol::Terms;
use crate::{Blocking, Coordinator, Kind, PublicationError, SubscriptionError};

/// How long a dispatch looks for a host that has moved, or is on its way back.
const PATIENCE: Duration = Duration::from_secs(5);
const ATTEMPT: Duration = Duration::from_millis(100);

/// A host or a service. It is listed and served until it is dropped.
#[must_use = "it is withdrawn when it is dropped"]
pub struct Service {
    pub(crate) _offered: Offered,
    pub(crate) _coordinator: Coordinator,
}

/// The way to a host, wherever that is now. A plan names it by the same name.
pub struct HostTransport {
    claim: Claim,
    coordinator: Coordinator,
    current: Mutex<Option<(u64, Arc<TcpTransport>)>>,
}

impl Coordinator {
    /// Serves `station`'s nodes under its name.
    pub fn announce_host(&self, station: Station) -> Result<Service, PublicationError> {
        finish(self.announce_host_async(station))
    }

    /// The async form of [`announce_host`](Self::announce_host).
    pub async fn announce_host_async(&self, station: Station) -> Result<Service, PublicationError> {
        let name = (Kind::Host, station.name().to_string());
        let service = host_service(&self.0.options.config, station);
        let (offered, _) = self.offer(name, Terms::Host, None, service).await?;
        Ok(Service { _offered: offered, _coordinator: self.clone() })
    }

    /// A [`Transport`] to the host called `name`.
    pub fn bind_host(
        &self,
        name: &str,
        blocking: impl Into<Blocking>,
    ) -> Result<HostTransport, SubscriptionError> {
        finish(self.bind_host_async(name, blocking))
    }

    /// The async form of [`bind_host`](Self::bind_host).
    pub async fn bind_host_async(
        &self,
        name: &str,
        blocking: impl Into<Blocking>,
    ) -> Result<HostTransport, SubscriptionError> {
        let (claim, _) = self.find(Kind::Host, name, blocking.into()).await?;
        Ok(HostTransport { claim, coordinator: self.clone(), current: Mutex::default() })
    }
}

impl HostTransport {
    fn transport(&self) -> Option<Arc<TcpTransport>> {
        let (offer, mut current) = (self.claim.offer()?, self.current.lock());
        current.take_if(|(route, _)| *route != offer.route);
        let (_, transport) = current.get_or_insert_with(|| {
            let mut config = self.coordinator.0.options.config.clone();
            config.connect_max = ATTEMPT;
            let client = tidemill_transport_tcp::Client::new(&offer.address, &config);
            (offer.route, TcpTransport::routed(client.into(), &offer.route.to_le_bytes()).into())
        });
        Some(transport.clone())
    }
}

impl Transport for HostTransport {
    fn dispatch(
        &self,
        plan: &Plan,
        cargo: Cargo,
        watcher: Option<Arc<dyn Watcher>>,
    ) -> Result<Outcome, TransportError> {
        let started = Instant::now();
        loop {
            let transport = self
                .transport()
                .ok_or(TransportError::Unreachable("it has no address".to_owned()))?;
            match transport.dispatch(plan, cargo.clone(), watcher.clone()) {
                Err(TransportError::Unreachable(_)) if started.elapsed() < PATIENCE => {
                    std::thread::sleep(ATTEMPT / 10)
                }
                outcome => return outcome,
            }
        }
    }
}
