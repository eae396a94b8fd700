//! The topics that a consumer or share group wants, by name or by pattern.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hasher,
};

use crate::{
    Topics,
    group::{
        memory::{NAME_BYTES, PATTERN_BYTES},
        records::MemberMetadata,
    },
    pattern::NamePattern,
};

#[derive(Default)]
pub struct Subscriptions {
    /// Each with how many members have it.
    names: BTreeMap<String, usize>,
    patterns: BTreeMap<String, Pattern>,
    /// The version of the topics that was last resolved, and the hash that it gave.
    resolved: Option<(u64, i64)>,
}

#[derive(Default)]
struct Pattern {
    members: usize,
    regex: Option<NamePattern>,
    /// With the version of the topics that they were found in.
    matches: Option<(u64, Vec<String>)>,
}

impl Subscriptions {
    /// Takes in that one member has changed its profile.
    pub fn exchange(&mut self, old: &MemberMetadata, new: &MemberMetadata) {
        for name in new.topics.difference(&old.topics) {
            let members = self.names.entry(name.clone()).or_default();
            *members += 1;
            self.resolved.take_if(|_| *members == 1);
        }
        for name in old.topics.difference(&new.topics) {
            match self.names.get_mut(name) {
                Some(members @ 2..) => *members -= 1,
                _ => (_, self.resolved) = (self.names.remove(name), None),
            }
        }
        if !new.pattern.is_empty() {
            let pattern = self.patterns.entry(new.pattern.clone()).or_default();
            pattern.members += 1;
            self.resolved.take_if(|_| pattern.members == 1);
        }
        match self.patterns.get_mut(&old.pattern) {
            Some(Pattern { members: members @ 2.., .. }) => *members -= 1,
            Some(_) => (_, self.resolved) = (self.patterns.remove(&old.pattern), None),
            None => {}
        }
    }

    /// Matches the patterns, and gives a hash of the ids and sizes of all wanted topics.
    pub fn resolve(&mut self, known: &dyn Topics) -> i64 {
        let version = known.version();
        if let Some((_, hash)) = self.resolved.filter(|&(at, _)| at == version) {
            return hash;
        }
        for (source, pattern) in &mut self.patterns {
            if pattern.matches.as_ref().is_none_or(|(at, _)| *at != version) {
                pattern.regex = pattern.regex.take().or_else(|| NamePattern::new(source).ok());
                let is_match =
                    |name: &&str| pattern.regex.as_ref().is_some_and(|it| it.matches(name));
                pattern.matches =
                    Some((version, known.names().filter(is_match).map(str::to_owned).collect()));
            }
        }
        // It is stored, so it must come out the same in every process.
        let mut hasher = siphasher::sip::SipHasher13::new();
        for (id, partitions) in self.all().into_iter().filter_map(|name| known.find(name)) {
            hasher.write(&id.0);
            hasher.write(&partitions.to_be_bytes());
        }
        self.resolved.insert((version, hasher.finish() as i64)).1
    }

    /// As last resolved.
    pub fn all(&self) -> BTreeSet<&str> {
        self.names
            .keys()
            .chain(self.patterns.values().flat_map(Pattern::topics))
            .map(String::as_str)
            .collect()
    }

    /// One member's, as last resolved. A name may come twice.
    pub fn of<'a>(&'a self, metadata: &'a MemberMetadata) -> impl Iterator<Item = &'a String> {
        metadata
            .topics
            .iter()
            .chain(self.patterns.get(&metadata.pattern).into_iter().flat_map(Pattern::topics))
    }

    /// Of the patterns. Names are counted with their members.
    pub fn memory_bytes(&self) -> usize {
        let matches = self.patterns.values().flat_map(Pattern::topics);
        self.patterns.len() * PATTERN_BYTES + matches.map(|it| NAME_BYTES + it.len()).sum::<usize>()
    }

    pub fn has_pattern(&self, pattern: &str) -> bool {
        self.patterns.contains_key(pattern)
    }
}

impl Pattern {
    fn topics(&self) -> impl Iterator<Item = &String> {
        self.matches.iter().flat_map(|(_, names)| names)
    }
}
