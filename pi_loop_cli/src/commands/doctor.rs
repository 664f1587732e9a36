//! `doctor`: tries each thing that a launch needs, and says how to mend what fails.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use pi_loop_core::{Brief, MIN_PI_VERSION, Multiplexer, Session, is_at_least, one_line};

use crate::config::{self, Config, RepoConfig};
use crate::exit::{self, Result};
use crate::output::{self, BAD, GOOD, styled};

/// What was found, or what is wrong and how to mend it.
type Finding = std::result::Result<String, String>;

pub fn doctor() -> Result<u8> {
    let loaded = Config::load().and_then(|_| RepoConfig::load(".".as_ref()));
    let config_finding = loaded
        .map(|_| "no error".to_owned())
        .map_err(|error| error.to_string());
    let config = Config::load().unwrap_or_else(|_| Config::without_file());
    let (tmux, root) = (tmux(&config), root(&config));
    let key = key(&config, tmux.is_ok() && root.is_ok());
    let findings = [
        ("config", config_finding),
        ("tmux", tmux),
        ("git", git()),
        ("pi", pi(&config)),
        ("key", key),
        ("root", root),
    ];
    for (subject, finding) in &findings {
        let (mark, text) = match finding {
            Ok(found) => (styled(GOOD, "ok  "), found),
            Err(problem) => (styled(BAD, "FAIL"), problem),
        };
        output::line(&format!("{mark} {subject:6} {}", one_line(text, 1000)))?;
    }
    Ok(if findings.iter().all(|(_, finding)| finding.is_ok()) {
        0
    } else {
        exit::FAILED
    })
}

/// The first word of the reply that starts with a digit.
fn version(command: &[String]) -> Finding {
    let (program, arguments) = command.split_first().ok_or("the command is empty")?;
    let output = Command::new(program)
        .args(arguments)
        .stdin(Stdio::null())
        .output();
    let output = output.map_err(|error| format!("cannot run `{program}`: {error}"))?;
    let reply = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let found = reply
        .split_whitespace()
        .map(|word| word.trim_start_matches("next-"))
        .find(|word| word.starts_with(char::is_numeric));
    let found = found.filter(|_| output.status.success());
    found
        .map(String::from)
        .ok_or_else(|| format!("`{program}` fails: {}", one_line(&reply, 200)))
}

fn at_least(command: &[String], least: &str, remedy: &str) -> Finding {
    match version(command) {
        Ok(found) if is_at_least(&found, least) => Ok(found),
        Ok(found) => Err(format!("{found} is older than {least}; {remedy}")),
        Err(problem) => Err(format!("{problem}; {remedy}")),
    }
}

fn tmux(config: &Config) -> Finding {
    let found = at_least(
        &["tmux".into(), "-V".into()],
        "3.3",
        "install tmux 3.3 or later",
    )?;
    config
        .tmux()
        .check()
        .map(|()| found)
        .map_err(|error| error.to_string())
}

fn git() -> Finding {
    at_least(
        &["git".into(), "--version".into()],
        "2.38",
        "install git 2.38 or later",
    )
}

fn pi(config: &Config) -> Finding {
    let command = [
        config.pi().map_err(|error| error.to_string())?,
        vec!["--version".into()],
    ]
    .concat();
    at_least(
        &command,
        MIN_PI_VERSION,
        "with Node 22.19 or later, run `npm install -g @earendil-works/pi-coding-agent`",
    )
}

fn key(config: &Config, can_launch: bool) -> Finding {
    let Some(path) = config.key_file() else {
        let agent_dir = env::var("PI_CODING_AGENT_DIR")
            .ok()
            .map(Into::into)
            .or(config::home().map(|home| home.join(".pi/agent")));
        let login = agent_dir
            .map(|folder| folder.join("auth.json"))
            .filter(|file| file.metadata().is_ok_and(|f| f.len() > 3));
        let mut names = env::vars_os().map(|(name, _)| name.display().to_string());
        let variable =
            names.find(|name| name.ends_with("_API_KEY") && !name.starts_with("ANTHROPIC_"));
        let found = variable.or(login.map(|file| format!("pi's own login, in {file}")));
        let remedy = "write DEEPSEEK_API_KEY=… into ~/.myserver/deepseek.env, or name another file in PI_KEY_ENV";
        return found
            .map(|found| format!("no key file; using {found}"))
            .ok_or(format!("none found; {remedy}"));
    };
    let file = path
        .metadata()
        .map_err(|error| format!("cannot read `{path}`: {error}; create it, or name another"))?;
    if can_launch {
        // A key file is sourced inside a pane only, so trying it takes a session.
        let name = format!("pi-loop-doctor-{}", std::process::id());
        let trial = || -> pi_loop_core::Result<()> {
            let builder = Session::builder(name.parse()?, Brief::new("Exit.")?)
                .repo("/")
                .root(config.root());
            let launched = builder
                .worker(["true"])
                .key_file(&path)
                .launch(config.tmux());
            let dir = pi_loop_core::StateDir::new(config.root(), name.parse()?);
            let _ = Session::open(dir, config.tmux()).and_then(|session| session.purge(true));
            launched.map(drop)
        };
        trial().map_err(|error| error.to_string().replace(&name, "a trial session"))?;
    }
    let is_open = file.permissions().mode() & 0o077 != 0;
    Ok(if is_open {
        format!("{path}, which others may read: run `chmod 600` on it")
    } else {
        path.into_string()
    })
}

fn root(config: &Config) -> Finding {
    let root = camino::absolute_utf8(config.root()).map_err(|error| error.to_string())?;
    let nearest = root
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(&root);
    match rustix::fs::access(nearest.as_std_path(), rustix::fs::Access::WRITE_OK) {
        Ok(()) if nearest.is_dir() => Ok(root.into_string()),
        _ => Err(format!(
            "cannot make folders in `{nearest}`; name another in PI_LOOP_ROOT"
        )),
    }
}
