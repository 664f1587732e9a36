//! A scripted reply in each provider's words. Every reply uses 900 tokens in and 100 out.

use std::io::{self, Write};
use std::net::TcpStream;
use std::thread;

use serde_json::{Value, json};

use super::Reply;

fn tool_calls(calls: &[Reply], id: &str) -> Value {
    let call = |(index, call): (usize, &Reply)| {
        let Reply::Call(name, arguments) = call else {
            panic!("not a call")
        };
        let function = json!({ "name": name, "arguments": arguments.to_string() });
        json!({ "index": index, "id": format!("{id}-{index}"), "type": "function", "function": function })
    };
    json!({ "tool_calls": calls.iter().enumerate().map(call).collect::<Vec<_>>() })
}

pub fn chat_completions(mut stream: TcpStream, reply: Reply, id: &str) -> io::Result<()> {
    if let Reply::KeepAlive(count, pause) = reply {
        for _ in 0..count {
            thread::sleep(pause);
            stream.write_all(b": keep-alive\n\n")?;
        }
    }
    let mut send = |chunk: Value| stream.write_all(format!("data: {chunk}\n\n").as_bytes());
    let delta = |delta: Value| json!({ "choices": [{ "index": 0, "delta": delta }] });
    match &reply {
        Reply::Say(text) => send(delta(json!({ "content": text })))?,
        Reply::CutOff(text) => send(delta(json!({ "content": text })))?,
        Reply::KeepAlive(..) => send(delta(json!({ "content": "Awake." })))?,
        Reply::Call(..) => send(delta(tool_calls(std::slice::from_ref(&reply), id)))?,
        Reply::Calls(calls) => send(delta(tool_calls(calls, id)))?,
        Reply::Trickle(words, pause) => (0..*words).try_for_each(|_| {
            thread::sleep(*pause);
            send(delta(json!({ "content": "word " })))
        })?,
        Reply::Fail(..) | Reply::Drop | Reply::After(..) => unreachable!(),
    }
    let reason = match reply {
        Reply::Call(..) | Reply::Calls(_) => "tool_calls",
        Reply::CutOff(_) => "length",
        _ => "stop",
    };
    let usage = json!({ "prompt_tokens": 900, "completion_tokens": 100 });
    send(
        json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }], "usage": usage }),
    )?;
    stream.write_all(b"data: [DONE]\n\n")
}

pub fn anthropic(stream: TcpStream, reply: Reply, id: &str) -> io::Result<()> {
    let (block, delta, reason) = match reply {
        Reply::Call(name, input) => (
            json!({ "type": "tool_use", "id": id, "name": if name == "bash" { "Bash" } else { name }, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
            "tool_use",
        ),
        Reply::Say(text) => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": text }),
            "end_turn",
        ),
        Reply::CutOff(text) => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": text }),
            "max_tokens",
        ),
        _ => unreachable!(),
    };
    let usage = json!({ "input_tokens": 900, "output_tokens": 100 });
    let message = json!({ "id": id, "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage });
    send_events(
        stream,
        &[
            json!({ "type": "message_start", "message": message }),
            json!({ "type": "content_block_start", "index": 0, "content_block": block }),
            json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
            json!({ "type": "content_block_stop", "index": 0 }),
            json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
            json!({ "type": "message_stop" }),
        ],
    )
}

/// Claude Code tries a model with a request for one token, which is not streamed.
pub fn whole_message(mut stream: TcpStream) -> io::Result<()> {
    let message = json!({ "id": "trial", "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": { "input_tokens": 0, "output_tokens": 0 } });
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n{message}"
    )
}

pub fn responses(stream: TcpStream, reply: Reply, id: &str) -> io::Result<()> {
    let item = match reply {
        Reply::Call("bash", input) => {
            json!({ "type": "function_call", "call_id": id, "name": "exec_command", "arguments": json!({ "cmd": input["command"] }).to_string() })
        }
        Reply::Call(name, input) => {
            json!({ "type": "custom_tool_call", "call_id": id, "name": name, "input": input })
        }
        Reply::Say(text) => {
            json!({ "type": "message", "role": "assistant", "id": id, "content": [{ "type": "output_text", "text": text }] })
        }
        _ => unreachable!(),
    };
    let usage = json!({ "input_tokens": 900, "output_tokens": 100, "total_tokens": 1000 });
    send_events(
        stream,
        &[
            json!({ "type": "response.created", "response": { "id": id } }),
            json!({ "type": "response.output_item.done", "item": item }),
            json!({ "type": "response.completed", "response": { "id": id, "usage": usage } }),
        ],
    )
}

fn send_events(mut stream: TcpStream, events: &[Value]) -> io::Result<()> {
    events.iter().try_for_each(|event| {
        write!(
            stream,
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap()
        )
    })
}
