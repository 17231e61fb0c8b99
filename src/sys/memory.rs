//! How much memory the page cache can have, given other programs and this process's control groups.

use std::fs;
use std::path::Path;

/// Bytes that the page cache can hold: free memory and reclaimable cache, within any cgroup limit.
///
/// `None` where the system does not say.
pub fn available_memory() -> Option<u64> {
    available_under(Path::new("/"))
}

/// The number after `name` in a file of `name value` lines.
fn figure(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

fn available_under(root: &Path) -> Option<u64> {
    let machine = figure(&fs::read_to_string(root.join("proc/meminfo")).ok()?, "MemAvailable:")? * 1024;
    // Free pages that wait in each processor's own list are left out of that. After a large file has left the
    // cache, they are hundreds of megabytes a core.
    let zones = fs::read_to_string(root.join("proc/zoneinfo")).unwrap_or_default();
    let listed: u64 = zones.lines().filter_map(|line| figure(line, "count:")).sum();
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut available = machine + listed * rustix::param::page_size() as u64;
    for line in groups.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let (mount, version) = match controllers {
            "" => ("sys/fs/cgroup", &V2),
            _ if controllers.split(',').any(|name| name == "memory") => ("sys/fs/cgroup/memory", &V1),
            _ => continue,
        };
        // Any ancestor may set the limit. In a container only the last of them, the mount itself, may be visible.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            available = available.min(version.room(&root.join(mount).join(group)).unwrap_or(u64::MAX));
        }
    }
    Some(available)
}

/// The file and figure names of one version of control groups.
struct Version {
    limits: &'static [&'static str],
    usage: &'static str,
    cache: [&'static str; 2],
}

const V1: Version = Version {
    limits: &["memory.limit_in_bytes"],
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};
const V2: Version = Version {
    limits: &["memory.max", "memory.high"],
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};

impl Version {
    /// The group's limit less what it holds apart from cached files.
    fn room(&self, group: &Path) -> Option<u64> {
        let number = |name: &str| fs::read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
        let limit = self.limits.iter().filter_map(|name| number(name)).min()?;
        let stat = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
        let cache = self.cache.iter().filter_map(|name| figure(&stat, name)).sum();
        Some(limit.saturating_sub(number(self.usage).unwrap_or(0).saturating_sub(cache)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in
            [("proc/meminfo", "MemTotal: 64000 kB\nMemAvailable:   9000 kB\n")].iter().chain(files)
        {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn without_a_limit_it_is_what_others_leave_of_the_machine() {
        let files = [("proc/self/cgroup", "0::/job\n"), ("sys/fs/cgroup/job/memory.max", "max\n")];
        assert_eq!(available(&files), Some(9000 * 1024));
    }

    #[test]
    fn free_pages_in_the_processors_lists_count_as_room() {
        let zones = "Node 0, zone Normal\n  pages free 7\n  pagesets\n    cpu: 0\n      count: 30\n      high: 900\n    cpu: 1\n      count: 12\n";
        assert_eq!(
            available(&[("proc/zoneinfo", zones)]),
            Some(9000 * 1024 + 42 * rustix::param::page_size() as u64)
        );
    }

    #[test]
    fn a_v2_ancestor_limits_it_and_cached_files_count_as_room() {
        let files = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "6000\n"),
            ("sys/fs/cgroup/job/memory.high", "5000\n"),
            ("sys/fs/cgroup/job/memory.current", "4000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 900\nshmem 100\ninactive_file 2000\nactive_file 1000\n"),
        ];
        assert_eq!(available(&files), Some(4000));
    }

    #[test]
    fn a_v1_container_sees_its_group_at_the_mount() {
        let files = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "7000\n"),
            (
                "sys/fs/cgroup/memory/memory.stat",
                "active_file 1\ntotal_active_file 500\ntotal_inactive_file 4500\n",
            ),
        ];
        assert_eq!(available(&files), Some(6000));
    }
}
