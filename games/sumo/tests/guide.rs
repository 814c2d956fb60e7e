//! The guide's program, run as the guide says.
#![allow(clippy::disallowed_methods, reason = "these tests do I/O")]

// The guide's game as it was released, which must keep compiling unchanged.
#[allow(dead_code)]
#[path = "released/sumo.rs"]
#[rustfmt::skip]
mod released;

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use hushnet_e2e::binary::{Process, use_binary};

const SUMO: &str = env!("CARGO_BIN_EXE_sumo");

#[test]
fn it_has_the_commands() {
    hushnet_e2e::packaging::try_game(SUMO.as_ref(), 3600).unwrap();
}

#[test]
#[ignore = "needs Xvfb, xdotool and Mesa"]
fn a_key_in_its_window_takes_a_seat() {
    use_binary(SUMO);
    let ((reader, writer), mut number) = (std::io::pipe().unwrap(), String::new());
    let screen = "-displayfd 1 -nolisten tcp -noreset -screen 0 640x480x24".split(' ');
    let screen =
        Process::of(Command::new("Xvfb").args(screen).stdout(writer).stderr(Stdio::null()))
            .unwrap();
    BufReader::new(reader).read_line(&mut number).unwrap();
    let on_screen = |program, arguments: &[&str]| {
        let mut command = Command::new(program);
        Process::of(
            command
                .env("DISPLAY", format!(":{}", number.trim()))
                .args(arguments)
                .stdout(Stdio::piped()),
        )
        .unwrap()
    };
    let (_server, url) = Process::serve(None, "serve --in-memory --listen 127.0.0.1:0").unwrap();
    let mut window = on_screen(SUMO, &[&url]);
    let has_played = (0..60).any(|_| {
        on_screen("xdotool", &["keyup", "Right", "keydown", "Right"]).text().unwrap();
        Process::start(&format!("watch {url} --seconds 2 --json")).and_then(Process::json).unwrap()
            ["players_seen"]
            == 1
    });
    assert!(has_played && window.outcome().unwrap().is_none());
    drop(window);
    screen.signal("TERM").unwrap();
}
