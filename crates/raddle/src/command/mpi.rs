//! `raddle build --mpi`.
