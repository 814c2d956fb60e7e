//! Builds the Dockerfile's final stage with buildah, around the binary under test.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::{repository, run, until};
use crate::{
    binary::{Process, binary},
    browser::pages,
    web::get,
};

/// Builds the image, and plays in an event that it serves. Returns the user that the server ran as,
/// and the image's size in bytes.
pub fn serve_from_image() -> Result<(u32, u64)> {
    let folder = tempfile::tempdir()?;
    let (source, recipe) = (folder.path().join("build/src"), repository().join("Dockerfile"));
    fs::create_dir_all(source.join(".built"))?;
    fs::copy(binary()?, source.join(".built/hushnet"))?;
    run(Command::new("cp").arg("-r").arg(&pages()?.stock).arg(source.join(".built/page")))?;
    // No base image is available offline, so run the first stage's last step here instead.
    let lines = fs::read_to_string(&recipe)?;
    let gather = lines
        .lines()
        .filter_map(|line| line.strip_prefix("RUN "))
        .next_back()
        .context("there is no RUN")?;
    run(Command::new("sh").args(["-c", gather]).current_dir(&source))?;
    let size = run(Command::new("du").arg("-sb").arg(source.join(".image")))?;

    let buildah = |arguments: &str| {
        let mut command = Command::new("buildah");
        command
            .current_dir(folder.path())
            .env("BUILDAH_ISOLATION", "chroot")
            .arg("--storage-driver=vfs");
        command.args(
            ["root", "runroot"].map(|name| format!("--{name}={}/{name}", folder.path().display())),
        );
        command.args(arguments.split_whitespace());
        command
    };
    run(&mut buildah(&format!(
        "build --pull-never --build-context build=build -t hushnet -f {} build",
        recipe.display()
    )))?;
    let container = run(&mut buildah("from --pull-never localhost/hushnet"))?;
    let root = run(&mut buildah(&format!("mount {container}")))?;
    let data = Path::new(root.trim()).join("data");
    let serve = "/hushnet serve --listen 127.0.0.1:0 --admin 127.0.0.1:0 --data /data --bots 2";
    let server = Process::of(
        buildah(&format!("run {container} -- {serve}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::null()),
    )?;
    let url = until("the URL", || Ok(fs::read_to_string(data.join("url"))?))?;
    let user =
        run(Command::new("stat").args(["-c", "%u"]).arg(data.join("url")))?.trim().parse()?;
    let tested =
        Process::load(url.trim(), "--players 1 --watchers 5 --seconds 2").and_then(Process::json);
    let [admin, port] =
        ["admin", "port"].map(|name| fs::read_to_string(data.join(name)).unwrap_or_default());
    let page = get(&format!("127.0.0.1:{}", port.trim()), "/arcade.js");
    Process::start(&format!("admin --at {admin} drain 127.0.0.1:{port}"))?.text()?;
    server.text()?;
    ensure!(page?.0 == 200, "the image serves no page");
    ensure!(
        tested?["checkpoints_verified"].as_u64() > Some(0) && user != 0,
        "it ran as user {user}"
    );
    Ok((user, size.split_whitespace().next().unwrap_or_default().parse()?))
}
