//! Orders a game's systems, and refuses an order that is left to chance.

use bevy_ecs::{
    component::ComponentId,
    prelude::*,
    schedule::{
        InternedSystemSet, ScheduleBuildSettings, ScheduleConfigs, SingleThreadedExecutor,
        SystemKey,
    },
};

use crate::{
    IntoSimSystems,
    mistake::{Mistake, component_name, short_name},
    params::OutputOrder,
    systems::{CommandOrder, Configs, DryRun, Inspect, refuse_hidden_state, set_of},
};

type Make = Box<dyn FnOnce(Inspect<'_>) -> Result<Configs, Mistake>>;
type Configure = Box<dyn FnOnce(Configs) -> Result<Configs, Mistake>>;

/// Systems that have just been added. The methods mean the same as in Bevy.
///
/// Two systems need an order if one writes what the other uses, or if either has `Commands`.
pub struct Systems {
    make: Make,
    steps: Vec<Configure>,
}

impl Systems {
    fn then(&mut self, step: impl FnOnce(Configs) -> Configs + 'static) -> &mut Self {
        self.steps.push(Box::new(|systems| Ok(step(systems))));
        self
    }

    /// Runs the systems of a tuple one after the other.
    pub fn chain(&mut self) -> &mut Self {
        self.then(Configs::chain)
    }

    /// Runs the systems before a system or a set.
    pub fn before<M>(&mut self, other: impl IntoSystemSet<M>) -> &mut Self {
        let other = set_of(other);
        self.then(move |systems| systems.before(other))
    }

    /// Runs the systems after a system or a set.
    pub fn after<M>(&mut self, other: impl IntoSystemSet<M>) -> &mut Self {
        let other = set_of(other);
        self.then(move |systems| systems.after(other))
    }

    /// Adds the systems to a set.
    pub fn in_set(&mut self, set: impl SystemSet) -> &mut Self {
        self.then(move |systems| systems.in_set(set))
    }

    /// Runs the systems only in ticks in which the condition holds.
    pub fn run_if<M, C: SystemCondition<M> + 'static>(&mut self, condition: C) -> &mut Self {
        self.steps.push(Box::new(|systems| {
            refuse_hidden_state::<(C, M)>(format!("the condition `{}`", short_name::<C>()))?;
            Ok(systems.run_if(condition))
        }));
        self
    }
}

/// What a schedule is made of, before it has a world.
#[derive(Default)]
pub(crate) struct SchedulePlan {
    systems: Vec<Systems>,
    pub sets: Vec<ScheduleConfigs<InternedSystemSet>>,
}

impl SchedulePlan {
    pub fn add<M>(&mut self, systems: impl IntoSimSystems<M>) -> &mut Systems {
        let make: Make = Box::new(|inspect| systems.into_sim_configs(inspect));
        self.systems.push_mut(Systems { make, steps: Vec::new() })
    }

    /// A schedule that is not ordered yet, and so can [`find_tables`].
    pub fn into_schedule(self, inspect: Inspect<'_>) -> Result<Schedule, Mistake> {
        let mut schedule = single_threaded();
        for Systems { make, steps } in self.systems {
            let systems =
                steps.into_iter().try_fold(make(inspect)?, |systems, step| step(systems))?;
            schedule.add_systems(systems);
        }
        for sets in self.sets {
            schedule.configure_sets(sets);
        }
        Ok(schedule)
    }
}

pub(crate) fn single_threaded() -> Schedule {
    let settings = ScheduleBuildSettings { report_sets: false, ..ScheduleBuildSettings::new() };
    let mut schedule = Schedule::default();
    schedule.set_executor(SingleThreadedExecutor::new()).set_build_settings(settings);
    schedule
}

/// Lets the queries of all systems find the world's new tables.
pub(crate) fn find_tables(schedule: &mut Schedule, world: &mut World) {
    let graph = schedule.graph_mut();
    graph.initialize(world);
    world.insert_resource(DryRun(true));
    for key in graph.systems.iter().map(|(key, ..)| key).collect::<Vec<_>>() {
        graph.systems[key].run_without_applying_deferred((), world).expect("a dry run cannot fail");
    }
    world.insert_resource(DryRun(false));
}

/// Works out the order in which the systems run.
pub(crate) fn order(schedule: &mut Schedule, world: &mut World) -> Result<(), Mistake> {
    if let Err(error) = schedule.initialize(world) {
        let cause = error.to_string(schedule.graph(), world);
        return Err(Mistake::Unordered(cause.split_whitespace().collect::<Vec<_>>().join(" ")));
    }
    let Some((a, b, shared)) = schedule.graph().conflicting_systems().first() else {
        return Ok(());
    };
    let name = |wanted: &SystemKey| {
        let found = schedule.systems().into_iter().flatten().find(|(key, _)| key == wanted);
        found.map(|(_, system)| system.name().to_string()).unwrap_or_default()
    };
    Err(Mistake::Ambiguous(name(a), name(b), describe_conflict(world, shared)))
}

fn describe_conflict(world: &World, shared: &[ComponentId]) -> String {
    match shared.last().copied() {
        None => "they can use the same entities".to_owned(),
        id if id == world.component_id::<CommandOrder>() => "one of them has `Commands`".to_owned(),
        id if id == world.component_id::<OutputOrder>() => "both have `Outputs`".to_owned(),
        Some(id) => format!("both use `{}`", component_name(world, id)),
    }
}
