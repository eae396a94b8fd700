//! Selects partitions by the numbers that `--partition` and its like give.

use ringmill_client::admin::{TopicDescription, TopicPartition};

use crate::failure::Exit;

/// These partitions of each topic, or all if no numbers are given.
pub fn partitions_of(
    topics: &[TopicDescription],
    numbers: &[i32],
) -> anyhow::Result<Vec<TopicPartition>> {
    let mut chosen = Vec::new();
    for TopicDescription { name, partitions, .. } in topics {
        if let Some(number) = numbers.iter().find(|&&it| it as usize >= partitions.len()) {
            let last = partitions.len().saturating_sub(1);
            let reason = format!("topic {name} has no partition {number}; its last is {last}");
            return Err(Exit::NotFound.because(reason));
        }
        let all = partitions.iter().map(|partition| partition.id.clone());
        chosen.extend(all.filter(|id| numbers.is_empty() || numbers.contains(&id.partition)));
    }
    Ok(chosen)
}
