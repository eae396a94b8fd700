//! The users of SCRAM. No password is among what is kept of them.

use std::sync::Arc;

use imbl::OrdMap;
use ringmill_net::sasl::scram::{Hash, Verifier};

use crate::tagged::payloads;

payloads! {
    pub struct Credential {
        /// The protocol's number for its mechanism.
        pub mechanism: i8,
        pub iterations: u32,
        pub salt: Vec<u8>,
        pub stored_key: Vec<u8>,
        pub server_key: Vec<u8>,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Users {
    by_name: OrdMap<Arc<str>, Arc<[Credential]>>,
    /// There has been one, even if none is left.
    pub(super) have_begun: bool,
}

impl Credential {
    pub fn new(hash: Hash, verifier: Verifier) -> Credential {
        let Verifier { iterations, salt, stored_key, server_key } = verifier;
        Credential { mechanism: hash as i8, iterations, salt, stored_key, server_key }
    }

    pub fn verifier(&self) -> Verifier {
        let Credential { iterations, salt, stored_key, server_key, .. } = self.clone();
        Verifier { iterations, salt, stored_key, server_key }
    }
}

impl Users {
    /// From then on, the first users in a node's settings count for nothing.
    pub fn have_begun(&self) -> bool {
        self.have_begun
    }

    /// Empty if there is no such user.
    pub fn credentials(&self, name: &str) -> &[Credential] {
        self.by_name.get(name).map_or(&[], Arc::as_ref)
    }

    /// In name order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[Credential])> {
        self.by_name.iter().map(|(name, credentials)| (&**name, &**credentials))
    }

    pub(super) fn set(&mut self, name: &str, credentials: Vec<Credential>) {
        self.have_begun = true;
        _ = match credentials.is_empty() {
            true => self.by_name.remove(name),
            false => self.by_name.insert(name.into(), credentials.into()),
        };
    }
}
