//! Toolchains, cache, loading and threads for raddle.
