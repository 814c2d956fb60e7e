//! Compiles the schema with protox, so that a build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=hushnet");
    let schema = protox::compile(["hushnet/v1/storage.proto", "hushnet/v1/mesh.proto"], ["."])?;
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .boxed(".hushnet.v1.Fact.kind.arrival")
        .compile_fds(schema)?;
    Ok(())
}
