//! The memory that this process's control group allows it.

use std::fs::read_to_string;
use std::path::Path;

/// `None` if there is no limit, or no such thing on this system.
pub fn memory_limit() -> Option<u64> {
    limit_under(Path::new("/sys/fs/cgroup"), &read_to_string("/proc/self/cgroup").ok()?)
}

/// The lowest limit of the process's cgroup and its ancestors. A container may see only the root cgroup.
fn limit_under(root: &Path, membership: &str) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (top, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let own = Path::new(group.trim_start_matches('/')).ancestors();
        own.filter_map(|it| read_to_string(top.join(it).join(file)).ok()?.trim().parse().ok()).min()
    });
    // The first version of cgroups writes "no limit" as a huge number.
    limits.min().filter(|&bytes| bytes < 1 << 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_holds() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pods/memory.max", "2000\n"),
            ("pods/one/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/old/memory.limit_in_bytes", "1000\n"),
        ] {
            std::fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(file), text).unwrap();
        }
        let limits = ["0::/pods/one\n", "0::/other\n", "3:cpu:/old\n4:memory:/old/hidden\n", "4:memory:/\n"];
        assert_eq!(limits.map(|it| limit_under(root.path(), it)), [Some(2000), None, Some(1000), None]);
    }
}
