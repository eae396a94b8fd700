use super::{Verdict::*, *};
use crate::compare::{
    report::targets::{FURTHER, ONE_CORE, UNPINNED},
    results::{
        Figure::{self, *},
        Results, Role, Run,
        Subject::{self, *},
        Variant,
    },
    row::Row,
};

type Figures<'a> = &'a [(Figure, f64)];

fn run(row: Row, subject: Subject, figures: Figures<'_>) -> Run {
    Run {
        row,
        subject,
        variant: None,
        figures: figures.iter().copied().collect(),
        percentiles: Vec::new(),
        is_compiling: false,
        has_lost_replica: false,
    }
}

/// For each target of the first run's row.
fn findings(results: &Results) -> Vec<Finding> {
    let entry = [UNPINNED, ONE_CORE, FURTHER]
        .into_iter()
        .flatten()
        .find(|entry| entry.row == results.runs[0].row)
        .unwrap();
    let has_long_running = results.runs.iter().any(|run| run.subject == RingmillLongRunning);
    let targets = entry.targets.iter().filter(|it| has_long_running || !it.is_long_running);
    targets.map(|target| judge(&Comparison::new(results), entry, target)).collect()
}

fn verdicts(runs: impl Into<Vec<Run>>) -> Vec<Verdict> {
    let results = Results { runs: runs.into(), ..Results::default() };
    findings(&results).iter().map(|finding| finding.verdict).collect()
}

fn duel(row: Row, ours: Figures<'_>, theirs: Figures<'_>) -> Vec<Verdict> {
    verdicts([run(row, Ringmill, ours), run(row, Kafka, theirs)])
}

fn load(rate: f64, cpu: f64) -> Vec<(Figure, f64)> {
    vec![(RecordsPerSecond, rate), (CpuMicrosPerRecord, cpu)]
}

#[test]
fn a_target_is_met_at_its_exact_value() {
    assert_eq!(duel(Row::Bulk, &load(500.0, 1.0), &load(100.0, 5.0)), [Met, Met]);
    assert_eq!(duel(Row::Bulk, &load(499.9, 1.001), &load(100.0, 5.0)), [Missed, Missed]);
}

#[test]
fn each_state_has_its_own_verdict_and_a_spread_over_the_rounds() {
    let round = |[new, long_running, kafka]: [f64; 3]| {
        [(Ringmill, new), (RingmillLongRunning, long_running), (Kafka, kafka)]
            .map(|(subject, rate)| run(Row::UnpinnedTutorial, subject, &load(rate, 1.0)))
    };
    let rounds = [[900.0, 100.0, 1.0], [400.0, 200.0, 100.0], [600.0, 500.0, 200.0]];
    let mut runs = rounds.map(round).concat();
    runs[2].is_compiling = true;
    let findings = findings(&Results { runs, ..Results::default() });
    let [new, long_running] = [0, 2].map(|at| (findings[at].verdict, findings[at].spread.as_str()));
    assert_eq!(new, (Met, "3.00 to 4.00x in 2 runs"));
    assert_eq!(long_running, (Missed, "2.00 to 2.50x in 2 runs"));
}

#[test]
fn the_median_run_is_judged() {
    let mut runs = vec![run(Row::Tutorial, Kafka, &load(100.0, 10.0))];
    runs.extend([900.0, 290.0].map(|rate| run(Row::Tutorial, Ringmill, &load(rate, 1.0))));
    assert_eq!(verdicts(runs.clone())[0], Met);
    runs.push(run(Row::Tutorial, Ringmill, &load(10.0, 1.0)));
    assert_eq!(verdicts(runs)[0], Missed);
}

#[test]
fn the_disks_limit_meets_a_rate() {
    let at = |row, megabytes: f64| {
        let disk = [(BytesPerSecond, megabytes * 1e6), (DiskBytesPerSecond, 100e6)];
        duel(row, &[&load(1.0, 1.0)[..], &disk].concat(), &load(1.0, 1.0))[0]
    };
    assert_eq!([at(Row::Bulk, 90.0), at(Row::Bulk, 89.0)], [MetByDisk, Missed]);
    assert_eq!([at(Row::KeyedWide, 45.0), at(Row::KeyedWide, 44.0)], [MetByDisk, Missed]);
    assert_eq!([30.0, 29.0].map(|rate| at(Row::ClusterTutorial, rate)), [MetByDisk, Missed]);
    assert_eq!(at(Row::TlsRead, 500.0), Missed, "reading does not write");
}

#[test]
fn compressed_batches_count_against_the_disk_at_their_stored_size() {
    let at = |megabytes: f64| {
        let ours = [
            (RecordsPerSecond, 1.0),
            (BytesPerSecond, megabytes * 1e6),
            (DiskBytesPerSecond, 100e6),
            (DiskBytesPerByte, 0.5),
        ];
        duel(Row::Lz4, &ours, &[(RecordsPerSecond, 1.0), (DiskBytesPerByte, 0.25)])[0]
    };
    assert_eq!([at(360.0), at(350.0)], [MetByDisk, Missed]);
}

#[test]
fn cpu_decides_only_if_the_load_is_full_and_the_broker_is_not() {
    let with = |cpu, load_busy, broker_busy| {
        let cores = [(LoadBusy, load_busy), (BrokerBusy, broker_busy)];
        duel(Row::Tutorial, &[&load(200.0, cpu)[..], &cores].concat(), &load(100.0, 10.0))[0]
    };
    assert_eq!(with(2.5, 0.99, 0.5), MetByCpu);
    assert_eq!(with(2.6, 0.99, 0.5), MissedByCpu);
    assert_eq!(with(2.0, 0.99, 0.95), Missed);
    assert_eq!(with(2.0, 0.8, 0.5), Missed);
}

#[test]
fn a_lead_over_a_broker_that_the_load_held_back_proves_nothing() {
    let theirs = [&load(100.0, 1.0)[..], &[(LoadBusy, 1.0), (BrokerBusy, 0.5)]].concat();
    assert_eq!(duel(Row::Read, &load(110.0, 1.5), &theirs)[0], MissedByCpu);
    assert_eq!(duel(Row::Read, &load(90.0, 0.5), &theirs)[0], Missed);
}

#[test]
fn external_brokers_are_judged_by_rate_alone() {
    let with = |load_busy| {
        let figures = [(RecordsPerSecond, 1.0), (LoadBusy, load_busy)];
        verdicts([Candidate, Baseline].map(|subject| run(Row::Bulk, subject, &figures)))
    };
    assert_eq!(with(0.5), [Missed, NOT_MEASURED]);
    assert_eq!(with(1.0), [LOAD_LIMITED, NOT_MEASURED]);
}

#[test]
fn the_paced_median_may_trail_by_one_sync() {
    let with = |p50, p99, p999| {
        let ours = [(P50Ms, p50), (P99Ms, p99), (P999Ms, p999), (DiskSyncMs, 0.5)];
        duel(Row::Paced, &ours, &[(P50Ms, 1.0), (P99Ms, 12.0), (P999Ms, 20.0)])
    };
    assert_eq!(with(1.5, 4.0, 5.0)[..3], [Met; 3]);
    assert_eq!(with(1.6, 4.1, 5.1)[..3], [Missed; 3]);
    assert_eq!(duel(Row::Paced, &[(P50Ms, 1.1)], &[(P50Ms, 1.0)])[0], NOT_MEASURED);
}

#[test]
fn every_minute_of_retention_is_held_against_the_first() {
    let with = |p99s: &[f64]| {
        let minute = |(minute, &p99)| Run {
            variant: Some(Variant::Minute(minute)),
            ..run(Row::PacedRetention, Ringmill, &[(P99Ms, p99)])
        };
        verdicts((1..).zip(p99s).map(minute).collect::<Vec<_>>())[0]
    };
    assert_eq!(with(&[2.0, 3.0, 1.0]), Met);
    assert_eq!(with(&[2.0, 3.1, 1.0]), Missed);
    assert_eq!(with(&[2.0]), NOT_MEASURED);
}

#[test]
fn a_drain_may_double_the_producers_p99_and_a_tail_must_be_kept_up_with() {
    let drain = |p99| duel(Row::Drain, &[(P99Ms, p99), (UsualP99Ms, 2.0)], &[])[1];
    assert_eq!([drain(4.0), drain(4.1)], [Met, Missed]);
    let tail =
        |rate| duel(Row::FanOut, &[(AcknowledgedPerSecond, rate), (OfferedPerSecond, 1e3)], &[])[0];
    assert_eq!([tail(990.0), tail(970.0)], [Met, Missed]);
}

#[test]
fn a_start_is_judged_by_how_much_sooner_it_is() {
    let with = |seconds| duel(Row::Restart, &[(Seconds, seconds)], &[(Seconds, 20.0)])[0];
    assert_eq!([with(2.0), with(2.1)], [Met, Missed]);
}

#[test]
fn a_jvm_that_was_compiling_gives_no_ratio() {
    let cold = Run { is_compiling: true, ..run(Row::Bulk, Kafka, &load(1.0, 100.0)) };
    let runs = vec![run(Row::Bulk, Ringmill, &load(100.0, 1.0)), cold.clone(), cold];
    let mut results = Results { runs, ..Results::default() };
    for finding in findings(&results) {
        assert_eq!((finding.verdict, finding.ratio.as_str()), (COMPILING, NONE));
    }
    results.runs.push(run(Row::Bulk, Kafka, &load(100.0, 1.0)));
    assert_eq!(verdicts(results.runs), [Missed, Missed], "the one warm run counts alone");
}

#[test]
fn a_quick_run_has_no_verdicts() {
    let runs = [Ringmill, Kafka].map(|subject| run(Row::Bulk, subject, &load(1.0, 1.0))).into();
    let results = Results { runs, is_quick: true, ..Results::default() };
    assert!(findings(&results).iter().all(|finding| finding.verdict == Withheld));
}

#[test]
fn a_failover_is_compared_only_with_those_whose_victim_had_the_same_role() {
    let outage = |subject, role, seconds| Run {
        variant: Some(Variant::Victim(role)),
        ..run(Row::ClusterKill, subject, &[(Seconds, seconds)])
    };
    let runs = [
        outage(Ringmill, Role::Standby, 3.0),
        outage(Ringmill, Role::Controller, 3.0),
        outage(Kafka, Role::Standby, 9.0),
        outage(Kafka, Role::Controller, 13.0),
    ];
    assert_eq!(verdicts(runs), [Missed, Met]);
}

#[test]
fn paced_commits_are_compared_only_if_both_brokers_keep_the_pace() {
    let paced = |(rate, cpu)| {
        [(AcknowledgedPerSecond, rate), (OfferedPerSecond, 100.0), (CpuMicrosPerRecord, cpu)]
    };
    let with = |ours, theirs| duel(Row::CommitsPaced, &paced(ours), &paced(theirs))[0];
    assert_eq!(with((100.0, 9.0), (100.0, 10.0)), Met);
    assert_eq!(with((100.0, 10.0), (100.0, 10.0)), Missed);
    assert_eq!(with((90.0, 1.0), (100.0, 10.0)), FellBehind);
    assert_eq!(with((100.0, 1.0), (90.0, 10.0)), PEER_BEHIND);
}

#[test]
fn compaction_may_grow_by_its_map_and_its_buffers() {
    let with = |peak: f64| {
        let mebibytes = [(ResidentBytes, 50.0), (PeakResidentBytes, peak), (MapBytes, 128.0)];
        duel(Row::Compaction, &mebibytes.map(|(figure, size)| (figure, size * 1048576.0)), &[])[1]
    };
    assert_eq!([with(194.0), with(195.0)], [Met, Missed]);
}
