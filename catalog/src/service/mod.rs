//! Services: named sets of typed methods.
//!
//! A request is the route, the method's number, its form and its body. A reply is a tag and a body.
//! The types are listed in the catalog, and a client checks them once for each incarnation.

mod client;
mod methods;

use std::marker::PhantomData;

pub use client::{Client, PendingCall};
pub use methods::{Methods, Reply};
use serde::Deserialize;

use crate::{Description, Undescribable};

/// A method's name, with the types of its request, its reply and its error. Both ends use it:
/// `const ADD: Method<(i64, i64), i64, String> = Method::new("add");`
#[derive(Debug)]
pub struct Method<Q, R, E> {
    name: &'static str,
    types: PhantomData<fn(Q) -> (R, E)>,
}

impl<Q, R, E> Clone for Method<Q, R, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Q, R, E> Copy for Method<Q, R, E> {}

impl<Q: Deserialize<'static>, R: Deserialize<'static>, E: Deserialize<'static>> Method<Q, R, E> {
    /// The method called `name`.
    pub const fn new(name: &'static str) -> Self {
        Method { name, types: PhantomData }
    }

    fn describe() -> Result<[Description; 3], Undescribable> {
        Ok([Description::of::<Q>()?, Description::of::<R>()?, Description::of::<E>()?])
    }
}

/// How a call's bodies are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Postcard,
    Json,
}

const SUCCEEDED: u8 = 0;
const FAILED: u8 = 1;
/// The request does not fit the method's type. The body says why, as text.
const MISFIT: u8 = 2;

impl Form {
    #[inline]
    fn write(self, body: &impl serde::Serialize, out: &mut Vec<u8>) -> Result<(), String> {
        match self {
            Form::Postcard => {
                postcard::serialize_with_flavor(body, out).map_err(|why| why.to_string())
            }
            Form::Json => serde_json::to_writer(out, body).map_err(|why| why.to_string()),
        }
    }

    #[inline]
    fn read<T: serde::de::DeserializeOwned>(self, body: &[u8]) -> Result<T, String> {
        match self {
            Form::Postcard => postcard::from_bytes(body).map_err(crate::protocol::undecodable),
            Form::Json => serde_json::from_slice(body).map_err(|why| why.to_string()),
        }
    }
}
