//! The log's lines for administrative changes that need care: settings, which may be secrets, and
//! resets of offsets, which look like any commit.

use kafka_protocol::messages::{
    OffsetCommitRequest, offset_commit_response::OffsetCommitResponseTopic,
};
use ringmill_config::{Excerpt, may_be_secret};
use ringmill_controller::{ConfigChange, ConfigEdit};
use ringmill_core::summary::{Listing, Quoted};

use crate::kafka::context::CoordinatorContext;

/// More than any resource has keys.
const MAX_SHOWN_EDITS: usize = 200;

fn describe((key, edit): &(String, ConfigEdit)) -> String {
    let (operator, value) = match edit {
        ConfigEdit::Delete => return format!("{} unset", Excerpt(key)),
        ConfigEdit::Set(value) => ("=", value),
        ConfigEdit::Append(items) => ("+=", items),
        ConfigEdit::Subtract(items) => ("-=", items),
    };
    let value = if may_be_secret(key) { "[hidden]".to_owned() } else { Quoted(value).to_string() };
    format!("{}{operator}{value}", Excerpt(key))
}

pub fn log_settings(change: &ConfigChange) {
    let edits = Vec::from_iter(change.edits.iter().take(MAX_SHOWN_EDITS).map(describe)).join(", ");
    let verb = if change.replaces_all { "replaced" } else { "changed" };
    tracing::info!("{verb} the settings of {:?}: {edits}", change.resource);
}

/// The offsets of a commit from outside the group, which may be a reset. Empty for any other.
pub fn reset_offsets(request: &OffsetCommitRequest) -> Vec<i64> {
    let topics = request.topics.iter().take_while(|_| request.generation_id_or_member_epoch < 0);
    topics.flat_map(|topic| &topic.partitions).map(|it| it.committed_offset).collect()
}

/// `offsets` are in the order of the partitions of `results`.
pub fn log_reset(
    context: &CoordinatorContext<'_>,
    group_id: &str,
    results: &[OffsetCommitResponseTopic],
    offsets: &[i64],
) {
    let partitions =
        results.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    let mut committed =
        offsets.iter().zip(partitions).filter(|(_, (_, it))| it.error_code == 0).peekable();
    if committed.peek().is_some() && context.note_outside_commit(group_id) {
        let offsets = Listing::from_iter(committed.map(|(offset, (topic, it))| {
            format!("{}-{} at {offset}", *topic.name, it.partition_index)
        }));
        let _span = context.client_span().entered();
        tracing::info!(
            "committed offsets for group {} from outside it: {offsets}",
            Quoted(group_id)
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_and_any_other_value_is_quoted() {
        let set = |key: &str| describe(&(key.to_owned(), ConfigEdit::Set("a\nb".to_owned())));
        assert_eq!(set("retention.ms"), r#"retention.ms="a\nb""#);
        for key in
            ["ssl.keystore.key", "ssl.key.PASSWORD", "listener.name.a.plain.sasl.jaas.config"]
        {
            assert_eq!(set(key), format!("{key}=[hidden]"));
        }
    }
}
