//! Generates the gRPC server and client around the messages of `hushnet-proto`.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let schema = prost_types::FileDescriptorSet::decode(hushnet_proto::ADMIN_DESCRIPTORS)?;
    Ok(tonic_prost_build::configure()
        .extern_path(".hushnet.v1", "::hushnet_proto")
        .compile_fds(schema)?)
}
