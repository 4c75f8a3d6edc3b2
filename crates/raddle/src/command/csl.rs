//! `run`, `build` and `show` for a Cerebras wafer.
