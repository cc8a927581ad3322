//! A job's connection to the catalog. Topics, services, hosts and dataflows add their own methods to
//! it, in their own modules.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_core::Stream;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tidemill_core::wait::{block_on, deadline, sleep_until, timeout_at};
use tidemill_transport_tcp::{Client, Server, Service};

use crate::claim::{Claim, PATIENCE, RETRY_PAUSE, absence};
use crate::dataflow::Workers;
use crate::protocol::{Entry, Job, MAGIC, Name, Offer, Request, Terms, decode, encode};
use crate::router::{Route, Router};
use crate::{
    Blocking, Catalog, CoordinatorError, JobOptions, Kind, PublicationError, SubscriptionError,
};

const NAME_BYTES_MAX: usize = 256;

/// One job's way to the coordinator, and through it to other jobs. Clones are the same job, which is
/// listed until the last of them, and of what they made, is dropped.
#[derive(Clone)]
pub struct Coordinator(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) options: JobOptions,
    job: Job,
    /// It comes before the client, so that it is withdrawn while there is a link.
    _listing: Claim,
    client: Arc<Client>,
    router: Router,
    /// With the address that others are given.
    server: Mutex<Option<(Server, String)>>,
    peers: Mutex<HashMap<String, Weak<Client>>>,
    pub(crate) workers: Workers,
}

/// A name, and the route that it leads to.
pub(crate) struct Offered {
    claim: Option<Claim>,
    address: String,
    route: Route,
}

impl Offered {
    pub(crate) fn place(&self) -> (String, u64) {
        (self.address.clone(), self.route.number)
    }

    pub(crate) fn take_claim(&mut self) -> Option<Claim> {
        self.claim.take()
    }
}

pub(crate) fn is_valid(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
}

/// Blocks on a future that has its own limit in time.
pub(crate) fn finish<T>(future: impl Future<Output = T>) -> T {
    block_on(future, None).expect("there is no deadline to pass")
}

impl Coordinator {
    /// Registers a job. A coordinator that does not answer is tried for three seconds.
    pub fn connect(options: JobOptions) -> Result<Coordinator, CoordinatorError> {
        finish(Coordinator::connect_async(options))
    }

    /// The async form of [`connect`](Self::connect).
    pub async fn connect_async(options: JobOptions) -> Result<Coordinator, CoordinatorError> {
        let client = Arc::new(Client::new(&options.coordinator, &options.config));
        let job = Job { id: fastrand::u64(..), name: options.name.clone() };
        let listing = Claim::new(client.clone(), job.clone(), Entry::Job);
        listing.first().await?;
        let (router, server, peers, workers) = Default::default();
        let shared =
            Shared { options, job, _listing: listing, client, router, server, peers, workers };
        Ok(Coordinator(Arc::new(shared)))
    }

    /// The catalog as it is now.
    pub fn catalog(&self) -> Result<Catalog, CoordinatorError> {
        finish(self.catalog_async())
    }

    /// The async form of [`catalog`](Self::catalog).
    pub async fn catalog_async(&self) -> Result<Catalog, CoordinatorError> {
        self.ask(&Request::Watch { unless: None }).await
    }

    /// Blocks until the catalog has changed since `known`, through any absence of the coordinator.
    /// `None` if the time is up first.
    pub fn watch(&self, known: &Catalog, timeout: Duration) -> Option<Catalog> {
        block_on(self.changed(Some(known.version)), deadline(timeout))
    }

    /// The catalog now, and after each change. Changes in quick succession may come as one.
    pub fn watch_async(&self) -> impl Stream<Item = Catalog> + Send + use<> {
        futures_util::stream::unfold((self.clone(), None), async |(coordinator, version)| {
            let catalog = coordinator.changed(version).await;
            let version = Some(catalog.version);
            Some((catalog, (coordinator, version)))
        })
    }

    async fn changed(&self, unless: Option<u64>) -> Catalog {
        loop {
            match self.ask(&Request::Watch { unless }).await {
                Ok(catalog) => return catalog,
                Err(_) => sleep_until(Instant::now() + RETRY_PAUSE).await,
            }
        }
    }

    /// Frees one of this job's names. Whoever has already found it can go on using it.
    pub fn withdraw(&self, kind: Kind, name: &str) -> Result<(), PublicationError> {
        finish(self.withdraw_async(kind, name))
    }

    /// The async form of [`withdraw`](Self::withdraw).
    pub async fn withdraw_async(&self, kind: Kind, name: &str) -> Result<(), PublicationError> {
        let request = Request::Withdraw { job: self.0.job.id, name: (kind, name.to_owned()) };
        self.ask::<Result<(), Option<String>>>(&request).await?.map_err(|owner| match owner {
            Some(job) => PublicationError::Taken { kind, name: name.to_owned(), job },
            None => PublicationError::UnknownName(kind, name.to_owned()),
        })
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<T, CoordinatorError> {
        let client = &self.0.client;
        let reply = async {
            client.call_async(encode(MAGIC, request), Instant::now() + PATIENCE).await?.await
        };
        let reply = reply.await.map_err(|error| absence(client, error))?;
        decode(&reply).ok_or_else(|| CoordinatorError::Foreign(client.address().to_owned()))
    }

    /// Tries once, and does not wait for a coordinator that is away.
    pub(crate) async fn tell(&self, request: &Request) {
        timeout_at(self.0.client.ask(encode(MAGIC, request)), deadline(PATIENCE)).await;
    }

    pub(crate) fn job_id(&self) -> u64 {
        self.0.job.id
    }

    /// Serves `service` under `name`. Also gives the readers that were waiting for it.
    pub(crate) async fn offer(
        &self,
        name: Name,
        terms: Terms,
        identity: Option<String>,
        service: impl Service,
    ) -> Result<(Offered, Vec<String>), PublicationError> {
        self.offer_as(name, terms, identity.or(self.0.options.identity.clone()), service).await
    }

    /// As [`offer`](Self::offer), but the job's own identity does not stand in for a missing one.
    pub(crate) async fn offer_as(
        &self,
        name: Name,
        terms: Terms,
        identity: Option<String>,
        service: impl Service,
    ) -> Result<(Offered, Vec<String>), PublicationError> {
        is_valid(&name.1).ok_or(PublicationError::BadName)?;
        let (address, route) = (self.listen().await?, self.0.router.add(service));
        let offer = Offer {
            name: name.clone(),
            address: address.clone(),
            route: route.number,
            identity,
            terms,
        };
        let claim = self.claim(Entry::Offer(offer.into()));
        let waiting = claim.granted(&name).await?;
        Ok((Offered { claim: Some(claim), address, route }, waiting))
    }

    /// Lists this job as a user of `name`, and follows what has it.
    pub(crate) fn follow(&self, name: &Name, reader: &str) -> Result<Claim, SubscriptionError> {
        is_valid(&name.1).ok_or(SubscriptionError::BadName)?;
        Ok(self.claim(Entry::Use { name: name.clone(), reader: reader.to_owned() }))
    }

    /// As [`follow`](Self::follow), once something has the name.
    pub(crate) async fn find(
        &self,
        kind: Kind,
        name: &str,
        blocking: Blocking,
    ) -> Result<(Claim, Arc<Offer>), SubscriptionError> {
        let (name, Blocking(patience)) = ((kind, name.to_owned()), blocking);
        let claim = self.follow(&name, "")?;
        let found =
            timeout_at(claim.found(&name, patience.is_some()), patience.and_then(deadline)).await;
        let offer = found.ok_or(SubscriptionError::UnknownName(kind, name.1))??;
        Ok((claim, offer))
    }

    fn claim(&self, entry: Entry) -> Claim {
        Claim::new(self.0.client.clone(), self.0.job.clone(), entry)
    }

    /// All that this job uses at one address shares one link.
    pub(crate) fn peer(&self, address: &str) -> Arc<Client> {
        let mut peers = self.0.peers.lock();
        peers.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let client = Arc::new(Client::new(address, &self.0.options.config));
            peers.retain(|_, known| known.strong_count() > 0);
            peers.insert(address.to_owned(), Arc::downgrade(&client));
            client
        })
    }

    /// The address that others are given. The port is opened at the first offer.
    async fn listen(&self) -> Result<String, PublicationError> {
        let Shared { options, client, router, server, .. } = &*self.0;
        if let Some((_, address)) = &*server.lock() {
            return Ok(address.clone());
        }
        let ours = match client.local_address().await {
            Ok(ours) => ours,
            Err(_) => {
                self.catalog_async().await?;
                client.local_address().await.map_err(|error| absence(client, error))?
            }
        };
        let mut server = server.lock();
        if let Some((_, address)) = &*server {
            return Ok(address.clone());
        }
        let place = options.listen.clone().unwrap_or(SocketAddr::new(ours.ip(), 0).to_string());
        let bound = Server::bind(&place, &options.config, router.clone());
        let bound = bound.map_err(|error| PublicationError::Listen(format!("{place}: {error}")))?;
        let mut address = bound.address();
        if address.ip().is_unspecified() {
            address.set_ip(ours.ip());
        }
        Ok(server
            .insert((bound, options.advertise.clone().unwrap_or(address.to_string())))
            .1
            .clone())
    }
}
