//! The proxy for a URL, from the variables that curl reads.

#![cfg(feature = "http")]

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

use crate::base::error::{Result, error};

/// A proxy that is named and cannot be used is an error, since going around it might be what its user fears most.
pub fn for_url(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let setting = |name: &str| {
        let with_value = |name: String| Some((variable(&name).filter(|value| !value.trim().is_empty())?, name));
        with_value(name.to_ascii_lowercase()).or_else(|| with_value(name.to_ascii_uppercase()))
    };
    let host = url.host().unwrap_or_default();
    if setting("no_proxy").is_some_and(|(list, _)| list.split([',', ' ', '\t']).any(|entry| exempts(entry, host))) {
        return Ok(None);
    }
    let own = format!("{}_proxy", url.scheme_str().unwrap_or_default());
    let Some((value, name)) = setting(&own).or_else(|| setting("all_proxy")) else { return Ok(None) };
    // The value may hold a password, so it is not shown.
    let unusable = |_| {
        error!(Refused, "{name} does not name a proxy that kpack can use")
            .with_hint("its scheme must be http, https, socks4, socks4a, socks5 or socks5h")
    };
    Proxy::new(value.trim()).map(Some).map_err(unusable)
}

/// Whether an entry of `NO_PROXY` stands for the host.
fn exempts(entry: &str, host: &str) -> bool {
    let plain = |text: &str| text.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let (entry, host) = (plain(entry), plain(host));
    if let Some(start) = entry.strip_suffix('*') {
        return host.starts_with(start);
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        return entry.parse() == Ok(address) || entry.parse::<IpNet>().is_ok_and(|network| network.contains(&address));
    }
    let domain = entry.trim_start_matches(['*', '.']);
    !domain.is_empty() && host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.to_owned());
        for_url(&url.parse().unwrap(), variable).unwrap().map(|proxy| proxy.host().to_owned())
    }

    #[test]
    fn the_scheme_chooses_and_lower_case_comes_first() {
        let all = [("https_proxy", "a:1"), ("HTTPS_PROXY", "b:1"), ("HTTP_PROXY", "c:1"), ("ALL_PROXY", "socks5h://d")];
        assert_eq!(chosen("https://x/", &all).unwrap(), "a");
        assert_eq!(chosen("http://x/", &all).unwrap(), "c");
        assert_eq!(chosen("https://x/", &all[2..]).unwrap(), "d");
        assert_eq!(chosen("http://x/", &all[..2]), None);
        assert_eq!(chosen("https://x/", &[("https_proxy", ""), all[2]]), None);
    }

    #[test]
    fn exemptions_are_domains_addresses_and_networks() {
        let variables = [("all_proxy", "p:1"), ("NO_PROXY", " one.test, .Two.test  10.0.0.0/8,,::1, 192.168.* ,0.1")];
        for host in ["one.test", "a.ONE.test.", "two.test", "b.two.test:8", "10.2.3.4", "[::1]", "192.168.0.9"] {
            assert_eq!(chosen(&format!("http://{host}/"), &variables), None, "{host}");
        }
        for host in ["none.test", "one.test.org", "11.0.0.1", "[::2]"] {
            assert!(chosen(&format!("http://{host}/"), &variables).is_some(), "{host}");
        }
        assert_eq!(chosen("http://x/", &[variables[0], ("no_proxy", "*")]), None);
    }
}
