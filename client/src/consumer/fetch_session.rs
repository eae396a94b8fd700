//! A fetch session with one broker (KIP-227), in which a fetch names only what has changed. No I/O.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest, FetchResponse, TopicName,
        fetch_request::{FetchPartition, ForgottenTopic},
    },
};
use uuid::Uuid;

const NO_SESSION: i32 = 0;
const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;

#[derive(Default)]
pub struct FetchSession {
    id: i32,
    /// Of the next fetch, or of the one that is in flight.
    epoch: i32,
    uses_topic_ids: bool,
    /// What the broker was last told of each partition.
    topics: BTreeMap<(TopicName, Uuid), BTreeMap<i32, FetchPartition>>,
}

impl FetchSession {
    /// Takes out of a full request what the broker knows already.
    pub fn narrow(&mut self, mut request: FetchRequest) -> FetchRequest {
        // By id where the topics have one, so that a position never applies to a later topic of its
        // name.
        let uses_topic_ids = request.topics.iter().all(|topic| !topic.topic_id.is_nil());
        if std::mem::replace(&mut self.uses_topic_ids, uses_topic_ids) != uses_topic_ids {
            self.restart();
        }
        let mut known = std::mem::take(&mut self.topics);
        request.topics.retain_mut(|topic| {
            let id = if uses_topic_ids { topic.topic_id } else { Uuid::nil() };
            let key = (topic.topic.clone(), id);
            let mut before = known.get_mut(&key);
            let now = self.topics.entry(key).or_default();
            topic.partitions.retain(|asked| {
                now.insert(asked.partition, asked.clone());
                before.as_mut().and_then(|it| it.remove(&asked.partition)).as_ref() != Some(asked)
            });
            !topic.partitions.is_empty()
        });
        let left = known.into_iter().filter(|(_, partitions)| !partitions.is_empty());
        let forgotten = left.map(|((name, id), partitions)| {
            let topic = ForgottenTopic::default().with_topic(name).with_topic_id(id);
            topic.with_partitions(partitions.into_keys().collect())
        });
        request
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_forgotten_topics_data(forgotten.collect())
    }

    pub fn uses_topic_ids(&self) -> bool {
        self.uses_topic_ids
    }

    /// False if only the session is at fault, so that a full fetch can follow at once.
    pub fn advance(&mut self, response: &FetchResponse) -> bool {
        let was_incremental = self.epoch != OPEN_EPOCH;
        let Some(error) = ResponseError::try_from_code(response.error_code) else {
            self.id = response.session_id;
            self.epoch = self.epoch.checked_add(1).unwrap_or(1);
            if self.id == NO_SESSION {
                self.restart();
            }
            return true;
        };
        self.restart();
        if error == ResponseError::FetchSessionIdNotFound {
            self.id = NO_SESSION;
        }
        let is_of_session = matches!(
            error,
            ResponseError::FetchSessionIdNotFound
                | ResponseError::InvalidFetchSessionEpoch
                | ResponseError::FetchSessionTopicIdError
        );
        !(was_incremental && is_of_session)
    }

    /// The next fetch is a full one. It names this session, so that the broker ends it.
    pub fn restart(&mut self) {
        self.epoch = OPEN_EPOCH;
        self.topics.clear();
    }

    pub fn close_request(&self) -> Option<FetchRequest> {
        let request = FetchRequest::default().with_session_epoch(CLOSE_EPOCH);
        (self.id != NO_SESSION).then(|| request.with_session_id(self.id))
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_request::FetchTopic;

    use super::*;
    use crate::cluster::topic_name;

    /// The session's id and epoch, the partitions that are named, and those that are forgotten.
    type Sent = (i32, i32, Vec<i32>, Vec<i32>);

    fn fetch(session: &mut FetchSession, topic_id: u128, offsets: &[(i32, i64)]) -> Sent {
        let topics = offsets.iter().map(|&(index, offset)| {
            let asked = FetchPartition::default().with_partition(index).with_fetch_offset(offset);
            FetchTopic::default()
                .with_topic(topic_name("t"))
                .with_topic_id(Uuid::from_u128(topic_id))
                .with_partitions(vec![asked])
        });
        let sent = session.narrow(FetchRequest::default().with_topics(topics.collect()));
        let named = sent.topics.iter().flat_map(|it| &it.partitions).map(|it| it.partition);
        let forgotten = sent.forgotten_topics_data.iter().flat_map(|it| it.partitions.clone());
        (sent.session_id, sent.session_epoch, named.collect(), forgotten.collect())
    }

    fn in_session(id: i32) -> FetchResponse {
        FetchResponse::default().with_session_id(id)
    }

    #[test]
    fn a_fetch_names_what_has_moved_or_come_and_forgets_what_has_gone() {
        let session = &mut FetchSession::default();
        assert_eq!(fetch(session, 1, &[(0, 0), (1, 0), (2, 0)]), (0, 0, vec![0, 1, 2], vec![]));
        assert!(session.advance(&in_session(7)));
        assert_eq!(fetch(session, 1, &[(1, 0), (3, 0), (0, 5)]), (7, 1, vec![3, 0], vec![2]));
        assert!(session.advance(&in_session(7)));
        assert_eq!(fetch(session, 2, &[(1, 0)]), (7, 2, vec![1], vec![0, 1, 3]), "a new topic");
        assert!(session.advance(&in_session(7)));
        assert_eq!(fetch(session, 0, &[(1, 0)]), (7, 0, vec![1], vec![]), "one without an id");
        assert_eq!(session.close_request().map(|it| it.session_id), Some(7));
    }

    #[test]
    fn a_session_that_is_refused_or_lost_is_followed_by_a_full_fetch() {
        let session = &mut FetchSession::default();
        let lost = in_session(0).with_error_code(ResponseError::FetchSessionIdNotFound.code());
        let full = (0, 0, vec![0], vec![]);
        assert_eq!(fetch(session, 1, &[(0, 0)]), full);
        assert!(session.advance(&in_session(0)));
        assert_eq!(fetch(session, 1, &[(0, 0)]), full);
        assert!(session.advance(&in_session(7)));
        assert_eq!(fetch(session, 1, &[(0, 0)]), (7, 1, vec![], vec![]));
        assert!(!session.advance(&lost));
        assert_eq!(fetch(session, 1, &[(0, 0)]), full);
        assert!(session.advance(&lost), "a full fetch that fails is not repeated at once");
        assert!(session.close_request().is_none());
    }
}
