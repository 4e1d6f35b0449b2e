//! The producer's decisions, as a state machine with no I/O: it takes inputs and the time, gives
//! actions and jobs, and draws its randomness from a seed.
//!
//! [`Core`] reads callers' mail, runs the timers and closes the producer. It leaves everything about
//! batches to the `Sender`, which ties together parts that each keep their own state:
//!
//! | Part | What it keeps |
//! |---|---|
//! | `topics` | The topics in use, a `partition_queue` for each of their partitions, and their timers |
//! | `ready` | For each broker, the partitions that have something to send |
//! | `compression` | The batches that wait to be compressed |
//! | `sequencing` | Producer ids and epochs, from `idempotence` or the `transaction_manager` |

mod compression;
mod idempotence;
mod partition_queue;
mod produce_request;
mod ready;
mod recovery_path;
mod run_loop;
mod sender;
mod sequencing;
mod topics;
mod transaction_manager;
mod verdict;

use kurier_cluster::machine::ProduceReply;

pub use recovery_path::RecoveryPath;
pub use run_loop::Core;

/// A request that has ended.
#[derive(Debug)]
enum Completed {
    Produce(produce_request::SentProduce, ProduceReply),
    Sequencing(sequencing::SequencingReply),
}
