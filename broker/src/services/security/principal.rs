//! Principals.

use std::{fmt, sync::Arc};

use ringmill_config::Excerpt;

const TYPE: &str = "User:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn user(name: &str) -> Principal {
        Principal(format!("{TYPE}{name}").into())
    }

    /// Without its type, as quotas name a user.
    pub fn name(&self) -> &str {
        &self.0[TYPE.len()..]
    }

    /// With its type, as ACLs name it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// For logs. A client may have chosen the name.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{TYPE}{}", Excerpt(self.name()))
    }
}
