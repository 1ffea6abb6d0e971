//! The ACLs, SCRAM credentials and quotas in the metadata, and the evaluation of ACLs.

use std::net::IpAddr;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use wire::access::{
    Credential, Operation, Pattern, Permission, Quota, QuotaSubject, Resource, Scram, WILDCARD,
};
use wire::kafka::Acl;
use wire::{Uuid, to_bytes, wire_enum};

wire_enum! {
    pub enum AccessRecord {
        0 => Acl(Arc<Acl>),
        1 => RemoveAcl(Arc<Acl>),
        2 => Credential(((String, Scram), Arc<Credential>)),
        3 => RemoveCredential((String, Scram)),
        /// A quota without any rate removes the entry.
        4 => Quota((QuotaSubject, Quota)),
        /// The version of the metadata in which a password was last deleted.
        5 => Deletion(((String, Scram), u64)),
        /// The id of the mirror that keeps an ACL, a quota or a password as its source has it.
        6 => Mirrored((AccessItem, Uuid)),
    }
}

wire_enum! {
    #[derive(Eq, PartialOrd, Ord)]
    pub enum AccessItem {
        0 => Acl(Arc<Acl>),
        1 => Quota(QuotaSubject),
        2 => Password((String, Scram)),
    }
}

type ByName = OrdMap<String, OrdSet<Arc<Acl>>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub acls: OrdSet<Arc<Acl>>,
    /// The same ACLs, indexed by resource type and pattern type, and then by name.
    index: OrdMap<(i8, i8), ByName>,
    pub credentials: OrdMap<(String, Scram), Arc<Credential>>,
    pub quotas: OrdMap<QuotaSubject, Quota>,
    /// The deleted passwords. Kept for ever, or a password in a node's config file would become valid again.
    pub deletions: OrdMap<(String, Scram), u64>,
    /// An entry goes with its item, and may outlast its mirror.
    pub mirrored: OrdMap<AccessItem, Uuid>,
    text_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Asker<'a> {
    /// With `User:` in front.
    pub principal: &'a str,
    pub host: IpAddr,
}

impl Access {
    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    /// The size of the item that `record` replaces or removes.
    fn text_bytes_of(&self, record: &AccessRecord) -> usize {
        use AccessRecord::*;
        match record {
            Acl(acl) | RemoveAcl(acl) if self.acls.contains(acl) => to_bytes(acl, 0).len(),
            Credential((key, _)) | RemoveCredential(key) => {
                self.credentials.get(key).map_or(0, |it| key.0.len() + it.salt.0.len())
            }
            Quota((subject, _)) if self.quotas.contains_key(subject) => to_bytes(subject, 0).len(),
            // A deletion counts as smaller than the password, so deleting is allowed even at the size limit.
            Deletion((key, _)) if self.deletions.contains_key(key) => key.0.len() / 2,
            _ => 0,
        }
    }

    pub fn apply(&mut self, record: AccessRecord) {
        self.text_bytes -= self.text_bytes_of(&record);
        self.replace(record.clone());
        self.text_bytes += self.text_bytes_of(&record);
    }

    fn replace(&mut self, record: AccessRecord) {
        match record {
            AccessRecord::Acl(acl) => {
                let named = self.index.entry((acl.resource_type, acl.resource_pattern_type)).or_default();
                named.entry(acl.resource_name.clone()).or_default().insert(acl.clone());
                self.acls.insert(acl);
            }
            AccessRecord::RemoveAcl(acl) => {
                let kinds = (acl.resource_type, acl.resource_pattern_type);
                let named = self.index.entry(kinds).or_default();
                let others = named.remove(&acl.resource_name).unwrap_or_default().without(&acl);
                if !others.is_empty() {
                    named.insert(acl.resource_name.clone(), others);
                } else if named.is_empty() {
                    self.index.remove(&kinds);
                }
                self.acls.remove(&acl);
                self.mirrored.remove(&AccessItem::Acl(acl));
            }
            AccessRecord::Credential((key, credential)) => _ = self.credentials.insert(key, credential),
            AccessRecord::RemoveCredential(key) => {
                self.credentials.remove(&key);
                self.mirrored.remove(&AccessItem::Password(key));
            }
            AccessRecord::Deletion((key, version)) => _ = self.deletions.insert(key, version),
            AccessRecord::Quota((subject, quota)) if quota == Quota::default() => {
                self.quotas.remove(&subject);
                self.mirrored.remove(&AccessItem::Quota(subject));
            }
            AccessRecord::Mirrored((item, mirror)) => _ = self.mirrored.insert(item, mirror),
            AccessRecord::Quota((subject, quota)) => _ = self.quotas.insert(subject, quota),
        }
    }

    pub fn records(&self) -> impl Iterator<Item = AccessRecord> {
        (self.acls.iter().cloned().map(AccessRecord::Acl))
            .chain(self.credentials.clone().into_iter().map(AccessRecord::Credential))
            .chain(self.quotas.clone().into_iter().map(AccessRecord::Quota))
            .chain(self.deletions.clone().into_iter().map(AccessRecord::Deletion))
            .chain(self.mirrored.clone().into_iter().map(AccessRecord::Mirrored))
    }

    /// Whether the ACLs allow the operation. `None` if the resource has no ACL for any principal.
    pub fn decide(&self, asker: Asker, operation: Operation, resource: Resource, name: &str) -> Option<bool> {
        let of = |pattern: Pattern| self.index.get(&(resource as i8, pattern as i8)).into_iter();
        let literal =
            of(Pattern::Literal).flat_map(|named| [name, WILDCARD].map(|it| named.get(it))).flatten();
        let prefixed = of(Pattern::Prefixed).flat_map(|named| prefixes(named, name));
        let mut verdict = None;
        for acl in literal.chain(prefixed).flatten() {
            let is_allowed = verdict.get_or_insert(false);
            let names_asker = || {
                (acl.principal == asker.principal || acl.principal == "User:*") && acl.covers_host(asker.host)
            };
            let is_named = acl.operation == operation as i8 || acl.operation == Operation::All as i8;
            if acl.permission_type != Permission::Allow as i8 {
                if is_named && names_asker() {
                    return Some(false);
                }
            } else if !*is_allowed && (is_named || implies(acl.operation, operation)) {
                *is_allowed = names_asker();
            }
        }
        verdict
    }

    /// Whether the ACLs allow the operation on at least one resource of this type.
    pub fn allows_any(&self, asker: Asker, operation: Operation, resource: Resource) -> bool {
        // For a prefix, test a made-up name under it. Literal denials do not match that name, and cannot deny
        // every name under a prefix.
        [(Pattern::Literal, ""), (Pattern::Prefixed, "\0")].into_iter().any(|(pattern, rest)| {
            let mut names =
                self.index.get(&(resource as i8, pattern as i8)).into_iter().flat_map(OrdMap::keys);
            names.any(|name| self.decide(asker, operation, resource, &format!("{name}{rest}")) == Some(true))
        })
    }
}

fn implies(granted: i8, wanted: Operation) -> bool {
    use Operation::*;
    matches!(
        (Operation::of(granted), wanted),
        (Some(Read | Write | Delete | Alter), Describe) | (Some(AlterConfigs), DescribeConfigs)
    )
}

/// The entries whose keys are prefixes of `name`, longest first.
fn prefixes<'a>(named: &'a ByName, mut name: &'a str) -> impl Iterator<Item = &'a OrdSet<Arc<Acl>>> {
    std::iter::from_fn(move || {
        while let Some((key, acls)) = named.get_prev(name).filter(|_| !name.is_empty()) {
            let shared = key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            if shared == key.len() {
                name = &name[..name.floor_char_boundary(shared.saturating_sub(1))];
                return Some(acls);
            }
            name = &name[..name.floor_char_boundary(shared)];
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use Operation::*;
    use Pattern::*;
    use Permission::*;
    use proptest::prelude::*;
    use wire::access::MATCH;
    use wire::kafka::AclFilter;

    use super::*;

    fn acl(
        permission: Permission,
        principal: &str,
        operation: Operation,
        pattern: Pattern,
        name: &str,
    ) -> Acl {
        Acl {
            resource_type: Resource::Topic as i8,
            resource_name: name.into(),
            resource_pattern_type: pattern as i8,
            principal: principal.into(),
            host: "*".into(),
            operation: operation as i8,
            permission_type: permission as i8,
        }
    }

    fn with(acls: &[Acl]) -> Access {
        let mut access = Access::default();
        acls.iter().for_each(|acl| access.apply(AccessRecord::Acl(acl.clone().into())));
        access
    }

    fn ask(access: &Access, principal: &str, operation: Operation, name: &str) -> Option<bool> {
        access.decide(Asker { principal, host: [10, 1, 2, 3].into() }, operation, Resource::Topic, name)
    }

    #[test]
    fn a_denial_wins_and_implies_nothing() {
        let access = with(&[
            acl(Allow, "User:*", All, Prefixed, "team-"),
            acl(Deny, "User:bob", Read, Literal, "team-pay"),
            acl(Allow, "User:eve", Write, Literal, "orders"),
        ]);
        assert_eq!(ask(&access, "User:bob", Read, "team-pay"), Some(false));
        assert_eq!(ask(&access, "User:bob", Describe, "team-pay"), Some(true));
        assert_eq!(ask(&access, "User:bob", Read, "team-payroll"), Some(true));
        assert_eq!(ask(&access, "User:eve", Describe, "orders"), Some(true));
        assert_eq!(ask(&access, "User:eve", DescribeConfigs, "orders"), Some(false));
        assert_eq!(ask(&access, "User:bob", Write, "orders"), Some(false));
        assert_eq!(ask(&access, "User:bob", Write, "team"), None);
    }

    #[test]
    fn a_host_is_an_address_or_a_range() {
        let hosts = [
            ("10.1.2.3", true),
            ("10.1.2.4", false),
            ("10.1.0.0/16", true),
            ("10.1.0.0/23", false),
            ("::/0", false),
        ];
        for (host, covers) in hosts {
            let access = with(&[Acl { host: host.into(), ..acl(Allow, "User:a", Read, Literal, "*") }]);
            assert_eq!(ask(&access, "User:a", Read, "orders"), Some(covers), "{host}");
        }
    }

    proptest! {
        #[test]
        fn the_index_finds_what_a_search_of_all_acls_finds(
            rules in prop::collection::vec((any::<bool>(), any::<bool>(), "[aéè*]{1,3}"), 0..12),
            removed in 0..4usize,
            name in "[aéè]{0,4}",
        ) {
            let acls = Vec::from_iter(rules.iter().map(|(allows, is_prefix, name)| {
                acl(if *allows { Allow } else { Deny }, "User:a", Read, if *is_prefix { Prefixed } else { Literal }, name)
            }));
            let mut access = with(&acls);
            acls.iter().take(removed).for_each(|it| access.apply(AccessRecord::RemoveAcl(it.clone().into())));
            let left = Vec::from_iter(access.acls.iter().map(|it| Acl::clone(it)));
            prop_assert_eq!(&access, &with(&left));
            let filter = AclFilter { resource_name_filter: Some(name.clone()), pattern_type_filter: MATCH, ..Default::default() };
            let expected = left.iter().filter(|it| filter.matches(it)).map(|it| it.permission_type == Allow as i8).min();
            prop_assert_eq!(ask(&access, "User:a", Read, &name), expected);
        }
    }
}
