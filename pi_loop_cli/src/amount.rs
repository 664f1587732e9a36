//! Reading amounts of money and of tokens.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

fn parse_number(text: &str) -> Option<f64> {
    text.trim()
        .replace('_', "")
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

pub fn parse_cost(text: &str) -> Result<f64, String> {
    parse_number(text.trim_start_matches('$'))
        .ok_or_else(|| "expected US dollars, such as 2 or 0.50".into())
}

pub fn parse_tokens(text: &str) -> Result<u64, String> {
    let units = [(['k', 'K'], 1e3), (['m', 'M'], 1e6)];
    let (number, unit) = units
        .into_iter()
        .find_map(|(letters, unit)| Some((text.strip_suffix(letters)?, unit)))
        .unwrap_or((text, 1.0));
    let tokens = parse_number(number).map(|number| (number * unit).ceil() as u64);
    tokens.ok_or_else(|| "expected a number of tokens, such as 80000, 500k or 2M".into())
}

/// A config file may have a number or a text.
pub fn deserialize<'de, D: Deserializer<'de>, T>(
    value: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    let written = Value::deserialize(value)?;
    parse(
        &written
            .as_str()
            .map_or_else(|| written.to_string(), String::from),
    )
    .map(Some)
    .map_err(de::Error::custom)
}

pub fn deserialize_cost<'de, D: Deserializer<'de>>(value: D) -> Result<Option<f64>, D::Error> {
    deserialize(value, parse_cost)
}

pub fn deserialize_tokens<'de, D: Deserializer<'de>>(value: D) -> Result<Option<u64>, D::Error> {
    deserialize(value, parse_tokens)
}
