//! The reasons to wake a supervisor.

use serde::{Deserialize, Serialize};

use super::record::RecordId;
use crate::model::outcome::{Outcome, Stall};

/// One reason to wake. It does so once nothing that belongs in its report is awaited any more.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Notice {
    /// The record that caused it.
    pub id: RecordId,
    pub round: u32,
    pub kind: NoticeKind,
    /// The record that has its words.
    pub words: Option<RecordId>,
    /// A snapshot that shows the tree as of the notice.
    pub snapshot: Need,
    /// The result of the checks.
    pub verdict: Need,
}

impl Notice {
    pub fn is_ready(&self) -> bool {
        self.snapshot == Need::Met && self.verdict == Need::Met
    }
}

/// Whether a notice waits for something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Need {
    Awaited,
    /// It has come, is never coming, or was not needed.
    Met,
}

impl Need {
    pub fn awaited_if(is_coming: bool) -> Need {
        if is_coming { Need::Awaited } else { Need::Met }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NoticeKind {
    Ping(PingTiming),
    Idle,
    /// The checks' result. It is a notice of its own, because its ping may have been reported without it.
    Verdict(VerdictFor),
    Error,
    Stalled(Stall),
    Blocked,
    Exited,
}

/// Whether a ping can be the answer to the latest instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PingTiming {
    BeforeDelivery,
    AfterDelivery,
}

/// What the result of the checks belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum VerdictFor {
    Ping,
    TurnEnd,
}

impl NoticeKind {
    pub fn is_ping(self) -> bool {
        matches!(self, NoticeKind::Ping(_))
    }

    /// Whether its report shows the round's changes and the checks' result, and so must wait for them.
    pub fn shows_results(self) -> bool {
        match self {
            NoticeKind::Ping(_) | NoticeKind::Idle | NoticeKind::Error | NoticeKind::Exited => true,
            NoticeKind::Verdict(_) | NoticeKind::Stalled(_) | NoticeKind::Blocked => false,
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            NoticeKind::Ping(_) | NoticeKind::Verdict(VerdictFor::Ping) => Outcome::Ping,
            NoticeKind::Idle | NoticeKind::Verdict(VerdictFor::TurnEnd) => Outcome::Idle,
            NoticeKind::Error => Outcome::Error,
            NoticeKind::Stalled(stall) => Outcome::Stalled(stall),
            NoticeKind::Blocked => Outcome::Blocked,
            NoticeKind::Exited => Outcome::Exited,
        }
    }
}
