//! Claude Code's stream-json protocol.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};

use super::{new_id, transcript};
use crate::agent::Start;
use crate::agent::headless::{Dialect, Gate, Link, Question};
use crate::model::error::Result;
use crate::model::report::Usage;
use crate::state::record::{Record, RecordId, Writes};

/// What goes before the name of a model.
pub(super) const PROVIDER: &str = "anthropic/";
/// For how many seconds Claude Code waits on a silent provider.
const PATIENCE: u64 = 600;
const READING_TOOLS: &[&str] = &[
    "Read",
    "Grep",
    "Glob",
    "WebFetch",
    "WebSearch",
    "ToolSearch",
];
const ONE_FILE_TOOLS: &[&str] = &["Edit", "Write", "NotebookEdit"];
const TOKEN_KINDS: [&str; 4] = [
    "inputTokens",
    "outputTokens",
    "cacheReadInputTokens",
    "cacheCreationInputTokens",
];

/// What we have asked Claude Code and await the answer to.
enum Asked {
    Greeting,
    Settings,
    /// What it had used before this start is not counted again.
    FirstUsage,
    /// With the ticket of the gate that waits for it, if one does.
    Usage(Option<String>),
    /// This message follows.
    ModelChange(Value, Option<String>),
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// It starts a turn, or steers the running one.
    Instruction,
    /// It joins the conversation, and starts no turn.
    Note,
    /// A message that an earlier process confirmed and did not save. Like a note it starts no turn.
    PutBack,
}

#[derive(Default)]
pub(super) struct ClaudeDialect {
    conversation: String,
    is_untrusted: bool,
    is_in_our_sandbox: bool,
    limits_usage: bool,
    asked: BTreeMap<String, Asked>,
    usual_model: String,
    stronger_model: Option<String>,
    /// The messages that an earlier process confirmed and did not save. They are put back before anything else.
    unsaved: VecDeque<(RecordId, String)>,
    /// The id under which the last message was sent, and what it is for.
    sent: Option<(String, Purpose)>,
    /// The tool and the input of each call that the model has asked for, until its result is in.
    calls: BTreeMap<String, (String, Value)>,
    words: String,
    is_compacting: bool,
    counted: (u64, f64),
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn success(ticket: &Value, response: Value) -> Value {
    json!({ "type": "control_response", "response": { "subtype": "success", "request_id": ticket, "response": response } })
}

impl ClaudeDialect {
    pub fn new(
        conversation: String,
        start: &Start,
        is_untrusted: bool,
        unsaved: VecDeque<(RecordId, String)>,
    ) -> ClaudeDialect {
        ClaudeDialect {
            conversation,
            unsaved,
            is_untrusted,
            is_in_our_sandbox: start.settings.sandbox.is_some(),
            limits_usage: start.settings.terms.budget.limits_usage(),
            ..ClaudeDialect::default()
        }
    }

    fn ask(&mut self, request: Value, asked: Option<Asked>, link: &Link) {
        let id = new_id();
        link.send(json!({ "type": "control_request", "request_id": id, "request": request }));
        self.asked.extend(asked.map(|asked| (id, asked)));
    }

    fn ask_for_usage(&mut self, asked: Asked, link: &Link) {
        self.ask(
            json!({ "subtype": "get_usage", "skip_behaviors": true }),
            Some(asked),
            link,
        );
    }

    /// Without `client_composed`, a text such as `/quit` would be run as a command.
    fn message(
        &mut self,
        message: RecordId,
        text: &str,
        purpose: Purpose,
        link: &mut Link,
    ) -> Value {
        let id = transcript::id_for(message);
        link.handed = (purpose != Purpose::PutBack).then_some(message);
        self.sent = Some((id.clone(), purpose));
        let should_query = purpose == Purpose::Instruction;
        json!({ "type": "user", "uuid": id, "client_composed": true, "shouldQuery": should_query, "message": { "role": "user", "content": text } })
    }

    /// Puts the next unsaved message back. The worker is ready when there is none.
    fn get_ready(&mut self, link: &mut Link) {
        match self.unsaved.pop_front() {
            Some((message, text)) => {
                let message = self.message(message, &text, Purpose::PutBack, link);
                link.send(message);
            }
            None => link.record(Record::Ready {
                conversation: Some(self.conversation.clone()),
                patience: Some(PATIENCE),
            }),
        }
    }

    fn hear_answer(&mut self, answer: &Value, link: &mut Link) {
        let response = &answer["response"];
        match self.asked.remove(text(&answer["request_id"])) {
            Some(Asked::Greeting) => {
                let account = &response["account"];
                if account["tokenSource"] == "none"
                    && account["apiKeySource"].is_null()
                    && account["apiProvider"] == "firstParty"
                {
                    return link.record(Record::NoKey {
                        model: None,
                        variables: vec!["ANTHROPIC_API_KEY".into()],
                    });
                }
                self.ask(
                    json!({ "subtype": "get_settings" }),
                    Some(Asked::Settings),
                    link,
                );
            }
            Some(Asked::Settings) => {
                self.usual_model = text(&response["applied"]["model"]).to_owned();
                link.record(Record::Model {
                    name: format!("{PROVIDER}{}", self.usual_model),
                });
                self.ask_for_usage(Asked::FirstUsage, link);
            }
            Some(Asked::FirstUsage) => {
                self.count(
                    &response["session"]["total_cost_usd"],
                    &response["session"]["model_usage"],
                );
                if self.is_untrusted {
                    link.record(Record::Untrusted);
                }
                self.get_ready(link);
            }
            Some(Asked::Usage(ticket)) => {
                self.record_usage(
                    &response["session"]["total_cost_usd"],
                    &response["session"]["model_usage"],
                    link,
                );
                if let Some(ticket) = ticket {
                    link.hold(Gate::Request, &ticket);
                }
            }
            Some(Asked::ModelChange(..)) if answer["subtype"] == "error" => link.reject(&format!(
                "cannot change the model: {}",
                text(&answer["error"])
            )),
            Some(Asked::ModelChange(message, model)) => {
                self.stronger_model = model;
                link.send(message);
            }
            None => {}
        }
    }

    /// Claude Code tells its totals. Returns what has been added to them.
    fn count(&mut self, cost: &Value, by_model: &Value) -> Usage {
        let models = by_model
            .as_object()
            .into_iter()
            .flat_map(|models| models.values());
        let tokens: u64 = models
            .flat_map(|model| TOKEN_KINDS.map(|kind| model[kind].as_u64()))
            .flatten()
            .sum();
        let (tokens_before, cost_before) = self.counted;
        self.counted = (
            tokens.max(tokens_before),
            cost.as_f64().unwrap_or(0.0).max(cost_before),
        );
        Usage {
            tokens: Some(self.counted.0 - tokens_before).filter(|more| *more > 0),
            cost: Some(self.counted.1 - cost_before).filter(|more| *more > 0.0),
        }
    }

    fn record_usage(&mut self, cost: &Value, by_model: &Value, link: &mut Link) {
        let usage = self.count(cost, by_model);
        if usage != Usage::default() {
            link.record(Record::Used { usage });
        }
    }

    fn hear_request(&mut self, ticket: &Value, request: &Value, link: &mut Link) {
        let hook = &request["input"];
        match (text(&request["subtype"]), text(&request["callback_id"])) {
            ("hook_callback", "PreToolUse") if link.is_in_turn() => {
                let (call, tool, input) = (
                    text(&hook["tool_use_id"]),
                    text(&hook["tool_name"]),
                    &hook["tool_input"],
                );
                let writes = match path_in(input) {
                    _ if READING_TOOLS.contains(&tool) => Writes::Nothing,
                    Some(path) if ONE_FILE_TOOLS.contains(&tool) && path.starts_with('/') => {
                        Writes::Files(vec![path.into()])
                    }
                    _ => Writes::Anything,
                };
                self.calls
                    .insert(call.to_owned(), (tool.to_owned(), input.clone()));
                link.begin_call(call, describe(tool, input), writes, text(ticket));
            }
            // A subagent's requests are no moment for a message.
            ("hook_callback", "PostToolBatch")
                if link.is_in_turn() && (self.limits_usage || hook["agent_id"].is_null()) =>
            {
                if self.limits_usage {
                    self.ask_for_usage(Asked::Usage(Some(text(ticket).to_owned())), link);
                } else {
                    link.hold(Gate::Request, text(ticket));
                }
            }
            ("can_use_tool", _) => self.decide(ticket, request, link),
            _ => link.send(success(ticket, json!({}))),
        }
    }

    /// A rule of the user's that says to ask is obeyed. For the rest, the sandbox and the guard stand in for a person.
    fn decide(&self, ticket: &Value, request: &Value, link: &mut Link) {
        let tool = text(&request["tool_name"]);
        let yes = success(
            ticket,
            json!({ "behavior": "allow", "updatedInput": request["input"] }),
        );
        let no = success(
            ticket,
            json!({ "behavior": "deny", "message": "That is not allowed. Do not work around it." }),
        );
        if request["decision_reason_type"] == "rule" || !request["matched_ask_rule"].is_null() {
            link.ask(Question {
                title: describe(tool, &request["input"]),
                yes,
                no,
            });
        } else if ONE_FILE_TOOLS.contains(&tool) && !self.is_in_our_sandbox {
            // It asks only for a file that is not the tree's own, and its sandbox holds only commands.
            link.send(no);
        } else {
            link.send(yes);
        }
    }

    fn hear_progress(&mut self, event: &Value, link: &mut Link) {
        match text(&event["type"]) {
            "message_start" => {
                self.words.clear();
                link.begin_turn();
            }
            "content_block_delta" => self.words += text(&event["delta"]["text"]),
            "message_delta" => link.reply(
                std::mem::take(&mut self.words),
                event["delta"]["stop_reason"] == "max_tokens",
            ),
            "message_stop" => self.ask_for_usage(Asked::Usage(None), link),
            _ => {}
        }
    }

    /// A block of the conversation, which may be a call or its result.
    fn hear_block(&mut self, block: &Value, link: &mut Link) {
        if block["type"] == "tool_use" {
            self.calls.insert(
                text(&block["id"]).to_owned(),
                (text(&block["name"]).to_owned(), block["input"].clone()),
            );
        }
        let call = text(&block["tool_use_id"]);
        let Some((tool, input)) = self.calls.remove(call) else {
            return;
        };
        let output = block["content"]
            .as_str()
            .map_or_else(|| block["content"].to_string(), String::from);
        if link.running_calls().iter().any(|running| running == call) {
            link.finish_call(call, &input.to_string(), &output);
        } else {
            link.note_refused_call(describe(&tool, &input), &input.to_string(), &output);
        }
    }

    fn hear_of_message(&mut self, state: &str, purpose: Purpose, link: &mut Link) {
        match (state, purpose) {
            ("completed", Purpose::Note) => link.confirm(),
            ("completed", Purpose::PutBack) => self.get_ready(link),
            // The turn waits at its gate, and takes all that is queued.
            ("queued", Purpose::Instruction) if link.is_in_turn() => link.confirm(),
            ("started", Purpose::Instruction) if link.handed.is_some() => {
                link.begin_turn();
                link.confirm();
            }
            _ => {}
        }
    }
}

fn path_in(input: &Value) -> Option<&str> {
    input["file_path"]
        .as_str()
        .or(input["notebook_path"].as_str())
}

fn describe(tool: &str, input: &Value) -> String {
    let subject = input["command"].as_str().or(path_in(input));
    format!(
        "{}: {}",
        tool.to_lowercase(),
        subject.map_or_else(|| input.to_string(), String::from)
    )
}

impl Dialect for ClaudeDialect {
    fn greet(&mut self, link: &mut Link) {
        let gate = |event: &str| json!([{ "hookCallbackIds": [event], "timeout": 3600 }]);
        let hooks =
            json!({ "PreToolUse": gate("PreToolUse"), "PostToolBatch": gate("PostToolBatch") });
        self.ask(
            json!({ "subtype": "initialize", "hooks": hooks }),
            Some(Asked::Greeting),
            link,
        );
    }

    fn hear(&mut self, line: &Value, link: &mut Link) {
        match (text(&line["type"]), text(&line["subtype"])) {
            ("control_response", _) => self.hear_answer(&line["response"], link),
            ("control_request", _) => {
                self.hear_request(&line["request_id"], &line["request"], link)
            }
            ("stream_event", _) if line["parent_tool_use_id"].is_null() => {
                self.hear_progress(&line["event"], link)
            }
            ("command_lifecycle", _) => {
                if let Some(&(_, purpose)) = self
                    .sent
                    .as_ref()
                    .filter(|(id, _)| line["command_uuid"] == **id)
                {
                    self.hear_of_message(text(&line["state"]), purpose, link);
                }
            }
            ("assistant" | "user", _) => {
                for block in line["message"]["content"].as_array().into_iter().flatten() {
                    self.hear_block(block, link);
                }
            }
            ("system", "api_retry") => link.note_retry(format!(
                "{} {}",
                line["error_status"]
                    .as_u64()
                    .map_or("connection".into(), |status| status.to_string()),
                text(&line["error"])
            )),
            ("system", "status") if self.is_compacting != (line["status"] == "compacting") => {
                self.is_compacting = !self.is_compacting;
                link.record(Record::Compacting {
                    done: !self.is_compacting,
                });
            }
            ("result", _) => {
                self.record_usage(&line["total_cost_usd"], &line["modelUsage"], link);
                self.is_compacting = false;
                let is_aborted = text(&line["terminal_reason"]).starts_with("aborted");
                // A provider's failure has the subtype `success`.
                let error = (line["is_error"] == true && !is_aborted).then(|| {
                    line["result"]
                        .as_str()
                        .map_or_else(|| line["errors"].to_string(), String::from)
                });
                let status = line["api_error_status"]
                    .as_u64()
                    .map(|status| status.to_string());
                let with_status = |error: String| {
                    status
                        .filter(|status| !error.contains(status))
                        .map_or(error.clone(), |status| format!("{status} {error}"))
                };
                link.end_turn(is_aborted, error.map(with_status));
            }
            _ => {}
        }
    }

    fn start_turn(&mut self, message: RecordId, text: &str, model: Option<&str>, link: &mut Link) {
        let message = self.message(message, text, Purpose::Instruction, link);
        if model == self.stronger_model.as_deref() {
            return link.send(message);
        }
        let request = json!({ "subtype": "set_model", "model": model.unwrap_or(&self.usual_model).trim_start_matches(PROVIDER) });
        self.ask(
            request,
            Some(Asked::ModelChange(message, model.map(String::from))),
            link,
        );
    }

    /// At any other moment, Claude Code might keep the message for a turn of its own.
    fn can_steer(&self, _message: RecordId, link: &Link) -> bool {
        link.is_between_requests()
    }

    fn steer(&mut self, message: RecordId, text: &str, link: &mut Link) {
        let message = self.message(message, text, Purpose::Instruction, link);
        link.send(message);
    }

    fn note(&mut self, message: RecordId, text: &str, link: &mut Link) {
        let message = self.message(message, text, Purpose::Note, link);
        link.send(message);
    }

    fn interrupt(&mut self, link: &mut Link) {
        self.ask(json!({ "subtype": "interrupt" }), None, link);
    }

    fn open_gate(&mut self, ticket: &str, link: &mut Link) -> Result<()> {
        link.send(success(&ticket.into(), json!({})));
        Ok(())
    }
}
