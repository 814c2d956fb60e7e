//! Carries out the host's outputs on the Lease store, storage, the network and the areas.

use std::sync::Arc;

use hushnet_base::{AreaId, Error, ErrorKind, LinkId};
use hushnet_host::{
    area::{AreaOutput, SequencerInput},
    cluster::{Assignment, CoordinatorInput},
    relay::Fanout,
    server::{HostInput, HostOutput, Launch},
};
use hushnet_proto::CloseCode;
use hushnet_runtime::runtime;
use hushnet_transport::DialEvent;

use crate::{
    area::Area,
    areas::{Areas, Reply, shutting_down},
    recording::RecorderThread,
};

impl Areas {
    /// Carries out one output. This is called while the host is locked, so it must not block.
    pub fn carry_out(self: Arc<Self>, output: HostOutput) {
        match output {
            HostOutput::LeaseRequest(request) => self.spawn(|areas| async move {
                let answer = areas.leases.request(&request).await;
                HostInput::Coordinator(CoordinatorInput::LeaseResponse(request, answer))
            }),
            HostOutput::Dial(id, address) => self.dial(id, address),
            HostOutput::Net(action) => self.links.act(action),
            HostOutput::ListAwake => {
                self.spawn(|areas| async move { HostInput::Listed(areas.archive.awake().await) })
            }
            HostOutput::Load(assignment, epoch) => self.spawn(|areas| async move {
                let loaded = areas.archive.load(&assignment.area, epoch).await;
                HostInput::Loaded(assignment, loaded.map(Box::new))
            }),
            HostOutput::Store(assignment, epoch, write) => self.spawn(|areas| async move {
                let outcome = areas.archive.write(&assignment.area, epoch, *write).await;
                HostInput::Stored(assignment, outcome)
            }),
            HostOutput::Prepare(assignment, preparation) => self.spawn(|areas| async move {
                let prepared =
                    blocking(&assignment.area, move || preparation.run(&*areas.settings.game))
                        .await;
                HostInput::Prepared(assignment, prepared)
            }),
            HostOutput::Start(assignment, launch) => {
                drop(runtime().spawn(self.start(assignment, launch)))
            }
            HostOutput::ToArea(assignment, output) => {
                let Some(area) = self.area_of(&assignment) else { return };
                if let (Some(recorder), AreaOutput::Sequencer(SequencerInput::Release(executed))) =
                    (self.recorder_of(&assignment.area), &output)
                {
                    recorder.add(executed);
                }
                area.io.route(output);
            }
            HostOutput::Stop(assignment, close_reason) => {
                let Some(area) = self.area_of(&assignment) else { return };
                if close_reason.code != CloseCode::AreaFailed {
                    self.running.lock().remove(&assignment.area);
                }
                // Closing thousands of links takes too long to do while the host is locked.
                runtime().spawn(async move { area.stop(close_reason) });
            }
            HostOutput::Admit(call, assignment) => {
                let reply = self
                    .area_of(&assignment)
                    .map_or_else(|| Reply::Refused(shutting_down()), Reply::Admitted);
                if !self.reply(call, reply) {
                    self.mailbox.post(HostInput::LinkClosed(assignment));
                }
            }
            HostOutput::AdmitStandby(call, offer) => drop(self.reply(call, Reply::Standby(offer))),
            HostOutput::Refuse(call, close_reason) => {
                self.reply(call, Reply::Refused(close_reason));
            }
            HostOutput::Answer(call, outcome) => drop(self.reply(call, Reply::Answered(outcome))),
            HostOutput::Changed => self.changed.notify_one(),
            HostOutput::LogEvent(area, event) => {
                self.node_state.event_log.record(area.as_ref().map_or("", AreaId::as_str), *event);
            }
            HostOutput::Misconfigured(cause) => drop(self.misconfiguration.set(cause)),
        }
    }

    /// Runs a job in the background, and sends its result to the host.
    fn spawn<F>(self: Arc<Self>, job: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = HostInput> + Send + 'static,
    {
        let (mailbox, job) = (self.mailbox.clone(), job(self));
        runtime().spawn(async move { mailbox.post(job.await) });
    }

    fn area_of(&self, assignment: &Assignment) -> Option<Arc<Area>> {
        self.get(&assignment.area).filter(|area| area.io.assignment == *assignment)
    }

    fn recorder_of(&self, area: &AreaId) -> Option<&RecorderThread> {
        self.recorder.as_deref().filter(|_| area == self.settings.first_area())
    }

    fn dial(self: Arc<Self>, id: LinkId, address: String) {
        let planned = self.links.register_dial(id);
        runtime().spawn(async move {
            let report = |dialled: DialEvent| {
                let input = dialled.into_event().map_or(CoordinatorInput::Dialled(id), |event| {
                    CoordinatorInput::Net(id, event)
                });
                self.mailbox.deliver(HostInput::Coordinator(input))
            };
            self.links.dial((id, planned), &self.dialer, Some(address), report).await;
        });
    }

    async fn start(self: Arc<Self>, assignment: Assignment, launch: Box<Launch>) {
        let areas = self.clone();
        let id = assignment.area.clone();
        let replay = move || {
            let relay = Fanout::new(areas.audience.clone(), areas.snapshot_cache.new_slot());
            let machines = launch.run(&areas.settings.game, || areas.supervisor.now(), relay)?;
            if let Some(recorder) = areas.recorder_of(&id) {
                recorder.begin(&id, launch.resume.journal);
            }
            Ok(machines)
        };
        let machines = match blocking(&assignment.area, replay).await {
            Ok(machines) => machines,
            Err(error) => return self.mailbox.post(HostInput::Started(assignment, Err(error))),
        };
        let host = (&self.supervisor, self.mailbox.clone());
        let event_log = self.node_state.event_log.clone();
        let area =
            Area::new(machines, assignment.clone(), host, self.dialer.clone(), event_log).await;
        let mut running = self.running.lock();
        // A slow start can finish after the same area's next assignment has started, or after the
        // server has stopped.
        let is_superseded =
            running.get(&assignment.area).is_some_and(|known| known.io.assignment > assignment);
        if is_superseded || self.supervisor.stopped().is_cancelled() {
            return;
        }
        if let Some(older) = running.insert(assignment.area.clone(), area.clone()) {
            older.stop(shutting_down());
        }
        drop(running);
        self.mailbox.post(HostInput::Started(assignment, Ok(())));
        area.clone().run();
        // A ban may be newer than the state that the area resumes from.
        area.unseat_banned(&self.node_state);
    }
}

/// Runs game code on a blocking thread, so that it cannot stall the actors.
async fn blocking<T: Send + 'static>(
    area: &AreaId,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let panicked =
        |cause| Error::new(ErrorKind::Stopped, format!("the area {area} cannot start: {cause}"));
    tokio::task::spawn_blocking(work).await.map_err(panicked)?
}
