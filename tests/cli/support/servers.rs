//! Web servers and proxies on this machine's loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Sandbox;

type Log = Mutex<Vec<String>>;

pub struct Server {
    pub url: String,
    /// What each request has asked for.
    pub log: Arc<Log>,
}

impl Server {
    fn start(scheme: &str, serve: impl Fn(TcpStream, &Log) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("{scheme}://{}", listener.local_addr().unwrap()), log: Arc::default() };
        let shared = Arc::new((serve, server.log.clone()));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || shared.0(stream, &shared.1));
            }
        });
        server
    }

    /// Serves the sandbox, and cuts the first `cuts` tarballs off half way. With the name of a `NAME.pem` and
    /// `NAME.key` there, it speaks HTTPS. `/moved/PATH` redirects to `/PATH`, `/to/URL` to that URL, and below
    /// `/stalling/` tarballs stop half way.
    pub fn files(s: &Sandbox, cuts: usize, identity: Option<&str>) -> Self {
        let root = s.path("");
        let cuts = AtomicUsize::new(cuts);
        let tls = identity.map(|name| {
            let chain = vec![CertificateDer::from_pem_file(s.path(&format!("{name}.pem"))).unwrap()];
            let key = PrivateKeyDer::from_pem_file(s.path(&format!("{name}.key"))).unwrap();
            #[allow(deprecated)]
            let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
            let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
            Arc::new(config.with_single_cert(chain, key).unwrap())
        });
        Self::start(if tls.is_some() { "https" } else { "http" }, move |stream, log| match &tls {
            Some(tls) => {
                let connection = rustls::ServerConnection::new(tls.clone()).unwrap();
                answer(rustls::StreamOwned::new(connection, stream), &root, &cuts, log)
            }
            None => answer(stream, &root, &cuts, log),
        })
    }

    /// An HTTP proxy. It leads to this machine only, whatever the host's name.
    pub fn proxy() -> Self {
        Self::start("http", |mut client, log| {
            let place = requested(&mut client);
            log.lock().unwrap().push(place.clone());
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            relay(client, place.rsplit(':').next().unwrap().parse().unwrap())
        })
    }

    /// Likewise for SOCKS 5, which is given the host's name.
    pub fn socks() -> Self {
        Self::start("socks5h", |mut client, log| {
            let take = |client: &mut TcpStream, count: u8| {
                let mut bytes = vec![0; count.into()];
                client.read_exact(&mut bytes).map(|()| bytes)
            };
            let methods = take(&mut client, 2)?[1];
            take(&mut client, methods)?;
            client.write_all(&[5, 0])?;
            let length = take(&mut client, 5)?[4];
            let host = String::from_utf8(take(&mut client, length)?).unwrap();
            let port = u16::from_be_bytes(take(&mut client, 2)?.try_into().unwrap());
            log.lock().unwrap().push(format!("{host}:{port}"));
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
            relay(client, port)
        })
    }

    /// It ends each connection at once.
    pub fn closing() -> Self {
        Self::start("http", |_, _| Ok(()))
    }

    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap())
    }
}

/// Reads the head of a request, and returns what it asks for.
fn requested(stream: impl Read) -> String {
    let head: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or("/").replace("%3A", ":").replace("%2B", "+")
}

fn answer(mut stream: impl Read + Write, root: &Path, cuts: &AtomicUsize, log: &Log) -> io::Result<()> {
    let request = requested(&mut stream);
    log.lock().unwrap().push(request.clone());
    let path = request.split('?').next().unwrap();
    let elsewhere = request.strip_prefix("/moved").or(request.strip_prefix("/to/"));
    let (status, body) = match (elsewhere, std::fs::read(root.join(&path.trim_start_matches("/stalling")[1..]))) {
        (Some(place), _) => (format!("302 Found\r\nLocation: {place}"), Vec::new()),
        (_, Ok(body)) => ("200 OK".to_owned(), body),
        _ => ("404 Not Found".to_owned(), Vec::new()),
    };
    let is_tarball = path.ends_with(".zst") && !body.is_empty();
    let stalls = is_tarball && path.starts_with("/stalling");
    let is_cut =
        is_tarball && cuts.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |cuts| cuts.checked_sub(1)).is_ok();
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), &body[..body.len() >> u8::from(is_cut || stalls)]].concat())?;
    if stalls {
        io::copy(&mut stream, &mut io::sink())?;
    }
    stream.flush()
}

fn relay(client: TcpStream, port: u16) -> io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", port))?;
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &client, &mut &server));
        io::copy(&mut &server, &mut &client).and(client.shutdown(Shutdown::Both))
    })
}
