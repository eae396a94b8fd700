//! The names whose explicit creation was refused lately. Created on first use, such a topic would
//! lack the settings that were asked for, and retention might delete what was meant to stay.

use imbl::OrdMap;

/// Longer than MirrorMaker's default pause of ten minutes between its attempts.
pub const HOLD_MS: i64 = 15 * 60_000;
/// The oldest are forgotten first.
pub const MAX_NAMES: usize = 10_000;

/// Each with the time of its last refusal, by the refusing broker's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RefusedTopics(OrdMap<String, i64>);

impl RefusedTopics {
    pub fn refused_at_ms(&self, name: &str) -> Option<i64> {
        self.0.get(name).copied()
    }

    pub fn bars_auto_creation(&self, name: &str, now_ms: i64) -> bool {
        self.refused_at_ms(name).is_some_and(|at_ms| now_ms.saturating_sub(at_ms) < HOLD_MS)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn all(&self) -> Vec<(String, i64)> {
        self.0.clone().into_iter().collect()
    }

    pub(super) fn add(&mut self, refusals: Vec<(String, i64)>) {
        self.0.extend(refusals);
        if let excess @ 1.. = self.0.len().saturating_sub(MAX_NAMES) {
            let mut all = self.all();
            all.sort_by_key(|(_, at_ms)| *at_ms);
            all[..excess].iter().for_each(|(name, _)| self.remove(name));
        }
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::{
        Image,
        records::{self, Record},
    };

    #[test]
    fn a_refusal_holds_for_a_while_and_outlives_a_snapshot() {
        let (mut image, mut restored) = (Image::default(), Image::default());
        image.replay(Record::RefusedTopics(vec![("a".to_owned(), 7)])).unwrap();
        restored.apply(1, &image.snapshot()).unwrap();
        let bars = |name, now_ms| restored.refused_topics().bars_auto_creation(name, now_ms);
        assert_eq!(
            [bars("a", HOLD_MS), bars("a", HOLD_MS + 7), bars("b", 7)],
            [true, false, false]
        );
    }

    #[test]
    fn a_flood_of_names_displaces_the_oldest() {
        let mut refused = RefusedTopics::default();
        refused.add((0..=MAX_NAMES as i64).map(|number| (number.to_string(), -number)).collect());
        assert_eq!(refused.all().len(), MAX_NAMES);
        assert_eq!(refused.refused_at_ms(&MAX_NAMES.to_string()), None);
    }

    #[test]
    fn the_record_keeps_its_layout() {
        let bytes = records::encode([Record::RefusedTopics(vec![("a".to_owned(), 7)])]);
        let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
        assert_eq!(digits, "190001001800000061ffffffffffffff0700000000000000f0ffffff01000000");
    }
}
