//! Metrics, health and traces.

use std::{collections::BTreeSet, fs, net::TcpListener, process::Command, thread, time::Duration};

use hushnet_e2e::{
    binary::Process,
    grpcurl,
    jaeger::Jaeger,
    web::{free_addresses, get},
};
use serde_json::{Value, json};

use crate::{
    cluster::prepare,
    eventually,
    process::{address, serve, start},
};

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../k8s/monitoring");

fn metrics_in(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("hushnet_"))
        .collect()
}

#[test]
fn every_metric_of_the_dashboard_and_the_alerts_exists_and_every_alert_has_its_entry() {
    let data = prepare();
    let _server = serve(data.path(), "--http 127.0.0.1:0");
    let page = get(&address(data.path(), "http"), "/metrics").unwrap().1;
    let [alerts, dashboard, runbook] = ["alerts.yml", "dashboard.json", "../../docs/runbook.md"]
        .map(|file| fs::read_to_string(format!("{MONITORING}/{file}")).unwrap());
    serde_json::from_str::<Value>(&dashboard).unwrap();
    for named in [metrics_in(&alerts), metrics_in(&dashboard)] {
        assert!(named.len() > 5 && named.is_subset(&metrics_in(&page)), "{named:?}: {page}");
    }
    let entries: Vec<_> = runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(
        alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect::<Vec<_>>(),
        entries
    );
}

#[test]
fn a_relay_is_healthy_but_not_ready_once_its_directory_is_gone() {
    let data = prepare();
    let (server, url) = serve(data.path(), "");
    let (home, flags) = (
        data.path().join("relay"),
        format!("--key {}/key --directory {url} --http 127.0.0.1:0", data.path().display()),
    );
    let _relay = Process::listen("relay", &home, &flags).unwrap();
    let page = |path| get(&address(&home, "http"), path).unwrap();
    eventually(|| (page("/readyz").0 == 200).then_some(()));
    drop(server);
    eventually(|| (page("/readyz") == (503, "no directory lists it\n".to_owned())).then_some(()));
    assert_eq!(page("/healthz").0, 200);
}

#[test]
fn a_node_is_not_ready_until_it_has_the_tcp_port_beside_its_udp_port() {
    let (data, [port]) = (prepare(), free_addresses().unwrap());
    let squatter = TcpListener::bind(port).unwrap();
    let mut server = start(&format!(
        "serve --listen {port} --http 127.0.0.1:0 --data {}",
        data.path().display()
    ));
    server.url();
    let page = |path| get(&address(data.path(), "http"), path).unwrap();
    let (status, cause) = page("/readyz");
    assert!(status == 503 && cause.contains("TCP port"), "{status} {cause}");
    assert!(page("/metrics").1.contains("hushnet_ready 0"));
    drop(squatter);
    eventually(|| (page("/readyz").0 == 200).then_some(()));
    assert_eq!(get(&port.to_string(), "/event.json").unwrap().0, 200);
}

#[test]
fn a_public_page_port_serves_no_metrics() {
    for flags in ["", "--metrics 0.0.0.0:0"] {
        let data = prepare();
        let _server = serve(data.path(), &format!("--http 0.0.0.0:0 {flags}"));
        let status = |port, path| {
            get(&address(data.path(), port).replace("0.0.0.0", "127.0.0.1"), path).unwrap().0
        };
        assert_eq!([status("http", "/metrics"), status("http", "/healthz")], [404, 200]);
        assert!(flags.is_empty() || status("metrics", "/metrics") == 200);
    }
}

#[test]
fn a_collector_that_never_answers_holds_up_no_event() {
    let (data, dead) = (prepare(), TcpListener::bind("127.0.0.1:0").unwrap());
    for protocol in ["grpc", "http/protobuf"] {
        let variables = format!(
            "OTEL_EXPORTER_OTLP_ENDPOINT=http://{} OTEL_EXPORTER_OTLP_PROTOCOL={protocol} OTEL_BSP_SCHEDULE_DELAY=100",
            dead.local_addr().unwrap()
        );
        let (server, url) = serve(data.path(), &variables);
        Process::load(&url, &format!("--players 2 --watchers 5 --seconds 2 {variables}"))
            .unwrap()
            .json()
            .unwrap();
        server.terminate().text();
    }
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn prometheus_takes_the_metrics_and_the_rules() {
    let data = prepare();
    let _server = serve(data.path(), "--http 127.0.0.1:0 --bots 2");
    let (http, [web], page, config) = (
        address(data.path(), "http"),
        free_addresses().unwrap(),
        data.path().join("page"),
        data.path().join("prometheus.yml"),
    );
    fs::write(&page, get(&http, "/metrics").unwrap().1).unwrap();
    let check = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(fs::File::open(page).unwrap())
        .output()
        .unwrap();
    assert!(check.status.success(), "{check:?}");
    Process::tool("promtool", &format!("test rules {MONITORING}/alerts.test.yml"))
        .unwrap()
        .text()
        .unwrap();
    let count = |file, key| {
        fs::read_to_string(format!("{MONITORING}/{file}")).unwrap().matches(key).count()
    };
    assert_eq!(count("alerts.yml", "- alert:"), count("alerts.test.yml", "- alertname:"));

    let job = json!({ "job_name": "hushnet", "scrape_interval": "1s", "static_configs": [{ "targets": [http] }] });
    fs::write(
        &config,
        json!({ "rule_files": [format!("{MONITORING}/alerts.yml")], "scrape_configs": [job] })
            .to_string(),
    )
    .unwrap();
    let flags = format!(
        "--config.file={} --storage.tsdb.path={}/tsdb --web.listen-address={web}",
        config.display(),
        data.path().display()
    );
    let _prometheus = Process::tool("prometheus", &flags).unwrap();
    let query = |expression: &str| {
        thread::sleep(Duration::from_millis(50));
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        serde_json::from_str::<Value>(
            &get(&web.to_string(), &format!("/api/v1/query?query={escaped}")).ok()?.1,
        )
        .ok()
    };
    eventually(|| {
        query("hushnet_players").filter(|answer| answer["data"]["result"][0]["value"][1] == "2")
    });
    let dashboard: Value =
        serde_json::from_slice(&fs::read(format!("{MONITORING}/dashboard.json")).unwrap()).unwrap();
    for target in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        eventually(|| {
            query(target["expr"].as_str().unwrap())
                .filter(|answer| answer["data"]["result"][0].is_object())
        });
    }
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_lists_areas_and_pages_through_watchers_by_reflection_alone() {
    let data = prepare();
    let (_server, url) = serve(data.path(), "--admin 127.0.0.1:0");
    let _crowd =
        Process::load(&url, "--players 0 --watchers 50 --simulating 0 --seconds 600").unwrap();
    let call = |method, request| grpcurl::call(data.path(), method, request).unwrap();
    assert_eq!(call("hushnet.v1.Admin/ListAreas", json!({}))["areas"][0]["name"], "main");
    eventually(|| {
        (call("grpc.health.v1.Health/Check", json!({}))["status"] == "SERVING").then_some(())
    });
    let (watchers, pages) = grpcurl::count_watchers(data.path(), 12).unwrap();
    assert!(watchers >= 50 && pages >= 5, "{pages} pages had {watchers}");
}

#[test]
#[ignore = "needs jaeger-all-in-one"]
fn jaeger_has_each_story_as_one_trace_over_several_processes() {
    let (data, jaeger) = (prepare(), Jaeger::start().unwrap());
    eventually(|| jaeger.is_ready().then_some(()));
    let (_host, url) = serve(data.path(), &jaeger.variables("host"));
    let flags = format!(
        "--key {}/key --upstream {url} {} OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
        data.path().display(),
        jaeger.variables("relay")
    );
    let (_relay, relay) = Process::listen("relay", &data.path().join("relay"), &flags).unwrap();
    let _players = ["one", "two"].map(|name| {
        start(&format!("play {url} --bot --rtt 100ms --json {}", jaeger.variables(name)))
    });
    let _watcher = start(&format!(
        "watch {relay} --drill-desync --json --bundles {} {}",
        data.path().display(),
        jaeger.variables("watcher")
    ));
    let _plaza = serve(
        &data.path().join("plaza"),
        &format!("--game plaza --bots 8 {}", jaeger.variables("plaza")),
    );
    let find = |stories: &[&[(&str, &str)]]| {
        eventually(|| {
            thread::sleep(Duration::from_millis(300));
            stories.iter().find_map(|steps| jaeger.find(steps))
        })
    };
    let [rollback, _] = ["rollback", "rollback avoided"].map(|end| {
        let story = |from, to| {
            [
                (from, "input authored"),
                ("host", "input accepted"),
                ("host", "input forwarded"),
                (to, "input checked"),
                (to, end),
            ]
        };
        find(&[&story("one", "two"), &story("two", "one")])
    });
    let span = rollback["spans"]
        .as_array()
        .unwrap()
        .iter()
        .find(|span| span["operationName"] == "rollback")
        .unwrap();
    let tag = |key: &str| {
        span["tags"].as_array().unwrap().iter().find(|tag| tag["key"] == key).unwrap()["value"]
            .to_string()
    };
    assert!(
        tag("query").contains("games/arcade/src/")
            && ["player", "tick", "depth"].iter().all(|key| tag(key).len() > 2),
        "{span}"
    );
    find(&[&[("host", "seal"), ("relay", "fan out")]]);
    find(&[&[("watcher", "join"), ("relay", "admit")]]);
    find(&[&[("watcher", "recovery"), ("relay", "send snapshot")]]);
    find(&[&[("plaza", "hand-over"), ("plaza", "arrival")]]);
    assert_eq!(jaeger.find(&[("relay", "input accepted"), ("host", "seal")]), None);
}
