//! The process's log levels, as Kafka's loggers: they have dotted names, and inherit from `root`.

use std::{collections::BTreeMap, sync::Mutex};

pub const ROOT: &str = "root";
pub const LEVELS: [&str; 6] = ["DEBUG", "ERROR", "FATAL", "INFO", "TRACE", "WARN"];

/// Each name, and the module path that it stands for.
const LOGGERS: [(&str, &str); 12] = [
    (ROOT, ""),
    ("ringmill.broker", "ringmill_broker"),
    ("ringmill.broker.connection", "ringmill_broker::kafka::connection"),
    ("ringmill.broker.node", "ringmill_broker::node"),
    ("ringmill.broker.security", "ringmill_broker::services::security"),
    ("ringmill.config", "ringmill_config"),
    ("ringmill.controller", "ringmill_controller"),
    ("ringmill.controller.quorum", "ringmill_controller::quorum"),
    ("ringmill.coordinator", "ringmill_coordinator"),
    ("ringmill.core", "ringmill_core"),
    ("ringmill.replication", "ringmill_replication"),
    ("ringmill.storage", "ringmill_storage"),
];

/// Takes a filter in the form of `RINGMILL_LOG`.
type Apply = Box<dyn Fn(&str) + Send>;

struct Installed {
    /// By module path. The empty one is the root.
    levels: BTreeMap<String, String>,
    apply: Apply,
}

/// The log belongs to the process, and so does this.
static INSTALLED: Mutex<Option<Installed>> = Mutex::new(None);

/// `filter` is the one in force, with a level in each of its directives.
pub fn install(filter: &str, apply: impl Fn(&str) + Send + 'static) {
    let directives = filter.split(',').map(|it| it.rsplit_once('=').unwrap_or(("", it)));
    let levels = directives.map(|(path, level)| (path.to_owned(), level.to_uppercase())).collect();
    *INSTALLED.lock().expect("no holder panics") =
        Some(Installed { levels, apply: Box::new(apply) });
}

/// Each logger with the level that is in effect. There are none if no log is installed.
pub(crate) fn all() -> Vec<(&'static str, String)> {
    let installed = INSTALLED.lock().expect("no holder panics");
    let Some(Installed { levels, .. }) = &*installed else { return Vec::new() };
    let with_level = |&(name, path): &(&'static str, &str)| {
        let (_, level) = levels.iter().rfind(|(parent, _)| path.starts_with(*parent))?;
        Some((name, level.clone()))
    };
    LOGGERS.iter().filter_map(with_level).collect()
}

/// Without a level, a logger follows its parent again.
pub(crate) fn set(edits: &[(&str, Option<&str>)]) {
    let mut installed = INSTALLED.lock().expect("no holder panics");
    let Some(Installed { levels, apply }) = &mut *installed else { return };
    for (name, level) in edits {
        let Some(&(_, path)) = LOGGERS.iter().find(|(known, _)| known == name) else { continue };
        match level {
            Some(level) => levels.insert(path.to_owned(), (*level).to_owned()),
            None => levels.remove(path),
        };
    }
    let directive = |(path, level): (&String, &String)| {
        // A fatal error is logged as an error.
        let level = if level == "FATAL" { "ERROR" } else { level };
        if path.is_empty() { level.to_owned() } else { format!("{path}={level}") }
    };
    apply(&Vec::from_iter(levels.iter().map(directive)).join(","));
}
