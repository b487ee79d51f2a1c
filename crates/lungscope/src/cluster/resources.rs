//! What a task asks Slurm for, where the user has not said.

use std::env;
use std::process::Command;

use super::slurm::output_of;

/// Encoding and training use every core that they get, and a task of this size seldom waits long.
const CORES: u64 = 8;
/// Enough for the largest encoder in f32.
const MEMORY_MB: u64 = 16_000;
const MINUTES: u64 = 8 * 60;
/// Memory and time grow by this factor with each attempt, in case a task died for lack of them.
const GROWTH: u64 = 3;

/// The most that a node of a partition offers.
#[derive(Debug, PartialEq)]
struct Limits {
    cores: u64,
    memory_mb: u64,
    /// Nothing if there is none.
    minutes: Option<u64>,
}

/// Whether the user's `options` or Slurm's variables ask for a GPU.
pub(super) fn books_gpu(options: &[String]) -> bool {
    let resources = value_of(options, &["--gres", "--tres-per-task"], "SBATCH_GRES");
    let gpus = ["--gpus", "--gpus-per-node", "--gpus-per-task", "-G"];
    resources.is_some_and(|resources| resources.contains("gpu"))
        || ["SBATCH_GPUS", "SBATCH_GPUS_PER_NODE"].iter().any(|variable| value_of(options, &gpus, variable).is_some())
}

/// The option that books a GPU. `--gres` works on any cluster, but the user's own would replace it.
pub(super) fn one_gpu(options: &[String]) -> &'static str {
    if value_of(options, &["--gres"], "SBATCH_GRES").is_some() { "--gpus-per-node=1" } else { "--gres=gpu:1" }
}

/// Options for whatever the user's own `options` leave open, within the partition's limits. `attempt` counts from 1.
pub(super) fn defaults(options: &[String], attempt: usize) -> Vec<String> {
    let partitions = value_of(options, &["--partition", "-p"], "SBATCH_PARTITION");
    let listing = output_of(Command::new("sinfo").args(["--noheader", "--exact", "--all", "--format=%P %c %m %l"]));
    let limits = listing.ok().and_then(|listing| limits_of(partitions.as_deref(), &listing));
    limits.map_or_else(Vec::new, |limits| within(&limits, options, attempt))
}

fn within(limits: &Limits, options: &[String], attempt: usize) -> Vec<String> {
    let is_open = |names: &[&str], variable: &str| value_of(options, names, variable).is_none();
    let growth = GROWTH.pow(attempt as u32 - 1);
    let mut defaults = Vec::new();
    if is_open(
        &["--cpus-per-task", "--cpus-per-gpu", "--exclusive", "--mincpus", "--ntasks", "-c", "-n"],
        "SBATCH_EXCLUSIVE",
    ) {
        defaults.push(format!("--cpus-per-task={}", CORES.min(limits.cores)));
    }
    // A cluster that does not count memory gives its nodes 1 MB.
    if is_open(&["--mem", "--mem-per-cpu", "--mem-per-gpu"], "SBATCH_MEM_PER_NODE") && limits.memory_mb > 1000 {
        defaults.push(format!("--mem={}M", (growth * MEMORY_MB).min(limits.memory_mb / 10 * 9)));
    }
    if is_open(&["--time", "-t"], "SBATCH_TIMELIMIT") {
        defaults.push(format!("--time={}", (growth * MINUTES).min(limits.minutes.unwrap_or(u64::MAX))));
    }
    defaults
}

/// The value of the last option that has one of these `names`, or else that of the `variable`.
fn value_of(options: &[String], names: &[&str], variable: &str) -> Option<String> {
    let value = |option: &String| {
        names.iter().find_map(|name| match option.strip_prefix(name)? {
            value if !name.starts_with("--") || value.is_empty() => Some(value.trim().to_owned()),
            value => value.strip_prefix('=').map(String::from),
        })
    };
    options.iter().rev().find_map(value).or_else(|| env::var(variable).ok())
}

/// Those of the smallest node in the named `partitions`, or else in the default one, from what `sinfo` lists.
fn limits_of(partitions: Option<&str>, listing: &str) -> Option<Limits> {
    let of_line = |line: &str| {
        let [partition, cores, memory, time] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let is_named = |names: &str| names.split(',').any(|name| name == partition.trim_end_matches('*'));
        partitions.map_or(partition.ends_with('*'), is_named).then_some(())?;
        Some(Limits { cores: cores.parse().ok()?, memory_mb: memory.parse().ok()?, minutes: minutes(time) })
    };
    listing.lines().filter_map(of_line).min_by_key(|limits| (limits.cores, limits.memory_mb))
}

/// From `[[days-]hours:]minutes:seconds`.
fn minutes(time: &str) -> Option<u64> {
    let parts = time.rsplit(['-', ':']).zip([0, 1, 60, 24 * 60]);
    parts.map(|(part, minutes)| Some(part.parse::<u64>().ok()? * minutes)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(partition: Option<&str>, options: &str, attempt: usize) -> String {
        let listing =
            "short* 4 8000 30:00\nlong 64 500000 2-00:00:00\nlong 32 250000 2-00:00:00\nplain 16 1 infinite\n";
        let options: Vec<_> = options.split_whitespace().map(String::from).collect();
        within(&limits_of(partition, listing).unwrap(), &options, attempt).join(" ")
    }

    #[test]
    fn defaults_grow_with_each_attempt_and_stay_within_the_partition() {
        assert_eq!(asked(None, "", 1), "--cpus-per-task=4 --mem=7200M --time=30");
        assert_eq!(asked(Some("long"), "", 1), "--cpus-per-task=8 --mem=16000M --time=480");
        assert_eq!(asked(Some("long"), "", 3), "--cpus-per-task=8 --mem=144000M --time=2880");
        assert_eq!(asked(Some("plain"), "", 2), "--cpus-per-task=8 --time=1440");
    }

    #[test]
    fn the_users_own_options_are_left_alone() {
        assert_eq!(asked(None, "-c2 --mem-per-cpu=1G --time=5", 1), "");
        assert_eq!(asked(None, "--comment=x --mem-bind=local --time-min=5", 1), asked(None, "", 1));
        assert!(
            ["--gres=gpu:a100:1", "-G1", "--gpus-per-node=2"].iter().all(|option| books_gpu(&[option.to_string()]))
        );
        assert!(!books_gpu(&["--gres=scratch:10G".into(), "--partition=gpu".into()]));
    }
}
