//! The command and the library, used as their users do.

mod bad_input;
mod cache;
mod corpus;
mod csl;
mod export;
mod files;
mod functions;
mod integers;
mod library;
mod model;
mod narrow;
mod numerics;
mod operators;
mod ranges;
mod release;
mod replay;
mod reports;
mod signals;
mod state;
mod stencils;
mod structure;
mod targets;
mod tuning;
mod workspace;
