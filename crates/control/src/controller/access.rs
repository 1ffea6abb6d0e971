//! Changes to ACLs, SCRAM users and quotas.

use std::sync::Arc;

use cluster::metadata::{AccessRecord, Event, Record};
use wire::access::{AccessChange, Quota, QuotaEdit, Scram, UserEdit, quota_format};
use wire::kafka::{Acl, AclFilter};
use wire::peer::Outcome;
use wire::{ApiError, ErrorCode};

use super::Draft;

/// The limit for each of ACLs, SCRAM credentials and quotas. Every node keeps them all in memory.
const MAX_ENTRIES: usize = 100_000;

pub fn change(draft: &mut Draft, change: &AccessChange) -> Result<Outcome, ApiError> {
    match change {
        AccessChange::AddAcl(acl) => add_acl(draft, acl)?,
        AccessChange::RemoveAcls(filter) => return Ok(remove_acls(draft, filter)),
        AccessChange::EditUser(edit) => edit_user(draft, edit)?,
        AccessChange::EditQuota(edit) => edit_quota(draft, edit)?,
    }
    Ok(Outcome::default())
}

pub fn check_room(count: usize, what: &str) -> Result<(), ApiError> {
    let why = || format!("a cluster has at most {MAX_ENTRIES} {what}; remove those that are not needed");
    if count < MAX_ENTRIES { Ok(()) } else { Err(ErrorCode::POLICY_VIOLATION.because(why())) }
}

fn write(draft: &mut Draft, record: AccessRecord, text: String) {
    draft.write(Record::Access(record));
    draft.explain(Event::new(Event::SECURITY, text));
}

pub fn add_acl(draft: &mut Draft, acl: &Acl) -> Result<(), ApiError> {
    let acls = &draft.image().access.acls;
    if !acls.contains(acl) {
        check_room(acls.len(), "ACLs")?;
        write(draft, AccessRecord::Acl(Arc::new(acl.clone())), format!("an ACL was added: {acl}"));
    }
    Ok(())
}

pub fn remove_acl(draft: &mut Draft, acl: &Acl) {
    if draft.image().access.acls.contains(acl) {
        write(draft, AccessRecord::RemoveAcl(Arc::new(acl.clone())), format!("an ACL was removed: {acl}"));
    }
}

fn remove_acls(draft: &mut Draft, filter: &AclFilter) -> Outcome {
    let mut outcome = Outcome::default();
    for acl in draft.image().access.acls.clone().iter().filter(|it| filter.matches(it)) {
        remove_acl(draft, acl);
        outcome.removed_acls.push(Acl::clone(acl));
    }
    outcome
}

pub fn edit_user(draft: &mut Draft, UserEdit { user, removed, set }: &UserEdit) -> Result<(), ApiError> {
    let credentials = &draft.image().access.credentials;
    if let Some(scram) = removed.iter().find(|&&it| !credentials.contains_key(&(user.clone(), it))) {
        return Err(ErrorCode::RESOURCE_NOT_FOUND.because(format!("user {user:?} has no {scram} password")));
    }
    if set.iter().any(|(it, _)| !credentials.contains_key(&(user.clone(), *it))) {
        check_room(credentials.len(), "SCRAM passwords")?;
    }
    // Deleting a user's last stored password also revokes the user's passwords in the nodes' config files.
    // The user that voters log in as is exempt.
    let is_kept = |it: &Scram| !removed.contains(it) && credentials.contains_key(&(user.clone(), *it));
    let all = [Scram::Sha256, Scram::Sha512];
    let is_gone = !removed.is_empty() && set.is_empty() && !all.iter().any(is_kept);
    // A `Deletion` record keeps a password in a config file from becoming valid again. Metadata format 1
    // cannot store it.
    if draft.image().cluster.format >= 2 {
        for &scram in if is_gone { &all[..] } else { removed } {
            draft.write(Record::Access(AccessRecord::Deletion(((user.clone(), scram), draft.version()))));
        }
    }
    for &scram in removed {
        let text = format!("the {scram} password of user {user:?} was removed");
        write(draft, AccessRecord::RemoveCredential((user.clone(), scram)), text);
    }
    for (scram, credential) in set {
        let record = AccessRecord::Credential(((user.clone(), *scram), Arc::new(credential.clone())));
        write(draft, record, format!("the {scram} password of user {user:?} was set"));
    }
    Ok(())
}

pub fn edit_quota(draft: &mut Draft, edit: &QuotaEdit) -> Result<(), ApiError> {
    let (quotas, subject) = (&draft.image().access.quotas, &edit.subject);
    let old = quotas.get(subject).copied().unwrap_or_default();
    let new = edit.applied_to(old);
    if new == old {
        return Ok(());
    }
    draft.image().require_format(quota_format(subject, &new))?;
    if old == Quota::default() {
        check_room(quotas.len(), "quotas")?;
    }
    let rates = Vec::from_iter(new.rates().map(|(kind, rate)| format!("{}={rate}", kind.name())));
    let rates = if rates.is_empty() { "unset".into() } else { rates.join(", ") };
    write(
        draft,
        AccessRecord::Quota((subject.clone(), new)),
        format!("the quota of {subject} is now {rates}"),
    );
    Ok(())
}
