//! UpdateFeatures: succeeds for the levels that are in effect, and says why it cannot set others.

use kafka_protocol::{
    ResponseError,
    messages::{
        UpdateFeaturesRequest, UpdateFeaturesResponse, update_features_request::FeatureUpdateKey,
        update_features_response::UpdatableFeatureResult,
    },
};
use ringmill_config::Excerpt;
use ringmill_controller::metadata::acls::Operation;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::features::FEATURES,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: UpdateFeaturesRequest,
    versions: 0..=2,
    authorize: authorize,
    handle: handle,
}

/// An upgrade, a safe downgrade and an unsafe one.
const UPGRADE_TYPES: [i8; 3] = [1, 2, 3];

fn authorize<'a>(
    _: &mut UpdateFeaturesRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, UpdateFeaturesResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        UpdateFeaturesResponse::default().with_error_code(code).with_error_message(None)
    })
}

/// As in Kafka, one bad update fails them all.
async fn handle(_: &(), request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let response = UpdateFeaturesResponse::default().with_error_message(None);
    if let Err(problem) = request.feature_updates.iter().try_for_each(check) {
        let code = ResponseError::InvalidUpdateVersion.code();
        return response.with_error_code(code).with_error_message(Some(wire::text(problem)));
    }
    let results = request.feature_updates.into_iter().map(|update| {
        UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None)
    });
    response.with_results(results.collect())
}

fn check(update: &FeatureUpdateKey) -> Result<(), String> {
    let (name, wanted) = (update.feature.as_str(), update.max_version_level);
    if !UPGRADE_TYPES.contains(&update.upgrade_type) {
        return Err(format!("There is no upgrade type {}.", update.upgrade_type));
    }
    match FEATURES.iter().find(|it| it.0 == name) {
        Some(&(_, level)) if wanted != level => Err(format!(
            "{name} cannot be {wanted}: this release of Ringmill has only level {level}, \
             which is in effect."
        )),
        Some(_) => Ok(()),
        None => Err(format!("There is no feature {}.", Excerpt(name))),
    }
}
