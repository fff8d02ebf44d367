//! Where random operators get their seeds, and how that is saved and restored.

use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

/// A stream of seeds: SplitMix64, whose state is a counter.
pub(crate) struct Seeds {
    counter: AtomicU64,
    /// The seed of the libraries' generators, and those generators once a call has had them.
    generators: Mutex<(u64, Option<Arc<Generators>>)>,
}

/// Generators that calls advance in turn, as MXNet's extension libraries expect.
pub(crate) struct Generators {
    pub(crate) seed: u64,
    /// Their states, which the first call to need them makes from `seed`.
    pub(crate) states: Mutex<Option<Box<dyn Any + Send>>>,
}

pub(super) static TOP_LEVEL_SEEDS: LazyLock<Seeds> =
    LazyLock::new(|| Seeds::new(RandomState::new().hash_one(0)));

const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

fn scramble(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

impl Seeds {
    pub(crate) fn new(seed: u64) -> Seeds {
        Seeds { counter: AtomicU64::new(scramble(!seed)), generators: Mutex::new((seed, None)) }
    }

    pub(super) fn reseed(&self, seed: u64) {
        self.restore((scramble(!seed), seed));
    }

    /// Two words that decide every later draw.
    ///
    /// The libraries' generators take megabytes and change only as queued calls run. So any that
    /// are in use are replaced here by fresh ones, which their seed alone describes.
    #[cfg(any(feature = "julia", test))]
    pub(crate) fn state(&self) -> (u64, u64) {
        let (seed, in_use) = &mut *self.generators.lock();
        if in_use.take().is_some() {
            *seed = scramble(seed.wrapping_add(INCREMENT));
        }
        (self.counter.load(Ordering::Relaxed), *seed)
    }

    pub(crate) fn restore(&self, (counter, seed): (u64, u64)) {
        let mut generators = self.generators.lock();
        self.counter.store(counter, Ordering::Relaxed);
        *generators = (seed, None);
    }

    pub(super) fn generators(&self) -> Arc<Generators> {
        let (seed, in_use) = &mut *self.generators.lock();
        let fresh = || Arc::new(Generators { seed: *seed, states: Mutex::new(None) });
        in_use.get_or_insert_with(fresh).clone()
    }

    pub(crate) fn next(&self) -> u64 {
        scramble(self.counter.fetch_add(INCREMENT, Ordering::Relaxed))
    }
}
