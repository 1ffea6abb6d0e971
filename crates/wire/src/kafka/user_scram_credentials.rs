//! Describes and alters users' SCRAM credentials (KIP-554).

use bytes::Bytes;

use crate::{ErrorCode, message, request};

request!("DescribeUserScramCredentials", key 50, versions 0..=0, flexible from 0,
    DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse);
request!("AlterUserScramCredentials", key 51, versions 0..=0, flexible from 0,
    AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse);

message! {
    pub struct DescribeUserScramCredentialsRequest {
        users: Option<Vec<UserName>>,
    }

    pub struct UserName {
        name: String,
    }

    pub struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        results: Vec<DescribedUser>,
    }

    pub struct DescribedUser {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String>,
        credential_infos: Vec<CredentialInfo>,
    }

    pub struct CredentialInfo {
        mechanism: i8,
        iterations: i32,
    }

    pub struct AlterUserScramCredentialsRequest {
        deletions: Vec<ScramCredentialDeletion>,
        upsertions: Vec<ScramCredentialUpsertion>,
    }

    pub struct ScramCredentialDeletion {
        name: String,
        mechanism: i8,
    }

    pub struct ScramCredentialUpsertion {
        name: String,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }

    pub struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32,
        results: Vec<AlteredUser>,
    }

    pub struct AlteredUser {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
