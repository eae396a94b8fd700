//! The sticky assignor: even loads, with each task where its state is as far as those allow.

use std::collections::{BTreeMap, BTreeSet};

use crate::group::records::{Role, Task, Tasks};

pub struct Candidate<'a> {
    pub process: &'a str,
    pub current: &'a Tasks,
}

struct Plan<'a> {
    members: &'a [Candidate<'a>],
    /// The members that have each task now, in each role.
    holders: BTreeMap<&'a Task, Vec<usize>>,
    targets: Vec<Tasks>,
    /// Each member's number of tasks, and its place.
    by_load: BTreeSet<(usize, usize)>,
    /// How many tasks each may have, and how many members may still have one more.
    quota: (usize, usize),
}

/// `tasks` are the active ones, each with whether it has state. No process gets a task twice, so
/// there may be fewer standbys than asked for.
pub fn assign(members: &[Candidate], tasks: &[(Task, bool)], standbys: usize) -> Vec<Tasks> {
    if members.is_empty() {
        return Vec::new();
    }
    let mut plan = Plan {
        members,
        holders: BTreeMap::new(),
        targets: vec![Tasks::new(); members.len()],
        by_load: (0..members.len()).map(|member| (0, member)).collect(),
        quota: (tasks.len() / members.len(), tasks.len() % members.len()),
    };
    for (member, candidate) in members.iter().enumerate() {
        candidate.current.iter().for_each(|it| plan.holders.entry(it).or_default().push(member));
    }
    // So that a member that must give some up keeps a part of each subtopology.
    let mut open = Vec::from_iter(tasks.iter().map(|(task, _)| task));
    open.sort_by_key(|task| task.partition);
    let mut owners = BTreeMap::new();
    for role in [Role::Active, Role::Standby] {
        open.retain(|&task| {
            let keeper = plan.keeper(task, role, &[]);
            owners.extend(keeper.map(|member| (task, plan.give(member, task.clone()))));
            keeper.is_none()
        });
    }
    open.sort();
    for task in open {
        let member = plan.least_loaded(&[]).expect("there is a member");
        owners.insert(task, plan.give(member, task.clone()));
    }

    let processes = BTreeSet::from_iter(members.iter().map(|it| it.process));
    let standbys = standbys.min(processes.len() - 1);
    let stateful = tasks.iter().filter(|(_, has_state)| *has_state);
    let mut copies = Vec::from_iter(stateful.map(|(task, _)| (task, vec![owners[task]])));
    plan.share_out(tasks.len() + copies.len() * standbys);
    for role in [Some(Role::Standby), Some(Role::Active), None] {
        for (task, taken) in &mut copies {
            while taken.len() <= standbys
                && let Some(member) = match role {
                    Some(role) => plan.keeper(task, role, taken),
                    None => plan.least_loaded(taken),
                }
            {
                taken.push(plan.give(member, task.in_role(Role::Standby)));
            }
        }
    }
    plan.targets
}

impl<'a> Plan<'a> {
    fn share_out(&mut self, total: usize) {
        let (each, extras) = (total / self.members.len(), total % self.members.len());
        let above = self.targets.iter().filter(|it| it.len() > each).count();
        self.quota = (each, extras.saturating_sub(above));
    }

    /// A member that has the task in `role` now, has room for it, and is in no `taken` process.
    fn keeper(&self, task: &Task, role: Role, taken: &[&str]) -> Option<usize> {
        let most = self.quota.0 + usize::from(self.quota.1 > 0);
        let holders = self.holders.get(&task.in_role(role))?.iter().copied();
        let able = holders.filter(|&it| !taken.contains(&self.members[it].process));
        able.min_by_key(|&it| self.targets[it].len()).filter(|&it| self.targets[it].len() < most)
    }

    fn least_loaded(&self, taken: &[&str]) -> Option<usize> {
        self.by_load.iter().map(|it| it.1).find(|&it| !taken.contains(&self.members[it].process))
    }

    /// Gives the member's process.
    fn give(&mut self, member: usize, task: Task) -> &'a str {
        let load = self.targets[member].len();
        self.by_load.remove(&(load, member));
        self.by_load.insert((load + 1, member));
        self.quota.1 = self.quota.1.saturating_sub(usize::from(load == self.quota.0));
        self.targets[member].insert(task);
        self.members[member].process
    }
}
