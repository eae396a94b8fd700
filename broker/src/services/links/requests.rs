//! What `ringmill link` asks of a broker.

use std::{rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use ringmill_controller::{
    LinkChange, has_only_topic_characters,
    metadata::{
        Image, MetadataVersions,
        links::{Link, LinkSettings},
    },
    require_version,
};
use ringmill_core::{
    UniqueId,
    summary::{Listing, Quoted},
};
use ringmill_link::{
    messages::{Action, BrokerStatus, Edit, Failure, LinkView, PartitionName, Request, TopicView},
    sync::{self, Depth},
};
use serde::Serialize;

use super::{Links, Syncs};
use crate::shard::{Shard, TopicKey};

const MAX_NAME_BYTES: usize = 100;
/// Without a quorum, a link can still be described.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);

pub fn encode<T: Serialize>(answer: Result<T, Failure>) -> Bytes {
    serde_json::to_vec(&answer).expect("it is plain data").into()
}

fn done(answer: impl Serialize) -> Result<Bytes, Failure> {
    Ok(encode(Ok(answer)))
}

pub async fn handle(shard: &Rc<Shard>, request: Request) -> Bytes {
    answer(shard, request).await.unwrap_or_else(|failure| encode::<()>(Err(failure)))
}

async fn answer(
    shard: &Rc<Shard>,
    Request { link: name, action }: Request,
) -> Result<Bytes, Failure> {
    let find = || shard.image_ref().links().named(&name).cloned();
    if find().is_none() || !matches!(action, Action::Status { .. } | Action::Compare { .. }) {
        shard
            .runtime
            .until(shard.runtime.now() + CATCH_UP_TIMEOUT, shard.node.controller.catch_up())
            .await;
    }
    let image = shard.image();
    let link = match action {
        Action::List => {
            return done(Vec::from_iter(image.links().all().map(|it| view(shard, &image, it))));
        }
        Action::Create { edit, copies_acls, copies_quotas } => {
            return done(create(shard, name, &edit, [copies_acls, copies_quotas]).await?);
        }
        _ => find().ok_or_else(|| {
            Failure::new(
                ResponseError::ResourceNotFound,
                format!("there is no link {}", Quoted(&name)),
            )
        })?,
    };
    let (changes, what) = match action {
        Action::Alter(edit) => {
            let settings = edited(shard, &name, Some(&link.settings), &edit).await?;
            (
                vec![LinkChange::Alter(link.id, settings, edit.topics.is_some())],
                format!("altered, by {edit:?}"),
            )
        }
        Action::Pause => (vec![LinkChange::Pause(link.id)], "paused".to_owned()),
        Action::Resume => (vec![LinkChange::Resume(link.id)], "resumed".to_owned()),
        Action::Delete { deletes_topics: true } if !shard.node.settings.topics.allows_deletion => {
            return Err(Failure::refused("delete.topic.enable is false"));
        }
        Action::Delete { deletes_topics } => {
            let what = if deletes_topics { "deleted, with its mirrors" } else { "deleted" };
            (vec![LinkChange::Delete(link.id, deletes_topics)], what.to_owned())
        }
        Action::Promote { topics, pauses } => {
            let ids = topics
                .into_iter()
                .map(|(id, ends)| id.parse().map(|id| (id, ends)))
                .collect::<Result<Vec<_>, _>>()
                .map_err(Failure::invalid)?;
            let names = Listing::from_iter(
                ids.iter().filter_map(|it| Some(&image.topic_by_id(it.0)?.name)),
            );
            let changes = [LinkChange::Promote(link.id, ids)]
                .into_iter()
                .chain(pauses.then_some(LinkChange::Pause(link.id)));
            (changes.collect(), format!("promoted for {}: {names}", names.counted("topic")))
        }
        Action::View => return done(view(shard, &image, &link)),
        Action::Status { with_producers } => {
            return done(status(shard, &link, with_producers).await);
        }
        Action::Compare { partition, offsets, wants_keys } => {
            return compare(shard, link, partition, offsets, wants_keys).await;
        }
        other => {
            return shard.ask(Links::SYNC_SHARD, move |shard| ask_source(shard, link, other)).await;
        }
    };
    shard.node.controller.change_links(changes).await.into_iter().collect::<Result<(), _>>()?;
    tracing::info!("link {name} was {what}");
    done(())
}

async fn create(
    shard: &Shard,
    name: String,
    edit: &Edit,
    [copies_acls, copies_quotas]: [bool; 2],
) -> Result<(), Failure> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !has_only_topic_characters(&name) {
        return Err(Failure::invalid(format!(
            "a link's name has 1 to {MAX_NAME_BYTES} letters, digits, dots, underscores and hyphens"
        )));
    }
    require_version(&shard.image(), MetadataVersions::LINKS, "links")?;
    if copies_acls && shard.node.settings.security.authorizer.is_none() {
        return Err(Failure::refused(
            "ACLs would have no effect here: authorizer.class.name is not set",
        ));
    }
    let link = Link {
        id: UniqueId::random(&shard.runtime),
        settings: edited(shard, &name, None, edit).await?,
        name,
        is_paused: false,
        acls: copies_acls.then(Vec::new),
        quotas: copies_quotas.then(Vec::new),
        deleted_topics: Vec::new(),
    };
    let (name, source) = (link.name.clone(), link.settings.source.bootstrap_servers.clone());
    shard.node.controller.change_links(vec![LinkChange::Create(link)]).await.remove(0)?;
    tracing::info!("link {name} was created, from {source:?}");
    Ok(())
}

async fn edited(
    shard: &Shard,
    name: &str,
    old: Option<&LinkSettings>,
    edit: &Edit,
) -> Result<LinkSettings, Failure> {
    let topics = edit.topics.as_ref().or(old.map(|it| &it.topics)).map_or(".*", String::as_str);
    sync::pattern(topics)?;
    Ok(LinkSettings {
        source: Links::host(shard).check_source(name, old.map(|it| &it.source), edit).await?,
        topics: topics.to_owned(),
        bytes_per_second: edit
            .bytes_per_second
            .or(old.and_then(|it| it.bytes_per_second))
            .filter(|&it| it > 0),
    })
}

fn view(shard: &Shard, image: &Image, link: &Link) -> LinkView {
    let routes = shard.routes.borrow();
    let topics = image.links().mirrors_of(link.id).filter_map(|(id, mirror)| {
        let topic = image.topic_by_id(id)?;
        Some(TopicView {
            name: topic.name.clone(),
            id: id.to_string(),
            is_promoted: !topic.is_mirror(),
            is_compacted: routes
                .find(&TopicKey::Id(id), 0)
                .is_ok_and(|it| it.settings.log.compaction.is_some()),
            stop: mirror.stop.as_ref().map(ToString::to_string),
            may_lack_tombstones: mirror.may_lack_tombstones,
            leaders: topic.partitions.iter().map(|it| it.leader.map(|id| id.0)).collect(),
        })
    });
    let mut topics = Vec::from_iter(topics);
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    LinkView {
        name: link.name.clone(),
        source: link.settings.source.bootstrap_servers.clone(),
        source_cluster_id: link.settings.source.cluster_id.clone(),
        pattern: link.settings.topics.clone(),
        bytes_per_second: link.settings.bytes_per_second,
        is_paused: link.is_paused,
        copies_acls: link.acls.is_some(),
        copies_quotas: link.quotas.is_some(),
        topics,
        brokers: image
            .brokers()
            .filter(|it| image.active_epoch(it.id).is_some())
            .map(|it| it.id.0)
            .collect(),
    }
}

pub async fn status(shard: &Rc<Shard>, link: &Link, with_producers: bool) -> BrokerStatus {
    let id = link.id;
    let of_shard = async move |shard: Rc<Shard>| {
        let Some(mirrors) = Links::mirrors(&shard) else { return BrokerStatus::default() };
        let notes = shard.local::<Links>().syncs.get(id).map(|it| it.notes()).unwrap_or_default();
        BrokerStatus { partitions: mirrors.status(id, with_producers).await, notes }
    };
    let mut all = BrokerStatus::default();
    for mut status in join_all(shard.ask_all(of_shard)).await {
        all.partitions.append(&mut status.partitions);
        all.notes.append(&mut status.notes);
    }
    all
}

async fn compare(
    shard: &Rc<Shard>,
    link: Arc<Link>,
    (topic, index): PartitionName,
    offsets: std::ops::Range<i64>,
    wants_keys: bool,
) -> Result<Bytes, Failure> {
    let elsewhere = |error| Failure::unavailable(format!("the broker answers {error}"));
    let found = shard
        .routes
        .borrow()
        .find(&TopicKey::Name(topic.into()), index)
        .map(|it| (it.owner, it.id));
    let (owner, id) = found.map_err(elsewhere)?;
    if shard.image_ref().links().mirror(id.topic).is_none_or(|it| it.link != link.id) {
        return Err(Failure::refused("the topic is not this link's"));
    }
    let job = async move |shard: Rc<Shard>| {
        let replica = shard.replicas().get(id).map_err(elsewhere)?;
        replica.check_leader(None).map_err(|it| elsewhere(it.error))?;
        done(
            ringmill_link::compare(Links::host(&shard), &link, &replica, offsets, wants_keys)
                .await?,
        )
    };
    shard.ask(owner, job).await
}

async fn ask_source(shard: Rc<Shard>, link: Arc<Link>, action: Action) -> Result<Bytes, Failure> {
    let (sync, source) = (Syncs::of(&shard, link.id), Links::host(&shard).source(&link).await?);
    match action {
        Action::SyncTopics { applies } => done(
            sync.topics(&shard, &link, if applies { Depth::Whole } else { Depth::Compare }).await?,
        ),
        Action::SyncGroups { topics, applies } => {
            done(sync.groups(&shard, &link, &topics, applies).await?)
        }
        Action::SourceRanges { topics } => {
            done(sync::source_ranges((&source, &shard.image(), &link), &topics).await?)
        }
        Action::TransactionalIds { producers } => {
            done(sync::transactional_ids(&source, &producers).await?)
        }
        _ => unreachable!("the caller has answered it"),
    }
}
