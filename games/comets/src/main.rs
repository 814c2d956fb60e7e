//! Comets, as a window, a command line and a page.

mod rules;
mod tools;
#[cfg(feature = "window")]
mod window;

use rules::Comets;

#[cfg(not(target_family = "wasm"))]
fn main() -> std::process::ExitCode {
    #[cfg(feature = "window")]
    if std::env::args().nth(1).is_some_and(|word| word == "window") {
        let outcome = window::run(&Vec::from_iter(std::env::args().skip(2)));
        return u8::from(outcome.inspect_err(|error| eprintln!("error: {error}")).is_err()).into();
    }
    hushnet::Cli::new().game::<Comets>("comets").run()
}

#[cfg(target_family = "wasm")]
fn main() {
    hushnet::Page::new().game::<Comets>().run();
}
