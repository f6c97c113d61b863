//! Whom to trust, and which certificate to show.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use super::connection::Network;
use crate::files::read_text;

pub fn config(network: &Network) -> Result<ClientConfig> {
    let provider = rustls::crypto::CryptoProvider::get_default()
        .context("TLS is not set up")?
        .clone();
    let given = network
        .ca_file
        .as_deref()
        .map(certificates)
        .transpose()?
        .unwrap_or_default();
    let system =
        rustls_platform_verifier::Verifier::new_with_extra_roots(given.clone(), provider.clone());
    let verifier = Verifier {
        system: system.context("cannot set up TLS")?,
        given,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match &network.client_cert {
        Some(path) => {
            let problem = "--client-cert and --client-key must hold a PEM certificate and its unencrypted key";
            let key = read_text(network.client_key.as_ref().unwrap_or(path))?;
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                .ok()
                .context(problem)?;
            builder
                .with_client_auth_cert(certificates(path)?, key)
                .ok()
                .context(problem)?
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.with_context(|| format!("{} holds no PEM certificate", path.display()))
}

/// The system's verifier, which also takes a server's own self-signed certificate from `--ca-file`.
#[derive(Debug)]
struct Verifier {
    system: rustls_platform_verifier::Verifier,
    given: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.system.verify_server_cert(own, chain, name, ocsp, now) {
            // openssl marks a self-signed certificate as a CA. Its dates have been checked by now, but not its name.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if self.given.contains(own)
                    && format!("{cause:?}").contains("CaUsedAsEndEntity") =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.system.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.system.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.system.supported_verify_schemes()
    }
}
