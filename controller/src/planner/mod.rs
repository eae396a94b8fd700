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
pub struct Site {
    pub rack: usize,
    pub role: Role,
}

/// Each partition's brokers, its preferred leader first.
pub type Layout = Vec<Vec<usize>>;

/// The partition at this index has more replicas than there are brokers for them.
#[derive(Debug, PartialEq, Eq)]
pub struct TooFewBrokers(pub usize);

/// Moves only what is on drained brokers, each replica to a rack of its own if there is one.
pub fn drain(sites: &[Site], layout: &Layout) -> Result<Layout, TooFewBrokers> {
    let mut new = evacuate(sites, layout)?;
    even_out(sites.len(), layout, &mut new, |partition, replicas, from, to| {
        !layout[partition].contains(&from) && may_move(sites, replicas, from, to)
    });
    Ok(in_old_order(layout, new))
}

/// Puts each partition in as many racks as it can be in, and then evens out the brokers' replicas
/// and preferred leaders. A new preferred leader is only a new order, and copies nothing.
pub fn rebalance(sites: &[Site], layout: &Layout) -> Result<Layout, TooFewBrokers> {
    let mut new = evacuate(sites, layout)?;
    new.iter_mut().for_each(|replicas| spread_over_racks(sites, replicas));
    even_out(sites.len(), layout, &mut new, |_, replicas, from, to| {
        may_move(sites, replicas, from, to)
    });
    let mut new = in_old_order(layout, new);

    let first = Vec::from_iter(new.iter().map(|replicas| vec![replicas[0]]));
    let mut leaders = first.clone();
    even_out(sites.len(), &first, &mut leaders, |partition, _, _, to| new[partition].contains(&to));
    for (replicas, leader) in new.iter_mut().zip(leaders) {
        replicas.sort_by_key(|&broker| broker != leader[0]);
    }
    Ok(new)
}

fn evacuate(sites: &[Site], layout: &Layout) -> Result<Layout, TooFewBrokers> {
    let evacuate_one = |(index, old): (usize, &Vec<usize>)| {
        let mut new = old.clone();
        new.retain(|&broker| sites[broker].role != Role::Drained);
        while new.len() < old.len() {
            new.push(best_addition(sites, &new, index).ok_or(TooFewBrokers(index))?);
        }
        Ok(new)
    };
    layout.iter().enumerate().map(evacuate_one).collect()
}

fn spread_over_racks(sites: &[Site], replicas: &mut [usize]) {
    for place in 1..replicas.len() {
        if shares_rack(sites, &replicas[..place], replicas[place])
            && let Some(broker) = best_addition(sites, replicas, place)
            && !shares_rack(sites, replicas, broker)
        {
            replicas[place] = broker;
        }
    }
}

/// One in a new rack, if there is one. Taking turns leaves less to even out afterwards.
fn best_addition(sites: &[Site], replicas: &[usize], turn: usize) -> Option<usize> {
    let brokers = (0..sites.len()).map(|broker| (broker + turn) % sites.len());
    let free = brokers.filter(|it| sites[*it].role == Role::Open && !replicas.contains(it));
    free.min_by_key(|&broker| shares_rack(sites, replicas, broker))
}

/// No move may leave a partition in fewer racks.
fn may_move(sites: &[Site], replicas: &[usize], from: usize, to: usize) -> bool {
    let others_share = |broker: usize| {
        replicas.iter().any(|&other| other != from && sites[other].rack == sites[broker].rack)
    };
    sites[to].role == Role::Open && (!others_share(to) || others_share(from))
}

fn shares_rack(sites: &[Site], replicas: &[usize], broker: usize) -> bool {
    replicas.iter().any(|&other| sites[other].rack == sites[broker].rack)
}

/// Each new replica takes the place of one that has gone.
fn in_old_order(old: &Layout, new: Layout) -> Layout {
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
    fn score(sites: &[Site], old: &Layout, new: &Layout) -> (usize, usize, usize) {
        let racks =
            |it: &Vec<usize>| BTreeSet::from_iter(it.iter().map(|&at| sites[at].rack)).len();
        let load = |broker| new.iter().filter(|replicas| replicas.contains(&broker)).count();
        let copied =
            old.iter().zip(new).flat_map(|(old, new)| new.iter().filter(|it| !old.contains(it)));
        let missing_racks = new.iter().map(|replicas| replicas.len() - racks(replicas)).sum();
        (missing_racks, (0..sites.len()).map(|broker| load(broker).pow(2)).sum(), copied.count())
    }

    /// The best score of all layouts whose partitions are `allowed`.
    fn optimum(
        sites: &[Site],
        old: &Layout,
        allowed: impl Fn(&[usize], &[usize]) -> bool,
    ) -> Option<(usize, usize, usize)> {
        let open = Vec::from_iter((0..sites.len()).filter(|&at| sites[at].role == Role::Open));
        let subset =
            |bits: usize| Vec::from_iter(open.iter().copied().filter(|at| bits >> at & 1 == 1));
        let subsets = BTreeSet::from_iter((0..1 << sites.len()).map(subset));
        let layouts = old.iter().fold(vec![Layout::new()], |layouts, old| {
            let choices = subsets.iter().filter(|new| new.len() == old.len() && allowed(old, new));
            let longer = choices.flat_map(|new| {
                layouts.iter().map(move |layout| [&layout[..], std::slice::from_ref(new)].concat())
            });
            longer.collect()
        });
        layouts.iter().map(|new| score(sites, old, new)).min()
    }

    #[test]
    fn no_layout_is_better_than_the_planned_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..150 {
            let (brokers, racks, drained) = (rng.usize(3..=5), rng.usize(1..=3), rng.usize(..8));
            let sites = Vec::from_iter((0..brokers).map(|broker| Site {
                rack: rng.usize(..racks),
                role: if broker == drained { Role::Drained } else { Role::Open },
            }));
            let old = Layout::from_iter((0..rng.usize(1..=4)).map(|_| {
                let (among, factor) = (rng.usize(3..=brokers), rng.usize(1..=3));
                rng.choose_multiple(0..among, factor)
            }));
            let planned = |plan: Result<Layout, _>| plan.ok().map(|new| score(&sites, &old, &new));
            let best = optimum(&sites, &old, |_, _| true);
            assert_eq!(planned(rebalance(&sites, &old)), best, "{sites:?} {old:?}");
            let best = optimum(&sites, &old, |old, new| {
                old.iter().all(|broker| *broker == drained || new.contains(broker))
            });
            assert_eq!(planned(drain(&sites, &old)), best, "{sites:?} {old:?}");
        }
    }

    #[test]
    fn new_brokers_get_their_share_and_a_second_run_changes_nothing() {
        let sites = Vec::from_iter((0..12).map(|it| Site { rack: it % 3, role: Role::Open }));
        let old = Layout::from_iter((0..6000).map(|it| (it..it + 3).map(|at| at % 9).collect()));
        let new = rebalance(&sites, &old).unwrap();
        assert_eq!(score(&sites, &old, &new), (0, 12 * 1500 * 1500, 3 * 1500));
        assert!((0..12).all(|broker| new.iter().filter(|it| it[0] == broker).count() == 500));
        assert_eq!(rebalance(&sites, &new), Ok(new));
    }

    #[test]
    fn a_broker_that_is_down_keeps_its_replicas_and_gets_none() {
        let sites = [Role::Drained, Role::Closed, Role::Open].map(|role| Site { rack: 0, role });
        assert_eq!(drain(&sites, &vec![vec![0, 1], vec![0]]), Ok(vec![vec![2, 1], vec![2]]));
        assert_eq!(drain(&sites, &vec![vec![1], vec![0, 2]]), Err(TooFewBrokers(1)));
    }
}
