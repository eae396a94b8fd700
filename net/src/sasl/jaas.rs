//! `sasl.jaas.config`: one login module, as in `org.example.Module required name="value";`.

use std::collections::BTreeMap;

use super::Mechanism;
use crate::{
    keys,
    properties::{PropertyError, Secret},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Jaas {
    module: String,
    pub options: BTreeMap<String, Secret>,
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Equals,
    End,
}

impl Jaas {
    /// An error repeats nothing of `text`.
    pub fn parse(text: &str) -> Result<Jaas, PropertyError> {
        let malformed = || {
            let form = r#"write one module, as in Module required username="a" password="b";"#;
            PropertyError::new(keys::SASL_JAAS_CONFIG, form)
        };
        let tokens = tokens(text).ok_or_else(malformed)?;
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
        let class = match mechanism {
            Mechanism::Plain => "plain.PlainLoginModule",
            Mechanism::Scram(_) => "scram.ScramLoginModule",
            Mechanism::OAuthBearer => "oauthbearer.OAuthBearerLoginModule",
        };
        let wanted = format!("org.apache.kafka.common.security.{class}");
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

fn tokens(mut text: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { return Some(tokens) };
        let (token, rest) = match first {
            '=' => (Token::Equals, &text[1..]),
            ';' => (Token::End, &text[1..]),
            '"' | '\'' => quoted(&text[1..], first)?,
            _ => {
                let end = text.find(|it: char| it.is_whitespace() || "=;\"'".contains(it));
                let (word, rest) = text.split_at(end.unwrap_or(text.len()));
                (Token::Word(word.to_owned()), rest)
            }
        };
        tokens.push(token);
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
