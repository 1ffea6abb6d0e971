//! ACLs, SCRAM credentials and quotas: what Kafka's numbers mean, and the forms in which they are stored.

use std::fmt;
use std::net::IpAddr;

use bytes::Bytes;

use super::kafka::{Acl, AclFilter};
use super::{DecodeError, Reader, Wire, Writer, message, wire_enum};

macro_rules! numbered {
    ($($name:ident { $($variant:ident = $code:literal,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($variant = $code,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn of(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|&it| it as i8 == code)
            }

            pub fn named(text: &str) -> Result<Self, String> {
                let is_meant = |it: &Self| format!("{it:?}").eq_ignore_ascii_case(&text.replace(['-', '_'], ""));
                Self::ALL.iter().copied().find(is_meant).ok_or_else(|| format!("{text:?} is none of {:?}", Self::ALL))
            }

            pub fn name_of(code: i8) -> String {
                Self::of(code).map_or(code.to_string(), |it| format!("{it:?}"))
            }
        }
    )*};
}

numbered! {
    Operation {
        All = 2,
        Read = 3,
        Write = 4,
        Create = 5,
        Delete = 6,
        Alter = 7,
        Describe = 8,
        ClusterAction = 9,
        DescribeConfigs = 10,
        AlterConfigs = 11,
        IdempotentWrite = 12,
        CreateTokens = 13,
        DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
    Resource {
        Topic = 2,
        Group = 3,
        Cluster = 4,
        TransactionalId = 5,
        DelegationToken = 6,
        User = 7,
    }
    Pattern {
        Literal = 3,
        Prefixed = 4,
    }
    Permission {
        Deny = 2,
        Allow = 3,
    }
}

/// The code that matches any value in an ACL filter.
pub const ANY: i8 = 1;
/// The pattern type in an ACL filter that matches every ACL that applies to the named resource.
pub const MATCH: i8 = 2;
/// The name of the one resource of type `Cluster`.
pub const CLUSTER: &str = "kafka-cluster";
pub const WILDCARD: &str = "*";
pub const MAX_NAME_BYTES: usize = 1024;

impl Acl {
    pub fn check(&self) -> Result<(), String> {
        let Self { resource_name: name, principal, host, .. } = self;
        let kinds = (Resource::of(self.resource_type), Pattern::of(self.resource_pattern_type));
        let rest = (Operation::of(self.operation), Permission::of(self.permission_type));
        let ((Some(resource), Some(pattern)), (Some(_), Some(_))) = (kinds, rest) else {
            return Err(
                "an ACL needs a definite resource type, pattern type, operation and permission".into()
            );
        };
        Err(if name.is_empty() || name.len().max(principal.len()) > MAX_NAME_BYTES {
            format!("an ACL's resource and principal need names of 1 to {MAX_NAME_BYTES} bytes")
        } else if resource == Resource::Cluster && (name != CLUSTER || pattern != Pattern::Literal) {
            format!("the only name of the cluster resource is the literal {CLUSTER}")
        } else if !principal.split_once(':').is_some_and(|(kind, name)| !kind.is_empty() && !name.is_empty())
        {
            format!("{principal:?} is not a principal; write it as User:name")
        } else if host != WILDCARD && network(host).is_none() {
            format!("{host:?} is not a host; use *, an IP address, or a range such as 10.0.0.0/8")
        } else {
            return Ok(());
        })
    }

    pub fn covers_host(&self, caller: IpAddr) -> bool {
        let is_inside = |(base, bits): (IpAddr, u32)| match (base, caller) {
            (IpAddr::V4(base), IpAddr::V4(caller)) => {
                (base.to_bits() ^ caller.to_bits()).leading_zeros() >= bits
            }
            (IpAddr::V6(base), IpAddr::V6(caller)) => {
                (base.to_bits() ^ caller.to_bits()).leading_zeros() >= bits
            }
            _ => false,
        };
        self.host == WILDCARD || network(&self.host).is_some_and(is_inside)
    }

    pub fn applies_to(&self, name: &str) -> bool {
        match Pattern::of(self.resource_pattern_type) {
            Some(Pattern::Prefixed) => name.starts_with(&self.resource_name),
            _ => self.resource_name == name || self.resource_name == WILDCARD,
        }
    }
}

/// Parses an IP address or a CIDR range into an address and a prefix length.
fn network(host: &str) -> Option<(IpAddr, u32)> {
    let (address, bits) = host.split_once('/').map_or((host, None), |(address, bits)| (address, Some(bits)));
    let address = address.parse::<IpAddr>().ok()?.to_canonical();
    let most = if address.is_ipv4() { 32 } else { 128 };
    Some((address, bits.map_or(Some(most), |it| it.parse().ok()).filter(|&bits| bits <= most)?))
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (permission, operation) =
            (Permission::name_of(self.permission_type), Operation::name_of(self.operation));
        let (resource, pattern) =
            (Resource::name_of(self.resource_type), Pattern::name_of(self.resource_pattern_type));
        let Self { principal, host, resource_name, .. } = self;
        write!(
            f,
            "{permission} {principal:?} from {host:?} to {operation} {resource} {resource_name:?} ({pattern})"
        )
    }
}

impl AclFilter {
    pub fn is_valid(&self) -> bool {
        (self.resource_type_filter == ANY || Resource::of(self.resource_type_filter).is_some())
            && ([ANY, MATCH].contains(&self.pattern_type_filter)
                || Pattern::of(self.pattern_type_filter).is_some())
            && (self.operation == ANY || Operation::of(self.operation).is_some())
            && (self.permission_type == ANY || Permission::of(self.permission_type).is_some())
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let same = |filter: i8, code: i8| filter == ANY || filter == code;
        let same_text = |filter: &Option<String>, text: &String| filter.as_ref().is_none_or(|it| it == text);
        let has_pattern = match self.pattern_type_filter {
            MATCH => self.resource_name_filter.as_ref().is_none_or(|name| acl.applies_to(name)),
            pattern => {
                same(pattern, acl.resource_pattern_type)
                    && same_text(&self.resource_name_filter, &acl.resource_name)
            }
        };
        has_pattern
            && same(self.resource_type_filter, acl.resource_type)
            && same_text(&self.principal_filter, &acl.principal)
            && same_text(&self.host_filter, &acl.host)
            && same(self.operation, acl.operation)
            && same(self.permission_type, acl.permission_type)
    }
}

/// Bytes that no `Debug` output shows.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Hidden(pub Bytes);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl Wire for Hidden {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        // Copy, because a slice would keep the whole snapshot's buffer alive.
        Bytes::read(reader).map(|it| Self(Bytes::copy_from_slice(&it)))
    }

    fn write(&self, writer: &mut Writer) {
        self.0.write(writer);
    }
}

wire_enum! {
    /// Numbered as in Kafka's requests.
    #[derive(Copy, Default, Eq, PartialOrd, Ord)]
    pub enum Scram {
        #[default]
        1 => Sha256,
        2 => Sha512,
    }
}

impl Scram {
    pub fn code(self) -> i8 {
        self as i8 + 1
    }

    pub fn of(code: i8) -> Option<Self> {
        [Self::Sha256, Self::Sha512].into_iter().find(|it| it.code() == code)
    }
}

impl fmt::Display for Scram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Sha256 { "SCRAM-SHA-256" } else { "SCRAM-SHA-512" })
    }
}

wire_enum! {
    /// The user, the client id or the address that a quota is for.
    #[derive(Default, Eq, PartialOrd, Ord)]
    pub enum Whom {
        /// The quota does not name this entity type, so all users, or all client ids, share the quota.
        #[default]
        0 => All,
        /// Kafka's default entity: each user or client id without its own quota gets a separate allowance.
        1 => Each,
        2 => Named(String),
    }
}

impl Whom {
    /// Spells an IP address in the one way in which quotas store it.
    pub fn into_address(self) -> Result<Self, String> {
        let Self::Named(name) = self else { return Ok(self) };
        let address = name.parse::<IpAddr>().map_err(|_| format!("{name:?} is not an IP address"))?;
        Ok(Self::Named(address.to_canonical().to_string()))
    }
}

message! {
    /// A stored SCRAM credential. It lets a server check a password, but is not enough to log in.
    pub struct Credential {
        salt: Hidden,
        iterations: u32,
        stored_key: Hidden,
        server_key: Hidden,
    }

    pub struct UserEdit {
        user: String,
        removed: Vec<Scram>,
        set: Vec<(Scram, Credential)>,
    }

    #[derive(Eq, PartialOrd, Ord)]
    pub struct QuotaSubject {
        user: Whom,
        client: Whom,
        /// Never together with a user or a client id.
        address: Whom [0..] tag 0,
    }

    /// The rate of each `QuotaKind` on each broker, or 0 where it is not set.
    #[derive(Copy)]
    pub struct Quota {
        produce: u64,
        fetch: u64,
        request: f64 [0..] tag 0,
        mutation: f64 [0..] tag 1,
        connection: u32 [0..] tag 2,
    }

    pub struct QuotaEdit {
        subject: QuotaSubject,
        /// -1 leaves a rate unchanged.
        produce: i64 = -1,
        fetch: i64 = -1,
        request: f64 [0..] tag 0 = -1.0,
        mutation: f64 [0..] tag 1 = -1.0,
        connection: i32 [0..] tag 2 = -1,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaKind {
    /// Bytes a second.
    Produce,
    Fetch,
    /// Percent of one thread's time.
    Request,
    /// Partitions created or deleted in a second.
    Mutation,
    /// New connections a second. The only quota of an address.
    Connection,
}

impl QuotaKind {
    pub const ALL: [Self; 5] = [Self::Produce, Self::Fetch, Self::Request, Self::Mutation, Self::Connection];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
            Self::Mutation => "controller_mutation_rate",
            Self::Connection => "connection_creation_rate",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// Kafka's rules for a rate.
    pub fn check(self, rate: f64) -> Result<(), String> {
        let is_whole_up_to = |most: f64| (1.0..=most).contains(&rate) && rate.fract() == 0.0;
        let (is_valid, valid) = match self {
            Self::Produce | Self::Fetch => {
                (is_whole_up_to(i64::MAX as f64), "a whole number of bytes, from 1 up")
            }
            Self::Request | Self::Mutation => (rate.is_finite() && rate > 0.0, "a number above 0"),
            Self::Connection => (is_whole_up_to(i32::MAX.into()), "a whole number from 1 to 2147483647"),
        };
        if is_valid { Ok(()) } else { Err(format!("{} cannot be {rate}; use {valid}", self.name())) }
    }
}

impl Quota {
    pub fn rate(&self, kind: QuotaKind) -> Option<f64> {
        let rate = match kind {
            QuotaKind::Produce => self.produce as f64,
            QuotaKind::Fetch => self.fetch as f64,
            QuotaKind::Request => self.request,
            QuotaKind::Mutation => self.mutation,
            QuotaKind::Connection => self.connection.into(),
        };
        (rate > 0.0).then_some(rate)
    }

    /// The rates that are set.
    pub fn rates(self) -> impl Iterator<Item = (QuotaKind, f64)> {
        QuotaKind::ALL.into_iter().filter_map(move |kind| Some((kind, self.rate(kind)?)))
    }
}

impl QuotaEdit {
    /// Makes the subject's quota exactly `quota`.
    pub fn replacing(subject: QuotaSubject, quota: Quota) -> Self {
        let Quota { produce, fetch, request, mutation, connection } = quota;
        let (produce, fetch, connection) =
            (produce.cast_signed(), fetch.cast_signed(), connection.cast_signed());
        Self { subject, produce, fetch, request, mutation, connection }
    }

    /// A rate of 0 removes the limit.
    pub fn set(&mut self, kind: QuotaKind, rate: f64) {
        match kind {
            QuotaKind::Produce => self.produce = rate as i64,
            QuotaKind::Fetch => self.fetch = rate as i64,
            QuotaKind::Request => self.request = rate,
            QuotaKind::Mutation => self.mutation = rate,
            QuotaKind::Connection => self.connection = rate as i32,
        }
    }

    pub fn applied_to(&self, old: Quota) -> Quota {
        Quota {
            produce: self.produce.try_into().unwrap_or(old.produce),
            fetch: self.fetch.try_into().unwrap_or(old.fetch),
            request: if self.request < 0.0 { old.request } else { self.request },
            mutation: if self.mutation < 0.0 { old.mutation } else { self.mutation },
            connection: self.connection.try_into().unwrap_or(old.connection),
        }
    }
}

/// The oldest format of the metadata that can hold a quota.
pub fn quota_format(subject: &QuotaSubject, quota: &Quota) -> i16 {
    let is_on_bytes = quota.rates().all(|(kind, _)| matches!(kind, QuotaKind::Produce | QuotaKind::Fetch));
    if is_on_bytes && subject.address == Whom::All { 1 } else { 2 }
}

impl fmt::Display for QuotaSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("user", &self.user), ("client", &self.client), ("address", &self.address)].map(
            |(kind, whom)| match whom {
                Whom::All => None,
                Whom::Each => Some(format!("the default {kind}")),
                Whom::Named(name) => Some(format!("{kind} {name:?}")),
            },
        );
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(" with "))
    }
}

wire_enum! {
    pub enum AccessChange {
        0 => AddAcl(Acl),
        1 => RemoveAcls(AclFilter),
        2 => EditUser(UserEdit),
        3 => EditQuota(QuotaEdit),
    }
}
