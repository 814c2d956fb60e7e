//! Fuzz targets. Each accepts any bytes, and panics only if it finds a defect.
//!
//! Random bytes would not get past a decoder. So each target produces real messages or files, and
//! its input decides how they are mangled.

mod directory;
mod events;
mod mangle;
mod stored;

pub use directory::lobbies;
pub use events::{hosted, mesh};
pub use stored::files;

#[cfg(test)]
#[allow(clippy::disallowed_methods, reason = "it reads the inputs")]
mod tests {
    use std::fs;

    use hushnet_base::Rng;

    /// Runs the inputs that have found defects, and some random ones.
    fn exercise(name: &str, target: fn(&[u8]), rounds: u64) {
        let folder = format!("{}/regressions/{name}", env!("CARGO_MANIFEST_DIR"));
        for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
            println!("{}", path.display());
            target(&fs::read(path).unwrap());
        }
        for seed in 0..rounds {
            let mut rng = Rng::new(seed);
            println!("seed {seed}");
            target(&(0..rng.below(400)).map(|_| rng.bits() as u8).collect::<Vec<_>>());
        }
    }

    #[test]
    fn mangled_messages_of_a_hosted_event_panic_nobody_and_spare_its_bystander() {
        exercise("hosted", super::hosted, 200);
    }

    #[test]
    fn mangled_messages_panic_no_peer_of_a_mesh() {
        exercise("mesh", super::mesh, 200);
    }

    #[test]
    fn mangled_requests_and_tickets_panic_no_directory() {
        exercise("lobbies", super::lobbies, 500);
    }

    #[test]
    fn mangled_files_are_read_or_refused() {
        exercise("files", super::files, 1000);
    }
}
