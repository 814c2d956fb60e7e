//! Carries out a host's output: on the Leases, in storage, on the network and in its areas.

use std::sync::Arc;

use hushnet_actor::runtime;
use hushnet_proto::CloseCode;
use hushnet_sim::{AreaId, Game};
use hushnet_sync::{
    LinkId,
    client::{Error, ErrorKind},
    cluster::{StewardMail, Tenure},
    host::{Mail, SequencerMail},
    relay::Fanout,
    server::{HostMail, Launch, Output},
};
use hushnet_transport::Dialled;

use crate::{
    area::Area,
    areas::{Areas, Reply, shutting_down},
    recording::Tape,
};

impl<G: Game> Areas<G> {
    /// It is called under the host's lock, so it must not wait.
    pub fn carry_out(self: Arc<Self>, output: Output) {
        match output {
            Output::Ask(request) => self.spawn(|areas| async move {
                let answer = areas.leases.ask(&request).await;
                HostMail::Steward(StewardMail::Answered(request, answer))
            }),
            Output::Dial(id, address) => self.dial(id, address),
            Output::Net(action) => self.lines.act(action),
            Output::ListAwake => {
                self.spawn(|areas| async move { HostMail::Listed(areas.archive.awake().await) })
            }
            Output::Load(tenure, epoch) => self.spawn(|areas| async move {
                let loaded = areas.archive.load(&tenure.area, epoch).await;
                HostMail::Loaded(tenure, loaded.map(Box::new))
            }),
            Output::Store(tenure, epoch, write) => self.spawn(|areas| async move {
                let outcome = areas.archive.write(&tenure.area, epoch, *write).await;
                HostMail::Stored(tenure, outcome)
            }),
            Output::Prepare(tenure, preparation) => self.spawn(|_| async move {
                let prepared = blocking(&tenure.area, || preparation.run::<G>()).await;
                HostMail::Prepared(tenure, prepared)
            }),
            Output::Start(tenure, launch) => drop(runtime().spawn(self.start(tenure, launch))),
            Output::Post(tenure, mail) => {
                let Some(area) = self.area_of(&tenure) else { return };
                if let (Some(tape), Mail::Sequencer(SequencerMail::Ran(ran))) =
                    (self.tape_of(&tenure.area), &mail)
                {
                    tape.add(ran);
                }
                area.wiring.route(mail);
            }
            Output::Stop(tenure, closure) => {
                let Some(area) = self.area_of(&tenure) else { return };
                if closure.code != CloseCode::AreaFailed {
                    self.running.lock().remove(&tenure.area);
                }
                // Closing thousands of links takes too long for the host's lock.
                runtime().spawn(async move { area.stop(closure) });
            }
            Output::Admit(call, tenure) => {
                let reply = self
                    .area_of(&tenure)
                    .map_or_else(|| Reply::Refused(shutting_down()), Reply::Admitted);
                if !self.reply(call, reply) {
                    self.mailbox.post(HostMail::Left(tenure));
                }
            }
            Output::AdmitStandby(call, offer) => drop(self.reply(call, Reply::Standby(offer))),
            Output::Refuse(call, closure) => drop(self.reply(call, Reply::Refused(closure))),
            Output::Answer(call, outcome) => drop(self.reply(call, Reply::Answered(outcome))),
            Output::Changed => self.changed.notify_one(),
            Output::Note(area, event) => {
                self.bureau.diary.note(area.as_ref().map_or("", AreaId::as_str), *event);
            }
            Output::Unfit(cause) => drop(self.unfit.set(cause)),
        }
    }

    /// Runs a job, and sends the host what comes of it.
    fn spawn<F>(self: Arc<Self>, job: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = HostMail> + Send + 'static,
    {
        let (mailbox, job) = (self.mailbox.clone(), job(self));
        runtime().spawn(async move { mailbox.post(job.await) });
    }

    fn area_of(&self, tenure: &Tenure) -> Option<Arc<Area>> {
        self.get(&tenure.area).filter(|area| area.wiring.tenure == *tenure)
    }

    fn tape_of(&self, area: &AreaId) -> Option<&Tape> {
        self.tape.as_deref().filter(|_| *area == self.plan.areas[0])
    }

    fn dial(self: Arc<Self>, id: LinkId, address: String) {
        let planned = self.lines.plan(id);
        runtime().spawn(async move {
            let report = |news: Dialled| {
                let mail = news
                    .into_event()
                    .map_or(StewardMail::Dialled(id), |event| StewardMail::Net(id, event));
                self.mailbox.deliver(HostMail::Steward(mail))
            };
            self.lines.dial((id, planned), &self.dialer, Some(address), report).await;
        });
    }

    async fn start(self: Arc<Self>, tenure: Tenure, launch: Box<Launch>) {
        let (areas, id) = (self.clone(), tenure.area.clone());
        let replay = move || {
            let relay = Fanout::new(areas.audience.clone(), areas.shelves.shelf());
            let parts = launch.run::<G>(|| areas.crew.now(), relay)?;
            if let Some(tape) = areas.tape_of(&id) {
                tape.begin(&id, launch.resume.saved);
            }
            Ok(parts)
        };
        let parts = match blocking(&tenure.area, replay).await {
            Ok(parts) => parts,
            Err(error) => return self.mailbox.post(HostMail::Started(tenure, Err(error))),
        };
        let (host, diary) = ((&self.crew, self.mailbox.clone()), self.bureau.diary.clone());
        let area = Area::new(parts, tenure.clone(), host, self.dialer.clone(), diary).await;
        let mut running = self.running.lock();
        // A slow start can end after that of the same area's next tenure, or after the server.
        let is_superseded =
            running.get(&tenure.area).is_some_and(|known| known.wiring.tenure > tenure);
        if is_superseded || self.crew.stopped().is_cancelled() {
            return;
        }
        if let Some(older) = running.insert(tenure.area.clone(), area.clone()) {
            older.stop(shutting_down());
        }
        drop(running);
        self.mailbox.post(HostMail::Started(tenure, Ok(())));
        area.run();
    }
}

/// Runs game code away from the actors.
async fn blocking<T: Send + 'static>(
    area: &AreaId,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let panicked =
        |cause| Error::new(ErrorKind::Stopped, format!("the area {area} cannot start: {cause}"));
    tokio::task::spawn_blocking(work).await.map_err(panicked)?
}
