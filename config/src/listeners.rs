//! Where the broker listens, and where it tells clients to connect.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
};

use ringmill_net::properties::Protocol;

use crate::{
    error::{Excerpt, Faults, SettingsError},
    table::{Setting, broker::*, kind::items, types::Items},
    values::Values,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub protocol: Protocol,
    /// An empty host means every interface, and port 0 any free port.
    pub bind: Address,
    /// An empty host means the machine's canonical name, and port 0 the port that was bound.
    pub advertised: Address,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HttpListener {
    Off,
    /// Any other port will do if this one is taken.
    Default(Address),
    Chosen(Address),
}

impl HttpListener {
    pub(crate) fn read(values: &Values) -> Result<HttpListener, SettingsError> {
        let key = RINGMILL_HTTP_LISTENER;
        let text = values.get(key);
        match Address::parse(text) {
            Some(address) if values.is_set(&key) => Ok(HttpListener::Chosen(address)),
            Some(address) => Ok(HttpListener::Default(address)),
            None if text.eq_ignore_ascii_case("off") => Ok(HttpListener::Off),
            None => {
                Err(values.error(&key, "write host:port, or :port for every interface, or off"))
            }
        }
    }
}

impl Address {
    /// Reads `host:port`, `[v6 address]:port` or `:port`.
    pub(crate) fn parse(text: &str) -> Option<Address> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_host = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c));
        is_host.then_some(Address { host: host.to_owned(), port: port.parse().ok()? })
    }

    pub fn is_wildcard_ip(&self) -> bool {
        self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    fn overlaps(&self, other: &Address) -> bool {
        let shares_host = self.host == other.host || self.host.is_empty() || other.host.is_empty();
        self.port != 0 && self.port == other.port && shares_host
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Address { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub struct Listeners {
    pub broker: Vec<Listener>,
    pub controller: Vec<Listener>,
}

/// `None` if a fault leaves it open which there are.
pub fn read(values: &Values, faults: &mut Faults) -> Option<Listeners> {
    let keys =
        [LISTENERS.name, LISTENER_SECURITY_PROTOCOL_MAP.name, CONTROLLER_LISTENER_NAMES.name];
    let (protocols, bound) =
        (faults.note(protocol_map(values)), faults.note(endpoints(values, LISTENERS)));
    let advertised = faults.note(endpoints(values, ADVERTISED_LISTENERS));
    if keys.into_iter().any(|key| faults.has_dropped(key)) {
        return None;
    }
    let (protocols, bound, mut advertised) =
        (protocols?, bound?, advertised.map(BTreeMap::from_iter));
    let controller_names = values.get(CONTROLLER_LISTENER_NAMES);
    let is_controller =
        |name: &str| controller_names.iter().any(|other| other.eq_ignore_ascii_case(name));

    let (mut listeners, mut is_whole) = (Vec::<Listener>::new(), true);
    for (name, bind) in bound {
        if let Some(other) = listeners.iter().find(|other| other.bind.overlaps(&bind)) {
            let problem = format!("{} and {name} share a port; give each its own", other.name);
            faults.add(values.error(&LISTENERS, problem));
        }
        let own_entry = advertised.as_mut().and_then(|all| all.remove(&name));
        let key = if own_entry.is_some() { ADVERTISED_LISTENERS } else { LISTENERS };
        let shown = own_entry.unwrap_or_else(|| bind.clone());
        if shown.is_wildcard_ip() && !is_controller(&name) && advertised.is_some() {
            let problem = format!(
                "clients cannot connect to {shown}; write \
                 advertised.listeners={name}://host:{} with a host that they can reach",
                shown.port
            );
            faults.add(values.error(&key, problem));
        }
        let protocol = match known_protocol(&name, &protocols) {
            Some(protocol) => Ok(protocol),
            // Kafka, too, assumes one for a controller listener only where no map is written.
            None if is_controller(&name) && protocols.is_empty() => {
                controller_protocol(values, &name)
            }
            None => {
                let problem = format!(
                    "{name} has no protocol; add {name}:PLAINTEXT, or another, to {LISTENER_SECURITY_PROTOCOL_MAP}"
                );
                Err(values.error(&LISTENERS, problem))
            }
        };
        match faults.note(protocol) {
            Some(protocol) => listeners.push(Listener { name, protocol, bind, advertised: shown }),
            None => is_whole = false,
        }
    }

    for name in advertised.iter().flat_map(BTreeMap::keys).filter(|name| !is_controller(name)) {
        let problem = format!("{name} is not in listeners; add it there, or remove it here");
        faults.add(values.error(&ADVERTISED_LISTENERS, problem));
    }
    let (controller, mut broker): (_, Vec<_>) =
        is_whole.then_some(listeners)?.into_iter().partition(|it| is_controller(&it.name));
    faults.note(put_inter_broker_first(values, &mut broker));
    Some(Listeners { broker, controller })
}

/// Puts the listener that other brokers use first.
fn put_inter_broker_first(
    values: &Values,
    listeners: &mut [Listener],
) -> Result<(), SettingsError> {
    let (name_key, protocol_key) = (INTER_BROKER_LISTENER_NAME, SECURITY_INTER_BROKER_PROTOCOL);
    let protocol = values.get(protocol_key);
    let name = values.get(name_key).or(values.text(&protocol_key)).unwrap_or("PLAINTEXT");
    let named = listeners.iter().position(|listener| listener.name.eq_ignore_ascii_case(name));
    if listeners.is_empty() {
        return Ok(());
    }
    if named.is_none() && values.get(name_key).is_some() {
        return Err(values.error(&name_key, "name one of listeners that is not the controller's"));
    }
    let suits = |listener: &Listener| protocol.is_none_or(|wanted| listener.protocol == wanted);
    match named.or_else(|| listeners.iter().position(suits)).filter(|&it| suits(&listeners[it])) {
        Some(place) => listeners[..=place].rotate_right(1),
        None => {
            return Err(values
                .error(&protocol_key, "the listener for brokers has another; remove this key"));
        }
    }
    Ok(())
}

/// Plaintext lets anyone act as a node, so it is assumed only on a node that uses nothing else.
pub fn controller_protocol(values: &Values, name: &str) -> Result<Protocol, SettingsError> {
    let protocols = protocol_map(values)?;
    if let Some(protocol) = known_protocol(name, &protocols) {
        return Ok(protocol);
    }
    let own = endpoints(values, LISTENERS)?.into_iter().map(|(name, _)| name);
    let controllers =
        values.get(CONTROLLER_LISTENER_NAMES).into_iter().map(str::to_ascii_uppercase);
    let is_secured = (own.chain(controllers).filter_map(|it| known_protocol(&it, &protocols)))
        .chain(values.get(SECURITY_INTER_BROKER_PROTOCOL))
        .any(|protocol| protocol != Protocol::Plaintext);
    if !is_secured && values.get(SASL_MECHANISM_CONTROLLER_PROTOCOL).is_none() {
        return Ok(Protocol::Plaintext);
    }
    let name = Excerpt(name);
    let problem = format!(
        "the controller listener {name} has no protocol, and this node uses TLS or SASL; add \
         {name}:SSL or {name}:SASL_SSL, or {name}:PLAINTEXT if whoever reaches it may act as a node"
    );
    Err(SettingsError::of_key(LISTENER_SECURITY_PROTOCOL_MAP.name, problem))
}

/// Of every listener that the settings mention, on this node or not.
pub fn all_names(values: &Values) -> Result<BTreeSet<String>, SettingsError> {
    let controllers =
        values.get(CONTROLLER_LISTENER_NAMES).into_iter().map(str::to_ascii_uppercase);
    let own = endpoints(values, LISTENERS)?.into_iter().map(|(name, _)| name);
    Ok(protocol_map(values)?.into_keys().chain(controllers).chain(own).collect())
}

fn endpoints(
    values: &Values,
    key: Setting<Items>,
) -> Result<Vec<(String, Address)>, SettingsError> {
    let mut endpoints: Vec<(String, Address)> = Vec::new();
    for item in values.get(key) {
        let Some((name, address)) = endpoint(item) else {
            let problem = format!(
                "cannot read {}; write NAME://host:port, such as PLAINTEXT://127.0.0.1:9092",
                Excerpt(item)
            );
            return Err(values.error(&key, problem));
        };
        if endpoints.iter().any(|(other, _)| *other == name) {
            return Err(
                values.error(&key, format!("{name} is there twice; give each its own name"))
            );
        }
        endpoints.push((name, address));
    }
    Ok(endpoints)
}

fn endpoint(text: &str) -> Option<(String, Address)> {
    let (name, address) = text.split_once("://")?;
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    (is_name && !name.is_empty()).then_some((name.to_ascii_uppercase(), Address::parse(address)?))
}

fn protocol_map(values: &Values) -> Result<BTreeMap<String, Protocol>, SettingsError> {
    let entry = |item: &str| {
        let (name, protocol) = item.split_once(':')?;
        Some((name.trim().to_ascii_uppercase(), Protocol::named(protocol.trim())?))
    };
    let pairs = items(values.get(LISTENER_SECURITY_PROTOCOL_MAP).unwrap_or_default());
    pairs.map(entry).collect::<Option<_>>().ok_or_else(|| {
        let problem = format!(
            "write NAME:PROTOCOL pairs, with one of {}",
            Protocol::NAMED.map(|it| it.0).join(", ")
        );
        values.error(&LISTENER_SECURITY_PROTOCOL_MAP, problem)
    })
}

fn known_protocol(name: &str, protocols: &BTreeMap<String, Protocol>) -> Option<Protocol> {
    protocols.get(name).copied().or(Protocol::named(name))
}
