//! HTTP and HTTPS, through the proxy that the usual variables name.

use std::io::Read;
use std::time::Duration;

use crate::base::error::{Error, ErrorKind, InFile, Result, error};

const ATTEMPTS: u32 = 3;

pub fn is_url(source: &str) -> bool {
    source.starts_with("http://") || source.starts_with("https://")
}

/// The source without a password or a signed query, for messages and receipts.
pub fn public(source: &str) -> String {
    if !is_url(source) {
        return source.to_owned();
    }
    let (scheme, rest) = source.split_once("://").expect("a URL has a scheme");
    let query_start = rest.find(['?', '#']).unwrap_or(rest.len());
    let path_start = rest[..query_start].find('/').unwrap_or(query_start);
    let host_start = rest[..path_start].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_start..query_start])
}

/// Calls `read` with the body, and again from the start after a failure that may pass. `read` reports a broken
/// connection as an inner error of [`ErrorKind::Io`]; its outer error is final.
pub fn get<T>(url: &str, mut read: impl FnMut(&mut dyn Read) -> Result<Result<T>>) -> Result<T> {
    let mut attempt = 1;
    loop {
        let outcome = match open(url) {
            Ok(mut body) => read(&mut body)?,
            Err(error) => Err(error),
        };
        let may_pass = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Io);
        if !may_pass || attempt == ATTEMPTS {
            return outcome.in_file(public(url));
        }
        std::thread::sleep(Duration::from_millis(300) * attempt);
        attempt += 1;
    }
}

pub fn text(url: &str) -> Result<String> {
    get(url, |body| {
        let text = std::io::read_to_string(body.take(crate::base::limits::TEXT_BYTES));
        Ok(text.map_err(Error::from))
    })
}

#[cfg(feature = "http")]
fn open(url: &str) -> Result<impl Read + use<>> {
    use ureq::tls::{RootCerts, TlsConfig};
    let timeout = Some(Duration::from_secs(30));
    // The provider with post-quantum key exchange needs NASM and minutes to build. What we fetch is public.
    #[allow(deprecated)]
    let provider = std::sync::Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
        .build();
    let config = ureq::Agent::config_builder().tls_config(tls).user_agent(concat!("kpack/", env!("CARGO_PKG_VERSION")));
    let config = config
        .timeout_resolve(timeout)
        .timeout_connect(timeout)
        .timeout_recv_response(timeout)
        .timeout_per_read(timeout);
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
