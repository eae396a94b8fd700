//! How a refused setting is put into words.

use std::fmt;

/// One line that names the key, the value and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub(crate) String);

/// All that is wrong with a node's settings, a line each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    all: Vec<SettingsError>,
    /// The keys that were left out for a fault of their own.
    dropped: Vec<&'static str>,
    /// For any later fault of that key.
    advice: Option<(&'static str, String)>,
}

impl Faults {
    pub fn lines(&self) -> impl Iterator<Item = &SettingsError> {
        self.all.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Unless it names a key that was left out, and so may be no fault at all.
    pub(crate) fn add(&mut self, mut error: SettingsError) {
        if let Some((_, advice)) = self.advice.as_ref().filter(|it| it.0 == error.key()) {
            error.0 += &format!("; {advice}");
        }
        let mut words = error.0.split(|it: char| !it.is_alphanumeric() && !"._-".contains(it));
        if !words.any(|word| self.has_dropped(word)) && !self.all.contains(&error) {
            self.all.push(error);
        }
    }

    /// `key` is what the faulty name stands for.
    pub(crate) fn add_dropped(&mut self, key: Option<&'static str>, error: SettingsError) {
        self.dropped.extend(key);
        self.all.push(error);
    }

    pub(crate) fn advise(&mut self, key: &'static str, advice: String) {
        self.advice = Some((key, advice));
    }

    pub(crate) fn note_dropped(&mut self, key: &'static str) {
        self.dropped.push(key);
    }

    pub(crate) fn has_dropped(&self, name: &str) -> bool {
        let is_scoped = |key| name.starts_with("listener.name.") && name.ends_with(key);
        self.dropped.iter().any(|&key| name == key || is_scoped(key))
    }

    pub(crate) fn note<T>(&mut self, outcome: Result<T, SettingsError>) -> Option<T> {
        outcome.map_err(|error| self.add(error)).ok()
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.lines().map(|it| it.0.as_str())).join("\n"))
    }
}

impl std::error::Error for Faults {}

impl SettingsError {
    pub(crate) fn key(&self) -> &str {
        self.0.split(['=', ':']).next().unwrap_or_default()
    }

    pub(crate) fn of_value(key: &str, value: &str, problem: impl fmt::Display) -> SettingsError {
        // A stray backslash joins the next line to it, and that may hold a secret.
        let lower = value.to_ascii_lowercase();
        let secret =
            ["password", "secret", "-----begin"].iter().filter_map(|it| lower.find(it)).min();
        let (shown, rest) = secret.map_or((value, ""), |at| (&value[..at], "..."));
        SettingsError(format!("{}={}{rest}: {problem}", Excerpt(key), Excerpt(shown)))
    }

    /// Leaves the value out, for it may be a secret.
    pub(crate) fn of_key(key: &str, problem: impl fmt::Display) -> SettingsError {
        SettingsError(format!("{}: {problem}", Excerpt(key)))
    }

    pub(crate) fn unknown_key<'a>(
        key: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> SettingsError {
        match nearest(key, known) {
            Some(near) => Self::of_key(key, format_args!("no such setting; did you mean {near}?")),
            None => Self::of_key(key, "no such setting; remove it"),
        }
    }
}

pub(crate) fn nearest<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let max_edits = (key.len() / 4).clamp(1, 4);
    // Comparing lengths first bounds the work that a client's long key can cause.
    let alike = known.filter(|name| name.len().abs_diff(key.len()) <= max_edits);
    let edits = |name| strsim::osa_distance(&dotted(key), &dotted(name));
    let (edits, name) = alike.map(|name| (edits(name), name)).min()?;
    (edits <= max_edits).then_some(name)
}

/// Without the differences that a variable's name cannot show.
pub(crate) fn dotted(name: &str) -> String {
    name.to_lowercase().replace(['_', '-'], ".")
}

/// Shows a user's text on one line, cut to a length that suits a message.
pub struct Excerpt<'a>(pub &'a str);

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_BYTES: usize = 120;
        let (shown, rest) = self.0.split_at(self.0.floor_char_boundary(MAX_BYTES));
        write!(f, "{}{}", shown.escape_debug(), if rest.is_empty() { "" } else { "..." })
    }
}
