//! Text output, written for a reader that pays for each token.

mod fit;
mod page;
mod report;
mod status;
mod table;

use pi_loop_core::{Advice, Limit, SessionName, Usage};

pub use self::fit::{ROOM, ROOM_ON_FAILURE, fit};
pub use self::page::Page;
pub use self::report::{changes, checks, earlier, reports};
pub use self::status::{log, progress, status_in_a_line, status_in_detail};
pub use self::table::{USUAL_WIDTH, table};
use crate::config::Config;
use crate::output::quoted;
use crate::remedy;

/// Parts such as `41k tokens` and `$0.03`, leaving out what is unknown.
fn usage(usage: Usage) -> impl Iterator<Item = String> {
    let tokens = usage.tokens.map(|tokens| match tokens {
        ..1000 => format!("{tokens} tokens"),
        1000..999_500 => format!("{}k tokens", (tokens + 500) / 1000),
        _ => format!("{:.1}M tokens", tokens as f64 / 1e6),
    });
    let cost = usage.cost.map(|cost| {
        if cost < 0.005 {
            "<$0.01".into()
        } else {
            format!("${cost:.2}")
        }
    });
    tokens.into_iter().chain(cost)
}

/// `round` is unknown for a session that a script has started.
pub fn next_command(
    advice: Advice,
    name: &SessionName,
    round: Option<u32>,
    config: &Config,
) -> String {
    let is_woken = config.is_caller_woken();
    let wait = if is_woken { "" } else { " --wait" };
    match (advice, round) {
        (Advice::Review, Some(round)) => format!("pi-loop diff {name} --round {round}"),
        (Advice::Review, None) => "git diff".into(),
        (Advice::Send, _) => format!("pi-loop send {name} TEXT{wait}"),
        (Advice::Interrupt, _) => format!("pi-loop send {name} --now TEXT{wait}"),
        (Advice::Attach, _) => attach_command(name, config),
        (Advice::Resume | Advice::RaiseBudget, _) => format!("pi-loop resume {name}{wait}"),
        (Advice::Log, _) => format!("pi-loop log {name}"),
        (Advice::Purge, _) => format!("pi-loop stop {name} --purge --force"),
        _ if is_woken => "end your turn; the report will wake you".into(),
        _ => format!("pi-watch {name}"),
    }
}

/// `command` with the flag that raises `limit`, if that is the advice.
fn with_budget_flag(command: String, advice: Advice, limit: Option<Limit>) -> String {
    match (advice, limit) {
        (Advice::RaiseBudget, Some(limit)) => format!("{command} {}", remedy::flag_of(limit)),
        _ => command,
    }
}

fn attach_command(session: &SessionName, config: &Config) -> String {
    let socket = config
        .tmux_socket
        .as_ref()
        .map(|socket| format!(" -S {}", quoted(socket.as_str())));
    format!("tmux{} attach -t {session}", socket.unwrap_or_default())
}
