//! Session names: safe as a folder name, as a tmux target and as a shell word.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::error::Error;

const MAX_CHARS: usize = 64;
/// The longest file name on common file systems.
const MAX_BYTES: usize = 255;

/// 1 to 64 letters of any script, digits, `-` and `_`, not starting with `-`.
///
/// ```
/// use pi_loop_core::SessionName;
/// assert!("düzelt-2".parse::<SessionName>().is_ok());
/// assert!("v1.2".parse::<SessionName>().unwrap_err().to_string().ends_with("try `v1-2`"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SessionName(String);

impl SessionName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The name of a session that was given none: `pi-loop`.
impl Default for SessionName {
    fn default() -> Self {
        SessionName("pi-loop".into())
    }
}

impl FromStr for SessionName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let nearest = nearest_valid_name(name);
        if !name.is_empty() && nearest == name {
            return Ok(SessionName(nearest));
        }
        let suggestion = match nearest.trim_end_matches('-') {
            "" => SessionName::default().0,
            rest => rest.to_owned(),
        };
        Err(Error::Name {
            name: name.to_owned(),
            suggestion,
        })
    }
}

/// `name` with `-` in place of each character that is not allowed, and cut to the longest length.
fn nearest_valid_name(name: &str) -> String {
    // Many scripts spell a letter with combining marks, which identifiers allow too.
    let replaced: String = name
        .chars()
        .map(|c| {
            if unicode_ident::is_xid_continue(c) {
                c
            } else {
                '-'
            }
        })
        .collect();
    let mut nearest: String = replaced
        .trim_start_matches('-')
        .chars()
        .take(MAX_CHARS)
        .collect();
    nearest.truncate(nearest.floor_char_boundary(MAX_BYTES));
    nearest
}

impl TryFrom<String> for SessionName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}

impl fmt::Display for SessionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_of_any_script_are_names() {
        for name in [
            "fix",
            "_1",
            "İş-2",
            "修复",
            "हिन्दी",
            "s\u{327}",
            &"x".repeat(64),
        ] {
            assert_eq!(name.parse::<SessionName>().unwrap().as_str(), name);
        }
    }

    #[test]
    fn a_refusal_suggests_a_valid_name() {
        for name in [
            "",
            "-x",
            "a b",
            "a.b",
            "a:b",
            "#S",
            "../x",
            "\n",
            &"x".repeat(65),
            &"𠀀".repeat(64),
        ] {
            let Err(Error::Name { suggestion, .. }) = name.parse::<SessionName>() else {
                panic!("{name:?}")
            };
            suggestion.parse::<SessionName>().unwrap();
        }
    }
}
