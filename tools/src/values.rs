//! Reads the values of flags, as Kafka's scripts spell them.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat};

pub fn setting(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = pair.ok_or("write it as KEY=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// One partition's brokers, as `1:2:3`.
pub fn replicas(text: &str) -> Result<Vec<i32>, String> {
    let brokers: Result<_, _> = text.split(':').map(|id| id.trim().parse()).collect();
    brokers.map_err(|_| "write each partition's brokers as 1:2, with commas between".to_owned())
}

/// In milliseconds since 1970. A time without a zone is in UTC.
pub fn datetime(text: &str) -> Result<i64, String> {
    let text = text.trim().replacen(' ', "T", 1);
    let time = DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M:%S%.f%#z")
        .map(|time| time.naive_utc())
        .or_else(|_| text.parse::<NaiveDateTime>())
        .or_else(|_| text.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN)));
    time.map(|time| time.and_utc().timestamp_millis()).map_err(|_| {
        "write a time as 2026-01-31T08:00:00.000, with a zone such as +01:00 unless it is in UTC"
            .to_owned()
    })
}

pub fn show_datetime(milliseconds: i64) -> Option<String> {
    let time = DateTime::from_timestamp_millis(milliseconds).filter(|_| milliseconds >= 0)?;
    Some(time.to_rfc3339_opts(SecondsFormat::Millis, true))
}

/// ISO 8601's `PnDTnHnMnS`, in milliseconds.
pub fn duration(text: &str) -> Result<i64, String> {
    let read = || {
        let text = text.trim().to_uppercase();
        let text = text.strip_prefix('P').filter(|it| it.ends_with(['D', 'H', 'M', 'S']))?;
        let (days, time) = text.split_once('T').unwrap_or((text, ""));
        let time_units = [('H', 3600.0), ('M', 60.0), ('S', 1.0)];
        Some(seconds(days, &[('D', 86_400.0)])? + seconds(time, &time_units)?)
    };
    let milliseconds = read().map(|seconds| (seconds * 1000.0).round() as i64);
    milliseconds.ok_or("write a duration as PnDTnHnMnS, such as PT15M or P1DT12H".to_owned())
}

fn seconds(mut text: &str, units: &[(char, f64)]) -> Option<f64> {
    let mut total = 0.0;
    for &(unit, length) in units {
        if let Some((count, rest)) = text.split_once(unit) {
            total +=
                length * count.parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0)?;
            text = rest;
        }
    }
    text.is_empty().then_some(total)
}

/// ACLs name a user with a prefix, and with that one here nothing would ever apply.
pub fn user(text: &str) -> Result<String, &'static str> {
    if text.starts_with("User:") {
        Err("write the name without User:")
    } else {
        Ok(text.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_in_utc_unless_it_names_a_zone() {
        for text in [
            "2026-01-31T00:00:00.000",
            "2026-01-31T00:00:00Z",
            "2026-01-31T01:00:00.000+01:00",
            "2026-01-30T23:00:00-01",
            "2026-01-31 00:00:00",
            "2026-01-31",
        ] {
            assert_eq!(datetime(text), Ok(1_769_817_600_000), "{text}");
        }
        assert!(datetime("01/02/2026").is_err());
    }

    #[test]
    fn a_duration_has_days_and_smaller_units_in_order() {
        assert_eq!(["P1DT2H3M4.5S", "pt15m"].map(duration), [Ok(93_784_500), Ok(900_000)]);
        for text in ["P1M", "PT", "P", "15M", "PT1S1M", "PT-1S", "PTNANS"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
