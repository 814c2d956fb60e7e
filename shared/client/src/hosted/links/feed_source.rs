//! Chooses between a link and segments for the feed, and runs the segment reader as if it were a
//! link.

use hushnet_base::{CloseReason, Error, ErrorKind, LinkId, Moment, NetAction};
use hushnet_proto::CloseCode;
use hushnet_sim::Game;

use super::Links;
use crate::{
    FeedChoice,
    hosted::{
        ClientOutput, DeltaSyncInput, RepairInput, Route,
        segments::{ReaderOutput, SegmentReader},
    },
};

/// After this many failures in a row, a client that may use both sources tries the other.
const MAX_FAILURES: u32 = 3;

/// Which source the next feed link uses.
pub(super) struct FeedSource {
    choice: FeedChoice,
    pub uses_segments: bool,
    failures: u32,
}

impl FeedSource {
    pub fn new(choice: FeedChoice) -> Self {
        let uses_segments = matches!(choice, FeedChoice::Segments | FeedChoice::PreferSegments);
        Self { choice, uses_segments, failures: 0 }
    }

    /// A welcome shows that a link works. It does not show that for segments, which fail apart from
    /// the live pointer.
    pub fn note_welcome(&mut self) {
        if !self.uses_segments {
            self.failures = 0;
        }
    }

    /// Notes the end of the feed link. Returns whether the next one uses the other source.
    pub fn note_closed(&mut self, close_reason: &CloseReason) -> bool {
        match close_reason.code {
            CloseCode::Moved | CloseCode::Stale => return false,
            CloseCode::Done => *self = Self::new(self.choice),
            CloseCode::Full if !self.uses_segments => self.failures = MAX_FAILURES,
            _ => self.failures += 1,
        }
        let has_other = matches!(self.choice, FeedChoice::PreferLink | FeedChoice::PreferSegments);
        let switches = has_other && self.failures >= MAX_FAILURES;
        if switches {
            (self.uses_segments, self.failures) = (!self.uses_segments, 0);
        }
        switches
    }
}

impl<G: Game> Links<G> {
    /// Starts to read segments. The reader needs no dial, so its link is open at once.
    pub(super) fn open_reader(&mut self, now: Moment, id: LinkId) {
        let reader =
            SegmentReader::new(self.seed ^ id.0, self.credential.clone(), self.replay.clone());
        self.reader = Some((id, reader.into()));
        self.note_opened(now, id);
    }

    /// Ends the reader of this link, if it has one, and cancels its requests.
    pub(super) fn drop_reader(&mut self, id: LinkId) {
        if let Some((_, reader)) = self.reader.take_if(|(own, _)| *own == id) {
            self.out.extend(reader.open_requests().map(cancel));
        }
    }

    /// Lets the reader make the requests that are due, and passes on what it has received.
    pub(super) fn run_reader(&mut self, now: Moment) {
        while let Some((id, reader)) = &mut self.reader {
            let id = *id;
            reader.missing_setup = self.setup.missing();
            let Some(output) = reader.poll(now, &mut self.next_id) else { return };
            if let Err(close_reason) = self.handle_reader_output(now, id, output) {
                self.close(now, id, close_reason);
            }
        }
    }

    fn handle_reader_output(
        &mut self,
        now: Moment,
        id: LinkId,
        output: ReaderOutput,
    ) -> Result<(), CloseReason> {
        let output = match output {
            ReaderOutput::Fetch(request_id, request) => ClientOutput::Fetch(request_id, request),
            ReaderOutput::Cancel(request_id) => cancel(request_id),
            ReaderOutput::Message(kind) => return self.receive_kind(now, id, kind),
            ReaderOutput::Feed(update, audience) => {
                self.note_audience(audience);
                if !update.batches.is_empty() {
                    self.source.failures = 0;
                }
                ClientOutput::DeltaSync(DeltaSyncInput::Feed(id, update))
            }
            ReaderOutput::Snapshot(bytes) => ClientOutput::Repair(RepairInput::Snapshot(id, bytes)),
            ReaderOutput::Setup(json) => {
                ClientOutput::Repair(RepairInput::Setup(self.setup.receive_whole(json)?))
            }
            ReaderOutput::Closed(close_reason) => return Err(close_reason),
            ReaderOutput::NotKept => {
                let cause = "the server no longer keeps the ticks of this replay";
                self.fail(Error::new(ErrorKind::Invalid, cause));
                self.routes[Route::Feed].wanted = false;
                return Err(CloseReason::new(CloseCode::Done, cause));
            }
        };
        self.out.push_back(output);
        Ok(())
    }
}

fn cancel<G: Game>(request_id: LinkId) -> ClientOutput<G> {
    let close_reason = CloseReason::new(CloseCode::Done, "the response is not needed");
    ClientOutput::Net(NetAction::Close(request_id, close_reason))
}
