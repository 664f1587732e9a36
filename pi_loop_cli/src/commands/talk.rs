//! The commands that give a worker something to do, and the one that ends it.

use std::io;

use pi_loop_core::{Brief, Delivery, Receipt, Session, Watcher, one_line, read_text};
use serde_json::{Value, json};

use super::watch;
use crate::args::{Launch, Resume, Send, Then};
use crate::config::{self, Config, RepoConfig};
use crate::exit::{Failure, Result};
use crate::output::{self, GOOD, styled};
use crate::render::{self, Page};

pub fn launch(config: &Config, args: Launch) -> Result<u8> {
    let repo = RepoConfig::load(&args.repo)?;
    if args.brief.as_str().contains(' ') && !args.brief.exists() {
        let problem = format!(
            "there is no file `{}`; to give the brief as text, pipe it in and write `-`",
            args.brief
        );
        return Err(Failure::Other(problem));
    }
    let brief = if args.brief == "-" {
        Brief::from_reader(io::stdin())
    } else {
        Brief::from_file(&args.brief)
    }?;
    let mut guardrails = config.guard.clone();
    guardrails.block.extend(repo.guard.block.iter().cloned());
    let mut builder = Session::builder(args.session, brief)
        .repo(args.repo)
        .root(config.root())
        .args(args.pi_args)
        .pass_env(args.pass_env.iter().chain(&config.pass_env))
        .fix(args.fix.unwrap_or(0))
        .trust(args.trust)
        .callback(args.callback)
        .agents(&config.agents)
        .spare(&config.spare)
        .guardrails(guardrails)
        .limits(repo.limits())
        .force(args.force);
    builder = match &args.worker {
        Some(worker) => builder.worker(config::words(worker)?),
        None => builder.pi(config.pi()?),
    };
    builder = first_given(args.checks, repo.checks, &config.checks)
        .into_iter()
        .fold(builder, |b, check| b.check(check));
    builder = first_given(args.links, repo.links, &config.links)
        .into_iter()
        .fold(builder, |b, link| b.link(link));
    if let Some(limit) = repo.check_timeout.or(config.check_timeout) {
        builder = builder.check_timeout(limit);
    }
    if let Some(path) = config.key_file() {
        builder = builder.key_file(path);
    }
    if args.worktree {
        builder = builder.worktree(config.worktrees()?);
    }
    let session = builder.launch(config.tmux())?;

    let (status, notes) = (session.status()?, session.launch_notes());
    let mut page = Page::new(format!("{} {}", session.name(), styled(GOOD, "started")));
    page.lines("repo", status.repo.as_slice());
    page.lines("worktree", status.worktree.as_slice());
    page.lines("check", &status.checks);
    page.lines("note", notes);
    let (state, repo, worktree, checks) = (
        session.dir().path(),
        status.repo,
        status.worktree,
        status.checks,
    );
    let json = json!({ "state_dir": state, "repo": repo, "worktree": worktree, "checks": checks, "notes": notes });
    conclude(config, session, page, json, &args.then)
}

pub fn send(config: &Config, args: Send) -> Result<u8> {
    let delivery = match (args.after, args.now) {
        (true, _) => Delivery::After,
        (_, true) => Delivery::Now,
        _ => Delivery::Steer,
    };
    let session = config.open(args.session)?;
    let sent = session.send(&message(args.text)?, delivery)?;
    let (receipt, behind) = match &sent.receipt {
        Receipt::Delivered => ("delivered", None),
        Receipt::Typed => ("typed", None),
        Receipt::Queued(behind) => ("queued", Some(behind)),
    };
    let mut page = Page::new(match behind {
        Some(behind) => format!("queued behind {}", one_line(behind, 300)),
        None if sent.receipt == Receipt::Typed => "typed; delivery is unconfirmed".into(),
        None => receipt.into(),
    });
    page.lines("superseded", sent.superseded.iter().map(render::earlier));
    page.section("summary.md", sent.summary.as_deref());
    let json = json!({ "receipt": receipt, "behind": behind, "superseded": sent.superseded, "summary": sent.summary });
    conclude(config, session, page, json, &args.then)
}

pub fn resume(config: &Config, args: Resume) -> Result<u8> {
    let mut session = config.open(args.session)?;
    // One that is named now, else the launch's, else the default one if it has been made since.
    if let Some(path) = config
        .key_file
        .clone()
        .or(session.status()?.key_file)
        .or(config.key_file())
    {
        session = session.key_file(path);
    }
    session.resume(args.text.map(message).transpose()?.as_deref(), args.force)?;
    let page = Page::new(format!("{} {}", session.name(), styled(GOOD, "resumed")));
    conclude(
        config,
        session,
        page,
        json!({ "resumed": true }),
        &args.then,
    )
}

pub fn stop(session: &Session, purge: bool, force: bool) -> Result<u8> {
    if purge {
        session.purge(force)
    } else {
        session.stop()
    }?;
    output::line(&format!(
        "{} {}",
        session.name(),
        if purge { "purged" } else { "stopped" }
    ))?;
    Ok(0)
}

/// A list from the flags replaces the repo's, which replaces the user's.
fn first_given<T: Clone>(flags: Vec<T>, repo: Option<Vec<T>>, user: &[T]) -> Vec<T> {
    Some(flags)
        .filter(|flags| !flags.is_empty())
        .or(repo)
        .unwrap_or_else(|| user.to_vec())
}

fn message(text: String) -> Result<String> {
    Ok(if text == "-" {
        read_text(io::stdin(), "the message")?
    } else {
        text
    })
}

/// Says what was done, and goes on to watch if asked to.
fn conclude(
    config: &Config,
    session: Session,
    mut page: Page,
    mut json: Value,
    then: &Then,
) -> Result<u8> {
    let mut printed = 0;
    if then.waiting.json {
        json["session"] = session.name().as_str().into();
        output::json(&json)?;
    } else {
        page.lines(
            "next",
            (!then.wait).then(|| format!("pi-watch {}", session.name())),
        );
        // Leaves most of the room to the report, whose exit code is not known yet.
        let text = render::fit(
            &[page],
            if then.wait {
                render::SHORT / 3
            } else {
                render::LONG
            },
            session.dir(),
        );
        printed = text.chars().count();
        output::line(&text)?;
    }
    if then.wait {
        watch::wait(config, Watcher::new([session]), &then.waiting, printed)
    } else {
        Ok(0)
    }
}
