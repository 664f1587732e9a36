//! What a session can do. It is recorded at launch, and is all that the fold knows of the kind of worker.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub(crate) type Capabilities = BTreeSet<Capability>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Capability {
    // These come from the agent.
    /// The worker tells when its turns and tool calls begin and end, and confirms each message. Without this it
    /// counts as working as long as it lives, and may edit at any time.
    Turns,
    /// It takes a message between two model requests of a running turn.
    Steer,
    /// Its running turn can be aborted.
    Interrupt,
    /// It can be started again in its own conversation.
    Resume,
    /// It gives a sign of life whenever it makes progress, so silence means a stall.
    Heartbeat,

    // These come from the launch.
    /// A keeper of ours runs the worker, so the session has settings and takes messages.
    Keeper,
    /// There are checks to run.
    Checks,
    /// The worker's tree can be put on record.
    Snapshots,
    /// The session was launched in format 1, whose snapshots must be imported.
    Format1Snapshots,
}
