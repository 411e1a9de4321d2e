//! `install` over HTTPS, through proxies, and with secrets in its URLs.

use crate::install::repository;
use crate::support::*;

/// Leaves only the proxies that the rest of the line names.
const CLEAN: &str =
    "unset {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY; export SSL_CERT_FILE=$PWD/ca.pem; rm -rf p;";
const INSTALL: &str = "kpack install --prefix p --arch gfx1100";

/// The repository, with a certificate for `localhost` in `site` from the authority in `ca`.
fn certified() -> Option<Sandbox> {
    let s = has("openssl").then(repository)?;
    s.sh("new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $1.key -out $1.pem -subj /CN=$1 ${@:2}; }
          new ca; new other
          new site -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost");
    Some(s)
}

fn by_name(server: &Server) -> String {
    server.url.replace("127.0.0.1", "localhost")
}

#[test]
fn https_needs_a_trusted_certificate_for_that_host() {
    let Some(s) = certified() else { return };
    let site = Server::files(&s, 0, Some("site"));
    s.sh(&format!("{CLEAN} {INSTALL} {}/moved/repo; test -e p/y.so", by_name(&site)));
    s.fails(&format!("{CLEAN} {INSTALL} {}/repo", site.url)).says("certificate");
    s.fails(&format!("{CLEAN} SSL_CERT_DIR=/none SSL_CERT_FILE=other.pem {INSTALL} {}/repo", by_name(&site)))
        .says("certificate");
}

#[test]
fn each_url_goes_through_the_proxy_of_its_scheme() {
    let Some(s) = certified() else { return };
    let [plain, secure] = [None, Some("site")].map(|identity| by_name(&Server::files(&s, 0, identity)));
    let proxies = [Server::proxy(), Server::proxy(), Server::socks()];
    let [a, b, socks] = proxies.each_ref().map(|proxy| &proxy.url);
    let used = |variables: String, url: &str| {
        s.sh(&format!("{CLEAN} {variables} {INSTALL} {url}/repo; test -e p/y.so"));
        proxies.each_ref().map(|proxy| !proxy.take_log().is_empty())
    };
    let all = format!("http_proxy={a} HTTPS_PROXY={b} ALL_PROXY={socks}");
    assert_eq!(used(all.clone(), &plain), [true, false, false]);
    assert_eq!(used(all.clone(), &secure), [false, true, false]);
    assert_eq!(used(format!("https_proxy={b}"), &plain), [false, false, false]);
    assert_eq!(used(format!("https_proxy={b}"), &format!("{plain}/to/{secure}")), [false, true, false]);
    assert_eq!(used(format!("http_proxy={a} ALL_PROXY={socks}"), &secure), [false, false, true]);
    assert_eq!(used(format!("{all} NO_PROXY='example.org, localhost '"), &secure), [false, false, false]);
}

#[test]
fn a_proxy_that_cannot_be_used_is_not_bypassed() {
    let s = repository();
    let site = Server::files(&s, 0, None);
    let ran = s.fails(&format!("{CLEAN} all_proxy=socks6://me:secret@localhost:1 {INSTALL} {}/repo", site.url));
    assert!(!ran.says("all_proxy does not name a proxy").err.contains("secret"));
    // It is listening, but is no SOCKS proxy.
    let not_socks = Server::closing().url.replace("http", "socks5");
    s.fails(&format!("{CLEAN} all_proxy={not_socks} {INSTALL} {}/repo", site.url)).says("through the proxy 127.0.0.1");
    assert!(site.take_log().is_empty());
}

#[test]
fn a_query_goes_with_every_request_and_into_no_receipt_or_message() {
    let s = repository();
    let site = Server::files(&s, 0, None);
    let url = site.url.replace("//", "//me:secret@");
    for source in ["repo", "repo/", "repo/kpack-index.json", "repo/blas_lib_generic.tar.zst"] {
        let ran =
            s.sh(&format!("rm -rf p; {INSTALL} '{url}/{source}?key=a/secret#x'; cat p/.kpack-install/receipt.json"));
        assert!(!(ran.out + &ran.err).contains("secret"));
        let requests = site.take_log();
        assert!(
            requests.len() > 1 && requests.iter().all(|request| request.ends_with("?key=a/secret")),
            "{requests:?}"
        );
    }
    s.sh("rm -r p repo/*generic.tar.zst; mkdir bad; echo { >bad/kpack-index.json");
    for source in ["repo", "absent", "bad", "to/ftp://x", "a b"] {
        assert!(!s.fails(&format!("{INSTALL} '{url}/{source}?key=secret'")).err.contains("secret"), "{source}");
    }
}
