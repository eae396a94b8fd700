//! The log's lines for administrative changes that need care: settings, which may be secrets, and
//! resets of offsets, which look like any commit.

use kafka_protocol::messages::OffsetCommitRequest;
use ringmill_controller::{ConfigChange, ConfigEdit};
use ringmill_core::summary::{Listing, Quoted};

use crate::kafka::context::CoordinatorContext;

/// By name, since a key that is accepted and ignored is in no table.
fn may_be_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    ["password", "secret", "jaas", ".key", "credential", "token", "user", "auth", "certificate"]
        .iter()
        .any(|word| key.contains(word))
}

fn describe((key, edit): &(String, ConfigEdit)) -> String {
    let (operator, value) = match edit {
        ConfigEdit::Delete => return format!("{} unset", key.escape_debug()),
        ConfigEdit::Set(value) => ("=", value),
        ConfigEdit::Append(items) => ("+=", items),
        ConfigEdit::Subtract(items) => ("-=", items),
    };
    let value = if may_be_secret(key) { "[hidden]".to_owned() } else { Quoted(value).to_string() };
    format!("{}{operator}{value}", key.escape_debug())
}

pub fn log_settings(change: &ConfigChange) {
    let edits = Vec::from_iter(change.edits.iter().map(describe)).join(", ");
    let verb = if change.replaces_all { "replaced" } else { "changed" };
    tracing::info!("{verb} the settings of {:?}: {edits}", change.resource);
}

/// The offsets of a commit from outside the group, which may be a reset. Empty for any other.
pub fn reset_offsets(request: &OffsetCommitRequest) -> Listing {
    let mut offsets = Listing::default();
    if request.generation_id_or_member_epoch < 0 {
        for topic in &request.topics {
            for partition in &topic.partitions {
                let (index, offset) = (partition.partition_index, partition.committed_offset);
                offsets.push(format_args!("{}-{index} at {offset}", topic.name.escape_debug()));
            }
        }
    }
    offsets
}

pub fn log_reset(context: &CoordinatorContext<'_>, group_id: &str, offsets: &Listing) {
    if !offsets.is_empty() && context.note_outside_commit(group_id) {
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
