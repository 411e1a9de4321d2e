//! HTTP and HTTPS. A thread of its own does whatever can block, so that a download can be given up at any time.

use std::io::{self, Read};
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError};

use crate::base::error::{Error, ErrorKind, InFile, Result, ensure, error};
use crate::base::progress::Progress;
use crate::system::wait::{Patience, TICK, Wait};

const ATTEMPTS: u32 = 3;
/// For the answer to a request, and then for each `LEAST_BYTES` of it. A server that drips cannot hold us for ever.
const PATIENCE: Patience = Patience { silent: Duration::from_secs(3), most: Duration::from_secs(30) };
const LEAST_BYTES: usize = 1000;
const CHUNK_BYTES: usize = 128 << 10;

pub fn is_url(source: &str) -> bool {
    ["http://", "https://"]
        .iter()
        .any(|scheme| source.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)))
}

/// The URL up to its query, and the query with its `?`. A fragment is for no server.
pub fn split_query(url: &str) -> (&str, &str) {
    let url = url.split('#').next().unwrap_or_default();
    url.split_at(url.find('?').unwrap_or(url.len()))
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
pub fn get<T>(
    url: &str,
    progress: &dyn Progress,
    mut read: impl FnMut(&mut dyn Read) -> Result<Result<T>>,
) -> Result<T> {
    let mut attempt = 1;
    loop {
        let outcome = match Download::start(url, progress) {
            Ok(mut body) => read(&mut body)?,
            Err(error) => Err(error),
        };
        ensure!(!progress.cancelled(), Interrupted, "interrupted");
        let may_pass = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Io);
        if !may_pass || attempt == ATTEMPTS {
            return outcome.in_file(public(url));
        }
        std::thread::sleep(Duration::from_millis(300) * attempt);
        attempt += 1;
    }
}

pub fn text(url: &str, progress: &dyn Progress) -> Result<String> {
    get(url, progress, |body| {
        let text = io::read_to_string(body.take(crate::base::limits::TEXT_BYTES));
        Ok(text.map_err(Error::from))
    })
}

/// The body of an answer, as it arrives.
struct Download<'a> {
    /// An empty chunk is the end.
    chunks: Receiver<Result<Vec<u8>>>,
    chunk: io::Cursor<Vec<u8>>,
    has_ended: bool,
    wait: Wait<'a>,
    /// What has come since the wait began.
    recent_bytes: usize,
}

impl<'a> Download<'a> {
    /// Returns once the body has begun.
    fn start(url: &str, progress: &'a dyn Progress) -> Result<Self> {
        let (sender, chunks) = channel::bounded(8);
        let wait = Wait::new(public(url), PATIENCE, progress);
        let url = url.to_owned();
        let receive = move || {
            let pass_on = || {
                let mut body = open(&url)?;
                let mut buffer = vec![0; CHUNK_BYTES];
                loop {
                    let count = body.read(&mut buffer).map_err(|cause| error!(Io, "{cause}"))?;
                    if sender.send(Ok(buffer[..count].to_vec())).is_err() || count == 0 {
                        return Ok(());
                    }
                }
            };
            // Nobody may be listening any more.
            let _ = pass_on().map_err(|failure| sender.send(Err(failure)));
        };
        std::thread::Builder::new().spawn(receive)?;
        let mut download = Self { chunks, chunk: io::Cursor::default(), has_ended: false, wait, recent_bytes: 0 };
        download.next_chunk()?;
        Ok(download)
    }

    fn next_chunk(&mut self) -> Result<()> {
        // The time that our reader took over the last chunk is not the server's.
        if self.recent_bytes >= LEAST_BYTES {
            self.recent_bytes = 0;
            self.wait.restart();
        }
        let chunk = loop {
            self.wait.go_on()?;
            match self.chunks.recv_timeout(TICK) {
                Ok(chunk) => break chunk?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(error!(Io, "the connection is lost")),
            }
        };
        self.recent_bytes += chunk.len();
        self.has_ended = chunk.is_empty();
        self.chunk = io::Cursor::new(chunk);
        Ok(())
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 && !self.has_ended {
            self.next_chunk().map_err(io::Error::other)?;
        }
        self.chunk.read(buffer)
    }
}

/// Follows redirects itself, since each URL on the way may need another proxy.
#[cfg(feature = "http")]
fn open(url: &str) -> Result<impl Read + use<>> {
    const MOST_REDIRECTS: usize = 10;
    let mut url = url.split('#').next().unwrap_or_default().to_owned();
    for _ in 0..=MOST_REDIRECTS {
        let response = request(&url)?;
        let location = response.headers().get("location").and_then(|location| location.to_str().ok());
        match (response.status().as_u16(), location) {
            (200..=299, _) => return Ok(response.into_body().into_reader()),
            (300..=399, Some(location)) => {
                url =
                    resolve(&url, location).ok_or_else(|| error!(Refused, "the server redirects to no usable URL"))?;
            }
            // S3 answers 403 for a file that is not there.
            (status @ (403 | 404 | 410), _) => return Err(error!(NotFound, "the server answers {status}")),
            (status @ (408 | 429 | 500..), _) => return Err(error!(Io, "the server answers {status}")),
            (status, _) => return Err(error!(Refused, "the server answers {status}")),
        }
    }
    Err(error!(Refused, "the server redirects more than {MOST_REDIRECTS} times"))
}

/// The URL that a redirect leads to. Parsers of RFC 3986 refuse characters that real servers send, such as `[`.
#[cfg(feature = "http")]
fn resolve(base: &str, location: &str) -> Option<String> {
    let (scheme, rest) = split_query(base).0.split_once("://")?;
    let (host, base_path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (path, query) = split_query(location);
    if path.starts_with("//") {
        return Some(format!("{scheme}:{path}{query}"));
    }
    if path.split('/').next()?.contains(':') {
        return is_url(path).then(|| format!("{path}{query}"));
    }
    let directory = base_path.rsplit_once('/').unwrap_or_default().0;
    let path = match path {
        "" => base_path.to_owned(),
        path if path.starts_with('/') => path.to_owned(),
        path => format!("{directory}/{path}"),
    };
    let mut parts = Vec::new();
    for part in path.split('/').skip(1).filter(|part| *part != ".") {
        if part == ".." {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    Some(format!("{scheme}://{host}/{}{query}", parts.join("/")))
}

#[cfg(feature = "http")]
fn request(url: &str) -> Result<ureq::http::Response<ureq::Body>> {
    use ureq::tls::{RootCerts, TlsConfig};
    let uri: ureq::http::Uri = url.parse().map_err(|cause| error!(Refused, "not a usable URL: {cause}"))?;
    let proxy = super::proxy::for_url(&uri, |name| std::env::var(name).ok())?;
    let route = proxy.as_ref().map(|proxy| format!(" through the proxy {}:{}", proxy.host(), proxy.port()));
    // These only end a thread that has been given up.
    let timeout = Some(PATIENCE.most * 2);
    // The provider with post-quantum key exchange needs NASM and minutes to build. What we fetch is public.
    #[allow(deprecated)]
    let provider = std::sync::Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider)
        .build();
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("kpack/", env!("CARGO_PKG_VERSION")))
        .proxy(proxy)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_resolve(timeout)
        .timeout_connect(timeout)
        .timeout_recv_response(timeout)
        .timeout_per_read(timeout);
    config.build().new_agent().get(uri).call().map_err(|cause| match cause {
        // Its text has the whole URL.
        ureq::Error::BadUri(_) => error!(Refused, "not a usable URL"),
        cause => error!(Io, "cannot download{}: {cause}", route.unwrap_or_default()),
    })
}

#[cfg(not(feature = "http"))]
fn open(_url: &str) -> Result<io::Empty> {
    Err(error!(Unsupported, "this kpack was built without the feature `http`"))
}

#[cfg(all(test, feature = "http"))]
mod tests {
    use super::*;

    #[test]
    fn redirects_may_be_relative_and_hold_odd_characters() {
        for (location, url) in [
            ("x?a[0]=b|c", "https://me@h:1/v[1]/d/x?a[0]=b|c"),
            ("./../x", "https://me@h:1/v[1]/x"),
            ("/../x#y", "https://me@h:1/x"),
            ("?new", "https://me@h:1/v[1]/d/f?new"),
            ("//other/x", "https://other/x"),
            ("HTTP://other/x?y", "HTTP://other/x?y"),
        ] {
            assert_eq!(resolve("https://me@h:1/v[1]/d/f?old/z", location).unwrap(), url);
        }
        assert_eq!(resolve("https://h", "file:///etc/passwd"), None);
    }
}
