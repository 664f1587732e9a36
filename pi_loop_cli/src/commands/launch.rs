//! `pi-launch`.

use std::io;

use camino::Utf8Path;
use pi_loop_core::{Brief, SandboxMode, SessionBuilder};
use serde_json::json;

use super::watch;
use crate::args::Launch;
use crate::config::{self, Config, RepoConfig};
use crate::exit::{Failure, Result};
use crate::output::{GOOD, styled};
use crate::remedy;
use crate::render::Page;

pub fn launch(config: &Config, args: Launch) -> Result<u8> {
    let session = builder(config, &args)?.launch(config.tmux())?;
    let status = session.status()?;
    let notes: Vec<String> = session
        .launch_notes()
        .iter()
        .map(remedy::explain_note)
        .collect();
    let sandbox = match &status.sandbox_problem {
        _ if status.sandbox => "on".to_owned(),
        Some(problem) => format!("off, because {problem}; `pi-loop doctor` has the remedy"),
        None => "off, as asked".to_owned(),
    };
    let mut page = Page::new(format!("{} {}", session.name(), styled(GOOD, "started")));
    page.lines("repo", &status.repo);
    page.lines("worktree", &status.worktree);
    page.lines("model", &status.model);
    page.lines("sandbox", [&sandbox]);
    page.lines("check", &status.checks);
    page.lines("note", &notes);
    let json = json!({
        "state_dir": session.dir().path(),
        "repo": status.repo,
        "worktree": status.worktree,
        "model": status.model,
        "sandbox": status.sandbox,
        "sandbox_problem": status.sandbox_problem.as_ref().map(ToString::to_string),
        "checks": status.checks,
        "notes": notes,
    });
    watch::print_and_maybe_wait(config, session, page, json, &args.then)
}

/// Lays the flags over the repo's config, and that over the user's.
fn builder(config: &Config, args: &Launch) -> Result<SessionBuilder> {
    let repo = RepoConfig::load(&args.repo)?;
    let mut guardrails = config.guard.clone();
    guardrails.block.extend(repo.guard.block.iter().cloned());
    let mut builder = config
        .builder(args.session.clone(), read_brief(&args.brief)?)
        .repo(&args.repo)
        .args(&args.pi_args)
        .pass_env(args.pass_env.iter().chain(&config.pass_env))
        .fix(args.fix.unwrap_or(0))
        .trust(args.trust)
        .callback(args.callback)
        .agents(&config.agents)
        .spare(&config.spare)
        .guardrails(guardrails)
        .limits(repo.limits())
        .expect_watcher(args.then.wait)
        .force(args.force);
    builder = match &args.worker {
        Some(worker) => builder.worker(config::split_command(worker)?),
        None => {
            let agent = args.agent.unwrap_or_default();
            builder.agent(agent, config.command_of(agent)?)
        }
    };
    builder = with_terms(builder, config, args);
    builder = builder.sandbox(if args.sandbox {
        SandboxMode::On
    } else if args.no_sandbox {
        SandboxMode::Off
    } else {
        config.sandbox_mode()?
    });
    for path in config.sandbox.write.iter().chain(&args.lifts.allow_write) {
        builder = builder.allow_write(path);
    }
    for path in config.sandbox.read.iter().chain(&args.lifts.allow_read) {
        builder = builder.allow_read(path);
    }
    for check in first_given(&args.checks, repo.checks.as_deref(), &config.checks) {
        builder = builder.check(check);
    }
    for pattern in args.protect.iter().chain(&repo.protect) {
        builder = builder.protect(pattern);
    }
    // The user's own patterns are for every launch, and must not fail one outside git.
    let folder = args.repo.canonicalize_utf8().unwrap_or_default();
    if crate::config::top_of_repository(&folder).is_some() {
        for pattern in &config.protect {
            builder = builder.protect(pattern);
        }
    }
    for link in first_given(&args.links, repo.links.as_deref(), &config.links) {
        builder = builder.link(link);
    }
    if let Some(limit) = repo.check_timeout.or(config.check_timeout) {
        builder = builder.check_timeout(limit);
    }
    if let Some(path) = config.key_file() {
        builder = builder.key_file(path);
    }
    if let Some(command) = &config.on_wake {
        // No watcher may be there to bring the user's limit for a stall.
        builder = builder
            .on_wake(command)
            .limits(repo.limits().or(config.limits()));
    }
    if args.worktree {
        builder = builder.worktree(config.worktrees()?);
    }
    Ok(builder)
}

fn with_terms(mut builder: SessionBuilder, config: &Config, args: &Launch) -> SessionBuilder {
    // The user's own limits are for every launch, and must not fail that of a plain worker.
    let (budget, retry) = if args.worker.is_some() {
        Default::default()
    } else {
        (config.budget(), config.retry)
    };
    builder = builder
        .budget(args.terms.budget().or(budget))
        .retry(args.terms.retry.or(retry).unwrap_or_default());
    if let Some(calls) = config.max_repeats {
        builder = builder.max_repeats(calls);
    }
    if let Some(model) = &args.terms.model {
        builder = builder.model(model);
    }
    if let Some(model) = &args.terms.escalate {
        builder = builder.escalate(model);
    }
    builder
}

fn read_brief(path: &Utf8Path) -> Result<Brief> {
    if path == "-" {
        return Ok(Brief::from_reader(io::stdin())?);
    }
    if path.as_str().contains(' ') && !path.exists() {
        let problem = format!(
            "there is no file `{path}`; to give the brief as text, pipe it in and write `-`"
        );
        return Err(Failure::Other(problem));
    }
    Ok(Brief::from_file(path)?)
}

/// A list from the flags replaces the repo's, which replaces the user's.
fn first_given<'a, T>(flags: &'a [T], repo: Option<&'a [T]>, user: &'a [T]) -> &'a [T] {
    if flags.is_empty() {
        repo.unwrap_or(user)
    } else {
        flags
    }
}
