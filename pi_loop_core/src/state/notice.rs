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
    /// The end of the tool calls that were running when the worker pinged.
    pub calls: Need,
    /// The result of the checks.
    pub verdict: Need,
    /// A snapshot that is begun after the record `snapshot_after`, and so after those two.
    pub snapshot: Need,
    pub snapshot_after: RecordId,
}

impl Notice {
    pub fn is_ready(&self) -> bool {
        !self.is_held() && self.snapshot == Need::Met
    }

    /// Whether it waits for something that may still change the tree.
    pub fn is_held(&self) -> bool {
        self.calls == Need::Awaited || self.verdict == Need::Awaited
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
    OverBudget,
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

    /// Whether it marks the end of some work, so that its report must wait for the results of that.
    pub fn ends_work(self) -> bool {
        match self {
            NoticeKind::Ping(_)
            | NoticeKind::Idle
            | NoticeKind::Verdict(_)
            | NoticeKind::Error
            | NoticeKind::OverBudget
            | NoticeKind::Exited => true,
            NoticeKind::Stalled(_) | NoticeKind::Blocked => false,
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            NoticeKind::Ping(_) | NoticeKind::Verdict(VerdictFor::Ping) => Outcome::Ping,
            NoticeKind::Idle | NoticeKind::Verdict(VerdictFor::TurnEnd) => Outcome::Idle,
            NoticeKind::Error => Outcome::Error,
            NoticeKind::Stalled(stall) => Outcome::Stalled(stall),
            NoticeKind::Blocked => Outcome::Blocked,
            NoticeKind::OverBudget => Outcome::OverBudget,
            NoticeKind::Exited => Outcome::Exited,
        }
    }
}
