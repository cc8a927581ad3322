//! The coordinator's state. Reads no clock, does no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::{Poll, Waker};

use crate::protocol::{Abandoned, Entry, Job, Layout, Name, Notice, Offer, Terms};
use crate::{Binding, Catalog, Publication};

#[derive(Default)]
pub(crate) struct Directory {
    /// It starts at random, so that no two coordinators show the same. It also numbers the calls.
    version: u64,
    claims: BTreeMap<u64, Claim>,
    owners: BTreeMap<Name, u64>,
    users: BTreeSet<(Name, u64)>,
    watchers: BTreeMap<u64, Waker>,
    next_id: u64,
    /// To be woken once no lock is held.
    pub(crate) woken: Vec<Waker>,
}

struct Claim {
    job: Job,
    entry: Entry,
    notices: VecDeque<Notice>,
    waker: Option<Waker>,
}

impl Directory {
    pub(crate) fn new(version: u64) -> Directory {
        Directory { version, ..Directory::default() }
    }

    pub(crate) fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    /// The outcome is the claim's first notice.
    pub(crate) fn claim(&mut self, id: u64, job: Job, entry: Entry, is_renewal: bool) {
        let (job_id, notices) = (job.id, VecDeque::new());
        self.claims.insert(id, Claim { job, entry: entry.clone(), notices, waker: None });
        let notice = match entry {
            Entry::Job => Notice::Granted(Vec::new()),
            Entry::Use { name, .. } => {
                self.users.insert((name.clone(), id));
                Notice::Target(self.offer(&name).map(|(_, offer)| offer.clone().into()))
            }
            Entry::Offer(offer) => match self.offer(&offer.name) {
                // A job that was only frozen must not take its names back from its successor.
                Some((owner, old))
                    if (owner.id, old.route) != (job_id, offer.route)
                        && (is_renewal
                            || old.identity.is_none()
                            || old.identity != offer.identity) =>
                {
                    Notice::Taken(owner.name.clone())
                }
                _ => {
                    if let Some(old) = self.owners.insert(offer.name.clone(), id) {
                        self.notify(old, Notice::Ended);
                    }
                    let waiting = self.readers(&offer.name);
                    self.notify_users(&offer.name.clone(), &Notice::Target(Some(offer)));
                    Notice::Granted(waiting)
                }
            },
        };
        self.notify(id, notice);
        self.changed();
    }

    /// Forgets a claim or a watch whose call has ended.
    pub(crate) fn release(&mut self, id: u64) {
        self.watchers.remove(&id);
        match self.claims.remove(&id).map(|claim| claim.entry) {
            Some(Entry::Offer(offer)) if self.owners.get(&offer.name) == Some(&id) => {
                self.vacate(&offer.name)
            }
            Some(Entry::Use { name, .. }) => drop(self.users.remove(&(name, id))),
            Some(_) => {}
            None => return,
        }
        self.changed();
    }

    /// The error is the name's owner, if it has one.
    pub(crate) fn withdraw(&mut self, job: u64, name: &Name) -> Result<(), Option<String>> {
        let (owner, _) = self.offer(name).ok_or(None)?;
        if owner.id != job {
            return Err(Some(owner.name.clone()));
        }
        self.vacate(name);
        self.changed();
        Ok(())
    }

    pub(crate) fn abandon(&mut self, name: &Name, abandoned: Abandoned) {
        self.notify_users(name, &Notice::Abandoned(abandoned));
    }

    pub(crate) fn poll_notice(&mut self, id: u64, waker: &Waker) -> Poll<Notice> {
        let Some(claim) = self.claims.get_mut(&id) else { return Poll::Ready(Notice::Ended) };
        claim.waker = Some(waker.clone());
        claim.notices.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    pub(crate) fn poll_watch(
        &mut self,
        id: u64,
        unless: Option<u64>,
        waker: &Waker,
    ) -> Poll<Catalog> {
        if unless == Some(self.version) {
            self.watchers.insert(id, waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(self.catalog())
    }

    pub(crate) fn catalog(&self) -> Catalog {
        let mut catalog = Catalog { version: self.version, ..Catalog::default() };
        for Claim { job: Job { name: job, .. }, entry, .. } in self.claims.values() {
            match entry.clone() {
                Entry::Job => catalog.jobs.push(job.clone()),
                Entry::Use { name: (kind, name), reader } => {
                    catalog.subscriptions.push(Binding { kind, name, job: job.clone(), reader });
                }
                Entry::Offer(_) => {}
            }
        }
        catalog.publications =
            self.owners.keys().filter_map(|name| self.offer(name)).map(shown).collect();
        catalog
    }

    fn offer(&self, name: &Name) -> Option<(&Job, &Offer)> {
        match self.claims.get(self.owners.get(name)?)? {
            Claim { job, entry: Entry::Offer(offer), .. } => Some((job, offer)),
            _ => None,
        }
    }

    fn users_of(&self, name: &Name) -> Vec<u64> {
        self.users.range((name.clone(), 0)..=(name.clone(), u64::MAX)).map(|(_, id)| *id).collect()
    }

    fn readers(&self, name: &Name) -> Vec<String> {
        let reader = |id| match &self.claims.get(&id)?.entry {
            Entry::Use { reader, .. } => Some(reader.clone()),
            _ => None,
        };
        self.users_of(name).into_iter().filter_map(reader).collect()
    }

    fn vacate(&mut self, name: &Name) {
        self.owners.remove(name).into_iter().for_each(|owner| self.notify(owner, Notice::Ended));
        self.notify_users(name, &Notice::Target(None));
    }

    fn notify_users(&mut self, name: &Name, notice: &Notice) {
        self.users_of(name).into_iter().for_each(|user| self.notify(user, notice.clone()));
    }

    fn notify(&mut self, id: u64, notice: Notice) {
        if let Some(claim) = self.claims.get_mut(&id) {
            claim.notices.push_back(notice);
            self.woken.extend(claim.waker.take());
        }
    }

    fn changed(&mut self) {
        self.version = self.version.wrapping_add(1);
        self.woken.extend(std::mem::take(&mut self.watchers).into_values());
    }
}

fn shown((job, Offer { name: (kind, name), address, terms, .. }): (&Job, &Offer)) -> Publication {
    let offers = match terms {
        Terms::Topic(topic) => vec![match &topic.types.data {
            Layout::Rows(data) => data.name().to_owned(),
            Layout::Columns(data) => format!("columns of {}", data.name()),
            Layout::Json => "JSON".to_owned(),
        }],
        Terms::Service(methods) => methods.iter().map(|method| method.name.clone()).collect(),
        Terms::Host => Vec::new(),
        Terms::Process(processes) => vec![processes.to_string()],
    };
    Publication {
        kind: *kind,
        name: name.clone(),
        job: job.name.clone(),
        address: address.clone(),
        offers,
    }
}
