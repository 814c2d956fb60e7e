//! Hosts of different epochs that share one object store.

use std::time::Duration;

use hushnet_actor::wait;
use hushnet_arcade::Yard;
use hushnet_cloud::{Objects, open_store};
use hushnet_sim::AreaId;
use hushnet_store::Archive;
use hushnet_sync::{
    cluster::Write,
    host::{AreaSettings, Saved},
};

#[test]
fn a_host_cannot_wake_an_area_that_a_later_epoch_has_woken() {
    let folder = tempfile::tempdir().unwrap();
    let store = open_store(folder.path().to_str().unwrap(), |_| None).unwrap();
    wait(async move {
        let (objects, area) = (Objects::new(store, Duration::MAX), AreaId::default());
        let settings = AreaSettings::default();
        let world = settings.first_world::<Yard>(&area).unwrap();
        let journal = Saved::new(settings.rules, &world).unwrap();
        let begin = || Write::Begin { journal: journal.clone(), finished: None };
        let sleep = || Write::Close { finished: None, asleep: true };
        let wake = async |epoch| match objects.load(&area, epoch).await {
            Ok(loaded) => Ok(loaded.unwrap().left_open_in),
            Err(error) => Err(error.to_string()),
        };

        assert!(objects.load(&area, 1).await.unwrap().is_none());
        assert!(objects.awake().await.unwrap().is_empty());
        objects.write(&area, 1, begin()).await.unwrap();
        objects.write(&area, 1, sleep()).await.unwrap();
        assert_eq!(wake(2).await, Ok(None));
        // Epoch 2 has stored nothing yet.
        assert!(wake(1).await.unwrap_err().contains("epoch 2 has taken the area"));
        objects.write(&area, 2, begin()).await.unwrap();
        assert_eq!(wake(3).await, Ok(Some(2)));
        objects.write(&area, 3, begin()).await.unwrap();
        objects.write(&area, 3, sleep()).await.unwrap();
        assert!(wake(2).await.unwrap_err().contains("epoch 3 has taken the area"));
        assert!(objects.awake().await.unwrap().is_empty());
    });
}
