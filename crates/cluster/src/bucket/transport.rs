//! HTTP/1.1 for `object_store`, over the platform's network, with connections that are kept for the next call.

use std::collections::VecDeque;
use std::error::Error;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::HOST;
use hyper::{Method, Response};
use hyper_util::rt::TokioIo;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse,
    HttpService,
};
use parking_lot::Mutex;
use wire::platform::{self, Address, Platform, Task};

use super::failure::{Breakdown, Refusal, causes};
use crate::config::{Secret, Settings, Store, TlsSettings};
use crate::security::tls::Connector;

const MAX_KEPT: usize = 32;
/// A firewall may forget a connection that is idle for longer, and a call on it would hang.
const MAX_IDLE: Duration = Duration::from_secs(15);
/// Enough for a page of the longest names.
const MAX_ANSWER_BYTES: usize = 8 << 20;
const MAX_REFUSAL_BYTES: usize = 64 << 10;

type Fault = Box<dyn Error + Send + Sync>;

/// In a request's extensions, replaces `MAX_ANSWER_BYTES`.
#[derive(Clone, Copy)]
pub struct AnswerLimit(pub usize);

#[derive(Clone)]
pub struct Transport(Arc<Shared>);

struct Shared {
    platform: Platform,
    tls_settings: TlsSettings,
    /// Made at the first use, so that plain HTTP needs no certificates on the machine.
    tls: OnceLock<Connector>,
    /// The oldest is first.
    kept: Mutex<VecDeque<(Instant, Link)>>,
}

#[derive(Clone, PartialEq)]
struct Route {
    address: Address,
    is_tls: bool,
    /// Uploads run on other threads, and a connection stays with the threads that made it.
    is_upload: bool,
}

/// A call owns its link, so a call that is dropped halfway closes the connection.
struct Link {
    route: Route,
    sender: SendRequest<HttpRequestBody>,
    _driver: Task<hyper::Result<()>>,
}

impl Transport {
    pub fn new(platform: &Platform, truststore: Option<&Path>) -> Result<Self, String> {
        let tls_settings = TlsSettings {
            truststore: truststore.map(|path| Store::File { path: path.into(), password: Secret::default() }),
            ..TlsSettings::from_properties(&Settings::new())?
        };
        let shared =
            Shared { platform: platform.clone(), tls_settings, tls: OnceLock::new(), kept: Mutex::default() };
        if truststore.is_some() {
            shared
                .tls()
                .map_err(|why| format!("remote.storage.truststore.location cannot be used: {why}"))?;
        }
        Ok(Self(Arc::new(shared)))
    }
}

impl Shared {
    fn tls(&self) -> Result<&Connector, String> {
        if let Some(connector) = self.tls.get() {
            return Ok(connector);
        }
        let connector = Connector::new(self.platform.host.clone(), self.tls_settings.clone())?;
        Ok(self.tls.get_or_init(|| connector))
    }

    async fn dial(&self, route: &Route) -> Result<Link, Fault> {
        let mut connection = self.platform.network.connect(&route.address).await?;
        if route.is_tls {
            connection = self.tls()?.connect(connection, &route.address.host).await?;
        }
        let stream = TokioIo::new(tokio::io::join(connection.source, connection.sink));
        let (sender, driver) = http1::handshake(stream).await?;
        Ok(Link { route: route.clone(), sender, _driver: Task::spawn(driver) })
    }

    fn take(&self, route: &Route) -> Option<Link> {
        let (now, mut kept) = (platform::now(), self.kept.lock());
        kept.retain(|(since, link)| now - *since < MAX_IDLE && !link.sender.is_closed());
        let newest = kept.iter().rposition(|(_, link)| link.route == *route)?;
        kept.remove(newest).map(|(_, link)| link)
    }

    fn keep(&self, link: Link) {
        let mut kept = self.kept.lock();
        if kept.len() == MAX_KEPT {
            kept.pop_front();
        }
        kept.push_back((platform::now(), link));
    }

    async fn send(&self, route: &Route, request: HttpRequest) -> Result<(Link, Response<Incoming>), Fault> {
        // The server may have closed a kept connection just now. Every call here is safe to repeat.
        if let Some(link) = self.take(route)
            && let Ok(answered) = link.send(request.clone()).await
        {
            return Ok(answered);
        }
        self.dial(route).await?.send(request).await
    }
}

impl Link {
    async fn send(mut self, request: HttpRequest) -> Result<(Self, Response<Incoming>), Fault> {
        self.sender.ready().await?;
        let response = self.sender.send_request(request).await?;
        Ok((self, response))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let route = take_route(&mut request)
            .map_err(|why| HttpError::new_boxed(HttpErrorKind::InvalidRequest, why))?;
        let limit = request.extensions().get::<AnswerLimit>().map_or(MAX_ANSWER_BYTES, |it| it.0);
        let broken = |kind, fault: Fault| {
            let why = causes(&*fault).last().expect("it begins with the fault").to_string();
            HttpError::new(kind, Breakdown { server: route.address.to_string(), why })
        };
        let sent = self.0.send(&route, request).await;
        let (link, response) = sent.map_err(|fault| broken(HttpErrorKind::Request, fault))?;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            let body = read(body, MAX_REFUSAL_BYTES).await;
            // A refused upload may still be sending.
            if body.is_ok() && !route.is_upload {
                self.0.keep(link);
            }
            let body = body.unwrap_or_default();
            return Err(Refusal::new(route.address.to_string(), head.status, &head.headers, &body).into());
        }
        let body = read(body, limit).await.map_err(|fault| {
            let was_cut_off = fault.is::<hyper::Error>();
            broken(if was_cut_off { HttpErrorKind::Interrupted } else { HttpErrorKind::Decode }, fault)
        })?;
        self.0.keep(link);
        Ok(Response::from_parts(head, body.into()))
    }
}

/// Leaves only the path in the request's first line, as a server that is not a proxy expects.
fn take_route(request: &mut HttpRequest) -> Result<Route, Fault> {
    let uri = request.uri().clone();
    let (authority, is_tls) =
        (uri.authority().ok_or("the address has no host")?, uri.scheme_str() != Some("http"));
    let port = authority.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
    request.headers_mut().entry(HOST).or_insert(authority.as_str().parse()?);
    *request.uri_mut() = uri.path_and_query().map_or("/", |it| it.as_str()).parse()?;
    let address = Address::new(authority.host().trim_matches(['[', ']']), port);
    Ok(Route { address, is_tls, is_upload: request.method() == Method::PUT })
}

/// Copies the body once, into one buffer, which `object_store` passes on as it is.
async fn read(mut body: Incoming, limit: usize) -> Result<Bytes, Fault> {
    let too_long = || format!("its answer is longer than {limit} bytes").into();
    let announced = body.size_hint().lower();
    if announced > limit as u64 {
        return Err(too_long());
    }
    let mut bytes = Vec::with_capacity(announced as usize);
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        if data.len() > limit - bytes.len() {
            return Err(too_long());
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes.into())
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
