//! Runs the comparisons with GGRS and nchan at a small size. No figure that depends on the machine is checked.
#![cfg(target_os = "linux")]

use std::{fs, time::Duration};

use hushnet_bench::{Report, Row, Scenario, Size, Target, draw, parts, run};
use hushnet_e2e::binary::{FiguresPage, machine};

use crate::cluster::prepare;

const SMALL: Size = Size {
    time: Duration::from_secs(1),
    watchers: 20,
    players: 2,
    other_players: 9,
    rooms: [2, 3],
    units: [1, 10, 1],
    is_machine_idle: false,
};

#[test]
fn every_scene_gives_its_figures_and_plots() {
    use Scenario::{Client, Feed, LargeArea, Players, Reach, Rollbacks, Rooms, Scaling, Watchers};
    let folder = prepare();
    let scenarios = [Watchers, Feed, Rollbacks, Reach, Players, Rooms, LargeArea, Client, Scaling];
    let report = run(&scenarios, &SMALL).unwrap();
    let row = |start| report.rows.iter().find(|row| row.measure.starts_with(start)).unwrap();
    assert_eq!(report.rows.iter().filter(|row| row.target.is_some()).count(), 40, "{report}");
    assert_eq!(row("Allocations").hushnet, 0.0);
    assert!(row("Recording a query").hushnet > 0.0);

    draw(&report, folder.path()).unwrap();
    let plot = fs::read_to_string(folder.path().join("ggrs.svg")).unwrap();
    assert!(plot.contains(&row("Server memory").measure), "{plot}");
}

#[test]
#[ignore = "needs nginx with nchan"]
fn the_same_clients_read_from_a_relay_and_from_nchan() {
    let _folder = prepare();
    let report = run(&[Scenario::Websockets], &SMALL).unwrap();
    let memory = report.rows.iter().filter(|row| row.unit == "KiB");
    assert_eq!(memory.filter(|row| row.ratio.is_some_and(f64::is_normal)).count(), 4, "{report}");
}

#[test]
fn the_parts_do_the_work_that_they_are_named_for() {
    for matters in [false, true] {
        let mut correct = parts::correction(100, matters).unwrap();
        assert_eq!([(); 3].map(|()| correct().unwrap()), [matters; 3]);
    }
    let size = |entities| parts::snapshot(entities).unwrap()().unwrap();
    assert!(size(1000) > size(0) + 4 * 1000);
    let mut flush = parts::flush(50).unwrap();
    assert_eq!([(); 3].map(|()| flush().unwrap()), [50; 3]);
}

#[test]
fn a_figure_beyond_its_target_is_a_miss() {
    let row = |measure: &str, hushnet, target| Row {
        measure: measure.into(),
        unit: "µs",
        hushnet,
        against: Some(("GGRS", 10.0)),
        ratio: Some(hushnet / 10.0),
        target: Some(target),
    };
    let rows = vec![
        row("on the line", 1.0, Target::RatioAtMost(0.1)),
        row("over", 1.1, Target::RatioAtMost(0.1)),
        row("level", 10.0, Target::RatioBelow(1.0)),
        row("small", 36.0, Target::AtMost(36.0)),
        row("large", 37.0, Target::AtMost(36.0)),
        row("unknown", f64::NAN, Target::AtMost(36.0)),
    ];
    let report = Report { hardware: String::new(), rows };
    assert_eq!(report.misses(), ["over", "level", "large", "unknown"]);
    assert_eq!(report.to_string().matches("missed").count(), 4);
}

#[test]
fn a_run_rewrites_its_own_row_and_never_mixes_machines() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("figures.md");
    fs::write(&path, "Machine: another\n| `a` | how | old |\n| `ab` | how | old |\n").unwrap();
    assert!(FiguresPage::open(path.clone(), false).is_err());
    let page = FiguresPage::open(path.clone(), true).unwrap();
    page.set("`a`", &["1|2".to_owned()]).unwrap();
    assert!(page.set("`c`", &[]).is_err());
    let rows = "| `a` | how | 1 2 |\n| `ab` | how | old |\n";
    assert_eq!(fs::read_to_string(path).unwrap(), format!("Machine: {}\n{rows}", machine()));
}
