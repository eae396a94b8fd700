//! Login modules, as in `org.example.Module required name="value";`: one in `sasl.jaas.config`, or
//! several in each section of a JAAS file.

use std::{collections::BTreeMap, path::Path};

use super::Mechanism;
use crate::{
    keys,
    properties::{PropertyError, Secret, Variables, read_text_now},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Jaas {
    module: String,
    pub options: BTreeMap<String, Secret>,
}

/// The modules of each section, as they would be written in `sasl.jaas.config`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JaasFile(pub BTreeMap<String, Vec<Secret>>);

#[derive(PartialEq)]
enum Token {
    Word(String),
    Equals,
    End,
    Open,
    Close,
}

const PUNCTUATION: [(char, Token); 4] =
    [('=', Token::Equals), (';', Token::End), ('{', Token::Open), ('}', Token::Close)];

impl Jaas {
    /// An error repeats nothing of `text`.
    pub fn parse(text: &str) -> Result<Jaas, PropertyError> {
        let malformed = || {
            let form = r#"write one module, as in Module required username="a" password="b";"#;
            PropertyError::new(keys::SASL_JAAS_CONFIG, form)
        };
        let tokens = tokens(text, false).ok_or_else(malformed)?;
        let [Token::Word(module), Token::Word(flag), rest @ .., Token::End] = &tokens[..] else {
            return Err(malformed());
        };
        let option = |tokens: &[Token]| match tokens {
            [Token::Word(name), Token::Equals, Token::Word(value)] => {
                Some((name.clone(), Secret(value.clone())))
            }
            _ => None,
        };
        let flags = ["required", "requisite", "sufficient", "optional"];
        let options = rest.chunks(3).map(option).collect::<Option<_>>();
        let options = options.filter(|_| flags.iter().any(|it| it.eq_ignore_ascii_case(flag)));
        Ok(Jaas { module: module.clone(), options: options.ok_or_else(malformed)? })
    }

    /// Any other module would be Java code that decides who gets in.
    pub fn check_module(&self, mechanism: Mechanism) -> Result<(), PropertyError> {
        let wanted = module_of(mechanism);
        match self.module == wanted {
            true => Ok(()),
            false => Err(PropertyError::new(
                keys::SASL_JAAS_CONFIG,
                format!("the module for {mechanism} is {wanted}"),
            )),
        }
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(|value| value.0.as_str())
    }
}

/// A module for `mechanism` with these options.
pub fn entry(
    mechanism: Mechanism,
    options: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> String {
    let option = |(name, value): (_, _)| format!(" {}={}", quote(name), quote(value));
    format!(
        "{} required{};",
        module_of(mechanism),
        String::from_iter(options.into_iter().map(option))
    )
}

fn quote(word: impl AsRef<str>) -> String {
    format!("\"{}\"", word.as_ref().replace('\\', r"\\").replace('"', "\\\""))
}

fn module_of(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
        Mechanism::Scram(_) => "org.apache.kafka.common.security.scram.ScramLoginModule",
        Mechanism::OAuthBearer => {
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
        }
    }
}

impl JaasFile {
    /// The one that `KAFKA_OPTS` names to the JVM, if it names one.
    pub fn named_in(variables: &Variables) -> Option<Result<JaasFile, String>> {
        let flags = shlex::split(variables.get("KAFKA_OPTS")?)?;
        let named = flags
            .iter()
            .rev()
            .find_map(|it| it.strip_prefix("-Djava.security.auth.login.config="))?;
        let named = named.trim_start_matches('=');
        let path = Path::new(named.strip_prefix("file:").unwrap_or(named));
        let form = r#"write each section as KafkaServer { Module required name="value"; };"#;
        let read = read_text_now(path).and_then(|text| {
            JaasFile::parse(&text).ok_or(format!("{path:?} is malformed; {form}"))
        });
        Some(read.map_err(|problem| format!("KAFKA_OPTS names a JAAS file: {problem}")))
    }

    fn parse(text: &str) -> Option<JaasFile> {
        let (tokens, mut file) = (tokens(text, true)?, JaasFile::default());
        let mut rest = &tokens[..];
        while let [Token::Word(name), Token::Open, after @ ..] = rest {
            let (inside, after) = after.split_at(after.iter().position(|it| *it == Token::Close)?);
            let module = |tokens: &[Token]| {
                let text = String::from_iter(tokens.iter().map(|token| match token {
                    Token::Word(word) => quote(word),
                    Token::Equals => "=".to_owned(),
                    Token::End => ";".to_owned(),
                    Token::Open | Token::Close => "{".to_owned(),
                }));
                Jaas::parse(&text).is_ok().then_some(Secret(text))
            };
            let modules = inside.split_inclusive(|it| *it == Token::End).map(module);
            file.0.insert(name.clone(), modules.collect::<Option<_>>()?);
            rest = after[1..].strip_prefix(&[Token::End]).unwrap_or(&after[1..]);
        }
        rest.is_empty().then_some(file)
    }

    /// From the first of `sections` that is there. Failing a module for `mechanism`, it is one that
    /// is not Kafka's: that may have been meant to decide, and must be refused.
    pub fn module(&self, sections: &[&str], mechanism: Mechanism) -> Option<&str> {
        let modules = sections.iter().find_map(|name| self.0.get(*name))?;
        let mut modules = modules.iter().map(|it| it.0.as_str());
        let is_foreign = |text: &&str| !Mechanism::ALL.into_iter().any(|it| is_for(text, it));
        modules.clone().find(|it| is_for(it, mechanism)).or_else(|| modules.find(is_foreign))
    }
}

pub fn is_for(module: &str, mechanism: Mechanism) -> bool {
    Jaas::parse(module).is_ok_and(|it| it.check_module(mechanism).is_ok())
}

fn tokens(mut text: &str, has_sections: bool) -> Option<Vec<Token>> {
    let (mut tokens, marks) = (Vec::new(), if has_sections { "=;{}" } else { "=;" });
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { return Some(tokens) };
        let is_value = tokens.last() == Some(&Token::Equals);
        let (token, rest) = match first {
            '/' if !is_value && text.starts_with("//") => {
                (None, text.split_once('\n').map_or("", |it| it.1))
            }
            '/' if !is_value && text.starts_with("/*") => (None, text[2..].split_once("*/")?.1),
            '"' | '\'' => quoted(&text[1..], first).map(|(word, rest)| (Some(word), rest))?,
            _ if marks.contains(first) => {
                (PUNCTUATION.into_iter().find(|it| it.0 == first).map(|it| it.1), &text[1..])
            }
            _ => {
                let ends =
                    |it: char| it.is_whitespace() || marks.contains(it) || "\"'".contains(it);
                let (word, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
                (Some(Token::Word(word.to_owned())), rest)
            }
        };
        tokens.extend(token);
        text = rest;
    }
}

fn quoted(text: &str, quote: char) -> Option<(Token, &str)> {
    let (mut letters, mut word) = (text.chars(), String::new());
    loop {
        match letters.next()? {
            '\\' => word.push(match letters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            }),
            letter if letter == quote => return Some((Token::Word(word), letters.as_str())),
            letter => word.push(letter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_bare_or_quoted_with_escapes() {
        let jaas =
            Jaas::parse("a.B  REQUIRED\n user = ada pass=\"x;\\\"=y\" user_é='z' ; ").unwrap();
        let values = ["user", "pass", "user_é"].map(|name| jaas.option(name).unwrap());
        assert_eq!(values, ["ada", "x;\"=y", "z"]);
        assert!(!format!("{jaas:?}").contains("ada"));
    }

    #[test]
    fn a_file_gives_each_mechanism_its_module_from_the_narrowest_section() {
        let scram = Mechanism::ALL[1];
        let text = format!(
            "/* ours\r\n */ KafkaServer{{\r\n {} required user_a=\"x\\\"}}//y\"; // PLAIN\r\n {} required;}};\r\n\
             in.KafkaServer {{ my.Own required; }}",
            module_of(Mechanism::Plain),
            module_of(scram)
        );
        let file = JaasFile::parse(&text).unwrap();
        let module = |sections: &[&str], mechanism| {
            file.module(sections, mechanism).map(|it| Jaas::parse(it).unwrap())
        };
        let general = ["out.KafkaServer", "KafkaServer"];
        assert_eq!(module(&general, Mechanism::Plain).unwrap().option("user_a"), Some("x\"}//y"));
        assert!(module(&general, scram).unwrap().options.is_empty());
        assert_eq!(module(&general, Mechanism::OAuthBearer), None);
        assert_eq!(module(&["in.KafkaServer", "KafkaServer"], scram).unwrap().module, "my.Own");
        for bad in ["A { a.B required }", "A { a.B required;", "a.B required;", "/* A {};"] {
            assert_eq!(JaasFile::parse(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_malformed_one_is_refused_without_its_text() {
        for bad in [
            "",
            "a.B required p=hunter2",
            "a.B p=hunter2;",
            "a.B required p=\"hunter2;",
            "a.B required; c.D required;",
        ] {
            assert!(!Jaas::parse(bad).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
