//! Who is asking, and what each request needs to be allowed. There is no authentication yet, so
//! everyone is anonymous and may do everything.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    Anonymous,
}

/// Numbered as in Kafka's ACLs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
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
}

/// What a request needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Anyone,
    Cluster(Operation),
    /// On each topic that it names.
    Topics(Operation),
    /// On each group that it names, and on the topics whose offsets it names.
    Groups(Operation),
    /// On each transactional id that it names, and on the topics and groups that it adds to one.
    Transactions(Operation),
    /// On each topic that it names, and on the cluster if it names a broker.
    Resources(Operation),
}

impl Principal {
    /// As the bits in which responses report them.
    pub fn topic_operations(&self) -> i32 {
        use Operation::*;
        bits(&[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs])
    }

    pub fn group_operations(&self) -> i32 {
        use Operation::*;
        bits(&[Read, Delete, Describe, DescribeConfigs, AlterConfigs])
    }

    pub fn cluster_operations(&self) -> i32 {
        use Operation::*;
        bits(&[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite])
    }
}

fn bits(operations: &[Operation]) -> i32 {
    operations.iter().fold(0, |bits, &operation| bits | 1 << operation as i32)
}
