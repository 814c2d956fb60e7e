//! Compiles the schema with protox, so that a build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=hushnet");
    let schema = protox::compile(
        ["mesh", "session", "storage"].map(|name| format!("hushnet/v1/{name}.proto")),
        ["."],
    )?;
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .boxed(".hushnet.v1.Fact.kind.arrival")
        .compile_fds(schema)?;
    Ok(())
}
