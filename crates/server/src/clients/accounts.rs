//! What each client has done lately on one broker, within fixed bounds.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use wire::clients::{ClientRates, ClientReport, DescribeClientsRequest, DescribeClientsResponse, TopicUse};
use wire::{ErrorCode, TopicId};

use super::line::{Activity, Software};
use super::window::{Ticks, Window};

/// Past a bound on client ids, a source's further ids share one account. A client that invents ids therefore crowds
/// out no other source, and is still seen with all its load.
const MAX_IDS_OF_SOURCE: usize = 1000;
const MAX_IDS: usize = 10_000;
/// Further sources share one account, which has no user and no address.
const MAX_SOURCES: usize = 10_000;
pub const MAX_TOPICS_OF_CLIENT: usize = 1000;
/// For all clients together.
const MAX_TOPICS: usize = 50_000;
const MAX_REPORTED_CLIENTS: usize = 1000;
const MAX_REPORTED_TOPICS: usize = 50;

pub struct Accounts {
    ticks: Ticks,
    sources: BTreeMap<Source, BTreeMap<Option<String>, Account>>,
    ids: usize,
    topics: usize,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    user: String,
    address: Option<IpAddr>,
}

#[derive(Default)]
struct Account {
    first_tick: u64,
    software: Software,
    /// Counted anew for each report.
    connections: u32,
    counts: Window<ClientRates>,
    acks: Option<i16>,
    last_error: Option<ErrorCode>,
    topics: BTreeMap<TopicId, TopicAccount>,
}

#[derive(Default)]
struct TopicAccount {
    written: Window<f64>,
    read: Window<f64>,
}

impl Accounts {
    pub fn new(now: Instant) -> Self {
        Self { ticks: Ticks::new(now), sources: BTreeMap::new(), ids: 0, topics: 0 }
    }

    /// Begins the next second, and forgets what is old.
    pub fn advance(&mut self, now: Instant) {
        self.ticks.advance(now);
        let Self { ticks, sources, ids, topics } = self;
        (*ids, *topics) = (0, 0);
        sources.retain(|_, accounts| {
            accounts.retain(|_, account| account.counts.is_recent(ticks));
            for account in accounts.values_mut() {
                account
                    .topics
                    .retain(|_, topic| topic.written.is_recent(ticks) || topic.read.is_recent(ticks));
                *topics += account.topics.len();
            }
            *ids += accounts.len();
            !accounts.is_empty()
        });
    }

    fn find(&mut self, user: &str, address: IpAddr, mut client_id: Option<String>) -> (&mut Account, &Ticks) {
        let mut source = Source { user: user.into(), address: Some(address) };
        if self.sources.len() >= MAX_SOURCES && !self.sources.contains_key(&source) {
            (source, client_id) = (Source::default(), None);
        }
        let accounts = self.sources.entry(source).or_default();
        if (accounts.len() >= MAX_IDS_OF_SOURCE || self.ids >= MAX_IDS) && !accounts.contains_key(&client_id)
        {
            client_id = None;
        }
        let account = accounts.entry(client_id).or_insert_with(|| {
            self.ids += 1;
            Account { first_tick: self.ticks.current(), ..Account::default() }
        });
        (account, &self.ticks)
    }

    pub fn add(&mut self, user: &str, address: IpAddr, software: &Software, activity: Activity) {
        let mut topics = self.topics;
        let (account, ticks) = self.find(user, address, activity.client_id);
        account.runs(software);
        account.counts.add(activity.counts, ticks);
        account.acks = activity.acks.or(account.acks);
        account.last_error = activity.last_error.or(account.last_error);
        for (by_topic, is_written) in [(activity.written, true), (activity.read, false)] {
            for (id, bytes) in by_topic {
                if !account.topics.contains_key(&id) {
                    if topics >= MAX_TOPICS || account.topics.len() >= MAX_TOPICS_OF_CLIENT {
                        continue;
                    }
                    topics += 1;
                }
                let topic = account.topics.entry(id).or_default();
                let window = if is_written { &mut topic.written } else { &mut topic.read };
                window.add(bytes as f64, ticks);
            }
        }
        self.topics = topics;
    }

    pub fn forget_connections(&mut self) {
        self.sources.values_mut().flat_map(BTreeMap::values_mut).for_each(|account| account.connections = 0);
    }

    pub fn count_connection(
        &mut self,
        user: &str,
        address: IpAddr,
        software: &Software,
        client_id: Option<String>,
    ) {
        let (account, _) = self.find(user, address, client_id);
        account.runs(software);
        account.connections += 1;
    }

    /// `name_of` gives no name for a topic that is gone, or that the caller may not see.
    pub fn describe<'a>(
        &self,
        request: &DescribeClientsRequest,
        name_of: impl Fn(TopicId) -> Option<&'a str>,
        now: Instant,
    ) -> DescribeClientsResponse {
        let asked = request.topic.as_deref();
        let mut found = Vec::new();
        for (source, accounts) in &self.sources {
            let address = source.address.map(|it| it.to_string()).unwrap_or_default();
            for (client_id, account) in accounts {
                if request.filter.matches(&source.user, client_id.as_deref(), &address)
                    && (asked.is_none() || account.topics.keys().any(|&id| name_of(id) == asked))
                {
                    let seconds = self.ticks.seconds_since(account.first_tick, now);
                    found.push((
                        account.counts.sum(&self.ticks).divided_by(seconds),
                        source,
                        client_id,
                        account,
                    ));
                }
            }
        }
        found.sort_by(|a, b| b.0.load().total_cmp(&a.0.load()));
        let omitted = found.len().saturating_sub(MAX_REPORTED_CLIENTS) as u32;
        let clients =
            found.into_iter().take(MAX_REPORTED_CLIENTS).map(|(per_second, source, client_id, account)| {
                let mut topics = account.describe_topics(&self.ticks, &name_of, now);
                let is_other = |topic: &TopicUse| Some(&*topic.name) != asked;
                topics.sort_by(|a, b| is_other(a).cmp(&is_other(b)).then(b.load().total_cmp(&a.load())));
                let omitted_topics = topics.len().saturating_sub(MAX_REPORTED_TOPICS) as u32;
                topics.truncate(MAX_REPORTED_TOPICS);
                ClientReport {
                    user: source.user.clone(),
                    client_id: client_id.clone(),
                    address: source.address.map(|it| it.to_string()).unwrap_or_default(),
                    software: account.software.name.clone(),
                    software_version: account.software.version.clone(),
                    connections: account.connections,
                    per_second,
                    acks: account.acks.map(|acks| if acks == -1 { "all".into() } else { acks.to_string() }),
                    last_error: account.last_error.map(|code| code.to_string()),
                    topics,
                    omitted_topics,
                }
            });
        DescribeClientsResponse { error_code: ErrorCode::NONE, clients: clients.collect(), omitted }
    }
}

impl Account {
    /// Some clients name their software on only one of their connections.
    fn runs(&mut self, software: &Software) {
        if !software.name.is_empty() && *software != self.software {
            self.software = software.clone();
        }
    }

    fn describe_topics<'a>(
        &self,
        ticks: &Ticks,
        name_of: &impl Fn(TopicId) -> Option<&'a str>,
        now: Instant,
    ) -> Vec<TopicUse> {
        let seconds = ticks.seconds_since(self.first_tick, now);
        let describe = |(&id, topic): (&TopicId, &TopicAccount)| {
            Some(TopicUse {
                name: name_of(id)?.into(),
                writes: topic.written.is_recent(ticks),
                reads: topic.read.is_recent(ticks),
                bytes_in_per_second: topic.written.sum(ticks) / seconds,
                bytes_out_per_second: topic.read.sum(ticks) / seconds,
            })
        };
        self.topics.iter().filter_map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use wire::platform;

    use super::*;

    fn request(accounts: &mut Accounts, host: u32, client_id: &str, requests: f64) {
        let counts = ClientRates { requests, ..ClientRates::default() };
        let activity = Activity { client_id: Some(client_id.into()), counts, ..Activity::default() };
        accounts.add("u", host.to_be_bytes().into(), &Software::default(), activity);
    }

    fn describe(accounts: &Accounts, now: Instant) -> DescribeClientsResponse {
        accounts.describe(&DescribeClientsRequest::default(), |_| None, now)
    }

    #[test]
    fn a_rate_follows_the_last_ten_seconds_and_a_quiet_client_is_forgotten() {
        let start = platform::now();
        let (mut accounts, mut rates) = (Accounts::new(start), Vec::new());
        for second in 1..=90 {
            let now = start + Duration::from_secs(second);
            if second <= 20 {
                request(&mut accounts, 1, "app", 100.0);
            }
            accounts.advance(now);
            rates.push(describe(&accounts, now).clients.first().map(|it| it.per_second.requests));
        }
        let seen = [1, 3, 20, 25, 30, 79, 80].map(|second| rates[second - 1]);
        assert_eq!(seen, [Some(100.0), Some(100.0), Some(100.0), Some(50.0), Some(0.0), Some(0.0), None]);
        assert!(accounts.sources.is_empty());
    }

    #[test]
    fn invented_client_ids_share_an_account_and_crowd_out_nobody() {
        let now = platform::now();
        let mut accounts = Accounts::new(now);
        (0..MAX_IDS_OF_SOURCE + 500).for_each(|id| request(&mut accounts, 1, &id.to_string(), 1.0));
        request(&mut accounts, 2, "honest", 7.0);
        let DescribeClientsResponse { clients, omitted, .. } = describe(&accounts, now);
        let busiest =
            [0, 1].map(|place| (clients[place].client_id.as_deref(), clients[place].per_second.requests));
        assert_eq!(busiest, [(None, 500.0), (Some("honest"), 7.0)]);
        assert_eq!((clients.len(), omitted), (MAX_REPORTED_CLIENTS, 2));
    }

    #[test]
    fn any_number_of_addresses_fits_the_bounds() {
        let now = platform::now();
        let mut accounts = Accounts::new(now);
        (0..MAX_SOURCES as u32 + 300).for_each(|host| request(&mut accounts, host, "app", 1.0));
        assert_eq!(accounts.sources.len(), MAX_SOURCES + 1);
        let rest = &describe(&accounts, now).clients[0];
        assert_eq!((&*rest.address, rest.per_second.requests), ("", 300.0));
    }
}
