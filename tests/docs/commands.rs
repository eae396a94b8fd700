//! Checks shell blocks without running them, since some need root, systemd or other hosts.

use std::{collections::BTreeMap, process::Command, sync::Mutex};

use ringmill_tests::binary;

use crate::page::{pages_under, repository};

const SEPARATORS: [&str; 4] = ["|", "||", "&", "&&"];
/// Words after which a command begins.
const PREFIXES: [&str; 9] = ["until", "while", "if", "then", "do", "exec", "time", "sudo", "!"];

#[test]
fn every_shell_block_parses_and_uses_only_what_ringmill_has() {
    let (mut blocks, mut mistakes) = (0, Vec::new());
    for page in pages_under(repository()) {
        for block in page.code_blocks().iter().filter(|it| ["sh", "bash"].contains(&&*it.language))
        {
            let located = |mistake| format!("{}:{}: {mistake}", page.path.display(), block.line);
            mistakes.extend(mistakes_in(&block.code).into_iter().map(located));
            blocks += 1;
        }
    }
    assert!(blocks > 0 && mistakes.is_empty(), "\n{}\n", mistakes.join("\n"));
}

#[test]
fn bad_syntax_and_unknown_subcommands_and_flags_are_found() {
    let sound = "sudo -u ringmill ringmill doctor --json # --absent\n\
                 systemctl enable --now ringmill | grep --absent\n\
                 until ringmill consume -e --topic=a; do sleep --absent; done";
    assert_eq!(mistakes_in(sound), [""; 0]);
    assert_eq!(mistakes_in("if true; then").len(), 1);
    assert_eq!(mistakes_in("A=1 ringmill topic absent"), ["`ringmill topic` has no absent"]);
    assert_eq!(
        mistakes_in("true | sudo -u ringmill ringmill topic list \\\n --absent"),
        ["`ringmill topic list` has no --absent"]
    );
}

fn mistakes_in(code: &str) -> Vec<String> {
    let parsed = Command::new("bash").args(["-n", "-c", code]).output().unwrap();
    if !parsed.status.success() {
        return vec![String::from_utf8_lossy(&parsed.stderr).into_owned()];
    }
    let lines = code.replace("\\\n", " ").replace("; ", " && ");
    let lines = Vec::from_iter(lines.lines().filter_map(shlex::split));
    let commands = lines.iter().flat_map(|words| words.split(|it| SEPARATORS.contains(&&**it)));
    commands.filter_map(ringmill_arguments).filter_map(unknown_word).collect()
}

/// `None` if the command runs another program.
fn ringmill_arguments(words: &[String]) -> Option<&[String]> {
    match words {
        [flag, _user, rest @ ..] if flag == "-u" => ringmill_arguments(rest),
        [word, rest @ ..] if PREFIXES.contains(&&**word) || word.contains('=') => {
            ringmill_arguments(rest)
        }
        [program, rest @ ..] if program.rsplit('/').next() == Some("ringmill") => Some(rest),
        _ => None,
    }
}

/// The first subcommand or flag that `--help` does not list.
fn unknown_word(arguments: &[String]) -> Option<String> {
    let (mut subcommands, mut usage) = (Vec::new(), help(&[]));
    for word in arguments {
        let is_flag = word.starts_with('-') && word.contains(char::is_alphabetic);
        let is_known = match usage.split_once("\nCommands:\n") {
            _ if is_flag => flags(&usage).any(|flag| word.split('=').next() == Some(flag)),
            Some((_, list)) => {
                let mut list = list.lines().take_while(|line| !line.is_empty());
                let is_listed = list.any(|line| line.split_whitespace().next() == Some(word));
                if is_listed {
                    subcommands.push(word.as_str());
                    usage = help(&subcommands);
                }
                is_listed
            }
            None => true,
        };
        if !is_known {
            subcommands.insert(0, "ringmill");
            return Some(format!("`{}` has no {word}", subcommands.join(" ")));
        }
    }
    None
}

fn flags(usage: &str) -> impl Iterator<Item = &str> {
    let options = usage.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
    options.flat_map(|line| line.split([' ', ',', '[', ']'])).filter(|word| word.starts_with('-'))
}

fn help(subcommands: &[&str]) -> String {
    static CACHE: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    let ask = || {
        let output = Command::new(binary()).args(subcommands).arg("--help").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    CACHE.lock().unwrap().entry(subcommands.join(" ")).or_insert_with(ask).clone()
}
