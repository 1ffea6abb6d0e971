//! Feeds each parser damaged input, and allows it no panic, no hang and no outsized allocation.
//!
//! `FUZZ_SECONDS=600 cargo test --test fuzz -- --ignored` runs the same loop for that much CPU time.

#![expect(clippy::disallowed_methods, reason = "these tests stand outside the product, in real time")]

mod batches;
mod engine;
mod guards;
#[path = "../cluster/harness/issuer.rs"]
mod issuer;
mod metadata;
mod mirrors;
mod requests;
mod sasl;
mod segments;
mod settings;

macro_rules! families {
    ($($family:ident: $cases:literal,)*) => {
        mod seeded {$(
            #[test]
            fn $family() {
                crate::engine::run(crate::$family::target(), crate::engine::Length::Cases($cases));
            }
        )*}

        mod long {$(
            #[test]
            #[ignore = "runs for FUZZ_SECONDS, or ten minutes"]
            fn $family() {
                crate::engine::run(crate::$family::target(), crate::engine::Length::Timed);
            }
        )*}
    };
}

families! {
    batches: 10_000,
    metadata: 20_000,
    mirrors: 10_000,
    requests: 100_000,
    sasl: 10_000,
    segments: 1_000,
    settings: 400,
}
