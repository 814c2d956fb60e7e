//! Flags, variables and the settings file.

use std::fs;

use serde_json::Value;

use crate::{
    admin::Admin,
    errors::assert_fails,
    process::{address, serve, start, start_in},
};

#[test]
fn a_file_from_windows_reads_like_a_clean_one_and_yields_to_variables_and_flags() {
    let clean = "admin = \"127.0.0.1:0\" # any port\nmax-watchers = 5\narea = [\"main\"]\nlimit-loopback = false\n\
                 [serve]\nmax-watchers = 6\n[relay]\nmax-watchers = 7\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for (text, more, capacity) in [
        (clean, "", 6),
        (&windows, "", 6),
        (clean, "HUSHNET_MAX_WATCHERS=8", 8),
        (clean, "HUSHNET_MAX_WATCHERS=8 --max-watchers 9", 9),
    ] {
        let data = tempfile::tempdir().unwrap();
        let file = data.path().join("event.toml");
        fs::write(&file, text).unwrap();
        let _server = serve(data.path(), &format!("--config {} {more}", file.display()));
        assert_eq!(Admin::of(data.path()).rows("nodes")[0]["watcher_capacity"], capacity, "{more}");
    }
}

#[test]
fn all_errors_are_reported_together() {
    let data = tempfile::tempdir().unwrap();
    let file = data.path().join("event.toml");
    fs::write(&file, "sets = 3\nseats = 0\nretention = 1.5\ngame = \"chess\"\n[relay]\nbots = 1\n")
        .unwrap();
    let output = start(&format!(
        "serve --config {} --listen here HUSHNET_OPEN_TO_ALL=maybe",
        file.display()
    ))
    .output();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{text}");
    for words in [
        "no setting sets",
        "seats: 0 is not in",
        "retention: the value must be",
        "game: choose from arcade",
        "relay has no setting bots",
        "--listen: write HOST:PORT",
        "HUSHNET_OPEN_TO_ALL: choose",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    fs::write(&file, "seats = 1\nseats = 2\n").unwrap();
    assert_fails(&format!("serve HUSHNET_CONFIG={}", file.display()), 2, "line 2");
}

#[test]
fn the_log_can_be_json_and_names_who_has_acted() {
    let data = tempfile::tempdir().unwrap();
    let (server, _) = serve(data.path(), "--admin 127.0.0.1:0 --log-format json");
    Admin::of(data.path()).call("pause main --operator night-shift");
    let log = String::from_utf8(server.terminate().output().stderr).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines
            .iter()
            .any(|line| line["call"] == "PauseArea"
                && line["operator"] == "night-shift at 127.0.0.1"),
        "{log}"
    );
}

#[test]
fn a_tilde_is_the_home_folder_in_the_file_in_variables_and_in_flags() {
    let [home, work] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let run = |call: &str| start_in(work.path(), &format!("{call} HOME={}", home.path().display()));
    run("ticket keygen --key=~/signer --keys=~/keys.json").text();
    fs::write(
        home.path().join("event.toml"),
        "data = \"~/event\"\nticket-keys = \"~/keys.json\"\n",
    )
    .unwrap();
    run("serve --listen 127.0.0.1:0 --config=~/event.toml HUSHNET_RECORD=~/show").url();
    for name in ["signer", "event/key", "show"] {
        assert!(home.path().join(name).exists(), "{name}");
    }
    for path in ["~ada/event", "$HOME/event", "%USERPROFILE%/event"] {
        let output = run(&format!("directory --listen 127.0.0.1:0 HUSHNET_DATA={path}")).output();
        let text = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && text.contains("is not expanded"), "{text}");
    }
    assert_eq!(fs::read_dir(work.path()).unwrap().count(), 0);
}

#[test]
fn every_address_may_be_a_name() {
    let data = tempfile::tempdir().unwrap();
    let flags = ["listen", "admin", "http", "metrics"].map(|name| format!("--{name} localhost:0"));
    let mut server = start(&format!("serve --data {} {}", data.path().display(), flags.join(" ")));
    assert!(server.url().contains("@127.0.0.1:"));
    let admin = address(data.path(), "admin").replace("127.0.0.1", "localhost");
    assert_eq!(Admin(format!("admin --at {admin}")).rows("nodes").len(), 1);
}
