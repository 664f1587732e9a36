//! What every agent must do as a worker. Each test here runs against the real pi, Claude Code and Codex, in a network
//! namespace with nothing but the scripted model.

mod safety;
mod terms;
mod turns;

use std::{env, fs, thread};

use serde_json::{Value, json};

use crate::rig::*;

/// Makes a test of each function for each agent.
macro_rules! for_each_agent {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            #[test]
            fn pi() {
                crate::contract::with_agent("pi", super::$test);
            }
            #[test]
            fn claude() {
                crate::contract::with_agent("claude", super::$test);
            }
            #[test]
            fn codex() {
                crate::contract::with_agent("codex", super::$test);
            }
        })*
    };
}
use for_each_agent;

/// Runs the calling test again where nothing can be reached but loopback.
pub fn on_loopback_alone(test: impl FnOnce()) {
    if env::var_os(claude::ON_LOOPBACK).is_some() {
        return test();
    }
    let this_test = thread::current();
    let arguments = [
        "--include-ignored",
        "--nocapture",
        "--exact",
        this_test.name().unwrap(),
    ];
    let output = claude::again_on_loopback(&arguments).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && printed.contains("1 passed"),
        "{printed}"
    );
    print!("{printed}");
}

pub struct Worker {
    pub rig: Rig,
    pub agent: &'static str,
    /// The variable with its key, and that key.
    pub key: (&'static str, &'static str),
    /// The usual model and a stronger one, as requests name them.
    pub models: [&'static str; 2],
}

const KEYS: [(&str, &str); 3] = [
    ("DEEPSEEK_API_KEY", KEY),
    ("ANTHROPIC_API_KEY", "sk-ant-made-up-51c2"),
    ("OPENAI_API_KEY", "sk-openai-made-up-93d7"),
];

/// Use it only [on loopback alone](on_loopback_alone).
pub fn rig_with_every_agent() -> Rig {
    // Codex refuses a home in the temporary folder.
    let mut rig = Rig::within("/var/tmp").with_git();
    let url = format!("http://127.0.0.1:{}", rig.model.port);
    let priced = |id: &str, price: u32| json!({ "id": id, "cost": { "input": price, "output": price, "cacheRead": 0, "cacheWrite": 0 } });
    rig.pi_models(json!([priced("scripted", 1), priced("strong", 10), { "id": "free" }]));
    rig.link("claude", &tool("claude/node_modules/.bin/claude"));
    rig.write("~/.claude/settings.json", r#"{ "model": "haiku" }"#);
    rig.link("codex", &tool("codex/node_modules/.bin/codex"));
    rig.write(
            "~/.codex/config.toml",
            &format!(
                "model = 'gpt-5.5'\nmodel_provider = 'scripted'\n[model_providers.scripted]\nname = 'scripted'\nbase_url = '{url}/v1'\n\
                 env_key = 'OPENAI_API_KEY'\nrequest_max_retries = 0\nstream_max_retries = 2\n"
            ),
        );
    let variables = [
        KEYS[1],
        KEYS[2],
        ("ANTHROPIC_BASE_URL", &url),
        ("CLAUDE_CODE_MAX_RETRIES", "2"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("SHELL", "/bin/bash"),
    ];
    rig.env
        .extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    rig
}

fn with_agent(agent: &'static str, test: fn(Worker)) {
    on_loopback_alone(|| {
        let rig = rig_with_every_agent();
        let (key, models) = match agent {
            "pi" => (KEYS[0], ["scripted", "strong"]),
            "claude" => (KEYS[1], ["claude-haiku-5-5", "claude-opus-5-5"]),
            _ => (KEYS[2], ["gpt-5.5", "strong"]),
        };
        test(Worker {
            rig,
            agent,
            key,
            models,
        });
    });
}

impl std::ops::Deref for Worker {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Worker {
    #[track_caller]
    pub fn launch(&self, flags: &str, replies: impl IntoIterator<Item = Reply>) -> String {
        self.pi(&format!("--agent {} {flags}", self.agent), replies)
    }

    /// A call of the agent's own tool for writing a file.
    pub fn write_call(&self, name: &str, line: &str) -> Reply {
        match self.agent {
            "pi" => Reply::Call(
                "write",
                json!({ "path": name, "content": format!("{line}\n") }),
            ),
            "claude" => Reply::Call(
                "Write",
                json!({ "file_path": self.repo.join(name), "content": format!("{line}\n") }),
            ),
            _ => Reply::Call(
                "apply_patch",
                json!(format!(
                    "*** Begin Patch\n*** Add File: {name}\n+{line}\n*** End Patch\n"
                )),
            ),
        }
    }

    pub fn last_turn(&self) -> model::Request {
        self.model.turns().pop().unwrap()
    }

    pub fn models_asked(&self) -> Vec<Value> {
        self.model
            .turns()
            .iter()
            .map(|request| request.body["model"].clone())
            .collect()
    }

    pub fn await_file(&self, name: &str) {
        until(name, || fs::metadata(self.path(name)).ok());
    }
}
