//! Evens out bytes and traffic, and leaves the brokers' numbers of items as even as they are.
//!
//! The best plan is a packing problem. This is a local search instead: it swaps an item of a
//! fuller broker for a lighter one of an emptier broker, for as long as that is worth the copying.

use std::collections::BTreeSet;

use super::Load;

/// Two brokers are level if they differ by less than this part of the mean.
const TOLERANCE: f64 = 0.1;
/// A lower mean counts as this, so that nothing moves for the sake of a trifle.
const LEAST_MEAN: [f64; 2] = [100e6, 100e3];
/// Bounds the time that a plan takes.
const MAX_SWAPS: usize = 2000;

/// Bytes and traffic, each as a part of its mean over the brokers.
type Weight = [f64; 2];

fn dot(a: Weight, b: Weight) -> f64 {
    a[0] * b[0] + a[1] * b[1]
}

fn minus(a: Weight, b: Weight) -> Weight {
    [a[0] - b[0], a[1] - b[1]]
}

struct Level<'a, F> {
    current: &'a mut [Vec<usize>],
    weights: Vec<Weight>,
    may_move: F,
    /// By broker.
    items: Vec<BTreeSet<usize>>,
    totals: Vec<Weight>,
}

/// `loads` has one for each item, and `may_move` is as for [`super::spread::even_out`].
pub fn level(
    brokers: usize,
    loads: &[Load],
    current: &mut [Vec<usize>],
    may_move: impl Fn(usize, &[usize], usize, usize) -> bool,
) {
    let raw = |load: &Load| [load.bytes as f64, load.bytes_per_second as f64];
    let in_use = BTreeSet::from_iter(current.iter().flatten()).len().max(1) as f64;
    let means = [0, 1].map(|kind| {
        let each = loads.iter().zip(&*current).map(|(it, on)| raw(it)[kind] * on.len() as f64);
        (each.sum::<f64>() / in_use).max(LEAST_MEAN[kind])
    });
    let weights = loads.iter().map(|it| [0, 1].map(|kind| raw(it)[kind] / means[kind])).collect();
    let (items, totals) = (vec![BTreeSet::new(); brokers], vec![[0.0; 2]; brokers]);
    let mut level = Level { current, weights, may_move, items, totals };
    for item in 0..loads.len() {
        level.current[item].clone().into_iter().for_each(|broker| level.add(item, broker));
    }
    for _ in 0..MAX_SWAPS {
        let Some((from, to, (heavy, light))) = level.next_swap() else { return };
        level.shift(heavy, from, to);
        light.into_iter().for_each(|light| level.shift(light, to, from));
    }
}

/// An item, and the one that it is swapped for, if any.
type Swap = (usize, Option<usize>);

impl<F: Fn(usize, &[usize], usize, usize) -> bool> Level<'_, F> {
    fn add(&mut self, item: usize, broker: usize) {
        self.items[broker].insert(item);
        self.totals[broker] = minus(self.totals[broker], self.weights[item].map(|it| -it));
    }

    fn shift(&mut self, item: usize, from: usize, to: usize) {
        self.current[item].iter_mut().filter(|it| **it == from).for_each(|it| *it = to);
        self.items[from].remove(&item);
        self.totals[from] = minus(self.totals[from], self.weights[item]);
        self.add(item, to);
    }

    /// Between the two brokers that differ most, of those that have one.
    fn next_swap(&self) -> Option<(usize, usize, Swap)> {
        let brokers = 0..self.items.len();
        let mut pairs = Vec::from_iter(brokers.clone().flat_map(|from| {
            brokers.clone().map(move |to| (from, to, minus(self.totals[from], self.totals[to])))
        }));
        pairs.retain(|(.., gap)| gap.iter().any(|&it| it > TOLERANCE));
        pairs.sort_by(|a, b| dot(b.2, b.2).total_cmp(&dot(a.2, a.2)));
        pairs
            .into_iter()
            .find_map(|(from, to, gap)| Some((from, to, self.best_swap(from, to, gap)?)))
    }

    fn best_swap(&self, from: usize, to: usize, gap: Weight) -> Option<Swap> {
        let movable = |from: usize, to: usize| {
            Vec::from_iter(self.items[from].iter().copied().filter(|&item| {
                let on = &self.current[item];
                !on.contains(&to) && (self.may_move)(item, on, from, to)
            }))
        };
        let (outgoing, incoming) = (movable(from, to), movable(to, from));
        let along_gap = |a: &&usize, b: &&usize| {
            dot(self.weights[**a], gap).total_cmp(&dot(self.weights[**b], gap))
        };
        let (heaviest, lightest) =
            (*outgoing.iter().max_by(along_gap)?, incoming.iter().min_by(along_gap).copied());
        let may_give = self.items[from].len() > self.items[to].len();
        // Trying each pair would take the square of their number.
        let gifts = outgoing.iter().filter(|_| may_give).map(|&it| (it, None));
        let for_lightest = outgoing.iter().filter_map(|&it| Some((it, Some(lightest?))));
        let of_heaviest = incoming.iter().map(|&it| (heaviest, Some(it)));
        let gains = gifts.chain(for_lightest).chain(of_heaviest).filter_map(|swap: Swap| {
            let (out, back) =
                (self.weights[swap.0], swap.1.map_or([0.0; 2], |it| self.weights[it]));
            let net = minus(out, back);
            // By how much the sum of the squared totals falls, halved.
            let gain = dot(net, minus(gap, net));
            let copied = dot(out, out).sqrt() + dot(back, back).sqrt();
            (gain > 0.1 * copied * dot(gap, gap).sqrt()).then_some((gain, swap))
        });
        // The first of equals, so that a gift wins over a swap for an empty item.
        gains.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, swap)| swap)
    }
}
