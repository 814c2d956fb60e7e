//! Where areas are kept: in a folder, or else in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::{Arc, mpsc},
    time::Duration,
};

use hushnet_sim::{AreaId, Game};
use hushnet_store::{Folder, Journal};
use hushnet_sync::{
    admission::no_such_area,
    client::{Error, ErrorKind},
    host::{AreaSettings, Ran, Saved},
};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Areas that one server keeps, awake or asleep.
const KEPT: usize = 65_536;

pub(crate) struct Storage {
    folder: Option<Folder>,
    names: Mutex<BTreeSet<AreaId>>,
    memory: Mutex<BTreeMap<AreaId, Arc<Mutex<Saved>>>>,
}

/// Where one area's runs go.
pub(crate) enum Medium {
    Disk(Journal),
    Memory(Arc<Mutex<Saved>>),
}

/// What an area's writer is asked to do.
pub(crate) enum Order {
    Append(Box<Ran>),
    /// The flag says whether the area goes to sleep. The sender is dropped when that is done.
    Close(bool, oneshot::Sender<()>),
}

impl Storage {
    /// Also returns the areas that were awake when the last server ended.
    pub fn open(data: Option<&Path>, retention: Duration) -> Result<(Self, Vec<AreaId>), Error> {
        let folder = data.map(|data| Folder::open(data, retention)).transpose()?;
        let areas = folder.as_ref().map_or(Ok(Vec::new()), Folder::areas)?;
        let names = Mutex::new(areas.iter().map(|(area, _)| area.clone()).collect());
        let awake = areas.into_iter().filter_map(|(area, awake)| awake.then_some(area)).collect();
        Ok((Self { folder, names, memory: Mutex::default() }, awake))
    }

    /// What is kept of an area, which is made first if it is new. It blocks.
    pub fn load<G: Game>(
        &self,
        area: &AreaId,
        settings: &AreaSettings,
    ) -> Result<(Saved, Medium), Error> {
        if let Some((saved, journal)) = self.folder.as_ref().map_or(Ok(None), |f| f.resume(area))? {
            return Ok((saved, Medium::Disk(journal)));
        }
        if let Some(kept) = self.memory.lock().get(area) {
            return Ok((kept.lock().clone(), Medium::Memory(kept.clone())));
        }
        let world = settings.first_world::<G>(area);
        let world = world.ok_or_else(|| Error::new(ErrorKind::NoSuchArea, no_such_area(area)))?;
        let saved = Saved::new(settings.rules, &world)?;
        if self.names.lock().len() >= KEPT {
            return Err(Error::new(
                ErrorKind::TooMany,
                format!("the server keeps {KEPT} areas already"),
            ));
        }
        self.names.lock().insert(area.clone());
        let medium = match &self.folder {
            Some(folder) => Medium::Disk(folder.create(area, world.tick(), &saved.base)?),
            None => {
                let kept = Arc::new(Mutex::new(saved.clone()));
                self.memory.lock().insert(area.clone(), kept.clone());
                Medium::Memory(kept)
            }
        };
        Ok((saved, medium))
    }
}

impl Medium {
    /// Carries out orders until it is closed or fails. It blocks, so that no actor waits for a disk.
    pub fn write(
        mut self,
        orders: &mpsc::Receiver<Order>,
        release: impl Fn(Box<Ran>),
    ) -> Result<(), Error> {
        for order in orders {
            match (order, &mut self) {
                (Order::Append(ran), Self::Disk(journal)) => journal.append(ran, &release)?,
                (Order::Append(ran), Self::Memory(saved)) => {
                    saved.lock().append(&ran);
                    release(ran);
                }
                (Order::Close(asleep, _done), _) => {
                    return if let Self::Disk(journal) = self {
                        journal.close(asleep)
                    } else {
                        Ok(())
                    };
                }
            }
        }
        Ok(())
    }
}
