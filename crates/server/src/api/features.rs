//! Feature levels (KIP-584): what ApiVersions advertises, and UpdateFeatures.
//!
//! Clients choose protocols by these levels, so only levels that work are advertised. No feature can be
//! switched off, so each feature supports exactly one level.

use std::sync::Arc;

use wire::kafka::{
    ApiVersionsResponse, FeatureUpdateKey, FinalizedFeatureKey, SupportedFeatureKey, UpdatableFeatureResult,
    UpdateFeaturesRequest, UpdateFeaturesResponse,
};
use wire::{ApiError, ErrorCode};

use super::broker::refuse_repeats;
use super::{Broker, Caller, Handler, Reply};

const LEVELS: [(&str, i16); 7] = [
    ("eligible.leader.replicas.version", 1),
    ("group.version", 1),
    // Voters can be added and removed.
    ("kraft.version", 1),
    // Kafka's number for 4.4-IV2. Tools read it as the release.
    ("metadata.version", 33),
    ("share.version", 0),
    ("streams.version", 0),
    ("transaction.version", 2),
];
/// Clients believe the broker with the highest features epoch, so raise this with every change of `LEVELS`.
const EPOCH: i64 = 2;

pub fn advertise(response: &mut ApiVersionsResponse, version: i16) {
    for (name, level) in LEVELS {
        // Clients that ask below v4 fail on a supported level of 0.
        if level > 0 || version >= 4 {
            let feature = SupportedFeatureKey { name: name.into(), min_version: level, max_version: level };
            response.supported_features.push(feature);
        }
        if level > 0 {
            let feature =
                FinalizedFeatureKey { name: name.into(), max_version_level: level, min_version_level: level };
            response.finalized_features.push(feature);
        }
    }
    response.finalized_features_epoch = EPOCH;
}

impl Handler<Broker> for UpdateFeaturesRequest {
    /// If any update is invalid, the whole request fails.
    async fn handle(self, _: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<UpdateFeaturesResponse> {
        let once = refuse_repeats(self.feature_updates.iter().map(|it| &it.feature));
        let outcome =
            self.feature_updates.iter().try_for_each(|it| once(&&it.feature).and_then(|()| check(it)));
        let (error_code, error_message) = ApiError::fields(&outcome);
        let done = self.feature_updates.iter().filter(|_| outcome.is_ok());
        let results =
            done.map(|it| UpdatableFeatureResult { feature: it.feature.clone(), ..Default::default() });
        Reply::Now(UpdateFeaturesResponse {
            throttle_time_ms: 0,
            error_code,
            error_message,
            results: results.collect(),
        })
    }
}

fn check(
    FeatureUpdateKey { feature, max_version_level: wanted, upgrade_type, .. }: &FeatureUpdateKey,
) -> Result<(), ApiError> {
    let why = match LEVELS.iter().find(|(name, _)| name == feature) {
        _ if !(1..=3).contains(upgrade_type) => {
            format!("the update of {feature} is neither an upgrade nor a downgrade")
        }
        Some((_, level)) if level == wanted => return Ok(()),
        Some((_, level)) => format!("{feature} cannot be {wanted}; this release has only level {level}"),
        None => format!("there is no feature {feature}"),
    };
    Err(ErrorCode::INVALID_UPDATE_VERSION.because(why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_of_zero_is_never_finalized_and_is_supported_only_from_v4() {
        for (version, is_listed) in [(3, false), (4, true)] {
            let mut response = ApiVersionsResponse::default();
            advertise(&mut response, version);
            assert_eq!(response.supported_features.iter().any(|it| it.min_version == 0), is_listed);
            let level = |name| {
                response.finalized_features.iter().find(|it| it.name == name).map(|it| it.max_version_level)
            };
            assert_eq!((level("group.version"), level("share.version")), (Some(1), None));
        }
    }
}
