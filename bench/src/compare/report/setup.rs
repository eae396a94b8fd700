//! The hardware, the versions and the settings.

use std::collections::BTreeMap;

use super::{
    comparison::Comparison,
    markdown::{Table, escape, section},
};
use crate::compare::results::{Machine, Setup};

pub fn describe(comparison: &Comparison<'_>) -> Option<String> {
    let Machine { cpu, cores, memory_gib, kernel, file_system } = &comparison.results.machine;
    let mut table = Table::new(["Part", "Used"]);
    let mut add = |part: &str, used: &str| table.push([part.to_owned(), escape(used)]);
    add("CPU", &format!("{cpu}, {cores} cores"));
    add("Memory", &format!("{memory_gib} GiB"));
    add("Kernel", kernel);
    if !comparison.is_external() {
        add("File system", file_system);
    }
    for (&subject, setup) in &comparison.results.brokers {
        add(&comparison.label(subject), &setup.version);
    }
    let text = match comparison.is_external() {
        true => "This is the machine that made the load. The brokers' own are not known here.",
        false => {
            "Settings that are not listed have each broker's defaults. Kafka's two delays only make it delete a\n\
                  row's files before the next row, and not during it."
        }
    };
    let brokers = comparison.results.brokers.iter().map(|(&subject, setup)| {
        section(&format!("### Settings of {}", comparison.label(subject)), "", [settings(setup)])
    });
    section("## Hardware, versions and settings", text, [table.render()].into_iter().chain(brokers))
}

fn settings(setup: &Setup) -> Option<String> {
    let mut rows_by_settings = BTreeMap::<_, Vec<_>>::new();
    for (row, settings) in &setup.row_settings {
        rows_by_settings.entry(&settings[..]).or_default().push(format!("`{row}`"));
    }
    let general = [("Every row", &setup.settings[..]), ("The JVM", &setup.jvm_flags)];
    let general = general.into_iter().map(|(place, settings)| (place.to_owned(), settings));
    let special = rows_by_settings.into_iter().map(|(settings, rows)| (rows.join(", "), settings));
    let mut table = Table::new(["Where", "Settings"]);
    for (place, settings) in general.chain(special).filter(|(_, settings)| !settings.is_empty()) {
        let settings: Vec<_> = settings.iter().map(|setting| escape(setting)).collect();
        table.push([place, settings.join("<br>")]);
    }
    table.render()
}
