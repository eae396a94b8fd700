//! The command line that the examples share.

use ringmill_client::Config;

pub type Outcome = Result<(), Box<dyn std::error::Error>>;

/// The bootstrap servers as a `Config`, `N` more words, and then any properties.
pub fn arguments<const N: usize>(usage: &str) -> (Config, [String; N]) {
    let words = Vec::from_iter(std::env::args().skip(1));
    let read = || {
        let (servers, rest) = words.split_first()?;
        let (own, properties) = rest.split_first_chunk()?;
        let mut config = Config::new().set("bootstrap.servers", servers);
        for property in properties {
            let (name, value) = property.split_once('=')?;
            config = config.set(name, value);
        }
        Some((config, own.clone()))
    };
    read().unwrap_or_else(|| {
        eprintln!("usage: HOST:PORT {usage} [PROPERTY=VALUE]...");
        std::process::exit(2)
    })
}
