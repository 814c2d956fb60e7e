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

/// Runs that may wait for the disk: those of about two minutes.
const WAITING: usize = 1200;

type Job = Box<dyn FnOnce(&mut Recorder) -> Result<(), Error> + Send>;

/// After a failure it records no more, and what it has is a recording that is cut off.
pub(crate) struct RecorderThread {
    writer: Mutex<Option<(SyncSender<Job>, JoinHandle<()>)>>,
    failure: Arc<OnceLock<Error>>,
    begun: OnceLock<()>,
}

fn note(failure: &OnceLock<Error>, error: Error) {
    if failure.set(error.clone()).is_ok() {
        tracing::error!(%error, "the recording has stopped");
    }
}

/// `show.recording` if that has nothing in it, or else the first such file of `show-2.recording`,
/// `show-3.recording` and so on.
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
    /// A server that starts again keeps what it has recorded before, and records to a new file.
    pub fn open(wanted: &Path) -> Result<Self, Error> {
        let path = unused_path(wanted);
        let (mut recorder, (jobs, inbox)) =
            (Recorder::create(&path)?, sync_channel::<Job>(WAITING));
        tracing::info!(file = %path.display(), "recording");
        let failure = Arc::<OnceLock<Error>>::default();
        let shared = failure.clone();
        let writer = thread::spawn(move || {
            let written = inbox.iter().try_for_each(|job| job(&mut recorder));
            let outcome =
                written.and_then(|()| shared.get().cloned().map_or_else(|| recorder.finish(), Err));
            outcome.unwrap_or_else(|error| note(&shared, error));
        });
        Ok(Self { writer: Some((jobs, writer)).into(), failure, begun: OnceLock::new() })
    }

    fn ask(&self, job: impl FnOnce(&mut Recorder) -> Result<(), Error> + Send + 'static) {
        let writer = self.writer.lock();
        let sent = writer
            .as_ref()
            .filter(|_| self.failure.get().is_none())
            .map(|(jobs, _)| jobs.try_send(Box::new(job)));
        if let Some(Err(TrySendError::Full(_))) = sent {
            note(
                &self.failure,
                Error::new(ErrorKind::Storage, "the disk is too slow for the recording"),
            );
        }
    }

    /// Begins with all that the area's journal has.
    pub fn begin(&self, area: &AreaId, saved: AreaJournal) {
        if self.begun.set(()).is_err() {
            return note(
                &self.failure,
                Error::new(ErrorKind::Stopped, "the recorded area has started a second time"),
            );
        }
        let (tick, AreaJournal { base, runs }) = (saved.first_tick(), saved);
        let title =
            Title { game: base.game, area: area.to_string(), rules: base.rules, hostless: false };
        self.ask(move |recorder| {
            recorder.begin(title, (tick, base.snapshot))?;
            runs.into_iter().try_for_each(|run| recorder.add(run, None))
        });
    }

    pub fn add(&self, ran: &ExecutedRun) {
        let (run, snapshot) =
            (ran.run.clone(), ran.snapshot.as_ref().map(|snapshot| snapshot.message.clone()));
        self.ask(move |recorder| recorder.add(run, snapshot));
    }

    /// Blocks until all is on disk.
    pub fn close(&self) -> Result<(), Error> {
        let writer = self.writer.lock().take().map(|(_, writer)| writer);
        drop(writer.map(JoinHandle::join));
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}
