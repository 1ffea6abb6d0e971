//! TLS on a connection, from either end, with certificates that are read again when their files change.

mod certificate;
mod configs;
mod jks;
mod keys;
mod stores;
mod stream;
mod trust;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use certificate::Certificate;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};
pub use stores::Pem;
use stores::{Files, Material};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use wire::platform::{self, Connection, Host};

use crate::config::TlsSettings;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub struct Acceptor(Reloading<ServerConfig>);

impl Acceptor {
    pub fn new(host: Arc<dyn Host>, settings: TlsSettings) -> Result<Self, String> {
        Reloading::new(host, settings, configs::server).map(Self)
    }

    /// Also returns the client's certificate, if it showed one. The caller sets the time limit.
    pub async fn accept(&self, raw: Connection) -> io::Result<(Connection, Option<Certificate>)> {
        let stream =
            TlsAcceptor::from(self.0.current().0).accept(tokio::io::join(raw.source, raw.sink)).await?;
        let shown = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
        let certificate = shown.map(|it| Certificate::parse(it)).transpose().map_err(io::Error::other)?;
        Ok((stream::split(stream, raw.peer), certificate))
    }

    /// Reads the files now, and not at the next connection.
    pub fn reload(&self) {
        self.0.look(&mut self.0.state.lock());
    }

    /// The certificate that the next client will be shown.
    pub fn certificate(&self) -> Certificate {
        self.0.current().1.expect("a server has one")
    }
}

pub struct Connector(Reloading<ClientConfig>);

impl Connector {
    pub fn new(host: Arc<dyn Host>, settings: TlsSettings) -> Result<Self, String> {
        Reloading::new(host, settings, configs::client).map(Self)
    }

    pub async fn connect(&self, raw: Connection, host: &str) -> io::Result<Connection> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let stream =
            TlsConnector::from(self.0.current().0).connect(name, tokio::io::join(raw.source, raw.sink));
        Ok(stream::split(stream.await?, raw.peer))
    }
}

type Build<T> = fn(&TlsSettings, Material) -> Result<T, String>;
type Built<T> = (Arc<T>, Option<Certificate>);

struct Reloading<T> {
    host: Arc<dyn Host>,
    settings: TlsSettings,
    build: Build<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    built: Built<T>,
    /// The files as last read, even if invalid, so that each fault is logged only once.
    files: Result<Files, String>,
    looked_at: Instant,
}

fn build_from<T>(settings: &TlsSettings, files: &Files, build: Build<T>) -> Result<Built<T>, String> {
    let material = Material::parse(settings, files)?;
    let own = material.identity.as_ref().map(|(chain, _)| Certificate::parse(&chain[0])).transpose()?;
    Ok((Arc::new(build(settings, material)?), own))
}

impl<T> Reloading<T> {
    fn new(host: Arc<dyn Host>, settings: TlsSettings, build: Build<T>) -> Result<Self, String> {
        let files = Files::read(&*host, &settings)?;
        let state = State {
            built: build_from(&settings, &files, build)?,
            files: Ok(files),
            looked_at: platform::now(),
        };
        Ok(Self { host, settings, build, state: state.into() })
    }

    fn current(&self) -> Built<T> {
        let mut state = self.state.lock();
        if platform::now() >= state.looked_at + BETWEEN_LOOKS {
            self.look(&mut state);
        }
        state.built.clone()
    }

    fn look(&self, state: &mut State<T>) {
        state.looked_at = platform::now();
        let files = Files::read(&*self.host, &self.settings);
        if files == state.files {
            return;
        }
        match files.clone().and_then(|files| build_from(&self.settings, &files, self.build)) {
            Ok(built) => {
                tracing::info!("new TLS certificates are in use");
                state.built = built;
            }
            Err(why) => tracing::warn!("the earlier TLS certificates stay in use, because {why}"),
        }
        state.files = files;
    }
}
