//! Readers for the programs and schedules that raddle compiles.
