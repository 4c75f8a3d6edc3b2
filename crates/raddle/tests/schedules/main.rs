//! Programs and schedules from text to results, compared with the interpreter.
//! `docs/contributing/` says how to add a case and how to run the fuzzer for longer.

mod accuracy;
mod files;
mod fuzz;
mod machine_code;
mod road;
mod rules;
