//! The serving end.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemill_transport_tcp::Responder;

use super::{FAILED, Form, MISFIT, Method, SUCCEEDED};
use crate::coordinator::finish;
use crate::protocol::{MethodTerms, Terms};
use crate::{Coordinator, Kind, PublicationError, Service, Undescribable};

type Handler = Box<dyn Fn(Form, &[u8], Responder) + Send + Sync>;

/// What a service can do. Handlers run on the link's threads. They may block, and then overlap.
#[derive(Default)]
pub struct Methods(Vec<(Result<MethodTerms, Undescribable>, Handler)>);

/// The means to answer one call, from any thread. If it is dropped, the caller is told so.
pub struct Reply<R, E> {
    responder: Responder,
    form: Form,
    types: PhantomData<fn(R, E)>,
}

impl<R: Serialize, E: Serialize> Reply<R, E> {
    /// Ends the call.
    pub fn send(self, outcome: Result<R, E>) {
        let mut reply = Vec::with_capacity(96);
        reply.push(if outcome.is_ok() { SUCCEEDED } else { FAILED });
        let written = match &outcome {
            Ok(body) => self.form.write(body, &mut reply),
            Err(error) => self.form.write(error, &mut reply),
        };
        match written {
            Ok(()) => self.responder.reply(reply),
            Err(why) => tracing::warn!("a reply cannot be sent: {why}"),
        }
    }

    /// Whether the caller has given up.
    pub fn is_cancelled(&self) -> bool {
        self.responder.cancel().is_cancelled()
    }
}

impl Methods {
    /// No methods.
    pub fn new() -> Methods {
        Methods::default()
    }

    /// Answers `method` with what `handler` returns.
    pub fn with<Q, R, E>(
        self,
        method: Method<Q, R, E>,
        handler: impl Fn(Q) -> Result<R, E> + Send + Sync + 'static,
    ) -> Methods
    where
        Q: DeserializeOwned,
        R: Serialize + DeserializeOwned,
        E: Serialize + DeserializeOwned,
    {
        self.with_later(method, move |request, reply| reply.send(handler(request)))
    }

    /// Lets `handler` answer `method` later, from a timely worker for one. The call holds no thread.
    pub fn with_later<Q, R, E>(
        mut self,
        method: Method<Q, R, E>,
        handler: impl Fn(Q, Reply<R, E>) + Send + Sync + 'static,
    ) -> Methods
    where
        Q: DeserializeOwned,
        R: Serialize + DeserializeOwned,
        E: Serialize + DeserializeOwned,
    {
        let terms = Method::<Q, R, E>::describe()
            .map(|types| MethodTerms { name: method.name.to_owned(), types });
        let handler = move |form: Form, body: &[u8], responder: Responder| match form.read(body) {
            Ok(request) => handler(request, Reply { responder, form, types: PhantomData }),
            Err(why) => responder.reply([&[MISFIT], why.as_bytes()].concat()),
        };
        self.0.push((terms, Box::new(handler)));
        self
    }
}

impl Coordinator {
    /// Serves `methods` under `name`. They are given at once, so that no call comes before its method.
    pub fn announce_service(
        &self,
        name: &str,
        methods: Methods,
    ) -> Result<Service, PublicationError> {
        finish(self.announce_service_async(name, methods))
    }

    /// The async form of [`announce_service`](Self::announce_service).
    pub async fn announce_service_async(
        &self,
        name: &str,
        methods: Methods,
    ) -> Result<Service, PublicationError> {
        let (terms, handlers): (Vec<_>, Vec<_>) = methods.0.into_iter().unzip();
        let terms: Vec<MethodTerms> = terms.into_iter().collect::<Result<_, _>>()?;
        let is_repeat =
            |at: &usize| terms[..*at].iter().any(|earlier| earlier.name == terms[*at].name);
        if let Some(at) = (0..terms.len()).find(is_repeat) {
            return Err(PublicationError::Refused(format!(
                "two methods are called {:?}",
                terms[at].name
            )));
        }
        let service = move |request: Vec<u8>, responder: Responder| {
            let Ok(((number, is_json), body)) =
                postcard::take_from_bytes::<(usize, bool)>(&request)
            else {
                return;
            };
            let form = if is_json { Form::Json } else { Form::Postcard };
            handlers
                .get(number)
                .into_iter()
                .zip([responder])
                .for_each(|(handler, it)| handler(form, body, it));
        };
        let (offered, _) = self
            .offer((Kind::Service, name.to_owned()), Terms::Service(terms), None, service)
            .await?;
        Ok(Service { _offered: offered, _coordinator: self.clone() })
    }
}
