//! Describes an administrative change for the audit log. A setting's value may be a secret, and is left out.

use cluster::metadata::Image;
use wire::TopicId;
use wire::access::AccessChange;
use wire::peer::{Change, Order, Outcome, Subject};

/// The text names the operation and the resource, and adds some detail.
pub fn describe(image: &Image, change: &Change, outcome: &Outcome) -> String {
    let on_cluster = |detail: String| format!("Alter on Cluster: {detail}");
    let name_of = |id: &TopicId| match image.kept_topic(*id) {
        Some(topic) => format!("{:?}", topic.name),
        None => id.to_string(),
    };
    match change {
        Change::CreateTopic(new) => format!("Create on Topic {:?}", new.name),
        Change::DeleteTopicNamed(name) => format!("Delete on Topic {name:?}"),
        Change::DeleteTopic(id) => format!("Delete on Topic {}", name_of(id)),
        Change::AddPartitions(it) => format!("Alter on Topic {:?}: {} partitions", it.topic, it.partitions),
        Change::Configure(change) => {
            let names = Vec::from_iter(change.edits.iter().map(|(name, _)| name));
            match &change.subject {
                Subject::Topic(name) => format!("AlterConfigs on Topic {name:?}: {names:?}"),
                Subject::Group(id) => format!("AlterConfigs on Group {id:?}: {names:?}"),
                Subject::Broker(id) => format!("AlterConfigs on Cluster: {names:?} of broker {id}"),
                Subject::Cluster => format!("AlterConfigs on Cluster: {names:?}"),
            }
        }
        Change::Elect(it) => {
            let kind = if it.unclean { "an unclean" } else { "a preferred" };
            on_cluster(format!("{kind} election of {:?}:{}", it.topic, it.index))
        }
        Change::Reassign(it) => match &it.to {
            Some(to) => on_cluster(format!("move {:?}:{} to {to:?}", it.topic, it.index)),
            None => on_cluster(format!("cancel the move of {:?}:{}", it.topic, it.index)),
        },
        Change::Unregister(id) => on_cluster(format!("unregister broker {id}")),
        Change::Operate(Order::PurgeTopic(id)) => format!("Delete on Topic {}: purge it", name_of(id)),
        Change::Operate(Order::RestoreTopic((id, name))) => {
            format!("Create on Topic {name:?}: restore {}", name_of(id))
        }
        Change::Operate(order) => on_cluster(format!("{order:?}")),
        Change::Access(AccessChange::AddAcl(acl)) => on_cluster(format!("add the ACL {acl}")),
        Change::Access(AccessChange::RemoveAcls(_)) => {
            let removed = Vec::from_iter(outcome.removed_acls.iter().map(ToString::to_string));
            on_cluster(format!("remove the ACLs [{}]", removed.join("; ")))
        }
        Change::Access(AccessChange::EditUser(it)) => {
            on_cluster(format!("the passwords of user {:?}", it.user))
        }
        Change::Access(AccessChange::EditQuota(it)) => {
            format!("AlterConfigs on Cluster: the quota of {}", it.subject)
        }
    }
}
