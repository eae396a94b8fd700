//! Keeps new replicas off drained brokers, by Kafka's `cordoned.log.dirs`.

use std::collections::BTreeMap;

use ringmill_client::{
    Error,
    admin::{Broker, ConfigResource, ConfigSource},
};
use ringmill_controller::metadata::CORDON_KEY;

use super::live_broker;
use crate::{
    failure::{CLUSTER_DENIED, has_code},
    output::note,
    session::Session,
};

const LOG_DIRS: &str = "log.dirs";

/// The running brokers all of whose log directories are cordoned.
pub async fn find(brokers: &[Broker], session: &Session) -> Result<Vec<i32>, Error> {
    let running = Vec::from_iter(brokers.iter().filter(|it| !it.is_fenced).map(|it| it.id));
    let resources = Vec::from_iter(running.iter().copied().map(ConfigResource::Broker));
    let names = [CORDON_KEY, LOG_DIRS];
    let configs = match session.admin.describe_configs(&resources, Some(&names)).await {
        // The controller still refuses a move to one.
        Err(error) if has_code(&error, CLUSTER_DENIED) => return Ok(Vec::new()),
        configs => configs?,
    };
    let is_cordoned = |id: &i32| {
        let [cordoned, dirs] = names.map(|name| {
            let entry = configs[&ConfigResource::Broker(*id)].iter().find(|it| it.name == name);
            let items = entry.and_then(|it| it.value.as_deref()).unwrap_or_default().split(',');
            Vec::from_iter(items.map(|it| it.trim().trim_end_matches('/')))
        });
        cordoned == ["*"] || cordoned != [""] && dirs.iter().all(|dir| cordoned.contains(dir))
    };
    Ok(running.into_iter().filter(is_cordoned).collect())
}

/// Cordons `brokers`, and runs `draining`. If that fails, they get their earlier settings back.
pub async fn during(
    brokers: &[i32],
    draining: impl Future<Output = anyhow::Result<()>>,
    session: &Session,
) -> anyhow::Result<()> {
    let (known, mut earlier) = (session.admin.describe_cluster().await?.brokers, BTreeMap::new());
    for &id in brokers {
        let cordoning = async {
            live_broker(&known, id)?;
            let resource = ConfigResource::Broker(id);
            let configs = session.admin.describe_configs(&[resource], Some(&[CORDON_KEY])).await?;
            let own = configs.into_values().flatten().find(|it| it.source == ConfigSource::Broker);
            set(id, Some("*".to_owned()), session).await?;
            anyhow::Ok(own.and_then(|it| it.value))
        };
        match cordoning.await {
            Ok(value) => drop(earlier.entry(id).or_insert(value)),
            Err(error) => {
                note(format_args!("broker {id} is not cordoned, and may get new replicas: {error}"))
            }
        }
    }
    let outcome = draining.await;
    for (id, value) in earlier {
        if outcome.is_ok() || set(id, value, session).await.is_err() {
            note(format_args!(
                "broker {id} is cordoned; `ringmill config unset --broker {id} {CORDON_KEY}` undoes that"
            ));
        }
    }
    outcome
}

async fn set(broker: i32, value: Option<String>, session: &Session) -> Result<(), Error> {
    let edits = [(CORDON_KEY.to_owned(), value)].into();
    session.admin.alter_configs(&[(ConfigResource::Broker(broker), edits)].into()).await
}
