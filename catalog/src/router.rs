//! A job's one port. Each request begins with the number of the route that it is for.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use tidemill_transport_tcp::{Responder, Service};

pub(crate) const ROUTE_BYTES: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Router(Arc<RwLock<HashMap<u64, Arc<dyn Service>>>>);

/// Is served until it is dropped.
pub(crate) struct Route {
    router: Router,
    pub(crate) number: u64,
}

impl Router {
    pub(crate) fn add(&self, service: impl Service) -> Route {
        let number = fastrand::u64(..);
        self.0.write().insert(number, Arc::new(service));
        Route { router: self.clone(), number }
    }
}

impl Service for Router {
    /// A call to a route that has gone is turned away as one that did not start.
    fn call(&self, mut request: Vec<u8>, responder: Responder) {
        let number = request.first_chunk().map(|number| u64::from_le_bytes(*number));
        match number.and_then(|number| self.0.read().get(&number).cloned()) {
            Some(service) => {
                request.drain(..ROUTE_BYTES);
                service.call(request, responder);
            }
            None => responder.turn_away(),
        }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        let _service = self.router.0.write().remove(&self.number);
    }
}
