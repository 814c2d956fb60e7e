//! Runs the binary.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    path::Path,
    process::{Child, Command, Output, Stdio},
    sync::mpsc,
    thread,
};

use serde_json::Value;

use crate::{PATIENCE, eventually};

/// A process that is killed if its test fails.
pub struct Running(Option<Child>);

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hushnet-under-test"));
    hushnet_e2e::binary::add_words(command.env_remove("RUST_LOG"), arguments);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn start(arguments: &str) -> Running {
    Running(Some(command(arguments).spawn().unwrap()))
}

/// Starts a wrapper command, which then runs the binary.
pub fn run(mut command: Command) -> Running {
    command
        .env_remove("RUST_LOG")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Running(Some(command.spawn().unwrap()))
}

/// Starts the binary in a working folder.
pub fn start_in(folder: &Path, arguments: &str) -> Running {
    Running(Some(command(arguments).current_dir(folder).spawn().unwrap()))
}

/// Starts a server on a free port, and returns its URL.
pub fn serve(data: &Path, arguments: &str) -> (Running, String) {
    let mut server =
        start(&format!("serve --listen 127.0.0.1:0 --data {} {arguments}", data.display()));
    let url = server.url();
    (server, url)
}

/// The address that a server has noted in its folder: `admin` or `http`.
pub fn address(data: &Path, name: &str) -> String {
    fs::read_to_string(data.join(name)).unwrap().trim().to_owned()
}

/// Reads a pipe up to the first line with these words in it. Returns that line, unless the pipe ends
/// first, and the pipe.
fn find_line<R: Read + Send + 'static>(pipe: R, words: &str) -> (Option<String>, R) {
    let (words, (sender, receiver)) = (words.to_owned(), mpsc::channel());
    thread::spawn(move || {
        // A larger buffer would swallow the start of the next line.
        let mut reader = BufReader::with_capacity(1, pipe);
        let line = reader.by_ref().lines().map_while(Result::ok).find(|line| line.contains(&words));
        drop(sender.send((line, reader.into_inner())));
    });
    receiver.recv_timeout(PATIENCE).expect("the line never came")
}

impl Running {
    /// Waits for the join URL, which a server prints once it has started.
    pub fn url(&mut self) -> String {
        let child = self.0.as_mut().unwrap();
        let (line, pipe) = find_line(child.stdout.take().unwrap(), "hushnet://");
        child.stdout = Some(pipe);
        line.unwrap_or_else(|| panic!("{:?}", self.0.take().unwrap().wait_with_output()))
    }

    /// Waits for the next line of the log that has these words.
    #[track_caller]
    pub fn logged(&mut self, words: &str) -> String {
        let child = self.0.as_mut().unwrap();
        let (line, pipe) = find_line(child.stderr.take().unwrap(), words);
        child.stderr = Some(pipe);
        line.expect("the process has ended without that line")
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
    }

    pub fn output(mut self) -> Output {
        eventually(|| self.has_ended().then_some(()));
        self.0.take().unwrap().wait_with_output().unwrap()
    }

    pub fn text(self) -> String {
        let output = self.output();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    pub fn terminate(self) -> Self {
        let kill = format!("kill -TERM {}", self.0.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        self
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            drop((child.kill(), child.wait()));
        }
    }
}
