//! Wraps a game's systems, so that their queries visit tables in the same order on every peer.
//!
//! A Bevy query visits tables in the order in which it has found them. If it finds several at once,
//! it takes them from a hash map, whose order depends on the world's history and on the platform. So
//! each query is shown the tables one at a time, while its world is built. A query looks for tables
//! only when its system runs, so the wrapper can run a system without calling its function.

use std::{
    any::{type_name, type_name_of_val},
    marker::PhantomData,
};

use bevy_ecs::{
    prelude::*,
    schedule::{InternedSystemSet, ScheduleConfigs},
    system::{
        IntoResult, RunSystemError, ScheduleSystem, SystemParam, SystemParamItem,
        SystemParamValidationError,
    },
};
use variadics_please::all_tuples;

use crate::mistake::{Mistake, short_name};

pub(crate) type Configs = ScheduleConfigs<ScheduleSystem>;

/// Whether systems only look for new tables.
#[derive(Resource, Default)]
pub(crate) struct DryRun(pub bool);

/// A system with `Commands` writes this, and every other reads it. So Bevy reports the pair if it has
/// no order, which would leave open whether the other sees the commands' results.
#[derive(Resource, Default)]
pub(crate) struct CommandOrder;

/// The set of all systems that were made from one function. Bevy's own such set cannot be joined by
/// a wrapper.
#[derive(SystemSet, Clone, Debug, PartialEq, Eq, Hash)]
struct FunctionSet(InternedSystemSet);

/// The set that stands for a user's set or function.
pub(crate) fn set_of<M>(set: impl IntoSystemSet<M>) -> InternedSystemSet {
    let set = set.into_system_set().intern();
    if set.system_type().is_some() { FunctionSet(set).intern() } else { set }
}

/// Fails if the type `P` names a parameter or a condition that keeps anything from one tick to the next.
pub(crate) fn refuse_hidden_state<P>(user: String) -> Result<(), Mistake> {
    const KEEP_IT: &str = "Keep the value in a registered resource";
    const MARK_IT: &str = "Use a registered marker component or a message";
    let refused = [
        (type_name::<Local<'_, ()>>(), "Local", KEEP_IT),
        (type_name::<Added<ChildOf>>(), "Added", MARK_IT),
        (type_name::<Changed<ChildOf>>(), "Changed", MARK_IT),
        (type_name::<RemovedComponents<'_, '_, ChildOf>>(), "RemovedComponents", MARK_IT),
        (type_name::<bevy_ecs::query::Spawned>(), "Spawned", MARK_IT),
        (type_name::<Ref<'_, ChildOf>>(), "Ref", MARK_IT),
        (type_name_of_val(&resource_added::<DryRun>), "resource_added", MARK_IT),
        (type_name_of_val(&resource_changed::<DryRun>), "resource_changed", MARK_IT),
    ];
    let is_used = |example: &str| {
        example.split_inclusive('<').take(1).any(|path| type_name::<P>().contains(path))
    };
    match refused.into_iter().find(|(example, ..)| is_used(example)) {
        Some((_, param, advice)) => Err(Mistake::HiddenState { user, param, advice }),
        None => Ok(()),
    }
}

/// A system's parameters. Bevy stops at the first that is not available, such as a `Single` in an
/// empty world, and a dry run has to reach them all.
pub trait Params: SystemParam {
    /// The parameters, each as a `Result`.
    type Each: SystemParam;

    fn all<'w, 's>(
        each: SystemParamItem<'w, 's, Self::Each>,
    ) -> Result<SystemParamItem<'w, 's, Self>, SystemParamValidationError>;
}

macro_rules! impl_params {
    ($(($P:ident, $p:ident)),*) => {
        impl<$($P: SystemParam),*> Params for ($($P,)*) {
            type Each = ($(Result<$P, SystemParamValidationError>,)*);

            fn all<'w, 's>(
                ($($p,)*): SystemParamItem<'w, 's, Self::Each>,
            ) -> Result<SystemParamItem<'w, 's, Self>, SystemParamValidationError> {
                Ok(($($p?,)*))
            }
        }
    };
}

all_tuples!(impl_params, 0, 16, P, p);

/// `Order` is the access to [`CommandOrder`].
struct Wrapper<F, Order>(F, PhantomData<fn() -> Order>);

impl<M, F, Order> SystemParamFunction<M> for Wrapper<F, Order>
where
    F: SystemParamFunction<M, In = (), Out: IntoResult<()>, Param: Params>,
    Order: SystemParam + 'static,
{
    type In = ();
    type Out = Result<(), RunSystemError>;
    type Param = (Res<'static, DryRun>, Order, <F::Param as Params>::Each);

    fn run(
        &mut self,
        (): (),
        (dry_run, _, each): SystemParamItem<'_, '_, Self::Param>,
    ) -> Self::Out {
        if dry_run.0 {
            return Ok(());
        }
        self.0.run((), F::Param::all(each)?).into_result()
    }
}

fn wrap<M: 'static, F, Order: SystemParam + 'static>(function: F) -> ScheduleSystem
where
    F: SystemParamFunction<M, In = (), Out: IntoResult<()>, Param: Params>,
{
    let wrapper = Wrapper::<F, Order>(function, PhantomData);
    let system =
        IntoSystem::<(), (), (bevy_ecs::system::IsFunctionSystem, M)>::into_system(wrapper);
    Box::new(system.with_name(short_name::<F>()))
}

/// Is given each system in turn, to initialize and check it.
pub type Inspect<'a> = &'a mut dyn FnMut(&mut ScheduleSystem) -> Result<(), Mistake>;

/// A function that is a Bevy system, or a tuple of them. Exclusive systems are not supported.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a system of a simulation, or a tuple of them",
    note = "put `chain`, `before`, `after`, `in_set` and `run_if` after the call: `rules.add_systems((a, b)).chain()`",
    note = "a simulation's system cannot take `&mut World`, and a closure can capture only `Copy` values"
)]
pub trait IntoSimSystems<Marker>: 'static {
    #[doc(hidden)]
    fn into_sim_configs(self, inspect: Inspect<'_>) -> Result<Configs, Mistake>;
}

#[doc(hidden)]
pub struct IsFunction;

impl<M: 'static, F> IntoSimSystems<(IsFunction, M)> for F
where
    F: SystemParamFunction<M, In = (), Out: IntoResult<()>, Param: Params> + Copy,
{
    fn into_sim_configs(self, inspect: Inspect<'_>) -> Result<Configs, Mistake> {
        refuse_hidden_state::<M>(format!("the system `{}`", short_name::<F>()))?;
        let mut system = wrap::<M, F, Res<'static, CommandOrder>>(self);
        inspect(&mut system)?;
        if system.has_deferred() {
            system = wrap::<M, F, ResMut<'static, CommandOrder>>(self);
        }
        Ok(system.in_set(set_of::<(bevy_ecs::system::IsFunctionSystem, M)>(self)))
    }
}

#[doc(hidden)]
pub struct IsTuple;

macro_rules! impl_tuples {
    ($(($M:ident, $S:ident, $s:ident)),*) => {
        impl<$($M, $S: IntoSimSystems<$M>),*> IntoSimSystems<(IsTuple, ($($M,)*))> for ($($S,)*) {
            fn into_sim_configs(self, inspect: Inspect<'_>) -> Result<Configs, Mistake> {
                let ($($s,)*) = self;
                Ok(($($s.into_sim_configs(inspect)?,)*).into_configs())
            }
        }
    };
}

all_tuples!(impl_tuples, 1, 20, M, S, s);
