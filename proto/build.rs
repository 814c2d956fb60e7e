//! Compiles the schema with protox, so that a build needs no `protoc`.

use std::{env, fs, path::Path};

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=hushnet");
    let admin = protox::compile(["hushnet/v1/admin.proto"], ["."])?;
    #[allow(clippy::disallowed_methods, reason = "a build script does I/O")]
    fs::write(Path::new(&env::var("OUT_DIR")?).join("admin.bin"), admin.encode_to_vec())?;

    let files =
        ["cluster", "http", "mesh", "session"].map(|name| format!("hushnet/v1/{name}.proto"));
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .boxed(".hushnet.v1.Fact.kind.arrival")
        .boxed(".hushnet.v1.Fact.kind.crowd_change")
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
