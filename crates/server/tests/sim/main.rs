//! The production code on simulated hardware. A seed decides everything, so a failure can be replayed.
//!
//! docs/testing.md is the guide.

mod check;
mod clients;
mod random;
mod stories;
mod world;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
