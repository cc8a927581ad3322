//! Mutual TLS 1.3 between holders of one cluster key.
//!
//! The key yields one Ed25519 key pair, which both ends present as a raw public key (RFC 7250) and
//! each demands of the other. So there are no certificates to issue, name or renew.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, Connection, DigitallySignedStruct,
    DistinguishedName, Error, ServerConfig, ServerConnection, SignatureScheme,
};

use crate::ClusterKey;
use crate::handshake::Role;

/// What stands before an Ed25519 seed in PKCS #8 (RFC 8410).
const PKCS8_PREFIX: [u8; 16] =
    [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub(crate) fn connection(role: Role, key: &ClusterKey, peer: IpAddr) -> Result<Connection, Error> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let pkcs8 = PrivatePkcs8KeyDer::from(
        [&PKCS8_PREFIX[..], &key.derive("tidemill tls identity 1")].concat(),
    );
    let signer = provider.key_provider.load_private_key(pkcs8.into())?;
    let public = signer
        .public_key()
        .ok_or(Error::General("the key has no public half".to_owned()))?
        .into_owned();
    let identity = Arc::new(CertifiedKey::new(vec![public.to_vec().into()], signer));
    let pinned = Arc::new(Pinned(public, provider.signature_verification_algorithms));
    Ok(match role {
        Role::Client => {
            let builder = ClientConfig::builder_with_provider(provider)
                .with_protocol_versions(&[&rustls::version::TLS13])?;
            let builder = builder.dangerous().with_custom_certificate_verifier(pinned);
            let config = builder.with_client_cert_resolver(Arc::new(
                AlwaysResolvesClientRawPublicKeys::new(identity),
            ));
            ClientConnection::new(Arc::new(config), ServerName::from(peer))?.into()
        }
        Role::Server => {
            let builder = ServerConfig::builder_with_provider(provider)
                .with_protocol_versions(&[&rustls::version::TLS13])?;
            let mut config = builder
                .with_client_cert_verifier(pinned)
                .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity)));
            config.send_tls13_tickets = 0;
            ServerConnection::new(Arc::new(config))?.into()
        }
    })
}

/// Accepts one public key.
#[derive(Debug)]
struct Pinned(SubjectPublicKeyInfoDer<'static>, WebPkiSupportedAlgorithms);

impl Pinned {
    fn check(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        (**presented == *self.0).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }
}

/// What the two verifier traits have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature_with_raw_key(message, &self.0, signed, &self.1)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(presented).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(presented).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
