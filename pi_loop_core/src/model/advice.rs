//! What a supervisor should do next.

use serde::{Deserialize, Serialize};

/// The next step. A report and a status give the same one until something happens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Advice {
    /// Wait for the next report.
    #[default]
    Watch,
    /// Look at the round's changes.
    Review,
    /// Send the worker an instruction.
    Send,
    /// Interrupt the worker with an instruction.
    Interrupt,
    /// Have a person answer the dialog in the worker's terminal.
    Attach,
    /// Start the worker again in its conversation.
    Resume,
    /// Resume the worker with a larger budget.
    RaiseBudget,
    /// Read what has happened.
    Log,
    /// Delete the session, which is damaged.
    Purge,
}
