//! A finalist arrives when the seats are full, and guests are queuing.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hushnet::{Event, LeaveReason, Peer, Status};
use hushnet_ball::{Ball, Pad};
use serde_json::json;

use super::ShowServer;
use crate::kubernetes::until;

/// Four guests play, and `queued` more wait. Returns the longest time that any of four finalists
/// took from dialling to playing.
pub fn finalist(queued: usize) -> Result<Duration> {
    let server = ShowServer::start("")?;
    server.create("main", &json!({"match_seconds": 3600}))?;
    let connect = |number| {
        Ok(server
            .peer(&format!("guest-{number}"), None)?
            .passive_after(Duration::from_secs(600))
            .connect()?)
    };
    let mut guests: Vec<Peer<Ball>> = (0..queued + 4).map(connect).collect::<Result<_>>()?;
    // This is not the default input, so that no guest loses its seat for being idle.
    let (kicking, mut dismissed) = (Pad { kick: true, ..Pad::default() }, 0);
    // Runs a frame of each guest, and counts those who play and those who wait.
    let mut run_guests = || {
        let (mut playing, mut waiting) = (0, 0);
        for guest in &mut guests {
            let frame = guest.frame(|_, _| Some(kicking))?;
            let made_room = |event: &&Event<Ball>| {
                matches!(
                    event,
                    Event::Unseated { reason: LeaveReason::Dismissed | LeaveReason::Displaced, .. }
                )
            };
            dismissed += frame.events().iter().filter(made_room).count();
            playing += usize::from(frame.status() == Status::Playing);
            waiting += usize::from(matches!(frame.status(), Status::Queued { .. }));
        }
        anyhow::Ok((playing, waiting))
    };
    until("the queue", || {
        run_guests().and_then(|counts| {
            ensure!(counts == (4, queued), "those who play and wait are {counts:?}");
            Ok(())
        })
    })?;

    let (mut finalists, mut longest) = (Vec::new(), Duration::ZERO);
    for number in 0..4 {
        let data = json!({"name": format!("Finalist {number}"), "team": number % 2});
        let builder = server.peer(&format!("finalist-{number}"), Some(data))?;
        let since = Instant::now();
        finalists
            .push(builder.comes_to_play(true).passive_after(Duration::from_secs(600)).connect()?);
        until("the finalists to play", || {
            run_guests()?;
            for finalist in &mut finalists {
                let status = finalist.frame(|_, _| Some(Pad::default()))?.status();
                ensure!(status == Status::Playing, "one is {status:?}");
            }
            Ok(())
        })?;
        longest = longest.max(since.elapsed());
    }
    until("only the finalists to play", || {
        for finalist in &mut finalists {
            finalist.frame(|_, _| Some(Pad::default()))?;
        }
        let (playing, _) = run_guests()?;
        let players = server.admin("state main")?["game"]["seats"]["players"].take();
        let roles: Vec<_> =
            players.as_object().into_iter().flatten().map(|(_, it)| &it["role"]).collect();
        ensure!(playing == 0 && roles == ["Finalist"; 4], "{playing} guests play, in {players}");
        Ok(())
    })?;
    ensure!(dismissed >= 4, "only {dismissed} guests were told why they lost their seats");
    Ok(longest)
}
