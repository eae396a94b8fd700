//! `ringmill link list` and `describe`.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ringmill_core::summary::Listing;
use ringmill_link::{
    messages::{Action, LinkView, Note, NoteKind, TopicView},
    operator::{Operator, Snapshot},
};
use serde_json::{Value, json};

use crate::{
    failure::Exit,
    output::{Output, note},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Where there is no terminal for a bar, a line is printed after so many polls.
const POLLS_PER_LINE: usize = 10;
/// A source that is being written to is always a little ahead.
const CAUGHT_UP_MS: i64 = 1000;
const BAR: &str = "{wide_bar} {human_pos}/{human_len} offsets, {msg}, {eta} left";

pub async fn list(
    operator: &Operator<'_>,
    only: Option<&str>,
    output: Output,
) -> anyhow::Result<()> {
    let mut links: Vec<LinkView> = operator.ask(Action::List).await?;
    links.retain(|it| only.is_none_or(|name| it.name == name));
    if let (Some(name), []) = (only, &links[..]) {
        return Err(Exit::NotFound.because(format!("there is no link {name:?}")));
    }
    links.sort_by(|a, b| a.name.cmp(&b.name));
    let row = |link: &LinkView| {
        let count =
            |counts: fn(&TopicView) -> bool| link.topics.iter().filter(|it| counts(it)).count();
        json!({
            "link": link.name,
            "source": link.source,
            "state": link_state(link),
            "mirrors": count(|it| !it.is_promoted),
            "stopped": count(|it| !it.is_promoted && it.stop.is_some()),
            "promoted": count(|it| it.is_promoted),
        })
    };
    output.show(Vec::from_iter(links.iter().map(row)))
}

pub async fn run(operator: &Operator<'_>, watches: bool, output: Output) -> anyhow::Result<()> {
    let mut snapshot = if watches { watch(operator).await? } else { operator.describe().await? };
    let view = &snapshot.view;
    if !view.copies_acls && !view.copies_quotas {
        let reason = "SCRAM passwords cannot be read; set them here with `ringmill user set`";
        snapshot.notes.push(Note::new(NoteKind::User, "*", reason));
    }
    let row = |topic| {
        let mut row = topic_row(&snapshot, topic);
        // A table has no room for them.
        if output.json {
            let ends = snapshot.statuses(topic).map(|it| it.map(|it| it.end));
            row["promoted_at"] = json!(topic.is_promoted.then(|| Vec::from_iter(ends)));
        }
        row
    };
    output.show(json!({
        "link": view.name,
        "state": link_state(view),
        "source": view.source,
        "source_cluster_id": view.source_cluster_id,
        "pattern": view.pattern,
        "throttle": view.bytes_per_second,
        "copies_acls": view.copies_acls,
        "copies_quotas": view.copies_quotas,
        "topics": Vec::from_iter(view.topics.iter().map(row)),
        "not_copied": note_rows(&snapshot.notes),
    }))?;
    let stopped = view.topics.iter().filter(|it| !it.is_promoted && it.stop.is_some());
    match Listing::from_iter(stopped.map(|it| &it.name)) {
        stopped if watches && !stopped.is_empty() => {
            Err(Exit::Unhealthy.because(format!("these mirrors have stopped: {stopped}")))
        }
        _ => Ok(()),
    }
}

pub fn note_rows(notes: &[Note]) -> Vec<Value> {
    notes.iter().map(|it| json!({"kind": it.kind, "name": it.name, "reason": it.reason})).collect()
}

fn link_state(link: &LinkView) -> &'static str {
    match link.is_paused {
        true if !link.topics.is_empty() && link.topics.iter().all(|it| it.is_promoted) => {
            "promoted"
        }
        true => "paused",
        false => "running",
    }
}

fn topic_row(snapshot: &Snapshot, topic: &TopicView) -> Value {
    let problem = snapshot.statuses(topic).zip(0..).find_map(|(status, index)| {
        let problem = status
            .map_or(Some("its leader here is down, or not ready"), |it| it.problem.as_deref());
        Some(format!("partition {index}: {}", problem?))
    });
    let tombstones = "it may have missed tombstones; `ringmill link verify` tells";
    let doubt = topic.may_lack_tombstones.then(|| tombstones.to_owned());
    let (state, detail) = match () {
        () if topic.is_promoted => ("promoted", None),
        () if topic.stop.is_some() => ("stopped", topic.stop.clone()),
        () if snapshot.view.is_paused => ("paused", doubt),
        () if problem.is_some() => ("retrying", problem),
        () => ("mirroring", doubt),
    };
    let (offsets, ms) = if is_copied(topic) { snapshot.lag(topic) } else { (None, None) };
    json!({
        "topic": topic.name,
        "state": state,
        "partitions": topic.leaders.len(),
        "lag_records": offsets,
        "lag_seconds": ms.map(|it| it / 1000),
        "detail": detail,
    })
}

fn is_copied(topic: &TopicView) -> bool {
    !topic.is_promoted && topic.stop.is_none()
}

/// Ends too when there is nothing to wait for, as while the link is paused.
async fn watch(operator: &Operator<'_>) -> anyhow::Result<Snapshot> {
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template(BAR)?);
    for poll in 0.. {
        let snapshot = operator.describe().await?;
        let topics = Vec::from_iter(snapshot.view.topics.iter().filter(|it| is_copied(it)));
        let is_behind = |topic: &&&TopicView| match snapshot.lag(topic) {
            (Some(0), _) => snapshot.statuses(topic).flatten().any(|it| it.problem.is_some()),
            (offsets, ms) => {
                offsets.is_none() || ms.is_none_or(|it| it > CAUGHT_UP_MS) || poll == 0
            }
        };
        let behind = topics.iter().filter(is_behind).count();
        if behind == 0 || snapshot.view.is_paused {
            bar.finish_and_clear();
            return Ok(snapshot);
        }
        let statuses = topics.iter().flat_map(|it| snapshot.statuses(it)).flatten();
        let (total, left) = statuses.fold((0, 0), |(total, left), it| {
            let offsets = it.source_range.as_ref().map_or(0, |range| range.end - range.start);
            (total + offsets as u64, left + it.lag().unwrap_or(0) as u64)
        });
        let mut message = format!("{behind} of {} topics behind", topics.len());
        if let Some(problem) = snapshot.partitions.values().find_map(|it| it.problem.as_ref()) {
            message += &format!(" ({})", problem.escape_debug());
        }
        // At first the source has often not been heard.
        if bar.is_hidden() && poll % POLLS_PER_LINE == 1 {
            note(format_args!("{message}, {left} offsets left"));
        }
        bar.set_length(total);
        bar.set_position(total.saturating_sub(left));
        bar.set_message(message);
        operator.runtime.sleep(POLL_INTERVAL).await;
    }
    unreachable!("the polls do not run out")
}
