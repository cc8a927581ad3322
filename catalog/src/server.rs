//! The coordinator: the directory behind a socket. It stores nothing, and carries no data.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use tidemill_transport_tcp::{ClusterKey, Config, Responder, Server};

use crate::directory::Directory;
use crate::protocol::{MAGIC, Request, decode, encode};
use crate::{Catalog, JobOptions};

/// Serves the catalog until it is dropped. Without it, streams and calls go on, but no name can be
/// made or found. When one is back at its address, jobs register again.
#[must_use = "a coordinator stops when it is dropped"]
pub struct CoordinatorServer {
    server: Server,
    config: Config,
    directory: Arc<Mutex<Directory>>,
}

impl CoordinatorServer {
    /// Listens at `address`, for holders of the cluster key.
    pub fn bind(address: impl ToSocketAddrs, config: &Config) -> io::Result<CoordinatorServer> {
        let directory = Arc::new(Mutex::new(Directory::new(fastrand::u64(..))));
        let shared = directory.clone();
        let service = move |request: Vec<u8>, responder: Responder| {
            let id = shared.lock().new_id();
            match request.strip_prefix(MAGIC).and_then(decode) {
                Some(request) => answer(Call { directory: shared.clone(), id }, request, responder),
                None => responder.reply(Vec::new()),
            }
        };
        Ok(CoordinatorServer {
            server: Server::bind(address, config, service)?,
            config: config.clone(),
            directory,
        })
    }

    /// A coordinator on a free port of loopback, with a key of its own: for tests.
    pub fn local() -> io::Result<CoordinatorServer> {
        CoordinatorServer::bind("127.0.0.1:0", &Config::new(ClusterKey::generate()?))
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    /// The catalog as it is now.
    pub fn catalog(&self) -> Catalog {
        self.directory.lock().catalog()
    }

    /// The options by which a job called `name` reaches it.
    pub fn job(&self, name: &str) -> JobOptions {
        JobOptions::with(name, self.address(), self.config.clone())
    }
}

/// Whatever a call has put in the directory goes when this is dropped.
struct Call {
    directory: Arc<Mutex<Directory>>,
    id: u64,
}

impl Call {
    fn with<T>(&self, work: impl FnOnce(&mut Directory, u64) -> T) -> T {
        let mut directory = self.directory.lock();
        let outcome = work(&mut directory, self.id);
        let woken = std::mem::take(&mut directory.woken);
        drop(directory);
        woken.into_iter().for_each(Waker::wake);
        outcome
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.with(Directory::release);
    }
}

fn answer(call: Call, request: Request, responder: Responder) {
    let tell = responder.notes();
    responder.reply_when(async move {
        let reply = match request {
            Request::Withdraw { job, name } => {
                encode(&[], &call.with(|all, _| all.withdraw(job, &name)))
            }
            Request::Abandon { name, abandoned } => {
                call.with(|all, _| all.abandon(&name, abandoned));
                Vec::new()
            }
            Request::Watch { unless } => encode(
                &[],
                &poll_fn(|context| {
                    call.with(|all, id| all.poll_watch(id, unless, context.waker()))
                })
                .await,
            ),
            Request::Claim { job, entry, is_renewal } => {
                call.with(|all, id| all.claim(id, job, entry, is_renewal));
                loop {
                    let notice = poll_fn(|context| {
                        call.with(|all, id| all.poll_notice(id, context.waker()))
                    })
                    .await;
                    if notice.is_last() || tell(encode(&[], &notice)).is_err() {
                        break encode(&[], &notice);
                    }
                }
            }
        };
        (reply, Vec::new())
    });
}
