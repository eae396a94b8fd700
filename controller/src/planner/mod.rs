//! Decides where replicas belong. No I/O; brokers are numbered from zero.

mod level;
mod spread;

use std::collections::BTreeSet;

use self::{level::level, spread::even_out};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It may be given replicas.
    Open,
    /// It keeps what it has, and gets no more.
    Closed,
    Drained,
}

#[derive(Clone, Copy, Debug)]
pub struct BrokerInfo {
    pub rack: usize,
    pub role: Role,
}

/// Each partition's brokers, its preferred leader first.
pub type Assignment = Vec<Vec<usize>>;

/// The partition at this index has more replicas than there are brokers for them.
#[derive(Debug, PartialEq, Eq)]
pub struct TooFewBrokers(pub usize);

/// What one replica of a partition costs its broker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub bytes: u64,
    /// Of new records.
    pub bytes_per_second: u64,
}

/// The key by which to order an assignment. Any first part of it then holds an equal share of
/// each topic, and the first are moved first.
pub fn place(index: usize, partitions_of_topic: usize) -> f64 {
    (index as f64 + 0.5) / partitions_of_topic as f64
}

/// Moves only what is on drained brokers, each replica to a rack of its own if there is one.
/// `loads` has one for each partition.
pub fn drain(
    infos: &[BrokerInfo],
    assignment: &Assignment,
    loads: &[Load],
) -> Result<Assignment, TooFewBrokers> {
    let mut new = evacuate(infos, assignment)?;
    spread_additions(infos, assignment, loads, &mut new);
    Ok(in_old_order(assignment, new))
}

/// Puts each partition in as many racks as it can be in, and then evens out the brokers' replicas
/// and preferred leaders: first their numbers, then their loads. A new preferred leader is only a
/// new order, and copies nothing.
pub fn rebalance(
    infos: &[BrokerInfo],
    assignment: &Assignment,
    loads: &[Load],
) -> Result<Assignment, TooFewBrokers> {
    let mut new = evacuate(infos, assignment)?;
    new.iter_mut().for_each(|replicas| spread_over_racks(infos, replicas));
    let is_allowed = |_, replicas: &[usize], from, to| may_move(infos, replicas, from, to);
    even_out(infos.len(), assignment, &mut new, is_allowed);
    level(infos.len(), loads, &mut new, is_allowed);
    let mut new = in_old_order(assignment, new);

    let first = Vec::from_iter(new.iter().map(|replicas| vec![replicas[0]]));
    let mut leaders = first.clone();
    let may_lead = |partition: usize, _: &[usize], _, to| new[partition].contains(&to);
    even_out(infos.len(), &first, &mut leaders, may_lead);
    // Leading takes no more of the disk.
    let traffic = Vec::from_iter(loads.iter().map(|&load| Load { bytes: 0, ..load }));
    level(infos.len(), &traffic, &mut leaders, may_lead);
    for (replicas, leader) in new.iter_mut().zip(leaders) {
        replicas.sort_by_key(|&broker| broker != leader[0]);
    }
    Ok(new)
}

/// Gives each partition `factor(index)` replicas, and moves none. It drops those that are not in
/// sync first, and the preferred leader last.
pub fn resize(
    infos: &[BrokerInfo],
    assignment: &Assignment,
    loads: &[Load],
    factor: impl Fn(usize) -> usize,
    is_in_sync: impl Fn(usize, usize) -> bool,
) -> Result<Assignment, TooFewBrokers> {
    let (mut new, mut counts) = (assignment.clone(), vec![0_usize; infos.len()]);
    assignment.iter().flatten().for_each(|&broker| counts[broker] += 1);
    for (index, replicas) in new.iter_mut().enumerate() {
        while replicas.len() > factor(index) {
            let dispensability = |&at: &usize| {
                let broker = replicas[at];
                let in_rack = replicas.iter().filter(|&&it| infos[it].rack == infos[broker].rack);
                (!is_in_sync(index, broker), at > 0, in_rack.count(), counts[broker])
            };
            let at = (0..replicas.len()).max_by_key(dispensability).expect("there are some");
            counts[replicas.remove(at)] -= 1;
        }
        while replicas.len() < factor(index) {
            replicas.push(best_addition(infos, replicas, index).ok_or(TooFewBrokers(index))?);
        }
    }
    spread_additions(infos, assignment, loads, &mut new);
    Ok(new)
}

/// Evens out by means of the replicas that `old` lacks.
fn spread_additions(infos: &[BrokerInfo], old: &Assignment, loads: &[Load], new: &mut Assignment) {
    let is_allowed = |partition: usize, replicas: &[usize], from, to| {
        !old[partition].contains(&from) && may_move(infos, replicas, from, to)
    };
    even_out(infos.len(), old, new, is_allowed);
    level(infos.len(), loads, new, is_allowed);
}

fn evacuate(infos: &[BrokerInfo], assignment: &Assignment) -> Result<Assignment, TooFewBrokers> {
    let evacuate_one = |(index, old): (usize, &Vec<usize>)| {
        let mut new = old.clone();
        new.retain(|&broker| infos[broker].role != Role::Drained);
        while new.len() < old.len() {
            new.push(best_addition(infos, &new, index).ok_or(TooFewBrokers(index))?);
        }
        Ok(new)
    };
    assignment.iter().enumerate().map(evacuate_one).collect()
}

fn spread_over_racks(infos: &[BrokerInfo], replicas: &mut [usize]) {
    for place in 1..replicas.len() {
        if shares_rack(infos, &replicas[..place], replicas[place])
            && let Some(broker) = best_addition(infos, replicas, place)
            && !shares_rack(infos, replicas, broker)
        {
            replicas[place] = broker;
        }
    }
}

/// One in a new rack, if there is one. Taking turns leaves less to even out afterwards.
fn best_addition(infos: &[BrokerInfo], replicas: &[usize], turn: usize) -> Option<usize> {
    let brokers = (0..infos.len()).map(|broker| (broker + turn) % infos.len());
    let free = brokers.filter(|it| infos[*it].role == Role::Open && !replicas.contains(it));
    free.min_by_key(|&broker| shares_rack(infos, replicas, broker))
}

/// No move may leave a partition in fewer racks.
fn may_move(infos: &[BrokerInfo], replicas: &[usize], from: usize, to: usize) -> bool {
    let others_share = |broker: usize| {
        replicas.iter().any(|&other| other != from && infos[other].rack == infos[broker].rack)
    };
    infos[to].role == Role::Open && (!others_share(to) || others_share(from))
}

fn shares_rack(infos: &[BrokerInfo], replicas: &[usize], broker: usize) -> bool {
    replicas.iter().any(|&other| infos[other].rack == infos[broker].rack)
}

/// Each new replica takes the place of one that has gone.
fn in_old_order(old: &Assignment, new: Assignment) -> Assignment {
    let reorder = |(old, new): (&Vec<usize>, Vec<usize>)| {
        let new = BTreeSet::from_iter(new);
        let mut added = new.iter().filter(|broker| !old.contains(broker));
        let places = old.iter().filter_map(|broker| new.get(broker).or_else(|| added.next()));
        places.copied().collect()
    };
    old.iter().zip(new).map(reorder).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rebalance(infos: &[BrokerInfo], old: &Assignment) -> Result<Assignment, TooFewBrokers> {
        super::rebalance(infos, old, &vec![Load::default(); old.len()])
    }

    fn drain(infos: &[BrokerInfo], old: &Assignment) -> Result<Assignment, TooFewBrokers> {
        super::drain(infos, old, &vec![Load::default(); old.len()])
    }

    /// Less is better: missing racks, then unevenness, then copied replicas.
    fn score(infos: &[BrokerInfo], old: &Assignment, new: &Assignment) -> (usize, usize, usize) {
        let racks =
            |it: &Vec<usize>| BTreeSet::from_iter(it.iter().map(|&at| infos[at].rack)).len();
        let load = |broker| new.iter().filter(|replicas| replicas.contains(&broker)).count();
        let copied =
            old.iter().zip(new).flat_map(|(old, new)| new.iter().filter(|it| !old.contains(it)));
        let missing_racks = new.iter().map(|replicas| replicas.len() - racks(replicas)).sum();
        (missing_racks, (0..infos.len()).map(|broker| load(broker).pow(2)).sum(), copied.count())
    }

    /// The best score of all assignments whose partitions are `allowed`.
    fn optimum(
        infos: &[BrokerInfo],
        old: &Assignment,
        allowed: impl Fn(&[usize], &[usize]) -> bool,
    ) -> Option<(usize, usize, usize)> {
        let open = Vec::from_iter((0..infos.len()).filter(|&at| infos[at].role == Role::Open));
        let subset =
            |bits: usize| Vec::from_iter(open.iter().copied().filter(|at| bits >> at & 1 == 1));
        let subsets = BTreeSet::from_iter((0..1 << infos.len()).map(subset));
        let assignments = old.iter().fold(vec![Assignment::new()], |assignments, old| {
            let choices = subsets.iter().filter(|new| new.len() == old.len() && allowed(old, new));
            let longer = choices.flat_map(|new| {
                assignments
                    .iter()
                    .map(move |assignment| [&assignment[..], std::slice::from_ref(new)].concat())
            });
            longer.collect()
        });
        assignments.iter().map(|new| score(infos, old, new)).min()
    }

    #[test]
    fn no_assignment_is_better_than_the_planned_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..150 {
            let (brokers, racks, drained) = (rng.usize(3..=5), rng.usize(1..=3), rng.usize(..8));
            let infos = Vec::from_iter((0..brokers).map(|broker| BrokerInfo {
                rack: rng.usize(..racks),
                role: if broker == drained { Role::Drained } else { Role::Open },
            }));
            let old = Assignment::from_iter((0..rng.usize(1..=4)).map(|_| {
                let (among, factor) = (rng.usize(3..=brokers), rng.usize(1..=3));
                rng.choose_multiple(0..among, factor)
            }));
            let planned =
                |plan: Result<Assignment, _>| plan.ok().map(|new| score(&infos, &old, &new));
            let best = optimum(&infos, &old, |_, _| true);
            assert_eq!(planned(rebalance(&infos, &old)), best, "{infos:?} {old:?}");
            let best = optimum(&infos, &old, |old, new| {
                old.iter().all(|broker| *broker == drained || new.contains(broker))
            });
            assert_eq!(planned(drain(&infos, &old)), best, "{infos:?} {old:?}");
        }
    }

    #[test]
    fn new_brokers_get_their_share_and_a_second_run_changes_nothing() {
        let infos = Vec::from_iter((0..12).map(|it| BrokerInfo { rack: it % 3, role: Role::Open }));
        let old =
            Assignment::from_iter((0..6000).map(|it| (it..it + 3).map(|at| at % 9).collect()));
        let new = rebalance(&infos, &old).unwrap();
        assert_eq!(score(&infos, &old, &new), (0, 12 * 1500 * 1500, 3 * 1500));
        assert!((0..12).all(|broker| new.iter().filter(|it| it[0] == broker).count() == 500));
        assert_eq!(rebalance(&infos, &new), Ok(new));
    }

    #[test]
    fn a_broker_that_is_down_keeps_its_replicas_and_gets_none() {
        let infos =
            [Role::Drained, Role::Closed, Role::Open].map(|role| BrokerInfo { rack: 0, role });
        assert_eq!(drain(&infos, &vec![vec![0, 1], vec![0]]), Ok(vec![vec![2, 1], vec![2]]));
        assert_eq!(drain(&infos, &vec![vec![1], vec![0, 2]]), Err(TooFewBrokers(1)));
    }

    /// Each broker's bytes, traffic and number of replicas.
    fn totals(brokers: usize, assignment: &Assignment, loads: &[Load]) -> Vec<[u64; 3]> {
        let mut totals = vec![[0; 3]; brokers];
        for (replicas, load) in assignment.iter().zip(loads) {
            for &broker in replicas {
                let more = [load.bytes, load.bytes_per_second, 1];
                totals[broker].iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
            }
        }
        totals
    }

    #[test]
    fn bytes_and_traffic_are_evened_out_within_the_racks_and_only_once() {
        let infos = Vec::from_iter((0..6).map(|it| BrokerInfo { rack: it % 2, role: Role::Open }));
        let old = Assignment::from_iter((0..300).map(|it| vec![it % 3 * 2, it % 3 * 2 + 1]));
        let mut rng = fastrand::Rng::with_seed(1);
        // The first two brokers have nearly all bytes, and the next two nearly all traffic.
        let loads = Vec::from_iter((0..300).map(|it| Load {
            bytes: rng.u64(..1 << 20) << if it % 3 == 0 { 12 } else { 0 },
            bytes_per_second: rng.u64(..1 << 10) << if it % 3 == 1 { 12 } else { 0 },
        }));
        let new = super::rebalance(&infos, &old, &loads).unwrap();
        let totals = totals(6, &new, &loads);
        for kind in 0..2 {
            let each = || totals.iter().map(|it| it[kind] as f64);
            assert!(each().fold(0.0, f64::max) < 1.15 * each().sum::<f64>() / 6.0, "{totals:?}");
        }
        assert!(totals.iter().all(|it| it[2] == 100) && score(&infos, &old, &new).0 == 0);
        assert_eq!(super::rebalance(&infos, &new, &loads), Ok(new));
    }

    #[test]
    fn a_drain_gives_its_large_replica_to_the_emptier_broker() {
        let infos =
            [Role::Drained, Role::Open, Role::Open].map(|role| BrokerInfo { rack: 0, role });
        let load = |gib: u64| Load { bytes: gib << 30, bytes_per_second: 0 };
        for (sizes, expected) in [([9, 1, 9, 1], [2, 1, 1, 2]), ([1, 9, 9, 1], [1, 2, 1, 2])] {
            let new =
                super::drain(&infos, &vec![vec![0], vec![0], vec![1], vec![2]], &sizes.map(load));
            assert_eq!(new.unwrap().concat(), expected);
        }
    }

    #[test]
    fn a_new_factor_keeps_what_is_in_sync_and_adds_in_other_racks() {
        let infos = [0, 0, 1].map(|rack| BrokerInfo { rack, role: Role::Open });
        let resized = |old: &[usize], factor, lagging| {
            resize(
                &infos,
                &vec![old.to_vec()],
                &[Load::default()],
                |_| factor,
                |_, it| it != lagging,
            )
        };
        assert_eq!(resized(&[1], 2, 9), Ok(vec![vec![1, 2]]));
        assert_eq!(resized(&[1, 0, 2], 2, 9), Ok(vec![vec![1, 2]]));
        assert_eq!(resized(&[1, 0, 2], 2, 1), Ok(vec![vec![0, 2]]));
        assert_eq!(resized(&[1], 4, 9), Err(TooFewBrokers(0)));
    }
}
