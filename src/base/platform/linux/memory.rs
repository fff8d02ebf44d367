//! How much more memory the process can touch before Linux ends it.

use std::path::Path;

/// The number that follows `name` at the start of a line of the file.
fn field(file: &Path, name: &str) -> Option<usize> {
    let report = std::fs::read_to_string(file).ok()?;
    let line = report.lines().find_map(|line| line.strip_prefix(name))?;
    line.split_whitespace().next()?.parse().ok()
}

/// The least of what the machine, and each control group around the process, could still supply.
pub(crate) fn available_bytes() -> Option<usize> {
    available_under(Path::new("/"))
}

/// `root` is where `proc` and `sys` are.
fn available_under(root: &Path) -> Option<usize> {
    let machine = |name| field(&root.join("proc/meminfo"), name).map(|n| n.saturating_mul(1024));
    let swap = machine("SwapFree:").unwrap_or(0);
    let groups = std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let rooms = groups.lines().filter_map(|line| room_in_groups(root, line, swap));
    rooms.chain(machine("MemAvailable:").map(|room| room.saturating_add(swap))).min()
}

/// The least room in the group that a line of `/proc/self/cgroup` names, and in those above it.
fn room_in_groups(root: &Path, line: &str, swap: usize) -> Option<usize> {
    let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
    let room = |group: &Path| {
        let folder = root.join("sys/fs/cgroup").join(controllers).join(group);
        let read = |file: &str, name: &str| field(&folder.join(format!("memory.{file}")), name);
        // Caches count as used, but give way.
        let cached = |names: &[&str]| names.iter().filter_map(|name| read("stat", name)).sum();
        let left = |limit, usage, cached: usize| {
            Some(read(limit, "")?.saturating_sub(read(usage, "")?.saturating_sub(cached)))
        };
        match controllers {
            "" => {
                let cached = cached(&["inactive_file ", "active_file ", "slab_reclaimable "]);
                let swap = left("swap.max", "swap.current", 0).unwrap_or(swap).min(swap);
                Some(left("max", "current", cached)?.saturating_add(swap))
            }
            "memory" => {
                let cached = cached(&["total_inactive_file ", "total_active_file "]);
                let room = left("limit_in_bytes", "usage_in_bytes", cached)?.saturating_add(swap);
                let with_swap = left("memsw.limit_in_bytes", "memsw.usage_in_bytes", cached);
                Some(with_swap.unwrap_or(room).min(room))
            }
            _ => None,
        }
    };
    Path::new(group).ancestors().filter_map(room).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        available_under(root.path())
    }

    const MACHINE: (&str, &str) = ("proc/meminfo", "MemAvailable:  100 kB\nSwapFree:  1 kB\n");

    #[test]
    fn without_a_limit_it_is_the_machines_memory_and_swap() {
        assert_eq!(available(&[]), None);
        let unlimited = [
            MACHINE,
            ("proc/self/cgroup", "0::/\n"),
            ("sys/fs/cgroup/memory.max", "max\n"),
            ("sys/fs/cgroup/memory.current", "5\n"),
        ];
        assert_eq!(available(&unlimited), Some(101 << 10));
    }

    #[test]
    fn the_tightest_group_counts_and_its_cache_does_not() {
        let unified = [
            MACHINE,
            ("proc/self/cgroup", "0::/outer/inner\n"),
            ("sys/fs/cgroup/outer/inner/memory.max", "9000\n"),
            ("sys/fs/cgroup/outer/inner/memory.current", "1000\n"),
            ("sys/fs/cgroup/outer/memory.max", "5000\n"),
            ("sys/fs/cgroup/outer/memory.current", "3000\n"),
            ("sys/fs/cgroup/outer/memory.stat", "anon 1\ninactive_file 400\nactive_file 100\n"),
        ];
        assert_eq!(available(&unified), Some(2500 + 1024));
        let little_swap = [
            ("sys/fs/cgroup/outer/memory.swap.max", "30\n"),
            ("sys/fs/cgroup/outer/memory.swap.current", "10\n"),
        ];
        assert_eq!(available(&[&unified[..], &little_swap].concat()), Some(2520));
        // Inside a container the group's own folder is the top one.
        let older = [
            MACHINE,
            ("proc/self/cgroup", "5:cpu:/other\n4:memory:/container\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n"),
        ];
        assert_eq!(available(&older), Some(1200 + 1024));
        let no_swap = [
            ("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/memory.memsw.usage_in_bytes", "3000\n"),
        ];
        assert_eq!(available(&[&older[..], &no_swap].concat()), Some(1200));
    }
}
