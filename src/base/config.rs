//! Process-wide config keys. Any thread may read or change them while calls run.

use super::{Result, fail};
use log::LevelFilter;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::{env, fmt, thread};

/// A value as the user reads or sets it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConfigValue<'a> {
    Bool(bool),
    Integer(i64),
    String(&'a str),
}

/// The values that a key accepts.
#[derive(Clone, Copy)]
enum ValueDomain {
    Bool,
    /// The minimum and the maximum, both inclusive.
    Range(i64, i64),
    Choices(&'static [&'static str]),
}

/// One config key and its current value.
pub struct ConfigKey {
    pub name: &'static str,
    pub summary: &'static str,
    domain: ValueDomain,
    /// A boolean is stored as 0 or 1, and a choice as its index in the domain.
    value: AtomicI64,
}

const MAX_THREAD_COUNT: i64 = 1024;
const BYTE_COUNTS: ValueDomain = ValueDomain::Range(0, i64::MAX);
const LOG_LEVELS: ValueDomain =
    ValueDomain::Choices(&["off", "error", "warn", "info", "debug", "trace"]);

pub static THREAD_COUNT: ConfigKey = ConfigKey::new(
    "threads",
    "CPU threads that one call may use",
    ValueDomain::Range(1, MAX_THREAD_COUNT),
    1,
);
pub static LOG_LEVEL: ConfigKey =
    ConfigKey::new("log.level", "What is logged to stderr", LOG_LEVELS, 0);
pub static SPMM_TUNED: ConfigKey = ConfigKey::new(
    "spmm.tuned",
    "Whether SpMM on the CPU may use tuned kernels",
    ValueDomain::Bool,
    1,
);
pub static SPMM_INSTRUCTIONS: ConfigKey = ConfigKey::new(
    "spmm.instructions",
    "The widest instruction set that those kernels may use",
    ValueDomain::Choices(&["baseline", "avx2", "avx512"]),
    2,
);
pub static HOST_CACHE_BYTES: ConfigKey = ConfigKey::new(
    "memory.host_cache",
    "Bytes of freed host memory kept for reuse",
    BYTE_COUNTS,
    2 << 30,
);
pub static GPU_CACHE_BYTES: ConfigKey = ConfigKey::new(
    "memory.gpu_cache",
    "Bytes of freed memory kept on each GPU",
    BYTE_COUNTS,
    2 << 30,
);
pub static CACHE_SHARED_TABLES: ConfigKey = ConfigKey::new(
    "rows.cache_shared",
    "Whether Python caches and prefetches rows of tables that other processes can write",
    ValueDomain::Bool,
    0,
);

pub static KEYS: [&ConfigKey; 7] = [
    &THREAD_COUNT,
    &LOG_LEVEL,
    &SPMM_TUNED,
    &SPMM_INSTRUCTIONS,
    &HOST_CACHE_BYTES,
    &GPU_CACHE_BYTES,
    &CACHE_SHARED_TABLES,
];

/// Returns the key called `name`, or a `ValueError` that lists all keys.
pub fn find_key(name: &str) -> Result<&'static ConfigKey> {
    match KEYS.iter().find(|key| key.name == name) {
        Some(key) => Ok(key),
        None => {
            let names = KEYS.map(|key| key.name).join(", ");
            fail!(ValueError, "unknown config key {name:?}; the keys are {names}")
        }
    }
}

/// Whether the user has set `threads`, in which case `divide_threads` does not change it.
static HAS_EXPLICIT_THREADS: AtomicBool = AtomicBool::new(false);

fn count_usable_cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// Parses a variable's leading integer. Slurm writes "4(x2)" for two hosts of 4 ranks.
fn read_rank_count(variable: &str) -> Option<NonZero<usize>> {
    env::var(variable)
        .ok()?
        .split(|character: char| !character.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// Sets the default of `threads` to this rank's share of the host's cores. `estimated_rank_count`
/// applies unless a launcher's environment gives the number of ranks on the host.
pub fn divide_threads(estimated_rank_count: NonZero<usize>) {
    // These launchers may have bound each rank to its own cores, so the host's total is divided.
    const BINDING_LAUNCHERS: [&str; 3] =
        ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"];
    if HAS_EXPLICIT_THREADS.load(Relaxed) {
        return;
    }
    let usable_cores = count_usable_cores();
    let bound_rank_count = BINDING_LAUNCHERS.into_iter().find_map(read_rank_count);
    let thread_count = match (read_rank_count("LOCAL_WORLD_SIZE"), bound_rank_count) {
        (Some(rank_count), _) => usable_cores / rank_count,
        (None, Some(rank_count)) if rank_count.get() > 1 => {
            // SAFETY: `sysconf` has no preconditions.
            let host_cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as usize;
            usable_cores.min(host_cores / rank_count)
        }
        _ => usable_cores / estimated_rank_count,
    };
    THREAD_COUNT.value.store((thread_count as i64).clamp(1, MAX_THREAD_COUNT), Relaxed);
}

/// Sets the defaults that depend on the machine, then applies the `GRAPHFEED_*` variables.
pub fn load_defaults() -> Result {
    divide_threads(NonZero::<usize>::MIN);
    LOG_LEVEL.set_value(ConfigValue::String("warn"))?;
    for key in KEYS {
        let variable = key.get_environment_variable();
        if let Some(text) = env::var_os(&variable).filter(|text| !text.is_empty()) {
            let text = text.to_string_lossy().trim().to_lowercase();
            key.set_value(key.parse_value(&text)).map_err(|error| error.with_prefix(variable))?;
        }
    }
    Ok(())
}

impl ConfigKey {
    const fn new(
        name: &'static str,
        summary: &'static str,
        domain: ValueDomain,
        value: i64,
    ) -> Self {
        Self { name, summary, domain, value: AtomicI64::new(value) }
    }

    /// Returns the name of the environment variable that sets this key's default.
    pub fn get_environment_variable(&self) -> String {
        format!("GRAPHFEED_{}", self.name.to_uppercase().replace('.', "_"))
    }

    /// Returns the stored integer: the value, 0 or 1, or the index of the choice.
    pub fn get_usize(&self) -> usize {
        self.value.load(Relaxed) as usize
    }

    pub fn get_value(&self) -> ConfigValue<'static> {
        match self.domain {
            ValueDomain::Bool => ConfigValue::Bool(self.get_usize() != 0),
            ValueDomain::Range(..) => ConfigValue::Integer(self.get_usize() as i64),
            ValueDomain::Choices(choices) => ConfigValue::String(choices[self.get_usize()]),
        }
    }

    /// Fails with a `TypeError` or a `ValueError` if `new_value` is outside the key's domain.
    pub fn set_value(&self, new_value: ConfigValue) -> Result {
        let Self { name, domain, .. } = self;
        let value = match (*domain, new_value) {
            (ValueDomain::Bool, ConfigValue::Bool(boolean)) => Some(boolean.into()),
            (ValueDomain::Bool, ConfigValue::Integer(integer)) => {
                (0..=1).contains(&integer).then_some(integer)
            }
            (ValueDomain::Range(min, max), ConfigValue::Integer(integer)) => {
                (min..=max).contains(&integer).then_some(integer)
            }
            (ValueDomain::Choices(choices), ConfigValue::String(string)) => {
                choices.iter().position(|&choice| choice == string).map(|index| index as i64)
            }
            _ => fail!(TypeError, "{name} must be {domain}, got {new_value}"),
        };
        let Some(value) = value else {
            fail!(ValueError, "{name} must be {domain}, got {new_value}")
        };
        HAS_EXPLICIT_THREADS.fetch_or(*name == THREAD_COUNT.name, Relaxed);
        if self.value.swap(value, Relaxed) != value && *name == LOG_LEVEL.name {
            set_log_level(value as usize);
        }
        Ok(())
    }

    /// Parses a boolean, else an integer, else keeps the string.
    fn parse_value<'a>(&self, text: &'a str) -> ConfigValue<'a> {
        let boolean = text.parse().map(ConfigValue::Bool);
        boolean.or(text.parse().map(ConfigValue::Integer)).unwrap_or(ConfigValue::String(text))
    }
}

fn set_log_level(level: usize) {
    // This fails if a logger is already installed, and that logger then stays in use.
    _ = env_logger::Builder::new().filter_level(LevelFilter::Trace).try_init();
    log::set_max_level(LevelFilter::iter().nth(level).unwrap_or(LevelFilter::Off));
}

impl fmt::Display for ValueDomain {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool => write!(formatter, "true or false"),
            Self::Range(min, i64::MAX) => write!(formatter, "an integer of at least {min}"),
            Self::Range(min, max) => write!(formatter, "an integer from {min} to {max}"),
            Self::Choices(choices) => write!(formatter, "one of {}", choices.join(", ")),
        }
    }
}

impl fmt::Display for ConfigValue<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(boolean) => write!(formatter, "{boolean}"),
            Self::Integer(integer) => write!(formatter, "{integer}"),
            Self::String(string) => write!(formatter, "{string:?}"),
        }
    }
}
