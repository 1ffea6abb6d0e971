//! Reads what a `file:`, `https:` or `http:` URL holds.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::LOCATION;
use hyper::{Response, Uri};
use iri_string::types::{UriAbsoluteStr, UriReferenceStr};
use tokio::time::timeout;
use wire::platform::{Address, Host, Network};

use super::tls::Connector;
use crate::config::{Settings, TlsSettings};
use crate::http;

const PATIENCE: Duration = Duration::from_secs(4);
const MAX_REDIRECTS: usize = 5;

type Fault = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub struct Form {
    pub authorization: String,
    pub body: String,
}

/// `None` unless the URL is of a file.
pub fn read_file(host: &dyn Host, url: &str) -> Option<Result<Vec<u8>, String>> {
    let path = url.strip_prefix("file:")?;
    Some(host.read_file(Path::new(path.strip_prefix("//").unwrap_or(path))).map_err(|it| it.to_string()))
}

/// Reads a URL, with a POST if there is a form. A server's certificate is checked against the
/// system's authorities.
pub async fn fetch(
    host: &Arc<dyn Host>,
    network: &dyn Network,
    url: &str,
    form: Option<Form>,
) -> Result<Vec<u8>, String> {
    if let Some(read) = read_file(&**host, url) {
        return read;
    }
    let answer = timeout(PATIENCE, follow(host, network, url, form)).await;
    answer.map_err(|_| "there was no answer in time")?.map_err(|it| it.to_string())
}

/// The URL without its user info and query, which can hold a password. For logs and errors.
pub fn without_secrets(url: &str) -> String {
    let url = url.split_once('?').map_or(url, |(before, _)| before);
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, place))) if scheme != "file" => format!("{scheme}://{place}"),
        _ => url.into(),
    }
}

/// Sends the request and follows redirects. A request with a form is never redirected, because the form
/// holds a secret.
async fn follow(
    host: &Arc<dyn Host>,
    network: &dyn Network,
    url: &str,
    form: Option<Form>,
) -> Result<Vec<u8>, Fault> {
    let mut url = url.to_owned();
    for _ in 0..=MAX_REDIRECTS {
        let response = request(host, network, &url, form.clone()).await?;
        let status = response.status();
        match response.headers().get(LOCATION) {
            _ if status.is_success() => return Ok(response.into_body().into()),
            Some(location) if status.is_redirection() && form.is_none() => {
                url = redirected(&url, location.to_str()?)?;
            }
            _ => return Err(format!("it answered {status}").into()),
        }
    }
    Err(format!("it redirects more than {MAX_REDIRECTS} times").into())
}

fn redirected(from: &str, location: &str) -> Result<String, Fault> {
    let to = UriReferenceStr::new(location)?.resolve_against(UriAbsoluteStr::new(from)?).to_string();
    if to.starts_with("https://") || (to.starts_with("http://") && from.starts_with("http://")) {
        Ok(to)
    } else {
        Err(format!("it redirects to {}, which is less safe", without_secrets(&to)).into())
    }
}

async fn request(
    host: &Arc<dyn Host>,
    network: &dyn Network,
    url: &str,
    form: Option<Form>,
) -> Result<Response<Bytes>, Fault> {
    let url: Uri = url.parse()?;
    let (authority, is_tls) = (url.authority().ok_or("it names no host")?, url.scheme_str() == Some("https"));
    let port = authority.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
    let address = Address::new(authority.host().trim_matches(['[', ']']), port);
    let mut connection = network.connect(&address).await?;
    if is_tls {
        let connector = Connector::new(host.clone(), TlsSettings::from_properties(&Settings::new())?)?;
        connection = connector.connect(connection, &address.host).await?;
    }
    let path = url.path_and_query().map_or("/", |path| path.as_str());
    let mut headers = vec![("accept", "application/json")];
    if let Some(form) = &form {
        headers.push(("authorization", &form.authorization));
        headers.push(("content-type", "application/x-www-form-urlencoded"));
    }
    let body = form.as_ref().map(|form| form.body.clone().into_bytes());
    Ok(http::exchange(connection, authority.as_str(), path, &headers, body).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_resolved_against_its_source_and_never_leaves_tls() {
        let to = |from, location| redirected(from, location).map_err(|it| it.to_string());
        assert_eq!(to("https://id.test/realm/keys", "../v2/keys").unwrap(), "https://id.test/v2/keys");
        assert_eq!(to("http://id.test/keys", "https://new.test/keys").unwrap(), "https://new.test/keys");
        for location in ["http://id.test/keys", "file:///etc/keys"] {
            assert!(to("https://id.test/keys", location).unwrap_err().contains("less safe"));
        }
    }

    #[test]
    fn a_url_is_shown_without_its_password_and_query() {
        assert_eq!(without_secrets("https://me:pw@id.test/keys?token=t"), "https://id.test/keys");
        assert_eq!(without_secrets("file:///keys@2.json"), "file:///keys@2.json");
    }
}
