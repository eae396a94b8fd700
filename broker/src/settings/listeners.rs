//! Where the broker listens, and where it tells clients to connect.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use super::{
    error::{Excerpt, SettingsError},
    values::Values,
};

const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// An empty host means every interface, and port 0 any free port.
    pub bind: Address,
    /// An empty host means the machine's name, and port 0 the port that was bound.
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
    pub(super) fn read(values: &Values) -> Result<HttpListener, SettingsError> {
        let key = "ringmill.http.listener";
        let text = values.get(key).expect("it has a default");
        match Address::parse(text) {
            Some(address) if values.given(key).is_some() => Ok(HttpListener::Chosen(address)),
            Some(address) => Ok(HttpListener::Default(address)),
            None if text.eq_ignore_ascii_case("off") => Ok(HttpListener::Off),
            None => Err(values.error(key, "write host:port, or :port for every interface, or off")),
        }
    }
}

impl Address {
    /// Reads `host:port`, `[v6 address]:port` or `:port`.
    pub(super) fn parse(text: &str) -> Option<Address> {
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

pub fn read(values: &Values) -> Result<Listeners, SettingsError> {
    let controller_names = values.list("controller.listener.names");
    let is_controller =
        |name: &str| controller_names.iter().any(|other| other.eq_ignore_ascii_case(name));
    let protocols = protocol_map(values)?;
    let mut advertised = BTreeMap::from_iter(endpoints(values, "advertised.listeners")?);

    let mut listeners: Vec<Listener> = Vec::new();
    for (name, bind) in endpoints(values, "listeners")? {
        check_plaintext(&name, is_controller(&name), &protocols)
            .map_err(|problem| values.error("listeners", problem))?;
        if let Some(other) = listeners.iter().find(|other| other.bind.overlaps(&bind)) {
            let problem = format!("{} and {name} share a port; give each its own", other.name);
            return Err(values.error("listeners", problem));
        }
        let own_entry = advertised.remove(&name);
        let key = if own_entry.is_some() { "advertised.listeners" } else { "listeners" };
        let advertised = own_entry.unwrap_or_else(|| bind.clone());
        if advertised.is_wildcard_ip() && !is_controller(&name) {
            let problem = format!(
                "clients cannot connect to {advertised}; write \
                 advertised.listeners={name}://host:{} with a host that they can reach",
                advertised.port
            );
            return Err(values.error(key, problem));
        }
        listeners.push(Listener { name, bind, advertised });
    }

    if let Some(name) = advertised.keys().find(|name| !is_controller(name)) {
        let problem = format!("{name} is not in listeners; add it there, or remove it here");
        return Err(values.error("advertised.listeners", problem));
    }
    let (controller, broker) = listeners.into_iter().partition(|it| is_controller(&it.name));
    Ok(Listeners { broker, controller })
}

/// Puts the listener that other brokers use first.
pub fn lead_with_inter_broker(
    values: &Values,
    listeners: &mut [Listener],
) -> Result<(), SettingsError> {
    let key = "inter.broker.listener.name";
    let name = values.get(key).unwrap_or("PLAINTEXT");
    match listeners.iter().position(|listener| listener.name.eq_ignore_ascii_case(name)) {
        Some(place) => listeners[..=place].rotate_right(1),
        None if values.get(key).is_none() || listeners.is_empty() => {}
        None => return Err(values.error(key, "name one of listeners that is not the controller's")),
    }
    Ok(())
}

fn endpoints(values: &Values, key: &str) -> Result<Vec<(String, Address)>, SettingsError> {
    let mut endpoints: Vec<(String, Address)> = Vec::new();
    for item in values.list(key) {
        let Some((name, address)) = endpoint(item) else {
            let problem = format!(
                "cannot read {}; write NAME://host:port, such as PLAINTEXT://127.0.0.1:9092",
                Excerpt(item)
            );
            return Err(values.error(key, problem));
        };
        if endpoints.iter().any(|(other, _)| *other == name) {
            return Err(values.error(key, format!("{name} is there twice; give each its own name")));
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

fn protocol_map(values: &Values) -> Result<BTreeMap<String, &'static str>, SettingsError> {
    let entry = |item: &str| {
        let (name, protocol) = item.split_once(':')?;
        let known = PROTOCOLS.iter().find(|known| known.eq_ignore_ascii_case(protocol.trim()))?;
        Some((name.trim().to_ascii_uppercase(), *known))
    };
    let items = values.list(PROTOCOL_MAP).into_iter().filter(|item| !item.is_empty());
    items.map(entry).collect::<Option<_>>().ok_or_else(|| {
        let problem = format!("write NAME:PROTOCOL pairs, with one of {}", PROTOCOLS.join(", "));
        values.error(PROTOCOL_MAP, problem)
    })
}

fn check_plaintext(
    name: &str,
    is_controller: bool,
    protocols: &BTreeMap<String, &'static str>,
) -> Result<(), String> {
    let by_name = PROTOCOLS.into_iter().find(|&protocol| protocol == name);
    // Kafka, too, assumes plaintext for a controller listener only where no map is written.
    let assumed = (is_controller && protocols.is_empty()).then_some("PLAINTEXT");
    match protocols.get(name).copied().or(by_name).or(assumed) {
        Some("PLAINTEXT") => Ok(()),
        Some(protocol) => Err(format!(
            "{name} uses {protocol}, but Ringmill has only PLAINTEXT so far; remove that listener"
        )),
        None => Err(format!("{name} has no protocol; add {name}:PLAINTEXT to {PROTOCOL_MAP}")),
    }
}
