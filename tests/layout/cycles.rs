//! Cycles between a crate's top-level modules. Each item of the root file counts as one too, so
//! that no cycle can hide there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    modules::{Crate, absolute},
    paths::{implemented_type, item_name, mentioned_in},
};

/// A large tangle has hundreds. The shortest are the ones to start with.
const MAX_REPORTED: usize = 10;

/// For each module, those that it uses, and one place where it does.
type Graph = BTreeMap<String, BTreeMap<String, String>>;

/// Describes the shortest cycles, with a file for each edge.
pub fn find(parsed: &Crate) -> Vec<String> {
    let graph = dependencies(parsed);
    let edges = graph.iter().flat_map(|(from, used)| used.keys().map(move |to| (from, to)));
    let cycles = edges.filter_map(|(from, to)| {
        let mut cycle = shortest_path(&graph, to, from)?;
        // The root file's items may refer to each other.
        cycle.iter().find(|&&name| parsed.modules.contains_key(&[name.to_owned()][..]))?;
        let first = (0..cycle.len()).min_by_key(|&index| cycle[index])?;
        cycle.rotate_left(first);
        cycle.push(cycle[0]);
        Some((cycle.len(), cycle))
    });
    let describe = |(_, cycle): (_, Vec<&str>)| {
        let edge = |it: &[&str]| format!("\n    {} -> {}: {}", it[0], it[1], graph[it[0]][it[1]]);
        format!("cycle {}{}", cycle.join(" -> "), String::from_iter(cycle.windows(2).map(edge)))
    };
    BTreeSet::from_iter(cycles).into_iter().take(MAX_REPORTED).map(describe).collect()
}

fn dependencies(parsed: &Crate) -> Graph {
    let mut graph = Graph::new();
    for (location, module) in &parsed.modules {
        for item in &module.items {
            let from = (location.first().cloned().or_else(|| item_name(item)))
                .or_else(|| parsed.top_level_of(&implemented_type(item)?));
            let Some(from) = from else { continue };
            for path in mentioned_in(item) {
                if let Some(to) = target(parsed, location, &path).filter(|to| *to != from) {
                    let place = || format!("{} uses {}", module.file.display(), path.join("::"));
                    graph.entry(from.clone()).or_default().entry(to).or_insert_with(place);
                }
            }
        }
    }
    graph
}

/// The top-level module that `path` reaches, if it is written in the module at `location`.
fn target(parsed: &Crate, location: &[String], path: &[String]) -> Option<String> {
    let first = path.first()?;
    if ["crate", "super", "self"].contains(&first.as_str()) {
        return parsed.top_level_of(&absolute(location, path));
    }
    // A lone name that is also a module's is a variable.
    let is_variable = path.len() == 1 && parsed.modules.contains_key(path);
    (!is_variable && parsed.is_from_root(location, first)).then(|| parsed.top_level_of(path))?
}

fn shortest_path<'a>(graph: &'a Graph, start: &'a str, goal: &str) -> Option<Vec<&'a str>> {
    let (mut queue, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::from([start]));
    while let Some(path) = queue.pop_front() {
        let last = path[path.len() - 1];
        if last == goal {
            return Some(path);
        }
        let next = graph.get(last).into_iter().flat_map(BTreeMap::keys).map(String::as_str);
        queue.extend(next.filter(|it| seen.insert(it)).map(|it| [&path[..], &[it]].concat()));
    }
    None
}
