//! Runs the binary.

use std::{
    fs,
    path::Path,
    process::{Child, Command, Output, Stdio},
};

use serde_json::Value;

use crate::eventually;

/// A process that is killed if its test fails.
pub struct Running(Option<Child>);

pub fn start(arguments: &str) -> Running {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hushnet"));
    xtask::binary::add_words(command.env_remove("RUST_LOG"), arguments);
    Running(Some(
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(),
    ))
}

/// Starts a server on a free port, and returns its URL.
pub fn serve(data: &Path, arguments: &str) -> (Running, String) {
    let mut server =
        start(&format!("serve --listen 127.0.0.1:0 --data {} {arguments}", data.display()));
    let url = eventually(|| match server.0.as_mut().unwrap().try_wait().unwrap() {
        Some(_) => panic!("{:?}", server.0.take().unwrap().wait_with_output()),
        None => fs::read_to_string(data.join("url")).ok(),
    });
    (server, url.trim().to_owned())
}

/// The address that a server has noted in its folder: `admin` or `http`.
pub fn address(data: &Path, name: &str) -> String {
    fs::read_to_string(data.join(name)).unwrap().trim().to_owned()
}

impl Running {
    pub fn output(mut self) -> Output {
        eventually(|| self.0.as_mut().unwrap().try_wait().unwrap());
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
