//! The files of `ringmill acl export` and `import`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use ringmill_client::admin::{Acl, Operation, PatternType, Permission, ResourceType};

use super::{one_of, rows, word};
use crate::{csv_file, failure::Exit, output::Output};

pub const ACLS_PER_REQUEST: usize = 1000;
/// Each with the name that Kafka's protocol has for it, which is read too.
const COLUMNS: [(&str, &str); 7] = [
    ("resource", "resourcetype"),
    ("name", "resourcename"),
    ("pattern", "patterntype"),
    ("principal", "kafkaprincipal"),
    ("host", "host"),
    ("operation", "operation"),
    ("permission", "permissiontype"),
];

pub fn export(acls: &BTreeSet<Acl>, output: Output) -> anyhow::Result<()> {
    if output.json {
        return output.show(rows(acls));
    }
    let row = |acl: &Acl| {
        let Acl { resource, name, pattern, principal, host, operation, permission } = acl.clone();
        vec![
            word(resource),
            name,
            word(pattern),
            principal,
            host,
            word(operation),
            word(permission),
        ]
    };
    let header = Vec::from(COLUMNS.map(|(name, _)| name.to_owned()));
    csv_file::write([header].into_iter().chain(acls.iter().map(row)))
}

/// One bad entry refuses the file: without one of its denials, it would grant too much.
pub fn read(path: &Path) -> anyhow::Result<BTreeSet<Acl>> {
    let text = csv_file::read_text(path)?;
    if text.trim_start().starts_with('[') {
        let entries: Vec<BTreeMap<String, String>> =
            serde_json::from_str(&text).map_err(|error| Exit::Usage.because(error.to_string()))?;
        let read = |(entry, number): (&BTreeMap<_, _>, usize)| {
            acl(entry.iter())
                .map_err(|problem| Exit::Usage.because(format!("ACL {number}: {problem}")))
        };
        return entries.iter().zip(1..).map(read).collect();
    }
    let rows = csv_file::parse(&text);
    let (header, rows) =
        rows.split_first().ok_or_else(|| Exit::Usage.because("the file is empty"))?;
    by_column(header.fields.iter().zip(&header.fields)).map_err(|problem| header.error(problem))?;
    let read = |row: &csv_file::Row| match row.fields.len() == header.fields.len() {
        true => acl(header.fields.iter().zip(&row.fields))
            .and_then(refuse_invisible)
            .map_err(|it| row.error(it)),
        false => Err(row.error(format_args!(
            "write {} fields, and quote one that has a comma",
            header.fields.len()
        ))),
    };
    rows.iter().map(read).collect()
}

/// A denial for such a principal would match nobody.
fn refuse_invisible(acl: Acl) -> Result<Acl, String> {
    match acl.principal.contains(|it: char| it.is_control() || it.is_whitespace() && it != ' ') {
        true => Err(format!(
            "{:?} has an invisible character; if that is meant, import JSON",
            acl.principal
        )),
        false => Ok(acl),
    }
}

/// The values, in the order of [`COLUMNS`].
fn by_column<'a>(
    fields: impl Iterator<Item = (&'a String, &'a String)>,
) -> Result<[&'a str; COLUMNS.len()], String> {
    let bare = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let fields = BTreeMap::from_iter(fields.map(|(name, value)| (bare(name), value.as_str())));
    let mut values = [""; COLUMNS.len()];
    for (value, (name, other)) in values.iter_mut().zip(COLUMNS) {
        let found = fields.get(name).or(fields.get(other)).filter(|it| !it.is_empty());
        *value = found.ok_or_else(|| format!("`{name}` is missing"))?;
    }
    Ok(values)
}

fn acl<'a>(fields: impl Iterator<Item = (&'a String, &'a String)>) -> Result<Acl, String> {
    let [resource, name, pattern, principal, host, operation, permission] = by_column(fields)?;
    let of = |column: &'static str| move |problem| format!("for `{column}`, {problem}");
    let principal = match principal.split_once(':') {
        Some((kind, user)) if kind.eq_ignore_ascii_case("User") && !user.is_empty() => {
            format!("User:{user}")
        }
        Some((kind, user)) if !kind.is_empty() && !user.is_empty() => principal.to_owned(),
        _ => return Err("write the principal as User:NAME".to_owned()),
    };
    let resource = one_of(resource, ResourceType::VALUES).map_err(of("resource"))?;
    if resource == ResourceType::Cluster && name != "kafka-cluster" {
        return Err("the cluster's name is kafka-cluster".to_owned());
    }
    Ok(Acl {
        resource,
        name: name.to_owned(),
        pattern: one_of(pattern, PatternType::VALUES).map_err(of("pattern"))?,
        principal,
        host: host.to_owned(),
        operation: one_of(operation, Operation::VALUES).map_err(of("operation"))?,
        permission: one_of(permission, Permission::VALUES).map_err(of("permission"))?,
    })
}
