//! Reads what a `file:`, `https:` or `http:` URL holds.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, Request, Uri};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::tls::Connector;
use crate::config::{Settings, TlsSettings};
use crate::platform::{Address, Host, Network, Task};

const PATIENCE: Duration = Duration::from_secs(4);
const MAX_BYTES: usize = 1 << 20;

pub struct Form {
    pub authorization: String,
    pub body: String,
}

/// `None` unless the URL is of a file.
pub fn read_file(host: &dyn Host, url: &str) -> Option<Result<Vec<u8>, String>> {
    let path = url.strip_prefix("file:")?;
    Some(host.read_file(Path::new(path.strip_prefix("//").unwrap_or(path))).map_err(|it| it.to_string()))
}

/// Posts the form, if there is one. A server's certificate is checked against the system's authorities.
pub async fn fetch(
    host: &Arc<dyn Host>,
    network: &dyn Network,
    url: &str,
    form: Option<Form>,
) -> Result<Vec<u8>, String> {
    if let Some(read) = read_file(&**host, url) {
        return read;
    }
    let answer = timeout(PATIENCE, exchange(host, network, url, form)).await;
    answer.map_err(|_| "there was no answer in time")?.map_err(|it| it.to_string())
}

async fn exchange(
    host: &Arc<dyn Host>,
    network: &dyn Network,
    url: &str,
    form: Option<Form>,
) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
    let url: Uri = url.parse()?;
    let (authority, is_tls) = (url.authority().ok_or("it names no host")?, url.scheme_str() == Some("https"));
    let port = authority.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
    let address = Address::new(authority.host().trim_matches(['[', ']']), port);
    let mut connection = network.connect(&address).await?;
    if is_tls {
        let connector = Connector::new(host.clone(), TlsSettings::from_properties(&Settings::new())?)?;
        connection = connector.connect(connection, &address.host).await?;
    }
    let stream = TokioIo::new(tokio::io::join(connection.source, connection.sink));
    let (mut sender, driver) = hyper::client::conn::http1::handshake(stream).await?;
    let _driver = Task::spawn(driver);
    let request = Request::builder().uri(url.path_and_query().map_or("/", |it| it.as_str()));
    let request = request.header(HOST, authority.as_str()).header(ACCEPT, "application/json");
    let request = match form {
        None => request.body(Full::<Bytes>::default()),
        Some(Form { authorization, body }) => {
            (request.method(Method::POST).header(AUTHORIZATION, authorization))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(body.into())
        }
    };
    let response = sender.send_request(request?).await?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()).into());
    }
    Ok(Limited::new(response.into_body(), MAX_BYTES).collect().await?.to_bytes().into())
}
