//! The tokio runtime that all peers and servers in a process share.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Handle, Runtime};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    // Use at least two threads, so that one slow actor does not stall the network.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("hushnet").enable_all();
    builder.build().expect("the system can start threads")
});

/// Returns the shared runtime, and starts it on the first call.
pub fn runtime() -> &'static Handle {
    RUNTIME.handle()
}

/// Runs a future on the shared runtime, and blocks until it completes. Unlike `block_on`, this may
/// be called from a thread of the user's own runtime.
pub fn wait<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    runtime().spawn(async move { drop(sender.send(future.await)) });
    receiver.recv().expect("the task does not panic")
}
