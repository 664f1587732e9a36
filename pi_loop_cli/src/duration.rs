//! Durations as people write and read them: `90s`, `10m`, `1h30m`, or a bare number of seconds.

use std::time::Duration;

use jiff::SignedDuration;
use serde::Deserializer;

use crate::amount;

pub fn parse(text: &str) -> Result<Duration, String> {
    let parsed = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text
            .trim()
            .parse::<SignedDuration>()
            .ok()
            .and_then(|signed| signed.try_into().ok()),
    };
    parsed.ok_or_else(|| format!("`{text}` is not a duration; write it like 90s, 10m or 1h30m"))
}

/// For a config key, which may be a string or a number.
pub fn deserialize<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    amount::deserialize(value, parse)
}

pub fn show(seconds: u64) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds:02}s"),
        (hours, minutes, _) => format!("{hours}h{minutes:02}m"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, millis) in [
            ("90s", 90_000),
            ("10m", 600_000),
            ("1h30m", 5_400_000),
            ("7", 7000),
            ("0", 0),
            ("0.5", 500),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "-1", "-5m", "soon", "NaN", "1e99", "5 parsecs"] {
            assert!(parse(text).unwrap_err().contains("like 90s"), "{text}");
        }
    }
}
