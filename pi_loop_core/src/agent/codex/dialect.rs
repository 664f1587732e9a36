//! The JSON-RPC of Codex's app server. The id of each of our requests is its method.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use camino::Utf8PathBuf;
use serde_json::{Value, json};

use super::hook;
use crate::agent::Start;
use crate::agent::headless::{Dialect, Gate, Link, Question};
use crate::model::error::Result;
use crate::model::report::Usage;
use crate::model::variables::Variables;
use crate::state::record::{Record, RecordId, Writes};
use crate::sys::files;

/// The length of a UUID.
const ID_LENGTH: usize = 36;
/// Codex takes OpenAI's key only through a login, which it would save. A provider of this name takes it from a variable.
const PROVIDER_WITH_KEY: &str = "openai-api";
const KEY_VARIABLES: [&str; 2] = ["OPENAI_API_KEY", "CODEX_API_KEY"];

#[derive(Default)]
pub(super) struct CodexDialect {
    /// The parameters for starting or resuming the thread.
    opening: Value,
    variables: Variables,
    hook_command: String,
    passes: Utf8PathBuf,
    is_untrusted: bool,
    needs_login: bool,
    thread: Value,
    turn: Value,
    provider: String,
    usual_model: String,
    /// The commands that have started and not ended. Codex may go on to the next request meanwhile.
    commands: BTreeSet<String>,
    /// Whether the last request has led to any words or call that Codex told of.
    has_seen_step: bool,
    /// The messages that the running turn has been given and has not taken in yet.
    steered: BTreeSet<RecordId>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn call(link: &Link, method: &str, params: Value) {
    link.send(json!({ "id": method, "method": method, "params": params }));
}

impl CodexDialect {
    pub fn new(
        start: &Start,
        conversation: Option<&str>,
        rules: String,
        variables: Variables,
        is_untrusted: bool,
    ) -> Result<CodexDialect> {
        let passes = hook::passes(start.journal.files());
        files::remove(&passes)?;
        files::make_folder(&passes)?;
        let mut opening = json!({ "cwd": start.settings.workdir_as_seen(), "developerInstructions": rules, "model": start.model(), "config": {} });
        if let Some(file) = conversation.map(|file| file.trim_end_matches(".jsonl")) {
            opening["threadId"] = file.get(file.len().saturating_sub(ID_LENGTH)..).into();
            opening["excludeTurns"] = true.into();
        }
        Ok(CodexDialect {
            opening,
            variables,
            hook_command: start.hook_command.clone(),
            passes,
            is_untrusted,

            ..CodexDialect::default()
        })
    }

    /// Each step of the start asks for the next.
    fn hear_result(&mut self, method: &str, result: &Value, link: &mut Link) {
        match method {
            "initialize" => {
                link.send(json!({ "method": "initialized" }));
                call(link, "account/read", json!({}));
            }
            "account/read" => {
                self.needs_login =
                    result["requiresOpenaiAuth"] == true && result["account"].is_null();
                call(link, "config/read", json!({}));
            }
            "config/read" => match self.settle_key(&result["config"]) {
                Ok(()) => call(link, "hooks/list", json!({ "cwds": [self.opening["cwd"]] })),
                Err(variable) => link.record(Record::NoKey {
                    model: None,
                    variables: vec![variable],
                }),
            },
            "hooks/list" => {
                // Codex runs a hook only if it is told to trust that very text.
                let mut hooks = result["data"][0]["hooks"].as_array().into_iter().flatten();
                let Some(ours) = hooks.find(|hook| hook["command"] == self.hook_command) else {
                    return link.record(Record::Unusable {
                        reason: "Codex does not take our hook; its config must not turn hooks off"
                            .into(),
                    });
                };
                self.opening["config"]["hooks.state"] =
                    json!({ text(&ours["key"]): { "trusted_hash": ours["currentHash"] } });
                call(
                    link,
                    if self.opening["threadId"].is_null() {
                        "thread/start"
                    } else {
                        "thread/resume"
                    },
                    self.opening.clone(),
                );
            }
            "thread/start" | "thread/resume" => self.become_ready(result, link),
            "thread/inject_items" => link.confirm(),
            _ => {}
        }
    }

    /// Fails with the name of the variable that is missing.
    fn settle_key(&mut self, config: &Value) -> Result<(), String> {
        let is_set = |name: &&str| {
            self.variables
                .get(OsStr::new(name))
                .is_some_and(|value| !value.is_empty())
        };
        self.provider = config["model_provider"]
            .as_str()
            .unwrap_or("openai")
            .to_owned();
        if let Some(variable) = config["model_providers"][&self.provider]["env_key"]
            .as_str()
            .filter(|name| !is_set(name))
        {
            return Err(variable.to_owned());
        }
        self.opening["model"] = self.opening["model"]
            .as_str()
            .map(|model| self.without_provider(model))
            .into();
        if self.needs_login {
            let variable = KEY_VARIABLES
                .into_iter()
                .find(is_set)
                .ok_or(KEY_VARIABLES[0])?;
            let url = config["openai_base_url"]
                .as_str()
                .unwrap_or("https://api.openai.com/v1");
            self.opening["config"][format!("model_providers.{PROVIDER_WITH_KEY}")] =
                json!({ "name": "OpenAI API", "base_url": url, "env_key": variable });
            self.opening["modelProvider"] = PROVIDER_WITH_KEY.into();
        }
        Ok(())
    }

    fn without_provider<'a>(&self, model: &'a str) -> &'a str {
        model
            .strip_prefix(&format!("{}/", self.provider))
            .unwrap_or(model)
    }

    fn become_ready(&mut self, opened: &Value, link: &mut Link) {
        self.thread = opened["thread"]["id"].clone();
        self.usual_model = text(&opened["model"]).to_owned();
        let name = format!("{}/{}", self.provider, self.usual_model);

        link.record(Record::Model { name });
        if self.is_untrusted {
            link.record(Record::Untrusted);
        }
        link.record(Record::Ready {
            conversation: opened["thread"]["path"].as_str().map(String::from),
            patience: None,
        });
    }

    fn hear_failure(&mut self, method: &str, reason: &str, link: &mut Link) {
        match method {
            "turn/start" | "thread/inject_items" => link.reject(reason),
            // The turn is ending, and the message will be offered again.
            "turn/steer" | "turn/interrupt" | "thread/backgroundTerminals/clean" => {}
            _ => link.record(Record::Unusable {
                reason: format!("Codex failed at `{method}`: {reason}"),
            }),
        }
    }

    /// `id` is that of a request of Codex's own, which waits for our answer.
    fn hear_request(&self, id: &Value, method: &str, params: &Value, link: &mut Link) {
        if matches!(
            method,
            "item/commandExecution/requestApproval" | "item/fileChange/requestApproval"
        ) {
            let answer = |decision: &str| json!({ "id": id, "result": { "decision": decision } });
            let title = params["command"]
                .as_str()
                .or(params["reason"].as_str())
                .unwrap_or("change files");
            link.ask(Question {
                title: title.to_owned(),
                yes: answer("accept"),
                no: answer("decline"),
            });
        } else {
            link.send(json!({ "id": id, "error": { "code": -32601, "message": "Nobody is there to answer. Ask with pi-notify --ask." } }));
        }
    }

    fn hear_notification(&mut self, method: &str, params: &Value, link: &mut Link) {
        let item = &params["item"];
        let is_subagents = !params["threadId"].is_null() && params["threadId"] != self.thread;
        self.has_seen_step |= method == "item/completed"
            && !matches!(text(&item["type"]), "userMessage" | "reasoning");
        match (method, text(&item["type"])) {
            ("thread/tokenUsage/updated", _) if link.is_in_turn() => {
                link.record(Record::Used {
                    usage: Usage {
                        tokens: params["tokenUsage"]["last"]["totalTokens"].as_u64(),
                        cost: None,
                    },
                });
                if !is_subagents {
                    self.end_step(link);
                }
            }
            (hook::METHOD, _) => {
                let ticket = params["ticket"].as_u64().unwrap_or_default().to_string();
                self.has_seen_step = true;
                let files: Vec<Utf8PathBuf> =
                    serde_json::from_value(params["files"].clone()).unwrap_or_default();
                let are_known = !files.is_empty() && files.iter().all(|file| file.is_absolute());
                link.begin_call(
                    text(&params["call"]),
                    text(&params["text"]).to_owned(),
                    if are_known {
                        Writes::Files(files)
                    } else {
                        Writes::Anything
                    },
                    &ticket,
                );
            }
            ("item/started", "commandExecution") => {
                self.commands.insert(text(&item["id"]).to_owned());
            }
            ("item/completed", "commandExecution" | "fileChange" | "mcpToolCall") => {
                self.commands.remove(text(&item["id"]));
                let details = json!([
                    item["command"],
                    item["exitCode"],
                    item["changes"],
                    item["arguments"],
                    item["result"]
                ]);
                link.finish_call(
                    text(&item["id"]),
                    &details.to_string(),
                    text(&item["aggregatedOutput"]),
                );
            }
            _ if is_subagents => {}
            ("turn/started", _) => {
                self.turn = params["turn"]["id"].clone();
                link.begin_turn();
            }
            ("item/completed", "userMessage") => match text(&item["clientId"]).parse().ok() {
                message if message == link.handed => link.confirm(),
                message @ Some(id) if self.steered.remove(&id) => {
                    link.record(Record::Delivered { message })
                }
                _ => {}
            },
            ("item/completed", "agentMessage") => link.reply(text(&item["text"]).to_owned(), false),
            ("item/started" | "item/completed", "contextCompaction") => {
                link.record(Record::Compacting {
                    done: method == "item/completed",
                })
            }
            ("error", _) if params["willRetry"] == true => link.note_retry(
                params["error"]["additionalDetails"]
                    .as_str()
                    .unwrap_or(text(&params["error"]["message"]))
                    .to_owned(),
            ),
            ("turn/completed", _) => {
                let turn = &params["turn"];
                link.end_turn(
                    turn["status"] == "interrupted",
                    turn["error"]["message"].as_str().map(String::from),
                );
                // Codex drops a message that it had not taken in yet.
                link.handed = None;
                self.steered.clear();
                self.commands.clear();
            }
            _ => {}
        }
    }

    /// Codex tells a request's usage when its calls have returned, just before the next request.
    fn end_step(&mut self, link: &mut Link) {
        for call in link
            .running_calls()
            .iter()
            .filter(|call| !self.commands.contains(*call))
        {
            link.finish_call(call, "", "");
        }
        // Codex tells nothing of a call that it refuses, nor of one that only waits for a command.
        if !std::mem::take(&mut self.has_seen_step) && self.commands.is_empty() {
            link.note_refused_call("a call that Codex refused".into(), "", "");
        }
        // A reply of calls alone also shows that the provider works again.
        link.reply(String::new(), false);
        link.hold(Gate::Request, "");
    }

    fn send_message(
        &self,
        method: &str,
        message: RecordId,
        text: &str,
        mut params: Value,
        link: &mut Link,
    ) {
        params["threadId"] = self.thread.clone();
        params["clientUserMessageId"] = message.to_string().into();
        params["input"] = json!([{ "type": "text", "text": text }]);
        call(link, method, params);
    }
}

impl Dialect for CodexDialect {
    fn greet(&mut self, link: &mut Link) {
        let client = json!({ "name": "pi-loop", "version": env!("CARGO_PKG_VERSION") });
        call(
            link,
            "initialize",
            json!({ "clientInfo": client, "capabilities": { "experimentalApi": true } }),
        );
    }

    fn hear(&mut self, line: &Value, link: &mut Link) {
        match (line["method"].as_str(), &line["id"]) {
            (Some(method), Value::Null) => self.hear_notification(method, &line["params"], link),
            (Some(method), id) => self.hear_request(id, method, &line["params"], link),
            (None, id) if line["error"].is_null() => {
                self.hear_result(text(id), &line["result"], link)
            }
            (None, id) => self.hear_failure(text(id), text(&line["error"]["message"]), link),
        }
    }

    fn start_turn(&mut self, message: RecordId, text: &str, model: Option<&str>, link: &mut Link) {
        link.handed = Some(message);
        let model = model.map_or(self.usual_model.as_str(), |model| {
            self.without_provider(model)
        });
        self.send_message("turn/start", message, text, json!({ "model": model }), link);
    }

    /// At any other moment, Codex would throw away the request that is under way.
    fn can_steer(&self, message: RecordId, link: &Link) -> bool {
        !self.steered.contains(&message) && !link.running_calls().is_empty()
    }

    fn steer(&mut self, message: RecordId, text: &str, link: &mut Link) {
        self.steered.insert(message);
        self.send_message(
            "turn/steer",
            message,
            text,
            json!({ "expectedTurnId": self.turn }),
            link,
        );
    }

    fn note(&mut self, message: RecordId, text: &str, link: &mut Link) {
        link.handed = Some(message);
        let item = json!({ "type": "message", "role": "user", "content": [{ "type": "input_text", "text": text }] });
        call(
            link,
            "thread/inject_items",
            json!({ "threadId": self.thread, "items": [item] }),
        );
    }

    /// An interrupt alone would leave the commands running.
    fn interrupt(&mut self, link: &mut Link) {
        call(
            link,
            "turn/interrupt",
            json!({ "threadId": self.thread, "turnId": self.turn }),
        );
        call(
            link,
            "thread/backgroundTerminals/clean",
            json!({ "threadId": self.thread }),
        );
    }

    /// Codex does not wait before a request, so that gate has no ticket.
    fn open_gate(&mut self, ticket: &str, _link: &mut Link) -> Result<()> {
        if !ticket.is_empty() {
            files::touch(&self.passes.join(ticket))?;
        }
        Ok(())
    }
}
