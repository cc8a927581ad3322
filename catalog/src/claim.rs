//! A job's side of one entry in the catalog. It claims the entry again whenever the link is lost.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::report_int;
use tidemill_core::wait::{Cancel, sleep_until, spawn_inline};
use tidemill_relay::Epoch;
use tidemill_transport_tcp::{Answer, Call, Client, LinkError};

use crate::protocol::{Abandoned, Entry, Job, MAGIC, Name, Notice, Offer, Request, decode, encode};
use crate::{CoordinatorError, PublicationError, SubscriptionError};

/// How long a coordinator that does not answer is tried, before it is said to be absent.
pub(crate) const PATIENCE: Duration = Duration::from_secs(3);
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Dropping it takes the entry out of the catalog.
pub(crate) struct Claim {
    heard: Arc<Mutex<Heard>>,
    /// The route of the offer that was heard, which each call looks at.
    route: Arc<AtomicU64>,
    stop: Cancel,
}

#[derive(Default)]
pub(crate) struct Heard {
    /// The first notice, or why there is none yet.
    first: Option<Result<Notice, CoordinatorError>>,
    /// The last offer of the name that is used. It stays when that is withdrawn: it may be draining.
    pub(crate) offer: Option<Arc<Offer>>,
    abandoned: Option<Abandoned>,
    wakers: Vec<Waker>,
}

impl Heard {
    pub(crate) fn why_abandoned(&self, epoch: Epoch) -> Option<String> {
        self.abandoned.as_ref().filter(|it| it.epoch == epoch).map(|it| it.why.clone())
    }
}

pub(crate) fn absence(client: &Client, error: LinkError) -> CoordinatorError {
    let address = client.address().to_owned();
    match error {
        LinkError::WrongKey => CoordinatorError::WrongKey(address),
        LinkError::Version(_) | LinkError::Malformed(_) => CoordinatorError::Foreign(address),
        error => {
            let why = error.to_string().trim_start_matches(&format!("{address}: ")).to_owned();
            CoordinatorError::Absent { address, why }
        }
    }
}

impl Claim {
    pub(crate) fn new(client: Arc<Client>, job: Job, entry: Entry) -> Claim {
        let claim = Claim { heard: Arc::default(), route: Arc::default(), stop: Cancel::default() };
        let (keeper, stop) = (
            Keeper { client, heard: claim.heard.clone(), route: claim.route.clone() },
            claim.stop.clone(),
        );
        spawn_inline(
            async move { stop.unless_cancelled(keeper.keep(job, entry)).await.unwrap_or(()) },
        );
        claim
    }

    /// Looks at what was heard, and has the task woken when there is more.
    pub(crate) fn look<T>(&self, context: &Context<'_>, look: impl FnOnce(&Heard) -> T) -> T {
        let mut heard = self.heard.lock();
        if !heard.wakers.iter().any(|known| known.will_wake(context.waker())) {
            heard.wakers.push(context.waker().clone());
        }
        look(&heard)
    }

    pub(crate) fn offer(&self) -> Option<Arc<Offer>> {
        self.heard.lock().offer.clone()
    }

    #[inline]
    pub(crate) fn offer_other_than(&self, route: u64) -> Option<Arc<Offer>> {
        (self.route.load(Ordering::Acquire) != route).then(|| self.offer())?
    }

    pub(crate) async fn first(&self) -> Result<Notice, CoordinatorError> {
        self.until(|heard| heard.first.clone()).await
    }

    pub(crate) async fn until<T>(&self, has_come: impl Fn(&Heard) -> Option<T>) -> T {
        poll_fn(|context| self.look(context, &has_come).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// The readers that were waiting for `offer`.
    pub(crate) async fn granted(
        &self,
        (kind, name): &Name,
    ) -> Result<Vec<String>, PublicationError> {
        match self.first().await? {
            Notice::Taken(job) => {
                Err(PublicationError::Taken { kind: *kind, name: name.clone(), job })
            }
            Notice::Granted(waiting) => Ok(waiting),
            _ => Ok(Vec::new()),
        }
    }

    /// What has the name that is used. If it `waits`, it waits for a coordinator too.
    pub(crate) async fn found(
        &self,
        (kind, name): &Name,
        waits: bool,
    ) -> Result<Arc<Offer>, SubscriptionError> {
        if waits {
            return Ok(self.until(|heard| heard.offer.clone()).await);
        }
        self.first().await?;
        self.offer().ok_or_else(|| SubscriptionError::UnknownName(*kind, name.clone()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

struct Keeper {
    client: Arc<Client>,
    heard: Arc<Mutex<Heard>>,
    route: Arc<AtomicU64>,
}

impl Keeper {
    async fn keep(self, job: Job, entry: Entry) {
        loop {
            let is_renewal = matches!(self.heard.lock().first, Some(Ok(_)));
            let request = Request::Claim { job: job.clone(), entry: entry.clone(), is_renewal };
            let call = self.client.call_async(encode(MAGIC, &request), Instant::now() + PATIENCE);
            let mut pause = RETRY_PAUSE;
            match call.await {
                Err(error) => self.hear(Err(absence(&self.client, error))),
                Ok(call) => match self.listen(call, is_renewal).await {
                    Some(Notice::Taken(owner)) if is_renewal => {
                        tracing::warn!(
                            "while this process was cut off from the coordinator, the job {owner:?} took one of its names"
                        );
                        pause = PATIENCE;
                    }
                    Some(_) => return,
                    None => {}
                },
            }
            sleep_until(Instant::now() + pause).await;
        }
    }

    /// Gives the last notice, unless the link is lost.
    async fn listen(&self, mut call: Call, is_renewal: bool) -> Option<Notice> {
        report_int("tidemill_catalog_renewals_total").add(is_renewal.into());
        loop {
            let (Answer::Note(bytes) | Answer::Reply(bytes)) =
                poll_fn(|context| call.poll_next(context)).await.ok()?;
            let notice = decode::<Notice>(&bytes);
            self.hear(
                notice
                    .clone()
                    .ok_or_else(|| CoordinatorError::Foreign(self.client.address().to_owned())),
            );
            if notice.as_ref()?.is_last() {
                return notice;
            }
        }
    }

    fn hear(&self, notice: Result<Notice, CoordinatorError>) {
        let mut heard = self.heard.lock();
        match notice.clone() {
            Ok(Notice::Target(offer)) => heard.offer = offer.map(Arc::from).or(heard.offer.take()),
            Ok(Notice::Abandoned(abandoned)) => heard.abandoned = Some(abandoned),
            _ => {}
        }
        heard.offer.iter().for_each(|offer| self.route.store(offer.route, Ordering::Release));
        if !matches!(heard.first, Some(Ok(_))) {
            heard.first = Some(notice);
        }
        let wakers = std::mem::take(&mut heard.wakers);
        drop(heard);
        wakers.into_iter().for_each(Waker::wake);
    }
}
