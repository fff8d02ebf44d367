//! The process may have pinned the parent of our threads to one core.

/// The cores that `thread` may run on. Thread 0 is the caller.
fn cores_of(thread: libc::pid_t) -> Option<libc::cpu_set_t> {
    // SAFETY: a set is plain bits, and the call writes no more than its size.
    unsafe {
        let mut cores = std::mem::zeroed();
        let size = size_of::<libc::cpu_set_t>();
        (libc::sched_getaffinity(thread, size, &raw mut cores) == 0).then_some(cores)
    }
}

fn run_on(cores: &libc::cpu_set_t) {
    // SAFETY: the call only reads the set. If it fails, the thread stays where it was.
    unsafe { libc::sched_setaffinity(0, size_of_val(cores), cores) };
}

/// Runs `start` with this thread allowed on every core that some thread of the process is, so that
/// the threads which it starts are too. A limit on the whole process, as `taskset` sets, still holds.
pub(crate) fn unpinned<T>(start: impl FnOnce() -> T) -> T {
    let (Some(own), Ok(threads)) = (cores_of(0), std::fs::read_dir("/proc/self/task")) else {
        return start();
    };
    let ids = threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let mut all = own;
    for cores in ids.filter_map(cores_of) {
        for core in 0..libc::CPU_SETSIZE as usize {
            // SAFETY: `core` is within the size of a set.
            unsafe {
                if libc::CPU_ISSET(core, &cores) {
                    libc::CPU_SET(core, &mut all);
                }
            }
        }
    }
    run_on(&all);
    let result = start();
    run_on(&own);
    result
}
