//! `send` and `resume`: telling a worker that has been launched what to do.

use std::io;

use pi_loop_core::{Delivery, Message, Receipt};
use serde_json::json;

use super::watch;
use crate::args::{Resume, Send};
use crate::config::Config;
use crate::exit::Result;
use crate::output::{GOOD, styled};
use crate::render::{self, Page};
use crate::text::one_line;

pub fn send(config: &Config, args: Send) -> Result<u8> {
    let delivery = if args.after {
        Delivery::After
    } else if args.now {
        Delivery::Now
    } else {
        Delivery::Steer
    };
    let session = watch::open(config, args.session, &args.then)?;
    let message = read_message(&args.text)?;
    for check in &args.checks {
        session.add_check(check)?;
    }
    let sent = session.send(message.as_str(), delivery)?;
    let mut page = Page::new(match &sent.receipt {
        Receipt::Delivered => "delivered".into(),
        Receipt::Typed => "typed; delivery is unconfirmed".into(),
        Receipt::Queued(behind) => format!("queued behind {}", one_line(&behind.to_string(), 300)),
    });
    page.lines("superseded", sent.superseded.iter().map(render::earlier));
    page.section("summary.md", sent.summary.as_deref());
    let (receipt, behind) = match &sent.receipt {
        Receipt::Delivered => ("delivered", None),
        Receipt::Typed => ("typed", None),
        Receipt::Queued(behind) => ("queued", Some(behind.to_string())),
    };
    let json = json!({ "receipt": receipt, "behind": behind, "superseded": sent.superseded, "summary": sent.summary });
    watch::print_and_maybe_wait(config, session, page, json, &args.then)
}

pub fn resume(config: &Config, args: Resume) -> Result<u8> {
    let mut session = watch::open(config, args.session, &args.then)?;
    // The key file is the one that is named now, else the launch's, else the default one if it has been made since.
    if let Some(path) = config
        .named_key_file
        .clone()
        .or(session.status()?.key_file)
        .or(config.key_file())
    {
        session = session.key_file(path);
    }
    for path in args.lifts.allow_write {
        session = session.allow_write(path);
    }
    for path in args.lifts.allow_read {
        session = session.allow_read(path);
    }
    session = session.budget(args.terms.budget());
    if let Some(model) = args.terms.model {
        session = session.model(model);
    }
    if let Some(model) = args.terms.escalate {
        session = session.escalate(model);
    }
    if let Some(duration) = args.terms.retry {
        session = session.retry(duration);
    }
    let message = args.text.as_deref().map(read_message).transpose()?;
    session.resume(message.as_ref().map(Message::as_str), args.force)?;
    let page = Page::new(format!("{} {}", session.name(), styled(GOOD, "resumed")));
    watch::print_and_maybe_wait(
        config,
        session,
        page,
        json!({ "resumed": true }),
        &args.then,
    )
}

fn read_message(argument: &str) -> pi_loop_core::Result<Message> {
    if argument == "-" {
        Message::from_reader(io::stdin())
    } else {
        Message::new(argument)
    }
}
