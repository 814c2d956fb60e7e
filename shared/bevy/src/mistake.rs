//! The mistakes in a game's rules that would make peers disagree.

use bevy_ecs::{component::ComponentId, world::World};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Mistake {
    #[error(
        "{user} uses `{name}`, which is not registered, so a rollback would lose it. {}",
        advice_for(name)
    )]
    Unregistered { user: String, name: String },
    #[error(
        "{user} uses `{param}`, which remembers earlier ticks, and is neither rolled back nor sent to a late joiner. {advice}"
    )]
    HiddenState { user: String, param: &'static str, advice: &'static str },
    #[error(
        "the systems `{0}` and `{1}` can run in either order, but {2}. Order them with `chain`, `before` or `after`"
    )]
    Ambiguous(String, String, String),
    #[error("the systems cannot be ordered: {0}")]
    Unordered(String),
    #[error("two registered types are named `{0}`. A snapshot has only that name, so rename one")]
    SameName(String),
    #[error(
        "the component `{0}` has hooks, which a rollback would run again. Use a system instead"
    )]
    Hooks(String),
    #[error(
        "the component `{0}` has sparse set storage, whose order cannot be restored. Use the default storage"
    )]
    SparseSet(String),
    #[error("a system has removed the resource `{0}`. Keep an `Option` in it instead")]
    RemovedResource(String),
}

/// What to do about a type that is not registered. Some that Bevy's users reach for cannot be.
fn advice_for(name: &str) -> &'static str {
    match name.split('<').next().unwrap_or(name) {
        "Time" => "Count ticks with `inputs.number()` and `inputs.rate()`",
        "ButtonInput" | "Gamepad" | "Touches" => {
            "Set the `Intent` in the app, and read it with `inputs.query`"
        }
        "SimId" => "In the rules, get it from `Res<SimIds>`",
        "Observer" | "EventWrapperComponent" => "The rules have no observers, so use a message",
        "Transform" | "GlobalTransform" => {
            "Give the rules a position of their own, and follow it with `Interpolation`"
        }
        "Messages" => "Register it with `rules.message`",
        _ => "Register it in `EcsGame::build`, or keep it in the app's world",
    }
}

/// A type's name without its module.
pub(crate) fn short_name<T>() -> String {
    disqualified::ShortName::of::<T>().to_string()
}

pub(crate) fn component_name(world: &World, id: ComponentId) -> String {
    world.components().get_name(id).map(|name| name.shortname().to_string()).unwrap_or_default()
}
