//! Settings that change while the broker runs: which may, and what they then amount to.

use ringmill_replication::{
    controller::{ConfigEdit, ConfigResource},
    metadata::Configs,
};

use super::{
    Settings, SettingsError, Source,
    keys::{broker_key, broker_keys, classify, is_dynamic, topic_key},
};

impl Settings {
    /// These settings under what was set for this broker, and under that what was set for all.
    pub fn with_dynamic(&self, own: &Configs, defaults: &Configs) -> Settings {
        let mut settings = self.clone();
        for (source, configs) in [(Source::DynamicBroker, own), (Source::DynamicDefault, defaults)]
        {
            for (name, value) in configs {
                let key = broker_key(name).filter(|key| is_dynamic(key.name));
                let read =
                    key.and_then(|key| Some((key.name, source, key.kind.normalize(value).ok()?)));
                settings.values.dynamic.extend(read);
            }
        }
        settings
    }

    /// Bytes a second, as leader and as follower.
    pub fn throttle_rates(&self) -> [Option<u64>; 2] {
        ["leader.replication.throttled.rate", "follower.replication.throttled.rate"]
            .map(|key| self.values.get(key)?.parse().ok())
    }

    /// Checks one edit, and gives it as it is to be sent to the controller.
    pub fn admit_edit(
        &self,
        resource: &ConfigResource,
        name: &str,
        edit: ConfigEdit,
    ) -> Result<ConfigEdit, SettingsError> {
        let admit = |value: &str| match resource {
            ConfigResource::Topic(_) => self.admit_override(name, value),
            ConfigResource::Broker(id) => admit_for_broker(name, value, id.is_some()),
        };
        let is_list = topic_key(name).is_some_and(|key| key.kind.is_list());
        match edit {
            ConfigEdit::Set(value) => admit(&value).map(ConfigEdit::Set),
            ConfigEdit::Append(items) if is_list => admit(&items).map(ConfigEdit::Append),
            ConfigEdit::Delete => Ok(edit),
            ConfigEdit::Subtract(_) if is_list => Ok(edit),
            _ => Err(SettingsError::of_key(name, "it is no list; set it or delete it")),
        }
    }
}

fn admit_for_broker(name: &str, value: &str, is_for_one: bool) -> Result<String, SettingsError> {
    let problem = match broker_key(name) {
        // The controller decides by these, and must know them for whichever replica leads.
        Some(_)
            if is_for_one
                && ["min.insync.replicas", "unclean.leader.election.enable"].contains(&name) =>
        {
            "it cannot be set for one broker; set it for all, or for a topic"
        }
        Some(key) if is_dynamic(name) => {
            return key
                .kind
                .normalize(value)
                .map_err(|it| SettingsError::of_value(name, value, it));
        }
        Some(_) => "it cannot be changed at run time; set it in the file, and restart the broker",
        None if classify(name, value).is_some() => "it has no effect in Ringmill",
        None => {
            return Err(SettingsError::unknown_key(name, broker_keys().map(|key| key.name)));
        }
    };
    Err(SettingsError::of_key(name, problem))
}
