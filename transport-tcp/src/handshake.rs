//! How two ends come to trust each other. Reads no clock, does no I/O.
//!
//! Each sends a hello: magic, version, whether it wants TLS, and a nonce. If either wants TLS, all
//! that follows is inside it. The client then proves that it holds the key, by a keyed hash of both
//! hellos, and only after that does the server. Nothing else is read or sent until then.

use crate::{ClusterKey, LinkError};

pub(crate) const VERSION: u16 = 1;
const MAGIC: &[u8; 8] = b"TIDEMILL";
const HELLO_BYTES: usize = MAGIC.len() + 2 + 1 + 32;
const PROOF_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    Server,
}

pub(crate) struct Handshake {
    role: Role,
    secret: [u8; 32],
    hello: Vec<u8>,
    /// The other end's hello, and then its proof.
    received: Vec<u8>,
}

/// What to do after some bytes.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) start_tls: bool,
    pub(crate) send: Option<[u8; PROOF_BYTES]>,
    pub(crate) done: bool,
}

impl Handshake {
    /// What answers a wrong proof, so that the client can tell that from a lost connection.
    pub(crate) const REFUSAL: [u8; PROOF_BYTES] = [0; PROOF_BYTES];

    pub(crate) fn new(role: Role, key: &ClusterKey, wants_tls: bool, nonce: [u8; 32]) -> Handshake {
        let hello = [&MAGIC[..], &VERSION.to_le_bytes(), &[wants_tls.into()], &nonce].concat();
        Handshake { role, secret: key.derive("tidemill link proof 1"), hello, received: Vec::new() }
    }

    pub(crate) fn hello(&self) -> &[u8] {
        &self.hello
    }

    /// The most that may be read now: what follows may belong to TLS.
    pub(crate) fn wanted(&self) -> usize {
        HELLO_BYTES + if self.received.len() < HELLO_BYTES { 0 } else { PROOF_BYTES }
            - self.received.len()
    }

    pub(crate) fn handle_bytes(&mut self, bytes: &[u8]) -> Result<Progress, LinkError> {
        self.received.extend_from_slice(bytes);
        if !self.received.iter().zip(MAGIC).all(|(theirs, ours)| theirs == ours) {
            return Err(LinkError::Malformed("the other end is not Tidemill".to_owned()));
        } else if let Some(&version) =
            self.received.get(MAGIC.len()..).and_then(<[u8]>::first_chunk)
            && u16::from_le_bytes(version) != VERSION
        {
            return Err(LinkError::Version(u16::from_le_bytes(version)));
        }
        let is_client = self.role == Role::Client;
        Ok(match self.received.get(HELLO_BYTES..) {
            Some([]) => {
                let start_tls =
                    [&self.hello, &self.received].iter().any(|hello| hello[MAGIC.len() + 2] != 0);
                Progress {
                    start_tls,
                    send: is_client.then(|| self.proof(Role::Client).into()),
                    done: false,
                }
            }
            Some(proof) if proof.len() == PROOF_BYTES => {
                // Hashes compare in constant time.
                if self.proof(if is_client { Role::Server } else { Role::Client }) != *proof {
                    return Err(LinkError::WrongKey);
                }
                Progress {
                    start_tls: false,
                    send: (!is_client).then(|| self.proof(Role::Server).into()),
                    done: true,
                }
            }
            _ => Progress::default(),
        })
    }

    fn proof(&self, by: Role) -> blake3::Hash {
        let (ours, theirs) = (&self.hello[..], &self.received[..HELLO_BYTES]);
        let (client, server) =
            if self.role == Role::Client { (ours, theirs) } else { (theirs, ours) };
        blake3::keyed_hash(&self.secret, &[&[by as u8], client, server].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_is_good_for_one_handshake_and_one_direction() {
        let key = ClusterKey::generate().unwrap();
        let end = |role, nonce| Handshake::new(role, &key, false, [nonce; 32]);
        let (mut client, mut server, mut later) =
            (end(Role::Client, 1), end(Role::Server, 2), end(Role::Server, 3));
        let proof = client.handle_bytes(server.hello()).unwrap().send.unwrap();
        for server in [&mut server, &mut later] {
            assert_eq!(server.handle_bytes(client.hello()), Ok(Progress::default()));
        }
        assert_eq!(later.handle_bytes(&proof), Err(LinkError::WrongKey));
        let answer = server.handle_bytes(&proof).unwrap();
        assert!(answer.done && client.handle_bytes(&answer.send.unwrap()).unwrap().done);

        let mut fooled = end(Role::Client, 1);
        let reflected = fooled.handle_bytes(server.hello()).unwrap().send.unwrap();
        assert_eq!(fooled.handle_bytes(&reflected), Err(LinkError::WrongKey));
    }
}
