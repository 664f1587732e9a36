//! A scripted model on loopback. It speaks OpenAI's chat completions, for pi, Anthropic's messages, for
//! Claude Code, and OpenAI's responses, for Codex. It records what it was sent.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::wire;

#[derive(Clone)]
pub enum Reply {
    Say(String),
    Call(&'static str, Value),
    /// Several calls in one reply, for pi.
    Calls(Vec<Reply>),
    Fail(u16, &'static str),
    /// Closes the connection without a word.
    Drop,
    /// Streams this many words, with this pause before each.
    Trickle(u32, Duration),
    /// Ends at the output limit, after these words.
    CutOff(&'static str),
    /// Sends this many comments, with this pause before each, and then a word.
    KeepAlive(u32, Duration),
    /// Sends nothing until the gate opens.
    After(Gate, Box<Reply>),
}

pub fn say(text: &str) -> Reply {
    Reply::Say(text.into())
}

pub fn bash(command: &str) -> Reply {
    Reply::Call("bash", json!({ "command": command }))
}

pub fn hang() -> Reply {
    Gate::default().then(say("never"))
}

#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn then(&self, reply: Reply) -> Reply {
        Reply::After(self.clone(), reply.into())
    }

    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    fn wait(&self) {
        drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |open| !*open));
    }
}

#[derive(Clone)]
pub struct Request {
    #[allow(dead_code, reason = "the benchmark reads it")]
    pub at: Instant,
    pub authorization: String,
    pub body: Value,
}

impl Request {
    /// The text of each message with this role.
    pub fn texts(&self, role: &str) -> Vec<String> {
        let messages = self.body["messages"]
            .as_array()
            .or(self.body["input"].as_array())
            .into_iter()
            .flatten();
        let text = |content: &Value| match content {
            Value::Array(parts) => parts
                .iter()
                .filter_map(|part| part["text"].as_str())
                .collect(),
            other => other.as_str().unwrap_or_default().to_owned(),
        };
        messages
            .filter(|message| message["role"] == role)
            .map(|message| text(&message["content"]))
            .collect()
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.body.to_string().contains(text)
    }

    /// False for a request on the side, such as a compaction's.
    pub fn is_turn(&self) -> bool {
        self.body["tools"]
            .as_array()
            .is_some_and(|tools| !tools.is_empty())
    }
}

type Rule = Box<dyn Fn(&Request) -> Option<Reply> + Send>;

#[derive(Default)]
struct Shared {
    script: VecDeque<Reply>,
    rule: Option<Rule>,
    requests: Vec<Request>,
}

/// Answers each turn from its rule, else from its script, else with `ok`.
pub struct Model {
    pub port: u16,
    shared: Arc<Mutex<Shared>>,
    closed: Arc<AtomicBool>,
}

impl Model {
    pub fn start() -> Model {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let model = Model {
            port,
            shared: Arc::default(),
            closed: Arc::default(),
        };
        let (shared, closed) = (model.shared.clone(), model.closed.clone());
        thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !closed.load(Ordering::SeqCst))
            {
                let shared = shared.clone();
                thread::spawn(move || serve(stream, &shared));
            }
        });
        model
    }

    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.shared.lock().unwrap().script.extend(replies);
    }

    pub fn rule(&self, rule: impl Fn(&Request) -> Option<Reply> + Send + 'static) {
        self.shared.lock().unwrap().rule = Some(Box::new(rule));
    }

    /// The requests so far, but for those on the side.
    pub fn turns(&self) -> Vec<Request> {
        self.shared
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|request| request.is_turn())
            .cloned()
            .collect()
    }

    pub fn count(&self) -> usize {
        self.shared.lock().unwrap().requests.len()
    }

    /// Waits for the request with this number, counted from 1.
    pub fn request(&self, number: usize) -> Request {
        super::until(&format!("request {number}"), || {
            self.shared
                .lock()
                .unwrap()
                .requests
                .get(number - 1)
                .cloned()
        })
    }

    /// Waits for the first request that mentions `text`.
    pub fn request_with(&self, text: &str) -> Request {
        super::until(&format!("a request with {text:?}"), || self.find(text))
    }

    pub fn find(&self, text: &str) -> Option<Request> {
        self.shared
            .lock()
            .unwrap()
            .requests
            .iter()
            .find(|request| request.is_turn() && request.mentions(text))
            .cloned()
    }

    pub fn last(&self) -> Request {
        self.request(self.count().max(1))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn serve(mut stream: TcpStream, shared: &Mutex<Shared>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream.try_clone()?);
    let head: Vec<String> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let header = |name: &str| {
        let found = head
            .iter()
            .filter_map(|line| line.split_once(": "))
            .find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map_or("", |(_, value)| value).to_owned()
    };
    if !head.first().is_some_and(|line| line.starts_with("POST")) {
        return stream.write_all(
            b"HTTP/1.1 404 Not Found\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
        );
    }
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let request = Request {
        at: Instant::now(),
        authorization: header("authorization") + &header("x-api-key"),
        body: serde_json::from_slice(&body)?,
    };
    let wants_stream = request.body["stream"] == true;
    let (mut reply, id) = {
        let mut shared = shared.lock().unwrap();
        let ruled = shared.rule.as_ref().and_then(|rule| rule(&request));
        let reply = ruled.or_else(|| request.is_turn().then(|| shared.script.pop_front())?);
        shared.requests.push(request);
        (
            reply.unwrap_or(say("ok")),
            format!("call_{}", shared.requests.len()),
        )
    };
    while let Reply::After(gate, then) = reply {
        gate.wait();
        reply = *then;
    }
    if let Reply::Drop = reply {
        return Ok(());
    }
    if let Reply::Fail(status, message) = reply {
        let body = json!({ "error": { "message": message } });
        return write!(
            stream,
            "HTTP/1.1 {status} Failed\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n{body}"
        );
    }
    if !wants_stream {
        return wire::whole_message(stream);
    }
    stream.write_all(
        b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n\r\n",
    )?;
    if head[0].contains("/messages") {
        wire::anthropic(stream, reply, &id)
    } else if head[0].contains("/responses") {
        wire::responses(stream, reply, &id)
    } else {
        wire::chat_completions(stream, reply, &id)
    }
}
