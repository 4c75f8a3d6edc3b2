//! The tuner: cuts a program into workloads, searches their schedules, and keeps records.
//!
//! It knows no command line, and what it has to say on the way goes to a [`Console`].

mod apply;
pub mod audit;
pub mod delegate;
mod finals;
mod plan;
pub mod records;
mod reference;
mod report;
pub mod search;
mod session;
pub mod space;
mod task;
mod trial;
mod tuner;
mod watch;
pub mod worker;
pub mod workers;
pub mod workload;

use raddle_driver::{Error, ErrorKind, Result};

pub use apply::{Database, open};
pub use plan::{Aim, Plan};
pub use session::Session;
pub use watch::{Console, Watch};
