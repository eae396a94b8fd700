//! Kafka's access control lists, indexed so that a check costs little however many there are.

use std::{
    net::IpAddr,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use imbl::{OrdMap, OrdSet};

use crate::tagged::payloads;

/// As the name of a literal resource, or as a host.
pub const ANY: &str = "*";
const ANYONE: &str = "User:*";

/// Declares an enum that is numbered as in the protocol.
macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal),* }) => {
        payloads! {
            #[derive(Copy, PartialOrd, Ord)]
            pub enum $name { $($variant = $code),* }
        }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),*];

            pub fn from_code(code: i8) -> Option<$name> {
                Self::ALL.iter().copied().find(|&it| it as i8 == code)
            }
        }
    };
}

coded!(ResourceType { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 });
coded!(PatternType { Literal = 3, Prefixed = 4 });
coded!(Permission { Deny = 2, Allow = 3 });
coded!(Operation {
    All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
    DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13,
    DescribeTokens = 14, TwoPhaseCommit = 15
});

payloads! {
    #[derive(PartialOrd, Ord)]
    pub struct Acl {
        pub resource: ResourceType,
        pub pattern: PatternType,
        pub name: String,
        /// With its type, as in `User:ada`.
        pub principal: String,
        pub rule: Rule,
    }

    #[derive(PartialOrd, Ord)]
    pub struct Rule {
        pub host: String,
        pub operation: Operation,
        pub permission: Permission,
    }

    /// `None` is any value.
    #[derive(Default)]
    pub struct AclFilter {
        pub resource: Option<ResourceType>,
        pub pattern: Option<PatternType>,
        pub name: Option<String>,
        /// Whether `name` is a resource's, and finds every pattern that applies to it.
        pub is_by_effect: bool,
        pub principal: Option<String>,
        pub host: Option<String>,
        pub operation: Option<Operation>,
        pub permission: Option<Permission>,
    }
}

/// Who wants to do what.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub principal: &'a str,
    pub address: IpAddr,
    pub operation: Operation,
}

type ByPrincipal = OrdMap<Arc<str>, OrdSet<Rule>>;
type ByName = OrdMap<Arc<str>, ByPrincipal>;

/// No map in it is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    tables: OrdMap<(ResourceType, PatternType), ByName>,
    count: usize,
}

impl Acls {
    pub fn count(&self) -> usize {
        self.count
    }

    /// `None` if the resource has no ACL at all, for anyone. A denial wins over any grant.
    pub fn allows(&self, attempt: Attempt<'_>, resource: ResourceType, name: &str) -> Option<bool> {
        let mut verdict = None;
        for (_, _, entries) in self.applying_to(resource, name) {
            match attempt.permission_in(entries) {
                Some(Permission::Deny) => return Some(false),
                found => verdict = verdict.max(Some(found.is_some())),
            }
        }
        verdict
    }

    /// Whether a grant for some resource of this type is left standing by the denials.
    pub fn allows_any(&self, attempt: Attempt<'_>, resource: ResourceType) -> bool {
        let is_granted = |entries| attempt.permission_in(entries) == Some(Permission::Allow);
        // No name has this character, so it stands for the rest of a prefixed one.
        let sample = |pattern, name: &str| match pattern {
            PatternType::Literal => name.to_owned(),
            PatternType::Prefixed => format!("{name}\0"),
        };
        self.of_type(resource).any(|(pattern, name, entries)| {
            is_granted(entries)
                && self.allows(attempt, resource, &sample(pattern, name)) == Some(true)
        })
    }

    /// With those of one pattern together.
    pub fn matching<'a>(&'a self, filter: &'a AclFilter) -> impl Iterator<Item = Acl> + 'a {
        fn fits<T: PartialEq + ?Sized>(wanted: Option<&T>, value: &T) -> bool {
            wanted.is_none_or(|wanted| wanted == value)
        }
        let types =
            ResourceType::ALL.iter().copied().filter(|it| fits(filter.resource.as_ref(), it));
        let patterns = types.flat_map(move |resource| {
            let found = match &filter.name {
                None => Vec::from_iter(self.of_type(resource)),
                Some(name) => (self.applying_to(resource, name))
                    .filter(|(_, own, _)| filter.is_by_effect || own == name)
                    .collect(),
            };
            let fitting = found.into_iter().filter(|it| fits(filter.pattern.as_ref(), &it.0));
            fitting.map(move |found| (resource, found))
        });
        patterns.flat_map(move |(resource, (pattern, name, entries))| {
            let principals = entries.iter().filter(|it| fits(filter.principal.as_deref(), &**it.0));
            let rules =
                principals.flat_map(|(who, rules)| rules.iter().map(move |rule| (who, rule)));
            let fitting = rules.filter(|(_, rule)| {
                fits(filter.host.as_ref(), &rule.host)
                    && fits(filter.operation.as_ref(), &rule.operation)
                    && fits(filter.permission.as_ref(), &rule.permission)
            });
            fitting.map(move |(who, rule)| {
                let (name, principal) = (name.to_owned(), who.to_string());
                Acl { resource, pattern, name, principal, rule: rule.clone() }
            })
        })
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let entries =
            self.tables.get(&(acl.resource, acl.pattern)).and_then(|it| it.get(&*acl.name));
        entries.and_then(|it| it.get(&*acl.principal)).is_some_and(|it| it.contains(&acl.rule))
    }

    pub(super) fn set(&mut self, acl: Acl, is_present: bool) {
        let Acl { resource, pattern, name, principal, rule } = acl;
        change(&mut self.tables, (resource, pattern), |table| {
            change(table, name.into(), |entries| {
                change(entries, principal.into(), |rules| {
                    self.count -= rules.len();
                    _ = if is_present { rules.insert(rule) } else { rules.remove(&rule) };
                    self.count += rules.len();
                })
            })
        })
    }

    fn of_type(
        &self,
        resource: ResourceType,
    ) -> impl Iterator<Item = (PatternType, &str, &ByPrincipal)> {
        let tables = self.tables.iter().filter(move |((own, _), _)| *own == resource);
        tables.flat_map(|(&(_, pattern), table)| {
            table.iter().map(move |(name, it)| (pattern, &**name, it))
        })
    }

    fn applying_to<'a>(
        &'a self,
        resource: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = (PatternType, &'a str, &'a ByPrincipal)> {
        let table = |pattern| self.tables.get(&(resource, pattern)).into_iter();
        let literals = table(PatternType::Literal).flat_map(move |table| {
            let names = [Some(ANY), (name != ANY).then_some(name)].into_iter().flatten();
            names.filter_map(|name| Some((PatternType::Literal, name, table.get(name)?)))
        });
        let prefixed = table(PatternType::Prefixed).flat_map(move |table| prefixes_of(name, table));
        literals.chain(prefixed.map(|(prefix, entries)| (PatternType::Prefixed, prefix, entries)))
    }
}

/// Changes the value at `key`. An absent one is the same as the default.
fn change<K: Ord + Clone, V: Clone + Default + PartialEq>(
    map: &mut OrdMap<K, V>,
    key: K,
    edit: impl FnOnce(&mut V),
) {
    let mut value = map.remove(&key).unwrap_or_default();
    edit(&mut value);
    if value != V::default() {
        map.insert(key, value);
    }
}

/// The longest first. A key that is passed over tells how much of the name can still match.
fn prefixes_of<'a>(
    mut name: &'a str,
    table: &'a ByName,
) -> impl Iterator<Item = (&'a str, &'a ByPrincipal)> {
    std::iter::from_fn(move || {
        loop {
            let (key, entries) = table.range::<_, str>((Unbounded, Included(name))).next_back()?;
            let shared = key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            if shared == key.len() {
                // No key is empty.
                name = &name[..name.floor_char_boundary(shared - 1)];
                return Some((&**key, entries));
            }
            name = &name[..name.floor_char_boundary(shared)];
        }
    })
}

impl Attempt<'_> {
    fn permission_in(self, entries: &ByPrincipal) -> Option<Permission> {
        let rules =
            [self.principal, ANYONE].into_iter().filter_map(|who| entries.get(who)).flatten();
        rules.filter(|rule| rule.covers(self)).map(|rule| rule.permission).min()
    }
}

impl Rule {
    /// Whether its host is any, an address, or a network such as `10.0.0.0/8`.
    pub fn has_usable_host(&self) -> bool {
        self.host == ANY || self.network().is_some()
    }

    fn covers(&self, attempt: Attempt<'_>) -> bool {
        use Operation::{All, Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
        let is_implied = matches!(
            (self.operation, attempt.operation),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        let has_operation = [All, attempt.operation].contains(&self.operation)
            || is_implied && self.permission == Permission::Allow;
        let has_address = |(network, free_bits): (u128, u32)| {
            (network ^ as_number(attempt.address)).unbounded_shr(free_bits) == 0
        };
        has_operation && (self.host == ANY || self.network().is_some_and(has_address))
    }

    /// An address, and how many of its last bits may differ.
    fn network(&self) -> Option<(u128, u32)> {
        let (address, bits) =
            self.host.split_once('/').map_or((&*self.host, None), |it| (it.0, Some(it.1)));
        let address: IpAddr = address.parse().ok()?;
        let all_bits: u32 = if address.is_ipv4() { 32 } else { 128 };
        let free_bits = bits.map_or(Some(0), |bits| all_bits.checked_sub(bits.parse().ok()?))?;
        Some((as_number(address), free_bits))
    }
}

fn as_number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use super::{Operation::*, PatternType::*, Permission::*, ResourceType::Topic, *};

    fn acl(
        permission: Permission,
        who: &str,
        operation: Operation,
        pattern: PatternType,
        name: &str,
    ) -> Acl {
        let rule = Rule { host: ANY.to_owned(), operation, permission };
        Acl {
            resource: Topic,
            pattern,
            name: name.to_owned(),
            principal: format!("User:{who}"),
            rule,
        }
    }

    fn acls(all: impl IntoIterator<Item = Acl>) -> Acls {
        let mut acls = Acls::default();
        all.into_iter().for_each(|acl| acls.set(acl, true));
        acls
    }

    fn ada(operation: Operation) -> Attempt<'static> {
        Attempt { principal: "User:ada", address: [10, 1, 2, 3].into(), operation }
    }

    #[test]
    fn a_grant_implies_describing_and_a_denial_implies_nothing() {
        let acls =
            acls([acl(Allow, "ada", Write, Literal, "t"), acl(Deny, "*", Read, Literal, ANY)]);
        let verdicts =
            [Write, Describe, Read, DescribeConfigs].map(|it| acls.allows(ada(it), Topic, "t"));
        assert_eq!(verdicts, [true, true, false, false].map(Some));
        assert_eq!(acls.allows(ada(Read), ResourceType::Group, "t"), None);
    }

    #[test]
    fn a_host_is_an_address_or_a_network() {
        let hosts = [
            ("10.1.2.3", true),
            ("::ffff:10.1.2.3", true),
            ("10.0.0.0/8", true),
            ("0.0.0.0/0", true),
            ("10.1.2.4", false),
            ("10.0.0.0/16", false),
            ("10.0.0.0/33", false),
            ("mill", false),
        ];
        for (host, is_covered) in hosts {
            let rule = Rule { host: host.to_owned(), operation: All, permission: Allow };
            assert_eq!(rule.covers(ada(Read)), is_covered, "{host}");
        }
    }

    #[test]
    fn a_right_to_some_topic_must_survive_the_denials() {
        let allows_any = |denied: Acl| {
            acls([acl(Allow, "ada", Write, Prefixed, "ab"), denied]).allows_any(ada(Write), Topic)
        };
        assert!(allows_any(acl(Deny, "ada", All, Literal, "ab")));
        assert!(allows_any(acl(Deny, "ada", All, Prefixed, "abc")));
        assert!(!allows_any(acl(Deny, "ada", All, Prefixed, "a")));
        assert!(!allows_any(acl(Deny, "*", Write, Literal, ANY)));
    }

    #[test]
    fn the_index_agrees_with_a_scan_of_all_acls() {
        let mut rng = fastrand::Rng::with_seed(1);
        let name = |rng: &mut fastrand::Rng| {
            String::from_iter((0..rng.usize(1..4)).map(|_| ['a', 'é', 'è', '*'][rng.usize(..4)]))
        };
        for _ in 0..200 {
            let all = std::collections::BTreeSet::from_iter((0..rng.usize(..20)).map(|_| {
                let permission = [Deny, Allow, Allow, Allow][rng.usize(..4)];
                let (who, pattern) =
                    (["ada", "bob", "*"][rng.usize(..3)], PatternType::ALL[rng.usize(..2)]);
                acl(permission, who, Read, pattern, &name(&mut rng))
            }));
            let (mut indexed, topic) = (acls(all.clone()), name(&mut rng));
            let applying = Vec::from_iter(
                all.iter()
                    .filter(|it| match it.pattern {
                        Literal => it.name == topic || it.name == ANY,
                        Prefixed => topic.starts_with(&it.name),
                    })
                    .cloned(),
            );
            let has = |wanted| {
                applying.iter().any(|it| it.principal != "User:bob" && it.rule.permission == wanted)
            };
            let expected = (!applying.is_empty()).then(|| has(Allow) && !has(Deny));
            assert_eq!(indexed.allows(ada(Read), Topic, &topic), expected, "{topic} in {all:?}");

            let filter =
                AclFilter { name: Some(topic), is_by_effect: true, ..AclFilter::default() };
            let mut found = Vec::from_iter(indexed.matching(&filter));
            found.sort();
            assert_eq!((found, indexed.count()), (applying, all.len()));
            all.into_iter().for_each(|acl| indexed.set(acl, false));
            assert_eq!(indexed, Acls::default());
        }
    }
}
