//! Copies the source's ACLs and quotas, and a restore point's users.

use std::collections::{BTreeMap, BTreeSet};

use cluster::client::{CallError, ClusterError};
use cluster::metadata::{AccessItem, Image, Mirror};
use wire::ErrorCode;
use wire::access::{
    Credential, MAX_NAME_BYTES, Permission, Quota, QuotaEdit, QuotaKind, QuotaSubject, Resource, Scram, Whom,
};
use wire::kafka::{Acl, DescribeAclsRequest, DescribeClientQuotasRequest, DescribedQuota};
use wire::mirror::{AccessCopy, MirrorOrder};

use super::client::Client;
use super::trouble::Trouble;
use super::worker::{Chore, Worker};

/// The items in one change. Even the longest then fit into a piece of metadata.
const AT_ONCE: usize = 400;

/// What this cluster can take of a source's ACLs and quotas.
#[derive(Default)]
pub struct Access {
    pub acls: BTreeSet<Acl>,
    pub quotas: BTreeMap<QuotaSubject, Quota>,
    pub credentials: BTreeMap<(String, Scram), Credential>,
    pub omissions: BTreeSet<String>,
}

impl Access {
    pub async fn of(source: &Client, enforces_acls: bool) -> Result<Self, Trouble> {
        let mut access = Self::default();
        let described = source.cluster.call_any(&DescribeAclsRequest::default()).await?;
        if ![ErrorCode::NONE, ErrorCode::SECURITY_DISABLED].contains(&described.error_code) {
            return Err(Trouble::refused("to tell its ACLs", described.error_code));
        }
        for resource in described.resources {
            for rule in resource.acls {
                let acl = Acl {
                    resource_type: resource.resource_type,
                    resource_name: resource.resource_name.clone(),
                    resource_pattern_type: resource.pattern_type,
                    principal: rule.principal,
                    host: rule.host,
                    operation: rule.operation,
                    permission_type: rule.permission_type,
                };
                access.add_acl(acl, enforces_acls);
            }
        }
        match source.cluster.call_any(&DescribeClientQuotasRequest::default()).await {
            Ok(described) if described.error_code.is_error() => {
                return Err(Trouble::refused("to tell its quotas", described.error_code));
            }
            Ok(described) => {
                described.entries.into_iter().flatten().for_each(|quota| access.add_quota(quota))
            }
            Err(error) if is_unsupported(&error) => {
                access
                    .omissions
                    .insert("quotas, because a source before Kafka 2.6 does not tell them".into());
            }
            Err(error) => return Err(error.into()),
        }
        Ok(access)
    }

    pub fn add_acl(&mut self, acl: Acl, enforces_acls: bool) {
        match acl.check() {
            _ if !enforces_acls => {
                self.omissions.insert("the ACLs, because this cluster has no authorizer.class.name".into())
            }
            Ok(()) => self.acls.insert(acl),
            Err(why) => self.omissions.insert(format!("the ACL {acl}, because {why}")),
        };
    }

    fn add_quota(&mut self, described: DescribedQuota) {
        let mut subject = QuotaSubject::default();
        for part in described.entity {
            let is_too_long = part.entity_name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES);
            let whom = part.entity_name.map_or(Whom::Each, Whom::Named);
            match &*part.entity_type {
                "user" if !is_too_long => subject.user = whom,
                "client-id" if !is_too_long => subject.client = whom,
                "ip" => match whom.into_address() {
                    Ok(address) => subject.address = address,
                    Err(why) => {
                        self.omissions.insert(format!("a quota, because {why}"));
                        return;
                    }
                },
                kind => {
                    self.omissions.insert(format!("quotas for {kind:?}, which Highwater lacks"));
                    return;
                }
            }
        }
        let mut edit = QuotaEdit::default();
        for value in described.values {
            match QuotaKind::named(&value.key) {
                Some(kind) if kind.check(value.value).is_ok() => edit.set(kind, value.value),
                // A source may hold a rate that Highwater would refuse, such as a fraction of a byte.
                Some(kind) => edit.set(kind, value.value.trunc().max(1.0)),
                None => {
                    let key = value.key;
                    self.omissions.insert(format!("the quota {key:?} of {subject}, which Highwater lacks"));
                }
            }
        }
        let quota = edit.applied_to(Quota::default());
        if quota != Quota::default() && subject != QuotaSubject::default() {
            self.quotas.insert(subject, quota);
        }
    }
}

fn is_unsupported(error: &ClusterError) -> bool {
    matches!(error, ClusterError::Unreachable(failures) if failures.iter().any(|(_, it)| matches!(it, CallError::Unsupported(_))))
}

/// Whether an ACL stays as it is, because its principal may have moved here with a promoted topic. An operator then takes
/// the principal's rights away on the source, and means only the source.
fn is_frozen<'a>(image: &'a Image, mirror: &'a Mirror) -> impl Fn(&Acl) -> bool + 'a {
    let promoted = Vec::from_iter(image.promoted_by(mirror));
    let names_one = move |acl: &Acl| {
        acl.resource_type == Resource::Topic as i8 && promoted.iter().any(|topic| acl.applies_to(&topic.name))
    };
    let moved =
        BTreeSet::from_iter(image.access.acls.iter().filter(|acl| names_one(acl)).map(|acl| &acl.principal));
    move |acl| moved.contains(&acl.principal) || names_one(acl)
}

pub async fn copy(worker: &Worker) -> Result<(), Trouble> {
    let replicas = &worker.host.replicas;
    let theirs = worker.source()?.access(replicas.config().security.acls.is_enforced).await?;
    let image = replicas.image();
    let Some(mirror) = image.mirrors.get(worker.name()) else { return Ok(()) };
    let (ours, is_frozen) = (&image.access, is_frozen(&image, mirror));
    worker.omit(Chore::Access, Vec::from_iter(theirs.omissions.iter().cloned()));
    let (mut own_acls, mut own_quotas, mut own_passwords) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for (item, _) in ours.mirrored.iter().filter(|(_, id)| **id == mirror.id) {
        match item {
            AccessItem::Acl(acl) => own_acls.insert(&**acl),
            AccessItem::Quota(subject) => own_quotas.insert(subject),
            AccessItem::Password(key) => own_passwords.insert(key),
        };
    }
    let is_new = |acl: &&Acl| {
        let may_adopt =
            || !own_acls.contains(acl) && image.may_adopt(mirror, &AccessItem::Acl(Acl::clone(acl).into()));
        (!ours.acls.contains(*acl) || may_adopt()) && !is_frozen(acl)
    };

    // Denials come first and go last, so that no state in between allows more than both ends do.
    let is_denial = |acl: &Acl| acl.permission_type == Permission::Deny as i8;
    let (new_denials, new_grants): (Vec<_>, Vec<_>) =
        theirs.acls.iter().filter(is_new).cloned().partition(is_denial);
    let (old_denials, old_grants): (Vec<_>, Vec<_>) = own_acls
        .iter()
        .copied()
        .filter(|acl| !theirs.acls.contains(acl) && !is_frozen(acl))
        .cloned()
        .partition(is_denial);
    let is_due = |(subject, quota): &(QuotaSubject, Quota)| match ours.quotas.get(subject) {
        Some(known) if own_quotas.contains(subject) => known != quota,
        Some(_) => image.may_adopt(mirror, &AccessItem::Quota(subject.clone())),
        None => true,
    };
    let gone = own_quotas.iter().copied().filter(|subject| !theirs.quotas.contains_key(subject));
    let gone = gone.map(|subject| (subject.clone(), Quota::default()));
    let quotas = Vec::from_iter(theirs.quotas.clone().into_iter().filter(is_due).chain(gone));

    let is_other = |(key, credential): &((String, Scram), Credential)| {
        image.may_set_password(mirror, key)
            && ours.credentials.get(key).is_none_or(|known| **known != *credential)
    };
    let new_passwords = Vec::from_iter(theirs.credentials.clone().into_iter().filter(is_other));
    let old_passwords = Vec::from_iter(
        own_passwords.into_iter().filter(|key| !theirs.credentials.contains_key(key)).cloned(),
    );

    let blank = AccessCopy { mirror_id: mirror.id, ..AccessCopy::default() };
    let adding = |acls: &[Acl]| AccessCopy { added: acls.into(), ..blank.clone() };
    let removing = |acls: &[Acl]| AccessCopy { removed: acls.into(), ..blank.clone() };
    let mut steps = Vec::from_iter(new_denials.chunks(AT_ONCE).map(adding));
    steps.extend(old_grants.chunks(AT_ONCE).map(removing));
    steps.extend(new_grants.chunks(AT_ONCE).map(adding));
    steps.extend(old_denials.chunks(AT_ONCE).map(removing));
    steps.extend(quotas.chunks(AT_ONCE).map(|quotas| AccessCopy { quotas: quotas.into(), ..blank.clone() }));
    steps.extend(
        old_passwords
            .chunks(AT_ONCE)
            .map(|keys| AccessCopy { removed_passwords: keys.into(), ..blank.clone() }),
    );
    steps.extend(
        new_passwords.chunks(AT_ONCE).map(|set| AccessCopy { set_passwords: set.into(), ..blank.clone() }),
    );
    for step in steps {
        let outcome = worker.administer(vec![worker.change(MirrorOrder::CopyAccess(step))]).await?.pop();
        if let Some(why) = outcome.and_then(|outcome| outcome.message()) {
            return Err(Trouble::local(format!("the ACLs and quotas cannot be copied: {why}")));
        }
    }
    Ok(())
}
