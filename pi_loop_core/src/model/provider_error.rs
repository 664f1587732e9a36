//! Telling from a provider's error whether trying again may help. Every agent words it differently, but all give
//! the HTTP status if there was one.

const REFUSED_LOGIN: [u16; 2] = [401, 403];
const LASTING: [u16; 7] = [400, 401, 402, 403, 404, 413, 422];
const PASSING_WORDS: &[&str] = &[
    "connect",
    "socket",
    "network",
    "timed out",
    "timeout",
    "terminated",
    "fetch failed",
    "stream",
    "overloaded",
    "rate limit",
    "high demand",
    "unavailable",
];

fn status_in(error: &str) -> Option<u16> {
    let mut numbers = error
        .split(|c: char| !c.is_alphanumeric())
        .filter_map(|word| word.parse().ok());
    numbers.find(|number| LASTING.contains(number) || matches!(number, 408 | 429 | 500..=529))
}

pub(crate) fn may_pass(error: &str) -> bool {
    match status_in(error) {
        Some(status) => !LASTING.contains(&status),
        None => PASSING_WORDS
            .iter()
            .any(|word| error.to_lowercase().contains(word)),
    }
}

pub(crate) fn refuses_login(error: &str) -> bool {
    status_in(error).is_some_and(|status| REFUSED_LOGIN.contains(&status))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_an_outage_is_worth_another_try() {
        for error in [
            "503 busy",
            "API Error: 429 {}",
            "Connection error.",
            "error sending request for url (https://a.example:443/v1): stream disconnected",
        ] {
            assert!(super::may_pass(error), "{error}");
        }
        for error in [
            "unexpected status 401 Unauthorized: no connection to this key",
            "400: at most 500 tools",
            "the context is too long",
        ] {
            assert!(!super::may_pass(error), "{error}");
        }
    }
}
