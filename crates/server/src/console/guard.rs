//! Protects the console from other web pages: against DNS rebinding and cross-site requests.

use std::net::IpAddr;

use crate::http::Request;

/// `names` are the host names that mean this server, besides `localhost`.
pub fn check(request: &Request, names: &[String]) -> Result<(), &'static str> {
    let authority = request.header("host").unwrap_or_default();
    // DNS rebinding: a page can point its own host name at this address, and so gain the same origin.
    if !is_ours(authority, names) {
        return Err(
            "the console does not know itself by that host name; use its IP address, or on a node add the \
                    name to http.allowed.hosts",
        );
    }
    let is_own_origin = |origin: &str| origin.split_once("://").is_some_and(|(_, it)| it == authority);
    let is_foreign = request.header("origin").is_some_and(|it| !is_own_origin(it))
        || request.header("sec-fetch-site").is_some_and(|it| it != "same-origin" && it != "none");
    // A link from another site may open the front page, which does nothing until its user acts.
    if is_foreign && request.route() != ("GET", "/") {
        return Err("the console takes no requests from other pages");
    }
    Ok(())
}

fn is_ours(authority: &str, names: &[String]) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    };
    let mut names = names.iter().map(String::as_str).filter(|it| !it.is_empty()).chain(["localhost"]);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || names.any(|it| it.eq_ignore_ascii_case(host))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_addresses_and_known_names_are_ours() {
        let is_ours = |host| super::is_ours(host, &["kafka-1".into(), String::new()]);
        assert_eq!(
            ["127.0.0.1:9080", "[::1]:9080", "[::1]", "LOCALHOST", "kafka-1:80"].map(is_ours),
            [true; 5]
        );
        assert_eq!(
            ["", "evil.test:9080", "localhost.evil.test", "127.0.0.1.evil.test:1"].map(is_ours),
            [false; 4]
        );
    }
}
