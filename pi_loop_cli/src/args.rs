//! The arguments of every command. The doc comments are the `--help`.

use std::ffi::OsString;
use std::time::Duration;

use camino::Utf8PathBuf;
use clap::{Args, Parser, Subcommand, ValueHint};
use pi_loop_core::{AgentKind, Budget, SessionName};

use crate::{amount, config, duration};

const LAUNCH_EXAMPLES: &str = "\
Examples:
  pi-launch fix brief.md ~/src/app
  echo 'Fix the failing test.' | pi-launch fix - --check 'cargo test' --fix 3 --wait
  pi-launch docs brief.md --worktree --link node_modules --model deepseek/deepseek-flash --max-cost 2";

const WATCH_EXAMPLES: &str = "\
Exit codes: 0 ping or idle, 3 error, 4 stalled, 5 blocked, 6 exited, 7 a check failed,
8 over budget, 124 timeout; 1 a failure of pi-loop, 2 a usage error.

Examples:
  pi-watch fix
  pi-watch fix docs --timeout 1h
  pi-watch --any --json";

const EXAMPLES: &str = "\
Examples:
  pi-loop launch fix brief.md --check 'cargo test' --wait
  pi-loop diff fix
  pi-loop send fix 'Also cover the empty list.' --wait
  pi-loop stop fix";

/// Start pi in tmux on a brief
#[derive(Parser)]
#[command(name = "pi-launch", version, after_help = LAUNCH_EXAMPLES)]
pub struct PiLaunch {
    #[command(flatten)]
    pub launch: Launch,
}

/// Sleep until a worker has something to tell, then print it
#[derive(Parser)]
#[command(name = "pi-watch", version, after_help = WATCH_EXAMPLES)]
pub struct PiWatch {
    #[command(flatten)]
    pub watch: Watch,
}

/// Hand work to the pi coding agent in tmux, sleep until it needs you, review the result
#[derive(Parser)]
#[command(name = "pi-loop", version, after_help = EXAMPLES)]
pub struct PiLoop {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start pi in tmux on a brief
    #[command(after_help = LAUNCH_EXAMPLES)]
    Launch(Launch),
    /// Sleep until a worker has something to tell, then print it
    #[command(after_help = WATCH_EXAMPLES)]
    Watch(Watch),
    /// Wake the supervisor: notify [--ask] [SESSION] MESSAGE
    #[command(disable_help_flag = true)]
    Notify {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Send the worker a message, which reaches the model byte for byte
    Send(Send),
    /// Show where each session stands; nothing is marked read
    Status(Status),
    /// Print a report again; nothing is marked read
    Report(Report),
    /// Tell the story of a session so far
    Log(Log),
    /// Print the patch of what changed during a round
    Diff(Diff),
    /// Take a round's changes back, keeping all other edits
    Undo(Undo),
    /// Run the session's checks now; exit 7 if one fails
    Check { session: SessionName },
    /// Merge a worktree's changes into the repo, uncommitted; exit 7 if a check fails there
    Apply(Apply),
    /// Merge the repo into a worktree, with conflict markers for the worker to solve
    Sync { session: SessionName },
    /// Stage the worker's changes for a commit, and none of your own
    Stage {
        session: SessionName,
        /// Only these paths
        #[arg(last = true, value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Restart a dead or idle worker in its own conversation
    Resume(Resume),
    /// End workers and all that they started
    Stop(Stop),
    /// Remove ended sessions that hold nothing unread or unapplied, and find orphaned worktrees
    Gc {
        /// Only say what would be removed
        #[arg(long)]
        dry_run: bool,
    },
    /// Give Claude Code the skill that teaches it the loop, and the hooks that wake it
    Init(Init),
    /// What those hooks run
    #[command(subcommand, hide = true)]
    Hook(Hook),
    /// Check tmux, git, pi, the key, the sandbox, the state root, the store and the config
    Doctor,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Launch {
    /// Names the tmux session and the state directory: letters, digits, `-` and `_`
    pub session: SessionName,
    /// The file with the task, or `-` for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    pub brief: Utf8PathBuf,
    /// The folder to work in
    #[arg(default_value = ".", value_hint = ValueHint::DirPath)]
    pub repo: Utf8PathBuf,
    /// Replace whatever has this name, even a worker that is busy
    #[arg(long)]
    pub force: bool,
    /// Run this shell command each time a turn settles
    #[arg(long = "check", value_name = "CMD")]
    pub checks: Vec<String>,
    /// Count a change to these files as a failed check; written as in .gitignore
    #[arg(long, value_name = "GLOB")]
    pub protect: Vec<String>,
    /// Send a failed check back to the worker up to N times before waking anyone
    #[arg(long, value_name = "N")]
    pub fix: Option<u32>,
    /// Give the worker its own git worktree; `pi-loop apply` merges it
    #[arg(long)]
    pub worktree: bool,
    /// Give the worktree its own view of an ignored path, such as node_modules
    #[arg(long = "link", value_name = "PATH", requires = "worktree")]
    pub links: Vec<Utf8PathBuf>,
    /// Fail if this machine cannot put the worker in a sandbox
    #[arg(long, conflicts_with = "no_sandbox")]
    pub sandbox: bool,
    /// Run the worker and its checks without a sandbox
    #[arg(long)]
    pub no_sandbox: bool,
    #[command(flatten)]
    pub lifts: Lifts,
    /// Let the agent load the repo's own settings, hooks and extensions, for this run
    #[arg(long)]
    pub trust: bool,
    /// Have pings typed into the tmux pane that this command runs in
    #[arg(long)]
    pub callback: bool,
    /// Give the worker a variable that would be withheld as secret
    #[arg(long, value_name = "NAME")]
    pub pass_env: Vec<String>,
    /// The coding agent: pi, claude or codex [default: pi]
    #[arg(long, value_parser = config::parse_agent, conflicts_with = "worker")]
    pub agent: Option<AgentKind>,
    #[command(flatten)]
    pub terms: Terms,
    /// Run another program than an agent, with the brief as its last argument
    #[arg(long, value_name = "CMD")]
    pub worker: Option<String>,
    #[command(flatten)]
    pub then: Then,
    /// More arguments for the agent
    #[arg(last = true)]
    pub pi_args: Vec<String>,
}

#[derive(Args)]
pub struct Terms {
    /// The model, as the agent names it
    #[arg(long)]
    pub model: Option<String>,
    /// Go on once with this model when the fixes are used up or the worker loops
    #[arg(long, value_name = "MODEL")]
    pub escalate: Option<String>,
    /// Interrupt the worker when it has cost this many US dollars since its launch; 0 means never
    #[arg(long, value_name = "USD", value_parser = amount::parse_cost)]
    max_cost: Option<f64>,
    /// The same for tokens, as in 500k or 2M
    #[arg(long, value_name = "N", value_parser = amount::parse_tokens)]
    max_tokens: Option<u64>,
    /// The same for the time that it has worked
    #[arg(long, value_name = "DUR", value_parser = duration::parse)]
    max_time: Option<Duration>,
    /// Keep trying for this long through a 429, a 5xx or a dropped connection
    #[arg(long, value_name = "DUR", value_parser = duration::parse)]
    pub retry: Option<Duration>,
}

impl Terms {
    pub fn budget(&self) -> Budget {
        Budget {
            cost: self.max_cost,
            tokens: self.max_tokens,
            time: self.max_time,
        }
    }
}

#[derive(Args)]
pub struct Lifts {
    /// Let the worker write to a path outside its tree
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<Utf8PathBuf>,
    /// Let the worker see a path that the sandbox hides
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<Utf8PathBuf>,
}

#[derive(Args)]
pub struct Watch {
    /// [default: $PI_LOOP_SESSION, else pi-loop]
    #[arg(value_name = "SESSION")]
    pub sessions: Vec<SessionName>,
    /// Watch all of your own sessions
    #[arg(long, conflicts_with = "sessions")]
    pub any: bool,
    /// With --any, also those of other repos and other agents
    #[arg(long, requires = "any")]
    pub everyone: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Waiting {
    /// Wake after this long in any case; 0 means never [default: 25m]
    #[arg(long, value_name = "DUR", value_parser = duration::parse)]
    pub timeout: Option<Duration>,
    /// Wake when pi is silent for this long [default: 5m30s for the model, 10m for a command]
    #[arg(long, value_name = "DUR", value_parser = duration::parse)]
    pub stall: Option<Duration>,
    /// Do not wake for what is unread now
    #[arg(long)]
    pub next: bool,
    /// Add the round's patch to the report, if it is short
    #[arg(long)]
    pub diff: bool,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}

/// For a command that can go on to watch.
#[derive(Args)]
#[command(group(clap::ArgGroup::new("watching").args(["timeout", "stall", "next", "diff"]).multiple(true).requires("wait")))]
pub struct Then {
    /// Go on to watch
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Send {
    pub session: SessionName,
    /// The message, or `-` for standard input
    #[arg(allow_hyphen_values = true)]
    pub text: String,
    /// Wait for the running turn to end, instead of steering it
    #[arg(long, conflicts_with = "now")]
    pub after: bool,
    /// Interrupt the running turn first
    #[arg(long)]
    pub now: bool,
    /// Add this shell command to the checks
    #[arg(long = "check", value_name = "CMD")]
    pub checks: Vec<String>,
    #[command(flatten)]
    pub then: Then,
}

#[derive(Args)]
pub struct Resume {
    pub session: SessionName,
    /// What to tell it, or `-` for standard input [default: to go on]
    #[arg(allow_hyphen_values = true)]
    pub text: Option<String>,
    /// Restart it even if it is working
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub lifts: Lifts,
    #[command(flatten)]
    pub terms: Terms,
    #[command(flatten)]
    pub then: Then,
}

#[derive(Args)]
pub struct Status {
    /// Show more of this one
    pub session: Option<SessionName>,
    /// List the ended sessions even if there are many
    #[arg(long, conflicts_with = "session")]
    pub all: bool,
    /// Keep the table up to date, until Ctrl-C
    #[arg(long, conflicts_with = "json")]
    pub watch: bool,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Report {
    pub session: SessionName,
    /// All reports on this round [default: only the latest report]
    #[arg(long, value_name = "N")]
    pub round: Option<u32>,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Log {
    pub session: SessionName,
    /// Keep printing until the worker is gone
    #[arg(long, short)]
    pub follow: bool,
    /// End with what the worker's terminal shows, or last showed
    #[arg(long)]
    pub screen: bool,
    /// Print one JSON object a line, with each text whole
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Diff {
    pub session: SessionName,
    /// [default: the latest that changed anything]
    #[arg(long, value_name = "N", conflicts_with = "all")]
    pub round: Option<u32>,
    /// All of the worker's changes that are still in the tree
    #[arg(long)]
    pub all: bool,
    /// Show what the checks and anyone else changed, in place of the worker's changes
    #[arg(long)]
    pub others: bool,
    /// Show a table of files in place of the patch
    #[arg(long)]
    pub stat: bool,
    /// Leave secrets in the patch; otherwise they are masked, and the exit code is 1
    #[arg(long)]
    pub exact: bool,
    /// Only these paths
    #[arg(last = true, value_name = "PATH")]
    pub paths: Vec<String>,
}

#[derive(Args)]
pub struct Undo {
    pub session: SessionName,
    /// [default: the latest that changed anything]
    #[arg(long, value_name = "N")]
    pub round: Option<u32>,
    /// Take an undo back
    #[arg(long)]
    pub redo: bool,
    /// Also take back changes that may be another worker's
    #[arg(long)]
    pub force: bool,
    /// Only these paths
    #[arg(last = true, value_name = "PATH", conflicts_with = "redo")]
    pub paths: Vec<String>,
}

#[derive(Args)]
pub struct Apply {
    pub session: SessionName,
    /// Do not run the checks on the merged tree
    #[arg(long)]
    pub no_check: bool,
    /// Keep your side of each conflict, because you have merged it by hand
    #[arg(long)]
    pub merged: bool,
    /// Only these paths
    #[arg(last = true, value_name = "PATH")]
    pub paths: Vec<String>,
}

#[derive(Args)]
pub struct Stop {
    #[arg(value_name = "SESSION", required_unless_present = "all")]
    pub sessions: Vec<SessionName>,
    /// All of your own sessions
    #[arg(long, conflicts_with = "sessions")]
    pub all: bool,
    /// Also delete its state and its worktree
    #[arg(long)]
    pub purge: bool,
    /// Purge even a worktree whose work was not applied
    #[arg(long, requires = "purge")]
    pub force: bool,
}

#[derive(Args)]
pub struct Init {
    /// For every project, in place of this folder
    #[arg(long)]
    pub user: bool,
    /// Also write the skill for Codex
    #[arg(long)]
    pub codex: bool,
    /// Also write the skill for pi
    #[arg(long)]
    pub pi: bool,
    /// Replace skill files that differ, keeping a copy of each
    #[arg(long)]
    pub force: bool,
    /// Take out the hooks and the skill
    #[arg(long, conflicts_with = "force")]
    pub remove: bool,
}

#[derive(Subcommand)]
pub enum Hook {
    /// Sleep until one of this Claude's workers reports; then print that to standard error and exit 75
    Wait,
    /// List this Claude's workers
    Context,
    /// Approve a command that only reads
    Approve,
}
