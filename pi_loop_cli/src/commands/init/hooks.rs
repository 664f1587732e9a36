//! Putting our hooks into a settings file of Claude Code's, and taking them out.

use std::fs;
use std::io::{self, ErrorKind, Write};

use camino::Utf8PathBuf;
use serde_json::{Map, Value};

use super::cannot_write;
use crate::exit::{Failure, Result};

const HOOKS: &str = include_str!("../../../plugin/hooks/hooks.json");
/// Each of our hooks' commands starts with this.
const OUR_COMMAND: &str = "pi-loop hook ";

type Object = Map<String, Value>;

pub struct SettingsFile {
    path: Utf8PathBuf,
    found: Object,
}

impl SettingsFile {
    pub fn read(path: Utf8PathBuf) -> Result<SettingsFile> {
        let unusable = |problem: &dyn std::fmt::Display| {
            Failure::Other(format!(
                "nothing was written, because `{path}` cannot be used: {problem}; mend it, then try again"
            ))
        };
        let text = match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            Err(error) => return Err(unusable(&error)),
        };
        let text = text.trim_start_matches('\u{feff}');
        let found: Object = serde_json::from_str(if text.trim().is_empty() { "{}" } else { text })
            .map_err(|error| unusable(&error))?;
        let has_lists = |hooks: &Value| {
            hooks
                .as_object()
                .is_some_and(|events| events.values().all(Value::is_array))
        };
        if !found.get("hooks").is_none_or(has_lists) {
            return Err(unusable(&"`hooks` must have a list for each event"));
        }
        Ok(SettingsFile { path, found })
    }

    /// Returns what it has done, in words. The hooks of an earlier release are replaced.
    pub fn add_hooks(self) -> Result<String> {
        let ours: Value = serde_json::from_str(HOOKS).map_err(io::Error::from)?;
        let mut events = Vec::new();
        for (event, groups) in ours["hooks"].as_object().into_iter().flatten() {
            let is_there = |group| {
                self.found
                    .get("hooks")
                    .and_then(|hooks| hooks[event].as_array())
                    .is_some_and(|found| found.contains(group))
            };
            if !groups.as_array().into_iter().flatten().all(is_there) {
                events.push(event.as_str());
            }
        }
        if events.is_empty() {
            return Ok(format!("{} is up to date", self.path));
        }
        let mut settings = self.found.clone();
        strip_our_hooks(&mut settings);
        let hooks = settings.entry("hooks").or_insert(Object::new().into());
        for (event, groups) in ours["hooks"].as_object().into_iter().flatten() {
            let lists = [&hooks[event], groups]
                .into_iter()
                .filter_map(Value::as_array);
            hooks[event] = lists.flatten().cloned().collect();
        }
        self.write(&settings).map_err(cannot_write(&self.path))?;
        Ok(format!(
            "{} has new hooks for {}\nThey wake Claude Code with each report, tell it of its workers after /clear, and approve \
             the commands that only read. Restart it to load them; `pi-loop init --remove` takes them out.",
            self.path,
            events.join(", ")
        ))
    }

    pub fn remove_hooks(self) -> Result<String> {
        let mut settings = self.found.clone();
        if !strip_our_hooks(&mut settings) {
            return Ok(format!("{} has none of our hooks", self.path));
        }
        self.write(&settings).map_err(cannot_write(&self.path))?;
        Ok(format!("{} has our hooks no more", self.path))
    }

    /// The file is replaced in one step. If it is a link, as into a folder of dotfiles, that stays.
    fn write(&self, settings: &Object) -> io::Result<()> {
        let path = self
            .path
            .canonicalize_utf8()
            .unwrap_or_else(|_| self.path.clone());
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(draft, "{}", serde_json::to_string_pretty(settings)?)?;
        if let Ok(found) = path.metadata() {
            draft.as_file().set_permissions(found.permissions())?;
        }
        draft.persist(&path)?;
        Ok(())
    }
}

/// Also drops each list or object that only they had filled. Returns whether there were any.
fn strip_our_hooks(settings: &mut Object) -> bool {
    let is_ours = |hook: &mut Value| {
        hook["command"]
            .as_str()
            .is_some_and(|command| command.starts_with(OUR_COMMAND))
    };
    let only_ours_in_group = |group: &mut Value| {
        group
            .get_mut("hooks")
            .is_some_and(|hooks| empties(hooks, is_ours))
    };
    let before = settings.clone();
    if let Some(Value::Object(events)) = settings
        .get_mut("hooks")
        .filter(|events| **events != Value::from(Object::new()))
    {
        events.retain(|_, groups| !empties(groups, only_ours_in_group));
        if events.is_empty() {
            settings.shift_remove("hooks");
        }
    }
    *settings != before
}

/// Removes the chosen items of a list, and says whether that has left it empty.
fn empties(list: &mut Value, is_chosen: impl Fn(&mut Value) -> bool) -> bool {
    let Some(items) = list.as_array_mut().filter(|items| !items.is_empty()) else {
        return false;
    };
    items.retain_mut(|item| !is_chosen(item));
    items.is_empty()
}
