//! Spreads things over brokers as evenly as the rules allow, with the fewest moves.
//!
//! This is a minimum-cost flow, solved by successive shortest paths. A path is a chain of moves
//! from a fuller broker to an emptier one: one that cannot give to it directly may through a third.
//! Brokers are numbered from zero, and each item, such as a partition, is on a set of them.

/// A move takes back an earlier one, redirects an earlier one, or is a new one.
const COSTS: [i64; 3] = [-1, 0, 1];

/// Compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Price {
    unevenness: i64,
    moves: i64,
    steps: usize,
}

#[derive(Clone, Copy)]
struct Step {
    from: usize,
    to: usize,
    cost: i64,
}

/// What could go from one broker to another.
#[derive(Clone, Default)]
struct Route {
    /// For each of [`COSTS`].
    items: [i64; 3],
    /// The search for an item goes on from here, so that it passes each only about once.
    cursor: usize,
}

struct Spread<'a, F> {
    original: &'a [Vec<usize>],
    current: &'a mut [Vec<usize>],
    may_move: F,
    loads: Vec<i64>,
    routes: Vec<Vec<Route>>,
}

/// Changes `current`, in which no item may be further from `original` than the rules demand.
///
/// `may_move` gets an item's number, its brokers, one of those, and one that is not. Among equal
/// moves, those of earlier items come first.
pub fn even_out(
    brokers: usize,
    original: &[Vec<usize>],
    current: &mut [Vec<usize>],
    may_move: impl Fn(usize, &[usize], usize, usize) -> bool,
) {
    let routes = vec![vec![Route::default(); brokers]; brokers];
    let mut spread = Spread { original, current, may_move, loads: vec![0; brokers], routes };
    (0..original.len()).for_each(|item| spread.count(item, 1));
    while let Some(chain) = spread.best_chain() {
        // All are chosen first, since one item may serve two steps.
        let chosen = Vec::from_iter(chain.into_iter().map(|step| (spread.item_for(step), step)));
        for (item, Step { from, to, .. }) in chosen {
            spread.count(item, -1);
            spread.current[item].iter_mut().filter(|it| **it == from).for_each(|it| *it = to);
            spread.count(item, 1);
        }
    }
}

impl<F: Fn(usize, &[usize], usize, usize) -> bool> Spread<'_, F> {
    fn cost(&self, item: usize, from: usize, to: usize) -> Option<i64> {
        let now = &self.current[item];
        let is_new = |broker| i64::from(!self.original[item].contains(&broker));
        let is_allowed =
            now.contains(&from) && !now.contains(&to) && (self.may_move)(item, now, from, to);
        is_allowed.then(|| is_new(to) - is_new(from))
    }

    /// Adds an item to the loads and the routes, or with -1 takes it out.
    fn count(&mut self, item: usize, change: i64) {
        for from in self.current[item].clone() {
            self.loads[from] += change;
            for to in 0..self.loads.len() {
                if let Some(cost) = self.cost(item, from, to) {
                    self.routes[from][to].items[(cost + 1) as usize] += change;
                }
            }
        }
    }

    /// Bellman-Ford, from all brokers at once. `None` if no chain is an improvement.
    fn best_chain(&self) -> Option<Vec<Step>> {
        let brokers = 0..self.loads.len();
        let start = |load: &i64| Price { unevenness: -load, moves: 0, steps: 0 };
        let mut prices = Vec::from_iter(self.loads.iter().map(start));
        let mut last_steps = vec![None; brokers.len()];
        for _ in brokers.clone() {
            let before = prices.clone();
            for (from, routes) in self.routes.iter().enumerate() {
                for (to, route) in routes.iter().enumerate() {
                    let Some(cheapest) = route.items.iter().position(|&it| it > 0) else {
                        continue;
                    };
                    let (cost, Price { unevenness, moves, steps }) =
                        (COSTS[cheapest], prices[from]);
                    let price = Price { unevenness, moves: moves + cost, steps: steps + 1 };
                    if price < prices[to] {
                        (prices[to], last_steps[to]) = (price, Some(Step { from, to, cost }));
                    }
                }
            }
            if prices == before {
                break;
            }
        }
        // Half the change in the sum of the squared loads.
        let total = |end: usize| Price {
            unevenness: prices[end].unevenness + self.loads[end] + 1,
            ..prices[end]
        };
        let end = brokers.min_by_key(|&end| total(end))?;
        let chain = std::iter::successors(last_steps[end], |step| last_steps[step.from]);
        (total(end) < start(&0)).then(|| chain.collect())
    }

    fn item_for(&mut self, Step { from, to, cost }: Step) -> usize {
        let cursor = self.routes[from][to].cursor;
        let mut items = (cursor..self.current.len()).chain(0..cursor);
        let item = items.find(|&item| self.cost(item, from, to) == Some(cost));
        self.routes[from][to].cursor = item.expect("the route has counted one");
        self.routes[from][to].cursor
    }
}
