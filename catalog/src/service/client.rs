//! The calling end.

use std::any::TypeId;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemill_core::wait::{Sleep, sleep_until};
use tidemill_transport_tcp::{self as tcp, Call, LinkError};

use super::{FAILED, Form, MISFIT, Method, SUCCEEDED};
use crate::claim::Claim;
use crate::coordinator::finish;
use crate::protocol::{MethodTerms, Offer, Terms};
use crate::{Blocking, CallError, Coordinator, Kind, SubscriptionError};

/// How long one address is tried, before the catalog is looked at again.
const ATTEMPT: Duration = Duration::from_millis(200);
const TIMEOUT_MAX: Duration = Duration::from_hours(87_660);

/// Calls one service, wherever that is now, from any number of threads. Calls overlap on one link,
/// and none is sent twice. It is listed as a subscription until it is dropped.
pub struct Client {
    claim: Claim,
    coordinator: Coordinator,
    current: Mutex<Incarnation>,
}

struct Incarnation {
    offer: Arc<Offer>,
    link: Arc<tcp::Client>,
    /// The methods whose types are known to fit, and their numbers.
    checked: Vec<(&'static str, TypeId, usize)>,
}

/// A call in flight: block on it, or await it. Dropping it cancels it.
#[must_use = "a call is cancelled when it is dropped"]
pub struct PendingCall<R, E> {
    call: Call,
    deadline: Instant,
    timer: Sleep,
    form: Form,
    _link: Arc<tcp::Client>,
    types: PhantomData<fn() -> (R, E)>,
}

impl Coordinator {
    /// A client of the service called `name`.
    pub fn bind_service(
        &self,
        name: &str,
        blocking: impl Into<Blocking>,
    ) -> Result<Client, SubscriptionError> {
        finish(self.bind_service_async(name, blocking))
    }

    /// The async form of [`bind_service`](Self::bind_service).
    pub async fn bind_service_async(
        &self,
        name: &str,
        blocking: impl Into<Blocking>,
    ) -> Result<Client, SubscriptionError> {
        let (claim, offer) = self.find(Kind::Service, name, blocking.into()).await?;
        Ok(Client {
            claim,
            coordinator: self.clone(),
            current: Mutex::new(Incarnation::of(offer, self)),
        })
    }
}

impl Incarnation {
    fn of(offer: Arc<Offer>, coordinator: &Coordinator) -> Incarnation {
        Incarnation { link: coordinator.peer(&offer.address), offer, checked: Vec::new() }
    }

    fn find<E>(&self, name: &str) -> Result<(usize, &MethodTerms), CallError<E>> {
        let methods =
            if let Terms::Service(methods) = &self.offer.terms { &methods[..] } else { &[] };
        let found = methods.iter().enumerate().find(|(_, method)| method.name == name);
        found.ok_or_else(|| {
            CallError::UnknownMethod(
                name.to_owned(),
                methods.iter().map(|it| it.name.clone()).collect(),
            )
        })
    }

    fn check<Q, R, E>(&mut self, method: Method<Q, R, E>) -> Result<usize, CallError<E>>
    where
        Q: DeserializeOwned,
        R: DeserializeOwned,
        E: DeserializeOwned,
    {
        let types = typeid::of::<(Q, R, E)>();
        if let Some((.., number)) =
            self.checked.iter().find(|it| (it.1, it.0) == (types, method.name))
        {
            return Ok(*number);
        }
        let (number, offered) = self.find(method.name)?;
        let wanted =
            Method::<Q, R, E>::describe().map_err(|why| CallError::WrongType(why.to_string()))?;
        for ((offered, wanted), part) in
            offered.types.iter().zip(wanted).zip(["request", "reply", "error"])
        {
            if let Some(difference) = offered.difference(&wanted) {
                return Err(CallError::WrongType(format!("in its {part}, {difference}")));
            }
        }
        self.checked.push((method.name, types, number));
        Ok(number)
    }
}

impl Client {
    /// Calls `method`, and blocks for its reply. A service that is away is waited for, within
    /// `timeout`.
    pub fn call<Q, R, E>(
        &self,
        method: Method<Q, R, E>,
        request: &Q,
        timeout: Duration,
    ) -> Result<R, CallError<E>>
    where
        Q: Serialize + DeserializeOwned,
        R: DeserializeOwned,
        E: DeserializeOwned,
    {
        self.start(method, request, timeout)?.wait()
    }

    /// The async form of [`call`](Self::call).
    pub async fn call_async<Q, R, E>(
        &self,
        method: Method<Q, R, E>,
        request: &Q,
        timeout: Duration,
    ) -> Result<R, CallError<E>>
    where
        Q: Serialize + DeserializeOwned,
        R: DeserializeOwned,
        E: DeserializeOwned,
    {
        let pending =
            self.send(|it| it.check(method), Form::Postcard, request, after(timeout)).await?;
        pending.await
    }

    /// Sends a call, so that others can follow before its reply. It blocks only to connect.
    pub fn start<Q, R, E>(
        &self,
        method: Method<Q, R, E>,
        request: &Q,
        timeout: Duration,
    ) -> Result<PendingCall<R, E>, CallError<E>>
    where
        Q: Serialize + DeserializeOwned,
        R: DeserializeOwned,
        E: DeserializeOwned,
    {
        let (number, deadline) = (|it: &mut Incarnation| it.check(method), after(timeout));
        let (link, body) = self.address(&number, Form::Postcard, request)?;
        match link.try_call(body) {
            Ok(call) => Ok(PendingCall::new(call, deadline, Form::Postcard, link)),
            Err(_) => finish(self.send(number, Form::Postcard, request, deadline)),
        }
    }

    /// Calls a method without its types: the service reads the request from JSON, and answers in it.
    pub fn call_json<J: Serialize + DeserializeOwned>(
        &self,
        method: &str,
        request: &J,
        timeout: Duration,
    ) -> Result<J, CallError<J>> {
        finish(self.send(|it| Ok(it.find(method)?.0), Form::Json, request, after(timeout)))?.wait()
    }

    /// The link to where the service is now, and the request for it.
    #[inline(always)]
    fn address<E>(
        &self,
        number: &impl Fn(&mut Incarnation) -> Result<usize, CallError<E>>,
        form: Form,
        request: &impl Serialize,
    ) -> Result<(Arc<tcp::Client>, Vec<u8>), CallError<E>> {
        let mut current = self.current.lock();
        if let Some(offer) = self.claim.offer_other_than(current.offer.route) {
            *current = Incarnation::of(offer, &self.coordinator);
        }
        let mut body = Vec::with_capacity(96);
        body.extend_from_slice(&current.offer.route.to_le_bytes());
        let (method, link) = ((number(&mut current)?, form == Form::Json), current.link.clone());
        drop(current);
        Form::Postcard.write(&method, &mut body).map_err(CallError::WrongType)?;
        form.write(request, &mut body).map_err(CallError::WrongType)?;
        Ok((link, body))
    }

    async fn send<R, E>(
        &self,
        number: impl Fn(&mut Incarnation) -> Result<usize, CallError<E>>,
        form: Form,
        request: &impl Serialize,
        deadline: Instant,
    ) -> Result<PendingCall<R, E>, CallError<E>> {
        loop {
            let ((link, body), until) =
                (self.address(&number, form, request)?, Instant::now() + ATTEMPT);
            match link.call_async(body, deadline.min(until)).await {
                Ok(call) => return Ok(PendingCall::new(call, deadline, form, link)),
                Err(LinkError::Io(_) | LinkError::Closed | LinkError::Stalled)
                    if until < deadline => {}
                Err(error) => return Err(CallError::Unreachable(error.to_string())),
            }
        }
    }
}

fn after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(TIMEOUT_MAX)
}

impl<R, E> PendingCall<R, E> {
    fn new(call: Call, deadline: Instant, form: Form, link: Arc<tcp::Client>) -> Self {
        PendingCall {
            call,
            deadline,
            timer: sleep_until(deadline),
            form,
            _link: link,
            types: PhantomData,
        }
    }
}

impl<R: DeserializeOwned, E: DeserializeOwned> PendingCall<R, E> {
    /// Blocks until the reply, or the call's deadline.
    pub fn wait(self) -> Result<R, CallError<E>> {
        outcome(self.form, self.call.reply(self.deadline))
    }
}

impl<R: DeserializeOwned, E: DeserializeOwned> Future for PendingCall<R, E> {
    type Output = Result<R, CallError<E>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match self.call.poll_unpin(context) {
            Poll::Ready(reply) => Poll::Ready(outcome(self.form, reply)),
            Poll::Pending => self.timer.poll_unpin(context).map(|()| Err(CallError::TimedOut)),
        }
    }
}

fn outcome<R: DeserializeOwned, E: DeserializeOwned>(
    form: Form,
    reply: Result<Vec<u8>, LinkError>,
) -> Result<R, CallError<E>> {
    match reply.as_deref() {
        Ok([SUCCEEDED, body @ ..]) => form.read(body).map_err(CallError::Interrupted),
        Ok([FAILED, body @ ..]) => {
            Err(form.read(body).map_or_else(CallError::Interrupted, CallError::Service))
        }
        Ok([MISFIT, why @ ..]) => {
            Err(CallError::WrongType(String::from_utf8_lossy(why).into_owned()))
        }
        Ok(_) => Err(CallError::Interrupted("the reply makes no sense".to_owned())),
        Err(LinkError::TimedOut) => Err(CallError::TimedOut),
        Err(error @ (LinkError::Busy | LinkError::TurnedAway)) => {
            Err(CallError::Unreachable(error.to_string()))
        }
        Err(error) => Err(CallError::Interrupted(error.to_string())),
    }
}
