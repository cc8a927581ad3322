//! Slices of plans as calls: the request is the slice, notes are its facts, and the reply is its
//! outcome.

use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidemill_core::plan::{Station, TransportError};
use tidemill_core::{Cargo, Fact, Graph, Host, Outcome, Plan, Transport, Value, Watcher};

use crate::{Answer, Client, Config, LinkError, Responder, Server, Service};

#[derive(Serialize, Deserialize)]
struct Request {
    graph: Graph,
    cargo: Cargo,
    watched: bool,
}

type Reply = Result<Outcome, TransportError>;

/// The way to one host that [`serve`]s. Dispatches overlap on one connection.
pub struct TcpTransport {
    client: Arc<Client>,
    route: Vec<u8>,
    timeout: Duration,
}

impl TcpTransport {
    /// A transport to `address`, which is `host:port`. It connects at its first dispatch, and again
    /// after a loss. A dispatch may take ten minutes.
    pub fn new(address: impl ToString, config: &Config) -> TcpTransport {
        TcpTransport::routed(Arc::new(Client::new(address, config)), &[])
    }

    /// A transport to a server that has other duties too. Each request begins with `route`, which
    /// the server takes off before it calls its [`host_service`].
    pub fn routed(client: Arc<Client>, route: &[u8]) -> TcpTransport {
        TcpTransport { client, route: route.to_vec(), timeout: Duration::from_secs(600) }
    }

    /// Gives each dispatch this long, up to ten years. The host is then told to stop.
    pub fn timeout(self, timeout: Duration) -> TcpTransport {
        TcpTransport { timeout: timeout.min(Duration::from_hours(87_660)), ..self }
    }
}

impl Transport for TcpTransport {
    fn dispatch(&self, plan: &Plan, cargo: Cargo, watcher: Option<Arc<dyn Watcher>>) -> Reply {
        cargo.check_travels()?;
        let (deadline, cancel) = (Instant::now() + self.timeout, cargo.cancel.clone());
        let mut request = encode(
            &Request { graph: plan.graph(), cargo, watched: watcher.is_some() },
            "the slice's input",
        )?;
        request.splice(..0, self.route.iter().copied());
        let mut call =
            self.client.call(request, deadline, Some(&cancel)).map_err(|error| match error {
                LinkError::TooLarge(_) | LinkError::WrongKey | LinkError::Version(_) => {
                    TransportError::Refused(error.to_string())
                }
                error => failure(error, TransportError::Unreachable),
            })?;
        loop {
            let heard = match call
                .next(deadline, Some(&cancel))
                .map_err(|error| failure(error, TransportError::Interrupted))?
            {
                Answer::Reply(reply) => decode::<Reply>(&reply).map(Some),
                Answer::Note(note) => decode::<(Fact, Option<Host>)>(&note).map(|(fact, host)| {
                    watcher.iter().for_each(|watcher| watcher.hear(&fact, host.as_ref()));
                    None
                }),
            };
            match heard {
                Ok(Some(reply)) => return reply,
                Ok(None) => {}
                Err(why) => {
                    call.reject(why.clone());
                    return Err(TransportError::Interrupted(why));
                }
            }
        }
    }
}

fn failure(error: LinkError, otherwise: fn(String) -> TransportError) -> TransportError {
    match error {
        LinkError::Cancelled => TransportError::Cancelled,
        LinkError::TimedOut => TransportError::TimedOut,
        LinkError::TurnedAway => TransportError::Unreachable(error.to_string()),
        LinkError::Busy => TransportError::Refused(error.to_string()),
        error => otherwise(error.to_string()),
    }
}

/// Lets holders of the cluster key run `station`'s nodes, until the server is dropped.
pub fn serve(address: impl ToSocketAddrs, config: &Config, station: Station) -> io::Result<Server> {
    Server::bind(address, config, host_service(config, station))
}

/// What [`serve`] runs.
pub fn host_service(config: &Config, station: Station) -> impl Service + use<> {
    let limit = config.message_bytes_max;
    move |request: Vec<u8>, responder: Responder| {
        let Request { graph, mut cargo, watched } = match decode(&{ request }) {
            Ok(request) => request,
            Err(why) => return responder.reject(why),
        };
        cargo.cancel = responder.cancel().clone();
        let watcher = watched.then(|| {
            let (send, cancel) = (responder.notes(), cargo.cancel.clone());
            // A caller that has fallen too far behind gets no result with facts missing from it.
            let tell = move |fact: &Fact, host: Option<&Host>| {
                postcard::to_vec(&(fact, host))
                    .ok()
                    .and_then(|note| send(note).ok())
                    .unwrap_or_else(|| cancel.cancel());
            };
            Arc::new(tell) as Arc<dyn Watcher>
        });
        let plan = Plan::new(&graph).map_err(|error| TransportError::Refused(error.to_string()));
        let outcome = plan.and_then(|plan| station.dispatch(&plan, cargo, watcher));
        responder.reply(encode_reply(outcome, limit));
    }
}

/// Outputs other than the last are left behind, largest first, until the reply fits: the caller may
/// have wanted them only for its keeper.
fn encode_reply(mut reply: Reply, bytes_max: usize) -> Vec<u8> {
    loop {
        let error = match encode(&reply, "the slice's output") {
            Ok(bytes) if bytes.len() <= bytes_max || reply.is_err() => return bytes,
            Ok(bytes) => {
                TransportError::CannotTravel(format!("an output of {} bytes", bytes.len()))
            }
            Err(error) => error,
        };
        let Some(outcome) = reply.as_mut().ok().filter(|outcome| !outcome.produced.is_empty())
        else {
            reply = Err(error);
            continue;
        };
        let size = |value: &Value| encode(value, "").map_or(usize::MAX, |bytes| bytes.len());
        let largest = outcome.produced.values().map(size).max().unwrap_or(0);
        outcome.produced.retain(|_, value| size(value) < largest);
    }
}

/// Only a value past the codec's limits has no bytes.
fn encode(body: &impl Serialize, what: &str) -> Result<Vec<u8>, TransportError> {
    let too_large = |_| {
        TransportError::CannotTravel(format!(
            "{what}, which nests too deeply or has too many parts,"
        ))
    };
    postcard::serialize_with_flavor(body, Vec::with_capacity(256)).map_err(too_large)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    postcard::from_bytes_exact(bytes).map_err(|_| {
        "a message is no part of a dispatch, or holds a value past the limits".to_owned()
    })
}
