//! libFuzzer around the target that `FUZZ_TARGET` names. `tests/fuzz/run` builds it, and runs it in that target's folder.

#![no_main]
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "these tests stand outside the product"
)]

mod rig;
mod targets;

use std::cell::RefCell;
use std::fs;
use std::mem::ManuallyDrop;
use std::path::Path;

use rig::Target;

thread_local! {
    /// Never dropped, because a node cannot stop once its thread is ending.
    static TARGET: RefCell<ManuallyDrop<Target>> =
        ManuallyDrop::new(targets::named(&std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target"))).into();
}

/// libFuzzer reads these files once this has returned.
fn prepare(target: &Target) {
    for (number, seed) in target.seeds.iter().enumerate() {
        fs::write(format!("seeds/{number}"), seed).unwrap();
    }
    let escaped = |word: &str| String::from_iter(word.bytes().map(|byte| format!("\\x{byte:02x}")));
    let words = target.words.iter().map(|word| format!("\"{}\"\n", escaped(word)));
    fs::write("words", String::from_iter(words) + "\"\\xff\\xff\\xff\\xff\\x07\"\n").unwrap();
    // libFuzzer's own hook would end the run at the first finding.
    std::panic::set_hook(Box::new(|_| {}));
}

libfuzzer_sys::fuzz_target!(init: TARGET.with_borrow(|target| prepare(target)), |input: &[u8]| -> libfuzzer_sys::Corpus {
    let Err(finding) = TARGET.with_borrow_mut(|target| target.judge(input)) else {
        return libfuzzer_sys::Corpus::Keep;
    };
    let path = Path::new("findings").join(finding.place.replace('/', "-"));
    if !path.exists() {
        eprintln!("FINDING {}: {}", path.display(), finding.text);
        fs::write(path, input).unwrap();
    }
    libfuzzer_sys::Corpus::Reject
});
