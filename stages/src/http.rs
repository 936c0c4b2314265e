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

/// Adds the key that SGLang's admin routes ask for, from the variable that its own clients read.
pub fn as_sglang_admin<Body>(request: ureq::RequestBuilder<Body>) -> ureq::RequestBuilder<Body> {
    match std::env::var("SGLANG_ADMIN_API_KEY") {
        Ok(key) if !key.is_empty() => request.header("authorization", format!("Bearer {key}")),
        _ => request,
    }
}
