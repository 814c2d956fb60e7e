//! Records an area on a thread of its own, so that a slow disk never holds up the game.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        mpsc::{SyncSender, TrySendError, sync_channel},
    },
    thread::{self, JoinHandle},
};

use hushnet_base::{AreaId, Error, ErrorKind};
use hushnet_host::area::ExecutedRun;
use hushnet_proto::Title;
use hushnet_protocol::AreaJournal;
use hushnet_store::Recorder;
use parking_lot::Mutex;

/// How many runs may be queued for the disk. This is about two minutes of play.
const MAX_QUEUED_JOBS: usize = 1200;

type Job = Box<dyn FnOnce(&mut Recorder) -> Result<(), Error> + Send>;

/// A [`Recorder`] on its own thread. After a failure it records nothing more, and leaves a
/// truncated recording.
pub(crate) struct RecorderThread {
    writer: Mutex<Option<(SyncSender<Job>, JoinHandle<()>)>>,
    failure: Arc<OnceLock<Error>>,
    begun: OnceLock<()>,
}

fn record_failure(failure: &OnceLock<Error>, error: Error) {
    if failure.set(error.clone()).is_ok() {
        tracing::error!(%error, "the recording has stopped");
    }
}

/// `wanted` if that file is missing or empty, or else the first such file with a number added. For
/// `show.recording` it tries `show-2.recording`, `show-3.recording` and so on.
fn unused_path(wanted: &Path) -> PathBuf {
    let (mut path, mut number) = (wanted.to_owned(), 1);
    while fs::metadata(&path).is_ok_and(|file| file.is_file() && file.len() > 0) {
        number += 1;
        let mut stem = wanted.file_stem().unwrap_or_default().to_owned();
        stem.push(format!("-{number}"));
        path = wanted.with_file_name(stem);
        path.add_extension(wanted.extension().unwrap_or_default());
    }
    path
}

impl RecorderThread {
    /// Creates the file and starts the thread. An earlier recording is never overwritten: see
    /// [`unused_path`].
    pub fn open(wanted: &Path) -> Result<Self, Error> {
        let path = unused_path(wanted);
        let mut recorder = Recorder::create(&path)?;
        let (jobs, queue) = sync_channel::<Job>(MAX_QUEUED_JOBS);
        tracing::info!(file = %path.display(), "recording");
        let failure = Arc::<OnceLock<Error>>::default();
        let shared = failure.clone();
        let writer = thread::spawn(move || {
            let written = queue.iter().try_for_each(|job| job(&mut recorder));
            let outcome =
                written.and_then(|()| shared.get().cloned().map_or_else(|| recorder.finish(), Err));
            outcome.unwrap_or_else(|error| record_failure(&shared, error));
        });
        Ok(Self { writer: Some((jobs, writer)).into(), failure, begun: OnceLock::new() })
    }

    fn submit(&self, job: impl FnOnce(&mut Recorder) -> Result<(), Error> + Send + 'static) {
        let writer = self.writer.lock();
        let sent = writer
            .as_ref()
            .filter(|_| self.failure.get().is_none())
            .map(|(jobs, _)| jobs.try_send(Box::new(job)));
        if let Some(Err(TrySendError::Full(_))) = sent {
            record_failure(
                &self.failure,
                Error::new(ErrorKind::Storage, "the disk is too slow for the recording"),
            );
        }
    }

    /// Starts the recording with everything in the area's journal.
    pub fn begin(&self, area: &AreaId, journal: AreaJournal) {
        if self.begun.set(()).is_err() {
            return record_failure(
                &self.failure,
                Error::new(ErrorKind::Stopped, "the recorded area has started a second time"),
            );
        }
        let tick = journal.first_tick();
        let AreaJournal { base, runs } = journal;
        let title = Title {
            game: base.game,
            area: area.to_string(),
            rules: base.rules,
            hostless: false,
            setup: base.setup,
        };
        self.submit(move |recorder| {
            recorder.begin(title, (tick, base.snapshot))?;
            runs.into_iter().try_for_each(|run| recorder.add(run, None))
        });
    }

    pub fn add(&self, executed: &ExecutedRun) {
        let run = executed.run.clone();
        let snapshot = executed.snapshot.as_ref().map(|snapshot| snapshot.message.clone());
        self.submit(move |recorder| recorder.add(run, snapshot));
    }

    /// Blocks until everything is on disk. It fails if the recording is incomplete.
    pub fn close(&self) -> Result<(), Error> {
        let writer = self.writer.lock().take().map(|(_, writer)| writer);
        drop(writer.map(JoinHandle::join));
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}
