//! The HTTP client of every command.

use std::time::Duration;

/// An agent that returns error statuses as replies, since their bodies say what went wrong.
pub fn agent(timeout: Duration) -> ureq::Agent {
    // It fails only when it has been done already.
    #[expect(
        deprecated,
        reason = "it lacks only post-quantum key exchange, and builds in a fraction of the other's time"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let tls = ureq::tls::TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier).build();
    ureq::Agent::config_builder()
        .timeout_global(Some(timeout))
        .http_status_as_error(false)
        .tls_config(tls)
        .build()
        .into()
}
