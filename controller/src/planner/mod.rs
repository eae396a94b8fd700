//! Decides where replicas belong. No I/O; brokers are numbered from zero.

mod spread;

use std::collections::BTreeSet;

use self::spread::even_out;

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

/// Moves only what is on drained brokers, each replica to a rack of its own if there is one.
pub fn drain(infos: &[BrokerInfo], assignment: &Assignment) -> Result<Assignment, TooFewBrokers> {
    let mut new = evacuate(infos, assignment)?;
    even_out(infos.len(), assignment, &mut new, |partition, replicas, from, to| {
        !assignment[partition].contains(&from) && may_move(infos, replicas, from, to)
    });
    Ok(in_old_order(assignment, new))
}

/// Puts each partition in as many racks as it can be in, and then evens out the brokers' replicas
/// and preferred leaders. A new preferred leader is only a new order, and copies nothing.
pub fn rebalance(
    infos: &[BrokerInfo],
    assignment: &Assignment,
) -> Result<Assignment, TooFewBrokers> {
    let mut new = evacuate(infos, assignment)?;
    new.iter_mut().for_each(|replicas| spread_over_racks(infos, replicas));
    even_out(infos.len(), assignment, &mut new, |_, replicas, from, to| {
        may_move(infos, replicas, from, to)
    });
    let mut new = in_old_order(assignment, new);

    let first = Vec::from_iter(new.iter().map(|replicas| vec![replicas[0]]));
    let mut leaders = first.clone();
    even_out(infos.len(), &first, &mut leaders, |partition, _, _, to| new[partition].contains(&to));
    for (replicas, leader) in new.iter_mut().zip(leaders) {
        replicas.sort_by_key(|&broker| broker != leader[0]);
    }
    Ok(new)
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
}
