//! Who may see a page, which shows results.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode, header};

const VARIABLE: &str = "TIDEMILL_HTTP_TOKEN";
const TOKEN_BYTES_MIN: usize = 16;

pub(super) enum Access {
    /// Whoever is on this machine and names it so. Another site's page, whose name has been pointed at
    /// loopback, does not.
    Local,
    /// Whoever knows what has this hash. Hashes compare in constant time.
    Token(blake3::Hash),
}

impl Access {
    pub(super) fn at(address: IpAddr) -> Result<Access, String> {
        match std::env::var(VARIABLE).ok().as_deref().map(str::trim) {
            None if address.to_canonical().is_loopback() => Ok(Access::Local),
            Some(token) if token.len() >= TOKEN_BYTES_MIN => {
                Ok(Access::Token(blake3::hash(token.as_bytes())))
            }
            Some(_) => Err(format!("{VARIABLE} must have {TOKEN_BYTES_MIN} characters or more")),
            None => Err(format!(
                "a page at {address} is open to other machines, so it needs a token: set {VARIABLE}"
            )),
        }
    }

    /// A `probe` of health has no token to give, and learns nothing else.
    pub(super) fn refusal(
        &self,
        headers: &HeaderMap,
        is_probe: bool,
    ) -> Option<(StatusCode, &'static str)> {
        let text = |name| headers.get(name)?.to_str().ok();
        match self {
            Access::Local if text(header::HOST).is_some_and(is_local) => None,
            Access::Local => Some((StatusCode::FORBIDDEN, "this page answers only to localhost")),
            Access::Token(_) if is_probe => None,
            Access::Token(hash) if text(header::AUTHORIZATION).and_then(token) == Some(*hash) => {
                None
            }
            Access::Token(_) => Some((
                StatusCode::UNAUTHORIZED,
                "give the token as a bearer token, or as the password",
            )),
        }
    }
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    })
}

/// The hash of a bearer token, or of any user's password.
fn token(authorization: &str) -> Option<blake3::Hash> {
    let (scheme, given) = authorization.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(blake3::hash(given.as_bytes())),
        "basic" => {
            BASE64_STANDARD.decode(given).ok()?.splitn(2, |&it| it == b':').nth(1).map(blake3::hash)
        }
        _ => None,
    }
}
