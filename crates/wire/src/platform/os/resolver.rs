//! Resolves host names. A look-up can hang for minutes when a name server fails.
//!
//! So each look-up runs on its own thread, apart from the disk threads, and each name has at most one
//! look-up in progress.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

/// Callers that retry many times a second share an answer for this long.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// How long a caller waits for a new answer before using the previous answer.
const PATIENCE: Duration = Duration::from_millis(100);
const MAX_NAMES: usize = 4096;

pub static SYSTEM: LazyLock<Resolver> = LazyLock::new(|| {
    Resolver::new(Arc::new(|host| Ok((host, 0).to_socket_addrs()?.map(|it| it.ip()).collect())))
});

type LookUp = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

pub struct Resolver {
    look_up: LookUp,
    names: Mutex<BTreeMap<String, watch::Sender<Name>>>,
}

#[derive(Default)]
struct Name {
    /// The addresses from the last successful look-up.
    addresses: Vec<IpAddr>,
    /// The error of the last look-up, if it failed.
    failure: Option<String>,
    began_at: Option<Instant>,
    is_open: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Found {
    /// Never empty. IPv4 addresses come first, as in Kafka.
    pub addresses: Vec<IpAddr>,
    /// The latest look-up has failed or has not finished, so the host may have moved.
    pub is_stale: bool,
}

impl Resolver {
    fn new(look_up: LookUp) -> Self {
        Self { look_up, names: Mutex::default() }
    }

    pub async fn resolve(&self, host: &str) -> io::Result<Found> {
        if let Ok(address) = host.parse() {
            return Ok(Found { addresses: vec![address], is_stale: false });
        }
        let mut name = self.refresh(host)?;
        let patience = match &*name.borrow() {
            Name { addresses, began_at: Some(at), .. } if !addresses.is_empty() => {
                PATIENCE.saturating_sub(at.elapsed())
            }
            _ => Duration::MAX,
        };
        _ = timeout(patience, name.wait_for(|it| !it.is_open)).await;
        let Name { addresses, failure, is_open, .. } = &*name.borrow();
        if addresses.is_empty() {
            let why = failure.as_deref().unwrap_or("it has no address");
            return Err(io::Error::other(format!("the name {host} cannot be looked up: {why}")));
        }
        Ok(Found { addresses: addresses.clone(), is_stale: *is_open || failure.is_some() })
    }

    fn refresh(&self, host: &str) -> io::Result<watch::Receiver<Name>> {
        let mut names = self.names.lock();
        if names.len() >= MAX_NAMES && !names.contains_key(host) {
            names.retain(|_, it| it.borrow().is_open);
            if names.len() >= MAX_NAMES {
                return Err(io::Error::other(format!("{MAX_NAMES} look-ups hang; check the name server")));
            }
        }
        let name = names.entry(host.into()).or_default();
        let is_due = |it: &Name| !it.is_open && it.began_at.is_none_or(|at| at.elapsed() >= FRESH_FOR);
        if is_due(&name.borrow()) {
            name.send_modify(|it| (it.is_open, it.began_at) = (true, Some(crate::platform::now())));
            let (own, look_up, host) = (name.clone(), self.look_up.clone(), host.to_owned());
            let thread = std::thread::Builder::new().name("resolver".into());
            if let Err(error) = thread.spawn(move || record_outcome(&own, look_up(&host))) {
                record_outcome(name, Err(error));
            }
        }
        Ok(name.subscribe())
    }
}

fn record_outcome(name: &watch::Sender<Name>, outcome: io::Result<Vec<IpAddr>>) {
    name.send_modify(|it| {
        (it.is_open, it.failure) = (false, outcome.as_ref().err().map(io::Error::to_string));
        if let Ok(mut addresses) = outcome {
            addresses.sort_by_key(IpAddr::is_ipv6);
            it.addresses = addresses;
        }
    });
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::mpsc;

    use super::*;

    const HOME: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    #[tokio::test]
    async fn the_last_good_address_serves_while_one_look_up_hangs_or_fails() {
        let (answers, asked) = mpsc::channel::<io::Result<Vec<IpAddr>>>();
        let (asked, count) = (Mutex::new(asked), Arc::new(AtomicUsize::new(0)));
        let counted = count.clone();
        let resolver = Resolver::new(Arc::new(move |_| {
            counted.fetch_add(1, Ordering::SeqCst);
            asked.lock().recv().unwrap()
        }));
        let found = |is_stale| Found { addresses: vec![HOME], is_stale };
        answers.send(Ok(vec![HOME])).unwrap();
        assert_eq!(resolver.resolve("node").await.unwrap(), found(false));

        let name = resolver.names.lock()["node"].clone();
        for _ in 0..3 {
            name.send_modify(|it| it.began_at = Some(crate::platform::now() - FRESH_FOR));
            assert_eq!(resolver.resolve("node").await.unwrap(), found(true));
        }
        answers.send(Err(io::Error::other("no server"))).unwrap();
        name.subscribe().wait_for(|it| !it.is_open).await.unwrap();
        assert_eq!(count.load(Ordering::SeqCst), 2);
        assert_eq!(name.borrow().addresses, [HOME]);

        answers.send(Err(io::Error::other("no server"))).unwrap();
        let error = resolver.resolve("other").await.unwrap_err();
        assert_eq!(error.to_string(), "the name other cannot be looked up: no server");
    }
}
