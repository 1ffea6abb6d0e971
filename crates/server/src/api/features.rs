//! Feature levels (KIP-584): what ApiVersions advertises, and UpdateFeatures.
//!
//! Clients choose protocols by these levels, so only levels that work are advertised. No feature can be
//! switched off, so each feature supports exactly one level.

use std::sync::Arc;

use cluster::metadata::Image;
use wire::kafka::{
    ApiVersionsResponse, FeatureUpdateKey, FinalizedFeatureKey, SupportedFeatureKey, UpdatableFeatureResult,
    UpdateFeaturesRequest, UpdateFeaturesResponse,
};
use wire::{ApiError, ErrorCode};

use super::broker::refuse_repeats;
use super::{Broker, Caller, Handler, Reply};

/// These wait for `nodes finalize`, since they store what an older node cannot read.
const SHARE_KEYS: [i16; 7] = [76, 77, 78, 79, 90, 91, 92];

fn has_share_groups(image: &Image) -> bool {
    image.require_format(2).is_ok()
}

fn levels(image: &Image) -> [(&'static str, i16); 7] {
    [
        ("eligible.leader.replicas.version", 1),
        ("group.version", 1),
        // Voters can be added and removed.
        ("kraft.version", 1),
        // Kafka's number for 4.4-IV2. Tools read it as the release.
        ("metadata.version", 33),
        ("share.version", if has_share_groups(image) { 2 } else { 0 }),
        ("streams.version", 0),
        ("transaction.version", 2),
    ]
}

/// Clients believe the broker with the highest features epoch, so raise this with every change of `levels`.
const EPOCH: i64 = 2;

pub fn advertise(response: &mut ApiVersionsResponse, version: i16, image: &Image) {
    response.api_keys.retain(|api| has_share_groups(image) || !SHARE_KEYS.contains(&api.api_key));
    for (name, level) in levels(image) {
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
    response.finalized_features_epoch = EPOCH + i64::from(has_share_groups(image));
}

impl Handler<Broker> for UpdateFeaturesRequest {
    /// If any update is invalid, the whole request fails.
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<UpdateFeaturesResponse> {
        let image = broker.replicas.image();
        let once = refuse_repeats(self.feature_updates.iter().map(|it| &it.feature));
        let outcome = self
            .feature_updates
            .iter()
            .try_for_each(|it| once(&&it.feature).and_then(|()| check(&image, it)));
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
    image: &Image,
    FeatureUpdateKey { feature, max_version_level: wanted, upgrade_type, .. }: &FeatureUpdateKey,
) -> Result<(), ApiError> {
    let why = match levels(image).iter().find(|(name, _)| name == feature) {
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
    fn share_groups_are_advertised_once_the_format_is_finalized() {
        for (format, keys, level) in [(1, 0, None), (2, 1, Some(2))] {
            let mut image = Image::default();
            image.cluster.format = format;
            let api_keys = vec![crate::api::api_versions::of::<wire::kafka::ShareFetchRequest>()];
            let mut response = ApiVersionsResponse { api_keys, ..Default::default() };
            advertise(&mut response, 4, &image);
            let feature = response.finalized_features.iter().find(|it| it.name == "share.version");
            assert_eq!((response.api_keys.len(), feature.map(|it| it.max_version_level)), (keys, level));
        }
    }

    #[test]
    fn a_level_of_zero_is_never_finalized_and_is_supported_only_from_v4() {
        for (version, is_listed) in [(3, false), (4, true)] {
            let mut response = ApiVersionsResponse::default();
            advertise(&mut response, version, &Image::default());
            assert_eq!(response.supported_features.iter().any(|it| it.min_version == 0), is_listed);
            let level = |name| {
                response.finalized_features.iter().find(|it| it.name == name).map(|it| it.max_version_level)
            };
            assert_eq!((level("group.version"), level("share.version")), (Some(1), None));
        }
    }
}
