//! Fetches several segments at once while the reader is behind. With one request after another, a
//! client whose round trip is near a segment's length would never catch up.

use std::time::Duration;

use bytes::Bytes;
use hushnet_base::{Channel, CloseReason, Moment, NetEvent};
use hushnet_proto::{CloseCode, SegmentName};

use super::{Download, ReaderOutput, RequestKind, SegmentReader};

/// The most segments that are fetched beyond the one that is being read. Over HTTP/1.1, a browser
/// opens six connections to a server.
const MAX_AHEAD: usize = 4;
/// A reader that is behind renews a live pointer of this age. The feed may have stalled since, or
/// have leapt ahead because a broadcast delay was lifted.
pub(super) const POINTER_AGE: Duration = Duration::from_secs(3);

impl SegmentReader {
    /// The next segment to fetch ahead, if any. It must be complete by now. Otherwise a cache that is
    /// only a little late would get further requests from every watcher, and fall further behind.
    pub(super) fn next_prefetch(&self, now: Moment) -> Option<SegmentName> {
        let (edge, download) = (self.edge.as_ref()?, self.download.as_ref()?);
        let elapsed = now.saturating_sub(edge.current_at?);
        let sealed = edge.live.sealed + edge.rules.ticks_in(elapsed);
        let names = self.requests.values().filter_map(|request| match request.kind {
            RequestKind::Ahead(name) => Some(name),
            _ => None,
        });
        let (count, last) = names.fold((0, download.name), |(count, _), name| (count + 1, name));
        let length = edge.grid.segment_ticks;
        let is_delta = last.end - last.first_tick == length;
        let is_wanted = self.replay.as_ref().is_none_or(|ticks| last.end < ticks.end);
        (count < MAX_AHEAD && is_wanted && last.end + length <= sealed).then_some(SegmentName {
            first_tick: last.end,
            end: last.end + length,
            is_delta,
            ..last
        })
    }

    /// Reads on with the segment that was fetched ahead, now that the one before it has ended.
    pub(super) fn read_prefetched(&mut self, now: Moment) {
        let next = self.requests.iter_mut().find_map(|(&id, request)| match request.kind {
            RequestKind::Ahead(name) => Some((id, name, request)),
            _ => None,
        });
        let Some((id, name, request)) = next else { return };
        (request.kind, request.heard_at) = (RequestKind::Segment, now);
        let has_ended = std::mem::take(&mut request.has_ended);
        self.download = Some(Download::new(name, self.previous_table.take()));
        self.handle_response(now, id, NetEvent::Received(Channel::Stream, Bytes::new()));
        if has_ended {
            self.handle_response(now, id, NetEvent::Closed(CloseReason::new(CloseCode::Done, "")));
        }
    }

    /// Cancels the segments that are fetched ahead. No more are until the next live pointer.
    pub(super) fn stop_prefetching(&mut self) {
        let ahead = self.requests.extract_if(.., |_, it| matches!(it.kind, RequestKind::Ahead(_)));
        self.out.extend(ahead.map(|(id, _)| ReaderOutput::Cancel(id)));
        if let Some(edge) = &mut self.edge {
            edge.current_at = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use hushnet_base::{LinkId, limits};
    use hushnet_proto::{
        ClientMessage, Credential, Hello, Incarnation, Live, Watch, Welcome, client_message::Kind,
        hello::Purpose,
    };
    use hushnet_protocol::Rules;
    use prost::Message;

    use super::*;

    /// Polls a reader until it is idle, and answers its requests for the pointer with a feed that is
    /// 10 s ahead of it. Returns the requests for segments that are fetched ahead.
    fn run(reader: &mut SegmentReader, now: Moment, last_id: &mut u64) -> Vec<LinkId> {
        let welcome = Welcome {
            rules: Some(Rules::default().into()),
            lineage: vec![Incarnation::default()],
            ..Welcome::default()
        };
        let live = Live {
            protocol: limits::PROTOCOL,
            welcome: Some(welcome),
            segment_ticks: 30,
            sealed: 600,
            ..Live::default()
        };
        while let Some(output) = reader.poll(now, last_id) {
            if let ReaderOutput::Fetch(id, request) = output
                && request.path.ends_with("live.bin")
            {
                let body = NetEvent::Received(Channel::Stream, live.encode_to_vec().into());
                for event in [body, NetEvent::Closed(CloseReason::new(CloseCode::Done, ""))] {
                    reader.handle_response(now, id, event);
                }
            }
        }
        let ahead =
            reader.requests.iter().filter(|(_, it)| matches!(it.kind, RequestKind::Ahead(_)));
        ahead.map(|(&id, _)| id).collect()
    }

    #[test]
    fn prefetching_starts_again_a_second_after_it_has_failed() {
        let (mut reader, mut last_id) = (SegmentReader::new(1, Credential::default(), None), 0);
        let purpose = Some(Purpose::Watch(Watch { resume_tick: Some(0), ..Watch::default() }));
        let hello = Kind::Hello(Hello { area: "main".into(), purpose, ..Hello::default() });
        reader.handle_message(
            Moment::ZERO,
            ClientMessage { kind: Some(hello) }.encode_to_vec().into(),
        );
        let ahead = run(&mut reader, Moment::ZERO, &mut last_id);
        assert_eq!(ahead.len(), MAX_AHEAD);

        let failure = NetEvent::Closed(CloseReason::silent(Duration::ZERO));
        reader.handle_response(Moment::ZERO, ahead[0], failure);
        let mut count_at = |ms| run(&mut reader, Duration::from_millis(ms), &mut last_id).len();
        assert_eq!([count_at(900), count_at(1000)], [0, MAX_AHEAD]);
    }
}
