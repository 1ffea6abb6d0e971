//! The listener for probes, metrics and the console.

use wire::platform::Address;

use super::kind::items;
use super::scoped::Scoped;
use super::values::Values;
use super::{ClientAuth, TlsSettings};

#[derive(Clone, Debug, PartialEq)]
pub struct HttpConfig {
    pub bind: Address,
    pub tls: Option<TlsSettings>,
    /// Names by which browsers may ask for the console, besides the node's own.
    pub allowed_hosts: Vec<String>,
    /// `None` unless set explicitly.
    pub detailed_metrics: Option<bool>,
    /// `None` unless set explicitly.
    pub shows_records: Option<bool>,
}

impl HttpConfig {
    pub(super) fn read(values: Values, errors: &mut Vec<String>) -> Option<Self> {
        let text = Some(values.text("http.listener")).filter(|it| !it.is_empty())?;
        let read = || {
            let (address, tls) = match text.strip_prefix("https://") {
                Some(address) => (address, Some(read_tls(values)?)),
                None => (text.strip_prefix("http://").unwrap_or(text), None),
            };
            Ok(Self {
                bind: address.parse()?,
                tls,
                allowed_hosts: items(values.text("http.allowed.hosts")).map(String::from).collect(),
                detailed_metrics: values.explicit("http.metrics.detailed"),
                shows_records: values.explicit("http.console.records"),
            })
        };
        read().map_err(|why: String| errors.push(format!("http.listener: {why}"))).ok()
    }
}

fn read_tls(values: Values) -> Result<TlsSettings, String> {
    let tls = TlsSettings::read(&Scoped::new(values.0, Some("http")))?;
    if tls.keystore.is_none() {
        return Err("https needs a certificate; set ssl.keystore.location".into());
    }
    // Health probes have no client certificate.
    Ok(TlsSettings { client_auth: ClientAuth::None, ..tls })
}
