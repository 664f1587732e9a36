//! The stored name of a worker's terminal.

use serde::{Deserialize, Serialize};

/// One terminal of a [`Multiplexer`](crate::Multiplexer). It is stored, and used by other processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    /// The process that leads the terminal.
    pub pid: u32,
    /// All that the multiplexer needs to reach this terminal, and never a later one of the same name.
    pub handle: String,
}

impl Terminal {
    /// The width of a terminal that nobody looks at. It is wide enough that a TUI does not wrap.
    pub const COLUMNS: u16 = 220;
    /// The height of a terminal that nobody looks at.
    pub const ROWS: u16 = 50;
}
