//! Clients' regular expressions, in RE2's syntax. One must match a whole name, as in Kafka.

use regex::bytes::{Regex, RegexBuilder};

/// Bounds the memory and the time that one can take.
const MAX_COMPILED_BYTES: usize = 1 << 20;

pub struct NamePattern(Regex);

impl NamePattern {
    pub fn new(source: &str) -> Result<NamePattern, regex::Error> {
        // In RE2, classes such as `\w` are ASCII.
        let build = |source: &str| {
            RegexBuilder::new(source).unicode(false).size_limit(MAX_COMPILED_BYTES).build()
        };
        let source = without_quotes(source);
        // By itself first, since the brackets could mend a broken one.
        build(&source)?;
        build(&format!("^(?:{source})$")).map(NamePattern)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name.as_bytes())
    }
}

/// Spells out each `\Q...\E`, which Java's `Pattern.quote` writes and the `regex` crate lacks.
fn without_quotes(mut rest: &str) -> String {
    let mut plain = String::new();
    while let Some((before, escape)) = rest.split_once('\\') {
        plain += before;
        if let Some(quoted) = escape.strip_prefix('Q') {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            (plain, rest) = (plain + &regex::escape(literal), after);
        } else {
            let (escaped, after) = escape.split_at(escape.ceil_char_boundary(1));
            (plain, rest) = (plain + "\\" + escaped, after);
        }
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_re2_takes_is_taken() {
        for (source, matching, other) in [
            (r"^[\w.-]{1,249}", "orders-1.a", "a b"),
            (r"\Qa.b\E.*|\Q(", "a.bc", "axbc"),
            (r"a\\Q.", r"a\Qx", "a."),
            ("zahlung-ä.*", "zahlung-äö", "zahlung-a"),
        ] {
            let pattern = NamePattern::new(source).unwrap();
            assert!(pattern.matches(matching) && !pattern.matches(other), "{source}");
        }
        assert!([r"a)(b", "a\\", "(a{999}){999}"].iter().all(|it| NamePattern::new(it).is_err()));
    }
}
