//! What `ringmill link verify` and `promote` print.

use ringmill_core::summary::Listing;
use ringmill_link::operator::{Promoted, PromotedTopic, Verified};
use serde_json::json;

use crate::{
    failure::Exit,
    output::{Output, counted, note},
};

pub fn verified(link: &str, verified: Verified, output: Output) -> anyhow::Result<()> {
    let Verified { topics, partitions, batches, groups, differences } = verified;
    let rows = differences
        .iter()
        .map(|it| json!({"kind": it.kind, "name": it.name, "difference": it.detail}));
    output.show(json!({
        "link": link,
        "topics": topics,
        "partitions": partitions,
        "batches": batches,
        "groups": groups,
        "differences": Vec::from_iter(rows),
    }))?;
    match differences.len() {
        0 => Ok(()),
        count => Err(Exit::Unhealthy.because(format!("found {}", counted(count, "difference")))),
    }
}

pub fn promoted(
    link: &str,
    promoted: Promoted,
    is_forced: bool,
    output: Output,
) -> anyhow::Result<()> {
    let Promoted { topics, groups, warnings, late } = promoted;
    let row = |topic: &PromotedTopic| {
        json!({
            "topic": topic.name,
            "missing_records": topic.missing_offsets,
            "missing_seconds": topic.missing_ms.map(|it| (it + 999) / 1000),
            "aborted_producers": topic.aborted_producers,
        })
    };
    let rows = Vec::from_iter(topics.iter().map(row));
    let value = json!({"link": link, "topics": rows, "groups": groups, "warnings": warnings});
    let sentence = match (topics.len(), groups) {
        (0, _) => "No mirror was left to promote.".to_owned(),
        (count, None) => format!("Promoted {}.", counted(count, "topic")),
        (count, Some(groups)) => {
            format!(
                "Promoted {}, with the last offsets of {}.",
                counted(count, "topic"),
                counted(groups, "group")
            )
        }
    };
    output.done(sentence, value)?;
    if !output.json {
        if is_forced && !rows.is_empty() {
            output.show(rows)?;
            note(
                "the source had at least those records, and whatever it got in those last seconds may be missing too",
            );
        }
        warnings.iter().for_each(note);
    }
    match Listing::from_iter(&late) {
        late if late.is_empty() => Ok(()),
        late => Err(Exit::Unhealthy.because(format!(
            "the topics are promoted, but a producer wrote to the source meanwhile, and those \
             records may be missing here: {late}"
        ))),
    }
}
