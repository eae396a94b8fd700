//! Which settings a mirror gets. It must behave as its source's topic does, so a value that the
//! topic inherits there is set here too, unless it is this cluster's default as well.

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use ringmill_config::Settings;
use ringmill_controller::metadata::{Configs, links::OWN_CONFIGS};

use crate::messages::{Note, NoteKind};

/// In DescribeConfigs.
const SET_FOR_TOPIC: i8 = 1;
/// These say how a cluster keeps records safe, so only a topic's own value is copied.
const NOT_INHERITED: [&str; 4] =
    ["min.insync.replicas", "unclean.leader.election.enable", "flush.messages", "flush.ms"];

pub fn translate(
    settings: &Settings,
    topic: &str,
    source: &[DescribeConfigsResourceResult],
) -> (Configs, Vec<Note>) {
    let (mut configs, mut notes) = (Configs::new(), Vec::new());
    for entry in source.iter().filter(|it| !OWN_CONFIGS.contains(&it.name.as_str())) {
        let (key, Some(value)) = (entry.name.as_str(), entry.value.as_deref()) else { continue };
        let default = settings.default_for_topics(key);
        let is_inherited = entry.config_source != SET_FOR_TOPIC;
        if is_inherited
            && (default.as_ref().is_none_or(|it| it == value) || NOT_INHERITED.contains(&key))
        {
            continue;
        }
        match settings.validate_override(key, value) {
            Ok(value) if is_inherited && Some(&value) == default.as_ref() => {}
            Ok(value) => _ = configs.insert(key.to_owned(), value),
            Err(error) => notes.push(Note::new(NoteKind::Setting, topic, error)),
        }
    }
    (configs, notes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_gets_what_would_otherwise_differ() {
        const FILE: i8 = 4;
        const DEFAULT: i8 = 5;
        let source = [
            ("retention.ms", "604800000", DEFAULT),
            ("max.message.bytes", "4194304", FILE),
            ("segment.ms", "604800000", SET_FOR_TOPIC),
            ("cleanup.policy", "delete", DEFAULT),
            ("min.insync.replicas", "2", FILE),
            ("flush.ms", "9223372036854775807", DEFAULT),
            ("message.format.version", "2.8-IV1", DEFAULT),
            ("message.downconversion.enable", "false", SET_FOR_TOPIC),
            ("leader.replication.throttled.replicas", "0:1", SET_FOR_TOPIC),
            ("remote.storage.enable", "false", SET_FOR_TOPIC),
            ("local.retention.ms", "1000", SET_FOR_TOPIC),
        ];
        let source = source.map(|(name, value, source)| {
            let entry = DescribeConfigsResourceResult::default().with_config_source(source);
            entry.with_name(name.into()).with_value(Some(value.into()))
        });
        let (settings, _) = Settings::load(None, &["log.retention.hours=1".to_owned()]).unwrap();
        let (configs, notes) = translate(&settings, "orders", &source);
        let pairs = Vec::from_iter(configs.iter().map(|(key, value)| format!("{key}={value}")));
        assert_eq!(
            pairs,
            ["max.message.bytes=4194304", "retention.ms=604800000", "segment.ms=604800000"]
        );
        assert!(
            matches!(&notes[..], [note] if note.reason.contains("message.downconversion.enable"))
        );
    }
}
