//! `ssl.principal.mapping.rules`.

use regex::Regex;

use crate::error::Excerpt;

/// The default has no rule, and so fits no subject.
#[derive(Clone, Debug, Default)]
pub struct MappingRules {
    written: String,
    /// `None` is `DEFAULT`, which takes the subject as it is.
    rules: Vec<Option<Rule>>,
}

#[derive(Clone, Debug)]
struct Rule {
    whole: Regex,
    replacement: String,
    change_case: fn(&str) -> String,
}

impl PartialEq for MappingRules {
    fn eq(&self, other: &MappingRules) -> bool {
        self.written == other.written
    }
}

impl Eq for MappingRules {}

impl MappingRules {
    pub fn parse(written: &str) -> Result<MappingRules, String> {
        let (mut rest, mut rules) = (written.trim(), Vec::new());
        while !rest.is_empty() {
            let (rule, after) = match rest.strip_prefix("DEFAULT") {
                Some(after) => (None, after),
                None => Rule::parse(rest).map(|(rule, after)| (Some(rule), after))?,
            };
            rules.push(rule);
            rest = after.trim_start_matches(|it: char| it == ',' || it.is_whitespace());
        }
        Ok(MappingRules { written: written.to_owned(), rules })
    }

    /// The user name. The first rule that matches all of `subject` decides.
    pub fn apply(&self, subject: &str) -> Option<String> {
        self.rules.iter().find_map(|rule| {
            let Some(rule) = rule else { return Some(subject.to_owned()) };
            let mut name = String::new();
            rule.whole.captures(subject)?.expand(&rule.replacement, &mut name);
            Some((rule.change_case)(&name))
        })
    }
}

impl Rule {
    fn parse(text: &str) -> Result<(Rule, &str), String> {
        let form =
            || "write RULE:pattern/replacement/, with L or U to change case, or DEFAULT".to_owned();
        let (pattern, rest) = text.strip_prefix("RULE:").and_then(until_slash).ok_or_else(form)?;
        let (replacement, rest) = until_slash(rest).ok_or_else(form)?;
        let (change_case, rest): (fn(&str) -> String, _) = match rest.split_at_checked(1) {
            Some(("L", rest)) => (str::to_lowercase, rest),
            Some(("U", rest)) => (str::to_uppercase, rest),
            _ => (str::to_owned, rest),
        };
        // On its own first, since the brackets around it could mend a broken one.
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let whole = whole.map_err(|_| {
            format!("{} is no RE2 expression, which has no look-around", Excerpt(pattern))
        })?;
        Ok((Rule { whole, replacement: from_java(replacement), change_case }, rest))
    }
}

fn until_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|letter| {
        let is_end = letter == '/' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        is_end
    })
}

/// In Java `$1x` is a group and a letter, and a backslash takes the meaning from what follows.
fn from_java(replacement: &str) -> String {
    let (mut letters, mut converted) = (replacement.chars().peekable(), String::new());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' if letters.next_if_eq(&'$').is_some() => converted.push_str("$$"),
            '\\' => converted.extend(letters.next()),
            '$' if letters.peek().is_some_and(char::is_ascii_digit) => {
                let number =
                    String::from_iter(std::iter::from_fn(|| letters.next_if(char::is_ascii_digit)));
                converted.push_str(&format!("${{{number}}}"));
            }
            other => converted.push(other),
        }
    }
    converted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_gives_the_name() {
        let written = r"RULE:^CN=(.*?),OU=a\/b$/$1x\/\$/, RULE:CN=(\w+),OU=(\w+)/$1@$2/L,
            RULE:CN=(\w{1,3})/$1/U";
        let name = |rules: &str, subject| MappingRules::parse(rules).unwrap().apply(subject);
        assert_eq!(name(written, "CN=Ada,OU=a/b").unwrap(), "Adax/$");
        assert_eq!(name(written, "CN=Ada,OU=Ops").unwrap(), "ada@ops");
        assert_eq!(name(written, "CN=Ada").unwrap(), "ADA");
        assert_eq!(name(written, "CN=Ada,O=Mill"), None);
        assert_eq!(name(&format!("{written},DEFAULT"), "CN=Ada,O=Mill").unwrap(), "CN=Ada,O=Mill");
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for bad in
            ["RULE:a/b", "rule:a/b/", "RULE:a)(b/c/", "RULE:(?=a)/b/", "RULE:a/b/X", "DEFAULTS"]
        {
            assert!(MappingRules::parse(bad).is_err(), "{bad}");
        }
    }
}
