//! How a refused setting is put into words.

use std::fmt;

/// One line that names the key, the value and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub(crate) String);

impl SettingsError {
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
            // It may be a line of a private key.
            None if key.len() > 24 && !key.contains('.') => SettingsError(format!(
                "a line that starts with {} is no setting; does the one before it lack a backslash?",
                Excerpt(&key[..key.floor_char_boundary(4)])
            )),
            None => Self::of_key(key, "no such setting; remove it"),
        }
    }
}

pub(crate) fn nearest<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let max_edits = (key.len() / 4).clamp(1, 4);
    // Comparing lengths first bounds the work that a client's long key can cause.
    let alike = known.filter(|name| name.len().abs_diff(key.len()) <= max_edits);
    let edits = |name| strsim::osa_distance(&key.to_lowercase().replace(['_', '-'], "."), name);
    let (edits, name) = alike.map(|name| (edits(name), name)).min()?;
    (edits <= max_edits).then_some(name)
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
