//! Feeds each parser damaged input, and allows it no panic and no outsized allocation.
//!
//! These tests draw the damage from a fixed seed. `tests/fuzz/run` lets libFuzzer choose it by coverage.

mod rig;
mod seeded;
mod targets;

use rig::Target;

macro_rules! tests {
    ($($target:ident: $cases:literal,)*) => {
        $(
            #[test]
            fn $target() {
                seeded::run(stringify!($target), $cases);
            }
        )*

        #[test]
        fn every_target_has_a_test() {
            assert_eq!(targets::ALL.map(|(name, _)| name), [$(stringify!($target)),*]);
        }
    };
}

tests! {
    batches: 5_000,
    bucket: 100,
    commands: 3_000,
    console: 300,
    coordinators: 3_000,
    handlers: 500,
    logs: 500,
    metadata: 3_000,
    mirrors: 100,
    requests: 50_000,
    security: 1_000,
    settings: 300,
}

fn judge(parse: fn(&[u8]) -> bool) -> Result<bool, String> {
    let mut target = Target { seeds: Vec::new(), memory: 100_000, words: &[], parse: Box::new(parse) };
    target.judge(b"").map_err(|finding| finding.text)
}

#[test]
fn a_panic_is_a_finding_even_in_a_task() {
    let in_a_task =
        |_: &[u8]| rig::runtime().block_on(async { tokio::spawn(async { panic!("lost") }).await.is_ok() });
    assert!(judge(in_a_task).unwrap_err().contains("lost"));
    assert!(judge(|_| panic!("plain")).unwrap_err().contains("plain"));
    assert_eq!(judge(|_| true), Ok(true));
}

#[test]
fn memory_that_is_freed_again_is_a_finding() {
    let finding = judge(|_| std::hint::black_box(vec![1u8; 100_001]).is_empty()).unwrap_err();
    assert!(finding.contains("took 100001"), "{finding}");
}
