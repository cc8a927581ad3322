//! The catalog, as it is shown.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a name is for. Each kind has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A stream of data and progress.
    Topic,
    /// Methods to call.
    Service,
    /// Nodes of plans to run.
    Host,
    /// One of the processes of a job that has several.
    Process,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["topic", "service", "host", "process"][*self as usize])
    }
}

/// All that a coordinator knows at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Catalog {
    pub(crate) version: u64,
    /// The jobs' names, which need not be unique.
    pub jobs: Vec<String>,
    /// Topics, services and hosts, by kind and name.
    pub publications: Vec<Publication>,
    /// Subscribers of topics and clients of services and hosts, also those that wait for a name.
    pub subscriptions: Vec<Binding>,
}

/// A topic, a service, a host or a process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Publication {
    /// Which.
    pub kind: Kind,
    /// Its name.
    pub name: String,
    /// The job that it belongs to.
    pub job: String,
    /// Where that is reached.
    pub address: String,
    /// A topic's type, a service's methods, or how many processes there are.
    pub offers: Vec<String>,
}

/// One job's use of a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Binding {
    /// What the name is for.
    pub kind: Kind,
    /// The name.
    pub name: String,
    /// The job that uses it.
    pub job: String,
    /// What a topic's publisher knows the subscriber by.
    pub reader: String,
}

impl Catalog {
    /// The names of one kind, in order.
    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.publications.iter().filter(move |it| it.kind == kind).map(|it| &*it.name)
    }
}
