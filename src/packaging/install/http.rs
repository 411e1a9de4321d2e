//! HTTP and HTTPS, through the proxy that the usual variables name.

use std::io::Read;
use std::time::Duration;

use crate::base::error::{ErrorKind, Result, error};

const ATTEMPTS: u32 = 3;

pub fn is_url(source: &str) -> bool {
    source.starts_with("http://") || source.starts_with("https://")
}

/// Without a password or a signed query, for messages and receipts.
pub fn public(source: &str) -> String {
    let Some((scheme, rest)) = source.split_once("://").filter(|_| is_url(source)) else { return source.to_owned() };
    let rest = rest.split(['?', '#']).next().unwrap_or(rest);
    let host_start = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_start..])
}

/// Calls `read` with the body, and again from the start after a failure that may pass. `read` reports a broken
/// connection as [`ErrorKind::Io`] by returning it on the inside.
pub fn get<T>(url: &str, mut read: impl FnMut(&mut dyn Read) -> Result<Result<T>>) -> Result<T> {
    for attempt in 1.. {
        let outcome = match open(url) {
            Ok(mut body) => read(&mut body)?,
            Err(error) => Err(error),
        };
        match outcome {
            Err(error) if error.kind() == ErrorKind::Io && attempt < ATTEMPTS => {
                std::thread::sleep(Duration::from_millis(300) * attempt)
            }
            outcome => return outcome.map_err(|error| error.in_file(public(url).as_ref())),
        }
    }
    unreachable!("the attempts are bounded")
}

pub fn text(url: &str) -> Result<String> {
    get(url, |body| Ok(std::io::read_to_string(body.take(crate::base::limits::TEXT_BYTES)).map_err(Into::into)))
}

#[cfg(feature = "http")]
fn open(url: &str) -> Result<impl Read + use<>> {
    use ureq::tls::{RootCerts, TlsConfig};
    let patience = Some(Duration::from_secs(30));
    // The provider with post-quantum key exchange needs NASM and minutes to build. What we fetch is public.
    #[allow(deprecated)]
    let provider = std::sync::Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
        .build();
    let config = ureq::Agent::config_builder().tls_config(tls).user_agent(concat!("kpack/", env!("CARGO_PKG_VERSION")));
    let config = config
        .timeout_resolve(patience)
        .timeout_connect(patience)
        .timeout_recv_response(patience)
        .timeout_per_read(patience);
    match config.build().new_agent().get(url).call() {
        Ok(response) => Ok(response.into_body().into_reader()),
        // S3 answers 403 for a file that is not there.
        Err(ureq::Error::StatusCode(status @ (403 | 404 | 410))) => {
            Err(error!(NotFound, "the server answers {status}"))
        }
        Err(ureq::Error::StatusCode(status @ (400..=407 | 409..=428))) => {
            Err(error!(Refused, "the server answers {status}"))
        }
        Err(cause) => Err(error!(Io, "cannot download: {cause}")),
    }
}

#[cfg(not(feature = "http"))]
fn open(_url: &str) -> Result<std::io::Empty> {
    Err(error!(Unsupported, "this kpack was built without the feature `http`"))
}
