//! Writes `docs/reference/settings.md` from the table.

use crate::table::{
    BrokerKey, Section, Support, TopicKey, Unsupported, UpdateMode, broker_sections, kind::Kind,
    topic, unsupported,
};

const HEAD: &str = "\
<!-- Generated from config/src/table/. To update: UPDATE_EXPECT=1 cargo test --workspace --lib reference -->

# Settings

Every key with its default: [the broker's](#broker-settings), [a topic's](#topic-settings), and
[Kafka's other broker settings](#kafkas-other-broker-settings). [Configuration](configuration.md) has the rules.

## Broker settings

A key is read at startup unless it has an update mode. `per-broker` keys can be
[changed at run time](configuration.md#changing-settings-at-run-time) for one broker or as the default of all,
and `cluster-wide` keys only as the default of all.
";
const TOPIC_HEAD: &str = "
## Topic settings

All can be changed at run time. DescribeConfigs reports the values in effect.
";
const UNSUPPORTED_HEAD: &str = "
## Kafka's other broker settings

Every other broker setting of Kafka 4 is ignored or refused. Ignored keys are named in one notice at startup.
A refused key stops the start with what to write instead, unless it is empty or has Kafka's default value.
";

/// The page, in Markdown.
pub fn reference() -> String {
    let broker_columns = ["Key", "Default", "Values", "Update mode", "Description"];
    [
        HEAD,
        &tables(broker_sections(), broker_columns, broker_row),
        TOPIC_HEAD,
        &tables(topic::SECTIONS.iter(), ["Key", "Default", "Values", "Description"], topic_row),
        UNSUPPORTED_HEAD,
        &String::from_iter(unsupported::SECTIONS.iter().map(list)),
    ]
    .concat()
}

fn heading<Key>(section: &Section<Key>) -> String {
    match section.introduction {
        "" => format!("\n### {}\n\n", section.title),
        introduction => format!("\n### {}\n\n{introduction}\n\n", section.title),
    }
}

fn tables<Key: 'static, const COLUMNS: usize>(
    sections: impl Iterator<Item = &'static Section<Key>>,
    columns: [&str; COLUMNS],
    row: fn(&Key) -> [String; COLUMNS],
) -> String {
    let head = format!("| {} |\n|{}\n", columns.join(" | "), "---|".repeat(COLUMNS));
    let table = |section: &Section<Key>| {
        let rows = section.keys.iter().map(|key| format!("| {} |\n", row(key).join(" | ")));
        heading(section) + &head + &String::from_iter(rows)
    };
    sections.map(table).collect()
}

fn broker_row(key: &BrokerKey) -> [String; 5] {
    let update_mode = match key.update_mode {
        UpdateMode::ReadOnly => "",
        UpdateMode::PerBroker => "per-broker",
        UpdateMode::ClusterWide => "cluster-wide",
    };
    let (default, description) =
        (key.default.map(code).unwrap_or_default(), key.description.trim());
    [code(key.name), default, values(key.kind), update_mode.to_owned(), description.to_owned()]
}

fn topic_row(key: &TopicKey) -> [String; 4] {
    let (default, values) = match key.support {
        Support::Follows(keys) => {
            let names = Vec::from_iter(keys.iter().map(|(key, _)| code(key.name)));
            (names.join(", or else "), values(key.kind))
        }
        Support::TopicOnly { default: "" } => (String::new(), values(key.kind)),
        Support::TopicOnly { default }
        | Support::Ignored { default }
        | Support::FlushBound { with_fsync: default } => (code(default), values(key.kind)),
        Support::Fixed { value, .. } => (code(value), code(value)),
    };
    [code(key.name), default, values, key.description.trim().to_owned()]
}

fn list(section: &Section<(&str, Unsupported)>) -> String {
    let name = |(name, _): &(&str, _)| match name.ends_with('.') {
        true => format!("`{name}*`"),
        false => code(name),
    };
    heading(section) + &Vec::from_iter(section.keys.iter().map(name)).join(", ") + "\n"
}

fn values(kind: Kind) -> String {
    let listed = |words: &[&str]| Vec::from_iter(words.iter().copied().map(code)).join(", ");
    match kind {
        Kind::Boolean => "boolean".to_owned(),
        Kind::Int(min, i32::MAX) => format!("int, from {min}"),
        Kind::Int(min, max) => format!("int, {min} to {max}"),
        Kind::Long(i64::MIN) => "long".to_owned(),
        Kind::Long(min) => format!("long, from {min}"),
        Kind::Double(min, f64::MAX) => format!("double, from {min}"),
        Kind::Double(min, max) => format!("double, {min} to {max}"),
        Kind::Text => "string".to_owned(),
        Kind::Secret => "password".to_owned(),
        Kind::List | Kind::Replicas => "list".to_owned(),
        Kind::Choice(words) => listed(words),
        Kind::Words(words) => format!("list of {}", listed(words)),
    }
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_page_is_what_the_table_gives() {
        expect_test::expect_file!["../../docs/reference/settings.md"]
            .assert_eq(&super::reference());
    }
}
