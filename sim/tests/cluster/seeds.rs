//! The seeds that every change must pass, and the proof that they could fail.

use std::{env, ops::Range, process::Command};

use ringmill_core::planted::Bug;
use ringmill_sim::simulation::{COVERAGE_POINTS, has_bucket, has_link};

const SEEDS: Range<u64> = 0..200;
/// Unless `RINGMILL_FULL=1`, the run ends after this many, or as soon after as they cover all.
const FEWEST_SEEDS: u64 = 60;
const SEEDS_PER_RUN: u64 = 20;
/// About one seed in a hundred reaches each.
const SELDOM_REACHED: [&str; 5] = [
    "a link's source has deleted what was not copied",
    "a promotion aborts a transaction",
    "a write waits for room",
    "a follower ends a leader that lacks records",
    "dropped records are set aside",
];

const BUGS_OF_TIERING: [Bug; 3] =
    [Bug::EarlyLocalDeletion, Bug::UnfencedManifest, Bug::MissedLaterAborts];

/// The exit code and the output.
fn simulate(arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmill-sim"));
    let output = command.args(arguments.split(' ')).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[test]
fn the_seeds_pass_and_reach_the_coverage_points() {
    let is_full = env::var("RINGMILL_FULL").is_ok_and(|value| value == "1");
    let mut summaries = String::new();
    for start in SEEDS.step_by(SEEDS_PER_RUN as usize) {
        let end = start + SEEDS_PER_RUN;
        let (code, summary) = simulate(&format!("--seeds {start}..{end}"));
        assert_eq!(code, 0, "{summary}");
        assert!(summary.contains(&format!("{SEEDS_PER_RUN} seeds, 0 failed")), "{summary}");
        summaries += &summary;
        if !is_full && end >= FEWEST_SEEDS && unreached(&summaries).is_empty() {
            break;
        }
    }
    assert_eq!(unreached(&summaries), [""; 0], "no seed reaches these");
}

fn unreached(summaries: &str) -> Vec<&'static str> {
    let is_reached = |path: &str| {
        summaries.lines().any(|line| line.ends_with(path) && !line.trim_start().starts_with("0 "))
    };
    let (tears, mut others): (Vec<_>, Vec<_>) =
        COVERAGE_POINTS.iter().map(|it| it.0).partition(|path| path.contains("torn"));
    // Any change to the broker changes what every seed does, so the rarest are a matter of luck.
    others.retain(|path| !SELDOM_REACHED.contains(path) && !is_reached(path));
    others.extend((!tears.into_iter().any(is_reached)).then_some("any torn write"));
    others
}

#[test]
fn a_run_can_be_limited_to_named_faults() {
    let (code, summary) = simulate("--seeds 0..5 --faults pause,hung-disk");
    assert_eq!(code, 0, "{summary}");
    let faults = summary.lines().filter_map(|line| Some(line.split_once("fault: ")?.1));
    // That one is the work of a client.
    let faults = Vec::from_iter(faults.filter(|&it| it != "TopicRecreation"));
    assert_eq!(faults, ["HungDisk", "Pause"]);
}

#[test]
fn a_seed_replays_exactly() {
    let hash = |output: &str| output.lines().last().unwrap().to_owned();
    let runs = [0, 1, 2].map(|seed| simulate(&format!("--seed {seed} --trace")).1);
    for (seed, first) in runs.iter().enumerate() {
        assert!(hash(first).starts_with("trace hash "), "{first}");
        assert!(*first == simulate(&format!("--seed {seed} --trace")).1, "seed {seed} differs");
    }
    assert_eq!(hash(&runs[0]), hash(&simulate("--seed 0").1), "a trace changes nothing");
    assert_ne!(hash(&runs[0]), hash(&runs[1]));
}

#[test]
fn each_planted_bug_is_caught() {
    for bug in Bug::ALL.iter().map(|bug| bug.name()) {
        let needs_link = bug.contains("source");
        let needs_bucket = BUGS_OF_TIERING.iter().any(|it| it.name() == bug);
        let seeds =
            SEEDS.filter(|&it| (!needs_link || has_link(it)) && (!needs_bucket || has_bucket(it)));
        // Among all faults, one seed in a thousand has a stale leader in the midst of a merge.
        let needs_stale_leader = bug == Bug::UnfencedManifest.name();
        let faults = if needs_stale_leader { " --faults isolation,slow-store" } else { "" };
        let run = |seed| simulate(&format!("--seed {seed} --plant {bug}{faults}"));
        let mut runs = seeds.map(|seed| (seed, run(seed)));
        // A cluster that merely hangs would not show that the checks see the harm.
        let caught = runs.find(|(_, (code, output))| *code != 0 && !output.contains("no progress"));
        let (seed, (code, output)) = caught.unwrap_or_else(|| panic!("no seed catches {bug}"));
        println!("{bug}: {}", output.lines().next().unwrap());
        let replay = format!("--seed {seed} --trace{faults} --plant {bug}");
        assert!(code == 1 && output.contains(&replay), "{output}");
    }
}
