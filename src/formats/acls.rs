//! ACLs as `acls list --json` prints them and `acls import` reads them.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;
use wire::access::{Operation, Pattern, Permission, Resource};
use wire::kafka::Acl;

pub fn columns(acl: &Acl) -> [String; 7] {
    [
        Resource::name_of(acl.resource_type),
        acl.resource_name.clone(),
        Pattern::name_of(acl.resource_pattern_type),
        Permission::name_of(acl.permission_type),
        acl.principal.clone(),
        Operation::name_of(acl.operation),
        acl.host.clone(),
    ]
}

pub const COLUMNS: [&str; 7] =
    ["RESOURCE", "NAME", "PATTERN", "PERMISSION", "PRINCIPAL", "OPERATION", "HOST"];

pub fn as_json(acls: &BTreeSet<Acl>) -> Value {
    acls.iter()
        .map(|acl| Value::from_iter(COLUMNS.map(str::to_lowercase).into_iter().zip(columns(acl))))
        .collect()
}

pub fn from_json(input: &str) -> Result<BTreeSet<Acl>, String> {
    #[derive(Deserialize)]
    struct Listed {
        resource: String,
        name: String,
        pattern: String,
        permission: String,
        principal: String,
        operation: String,
        host: String,
    }
    let parse = |it: Listed| {
        let acl = Acl {
            resource_type: Resource::named(&it.resource)? as i8,
            resource_name: it.name,
            resource_pattern_type: Pattern::named(&it.pattern)? as i8,
            principal: it.principal,
            host: it.host,
            operation: Operation::named(&it.operation)? as i8,
            permission_type: Permission::named(&it.permission)? as i8,
        };
        acl.check().map(|()| acl)
    };
    let listed: Vec<Listed> = serde_json::from_str(input).map_err(|error| error.to_string())?;
    listed.into_iter().map(parse).collect()
}
