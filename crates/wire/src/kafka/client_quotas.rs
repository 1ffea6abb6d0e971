//! Describes and alters client quotas (KIP-546).

use crate::{ErrorCode, message, request};

request!("DescribeClientQuotas", key 48, versions 0..=1, flexible from 1,
    DescribeClientQuotasRequest => DescribeClientQuotasResponse);
request!("AlterClientQuotas", key 49, versions 0..=1, flexible from 1,
    AlterClientQuotasRequest => AlterClientQuotasResponse);

message! {
    pub struct DescribeClientQuotasRequest {
        components: Vec<QuotaComponent>,
        strict: bool,
    }

    pub struct QuotaComponent {
        entity_type: String,
        match_type: i8,
        _match: Option<String>,
    }

    pub struct DescribeClientQuotasResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        entries: Option<Vec<DescribedQuota>>,
    }

    pub struct DescribedQuota {
        entity: Vec<QuotaEntity>,
        values: Vec<QuotaValue>,
    }

    pub struct QuotaEntity {
        entity_type: String,
        /// `None` is the default entity.
        entity_name: Option<String>,
    }

    pub struct QuotaValue {
        key: String,
        value: f64,
    }

    pub struct AlterClientQuotasRequest {
        entries: Vec<QuotaAlteration>,
        validate_only: bool,
    }

    pub struct QuotaAlteration {
        entity: Vec<QuotaEntity>,
        ops: Vec<QuotaOperation>,
    }

    pub struct QuotaOperation {
        key: String,
        value: f64,
        remove: bool,
    }

    pub struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<QuotaAlterationResult>,
    }

    pub struct QuotaAlterationResult {
        error_code: ErrorCode,
        error_message: Option<String>,
        entity: Vec<QuotaEntity>,
    }
}
